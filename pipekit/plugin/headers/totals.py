"""Finding the rows of totals in a CSV file or a sheet, and applying the setting `totals`.

Each total first becomes a failure, which is a part with a `TotalError`. The parts of a file go
through these steps in turn:

1. `_LabelSearch` finds the totals that a label such as "Subtotal" marks, anywhere in the file.
2. `_with_last_total` looks at the last row, where weaker labels such as "Sum" count too.
3. For `totals="drop"`, `_with_footnotes` adds the notes below the last total, and then
   `without_totals` leaves all those failures out.
4. `refusing_sum_rows` looks for a total that has no label.
"""

import pickle
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from pipekit.core.credentials import SECRET_NAME
from pipekit.core.errors import DataError, listing
from pipekit.plugin.headers.header import WidthError
from pipekit.plugin.headers.sum_rows import refusing_sum_rows
from pipekit.plugin.headers.total_labels import Kind, Label, LabelColumn, kind_of
from pipekit.runtime.protocols import Layout, Part
from pipekit.tables.table import Table
from pipekit.values.fields import is_blank

# A last "All" is a record if its column has another within this many rows, or this many cells.
_RECENT_ROWS = 1_000
_RECENT_CELLS = 100_000
_MOST_NOTES = 20
"""This many lines of notes may follow the last row."""
_BACKLOG_BYTES = 2**24
"""A larger backlog goes to a temporary file."""
_DIGIT = re.compile(r"\d")
_NOTE = re.compile(r"(?i)\W*(sources?|notes?)\s*:")
_ANY_CAPTION = re.compile(r"[^\d:]+:")

Labels = dict[int, list[Label]]
"""The labels in a part, by row."""
Suspects = Callable[[], Container[Any]]
"""Returns the columns of a parser's latest part that may have the stem of a word for total."""


class TotalError(DataError):
    """A row is a total."""

    label = ""
    """The cell that marks the total. It is empty for a note below the last total."""


def total_error(label: str) -> TotalError:
    """Return the error for a row of totals with this label."""
    error = TotalError(
        "this row looks like a total, which would be counted twice\n"
        'add totals="drop" to leave out all such rows, or totals="keep" if they are records'
    )
    error.label = label
    return error


def _size(part: Part) -> int:
    return len(part.items)  # type: ignore[arg-type]


def _slice(part: Part, start: int, stop: int | None = None) -> Part:
    given: Any = part  # the items and the lines of a file's parts are sequences
    return part._replace(items=given.items[start:stop], lines=given.lines[start:stop])


def _filled(record: dict[Any, Any]) -> list[str]:
    return [str(cell).strip() for cell in record.values() if not is_blank(cell)]


def _with_failures(part: Part, totals: dict[int, str]) -> Iterator[Part]:
    """Cut a part at its totals, and make each a failure. `totals` has their labels, by row."""
    if not totals:
        yield part
        return
    start = 0
    for row, label in sorted(totals.items()):
        if start < row:
            yield _slice(part, start, row)
        total = _slice(part, row, row + 1)
        [record] = total.items
        text = ",".join("" if cell is None else str(cell) for cell in record.values())
        yield total._replace(items=[text], error=total_error(label))
        start = row + 1
    if start < _size(part):
        yield _slice(part, start)


class _Backlog:
    """Parts that wait for a label above them to be judged, in a temporary file if need be."""

    def __init__(self, exits: ExitStack) -> None:
        self.exits = exits
        self.file: IO[bytes] | None = None
        self.layouts: list[Layout] = []
        """That of each part. They stay in memory, as a run tells layouts apart by identity."""

    def add(self, part: Part, labels: Labels) -> None:
        if self.file is None:
            import tempfile

            file = tempfile.SpooledTemporaryFile(_BACKLOG_BYTES)  # noqa: SIM115
            self.file = self.exits.enter_context(file)
        pickle.dump((part.items, part.lines, part.error, labels), self.file)
        self.layouts.append(part.layout)

    def drain(self) -> Iterator[tuple[Part, Labels]]:
        """Yield the parts in their order, and forget them."""
        if self.file is None or not self.layouts:
            return
        layouts = self.layouts
        self.layouts = []
        self.file.seek(0)
        for layout in layouts:
            items, lines, error, labels = pickle.load(self.file)
            yield Part(items, layout, lines=lines, error=error), labels
        self.file.seek(0)


