"""`write_sql`: new and existing tables, refused rows, and the transaction."""

import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import read_csv, read_sql, write_csv, write_sql
from pipekit.stages import branch, select, unique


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
