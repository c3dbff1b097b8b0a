"""The script that loads one sheet of a workbook, and writes it to stdout as pickles.

calamine holds all cells between the first and the last, and aborts the process if they do not fit.
So it runs apart from the user's process, under a cap on memory. This script imports nothing of
pipekit. `sheets.py` starts it and reads its messages.

calamine leaves some things out, such as formulas and the last digits of a long integer. Those are
looked up in the XML of the workbook. Rows and columns count from 0.
"""

import math
import pickle
import posixpath
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import islice, product
from typing import IO, Any
from xml.etree import ElementTree

Place = tuple[int, int]
"""The row and the column of a cell."""

_BATCH_ROWS = 1_200
_LONG_INTEGER = rb"-?\d{16,400}(?=(?:\.0*)?(?:<|$))"
_TIME_FORMATS = {"18", "19", "20", "21", "45", "47"}
"""The built-in formats that show a time of day and no date."""
_LONGEST_DURATION = 3_650
"""In days. A larger number is a datetime of which only the time is shown."""
_LAST_DURATION_YEAR = 1914
"""calamine may give a duration as a day up to this year."""
_MILLISECONDS_A_DAY = 86_400_000


# Formulas that sum up a column, in xlsx and in ods

_SUMMARY = re.compile(
    r"""
    (?:SUM|AVERAGE|MEDIAN|MIN|MAX|COUNTA?|SUBTOTAL)\(
        (?:\d+[,;])?                    # the number of SUBTOTAL's function
        ([A-Z]+)\d+ (?:[:,;]\1\d+)+     # B2:B9 or B2,B5
    \)
    | ([A-Z]+)\d+ (?:\+\2\d+)+          # B2+B5
    """,
    re.VERBOSE,
)


def _column_number(letters: bytes) -> int:
    """Return the number of a column such as AB."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - 64  # A is 65
    return number - 1


def _note_summary(sums: dict[int, float], formula: str, row: int, column: int) -> None:
    """Count a formula that sums up its own column. Infinity marks a row that is surely a total."""
    if re.match(r"SUBTOTAL\(10\d,\w*\[", formula):  # the total row of an Excel table
        sums[row] = math.inf
        return
    code = re.sub(r"^of:=|[$\[\]. ]", "", formula)  # ods writes of:=SUM([.B2:.B9])
    summary = _SUMMARY.fullmatch(code)
    if not summary:
        return
    letters = summary[1] or summary[2]
    if _column_number(letters.encode()) != column:
        return
    last_summed = re.fullmatch(r"SU.*:[A-Z]+(\d+)\)", code)
    if last_summed and int(last_summed[1]) <= row:  # a SUM or SUBTOTAL of the cells above
        sums[row] = math.inf
    else:
        sums[row] = sums.get(row, 0) + 1


# The XML of an xlsx file. Any tag may have the prefix of a namespace.

_CELL_TAG = rb'<(?:\w+:)?c\b(?=[^>]*?\br="([A-Z]+)(\d+)")([^>]*)>\s*'
"""Matches `<c r="B7" ...>`. Its groups are the letters, the row's number and all attributes."""
_FORMULA_TAG = rb"<(?:\w+:)?f\b[^>]*?(?:/>|>([^<]*)<[^>]*>)\s*"
"""Matches `<f>B5+B6</f>` or `<f .../>`. Its group is the formula."""
_RESULT_START = rb"(<(?:\w+:)?(?:v>0<|v>[^<]|is>))?"
"""Matches the start of a stored result, as far as it takes to tell whether that is 0."""
_FORMULA_CELL = re.compile(_CELL_TAG + _FORMULA_TAG + _RESULT_START)
_BLANK_RECORD = re.compile(rb'<row r="(\d+)"><c r="A\1" t="inlineStr"><is><t></t></is></c></')
"""Matches the row that `write_excel` writes for a record with no value."""


