"""A key that misses only by its spelling is refused."""

import re
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, stage
from pipekit.stages import lookup
from tests.paths import PATHS, taking


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("verb", ["lookup", "join"])
@pytest.mark.parametrize("on", ['"id"', '["k", "id"]'])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("7.0", "7"),
        ("7", "7.00"),
        ("1067", "01067"),
        ("0", "00"),
        ("a ", "a"),
        ("OSLO", "Oslo"),
        (" us", "US"),
        ("-7.0", "-7"),
    ],
)
def test_a_key_that_misses_only_by_its_spelling_is_refused(path, verb, on, ours, theirs):
    Path("a.csv").write_text("k,id\n" + "x,5\n" * 3 + f"x,{ours}\n")
    Path("b.csv").write_text(f"id,n,{'k' if ',' in on else 'm'}\n5,1,x\n{theirs},2,x\n")

    def numbers(here="", there="", exact=False):
        source = " | ".join(filter(None, ['read_csv("b.csv")', there]))
        text = f'read_csv("a.csv")\n{here}\n{verb}({source}, on={on}, exact={exact})'
        with taking(path):
            found = Pipeline.parse(text, trusted=True).run()
        return [one["n"] for one in found.items if one["n"]]

    with pytest.raises(StageError, match="matches nothing, but the source has") as caught:
        numbers()
    hints = re.search(r"put (.*) before .* add (.*) to .*\n.* exact=True", str(caught.value))
    assert numbers(hints[1], hints[2]) == ["1", "1", "1", "2"]
    assert numbers(exact=True) == ["1", "1", "1"]


@pytest.mark.parametrize("theirs", [["A1", "01"], ["01", "011", "11"]])
def test_no_conversion_is_offered_that_would_fail_or_merge_keys(theirs):
    source = stage(lambda: [{"id": one, "n": 1} for one in theirs], kind="source")
    assert lookup(source, on="id").run([{"id": ""}]).items == [{"id": "", "n": None}]
    with pytest.raises(StageError, match="spell them alike first"):
        lookup(source, on="id").run([{"id": "1"}])
