"""Optional fields, patterns, rules, and a first look."""

import json
from datetime import date
from pathlib import Path

import pytest

from pipekit import DataError, Pipeline, PipelineError, StageError, stage
from pipekit.stages import drop
from pipekit.stages.groups import describe as describing
from tests.tables.test_tables import PATHS, taking


def parse(text):
    return Pipeline.parse(text, trusted=True)


def test_optional_fields():
    p = parse('derive(b=row.get("Brand"), c=row.get("who", {}).get("city", "?"), d=coalesce(b, c))')
    assert p({"brand": "", "who": {"city": "Oslo"}})["d"] == "Oslo"
    assert p({}) == {"b": None, "c": "?", "d": "?"}


SPARSE = [{"a": 1}] * 1_500 + [{"a": 2, "email": "x"}]


@pytest.mark.parametrize("text", ["drop({})", "parallel(drop({}), 2)", "when(a > 0, drop({}))"])
def test_drop_minds_only_a_name_that_no_record_has(text, capsys):
    good, typo = (parse(text.format(name)) for name in ('"email"', '"emial"'))
    expected = [{"a": one["a"]} for one in SPARSE]
    assert good.run(SPARSE).items == list(good.stream(SPARSE)) == expected
    assert (good | parse('write_jsonl("good")')).run(SPARSE).written == len(SPARSE)
    got = []
    for sink in (
        parse("write_jsonl"),
        parse('write_csv("o")'),
        stage(lambda items: got.extend(items), kind="sink"),
    ):
        with pytest.raises(StageError, match="no field 'emial' in any record"):
            (typo | sink).run(SPARSE[::-1])
    with pytest.raises(StageError, match="emial"):
        next(typo.stream(SPARSE[::-1]))
    assert (capsys.readouterr().out, got, Path("o").exists()) == ("", [], False)


def test_drop_goes_by_all_headers_and_fails_at_once_under_one():
    Path("a.csv").write_text("a\n1\n")
    Path("b.csv").write_text("a,email\n")
    assert parse('read_csv("*.csv") | drop("email")').run().items == [{"a": "1"}]
    with pytest.raises(StageError, match="record 1"):
        parse('read_csv("a.csv") | drop("email")').run()
    with pytest.raises(DataError):
        drop("email")({"a": 1})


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


@pytest.mark.parametrize(
    ("cells", "kind", "low", "high"),
    [
        (["9", "10", ""], "int", 9, 10),
        (["1.299", "4,70"], "float", 4.7, 1299),
        (["1,500", "2,500"], "str", "1,500", "2,500"),
        (["007", "12"], "str", None, None),
        (["3", "none"], "str", None, None),
        (["3", "n/a"], "int", 3, 3),
        (["03.04.2024", "14.03.2024"], "date", date(2024, 3, 14), date(2024, 4, 3)),
        (["Yes", "no"], "bool", None, None),
        ([1, 2.5, None], "float", 1, 2.5),
        ([[1], []], "list", None, None),
        ([None, " "], None, None, None),
    ],
)
def test_describe_tells_what_a_field_would_convert_to(cells, kind, low, high):
    [found] = parse("describe").stream([{"x": cell} for cell in cells])
    assert (found["type"], found["min"], found["max"]) == (kind, low, high)


def test_describe_estimates_what_is_too_much_to_count(monkeypatch):
    monkeypatch.setattr(describing, "MOST_COUNTED", 6_000)
    ids, cities = parse("describe").stream(
        {"id": n, "city": "ab"[n % 3 > 0]} for n in range(30_000)
    )
    assert (str(ids["distinct"])[0], ids["min"], ids["max"]) == ("~", 0, 29_999)
    assert ids["distinct"] == pytest.approx(30_000, rel=0.07)
    assert set(ids["values"]) <= set("▇█")
    assert (str(cities["distinct"]), cities["values"]) == ("2", "b (20,000), a (10,000)")


def test_a_field_of_a_record_that_was_filtered_out_does_not_count_for_drop():
    with pytest.raises(StageError, match="no field 'email'"):
        parse('where(k == 2) | drop("email")').run([{"k": 1, "email": "x"}, {"k": 2, "mail": "y"}])


def test_a_wrong_drop_fails_with_no_record_too():
    Path("a.csv").write_text("a,email\n")
    with pytest.raises(StageError, match="emial"):
        parse('read_csv("a.csv") | drop("emial")').run()


def test_words_are_counted_alike_in_lists_and_one_by_one():
    lines = ["b caf\u00e9 a", "", "cafe\u0301 a"] * 40
    counts = Pipeline.parse('words | aggregate(by={"word": row}, n=count())')
    report = counts.run(lines, stats=True)
    assert report.items == counts.run(iter(lines)).items
    assert [tuple(one.values()) for one in report.items] == [("b", 40), ("café", 80), ("a", 80)]
    assert [(one.items_out, one.dropped) for one in report.stages[-2:]] == [(200, 40), (3, 0)]
