"""Splitting a block of plain CSV into cells, in half the time that the csv module takes.

A block is plain if all rows have the same width, and each quote opens a cell, closes one or is
doubled within one. The csv module reads any other block.
"""

import re
from typing import Any

_CELL_END, _ROW_END = "\0", "\1"
_STRAY_QUOTE = re.compile(r'"(?:(?<=[^\0"]")|[^\0"])')


def plain_cells(text: str, dialect: dict[str, Any], width: int) -> list[str] | None:
    """Return all cells in a list, with one more after each row, or None if it is not plain."""
    if dialect.get("quotechar") != '"' or dialect["skipinitialspace"] or not text.endswith("\n"):
        return None
    if dialect.get("escapechar", "\0") in text:
        return None
    parts = text.split('"') if '"' in text else [text]  # `in` is ten times as fast
    is_quicker = len(parts) < 2 + len(text) / 25
    if not (is_quicker and len(parts) % 2) or _CELL_END in text or _ROW_END in text:
        return None
    outside = '"'.join(parts[::2])  # each quote in it stands for a quoted piece
    if "\r" in outside and "\r" in (outside := outside.replace("\r\n", "\n")):
        return None
    marked = outside.replace(dialect["delimiter"], _CELL_END)
    marked = marked.replace("\n", _CELL_END + _ROW_END + _CELL_END)
    height = (len(marked) - len(outside)) // 2
    if len(parts) > 1:
        if _STRAY_QUOTE.search(marked):
            return None
        first, *between, last = marked.split('"')
        parts[::2] = first, *(one or '"' for one in between), last
        marked = "".join(parts)
    cells = marked.split(_CELL_END)
    cells.pop()
    is_even = len(cells) == height * (width + 1)
    return cells if is_even and cells[width :: width + 1].count(_ROW_END) == height else None
