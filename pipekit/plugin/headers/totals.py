"""Finding the rows of totals in a CSV file or a sheet, and applying the setting `totals`.

Each total first becomes a failure, a part with a `TotalError`. `totals="drop"` leaves those out.
"""

import pickle
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from pipekit.core.credentials import SECRET_NAME
from pipekit.core.errors import DataError, listing
from pipekit.plugin.headers.header import WidthError
from pipekit.plugin.headers.sum_rows import refusing_sum_rows
from pipekit.plugin.headers.total_labels import Kind, Label, LabelColumn, kind_of
from pipekit.runtime.protocols import Layout, Part
from pipekit.tables.table import Table
from pipekit.values.fields import is_blank

RECENT_ROWS, RECENT_CELLS = 1_000, 100_000
"""A last "All" is a record if its column has another within so many rows, or so many cells."""
MOST_NOTES = 20
"""So many lines of notes may follow the last row."""
_FIGURE = re.compile(r"\d")
_NOTE = re.compile(r"(?i)\W*(sources?|notes?)\s*:")

Labels = dict[int, list[Label]]
"""The labels in a part, by row."""
Suspects = Callable[[], Container[Any]]
"""Names the columns of a parser's latest part that may have the stem of a word for total."""


class TotalError(DataError):
    """A row is a total."""

    label = ""
    """It is empty for a note below the last total."""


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
    """Finds totals by their labels."""

    def __init__(self, suspects: Suspects | None) -> None:
        self.suspects = suspects
        self.columns: dict[Any, LabelColumn] = {}
        self.lone_labels = Counter[str]()
        """Those that were taken for names."""
        self.recent = deque[Table]()
        self.recent_rows = 0

    def parts(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Make each total a failure. Rows wait while a label above them is in doubt."""
        with ExitStack() as exits:
            backlog = _Backlog(exits)
            try:
                for part in parts:
                    labels = self._read(part.items)
                    if not any(column.is_open for column in self.columns.values()):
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
        self.recent.append(table)
        self.recent_rows += len(table)
        while self.recent_rows - len(self.recent[0]) >= self._reach:
            self.recent_rows -= len(self.recent.popleft())
        return labels

    @property
    def _reach(self) -> int:
        return min(RECENT_ROWS, MOST_NOTES + RECENT_CELLS // len(self.columns))

    def is_usual(self, name: Any, kind: Kind) -> bool:
        """Tell whether a column's records have labels of a kind, which then mark no last row."""
        if kind is not Kind.LAST_ROW:
            return self.columns[name].has_only_labels
        cells = [cell for table in self.recent for cell in table.columns[name]][-self._reach :]
        return list(map(kind_of, cells)).count(kind) >= min(2, len(cells))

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


def _last_row_label(record: dict[Any, Any], search: LabelSearch) -> str | None:
    """Return the cell that makes a last row a total. A figure must follow it."""
    cells = list(record.values())
    for place, (name, cell) in enumerate(record.items()):
        kind = kind_of(cell)
        if kind not in (Kind.TOTAL, Kind.BARE, Kind.LAST_ROW):
            continue
        if name in search.columns and search.is_usual(name, kind):
            continue
        figures = cells[place + 1 :] if kind is Kind.LAST_ROW else cells
        if any(_FIGURE.search(str(other)) for other in figures):
            return str(cell).strip()
    return None


def _may_be_a_note(record: dict[Any, Any]) -> bool:
    """Tell whether a row has a label such as "Source:", or no figure after its first cell."""
    first, *others = _filled(record) or [""]
    return bool(re.match(r"[^\d:]+:", first)) or not any(map(_FIGURE.search, others))


def _last_total(tail: deque[Part], search: LabelSearch) -> tuple[int, int, str] | None:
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
            if label := _last_row_label(record, search):
                return place, row, label
            if not _may_be_a_note(record):
                return None
    return None


def _settled(tail: deque[Part], search: LabelSearch) -> Iterator[Part]:
    """Take from the latest parts all rows above one that may prove to be the last, and a total."""
    found = _last_total(tail, search)
    place, row, _ = found or (len(tail), 0, "")
    for _ in range(place):
        yield tail.popleft()
    if row:
        yield _rows(tail[0], 0, row)
        tail[0] = _rows(tail[0], row)


def _with_last_total(parts: Iterator[Part], search: LabelSearch) -> Iterator[Part]:
    """Make the last row a failure if it is a total."""
    tail = deque[Part]()
    rows = 0
    try:
        for part in parts:
            if part.pause:
                yield from _settled(tail, search)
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
    yield from _settled(tail, search)
    if found := _last_total(tail, search):
        yield from _with_failures(tail.popleft(), {0: found[2]})
    yield from tail


def _is_note(part: Part) -> bool:
    """Tell whether a part has only lines of one cell, or rows such as "Source: the till"."""
    if part.error:
        return isinstance(part.error, WidthError) and part.error.is_one_cell
    rows = map(_filled, part.items)
    return all(len(cells) == 1 and _NOTE.match(cells[0]) for cells in rows)


def _with_last_notes(parts: Iterator[Part]) -> Iterator[Part]:
    """Count the notes between the last total and the end of the file as totals."""
    notes: list[Part] | None = None
    for part in parts:
        if isinstance(part.error, TotalError):
            yield from notes or ()
            notes = []
            yield part
        elif not part.items:
            yield part
        elif notes is not None and len(notes) < MOST_NOTES and _is_note(part):
            notes.append(part)
        else:
            yield from notes or ()
            notes = None
            yield part
    for part in notes or ():
        yield part._replace(error=total_error(""))


def with_known_totals(parts: Iterator[Part], labels: dict[Any, str]) -> Iterator[Part]:
    """Make failures of the rows that a search of the whole file found, given by line."""
    for part in parts:
        lines = enumerate(part.lines or ()) if labels else ()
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
    """Apply the setting `totals` to all the rows of a file."""
    if totals == "keep":
        return parts
    parts = with_totals(parts, totals, notice, suspects)
    if totals == "drop":
        parts = without_totals(parts)
    return refusing_sum_rows(parts) if checks_sums else parts


def with_totals(
    parts: Iterator[Part],
    totals: str | None,
    notice: Callable[[str], None] | None,
    suspects: Suspects | None,
) -> Iterator[Part]:
    """Make a failure of each row that `totals` refuses or drops, and note the labels at the end."""
    search = LabelSearch(suspects)
    found = Counter[str]()
    parts = _with_last_total(search.parts(parts), search)
    if totals == "drop":
        parts = _with_last_notes(parts)
    for part in parts:
        if isinstance(part.error, TotalError) and part.error.label:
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
