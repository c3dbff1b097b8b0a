import functools
import inspect
import math
import operator
import pickle
import pydoc
import traceback
from collections import namedtuple
from types import SimpleNamespace
from unittest.mock import Mock

import click
import numpy
import pandas
import polars
import pytest
import toolz
import toolz.curried
from hypothesis import given
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, StageError, env, expr, stage
from pipekit.io import read_csv, write_csv
from pipekit.stages import (
    convert,
    derive,
    lowercase,
    replace,
    strip,
    strip_fields,
    take,
    to_date,
    truncate,
    uppercase,
    words,
)


def invert(number):
    return 1 / number


@stage
def scale(number, by: float = 2):
    return number * by


@stage(kind="filter")
def is_odd(number):
    return number % 2


class Add:
    def __call__(self, number):
        return number + 1


text_pipelines = st.lists(
    st.sampled_from([strip, lowercase, uppercase, truncate(3), replace("a", "bb")]), max_size=4
).map(Pipeline)


@given(text_pipelines, text_pipelines, text_pipelines, st.text())
def test_composition_is_associative(a, b, c, text):
    assert (a | b) | c == a | (b | c)
    assert (a | b | c)(text) == c(b(a(text)))


def test_a_pipeline_is_an_immutable_value():
    p = Pipeline([strip, scale(3) | invert, derive(x=expr("lowercase(y)"))], verbose=True)
    assert len(p) == 4
    assert p[1] == scale(3) != scale(4)
    assert p[1:3] == scale(3) | invert
    assert list(p)[-1] == p[-1]
    copy = pickle.loads(pickle.dumps(p))
    assert (copy, hash(copy), copy.verbose) == (p, hash(p), True)
    with pytest.raises(AttributeError, match="immutable"):
        p.verbose = False


def test_settings_are_copied():
    tags = ["a"]
    p = derive(tags=tags)
    tags.append("b")
    p({})["tags"].append("c")
    assert p({}) == {"tags": ["a"]}


def test_either_side_of_the_bar_makes_it_verbose():
    loud = Pipeline([strip], verbose=True)
    assert (loud | str.upper).verbose
    assert (str.upper | loud).verbose
    assert not (strip | lowercase).verbose


@pytest.mark.parametrize("result", [None, (1, 2), [1, 2], iter("ab")])
def test_whatever_a_map_stage_returns_is_one_item(result):
    assert list(Pipeline([lambda _: result]).stream([0])) == [result]


def test_a_declared_function_stays_callable_and_a_factory_has_its_function():
    assert is_odd(3) == 1
    assert scale.func(2, 5) == 10
    assert Pipeline([scale])(2) == 4


def test_declaring_leaves_the_function_alone():
    before = dict(vars(toolz.unique))
    assert list(Pipeline([stage(toolz.unique, kind="stream")]).stream([1, 1, 2])) == [1, 2]
    assert vars(toolz.unique) == before


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: truncate(), "missing a required argument"),
        (lambda: truncate("3"), "n must be a whole number"),
        (lambda: truncate(-1), "at least 0"),
        (lambda: scale(buy=3), "did you mean by"),
        (lambda: to_date("2024-01-01"), "too many positional"),
        (lambda: Pipeline([truncate]), "missing a required argument"),
        (lambda: Pipeline(["strip"]), "from_names"),
        (lambda: Pipeline({strip, lowercase}), "no order"),
        (lambda: Pipeline([strip], verbose="yes"), "a logger or a function"),
        (lambda: strip | read_csv("a.csv"), "must come first"),
        (lambda: write_csv("a.csv") | strip, "nothing can follow"),
        (lambda: write_csv("a.csv", mode="add"), "'replace' or 'append'"),
        (lambda: convert(a=words), "expand stage"),
        (lambda: take(1)(3), "no single result"),
        (lambda: write_csv("a.csv").stream([]), "use .run"),
        (lambda: read_csv("a.csv").run([1]), "takes no items"),
        (lambda: take(1).run(), "no source"),
        (lambda: take(1).run("text"), "one item"),
        (lambda: take(1).run([], reject="x"), "did you mean rejects"),
    ],
)
def test_mistakes_fail_at_once(build, message):
    with pytest.raises(PipelineError, match=message):
        build()


@pytest.mark.parametrize(
    ("function", "name", "result"),
    [
        (operator.methodcaller("bit_length"), "methodcaller('bit_length')", 2),
        (Add(), "Add", 4),
        (lambda n: n, "lambda", 3),
    ],
)
def test_any_callable_is_a_stage_with_a_readable_name(function, name, result):
    [step] = Pipeline([function]).trace(3)
    assert (step.name, step.output) == (name, result)
    with pytest.raises(PipelineError, match="stage 1, .* has no text"):
        Pipeline([function]).names  # noqa: B018


