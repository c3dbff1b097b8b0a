"""A column is read in the one spelling that its cells allow, on every path."""

import json
import re
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import Pipeline, StageError
from pipekit.io.csv import pieces as csv_pieces
from pipekit.stages import convert, to_float
from tests.paths import PATHS, taking
from tests.processes import pipekit


def save(cells, separator=";", name="a.csv"):
    rows = (f'{n}{separator}"{cell}"\n' for n, cell in enumerate(cells))
    Path(name).write_text(f"id{separator}x\n" + "".join(rows))


def run(text, **options):
    use = {"same": lambda item: item}
    return Pipeline.parse(text, trusted=True, use=use).run(**options).items


def column(cells, how="float", separator=";", **options):
    save(cells, separator)
    return run(f'read_csv("a.csv") | convert(x={how}) | pluck("x")', **options)


@pytest.mark.parametrize(
    ("cells", "how", "expected"),
    [
        (["1.299", "1.250,50", "3"], "float", [1299, 1250.5, 3]),
        (["12,-", "1.299,- €"], "float", [12, 1299]),
        (["1,500", "4,70"], "float", [1.5, 4.7]),
        (["1,500", "1,250.50"], "float", [1500, 1250.5]),
        (["1.299", "2.5"], "float", [1.299, 2.5]),
        (["1.000", "1.000.000"], "int", [1000, 1000000]),
        (["$1,500", "($12.00)", "7"], "float", [1500, -12, 7]),
        (["1,500", "N/A", "4,70"], 'to_float(missing=["N/A"])', [1.5, None, 4.7]),
        (["1,500", "-9.9", "4,70"], 'to_float(missing=["-9.9"])', [1.5, None, 4.7]),
        (["1,500%", "12,5 %"], "to_float(percent=True)", [0.015, 0.125]),
        (["1,500", "4,700.5"], 'to_float(thousands=",")', [1500, 4700.5]),
        (["4,125", "4,70"], '[replace(",", "."), float]', [4.125, 4.7]),
        (["03/04/2024", "14/04/2024"], "date", [date(2024, 4, 3), date(2024, 4, 14)]),
        (["03/04/2024", "04/14/2024"], "[strip, date]", [date(2024, 3, 4), date(2024, 4, 14)]),
        (["3/1/22", "5/17/22"], "date", [date(2022, 3, 1), date(2022, 5, 17)]),
        (["1/1/22"] * 1000 + ["1/13/22"], "date", [date(2022, 1, 1)] * 1000 + [date(2022, 1, 13)]),
        (["04.04.2024"], "date", [date(2024, 4, 4)]),
    ],
)
def test_the_cells_decide(cells, how, expected):
    assert column(cells, how) == expected


@pytest.mark.parametrize(
    ("cells", "how", "message"),
    [
        (["1.299", "2.450", "3"], "float", "'1.299', which has two readings"),
        (["1,500"], "float", 'thousands=","'),
        (["03/04/2024"], "date", "format="),
        (["1/1/22", "3/4/22"], "date", "record 1 (?s:.*)format="),
        (["24/01/13"], "date", "format="),
        (["9/24/06", "2/23/37"], "date", 'record 2 (?s:.*)format="%m/%d/%y"'),
        (["3.20", "4,70"], "float", "record 2 .*\n.*'4,70'"),
        (["$3", "€4"], "float", "record 1 "),
        (["14/04/2024", "04/14/2024"], "date", "record 1 "),
        (["4,70"] * 1_000 + ["3.20"], "float", "record 1001 .*\n.*which has a decimal comma"),
        (["4.70"] * 1_000 + ["3,20"], "float", "record 1001 "),
        (["$4.70"] * 1_000 + ["€3.20"], "float", "record 1001 "),
        (["14/04/2024"] * 1_000 + ["04/14/2024"], "date", "record 1001 .*\n.*the day first"),
    ],
)
def test_what_the_cells_leave_open_or_contradict_is_refused(cells, how, message):
    with pytest.raises(StageError, match=message):
        column(cells, how)


def test_a_point_is_decimal_in_a_comma_separated_file_unless_a_cell_disproves_it():
    assert column(["1.299", "2.450"], separator=",") == [1.299, 2.45]
    assert column(["1.299"] * 1_500 + ["1.250,5"], separator=",")[0] == 1299


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("first", ["7", "", "1.299"])
@pytest.mark.parametrize(
    "stages",
    [
        "read_csv('a.csv') | convert(x=float)",
        "read_csv('a.csv') | parallel(convert(x=float), 2, 'threads')",
        "read_csv('a.csv') | convert(x=float) | take(9999)",
    ],
)
def test_a_file_is_read_further_while_it_is_undecided(path, first, stages, capsys):
    save([first] * 2_000 + ["1.299", "4,70", "2.000"])
    with taking(path):
        assert [one["x"] for one in run(stages)][-3:] == [1299, 4.7, 2000]
    assert capsys.readouterr().err == "note: a.csv: x is read with a decimal comma\n"


