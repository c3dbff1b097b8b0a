"""A queue worker's claim on a job, which the job's process checks before each commit."""

import json

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from pipekit.core.errors import DataError
from pipekit.transport.transaction import Transaction

SILENCE_SECONDS = 20
"""A worker that is silent for so long counts as dead, and its job goes back on the queue."""


def connect(url: str) -> redis.Redis:
    """Make a client for Redis."""
    # A worker waits 5 s at a time for a job, so redis-py's own timeout of 5 s would be too short.
    return redis.Redis.from_url(url, socket_connect_timeout=10, socket_timeout=15)


def retry_through_restarts(link: redis.Redis) -> None:
    """Have a client try again each second, for half the time that a worker may be silent."""
    link.set_retry(Retry(ConstantBackoff(1), SILENCE_SECONDS // 2))


def claim_text(url: str, key: str, token: bytes) -> str:
    """Describe an acquired lock, so that another process can make a `Claim` of it."""
    return json.dumps([url, key, token.decode()])


class Claim(Transaction):
    """Renews the worker's lock before a commit, and stops the commit if the lock was lost."""

    may_fail_to_commit = True

    def __init__(self, text: str) -> None:
        url, key, token = json.loads(text)
        self.link = connect(url)
        retry_through_restarts(self.link)
        self.lock = self.link.lock(key, timeout=SILENCE_SECONDS, thread_local=False)
        self.lock.local.token = token.encode()

    def prepare(self) -> None:
        try:
            self.lock.reacquire()
        except redis.exceptions.LockError:
            raise DataError(
                "this worker lost its claim on the job, so it does not commit\n"
                "`pipekit job status` shows the attempt that takes over"
            ) from None

    def commit(self) -> None:
        """Check again, as the sinks may have taken long to prepare."""
        self.prepare()

    def close(self) -> None:
        self.link.close()
