"""Expressions call functions on fields, and `of_fields` does so in Python."""

import asyncio
import pickle
import sys
from collections.abc import Callable
from datetime import date
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, StageError, of_fields
from pipekit.stages import derive, parallel, truncate, where

HERE = sys.modules[__name__]
TRIP = {"zone": "N", "trip": 3, "date": "today"}


def tag(zone, trip, mark="/"):
    return f"{zone}{mark}{trip}"


def is_near(trip, *, km):
    return trip < km


def glued(*parts):
    return "".join(map(str, parts))


def cast(value, kind):
    return kind(value)


def applied(value, kind: type, function: Callable[..., object] | None = None):
    return function(kind(value)) if function else kind(value)


def ratio(a, b):
    return a / b


async def looked_up(zone, trip):
    await asyncio.sleep(0)
    return f"{zone}:{trip}"


def parse(text):
    return Pipeline.parse(text, use=HERE)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("tag(zone, trip)", "N/3"),
        ("tag(zone, date)", "N/today"),
        ('tag(zone, trip * 2, mark="-")', "N-6"),
        ("tag(trip=trip, zone=zone, mark=date)", "Ntoday3"),
        ("tag(tag(zone, trip), row['date'])", "N/3/today"),
        ('tag(zone, f"{trip:02}")', "N/03"),
        ("tag(zone, [trip, 1])", "N/[3, 1]"),
        ('glued(zone, "+", trip)', "N+3"),
        ("is_near(trip, km=5)", True),
        ("cast(trip, builtins.float)", 3.0),
        ("tag(zone, datetime.date)", f"N/{date}"),
        ("applied(trip, str, len)", 1),
        ("truncate(date, trip)", "tod"),
        ("looked_up(zone, trip)", "N:3"),
    ],
)
def test_a_call_takes_expressions_by_position_or_keyword(call, expected):
    pipeline = parse(f"derive(t={call})")
    assert pipeline(TRIP)["t"] == expected
    assert [item["t"] for item in pipeline.run([TRIP] * 40).items] == [expected] * 40
    assert parse(str(pipeline)) == pipeline


def test_a_call_can_stand_within_an_aggregate():
    report = parse("aggregate(s=sum(ratio(a, b)))").run([{"a": 1, "b": 2}, {"a": 3, "b": 2}])
    assert report.items == [{"s": 2}]


def test_a_users_function_gets_none_and_a_built_in_passes_it_on():
    pipeline = parse("derive(t=tag(zone, trip), u=truncate(zone, trip))")
    assert pipeline({"zone": "N", "trip": None}) == {
        "zone": "N",
        "trip": None,
        "t": "N/None",
        "u": None,
    }


@pytest.mark.parametrize("width", [-1, "2", 2.5, True])
def test_a_built_in_checks_a_setting_that_comes_from_a_field(width):
    records = [{"title": "abc", "width": 1}, {"title": "abc", "width": width}]
    with pytest.raises(StageError, match=r"(?s)record 2.*truncate: n"):
        parse("derive(t=truncate(title, width))").run(records)


def test_an_error_names_the_function_the_record_and_the_arguments():
    with pytest.raises(StageError) as raised:
        parse("derive(r=ratio(a, b - 1))").run([{"a": 4, "b": 2}, {"a": 6, "b": 1}])
    assert "record 2" in str(raised.value)
    assert "in ratio(a, b - 1), where a is 6 and b - 1 is 0" in str(raised.value)


def test_an_error_hides_an_argument_that_comes_from_a_secret_field():
    with pytest.raises(StageError) as raised:
        parse("derive(r=ratio(password.upper(), b))").run([{"password": "hunter22", "b": 1}])
    assert "hunter22" not in str(raised.value).lower()


@pytest.mark.parametrize("call", ["ratio(a, b, c)", "ratio(a, c=b)", "is_near(a, b)", "ratio(b=b)"])
def test_wrong_arguments_are_refused_before_the_run(call):
    with pytest.raises(PipelineError, match=call.partition("(")[0]):
        parse(f"derive(r={call})")


def test_a_type_that_version_1_saved_stays_a_type_when_saved_again():
    Path("old.pipe").write_text("# pipekit 1\nderive(t=cast(trip, float))\n")
    Pipeline.load("old.pipe", use=HERE).save("new.pipe")
    assert Path("new.pipe").read_text() == "# pipekit 2\nderive(t=cast(trip, builtins.float))\n"
    for path in ("old.pipe", "new.pipe"):
        assert repr(Pipeline.load(path, use=HERE)(TRIP | {"float": 1})["t"]) == "3.0"


@pytest.mark.parametrize(
    ("pipeline", "text"),
    [
        (derive(t=of_fields(tag, "zone", "trip")), "derive(t=tag(zone, trip))"),
        (derive(t=of_fields(tag)), "derive(t=tag(zone, trip))"),
        (derive(t=of_fields(tag, mark="a b")), 'derive(t=tag(zone, trip=trip, mark=row["a b"]))'),
        (where(of_fields(is_near)), "where(is_near(trip, km=km))"),
        (derive(t=of_fields(truncate, "title", "width")), "derive(t=truncate(title, width))"),
    ],
)
def test_of_fields_is_saved_as_the_call(pipeline, text):
    assert pipeline.names == [text]
    assert parse(text) == pipeline
    assert pickle.loads(pickle.dumps(pipeline)) == pipeline


def test_of_fields_is_a_stage_by_itself():
    pipeline = of_fields(tag) | str.lower
    assert [step.output for step in pipeline.trace(TRIP)] == ["N/3", "n/3"]
    assert parse(str(pipeline)) == pipeline


def test_of_fields_runs_a_lambda_but_cannot_save_it():
    pipeline = derive(t=of_fields(lambda zone, trip: zone * trip))
    assert pipeline(TRIP)["t"] == "NNN"
    with pytest.raises(PipelineError, match="not a named function"):
        pipeline.save("p.pipe")


def test_of_fields_is_awaited_and_sent_to_workers():
    assert asyncio.run(derive(t=of_fields(looked_up)).call_async(TRIP))["t"] == "N:3"
    items = parallel(derive(t=of_fields(tag)), workers=2).run([TRIP] * 3).items
    assert [item["t"] for item in items] == ["N/3"] * 3


def test_a_type_that_is_taken_for_a_field_says_how_to_name_it():
    with pytest.raises(StageError, match=r"write builtins\.float"):
        parse("derive(t=cast(trip, float))").run([TRIP])
