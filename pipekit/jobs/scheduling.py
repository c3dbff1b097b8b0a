"""The scheduler: it starts or enqueues each job when it is due."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from pipekit.core.errors import PipekitError, PipelineError, to_stderr
from pipekit.jobs.history import History
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.jobs.running import AlreadyRunningError, JobCancelled, Runner

Start = Callable[[Job, float], None]


def keep_schedule(jobs: JobFile, start: Start) -> None:
    """Start jobs when due, for ever. Of the ticks missed in a sleep, the first is run late."""
    due = {job.name: job.next_tick(time.time()) for job in jobs.jobs.values() if job.schedule}
    if not due:
        raise PipelineError(
            f'no job in {jobs.path.name} has a schedule\nadd one, such as schedule = "0 3 * * *"'
        )
    for name, tick in due.items():
        moment = datetime.fromtimestamp(tick).astimezone(jobs.job(name).zone)
        to_stderr(f"{name}: next at {moment.isoformat(' ', 'seconds')}")
    while True:
        time.sleep(min(max(min(due.values()) - time.time(), 0), 1))
        for name, tick in due.items():
            if tick <= time.time():
                try:
                    start(jobs.job(name), tick)
                except PipekitError as error:
                    to_stderr(f"{name}: {error}; trying again")
                    time.sleep(1)
                else:
                    due[name] = jobs.job(name).next_tick(time.time())


@contextmanager
def on_this_machine(jobs: JobFile) -> Iterator[Start]:
    """Run each due job beside the others. On the way out, stop those that are running."""
    if (lock := History(jobs.folder).lock("the scheduler")) is None:
        raise PipekitError(
            f"a scheduler is running already for {jobs.path}\nfor several, use a queue"
        )
    running: dict[str, tuple[Runner, threading.Thread]] = {}

    def work(runner: Runner, name: str) -> None:
        try:
            with suppress(JobCancelled):
                runner.run(name)
        except AlreadyRunningError as error:
            to_stderr(f"{name}: skipped, as {error}")

    def start(job: Job, tick: float) -> None:
        if job.name in running and running[job.name][1].is_alive():
            return to_stderr(f"{job.name}: skipped, as it is still running")
        runner = Runner(jobs)
        running[job.name] = runner, threading.Thread(target=work, args=[runner, job.name])
        return running[job.name][1].start()

    try:
        yield start
    finally:
        for runner, _ in running.values():
            runner.stopped = True
        for _, thread in running.values():
            thread.join()
        os.close(lock)
