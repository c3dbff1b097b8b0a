"""The options of `job run`, and a job's report."""

import json
from pathlib import Path

import pytest

from pipekit import PipelineError, jobs
from pipekit.cli import main

JOBS = """
[jobs.first]
pipeline = 'read_csv("in.csv") | convert(n=int) | write_jsonl("first.jsonl")'

[jobs.second]
pipeline = 'read_csv("in.csv") | derive(m=param("month"), y=now().year) | write_jsonl("out.jsonl")'
after = ["first"]
report = "report.json"

[jobs.streaming]
pipeline = 'read_csv("in.csv") | sort("n") | write_jsonl("sorted.jsonl")'
commit_every = 5
report = "report.json"
"""


@pytest.fixture(autouse=True)
def _files():
    Path("pipekit.toml").write_text(JOBS)
    Path("in.csv").write_text("n\n1\n")


def loaded(path):
    return json.loads(Path(path).read_text())


def test_set_and_now_reach_the_job_that_has_a_use_for_them():
    assert main(["job", "run", "second", "--set", "month=03", "--now", "2020-06-01T12:00Z"]) == 0
    assert loaded("out.jsonl") == {"n": "1", "m": "03", "y": 2020}
    assert loaded("report.json")["written"] == 1


@pytest.mark.parametrize(("params", "cause"), [({}, "needs the"), ({"mnth": 1}, "mean month")])
def test_a_missing_or_unknown_parameter_fails_before_any_job_runs(params, cause):
    with pytest.raises(PipelineError, match=cause):
        jobs.run("second", params=params)
    assert not jobs.status()


def test_a_dry_run_leaves_no_output_no_history_and_no_report():
    attempts = jobs.run("second", params={"month": "03"}, dry_run=True)
    assert [(one.status, one.read) for one in attempts] == [("done", 1), ("done", 1)]
    assert not [*Path().glob("*.json*"), *jobs.status()]


def test_a_job_that_does_not_start_reports_why():
    Path("in.csv").write_text("n\nx\n")
    jobs.run("second", params={"month": "03"})
    assert loaded("report.json")["error"]["message"] == "it did not start, as first failed"


def test_a_job_that_cannot_be_built_replaces_its_last_report_unless_it_is_a_dry_run():
    Path("report.json").write_text('{\n "format": 1, "status": "done"}')
    Path("pipekit.toml").write_text(JOBS.replace("convert(", "covnert("))
    assert main(["job", "run", "second", "--dry-run"]) == 2
    assert loaded("report.json")["status"] == "done"
    assert main(["job", "run", "second"]) == 2
    assert "covnert" in loaded("report.json")["error"]["message"]


def test_commit_every_reaches_the_run():
    jobs.run("streaming")
    assert "commit_every" in loaded("report.json")["error"]["message"]


def test_the_options_of_run_are_refused_elsewhere(capsys):
    assert main(["job", "enqueue", "first", "--dry-run"]) == 2
    assert "takes no --dry-run" in capsys.readouterr().err


def test_a_job_that_times_out_reports_that_and_no_counts():
    Path("pipekit.toml").write_text(JOBS + "timeout = 0.01\n")
    jobs.run("streaming")
    found = loaded("report.json")
    assert (found["status"], found["written"]) == ("failed", None)
    assert "timeout" in found["error"]["message"]
