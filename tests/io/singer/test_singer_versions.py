"""Rows are deleted only when the version that replaces them is known to be complete."""

import json
import sys
from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import singer_tap, write_singer, write_sql
from pipekit.stages import sort, where
from tests.io.singer.messages import activate, record, schema, state, tap, text_of


def announced(version, *ids, key=("id",)):
    """What a tap made with Meltano's SDK sends: the activation comes first."""
    records = [record("t", version, id=id) for id in ids]
    return [schema("t", key), activate("t", version), *records, state(version)]


def program(*messages, status=0):
    Path("messages").write_text(text_of(*messages))
    return singer_tap([sys.executable, "-c", f"print(open('messages').read()); exit({status})"])


@pytest.mark.parametrize("key", [["id"], []])
def test_a_tap_that_announces_a_version_replaces_the_rows_only_if_it_ends_well(db, key):
    (program(*announced(1, 1, 2, 3, key=key)) | write_sql(db.url)).run()
    with pytest.raises(StageError, match="status 1"):
        (program(*announced(2, 1, key=key), status=1) | write_sql(db.url)).run()
    assert db.column("select distinct id from t order by id") == [1, 2, 3]
    (program(*announced(3, 1, 2, key=key)) | write_sql(db.url)).run()
    assert db("select * from t order by id") == [(1, 3), (2, 3)]
    (program(*announced(4, key=key)) | write_sql(db.url)).run()
    assert db("select * from t") == []


@pytest.mark.parametrize("stages", [where("id > 0"), sort("id")])
def test_from_a_pipe_older_rows_are_marked_until_they_come_again(db, stages):
    def load(*messages):
        (tap(*messages) | stages | write_sql(db.url)).run()
        return db("select id, _sdc_deleted_at is not null from t order by id")

    (tap(*announced(1, 1, 2, 3)) | write_sql(db.url)).run()
    assert load(*announced(2, 1)) == [(1, False), (2, True), (3, True)]
    assert load(*announced(3, 1, 2)) == [(1, False), (2, False), (3, True)]
    assert load(*announced(4, 2), activate("t", 4)) == [(2, False)]


@pytest.mark.parametrize("stages", [where("id > 0"), sort("id")])
def test_an_announcement_that_repeats_for_each_parent_completes_nothing(sqlite, capsys, stages):
    (tap(*announced(1, 1, 2, 3)) | write_sql(sqlite.url)).run()
    messages = *announced(2, 1), *announced(2, 2)
    (tap(*messages) | write_sql(sqlite.url)).run()
    assert sqlite.column("select id from t order by id") == [1, 2, 3]
    capsys.readouterr()
    (tap(*messages) | stages | write_singer()).run()
    kinds = [json.loads(line)["type"] for line in capsys.readouterr().out.splitlines()]
    assert kinds == ["SCHEMA", "ACTIVATE_VERSION", "RECORD", "RECORD", "STATE"]


def test_records_without_a_version_belong_to_the_announced_one(sqlite):
    (tap(*announced(1, 1, 2)) | write_sql(sqlite.url)).run()
    (program(activate("t", 2), schema("t"), record("t", id=2)) | write_sql(sqlite.url)).run()
    assert sqlite("select * from t") == [(2, 2)]


@pytest.mark.parametrize("key", [["id"], []])
@pytest.mark.parametrize("source", [program, tap])
def test_an_activation_keeps_the_records_with_no_version_before_it(db, source, key):
    for version, ids in enumerate([(1, 2), (1, 3)], 1):
        records = [record("t", id=id) for id in ids]
        (source(schema("t", key), *records, activate("t", version)) | write_sql(db.url)).run()
    live = "" if source is program else "where _sdc_deleted_at is null"
    assert db(f"select id, _sdc_table_version from t {live} order by id") == [(1, 2), (3, 2)]


def test_records_with_no_version_between_two_activations_are_an_error(sqlite):
    messages = schema("t"), activate("t", 1), record("t", id=1), activate("t", 2)
    with pytest.raises(StageError, match="may belong to either"):
        (program(*messages) | write_sql(sqlite.url)).run()


@pytest.mark.parametrize("key", [["id"], []])
def test_activating_a_version_removes_older_rows(db, key):
    (
        tap(schema("t", key), record("t", id=1), record("t", 1, id=2), record("t", 1, id=3))
        | write_sql(db.url)
    ).run()
    (tap(schema("t", key), record("t", 2, id=3), activate("t", 2)) | write_sql(db.url)).run()
    assert db("select id from t") == [(3,)]