@pytest.mark.parametrize("first", ["7", "1.299"])
@pytest.mark.parametrize(
    "stages",
    [
        "read_csv('a.csv') | parallel(convert(x=float), 2)",
        "parallel(read_csv('a.csv') | convert(x=float), 2)",
        "parallel(read_csv('a.csv') | where(id != ''), 2) | convert(x=float)",
    ],
)
def test_workers_inherit_the_choice(monkeypatch, first, stages):
    monkeypatch.setattr(csv_pieces, "LEAST_BYTES", 0)
    save([first] * 9_000 + ["1.299", *["5"] * 5_000, "4,70"])
    assert {one["x"] for one in run(stages)[9_000:]} == {1299, 5, 4.7}


@pytest.mark.parametrize(
    "stages",
    [
        'where(id == "0") | convert(x=float) | pluck("x")',
        'rename(x="y") | strip_fields | fill(y="0") | select("y") | convert(Y=float) | pluck("y")',
        'sort("id") | unique("id") | number_rows("n") | convert(x=float) | pluck("x")',
        'derive(y=x) | derive(z=to_float(y)) | pluck("z")',
        'when(id != "", convert(x=float)) | pluck("x")',
        'pluck("x") | strip | to_float',
    ],
)
def test_the_spelling_follows_a_column_through_stages(stages):
    save(["1.299", "1.250,50"])
    assert run(f'read_csv("a.csv") | {stages}')[0] == 1299


@pytest.mark.parametrize("stages", ["same", "derive(x=x.lower())"])
def test_in_a_run_a_value_with_no_column_must_be_plain(stages):
    save(["1.299", "1.250,50"])
    with pytest.raises(StageError, match='thousands="."'):
        run(f'read_csv("a.csv") | {stages} | convert(x=float)')


def test_a_list_is_sampled_and_an_iterator_is_not():
    texts = ["1.299", "1.250,50"]
    assert list(to_float().stream(texts)) == to_float().run(texts).items == [1299, 1250.5]
    with pytest.raises(StageError, match="record 2"):
        list(convert(x=float).stream({"x": text} for text in texts))


def test_each_file_of_a_glob_has_its_own_spelling_unless_a_sort_mixes_them():
    save(["1,500", "4,70"], name="a.csv")
    save(["1,500", "4.70"], name="b.csv")
    assert run('read_csv("*.csv") | convert(x=float) | pluck("x")') == [1.5, 4.7, 1500, 4.7]
    with pytest.raises(StageError, match="1,500"):
        run('read_csv("*.csv") | sort("id") | convert(x=float)')


def test_a_pipe_is_sampled():
    done = pipekit(
        "run", 'read_csv | convert(x=float) | pluck("x")', stdin="id;x\n1;1.299\n2;4,70\n"
    )
    assert done.stdout.split() == ["1299.0", "4.7"]


def test_a_replay_inherits_the_choice():
    Path("a.csv").write_text("n;x;day\nbad;1.299;03/04/2024\n1;4,70;14/04/2024\n2;1;14/04/2024\n")
    stages = "convert(n=int) | convert(x=float, day=date)"
    run(f'read_csv("a.csv") | {stages}', rejects="bad.jsonl")
    Path("bad.jsonl").write_text(Path("bad.jsonl").read_text().replace('"bad"', '"0"'))
    expected = {"n": 0, "x": 1299, "day": date(2024, 4, 3)}
    assert run(f'read_rejects("bad.jsonl") | {stages}') == [expected]


