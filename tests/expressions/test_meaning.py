"""What the operators and functions of an expression mean."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import DataError, Pipeline, PipelineError, StageError

OSLO = ZoneInfo("Europe/Oslo")


def parse(text):
    return Pipeline.parse(text, trusted=True)


def value(text, /, **fields):
    return Pipeline.parse(f"derive(result={text})")(fields)["result"]


def test_row_beside_a_field_of_that_name_is_an_error():
    with pytest.raises(StageError, match=r'row\["row"\]'):
        Pipeline.parse('where(row == "A")').run([{"row": "A"}])
    assert value('"seat" in row and row["row"]', row="A", seat=1) == "A"


@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool))
def test_every_type_divides_alike(a, b):
    for kind in (float, Decimal):
        assert value("[a // b, a % b]", a=kind(a) / 2, b=b) == [a / 2 // b, a / 2 % b]


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("round(x)", 2.5, 2),
        ("round_half_up(x)", 2.5, 3),
        ("round_half_up(x)", -2.5, -3),
        ("round_half_up(x, 2)", 2.675, 2.68),
        ("round_half_up(x, 2)", Decimal("1.005"), Decimal("1.01")),
        ("round_half_up(x, -1)", 25, 30),
        ("round_half_up(x, 2)", None, None),
        ('x + " " + x', "a", "a a"),
        ('x + " " + x', None, None),
        ("coalesce(x, 0)", " ", 0),
        ("str(x)", timedelta(days=4), "P4D"),
    ],
)
def test_a_function_gives_its_value_in_the_type_of_its_operand(text, x, expected):
    assert repr(value(text, x=x)) == repr(expected)


@pytest.mark.parametrize(("text", "x"), [("x + x", "1"), ('"n" + x', 1)])
def test_plus_joins_only_text_with_a_literal(text, x):
    with pytest.raises(DataError):
        value(text, x=x)


def test_get_reads_a_field_that_may_be_missing():
    p = parse('derive(b=row.get("Brand"), c=row.get("who", {}).get("city", "?"), d=coalesce(b, c))')
    assert p({"brand": "", "who": {"city": "Oslo"}})["d"] == "Oslo"
    assert p({}) == {"b": None, "c": "?", "d": "?"}


@pytest.mark.parametrize(
    ("day", "months", "expected"),
    [
        (date(2024, 1, 31), 1, date(2024, 2, 29)),
        (date(2024, 2, 29), 1, date(2024, 3, 29)),
        (date(2024, 2, 29), 12.0, date(2025, 2, 28)),
        (date(2024, 1, 31), -2, date(2023, 11, 30)),
        (datetime(2024, 3, 15, 9, tzinfo=OSLO), 1, datetime(2024, 4, 15, 9, tzinfo=OSLO)),
        (datetime(2024, 1, 31, 2, 30, tzinfo=OSLO), 2, datetime(2024, 3, 31, 3, 30, tzinfo=OSLO)),
        (None, 1, None),
        (date(2024, 1, 31), None, None),
    ],
)
def test_add_months_keeps_within_the_month(day, months, expected):
    assert value("add_months(day, n)", day=day, n=months) == expected


@pytest.mark.parametrize(
    ("day", "months"),
    [("2024-01-31", 1), (5, 1), (date.min, "1"), (date.min, 1.5), (date.min, True), (date.max, 1)],
)
def test_add_months_refuses_what_is_no_date_or_no_whole_number(day, months):
    with pytest.raises(DataError):
        value("add_months(day, n)", day=day, n=months)


@pytest.mark.parametrize(
    ("text", "found"), [("ab12", True), ("12a", False), ("", False), (None, None)]
)
def test_matches_searches_a_text(text, found):
    assert value(r'matches(text, r"\d$")', text=text) is found
    assert value("matches(text, pattern)", text=text, pattern=r"\d$") is found


@pytest.mark.parametrize(
    "call", ['matches(a, "(")', r'matches(a, "\bx")', 'matches("a", "b")', "add_months(a, 0.5)"]
)
def test_a_bad_constant_is_refused_before_any_record(call):
    with pytest.raises(PipelineError):
        Pipeline.parse(f"where({call})")


@pytest.mark.parametrize(("text", "pattern"), [(5, "5"), ("a", "("), ("a", 5)])
def test_matches_needs_text_and_a_pattern(text, pattern):
    with pytest.raises(DataError):
        value("matches(text, pattern)", text=text, pattern=pattern)
