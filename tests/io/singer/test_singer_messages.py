"""Reading and writing Singer messages."""

import json
import subprocess
from datetime import date
from decimal import Decimal

import pytest

from pipekit import Checkpoint, Part, StageError, expr, stage
from pipekit.io import (
    on_stream,
    write_csv,
    write_singer,
    write_sql,
)
from pipekit.stages import convert, derive, drop, explode, rename, sort, take, where
from tests.io.singer.messages import activate, record, schema, state, tap, text_of
from tests.processes import PIPEKIT, pipekit


@pytest.fixture
def printed(capsys):
    return lambda: [
        json.loads(line, parse_float=Decimal) for line in capsys.readouterr().out.splitlines()
    ]


TWO_STREAMS = [
    schema("users", email="string"), schema("events", key=(), price="number"),
    record("users", id=1, email="a@example.com"), record("events", id=1, price=2.5), state(1),
    record("users", id=1, email="b@example.com"), record("events", id=1, price=2.5), state(2),
]  # fmt: skip


def test_the_schema_describes_all_records_of_the_part(printed):
    items = [{"id": n, "price": 1} for n in range(999)]
    items += [{"id": 999, "price": Decimal("0.10"), "day": date(2024, 1, 2), "size": {"w": [1]}}]
    write_singer("items", key="id").run(items)
    first, *records = printed()
    assert first["schema"]["properties"] == {
        "id": {"type": ["integer"]},
        "price": {"type": ["null", "number"]},
        "day": {"type": ["null", "string"], "format": "date"},
        "size": {
            "type": ["null", "object"],
            "properties": {
                "w": {"type": ["null", "array"], "items": {"type": ["null", "integer"]}}
            },
        },
    }
    assert (len(records), str(records[-1]["record"]["price"])) == (1000, "0.10")


def test_a_given_schema_must_fit_and_a_failed_run_prints_nothing(printed):
    with pytest.raises(StageError, match="(?s)record 2.*'x', which the schema does not declare"):
        write_singer("s", schema=schema("s")["schema"]).run([{"id": 1}, {"id": 2, "x": 1}])
    assert printed() == []


def test_each_stream_gets_its_table_and_the_last_state_is_printed(db, printed):
    lenient = ["", {"type": "METRIC"}, schema("empty") | {"type": "schema"}]
    (tap(*lenient, *TWO_STREAMS) | write_sql(db.url)).run()
    assert db("select * from users") == [(1, "b@example.com")]
    assert db("select * from events") == [(1, 2.5)] * 2
    assert db("select * from empty") == []
    assert printed()[-1] == {"n": 2}


def test_a_table_follows_its_schema_from_run_to_run(db):
    at = {"type": "string", "format": "date-time"}
    (
        tap(schema("t", a="integer", gone="string"), record("t", id=1, a=7, gone="x"))
        | write_sql(db.url)
    ).run()
    later = (
        schema("t", a="string", at=at, gone="string"),
        record("t", id=2, a="007", at="2024-01-02T03:04:05Z"),
    )
    rekeyed = schema("t", key=["a"], a="string", gone="string")
    (tap(*later, record("t", id=1, a="7")) | write_sql(db.url)).run()
    assert db("select a, gone from t order by id") == [("7", None), ("007", None)]
    assert str(db.column("select at from t where id = 2")[0])[:10] == "2024-01-02"
    (tap(rekeyed, record("t", id=3, a="007")) | write_sql(db.url)).run()
    assert db.column("select id from t order by id") == [1, 3]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (record("users", id="1"), "record.id is '1', not of the type integer"),
        (record("users", email="x"), "no value for its key 'id'"),
        (record("other", id=1), "before its SCHEMA"),
        ({"type": "BATCH", "stream": "users"}, "batch_config"),
        ("INFO starting", "log belongs on stderr"),
    ],
)
def test_a_bad_message_stops_the_run_at_the_last_state(sqlite, printed, message, cause):
    with pytest.raises(StageError, match=cause):
        (tap(*TWO_STREAMS, record("users", id=9), message, state(3)) | write_sql(sqlite.url)).run()
    assert (sqlite("select id from users"), printed()[-1]) == ([(1,)], {"n": 2})


