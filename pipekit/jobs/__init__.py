"""Named jobs: run now, on a schedule or from a queue. The rest of pipekit knows nothing of them.

`file` is the job file, which by default is found from the current folder up. `queue` is a Redis
URL, which by default is PIPEKIT_QUEUE.
"""

import os
from collections.abc import Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from pipekit.core.definition import Path
from pipekit.core.errors import PipelineError
from pipekit.core.extras import optional
from pipekit.jobs.history import Attempt, History
from pipekit.jobs.jobfile import JobFile, report_named
from pipekit.jobs.running import Overrides, Runner
from pipekit.runtime.execute import reporting_failure
from pipekit.runtime.options import Options

if TYPE_CHECKING:
    from pipekit.jobs.queueing import JobQueue

__all__ = ["Attempt", "cancel", "enqueue", "run", "status"]


def queue_url(queue: str | None) -> str | None:
    """Return the URL of the queue, or None if there is no queue."""
    return queue or os.environ.get("PIPEKIT_QUEUE") or None


def open_queue(queue: str | None) -> "JobQueue":
    """Return the queue, which must be named by `queue` or by PIPEKIT_QUEUE."""
    url = queue_url(queue)
    if url is None:
        raise PipelineError("there is no queue\ngive --queue redis://..., or set PIPEKIT_QUEUE")
    optional("redis", "jobs")
    optional("rq", "jobs")
    from pipekit.jobs.queueing import JobQueue  # it needs those two packages

    return JobQueue(url)


def run(
    name: str,
    *,
    file: Path | None = None,
    params: Mapping[str, Any] | None = None,
    now: datetime | date | str | None = None,
    dry_run: bool = False,
    sample: int | None = None,
    follow: int | None = None,
    report: Path | None = None,
) -> list[Attempt]:
    """Run a job now, after those in its `after`. Return the attempts; the last has the outcome.

    The options are those of `Pipeline.run`. All but `report` hold for each of these jobs.
    """
    options = {"now": now, "dry_run": dry_run, "sample": sample, "follow": follow}
    report_of_failure = report
    if not report and not dry_run:
        report_of_failure = report_named(name, file)
    with reporting_failure({"report": report_of_failure, "dry_run": dry_run}):
        Options.checked({**options, "params": params, "report": report}, verbose=False)
        jobs = JobFile.load(file)
        values = jobs.params_for(name, params or {})
    reports = {name: os.path.abspath(report)} if report else {}
    return Runner(jobs, overrides=Overrides(values, options, reports)).run(name)


def enqueue(name: str, *, file: Path | None = None, queue: str | None = None) -> str:
    """Put a job on the queue, and return its id at once."""
    jobs = JobFile.load(file)
    jobs.params_for(name, {})  # the queue carries no parameters, so the file must have them
    return open_queue(queue).enqueue(name)


def cancel(id: str, *, queue: str | None = None) -> None:
    """Take a job off the queue, or have its worker stop it and roll it back."""
    open_queue(queue).cancel(id)


def status(
    name: str | None = None, *, file: Path | None = None, queue: str | None = None, limit: int = 20
) -> list[Attempt]:
    """Return the latest attempts, newest first: of all jobs, of a named job, or of an id."""
    jobs = JobFile.load(file, check=False)
    is_id = name is not None and name not in jobs.jobs
    attempts = History(jobs.folder).recent(name, limit)
    if queue_url(queue):  # a queue's records win, as they come from workers on any machine
        queued = open_queue(queue).recent(name, limit, is_id=is_id)
        queued_ids = {attempt.id for attempt in queued}
        attempts = [attempt for attempt in attempts if attempt.id not in queued_ids] + queued
    if name and is_id and not attempts:
        jobs.job(name)  # it fails, and says which names there are
    attempts.sort(key=_start_of, reverse=True)
    return attempts[:limit]


def _start_of(attempt: Attempt) -> str:
    return attempt.started or "~"  # one that has not started sorts after every time
