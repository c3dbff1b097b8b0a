"""The program that makes one attempt at a job. `Runner` starts it as a process of its own."""

import json
import os
import re
import sys
from functools import partial
from typing import Any

from pipekit import io
from pipekit.core.errors import explain
from pipekit.core.references import env
from pipekit.jobs.jobfile import Job, JobFile
from pipekit.jobs.running import CLAIM_VARIABLE
from pipekit.runtime.console import guarded
from pipekit.runtime.execute import execute, new_run
from pipekit.runtime.report import Report
from pipekit.transport.processes import end_with_parent


def main(path: str, name: str, descriptor: str, parent: str, overrides: str) -> int:
    """Run the job `name` of the job file `path`, and write its outcome as JSON to a descriptor.

    `parent` is the id of the runner's process, and `overrides` has options of the run as JSON.
    """
    end_with_parent(int(parent))
    claim = os.environ.pop(CLAIM_VARIABLE, None)  # the job's own programs must not get it
    outcome: dict[str, Any] = {}
    try:
        report = _run_job(path, name, json.loads(overrides), claim)
        outcome = {
            "status": "done",
            "read": report.read,
            "written": report.written,
            "rejected": report.rejected,
        }
    except (Exception, SystemExit) as error:
        outcome = {"status": "failed", "error": explain(error)}
        raise
    finally:
        if outcome:
            os.write(int(descriptor), json.dumps(outcome).encode())
    return 0


def _run_job(path: str, name: str, overrides: dict[str, Any], claim: str | None) -> Report[Any]:
    jobs = JobFile.load(path, check=False)
    job = jobs.job(name)
    pipeline = jobs.pipeline(job)
    if pipeline.stages[-1].kind != "sink":
        pipeline |= io.write_lines
    options = overrides | {
        "params": job.params | overrides["params"],
        "rejects": job.rejects,
        "max_rejects": job.max_rejects,
        "state": _state_of(job),
        "commit_every": job.commit_every,
    }
    run = new_run(pipeline.stages, options, verbose=pipeline.verbose)
    if claim:
        from pipekit.jobs.claims import Claim  # only a queue needs redis

        run.join(Claim(claim))
    return execute(run, None)


def _state_of(job: Job) -> Any:
    """Return a job's `state`. The text `env("NAME")` stands for that variable."""
    variable = re.fullmatch(r"""env\(["'](?P<name>.+)["']\)""", job.state or "")
    if variable:
        return env(variable["name"])
    return job.state


if __name__ == "__main__":
    sys.exit(guarded(partial(main, *sys.argv[1:])))
