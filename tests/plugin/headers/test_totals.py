"""Files that have totals among their records."""

from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, StageError
from pipekit.io import read_csv, read_excel, write_csv, write_excel
from pipekit.io.csv import arrow_parser as csv_arrow
from pipekit.io.csv.dialect import Dialect, Format
from pipekit.io.csv.rows import Rows
from pipekit.plugin.headers.totals import as_totals_say
from pipekit.stages import parallel, select, strip_fields, take
from pipekit.transport.input import Input, TextBlock
from tests.paths import PATHS, taking

REPORTS = [
    "North,a,10 / ,b,20 / North Total,,30 / South,a,1 / ,b,2 / South Total,,3 / Grand Total,,33",
    "North,a,10 / North,b,20 / North Total,,30 / South,a,1 / South,b,2 / South Total,,3",
    "North,a,10 / North,b,20 / North,Subtotal,30 / South,a,1 / South,b,2",
    "North,a,10 / North,b,20 / Total,,30 / South,a,1 / South,b,2 / Total,,3",
    "Nord,a,30 / Nord Ergebnis,,30 / Süd,a,3 / Süd Ergebnis,,3 / Gesamtergebnis,,33",
    "N,a,10 / N,b,20 / Zwischensumme,,30 / Colgate Total,a,2 / Total Gym,,1 / Summe,,33",
    "N,a,10 / ,Total,10 / N,b,20 / ,Total,20 / N Total,,30 / S,a,0 / ,Total,0 / S,b,3 / S Total,,3",
    "North,a,30 / South,a,3 / Total,,33 / Average,,16",
    "North,a,30 / South,a,3 / Total,,33 / Grand total,,33",
    "N,,30 / ,Total,30 / S,,3 / ,Total,3",
    "N,a,30 / Total 2023,,99 / S,a,3 / TOTALS:,,",
    "Total,a,30 / Total,b,3 / N,a,30 / N,b,3",
    "Total,,33 / N,a,30 / S,a,3",
    "N,a,30 / N,b,3 / N,All,33",
    "Shell,,10 / Total,,20 / BP,,3 / Grand total,,33",
]


@pytest.fixture(autouse=True, params=[(PATHS[0], 10), (PATHS[0], 1_000), ("arrow", 10)])
def _each_path(request):
    with taking(*request.param), patch("pipekit.io.csv.reader.SAMPLE_LINES", 100):
        yield


def saved(rows, header="region,item,n"):
    Path("a.csv").write_text(f"{header} / {rows} / ".replace(" / ", "\n"))
    return "a.csv"


def total(pipeline, **options):
    return sum(int(one["n"] or 0) for one in pipeline.run(**options).items)


@pytest.mark.parametrize("rows", REPORTS)
def test_a_total_is_a_failure_until_it_is_dropped_or_kept(rows):
    with pytest.raises(StageError, match=r'(?s)a.csv:\d.*totals="drop"'):
        read_csv(saved(rows)).run()
    assert total(read_csv("a.csv", totals="drop")) == 33
    assert total(read_csv("a.csv"), rejects="bad", max_rejects=9) == 33
    assert len(read_csv("a.csv", totals="keep").run().items) == rows.count("/") + 1


def test_a_label_counts_in_any_column(capsys):
    rows = (
        "a,b,Ada,P1,Smith,10 / a,b,Ada,P1,Jones,5 / a,b,Ada,Total,Smith,10 / a,b,Ada,Total,Jones,5"
    )
    with pytest.raises(StageError, match="a.csv:4"):
        read_csv(saved(rows, "state,office,county,precinct,candidate,n")).run()
    assert total(read_csv("a.csv", totals="drop")) == 15
    assert "a.csv: left out as totals (2): 'Total'" in capsys.readouterr().err


def test_a_sheet_has_the_same_totals():
    (read_csv(saved(REPORTS[0]), totals="keep") | write_excel("a.xlsx")).run()
    with pytest.raises(StageError, match=r"a.xlsx:.*A4"):
        read_excel("a.xlsx").run()
    assert total(read_excel("a.xlsx", totals="drop")) == 33


