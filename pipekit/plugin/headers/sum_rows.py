"""Noticing a first or last record that is the sum of all others, under no label of a total."""

import re
from collections.abc import Iterator
from itertools import chain
from math import isclose
from typing import Any

from pipekit.core.credentials import SECRET_NAME
from pipekit.core.errors import DataError
from pipekit.core.labels import quote
from pipekit.plugin.headers.total_labels import Kind, kind_of
from pipekit.runtime.protocols import Part
from pipekit.tables.table import Table
from pipekit.values.fields import is_blank
from pipekit.values.numbers import read_numeral
from pipekit.values.spellings import COMMA, POINT

# A file past any of these three limits is not checked, as its rows would have to be kept.
MOST_ROWS = 10_000
MOST_CELLS = 200_000
MOST_BYTES = 32 * 2**20
_ARROW_TABLE_BYTES = 2**20
"""A table of Arrow's keeps about a block. To measure it would parse all its columns."""
_MOST_FIGURES = 12
"""Only this many of a record's figures are compared with their columns."""
_LONGEST_NUMERAL = 39


def refusing_sum_rows(parts: Iterator[Part]) -> Iterator[Part]:
    """Pass the parts on, and fail at the end if the first or last record sums up the others."""
    tables: list[Table] = []
    row_count = 0
    size = 0
    for part in parts:
        yield part
        table = part.items
        if type(table) is not Table or not table:
            continue
        tables.append(table)
        row_count += len(table)
        cell_count = row_count * len(table.columns)
        if row_count > MOST_ROWS or cell_count > MOST_CELLS or size > MOST_BYTES:
            tables.clear()
            yield from parts
            return
        size += _ARROW_TABLE_BYTES if table.has_arrow else table.nbytes
    if tables:
        first = tables[0]
        last = tables[-1]
        _check_is_no_sum("first", first[0], [first[1:], *tables[1:]])
        _check_is_no_sum("last", last[-1], [*tables[:-1], last[:-1]])


def _check_is_no_sum(which: str, record: dict[Any, Any], others: list[Table]) -> None:
    if _sums_up(record, others):
        raise DataError(
            f"the {which} record is the sum of all others, so it would count twice\n"
            f'add totals="keep", and if it is a total, {_how_to_leave_out(record, others)}'
        )


def _sums_up(record: dict[Any, Any], others: list[Table]) -> bool:
    """Tell whether two columns add up to a record's figures, or one under a word for total."""
    label = next(iter(record.values()))
    figures = _figures(record)
    sums = []
    for name, cell in figures.items():
        if _is_sum(cell, name, others, POINT) or _is_sum(cell, name, others, COMMA):
            sums.append(cell)
    if not sums or 2 * len(sums) < len(figures):
        return False
    if kind_of(label) is Kind.GROUP:
        return True
    # Small or round numbers may well add up by chance.
    digit_count = sum(map(_significant_digits, sums))
    return len(sums) > 1 and (digit_count > 2 or is_blank(label))


def _figures(record: dict[Any, Any]) -> dict[Any, Any]:
    """Return the first few cells after a record's label that hold a number other than 0."""
    figures = {}
    for name, cell in list(record.items())[1:]:
        if _value(cell, POINT) or _value(cell, COMMA):
            figures[name] = cell
        if len(figures) == _MOST_FIGURES:
            break
    return figures


def _significant_digits(cell: Any) -> int:
    digits = re.sub(r"\D", "", str(cell))
    return len(digits.strip("0"))


def _value(cell: Any, mark: str) -> float:
    """Return a cell's value, read with a decimal mark, or 0 if it has none."""
    if type(cell) in (int, float):
        return float(cell)
    if type(cell) is str and len(cell) <= _LONGEST_NUMERAL:
        return float(read_numeral(cell).values.get(mark, 0))
    return 0


def _is_sum(figure: Any, name: Any, others: list[Table], mark: str) -> bool:
    """Tell whether a figure is the sum of three or more others in its column, all of its sign."""
    whole = _value(figure, mark)
    if not whole:
        return False
    total = 0.0
    count = 0
    for cell in chain.from_iterable(table.columns[name] for table in others):
        value = _value(cell, mark)
        if not value:
            continue
        total += value
        count += 1
        if value / whole < 0 or total / whole > 1.01:  # most columns end here, in a few rows
            return False
    return count > 2 and isclose(total, whole)


def _how_to_leave_out(record: dict[Any, Any], others: list[Table]) -> str:
    """Return a filter on the record's label, unless that is a secret or other records have it."""
    field, label = next(iter(record.items()))
    is_shared = any(label in table.columns[field].values for table in others)
    if is_shared or SECRET_NAME.search(str(field)):
        return "delete it from the file"
    name = f"row[{quote(str(field))}]"
    if is_blank(label):
        return f"leave it out with where(not is_blank({name}))"
    return f"leave it out with where(str({name}) != {quote(str(label))})"
