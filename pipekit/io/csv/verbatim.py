"""Writing the columns that a run has left unchanged from the very bytes that were read.

That is right for a block whose cells are spelled just as the writer would spell them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from pipekit.io.csv.cells import SIGNS
from pipekit.plugin import Column, Selection, Taken, arrow


class Source(Protocol):
    """A block of a file, as Arrow has parsed it."""

    @property
    def width(self) -> int: ...

    def verbatim_lines(self, delimiter: str) -> Callable[[], Any] | None:
        """Return what makes an array of its lines, if a writer with that separator can use them."""


class SourceColumn(Column):
    """The column at a place in a block."""

    block: Source
    place: int


class Verbatim(NamedTuple):
    """The first `width` columns of a table, for which `lines` makes an array with a line a row."""

    width: int
    lines: Callable[[], Any]


@lru_cache
def pattern_of(delimiter: str, line_end: str) -> str:
    """Return the pattern of whole lines with no needless quotes, and no cell that needs a guard."""
    separator = f"\\x{ord(delimiter):02x}"
    special = rf'"\r\n{separator}'
    harmless_start = f"[^{SIGNS}{arrow.SPACE[1:-1]}{special}]"
    bare = f"{harmless_start}[^{special}]*"
    up_to_a_mark = f'(?:{bare})?(?:{separator}|"")'
    if delimiter.isspace():  # a formula may follow a tab at the start of a cell
        up_to_a_mark = f'(?:{bare}{separator}|(?:{bare})?"")'
    quoted = rf'"{up_to_a_mark}(?:[^"\r\n]|"")*"'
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
    """Return the start of each row as it was read, if that is all of the source's columns."""
    first, selections = _origin(columns[0])
    if not isinstance(first, SourceColumn) or len(columns) < first.block.width:
        return None
    block = first.block
    for place in range(block.width):
        column, own_selections = _origin(columns[place])
        is_same = (
            isinstance(column, SourceColumn) and column.block is block and column.place == place
        )
        if not is_same or own_selections != selections:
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
