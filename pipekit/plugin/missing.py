"""Turning the marks of a missing value, such as NULL, into None."""

from collections.abc import Iterator

from pipekit.runtime.protocols import Part
from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.tables.table import Table


def _without(column: Column, marks: list[str]) -> Column:
    """Return a column with None for each mark, whether or not spaces surround it."""
    if column.is_arrow:
        return _arrow_without(column, marks)
    texts = (cell for cell in set(column) if isinstance(cell, str))
    marked = {text for text in texts if text.strip(" ") in marks}
    if not marked:
        return column
    return Column([None if cell in marked else cell for cell in column])


def _arrow_without(column: Column, marks: list[str]) -> Column:
    compute = arrow.compute()
    texts = column.data
    trimmed = compute.ascii_trim(texts, " ")
    is_mark = compute.is_in(trimmed, value_set=arrow.texts_of(marks))
    if not is_mark.true_count:
        return column
    null = arrow.library().nulls(1, texts.type)[0]
    return Column(compute.if_else(is_mark, null, texts))


def without_marks(parts: Iterator[Part], marks: list[str]) -> Iterator[Part]:
    """Return the parts with None for each cell of a table that is a mark, such as NULL."""

    def changed(part: Part) -> Part:
        table = part.items
        if type(table) is not Table:
            return part
        columns = {name: _without(column, marks) for name, column in table.columns.items()}
        return part._replace(items=Table(columns, len(table)))

    return map(changed, parts) if marks else parts
