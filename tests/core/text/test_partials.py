"""The functions of toolz, fastcore and Python as stages, and the names that they go by."""

import functools
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import fasttransform
import pytest
import toolz.curried
from fastcore.basics import arg0, bind

from pipekit import Pipeline, PipelineError, stage
from pipekit.stages import derive, each, take, where
from pipekit.testing import round_trips

SOURCE = """
import functools, toolz
from math import floor
from pipekit import stage

def twice(function):
    return functools.wraps(function)(lambda item: function(function(item)))

def inc(number):
    return number + 1

def minus(first, second, token=None):
    return first - second

@twice
def doubled(number):
    return number * 2

@toolz.curry
def power(exponent, base):
    return base**exponent

def lowercase(text):
    return "theirs"

fast_inc = functools.cache(inc)
fast_floor = functools.cache(floor)
is_not_minus_one = stage(inc, kind="filter")
"""
steps = sys.modules["partner_steps"] = ModuleType("partner_steps")
exec(SOURCE, vars(steps))


@pytest.mark.parametrize(
    ("function", "text", "value", "result"),
    [
        (toolz.curried.get("a"), 'get("a")', {"a": 1}, 1),
        (toolz.curried.get("b", default=0), 'get("b", default=0)', {}, 0),
        (toolz.curried.valmap(steps.inc), "valmap(inc)", {"a": 1}, {"a": 2}),
        (toolz.curried.sorted(key=len), "builtins.sorted(key=len)", ["bb", "a"], ["a", "bb"]),
        (partial(toolz.get, 0), "partial(get, 0)", [7], 7),
        (steps.power(2), "power(2)", 3, 9),
        (toolz.curry(steps.minus)(10), "partial(minus, 10)", 3, 7),
        (partial(steps.minus, 10), "partial(minus, 10)", 3, 7),
        (partial(steps.minus, second=10), "partial(minus, second=10)", 3, -7),
        (bind(steps.minus, 10), "bind(minus, 10)", 3, 7),
        (bind(steps.minus, arg0, 10), "bind(minus, arg0, 10)", 3, -7),
        (
            derive(b=toolz.curried.get("a")),
            'derive(b=partial(get, "a"))',
            {"a": 1},
            {"a": 1, "b": 1},
        ),
        (derive(n=len), "derive(n=pipekit.len)", {}, {"n": 0}),
        (each(where(bool)), "each(where(pipekit.bool))", [0, 1], [1]),
        ([str.strip, str.lower], "str.strip | str.lower", " A", "a"),
        (stage(str.split)(","), 'str.split(",")', "a,b", ["a", "b"]),
        (steps.doubled, "doubled", 1, 4),
        (steps.fast_inc, "fast_inc", 1, 2),
        (steps.fast_floor, "fast_floor", 1.5, 1),
        (each(steps.is_not_minus_one), "each(is_not_minus_one)", [-1, 0], [0]),
        (
            [toolz.curried.get("a"), each(take(1))],
            'get("a") | each(pipekit.take(1))',
            {"a": [1, 2]},
            [1],
        ),
    ],
)
def test_it_runs_and_round_trips(function, text, value, result):
    p = Pipeline([function])
    again = Pipeline.parse(text, use=[steps, toolz.curried])
    assert " | ".join(p.names) == str(again) == text
    assert again == p
    assert p(value) == again(value) == result


@pytest.mark.parametrize(
    "function",
    [
        steps.twice(steps.inc),
        functools.cache(steps.lowercase),
        stage(steps.lowercase, kind="filter"),
        partial(lambda first, second: first, 1),
        partial(steps.minus, object()),
    ],
)
def test_what_would_load_as_another_function_has_no_text(function):
    with pytest.raises(PipelineError, match="has no text"):
        Pipeline([function]).save("p.pipe")


def test_the_secret_of_a_partial_is_not_saved():
    with pytest.raises(PipelineError, match="plain text"):
        each(partial(steps.minus, 1, token="s3cr3t-t0k3n")).save("p.pipe")


def test_a_partial_keeps_its_arguments_themselves():
    seen = []
    Pipeline([partial(list.append, seen)])(1)
    assert seen == [1]


@pytest.mark.parametrize("text", ["get", "assoc(1)", "partial(truncate, 3)", "partial()"])
def test_what_would_give_a_function_is_refused(text):
    with pytest.raises(PipelineError):
        Pipeline.parse(text, use=toolz.curried)


def test_a_package_offers_what_it_takes_from_its_own_modules(monkeypatch):
    Path("own_package").mkdir()
    Path("own_package/text.py").write_text("def lowercase(text): return 'ours'")
    Path("own_package/__init__.py").write_text("from os import system\nfrom .text import lowercase")
    monkeypatch.syspath_prepend(".")
    package = import_module("own_package")
    assert Pipeline.parse("lowercase", use=package)("A") == "ours"
    with pytest.raises(PipelineError, match="nothing named"):
        Pipeline.parse("system", use=package)


class Shift(fasttransform.Transform):
    def encodes(self, number):
        return number + 1

    def decodes(self, number):
        return number - 1


def test_a_transform_is_undone_by_its_decode():
    p = Pipeline([Shift(), Shift()])
    assert (p(1), p.inverse()(3), p.inverse().inverse()(1)) == (3, 1, 3)
    round_trips(p, [1])
    with pytest.raises(PipelineError, match="no inverse"):
        Pipeline([fasttransform.Transform(steps.inc)]).inverse()
    with pytest.raises(PipelineError, match=r"as in Shift\(\)"):
        Pipeline([Shift])


@pytest.mark.parametrize("text", ["map(env)", "partial(env)", 'pipekit.fold(env, "")'])
def test_untrusted_text_cannot_hand_env_to_a_function(text):
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.parse(text, use=toolz.curried)


@pytest.mark.parametrize(
    "entry",
    [
        "map(truncate)",
        "map(truncate(2))",
        "partial(minus, 1, 2, 3)",
        "partial(minus, nope=2)",
        'partial(minus, second=2, **{"second": 3})',
        {"map": "str.upper"},
    ],
)
def test_wrong_arguments_fail_when_it_is_built(entry):
    with pytest.raises(PipelineError):
        Pipeline.from_names([entry], use=[steps, toolz.curried])


def test_the_secret_of_a_curried_function_is_hidden():
    @toolz.curry
    def login(token, user):
        raise ValueError(token)

    p = Pipeline([toolz.compose_left(str, login("s3cr3t-t0k3n"))])
    with pytest.raises(ValueError) as caught:
        p("Ann")
    assert "s3cr3t" not in f"{p!r} {caught.value} {caught.value.__notes__}"
