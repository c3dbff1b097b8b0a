"""Noticing a first or last record that is the sum of all others, under no label of a total."""

import re
from collections.abc import Iterator
from itertools import islice
from math import isclose
from typing import Any

from pipekit.core.credentials import SECRET_NAME
from pipekit.core.errors import DataError
from pipekit.core.labels import quote
from pipekit.plugin.headers.total_labels import Kind, kind_of
from pipekit.runtime.protocols import Part
from pipekit.tables.table import Table
from pipekit.values.fields import is_blank
from pipekit.values.numerals import read_numeral
from pipekit.values.spellings import COMMA, POINT

MOST_ROWS, MOST_CELLS, MOST_BYTES = 10_000, 200_000, 32 * 2**20
"""A larger file is not checked, as its rows would have to be kept."""
FIGURE_COLUMNS = 12


def _value(cell: Any, mark: str) -> float:
    """Return a cell's value with a decimal mark, or 0 if it has none."""
    if type(cell) in (int, float):
        return float(cell)
    if type(cell) is str and len(cell) < 40:
        return float(read_numeral(cell).values.get(mark, 0))
    return 0


def _is_sum(cell: Any, name: Any, others: list[Table], mark: str) -> bool:
    """Tell whether a figure is the sum of three or more of its sign."""
    whole = _value(cell, mark)
    if not whole:
        return False
    total, count = 0.0, 0
    values = (_value(one, mark) for table in others for one in table.columns[name])
    for value in filter(None, values):
        total += value
        count += 1
        if value / whole < 0 or total / whole > 1.01:  # most columns end here, in a few rows
            return False
    return count > 2 and isclose(total, whole)


def _sums_up(record: dict[Any, Any], others: list[Table]) -> bool:
    """Tell whether two columns add up to a record's figures, or one under a word for total."""
    (_, label), *cells = record.items()
    filled = ((name, cell) for name, cell in cells if _value(cell, POINT) or _value(cell, COMMA))
    figures = dict(islice(filled, FIGURE_COLUMNS))
    sums = [
        cell
        for name, cell in figures.items()
        if _is_sum(cell, name, others, POINT) or _is_sum(cell, name, others, COMMA)
    ]
    if not sums or 2 * len(sums) < len(figures):
        return False
    if kind_of(label) is Kind.GROUP:
        return True
    # Small or round numbers may well add up by chance.
    digits = sum(len(re.sub(r"\D", "", str(cell)).strip("0")) for cell in sums)
    return len(sums) > 1 and (digits > 2 or is_blank(label))


def _how_to_leave_out(record: dict[Any, Any], others: list[Table]) -> str:
    field, label = next(iter(record.items()))
    if SECRET_NAME.search(str(field)) or any(label in one.columns[field].values for one in others):
        return "delete it from the file"
    name = f"row[{quote(str(field))}]"
    if is_blank(label):
        return f"leave it out with where(not is_blank({name}))"
    return f"leave it out with where(str({name}) != {quote(str(label))})"


def _check_ends(tables: list[Table]) -> None:
    ends = {
        "first": (tables[0][0], [tables[0][1:], *tables[1:]]),
        "last": (tables[-1][-1], [*tables[:-1], tables[-1][:-1]]),
    }
    for place, (record, others) in ends.items():
        if _sums_up(record, others):
            raise DataError(
                f"the {place} record is the sum of all others, so it would count twice\n"
                f'add totals="keep", and if it is a total, {_how_to_leave_out(record, others)}'
            )


def refusing_sum_rows(parts: Iterator[Part]) -> Iterator[Part]:
    """Pass the parts on, and fail at the end if the first or last record sums up the others."""
    tables: list[Table] = []
    rows = size = 0
    for part in parts:
        yield part
        table = part.items
        if type(table) is not Table or not table:
            continue
        tables.append(table)
        rows += len(table)
        if rows > MOST_ROWS or rows * len(table.columns) > MOST_CELLS or size > MOST_BYTES:
            tables.clear()
            yield from parts
            return
        # To weigh a table of Arrow's would parse all its columns. It keeps about a block.
        size += 2**20 if table.has_arrow else table.nbytes
    if tables:
        _check_ends(tables)
