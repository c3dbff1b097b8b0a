import json
import os
import re
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_csv, read_sql, write_csv, write_sql
from pipekit.io.sql import table_sink
from pipekit.stages import branch, require, select, unique


@pytest.fixture(params=[1, 25, 1024], ids="batches of {}".format)
def any_batch(request, monkeypatch):
    monkeypatch.setattr(table_sink, "BATCH", request.param)


@pytest.mark.parametrize(
    "values",
    [
        [None, 2**62 + 1, 0.1 + 0.2, Decimal("0.25")],
        [None, "5", 1],
        [0.1 + 0.2, 1, "007"],
        [1, "x"],
    ],
)
def test_a_new_table_widens_and_nothing_is_rounded(db, any_batch, values):
    write_sql(db.url, "t", key="i").run(
        [{"i": i, "v": v} for i, v in enumerate(values)] + [{"i": 9, "new": 1}]
    )
    assert list(map(str, db.column("select v from t order by i"))) == [*map(str, values), "None"]
    assert db.column("select new from t where i = 9") == [1]


def test_a_table_that_was_there_keeps_its_columns_and_uses_its_defaults(db, any_batch):
    db("create table t (n integer, note text default 'none', other text)")
    records = [{"N": n} if n % 2 else {"N": float(n), "note": None} for n in range(50)]
    write_sql(db.url, "T").run(records)
    assert db("select * from t") == [(n, "none" if n % 2 else None, None) for n in range(50)]
    with pytest.raises(StageError, match=r"(?s)record 2.*no column for the field 'extra'"):
        write_sql(db.url, "t").run([{"n": 1}, {"n": 2, "extra": 1}])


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


def test_replace_keeps_the_table_and_is_not_fooled_by_an_empty_source(db):
    db("create table t (n integer unique)")
    load = write_sql(db.url, "t", mode="replace")
    load.run([{"n": 1}])
    load.run([{"n": 2}])
    for items, message in [([{"n": 3}] * 2, "(?i)unique"), ([], "allow_empty=True")]:
        with pytest.raises(StageError, match=message):
            load.run(items)
        assert db("select * from t") == [(2,)]
    write_sql(db.url, "t", mode="replace", allow_empty=True).run([])
    assert db("select * from t") == []


def test_before_and_after_run_within_the_transaction(db):
    before = "create table t (n integer, s text); insert into t values (0, 'a;$$%s');"
    for after, message in [("select * from missing", "missing"), ("commit", "(?i)transaction")]:
        with pytest.raises(StageError, match=message):
            write_sql(db.url, "t", before=before, after=after).run([{"n": 1}])
    write_sql(db.url, "t", before=before, after=["update t set n = n + 1"]).run([{"n": 1}])
    assert db("select * from t order by n") == [(1, "a;$$%s"), (2, None)]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_exactly_the_refused_rows_are_rejected_by_their_place_in_the_source(db, any_batch, mode):
    db("create table p (id integer primary key)")
    db("insert into p values (1)")
    db("create table t (id integer primary key, n integer check (n > 0), p integer references p)")
    lines = [f"{n},1,1" for n in range(100)]
    lines[7], lines[40], lines[41], lines[99] = "7,0,1", "40,1,2", "42,-1,1", "99,0,1"
    Path("in.csv").write_text("\n".join(["id,n,p", *lines]))
    load = read_csv("in.csv") | write_sql(db.url, "t", mode=mode, key="id")
    with pytest.raises(StageError, match=r"record 8 \(in.csv:9\)"):
        load.run()
    assert load.run(rejects="bad.jsonl").written == db.column("select count(*) from t")[0] == 96
    places = [json.loads(line)["position"] for line in Path("bad.jsonl").read_text().splitlines()]
    assert places == ["in.csv:9", "in.csv:42", "in.csv:43", "in.csv:101"]


def test_a_deferred_constraint_fails_the_whole_run(db):
    db("create table p (id integer primary key)")
    db("create table t (p integer references p deferrable initially deferred)")
    with pytest.raises(StageError, match="(?i)foreign key"):
        branch(write_csv("out.csv"), write_sql(db.url, "t")).run([{"p": 1}], rejects="bad.jsonl")
    assert (db("select * from t"), os.path.exists("out.csv")) == ([], False)