class _LabelSearch:
    """Finds the totals of one file by their labels."""

    def __init__(self, suspects: Suspects | None) -> None:
        self.suspects = suspects
        self.columns: dict[Any, LabelColumn] = {}
        self.lone_labels = Counter[str]()
        """The labels that were taken for names."""
        self.recent = deque[Table]()
        """The latest tables, which tell whether a last "All" is a usual value."""
        self.recent_rows = 0

    def parts(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Make each total a failure. Rows wait while a label above them is in doubt."""
        with ExitStack() as exits:
            backlog = _Backlog(exits)
            try:
                for part in parts:
                    labels = self._read(part.items)
                    if not any(column.is_undecided for column in self.columns.values()):
                        yield from self._judged(backlog.drain())
                        yield from self._judged([(part, labels)])
                    elif part.items:
                        backlog.add(part, labels)
                    else:
                        yield part
            except Exception:
                yield from self._judged(backlog.drain())
                raise
            yield from self._judged(backlog.drain())

    def _read(self, table: Any) -> Labels:
        """Show each column its next cells, and return the labels among them."""
        labels: Labels = {}
        if type(table) is not Table or not table:
            return labels
        suspects = self.suspects() if self.suspects else table.columns
        for name, cells in table.columns.items():
            if name not in self.columns:
                self.columns[name] = LabelColumn(name)
            found = self.columns[name].read(cells, may_have_stem=name in suspects)
            for place, label in found.items():
                labels.setdefault(place, []).append(label)
        self._remember(table)
        return labels

    def _remember(self, table: Table) -> None:
        self.recent.append(table)
        self.recent_rows += len(table)
        while self.recent_rows - len(self.recent[0]) >= self._rows_to_remember:
            self.recent_rows -= len(self.recent.popleft())

    @property
    def _rows_to_remember(self) -> int:
        return min(_RECENT_ROWS, _MOST_NOTES + _RECENT_CELLS // len(self.columns))

    def is_usual(self, name: Any, kind: Kind) -> bool:
        """Tell whether a column's records have labels of a kind, which then mark no last row."""
        if name not in self.columns:
            return False
        if kind is not Kind.LAST_ROW:
            return self.columns[name].has_only_labels
        cells: list[Any] = []
        for table in self.recent:
            cells.extend(table.columns[name])
        kinds = list(map(kind_of, cells[-self._rows_to_remember :]))
        return kinds.count(kind) >= min(2, len(kinds))

    def _judged(self, parts: Iterable[tuple[Part, Labels]]) -> Iterator[Part]:
        for part, labels in parts:
            yield from _with_failures(part, self._confirmed(labels))

    def _confirmed(self, labels: Labels) -> dict[int, str]:
        """Return by row the labels that their columns confirm, and count the others."""
        totals = {}
        for row, own in labels.items():
            for label in own:
                column = self.columns[label.column]
                if column.confirms(label):
                    totals[row] = label.text
                elif column.above is not None:
                    self.lone_labels[label.text] += 1
        return totals

    def near_labels(self) -> Counter[str]:
        """Return the cells such as "Total sales" that made no total, unless they are secret."""
        labels = Counter[str]()
        for column in self.columns.values():
            if not SECRET_NAME.search(str(column.name)):
                labels += column.near_labels
        return labels


def _last_row_label(record: dict[Any, Any], search: _LabelSearch) -> str | None:
    """Return the cell that makes a last row a total, if there is one.

    The row must have a figure too. For a label such as "Sum", that must come after it.
    """
    cells = list(record.values())
    for place, (name, cell) in enumerate(record.items()):
        kind = kind_of(cell)
        if kind not in (Kind.TOTAL, Kind.BARE, Kind.LAST_ROW) or search.is_usual(name, kind):
            continue
        others = cells[place + 1 :] if kind is Kind.LAST_ROW else cells
        if any(_DIGIT.search(str(other)) for other in others):
            return str(cell).strip()
    return None


def _may_be_a_note(record: dict[Any, Any]) -> bool:
    """Tell whether a row has a caption such as "Source:", or no figure after its first cell."""
    cells = _filled(record)
    if cells and _ANY_CAPTION.match(cells[0]):
        return True
    return not any(map(_DIGIT.search, cells[1:]))


class _LastTotal(NamedTuple):
    """A total that only notes follow."""

    place: int
    """That of its part among the latest ones."""
    row: int
    label: str


def _last_total(tail: deque[Part], search: _LabelSearch) -> _LastTotal | None:
    """Look back through the latest parts for a total that only notes follow."""
    note_count = 0
    for place in reversed(range(len(tail))):
        part = tail[place]
        records: Any = part.items
        for row in reversed(range(len(records))):
            if note_count > _MOST_NOTES or isinstance(part.error, TotalError):
                return None
            note_count += 1
            if part.error:
                continue
            record = records[row]
            if label := _last_row_label(record, search):
                return _LastTotal(place, row, label)
            if not _may_be_a_note(record):
                return None
    return None


def _release_records(tail: deque[Part], search: _LabelSearch) -> Iterator[Part]:
    """Take all rows out of `tail`, except a possible last total and the notes below it."""
    total = _last_total(tail, search)
    if total is None:
        while tail:
            yield tail.popleft()
        return
    for _ in range(total.place):
        yield tail.popleft()
    if total.row:
        yield _slice(tail[0], 0, total.row)
        tail[0] = _slice(tail[0], total.row)


def _with_last_total(parts: Iterator[Part], search: _LabelSearch) -> Iterator[Part]:
    """Make the last row a failure if it is a total. The latest rows wait, but not in a pause."""
    tail = deque[Part]()
    rows = 0
    try:
        for part in parts:
            if part.pause:
                yield from _release_records(tail, search)
                rows = sum(map(_size, tail))
            if not part.items:
                yield part
                continue
            tail.append(part)
            rows += _size(part)
            while rows - _size(tail[0]) > _MOST_NOTES:
                rows -= _size(tail[0])
                yield tail.popleft()
    except Exception:
        yield from tail
        raise
    yield from _release_records(tail, search)
    if total := _last_total(tail, search):
        yield from _with_failures(tail.popleft(), {0: total.label})
    yield from tail


def _is_note(part: Part) -> bool:
    """Tell whether a part has only lines of one cell, or rows such as "Source: the till"."""
    if part.error:
        return isinstance(part.error, WidthError) and part.error.is_one_cell
    rows = map(_filled, part.items)
    return all(len(cells) == 1 and _NOTE.match(cells[0]) for cells in rows)


def _with_footnotes(parts: Iterator[Part]) -> Iterator[Part]:
    """Count the notes between the last total and the end of the file as totals."""
    notes: list[Part] = []
    is_below_total = False
    for part in parts:
        is_total = isinstance(part.error, TotalError)
        if not (is_total or part.items):
            yield part
        elif not is_total and is_below_total and len(notes) < _MOST_NOTES and _is_note(part):
            notes.append(part)
        else:
            yield from notes
            notes = []
            is_below_total = is_total
            yield part
    for part in notes:
        yield part._replace(error=total_error(""))


def with_known_totals(parts: Iterator[Part], labels: dict[Any, str]) -> Iterator[Part]:
    """Make a failure of each total that an earlier search found. `labels` has them by line."""
    if not labels:
        yield from parts
        return
    for part in parts:
        lines = enumerate(part.lines or ())
        totals = {row: labels[line] for row, line in lines if line in labels}
        if totals and part.error:
            yield part._replace(error=total_error(totals[0]))
        else:
            yield from _with_failures(part, totals)


def without_totals(parts: Iterator[Part]) -> Iterator[Part]:
    """Leave out the parts that have failed as totals."""
    return (part for part in parts if not isinstance(part.error, TotalError))


def as_totals_say(
    parts: Iterator[Part],
    totals: str | None,
    notice: Callable[[str], None] | None = None,
    *,
    suspects: Suspects | None = None,
    checks_sums: bool = True,
) -> Iterator[Part]:
    """Apply the setting `totals` to all the rows of a file.

    `notice` is told which labels were dropped or kept. `suspects` saves time: it returns the
    columns of the latest part for which `has_total_stem` may hold. With `checks_sums`, a first or
    last record that is the sum of the others is an error.
    """
    if totals == "keep":
        return parts
    parts = with_totals(parts, totals, notice, suspects)
    if totals == "drop":
        parts = without_totals(parts)
    if checks_sums:
        parts = refusing_sum_rows(parts)
    return parts


def with_totals(
    parts: Iterator[Part],
    totals: str | None,
    notice: Callable[[str], None] | None,
    suspects: Suspects | None,
) -> Iterator[Part]:
    """Make a failure of each row that `totals` refuses or drops, and note the labels at the end."""
    search = _LabelSearch(suspects)
    found = Counter[str]()
    parts = _with_last_total(search.parts(parts), search)
    if totals == "drop":
        parts = _with_footnotes(parts)
    for part in parts:
        if isinstance(part.error, TotalError) and part.error.label:
            found[part.error.label] += 1
        yield part
    if not notice:
        return
    kept = search.lone_labels - found
    if totals == "drop":
        kept += search.near_labels()
        if found:
            notice(f"left out as totals ({found.total():,}): {listing(found, 8)}")
    if kept:
        notice(f"read as records, not as totals: {listing(kept, 8)}")
