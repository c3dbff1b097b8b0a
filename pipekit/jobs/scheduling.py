"""The scheduler: it starts or enqueues each job when it is due."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from pipekit.core.errors import PipekitError, PipelineError, to_stderr
from pipekit.jobs.history import History
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.jobs.running import AlreadyRunningError, JobCancelled, Runner

Start = Callable[[Job, float], object]
"""Starts or enqueues a job, given the instant at which it was due."""

_LONGEST_SLEEP = 1
"""The clock is read again after so many seconds, as it may jump or the machine may sleep."""


def keep_schedule(jobs: JobFile, start: Start) -> None:
    """Start jobs when due, for ever. Of the ticks missed in a sleep, the first is run late."""
    scheduled = [job for job in jobs.jobs.values() if job.schedule]
    if not scheduled:
        raise PipelineError(
            f'no job in {jobs.path.name} has a schedule\nadd one, such as schedule = "0 3 * * *"'
        )
    due = {job.name: job.next_tick(time.time()) for job in scheduled}
    for job in scheduled:
        moment = datetime.fromtimestamp(due[job.name]).astimezone(job.zone)
        to_stderr(f"{job.name}: next at {moment.isoformat(' ', 'seconds')}")
    while True:
        until_next = min(due.values()) - time.time()
        if until_next > 0:
            time.sleep(min(until_next, _LONGEST_SLEEP))
        for job in scheduled:
            if due[job.name] > time.time():
                continue
            try:
                start(job, due[job.name])
            except PipekitError as error:
                to_stderr(f"{job.name}: {error}; trying again")
                time.sleep(1)
            else:
                due[job.name] = job.next_tick(time.time())


class _Started(NamedTuple):
    runner: Runner
    thread: threading.Thread


@contextmanager
def on_this_machine(jobs: JobFile) -> Iterator[Start]:
    """Give a function that runs each due job on a thread. On the way out, stop those that run."""
    lock = History(jobs.folder).lock("the scheduler")
    if lock is None:
        raise PipekitError(
            f"a scheduler is running already for {jobs.path}\nfor several, use a queue"
        )
    latest: dict[str, _Started] = {}

    def start(job: Job, tick: float) -> None:
        if job.name in latest and latest[job.name].thread.is_alive():
            to_stderr(f"{job.name}: skipped, as it is still running")
            return
        runner = Runner(jobs)
        thread = threading.Thread(target=_run_unless_running, args=[runner, job.name])
        latest[job.name] = _Started(runner, thread)
        thread.start()

    try:
        yield start
    finally:
        for started in latest.values():
            started.runner.stopped = True
        for started in latest.values():
            started.thread.join()
        os.close(lock)


def _run_unless_running(runner: Runner, name: str) -> None:
    try:
        with suppress(JobCancelled):
            runner.run(name)
    except AlreadyRunningError as error:
        to_stderr(f"{name}: skipped, as {error}")
