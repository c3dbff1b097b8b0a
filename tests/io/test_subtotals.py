"""Reports that have totals among their records."""

from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, StageError
from pipekit.io import read_csv, read_excel, write_csv, write_excel
from pipekit.io.files import csv_arrow
from pipekit.stages import parallel, select, strip_fields, take
from tests.records.test_tables import PATHS, taking

REPORTS = [
    "North,a,10 / North,b,20 / North Total,,30 / South,a,1 / South,b,2 / South Total,,3",
    "North,a,10 / ,b,20 / North Total,,30 / South,a,1 / ,b,2 / South Total,,3 / Grand Total,,33",
    "North,a,10 / North,b,20 / North,Subtotal,30 / South,a,1 / South,b,2",
    "North,a,10 / North,b,20 / Total,,30 / South,a,1 / South,b,2 / Total,,3",
    "Income,, / Sales,,10 / Fees,,20 / Total Income,,30 / Other,, / Tips,,3 / Total Other,,3",
    "Nord,a,30 / Nord Ergebnis,,30 / Süd,a,3 / Süd Ergebnis,,3 / Gesamtergebnis,,33",
    "N,a,10 / N,b,20 / Zwischensumme,,30 / Colgate Total,a,2 / Total Gym,,1 / Summe,,33",
    "N,a,10 / ,Total,10 / N,b,20 / ,Total,20 / N Total,,30 / S,a,0 / ,Total,0 / S,b,3",
    "North,a,30 / South,a,3 / Total,,33 / Average,,16",
    "North,a,30 / South,a,3 / Total sales,,33",
    "N,2020,10 / N,2020,20 / N Total,2020,30 / S,2020,1 / S,2020,2",
    "N,a,10 / N,b,20 / Subtotal,,31 / S,a,5 / S,b,-5 / Subtotal,,0 / W,a,3",
    "N,a,10 / N,b,14 / Total,,24 / South,, / Average,,9",
]


@pytest.fixture(autouse=True, params=[(path, block) for path in PATHS for block in (10, 1_000)])
def _each_path(request):
    with taking(*request.param), patch("pipekit.io.files.csv_reader.SAMPLE_LINES", 100):
        yield


def saved(rows, header="region,item,n"):
    Path("a.csv").write_text(f"{header} / {rows} / ".replace(" / ", "\n"))
    return "a.csv"


def total(pipeline, **options):
    return sum(int(one["n"] or 0) for one in pipeline.run(**options).items)


@pytest.mark.parametrize("rows", REPORTS)
def test_a_subtotal_is_a_failure_until_it_is_dropped_or_kept(rows):
    with pytest.raises(StageError, match=r'(?s)a.csv:\d.*totals="drop"'):
        read_csv(saved(rows)).run()
    assert total(read_csv("a.csv", totals="drop")) == 33
    assert total(read_csv("a.csv"), rejects="bad", max_rejects=9) == 33
    assert len(read_csv("a.csv", totals="keep").run().items) == rows.count("/") + 1


def test_a_sheet_has_the_same_subtotals():
    (read_csv(saved(REPORTS[1]), totals="keep") | write_excel("a.xlsx")).run()
    with pytest.raises(StageError, match=r"a.xlsx:.*A4"):
        read_excel("a.xlsx").run()
    assert total(read_excel("a.xlsx", totals="drop")) == 33


def test_figures_may_have_marks_and_be_rounded():
    Path("a.csv").write_text("a;n\nx;1.200,44\ny;0,44\nSubtotal;1.200,89\nz;5\n")
    assert [one["a"] for one in read_csv("a.csv", totals="drop").stream()] == ["x", "y", "z"]


@pytest.mark.parametrize(
    "rows",
    [
        "Bilirubin,,1 / Bilirubin Total,,9 / Albumin,,4",
        "Subtotal gastrectomy,,10 / Biopsy,,4",
        "Shell,,10 / Total,,20 / BP,,30",
        "Shell,,10 / TotalEnergies,,10 / BP,,30",
        "a,,6 / b,,3 / c,,2 / d,,1",
        'a,,1.299 / b,,1.299 / c,,"4,70" / d,,"5,10"',
        "Crest,1,3 / Colgate Total,1,4 / Oral-B,2,5",
        "Crest,1,3 / Elmex,1,5 / Colgate Total,2,4 / Oral-B,2,5",
        "Population,2020,83 / Total fertility rate,2020,2 / GDP,2020,3800",
        "a,,1000000 / b,,1 / Total Gym,,1000500 / c,,3",
        "Ann,,500 / Bob,,200 / Cy,,200 / Di,,100",
        "a,,125 / b,,-75 / c,,75 / d,,125",
        "Tea,,1 / Colgate Total,,4 / Jam,,2 / Colgate Total,,5",
        "a,,500 / b,,0 / c,,0 / d,,500",
    ],
)
def test_a_record_is_not_taken_for_a_total(rows):
    assert len(read_csv(saved(rows)).run().items) == rows.count("/") + 1


