"""Two values count as the same key in every stage, or in none."""

from datetime import datetime
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, stage
from pipekit.stages import lookup
from tests.paths import PATHS, taking


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


@pytest.mark.parametrize("stages", ['unique("x")', 'aggregate(by="x", n=count())'])
def test_keys_mean_the_same_everywhere(stages):
    assert len(run(stages, "\u00e9", "e\u0301")) == len(run(stages, None, "", " ")) == 1
    assert len(run(stages, 1, "a")) == 2
    for values in [(1, "1"), ("1", "a", 1), (datetime(2024, 1, 1), "2024-01-01")]:
        with pytest.raises(StageError, match="equal keys would stay apart"):
            run(stages, *values)


def test_a_lookup_matches_composed_text_and_no_blank():
    source = stage(
        lambda: [{"x": "\u00e9", "n": 1}, {"x": "", "n": 2}, {"x": 7, "n": 3}], kind="source"
    )
    found = lookup(source, on="x").run([{"x": "e\u0301"}, {"x": None}, {"x": ""}]).items
    assert [one["n"] for one in found] == [1, None, None]
    with pytest.raises(StageError, match="'7'"):
        lookup(source, on="x").run([{"x": "7"}])


def test_a_sort_ties_composed_text():
    texts = ["\u00e9", "e\u0301", "\u00e9"]
    assert [one["x"] for one in run('sort("x")', *texts, "f")] == ["f", *texts]


@pytest.mark.parametrize("path", PATHS)
def test_unique_keeps_people_with_no_email_unless_they_repeat_in_full(path):
    Path("a.csv").write_text("name,email\n" + "Ann,\nBo, \nCy,c@x.no\nDi,c@x.no\n" * 50)
    with taking(path):
        found = Pipeline.parse(
            'read_csv("a.csv") | unique("email") | pluck("name")', trusted=True
        ).run()
    assert found.items == ["Ann", "Bo", "Cy"]
