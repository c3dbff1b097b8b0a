"""Extracting fields from text by a pattern."""

import json
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError
from tests.paths import PATHS, taking


def parse(text):
    return Pipeline.parse(text, trusted=True)


@pytest.mark.parametrize("path", ["records", *PATHS])
def test_extract_and_expect_feed_the_rejects(path):
    Path("a.csv").write_text("n,code\n" + "1,A-7\n" * 40 + "2,\n3,none\n-4,B-1\n")
    p = parse(
        'read_csv("a.csv") | extract("(?P<kind>[A-Z])-(?P<size>.)", "code")'
        ' | expect(int(n) > 0, "too few")'
    )
    with taking(path):
        found = p.run(rejects="bad").items
    assert found[-2:] == [
        {"n": "1", "code": "A-7", "kind": "A", "size": "7"},
        {"n": "2", "code": "", "kind": None, "size": None},
    ]
    [unmatched, rule] = map(json.loads, Path("bad").read_text().splitlines())
    assert ("does not match" in unmatched["error"], rule["error"], rule["position"]) == (
        True,
        "too few",
        "a.csv:44",
    )
    with pytest.raises(PipelineError, match="no named group"):
        parse('extract("(a)")')
