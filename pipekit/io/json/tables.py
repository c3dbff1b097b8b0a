"""Writing a table as JSON Lines, with no dict for a row."""

from functools import lru_cache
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

_ESCAPED = bytes([*range(32), *b'"\\'])


@lru_cache(maxsize=16)
def _row_class(names: tuple[Any, ...]) -> Any:
    """Return a class that is encoded as a dict of these keys, if msgspec allows them as names."""
    keys = {f"field_{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", keys, rename=keys, gc=False) if keys else None
    except (TypeError, ValueError):
        return None


def _values(column: Column) -> Any:
    cells = render_numerals(column, "null")
    return arrow.split(encode_json_lines(list(column))[:-1], "\n") if cells is None else cells


def _is_bare_text(column: Column) -> bool:
    """Tell an Arrow array of text that needs nothing but quotes around it."""
    if not (column.is_arrow and column.types == {str}):
        return False
    data = arrow.bytes_of(column.data).to_pybytes()
    return len(data.translate(None, _ESCAPED)) == len(data)


def write_table(sink: TextSink, table: Table) -> None:
    if not (row := _row_class(tuple(table.columns))):
        return sink.put_utf8(encode_json_lines(list(table)))
    if not (sink.takes_arrow and table.has_arrow):
        try:
            return sink.put_utf8(encode_json_lines(list(map(row, *table.columns.values()))))
        except Refused:  # as records, the error names the field
            return sink.put_utf8(encode_json_lines(list(table)))
    pieces: list[Any] = []
    before = "{"
    for name, column in table.columns.items():
        quote = '"' * _is_bare_text(column)
        cells = column.data if quote else render_cells(column, _values, _values, "json")
        pieces += f"{before}{encode_json(name)}:{quote}", cells
        before = f"{quote},"
    return sink.put_later(lambda: render_lines([*pieces, before[:-1] + "}"], "", "\n"))
