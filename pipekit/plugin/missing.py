"""Turning the marks of a missing value, such as NULL, into None."""

from collections.abc import Iterator

from pipekit.runtime.protocols import Part
from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.tables.table import Table


def _without(column: Column, marks: list[str]) -> Column:
    if column.is_arrow:
        compute, texts = arrow.compute(), column.data
        flags = compute.is_in(compute.ascii_trim(texts, " "), value_set=arrow.texts_of(marks))
        nothing = arrow.library().nulls(1, texts.type)[0]
        return Column(compute.if_else(flags, nothing, texts)) if flags.true_count else column
    found = {cell for cell in set(column) if isinstance(cell, str) and cell.strip(" ") in marks}
    return Column([None if cell in found else cell for cell in column]) if found else column


def without_marks(parts: Iterator[Part], marks: list[str]) -> Iterator[Part]:
    """Turn each cell of the parts' tables that is one of the marks, such as NULL, into None."""

    def changed(part: Part) -> Part:
        if type(table := part.items) is not Table:
            return part
        columns = {name: _without(column, marks) for name, column in table.columns.items()}
        return part._replace(items=Table(columns, len(table)))

    return map(changed, parts) if marks else parts
