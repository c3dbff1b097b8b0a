"""Text is ordered as text, unless most of it is numerals or dates, whose order would differ."""

import re
from pathlib import Path

import pytest

from pipekit import DataError, Pipeline, StageError
from tests.paths import PATHS, taking

WORDS = ["Up", "Heat", "Alien"]


def in_a_file(stages, cells):
    Path("a.csv").write_text("id,x\n" + "".join(f"1,{cell}\n" for cell in cells))
    return Pipeline.parse(f'read_csv("a.csv") | {stages} | pluck("x")', trusted=True).run().items


def one_by_one(stages, cells):
    records = ({"id": "1", "x": cell} for cell in cells)
    return list(Pipeline.parse(f'{stages} | pluck("x")', trusted=True).stream(records))


@pytest.fixture(params=[*PATHS, "records"])
def run(request):
    if request.param == "records":
        yield one_by_one
    else:
        with taking(request.param):
            yield in_a_file


@pytest.mark.parametrize("times", [1, 400])
def test_a_few_numerals_among_words_are_text(run, times):
    cells = ["300", "2012"] * times + WORDS * times
    assert run('sort("x")', cells) == sorted(cells)
    assert run('sort("x", in_memory=100)', cells) == sorted(cells)
    assert run('sort("x") | take(1)', cells) == ["2012"]
    assert run("aggregate(x=min(x))", cells) == ["2012"]
    assert run('parallel(aggregate(x=min(x)), 2, "threads")', cells) == ["2012"]


@pytest.mark.parametrize(
    "stages", ['sort("x")', "aggregate(x=min(x))", 'parallel(aggregate(x=min(x)), 2, "threads")']
)
def test_a_few_words_among_numerals_are_refused(run, stages):
    with pytest.raises(StageError, match=r"convert\(x=float\)"):
        run(stages, WORDS * 400 + ["300", "2012"] * 601)


@pytest.mark.parametrize(
    "stages",
    [
        "aggregate(x=max(x))",
        'parallel(aggregate(x=max(x)), 2, "threads")',
        'sort("x", descending=True) | take(1)',
        'per_group("id", sort("x", descending=True) | take(1))',
    ],
)
@pytest.mark.parametrize(
    ("cells", "greatest"),
    [
        (["5", "NA", "7"], "7.0"),
        (["9%", "NA", "12%"], "0.12"),
        (["NA"] * 500 + ["5", "7"], "7.0"),
        (["2024-01-31", "null", "2023-05-01"], "2024-01-31"),
    ],
)
def test_a_missing_mark_is_not_the_greatest(run, stages, cells, greatest):
    with pytest.raises(StageError, match="ordered as text") as caught:
        run(stages, cells)
    hint = re.search(r"put (convert\(.*?\)) first", str(caught.value))[1]
    assert list(map(str, run(f"{hint} | {stages}", cells))) == [greatest]


def test_the_hint_for_grouped_digits_reads_them():
    cells = ['"1,057"', "999"]
    with pytest.raises(StageError, match=r"put convert\(x=int\) first"):
        in_a_file('sort("x")', cells)
    assert in_a_file('convert(x=int) | sort("x")', cells) == [999, 1057]


def test_the_hint_quotes_a_field_that_is_named_by_a_reserved_word():
    records = [{"class": "9"}, {"class": "10"}]
    with pytest.raises(StageError, match=r"row\['class'\]") as caught:
        Pipeline.parse('sort("class")').run(records)
    hint = re.search(r"put (.*) first", str(caught.value))[1]
    assert Pipeline.parse(f'{hint} | sort("class") | pluck("class")').run(records).items == [9, 10]


def test_no_other_word_is_the_extreme_of_numerals(run):
    for stages, word in [("aggregate(x=max(x))", "unknown"), ("aggregate(x=min(x))", "-")]:
        with pytest.raises(StageError, match=r"convert\(x=float\)"):
            run(stages, ["5", word, "7"])


def test_a_mark_that_changes_no_result_is_left_alone(run):
    assert run('sort("x")', ["5", "NA", "7"]) == ["5", "7", "NA"]
    assert run("aggregate(x=min(x))", ["5", "NA", "7"]) == ["5"]
    assert run("aggregate(x=max(x))", ["DE", "NA", "FR"]) == ["NA"]


@pytest.mark.parametrize("text", ["max(a, b)", "max(b, a)", "max([a, b])", 'b > "5"', "a < b"])
def test_a_missing_mark_is_not_greater_than_a_numeral_in_an_expression(text):
    with pytest.raises(DataError, match="ordered as text"):
        Pipeline.parse(f"derive(x={text})")({"a": "5", "b": "NA"})


