"""The report as a file, and the size of a dry run."""

import json
from pathlib import Path

import pytest

from pipekit import PipelineError, StageError, env, stage
from pipekit.cli import main
from pipekit.io import read_csv, write_jsonl, write_sql
from pipekit.stages import convert, do
from tests.processes import wait_until


def report():
    return json.loads(Path("report.json").read_text())


@pytest.fixture(autouse=True)
def _numbers():
    Path("in.csv").write_text("n\n1\n2\nx\n4\n")


LOAD = read_csv("in.csv") | convert(n=int) | write_jsonl("out.jsonl")


def test_the_report_has_the_counts_of_the_run_and_of_each_stage():
    LOAD.run(rejects="bad.jsonl", report="report.json")
    found = report()
    assert (found["status"], found["error"]) == ("done", None)
    assert (found["read"], found["written"], found["rejected"]) == (4, 3, 1)
    assert [one["rejected"] for one in found["stages"]] == [0, 1, 0]


def test_a_failed_run_reports_the_place_and_nothing_as_written():
    with pytest.raises(StageError):
        LOAD.run(report="report.json")
    found = report()
    assert (found["status"], found["written"]) == ("failed", 0)
    assert (found["error"]["record"], found["error"]["position"]) == (3, "in.csv:4")


def test_a_failed_run_counts_what_it_had_committed(sqlite):
    @stage(kind="source")
    def rows():
        yield {"n": 1}
        wait_until(lambda: sqlite("select name from sqlite_master where name = 't'"))
        raise RuntimeError("it broke")

    with pytest.raises(StageError):
        (rows | write_sql(sqlite.url, "t")).run(commit_every=0.01, report="report.json")
    assert report()["written"] == 1


def test_the_report_holds_no_secret(monkeypatch):
    monkeypatch.setenv("KEY", "hunter2hunter2")

    @stage
    def call(item, key):
        raise ValueError(f"bad key {key}")

    with pytest.raises(StageError):
        call(env("KEY")).run([1], report="report.json")
    assert "bad key" in report()["error"]["message"]
    assert "hunter2" not in Path("report.json").read_text()


def test_an_interrupted_run_is_reported():
    def interrupt(item):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        do(interrupt).run([1], report="report.json")
    assert report()["status"] == "cancelled"


def test_a_pipeline_that_cannot_be_built_replaces_an_earlier_report_and_no_other_file():
    assert main(["run", 'read_csv("in.csv")', "--report", "report.json"]) == 0
    assert main(["run", "nonsense", "--report", "report.json"]) == 2
    assert "nonsense" in report()["error"]["message"]
    assert main(["run", "nonsense", "--report", "in.csv"]) == 2
    assert Path("in.csv").read_text().startswith("n\n")


@pytest.mark.parametrize("path", ["in.csv", "./out.jsonl", "bad.jsonl", "."])
def test_a_report_needs_a_file_of_its_own(path):
    with pytest.raises(PipelineError, match="report"):
        LOAD.run(rejects="bad.jsonl", report=path)
    assert [one.name for one in Path().iterdir()] == ["in.csv"]


def test_sample_sets_the_size_of_a_dry_run():
    assert LOAD.run(dry_run=True, sample=2).read == 2
    with pytest.raises(PipelineError, match="dry run"):
        LOAD.run(sample=2)


@pytest.mark.parametrize("is_lazy", [True, False])
def test_a_dry_run_that_follows_a_record_runs_no_other(is_lazy, capsys):
    seen = []
    records = [{"n": n} for n in range(1, 300)]
    do(seen.append).run(iter(records) if is_lazy else records, dry_run=True, follow=250)
    assert seen == [{"n": 250}]
    assert "record 250" in capsys.readouterr().err


def test_the_followed_record_keeps_its_number_and_its_line():
    with pytest.raises(StageError, match=r"record 3 \(in.csv:4\)"):
        LOAD.run(dry_run=True, follow=3)


def test_a_dash_is_not_taken_for_the_name_of_the_report():
    with pytest.raises(PipelineError, match="goes to a file"):
        LOAD.run(report="-")
    assert not Path("-").exists()
