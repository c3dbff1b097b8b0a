"""Running jobs. Each attempt is a process of its own, in the job file's folder."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pipekit.core.errors import PipekitError, to_stderr
from pipekit.core.locations import check_local
from pipekit.jobs.history import Attempt, History, now
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.runtime.report_file import report_failure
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


def _too_long(job: Job) -> str:
    return f"it took longer than its timeout, {job.timeout} s"


def _version_of(path: str | None) -> tuple[int, int] | None:
    """Return a value that changes when a file is replaced."""
    if not (path and os.path.exists(path)):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns


@dataclass(frozen=True)
class Overrides:
    """What one request sets, in the place of the job file or beside it."""

    params: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The values of a job's parameters, by the job's name."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Options of `Pipeline.run`, for each job."""
    reports: Mapping[str, str] = field(default_factory=dict)
    """The path of a job's report, by the job's name."""

    @property
    def is_dry_run(self) -> bool:
        return bool(self.options.get("dry_run"))


class Runner:
    """One request to run a job. It is refused if that job is running, and waits for others."""

    def __init__(
        self, jobs: JobFile, id: str | None = None, overrides: Overrides | None = None
    ) -> None:
        self.jobs, self.id = jobs, id or new_id()
        self.overrides = overrides or Overrides()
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
        if not self.overrides.is_dry_run:
            self.history.save(attempt)

    def _report_path(self, job: Job) -> str | None:
        """Return where a job's report goes. A dry run leaves that of the real runs alone."""
        if job.name in self.overrides.reports:
            return self.overrides.reports[job.name]
        if job.report and not self.overrides.is_dry_run:
            check_local(job.report)
            return str(self.jobs.folder / job.report)
        return None

    def _report_failure(self, job: Job, attempt: Attempt) -> None:
        """Write the report of an attempt that has not written its own."""
        path = self._report_path(job)
        if path:
            message = attempt.error or "the run was interrupted"
            is_dry_run = self.overrides.is_dry_run
            report_failure(
                path, message, is_dry_run=is_dry_run, status=attempt.status, started=attempt.started
            )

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
                    self._report_failure(self.jobs.job(name), self.attempts[-1])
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
            if attempt.status == "done" and self.overrides.is_dry_run:
                unit = "record" if attempt.read == 1 else "records"
                sample = f"dry run on {attempt.read:,} {unit}"
                return to_stderr(f"{job.name}: {sample}: nothing was written")
            if attempt.status == "done":
                counts = f"read {attempt.read:,}, written {attempt.written:,}, "
                counts += f"rejected {attempt.rejected:,}"
                return to_stderr(f"{job.name}: done; {counts} in {attempt.seconds} s")
            if not may_retry or number > job.retries or self.overrides.is_dry_run:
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
        earlier_report = _version_of(self._report_path(job))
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
                has_reported = _version_of(self._report_path(job)) != earlier_report
                was_stopped = outcome.get("error") == _too_long(job)
                if outcome["status"] != "done" and (was_stopped or not has_reported):
                    self._report_failure(job, self.attempts[-1])
        return process.returncode != 2

    def _start(self, job: Job, lock: int, result: int) -> subprocess.Popen[bytes]:
        """Start a process that shares the lock, so the job cannot restart beside its orphan."""
        program = sys.executable, "-P", "-m", "pipekit.jobs.attempt"
        options = {**self.overrides.options, "report": self._report_path(job)}
        options["params"] = self.overrides.params.get(job.name, {})
        overrides = json.dumps(options, default=str)
        return subprocess.Popen(
            [*program, str(self.jobs.path), job.name, str(result), str(os.getpid()), overrides],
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
        error = _too_long(job)
        to_stderr(f"{job.name}: {error}")
        return {"status": "failed", "error": error}
