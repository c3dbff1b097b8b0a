"""Rendering the rows of a table as lines of text, with Arrow.

A sink says how to spell the cells of a column. It uses these functions only for text that needs
no escaping, or only quotes. It writes any other text with Python.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import msgspec

from pipekit.tables import arrow
from pipekit.tables.columns import Column, Taken

Spell = Callable[[Column], Any]
"""A function that returns a column's cells as an Arrow array of text."""


def render_numerals(column: Column, blank: str) -> Any:
    """Return a column of numbers as an Arrow array of the text that Python would print.

    None is written as `blank`. Return None if a cell is no number, or if only Python can spell it.
    """
    types = column.types
    library = arrow.library()
    if not types <= {int, float, NoneType}:
        return None
    if column.is_arrow and types - {NoneType} == {int}:
        cells = column.data.cast(library.string())
        if cells.null_count:
            return arrow.compute().coalesce(cells, arrow.scalar(blank))
        return cells

    numerals = msgspec.json.encode(column.values)[1:-1]
    if b"e" in numerals or b"0.0000" in numerals:  # Python spells exponents differently
        return None
    if b"n" in numerals:  # a search for one byte is quicker than the count
        if numerals.count(b"null") != column.values.count(None):  # NaN is written as null too
            return None
        numerals = numerals.replace(b"null", blank.encode())
    return arrow.split(numerals, ",")


def render_cells(column: Column, spell: Spell, spell_shared: Spell, style: Hashable) -> Any:
    """Return a column's cells as an Arrow array of text, which `spell` makes.

    If the column is dictionary-encoded, `spell_shared` spells its dictionary instead.
    That happens once for each `style`.
    """
    if column.is_dictionary_encoded:
        cells = _from_dictionary(column, spell_shared, style)
        if cells is not None:
            return cells
    return spell(column)


def _from_dictionary(column: Column, spell: Spell, style: Hashable) -> Any:
    """Pick a column's cells from its spelled dictionary. Return None if that cannot be spelled."""
    if isinstance(column, Taken):
        dictionary = _from_dictionary(column.base, spell, style)
        if dictionary is None:
            return None
        return column.selection.of_array(dictionary)
    assert column.cache is not None
    if style not in column.cache:
        column.cache[style] = None
        with suppress(ValueError):  # a cell that no row has picked must not fail
            column.cache[style] = spell(column)
    return column.cache[style]


def render_lines(
    pieces: Sequence[Any], separator: str, end: str, swap: tuple[str, str] | None = None
) -> Any:
    """Join pieces with `separator`, and return a buffer that has one line for each row.

    A piece is an Arrow array, or one text for all rows. With `swap=(old, new)`, a line that
    equals `old` is written as `new`.
    """
    compute = arrow.compute()
    *others, last = [arrow.scalar(piece) if isinstance(piece, str) else piece for piece in pieces]
    last = compute.binary_join_element_wise(last, arrow.scalar(end), arrow.scalar(""))
    lines = compute.binary_join_element_wise(*others, last, arrow.scalar(separator))
    if swap:
        old, new = swap
        is_old = compute.equal(lines, arrow.scalar(old + end))
        if is_old.true_count:
            lines = compute.if_else(is_old, arrow.scalar(new + end), lines)
    return arrow.bytes_of(lines)
