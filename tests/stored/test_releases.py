"""What each release has stored opens whole, and runs resume from it."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, jobs, stage
from pipekit.io import read_rejects
from pipekit.plugin.bookmarks.migration import FormerBookmark
from tests.processes import ENVIRONMENT
from tests.stored import steps

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
since_0_2 = pytest.mark.parametrize("release", RELEASES[1:], indirect=True, ids=lambda p: p.name)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, monkeypatch):
    for name, value in {**steps.VARIABLES, "PATH": ENVIRONMENT["PATH"]}.items():
        monkeypatch.setenv(name, value)
    return request.param


def restore(dump, database):
    with closing(sqlite3.connect(database)) as link:
        link.executescript(dump.read_text())


def in_version_2(saved):
    """A type in a call has its module's name there, as a bare name is a field."""
    text = saved.read_text().replace("# pipekit 1", "# pipekit 2")
    return text.replace("cast(qty, float)", "cast(qty, builtins.float)")


def test_a_saved_pipeline_loads_runs_and_saves_the_same(release):
    p = Pipeline.load(release / "saved.pipe", use=steps, trusted=True)
    Path("orders.csv").write_text("1;2024-01-02 10:00;4,70; ANN \n2;2024-01-02 11:00;1,20;Bo\n")
    p.run()
    assert json.loads(Path("all.jsonl").read_text())["label"] == "ANN OF NORTH"
    assert Path("top.csv").read_text() == "n,top\n1,4.70\n"
    p.save("again.pipe")
    assert Path("again.pipe").read_text() == in_version_2(release / "saved.pipe")


@since_0_2
def test_a_saved_pipeline_with_combinators_and_parameters_keeps_its_meaning(release):
    p = Pipeline.load(release / "saved_since_0_2.pipe", use=steps, trusted=True)
    Path("march.csv").write_text(steps.SALES)
    p.run(params={"name": "march"})
    north = list(map(json.loads, Path("out/north.jsonl").read_text().splitlines()))
    values = {row["name"]: row["value"] for row in north}
    assert repr(values) == repr({"price": 1299, "qty": 2, "tags": "big+set", "note": 2.0})
    assert {(row["month"], row["due"], row["old"]) for row in north} == {
        ("2024-03-01", "2024-04-13", True)
    }
    assert '"value":"none"' in Path("out/south.jsonl").read_text()
    p.save("again.pipe")
    assert Path("again.pipe").read_text() == in_version_2(release / "saved_since_0_2.pipe")
    assert Pipeline.load("again.pipe", use=steps, trusted=True) == p


@since_0_2
def test_a_replay_reads_a_reject_in_the_spellings_of_its_file(release):
    rejects = release / "rejects_spellings.jsonl"
    replay = read_rejects(rejects) | steps.parse("convert(Price=float, Day=date)")
    found = [(row["Price"], row["Day"]) for row in replay.stream()]
    assert found == [(4.7, date(2024, 3, 15)), (3.2, date(2024, 4, 1))]
    # By itself, the last day could as well be in January.
    with pytest.raises(StageError, match="01.04.2024"):
        steps.parse("convert(Day=date)").run(read_rejects(rejects).run().items[1:])


@since_0_2
def test_a_reject_that_is_the_only_copy_outlasts_another_run(release):
    shutil.copy(release / "rejects_only_copy.jsonl", "bad.jsonl")
    steps.parse("convert(n=int)").run([{"n": "1"}], rejects="bad.jsonl")
    tags = [row["Tags"] for row in read_rejects("bad.jsonl").stream()]
    assert tags == ["Red Pen", "Blue Ink"]


def test_rejects_of_each_kind_are_replayed(release):
    def replay(name, **settings):
        return read_rejects(release / f"rejects_{name}.jsonl", **settings).run().items

    typed = {"id": "x", "day": date(2024, 1, 2), "price": Decimal("4.70"), "raw": b"\0\xff"}
    typed["seen"] = [datetime(2024, 1, 2, 3, tzinfo=UTC), (1, 2)]
    assert repr(replay("record")) == repr([typed])
    assert replay("stage_input", stage=2) == [{"id": 1, "n": "x"}]
    with pytest.raises(StageError, match="ragged.csv:3 could not be read"):
        replay("unread_text")
    with pytest.raises(StageError, match="pieces failed after some pieces"):
        replay("partly_used")


@pytest.mark.parametrize("kept_in", steps.STATES)
@pytest.mark.parametrize("name", steps.RESUMING)
def test_a_run_resumes_from_the_state(release, name, kept_in):
    check_resumes(release, name, kept_in)


@since_0_2
@pytest.mark.parametrize("kept_in", steps.STATES)
@pytest.mark.parametrize("name", steps.RESUMING_SINCE_0_2)
def test_a_run_with_later_stages_resumes_from_the_state(release, name, kept_in):
    check_resumes(release, name, kept_in)


def check_resumes(release, name, kept_in):
    shutil.copy(release / "state.json", ".")
    restore(release / "state.sql", "shop.db")
    steps.arrive(steps.OLD + steps.NEW)
    p = steps.resuming(name, kept_in)
    assert [p.run(state=steps.STATES[kept_in]).written for _ in range(2)] == [2, 0]
    written = {
        "file": f'read_jsonl("{name}.jsonl")',
        "table": f"read_sql(env('SHOP'), 'select * from [{name}]')",
    }
    assert [row["id"] for row in steps.parse(written[kept_in]).stream()] == [3, 4]


def test_a_run_resumes_from_the_state_in_postgres(release, postgres):
    postgres((release / "state.sql").read_text())
    steps.arrive(steps.OLD + steps.NEW)
    p = steps.resuming("secrets", "table")
    assert [p.run(state=postgres.url).written for _ in range(2)] == [2, 0]


def test_the_job_history_is_shown_and_added_to(release):
    Path("pipekit.toml").write_text(steps.JOBS)
    Path(".pipekit").mkdir()
    restore(release / "history.sql", ".pipekit/history.db")
    steps.arrive(steps.NEW[:1])
    jobs.run("good")
    found = sorted((one.job, one.status, one.written) for one in jobs.status())
    assert found == [("bad", "failed", None), ("good", "done", 1), ("good", "done", 2)]
    assert "not a whole number" in jobs.status("bad")[0].error


@pytest.mark.parametrize("setting", ["./out", "out/"])
def test_a_setting_that_is_now_converted_keeps_its_bookmark(setting):
    def load(items, folder: Path):
        pass

    def as_released(items, folder):
        pass

    as_released.__name__ = "load"
    [now], [then] = (stage(one, kind="sink")(setting).stages for one in (load, as_released))
    forms = FormerBookmark([now], [], "id", str).earlier_forms()
    assert FormerBookmark([then], [], "id", str).key() in [form.key() for form in forms]
