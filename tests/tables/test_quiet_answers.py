"""Everyday expressions and keys that would be wrong without a word, if they were Python's."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import DataError, Pipeline, PipelineError, StageError, stage
from pipekit.io import read_jsonl, write_csv, write_jsonl
from pipekit.stages import lookup, remove_accents, remove_spaces, to_datetime
from tests.tables.test_tables import PATHS, taking


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


def value(text, **fields):
    return Pipeline.parse(f"derive(result={text})")(fields)["result"]


ORDERS = ['sort("x")', 'sort("x") | take(1)', "aggregate(m=min(x))", "aggregate(m=max(x))"]


@pytest.mark.parametrize("stages", [*ORDERS, "where(x >= {later!r})"])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("9/30/2024", "10/1/2024"),
        ("November 2017", "April 2018"),
        ("31.01.2024", "01.02.2024"),
        ("12/31/23", "1/1/24"),
        ("2024-9", "2024-10"),
        ("2024-01-01T10:00+02:00", "2024-01-01T09:00Z"),
    ],
)
def test_dates_are_not_ordered_as_text(stages, earlier, later):
    with pytest.raises(StageError, match="ordered as text"):
        run(stages.format(later=later), earlier, later)


@pytest.mark.parametrize("stages", ORDERS)
@pytest.mark.parametrize(
    "texts",
    [["03/12/2024", "04/01/2024", "04/20/2024"], ["2023-12-31", "2024-01-01 09:00", "2024-02-01"]],
)
def test_dates_may_be_ordered_as_text_where_that_is_their_order(stages, texts):
    [first, *_] = run(stages, *reversed(texts))
    assert list(first.values()) == [texts[-1 if "max" in stages else 0]]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("stages", ORDERS)
def test_a_late_date_of_another_form_is_noticed_in_a_table(path, stages):
    Path("a.csv").write_text("x,n\n" + "2024-01-31,1\n" * 500 + "31.12.2023,1\n" * 20)
    with taking(path), pytest.raises(StageError, match="ordered as text"):
        Pipeline.parse(f'read_csv("a.csv") | {stages}', trusted=True).run()


def test_count_of_a_condition_counts_where_it_holds():
    assert run("aggregate(n=count(x >= 500))", 500, 200, 200) == [{"n": 1}]
    assert run("aggregate(n=count(x))", True, False, None) == [{"n": 2}]


@pytest.mark.parametrize("test", ["is None", "is not None"])
def test_is_none_on_blank_text_is_an_error(test):
    with pytest.raises(StageError, match=r"is_blank\(x\).*x [=!]= None"):
        run(f"where(x {test})", "")
    assert len(run(f"where(x {test})", "a", None)) == 1
    assert len(run("where(is_blank(x))", "", " ", None, 0, "a")) == 3
    assert run("where(x == None)", "", None) == [{"x": None}]


def test_two_spellings_in_a_pipeline_are_two_fields():
    assert Pipeline.parse("derive(T=t + 273)")({"t": 1}) == {"t": 1, "T": 274}
    assert Pipeline.parse("derive(T=273) | derive(d=T - t)")({"t": 1})["d"] == 272
    assert Pipeline.parse("derive(t=t + 273)")({"T": 1}) == {"T": 274}
    assert Pipeline.parse('derive(t=t * 2) | select("T")')({"T": 1}) == {"T": 2}
    Path("a.csv").write_text("t\n" + "1\n" * 20)
    for stages in ("derive(T=273)", 'parallel(derive(T=273), 2, "threads")'):
        p = Pipeline.parse(f'read_csv("a.csv") | convert(t=int) | {stages}', trusted=True)
        assert p.run().items == [{"t": 1, "T": 273}] * 20


def test_row_beside_a_field_of_that_name_is_an_error():
    with pytest.raises(StageError, match=r'row\["row"\]'):
        Pipeline.parse('where(row == "A")').run([{"row": "A"}])
    assert value('"seat" in row and row["row"]', row="A", seat=1) == "A"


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


@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool))
def test_every_type_divides_alike(a, b):
    for kind in (float, Decimal):
        assert value("[a // b, a % b]", a=kind(a) / 2, b=b) == [a / 2 // b, a / 2 % b]


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("round(x)", 2.5, 2),
        ("round_half_up(x)", 2.5, 3),
        ("round_half_up(x)", -2.5, -3),
        ("round_half_up(x, 2)", 2.675, 2.68),
        ("round_half_up(x, 2)", Decimal("1.005"), Decimal("1.01")),
        ("round_half_up(x, -1)", 25, 30),
        ("round_half_up(x, 2)", None, None),
        ('x + " " + x', "a", "a a"),
        ('x + " " + x', None, None),
        ("coalesce(x, 0)", " ", 0),
        ("str(x)", timedelta(days=4), "P4D"),
    ],
)
def test_functions(text, x, expected):
    assert repr(value(text, x=x)) == repr(expected)


@pytest.mark.parametrize(("text", "x"), [("x + x", "1"), ('"n" + x', 1)])
def test_plus_joins_only_text_with_a_literal(text, x):
    with pytest.raises(DataError):
        value(text, x=x)


def test_a_zones_name_is_kept_and_a_year_is_needed():
    read = to_datetime(format="%Y-%m-%d %H:%M %Z")
    assert read("2024-01-31 09:30 UTC") == datetime(2024, 1, 31, 9, 30, tzinfo=UTC)
    with pytest.raises(PipelineError, match="no year"):
        to_datetime(format="%d %b")


def test_accents_and_spaces():
    assert remove_accents("a ≠ b, Łódź") == "a ≠ b, Lodz"
    assert remove_spaces("a\u200b b") == "ab"


def test_a_difference_of_dates_has_one_spelling(capsys):
    for sink in (write_csv, write_jsonl):
        sink().run([{"wait": timedelta(days=4)}])
    assert capsys.readouterr().out == 'wait\nP4D\n{"wait":"P4D"}\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1" * 5_000, "4,300 digits"),
        (r'"\ud83d"', "surrogate"),
        (r'"\ude00 and more"', "surrogate"),
    ],
    ids=["long", "high", "low"],
)
def test_json_errors_give_the_real_cause(text, cause):
    Path("a.jsonl").write_text(f'{{"a": {text}}}\n')
    with pytest.raises(StageError, match=cause):
        read_jsonl("a.jsonl").run()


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


@pytest.mark.parametrize("around", ["{}", "parallel({}, 2)"])
def test_a_misspelt_require_empties_no_file(around):
    def write(name, records):
        text = around.format(f'require("{name}")') + ' | write_jsonl("out")'
        return Pipeline.parse(text, trusted=True).run(records).written

    records = [{"id": 1, "brand": "A", "line1": "x"}, {"id": 2}] * 40
    assert write("brand", records) == 40
    with pytest.raises(StageError, match="(?s)no field 'brnad' in any record.*did you mean brand"):
        write("brnad", records)
    assert Path("out").read_text().count("\n") == 40
    assert write("brnad", [*records, {"brnad": 1}]) == 1
    with pytest.raises(StageError, match="no field 'b_rand'"):
        write("b_rand", records[::-1])
    assert [write(name, records) for name in ("error", "line2", "brands", "ip")] == [0] * 4


@pytest.mark.parametrize("stages", [*ORDERS, "where(x >= {early!r})"])
@pytest.mark.parametrize(("early", "late"), [("9:30", "10:15"), ("11:00 AM", "01:00 PM")])
def test_times_of_day_are_not_ordered_as_text(stages, early, late):
    with pytest.raises(StageError, match="clock of 24 hours") as caught:
        run(stages.format(early=early), late, early)
    hint = re.search("write (.*); if", str(caught.value))[1]
    assert value(hint, x=early) < value(hint, x=late)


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


@pytest.mark.parametrize(
    ("condition", "kept"),
    [('x.find("@")', ["@a", "a@"]), ('len(x) > 1 and not x.find("@")', ["ab"])],
)
def test_a_position_is_no_condition(condition, kept):
    with pytest.raises(PipelineError, match="gives a position") as caught:
        run(f"where({condition})")
    fixed = condition.replace('x.find("@")', re.search("write (.*) for any", str(caught.value))[1])
    assert run(f"where({fixed})", "@a", "a@", "ab") == [{"x": one} for one in kept]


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