NUMBERS = ["{:.2f}", "{:,.2f}", "${:,.2f}", "{:,.2f} €", "{:_.2f}"]
DATES = ["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]


@given(
    st.lists(st.tuples(st.integers(-(10**9), 10**9), st.dates(date(1990, 1, 1))), max_size=4),
    st.sampled_from(NUMBERS),
    st.booleans(),
    st.sampled_from(DATES),
    st.sampled_from([",", ";", "\t", "json", "jsonl"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_one_table_gives_one_result_however_it_is_saved(
    rows, number, has_comma, day, form, end, encoding
):
    rows = [*rows, (125050, date(2024, 3, 14))]
    marks = str.maketrans(",._", ".,\u00a0" if has_comma else ",. ")
    cells = [["Oslo", number.format(n / 100).translate(marks), f"{d:{day}}"] for n, d in rows]
    records = [dict(zip(["City", "Amount", "Day"], row, strict=True)) for row in cells]
    lines = {"json": [json.dumps(records)], "jsonl": list(map(json.dumps, records))}.get(form) or [
        form.join(f'"{cell}"' if form in cell else cell for cell in row)
        for row in [records[0], *cells]
    ]
    Path("t").write_bytes((end.join(lines) + end).encode(encoding))
    totals = 'aggregate(by="city", total=sum(amount), last=max(day))'
    reader = f"read_{form if 'json' in form else 'csv'}"
    [found] = run(f'{reader}("t") | convert(amount=Decimal, day=date) | {totals}')
    assert (found["total"] * 100, found["last"]) == (
        sum(n for n, _ in rows),
        max(d for _, d in rows),
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("last", ["3", "4,70"])
@pytest.mark.parametrize(
    "stages",
    [
        'read_csv("a.csv") | same | convert(x=float)',
        'read_csv("a.csv") | parallel(same | convert(x=float), 2)',
        'read_csv("a.csv") | convert(x=remove_spaces | to_float)',
        'read_csv("a.csv") | derive(y=float(x))',
        'read_csv("a.csv") | aggregate(y=sum(to_float(x)))',
        'read_csv("?.csv") | convert(id=int) | sort("id") | convert(x=float)',
        'read_csv("ids.csv") | lookup(read_csv("a.csv"), on="id") | convert(x=float)',
    ],
)
def test_where_the_column_is_lost_a_point_that_may_group_digits_is_refused(path, last, stages):
    for name in ("a.csv", "b.csv"):
        save(["1.299"] * 20 + [last], name=name)
    Path("ids.csv").write_text("id\n" + "0\n" * 20)
    with taking(path), pytest.raises(StageError, match="two readings"):
        run(stages)


def test_a_file_with_decimal_points_is_not_doubted():
    save(["1.299", "2.5"])
    assert run('read_csv("a.csv") | same | convert(x=float) | pluck("x")') == [1.299, 2.5]


WAYS_TO_RUN = [
    "read_csv('a.csv') | {}",
    "read_csv('a.csv') | {} | take(9999)",
    "read_csv('a.csv') | parallel({}, 2, 'threads')",
]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("way", WAYS_TO_RUN)
@pytest.mark.parametrize("before", [1, 1_500])
@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["NA", "null"], [None, None], "x is read with None for NA, N/A"),
        (["(1148)"], [-1148], "x is read with brackets for a minus sign"),
        (["1148-"], [-1148], "x is read with the minus sign last"),
        (["6,000", "6,718"], [6000, 6718], "x is read with a comma for thousands"),
    ],
)
def test_the_likelier_reading_is_taken_with_one_note(
    path, way, before, cells, expected, note, capfd
):
    save(["12"] * before + cells * 200, separator=",")
    with taking(path):
        records = run(way.format("convert(x=int)"))
    assert [one["x"] for one in records[before:]] == expected * 200
    [line] = capfd.readouterr().err.splitlines()
    assert note in line


@pytest.mark.parametrize(
    "stages",
    [
        "same | convert(x=float) | aggregate(n=sum(x))",
        "aggregate(n=sum(to_float(x)))",
        "parallel(convert(x=float) | aggregate(n=sum(x)), 2)",
    ],
)
def test_a_missing_mark_is_noted_wherever_it_is_converted(stages, capfd):
    save(["5", "NA", "7"])
    assert run(f"read_csv('a.csv') | {stages}") == [{"n": 12}]
    assert capfd.readouterr().err.count("note: x is read with None for NA") == 1


def test_the_century_of_a_short_year_is_noted(capsys):
    assert column(["3/27/18"], "date") == [date(2018, 3, 27)]
    assert "x is read with 2000 to 2029 for the years 00 to 29" in capsys.readouterr().err


def test_a_listed_mark_and_a_usual_minus_get_no_note(capsys):
    assert column(["NA", "-5", "-1e-3"], 'to_float(missing=["NA"])') == [None, -5, -0.001]
    assert capsys.readouterr().err == ""


def test_the_hint_for_another_mark_keeps_the_usual_ones():
    cells = ["1", "n/a", "-", "NA"]
    with pytest.raises(StageError) as caught:
        column(cells)
    hint = re.search(r"write convert\(x=(.*)\)", str(caught.value))[1]
    assert column(cells, hint) == [1, None, None, None]


def test_an_empty_list_of_marks_is_saved():
    Pipeline.parse("convert(x=to_float(missing=[]))").save("strict.pipe")
    with pytest.raises(StageError, match="'NA', which is not a number"):
        Pipeline.load("strict.pipe").run([{"x": "NA"}])


@pytest.mark.parametrize(
    ("cells", "separator"), [(["6,718"], ";"), (["6,000"], ","), (["6,718", "4,70"], ",")]
)
def test_a_comma_that_may_be_decimal_is_not_taken_for_thousands(cells, separator):
    with pytest.raises(StageError, match="record 1 "):
        column(cells, "int", separator)


def test_a_second_currency_does_not_undo_the_decimal_comma():
    assert column(["1.299", "1.299", "4,70", "5,00 €", "6,00 $"], rejects="bad") == [
        1299,
        1299,
        4.7,
    ]


def test_a_replay_doubts_the_point_of_a_column_that_was_not_converted():
    Path("a.csv").write_text("n;x\nbad;1.299\n1;4,70\n2;1\n")
    run('read_csv("a.csv") | convert(n=int)', rejects="bad.jsonl")
    with pytest.raises(StageError, match="two readings"):
        run('read_rejects("bad.jsonl") | convert(x=float)')
