"""Running jobs. Each attempt is a process of its own, in the job file's folder."""

import json
import math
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

_POLL_SECONDS = 0.05
_STATUS_LOCK_SECONDS = 0.5
"""`job status` takes a job's lock for a moment, so a taken lock is tried for so long."""
_ROLLBACK_SECONDS = 10
_WRONG_PIPELINE = 2
"""The exit status of an attempt whose pipeline or options are wrong, which no retry would mend."""

Outcome = dict[str, Any]
"""The fields of an `Attempt` that say how it ended."""


class AlreadyRunningError(PipekitError):
    """The job that was asked for is running already."""


class JobCancelled(BaseException):
    """Someone has asked for the job to stop."""


def new_id() -> str:
    """Make the id that the attempts of one request share."""
    return os.urandom(6).hex()


def _timeout_message(job: Job) -> str:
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
        self.jobs = jobs
        self.id = id or new_id()
        self.overrides = overrides or Overrides()
        self.history = History(jobs.folder)
        self.attempts: list[Attempt] = []
        self.stopped = False
        """Another thread sets it to cancel the request."""

    def check(self) -> None:
        """Raise if the job must stop. It is called often while waiting."""
        if self.stopped:
            raise JobCancelled

    def is_done(self, job: Job) -> bool:
        """Tell whether an earlier worker has finished the job for this request."""
        return False

    def environment(self) -> dict[str, str]:
        """Return the environment variables of an attempt's process."""
        return dict(os.environ)

    def record(self, attempt: Attempt) -> None:
        """Add an attempt, or replace what was recorded of it before."""
        others = [other for other in self.attempts if other.started != attempt.started]
        self.attempts = [*others, attempt]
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
        """Wait for a condition, unless the job must stop meanwhile."""
        while not condition():
            self.check()
            time.sleep(_POLL_SECONDS)

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() > end)

    def run(self, name: str) -> list[Attempt]:
        """Run a job after those that it comes after, until one fails. Return all attempts."""
        for job in self.jobs.in_order(name):
            with self.locked(job, waits=job.name != name) as lock:
                if self.is_done(job):
                    continue
                self._run_with_retries(job, lock)
            if self.attempts[-1].status != "done":
                if job.name != name:
                    self._record_not_started(name, failed=job)
                break
        return self.attempts

    def _record_not_started(self, name: str, failed: Job) -> None:
        error = f"it did not start, as {failed.name} failed"
        attempt = Attempt(self.id, name, status="failed", started=now(), seconds=0, error=error)
        self.record(attempt)
        self._report_failure(self.jobs.job(name), attempt)
        to_stderr(f"{name}: {error}")

    @contextmanager
    def locked(self, job: Job, *, waits: bool) -> Iterator[int]:
        """Hold a job's lock, and give its descriptor. Without `waits`, refuse a running job."""
        deadline = time.monotonic() + _STATUS_LOCK_SECONDS
        lock = self.history.lock(job.name)
        while lock is None:
            if not waits and time.monotonic() > deadline:
                raise AlreadyRunningError(f"the job {job.name} is running already")
            self.check()
            time.sleep(_POLL_SECONDS)
            lock = self.history.lock(job.name)
        try:
            yield lock
        finally:
            os.close(lock)

    def _run_with_retries(self, job: Job, lock: int) -> None:
        is_dry_run = self.overrides.is_dry_run
        for number in range(1, job.retries + 2):
            exit_status = self._attempt(job, lock, number)
            attempt = self.attempts[-1]
            if attempt.status == "done":
                to_stderr(f"{job.name}: {_summary_of(attempt, is_dry_run=is_dry_run)}")
                return
            if exit_status == _WRONG_PIPELINE or number > job.retries or is_dry_run:
                to_stderr(f"{job.name}: {attempt.status}")
                return
            wait = backoff(number, FIRST_WAIT, LONGEST_WAIT)
            to_stderr(f"{job.name}: {attempt.status}; trying again in {wait:.0f} s")
            self._sleep(wait)

    def _attempt(self, job: Job, lock: int, number: int) -> int:
        """Run a job once, and record that. Return the exit status of its process."""
        self.check()
        attempt = Attempt(self.id, job.name, number, started=now())
        start = time.monotonic()
        self.record(attempt)
        earlier_report = _version_of(self._report_path(job))
        outcome: Outcome = {"status": "cancelled"}  # it stays so if the wait is interrupted
        with tempfile.TemporaryFile() as result:
            process = self._start(job, lock, result.fileno())
            try:
                outcome = self._wait_for(process, job)
            finally:
                end_group(process, timeout=_ROLLBACK_SECONDS)
                # The process's own word wins, as it may have committed just as it was stopped.
                result.seek(0)
                with suppress(ValueError):
                    outcome = json.load(result)
                seconds = round(time.monotonic() - start, 2)
                attempt = replace(attempt, seconds=seconds, **outcome)
                self.record(attempt)
                has_reported = _version_of(self._report_path(job)) != earlier_report
                has_timed_out = attempt.error == _timeout_message(job)
                if attempt.status != "done" and (has_timed_out or not has_reported):
                    self._report_failure(job, attempt)
        return process.returncode

    def _start(self, job: Job, lock: int, result: int) -> subprocess.Popen[bytes]:
        """Start a process that shares the lock, so the job cannot restart beside its orphan."""
        options = {
            **self.overrides.options,
            "report": self._report_path(job),
            "params": self.overrides.params.get(job.name, {}),
        }
        program = [sys.executable, "-P", "-m", "pipekit.jobs.attempt"]
        arguments = [str(self.jobs.path), job.name, str(result), str(os.getpid())]
        return subprocess.Popen(
            [*program, *arguments, json.dumps(options, default=str)],
            cwd=self.jobs.folder,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            pass_fds=(lock, result),
            start_new_session=True,
        )

    def _wait_for(self, process: subprocess.Popen[bytes], job: Job) -> Outcome:
        """Wait for the process, and return the outcome to record if it reports none."""
        deadline = time.monotonic() + (job.timeout or math.inf)
        self.wait_until(lambda: process.poll() is not None or time.monotonic() > deadline)
        exit_status = process.poll()
        if exit_status is not None:
            return {"status": "killed", "error": f"its process ended with status {exit_status}"}
        error = _timeout_message(job)
        to_stderr(f"{job.name}: {error}")
        return {"status": "failed", "error": error}


def _summary_of(attempt: Attempt, *, is_dry_run: bool) -> str:
    """Describe an attempt that has succeeded."""
    if is_dry_run:
        unit = "record" if attempt.read == 1 else "records"
        return f"dry run on {attempt.read:,} {unit}: nothing was written"
    counts = f"read {attempt.read:,}, written {attempt.written:,}, rejected {attempt.rejected:,}"
    return f"done; {counts} in {attempt.seconds} s"