def test_branches_load_in_order_in_one_transaction(db):
    db("create table p (id integer primary key)")
    db("create table t (id integer references p on delete cascade, n integer check (n >= 0))")
    parents = write_sql(db.url, "p", mode="replace")
    load = branch(select("id") | unique("id") | parents, write_sql(db.url, "t", mode="replace"))
    for _ in range(2):
        load.run({"id": n // 2, "n": n} for n in range(10_000))
    with pytest.raises(StageError, match="record 2"):
        load.run([{"id": 1, "n": 1}, {"id": 2, "n": -1}])
    with pytest.raises(StageError, match="would also delete"):
        parents.run([{"id": 1}])
    assert db("select (select count(*) from p), count(*) from t") == [(5_000, 10_000)]


def test_a_failed_run_leaves_no_new_sqlite_file_and_a_read_makes_none():
    for p in (
        read_sql("sqlite:///a.db", "select 1"),
        read_csv("none") | write_sql("sqlite:///a.db", "t"),
    ):
        with pytest.raises(StageError):
            p.run()
    assert os.listdir() == []


def test_a_long_number_widens_a_column_of_short_ones(postgres, any_batch):
    values = [2**62 + 1, 0.1 + 0.2, Decimal("0.12345678901234567890"), 10**30]
    write_sql(postgres.url, "t").run([{"i": i, "v": v} for i, v in enumerate(values)])
    assert postgres.column("select v::text from t order by i") == list(map(str, values))


def test_foreign_keys_deferred_by_a_pragma_fail_before_any_database_commits(sqlite):
    sqlite("create table parent (id integer primary key)")
    sqlite("create table t (id references parent)")
    orphans = write_sql(sqlite.url, "t", before="PRAGMA defer_foreign_keys = ON")
    with pytest.raises(StageError, match="FOREIGN KEY"):
        branch(write_sql("sqlite:///first.db", "t"), orphans).run([{"id": 1}])
    assert not os.path.exists("first.db")


def test_a_faulty_foreign_key_elsewhere_does_not_stop_a_load(sqlite):
    sqlite("create table t (deferred_revenue)")
    sqlite("create table other (id references t (missing))")
    assert write_sql(sqlite.url, "t").run([{"deferred_revenue": 1}]).written == 1


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize(
    "way_in",
    [
        "create view t as select * from kept",
        "create table t (n int);"
        "create rule r as on insert to t do instead insert into kept values (new.n)",
    ],
)
def test_views_and_rules_hold_for_a_load_of_any_size(postgres, way_in, count):
    postgres(f"create table kept (n int); {way_in}")
    write_sql(postgres.url, "t").run([{"n": n} for n in range(count)])
    assert postgres.column("select n from kept order by n") == list(range(count))


def test_a_role_with_row_security_and_no_temporary_tables_can_load(postgres):
    role = postgres.url.rpartition("/")[2]
    postgres(
        f"create role {role} login; revoke temp on database {role} from public;"
        "create table guarded (n int); alter table guarded enable row level security;"
        "create policy open on guarded using (true); create table keyed (n int primary key);"
        f"grant all on guarded, keyed to {role}"
    )
    url = postgres.url.replace("postgres@", f"{role}@")
    sinks = write_sql(url, "guarded"), write_sql(url, "keyed", mode="upsert", key="n")
    branch(*sinks).run([{"n": n} for n in range(30)])
    assert postgres("select count(*) from guarded join keyed using (n)") == [(30,)]


def test_a_plain_load_imports_nothing_of_singer():
    code = (
        "import sys; from pipekit.io import write_sql;"
        "write_sql('sqlite:///a.db', 't').run([{'a': 1}]);"
        "print([name for name in sys.modules if 'singer' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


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


def test_a_misspelt_require_on_records_with_no_header_empties_no_table(db):
    db("create table t as select 'a' as address")
    with pytest.raises(StageError, match='no record passed require\\("email"\\)'):
        (require("email") | write_sql(db.url, "t", "replace")).run([{"address": "b"}])
    assert db("select * from t") == [("a",)]


def test_replace_does_not_turn_converted_numbers_back_into_text(db):
    records, load = [{"n": "9"}, {"n": "10"}], f'write_sql("{db.url}", "t", mode="replace"'

    def run(text):
        Pipeline.parse(text, trusted=True).run(records)

    run(f"{load})")
    with pytest.raises(StageError, match="compares as text") as caught:
        run(f"convert(n=int) | {load})")
    hint = re.search("before=.*(?=; to store)", str(caught.value))[0]
    run(f"convert(n=int) | {load}, {hint})")
    assert db("select max(n) from t") == [(10,)]


@pytest.mark.parametrize(
    ("test", "value", "count"),
    [("at <= :x", "2024-01-02", 2), ("n + 1 > :x", "2", 2), ("n * 1.0 > :x", "1.50", 2)],
)
def test_sqlite_asks_for_the_type_of_a_parameter_that_may_be_no_text(sqlite, test, value, count):
    def read(setting, value):
        text = f'read_sql("{sqlite.url}", "select n from t where {test}", {{"x": {setting}}})'
        return Pipeline.parse(text, trusted=True).run(params={"x": value}).read

    write_sql(sqlite.url, "t").run([{"at": datetime(2024, 1, n), "n": n} for n in (1, 2, 3)])
    with pytest.raises(StageError, match="must know its type") as caught:
        read('param("x")', value)
    assert read(re.search("write (.*), or", str(caught.value))[1], value) == count
    assert read('param("x")', "a word") in (0, 3)
