"""An entry of the queue, which is a job's name as JSON and no more, and how a worker runs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import redis
import rq

from pipekit.core.errors import PipekitError, PipelineError
from pipekit.jobs.claims import SILENCE_SECONDS, claim_text
from pipekit.jobs.history import Attempt, from_json, now, to_json
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.jobs.running import CLAIM_VARIABLE, JobCancelled, Runner
from pipekit.transport.processes import end_with_parent

CALL = "pipekit.job"
"""It stands where RQ expects the name of a function, and marks an entry as a pipekit job."""

_UNSAFE_WORDS = ("callback", "webhook", "repeat")
"""A stored field with such a word in its name would have RQ call or enqueue something."""
_SECONDS_BETWEEN_CHECKS = 0.25


def cancel_key(id: str) -> str:
    """Return the key in Redis that asks the worker to stop an entry."""
    return f"pipekit:cancel:{id}"


class Entry(rq.job.Job):
    """A request on the queue to run a job. Nothing that an entry names is imported or called."""

    # RQ makes the entries itself, so a worker sets these on the class before it starts.
    job_file: ClassVar[Any] = None
    queue_url: ClassVar[str] = ""
    worker_process: ClassVar[int] = 0

    def restore(self, raw_data: Any) -> Any:
        """Read the entry from Redis, without the fields that RQ would act on."""
        safe = {name: value for name, value in raw_data.items() if not _is_unsafe(name)}
        return super().restore(safe)

    @property
    def job_name(self) -> str | None:
        """The name of the job to run, or None if the entry is not a pipekit job."""
        with suppress(rq.exceptions.DeserializationError, TypeError):
            if self.func_name == CALL and len(self.args) == 1 and isinstance(self.args[0], str):
                return self.args[0]
        return None

    def _execute(self) -> Any:
        """Run the job. A failure does not raise, as RQ's retries are kept for dead workers."""
        end_with_parent(self.worker_process)
        try:
            jobs = JobFile.load(self.job_file, check=False)
            if self.job_name is None:
                raise PipelineError("this entry of the queue is not a pipekit job")
            _QueuedRunner(jobs, self).run(self.job_name)
        except JobCancelled:
            self.record_end("cancelled")
        except PipekitError as error:
            self.record_end("failed", str(error))
            self.log.error("%s", error)

    def attempts(self, *, is_alive: bool = True) -> list[Attempt]:
        """Return the stored attempts. `is_alive` says that their worker is still at work."""
        if not isinstance(self.meta, dict):
            return []
        attempts = [from_json(stored) for stored in self.meta.get("attempts", ())]
        if is_alive:
            return attempts
        return [attempt.abandoned() for attempt in attempts]

    def report(self, *, is_alive: bool) -> list[Attempt]:
        """Return the attempts, and then one for its own job if that is to come or never came."""
        attempts = self.attempts(is_alive=is_alive)
        name = self.job_name or "?"
        state = self.get_status(refresh=False)
        has_begun = any(attempt.job == name and attempt.status != "killed" for attempt in attempts)
        if state == "queued" or (state == "started" and not has_begun):
            return [*attempts, Attempt(self.id, name, status="queued")]
        if not attempts:
            return [Attempt(self.id, name, status="failed", error="no worker could run it")]
        return attempts

    def save_attempts(self, attempts: list[Attempt]) -> None:
        self.meta = {"attempts": list(map(to_json, attempts))}
        self.save_meta()  # type: ignore[no-untyped-call]

    def record_end(self, status: str, error: str | None = None) -> None:
        """Add an attempt that says how the job ended, unless its last one says so already."""
        attempts = self.attempts()
        name = self.job_name or "?"
        own = [attempt for attempt in attempts if attempt.job == name]
        if own and own[-1].status == status:
            return
        number = len(own) + 1
        end = Attempt(self.id, name, number, status, started=now(), seconds=0, error=error)
        self.save_attempts([*attempts, end])


def _is_unsafe(field: Any) -> bool:
    return any(word in str(field) for word in _UNSAFE_WORDS)


class _QueuedRunner(Runner):
    """A runner that also takes a lock in Redis, to keep out workers on other machines."""

    def __init__(self, jobs: JobFile, entry: Entry) -> None:
        super().__init__(jobs, entry.id)
        self.entry = entry
        self.link = entry.connection
        self.claim: Any = None
        """The lock in Redis of the job that is running. It expires unless it is renewed."""
        self.last_check = 0.0

    def check(self) -> None:
        if time.monotonic() - self.last_check <= _SECONDS_BETWEEN_CHECKS:
            return
        self.last_check = time.monotonic()
        if self.link.exists(cancel_key(self.id)):
            raise JobCancelled
        if self.claim:
            self.claim.reacquire()  # it raises if the claim was lost, which stops the job

    def environment(self) -> dict[str, str]:
        claim = claim_text(self.entry.queue_url, self.claim.name, self.claim.local.token)
        return super().environment() | {CLAIM_VARIABLE: claim}

    def _attempts_of_others(self) -> list[Attempt]:
        """Return other workers' attempts, read anew, as one that counts as dead may be alive."""
        self.entry.get_meta(refresh=True)
        own_starts = {attempt.started for attempt in self.attempts}
        stored = self.entry.attempts(is_alive=False)
        return [attempt for attempt in stored if attempt.started not in own_starts]

    def is_done(self, job: Job) -> bool:
        others = self._attempts_of_others()
        return any(attempt.job == job.name and attempt.status == "done" for attempt in others)

    def record(self, attempt: Attempt) -> None:
        super().record(attempt)
        self.entry.save_attempts(self._attempts_of_others() + self.attempts)

    @contextmanager
    def locked(self, job: Job, *, waits: bool) -> Iterator[int]:
        key = f"pipekit:running:{job.name}"
        claim = self.link.lock(key, timeout=SILENCE_SECONDS, blocking=False)
        self.wait_until(claim.acquire)
        self.claim = claim
        try:
            with super().locked(job, waits=True) as lock:  # a worker never refuses a job
                yield lock
            if self.attempts and self.attempts[-1].status != "done":
                claim.reacquire()  # if it failed for a lost claim, this has RQ queue it again
        finally:
            self.claim = None
            with suppress(redis.RedisError):
                claim.release()
