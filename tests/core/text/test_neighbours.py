"""Text cannot put a stage that returns `str` right before one that takes a `list`."""

import pytest

from pipekit import Pipeline, PipelineError, stage
from pipekit.stages import lowercase


def first(words: "list[str]") -> str:
    return words[0]


def either(words: list[str] | str) -> str:
    return words[0]


@stage(kind="stream")
def all_of(items: list):
    yield from items


USE = {"first": first, "either": either, "all_of": all_of, "built": lowercase | first}


@pytest.mark.parametrize(
    "names",
    [
        ["lowercase | first"],
        ["lowercase", "first"],
        ["each(lowercase | first)"],
        [{"truncate": 3}, "first"],
        [{"each": ["lowercase", "first"]}],
        ["built | first"],
    ],
)
def test_the_pair_is_refused_wherever_text_makes_it(names):
    with pytest.raises(PipelineError, match=r"returns str, but first takes a list(?s:.*)str.split"):
        Pipeline.from_names(names, use=USE)


@pytest.mark.parametrize(
    ("text", "results"),
    [
        ("lowercase | str.split | first", ["ab"]),
        ("lowercase | either", ["a"]),
        ("lowercase | all_of", ["ab c"]),
        ("built", ["a"]),
        ("# pipekit 1\nlowercase\nfirst", ["a"]),
    ],
)
def test_nothing_else_is_refused(text, results):
    assert list(Pipeline.parse(text, use=USE).stream(["AB C"])) == results
