"""`mode="replace"` with `by=` replaces the rows of the keys that the run has."""

import pytest

from pipekit import PipelineError, StageError
from pipekit.io import incremental, read_jsonl, write_sql
from pipekit.io.sql.table_sink import BATCH
from pipekit.stages import branch


def replacing(db, by="day"):
    return write_sql(db.url, "t", mode="replace", by=by)


def records(*pairs):
    return [{"day": day, "n": n} for day, n in pairs]


def numbers(db):
    return db.column("select n from t order by n")


def test_only_the_keys_of_the_run_are_replaced(db):
    replacing(db).run(records(("a", 1), ("b", 2), ("b", 3), (None, 4)))
    replacing(db).run(records(("b", 5), ("it's", 6)))
    replacing(db).run([])
    assert numbers(db) == [1, 4, 5, 6]


def test_a_key_is_deleted_once_however_it_is_spelled(db):
    db("create table t (day numeric, n integer)")
    db("insert into t values (1, -1), (2, -2)")
    replacing(db).run(records(*[("1.0", 0)] * 2 * BATCH, ("1.00", 0), (1, 0)))
    assert db("select n, count(*) from t group by n order by n") == [(-2, 1), (0, 2 * BATCH + 2)]


def test_keys_are_compared_in_the_collation_of_the_column(sqlite):
    sqlite("create table t (day text collate nocase, n integer)")
    sqlite("insert into t values ('MON', -1)")
    replacing(sqlite).run(records(*[("mon", 0)] * 2 * BATCH, ("Mon", 0)))
    assert numbers(sqlite) == [0] * (2 * BATCH + 1)


def test_a_blank_key_replaces_the_null_rows(db):
    replacing(db).run(records((None, 1), ("", 2), ("a", 3)))
    replacing(db).run(records(("", 4)))
    assert numbers(db) == [3, 4]


def test_a_key_of_several_fields_may_be_null_in_some(db):
    def load(*rows):
        replacing(db, ["day", "shop"]).run([{"day": d, "shop": s, "n": n} for d, s, n in rows])

    load(("a", "x", 1), ("a", None, 2), ("b", None, 3), (None, None, 4), ("a", "y", 5))
    load(("a", None, 6), ("a", "x", 7))
    assert numbers(db) == [3, 4, 5, 6, 7]


def test_a_key_whose_rows_were_all_rejected_deletes_nothing(db):
    db("create table t (day text, n integer primary key check (n > 0))")
    db("insert into t values ('a', 1), ('b', 2), ('b', 3)")
    new = records(("a", -1), ("b", 2), ("b", -2), ("b", 4))
    assert replacing(db).run(new, rejects="bad.jsonl", max_rejects=2).rejected == 2
    assert numbers(db) == [1, 2, 4]


def test_many_keys_are_replaced(db):
    replacing(db).run(records(*((day, 0) for day in range(100))))
    replacing(db).run(records(*((day, 1) for day in range(50, 150))))
    assert numbers(db) == [0] * 50 + [1] * 100


def test_runs_through_a_pooler_leave_no_temporary_table(pooled):
    for n in range(3):
        replacing(pooled).run(records(("a", n)))
    assert numbers(pooled) == [2]


def test_a_record_that_lacks_the_field_fails_and_leaves_the_rows(db):
    replacing(db).run(records(("a", 1)))
    with pytest.raises(StageError, match="no field 'day'"):
        replacing(db).run([{"day": "a", "n": 2}, {"n": 3}])
    assert numbers(db) == [1]


def test_rows_that_would_go_with_the_old_ones_are_kept(db):
    db("create table t (day text, n integer primary key)")
    db("create table notes (n integer references t on delete cascade)")
    db("insert into t values ('a', 1)")
    db("insert into notes values (1)")
    with pytest.raises(StageError, match="could also delete"):
        replacing(db).run(records(("a", 2)))


@pytest.mark.parametrize("settings", [{}, {"mode": "upsert", "key": "n"}])
def test_it_is_refused_with_another_mode(settings):
    with pytest.raises(PipelineError, match='give mode="replace"'):
        write_sql("sqlite:///t.db", "t", by="day", **settings)


def test_it_is_refused_where_the_run_may_have_only_part_of_a_key(sqlite):
    with pytest.raises(PipelineError, match="commit_every cannot work"):
        replacing(sqlite).run([], commit_every=1)
    with open("in.jsonl", "w") as file:
        file.write('{"day": "a", "n": 1}\n')
    with pytest.raises(PipelineError, match="for each day, but an incremental source"):
        (incremental(read_jsonl("in.jsonl"), by="n") | replacing(sqlite)).run(state=sqlite.url)
    with pytest.raises(PipelineError, match="rows that another has written"):
        branch(write_sql(sqlite.url, "t"), replacing(sqlite)).run([])
