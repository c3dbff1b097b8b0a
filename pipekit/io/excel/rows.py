"""One pass over the rows of a sheet: its header, its merged cells, and what is no record."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import chain, pairwise
from typing import Any, NamedTuple

from pipekit import DataError, Layout, Part
from pipekit.io.excel.sheets import Columns as Cells
from pipekit.io.excel.sheets import Sheet
from pipekit.plugin import (
    SAMPLE_LINES,
    Column,
    HeaderRow,
    Input,
    Later,
    Table,
    Units,
    WidthError,
    cell_text,
    check_one_table,
    encode_json,
    header_of,
    is_blank,
    is_total_label,
    quote,
    row_of_units,
    show,
    start_of_data,
    total_error,
    units_error,
)

_AMOUNT = re.compile(r"\W*+(?:[A-Z]{3} )?\d[\d.,'\s]*+(?:[A-Z]{3})?\W*").fullmatch
_SUMMARY = re.compile(r"(?i).*\b((sub)?totals?|sum|average|avg|mean|median|min|max|count)").match
_NAME = re.compile(r"(?i)(?!(n/?a|none|null)$)[^\W\d]{2}").match
_NO_RESULT = (
    "the formula has no stored result\n"
    "open the workbook in a spreadsheet, recalculate all of it, and save it"
)
_NEGATIVE = (
    "the cell holds a negative time or a date before 1900, which cannot be read from this format\n"
    'save the sheet as ods or CSV; to read such cells as blanks, add missing=["#NEGATIVE TIME"]'
)


class Settings(NamedTuple):
    sheet: str | int | None
    skip: int | None
    columns: list[str] | None
    totals: str | None
    units: Units
    merged: str | None
    missing: list[str]


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(65 + column % 26)


def _text(cell: Any) -> str:
    return cell.decode() if type(cell) is bytes else cell_text(cell)


def _is_amount(cell: Any) -> bool:
    return type(cell) in (int, float, timedelta) or (type(cell) is str and bool(_AMOUNT(cell)))


def _starts_as_a_total(texts: list[str]) -> bool:
    return len(texts) > 1 and is_total_label(texts[0])


class Reading:
    """One pass over a sheet. Columns count from its first that is filled, and rows from 0."""

    def __init__(self, source: Input, sheet: Sheet, settings: Settings) -> None:
        self.source, self.sheet, self.settings, self.left = source, sheet, settings, sheet.start[1]
        self.spans: dict[int, list[tuple[int, int, int, int]]] = {}
        """By row, the merged ranges that start in it or reach it: top, left, bottom and right."""
        for (top, left), (bottom, right) in sheet.merged if settings.merged != "first" else ():
            self.spans.setdefault(top, []).append(
                (top, left - self.left, bottom, right - self.left)
            )
        self.tops: dict[Any, Any] = {}
        self.places: dict[str, int] = {}
        self.notes: list[str] = []
        self.names: list[str] = []
        """The cells of the header."""
        self.typed: list[int] = []
        """The columns whose first cells are no text."""
        self.last_odd, self.is_after_gap = -9, False

    def error(self, line: int, message: str) -> DataError:
        return DataError(f"{self.source.name}{self._place(line - 1)}: {message}")

    def _place(self, row: int, column: int = 0) -> str:
        return f":{self.sheet.name}!{_letters(self.left + column)}{row + 1}"

    def _filled(self, number: int, cells: list[Any]) -> tuple[int, str] | None:
        """Fill in the merged cells of a row. Return the column and the cause of any doubt."""
        doubt, fills_all = None, self.settings.merged == "fill"
        for span in self.spans.pop(number, ()):
            top, left, bottom, right = span
            if number < bottom:
                self.spans.setdefault(number + 1, []).append(span)
            value = self.tops.setdefault(span, cells[left] if 0 <= left < len(cells) else None)
            if is_blank(value) or all(map(is_blank, cells)):
                continue
            is_label = left == right and not _is_amount(value)
            is_above = not self.places  # a title may span the table
            if fills_all or is_label or is_above:
                end = min(right + 1, len(cells)) if fills_all and not is_above else left + 1
                cells[left:end] = (
                    [value] * (end - left)
                    if number == top or not is_above or is_label
                    else cells[left:end]
                )
            elif number > top or sum(left <= place <= right for place in self.places.values()) > 1:
                doubt = (
                    left,
                    f"{show(value)} is merged over several cells, and could count in each "
                    "or only once",
                )
        return doubt

    def header(self, batch: Cells, skips: bool) -> int:
        """Find the columns among the first rows, and return the number of the first row of data.

        `skips` says that a later stage leaves that row out.
        """
        skip, given = self.settings.skip, self.settings.columns
        spans, rows = {row: list(own) for row, own in self.spans.items()}, []
        for number, cells in enumerate(map(list, zip(*batch, strict=True))):
            self._filled(number, cells)
            if (
                number >= (skip or 0)
                and (row := HeaderRow(list(map(_text, cells)), number, number + 1)).reach
            ):
                rows.append(row)
            if len(rows) == SAMPLE_LINES:
                break
        self.spans = spans
        if not rows and not given:
            raise self.error(
                (skip or 0) + 1, "these rows are blank, so there is no header\ngive sheet= or skip="
            )
        if given:
            self.places = {name: place for place, name in enumerate(given)}
            end = start_of_data(self, rows, given, is_sure=skip is not None) if rows else skip or 0
            below = [row for row in rows if row.start >= end]
            units = row_of_units(below, self.settings.units or "keep", self.notes)
            return units.end if units else end
        header, names = header_of(
            self, rows, "", is_sure=skip is not None, notes=self.notes, skips_empty=True
        )
        self.places = {name: place for place, name in enumerate(names) if name}
        if title := [" ".join(filter(None, row.cells)) for row in rows if row.start < header.start]:
            self.notes.insert(0, f"skipped above the header: {' / '.join(title)}")
        self._check_header(batch, header)
        below = [row for row in rows if row.start > header.start]
        if skip is None:
            check_one_table(self, header, below)
        units = row_of_units(below, self.settings.units, self.notes)
        if units and not (self.settings.units or skips):
            raise units_error(self, units)
        end = units.end if units and self.settings.units else header.end
        tops = (cells[end : end + 9] for cells in batch)
        firsts = (next((one for one in cells if one is not None), "") for cells in tops)
        self.typed = [place for place, one in enumerate(firsts) if type(one) is not str]
        return end

    def _check_header(self, batch: Cells, header: HeaderRow) -> None:
        for place in self.sheet.unsaved.get(header.start, ()):
            where = self._place(header.start, place - self.left)
            raise DataError(f"{self.source.name}{where}: {_NO_RESULT}")
        self.names = header.cells
        for (top, _), (bottom, _) in self.sheet.merged:
            own = (cells[header.end : bottom + 1] for cells in batch)
            if top <= header.start < bottom and not all(map(is_blank, chain(*own))):
                raise self.error(
                    header.end,
                    f"the header is merged down to row {bottom + 1}, which has more names\n"
                    f"give skip={bottom + 1} and the names in columns=",
                )

    def _starts_table(self, cells: list[Any]) -> bool:
        """Tell whether a row has only text, with names where the rows above had figures."""
        filled = [cell for cell in cells if not is_blank(cell)]
        names = [cells[place] for place in self.typed if not is_blank(cells[place])]
        return (
            len(set(filled)) == len(filled) > 1
            and all(type(one) is str for one in filled)
            and len(names) >= min(2, len(self.typed)) > 0
            and all(_NAME(one) for one in names)
            and set(names).isdisjoint(self.settings.missing)
        )

    def _is_summary(self, number: int, cells: list[Any]) -> bool:
        """Tell a summary row of formulas from a record that has one."""
        filled = [cell for cell in cells if not is_blank(cell)]
        labels, formulas = [one for one in filled if type(one) is str], self.sheet.sums.get(number)
        return formulas == math.inf or (
            formulas == len(filled) - len(labels) and all(map(_SUMMARY, labels))
        )

    def _odd_rows(self, batch: Cells, first: int) -> list[int]:
        """Return the rows of a batch that may be blank or may fail, and so are read one by one."""
        size, used = len(batch[0]), set(self.places.values())
        blank: Sequence[int] = range(size)
        odd = {
            row
            for row in range(size)
            if first + row in self.sheet.unsaved or first + row in self.sheet.sums
        }
        for span in chain.from_iterable(
            self.spans.get(first + row, ()) for row in range(size) if self.spans
        ):
            odd.update(range(max(span[0] - first, 0), min(span[2] + 1 - first, size)))
        for place, cells in enumerate(batch):
            blank = [row for row in blank if is_blank(cells[row])]
            if place not in used or bytes in set(map(type, cells)):
                odd.update(
                    row
                    for row, cell in enumerate(cells)
                    if type(cell) is bytes or (place not in used and cell is not None)
                )
        start = min(used, default=0)
        for row, cell in enumerate(batch[start] if start < len(batch) else ()):
            if type(cell) is str and cell in self.names:
                odd.add(row)
        ends = [*blank, *odd, *[-1] * self.is_after_gap]
        odd.update(row for end in ends for row in range(max(end, 0), min(end + 4, size)))
        return sorted(odd)

    def _failure(
        self, number: int, cells: list[Any], is_summary: bool
    ) -> tuple[int, DataError] | None:
        doubt, settings = self._filled(number, cells), self.settings
        if is_summary and settings.totals != "keep":
            labels = (cell.strip() for cell in cells if type(cell) is str and cell.strip())
            return 0, total_error(next(labels, f"row {number + 1}"))
        for place in self.sheet.unsaved.get(number, ()):
            return place - self.left, DataError(_NO_RESULT)
        for place, cell in enumerate(cells):
            if type(cell) is bytes and cell.decode() in settings.missing:
                cells[place] = None
            elif cell == b"#NEGATIVE TIME":
                return place, DataError(_NEGATIVE)
            elif type(cell) is bytes:
                hint = f"correct it; or if it marks a blank, add missing=[{quote(cell.decode())}]"
                return place, DataError(f"the cell holds the error {cell.decode()}\n{hint}")
            elif not is_blank(cell) and place not in self.places.values():
                return place, DataError(
                    f"{show(cell)} stands under no name\n"
                    "name its column in the sheet, or with columns="
                )
        texts = [_text(cell).strip() for cell in cells if not is_blank(cell)]
        if doubt and not _starts_as_a_total(texts):
            error = WidthError(
                f'{doubt[1]}\nadd merged="fill" for each, or merged="first" for once'
            )
            error.is_one_cell = len(texts) == 1
            return doubt[0], error
        return None

    def _part(self, batch: Cells, first: int, start: int, stop: int) -> Part:
        size, blank = stop - start, [None] * (stop - start)
        columns = {
            name: Column(batch[place][start:stop] if place < len(batch) else blank)
            for name, place in self.places.items()
        }
        lines = Later(lambda: list(map(self._place, range(first + start, first + stop))), size)
        return Part(Table(columns, size), self.layout, lines=lines)

    def _row(self, number: int, cells: list[Any]) -> Iterator[Part]:
        if number in self.sheet.blank_records:
            yield self._part([], number, 0, 1)
            return
        texts = [_text(cell).strip() for cell in cells if not is_blank(cell)]
        follows_gap = self.is_after_gap and self.last_odd == number - 1
        self.is_after_gap, self.last_odd = not texts or (follows_gap and len(texts) == 1), number
        is_summary = self._is_summary(number, cells)
        if self.typed and list(map(_text, cells)) == self.names:
            self._filled(number, cells)  # a header that is repeated for each page is no record
        elif follows_gap and not _starts_as_a_total(texts) and self._starts_table(cells):
            raise self.error(
                number + 1,
                f"another table seems to start here\nadd skip={number} to read it, or take for the "
                "one above; if this is a record, give the names in columns=",
            )
        elif failure := self._failure(number, cells, is_summary):
            record = {
                name: _text(cells[place])
                for name, place in self.places.items()
                if place < len(cells)
            }
            yield Part(
                [encode_json(record)],
                self.layout,
                lines=[self._place(number, failure[0])],
                error=failure[1],
            )
        elif not all(map(is_blank, cells)):
            yield self._part([(cell,) for cell in cells], number, 0, 1)

    def parts(self, batches: Iterator[Cells], end_of_header: int) -> Iterator[Part]:
        self.layout, first = Layout(self.places), 0
        for batch in batches:
            size, start = len(batch[0]), min(max(end_of_header - first, 0), len(batch[0]))
            for row in range(start):
                self._filled(first + row, [cells[row] for cells in batch])
            odd = [row for row in self._odd_rows(batch, first) if row >= start]
            for before, row in pairwise([start - 1, *odd, size]):
                if before + 1 < row:
                    yield self._part(batch, first, before + 1, row)
                if row < size:
                    yield from self._row(first + row, [cells[row] for cells in batch])
            first += size
        yield Part([], self.layout)
