"""Noticing totals among the records by their figures, which are sums of other rows."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from math import inf, nan
from typing import Any

from pipekit.definition import SECRET_NAME
from pipekit.errors import DataError, listing, show
from pipekit.io.files.csv_totals import (
    TOTAL_LABEL,
    part_slice,
    refusing_last_subtotal,
    total_error,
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
_ARROW_BLOCK = 2**20
"""About what a table of Arrow's keeps in memory. Weighing it would parse all its columns."""
MOST_MISSES = 5
"""Labels are no longer looked at after so many rows that have one of a total, but no sum."""
LABEL_COLUMNS, FIGURE_COLUMNS = 3, 12

_AVERAGES = ("average", "avg", "mean", "median", "mittelwert", "durchschnitt")
_STEMS = ("tota", "sum", "ergebnis", "gesamt", "итог", "всего", "計", "计", "계", *_AVERAGES)
_WORD = (
    rf"(?i)(?<!\w)({TOTAL_LABEL.removeprefix('(?i)')}|ergebnis|小[計计]|소계"
    rf"|^(?:{'|'.join(_AVERAGES)})(?=:?$))(?!\w)"
)

Label = tuple[int, str]
"""The column that has the word of a total, and that word."""
Sums = dict[Any, tuple[float, ...]]
"""The sum of each column, with a decimal point and with a decimal comma."""
Notice = Callable[[str], None] | None


class _NoSumError(DataError):
    """A row may be a total or a record, so it is never dropped."""


@lru_cache(maxsize=2**12, typed=True)
def _values(cell: Any) -> tuple[float, ...]:
    """Return a figure's value with either decimal mark, or NaN. Zero and other cells have none."""
    if type(cell) in (int, float):
        return (float(cell), float(cell)) if cell else ()
    numerals = read_numeral(cell).values if type(cell) is str and len(cell) < 40 else {}
    values = tuple(float(numerals.get(mark, nan)) for mark in (POINT, COMMA))
    return values if numerals and all(values) else ()


def _sums(cells: Sequence[Any]) -> tuple[float, ...]:
    return tuple(map(sum, zip((0.0, 0.0), *filter(None, map(_values, cells)), strict=True)))


def _is_sum(cell: Any, sums: Sequence[float], share: float, most: float = inf) -> bool:
    """Tell whether a figure is off a sum by at most a share of it, and by at most an amount."""
    pairs = zip(_values(cell), sums, strict=False)
    return any(abs(value - total) <= min(share * abs(value), most) for value, total in pairs)


