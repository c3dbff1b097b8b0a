"""Noticing totals: a last row, also where notes follow it, and subtotals among the records."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any

from pipekit.errors import DataError, show
from pipekit.labels import quote
from pipekit.protocols import Part
from pipekit.records.fields import is_blank
from pipekit.records.table import Table

MOST_FOOTERS = 20
MOST_ROWS_SEARCHED = 10_000
"""The first subtotal is looked for in so many rows."""
_FIGURE = re.compile(r"\d").search
TOTAL_LABEL = (
    r"(?i)(((grand|sub)[ -]?)?(totals?|sum|totale|totalt|totaal)( (g[eé]n[eé]rale?|geral))?"
    r"|(?-i:All|Overall)"
    r"|(gesamt|zwischen|end)?summe|(ins)?gesamt(ergebnis|betrag)?|eindtotaal|summa|i alt|yhteensä"
    r"|razem|celkem|összesen|(genel )?toplam|(общий )?итого?|всего|σύνολο|[合総总][計计]|합계)"
)
_TOTAL = re.compile(TOTAL_LABEL + r"\s*+(\(.*\)|((for|in) )?((q[1-4]|h[12]|fy) ?)?[\d/ -]*+)\s*+:?")

_GROUP_TOTAL = re.compile(r"(?i)(.+?) (?:sub-?)?total|sub[ -]?total.*").fullmatch
_SUBTOTAL = re.compile(r"(?i)(sub|sous)[ -]?tota|zwischensumme").match
_MAY_BE_TOTAL = re.compile("tota|summe").search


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


def _check_no_subtotal(tables: Sequence[Table], total: str) -> None:
    """Refuse a last record such as "North Total", as then each group above ends in its like."""
    table = tables[-1]
    if not (found := _GROUP_TOTAL(next(cells := _filled(table, len(table) - 1), "")[:100])):
        return
    rows = [list(_filled(one, row)) for one in tables for row in range(len(one))[-50:]][:-1]
    follows_group = bool(rows) and found[1] in rows[-1]
    has_others = any(row and _GROUP_TOTAL(row[0][:100]) for row in rows)
    is_likely = follows_group or total.lower().startswith("grand") or (total and has_others)
    if is_likely and is_total(chain(["total"], cells)):
        raise _subtotal_error("the last record", table[-1])


def _subtotal_error(place: str, record: dict[Any, Any]) -> DataError:
    field, label = next((name, str(cell)) for name, cell in record.items() if not is_blank(cell))
    word = "total" if "total" in label.lower() else label.strip().lower()
    text = f'lowercase(coalesce(row[{quote(str(field))}], ""))'
    return DataError(
        f"{place}, {show(label)}, looks like a subtotal, which would count twice\n"
        'add totals="keep", and leave such rows out by their label, '
        f"as in where({quote(word)} not in {text})"
    )


def _is_subtotal(table: Table, row: int, above: Iterator[str], *, drop: bool) -> bool:
    """Tell a row such as "Subtotal", or "North Total" below one of "North".

    Where the last total is dropped, any other would be left to count twice.
    """
    label = next(cells := _filled(table, row), "")[:100]
    group, words = re.subn(r"(?i) (sub-?)?total:?$|^(total|summe):? (for )?", "", label)
    is_named = _SUBTOTAL(label) or (words and group in above) or (drop and _TOTAL.fullmatch(label))
    return bool(is_named) and is_total(chain(["total"], cells))


def _place_of_subtotal(table: Table, before: Table | None, *, drop: bool) -> int | None:
    rows: set[int] = set()
    for column in islice(table.columns.values(), 3):
        texts = [cell.lower() if type(cell) is str else "" for cell in column]
        if _MAY_BE_TOTAL("\n".join(texts)):
            rows.update(row for row, text in enumerate(texts) if _MAY_BE_TOTAL(text))
    for row in sorted(rows):
        above = _filled(table, row - 1) if row else _filled(before, -1) if before else iter(())
        if _is_subtotal(table, row, above, drop=drop):
            return row
    return None


def refusing_subtotals(parts: Iterator[Part], *, drop: bool) -> Iterator[Part]:
    """Fail at the first subtotal among the first rows. The rows above it go on."""
    room, before = MOST_ROWS_SEARCHED, None
    for part in parts:
        if room > 0 and type(table := part.items) is Table and table and not part.error:
            if (row := _place_of_subtotal(table[:room], before, drop=drop)) is not None:
                yield _rows(part, slice(row))
                lines: Any = part.lines
                raise _subtotal_error(f"line {lines[row]}", table[row])
            room, before = room - len(table), table
        yield part


def has_subtotal(parts: Iterator[Part], *, drop: bool) -> bool:
    """Tell whether reading the first rows fails, as it does at a subtotal."""
    sizes = (len(part.items) for part in refusing_subtotals(parts, drop=drop))  # type: ignore[arg-type]
    try:
        any(rows >= MOST_ROWS_SEARCHED for rows in accumulate(sizes))
    except DataError:
        return True
    return False


def _rows(part: Part, rows: slice) -> Part:
    given: Any = part
    return part._replace(items=given.items[rows], lines=given.lines[rows])


def without_total(parts: Iterator[Part], *, drop: bool) -> Iterator[Part]:
    """Hold back a row that reads as a total, until it shows whether it is the last.

    The notes below a total that is dropped go with it, if they are lines of one cell.
    """
    held: list[Part] = []
    room, last = 0, deque[Table](maxlen=2)
    for part in parts:
        records: Any = part.items
        if held and 0 < len(records) <= room and (part.error or _are_notes(records, 0)):
            held, room = [*held, part], room - len(records)
            continue
        if records:
            yield from held
            held = []
            if not part.error and (place := _place_of_total(records)) is not None:
                held = [_rows(part, slice(place, place + 1)), _rows(part, slice(place + 1, None))]
                part, room = _rows(part, slice(place)), MOST_FOOTERS - len(records) + place + 1
        last.extend([part.items] if type(part.items) is Table and part.items else ())
        yield part
    if last:
        total: Any = held and held[0].items
        _check_no_subtotal(last, next(_filled(total, 0)) if held else "")
    if held and not drop:
        [record] = held[0].items
        yield held[0]._replace(
            items=[",".join("" if v is None else str(v) for v in record.values())],
            error=total_error(),
        )
    yield from (
        part for part in held[1:] if not (drop and getattr(part.error, "is_one_cell", False))
    )


def as_totals_say(parts: Iterator[Part], totals: str | None) -> Iterator[Part]:
    """Apply the setting `totals` to all the rows of a file."""
    if totals == "keep":
        return parts
    return refusing_subtotals(without_total(parts, drop=totals == "drop"), drop=totals == "drop")
