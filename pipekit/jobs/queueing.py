"""The queue of jobs on Redis, through RQ."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
import rq
from rq.exceptions import DuplicateJobError
from rq.registry import CanceledJobRegistry, FailedJobRegistry, FinishedJobRegistry
from rq.serializers import JSONSerializer

from pipekit.core.errors import PipekitError, PipelineError, show, to_stderr
from pipekit.jobs.claims import SILENCE_SECONDS, connect, retry_through_restarts
from pipekit.jobs.entries import CALL, KEPT_SECONDS, Entry, cancel_key
from pipekit.jobs.history import Attempt
from pipekit.jobs.jobfile import JobFile
from pipekit.jobs.running import new_id

RECOVERIES = 10
_ENDED = (FinishedJobRegistry, FailedJobRegistry, CanceledJobRegistry)


class _Worker(rq.Worker):
    def subscribe(self) -> None:
        """Ignore RQ's commands, whose listener can hold up the exit by a minute."""

    def handle_warm_shutdown_request(self) -> None:
        to_stderr("stopping after the current job; interrupt again to roll it back")

    def get_heartbeat_ttl(self, job: Any, working_time: float = 0.0) -> int:
        return SILENCE_SECONDS


class JobQueue:
    def __init__(self, url: str) -> None:
        try:
            self.url, self.link = url, connect(url)
            self.link.connection_pool.make_connection()  # fails now on an unknown option
        except (ValueError, TypeError):
            raise PipelineError("the queue's URL is not valid\nwrite redis://host:6379/0") from None
        self.queue = rq.Queue("pipekit", self.link, job_class=Entry, serializer=JSONSerializer)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise PipekitError(
                f"the queue cannot be used: {error}\ncheck --queue or PIPEKIT_QUEUE"
            ) from None

    def enqueue(self, name: str, tick: float | None = None) -> str:
        """Enqueue a job. All schedulers give a tick the same id, so it is enqueued once."""
        id = new_id() if tick is None else f"{name}-{tick:.0f}"
        with self._explaining_errors(), suppress(DuplicateJobError):
            others = set() if tick is None else set(self._unfinished()) - {id}
            if any(other.rpartition("-")[0] == name for other in others):
                to_stderr(f"{name}: skipped, as an earlier tick is still queued or running")
                return id
            self.queue.enqueue_call(
                CALL, [name], job_id=id, unique=True, timeout=-1, retry=rq.Retry(RECOVERIES),
                result_ttl=KEPT_SECONDS, failure_ttl=KEPT_SECONDS, description=name,
            )  # fmt: skip
        return id

    def _fetch(self, ids: list[str]) -> list[Any]:
        return list(filter(None, Entry.fetch_many(ids, self.link, JSONSerializer)))

    def cancel(self, id: str) -> None:
        with self._explaining_errors():
            entries = self._fetch([id])
            if not entries:
                raise PipelineError(
                    f"no job has the id {show(id)}\n`pipekit job status` shows the ids"
                )
            [entry] = entries
            if not (entry.is_queued or entry.is_started):
                raise PipekitError(f"the job {id} has ended already")
            self.link.set(cancel_key(id), 1, ex=KEPT_SECONDS)
            if self.queue.remove(id):  # no worker has taken it
                entry.record_end("cancelled")
                entry.cancel()
                self.link.expire(entry.key, KEPT_SECONDS)  # RQ keeps a cancelled entry for ever
                cancelled = self.queue.canceled_job_registry.key
                self.link.zremrangebyscore(cancelled, 0, time.time() - KEPT_SECONDS)

    def _unfinished(self) -> list[str]:
        return [*self.queue.job_ids, *self.queue.started_job_registry.get_job_ids(cleanup=False)]

    def recent(self, name: str | None, limit: int, *, is_id: bool) -> list[Attempt]:
        with self._explaining_errors():
            ids = [name or ""] if is_id else self._unfinished()
            for kind in () if is_id else _ENDED:
                registry = kind(queue=self.queue)
                ids += registry.get_job_ids(0, 1_000 if name else limit, desc=True, cleanup=False)
            started = self.queue.started_job_registry.key
            heartbeats: Any = self.link.zrangebyscore(started, time.time(), "inf")
            entries = self._fetch(list(dict.fromkeys(ids)))
        alive = {member.decode().partition(":")[0] for member in heartbeats}
        attempts = [a for entry in entries for a in entry.report(is_alive=entry.id in alive)]
        return [attempt for attempt in attempts if is_id or name in (None, attempt.job)]

    def work(self, jobs: JobFile, *, burst: bool) -> None:
        Entry.job_file, Entry.queue_url, Entry.worker_process = jobs.path, self.url, os.getpid()
        with self._explaining_errors():
            self.link.ping()
            retry_through_restarts(self.link)
            worker = _Worker(
                [self.queue], connection=self.link, job_class=Entry, serializer=JSONSerializer,
                maintenance_interval=5, worker_ttl=20, job_monitoring_interval=4,
                log_job_description=False,
            )  # fmt: skip
            try:
                worker.work(burst=burst, logging_level="WARNING")
            except SystemExit:  # RQ's answer to a second signal
                raise KeyboardInterrupt from None
