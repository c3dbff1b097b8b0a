"""Reading the rows of a workbook as records, and writing records as a workbook."""

import json
import resource
import subprocess
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, StageError
from pipekit.io import read_excel, write_excel
from pipekit.io.excel import loader as loading
from pipekit.io.excel import sheets
from pipekit.io.excel import writer as writing
from pipekit.values.cells import cell_text
from tests.processes import PIPEKIT


def save(rows, *merged, more=None):
    book = openpyxl.Workbook()
    book.active.title = "Sheet1"
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for name, row in (more or {}).items():
        book.create_sheet(name).append(row)
    book.save("book.xlsx")


def read(settings="", then="", **options):
    return (
        Pipeline.parse(f'read_excel("book.xlsx", {settings}) {then}', trusted=True)
        .run(**options)
        .items
    )


VALUES = (
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.dates()
    | st.text().filter(str.strip) | st.decimals(allow_nan=False, allow_infinity=False) | st.none()
    | st.datetimes(timezones=st.sampled_from([None, UTC])) | st.times() | st.timedeltas()
    | st.datetimes().map(lambda at: at.replace(microsecond=0))
    | st.sampled_from(["=1+1", "007", "_x0041_", "<r>x</r>", time(9, 30), timedelta(4), [1]])
)  # fmt: skip


def widened(value):
    """Return a date or a time as it is read in a column of datetimes or durations."""
    if type(value) is date:
        return datetime.combine(value, time())
    if type(value) is time:
        return datetime.combine(date.min, value) - datetime.min
    return value


@settings(max_examples=25)
@given(st.lists(VALUES, min_size=20, max_size=60))
def test_every_value_survives_as_itself_or_as_its_text(values):
    write_excel("book.xlsx").run([{"n": n, "v": value} for n, value in enumerate(values)])
    found = read('skip=0, totals="keep"', '| pluck("v")')
    for value, cell in zip(values, found, strict=True):
        if isinstance(cell, str):
            assert cell == cell_text(value)
        elif isinstance(value, Decimal):
            is_quotient = len(value.as_tuple().digits) >= 28
            assert Decimal(str(cell)) == value or (is_quotient and cell == float(value))
        else:
            assert widened(value) == widened(cell)
            assert (type(cell) is bool) == (type(value) is bool)


def test_openpyxl_sees_a_frozen_bold_header_real_dates_and_no_formula():
    record = {
        "=a": "=1+1",
        "day": date(2024, 1, 31),
        "id": 10**16,
        "x": 0.1 + 0.2,
        "long": "x" * 30,
    }
    write_excel("book.xlsx", "Sales").run([record, {"late": 1}])
    sheet = openpyxl.load_workbook("book.xlsx")["Sales"]
    assert (sheet.freeze_panes, sheet["A1"].font.bold, sheet["F3"].value) == ("A2", True, 1)
    assert [cell.data_type for cell in [sheet["A1"], *sheet[2][:4]]] == ["s", "s", "d", "s", "n"]
    assert (sheet["D2"].value, round(sheet.column_dimensions["E"].width)) == (0.1 + 0.2, 33)


def test_what_a_sheet_cannot_hold_is_an_error(monkeypatch):
    for value, cause in [("x" * 32_768, "32,768 characters"), (float("nan"), "no form in a sheet")]:
        with pytest.raises(StageError, match=f"record 2\n.*{cause}"):
            write_excel("book.xlsx").run([{"v": 1}, {"v": value}])
    monkeypatch.setattr(writing, "MOST_ROWS", 2)
    with pytest.raises(StageError, match="at most 2 records"):
        write_excel("book.xlsx").run([{"v": 1}] * 3)
    assert not Path("book.xlsx").exists()


def test_naming_a_sheet_never_loses_the_others():
    save([["a"], [1]])
    with pytest.raises(PipelineError, match="would be lost"):
        write_excel("book.xlsx", "New").run([{"a": 2}])
    write_excel("book.xlsx", "New", mode="replace").run([{"a": 2}])
    assert read('"new"') == [{"a": 2}]