@pytest.mark.parametrize("times", [3, 900])
@pytest.mark.parametrize(
    "stages", ['sort("x")', "aggregate(x=min(x))", 'parallel(aggregate(x=min(x)), 2, "threads")']
)
def test_a_repeated_placeholder_does_not_outvote_the_numerals(run, stages, times):
    numerals = ["9", "10", "100"]
    for cells in (numerals + ["none"] * times, ["-"] * times + numerals):
        with pytest.raises(StageError, match=r"convert\(x=float\)"):
            run(stages, cells)


def test_many_numerals_among_more_words_are_text(run):
    cells = [str(n) for n in range(300)] + [f"title {n}" for n in range(400)]
    assert run('sort("x")', cells) == sorted(cells)


def test_dates_of_one_form_do_not_hide_a_later_one_of_another(run):
    cells = [f"2024-10-{day:02}" for day in range(1, 29)] * 50
    assert run("aggregate(x=max(x))", cells) == ["2024-10-28"]
    with pytest.raises(StageError, match="ordered as text"):
        run("aggregate(x=max(x))", [*cells, "2024-9-1"])


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("form", ["{}", 'parallel({}, 2, "threads")'])
@pytest.mark.parametrize("sizes", [["38", "40", "42"], ["2024-01-01", "2024-01-02"]])
def test_a_word_is_compared_only_with_the_numerals_of_its_group(path, form, sizes):
    stages = form.format('aggregate(by="k", x=max(x))')
    pipeline = Pipeline.parse(f'read_csv("a.csv") | {stages} | pluck("x")', trusted=True)
    numerals = "".join(f"a,{size}\n" for size in sizes) * 400
    with taking(path):
        Path("a.csv").write_text(f"k,x\n{numerals}b,XL\n")
        assert pipeline.run().items == [sizes[-1], "XL"]
        for rows in (f"{numerals}a,XL\n", f"a,XL\n{numerals}"):
            Path("a.csv").write_text(f"k,x\n{rows}")
            with pytest.raises(StageError, match="ordered as text"):
                pipeline.run()


# Dates and times of day

ORDERS = ['sort("x")', 'sort("x") | take(1)', "aggregate(m=min(x))", "aggregate(m=max(x))"]


def on_values(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


def value(text, **fields):
    return Pipeline.parse(f"derive(result={text})")(fields)["result"]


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
        on_values(stages.format(later=later), earlier, later)


@pytest.mark.parametrize("stages", ORDERS)
@pytest.mark.parametrize(
    "texts",
    [["03/12/2024", "04/01/2024", "04/20/2024"], ["2023-12-31", "2024-01-01 09:00", "2024-02-01"]],
)
def test_dates_may_be_ordered_as_text_where_that_is_their_order(stages, texts):
    [first, *_] = on_values(stages, *reversed(texts))
    assert list(first.values()) == [texts[-1 if "max" in stages else 0]]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("stages", ORDERS)
def test_a_late_date_of_another_form_is_noticed_in_a_table(path, stages):
    Path("a.csv").write_text("x,n\n" + "2024-01-31,1\n" * 500 + "31.12.2023,1\n" * 20)
    with taking(path), pytest.raises(StageError, match="ordered as text"):
        Pipeline.parse(f'read_csv("a.csv") | {stages}', trusted=True).run()


@pytest.mark.parametrize("stages", [*ORDERS, "where(x >= {early!r})"])
@pytest.mark.parametrize(("early", "late"), [("9:30", "10:15"), ("11:00 AM", "01:00 PM")])
def test_times_of_day_are_not_ordered_as_text(stages, early, late):
    with pytest.raises(StageError, match="clock of 24 hours") as caught:
        on_values(stages.format(early=early), late, early)
    hint = re.search("write (.*); if", str(caught.value))[1]
    assert value(hint, x=early) < value(hint, x=late)


# Lists and tuples


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize(
    "stages",
    ['sort("x")', 'sort("x", in_memory=2)', 'sort("x") | take(1)', 'per_group("id", sort("x"))'],
)
def test_numerals_in_lists_are_refused_too(stages, kind):
    cells = [kind(cell) for cell in (["1", "9"], ["2", "3"], ["1", "10"], ["1"])]
    with pytest.raises(StageError, match=r"x\[1\] is the text .* ordered as text") as caught:
        Pipeline.parse(stages).run([{"id": "1", "x": cell} for cell in cells])
    hint = re.search(r"as in (.*);", str(caught.value))[1]
    assert one_by_one(f"{hint} | {stages}", cells)[0] == [1]


@pytest.mark.parametrize(
    "cells", [[["b", "10"], ["a", "9"]], [["2"], ["1"]], [[word] for word in ["9", "10", *WORDS]]]
)
def test_lists_whose_order_is_not_in_doubt_are_sorted(cells):
    assert one_by_one('sort("x")', cells) == sorted(cells)
