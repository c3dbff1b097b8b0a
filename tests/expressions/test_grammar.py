"""Slips that Python would accept are refused when an expression is read."""

import re

import pytest

from pipekit import Pipeline, PipelineError


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


@pytest.mark.parametrize(
    ("test", "hint"),
    [
        ("x == 95 or 96", "x in [95, 96]"),
        ('x == "a" or "b"', 'x in ["a", "b"]'),
        ("x > 0 and x == -1 or -2 or 3", "x in [-1, -2, 3]"),
        ('x.strftime("%Y-%M")', "%m"),
        ('f"{x:%d %H:%m}"', "%M"),
        ('x.strftime("yyyy-mm")', 'one such as "%Y'),
        ('to_date(x, format="%d/%M/%Y")', "%m"),
        ('to_datetime(x, format="%Y-%M-%d %H:%M")', "%m"),
        ("x > date(2024, 3, 1)", 'date("2024-03-01")'),
        ("x != 1 and 2", "x not in [1, 2]"),
        ('x in ("Medium-Light")', '["Medium-Light"]'),
        ('(x not in ("ab"))', '["ab"]'),
    ],
)
def test_a_slip_that_python_would_take_is_refused(test, hint):
    with pytest.raises(PipelineError) as caught:
        Pipeline.parse(f"where({test})")
    assert f"write {hint}" in str(caught.value)


@pytest.mark.parametrize(
    "test",
    [
        '(x in "ab")',
        'x in ("a",)',
        'x == "a" or False',
        'x == "a" or param("all", False)',
        '(x != "a" and -1 or 1) == 1',
        'x == "a" and to_date("2024-01-01").strftime("%d %l:%M") != ""',
    ],
)
def test_what_only_looks_like_such_a_slip_is_read(test):
    assert run(f"where({test})", "a", "c") == [{"x": "a"}]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [('x.find("@")', ["@a", "a@"]), ('len(x) > 1 and not x.find("@")', ["ab"])],
)
def test_a_position_is_no_condition(condition, kept):
    with pytest.raises(PipelineError, match="gives a position") as caught:
        run(f"where({condition})")
    fixed = condition.replace('x.find("@")', re.search("write (.*) for any", str(caught.value))[1])
    assert run(f"where({fixed})", "@a", "a@", "ab") == [{"x": one} for one in kept]
