"""Turning the rows of a sheet into records: its header, its merged cells, and what is no record.

Rows count from 0. A "place" is a column, counted from the first that holds anything.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import Any, NamedTuple

from pipekit import DataError, Layout, Part
from pipekit.io.excel.sheets import Batch, Sheet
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

_AMOUNT = re.compile(
    r"""
    \W*+ (?:[A-Z]{3}[ ])?   # a sign, or a currency such as $ or EUR
    \d[\d.,'\s]*+
    (?:[A-Z]{3})? \W*       # a currency or a percent sign
    """,
    re.VERBOSE,
)
_SUMMARY_LABEL = re.compile(r"(?i).*\b((sub)?totals?|sum|average|avg|mean|median|min|max|count)")
_COLUMN_NAME = re.compile(r"(?i)(?!(n/?a|none|null)$)[^\W\d]{2}")
"""Matches text that starts with two letters, and is no mark of a missing value."""
_ROWS_TO_FIND_TYPES = 9
"""A column's type is that of its first cell within so many rows below the header."""
_ROWS_AFTER_IRREGULAR = 3
"""So many rows after an irregular one are checked too, as another table may start there."""
_NO_RESULT = (
    "the formula has no stored result\n"
    "open the workbook in a spreadsheet, recalculate all of it, and save it"
)
_NEGATIVE_TIME = (
    "the cell holds a negative time or a date before 1900, which cannot be read from this format\n"
    'save the sheet as ods or CSV; to read such cells as blanks, add missing=["#NEGATIVE TIME"]'
)


class Settings(NamedTuple):
    """The settings of `read_excel` that apply to each workbook."""

    sheet: str | int | None
    skip: int | None
    columns: list[str] | None
    totals: str | None
    units: Units
    merged: str | None
    missing: list[str]


class _Failure(NamedTuple):
    """Why a row is no record, and the place of the cell at fault."""

    place: int
    error: DataError


class _MergedRange(NamedTuple):
    """The first and the last row and place of some merged cells."""

    top: int
    left: int
    bottom: int
    right: int


class _AmbiguousCell(NamedTuple):
    """A merged cell that could count in each of its cells, or only once."""

    place: int
    value: Any


class _MergedCells:
    """Copies the value of each merged range into its other cells, as the rows go by in order."""

    def __init__(self, sheet: Sheet, setting: str | None) -> None:
        self.fills_all = setting == "fill"
        self.by_next_row: dict[int, list[_MergedRange]] = {}
        """The ranges that have not ended yet, by the next row that they cover."""
        self.values: dict[_MergedRange, Any] = {}
        if setting == "first":
            return
        _, offset = sheet.start
        for (top, left), (bottom, right) in sheet.merged:
            merged = _MergedRange(top, left - offset, bottom, right - offset)
            self.by_next_row.setdefault(top, []).append(merged)

    def fill(self, row: int, cells: list[Any], named: Collection[int]) -> _AmbiguousCell | None:
        """Fill in the merged cells of a row, and return any whose meaning is in doubt.

        `named` has the places of the fields. It is empty while the header is looked for.
        """
        ambiguous = None
        for merged in self.by_next_row.pop(row, ()):
            top, left, bottom, right = merged
            if row < bottom:
                self.by_next_row.setdefault(row + 1, []).append(merged)
            first_cell = cells[left] if 0 <= left < len(cells) else None
            value = self.values.setdefault(merged, first_cell)
            if is_blank(value) or all(map(is_blank, cells)):
                continue
            if named and self.fills_all:
                end = min(right + 1, len(cells))
                cells[left:end] = [value] * (end - left)
            elif left == right and not _is_amount(value):  # a label that is merged down a column
                cells[left] = value
            elif not named:  # a title may span the table
                continue
            elif row > top or sum(left <= place <= right for place in named) > 1:
                ambiguous = _AmbiguousCell(left, value)
        return ambiguous

    def rows_covered(self, first: int, size: int) -> set[int]:
        """Return the rows of a batch that a range covers, counted from the batch's first."""
        covered: set[int] = set()
        if not self.by_next_row:
            return covered
        for row in range(first, first + size):
            for merged in self.by_next_row.get(row, ()):
                start = max(merged.top - first, 0)
                stop = min(merged.bottom + 1 - first, size)
                covered.update(range(start, stop))
        return covered


class SheetReader:
    """One pass over a sheet. Call `read_header`, and then `parts`.

    Most rows go on as tables. An irregular row, which may be blank or may fail, is read by itself.
    """

    def __init__(self, source: Input, sheet: Sheet, settings: Settings) -> None:
        self.source = source
        self.sheet = sheet
        self.settings = settings
        self.first_column = sheet.start[1]
        self.merged = _MergedCells(sheet, settings.merged)
        self.notes: list[str] = []
        """What the user should be told of the header."""
        self.places: dict[str, int] = {}
        """The place of each field."""
        self.layout = Layout()
        self.header_cells: list[str] = []
        self.typed_places: list[int] = []
        """The places of the columns whose first value is no text."""
        self.gap_end: int | None = None
        """The last row that was read by itself, if it was blank or a caption below a blank row."""

    def error(self, line: int, message: str) -> DataError:
        """Make an error at a row, whose `line` counts from 1. The kit's header checks call it."""
        return DataError(f"{self.source.name}{self._address(line - 1)}: {message}")

    def _address(self, row: int, place: int = 0) -> str:
        """Return what follows the file's name in a position, such as `:Sheet1!C7`."""
        return f":{self.sheet.name}!{_column_letters(self.first_column + place)}{row + 1}"

    # The header

    def read_header(self, top: Batch, *, skips_first_record: bool) -> int:
        """Find the fields in the top rows of the sheet, and return the first row of data.

        `skips_first_record` says that a later stage leaves that row out.
        """
        rows = self._sample_rows(top)
        if self.settings.columns:
            return self._use_given_names(rows, self.settings.columns)
        if not rows:
            line = (self.settings.skip or 0) + 1
            message = "these rows are blank, so there is no header\ngive sheet= or skip="
            raise self.error(line, message)
        header = self._find_header(rows)
        self._check_header(top, header)
        below = [row for row in rows if row.start > header.start]
        if self.settings.skip is None:
            check_one_table(self, header, below)
        first_row = header.end
        units = row_of_units(below, self.settings.units, self.notes)
        if units and self.settings.units:
            first_row = units.end
        elif units and not skips_first_record:
            raise units_error(self, units)
        self.typed_places = _typed_places(top, first_row)
        return first_row

    def _sample_rows(self, top: Batch) -> list[HeaderRow]:
        """Return as text the first rows that are neither skipped nor blank."""
        skip = self.settings.skip or 0
        merged = _MergedCells(self.sheet, self.settings.merged)  # `parts` passes these rows again
        rows = []
        for number, stored in enumerate(zip(*top, strict=True)):
            cells = list(stored)
            merged.fill(number, cells, named=())
            if number < skip:
                continue
            row = HeaderRow(list(map(_text, cells)), number, number + 1)
            if row.reach:
                rows.append(row)
            if len(rows) == SAMPLE_LINES:
                break
        return rows

    def _name_columns(self, places: dict[str, int]) -> None:
        self.places = places
        self.layout = Layout(places)

    def _use_given_names(self, rows: list[HeaderRow], names: list[str]) -> int:
        """Take the fields from `columns=`, and return the first row of data."""
        self._name_columns({name: place for place, name in enumerate(names)})
        skip = self.settings.skip
        if not rows:
            return skip or 0
        first_row = start_of_data(self, rows, names, is_sure=skip is not None)
        below = [row for row in rows if row.start >= first_row]
        units = row_of_units(below, self.settings.units or "keep", self.notes)
        return units.end if units else first_row

    def _find_header(self, rows: list[HeaderRow]) -> HeaderRow:
        """Take the fields from the header, and note any title above it."""
        is_sure = self.settings.skip is not None
        header, names = header_of(
            self, rows, "", is_sure=is_sure, notes=self.notes, skips_empty=True
        )
        self.header_cells = header.cells
        self._name_columns({name: place for place, name in enumerate(names) if name})
        title = [" ".join(filter(None, row.cells)) for row in rows if row.start < header.start]
        if title:
            self.notes.insert(0, f"skipped above the header: {' / '.join(title)}")
        return header

    def _check_header(self, top: Batch, header: HeaderRow) -> None:
        """Refuse a name that was never calculated, and a header that has two rows of names."""
        uncalculated = self._uncalculated_place(header.start)
        if uncalculated is not None:
            address = self._address(header.start, uncalculated)
            raise DataError(f"{self.source.name}{address}: {_NO_RESULT}")
        for (first_row, _), (last_row, _) in self.sheet.merged:
            if not first_row <= header.start < last_row:
                continue
            below = chain.from_iterable(cells[header.end : last_row + 1] for cells in top)
            if not all(map(is_blank, below)):
                raise self.error(
                    header.end,
                    f"the header is merged down to row {last_row + 1}, which has more names\n"
                    f"give skip={last_row + 1} and the names in columns=",
                )

    def _uncalculated_place(self, row: int) -> int | None:
        """Return the place of a row's first formula with no stored result, if it has one."""
        columns = self.sheet.uncalculated.get(row)
        return columns[0] - self.first_column if columns else None

    # The rows

    def parts(self, batches: Iterator[Batch], first_row: int) -> Iterator[Part]:
        """Yield the records and the failures, from `first_row` on. The batches begin at row 0."""
        first = 0
        for batch in batches:
            size = len(batch[0])
            start = min(max(first_row - first, 0), size)
            for row in range(start):  # a range that starts above the data may reach into it
                self.merged.fill(first + row, _cells_of_row(batch, row), self.places.values())
            yield from self._parts_of_batch(batch, first, start)
            first += size
        yield Part([], self.layout)

    def _parts_of_batch(self, batch: Batch, first: int, start: int) -> Iterator[Part]:
        """Yield the parts of a batch from its row `start` on. It begins at the row `first`."""
        for row in self._irregular_rows(batch, first):
            if row < start:
                continue
            if start < row:
                yield self._table_part(batch, first, start, row)
            part = self._part_of_row(first + row, _cells_of_row(batch, row))
            if part is not None:
                yield part
            start = row + 1
        size = len(batch[0])
        if start < size:
            yield self._table_part(batch, first, start, size)

    def _table_part(self, batch: Batch, first: int, start: int, stop: int) -> Part:
        """Return the rows of a batch from `start` up to `stop`, as a table."""
        size = stop - start
        blanks = [None] * size
        columns = {
            name: Column(batch[place][start:stop] if place < len(batch) else blanks)
            for name, place in self.places.items()
        }
        rows = range(first + start, first + stop)
        addresses = Later(lambda: list(map(self._address, rows)), size)
        return Part(Table(columns, size), self.layout, lines=addresses)

    def _irregular_rows(self, batch: Batch, first: int) -> list[int]:
        """Return the rows of a batch that must be read one by one, counted from its first."""
        size = len(batch[0])
        found = set(_blank_rows(batch))
        found |= self._rows_with_formulas_to_check(first, size)
        found |= self.merged.rows_covered(first, size)
        found |= self._rows_with_bad_cells(batch)
        found |= self._rows_like_the_header(batch)
        if self.gap_end is not None:
            found.add(-1)  # the batch before may have ended in a gap
        irregular: set[int] = set()
        for row in found:
            stop = min(row + 1 + _ROWS_AFTER_IRREGULAR, size)
            irregular.update(range(max(row, 0), stop))
        return sorted(irregular)

    def _rows_with_formulas_to_check(self, first: int, size: int) -> set[int]:
        uncalculated = self.sheet.uncalculated
        sums = self.sheet.sums
        rows = range(first, first + size)
        return {row - first for row in rows if row in uncalculated or row in sums}

    def _rows_with_bad_cells(self, batch: Batch) -> set[int]:
        """Return the rows that have an error, or a value in a column with no name."""
        named = set(self.places.values())
        rows: set[int] = set()
        for place, cells in enumerate(batch):
            if place not in named:
                rows.update(row for row, cell in enumerate(cells) if cell is not None)
            elif bytes in set(map(type, cells)):
                rows.update(row for row, cell in enumerate(cells) if type(cell) is bytes)
        return rows

    def _rows_like_the_header(self, batch: Batch) -> set[int]:
        """Return the rows whose first field holds one of the header's names."""
        place = min(self.places.values(), default=0)
        if place >= len(batch):
            return set()
        names = self.header_cells
        return {row for row, cell in enumerate(batch[place]) if type(cell) is str and cell in names}

    # One irregular row

    def _part_of_row(self, row: int, cells: list[Any]) -> Part | None:
        """Return a row as a record or as a failure, or None if it is neither."""
        if row in self.sheet.blank_records:
            return self._table_part([], row, 0, 1)
        texts = _filled_texts(cells)
        follows_gap = self.gap_end == row - 1
        is_caption = follows_gap and len(texts) == 1
        self.gap_end = row if is_caption or not texts else None
        if self.typed_places and list(map(_text, cells)) == self.header_cells:
            self.merged.fill(row, cells, self.places.values())
            return None  # a header that is repeated for each page is no record
        if follows_gap and not _starts_as_a_total(texts) and self._could_be_a_header(cells):
            raise self.error(
                row + 1,
                f"another table seems to start here\nadd skip={row} to read it, or take for the "
                "one above; if this is a record, give the names in columns=",
            )
        failure = self._fill_and_check(row, cells)
        if failure:
            return self._failed_part(row, cells, failure)
        if all(map(is_blank, cells)):
            return None
        return self._table_part([(cell,) for cell in cells], row, 0, 1)

    def _could_be_a_header(self, cells: list[Any]) -> bool:
        """Tell whether a row has only distinct texts, with names where the table has figures."""
        filled = [cell for cell in cells if not is_blank(cell)]
        if len(filled) < 2 or len(set(filled)) < len(filled):
            return False
        if not self.typed_places or not all(type(cell) is str for cell in filled):
            return False
        names = [cells[place] for place in self.typed_places if not is_blank(cells[place])]
        if len(names) < min(2, len(self.typed_places)):
            return False
        return all(map(_COLUMN_NAME.match, names)) and set(names).isdisjoint(self.settings.missing)

    def _is_summary(self, row: int, cells: list[Any]) -> bool:
        """Tell whether a row sums up the others by formulas. A record may have one such, too."""
        formulas = self.sheet.sums.get(row)
        if formulas is None:
            return False
        if formulas == math.inf:
            return True
        filled = [cell for cell in cells if not is_blank(cell)]
        labels = [cell for cell in filled if type(cell) is str]
        figures = len(filled) - len(labels)
        return formulas == figures and all(map(_SUMMARY_LABEL.match, labels))

    def _fill_and_check(self, row: int, cells: list[Any]) -> _Failure | None:
        """Fill in the merged cells of a row, and return its first failure, if it has any."""
        is_summary = self._is_summary(row, cells)  # a label that is merged into it must not count
        ambiguous = self.merged.fill(row, cells, self.places.values())
        if is_summary and self.settings.totals != "keep":
            labels = (cell.strip() for cell in cells if type(cell) is str and cell.strip())
            return _Failure(0, total_error(next(labels, f"row {row + 1}")))
        uncalculated = self._uncalculated_place(row)
        if uncalculated is not None:
            return _Failure(uncalculated, DataError(_NO_RESULT))
        failure = self._check_cells(cells)
        if failure is None and ambiguous:
            return _ambiguity_failure(ambiguous, cells)
        return failure

    def _check_cells(self, cells: list[Any]) -> _Failure | None:
        """Blank the errors that `missing=` lists, and return the failure of the first bad cell."""
        for place, cell in enumerate(cells):
            if type(cell) is bytes:
                if cell.decode() not in self.settings.missing:
                    return _Failure(place, _error_in_cell(cell.decode()))
                cells[place] = None
            elif not is_blank(cell) and place not in self.places.values():
                error = DataError(
                    f"{show(cell)} stands under no name\n"
                    "name its column in the sheet, or with columns="
                )
                return _Failure(place, error)
        return None

    def _failed_part(self, row: int, cells: list[Any], failure: _Failure) -> Part:
        record = {}
        for name, place in self.places.items():
            if place < len(cells):
                record[name] = _text(cells[place])
        address = self._address(row, failure.place)
        return Part([encode_json(record)], self.layout, lines=[address], error=failure.error)


def _error_in_cell(text: str) -> DataError:
    if text == "#NEGATIVE TIME":
        return DataError(_NEGATIVE_TIME)
    hint = f"correct it; or if it marks a blank, add missing=[{quote(text)}]"
    return DataError(f"the cell holds the error {text}\n{hint}")


def _ambiguity_failure(ambiguous: _AmbiguousCell, cells: list[Any]) -> _Failure | None:
    """Return the failure of a row with an ambiguous merged cell. A total is left to `totals=`."""
    texts = _filled_texts(cells)
    if _starts_as_a_total(texts):
        return None
    error = WidthError(
        f"{show(ambiguous.value)} is merged over several cells, and could count in each or only "
        'once\nadd merged="fill" for each, or merged="first" for once'
    )
    error.is_one_cell = len(texts) == 1
    return _Failure(ambiguous.place, error)


def _typed_places(top: Batch, first_row: int) -> list[int]:
    """Return the places of the columns whose first value below the header is no text."""
    places = []
    for place, cells in enumerate(top):
        sample = cells[first_row : first_row + _ROWS_TO_FIND_TYPES]
        values = [cell for cell in sample if cell is not None]
        if values and type(values[0]) is not str:
            places.append(place)
    return places


def _blank_rows(batch: Batch) -> Sequence[int]:
    rows: Sequence[int] = range(len(batch[0]))
    for cells in batch:
        rows = [row for row in rows if is_blank(cells[row])]
    return rows


def _cells_of_row(batch: Batch, row: int) -> list[Any]:
    return [cells[row] for cells in batch]


def _column_letters(column: int) -> str:
    """Return the letters of a column, such as AB for 27."""
    last = chr(ord("A") + column % 26)
    if column < 26:
        return last
    return _column_letters(column // 26 - 1) + last


def _text(cell: Any) -> str:
    return cell.decode() if type(cell) is bytes else cell_text(cell)


def _filled_texts(cells: list[Any]) -> list[str]:
    return [_text(cell).strip() for cell in cells if not is_blank(cell)]


def _is_amount(cell: Any) -> bool:
    if type(cell) is str:
        return bool(_AMOUNT.fullmatch(cell))
    return type(cell) in (int, float, timedelta)


def _starts_as_a_total(texts: list[str]) -> bool:
    return len(texts) > 1 and is_total_label(texts[0])
