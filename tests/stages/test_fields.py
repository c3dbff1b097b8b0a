"""Naming fields: by their spelling, by patterns and by functions."""

from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from tests.paths import PATHS, taking


def parse(text):
    return Pipeline.parse(text, trusted=True)


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


def test_two_spellings_in_a_pipeline_are_two_fields():
    assert Pipeline.parse("derive(T=t + 273)")({"t": 1}) == {"t": 1, "T": 274}
    assert Pipeline.parse("derive(T=273) | derive(d=T - t)")({"t": 1})["d"] == 272
    assert Pipeline.parse("derive(t=t + 273)")({"T": 1}) == {"T": 274}
    assert Pipeline.parse('derive(t=t * 2) | select("T")')({"T": 1}) == {"T": 2}
    Path("a.csv").write_text("t\n" + "1\n" * 20)
    for stages in ("derive(T=273)", 'parallel(derive(T=273), 2, "threads")'):
        p = Pipeline.parse(f'read_csv("a.csv") | convert(t=int) | {stages}', trusted=True)
        assert p.run().items == [{"t": 1, "T": 273}] * 20


@pytest.mark.parametrize("path", ["records", *PATHS])
def test_patterns_and_renaming_all(path):
    Path("a.csv").write_text(
        "Land Name;1990;1991;a[1];b*\n" + "Peru;1.299;4,70;x;y\nChad;1,5;1;x;y\n" * 9
    )

    def first(text):
        with taking(path):
            return parse(f'read_csv("a.csv") | {text}').run().items[0]

    assert first('convert({"19*": float}) | select("*name", "19*")') == {
        "Land Name": "Peru",
        "1990": 1299,
        "1991": 4.7,
    }
    assert [*first('drop("1*", "a[*", "b*")')] == ["Land Name"]
    assert (
        first('rename(snake_case | truncate(4)) | convert({"19*": str, "1990": float})')["1990"]
        == 1299
    )
    for text in ('select("20*")', 'drop("20*")', 'convert({"20*": int})', 'melt("20*")'):
        with pytest.raises(StageError, match=r"no field matches '20\*'"):
            first(text)
    with pytest.raises(StageError, match="two fields would be named '1': '1990', '1991'"):
        first("rename(truncate(1))")


@pytest.mark.parametrize(
    "text", ["rename(snake_case)", 'rename(strip | replace("a", "b"))', 'rename({"a b": "c"})']
)
def test_rename_has_a_text_form(text):
    assert str(parse(text)) == text


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('sort("x", "desc")', "descending=True"),
        ('drop("x.password")', "flatten_fields first"),
        ('rename(y="x")', r'rename\(x="y"\)'),
        ("where(x == max(x))", "use it in aggregate"),
    ],
)
def test_a_likely_slip_gets_its_own_hint_and_not_that_of_fill(text, hint):
    with pytest.raises(StageError, match=hint) as caught:
        run(text, "a")
    assert "put fill(" not in str(caught.value)
