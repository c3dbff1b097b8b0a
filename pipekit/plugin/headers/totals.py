"""Finding the rows of totals in a CSV file or a sheet, and applying the setting `totals`.

Each total first becomes a failure, a part with a `TotalError`. `totals="drop"` leaves those out.
"""

import pickle
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from pipekit.core.credentials import SECRET_NAME
from pipekit.core.errors import DataError, listing
from pipekit.io.csv.rows import WidthError
from pipekit.plugin.headers.sum_rows import refusing_sum_rows
from pipekit.plugin.headers.total_labels import Kind, Label, LabelColumn, LabelColumns, kind_of
from pipekit.runtime.protocols import Layout, Part
from pipekit.tables.table import Table
from pipekit.values.fields import is_blank

FIRST_ROWS = 10_000
"""Unless totals are to be dropped, the first one is looked for in so many rows, and the last."""
MOST_NOTES = 20
"""So many lines of notes may follow the last row."""
_FIGURE = re.compile(r"\d")
_NOTE = re.compile(r"(?i)\W*(sources?|notes?)\s*:")

Labels = dict[int, list[Label]]
"""The labels in a part, by row."""


class TotalError(DataError):
    """A row is a total."""

    label = ""


def total_error(label: str) -> TotalError:
    error = TotalError(
        "this row looks like a total, which would be counted twice\n"
        'add totals="drop" to leave out all such rows, or totals="keep" if they are records'
    )
    error.label = label
    return error


def _size(part: Part) -> int:
    return len(part.items)  # type: ignore[arg-type]


def _rows(part: Part, start: int, stop: int | None = None) -> Part:
    given: Any = part
    return part._replace(items=given.items[start:stop], lines=given.lines[start:stop])


def _filled(record: dict[Any, Any]) -> list[str]:
    return [str(cell).strip() for cell in record.values() if not is_blank(cell)]


def _with_failures(part: Part, totals: dict[int, str]) -> Iterator[Part]:
    """Cut a part at its totals, which are given by row with their labels."""
    start = 0
    for row, label in sorted(totals.items()):
        if start < row:
            yield _rows(part, start, row)
        total = _rows(part, row, row + 1)
        [record] = total.items
        text = ",".join("" if cell is None else str(cell) for cell in record.values())
        yield total._replace(items=[text], error=total_error(label))
        start = row + 1
    if not totals:
        yield part
    elif start < _size(part):
        yield _rows(part, start)


class _Backlog:
    """Parts of one file that wait, in a temporary file if they are large."""

    def __init__(self, exits: ExitStack) -> None:
        self.exits = exits
        self.file: IO[bytes] | None = None
        self.layouts: list[Layout] = []

    def add(self, part: Part, labels: Labels) -> None:
        if self.file is None:
            import tempfile

            self.file = self.exits.enter_context(tempfile.SpooledTemporaryFile(2**24))  # noqa: SIM115
        pickle.dump((part.items, part.lines, part.error, labels), self.file)
        self.layouts.append(part.layout)

    def drain(self) -> Iterator[tuple[Part, Labels]]:
        if self.file is None or not self.layouts:
            return
        layouts, self.layouts = self.layouts, []
        self.file.seek(0)
        for layout in layouts:
            items, lines, error, labels = pickle.load(self.file)
            yield Part(items, layout, lines=lines, error=error), labels
        self.file.seek(0)


