"""`evolve=True` adds columns and widens types."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import read_singer, write_sql
from pipekit.stages import convert


def test_evolve_adds_the_column_that_the_error_names_it_for(db):
    write_sql(db.url, "t").run([{"n": 1}])
    with pytest.raises(StageError, match="evolve=True"):
        write_sql(db.url, "t").run([{"n": 2, "more": "x"}])
    write_sql(db.url, "t", evolve=True).run([{"n": 2, "more": "x"}])
    assert db("select n, more from t order by n") == [(1, None), (2, "x")]


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("smallint", 1, 2**40),
        ("integer", 1, 2.5),
        ("integer", 1, "2.5"),
        ("real", 0.5, 1.23456789),
        ("numeric(4,1)", Decimal("0.5"), Decimal("1234.25")),
        ("varchar(2)", "ab", "abc"),
    ],
)
def test_evolve_widens_a_type_and_keeps_every_value(db, kind, old, new):
    db(f'create table t (i integer, "v" {kind})')
    write_sql(db.url, "t").run([{"i": 1, "v": old}])
    write_sql(db.url, "t", evolve=True).run([{"i": 2, "v": new}])
    assert list(map(str, db.column("select v from t order by i"))) == [str(old), str(new)]


@pytest.mark.parametrize("text", ["unknown", "A7", "n/a", "1,500", "03/04/2024"])
def test_a_stray_text_never_makes_a_column_text(db, text):
    write_sql(db.url, "t").run([{"n": 1}])
    with pytest.raises(StageError, match="record 2"):
        write_sql(db.url, "t", evolve=True).run([{"n": "2", "more": 1}, {"n": text}])
    write_sql(db.url, "t", evolve=True).run([{"n": "3"}])
    assert db("select * from t order by n") == [(1,), (3,)]


def test_sqlite_goes_on_numbering_its_rows(sqlite):
    sqlite("create table t (id integer primary key autoincrement, v integer)")
    sqlite("insert into t values (100, 1)")
    sqlite("delete from t")
    (convert(v=str) | write_sql(sqlite.url, "t", evolve=True)).run([{"v": "word"}])
    with pytest.raises(StageError, match="it is a key"):
        (convert(id=str) | write_sql(sqlite.url, "t", evolve=True)).run([{"id": "word"}])
    assert sqlite("select * from t") == [(101, "word")]


def test_only_the_row_with_a_word_is_rejected(db):
    db("create table t (n integer)")
    records = [{"n": "1"}, {"n": "unknown"}, {"n": 3}]
    report = write_sql(db.url, "t", evolve=True).run(records, rejects="bad.jsonl")
    assert report.rejected == 1
    assert db.column("select n from t order by n") == [1, 3]


@pytest.mark.parametrize("text", ["unknown", "n/a", "007"])
def test_a_field_converted_to_text_widens_its_column(db, text):
    write_sql(db.url, "t").run([{"n": 1}])
    (convert(n=str) | write_sql(db.url, "t", evolve=True)).run([{"n": text}])
    assert set(db.column("select n from t")) == {"1", text}


def stream(schema, value):
    """Return a source of one Singer record, whose field `n` has this schema."""
    messages = [
        {"type": "SCHEMA", "stream": "t", "schema": {"properties": {"n": schema}}},
        {"type": "RECORD", "stream": "t", "record": {"n": value}},
    ]
    messages[0]["key_properties"] = []
    Path("tap.jsonl").write_text("".join(json.dumps(one) + "\n" for one in messages))
    return read_singer("tap.jsonl", validate=False)


def test_a_schema_widens_a_column_to_text_and_a_value_against_it_does_not(db):
    load = write_sql(db.url, "t", evolve=True)
    (stream({"type": "integer"}, 1) | load).run()
    with pytest.raises(StageError, match="'unknown', which is not a"):
        (stream({"type": "integer"}, "unknown") | load).run()
    assert db.column("select n from t") == [1]

    (stream({"type": ["integer", "string"]}, "unknown") | load).run()
    assert db.column("select n from t order by n") == ["1", "unknown"]
