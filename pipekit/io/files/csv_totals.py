"""Noticing a last row that is a total of those above it."""

import re
from collections.abc import Iterator
from typing import Any

from pipekit.errors import DataError
from pipekit.protocols import Part
from pipekit.records.table import Table

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal)\s*(\(.*\))?:?", re.IGNORECASE
)


def _ends_in_a_total(table: Table) -> bool:
    first = next(iter(table.columns.values()))[-1].strip()  # the other columns may not be parsed
    if first and not _TOTAL.fullmatch(first):
        return False
    cells = [cell.strip() for cell in table[-1].values() if cell.strip()]
    return (
        len(cells) > 1
        and bool(_TOTAL.fullmatch(cells[0]))
        and any(re.search(r"\d", c) for c in cells[1:])
        and all(len(c) < 4 or re.search(r"\d", c) for c in cells[1:])
    )


def without_total(parts: Iterator[Part], *, drop: bool) -> Iterator[Part]:
    """Hold back a row that reads as a total, until it shows whether it is the last."""
    total: Part | None = None
    for part in parts:
        records: Any = part.items
        if records and total:
            yield total
            total = None
        if records and not part.error and _ends_in_a_total(records):
            lines: Any = part.lines
            total = Part([records[-1]], part.layout, lines=[lines[-1]])
            part = Part(records[:-1], part.layout, lines=lines[:-1])
        yield part
    if total and not drop:
        error = DataError(
            "the last row looks like a total, which would be counted twice\n"
            'add totals="drop" to leave it out, or totals="keep" if it is a record'
        )
        [record] = total.items
        yield total._replace(items=[",".join(record.values())], error=error)
