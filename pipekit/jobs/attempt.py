"""The process of one attempt at a job. It writes its outcome, as JSON, to a given descriptor."""

import json
import os
import re
import sys
from functools import partial
from typing import Any

from pipekit import io
from pipekit.core.errors import explain
from pipekit.core.references import env
from pipekit.jobs.jobfile import JobFile
from pipekit.jobs.running import CLAIM_VARIABLE
from pipekit.runtime.console import guarded
from pipekit.runtime.execute import execute, new_run
from pipekit.transport.processes import end_with_parent


def attempt(path: str, name: str, descriptor: str, parent: str, overrides: str) -> int:
    end_with_parent(int(parent))
    claim = os.environ.pop(CLAIM_VARIABLE, None)  # the job's own programs must not get it
    outcome: dict[str, Any] = {}
    try:
        jobs = JobFile.load(path, check=False)
        job = jobs.job(name)
        pipeline = jobs.pipeline(job)
        if pipeline.stages[-1].kind != "sink":
            pipeline |= io.write_lines
        variable = re.fullmatch(r"""env\(["'](.+)["']\)""", job.state or "")
        given = json.loads(overrides)
        options = given | {
            "params": job.params | given["params"],
            "rejects": job.rejects,
            "max_rejects": job.max_rejects,
            "state": env(variable[1]) if variable else job.state,
            "commit_every": job.commit_every,
        }
        run = new_run(pipeline.stages, options, verbose=pipeline.verbose)
        if claim:
            from pipekit.jobs.claims import Claim  # only a queue needs redis

            run.join(Claim(claim))
        report = execute(run, None)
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


if __name__ == "__main__":
    sys.exit(guarded(partial(attempt, *sys.argv[1:])))
