"""Noticing totals among the records by their figures, which are sums of other rows."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from math import isclose, nan
from typing import Any

from pipekit.errors import DataError, show
from pipekit.io.files.csv_totals import (
    TOTAL_LABEL,
    refusing_last_subtotal,
    rows_of,
    total_failure,
    without_total,
)
from pipekit.labels import quote
from pipekit.protocols import Part
from pipekit.records.fields import is_blank
from pipekit.records.numerals import read_numeral
from pipekit.records.spellings import COMMA, POINT
from pipekit.records.table import Table

MOST_ROWS, MOST_CELLS, MOST_BYTES = 10_000, 200_000, 32 * 2**20
"""The first total is looked for in so much of a file."""
MOST_MISSES = 5
"""Labels are no longer looked at after so many rows that have one of a total, but no sum."""
LABEL_COLUMNS, FIGURE_COLUMNS = 3, 12

_AVERAGES = ("average", "avg", "mean", "median", "mittelwert", "durchschnitt")
_STEMS = ("tota", "sum", "ergebnis", "gesamt", "итог", "всего", "計", "计", "계", *_AVERAGES)
_WORD = (
    rf"(?i)(?<!\w)({TOTAL_LABEL.removeprefix('(?i)')}|ergebnis|小[計计]|소계"
    rf"|^(?:{'|'.join(_AVERAGES)})(?=:?$))(?!\w)"
)


@lru_cache(maxsize=2**12, typed=True)
def _values(cell: Any) -> tuple[float, ...]:
    """Return a figure's value with either decimal mark, or NaN. Zero and other cells have none."""
    if type(cell) in (int, float):
        return (float(cell), float(cell)) if cell else ()
    numerals = read_numeral(cell).values if type(cell) is str and len(cell) < 40 else {}
    if not any(map(float, numerals.values())):
        return ()
    return tuple(float(numerals.get(mark, nan)) for mark in (POINT, COMMA))


def _sums(cells: Sequence[Any]) -> tuple[float, ...]:
    return tuple(map(sum, zip((0.0, 0.0), *filter(None, map(_values, cells)), strict=True)))


def _is_sum(cell: Any, sums: Sequence[float], tolerance: float) -> bool:
    pairs = zip(_values(cell), sums, strict=False)
    return any(isclose(value, total, rel_tol=tolerance) for value, total in pairs)