class LabelSearch:
    """Finds totals by their labels. Once it has found one, it looks at all the rest of the file."""

    def __init__(self, *, reads_all: bool) -> None:
        self.reads_all = reads_all
        self.rows = 0
        self.columns: LabelColumns = {}
        self.lone_labels = Counter[str]()
        """Those that were taken for names."""

    @property
    def is_over(self) -> bool:
        return not self.reads_all and self.rows >= FIRST_ROWS

    def parts(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Make each total a failure. Rows wait while a label above them is in doubt."""
        with ExitStack() as exits:
            backlog = _Backlog(exits)
            try:
                for part in parts:
                    labels = self._read(part)
                    is_in_doubt = any(column.is_open for column in self.columns.values())
                    if self.is_over or not is_in_doubt:
                        yield from self._judged(backlog.drain())
                        yield from self._judged([(part, labels)])
                    elif part.items:
                        backlog.add(part, labels)
                    else:
                        yield part
                    if self.is_over:
                        break
            except Exception:
                yield from self._judged(backlog.drain())
                raise
            yield from self._judged(backlog.drain())
        yield from parts

    def _read(self, part: Part) -> Labels:
        table = part.items
        labels: Labels = {}
        if type(table) is not Table:
            return labels
        room = len(table)
        if not self.reads_all:
            room = min(room, FIRST_ROWS - self.rows)
        self._read_rows(table, 0, room, labels)
        if self.reads_all and room < len(table):
            self._read_rows(table, room, len(table), labels)
        return labels

    def _read_rows(self, table: Table, start: int, stop: int, labels: Labels) -> None:
        for name, cells in table[start:stop].columns.items():
            if name not in self.columns:
                self.columns[name] = LabelColumn(name)
            column = self.columns[name]
            for place, label in column.read(cells.peek()).items():
                labels.setdefault(start + place, []).append(label)
            self.reads_all |= column.has_totals
        self.rows += stop - start

    def _judged(self, parts: Iterable[tuple[Part, Labels]]) -> Iterator[Part]:
        for part, labels in parts:
            totals = {}
            for row, own in labels.items():
                for label in own:
                    column = self.columns[label.column]
                    if column.confirms(label):
                        totals[row] = label.text
                    elif column.above is not None:
                        self.lone_labels[label.text] += 1
            yield from _with_failures(part, totals)


def _last_row_label(record: dict[Any, Any], columns: LabelColumns) -> str | None:
    """Return the cell that makes a last row a total. A figure must follow it."""
    cells = list(record.values())
    for place, (name, cell) in enumerate(record.items()):
        kind = kind_of(cell)
        if kind not in (Kind.TOTAL, Kind.BARE, Kind.LAST_ROW):
            continue
        if name in columns and columns[name].is_usual(kind):
            continue
        figures = cells[place + 1 :] if kind is Kind.LAST_ROW else cells
        if any(_FIGURE.search(str(other)) for other in figures):
            return str(cell).strip()
    return None


def _may_be_a_note(record: dict[Any, Any]) -> bool:
    """Tell whether a row has a label such as "Source:", or no figure after its first cell."""
    first, *others = _filled(record) or [""]
    return bool(re.match(r"[^\d:]+:", first)) or not any(map(_FIGURE.search, others))


def _last_total(tail: deque[Part], columns: LabelColumns) -> tuple[int, int, str] | None:
    """Find a total that only notes follow. Return the place of its part, its row and its label."""
    room = MOST_NOTES
    for place in reversed(range(len(tail))):
        part = tail[place]
        records: Any = part.items
        for row in reversed(range(len(records))):
            if room < 0 or isinstance(part.error, TotalError):
                return None
            room -= 1
            if part.error:
                continue
            record = records[row]
            if label := _last_row_label(record, columns):
                return place, row, label
            if not _may_be_a_note(record):
                return None
    return None


def _settled(tail: deque[Part], columns: LabelColumns) -> Iterator[Part]:
    """Take from the latest parts all rows above one that may prove to be the last, and a total."""
    found = _last_total(tail, columns)
    place, row, _ = found or (len(tail), 0, "")
    for _ in range(place):
        yield tail.popleft()
    if row:
        yield _rows(tail[0], 0, row)
        tail[0] = _rows(tail[0], row)


def with_last_total(parts: Iterator[Part], columns: LabelColumns) -> Iterator[Part]:
    """Make the last row a failure if it is a total. `columns` tells what the first rows hold."""
    tail = deque[Part]()
    rows = 0
    try:
        for part in parts:
            if part.pause:
                yield from _settled(tail, columns)
                rows = sum(map(_size, tail))
            if not part.items:
                yield part
                continue
            tail.append(part)
            rows += _size(part)
            while rows - _size(tail[0]) > MOST_NOTES:
                rows -= _size(tail[0])
                yield tail.popleft()
    except Exception:
        yield from tail
        raise
    yield from _settled(tail, columns)
    if found := _last_total(tail, columns):
        yield from _with_failures(tail.popleft(), {0: found[2]})
    yield from tail


def _is_note(part: Part) -> bool:
    """Tell whether a part has only lines of one cell, or rows such as "Source: the till"."""
    if part.error:
        return isinstance(part.error, WidthError) and part.error.is_one_cell
    rows = map(_filled, part.items)
    return all(len(cells) == 1 and _NOTE.match(cells[0]) for cells in rows)


def _without_totals(parts: Iterator[Part], dropped: Counter[str]) -> Iterator[Part]:
    """Leave out the totals, and the notes between the last one and the end of the file."""
    notes: list[Part] | None = None
    for part in parts:
        if isinstance(part.error, TotalError):
            dropped[part.error.label] += 1
            yield from notes or ()
            notes = []
        elif not part.items:
            yield part
        elif notes is not None and len(notes) < MOST_NOTES and _is_note(part):
            notes.append(part)
        else:
            yield from notes or ()
            notes = None
            yield part


def label_columns(parts: Iterator[Part]) -> LabelColumns | None:
    """Return what a file's first rows hold, or None if one may be a total or cannot be read."""
    search = LabelSearch(reads_all=False)
    try:
        for _ in search.parts(parts):
            if search.is_over or search.reads_all:
                break
    except DataError:
        return None
    if search.reads_all or search.lone_labels:
        return None
    return search.columns


def as_totals_say(
    parts: Iterator[Part],
    totals: str | None,
    notice: Callable[[str], None] | None = None,
    *,
    checks_sums: bool = True,
) -> Iterator[Part]:
    """Apply the setting `totals` to all the rows of a file."""
    if totals == "keep":
        yield from parts
        return
    search = LabelSearch(reads_all=totals == "drop")
    found = Counter[str]()
    parts = with_last_total(search.parts(parts), search.columns)
    if totals == "drop":
        parts = _without_totals(parts, found)
    if checks_sums:
        parts = refusing_sum_rows(parts)
    for part in parts:
        if isinstance(part.error, TotalError):
            found[part.error.label] += 1
        yield part
    if not notice:
        return
    kept = search.lone_labels - found
    if totals == "drop":
        for column in search.columns.values():
            if not SECRET_NAME.search(str(column.name)):
                kept += column.near_labels
        if found:
            notice(f"left out as totals ({found.total():,}): {listing(found, 8)}")
    if kept:
        notice(f"read as records, not as totals: {listing(kept, 8)}")
