"""What a load costs: memory for wide rows and long cells, and work for refused rows."""

import json
import random
import tracemalloc
from pathlib import Path

import pytest

from pipekit.io import write_sql
from pipekit.io.sql import table_sink
from pipekit.transport.databases.destination import Destination

NAMES = [f"c{n}" for n in range(500)]
SHAPES = {
    "wide rows": lambda n: dict.fromkeys(NAMES, "x"),
    "long cells": lambda n: {"v": "x" * 20_000 + str(n)},
    "long cells after short ones": lambda n: {"v": "x" * 50_000 * (n > 600) + str(n)},
    "long nested cells": lambda n: {"v": [{"text": "x" * 20_000 + str(n)}]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_load_holds_a_bounded_number_of_bytes(sqlite, monkeypatch, shape):
    monkeypatch.setattr(table_sink.TableSink, "batch_bytes", 2**20, raising=False)
    load = write_sql(sqlite.url, "t")
    load.run([SHAPES[shape](0)])
    tracemalloc.start()
    try:
        assert load.run(map(SHAPES[shape], range(1_000))).written == 1_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * 2**20


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_many_refused_rows_are_found_in_a_few_writes_and_in_order(db, monkeypatch, mode):
    db("create table t (id int primary key, n int not null check (n >= 0), s text default 'x')")
    faults = [{"n": -1}, {"n": None}, {"n": "n/a"}, {"extra": 1}, {"id": None}, {"s": "\ud83d"}]
    pick, writes, write = random.Random(1), [], Destination.write
    bad = {n: pick.choice(faults) for n in range(1_500) if pick.random() < 0.3}
    records = [{"id": n, "n": n, "s": "\\'\"é"} | bad.get(n, {}) for n in range(1_500)]
    monkeypatch.setattr(Destination, "write", lambda *a, **k: writes.append(1) or write(*a, **k))
    write_sql(db.url, "t", mode, "id").run(records, rejects="bad.jsonl")
    rejects = [json.loads(line) for line in Path("bad.jsonl").read_text().splitlines()]
    assert [reject["record"] - 1 for reject in rejects] == list(bad)
    assert db.column("select id from t order by id") == [n for n in range(1_500) if n not in bad]
    assert len(writes) < 30


def test_the_first_of_two_rows_with_one_key_is_kept(db):
    db("create table t (id int primary key, n int)")
    records = [{"id": n // 2, "n": n} for n in range(100)]
    assert write_sql(db.url, "t").run(records, rejects="bad.jsonl").rejected == 50
    assert db.column("select n from t order by n") == list(range(0, 100, 2))


@pytest.mark.parametrize("count", [255, 256, 257, 700])
def test_rows_that_share_a_statement_are_upserted_in_their_order(sqlite, count):
    records = [{"id": n // 3, "n": n} for n in range(count)]
    write_sql(sqlite.url, "t", mode="upsert", key="id").run(records)
    latest = {record["id"]: record["n"] for record in records}
    assert sqlite("select id, n from t order by id") == list(latest.items())
