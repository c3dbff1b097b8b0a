"""`mode="upsert"`, and records that repeat a key."""

import json
from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import write_sql
from pipekit.stages import branch


def test_in_an_upsert_the_last_record_wins_and_absent_fields_stay(db, any_batch):
    load = write_sql(db.url, "t", mode="upsert", key=["a", "b"])
    load.run([{"a": n % 30, "b": "k", "n": n, "note": "old"} for n in range(90)])
    load.run([{"a": 0, "b": "k", "n": -1}, {"a": 1, "b": "k", "note": None}, {"a": 2, "b": "k"}])
    assert db("select n, note from t order by a") == [
        (-1, "old"),
        (61, None),
        *[(n, "old") for n in range(62, 90)],
    ]
    with pytest.raises(StageError, match="no value for the key"):
        load.run([{"a": None, "b": "k"}])
    with pytest.raises(StageError, match="CREATE UNIQUE INDEX"):
        write_sql(db.url, "t", mode="upsert", key="n").run([{"n": 1}])


@pytest.mark.parametrize(
    ("column", "bad"),
    [("int", "x"), ("int not null", None), ("int check (v >= 0)", -1), ("int unique", 999)],
)
def test_a_bad_record_is_rejected_even_if_a_later_one_has_its_key(postgres, any_batch, column, bad):
    postgres(f"create table t (k int primary key, v {column}); insert into t values (9, 999)")
    records = [{"k": n % 3, "v": bad if n == 30 else n} for n in range(60)]
    report = write_sql(postgres.url, "t", mode="upsert", key="k").run(records, rejects="bad")
    assert (report.rejected, json.loads(Path("bad").read_text())["record"]) == (1, 31)
    assert postgres.column("select v from t order by k") == [57, 58, 59, 999]


def test_repeats_of_a_key_change_a_plain_table_twice_and_reach_a_trigger_each(postgres):
    postgres(
        "create table plain (k int primary key, v int, id serial);"
        "create table watched (k int primary key, v int); create table seen (v int);"
        "create function note() returns trigger language plpgsql as"
        " 'begin insert into seen values (new.v); return new; end';"
        "create trigger noting after insert or update on watched"
        " for each row execute function note()"
    )
    sinks = [write_sql(postgres.url, name, mode="upsert", key="k") for name in ("plain", "watched")]
    branch(*sinks).run([{"k": n % 2, "v": n} for n in range(101)])
    assert postgres("select * from plain order by k") == [(0, 100, 1), (1, 99, 2)]
    assert postgres("select last_value from plain_id_seq") == [(4,)]
    assert postgres.column("select v from seen") == list(range(101))


def test_the_last_record_wins_however_its_key_is_spelled(postgres):
    postgres("create table t (k int primary key, v int)")
    records = [{"k": "01" if n == 20 else "1", "v": n} for n in range(30)]
    write_sql(postgres.url, "t", mode="upsert", key="k").run(records)
    assert postgres("select * from t") == [(1, 29)]
