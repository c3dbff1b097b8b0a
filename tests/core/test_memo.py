"""A pure function is called once for each distinct input."""

import pickle
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, of_fields, pure
from pipekit.core import memo
from pipekit.io import read_csv
from pipekit.stages import derive, each

HERE = sys.modules[__name__]
calls = []


def spelled(value, mark=""):
    calls.append(value)
    return repr(value) + mark


quickly_spelled = pure(spelled)


@pure
def area(width, height):
    """Multiply."""
    calls.append((width, height))
    return width * height


@pytest.fixture(autouse=True)
def _no_calls_yet():
    calls.clear()


def test_it_stays_callable_as_before():
    class Shape:
        @pure
        def scaled(self, factor):
            return 2 * factor

    assert (area(2, 3), area(width=2, height=3), area.__doc__) == (6, 6, "Multiply.")
    assert len(calls) == 2
    assert Shape().scaled(4) == 8
    assert pickle.loads(pickle.dumps(area))(2, 4) == 8


def test_it_is_saved_under_the_name_that_holds_it():
    pipeline = derive(s=of_fields(quickly_spelled, "a", "b")) | quickly_spelled
    assert pipeline.names == ["derive(s=quickly_spelled(a, b))", "quickly_spelled"]
    assert Pipeline.from_names(pipeline.names, use=HERE) == pipeline


@pytest.mark.parametrize("verb", ["run", "stream"])
def test_results_are_reused_within_one_run_and_never_in_the_next(verb):
    pipeline = Pipeline([quickly_spelled])
    for _ in range(2):
        results = getattr(pipeline, verb)([1, 2] * 50)
        assert list(getattr(results, "items", results)) == ["1", "2"] * 50
    assert calls == [1, 2, 1, 2]


def test_a_function_of_several_columns_is_called_once_for_each_distinct_row():
    Path("in.csv").write_text("width,height\n" + "2,3\n3,2\n2,2\n" * 2_000)
    steps = Pipeline.parse(
        "convert(width=int, height=int) | derive(a=area(width, height))", use=HERE
    )
    assert [item["a"] for item in (read_csv("in.csv") | steps).run().items] == [6, 6, 4] * 2_000
    assert calls == [(2, 3), (3, 2), (2, 2)]


def test_equal_inputs_that_can_be_told_apart_are_different():
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    values = [1, True, 1.0, 0.0, -0.0, Decimal("4.7"), Decimal("4.70"), (1,), (True,)]
    values += [noon, noon.astimezone(timezone(timedelta(hours=2)))]
    assert Pipeline([quickly_spelled]).run(values * 2).items == list(map(repr, values * 2))
    assert len(calls) == len(values)


def test_a_mutable_input_or_result_is_never_shared():
    constant = [0]
    first, second = Pipeline([pure(lambda item: constant)]).run([1, 1]).items
    assert first == second == constant
    assert len({id(first), id(second), id(constant)}) == 3
    assert each(quickly_spelled).run([[[1], [1]]]).items == [["[1]", "[1]"]]
    assert len(calls) == 2


def test_a_failure_is_not_reused():
    outcomes = [ValueError("once"), "then fine"]

    def flaky(item):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    report = Pipeline([pure(flaky)]).run([1, 1, 1], rejects="bad.jsonl")
    assert (report.items, report.rejected) == (["then fine"] * 2, 1)


def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memo, "MOST_BYTES", 10_000)
    remembering = memo.Memo(spelled)
    for text in [*map(str, range(1_000)), "0"]:
        remembering(text)
    assert calls.count("0") == 2


def test_the_bound_counts_what_is_within_keywords_and_tuples(monkeypatch):
    monkeypatch.setattr(memo, "MOST_BYTES", 100_000)
    remembering = memo.Memo(lambda text: calls.append(text))
    texts = [f"{number:10000}" for number in range(20)]
    for text in [*texts, texts[0]]:
        remembering(text=(text,))
    assert len(calls) == 21


def test_a_keyword_may_be_named_self():
    assert memo.Memo(lambda self: self)(self=1) == 1


def test_it_stops_looking_where_the_inputs_of_a_quick_function_do_not_repeat():
    remembering = memo.Memo(abs)
    for number in range(3 * memo.LEAST_MISSES):
        remembering(number)
    assert remembering.function is abs
