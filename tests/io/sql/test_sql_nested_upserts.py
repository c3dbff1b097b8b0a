"""Upserts of flattened records."""

import pytest

from pipekit.io import read_sql, write_sql
from pipekit.stages import flatten_fields


def upsert(db, *runs, separator=".", evolve=True):
    """Load each list of records in a run of its own, and return the rows."""
    sink = write_sql(db.url, "t", mode="upsert", key="id", evolve=evolve)
    for records in runs:
        (flatten_fields(separator=separator) | sink).run(records)
    return read_sql(db.url, "select * from t order by id").run().items


@pytest.mark.parametrize("separator", [".", "_", "__"])
@pytest.mark.parametrize("gone", [None, {}])
@pytest.mark.parametrize("in_one_run", [True, False])
def test_an_object_that_is_gone_clears_its_columns(db, separator, gone, in_one_run):
    old, new = {"id": 1, "a": {"x": 1}}, {"id": 1, "a": gone}
    runs = [[old, new]] if in_one_run else [[old], [new]]
    assert upsert(db, *runs, separator=separator) == [{"id": 1, f"a{separator}x": None}]


def test_it_needs_no_evolve_and_finds_columns_in_another_case(db):
    db('create table t (id integer primary key, "A.X" integer, ab integer)')
    runs = [{"id": 1, "a": {"x": 1}, "ab": 2}], [{"id": 1, "a": None}]
    assert upsert(db, *runs, evolve=False) == [{"id": 1, "A.X": None, "ab": 2}]


def test_objects_are_cleared_at_any_depth_in_a_large_load(db):
    full = [{"id": n, "a": {"b": {"c": 1}, "d": 2}} for n in range(6_000)]
    changes = [{"id": 0, "a": None}, {"id": 1, "a": {"b": None, "d": 3}}]
    assert upsert(db, full + changes)[:3] == [
        {"id": 0, "a.b.c": None, "a.d": None},
        {"id": 1, "a.b.c": None, "a.d": 3},
        {"id": 2, "a.b.c": 1, "a.d": 2},
    ]


@pytest.mark.parametrize("separator", [".", "_"])
def test_an_object_that_was_null_at_first_is_cleared_too(db, separator):
    runs = [[{"id": 1, "a": value}] for value in (None, {"x": 1}, None)]
    assert upsert(db, *runs, separator=separator) == [{"id": 1, "a": None, f"a{separator}x": None}]


def test_a_plain_value_and_an_object_replace_each_other(db):
    first = [{"id": 1, "a": {"x": 1}}, {"id": 2, "a": "old"}]
    second = [{"id": 1, "a": "new"}, {"id": 2, "a": {"x": 2}}]
    assert upsert(db, first, second) == [
        {"id": 1, "a": "new", "a.x": None},
        {"id": 2, "a": None, "a.x": 2},
    ]


def test_an_object_that_a_record_does_not_name_stays(db):
    first = [{"id": 1, "a": {"x": 1}}, {"id": 2, "a": {"x": 2}}]
    second = [{"id": 1}, {"id": 2, "a": None}]
    assert upsert(db, first, second) == [{"id": 1, "a.x": 1}, {"id": 2, "a.x": None}]


def test_a_field_that_only_starts_like_another_stays(db):
    runs = [{"id": 1, "status": "open", "status_code": 3}], [{"id": 1, "status": None}]
    assert upsert(db, *runs, separator="_") == [{"id": 1, "status": None, "status_code": 3}]


def test_a_dot_means_nothing_in_records_that_were_not_flattened(db):
    sink = write_sql(db.url, "t", mode="upsert", key="id")
    sink.run([{"id": 1, "a": 1, "a.1": 2}, {"id": 1, "a": None}])
    assert db("select * from t") == [(1, None, 2)]


@pytest.mark.parametrize("user_id", [None, 7])
@pytest.mark.parametrize("evolve", [True, False])
def test_an_object_is_cleared_beside_a_field_that_starts_like_it(db, user_id, evolve):
    old = {"id": 1, "user_id": 7, "user": {"name": "x"}}
    new = {"id": 1, "user_id": user_id, "user": None}
    rows = upsert(db, [old], [new], separator="_", evolve=evolve)
    assert rows == [{"id": 1, "user_id": user_id, "user_name": None}]
