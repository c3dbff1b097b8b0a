"""The sink `write_table`, which lines records up in columns for people to read."""

import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Number
from typing import Any

from toolz import partition_all

from pipekit import Sink, stage
from pipekit.plugin import (
    NUMERAL,
    By,
    Context,
    Mode,
    Needs,
    SinkPath,
    Spool,
    TextSink,
    cell_text,
    check_by,
    check_width,
    file_sink,
    is_stdout,
    shorten,
)

_LEAST_WIDTH = 10
"""A column of text is never cut to less than this."""
_GAP = "  "
_LINES_A_WRITE = 64


def _width(text: str) -> int:
    """Return how many places a text takes on a terminal."""
    return len(text) if text.isascii() else _unicode_width(text)


@lru_cache(maxsize=1_024)
def _unicode_width(text: str) -> int:
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 1
        if unicodedata.east_asian_width(character) in ("W", "F"):  # wide, or full-width
            width += 1
    return width


def _printable(text: str) -> str:
    """Return a text with its control characters escaped."""
    return text if text.isprintable() else shorten(text, len(text))


def _cut(text: str, width: int) -> str:
    """Shorten a text to a width, with an ellipsis if anything is lost."""
    if _width(text) <= width:
        return text
    text = text[:width]
    while _width(text) >= width:
        text = text[:-1]
    return text + "…"


def _fraction_width(numeral: str) -> int:
    """Return the width of a numeral from its point on."""
    if "." not in numeral:
        return 0
    return len(numeral) - numeral.find(".")


@dataclass
class _Column:
    """The measures of one column, from its cells so far."""

    width: int = 0
    whole: int = 0
    """The widest part of a number before the point. Only a terminal needs it."""
    fraction: int = 0
    """The widest part of a number from the point on. Only a terminal needs it."""
    has_text: bool = False
    """Some cell is no number, so the column is aligned on the left."""

    def add(self, values: list[Any], cells: list[str], *, is_terminal: bool) -> None:
        """Take in some more values, with the text of each."""
        self.width = max(self.width, *map(_width, cells))
        if not self.has_text:
            self.has_text = _has_text(values, cells, is_terminal=is_terminal)
        if is_terminal:
            for cell in cells:
                fraction = _fraction_width(cell)
                self.whole = max(self.whole, len(cell) - fraction)
                self.fraction = max(self.fraction, fraction)

    def width_within(self, limit: int) -> int:
        """Return its width if text is cut at a limit. No number is ever cut."""
        return min(self.width, limit) if self.has_text else self.width


def _has_text(values: list[Any], cells: list[str], *, is_terminal: bool) -> bool:
    """Tell whether some cell is no number. At a terminal, a numeral in a string counts as one."""
    for value, cell in zip(values, cells, strict=True):
        # The exact types come first, as the test for `Number` is slow.
        if type(value) in (int, float) or not cell or isinstance(value, Number):
            continue
        if not (is_terminal and NUMERAL.fullmatch(cell)):
            return True
    return False


def _places_by_name(rows: list[dict[Any, str]]) -> dict[Any, list[int]]:
    """Return for each field the places of the rows that have it."""
    places: defaultdict[Any, list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        for name in row:
            places[name].append(place)
    return places


class _TableSink(TextSink):
    """Keeps all rows until the end, when the widths of the columns are known.

    At a terminal, it also aligns numbers on their point, and fits the table to the screen.
    """

    def __init__(self, context: Context, path: Any, mode: Mode) -> None:
        super().__init__(context, path, mode)
        self.commits_often = False
        self.rows = Spool()
        self.columns: defaultdict[Any, _Column] = defaultdict(_Column)

    def write(self, items: list[Any]) -> None:
        records = [item if isinstance(item, Mapping) else {"value": item} for item in items]
        rows = []
        for record in records:
            rows.append({name: _printable(cell_text(value)) for name, value in record.items()})
        for name, places in _places_by_name(rows).items():
            values = [records[place][name] for place in places]
            cells = [rows[place][name] for place in places]
            self.columns[name].add(values, cells, is_terminal=self.is_terminal)
        check_width(self.columns)
        self.rows.extend(rows)

    def finish(self) -> None:
        titles = {name: _printable(str(name)) for name in self.columns or self.expected}
        for name, title in titles.items():
            column = self.columns[name]
            column.width = max(column.width, _width(title))
        room = shutil.get_terminal_size().columns
        left_out = self._fit(room) if self.is_terminal else []
        if titles:
            rule = {name: "-" * column.width for name, column in self.columns.items()}
            self.put(self._line(titles, is_header=True) + self._line(rule, is_header=True))
        for rows in partition_all(_LINES_A_WRITE, self.rows.read()):
            self.put("".join(map(self._line, rows)))
        if left_out:
            names = ", ".join(titles[name] for name in left_out)
            self.put(_cut(f"{len(left_out)} more: {names}", room) + "\n")
        super().finish()

    def _fit(self, room: int) -> list[Any]:
        """Narrow the widest columns of text. Leave out the last ones if need be, and name those."""
        for column in self.columns.values():
            if not column.has_text:
                column.width = max(column.width, column.whole + column.fraction)
        left_out: list[Any] = []
        while self._table_width(_LEAST_WIDTH) > room and len(self.columns) > 1:
            name, _ = self.columns.popitem()
            left_out.append(name)
        limit = max(room, _LEAST_WIDTH)
        while limit > _LEAST_WIDTH and self._table_width(limit) > room:
            limit -= 1
        for column in self.columns.values():
            column.width = column.width_within(limit)
        return left_out[::-1]

    def _table_width(self, limit: int) -> int:
        """Return the width of a line, if text is cut at a limit."""
        widths = [column.width_within(limit) for column in self.columns.values()]
        return sum(widths) + len(_GAP) * (len(widths) - 1)

    def _line(self, row: Mapping[Any, str], *, is_header: bool = False) -> str:
        cells = []
        for name, column in self.columns.items():
            cell = row.get(name, "")
            if self.is_terminal:
                cell = _cut(cell, column.width)
                if not (column.has_text or is_header):
                    cell += " " * (column.fraction - _fraction_width(cell))
            padding = " " * (column.width - _width(cell))
            cells.append(cell + padding if column.has_text else padding + cell)
        return _GAP.join(cells).rstrip() + "\n"

    def close(self) -> None:
        self.rows.close()


@stage(kind="sink", takes_run=True, mutates=False, check=check_by, prints=is_stdout)
def write_table(
    context: Context, path: SinkPath = "-", *, mode: Mode = "replace", by: By = None
) -> Sink:
    """Write records in aligned columns, for people to read.

    Nothing is written until the last record has come. At a terminal, the table fits the screen.

    >>> _ = write_table().run([{"name": "Ann", "age": 30}, {"name": "Bodil", "age": 7}])
    name   age
    -----  ---
    Ann     30
    Bodil    7
    """
    context.declare(Needs(is_for_people=True))
    return file_sink(context, path, mode, by, partial(_TableSink, mode=mode))
