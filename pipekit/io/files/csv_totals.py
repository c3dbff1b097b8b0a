"""Noticing a last row that is a total of those above it, also where notes follow it."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pipekit.errors import DataError
from pipekit.protocols import Part
from pipekit.records.fields import is_blank
from pipekit.records.table import Table

MOST_FOOTERS = 20
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal)"
    r"\s*(\(.*\)|((for|in) )?((q[1-4]|h[12]|fy) ?)?[\d/ -]*)\s*:?",
    re.IGNORECASE,
)


def _filled(table: Table, row: int) -> Iterator[str]:
    """Yield a row's cells that are not blank, lazily, as its columns may not be parsed yet."""
    cells = (column[row] for column in table.columns.values())
    return (str(cell).strip() for cell in cells if not is_blank(cell))


def _is_total(cells: Iterator[str]) -> bool:
    if not _TOTAL.fullmatch(next(cells)):
        return False
    figures = [
        bool(re.search(r"\d", cell)) for cell in cells if len(cell) > 3 or re.search(r"\d", cell)
    ]
    return bool(figures) and all(figures)


def _notes_at_the_end(table: Table) -> int:
    """Count the last rows that have just one cell."""
    last = range(min(len(table), MOST_FOOTERS + 1))
    return next((n for n in last if list(islice(_filled(table, -1 - n), 1, 2))), len(last))


def _rows(part: Part, rows: slice) -> Part:
    given: Any = part
    return part._replace(items=given.items[rows], lines=given.lines[rows])


def without_total(parts: Iterator[Part], *, drop: bool) -> Iterator[Part]:
    """Hold back a row that reads as a total, until it shows whether it is the last.

    The notes below a total that is dropped go with it, unless they are well-formed records.
    """
    held: list[Part] = []
    room = 0
    for part in parts:
        records: Any = part.items
        notes = getattr(part.error, "is_one_cell", 0) if part.error else _notes_at_the_end(records)
        if held and records and notes == len(records) <= room:
            held, room = [*held, part], room - notes
            continue
        if records:
            yield from held
            held, place = [], len(records) - notes - 1
            if (
                not part.error
                and place >= 0
                and notes <= MOST_FOOTERS
                and _is_total(_filled(records, place))
            ):
                held = [_rows(part, slice(place, place + 1)), _rows(part, slice(place + 1, None))]
                part, room = _rows(part, slice(place)), MOST_FOOTERS - notes
        yield part
    if held and not drop:
        error = DataError(
            "this row looks like a total, which would be counted twice\n"
            'add totals="drop" to leave it out, or totals="keep" if it is a record'
        )
        [record] = held[0].items
        yield held[0]._replace(
            items=[",".join("" if v is None else str(v) for v in record.values())], error=error
        )
    yield from (part for part in held[1:] if not (drop and part.error))
