"""The fields of Singer records: decimals, nulls, broken schemas and selection."""

import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import StageError, expr
from pipekit.io import on_stream, read_singer, singer_tap, write_singer, write_sql
from pipekit.stages import branch, convert, derive, drop, parallel, rename, select, where
from tests.io.singer.messages import record, schema, tap, text_of
from tests.processes import ENVIRONMENT


def messages_in(text):
    return [json.loads(line) for line in text.splitlines()]


def plug_in(*words, stdin=""):
    return subprocess.run(words, input=stdin, capture_output=True, text=True, env=ENVIRONMENT)


@pytest.mark.parametrize("form", ["singer.decimal", "x-singer.decimal"])
def test_a_decimal_that_is_sent_as_text_gets_a_numeric_column(db, form):
    declared = schema("t", price={"type": ["null", "string"], "format": form})
    for prices in ({1: "9.50", 2: None}, {3: "100.00", 4: ""}):
        records = [record("t", id=id, price=price) for id, price in prices.items()]
        (tap(declared, *records) | write_sql(db.url)).run()
    assert db("select min(price), max(price), count(price) from t") == [(Decimal("9.5"), 100, 2)]
    with pytest.raises(StageError, match=f"'free', against format '{form}'"):
        (tap(declared, record("t", id=1, price="free")) | write_sql(db.url)).run()


def test_a_text_column_of_decimals_stays_one(db):
    (tap(schema("t", price="string"), record("t", id=1, price="9.50")) | write_sql(db.url)).run()
    declared = schema("t", price={"type": "string", "format": "singer.decimal"})
    (tap(declared, record("t", id=2, price="1.10")) | write_sql(db.url)).run()
    assert db.column("select price from t order by id") == ["9.50", "1.10"]


BROKEN = [schema("t", n="integer"), record("t", id=1, n=1), record("t", id=2, n="n/a")]


def test_records_that_break_their_schema_load_without_validation(db):
    with pytest.raises(StageError, match="validate=False"):
        (tap(*BROKEN) | write_sql(db.url)).run()
    (read_singer("tap.singer", validate=False) | write_sql(db.url)).run()
    assert list(map(str, db.column("select n from t order by id"))) == ["1", "n/a"]
    command = [sys.executable, "-c", "print(open('tap.singer').read())"]
    assert singer_tap(command, validate=False).run().read == 2
    tap(schema("t"), record("t", n=1))
    with pytest.raises(StageError, match="no value for its key"):
        read_singer("tap.singer", validate=False).run()


def test_without_validation_the_values_decide_a_type_that_json_schema_lacks(sqlite, capsys):
    tap(schema("t", n="long"), record("t", id=1, n=5))
    (read_singer("tap.singer", validate=False) | write_sql(sqlite.url)).run()
    (read_singer("tap.singer", validate=False) | write_singer()).run()
    properties = messages_in(capsys.readouterr().out)[0]["schema"]["properties"]
    assert (sqlite("select n from t"), properties["n"]) == ([(5,)], {"type": ["null", "integer"]})


def test_the_target_command_takes_validate(sqlite):
    Path("target.json").write_text(json.dumps({"url": sqlite.url, "validate": False}))
    plug_in("target-pipekit", "-c", "target.json", stdin=text_of(*BROKEN))
    assert sqlite("select count(*) from t") == [(2,)]


def test_the_target_command_says_what_a_config_with_a_null_database_needs():
    Path("target.json").write_text(json.dumps({"postgres_database": None}))
    assert 'the config needs "url"' in plug_in("target-pipekit", "-c", "target.json").stderr


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        (drop("Email"), {"id": 1}),
        (on_stream("t", drop("email")), {"id": 1}),
        (select("id", "email"), {"id": 1, "email": None}),
        (rename(email="mail"), {"id": 1, "mail": None}),
        (convert({"email": str}), {"id": 1, "email": None}),
        (where("email is None"), {"id": 1, "email": None}),
        (derive(to=expr("email")), {"id": 1, "email": None, "to": None}),
        (where("id > 0"), {"id": 1}),
    ],
)
def test_a_field_that_the_tap_left_out_is_null_to_a_stage_that_names_it(stages, expected):
    source = tap(schema("t", email=["null", "string"], other="string"), record("t", id=1))
    assert (source | stages).run().items == [expected]
    with pytest.raises(StageError, match="no field 'emial'"):
        (source | drop("emial")).run()


