"""`add_months` and `matches`."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from pipekit import DataError, Pipeline, PipelineError

OSLO = ZoneInfo("Europe/Oslo")


def value(expression, **record):
    return Pipeline.parse(f"derive(result={expression})")(record)["result"]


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
