"""An entry of the queue, which is a job's name as JSON and no more, and how a worker runs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
import rq

from pipekit.core.errors import PipekitError, PipelineError
from pipekit.jobs.claims import SILENCE_SECONDS, claim_text
from pipekit.jobs.history import Attempt, from_json, now, to_json
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.jobs.running import CLAIM_VARIABLE, JobCancelled, Runner
from pipekit.transport.processes import end_with_parent

CALL = "pipekit.job"

KEPT_SECONDS = 30 * 86_400


class Entry(rq.job.Job):
    """Whatever an entry says, nothing that it names is imported or called."""

    job_file: Any = None
    queue_url = ""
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
        stored = self.meta.get("attempts", ()) if isinstance(self.meta, dict) else ()
        return [attempt if is_alive else attempt.abandoned() for attempt in map(from_json, stored)]

    def report(self, *, is_alive: bool) -> list[Attempt]:
        """Return the attempts, and then one for its own job if that is to come or never came."""
        attempts = self.attempts(is_alive=is_alive)
        name, state = self.job_name or "?", self.get_status(refresh=False)
        has_begun = any(attempt.job == name and attempt.status != "killed" for attempt in attempts)
        if state == "queued" or (state == "started" and not has_begun):
            return [*attempts, Attempt(self.id, name, status="queued")]
        return attempts or [Attempt(self.id, name, status="failed", error="no worker could run it")]

    def save_attempts(self, attempts: list[Attempt]) -> None:
        self.meta = {"attempts": list(map(to_json, attempts))}
        self.save_meta()  # type: ignore[no-untyped-call]

    def record_end(self, status: str, error: str | None = None) -> None:
        attempts, name = self.attempts(), self.job_name or "?"
        own = [attempt for attempt in attempts if attempt.job == name]
        if not own or own[-1].status != status:
            end = Attempt(self.id, name, len(own) + 1, status, now(), 0, error=error)
            self.save_attempts([*attempts, end])


def cancel_key(id: str) -> str:
    return f"pipekit:cancel:{id}"


class _QueuedRunner(Runner):
    """A runner that also takes a lock in Redis, to keep out workers on other machines."""

    def __init__(self, jobs: JobFile, entry: Entry) -> None:
        super().__init__(jobs, entry.id)
        self.entry, self.link = entry, entry.connection
        self.lease: Any = None
        self.checked = 0.0

    def check(self) -> None:
        if time.monotonic() - self.checked > 0.25:
            self.checked = time.monotonic()
            if self.link.exists(cancel_key(self.id)):
                raise JobCancelled
            if self.lease:
                self.lease.reacquire()  # raises if it was lost, which stops the job

    def environment(self) -> dict[str, str]:
        claim = claim_text(self.entry.queue_url, self.lease.name, self.lease.local.token)
        return super().environment() | {CLAIM_VARIABLE: claim}

    def _of_others(self) -> list[Attempt]:
        """Return other workers' attempts, read anew, as one that counts as dead may be alive."""
        self.entry.get_meta(refresh=True)
        ours = {attempt.started for attempt in self.attempts}
        return [a for a in self.entry.attempts(is_alive=False) if a.started not in ours]

    def is_done(self, job: Job) -> bool:
        return any(a.job == job.name and a.status == "done" for a in self._of_others())

    def record(self, attempt: Attempt) -> None:
        super().record(attempt)
        self.entry.save_attempts(self._of_others() + self.attempts)

    @contextmanager
    def locked(self, job: Job, *, waits: bool) -> Iterator[int]:
        key = f"pipekit:running:{job.name}"
        lease = self.link.lock(key, timeout=SILENCE_SECONDS, blocking=False)
        self.wait_until(lease.acquire)
        self.lease = lease
        try:
            with super().locked(job, waits=True) as lock:  # a worker never refuses a job
                yield lock
            if self.attempts and self.attempts[-1].status != "done":
                lease.reacquire()  # if it failed for a lost claim, this has RQ queue it again
        finally:
            self.lease = None
            with suppress(redis.RedisError):
                lease.release()
