"""The values that the cells of a workbook are read as."""

import zipfile
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from pipekit import StageError
from pipekit.io import read_excel

IDS = [1234567890123456789, 1234567890123456790, -9007199254740993]


def column_read(cells, number_format="General", **options):
    with xlsxwriter.Workbook("book.xlsx", options) as book:
        sheet = book.add_worksheet()
        sheet.write("B2", "v")
        sheet.write_column("B3", cells, book.add_format({"num_format": number_format}))
    return values("book.xlsx")


def values(path):
    return [record["v"] for record in read_excel(path).stream()]


def test_a_long_integer_keeps_the_digits_in_the_file():
    column_read([101, 102, 103, 1.5e20])
    with zipfile.ZipFile("book.xlsx") as book, zipfile.ZipFile("ids.xlsx", "w") as copy:
        for name in book.namelist():
            data = book.read(name)
            for stand_in, number in enumerate(IDS, 101):
                data = data.replace(b"<v>%d<" % stand_in, b"<v>%d<" % number)
            copy.writestr(name, data)
    assert values("ids.xlsx") == [*IDS, 1.5e20]


def test_a_long_integer_keeps_its_digits_in_ods():
    cells = ['"string"><text:p>v</text:p>', *(f'"float" office:value="{n}">' for n in IDS)]
    rows = "".join(
        f"<table:table-row><table:table-cell office:value-type={cell}</table:table-cell>"
        "</table:table-row>"
        for cell in cells
    )
    spaces = " ".join(
        f'xmlns:{one}="urn:oasis:names:tc:opendocument:xmlns:{one}:1.0"'
        for one in ("office", "table", "text")
    )
    table = f'<table:table table:name="S">{rows}</table:table>'
    with zipfile.ZipFile("a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr("content.xml", f"<office:document {spaces}>{table}</office:document>")
    assert values("a.ods") == IDS


@pytest.mark.parametrize("is_1904", [False, True])
@pytest.mark.parametrize("number_format", ["h:mm", "hh:mm:ss;@"])
@pytest.mark.parametrize("hours", [[6, 30], [30, 24, 2_000], [6] * 1_300 + [24]])
def test_times_among_which_one_reaches_a_day_are_durations(hours, number_format, is_1904):
    found = column_read([one / 24 for one in hours], number_format, date_1904=is_1904)
    assert found == [timedelta(hours=one) for one in hours]


def test_times_of_day_and_real_days_of_1900_stay_as_they_are():
    assert column_read([0.25, 0.5], "h:mm") == [time(6), time(12)]
    assert column_read([100.25], "yyyy-mm-dd h:mm") == [datetime(1900, 4, 9, 6)]
    assert column_read([45_292.25], "h:mm") == [datetime(2024, 1, 1, 6)]


@pytest.mark.parametrize("midnights", [1, 1_300])
def test_a_midnight_among_datetimes_is_a_datetime(midnights):
    cells = [datetime(2024, 1, 1)] * midnights + [datetime(2024, 1, 1, 9, 30)]
    assert column_read(cells, "yyyy-mm-dd hh:mm") == cells


def test_a_datetime_above_the_header_leaves_the_dates_below_it_dates():
    with xlsxwriter.Workbook("book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", datetime(2024, 3, 1, 9, 30))
        sheet.write_row("A3", ["v", "n"])
        sheet.write_row("A4", [date(2024, 1, 1), 1])
    assert values("book.xlsx") == [date(2024, 1, 1)]


def test_a_second_row_of_names_is_an_error_whose_hint_works():
    rows = [["name", "height", "weight"], ["first", "standing", "morning"], ["Ann", 170, 60]]
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    with pytest.raises(StageError, match=r'(?s)Sheet1!A2.*units="drop"'):
        read_excel("book.xlsx").run()
    assert read_excel("book.xlsx", units="drop").run().items == [
        {"name": "Ann", "height": 170, "weight": 60}
    ]