@pytest.mark.parametrize("totals", [None, "drop"])
@pytest.mark.parametrize(
    "rows",
    [
        "Bilirubin,,1 / Bilirubin Total,,9 / Albumin,,4",
        "Subtotal gastrectomy,,10 / Biopsy,,4",
        "Shell,,10 / Total,,20 / BP,,30",
        "Shell,,10 / TotalEnergies,,10 / BP,,30",
        "Peru,Total,10 / Chad,Total,20 / Togo,Total,5",
        "Total,a,3",
        "Ann,Kids,1 / Sum,All,2 / Bo,Kids,3",
        "Ann,Kids,1 / Bo,All,2 / Cy,All,3",
        "Ann,1,Kids / Bo,2,All",
        "Good,,1 / Poor,,5 / Average,,3",
        "Tea,,1 / Colgate Total,,4 / Jam,,2 / Colgate Total,,5",
        "a,,120.50 / b,,80.25 / c,,43.10 / d,,243.85",
        "a,,100 / b,,200 / c,,31 / ,,331",
        "a,1,3 / b,1,2 / c,1,1 / d,3,6",
        "a,125,125 / b,-75,-75 / c,75,75 / d,125,125",
    ],
)
def test_a_record_is_not_taken_for_a_total(rows, totals):
    assert len(read_csv(saved(rows), totals=totals).run().items) == rows.count("/") + 1


def test_a_note_names_the_labels_that_were_read_as_records(capsys):
    read_csv(saved("Shell,,10 / Total,,20 / BP,,30")).run()
    assert "read as records, not as totals: 'Total'" in capsys.readouterr().err
    read_csv(saved("Fees,,10 / Total Income,,10 / Tax,,3 / Total,,13"), totals="drop").run()
    assert "read as records, not as totals: 'Total Income'\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rows",
    [
        "World,7,331 / a,1,100 / b,2,200 / c,4,31",
        "a,1,100 / b,2,200 / c,4,31 / ,7,331",
        'a,"1,5",100 / b,"2,5",200 / c,4,31 / BW,8,331',
        "a,,100 / b,,200 / c,,31 / Total sales,,331",
    ],
)
def test_a_sum_of_all_other_records_is_refused_with_a_filter_that_works(rows):
    with pytest.raises(StageError, match="count twice") as caught:
        read_csv(saved(rows)).run()
    without = Pipeline.parse("where(" + str(caught.value).partition("where(")[2])
    assert total(read_csv("a.csv", totals="keep") | without) == 331


@pytest.mark.parametrize(("field", "label"), [("password", "hunter2"), ("region", "a")])
def test_no_filter_is_offered_that_shows_a_secret_or_drops_records(field, label):
    rows = f"a,1,100 / b,2,200 / c,4,31 / {label},7,331"
    with pytest.raises(StageError, match="delete it from the file") as caught:
        read_csv(saved(rows, f"{field},m,n")).run()
    assert "hunter2" not in str(caught.value)


def test_totals_are_found_however_late_they_start():
    saved("N,,1 / " * 10_001 + "Total,,10001 / S,,1 / Total,,1 / W,,1")
    with taking("arrow", 10_000), pytest.raises(StageError, match="a.csv:10003"):
        read_csv("a.csv").run()


@pytest.mark.parametrize(
    "label",
    "SUBTOTAAL|Totalt|Total général|Total2024|Summa|Gesamtbetrag|Gesamtergebnis|I alt|YHTEENSÄ"
    "|Razem|Celkem|Összesen|Toplam|Итого|ВСЕГО|Σύνολο|合計|总计|합계".split("|"),
)
def test_each_word_for_total_is_found_between_records(label):
    saved(f'N,a,1 / N,b,1 / N,"{label}",2 / S,a,1 / S,b,1')
    assert total(read_csv("a.csv", totals="drop")) == 4