def test_a_state_is_printed_while_the_tap_is_idle_and_only_after_the_commit(sqlite):
    command = [*PIPEKIT, "run", f'read_singer | write_sql("{sqlite.url}")']
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as target:
        for n in (1, 2):
            target.stdin.write(text_of(schema("t"), record("t", id=n), state(n)).encode())
            assert json.loads(target.stdout.readline()) == {"n": n}
            assert sqlite("select count(*) from t") == [(n,)]


@pytest.mark.parametrize(
    ("rest", "hint"),
    [
        (write_csv("a.csv"), "stream="),
        (sort("id") | write_singer(), "on_stream"),
        (take(9) | write_singer(), "on_stream"),
        (derive(n=[1, 2]) | explode("n") | write_singer(), "no longer tells the records apart"),
        (on_stream("user", drop("email")) | write_singer(), "the streams are 'events', 'users'"),
        (
            on_stream("users", drop("id")) | write_singer(),
            "key 'id' of the stream 'users' was dropped",
        ),
        (on_stream("users", lambda record: {"x": 1}) | write_singer(), "no value for the key 'id'"),
    ],
)
def test_what_would_mix_streams_or_lose_a_key_names_its_hint(rest, hint):
    with pytest.raises(StageError, match=hint):
        (tap(*TWO_STREAMS[:4]) | rest).run()


def test_replace_from_a_pipe_is_refused(sqlite):
    done = pipekit(
        "run",
        f'read_singer | write_sql("{sqlite.url}", mode="replace")',
        stdin=text_of(*TWO_STREAMS),
    )
    assert (done.returncode, "singer_tap" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("stages", "key", "types"),
    [
        (drop("email") | rename(id="uid"), ["uid"], {"uid": "integer"}),
        (
            convert(id=str) | derive(n=expr("len(email)")),
            ["id"],
            {"id": ["string"], "email": "string", "n": ["null", "integer"]},
        ),
        (
            lambda r: {"id": r["id"], "ok": True},
            ["id"],
            {"id": "integer", "ok": ["null", "boolean"]},
        ),
        (sort("email", descending=True), ["id"], {"id": "integer", "email": "string"}),
    ],
)
def test_a_transform_rewrites_the_schema_and_states_stay_behind_records(
    printed, stages, key, types
):
    (tap(*TWO_STREAMS) | on_stream("users", stages) | write_singer()).run()
    messages = printed()
    [users] = [m for m in messages if m["type"] == "SCHEMA" and m["stream"] == "users"]
    assert users["key_properties"] == key
    assert {name: field["type"] for name, field in users["schema"]["properties"].items()} == types
    assert sum(m["type"] == "RECORD" for m in messages) == 4
    assert messages[-1] == state(2)


@pytest.mark.parametrize("stages", [where("id > 0"), sort("id")])
def test_versions_and_decimals_are_kept(printed, stages):
    line = json.dumps(record("t", 5, id=1, p=0.1)).replace("0.1", "0.10000000000000000000001")
    (tap(schema("t", p="number"), line, activate("t", 5)) | stages | write_singer()).run()
    assert printed()[1:] == [json.loads(line, parse_float=Decimal), activate("t", 5)]


def test_no_state_passes_what_take_has_left_out(printed):
    (tap(*TWO_STREAMS) | on_stream("users", take(1)) | write_singer()).run()
    assert state(2) not in printed()


def test_across_commits_a_new_field_is_declared_and_a_type_never_changes(printed):
    @stage(kind="source", takes_run=True)
    def parts(step, *records):
        return (Part([one], checkpoint=Checkpoint()) for one in records)

    (parts({"a": None}, {"a": 1}, {"a": 2, "b": "x"}) | write_singer("s")).run()
    schemas = [m["schema"]["properties"] for m in printed() if m["type"] == "SCHEMA"]
    assert [(s["a"]["type"], "b" in s) for s in schemas] == [
        (["null", "integer"], b) for b in (False, True)
    ]
    with pytest.raises(StageError, match="give it one type"):
        (parts({"a": 1}, {"a": 1.5}) | write_singer("s")).run()


def test_a_misspelt_on_stream_lets_nothing_through(printed):
    with pytest.raises(StageError, match="no stream 'user'"):
        (tap(*TWO_STREAMS) | on_stream("user", drop("email")) | write_singer()).run()
    assert printed() == []