def test_a_workbook_as_people_keep_it(capsys):
    day = datetime(2024, 1, 31)
    rows = [
        ["Sales 2024"],
        [],
        [None, "city", None, "zip", "amount", 2024],
        [None, "Oslo", None, "0150", 10, day],
    ]
    rows += [[None, None, None, 151, "1.250,50"], [], [None, "Rome", None, "00100", 2.5]]
    save(
        [*rows, [None, "Total", None, None, 1263], [None, "Source: the till"]],
        "A1:F1",
        "B4:B5",
        "B8:D8",
        "B9:E9",
    )
    with pytest.raises(StageError, match=r"(?s)Sheet1!A8.*totals="):
        read()
    assert read('totals="drop"', "| convert(amount=float)") == [
        {"city": "Oslo", "zip": "0150", "amount": 10, "2024": day.date()},
        {"city": "Oslo", "zip": 151, "amount": 1250.5, "2024": None},
        {"city": "Rome", "zip": "00100", "amount": 2.5, "2024": None},
    ]
    assert "skipped above the header: Sales 2024" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "merged", "message", "hint", "expected"),
    [
        ([["a", 1], ["b", "#DIV/0!"]], [], "Sheet1!B3", 'missing=["#DIV/0!"]', [1, None]),
        ([["a", 5], ["b"]], ["B2:B3"], "Sheet1!B3", 'merged="fill"', [5, 5]),
        ([["a", 5], ["b"]], ["B2:B3"], "Sheet1!B3", 'merged="first"', [5, None]),
        ([["a", 5], ["North"], ["b", 1]], ["A3:B3"], "Sheet1!A3", 'merged="first"', [5, None, 1]),
    ],
)
def test_a_doubtful_cell_fails_at_its_place(rows, merged, message, hint, expected):
    save([["name", "n"], *rows], *merged)
    with pytest.raises(StageError, match=f"book.xlsx:{message}") as caught:
        read()
    assert hint in str(caught.value)
    assert read(hint, '| pluck("n")') == expected


def test_a_header_of_two_rows_is_an_error_whose_hint_works():
    save([["city", "sales"], [None, "q1", "q2"], ["Oslo", 1, 2]], "A1:A2", "B1:C1")
    with pytest.raises(StageError, match="skip=1"):
        read()
    assert read("skip=1") == [{"city": "Oslo", "q1": 1, "q2": 2}]


def test_a_formula_with_no_result_and_a_late_stray_cell_are_rejects():
    save([["name", "n"], *[["a", 1]] * 1_300, ["b", "=1+1"], ["c", 1, "stray"]])
    assert len(read(rejects="bad")) == 1_300
    places = [json.loads(line)["position"] for line in Path("bad").read_text().splitlines()]
    assert places == ["book.xlsx:Sheet1!B1302", "book.xlsx:Sheet1!C1303"]


def test_a_sum_of_the_column_above_is_a_total_with_no_label_too():
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "so far"])
        sheet.write(1, 0, 5)
        sheet.write_formula(1, 1, "=SUM(A2:A2)", None, 5)
        sheet.write_formula(2, 0, "=SUM(A2:A2)", None, 5)
    with pytest.raises(StageError, match="totals="):
        read()
    assert read('totals="drop"') == [{"n": 5, "so far": 5}]


def test_several_sheets_with_data_are_listed():
    save([["a"], [1]], more={"Empty": [], "Other": ["b"]})
    with pytest.raises(StageError, match="'Sheet1', 'Other'"):
        read()
    with pytest.raises(StageError, match="did you mean Other"):
        read('"Othr"')
    assert read("0") == read('"Sheet1"') == [{"a": 1}]


def test_an_ods_file_with_merged_cells():
    def cell(text, span=1):
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{span}">'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    rows = [
        cell("city") + cell("name"),
        cell("Oslo", 2) + cell("Ann"),
        "<table:covered-table-cell/>" + cell("Bo"),
    ]
    spaces = " ".join(
        f'xmlns:{one}="urn:oasis:names:tc:opendocument:xmlns:{one}:1.0"'
        for one in ("office", "table", "text")
    )
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr(
            "content.xml",
            f"<office:document {spaces}><table:table "
            f'table:name="S">{table}</table:table></office:document>',
        )
    assert [one["city"] for one in read_excel("a.ods").stream()] == ["Oslo", "Oslo"]


