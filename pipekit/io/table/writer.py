"""Tables for people to read."""

import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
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

LEAST_WIDTH = 10


def _width(text: str) -> int:
    return len(text) if text.isascii() else _width_of_letters(text)


@lru_cache(maxsize=1_024)
def _width_of_letters(text: str) -> int:
    return sum(
        (unicodedata.east_asian_width(c) in "WF") + (not unicodedata.combining(c)) for c in text
    )


def _printable(text: str) -> str:
    return text if text.isprintable() else shorten(text, len(text))


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while _width(text) >= width:
        text = text[:-1]
    return text + "…"


def _fraction(numeral: str) -> int:
    return len(numeral) - numeral.find(".") if "." in numeral else 0


@dataclass
class _Column:
    """`whole` and `fraction` are the widest parts of its numbers, before the point and from it."""

    width: int = 0
    whole: int = 0
    fraction: int = 0
    has_text: bool = False

    def add(self, values: list[Any], cells: list[str], *, is_terminal: bool) -> None:
        self.width = max(self.width, *map(_width, cells))
        self.has_text = self.has_text or not all(
            type(value) in (int, float)
            or not cell
            or isinstance(value, Number)
            or (is_terminal and NUMERAL.fullmatch(cell))
            for value, cell in zip(values, cells, strict=True)
        )
        for cell in cells if is_terminal else ():
            self.whole = max(self.whole, len(cell) - _fraction(cell))
            self.fraction = max(self.fraction, _fraction(cell))


def _places_by_name(rows: list[dict[Any, str]]) -> dict[Any, list[int]]:
    """Return for each field the places of the rows that have it."""
    places: defaultdict[Any, list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        for name in row:
            places[name].append(place)
    return places


class _Table(TextSink):
    """At a terminal, it also aligns numerals that are text, on the point, and fits the width."""

    def __init__(self, context: Context, path: Any, mode: Mode) -> None:
        super().__init__(context, path, mode)
        self.commits_often = False
        self.rows = Spool()
        self.columns: defaultdict[Any, _Column] = defaultdict(_Column)

    def write(self, items: list[Any]) -> None:
        records = [item if isinstance(item, Mapping) else {"value": item} for item in items]
        rows = [{name: _printable(cell_text(value)) for name, value in r.items()} for r in records]
        for name, places in _places_by_name(rows).items():
            values = [records[place][name] for place in places]
            cells = [rows[place][name] for place in places]
            self.columns[name].add(values, cells, is_terminal=self.is_terminal)
        check_width(self.columns)
        self.rows.extend(rows)

    def _line(self, row: Mapping[Any, str], *, is_header: bool = False) -> str:
        cells = []
        for name, column in self.columns.items():
            cell = row.get(name, "")
            if self.is_terminal:
                is_number = not (column.has_text or is_header)
                cell = _cut(cell, column.width)
                cell += " " * is_number * (column.fraction - _fraction(cell))
            padding = " " * (column.width - _width(cell))
            cells.append(cell + padding if column.has_text else padding + cell)
        return "  ".join(cells).rstrip() + "\n"

    def _fit(self, room: int) -> list[Any]:
        """Narrow the widest columns of text, and then leave out the last. No number is ever cut."""
        for column in self.columns.values():
            column.width = max(
                column.width, 0 if column.has_text else column.whole + column.fraction
            )

        def total(most: int) -> int:
            widths = (
                min(one.width, most) if one.has_text else one.width for one in self.columns.values()
            )
            return sum(widths) + 2 * len(self.columns) - 2

        left_out: list[Any] = []
        while total(LEAST_WIDTH) > room and len(self.columns) > 1:
            left_out.append(self.columns.popitem()[0])
        most = next(
            (most for most in range(room, LEAST_WIDTH, -1) if total(most) <= room), LEAST_WIDTH
        )
        for column in self.columns.values():
            column.width = min(column.width, most) if column.has_text else column.width
        return left_out[::-1]

    def finish(self) -> None:
        names = {name: _printable(str(name)) for name in self.columns or self.expected}
        for name, text in names.items():
            self.columns[name].width = max(self.columns[name].width, _width(text))
        room = shutil.get_terminal_size().columns
        left_out = self._fit(room) if self.is_terminal else []
        if names:
            rule = {name: "-" * one.width for name, one in self.columns.items()}
            self.put(self._line(names, is_header=True) + self._line(rule, is_header=True))
        for rows in partition_all(64, self.rows.read()):
            self.put("".join(map(self._line, rows)))
        if left_out:
            self.put(
                _cut(f"{len(left_out)} more: {', '.join(map(names.__getitem__, left_out))}", room)
                + "\n"
            )
        super().finish()

    def close(self) -> None:
        self.rows.close()


@stage(kind="sink", takes_run=True, mutates=False, check=check_by, prints=is_stdout)
def write_table(
    context: Context, path: SinkPath = "-", *, mode: Mode = "replace", by: By = None
) -> Sink:
    """Write records in aligned columns, once the last has come, and within a terminal's width.

    >>> _ = write_table().run([{"name": "Ann", "age": 30}, {"name": "Bodil", "age": 7}])
    name   age
    -----  ---
    Ann     30
    Bodil    7
    """
    context.declare(Needs(is_for_people=True))
    return file_sink(context, path, mode, by, lambda context, path: _Table(context, path, mode))
