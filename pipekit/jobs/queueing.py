"""Jobs on Redis, through RQ. An entry of the queue is a job's name, as JSON, and no more."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import redis
import rq
from redis.backoff import ConstantBackoff
from redis.retry import Retry
from rq.exceptions import DuplicateJobError
from rq.serializers import JSONSerializer

from pipekit.engine.processes import end_with_parent
from pipekit.jobs.history import Attempt, from_json, now, to_json
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.jobs.running import JobCancelled, Runner, new_id, say
from pipekit.model.errors import PipekitError, PipelineError, show

CALL = "pipekit.job"
KEPT_SECONDS = 30 * 86_400
SILENCE_SECONDS = 20
"""A worker that is silent for so long counts as dead, and its job goes back on the queue."""
RECOVERIES = 10


class _Entry(rq.job.Job):
    """Whatever an entry says, nothing that it names is imported or called."""

    job_file: Any = None
    worker_process = 0

    def restore(self, raw_data: Any) -> Any:
        unsafe = ("callback", "webhook", "repeat")
        return super().restore(
            {k: v for k, v in raw_data.items() if not any(word in str(k) for word in unsafe)}
        )

    @property
    def job_name(self) -> str | None:
        with suppress(rq.exceptions.DeserializationError, TypeError):
            if self.func_name == CALL and len(self.args) == 1 and isinstance(self.args[0], str):
                return self.args[0]
        return None

    def _execute(self) -> Any:
        """A job that fails does not raise: RQ's retries are kept for dead workers."""
        end_with_parent(self.worker_process)
        try:
            jobs = JobFile.load(self.job_file, check=False)
            if self.job_name is None:
                raise PipelineError("this entry of the queue is not a pipekit job")
            _QueuedRunner(jobs, self).run(self.job_name)
        except JobCancelled:
            _note_end(self, "cancelled", None)
        except PipekitError as error:
            _note_end(self, "failed", str(error))
            self.log.error("%s", error)


def _attempts_of(entry: _Entry) -> list[Attempt]:
    return (
        [from_json(stored) for stored in entry.meta.get("attempts", ())]
        if isinstance(entry.meta, dict)
        else []
    )


def _as_they_are(entry: _Entry, *, is_alive: bool) -> list[Attempt]:
    """An entry's attempts, and then its own job, if that is still to come or never came."""
    attempts = _attempts_of(entry)
    if not is_alive:
        attempts = [replace(a, status="killed") if a.status == "running" else a for a in attempts]
    name, state = entry.job_name or "?", entry.get_status(refresh=False)
    is_to_come = state == "started" and not any(
        a.job == name and a.status != "killed" for a in attempts
    )
    if state == "queued" or is_to_come:
        attempts.append(Attempt(entry.id, name, status="queued"))
    elif not attempts:
        attempts.append(Attempt(entry.id, name, status="failed", error="no worker could run it"))
    return attempts


def _save(entry: _Entry, attempts: list[Attempt]) -> None:
    entry.meta = {"attempts": list(map(to_json, attempts))}
    entry.save_meta()  # type: ignore[no-untyped-call]


def _note_end(entry: _Entry, status: str, error: str | None) -> None:
    attempts, name = _attempts_of(entry), entry.job_name or "?"
    own = [attempt for attempt in attempts if attempt.job == name]
    if not own or own[-1].status != status:
        _save(
            entry, [*attempts, Attempt(entry.id, name, len(own) + 1, status, now(), 0, error=error)]
        )


def _cancel_key(id: str) -> str:
    return f"pipekit:cancel:{id}"


class _QueuedRunner(Runner):
    """Besides the lock on this machine, it holds one in Redis, for workers on others."""

    def __init__(self, jobs: JobFile, entry: _Entry) -> None:
        super().__init__(jobs, entry.id, waits=True)
        self.entry, self.link = entry, entry.connection
        self.earlier = [
            replace(a, status="killed") if a.status == "running" else a for a in _attempts_of(entry)
        ]
        self.done = {attempt.job for attempt in self.earlier if attempt.status == "done"}
        self.lease: Any = None
        self.checked = 0.0

    def check(self) -> None:
        if time.monotonic() - self.checked > 0.25:
            self.checked = time.monotonic()
            if self.link.exists(_cancel_key(self.id)):
                raise JobCancelled
            if self.lease:
                self.lease.reacquire()  # raises if it was lost, which stops the job

    def record(self, attempt: Attempt) -> None:
        super().record(attempt)
        _save(self.entry, self.earlier + self.attempts)

    @contextmanager
    def alone(self, job: Job, *, waits: bool) -> Iterator[int]:
        lease = self.link.lock(
            f"pipekit:running:{job.name}", timeout=SILENCE_SECONDS, blocking=False
        )
        self.wait_until(lease.acquire)
        self.lease = lease
        try:
            with super().alone(job, waits=waits) as lock:
                yield lock
        finally:
            self.lease = None
            with suppress(redis.RedisError):
                lease.release()


