"""Running jobs. Each attempt is a process of its own, in the job file's folder."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pipekit.core.errors import PipekitError, to_stderr
from pipekit.jobs.history import Attempt, History, now
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.transport.backoff import backoff
from pipekit.transport.processes import end_group

FIRST_WAIT = 1.0
LONGEST_WAIT = 600.0
CLAIM_VARIABLE = "PIPEKIT_CLAIM"


class AlreadyRunningError(PipekitError):
    pass


class JobCancelled(BaseException):
    """Someone has asked for the job to stop."""


def new_id() -> str:
    return os.urandom(6).hex()


class Runner:
    """One request to run a job. It is refused if that job is running, and waits for others."""

    def __init__(self, jobs: JobFile, id: str | None = None) -> None:
        self.jobs, self.id = jobs, id or new_id()
        self.history = History(jobs.folder)
        self.attempts: list[Attempt] = []
        self.stopped = False

    def check(self) -> None:
        """Raise if the job must stop. It is called often while waiting."""
        if self.stopped:
            raise JobCancelled

    def is_done(self, job: Job) -> bool:
        """Return whether an earlier worker has finished the job for this request."""
        return False

    def environment(self) -> dict[str, str]:
        """Return the environment variables of an attempt's process."""
        return dict(os.environ)

    def record(self, attempt: Attempt) -> None:
        self.attempts = [a for a in self.attempts if a.started != attempt.started] + [attempt]
        self.history.save(attempt)

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.check()
            time.sleep(0.05)

    def run(self, name: str) -> list[Attempt]:
        for job in self.jobs.in_order(name):
            with self.locked(job, waits=job.name != name) as lock:
                if self.is_done(job):
                    continue
                self._with_retries(job, lock)
            if self.attempts[-1].status != "done":
                if job.name != name:
                    error = f"it did not start, as {job.name} failed"
                    self.record(Attempt(self.id, name, 1, "failed", now(), 0, error=error))
                    to_stderr(f"{name}: {error}")
                break
        return self.attempts

    @contextmanager
    def locked(self, job: Job, *, waits: bool) -> Iterator[int]:
        start = time.monotonic()
        while (lock := self.history.lock(job.name)) is None:
            if not waits and time.monotonic() > start + 0.5:  # `status` takes it for a moment
                raise AlreadyRunningError(f"the job {job.name} is running already")
            self.check()
            time.sleep(0.05)
        try:
            yield lock
        finally:
            os.close(lock)

    def _with_retries(self, job: Job, lock: int) -> None:
        for number in range(1, job.retries + 2):
            may_retry = self._attempt(job, lock, number)
            attempt = self.attempts[-1]
            if attempt.status == "done":
                counts = f"read {attempt.read:,}, written {attempt.written:,}, "
                counts += f"rejected {attempt.rejected:,}"
                return to_stderr(f"{job.name}: done; {counts} in {attempt.seconds} s")
            if not may_retry or number > job.retries:
                return to_stderr(f"{job.name}: {attempt.status}")
            wait = backoff(number, FIRST_WAIT, LONGEST_WAIT)
            to_stderr(f"{job.name}: {attempt.status}; trying again in {wait:.0f} s")
            due = time.monotonic() + wait
            self.wait_until(lambda: time.monotonic() > due)  # noqa: B023 - it is used at once

    def _attempt(self, job: Job, lock: int, number: int) -> bool:
        """Run once, and record it. Return whether another attempt might go better."""
        self.check()
        attempt, start = Attempt(self.id, job.name, number, started=now()), time.monotonic()
        self.record(attempt)
        outcome: dict[str, Any] = {"status": "cancelled"}
        with tempfile.TemporaryFile() as result:
            process = self._start(job, lock, result.fileno())
            try:
                outcome = self._wait_for(process, job)
            finally:
                end_group(process, timeout=10)
                result.seek(0)
                with suppress(ValueError):  # it may have committed just as it was stopped
                    outcome = json.load(result)
                self.record(replace(attempt, seconds=round(time.monotonic() - start, 2), **outcome))
        return process.returncode != 2

    def _start(self, job: Job, lock: int, result: int) -> subprocess.Popen[bytes]:
        """Start a process that shares the lock, so the job cannot restart beside its orphan."""
        program = sys.executable, "-P", "-m", "pipekit.jobs.attempt"
        return subprocess.Popen(
            [*program, str(self.jobs.path), job.name, str(result), str(os.getpid())],
            cwd=self.jobs.folder,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            pass_fds=(lock, result),
            start_new_session=True,
        )

    def _wait_for(self, process: subprocess.Popen[bytes], job: Job) -> dict[str, Any]:
        """Wait for the process, and return the outcome to record if it reports none."""
        deadline = time.monotonic() + (job.timeout or float("inf"))
        self.wait_until(lambda: process.poll() is not None or time.monotonic() > deadline)
        if process.poll() is not None:
            return {"status": "killed", "error": f"its process ended with status {process.poll()}"}
        error = f"it took longer than its timeout, {job.timeout} s"
        to_stderr(f"{job.name}: {error}")
        return {"status": "failed", "error": error}
