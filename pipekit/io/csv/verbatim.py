"""Writing the columns that a run has left unchanged from the very bytes that were read.

This saves parsing and formatting them. It is right only for a block whose cells are written just
as the writer would write them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from pipekit.io.csv.cells import FORMULA_SIGNS
from pipekit.plugin import Column, Selection, Taken, arrow


class SourceBlock(Protocol):
    """A block of a file, as Arrow has parsed it."""

    @property
    def width(self) -> int: ...

    def verbatim_lines(self, delimiter: str) -> Callable[[], Any] | None:
        """Return a function that gives its lines as an array, if a writer can use them."""


class SourceColumn(Column):
    """The column at a place in a block."""

    block: SourceBlock
    place: int


class Verbatim(NamedTuple):
    """The first columns of a table, as the lines that they were read from."""

    width: int
    """How many columns the lines stand for."""
    lines: Callable[[], Any]
    """Returns an Arrow array with a line for each row."""


@lru_cache
def verbatim_pattern(delimiter: str, line_end: str) -> str:
    """Return Arrow's pattern for whole lines with no needless quotes and no possible formula.

    It matches `7,-1.5,"late, again"`. It matches neither `7,"late"` nor `7,=1+1`.
    """
    separator = f"\\x{ord(delimiter):02x}"
    special = rf'"\r\n{separator}'
    spaces = arrow.SPACE[1:-1]
    bare = f"[^{FORMULA_SIGNS}{spaces}{special}][^{special}]*"
    up_to_first_special = f'(?:{bare})?(?:{separator}|"")'
    if delimiter.isspace():  # a formula may follow a tab at the start of a cell
        up_to_first_special = f'(?:{bare}{separator}|(?:{bare})?"")'
    quoted = rf'"{up_to_first_special}(?:[^"\r\n]|"")*"'
    signed_number = r"[-+][\d.]*"
    cell = f"(?:{bare}|{quoted}|{signed_number}|)"
    return rf"\A(?:{cell}(?:{separator}{cell})*{line_end})*\z"


def _origin(column: Column) -> tuple[Column, list[Selection]]:
    """Return the column that another was taken from, and the selections in their order."""
    selections: list[Selection] = []
    while type(column) is Taken:
        selections.insert(0, column.selection)
        column = column.base
    return column, selections


def verbatim_start(columns: Sequence[Column], delimiter: str) -> Verbatim | None:
    """Return the lines that were read, if a table starts with all their columns, unchanged."""
    first, selections = _origin(columns[0])
    if not isinstance(first, SourceColumn) or len(columns) < first.block.width:
        return None
    block = first.block
    for place in range(block.width):
        column, own_selections = _origin(columns[place])
        if not isinstance(column, SourceColumn) or column.block is not block:
            return None
        if column.place != place or own_selections != selections:
            return None
    all_lines = block.verbatim_lines(delimiter)
    if all_lines is None:
        return None

    def lines() -> Any:
        array = all_lines()
        for selection in selections:
            array = selection.of_array(array)
        return array

    return Verbatim(block.width, lines)
