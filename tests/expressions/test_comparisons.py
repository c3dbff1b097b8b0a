"""Comparisons that would quietly miss in Python are refused."""

import pytest

from pipekit import Pipeline, StageError


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


@pytest.mark.parametrize("test", ["is None", "is not None"])
def test_is_none_on_blank_text_is_an_error(test):
    with pytest.raises(StageError, match=r"is_blank\(x\).*x [=!]= None"):
        run(f"where(x {test})", "")
    assert len(run(f"where(x {test})", "a", None)) == 1
    assert len(run("where(is_blank(x))", "", " ", None, 0, "a")) == 3
    assert run("where(x == None)", "", None) == [{"x": None}]


@pytest.mark.parametrize(
    ("test", "value", "hint"),
    [
        ('x == ["a", "b"]', "a", 'x in ["a", "b"]'),
        ('x != "b"', ["a"], '"b" not in x'),
        ('x <= "2024-03-31"', "2024-03-31 09:00", "x[:10]"),
    ],
)
def test_a_comparison_that_would_quietly_miss_is_refused(test, value, hint):
    with pytest.raises(StageError) as caught:
        run(f"where({test})", value)
    assert f"write {hint}" in str(caught.value)
    assert run(f"where({hint})".replace("]", '] <= "2024-03-31"' if ":" in hint else "]"), value)