def test_a_null_makes_a_field_nullable_and_leaves_its_type(capsys):
    (tap(schema("t", n="integer"), record("t", id=1)) | rename(n="m") | write_singer()).run()
    properties = messages_in(capsys.readouterr().out)[0]["schema"]["properties"]
    assert properties["m"] == {"type": ["null", "integer"]}


@pytest.mark.parametrize(
    "rest",
    [
        where("id != 1") | write_singer(),
        on_stream("t", parallel(where("id != 1"), 2, "threads")) | write_singer(),
        branch(where("id != 1") | write_singer()),
    ],
    ids=str,
)
def test_each_record_keeps_its_time_extracted(capsys, rest):
    timed = [record("t", id=n) | {"time_extracted": f"2024-01-01T00:00:0{n}Z"} for n in range(4)]
    (tap(schema("t"), *timed, record("t", id=4)) | rest).run()
    assert messages_in(capsys.readouterr().out)[1:] == [timed[0], *timed[2:], record("t", id=4)]


PERSON = {"type": "object", "properties": {"name": {}, "ssn": {}}, "required": ["ssn"]}
PEOPLE = {"properties": {"id": {}, "person": PERSON, "kin": {"type": "array", "items": PERSON}}}


@pytest.mark.parametrize("given", [{}, {"schema": PEOPLE}])
def test_a_nested_field_that_the_catalog_deselects_is_left_out(given):
    person = {"name": "Ann", "ssn": "123"}
    Path("in.jsonl").write_text(text_of({"id": 1, "person": person, "kin": [person]}))
    stream = {"pipeline": "read_jsonl('in.jsonl')", "key": "id", **given}
    Path("tap.json").write_text(json.dumps({"streams": {"people": stream}}))
    catalog = json.loads(plug_in("tap-pipekit", "-c", "tap.json", "--discover").stdout)
    catalog["streams"][0]["metadata"] += [
        {"breadcrumb": ["properties", *path, "properties", "ssn"], "metadata": {"selected": False}}
        for path in (["person"], ["kin", "items"])
    ]
    Path("catalog.json").write_text(json.dumps(catalog))
    sent = plug_in("tap-pipekit", "-c", "tap.json", "--catalog", "catalog.json").stdout
    ann = {"name": "Ann"}
    assert messages_in(sent)[1]["record"] == {"id": 1, "person": ann, "kin": [ann]}
    assert "ssn" not in sent


def prices(*texts):
    declared = schema("t", v={"type": ["null", "string"], "format": "singer.decimal"})
    return tap(declared, *(record("t", id=id, v=text) for id, text in enumerate(texts)))


@pytest.mark.parametrize("table", [None, "t"])
def test_a_decimal_that_sqlite_would_round_loads_as_the_hint_says(sqlite, table):
    texts = ["12345678901234567.89", "9.50"]
    with pytest.raises(StageError, match=re.escape("convert(v=str)")):
        (prices(*texts) | write_sql(sqlite.url, table)).run()
    (prices(*texts) | convert(v=str) | rename(v="w") | write_sql(sqlite.url, table)).run()
    assert sqlite.column("select w from t order by id") == texts


def test_a_decimal_gets_a_numeric_column_in_a_named_table(db):
    (prices("9.50", "100.00", None) | write_sql(db.url, "named")).run()
    assert db("select min(v), max(v) from named") == [(Decimal("9.5"), 100)]


def test_the_hint_for_a_long_decimal_widens_the_column_of_an_earlier_run(sqlite):
    (prices(None, "9.5") | write_sql(sqlite.url)).run()
    (prices("12345678901234567.89") | convert(v=str) | write_sql(sqlite.url)).run()
    assert sqlite.column("select v from t order by id") == ["12345678901234567.89", "9.5"]
