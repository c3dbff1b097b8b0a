"""Long runs of like records are read and loaded at once, with the same results."""

import json
from pathlib import Path

import pytest

from pipekit.io import write_singer, write_sql
from pipekit.io.singer.reader import Reader
from pipekit.stages import fill
from tests.io.singer.messages import activate, record, schema, state, tap

TIME = {"time_extracted": "2024-01-31T00:00:00Z"}
NAME = {"type": ["string", "null"], "maxLength": 5}


def records(ids, version=None, **fields):
    return [record("t", version, id=id, **fields) for id in ids]


@pytest.mark.parametrize("more", [{}, TIME])
@pytest.mark.parametrize(
    "odd",
    [
        record("t", 1, id=None, name="a"),
        record("t", 1, id="7", name="a"),
        record("t", 1, id=7, name="too long"),
        record("t", 1, id=7),
        record("t", 2, id=7, name="a"),
        record("u", 1, id=7, name="a"),
        activate("t", 1),
        state(1),
    ],
)
def test_one_odd_message_in_a_long_run_is_read_as_it_would_be_alone(monkeypatch, capsys, odd, more):
    usual = [one | more for one in records(range(800), 1, name="a")]
    source = tap(schema("t", name=NAME), schema("u"), *usual, odd | more, *usual)

    def outcome():
        report = (source | fill(name="?") | write_singer()).run(rejects="bad")
        return report.stages, capsys.readouterr().out, Path("bad").read_text()

    taken, add = [], Reader._add_at_once
    monkeypatch.setattr(Reader, "_add_at_once", lambda *one: taken.append(add(*one)) or taken[-1])
    at_once = outcome()
    monkeypatch.setattr(Reader, "_add_at_once", lambda *one: False)
    assert outcome() == at_once
    assert sum(taken) > 2
    assert json.loads(at_once[1].splitlines()[-1]).items() >= more.items() or odd["type"] == "STATE"


@pytest.mark.parametrize("between", [[], [state(1)]])
def test_a_new_table_takes_a_key_that_comes_again_as_an_update(db, between):
    again = records([*range(0, 3_000, 2), 0], n=2)
    source = tap(schema("t", n="integer"), *records(range(3_000), n=1), *between, *again)
    report = (source | write_sql(db.url)).run(rejects="bad")
    assert (report.written, report.rejected) == (4_501, 0)
    assert db("select n, count(*) from t group by n order by n") == [(1, 1_500), (2, 1_500)]


def test_a_key_that_changes_in_a_new_table_still_upserts(db):
    first = [record("t", id=n, code=n) for n in range(50)]
    later = [record("t", id=n + 100, code=n) for n in range(50)]
    keyed = schema("t", key=["code"], code="integer")
    (tap(schema("t", code="integer"), *first, keyed, *later) | write_sql(db.url)).run()
    assert db("select count(*), min(id) from t") == [(50, 100)]
