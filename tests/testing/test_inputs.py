"""Which inputs a law tries."""

from datetime import datetime, time, timedelta
from pathlib import Path

import numpy
import pandas
import polars
import pytest
from hypothesis import strategies as st

from pipekit import PipelineError, stage
from pipekit.io import read_csv
from pipekit.stages import rename, strip
from pipekit.testing import (
    Finding,
    check,
    ensures,
    equivalent,
    idempotent,
    parallel_safe,
    preserves,
    round_trips,
)
from tests.processes import pipekit as command

COLUMNS = {"n": [1, 2], "x": [0.5, None], "name": ["a", None], "at": [datetime(2024, 1, 2), None]}
ARRAYS = {
    "floats": numpy.array([1.0, 2.0]),
    "half floats": numpy.array([1.0, 2.0], dtype="float16"),
    "matrix": numpy.array([[1, 2], [3, 4]], dtype="int8"),
    "texts": numpy.array(["ab", "c"]),
    "no dimensions": numpy.array(3),
    "scalar": numpy.int32(3),
    "pandas series": pandas.Series([1.0, 2.0], index=[7, 5]),
    "pandas frame": pandas.DataFrame(COLUMNS),
    "polars series": polars.Series([1, 2]),
    "polars frame": polars.DataFrame(COLUMNS),
}


def tried(inputs, examples=10):
    seen = []
    ensures(seen.append, lambda _: True, inputs, examples=examples)
    return seen


def types_of(array):
    return type(array), str(array.dtypes if hasattr(array, "columns") else array.dtype)


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_is_varied_and_keeps_its_types(array):
    before = repr(array)
    seen = tried([array])
    assert len({repr(one) for one in seen if one.shape == array.shape}) > 3
    assert set(map(types_of, seen)) == {types_of(array)}
    assert repr(array) == before


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_a_harmless_stage_passes_on_arrays(array):
    check(lambda one: one, [array], examples=5)


@pytest.mark.parametrize("value", [b"ab", {1, 2}, timedelta(hours=1), time(9)], ids=repr)
def test_other_plain_values_are_varied(value):
    assert len(set(map(repr, tried([value])))) >= 3


def test_a_zero_in_an_array_and_an_empty_array_are_found():
    with pytest.raises(Finding) as caught:
        check(lambda array: 1 / float(array[0]), [numpy.array([1.0, 2.0])], examples=10)
    assert "ZeroDivisionError" in str(caught.value)
    assert "IndexError" in str(caught.value)


def test_an_array_within_a_record_is_varied():
    seen = tried([{"v": numpy.array([1.0, 2.0])}])
    assert [0.0, 2.0] in [one["v"].tolist() for one in seen if one.get("v") is not None]


def test_arrays_are_compared_in_every_cell():
    def poke(array):
        array[5_000] += 1

    with pytest.raises(Finding, match="changes its input"):
        check(poke, [numpy.zeros(10_000)], examples=0)


def test_no_examples_means_the_given_inputs_unchanged():
    assert tried(["a", {"n": 1}], examples=0) == ["a", {"n": 1}]


def test_every_law_takes_no_examples():
    check(strip, [" a"], examples=0)
    idempotent(strip, [" a"], examples=0)
    equivalent(strip, str.strip, [" a"], examples=0)
    ensures(strip, bool, [" a"], examples=0)
    preserves(strip, bool, [" a"], examples=0)
    round_trips(rename(a="b"), [{"a": 1}], examples=0)
    parallel_safe(strip, [" a"], examples=0)


def test_the_given_inputs_also_pass_a_stream_stage_together():
    @stage(kind="stream")
    def at_most_one(items):
        [*found] = items
        assert len(found) < 2
        return found

    with pytest.raises(Finding) as caught:
        check(at_most_one, [1, 2], examples=0)
    assert caught.value.input == [1, 2]


def test_a_source_gives_the_inputs():
    Path("in.csv").write_text("qty\n2\n")
    check(read_csv("in.csv") | (lambda row: 1 / int(row["qty"])), examples=0)


@pytest.mark.parametrize("inputs", [None, st.text()])
def test_no_examples_and_no_given_inputs_is_an_error(inputs):
    with pytest.raises(PipelineError, match="give a list of inputs"):
        check(strip, inputs, examples=0)


def test_a_negative_number_of_examples_is_an_error():
    with pytest.raises(PipelineError, match="0 or more"):
        check(strip, ["a"], examples=-1)


def test_the_command_tries_only_the_given_values():
    assert command("check", "to_int", "--value", "1", "--examples", "0").returncode == 0
