"""Pipelines from lists and dicts, and the names that they may use."""

import json
import tomllib

import pytest
import toolz.curried

import pipekit
from pipekit import Pipeline, PipelineError


def shout(text, marks: int = 1):
    """Add exclamation marks.

    More about it.
    """
    return text + "!" * marks


USE = {"shout": shout, "add": lambda a, b: a + b, "clean": Pipeline([str.strip])}


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ({"truncate": {"n": 3}}, "truncate(n=3)"),
        ({"truncate": 3}, "truncate(3)"),
        ({"strip": None}, "strip"),
        ({"clean": {}}, "clean"),
        ({"replace": ["a", "b"]}, 'replace("a", "b")'),
        ({"select": ["a", "b"]}, 'select("a", "b")'),
        ({"each": ["strip", {"shout": 2}]}, "each(strip | shout(2))"),
        ({"each": {"pipeline": {"shout": 2}}}, "each(pipeline=shout(2))"),
        ({"when": ["len(row) > 2", "shout", None]}, "when(len(row) > 2, shout, None)"),
        ({"recover": ["int", ["ValueError"], "n/a"]}, 'recover(int, [ValueError], "n/a")'),
        ({"convert": {"a b": "int"}}, 'convert(**{"a b": int})'),
        ({"derive": {"t": "a * b", "k": "'x'", "n": 1}}, 'derive(t=a * b, k="x", n=1)'),
        ({"fill": {"a": "a * b"}}, 'fill(a="a * b")'),
        ({"fold": ["add", ""]}, 'fold(add, "")'),
    ],
)
def test_an_entry_means_what_its_text_means(entry, text):
    config = json.loads(json.dumps(["lowercase", entry]))
    assert Pipeline.from_names(config, use=USE) == Pipeline.parse(f"lowercase | {text}", use=USE)


def test_toml_and_curried_functions():
    config = tomllib.loads('stages = [{get = "a"}, "strip", {truncate = {n = 3}}]')["stages"]
    assert Pipeline.from_names(config, use=toolz.curried)({"a": " pipeline"}) == "pip"


def endless():
    entries = []
    entries.append({"each": entries})
    return entries


def exploding():
    entries = ["strip"]
    for _ in range(30):
        entries = [{"each": entries}] * 2
    return entries


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"truncate": {"n": 3}}, "come in a list"),
        ({"strip", "lowercase"}, "come in a list"),
        (None, "come in a list"),
        (["strip", {"truncate": None, "n": 3}], "entry 2: this dict has the keys"),
        ([["strip"]], "not a stage"),
        ([{"truncate": {"m": 3}}], "no setting 'm'"),
        ([{"truncate": "3"}], "whole number"),
        ([{"truncate": None}], "missing a required"),
        ([{"clean": 1}], "takes no settings"),
        ([{"strip | lowercase": {}}], "nothing named"),
        ([{"lookup": {True: "id"}}], "YAML reads on"),
        ([{"derive": {"day": "2024-10-11"}}], "names no field"),
        ([{"derive": {"zip": "10115"}}], "names no field"),
        ([{"read_csv": "a.csv"}], "not trusted"),
        ([{"lookup": [{"read_csv": "a.csv"}, "id"]}], "not trusted"),
        ([{"derive": {"a": 'env("HOME")'}}], "not trusted"),
        (endless(), "nested more than"),
        (exploding(), "more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_config_fails_when_it_is_built(config, message):
    with pytest.raises(PipelineError, match=message):
        Pipeline.from_names(config, use=USE)


@pytest.mark.parametrize("name", ["strip", "pipekit.strip", "len", "str.strip", {"truncate": 1}])
def test_without_builtins_only_the_given_names_count(name):
    assert Pipeline.from_names(["shout"], use=USE, builtins=False)("a") == "a!"
    with pytest.raises(PipelineError, match="nothing named"):
        Pipeline.from_names([name], use=USE, builtins=False)


def test_available_lists_what_text_may_use():
    own = pipekit.available(USE, builtins=False)
    assert list(own) == list(USE)
    kind, settings, summary = own["shout"]
    assert (kind, settings["marks"].default, summary) == ("map", 1, "Add exclamation marks.")
    every = pipekit.available({"strip": shout})
    assert every["strip"] == own["shout"]
    kinds = [every[name].kind for name in ("where", "read_csv", "when", "str.split", "len")]
    assert kinds == ["filter", "source", "flow", "map", "map"]
    assert list(pipekit.available(toolz.curried)["get"].settings) == ["ind", "default"]
