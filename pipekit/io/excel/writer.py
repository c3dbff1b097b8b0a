"""The sink that writes a workbook of one sheet.

The rows wait on disk until the header and the widths of the columns are known.
"""

import math
import os
import re
import shutil
import zipfile
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from html import unescape
from itertools import chain
from typing import Annotated, Any, Literal

from pipekit import DataError, PipelineError, Refused, Sink, stage
from pipekit.plugin import (
    BinarySink,
    By,
    Context,
    Method,
    SinkPath,
    Spool,
    cell_text,
    check_by,
    file_sink,
    has_nanoseconds,
    is_nat,
    is_quotient,
    listing,
    need_records,
    optional,
    scratch_folder,
)

MOST_ROWS = 1_048_575
MOST_COLUMNS = 16_384
MOST_CHARACTERS = 32_767
"""The limits of a sheet: its rows below the header, its columns, and the text in one cell."""
_WIDEST_COLUMN = 60
_WIDEST_FLOAT = 12
_LONGEST_DURATION = 100_000
"""In days."""
_TOUCHING_CODES = re.compile(r"_x[0-9A-Fa-f]{4}(_x[0-9A-Fa-f]{4}_|[\0-\x08\x0b-\x1f\ufffe\uffff])")
"""XlsxWriter spells a control character as a code, and escapes only one of two that touch."""
_SHEET_NAME = re.compile(r"(?!')[^\[\]:*?/\\\x00-\x1f]{1,31}(?<!')")

Cell = tuple[Any, str]
"""A value that a sheet holds exactly, and its number format. A plain tuple is quickest to make."""


class _FullFloat(float):
    """A float that is printed in full. XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return float.__repr__(self)


def _number_cell(value: Any) -> Cell | None:
    """Return the cell of a number, or None if it has more than the 15 digits that a sheet keeps."""
    if isinstance(value, int):
        size = abs(value)
        if size < 10**11:
            return value, ""
        if size < 10**15:
            return value, "0"  # the general format would show it with an exponent
        return None
    is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
    if not is_finite:
        raise Refused(f"{value} has no form in a sheet\nturn it into None or text first")
    if isinstance(value, float) or is_quotient(value):
        return float(value), ""
    _, digits, exponent = value.as_tuple()
    significant = "".join(map(str, digits)).rstrip("0")
    if len(significant) > 15 or not -300 < value.adjusted() < 15:
        return None
    if -16 < exponent < 0:
        return float(value), "0." + "0" * -exponent
    return float(value), ""


def _time_cell(value: Any) -> Cell | None:
    """Return the cell of a date, a time or a duration, or None if a sheet would change it.

    A sheet has no zones, no microseconds, and no reliable days before March 1900.
    """
    if isinstance(value, timedelta):
        if not 0 <= value.days < _LONGEST_DURATION or value.microseconds % 1_000:
            return None
        return value, "[h]:mm:ss"
    microseconds = getattr(value, "microsecond", 0)
    if getattr(value, "tzinfo", None) or microseconds % 1_000:
        return None
    if isinstance(value, date) and value.isoformat() < "1900-03":
        return None
    clock = "hh:mm:ss.000" if microseconds else "hh:mm:ss"
    if isinstance(value, time):
        return value, clock
    if isinstance(value, datetime):
        return value, f"yyyy-mm-dd {clock}"
    return value, "yyyy-mm-dd"


def _cell(name: Any, value: Any) -> Cell:
    """Return the cell for a field's value. What a sheet cannot hold in its own type is text."""
    if isinstance(value, bool):
        return value, ""
    if isinstance(value, int | float | Decimal):
        cell = _number_cell(value)
        if cell:
            return cell
    if is_nat(type(value)):
        return "", ""
    if isinstance(value, date | time | timedelta) and not has_nanoseconds(value):
        cell = _time_cell(value)
        if cell:
            return cell
    try:
        text = cell_text(value)
        size = len(text.encode("utf-16-le")) // 2  # a sheet counts an emoji as two characters
    except UnicodeError:
        raise Refused(f"{name} is not valid Unicode") from None
    if size > MOST_CHARACTERS:
        raise Refused(
            f"{name} has {size:,} characters, and a cell holds {MOST_CHARACTERS:,}\n"
            "use truncate, or write CSV"
        )
    if "_x" in text and _TOUCHING_CODES.search(text):
        raise Refused(
            f"{name} has codes such as _x000D_x000A_, which a sheet would change\nuse sub"
        )
    return str.__str__(text), ""  # a subclass becomes a plain str, as cells are written by type


def _width(value: Any, number_format: str) -> int:
    """Estimate how many characters a cell shows."""
    if type(value) is float:
        width = min(len(repr(value)), _WIDEST_FLOAT)
        if number_format:
            whole_digits = len(f"{value:.0f}")
            return max(width, whole_digits + len(number_format) - 1)
        return width
    if "[" in number_format:  # a duration may have many digits of hours
        return len(number_format) + 2
    if ":" in number_format or "-" in number_format:
        return len(number_format)
    return len(str(value))