@pytest.mark.parametrize(
    "rows",
    [
        "Total,,331 / a,,100 / b,,200 / c,,31",
        "World,,331 / a,,100 / b,,200 / c,,31",
        "a,,100 / b,,200 / c,,31 / BW,,331",
        "a,,100 / b,,200 / c,,31 / ,,331",
        "N,,100 / N,,200 / N Total,,150 / S,,31 / S Total,,31",
    ],
)
def test_other_totals_are_refused_with_a_filter_that_works(rows):
    with pytest.raises(StageError, match="count twice") as caught:
        read_csv(saved(rows)).run()
    without = Pipeline.parse("where(" + str(caught.value).partition("where(")[2])
    assert total(read_csv("a.csv", totals="keep") | without) == 331


@pytest.mark.parametrize(
    "rows",
    [
        "N,,3 / N Total,,3 / S,,1 / Colgate Total,,7 / S,,2",
        "N,,3 / N,,4 / N Total,,7 / Total Gym,,0 / S,,2",
        "N,,3 / N,,4 / N Total,,7 / Total Gym,77, / S,,2",
        "N,,3 / N,,4 / N,,5 / Subtotal,,4 / S,,2",
    ],
)
def test_a_row_that_is_labelled_as_a_total_but_is_no_sum_is_not_dropped(rows):
    with pytest.raises(StageError, match=r"(?s)a.csv:5.*is labelled as a total"):
        read_csv(saved(rows), totals="drop").run()


def test_a_note_names_the_subtotals_that_are_dropped(capsys):
    read_csv(saved(REPORTS[0]), totals="drop").run()
    assert "a.csv: left out as totals (2): 'North Total', 'South Total'" in capsys.readouterr().err


def test_a_total_may_span_many_subtotals():
    rows = "N,x,2 / ,x Total,2 / " * 210
    report = f"{rows}N Total,,420 / {rows}S Total,,420 / W,x,1"
    assert total(read_csv(saved(report), totals="drop")) == 841


@pytest.mark.parametrize(("header", "label"), [("password,n", "hunter2"), ("region,n", "a")])
def test_no_filter_is_offered_that_shows_a_secret_or_drops_records(header, label):
    with pytest.raises(StageError, match="delete it from the file") as caught:
        read_csv(saved(f"a,100 / b,200 / c,31 / {label},331", header)).run()
    assert "hunter2" not in str(caught.value)


def test_the_first_subtotal_must_be_near_the_start_or_else_the_last_shows():
    with patch("pipekit.io.files.subtotals.MOST_ROWS", 3):
        assert total(read_csv(saved(REPORTS[0]), totals="drop")) == 33
        rows = "N,,1 / " * 4 + "Subtotal,,4 / " + "S,,1 / " * 60 + "Subtotal,,60 / Total,,64"
        with pytest.raises(StageError, match="looks like a subtotal"):
            read_csv(saved(rows), totals="drop").run()


def test_workers_drop_subtotals_and_take_ends_before_one():
    saved("N,,10 / Subtotal,,10 / " + "S,,5 / " * 500 + "Subtotal,,2500 / S,,1")
    with patch("pipekit.io.files.csv_pieces.LEAST_BYTES", 0):
        assert total(parallel(read_csv("a.csv", totals="drop") | strip_fields, workers=2)) == 2511
    assert total(read_csv("a.csv") | take(1)) == 10


@given(st.lists(st.lists(st.integers(-999, 9_999), min_size=1, max_size=4), min_size=1, max_size=5))
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_dropping_the_totals_of_any_groups_leaves_their_records(groups):
    groups = [[7, 12], *groups]
    rows = [
        " / ".join([*(f"G,x,{n}" for n in group), f"G Total,,{sum(group)}"]) for group in groups
    ]
    found = read_csv(saved(" / ".join(rows)), totals="drop").run().items
    assert [int(one["n"]) for one in found] == [n for group in groups for n in group]


def test_the_search_has_arrow_parse_no_more_columns_than_the_stages_need():
    saved("North,a,10 / " * 300 + "South,b,20")
    parsers, make = [], csv_arrow._Parser
    with (
        taking("arrow", 100),
        patch.object(csv_arrow, "_Parser", lambda rows: parsers.append(make(rows)) or parsers[0]),
        patch("pipekit.io.files.subtotals.MOST_ROWS", 100),
    ):
        (read_csv("a.csv") | select("n") | write_csv("b.csv")).run()
    assert parsers[0].wanted == {0, 2}