def test_a_call_keeps_the_exception_and_notes_the_stage():
    with pytest.raises(ZeroDivisionError) as caught:
        (scale(0) | invert)(5)
    assert caught.value.__notes__ == ["in stage 2, invert, on 0"]
    assert "item = invert_" in "".join(traceback.format_exception(caught.value))


def test_a_thousand_stages_work_under_every_verb():
    p = Pipeline.parse(" | ".join(["strip", "truncate(9)"] * 500))
    assert p(" a ") == "a"
    assert Pipeline.parse(str(p)) == p
    for many in (p, Pipeline([words] * 1000), Pipeline([take(5)] * 1000)):
        assert many.run([" a"]).items == list(many.stream([" a"])) != []


def test_env_is_read_at_each_call(monkeypatch):
    p = replace("x", env("FILLER"))
    with pytest.raises(PipelineError, match="FILLER is not set"):
        p("x")
    for value in "ab":
        monkeypatch.setenv("FILLER", value)
        assert p("x") == value


def test_a_pipeline_contains_its_functions_and_its_parts():
    p = Pipeline([invert, strip, scale(3)])
    assert all(part in p for part in (invert, strip, scale(3), strip | scale(3)))
    assert not any(part in p for part in (lowercase, scale(4), invert | scale(3), "strip"))


def test_libraries_take_a_pipeline_for_a_function():
    p = strip | uppercase
    assert list(inspect.signature(p).parameters) == ["value"]
    assert "stages" in inspect.signature(Pipeline).parameters
    assert click.Option(["--name"], type=p).type.convert(" a ", None, None) == "A"
    assert polars.Series([" a "]).map_elements(p, return_dtype=str).to_list() == ["A"]


def test_a_decorator_may_supply_an_argument():
    def with_rate(function):
        return functools.wraps(function)(lambda *args, **more: function(*args, rate=2, **more))

    def with_rate_first(function):
        return functools.wraps(function)(lambda amount: function(2, amount))

    def times(amount, rate):
        return amount * rate

    assert Pipeline([with_rate(times), with_rate_first(times)])(3) == 12


@pytest.mark.parametrize("shape", [dict, namedtuple("User", "name password"), SimpleNamespace])
def test_a_secret_field_is_hidden_in_an_error(shape):
    user = shape(name="Ann", password="hunter2")
    with pytest.raises(TypeError) as called:
        Pipeline([invert])([user])
    with pytest.raises(StageError) as ran:
        Pipeline([lambda user: int(repr(user))]).run([user])
    for text in (called.value.__notes__[0], str(ran.value)):
        assert "Ann" in text and "***" in text and "hunter2" not in text


@pytest.mark.parametrize("text", ["each(strip)", "join_text", "convert(password=int)"])
def test_our_own_errors_hide_a_secret_field(text):
    with pytest.raises(ValueError) as caught:
        Pipeline.parse(text)({"password": "hunter2"})
    assert "hunter2" not in "".join(traceback.format_exception_only(caught.value))


def test_a_tuple_beside_the_bar_is_refused():
    with pytest.raises(PipelineError, match=r"write p \| f \| g"):
        strip | (str.upper, len)
    with pytest.raises(PipelineError, match="a tuple cannot stand"):
        (str.upper, str.lower) | strip
    assert Pipeline((str.strip, len))(" ab ") == 2


def test_stages_that_are_not_in_a_list_are_shown_in_one():
    with pytest.raises(PipelineError, match=r"write Pipeline\(\[strip, len\]\)"):
        Pipeline(strip, len)


@pytest.mark.parametrize(
    "make",
    [numpy.array, polars.Series, pandas.Series, lambda cells: pandas.DataFrame({"a": cells})],
)
def test_an_array_among_the_settings_is_compared_whole(make):
    @stage
    def scale(value, weights):
        return value * weights

    assert scale(make([1.0, math.nan])) == scale(make([1.0, math.nan]))
    assert scale([make([1.0, 2.0])]) != scale([make([1.0, 3.0])])
    assert scale(make([1.0, 1.0])) != scale(make([1.0]))
    assert scale(make([1.0, 1.0])) != scale(1.0)


def test_help_shows_what_a_user_writes():
    assert str(inspect.signature(Pipeline)) == "(stages=(), *, verbose=False)"
    assert list(inspect.signature(truncate).parameters) == ["n"]
    assert list(inspect.signature(strip).parameters) == ["text"]
    assert list(inspect.signature(strip_fields).parameters) == ["record"]
    assert "truncate(n: int)" in pydoc.plain(pydoc.render_doc(truncate))
    assert "*others" not in pydoc.render_doc(Pipeline)


def test_a_mock_is_a_stage():
    assert Pipeline([Mock(return_value=1)])("a") == 1