def _open_sheet(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open the XML of a sheet within an xlsx file."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = next(one for one in sheets if one.get("name") == name)
    link = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
    target = posixpath.normpath(posixpath.join("/xl", targets[link]))
    return archive.open(target[1:])


def _whole_rows(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the XML of a sheet in chunks that never end within a cell."""
    pending: list[bytes] = []
    while data := file.read(2**20):
        end = data.rfind(b"row>")
        if end < 0:
            pending.append(data)
        else:
            yield b"".join([*pending, data[:end]])
            pending = [data[end:]]
    yield b"".join(pending)


def _places_filled_by(cell: bytes, row: int, column: int) -> Iterable[Place]:
    """Return the places that a formula fills. An array formula fills a range."""
    if b't="array"' in cell:
        last = re.search(rb'\bref="\w+:([A-Z]+)(\d+)"', cell)
        if last:
            rows = range(row, int(last[2]))
            columns = range(column, _column_number(last[1]) + 1)
            return product(rows, columns)
    return [(row, column)]


class _XlsxScan:
    """The formulas with no stored result, the rows of sums and the blank records of an xlsx sheet.

    A program that cannot calculate, such as XlsxWriter, stores 0 for each formula and asks for a
    calculation on loading. In such a file, a formula that gives 0 all down its column has no
    results. A formula's shape is its column and its text without the numbers of rows.
    """

    def __init__(self, archive: zipfile.ZipFile, sheet: str) -> None:
        self.sums: dict[int, float] = {}
        self.blank_records: set[int] = set()
        self._without_result: list[Place] = []
        self._zeros_by_shape: defaultdict[tuple[int, bytes], list[Place]] = defaultdict(list)
        self._calculated_shapes: set[tuple[int, bytes]] = set()
        workbook = archive.read("xl/workbook.xml")
        self._asks_to_calculate = bool(re.search(rb'fullCalcOnLoad="(1|true)"', workbook))
        for xml in _whole_rows(_open_sheet(archive, sheet)):
            # A search for plain bytes spares most chunks the slower patterns.
            if b"<t></t>" in xml:
                self.blank_records.update(int(number) - 1 for number in _BLANK_RECORD.findall(xml))
            if b"<f" in xml or b":f" in xml:
                self._note_formulas(xml)

    def _note_formulas(self, xml: bytes) -> None:
        for cell in _FORMULA_CELL.finditer(xml):
            letters, number, attributes, formula, result = cell.groups(b"")
            row = int(number) - 1
            column = _column_number(letters)
            is_text = b't="str"' in attributes
            if not result and not is_text:
                self._without_result += _places_filled_by(cell[0], row, column)
            elif self._asks_to_calculate:
                shape = (column, formula.translate(None, b"0123456789"))
                if result.endswith(b">0<") and b't="b"' not in attributes:
                    self._zeros_by_shape[shape] += _places_filled_by(cell[0], row, column)
                elif not is_text:
                    self._calculated_shapes.add(shape)
            _note_summary(self.sums, formula.decode(), row, column)

    def uncalculated(self) -> dict[int, list[int]]:
        """Return for each row the columns whose formulas have no stored result."""
        places = list(self._without_result)
        for shape, zeros in self._zeros_by_shape.items():
            if shape not in self._calculated_shapes:
                places += zeros
        columns_by_row: dict[int, list[int]] = {}
        for row, column in places:
            columns_by_row.setdefault(row, []).append(column)
        return columns_by_row


def _stored_numbers(
    path: str, sheet: str, number: bytes, *, only_near: bytes = b""
) -> Iterator[tuple[Place, bytes, bytes]]:
    """Yield the place, attributes and digits of each xlsx cell whose value starts with a pattern.

    Chunks that lack the bytes `only_near` are not searched. Another format gives no cells.
    """
    cell = re.compile(rb"%b(?:%b)?<(?:\w+:)?v>(%b)" % (_CELL_TAG, _FORMULA_TAG, number))
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for xml in _whole_rows(_open_sheet(archive, sheet)):
            if only_near not in xml:
                continue
            for letters, row, attributes, _, digits in cell.findall(xml):
                yield (int(row) - 1, _column_number(letters)), attributes, digits


@cache
def _negative_places(path: str, sheet: str) -> set[Place]:
    """Find the negative numbers of an xlsx file. calamine gives -6:00 as the time 18:00."""
    return {place for place, _, _ in _stored_numbers(path, sheet, b"-", only_near=b"v>-")}


def _shows_only_a_time(number_format: str) -> bool:
    # Quoted text, [colours] and escaped characters are no part of a date or a time.
    code = re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", number_format).lower()
    return bool(re.search("[hs]", code)) and not re.search("[dy]", code)


def _time_styles(path: str) -> set[int]:
    """Return the styles of an xlsx file whose format, such as h:mm, shows no date."""
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
        formats = set(_TIME_FORMATS)
        for custom in styles.iterfind("{*}numFmts/{*}numFmt"):
            if _shows_only_a_time(custom.get("formatCode", "")):
                formats.add(custom.get("numFmtId", ""))
        cell_styles = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        return {number for number, style in cell_styles if style.get("numFmtId") in formats}
    return set()


@cache
def _long_times(path: str, sheet: str) -> dict[Place, timedelta]:
    """Find the times of a day or more in an xlsx file. calamine gives 30:00 as a day in 1900."""
    styles = _time_styles(path)
    if not styles:
        return {}
    durations = {}
    for place, attributes, digits in _stored_numbers(path, sheet, rb"[1-9][\d.]*(?=<)"):
        style = re.search(rb'\bs="(\d+)"', attributes)
        if style and int(style[1]) in styles and float(digits) < _LONGEST_DURATION:
            durations[place] = timedelta(milliseconds=round(float(digits) * _MILLISECONDS_A_DAY))
    return durations


# The XML of an ods file

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


class _OdsScan:
    """The merged ranges, the rows of sums and the long integers of an ods sheet."""

    def __init__(self, archive: zipfile.ZipFile, sheet: str) -> None:
        self.merged: list[tuple[Place, Place]] = []
        self.sums: dict[int, float] = {}
        self.long_integers: dict[Place, int] = {}
        self._long_in_row: dict[int, int] = {}
        self._scan(archive.open("content.xml"), sheet)

    def _scan(self, file: IO[bytes], sheet: str) -> None:
        """Go through all cells. One element may stand for several equal cells or rows."""
        is_wanted_sheet = False
        row = 0
        column = 0
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            tag = element.tag.removeprefix(_TABLE)
            if event == "start":
                if tag == "table":
                    is_wanted_sheet = element.get(f"{_TABLE}name") == sheet
                    row = 0
            elif tag in ("table-cell", "covered-table-cell"):
                end = column + int(element.get(f"{_TABLE}number-columns-repeated", 1))
                if is_wanted_sheet:
                    self._note_cell(element, row, column, end)
                column = end
            elif tag == "table-row":
                end = row + int(element.get(f"{_TABLE}number-rows-repeated", 1))
                if self._long_in_row:
                    self._note_long_integers(range(row, end))
                row = end
                column = 0
                element.clear()

    def _note_cell(self, cell: ElementTree.Element, row: int, column: int, end: int) -> None:
        height = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
        width = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
        if height * width > 1:
            last = (row + height - 1, column + width - 1)
            self.merged.append(((row, column), last))
        formula = cell.get(f"{_TABLE}formula")
        if formula:
            _note_summary(self.sums, formula, row, column)
        value = cell.get(f"{_OFFICE}value", "")
        if len(value) > 15:  # this spares most cells the pattern
            digits = re.match(_LONG_INTEGER, value.encode())
            if digits:
                self._long_in_row |= dict.fromkeys(range(column, end), int(digits[0]))

    def _note_long_integers(self, rows: range) -> None:
        for column, number in self._long_in_row.items():
            for row in rows:
                self.long_integers[row, column] = number
        self._long_in_row.clear()


# Correcting the cells that calamine gives


@cache
def _long_integers(path: str, sheet: str) -> dict[Place, int]:
    """Find the integers that calamine rounds, as it gives every number as a float."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "content.xml" in archive.namelist():
                return _OdsScan(archive, sheet).long_integers
    return {place: int(digits) for place, _, digits in _stored_numbers(path, sheet, _LONG_INTEGER)}


def _replaced(
    cells: Sequence[Any], first: Place, types: set[type], stored: dict[Place, Any]
) -> list[Any]:
    """Put the stored value in the place of each cell of some types that has one."""
    top, column = first
    return [
        stored.get((row, column), cell) if type(cell) in types else cell
        for row, cell in enumerate(cells, top)
    ]


def _with_ints(cells: Sequence[Any], first: Place, path: str, sheet: str) -> list[Any]:
    """Turn whole floats into ints. Past about 2**53 a float is not exact, so the XML is asked."""
    numbers = [
        int(cell) if type(cell) is float and cell.is_integer() and -9e15 < cell < 9e15 else cell
        for cell in cells
    ]
    if any(type(cell) is float and cell.is_integer() for cell in numbers):
        return _replaced(numbers, first, {float}, _long_integers(path, sheet))
    return numbers


def _with_negative_times_marked(
    cells: Sequence[Any], first: Place, negatives: set[Place], *, doubts_midnight: bool
) -> list[Any]:
    top, column = first
    marked = list(cells)
    for row, cell in enumerate(cells, top):
        if type(cell) is not time:
            continue
        if (row, column) in negatives or (doubts_midnight and cell == time()):
            marked[row - top] = b"#NEGATIVE TIME"
    return marked


def _corrected(
    cells: Sequence[Any], error_type: Any, first: Place, origin: tuple[str, str]
) -> tuple[Any, ...]:
    """Return some cells of one column, from the place `first` down, as the file means them.

    An error becomes its text as bytes, which no other cell is.
    """
    path, sheet = origin
    types = set(map(type, cells))
    if float in types:
        cells = _with_ints(cells, first, path, sheet)
    days = types & {date, datetime}
    if days and any(type(cell) in days and cell.year <= _LAST_DURATION_YEAR for cell in cells):
        cells = _replaced(cells, first, days, _long_times(path, sheet))
    if time in types:
        # In xls, which is no zip, a date before 1900 shows only as a midnight among dates.
        doubts_midnight = bool(days) and not zipfile.is_zipfile(path)
        negatives = _negative_places(path, sheet)
        cells = _with_negative_times_marked(
            cells, first, negatives, doubts_midnight=doubts_midnight
        )
    if error_type in types:
        cells = [cell.value.encode() if type(cell) is error_type else cell for cell in cells]
    return tuple(cells)


# Loading


def _matching_names(names: list[str], wanted: str | int | None) -> list[str]:
    """Return the sheets that `sheet=` may mean. An exact name beats one in another letter case."""
    if wanted is None:
        return names
    if isinstance(wanted, int):
        return names[wanted : wanted + 1]
    if wanted in names:
        return [wanted]
    folded = wanted.strip().casefold()
    return [name for name in names if name.strip().casefold() == folded]


def _choose_sheet(book: Any, names: list[str], is_ods: bool) -> tuple[Any, list[str]]:
    """Return the first of some sheets that has data, or else the first, and all that have data."""
    chosen = None
    with_data = []
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        if sheet.height:
            with_data.append(name)
        if chosen is None or with_data == [name]:
            chosen = sheet
    return chosen, with_data


def _description(path: str, sheet: Any, is_ods: bool) -> dict[str, Any]:
    """Return the fields of `sheets.Sheet`. The last rows of each type are yet to be filled in."""
    description = {
        "name": sheet.name,
        "start": sheet.start or (0, 0),
        "merged": [] if is_ods else sheet.merged_cell_ranges,
        "uncalculated": {},
        "sums": {},
        "blank_records": set(),
        "last_datetimes": {},
        "last_durations": {},
    }
    if not zipfile.is_zipfile(path):
        return description
    with zipfile.ZipFile(path) as archive:
        if is_ods:
            ods = _OdsScan(archive, sheet.name)
            description["merged"] = ods.merged
            description["sums"] = ods.sums
        elif "xl/workbook.xml" in archive.namelist():
            xlsx = _XlsxScan(archive, sheet.name)
            description["uncalculated"] = xlsx.uncalculated()
            description["sums"] = xlsx.sums
            description["blank_records"] = xlsx.blank_records
    return description


def _batches(path: str, sheet: Any, error_type: type) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number of the first row of each batch, and its columns."""
    if not sheet.height:
        return
    _, left = sheet.start or (0, 0)
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    top = 0
    while batch := list(islice(rows, _BATCH_ROWS)):
        columns = []
        for column, cells in enumerate(zip(*batch, strict=True), left):
            columns.append(_corrected(cells, error_type, (top, column), (path, sheet.name)))
        yield top, columns
        top += len(batch)


def _note_last_times(description: dict[str, Any], top: int, columns: list[Any]) -> None:
    """Note for each column the last row that has a datetime, and the last that has a duration."""
    for column, cells in enumerate(columns):
        bottom = top + len(cells) - 1
        types_upward = list(map(type, reversed(cells)))
        if datetime in types_upward:
            description["last_datetimes"][column] = bottom - types_upward.index(datetime)
        if timedelta in types_upward:
            description["last_durations"][column] = bottom - types_upward.index(timedelta)


def _messages(path: str, wanted: str | int | None, is_ods: bool) -> Iterator[bytes]:
    """Yield as pickles the description of the sheet, each batch of its rows, and then None.

    If `wanted` is not just one sheet, the only message has the names to choose from.
    """
    import python_calamine as calamine

    with open(path, "rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
    worksheet = calamine.SheetTypeEnum.WorkSheet
    names = [one.name for one in book.sheets_metadata if one.typ == worksheet]
    sheet, with_data = _choose_sheet(book, _matching_names(names, wanted), is_ods)
    if sheet is None or len(with_data) > 1:
        yield pickle.dumps({"names": with_data or names, "are_several": bool(with_data)})
        return
    description = _description(path, sheet, is_ods)
    # A column's type shows only at its end, so the batches wait. They are smallest as pickles.
    pickles = []
    for top, columns in _batches(path, sheet, calamine.CellError):
        _note_last_times(description, top, columns)
        pickles.append(pickle.dumps(columns))
    yield pickle.dumps(description)
    yield from pickles
    yield pickle.dumps(None)


def _cap_memory(size: int) -> None:
    """Limit the memory of this process where the system can, and have it leave no core dump."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft >= 0:  # a negative limit means none
            size = min(size, soft)
        resource.setrlimit(resource.RLIMIT_AS, (size, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main() -> None:
    """Answer the request on stdin. Text is a message of failure, and silence a lack of memory."""
    most_bytes, path, wanted, is_ods = pickle.load(sys.stdin.buffer)
    _cap_memory(most_bytes)
    try:
        sys.stdout.buffer.writelines(_messages(path, wanted, is_ods))
    except MemoryError:
        sys.exit(1)
    except BaseException as problem:  # a panic in Rust is no Exception
        if "limit exceeded" in str(problem):  # calamine's own check, for the largest areas
            sys.exit(1)
        sys.stdout.buffer.write(pickle.dumps(str(problem) or type(problem).__name__))


if __name__ == "__main__":
    main()
