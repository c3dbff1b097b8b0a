"""Writing a workbook of one sheet. The rows wait on disk until the header and widths are known."""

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

MOST_ROWS, MOST_COLUMNS, MOST_LETTERS = 1_048_575, 16_384, 32_767
WIDEST = 60
_RUNS_INTO_A_CODE = re.compile(
    r"_x[0-9A-Fa-f]{4}(_x[0-9A-Fa-f]{4}_|[\0-\x08\x0b-\x1f\ufffe\uffff])"
).search
"""XlsxWriter spells a control character as a code, and escapes only one of two that touch."""

Cell = tuple[Any, str]
"""A value that a sheet holds exactly, and its number format."""


class _Exact(float):
    """XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return float.__repr__(self)


def _number(value: Any) -> Cell | None:
    if isinstance(value, int):
        return (value, "0" * (abs(value) >= 10**11)) if abs(value) < 10**15 else None
    if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise Refused(f"{value} has no form in a sheet\nturn it into None or text first")
    if isinstance(value, float) or is_quotient(value):
        return float(value), ""
    _, digits, exponent = value.as_tuple()
    is_short = len("".join(map(str, digits)).rstrip("0")) <= 15 and -300 < value.adjusted() < 15
    return (
        (float(value), f"0.{'0' * -exponent}" if -16 < exponent < 0 else "") if is_short else None
    )


def _time(value: Any) -> Cell | None:
    """A sheet has no zones, no microseconds, and no sure days before March 1900."""
    if isinstance(value, timedelta):
        return (
            (value, "[h]:mm:ss")
            if 0 <= value.days < 10**5 and not value.microseconds % 1_000
            else None
        )
    fraction = getattr(value, "microsecond", 0)
    if (
        getattr(value, "tzinfo", None)
        or fraction % 1_000
        or (isinstance(value, date) and value.isoformat() < "1900-03")
    ):
        return None
    clock = "hh:mm:ss.000" if fraction else "hh:mm:ss"
    return value, clock if isinstance(value, time) else f"yyyy-mm-dd {clock}" if isinstance(
        value, datetime
    ) else "yyyy-mm-dd"


def _cell(name: Any, value: Any) -> Cell:
    if isinstance(value, bool):
        return value, ""
    if isinstance(value, int | float | Decimal) and (cell := _number(value)):
        return cell
    if is_nat(type(value)):
        return "", ""
    is_time = isinstance(value, date | time | timedelta) and not has_nanoseconds(value)
    if is_time and (cell := _time(value)):
        return cell
    try:
        size = len((text := cell_text(value)).encode("utf-16-le")) // 2
    except UnicodeError:
        raise Refused(f"{name} is not valid Unicode") from None
    if size > MOST_LETTERS:
        raise Refused(
            f"{name} has {size:,} characters, and a cell holds {MOST_LETTERS:,}\n"
            "use truncate, or write CSV"
        )
    if "_x" in text and _RUNS_INTO_A_CODE(text):
        raise Refused(
            f"{name} has codes such as _x000D_x000A_, which a sheet would change\nuse sub"
        )
    return str.__str__(text), ""


def _width(value: Any, form: str) -> int:
    if type(value) is float:
        return max(min(len(repr(value)), 12), len(f"{value:.0f}") + len(form) - 1 if form else 0)
    return len(form) + 2 * ("[" in form) if ":" in form or "-" in form else len(str(value))


class _Workbook(BinarySink):
    def __init__(self, context: Context, path: str, sheet: str | None, mode: str | None) -> None:
        self.library = optional("xlsxwriter", "excel")
        super().__init__(context, path, "replace", "xlsx")
        self.sheet, self.rows, self.count = sheet, Spool(), 0
        self.widths: dict[Any, int] = {}
        others = [] if mode else [one for one in _sheets_in(self.path) if one != sheet]
        if len(others) > (sheet is None):
            raise PipelineError(
                f"{path} has the sheets {listing(others)}, which would be lost\n"
                'write to another file, or add mode="replace"'
            )

    def write(self, items: list[Any]) -> None:
        need_records(items)
        rows = [
            {name: _cell(name, one) for name, one in item.items() if one is not None}
            for item in items
        ]
        widths = self.widths | {
            name: _width(*_cell("a name", str(name))) + 1
            for item in items
            for name in item
            if name not in self.widths
        }
        self.count += len(rows)
        if self.count > MOST_ROWS or len(widths) > MOST_COLUMNS:
            limits = f"{MOST_ROWS:,} records and {MOST_COLUMNS:,} fields"
            raise DataError(
                f"a sheet holds at most {limits}\nwrite several files with by=, or write CSV"
            )
        for row in rows:
            for name, cell in row.items():
                widths[name] = max(widths[name], _width(*cell))
        self.widths = widths
        self.rows.extend(rows)

    def finish(self) -> None:
        with scratch_folder() as folder:
            path = os.path.join(folder, "book.xlsx")
            book = self.library.Workbook(
                path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
            )
            self._fill(book)
            book.close()
            with open(path, "rb") as file:
                shutil.copyfileobj(file, self.atomic.file)

    def _fill(self, book: Any) -> None:
        sheet, bold = book.add_worksheet(self.sheet), book.add_format({"bold": True})
        widths = self.widths or {name: len(str(name)) + 1 for name in self.layout.fields or ()}
        places = {name: place for place, name in enumerate(widths)}
        format_of = cache(lambda form: book.add_format({"num_format": form}) if form else None)
        sheet.freeze_panes(1, 0)
        for name, place in places.items():
            sheet.set_column(place, place, min(widths[name], WIDEST) + 2)
            sheet.write_string(0, place, str(name), bold)
        writers = {
            str: sheet.write_string, bool: sheet.write_boolean, int: sheet.write_number,
            float: lambda row, at, value, form: sheet.write_number(row, at, _Exact(value), form),
        }  # fmt: skip
        for number, row in enumerate(self.rows.read(), 1):
            self.context.check_cancelled()
            is_blank = True
            for name, (value, form) in row.items():
                if value != "":
                    write = writers.get(type(value), sheet.write_datetime)
                    write(number, places[name], value, format_of(form))
                    is_blank = False
            if is_blank:  # by this empty text, the reader tells the record from a gap
                sheet.write_string(number, 0, "")

    def close(self) -> None:
        self.rows.close()


def _sheets_in(path: str) -> list[str]:
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        text = archive.open("xl/workbook.xml").read(2**20).decode(errors="replace")
        return list(map(unescape, re.findall(r'<(?:\w+:)?sheet [^>]*?\bname="([^"]*)"', text)))
    return []


def _sheet_name(name: Any) -> Any:
    if name is not None and not re.fullmatch(r"(?!')[^\[\]:*?/\\\x00-\x1f]{1,31}(?<!')", name):
        raise ValueError("a sheet's name has 1 to 31 characters, and none of []:*?/\\")
    return name


@stage(kind="sink", takes_run=True, mutates=False, check=check_by)
def write_excel(
    context: Context,
    path: SinkPath,
    sheet: Annotated[str | None, _sheet_name] = None,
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
        return _Workbook(context, path, sheet, mode)

    return file_sink(context, path, "replace", by, make, is_text=False)
