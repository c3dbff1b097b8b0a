"""Noticing what is no record in the first rows below a header: units, or a second table."""

import re
from collections.abc import Iterator
from itertools import chain, groupby, pairwise, repeat
from typing import Literal

from pipekit.core.errors import DataError, listing
from pipekit.core.stage import walk
from pipekit.plugin.headers.header import HeaderRow, Source
from pipekit.runtime.context import Context
from pipekit.values.fields import MISSING

Units = Literal["keep", "drop"] | None
"""What a reader does with a first row of units. With None, such a row fails."""

_SYMBOL = (
    r"(?:[kcmµμnh]?(?:[mgls]|L|Pa|mol|bar)|[kMG]?(?:Wh?|Hz|[JVNB])|m?[AV]|[thK%‰$€£¥]|° ?[CF]?"
    r"|min|sec|ha|ft|in|mi|lbs?|oz|psi|mph|pp[mb]|rpm|dB|kcal|pcs|USD|EUR|GBP|CHF|JPY"
    r"|(?i:deg(?:rees?)?[ _]?[a-z]*|per ?cent|count|(?:second|minute|hour|day|year|unit)s?"
    r"|prozent|anzahl|(?:tsd|mio|mrd)\.?))"
    r"(?:\^?-?[123²³])?"
)
_UNIT = rf"{_SYMBOL}(?:[/ .*·]{_SYMBOL})*"
# One letter in brackets, such as [c] or (D), more often marks a figure that is withheld.
_CELL = rf"{_UNIT}|[(\[](?:{_UNIT}|[^()\[\]]{{2,20}})[)\]]"
"""It is compiled at first use, as most first rows have a figure."""
_WORD = re.compile(r"[^\W\d]{2}")


def row_of_units(below: list[HeaderRow], setting: Units, notes: list[str]) -> HeaderRow | None:
    """Return the first row, if it has no figure, and is said to hold units or plainly does."""
    if not below or setting == "keep":
        return None
    first, *rest = below
    if any(map(first.kind, range(min(first.reach, 200)))):
        return None
    is_plain = _has_units(first, rest) or _has_names(first, rest) or _is_survey(first, rest)
    if setting and not is_plain:
        notes.append(f"left out as units: {listing(filter(None, first.cells), 4)}")
    return first if setting or is_plain else None


def _has_units(first: HeaderRow, rest: list[HeaderRow]) -> bool:
    """Look for units above columns of figures.

    Beside other text it takes two different units, as one may be a remark on a missing figure.
    """
    units, needed = set(), 1 if len(first.cells) > 1 else 2
    for place, cell in enumerate(first.cells[:200]):
        if not cell or MISSING.fullmatch(cell):
            continue
        filled = [row for row in rest if row.reach > place and row.cells[place]]
        if not re.fullmatch(_CELL, cell[:40]):
            needed = 2
        elif 2 * sum(bool(row.kind(place)) for row in filled) > len(filled):
            units |= {cell} - {row.cells[place] for row in filled}
    return len(units) >= needed


def _has_names(first: HeaderRow, rest: list[HeaderRow]) -> bool:
    """Look for different words above two columns that hold nothing but numbers."""
    names = set()
    for place, cell in enumerate(first.cells[:200]):
        if not _WORD.match(cell) or MISSING.fullmatch(cell):
            continue
        kinds = {row.kind(place) for row in rest if row.reach > place and row.cells[place]}
        if kinds and kinds <= {"number", "year"}:
            names.add(cell)
    return len(names) > 1


def _is_survey(first: HeaderRow, rest: list[HeaderRow]) -> bool:
    """Look for the "Response" that SurveyMonkey writes below each question."""
    return first.cells.count("Response") > 1 and not any("Response" in row.cells for row in rest)


def units_error(source: Source, units: HeaderRow) -> DataError:
    """Return the error for a row of units that no setting has told of."""
    cells = listing(filter(None, units.cells), 4)
    return source.error(
        units.start + 1,
        f"this row could be a record, or a part of the header: {cells}\n"
        'if it is a record, add units="keep"; if it has units or more names, add units="drop"',
    )


def skipped_first_rows(context: Context) -> Iterator[bool]:
    """Yield for each file whether a `skip` right after the source leaves its first row out."""
    following = (after for one, after in pairwise(walk(context.stages)) if one is context.stage)
    skips = any(one.traits.keeps and one.ask(one.traits.keeps).start for one in following)
    return chain([skips], repeat(False))


def check_one_table(source: Source, header: HeaderRow, below: list[HeaderRow]) -> None:
    """Refuse columns on both sides of an empty one, if they share a name or differ in height."""

    def is_used(place: int) -> bool:
        return any(row.reach > place and row.cells[place] for row in [header, *below])

    if all(header.cells[: header.reach]):
        return
    blocks = [list(places) for used, places in groupby(range(header.reach), is_used) if used]
    tables = [slice(block[0], block[-1] + 1) for block in blocks if len(block) > 1]
    for left, right in pairwise(tables):
        heights = [_height(below, table) for table in (left, right)]
        names = set(filter(None, header.cells[left])) & set(header.cells[right])
        if names or (min(heights) > 1 and heights[0] != heights[1]):
            raise source.error(
                header.start + 1,
                f"another table seems to start at {listing(header.cells[right], 3)}\n"
                f"save each table by itself, or add skip={header.start} if they are one",
            )


def _height(rows: list[HeaderRow], columns: slice) -> int:
    """Count the rows that fill some columns, if those come first and leave no gap."""
    filled = [any(row.cells[columns]) for row in rows]
    return sum(filled) if all(filled[: sum(filled)]) else 0