class _WorkbookSink(BinarySink):
    """Keeps the cells of the records on disk, and makes the workbook of them at the end."""

    def __init__(self, context: Context, path: str, sheet: str | None, mode: str | None) -> None:
        self.xlsxwriter = optional("xlsxwriter", "excel")
        super().__init__(context, path, "replace", "xlsx")
        self.sheet_name = sheet
        self.rows = Spool()
        self.row_count = 0
        self.widths: dict[Any, int] = {}
        """The width of each field's column, in the order of the header."""
        if mode is None:
            self._refuse_to_lose_sheets(path)

    def _refuse_to_lose_sheets(self, path: str) -> None:
        others = [name for name in _sheets_in(self.path) if name != self.sheet_name]
        may_replace = 1 if self.sheet_name is None else 0  # with no name given, the only sheet
        if len(others) > may_replace:
            raise PipelineError(
                f"{path} has the sheets {listing(others)}, which would be lost\n"
                'write to another file, or add mode="replace"'
            )

    def write(self, items: list[Any]) -> None:
        need_records(items)
        rows = []
        for item in items:
            row = {name: _cell(name, value) for name, value in item.items() if value is not None}
            rows.append(row)
        widths = dict(self.widths)  # a batch that is refused must leave no trace
        for name in chain.from_iterable(items):
            if name not in widths:
                widths[name] = _width(*_cell("a name", str(name))) + 1
        self.row_count += len(rows)
        if self.row_count > MOST_ROWS or len(widths) > MOST_COLUMNS:
            raise DataError(
                f"a sheet holds at most {MOST_ROWS:,} records and {MOST_COLUMNS:,} fields\n"
                "write several files with by=, or write CSV"
            )
        for row in rows:
            for name, cell in row.items():
                widths[name] = max(widths[name], _width(*cell))
        self.widths = widths
        self.rows.extend(rows)

    def finish(self) -> None:
        with scratch_folder() as folder:
            path = os.path.join(folder, "book.xlsx")
            options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
            book = self.xlsxwriter.Workbook(path, options)
            sheet = book.add_worksheet(self.sheet_name)
            columns = self._write_header(book, sheet)
            self._write_rows(book, sheet, columns)
            book.close()
            with open(path, "rb") as file:
                shutil.copyfileobj(file, self.atomic.file)

    def _write_header(self, book: Any, sheet: Any) -> dict[Any, int]:
        """Write the names of the fields, and return the column of each."""
        widths = self.widths
        if not widths:
            widths = {name: len(str(name)) + 1 for name in self.layout.fields or ()}
        bold = book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        columns = {name: column for column, name in enumerate(widths)}
        for name, column in columns.items():
            sheet.set_column(column, column, min(widths[name], _WIDEST_COLUMN) + 2)
            sheet.write_string(0, column, str(name), bold)
        return columns

    def _write_rows(self, book: Any, sheet: Any, columns: dict[Any, int]) -> None:
        @cache
        def style_of(number_format: str) -> Any:
            if not number_format:
                return None
            return book.add_format({"num_format": number_format})

        def write_float(row: int, column: int, value: float, style: Any) -> None:
            sheet.write_number(row, column, _FullFloat(value), style)

        writers = {
            str: sheet.write_string,
            bool: sheet.write_boolean,
            int: sheet.write_number,
            float: write_float,
        }
        for row, cells in enumerate(self.rows.read(), 1):
            self.context.check_cancelled()
            is_blank = True
            for name, (value, number_format) in cells.items():
                if value != "":
                    write = writers.get(type(value), sheet.write_datetime)
                    write(row, columns[name], value, style_of(number_format))
                    is_blank = False
            if is_blank:  # by this empty text, the reader tells the record from a gap
                sheet.write_string(row, 0, "")

    def close(self) -> None:
        self.rows.close()


def _sheets_in(path: str) -> list[str]:
    """Return the names of the sheets at a path, or none if no xlsx file is there."""
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        text = archive.open("xl/workbook.xml").read(2**20).decode(errors="replace")
        names = re.findall(r'<(?:\w+:)?sheet [^>]*?\bname="([^"]*)"', text)
        return list(map(unescape, names))
    return []


def _check_sheet_name(name: Any) -> Any:
    if name is not None and not _SHEET_NAME.fullmatch(name):
        raise ValueError("a sheet's name has 1 to 31 characters, and none of []:*?/\\")
    return name


@stage(kind="sink", takes_run=True, mutates=False, check=check_by)
def write_excel(
    context: Context,
    path: SinkPath,
    sheet: Annotated[str | None, _check_sheet_name] = None,
    *,
    mode: Method[Literal["replace"] | None] = None,
    by: By = None,
) -> Sink:
    """Write records as an xlsx file of one sheet. Text stays text, and never becomes a formula.

    A number or a time that a sheet would cut is written as text. To replace a workbook that has
    other sheets, add `mode="replace"`.

    >>> write_excel("stock.xlsx", "Stock").run([{"id": 1, "note": "=1+1"}]).written
    1
    """

    def make(context: Context, path: str) -> Sink:
        return _WorkbookSink(context, path, sheet, mode)

    return file_sink(context, path, "replace", by, make, is_text=False)
