"""Runs that overlap, connections that wait for each other, and a pooler between run and server."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from pipekit import PipekitError, StageError, stage
from pipekit.io import incremental, read_sql, write_sql
from pipekit.stages import branch
from pipekit.transport.databases.postgres.database import Postgres
from pipekit.transport.databases.sqlite import connection as sqlite_connection
from tests.processes import wait_until

WAITING = "select 1 from pg_stat_activity where wait_event_type = 'Lock'"


@pytest.mark.parametrize(
    "setup",
    [
        "select 1",
        "create table t (run int)",
        "create table t as select 0 as run",
        "create table t (run int); alter role current_user in database {} "
        "set default_transaction_isolation = 'repeatable read'",
    ],
)
def test_of_two_overlapping_replaces_the_later_one_stays(postgres, setup):
    postgres(setup.format(postgres.url.rpartition("/")[2]))
    load, others = write_sql(postgres.url, "t", mode="replace"), []

    def first():
        yield from [{"run": 1}] * 2_000
        others.append(pool.submit(load.run, [{"run": 2}]))
        wait_until(lambda: others[0].done() or postgres(WAITING))

    with ThreadPoolExecutor() as pool:
        load.run(first())
        others[0].result()
    assert postgres.column("select distinct run from t") == [2]


CHILD = "create table other (id int references base on delete cascade);"
PARTS = (
    "create table {0} (id int primary key) partition by range (id);"
    "create table {1} partition of {0} default;"
)
BASE = "create table base (id int primary key);"
FILL = "insert into base values (1); insert into other values (1)"


@pytest.mark.parametrize(
    "setup",
    [
        f"{BASE} {CHILD} create view t as select * from base;",
        PARTS.format("t", "base") + CHILD,
        PARTS.format("base", "t") + CHILD,
        f"{BASE} create view t as select * from base; create table other () inherits (base);",
        f"{BASE} create table t (id int); create table other () inherits (t);",
        f"{BASE} {CHILD} create view t as select distinct id from base;"
        "create function f() returns trigger language plpgsql as"
        " 'begin delete from base where id = old.id; return old; end';"
        "create trigger d instead of insert or delete on t for each row execute function f();",
    ],
    ids=["view", "partitioned", "partition", "view of a parent", "parent", "view with a trigger"],
)
def test_replace_empties_no_other_table(postgres, setup):
    postgres(setup + FILL)
    with pytest.raises(StageError, match="would also delete or change rows of other"):
        write_sql(postgres.url, "t", mode="replace").run([{"id": 2}])
    assert postgres.column("select id from other") == [1]
    write_sql(postgres.url, "t", mode="replace", before="delete from other").run([{"id": 2}])


def test_a_partitioned_table_can_be_replaced(postgres):
    postgres(PARTS.format("t", "part") + "insert into t values (1)")
    write_sql(postgres.url, "t", mode="replace").run([{"id": 2}])
    assert postgres.column("select id from part") == [2]


def test_replace_through_an_sqlite_view_empties_no_other_table(sqlite):
    for statement in f"{BASE} {CHILD} create view t as select * from base; {FILL}".split(";"):
        sqlite(statement)
    sqlite("create trigger d instead of delete on t begin delete from base; end")
    sqlite("create trigger i instead of insert on t begin insert into base values (new.id); end")
    with pytest.raises(StageError, match="would also delete"):
        write_sql(sqlite.url, "t", mode="replace").run([{"id": 2}])


def test_two_roles_that_wait_for_each_other_end_with_an_error(postgres):
    role = postgres.url.rpartition("/")[2]
    # The timeout ends the test if the run does hang.
    postgres(
        f"create role {role} login; alter role {role} set lock_timeout = '10s';"
        f"create table t (k int primary key, v int); grant all on t to {role}"
    )
    urls = postgres.url, postgres.url.replace("postgres@", f"{role}@")
    with pytest.raises(StageError, match="give the sinks one URL"):
        branch(*(write_sql(url, "t", "upsert", "k") for url in urls)).run([{"k": 1, "v": 1}])
    assert postgres("select * from t") == []


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_that_cannot_commit_stops_the_run_before_any_does(db, monkeypatch, journal):
    monkeypatch.setattr(sqlite_connection, "WAIT_SECONDS", 0.5)
    db("create table t (n int)")
    load = branch(write_sql(db.url, "t"), write_sql("sqlite:///second.db", "t"))
    with closing(sqlite3.connect("second.db", isolation_level=None)) as reader:
        reader.executescript(f"pragma journal_mode = {journal}; create table t (n int); begin")
        reader.execute("select * from t").fetchall()
        if journal == "delete":
            with pytest.raises(StageError, match="locked"):
                load.run([{"n": 1}])
            assert db("select * from t") == []
            reader.execute("rollback")
        load.run([{"n": 2}])
        reader.rollback()
        assert reader.execute("select * from t").fetchall() == db("select * from t") == [(2,)]
        assert reader.execute("select name from sqlite_master").fetchall() == [("t",)]


def test_loads_work_through_a_pooler(pooled):
    for number, (mode, count) in enumerate([("append", 15), ("upsert", 50), ("replace", 15)] * 2):
        write_sql(pooled.url, f"t{number}", mode, "n").run([{"n": n} for n in range(count)])
    assert read_sql(pooled.url, "select * from t3 union all select * from t4").run().read == 65


def syncing(url, last, meanwhile=lambda n: None):
    @stage(kind="source")
    def numbers():
        for n in range(last):
            meanwhile(n)
            yield {"n": n}

    return incremental(numbers, by="n", name="numbers") | write_sql(url, "t")


def test_the_states_lock_lasts_as_long_as_the_run_through_a_pooler(pooled, postgres):
    def overlap(n):
        if n == 25:
            wait_until(lambda: postgres("select count(*) from t") == [(25,)])
            with pytest.raises(PipekitError, match="another run is using"):
                syncing(pooled.url, 40).run(state=pooled.url)

    postgres("create table t (n int)")
    # Several server connections, so that a run's transactions could each get another.
    links = [psycopg.connect(pooled.url) for _ in range(3)]
    for link in links:
        link.execute("select 1")
    for link in links:
        link.commit()
        link.close()
    assert syncing(pooled.url, 30, overlap).run(state=pooled.url, commit_every=0.01).written == 30
    assert postgres("select * from pg_locks where locktype = 'advisory'") == []
    assert syncing(pooled.url, 40).run(state=pooled.url).written == 10


def test_a_run_that_was_overtaken_at_a_commit_commits_no_more(postgres, monkeypatch):
    postgres("create table t (n int)")
    commit = Postgres.commit

    def pause(n):
        wait_until(lambda: n != 10 or postgres("select count(*) from t") == [(15,)])

    def commit_and_be_overtaken(database):
        monkeypatch.setattr(Postgres, "commit", commit)
        database.connection.commit()
        syncing(postgres.url, 15).run(state=postgres.url)

    monkeypatch.setattr(Postgres, "commit", commit_and_be_overtaken)
    with pytest.raises(PipekitError, match="another run is using"):
        syncing(postgres.url, 30, pause).run(state=postgres.url, commit_every=0.01)
    assert postgres.column("select n from t order by n") == list(range(15))
