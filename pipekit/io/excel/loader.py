"""The process that loads one sheet, and writes it to stdout as pickles.

calamine holds all cells between the first and the last, and aborts if they do not fit. So it runs
apart from the user's process, under a cap on memory. This script imports nothing of pipekit.
"""

import math
import pickle
import posixpath
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import chain, count, islice, product
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

_CELL = rb'<(?:\w+:)?c\b(?=[^>]*?\br="([A-Z]+)(\d+)")([^>]*)>\s*'
_CODE = rb"<(?:\w+:)?f\b[^>]*?(?:/>|>([^<]*)<[^>]*>)\s*"
_FORMULA = re.compile(_CELL + _CODE + rb"(<(?:\w+:)?(?:v>0<|v>[^<]|is>))?")
_NEGATIVE = re.compile(rb"%b(?:%b)?<(?:\w+:)?v>-" % (_CELL, _CODE))
_LONG_INTEGER = rb"-?\d{16,400}(?=(?:\.0*)?(?:<|$))"
_TIME_FORMATS = {"18", "19", "20", "21", "45", "47"}
"""The built-in formats that show a time of day and no date."""
_LONGEST_DURATION = 3_650
"""In days. A larger number is a datetime of which only the time is shown."""
_SUMMARY = re.compile(
    r"(?:SUM|AVERAGE|MEDIAN|MIN|MAX|COUNTA?|SUBTOTAL)\((?:\d+[,;])?([A-Z]+)\d+(?:[:,;]\1\d+)+\)"
    r"|([A-Z]+)\d+(?:\+\2\d+)+"
)
_BLANK_RECORD = re.compile(rb'<row r="(\d+)"><c r="A\1" t="inlineStr"><is><t></t></is></c></')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
Place = tuple[int, int]


