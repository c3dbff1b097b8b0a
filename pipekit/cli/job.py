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
from dataclasses import asdict
from datetime import datetime
from typing import Any

from pipekit import io, jobs
from pipekit.cli.arguments import add_params
from pipekit.core.errors import PipelineError, shorten
from pipekit.jobs.jobfile import JobFile
from pipekit.jobs.scheduling import keep_schedule, on_this_machine

_RUN_OPTIONS = "set", "now", "dry_run", "sample", "follow", "report"


def _list(arguments: Namespace) -> None:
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


def _run(arguments: Namespace) -> int:
    options = {name: getattr(arguments, name) for name in _RUN_OPTIONS if name != "set"}
    attempts = jobs.run(arguments.name, file=arguments.file, params=dict(arguments.set), **options)
    if attempts[-1].status != "done":
        return 1
    return 3 if any(attempt.rejected for attempt in attempts) else 0


def _schedule(arguments: Namespace) -> None:
    found = JobFile.load(arguments.file)
    for job in found.jobs.values():
        if job.schedule:
            found.params_for(job.name, {})  # those that it comes after need theirs too
    if jobs.queue_url(arguments.queue):
        queue = jobs.open_queue(arguments.queue)
        keep_schedule(found, lambda job, tick: queue.enqueue(job.name, tick))
    else:
        with on_this_machine(found) as start:
            keep_schedule(found, start)


def _readable(attempt: jobs.Attempt) -> dict[str, Any]:
    row = asdict(attempt) | {"error": shorten(" ".join((attempt.error or "").split()), 300)}
    if attempt.started:
        row["started"] = f"{datetime.fromisoformat(attempt.started).astimezone():%Y-%m-%d %H:%M:%S}"
    return row


def _status(arguments: Namespace) -> None:
    limit = max(arguments.limit, 1)
    attempts = jobs.status(arguments.name, file=arguments.file, queue=arguments.queue, limit=limit)
    if arguments.json:
        print(json.dumps(list(map(asdict, attempts)), indent=1))
    elif attempts:
        io.write_table().run(map(_readable, attempts))
    else:
        print("nothing has run yet")


ACTIONS: dict[str, Any] = {
    "list": _list,
    "run": _run,
    "schedule": _schedule,
    "status": _status,
    "enqueue": lambda given: print(jobs.enqueue(given.name, file=given.file, queue=given.queue)),
    "worker": lambda given: jobs.open_queue(given.queue).work(
        JobFile.load(given.file), burst=given.burst
    ),
    "cancel": lambda given: jobs.cancel(given.name, queue=given.queue),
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


def execute(arguments: Namespace) -> Any:
    needs_name = arguments.action in ("run", "enqueue", "cancel")
    if needs_name != bool(arguments.name) and arguments.action != "status":
        wanted = "one name" if needs_name else "no name"
        raise PipelineError(f"job {arguments.action} takes {wanted}\nsee --help")
    for name in _RUN_OPTIONS:
        if getattr(arguments, name) and arguments.action != "run":
            option = "--" + name.replace("_", "-")
            raise PipelineError(f"job {arguments.action} takes no {option}\nit is for job run")
    return ACTIONS[arguments.action](arguments)
