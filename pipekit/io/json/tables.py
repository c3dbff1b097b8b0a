"""Writing a table as JSON Lines, without making a dict for each row."""

from functools import lru_cache, partial
from typing import Any

import msgspec

from pipekit import Refused
from pipekit.plugin import (
    Column,
    Table,
    TextSink,
    arrow,
    encode_json,
    encode_json_lines,
    render_cells,
    render_lines,
    render_numerals,
)

_ESCAPED = bytes(range(32)) + b'"\\'
"""The bytes that JSON escapes within a string."""


def write_table(sink: TextSink, table: Table) -> None:
    """Write each row of a table as a JSON object on a line."""
    row_class = _row_class(tuple(table.columns))
    if row_class is None:
        sink.put_utf8(encode_json_lines(list(table)))
    elif sink.takes_arrow and table.has_arrow:
        sink.put_later(partial(render_lines, _pieces_of_lines(table), "", "\n"))
    else:
        rows = list(map(row_class, *table.columns.values()))
        try:
            sink.put_utf8(encode_json_lines(rows))
        except Refused:  # for dicts, the error names the field
            sink.put_utf8(encode_json_lines(list(table)))


@lru_cache(maxsize=16)
def _row_class(names: tuple[Any, ...]) -> Any:
    """Return a class that is encoded as a dict with these keys, or None if msgspec has none."""
    if not names:
        return None
    keys = {f"field_{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", keys, rename=keys, gc=False)
    except (TypeError, ValueError):
        return None


def _pieces_of_lines(table: Table) -> list[Any]:
    """Return what a line is joined from: an array for each value, and the texts around those."""
    pieces: list[Any] = []
    before_key = "{"
    quote = ""
    for name, column in table.columns.items():
        if _needs_only_quotes(column):
            quote = '"'
            values = column.data
        else:
            quote = ""
            values = render_cells(column, _as_json, _as_json, "json")
        pieces.append(f"{before_key}{encode_json(name)}:{quote}")
        pieces.append(values)
        before_key = f"{quote},"
    pieces.append(quote + "}")
    return pieces


def _as_json(column: Column) -> Any:
    """Return an Arrow array with the JSON of each cell."""
    numerals = render_numerals(column, "null")
    if numerals is not None:
        return numerals
    lines = encode_json_lines(list(column))
    return arrow.split(lines.removesuffix(b"\n"), "\n")


def _needs_only_quotes(column: Column) -> bool:
    """Tell whether a column is an Arrow array of text in which nothing must be escaped."""
    if not (column.is_arrow and column.types == {str}):
        return False
    data = arrow.bytes_of(column.data).to_pybytes()
    without_escaped = data.translate(None, _ESCAPED)
    return len(without_escaped) == len(data)
