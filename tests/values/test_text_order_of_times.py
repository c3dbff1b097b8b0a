"""Dates and times of day that are held as text are not put in the order of text."""

import re
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from tests.tables.test_tables import PATHS, taking

ORDERS = ['sort("x")', 'sort("x") | take(1)', "aggregate(m=min(x))", "aggregate(m=max(x))"]


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


def value(text, **fields):
    return Pipeline.parse(f"derive(result={text})")(fields)["result"]


@pytest.mark.parametrize("stages", [*ORDERS, "where(x >= {later!r})"])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("9/30/2024", "10/1/2024"),
        ("November 2017", "April 2018"),
        ("31.01.2024", "01.02.2024"),
        ("12/31/23", "1/1/24"),
        ("2024-9", "2024-10"),
        ("2024-01-01T10:00+02:00", "2024-01-01T09:00Z"),
    ],
)
def test_dates_are_not_ordered_as_text(stages, earlier, later):
    with pytest.raises(StageError, match="ordered as text"):
        run(stages.format(later=later), earlier, later)


@pytest.mark.parametrize("stages", ORDERS)
@pytest.mark.parametrize(
    "texts",
    [["03/12/2024", "04/01/2024", "04/20/2024"], ["2023-12-31", "2024-01-01 09:00", "2024-02-01"]],
)
def test_dates_may_be_ordered_as_text_where_that_is_their_order(stages, texts):
    [first, *_] = run(stages, *reversed(texts))
    assert list(first.values()) == [texts[-1 if "max" in stages else 0]]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("stages", ORDERS)
def test_a_late_date_of_another_form_is_noticed_in_a_table(path, stages):
    Path("a.csv").write_text("x,n\n" + "2024-01-31,1\n" * 500 + "31.12.2023,1\n" * 20)
    with taking(path), pytest.raises(StageError, match="ordered as text"):
        Pipeline.parse(f'read_csv("a.csv") | {stages}', trusted=True).run()


@pytest.mark.parametrize("stages", [*ORDERS, "where(x >= {early!r})"])
@pytest.mark.parametrize(("early", "late"), [("9:30", "10:15"), ("11:00 AM", "01:00 PM")])
def test_times_of_day_are_not_ordered_as_text(stages, early, late):
    with pytest.raises(StageError, match="clock of 24 hours") as caught:
        run(stages.format(early=early), late, early)
    hint = re.search("write (.*); if", str(caught.value))[1]
    assert value(hint, x=early) < value(hint, x=late)
