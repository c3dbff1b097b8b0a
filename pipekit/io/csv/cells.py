"""Spelling the cells of a CSV file, a column at a time: quotes, and guards against formulas."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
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

SIGNS = "-+=@＝＠＋－"
_MAY_BE_A_FORMULA = rf"^{arrow.SPACE}*(?:[=@＝＠＋－]|[-+][\d.]*[^\d.])"
_STARTS_LIKE_A_FORMULA = re.compile(r"\0\s*+(?:[=@＝＠＋－]|[-+][\d.]*+[^\0])")
_NUMBER = r"[\d\s().,'/%$€£-]*+(?:(?:[eE][-+]?|x|ext\.? ?)\d+)?"
_QUANTITY = r"\d[\d.,]*+[ \xa0]?(?:°|°?[^\W\d_]{1,12}+(?:/[^\W\d_]{1,12}+)?)"
_FORMULA = re.compile(
    rf"\s*(?:[=＝]|[@＠].*[(|=+（＝＋]|[-+＋－](?!(?:{_NUMBER}|{_QUANTITY})$))", re.DOTALL
)


def _may_have_formula(cells: str, count: int) -> bool:
    """Check a whole column at once. Its cells are joined by NUL, which one of them may hold too."""
    has_sign = any(map(cells.__contains__, SIGNS))
    return has_sign and bool(
        _STARTS_LIKE_A_FORMULA.search("\0" + cells) or cells.count("\0") >= count
    )


def _has_sign(data: bytes) -> bool:
    """Tell whether some UTF-8 has a sign. One byte is found many times as fast as three."""
    return any(sign[:1] in data and sign in data for sign in map(str.encode, SIGNS))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


@dataclass(frozen=True)
class CellStyle:
    """How cells are written. Cells that are `alone` on a line must not read as several, or none."""

    delimiter: str
    space: str = ""
    guards: bool = True
    alone: bool = False

    @property
    def special(self) -> str:
        return '"\r\n' + self.delimiter + self.space + (DELIMITERS if self.alone else "")

    def cells(self, given: Sequence[Any]) -> tuple[Sequence[str], int]:
        """Return a column's cells, and how many of them got an apostrophe."""
        column, count = as_column(given), 0
        if type(column) is Taken and len(column.base) < len(column) and not column.is_arrow:
            with suppress(Refused):  # perhaps for a cell that is not among these
                once, guarded_once = self.cells(column.base)
                if not guarded_once:
                    return column.selection.of(once), 0
        try:
            cells, joined = column.values, column.joined()
        except TypeError:
            if (
                column.types <= {int, float, NoneType}
                and self.delimiter in DELIMITERS
                and not self.alone
            ):
                return number_texts(column.values), 0
            cells = cell_texts(column.values, column.types)
            joined = "\0".join(cells)
        if self.guards and _may_have_formula(joined, len(cells)):
            guarded = [
                "'" + cell if isinstance(value, str) and _FORMULA.match(cell) else cell
                for value, cell in zip(column, cells, strict=True)
            ]
            cells, count = guarded, sum(map(str.__ne__, guarded, cells))
        marks, alone = {mark for mark in self.special if mark in joined}, self.alone
        if marks == {delimiter := self.delimiter} and not alone:
            return [f'"{cell}"' if delimiter in cell else cell for cell in cells], count
        if marks <= {delimiter, '"'} and marks and not alone:  # `in` is quicker than a set's test
            return [
                _quoted(cell) if delimiter in cell or '"' in cell else cell for cell in cells
            ], count
        if not marks and not alone:
            return cells, count
        return [
            cell if marks.isdisjoint(cell) and (not alone or cell.strip()) else _quoted(cell)
            for cell in cells
        ], count

    def array(self, column: Column) -> tuple[Any, int]:
        """Return what `cells` does, as an Arrow array."""
        if (cells := render_numerals(column, "")) is not None:
            return cells, 0
        if column.is_arrow and column.types - {NoneType} == {str}:
            texts = column.data
            texts = arrow.compute().coalesce(texts, arrow.scalar("")) if texts.null_count else texts
            if (cells := self._quote(texts)) is not None:
                return cells, 0
        cells, count = self.cells(column)
        return arrow.texts_of(cells), count

    def shared_array(self, column: Column) -> Any:
        cells, count = self.array(column)
        return None if count else cells

    def _quote(self, texts: Any) -> Any:
        """Quote an array of text, or return None if some of it may need a guard."""
        compute, data = arrow.compute(), arrow.bytes_of(texts).to_pybytes()
        if self.guards and _has_sign(data):
            bounds = compute.min_max(texts).as_py()
            is_plain = "0" <= bounds["min"] <= bounds["max"] < "\x80" and not (
                b"=" in data or b"@" in data
            )
            if not is_plain and arrow.matches(texts, _MAY_BE_A_FORMULA).true_count:
                return None
        if not (marks := [mark for mark in self.special if mark.encode() in data]):
            return texts
        mask = reduce(compute.or_, (compute.match_substring(texts, mark) for mark in marks))
        inner, quote = texts.filter(mask), arrow.scalar('"')
        inner = compute.replace_substring(inner, '"', '""') if '"' in marks else inner
        quoted = compute.binary_join_element_wise(quote, inner, quote, arrow.scalar(""))
        return compute.replace_with_mask(texts, mask, quoted)


@dataclass(frozen=True)
class LineStyle:
    """How the cells of a row are joined, and how its line ends."""

    separator: str
    end: str

    def of_columns(self, columns: Sequence[Sequence[str]]) -> str:
        rows = list(map(self.separator.join, zip(*columns, strict=True)))
        return self.of_rows(rows, len(columns))

    def of_rows(self, rows: list[str], width: int) -> str:
        bare, quoted = self.blank_row(width)
        if bare in rows:
            rows = [quoted if row == bare else row for row in rows]
        return self.end.join(rows) + self.end

    def blank_row(self, width: int) -> tuple[str, str]:
        """Return a row of bare separators, which readers pass over, and what stands for it."""
        return self.separator * (width - 1), self.separator.join(['""'] * width)
