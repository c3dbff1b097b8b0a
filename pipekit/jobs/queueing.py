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
from pipekit.jobs.entries import CALL, Entry, cancel_key
from pipekit.jobs.history import Attempt
from pipekit.jobs.jobfile import JobFile
from pipekit.jobs.running import new_id

_RECOVERIES = 10
"""So many times, a job is queued again after its worker has died."""
_KEPT_SECONDS = 30 * 24 * 3_600
_MOST_SEARCHED = 1_000
"""So many ended entries of each kind are searched for the attempts of a named job."""
_ENDED = (FinishedJobRegistry, FailedJobRegistry, CanceledJobRegistry)


class _Worker(rq.Worker):
    """An RQ worker that exits promptly, and whose death is noticed soon."""

    def subscribe(self) -> None:
        """Ignore RQ's commands, whose listener can hold up the exit by a minute."""

    def handle_warm_shutdown_request(self) -> None:
        to_stderr("stopping after the current job; interrupt again to roll it back")

    def get_heartbeat_ttl(self, job: Any, working_time: float = 0.0) -> int:
        return SILENCE_SECONDS


class JobQueue:
    """The one queue of a Redis database."""

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            self.link = connect(url)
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
        """Enqueue a job, and return its id.

        All schedulers give a tick the same id, so it is enqueued once.
        """
        id = new_id() if tick is None else f"{name}-{tick:.0f}"
        with self._explaining_errors(), suppress(DuplicateJobError):
            if tick is not None and self._has_other_tick(name, id):
                to_stderr(f"{name}: skipped, as an earlier tick is still queued or running")
                return id
            self.queue.enqueue_call(
                CALL,
                [name],
                job_id=id,
                unique=True,
                timeout=-1,  # the runner keeps the job's own timeout
                retry=rq.Retry(_RECOVERIES),
                result_ttl=_KEPT_SECONDS,
                failure_ttl=_KEPT_SECONDS,
                description=name,
            )
        return id

    def _has_other_tick(self, name: str, id: str) -> bool:
        """Tell whether another tick of a job is queued or running."""
        for other in self._unfinished_ids():
            job, _, _ = other.rpartition("-")
            if job == name and other != id:
                return True
        return False

    def _fetch(self, ids: list[str]) -> list[Any]:
        return list(filter(None, Entry.fetch_many(ids, self.link, JSONSerializer)))

    def cancel(self, id: str) -> None:
        """Take an entry off the queue, or ask its worker to stop it."""
        with self._explaining_errors():
            entries = self._fetch([id])
            if not entries:
                raise PipelineError(
                    f"no job has the id {show(id)}\n`pipekit job status` shows the ids"
                )
            [entry] = entries
            if not (entry.is_queued or entry.is_started):
                raise PipekitError(f"the job {id} has ended already")
            self.link.set(cancel_key(id), 1, ex=_KEPT_SECONDS)
            if self.queue.remove(id):  # no worker has taken it
                self._record_cancelled(entry)

    def _record_cancelled(self, entry: Entry) -> None:
        entry.record_end("cancelled")
        entry.cancel()
        self.link.expire(entry.key, _KEPT_SECONDS)  # RQ keeps a cancelled entry for ever
        cancelled = self.queue.canceled_job_registry.key
        self.link.zremrangebyscore(cancelled, 0, time.time() - _KEPT_SECONDS)

    def _unfinished_ids(self) -> list[str]:
        return [*self.queue.job_ids, *self.queue.started_job_registry.get_job_ids(cleanup=False)]

    def recent(self, name: str | None, limit: int, *, is_id: bool) -> list[Attempt]:
        """Return the latest attempts of all jobs, of a named job, or with `is_id` of one entry."""
        with self._explaining_errors():
            if is_id:
                ids = [name or ""]
            else:
                ids = self._unfinished_ids()
                ids += self._ended_ids(_MOST_SEARCHED if name else limit)
            alive = self._ids_with_live_worker()
            entries = self._fetch(list(dict.fromkeys(ids)))
        attempts = []
        for entry in entries:
            attempts += entry.report(is_alive=entry.id in alive)
        if is_id or name is None:
            return attempts
        return [attempt for attempt in attempts if attempt.job == name]

    def _ended_ids(self, most: int) -> list[str]:
        ids = []
        for registry in _ENDED:
            ids += registry(queue=self.queue).get_job_ids(0, most, desc=True, cleanup=False)
        return ids

    def _ids_with_live_worker(self) -> set[str]:
        """Return the started entries whose heartbeat has not expired."""
        started = self.queue.started_job_registry.key
        executions: Any = self.link.zrangebyscore(started, time.time(), "inf")
        # RQ names each one "entry:execution".
        return {execution.decode().partition(":")[0] for execution in executions}

    def work(self, jobs: JobFile, *, burst: bool) -> None:
        """Run the queue's jobs one at a time. With `burst`, stop when the queue is empty."""
        Entry.job_file = jobs.path
        Entry.queue_url = self.url
        Entry.worker_process = os.getpid()
        with self._explaining_errors():
            self.link.ping()
            retry_through_restarts(self.link)
            # With RQ's own intervals, it takes over ten minutes to recover a dead worker's job.
            worker = _Worker(
                [self.queue],
                connection=self.link,
                job_class=Entry,
                serializer=JSONSerializer,
                maintenance_interval=5,
                worker_ttl=20,
                job_monitoring_interval=4,
                log_job_description=False,
            )
            try:
                worker.work(burst=burst, logging_level="WARNING")
            except SystemExit:  # RQ's answer to a second signal
                raise KeyboardInterrupt from None
