"""Run the jobs that pipekit.toml names: now, on a schedule, or from a queue.

actions:
  list           the jobs, with their schedules
  run NAME       run a job now, after those in its `after`
  schedule       stay in the foreground, and run or enqueue each job when it is due
  status [NAME]  the recent runs of all jobs, of one, or of an id
  enqueue NAME   put a job on the queue, and print its id
  worker         run the jobs on the queue
  cancel ID      take a job off the queue, or stop it and roll it back
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from typing import Any

from pipekit import io, jobs
from pipekit.cli.arguments import add_params
from pipekit.core.errors import PipelineError, shorten
from pipekit.jobs.jobfile import JobFile
from pipekit.jobs.scheduling import keep_schedule, on_this_machine

_ACTIONS_THAT_NEED_A_NAME = ("run", "enqueue", "cancel")
_OPTIONS_ONLY_FOR_RUN = ("set", "now", "dry_run", "sample", "follow", "report")


def _list(arguments: Namespace) -> int:
    rows = [
        {
            "job": job.name,
            "schedule": job.schedule,
            "after": ", ".join(job.after),
            "description": job.description,
        }
        for job in JobFile.load(arguments.file).jobs.values()
    ]
    if arguments.json:
        print(json.dumps(rows, indent=1))
    else:
        io.write_table().run(rows)
    return 0


def _run(arguments: Namespace) -> int:
    attempts = jobs.run(
        arguments.name,
        file=arguments.file,
        params=dict(arguments.set),
        now=arguments.now,
        dry_run=arguments.dry_run,
        sample=arguments.sample,
        follow=arguments.follow,
        report=arguments.report,
    )
    if attempts[-1].status != "done":
        return 1
    if any(attempt.rejected for attempt in attempts):
        return 3
    return 0


def _schedule(arguments: Namespace) -> int:
    job_file = JobFile.load(arguments.file)
    for job in job_file.jobs.values():
        if job.schedule:
            # This fails now if the job, or one that it comes after, lacks a parameter.
            job_file.params_for(job.name, {})
    if jobs.queue_url(arguments.queue):
        queue = jobs.open_queue(arguments.queue)
        keep_schedule(job_file, lambda job, tick: queue.enqueue(job.name, tick))
    else:
        with on_this_machine(job_file) as start:
            keep_schedule(job_file, start)
    return 0


def _status(arguments: Namespace) -> int:
    limit = max(arguments.limit, 1)
    attempts = jobs.status(arguments.name, file=arguments.file, queue=arguments.queue, limit=limit)
    if arguments.json:
        rows = [asdict(attempt) for attempt in attempts]
        print(json.dumps(rows, indent=1))
    elif attempts:
        io.write_table().run(map(_table_row, attempts))
    else:
        print("nothing has run yet")
    return 0


def _table_row(attempt: jobs.Attempt) -> dict[str, Any]:
    """Return an attempt for a person to read: its error on one short line, and its time local."""
    row = asdict(attempt)
    error = attempt.error or ""
    row["error"] = shorten(" ".join(error.split()), 300)
    if attempt.started:
        local_time = datetime.fromisoformat(attempt.started).astimezone()
        row["started"] = f"{local_time:%Y-%m-%d %H:%M:%S}"
    return row


def _enqueue(arguments: Namespace) -> int:
    job_id = jobs.enqueue(arguments.name, file=arguments.file, queue=arguments.queue)
    print(job_id)
    return 0


def _worker(arguments: Namespace) -> int:
    queue = jobs.open_queue(arguments.queue)
    queue.work(JobFile.load(arguments.file), burst=arguments.burst)
    return 0


def _cancel(arguments: Namespace) -> int:
    jobs.cancel(arguments.name, queue=arguments.queue)
    return 0


ACTIONS: dict[str, Callable[[Namespace], int]] = {
    "list": _list,
    "run": _run,
    "schedule": _schedule,
    "status": _status,
    "enqueue": _enqueue,
    "worker": _worker,
    "cancel": _cancel,
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=ACTIONS, metavar="ACTION", help="one of those above")
    add("name", nargs="?", metavar="NAME", help="a job's name, or an id")
    add("-f", "--file", help="the job file; by default it is found from the current folder up")
    add("--queue", metavar="URL", help="redis://...; by default PIPEKIT_QUEUE")
    add("--json", action="store_true", help="for list and status: print JSON")
    add("--limit", type=int, default=20, metavar="N", help="for status: how many runs")
    add("--burst", action="store_true", help="for worker: exit when the queue is empty")
    add_params(parser)
    add("--now", metavar="TIME", help="for run: the time that now() and today() give")
    add("--dry-run", action="store_true", help="for run: trace a sample, and write nothing")
    add("--sample", type=int, metavar="N", help="for run: the size of a dry run (default 100)")
    add("--follow", type=int, metavar="N", help="for run: trace record N alone")
    add("--report", metavar="FILE", help="for run: write the job's report as JSON")


def execute(arguments: Namespace) -> int:
    _check_usage(arguments)
    return ACTIONS[arguments.action](arguments)


def _check_usage(arguments: Namespace) -> None:
    """Refuse a name or an option that does not go with the action."""
    action = arguments.action
    if action in _ACTIONS_THAT_NEED_A_NAME:
        if not arguments.name:
            raise PipelineError(f"job {action} takes one name\nsee --help")
    elif arguments.name and action != "status":
        raise PipelineError(f"job {action} takes no name\nsee --help")
    if action == "run":
        return
    for name in _OPTIONS_ONLY_FOR_RUN:
        if getattr(arguments, name):
            option = "--" + name.replace("_", "-")
            raise PipelineError(f"job {action} takes no {option}\nit is for job run")
