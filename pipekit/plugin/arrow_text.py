"""Rendering the rows of a table as lines of text, with Arrow.

A sink says how a column's cells are spelled. Text that needs more than quotes goes back to Python.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import msgspec

from pipekit.tables import arrow
from pipekit.tables.columns import Column, Taken

Spell = Callable[[Column], Any]
"""Gives the cells as an Arrow array of text."""


def render_numerals(column: Column, blank: str) -> Any:
    """Return a column of numbers as Python prints them, or None if it is not plainly that."""
    types, library = column.types, arrow.library()
    if not types <= {int, float, NoneType}:
        return None
    if column.is_arrow and types - {NoneType} == {int}:
        cells = column.data.cast(library.string())
        return arrow.compute().coalesce(cells, arrow.scalar(blank)) if cells.null_count else cells
    data = msgspec.json.encode(column.values)[1:-1]
    nulls = data.count(b"null") if b"n" in data else 0  # it writes NaN as null
    if b"e" in data or b"0.0000" in data or (nulls and nulls != column.values.count(None)):
        return None
    return arrow.split(data.replace(b"null", blank.encode()) if nulls else data, ",")


def render_cells(column: Column, spell: Spell, spell_shared: Spell, style: Hashable) -> Any:
    """Spell a column. If its cells are picked from a shared list, spell that once for a `style`."""

    def picked(column: Column) -> Any:
        if isinstance(column, Taken):
            base = picked(column.base)
            return None if base is None else column.selection.of_array(base)
        assert column.cache is not None
        if style not in column.cache:
            column.cache[style] = None
            with suppress(ValueError):  # a cell that no row has picked must not fail
                column.cache[style] = spell_shared(column)
        return column.cache[style]

    cells = picked(column) if column.is_dictionary_encoded else None
    return spell(column) if cells is None else cells


def render_lines(
    pieces: Sequence[Any], separator: str, end: str, swap: tuple[str, str] | None = None
) -> Any:
    """Return a buffer with a line for each row. A piece is an array, or a text for all rows.

    A line that is the first text of `swap` becomes the second.
    """
    *others, last = (arrow.scalar(one) if isinstance(one, str) else one for one in pieces)
    join = arrow.compute().binary_join_element_wise
    last = join(last, arrow.scalar(end), arrow.scalar(""))
    rows = join(*others, last, arrow.scalar(separator))
    if swap and (flags := arrow.compute().equal(rows, arrow.scalar(swap[0] + end))).true_count:
        rows = arrow.compute().if_else(flags, arrow.scalar(swap[1] + end), rows)
    return arrow.bytes_of(rows)