def test_a_groups_name_may_stand_far_above_its_total():
    groups = [f"{name},a,1 / " + ",b,1 / " * 200 + f"{name} Total,,201" for name in ("N", "S")]
    assert total(read_csv(saved(" / ".join(groups)), totals="drop")) == 402


def test_rows_that_wait_below_a_label_keep_their_order_and_their_lines():
    saved("a,,1 / Total,,2 / b,,3 / short / c,,4")
    records = read_csv("a.csv").run(rejects="bad", max_rejects=1).items
    assert [one["n"] for one in records] == ["1", "2", "3", "4"]
    assert "a.csv:5" in Path("bad").read_text()


def test_an_idle_pipe_gives_its_records_at_once():
    names = ["region", "n"]
    rows = Rows(Input("pipe"), Format(Dialect(","), names, 1), names)

    def parts():
        yield from rows.add(TextBlock("a,1\nb,2\n", 2, pause=True))
        pytest.fail("it waited for more")

    assert len(next(as_totals_say(parts(), None)).items) == 2


@pytest.mark.parametrize("totals", [None, "drop"])
@pytest.mark.parametrize(
    "rows",
    [
        *REPORTS,
        "Total,,2 / Shell,,3",
        "a,,1 / Subtotal,,1 / short / b,,2",
        'a,"two\nlines",1 / Subtotal,,1 / b,,2',
        "a,,1 / Sum,,1 / Source: the till,, / printed today",
    ],
)
def test_workers_find_the_same_totals(rows, totals, capsys):
    saved("S,c,5 / " * 200 + rows)

    def outcome(pipeline):
        Path("bad").unlink(missing_ok=True)
        report = pipeline.run(rejects="bad", max_rejects=9)
        return report.items, report.rejected, sorted(capsys.readouterr().err.splitlines())

    job = read_csv("a.csv", totals=totals) | strip_fields
    with (
        patch("pipekit.io.csv.pieces.LEAST_BYTES", 0),
        patch("pipekit.io.csv.pieces.MOST_LETTERS", 10),
    ):
        assert outcome(parallel(job, workers=2, executor="threads")) == outcome(job)


def test_processes_are_told_of_the_totals_in_their_pieces():
    saved("S,,5 / " * 500 + "Subtotal,,2500 / " + "N,,1 / " * 999 + "N,,1")
    with patch("pipekit.io.csv.pieces.LEAST_BYTES", 0):
        assert total(parallel(read_csv("a.csv", totals="drop") | strip_fields, workers=2)) == 3500
        with pytest.raises(StageError, match="(?s)a.csv:502.*like a total"):
            parallel(read_csv("a.csv") | strip_fields, workers=2).run()


def test_take_ends_before_a_total():
    assert total(read_csv(saved("N,,10 / Subtotal,,10 / S,,5")) | take(1)) == 10


@given(st.lists(st.lists(st.integers(-999, 9_999), min_size=1, max_size=4), min_size=1, max_size=5))
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_dropping_the_totals_of_any_groups_leaves_their_records(groups):
    groups = [[7, 12], *groups]
    rows = [" / ".join([*(f"G,x,{n}" for n in group), f"Total,,{sum(group)}"]) for group in groups]
    found = read_csv(saved(" / ".join(rows)), totals="drop").run().items
    assert [int(one["n"]) for one in found] == [n for group in groups for n in group]


def test_the_search_has_arrow_parse_no_more_columns_than_the_stages_need():
    saved("North,a,10 / " * 300 + "South,b,20")
    parsers, make = [], csv_arrow._Parser

    def recorded(rows, **settings):
        parsers.append(make(rows, **settings))
        return parsers[0]

    with (
        taking("arrow", 100),
        patch.object(csv_arrow, "_Parser", recorded),
        patch("pipekit.plugin.headers.sum_rows.MOST_ROWS", 100),
    ):
        (read_csv("a.csv") | select("n") | write_csv("b.csv")).run()
    assert parsers[0].wanted == {0, 2}
