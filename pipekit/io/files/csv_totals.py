"""Noticing a last row that is a total of those above it, also where notes follow it."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

from pipekit.errors import DataError, show
from pipekit.protocols import Part
from pipekit.records.fields import is_blank
from pipekit.records.table import Table

MOST_FOOTERS = 20
ROWS_COMPARED = 50
_FIGURE = re.compile(r"\d").search
TOTAL_LABEL = (
    r"(?i)(((grand|sub)[ -]?)?(totals?|sum|totale|totalt|totaal)( (g[eé]n[eé]rale?|geral))?"
    r"|(?-i:All|Overall)"
    r"|(gesamt|zwischen|end)?summe|(ins)?gesamt(ergebnis|betrag)?|eindtotaal|summa|i alt|yhteensä"
    r"|razem|celkem|összesen|(genel )?toplam|(общий )?итого?|всего|σύνολο|[合総总][計计]|합계)"
)
_TOTAL = re.compile(TOTAL_LABEL + r"\s*+(\(.*\)|((for|in) )?((q[1-4]|h[12]|fy) ?)?[\d/ -]*+)\s*+:?")

_GROUP_TOTAL = re.compile(r"(?i)(.+?) (?:sub-?)?total|sub[ -]?total.*").fullmatch


def _filled(table: Table, row: int) -> Iterator[str]:
    """Yield a row's cells that are not blank, lazily, as its columns may not be parsed yet."""
    cells = (column[row] for column in table.columns.values())
    return (str(cell).strip() for cell in cells if not is_blank(cell))


def is_total(cells: Iterator[str]) -> bool:
    if not _TOTAL.fullmatch(next(cells, "")[:100]):
        return False
    figures = [bool(_FIGURE(cell)) for cell in cells if len(cell) > 3 or _FIGURE(cell)]
    return bool(figures) and all(figures)


def _are_notes(table: Table, start: int) -> bool:
    """Tell whether the rows from one on have a label such as "Source:", or no figure after it."""
    rows = (list(_filled(table, row)) or [""] for row in range(start, len(table)))
    return all(re.match(r"[^\d:]+:", first) or not any(map(_FIGURE, rest)) for first, *rest in rows)


def _place_of_total(table: Table) -> int | None:
    """Return the row of a total that only notes follow. Most rows show by their first cell."""
    start = max(len(table) - MOST_FOOTERS - 1, 0)
    firsts = next(iter(table.columns.values()))[start:]
    for row, first in reversed(list(enumerate(firsts, start))):
        is_near = is_blank(first) or _TOTAL.fullmatch(str(first).strip()[:100])
        if is_near and is_total(_filled(table, row)):
            return row if _are_notes(table, row + 1) else None
    return None


def total_error() -> DataError:
    return DataError(
        "this row looks like a total, which would be counted twice\n"
        'add totals="drop" to leave it out, or totals="keep" if it is a record'
    )


def total_failure(part: Part, error: DataError) -> Part:
    """Turn the part of one row into a failure."""
    [record] = part.items
    text = ",".join("" if cell is None else str(cell) for cell in record.values())
    return part._replace(items=[text], error=error)


def refusing_last_subtotal(parts: Iterator[Part]) -> Iterator[Part]:
    """Refuse a last record such as "North Total", as then each group above ends in its like.

    This goes by labels alone, so it also finds those that are averages, or that start late.
    """
    tables, count = deque[Table](), 0
    for part in parts:
        if type(table := part.items) is Table and table:
            tables.append(table)
            count += len(table)
            while count - len(tables[0]) > ROWS_COMPARED:
                count -= len(tables.popleft())
        yield part
    if not tables or not (found := _GROUP_TOTAL(next(cells := _filled(tables[-1], -1), "")[:100])):
        return
    rows = [
        list(_filled(one, row)) for one in tables for row in range(len(one))[-ROWS_COMPARED - 1 :]
    ]
    above = rows[-ROWS_COMPARED - 1 : -1]
    has_others = any(row and row[0] != found[0] and _GROUP_TOTAL(row[0][:100]) for row in above)
    is_likely = has_others or _TOTAL.fullmatch(found[0]) or (above and found[1] in above[-1])
    if is_likely and is_total(chain(["total"], cells)):
        field = next(name for name, cell in tables[-1][-1].items() if not is_blank(cell))
        raise DataError(
            f"{show(found[0])}, near the end, looks like a subtotal, which would count twice\n"
            'add totals="keep"; unless it is a record, leave out all totals by their labels, '
            f'as in where("total" not in lowercase(f"{{row[{str(field)!r}]}}"))'
        )


def part_slice(part: Part, rows: slice) -> Part:
    """Return some rows of a part."""
    given: Any = part
    return part._replace(items=given.items[rows], lines=given.lines[rows])


def without_total(parts: Iterator[Part], *, drop: bool) -> Iterator[Part]:
    """Hold back a row that reads as a total, until it shows whether it is the last.

    The notes below a total that is dropped go with it, if they are lines of one cell.
    """
    held: list[Part] = []
    room = 0
    for part in parts:
        records: Any = part.items
        if held and 0 < len(records) <= room and (part.error or _are_notes(records, 0)):
            held, room = [*held, part], room - len(records)
            continue
        if records:
            yield from held
            held = []
            if not part.error and (place := _place_of_total(records)) is not None:
                held = [
                    part_slice(part, slice(place, place + 1)),
                    part_slice(part, slice(place + 1, None)),
                ]
                part, room = part_slice(part, slice(place)), MOST_FOOTERS - len(records) + place + 1
        yield part
    if held and not drop:
        yield total_failure(held[0], total_error())
    yield from (
        part for part in held[1:] if not (drop and getattr(part.error, "is_one_cell", False))
    )