def _cap_memory(size: int) -> None:
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (size if soft < 0 else min(size, soft), hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str:
    """Return the name of a sheet's XML within an xlsx file."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    own = next(one for one in sheets if one.get("name") == sheet)
    link = next(value for name, value in own.items() if name.endswith("}id"))
    return posixpath.normpath(posixpath.join("/xl", targets[link]))[1:]


def _whole_rows(file: IO[bytes]) -> Iterator[bytes]:
    rest: list[bytes] = []
    while data := file.read(2**20):
        if (end := data.rfind(b"row>")) >= 0:
            yield b"".join([*rest, data[:end]])
            rest, data = [], data[end:]
        rest.append(data)
    yield b"".join(rest)


def _column(letters: bytes) -> int:
    return sum((byte - 64) * 26**n for n, byte in enumerate(reversed(letters))) - 1


def _note_summary(sums: dict[int, float], formula: str, row: int, column: int) -> None:
    """Count a formula that sums up its own column. A SUM of the cells above settles its row."""
    code = re.sub(r"^of:=|[$\[\]. ]", "", formula)
    found = _SUMMARY.fullmatch(code)
    if re.match(r"SUBTOTAL\(10\d,\w*\[", formula):
        sums[row] = math.inf
    elif found and _column((found[1] or found[2]).encode()) == column:
        above = re.fullmatch(r"SU.*:[A-Z]+(\d+)\)", code)
        sums[row] = sums.get(row, 0) + (math.inf if above and int(above[1]) <= row else 1)


def _in_xlsx(file: IO[bytes], book: bytes) -> dict[str, Any]:
    """Find the formulas with no stored result, the rows of sums, and the records of blanks.

    A program that cannot calculate, such as XlsxWriter, asks in the `book` for a calculation on
    loading, and stores 0. There, a formula that gives 0 all down its column has no results.
    """
    asks_to_calculate = re.search(rb'fullCalcOnLoad="(1|true)"', book)
    missing: list[Place] = []
    zeros: defaultdict[tuple[int, bytes], list[Place]] = defaultdict(list)
    calculated: set[tuple[int, bytes]] = set()
    sums: dict[int, float] = {}
    blank_records: set[int] = set()
    for data in _whole_rows(file):
        if b"<t></t>" in data:
            blank_records.update(int(number) - 1 for number in _BLANK_RECORD.findall(data))
        for found in _FORMULA.finditer(data) if b"<f" in data or b":f" in data else ():
            letters, number, attributes, formula, result = found.groups(b"")
            row, column = int(number) - 1, _column(letters)
            shape = column, formula.translate(None, b"0123456789")
            if not result and b't="str"' not in attributes:
                missing += _cells_of(found[0], row, column)
            elif asks_to_calculate and result.endswith(b">0<") and b't="b"' not in attributes:
                zeros[shape] += _cells_of(found[0], row, column)
            elif asks_to_calculate and b't="str"' not in attributes:
                calculated.add(shape)
            _note_summary(sums, formula.decode(), row, column)
    unsaved: dict[int, list[int]] = {}
    for row, column in chain(
        missing, *(zeros[shape] for shape in zeros if shape not in calculated)
    ):
        unsaved.setdefault(row, []).append(column)
    return {"unsaved": unsaved, "sums": sums, "blank_records": blank_records}


def _cells_of(cell: bytes, row: int, column: int) -> Iterable[Place]:
    """Return the places that a formula fills. That of an array fills a range."""
    if b't="array"' in cell and (last := re.search(rb'\bref="\w+:([A-Z]+)(\d+)"', cell)):
        return product(range(row, int(last[2])), range(column, _column(last[1]) + 1))
    return [(row, column)]


@cache
def _negatives(path: str, sheet: str) -> set[Place]:
    """Find the negative numbers of an xlsx file. calamine gives -6:00 as the time 18:00."""
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {
            (int(row) - 1, _column(letters))
            for data in _whole_rows(archive.open(_part_of(archive, sheet)))
            for letters, row, *_ in (_NEGATIVE.findall(data) if b"v>-" in data else ())
        }
    return set()


def _stored_numbers(path: str, sheet: str, number: bytes) -> Iterator[tuple[Place, bytes, bytes]]:
    """Yield the place, attributes and digits of each cell in an xlsx file that fits a pattern."""
    cell = re.compile(rb"%b(?:%b)?<(?:\w+:)?v>(%b)" % (_CELL, _CODE, number))
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for data in _whole_rows(archive.open(_part_of(archive, sheet))):
            for letters, row, attributes, _, digits in cell.findall(data):
                yield (int(row) - 1, _column(letters)), attributes, digits


@cache
def _long_integers(path: str, sheet: str) -> dict[Place, int]:
    """Find the integers that calamine rounds, as it gives every number as a float."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "content.xml" in archive.namelist():
                return _in_ods(archive.open("content.xml"), sheet).long_integers
    return {place: int(digits) for place, _, digits in _stored_numbers(path, sheet, _LONG_INTEGER)}


def _time_styles(path: str) -> set[int]:
    """Return the styles of an xlsx file whose format, such as h:mm, shows no date."""
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
        formats = set(_TIME_FORMATS)
        for custom in styles.iterfind("{*}numFmts/{*}numFmt"):
            code = re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", custom.get("formatCode", "")).lower()
            if re.search("[hs]", code) and not re.search("[dy]", code):
                formats.add(custom.get("numFmtId", ""))
        cell_styles = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        return {place for place, style in cell_styles if style.get("numFmtId") in formats}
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
            durations[place] = timedelta(milliseconds=round(float(digits) * 86_400_000))
    return durations


class _OdsFacts(NamedTuple):
    merged: list[tuple[Place, Place]]
    sums: dict[int, float]
    long_integers: dict[Place, int]


def _in_ods(file: IO[bytes], sheet: str) -> _OdsFacts:
    """Find what calamine does not give here: merged ranges, rows of sums and long integers."""
    long_integers: dict[Place, int] = {}
    in_row: dict[int, int] = {}
    merged: list[tuple[Place, Place]] = []
    sums: dict[int, float] = {}
    is_ours = False
    row = column = 0
    for event, element in ElementTree.iterparse(file, ("start", "end")):
        tag = element.tag.removeprefix(_TABLE)
        if event == "start" and tag == "table":
            is_ours, row = element.get(f"{_TABLE}name") == sheet, 0
        elif event == "end" and tag in ("table-cell", "covered-table-cell"):
            rows, columns = (
                int(element.get(f"{_TABLE}number-{one}-spanned", 1)) for one in ("rows", "columns")
            )
            if is_ours and rows * columns > 1:
                merged.append(((row, column), (row + rows - 1, column + columns - 1)))
            if is_ours and (code := element.get(f"{_TABLE}formula")):
                _note_summary(sums, code, row, column)
            end = column + int(element.get(f"{_TABLE}number-columns-repeated", 1))
            value = element.get(f"{_OFFICE}value", "")
            if is_ours and len(value) > 15 and (digits := re.match(_LONG_INTEGER, value.encode())):
                in_row |= dict.fromkeys(range(column, end), int(digits[0]))
            column = end
        elif event == "end" and tag == "table-row":
            end = row + int(element.get(f"{_TABLE}number-rows-repeated", 1))
            for column, number in in_row.items():
                long_integers |= dict.fromkeys(product(range(row, end), [column]), number)
            row = end
            column = 0
            in_row.clear()
            element.clear()
    return _OdsFacts(merged, sums, long_integers)


def _facts(path: str, sheet: Any, is_ods: bool) -> dict[str, Any]:
    facts = {
        "merged": [] if is_ods else sheet.merged_cell_ranges,
        "unsaved": {},
        "sums": {},
        "blank_records": set(),
    }
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if is_ods:
                found = _in_ods(archive.open("content.xml"), sheet.name)
                facts |= {"merged": found.merged, "sums": found.sums}
            elif "xl/workbook.xml" in archive.namelist():
                facts |= _in_xlsx(
                    archive.open(_part_of(archive, sheet.name)), archive.read("xl/workbook.xml")
                )
    return facts | {"name": sheet.name, "start": sheet.start or (0, 0)}


def _messages(path: str, wanted: str | int | None, is_ods: bool) -> Iterator[bytes]:
    """Yield as pickles the facts of the sheet and its rows, or else the names to choose from."""
    import python_calamine as calamine

    with open(path, "rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
    names = [
        one.name for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    if isinstance(wanted, int):
        chosen = names[wanted : wanted + 1]
    else:
        chosen = [
            name
            for name in names
            if wanted is None or name.strip().casefold() == wanted.strip().casefold()
        ]
        chosen = [wanted] if wanted in chosen else chosen
    sheet, filled = None, []
    for name in chosen:
        one = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        filled += [name] * bool(one.height)
        sheet = one if sheet is None or filled == [name] else sheet
    if sheet is None or len(filled) > 1:
        yield pickle.dumps({"names": filled or names, "are_several": bool(filled)})
        return
    facts = _facts(path, sheet, is_ods)
    facts.update(last_datetimes={}, last_durations={})
    pickles = []  # a column's type shows only at its end, and its cells are smallest as pickles
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.height else iter(())
    for top in count(0, 1_200):
        if not (batch := list(islice(rows, 1_200))):
            break
        columns = [
            _plain(cells, calamine.CellError, (top, column), (path, sheet.name))
            for column, cells in enumerate(zip(*batch, strict=True), (sheet.start or (0, 0))[1])
        ]
        for column, cells in enumerate(columns):
            types = list(map(type, reversed(cells)))
            for kind, name in (datetime, "last_datetimes"), (timedelta, "last_durations"):
                if kind in types:
                    facts[name][column] = top + len(cells) - 1 - types.index(kind)
        pickles.append(pickle.dumps(columns))
    yield pickle.dumps(facts)
    yield from pickles
    yield pickle.dumps(None)


def _replaced(cells: Any, first: Place, types: set[type], stored: dict[Place, Any]) -> list[Any]:
    """Put the stored value in the place of each cell of some types that has one."""
    top, column = first
    return [
        stored.get((row, column), cell) if type(cell) in types else cell
        for row, cell in enumerate(cells, top)
    ]


def _plain(cells: Any, error: Any, first: Place, sheet: tuple[str, str]) -> Any:
    """Make whole numbers ints. An error becomes its text, as bytes, which no other cell is."""
    types = set(map(type, cells))
    if float in types:
        cells = [
            int(c) if type(c) is float and c.is_integer() and -9e15 < c < 9e15 else c for c in cells
        ]
        if any(type(cell) is float and cell.is_integer() for cell in cells):
            cells = _replaced(cells, first, {float}, _long_integers(*sheet))
    days = types & {date, datetime}
    if days and any(type(cell) in days and cell.year < 1915 for cell in cells):
        cells = _replaced(cells, first, days, _long_times(*sheet))
    if time in types:
        # In xls, a date before 1900 shows only as a midnight among dates.
        has_dates = not (types.isdisjoint({date, datetime}) or zipfile.is_zipfile(sheet[0]))
        negatives = _negatives(*sheet)
        cells = [
            b"#NEGATIVE TIME"
            if type(c) is time and ((row, first[1]) in negatives or (has_dates and c == time()))
            else c
            for row, c in enumerate(cells, first[0])
        ]
    if error in types:
        cells = [c.value.encode() if type(c) is error else c for c in cells]
    return tuple(cells)


if __name__ == "__main__":
    most_bytes, *settings = pickle.load(sys.stdin.buffer)
    _cap_memory(most_bytes)
    try:
        sys.stdout.buffer.writelines(_messages(*settings))
    except MemoryError:
        sys.exit(1)
    except BaseException as problem:  # a panic in Rust is no Exception
        if "limit exceeded" in str(problem):  # calamine's own check, for the largest areas
            sys.exit(1)
        sys.stdout.buffer.write(pickle.dumps(f"{problem}" or type(problem).__name__))