def _figures(cells: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    figures = ((name, cell) for name, cell in cells if _values(cell))
    return dict(islice(figures, FIGURE_COLUMNS))


def _labelled_rows(table: Table) -> dict[int, tuple[int, str]]:
    """Return the column and the word of each row that has a word such as "Total" near its start."""
    found = {}
    for place, column in enumerate(islice(table.columns.values(), LABEL_COLUMNS)):
        try:
            text = column.joined().lower()
        except TypeError:
            text = "\0".join(cell for cell in column if type(cell) is str).lower()
        for row, cell in enumerate(column if any(stem in text for stem in _STEMS) else ()):
            is_near = type(cell) is str and any(map(cell.lower().__contains__, _STEMS))
            if is_near and (word := re.search(_WORD, cell[:100])):
                found[row] = place, word[0].lower()
    return dict(sorted(found.items()))


class Subtotals:
    """The running sums of a file's records, from the first row that may be a total.

    A row is a total if it has such a label, and half of its figures are sums of the records since
    the start, or since an earlier total.
    """

    def __init__(self, *, drop: bool) -> None:
        self.drop, self.rows, self.bytes, self.misses = drop, 0, 0, 0
        self.labels: set[tuple[int, str]] = set()
        """The column and the word of each total so far."""
        self.unsummed: list[Table] = []
        self.sums: dict[Any, tuple[float, ...]] = {}
        self.marks = deque[dict[Any, tuple[float, ...]]](maxlen=200)
        """The sums as they were at each total."""
        self.is_searching = True
        self.is_at_mark = False
        """Whether no figure has been added since the last total."""

    def parts(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Drop each total, or make it a failure. Once one is found, all rows are looked at."""
        for part in parts:
            table: Any = part.items
            if part.error or type(table) is not Table or not (self.labels or self.is_searching):
                yield part
            else:
                yield from self._without_totals(part, table)
        if self.is_searching and not self.labels:
            _check_ends([one for one in self.unsummed if one])

    def _without_totals(self, part: Part, table: Table) -> Iterator[Part]:
        start = summed = 0
        room = min(MOST_ROWS, MOST_CELLS // (len(table.columns) or 1)) - self.rows
        while summed < (end := len(table) if self.labels else min(room, len(table))):
            first = summed
            for row, label in _labelled_rows(table[first:end]).items():
                if self.misses >= MOST_MISSES:
                    break
                self.unsummed.append(table[summed : (summed := first + row)])
                if self._is_total(table[summed], label):
                    yield rows_of(part, slice(start, summed))._replace(pause=False)
                    if not self.drop:
                        yield total_failure(rows_of(part, slice(summed, summed + 1)))
                    start = summed = summed + 1
            self.unsummed.append(table[summed : (summed := end)])
        if self.labels:
            self._add_up()
        else:
            self.rows, self.bytes = self.rows + len(table), self.bytes + table[:room].nbytes
            self.is_searching = len(table) <= room and self.bytes < MOST_BYTES
            self.unsummed = self.unsummed if self.is_searching else []
        yield rows_of(part, slice(start, None)) if start else part

    def _add_up(self) -> None:
        for table in self.unsummed:
            for name, (point, comma) in self.sums.items():
                more = _sums(table.columns[name].values)
                self.is_at_mark &= not any(more)
                self.sums[name] = point + more[0], comma + more[1]
        self.unsummed = []

    def _is_total(self, record: dict[Any, Any], label: tuple[int, str]) -> bool:
        if label[1] in _AVERAGES:  # it belongs to a total right above it
            return self.is_at_mark and not any(self.unsummed)
        cells = list(record.items())
        figures = _figures(cells[label[0] + 1 :])
        if not self.labels:
            above, self.sums = self.unsummed, dict.fromkeys(figures, (0.0, 0.0))
        self._add_up()
        figures = {name: cell for name, cell in figures.items() if name in self.sums}
        marks: list[Any] = [*reversed(self.marks), dict.fromkeys(self.sums, (0.0, 0.0))]
        is_zero = label in self.labels and not figures and self.is_at_mark
        if is_zero or any(self._adds_up(figures, mark) for mark in marks):
            self.labels.add(label)
            self.marks.append(dict(self.sums))
            self.is_at_mark = True
            return True
        if label in self.labels:
            raise DataError(
                f"{show(cells[label[0]][1])} is labelled as other totals are, but is no sum of the "
                'rows above it\nadd totals="keep", and leave out the totals with a where'
            )
        if not self.labels:
            self.unsummed, self.misses = above, self.misses + 1
        return False

    def _adds_up(self, figures: dict[Any, Any], mark: dict[Any, tuple[float, ...]]) -> bool:
        def since(name: Any) -> list[float]:
            pairs = zip(self.sums[name], mark[name], strict=True)
            return [now - then for now, then in pairs]

        # A report often rounds its figures after it has added them.
        count = sum(_is_sum(cell, since(name), 1e-3) for name, cell in figures.items())
        return 2 * count >= len(figures) > 0


def _check_ends(tables: list[Table]) -> None:
    """Refuse a first or last record that is the sum of all others, whatever its label."""
    if sum(map(len, tables)) < 4:
        return
    ends = {
        "first": (tables[0][0], [tables[0][1:], *tables[1:]]),
        "last": (tables[-1][-1], [*tables[:-1], tables[-1][:-1]]),
    }
    for place, (record, others) in ends.items():
        (field, label), *cells = record.items()
        figures = _figures(cells)
        sums = [cell for name, cell in figures.items() if _is_sum_of_all(cell, name, others)]
        # One small number may well be the sum of the others by chance.
        is_named = is_blank(label) or re.search(_WORD, str(label)[:100])
        is_sure = len(sums) > 1 or (
            sums and (is_named or any(abs(one) >= 100 for one in _values(sums[0])))
        )
        if is_sure and 2 * len(sums) >= len(figures):
            name = f"row[{quote(str(field))}]"
            test = (
                f"not is_blank({name})"
                if is_blank(label)
                else f"str({name}) != {quote(str(label))}"
            )
            raise DataError(
                f"the {place} record is the sum of all others, so it would count twice\n"
                f'add totals="keep", and if it is a total, leave it out with where({test})'
            )


def _is_sum_of_all(cell: Any, name: Any, tables: list[Table]) -> bool:
    """Compare exactly, with three figures or more. Most columns pass the figure in a few rows."""
    limits = [4 * abs(value) for value in _values(cell)]
    sums, count = [0.0, 0.0], 0
    for values in (_values(one) for table in tables for one in table.columns[name]):
        if values:
            sums, count = [sums[0] + values[0], sums[1] + values[1]], count + 1
            if not any(abs(total) <= limit for total, limit in zip(sums, limits, strict=True)):
                return False
    return count > 2 and _is_sum(cell, sums, 1e-9)


def has_totals_within(parts: Iterator[Part]) -> bool:
    """Tell whether a file's first rows show a total among its records, or fail to be read."""
    subtotals = Subtotals(drop=True)
    try:
        any(subtotals.labels or not subtotals.is_searching for _ in subtotals.parts(parts))
    except DataError:
        return True
    return bool(subtotals.labels)


def as_totals_say(
    parts: Iterator[Part], totals: str | None, *, is_whole: bool = True
) -> Iterator[Part]:
    """Apply the setting `totals` to all the rows of a file, or else to its last ones."""
    if totals == "keep":
        return parts
    parts = without_total(parts, drop=totals == "drop")
    return refusing_last_subtotal(
        Subtotals(drop=totals == "drop").parts(parts) if is_whole else parts
    )