def _figures(cells: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    figures = ((name, cell) for name, cell in cells if _values(cell))
    return dict(islice(figures, FIGURE_COLUMNS))


def _labelled_rows(table: Table) -> dict[int, Label]:
    """Return the label of each row that has a word such as "Total" near its start."""
    found = {}
    for place, column in enumerate(islice(table.columns.values(), LABEL_COLUMNS)):
        cells = column.peek()
        text = "\0".join([cell for cell in cells if type(cell) is str]).lower()
        for row, cell in enumerate(cells if any(stem in text for stem in _STEMS) else ()):
            is_near = type(cell) is str and any(map(cell.lower().__contains__, _STEMS))
            if is_near and (word := re.search(_WORD, cell[:100])):
                found[row] = place, word[0].lower()
    return dict(sorted(found.items()))


class Subtotals:
    """The running sums of a file's records, from the first row that may be a total.

    A row is a total if it has such a label, and its figures are sums of the records since the
    start, or since an earlier total.
    """

    def __init__(self, *, drop: bool, notice: Notice = None) -> None:
        self.drop, self.notice, self.is_searching = drop, notice, True
        self.rows = self.bytes = self.misses = 0
        self.unsummed: list[Table] = []
        self.previous: Table | None = None
        """The latest records, unless a total has come since."""
        self.sums: Sums = {}
        self.marks = deque[Sums](maxlen=200)
        """The sums as they were at the latest totals."""
        self.labels: dict[Label, Sums] = {}
        """The same, at the latest total of each label."""
        self.dropped = Counter[str]()

    def parts(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Drop each total, or make it a failure. Once one is found, all rows are looked at."""
        for part in parts:
            table: Any = part.items
            if part.error or type(table) is not Table or not (self.labels or self.is_searching):
                yield part
            else:
                yield from self._without_totals(part, table)
        if self.dropped and self.notice:
            self.notice(
                f"left out as totals ({self.dropped.total():,}): {listing(self.dropped, 8)}"
            )
        if self.is_searching and not self.labels:
            _check_ends(self.unsummed)

    def _without_totals(self, part: Part, table: Table) -> Iterator[Part]:
        start = taken = 0
        room = min(MOST_ROWS, MOST_CELLS // (len(table.columns) or 1)) - self.rows
        while taken < (end := len(table) if self.labels else min(room, len(table))):
            first = taken
            for row, label in _labelled_rows(table[first:end]).items():
                if self.misses >= MOST_MISSES:
                    break
                self._take(table[taken : (taken := first + row)])
                if error := self._judge(table[taken], label):
                    yield part_slice(part, slice(start, taken))._replace(pause=False)
                    yield from self._leave_out(
                        part_slice(part, slice(taken, taken + 1)), label, error
                    )
                    start = taken = taken + 1
            self._take(table[taken : (taken := end)])
        if self.labels:
            self._add_up()
        else:
            self.rows += len(table)
            self.bytes += _ARROW_BLOCK if table.has_arrow else table.nbytes
            self.is_searching = len(table) <= room and self.bytes < MOST_BYTES
            self.unsummed = self.unsummed if self.is_searching else []
        yield part_slice(part, slice(start, None)) if start else part

    def _take(self, records: Table) -> None:
        if records:
            self.unsummed.append(records)
            self.previous = records

    def _leave_out(self, row: Part, label: Label, error: DataError) -> Iterator[Part]:
        self.labels[label], self.previous = dict(self.sums), None
        self.marks.append(self.labels[label])
        if self.drop and type(error) is not _NoSumError:
            [record] = row.items
            self.dropped[[*record.values()][label[0]]] += 1
        else:
            yield total_failure(row, error)

    def _add_up(self) -> None:
        for table in self.unsummed:
            for name, (point, comma) in self.sums.items():
                more = _sums(table.columns[name].values)
                self.sums[name] = point + more[0], comma + more[1]
        self.unsummed = []

    def _judge(self, record: dict[Any, Any], label: Label) -> DataError | None:
        """Return the error for a labelled row, or None if it is a record."""
        place, word = label
        if word in _AVERAGES:  # it belongs to a total right above it
            return total_error() if self.labels and not self.previous else None
        (field, text), *cells = islice(record.items(), place, None)
        figures, group = _figures(cells), re.sub(_WORD, "", text[:100]).strip(" :-")
        is_subtotal = not group and word.startswith(("sub", "zwischen", "小", "소"))
        above, is_named = self.unsummed, False
        if not self.labels:
            self.sums = dict.fromkeys(figures, (0.0, 0.0))
            is_named = bool(group) and any(group in one.columns[field].values for one in above)
        self._add_up()
        starts: list[Sums] = [
            *reversed(self.marks),
            *self.labels.values(),
            dict.fromkeys(self.sums, (0.0, 0.0)),
        ]
        is_known, is_plain = label in self.labels, is_subtotal or is_named
        if figures:
            is_sum = any(self._adds_up(figures, one, is_plain, is_known) for one in starts)
        else:
            rests = (self._since(starts[0], name) for name in self.sums)
            is_zero = all(any(abs(one) < 1e-6 for one in rest) for rest in rests)
            is_sum = is_known and bool(self.previous) and is_zero
        if is_sum:
            return total_error()
        if is_known or (is_subtotal and figures):
            return _NoSumError(
                f"{show(text)} is labelled as a total, but is no sum of the records above it\n"
                'add totals="keep"; if the file has totals, leave them out by their labels'
            )
        if not self.labels:
            self.unsummed, self.misses = above, self.misses + 1
        return None

    def _since(self, start: Sums, name: Any) -> list[float]:
        return [now - then for now, then in zip(self.sums[name], start[name], strict=True)]

    def _adds_up(
        self, figures: dict[Any, Any], start: Sums, is_plain: bool, is_known: bool
    ) -> bool:
        """Let the columns vote. One that repeats the row above, as a year does, abstains.

        A label that is plain, or known from another total, needs only one sum. Reports round their
        figures after they have added them.
        """
        votes, tolerance = [], (0.05,) if is_plain else (1e-3, 2)
        for name in filter(self.sums.__contains__, figures):
            is_sum = _is_sum(figures[name], self._since(start, name), *tolerance)
            repeats = self.previous and self.previous.columns[name][-1] == figures[name]
            if is_sum and not repeats and (is_plain or is_known):
                return True
            votes += [is_sum] if is_sum or not repeats else []
        return 3 * sum(votes) > 2 * len(votes)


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
        # A small or round number may well be the sum of the others by chance.
        digits = sum(len(re.sub(r"\D", "", str(cell)).strip("0")) for cell in sums)
        is_sure = digits > 2 or is_blank(label) or re.search(_WORD, str(label)[:100])
        if sums and is_sure and 2 * len(sums) >= len(figures):
            fix = _how_to_leave_out(field, label, others)
            raise DataError(
                f"the {place} record is the sum of all others, so it would count twice\n"
                f'add totals="keep", and if it is a total, {fix}'
            )


def _how_to_leave_out(field: Any, label: Any, others: list[Table]) -> str:
    if SECRET_NAME.search(str(field)) or any(label in one.columns[field].values for one in others):
        return "delete it from the file"
    name = f"row[{quote(str(field))}]"
    test = f"not is_blank({name})" if is_blank(label) else f"str({name}) != {quote(str(label))}"
    return f"leave it out with where({test})"


def _is_sum_of_all(cell: Any, name: Any, tables: list[Table]) -> bool:
    """Compare exactly, with three figures or more of its sign. Most columns fail in a few rows."""
    whole, sums, count = _values(cell), [0.0, 0.0], 0
    for values in filter(None, (_values(one) for table in tables for one in table.columns[name])):
        sums, count = [sums[0] + values[0], sums[1] + values[1]], count + 1
        ways = zip(values, sums, whole, strict=True)
        if not any(value / figure > 0 and total / figure < 1.01 for value, total, figure in ways):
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
    parts: Iterator[Part], totals: str | None, notice: Notice = None, *, is_whole: bool = True
) -> Iterator[Part]:
    """Apply the setting `totals` to all the rows of a file, or else to its last ones."""
    if totals == "keep":
        return parts
    parts = without_total(parts, drop=totals == "drop")
    if is_whole:
        parts = Subtotals(drop=totals == "drop", notice=notice).parts(parts)
    return refusing_last_subtotal(parts)
