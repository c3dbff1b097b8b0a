"""Formatting the cells and lines of a CSV file, a column at a time.

A cell gets quotes if it holds a special character. It gets a guard, which is a leading apostrophe,
if a spreadsheet would run it as a formula.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from types import NoneType
from typing import Any

from pipekit import Refused
from pipekit.io.csv.dialect import DELIMITERS
from pipekit.plugin import (
    Column,
    Taken,
    arrow,
    as_column,
    cell_texts,
    number_texts,
    render_numerals,
)

FORMULA_SIGNS = "-+=@＝＠＋－"
"""The characters with which a formula starts, in their usual and their full-width forms."""

_FORMULA = re.compile(
    r"""
    \s*
    (?: [=＝]
      | [@＠] .* [(|=+（＝＋]                    # but not a handle, such as @ann
      | [-+＋－]                                 # a sign, unless the rest is
        (?! [\d\s().,'/%$€£-]*+                  # a number or a phone number,
            (?: (?: [eE][-+]? | x | ext\.?[ ]? ) \d+ )?  # with any exponent or extension,
            $
          | \d [\d.,]*+ [ \xa0]?                 # or a number with a unit, such as °C or km/h
            (?: ° | °? [^\W\d_]{1,12}+ (?: / [^\W\d_]{1,12}+ )? )
            $
        )
    )
    """,
    re.DOTALL | re.VERBOSE,
)
_MAY_START_A_FORMULA = re.compile(r"\0\s*+(?:[=@＝＠＋－]|[-+][\d.]*+[^\0])")
"""A quick and generous test of a whole column, with a NUL before each cell."""
_MAY_BE_A_FORMULA = rf"^{arrow.SPACE}*(?:[=@＝＠＋－]|[-+][\d.]*[^\d.])"
"""The same test for the cells of an Arrow array."""


def _may_have_formula(joined: str, cell_count: int) -> bool:
    """Tell whether a column, with its cells joined by NUL, needs a look at each cell."""
    if not any(map(joined.__contains__, FORMULA_SIGNS)):
        return False
    if _MAY_START_A_FORMULA.search("\0" + joined):
        return True
    some_cell_has_nul = joined.count("\0") >= cell_count
    return some_cell_has_nul


def _array_may_have_formula(texts: Any, data: bytes) -> bool:
    """Tell the same of an Arrow array, given with the UTF-8 of all its cells."""
    # One byte is found many times as fast as the three of a full-width sign.
    signs = map(str.encode, FORMULA_SIGNS)
    if not any(sign[:1] in data and sign in data for sign in signs):
        return False
    # Dates are full of "-". The bounds show, quicker than a pattern, that no cell starts with one.
    bounds = arrow.compute().min_max(texts).as_py()
    starts_plainly = "0" <= bounds["min"] <= bounds["max"] < "\x80"
    if starts_plainly and b"=" not in data and b"@" not in data:
        return False
    return bool(arrow.matches(texts, _MAY_BE_A_FORMULA).true_count)


def _with_guards(column: Column, cells: Sequence[str]) -> list[str]:
    """Guard the cells that look like formulas, if their values were text."""
    return [
        "'" + cell if isinstance(value, str) and _FORMULA.match(cell) else cell
        for value, cell in zip(column, cells, strict=True)
    ]


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


@dataclass(frozen=True)
class CellStyle:
    """How the cells of a file are written."""

    delimiter: str
    space: str = ""
    """What follows each delimiter."""
    guards: bool = True
    alone: bool = False
    """A cell may be all of its line, and must then not read back as several cells, or as none."""

    @cached_property
    def special(self) -> str:
        """The characters for which a cell gets quotes."""
        special = '"\r\n' + self.delimiter + self.space
        if self.alone:
            special += DELIMITERS
        return special

    @property
    def leaves_numbers_bare(self) -> bool:
        """Whether a number or an empty cell never needs quotes."""
        return self.delimiter in DELIMITERS and not self.alone

    def cells(self, values: Sequence[Any]) -> tuple[Sequence[str], int]:
        """Return the cells of a column, and how many of them got a guard."""
        column = as_column(values)
        # Where many rows pick from a few values, it is quicker to format each of those once.
        if type(column) is Taken and len(column.base) < len(column) and not column.is_arrow:
            with suppress(Refused):  # perhaps for a value that no row has picked
                distinct, guard_count = self.cells(column.base)
                if not guard_count:
                    return column.selection.of(distinct), 0
        try:
            cells = column.values
            joined = column.joined()
        except TypeError:  # some value is no text
            if column.types <= {int, float, NoneType} and self.leaves_numbers_bare:
                return number_texts(column.values), 0
            cells = cell_texts(column.values, column.types)
            joined = "\0".join(cells)
        guard_count = 0
        if self.guards and _may_have_formula(joined, len(cells)):
            guarded = _with_guards(column, cells)
            guard_count = sum(map(str.__ne__, guarded, cells))
            cells = guarded
        return self._with_quotes(cells, joined), guard_count

    def _with_quotes(self, cells: Sequence[str], joined: str) -> Sequence[str]:
        """Quote the cells that need it. `joined` shows which special characters any of them has."""
        marks = {mark for mark in self.special if mark in joined}
        if self.alone:
            return [
                cell if marks.isdisjoint(cell) and cell.strip() else _quoted(cell) for cell in cells
            ]
        if not marks:
            return cells
        # The two commonest cases have loops of their own, as `in` is quicker than a set's test.
        delimiter = self.delimiter
        if marks == {delimiter}:
            return [f'"{cell}"' if delimiter in cell else cell for cell in cells]
        if marks <= {delimiter, '"'}:
            return [_quoted(cell) if delimiter in cell or '"' in cell else cell for cell in cells]
        return [cell if marks.isdisjoint(cell) else _quoted(cell) for cell in cells]

    def array(self, column: Column) -> tuple[Any, int]:
        """Return what `cells` does, with the cells in an Arrow array."""
        numerals = render_numerals(column, "")
        if numerals is not None:
            return numerals, 0
        if column.is_arrow and column.types - {NoneType} == {str}:
            texts = column.data
            if texts.null_count:
                texts = arrow.compute().coalesce(texts, arrow.scalar(""))
            data = arrow.bytes_of(texts).to_pybytes()
            if not (self.guards and _array_may_have_formula(texts, data)):
                return self._array_with_quotes(texts, data), 0
        cells, guard_count = self.cells(column)
        return arrow.texts_of(cells), guard_count

    def shared_array(self, column: Column) -> Any:
        """Return the array for values that many rows share, or None if guards must be counted."""
        cells, guard_count = self.array(column)
        return None if guard_count else cells

    def _array_with_quotes(self, texts: Any, data: bytes) -> Any:
        """Quote the cells of an Arrow array that need it. `data` is the UTF-8 of them all."""
        marks = [mark for mark in self.special if mark.encode() in data]
        if not marks:
            return texts
        compute = arrow.compute()
        has_mark = (compute.match_substring(texts, mark) for mark in marks)
        needs_quotes = reduce(compute.or_, has_mark)
        inner = texts.filter(needs_quotes)
        if '"' in marks:
            inner = compute.replace_substring(inner, '"', '""')
        quote = arrow.scalar('"')
        quoted = compute.binary_join_element_wise(quote, inner, quote, arrow.scalar(""))
        return compute.replace_with_mask(texts, needs_quotes, quoted)


@dataclass(frozen=True)
class LineStyle:
    """How the cells of a row are joined, and how its line ends."""

    separator: str
    end: str

    def of_columns(self, columns: Sequence[Sequence[str]]) -> str:
        """Return the lines for some columns of formatted cells."""
        rows = list(map(self.separator.join, zip(*columns, strict=True)))
        return self.of_rows(rows, len(columns))

    def of_rows(self, rows: list[str], width: int) -> str:
        """Return the lines for some rows whose cells are joined already."""
        bare, quoted = self.blank_row(width)
        if bare in rows:
            rows = [quoted if row == bare else row for row in rows]
        return self.end.join(rows) + self.end

    def blank_row(self, width: int) -> tuple[str, str]:
        """Return a row of bare separators, which readers pass over, and what to write for it."""
        bare = self.separator * (width - 1)
        quoted = self.separator.join(['""'] * width)
        return bare, quoted