@pytest.mark.parametrize("corner", ["XFD1048576", "ZZ100000"])
def test_cells_far_apart_are_refused_under_a_cap_on_memory(corner):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write(corner, "b")
    done = subprocess.run(
        [*PIPEKIT, "run", 'read_excel("book.xlsx")'], capture_output=True, text=True, timeout=20,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )  # fmt: skip
    assert (done.returncode, "too far apart" in done.stderr) == (1, True)


def test_a_file_that_is_too_large_or_no_workbook_is_refused(monkeypatch):
    Path("book.xlsx").write_text("a,b\n")
    with pytest.raises(StageError, match="use read_csv"):
        read()
    save([["a"], [1]])
    monkeypatch.setattr(sheets, "MOST_BYTES", Path("book.xlsx").stat().st_size + 1)
    with pytest.raises(StageError, match="unpacks to more"):
        read()


def test_writing_over_a_workbook_keeps_its_other_sheets_from_being_lost():
    with xlsxwriter.Workbook("book.xlsx") as book:
        for name in ("One", "Two"):
            book.add_worksheet(name).write_column("A1", ["n", 1])
    with pytest.raises(PipelineError, match="would be lost"):
        (read_excel("book.xlsx", "One") | write_excel("book.xlsx")).run()
    assert read_excel("book.xlsx", "Two").run().items == [{"n": 1}]


TOP = [["name", "qty", "price"], ["a", 1, 2], ["b", 3, 4]]


def test_a_second_table_is_not_read_as_more_records():
    save([*TOP, [], ["Cities"], ["city", "people", "area"], ["x", 100, 200]])
    with pytest.raises(StageError, match="skip=5"):
        read()
    assert read("skip=5") == [{"city": "x", "people": 100, "area": 200}]
    assert len(read(then="| take(2)")) == 2
    save([*TOP, [], *TOP])
    assert read(then='| pluck("qty")') == [1, 3, 1, 3]


@pytest.mark.parametrize(
    "total", [[None, "=B2+B3"], ["Mean", "=AVERAGE(B2:B3)"], ["Subtotal", 4], ["", "=SUM(B6:B7)"]]
)
def test_a_row_that_sums_up_is_no_record_wherever_it_stands(total):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(
            [*TOP, total, ["Note: late"], *TOP[1:], total, ["Source: till"]]
        ):
            sheet.write_row(number, 0, row)
    with pytest.raises(StageError, match="like a total"):
        read()
    assert read('totals="drop"', '| pluck("qty")') == [1, 3, None, 1, 3]


@pytest.mark.parametrize("amount", ["1,200.50", "€ 5", timedelta(hours=8)])
def test_a_merged_amount_is_not_counted_twice(amount):
    save([["name", "qty"], ["a", amount], ["b"]], "B2:B3")
    with pytest.raises(StageError, match="merged"):
        read()


def test_a_header_of_two_rows_gives_no_record_of_names():
    save([TOP[0], [None, "kg", "EUR"], *TOP[1:]], "A1:A2")
    with pytest.raises(StageError, match="skip=2"):
        read()
    assert read('skip=2, columns=["a", "b", "c"]', '| pluck("b")') == [1, 3]


def test_a_negative_time_is_not_read_as_another():
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["name", "overtime"])
        sheet.write_column("B3", ["a", "b"])
        sheet.write_column("C3", [0.25, -0.25], book.add_format({"num_format": "h:mm"}))
    with pytest.raises(StageError, match=r"(?s)C4.*NEGATIVE"):
        read()


@pytest.mark.parametrize(
    "rows",
    [
        [["forecast", "=AVERAGE(B2:B3)"]],
        [["deposit", "=B2+B3"]],
        [[None, "=B2+B3", 5]],
        [[], ["c", "N/A"]],
        [[], ["c", "A17"]],
        [[], ["c", 3], ["d", "absent"]],
    ],
)
def test_a_record_is_taken_for_neither_a_total_nor_a_header(rows):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([*TOP, *rows, ["z", 9]]):
            sheet.write_row(number, 0, row)
            if row and str(row[1]).startswith("="):
                sheet.write_formula(number, 1, row[1], None, 4)
    assert len(read('totals="drop"')) == 3 + len(list(filter(None, rows)))