class _Worker(rq.Worker):
    def subscribe(self) -> None:
        """It takes none of RQ's commands, whose listener can hold up the exit by a minute."""

    def handle_warm_shutdown_request(self) -> None:
        say("stopping after the current job; interrupt again to roll it back")

    def get_heartbeat_ttl(self, job: Any, working_time: float = 0.0) -> int:
        return SILENCE_SECONDS


class JobQueue:
    def __init__(self, url: str) -> None:
        try:
            self.link = redis.Redis.from_url(url, socket_connect_timeout=10)
            self.link.connection_pool.make_connection()  # fails now on an unknown option
        except (ValueError, TypeError):
            raise PipelineError("the queue's URL is not valid\nwrite redis://host:6379/0") from None
        self.queue = rq.Queue("pipekit", self.link, job_class=_Entry, serializer=JSONSerializer)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise PipekitError(
                f"the queue cannot be used: {error}\ncheck --queue or PIPEKIT_QUEUE"
            ) from None

    def enqueue(self, name: str, tick: float | None = None) -> str:
        """A tick's entry has the same id whoever enqueues it, so that it is enqueued once."""
        id = new_id() if tick is None else f"{name}-{tick:.0f}"
        with self._reaching(), suppress(DuplicateJobError):
            others = set() if tick is None else set(self._unfinished()) - {id}
            if any(other.rpartition("-")[0] == name for other in others):
                say(f"{name}: skipped, as an earlier tick is still queued or running")
                return id
            self.queue.enqueue_call(
                CALL, [name], job_id=id, unique=True, timeout=-1, retry=rq.Retry(RECOVERIES),
                result_ttl=KEPT_SECONDS, failure_ttl=KEPT_SECONDS, description=name,
            )  # fmt: skip
        return id

    def _fetch(self, ids: list[str]) -> list[Any]:
        return list(filter(None, _Entry.fetch_many(ids, self.link, JSONSerializer)))

    def cancel(self, id: str) -> None:
        with self._reaching():
            entries = self._fetch([id])
            if not entries:
                raise PipelineError(
                    f"no job has the id {show(id)}\n`pipekit job status` shows the ids"
                )
            [entry] = entries
            if not (entry.is_queued or entry.is_started):
                raise PipekitError(f"the job {id} has ended already")
            self.link.set(_cancel_key(id), 1, ex=KEPT_SECONDS)
            if self.queue.remove(id):  # no worker has taken it
                _note_end(entry, "cancelled", None)
                entry.cancel()

    def _unfinished(self) -> list[str]:
        return [*self.queue.job_ids, *self.queue.started_job_registry.get_job_ids(cleanup=False)]

    def recent(self, name: str | None, limit: int, *, is_id: bool) -> list[Attempt]:
        queue = self.queue
        with self._reaching():
            ids = [name or ""] if is_id else self._unfinished()
            if not is_id:
                for ended in (
                    queue.finished_job_registry,
                    queue.failed_job_registry,
                    queue.canceled_job_registry,
                ):
                    ids += ended.get_job_ids(0, 1_000 if name else limit, desc=True, cleanup=False)
            beating: Any = self.link.zrangebyscore(
                queue.started_job_registry.key, time.time(), "inf"
            )
            entries = self._fetch(list(dict.fromkeys(ids)))
        alive = {member.decode().partition(":")[0] for member in beating}
        attempts = [a for entry in entries for a in _as_they_are(entry, is_alive=entry.id in alive)]
        return [attempt for attempt in attempts if is_id or name in (None, attempt.job)]

    def work(self, jobs: JobFile, *, burst: bool) -> None:
        _Entry.job_file, _Entry.worker_process = jobs.path, os.getpid()
        with self._reaching():
            self.link.ping()
            self.link.set_retry(Retry(ConstantBackoff(1), SILENCE_SECONDS // 2))  # for a restart
            worker = _Worker(
                [self.queue], connection=self.link, job_class=_Entry, serializer=JSONSerializer,
                maintenance_interval=5, worker_ttl=20, job_monitoring_interval=4,
                log_job_description=False,
            )  # fmt: skip
            try:
                worker.work(burst=burst, logging_level="WARNING")
            except SystemExit:  # RQ's answer to a second signal
                raise KeyboardInterrupt from None
