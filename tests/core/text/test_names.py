"""Python's functions and the user's classes as stages."""

import sys
from types import ModuleType

import pytest

from pipekit import Pipeline, PipelineError, available
from pipekit.stages import derive

SHAPES = """
from dataclasses import dataclass
from fractions import Fraction

@dataclass
class Box:
    content: object
    size: object = 1

class Empty(Exception):
    pass

class mean:
    pass

def sum(values):
    return "mine"

def same(value):
    return value
"""


@pytest.fixture
def shapes(monkeypatch):
    module = ModuleType("shapes")
    monkeypatch.setitem(sys.modules, "shapes", module)
    exec(SHAPES, vars(module))
    return module


@pytest.mark.parametrize(
    ("text", "value", "result"),
    [
        ("sorted", [2, -3], [-3, 2]),
        ("sorted(key=abs, reverse=True)", [2, -3], [-3, 2]),
        ("sum", [1, 2], 3),
        ("min", [1, 2], 1),
        ("max(key=len)", ["b", "aa"], "aa"),
        ("max(default=0)", [], 0),
        ("each(abs | round(1))", [-1.26], [1.3]),
        ("set", [1, 1], {1}),
        ("tuple", [1], (1,)),
        ("derive(b=pipekit.sorted(a))", {"a": [2, 1]}, {"a": [2, 1], "b": [1, 2]}),
    ],
)
def test_pythons_functions_are_stages_that_read_back(text, value, result):
    pipeline = Pipeline.parse(text)
    assert pipeline(value) == result
    assert str(pipeline) == text


def test_what_python_has_built_reads_back_equal(shapes):
    stages = [sorted, sum, shapes.same, shapes.Box, derive(a=max, b=shapes.Box)]
    for pipeline in (Pipeline(stages), Pipeline([shapes.sum, sum])):
        assert Pipeline.parse(str(pipeline), use=shapes) == pipeline


def test_pythons_function_from_use_reads_back_without_the_built_ins():
    assert Pipeline.parse("pipekit.max", use={"max": max}, builtins=False) == Pipeline([max])
    with pytest.raises(PipelineError, match="nothing named"):
        Pipeline.parse("pipekit.min", use={"max": max}, builtins=False)


@pytest.mark.parametrize("header", ["# pipekit 1", "# pipekit 2"])
def test_within_an_expression_the_names_are_fields(header, shapes):
    text = f"{header}\nderive(a=truncate(set, max), b=min, c=Box, d=same(Box))"
    record = {"set": "abc", "max": 2, "min": 0, "Box": 7}
    assert Pipeline.parse(text, use=shapes)(record) == record | {"a": "ab", "b": 0, "c": 7, "d": 7}
    with pytest.raises(PipelineError, match=r"write pipekit.sorted"):
        Pipeline.parse(f"{header}\nderive(a=sorted(b))")


def test_in_version_1_a_new_built_ins_name_is_still_the_users(shapes):
    pipeline = Pipeline.parse("# pipekit 1\nsum", use=shapes)
    assert pipeline([1]) == "mine"
    assert pipeline.names == ["shapes.sum"]
    with pytest.raises(PipelineError, match=r"nothing named 'sum'(?s:.*)use="):
        Pipeline.parse("# pipekit 1\nsum")


def test_a_modules_own_classes_can_be_named(shapes):
    assert Pipeline.parse("Box(size=2)", use=shapes)("a") == shapes.Box("a", 2)
    boxed = Pipeline.parse("derive(box=Box(a, b))", use=shapes)({"a": None, "b": 2})
    assert boxed["box"] == shapes.Box(None, 2)
    assert Pipeline.parse("retry(same, errors=Empty)", use=shapes)(1) == 1
    assert available(shapes, builtins=False).keys() == {"Box", "mean", "sum", "same"}
    with pytest.raises(PipelineError, match="nothing named 'Fraction'"):
        Pipeline.parse("Fraction", use=shapes)


def test_a_class_never_hides_a_function_of_expressions(shapes):
    pipeline = Pipeline.parse("aggregate(m=mean(a))", use=shapes)
    assert pipeline.run([{"a": 1}, {"a": 3}]).items == [{"m": 2}]


def test_a_saved_stage_of_the_users_points_to_use_though_a_built_in_is_near():
    with open("saved.pipe", "w") as file:
        file.write("# pipekit 2\nstrip_tags\n")
    with pytest.raises(PipelineError, match="yours come from use="):
        Pipeline.load("saved.pipe")


def test_a_short_secret_is_hidden_only_as_a_whole_word():
    with pytest.raises(PipelineError) as caught:
        Pipeline.parse('strip | rename(password="p") | uppercas')
    assert 'strip | rename(password="*") | uppercas' in str(caught.value)