def test_a_quotient_of_decimals_is_a_number():
    write_excel("book.xlsx").run([{"mean": Decimal(4) / 3}, {"mean": Decimal("4.5")}])
    assert read(then='| pluck("mean")') == [4 / 3, 4.5]


def test_the_zeros_that_stand_for_results_never_calculated_are_failures():
    def write(*results):
        with xlsxwriter.Workbook("book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["n", "twice"])
            for row, result in enumerate(results, 1):
                sheet.write_number(row, 0, row - 1)
                sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)

    write(0, 0)
    with pytest.raises(StageError, match=r"(?s)Sheet1!B2.*no stored result"):
        read()
    write(0, 2)
    assert read() == [{"n": 0, "twice": 0}, {"n": 1, "twice": 2}]


@pytest.mark.parametrize(
    ("fill", "places"),
    [
        (lambda sheet: sheet.write_array_formula("B2:B3", "{=A2:A3*2}"), ["B2", "B3"]),
        (lambda sheet: sheet.write_formula("B2", "=A2*2"), ["B2"]),
        (
            lambda sheet: [sheet.write("B2", "=A2*2", None, 2), sheet.write("B3", "=B2+A3")],
            ["B3"],
        ),
        (lambda sheet: sheet.write_formula("B2", "=A2>5", None, False), []),
        (
            lambda sheet: [sheet.write("B1", '="b"', None, "b"), sheet.write("B2", "=A2*2")],
            ["B2"],
        ),
    ],
)
def test_each_column_of_formulas_shows_whether_it_was_calculated(fill, places):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["n", "made"])
        sheet.write_column("A2", [1, 2])
        sheet.write_formula("A4", "=1+2", None, 3)
        fill(sheet)
    read(rejects="bad", max_rejects=1.0)
    rejects = map(json.loads, Path("bad").read_text().splitlines())
    assert [one["position"].partition("!")[2] for one in rejects] == places


def test_a_name_that_was_never_calculated_is_an_error():
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["n", '="a"&"b"'])
        sheet.write_row("A2", [1, "x"])
    with pytest.raises(StageError, match="B1: the formula has no stored result"):
        read()


def test_text_that_would_run_into_the_code_of_a_control_character_is_refused():
    with pytest.raises(StageError, match="a sheet would change"):
        write_excel("book.xlsx").run([{"a": "_x0041\r"}])


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_record_of_blanks_reads_back_wherever_it_stands(names):
    records = [dict.fromkeys(names, value) for value in (None, 1, None, None, 2, None)]
    write_excel("book.xlsx").run(records)
    assert read() == records


def test_a_row_of_units_is_an_error_whose_hint_works():
    save([["name", "weight"], [None, "kg"], ["Ann", 60]])
    with pytest.raises(StageError, match=r'(?s)Sheet1!A2.*units="drop"'):
        read()
    assert read('units="drop"') == read(then="| skip(1)") == [{"name": "Ann", "weight": 60}]


def test_tables_side_by_side_are_not_read_as_one():
    save([["city", "n", None, "shop", "m"], *[["Oslo", 1, None, "A", 2]] * 2, ["Rome", 3]])
    with pytest.raises(StageError, match="(?s)another table seems to start at 'shop'.*skip=0"):
        read()
    assert len(read("skip=0")) == 3
    save([["city", "n", None, "shop", "m"], ["Oslo", 1], ["Rome", 3, None, "A", 2]])
    assert len(read()) == 2


def test_a_midnight_among_dates_is_doubted_only_in_xls():
    cells = [date(1950, 3, 4), time()]
    save([["at"], *zip(cells)])
    assert read(then='| pluck("at")') == cells
    Path("book.xls").write_bytes(b"no zip archive")
    corrected = loading._corrected(cells, None, (0, 0), ("book.xls", ""))
    assert corrected == (cells[0], b"#NEGATIVE TIME")
