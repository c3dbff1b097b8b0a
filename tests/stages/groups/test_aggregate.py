"""The counts and the statistics of `aggregate`."""

import statistics
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, StageError
from tests.stages.keyed_rows import run

NUMBERS = st.lists(st.integers(-99, 99) | st.floats(-1e12, 1e12), min_size=2, max_size=30)


@given(NUMBERS)
def test_statistics_are_pythons(values):
    totals = "m=median(x), q=quantile(x, 0.95), s=stdev(x), f=first(x), l=last(x), c=collect(x)"
    [found] = run(
        f"aggregate({totals}, d=count_distinct(x))", [{"x": x} for x in [None, *values, " "]]
    )
    exact = [Decimal(repr(x)) for x in values]
    near = {
        "m": statistics.median(exact),
        "q": statistics.quantiles(exact, n=20, method="inclusive")[-1],
        "s": statistics.stdev(exact),
    }
    assert {name: found.pop(name) for name in near} == pytest.approx(
        {k: float(v) for k, v in near.items()}
    )
    assert found == {"f": values[0], "l": values[-1], "c": values, "d": len(set(values))}


def test_aggregates_of_nothing_of_decimals_and_of_text():
    totals = "aggregate(m=median(x), s=stdev(x), f=first(x), c=collect(x), d=count_distinct(x))"
    assert run(totals, []) == [{"m": None, "s": None, "f": None, "c": [], "d": 0}]
    [found] = run(totals, [{"x": Decimal(n)} for n in ("0.1", "0.2")])
    assert (found["m"], type(found["s"])) == (Decimal("0.15"), Decimal)
    with pytest.raises(StageError, match=r"convert\(x=float\)"):
        run(totals, [{"x": "1"}])
    with pytest.raises(PipelineError, match="from 0 to 1"):
        run("aggregate(q=quantile(x, 95))", [])


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_aggregates_merge_under_parallel(executor):
    records = [{"k": n % 3, "x": n * 7 % 101 / 4} for n in range(2_000)]
    totals = 'aggregate(by="k", m=median(x), s=stdev(x), f=first(x), l=last(x), c=collect(x), '
    totals += "d=count_distinct(x))"
    assert run(f'parallel({totals}, 2, "{executor}")', records) == run(totals, records)


def test_count_of_a_condition_counts_where_it_holds():
    assert run("aggregate(n=count(x >= 500))", [{"x": 500}, {"x": 200}, {"x": 200}]) == [{"n": 1}]
    assert run("aggregate(n=count(x))", [{"x": True}, {"x": False}, {"x": None}]) == [{"n": 2}]


def test_words_are_counted_alike_in_lists_and_one_by_one():
    lines = ["b caf\u00e9 a", "", "cafe\u0301 a"] * 40
    counts = Pipeline.parse('words | aggregate(by={"word": row}, n=count())')
    report = counts.run(lines, stats=True)
    assert report.items == counts.run(iter(lines)).items
    assert [tuple(one.values()) for one in report.items] == [("b", 40), ("café", 80), ("a", 80)]
    assert [(one.items_out, one.dropped) for one in report.stages[-2:]] == [(200, 40), (3, 0)]
