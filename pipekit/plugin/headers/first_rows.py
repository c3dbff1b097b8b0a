"""Noticing what is no record in the first rows below a header: units, or a second table."""

import re
from collections.abc import Iterator
from itertools import chain, groupby, pairwise, repeat
from typing import Literal

from pipekit.core.errors import DataError, listing
from pipekit.core.stage import walk
from pipekit.plugin.headers.header import (
    SAMPLE_COLUMNS,
    HeaderRow,
    Source,
    filled_cells,
    kind_of_figure,
)
from pipekit.runtime.context import Context
from pipekit.values.fields import MISSING

Units = Literal["keep", "drop"] | None
"""What a reader does with a first row of units. With None, such a row is an error."""

_SYMBOL = r"""(?x:
    (?: [kcmµμnh]? (?: [mgls] | L | Pa | mol | bar )      # metric units, with any prefix
      | [kMG]? (?: Wh? | Hz | [JVNB] )
      | m? [AV]
      | [thK%‰$€£¥] | °[ ]?[CF]?
      | min | sec | ha | ft | in | mi | lbs? | oz | psi | mph | pp[mb] | rpm | dB | kcal | pcs
      | USD | EUR | GBP | CHF | JPY
      | (?i: deg(?:rees?)? [ _]? [a-z]* | per[ ]?cent | count       # whole words, in any case
           | (?: second | minute | hour | day | year | unit ) s?
           | prozent | anzahl | (?: tsd | mio | mrd ) \.? )
    )
    (?: \^? -? [123²³] )?                                 # a power
)"""
_UNIT = rf"{_SYMBOL}(?:[/ .*·]{_SYMBOL})*"
# One letter in brackets, such as [c] or (D), more often marks a figure that is withheld.
_UNIT_CELL = rf"{_UNIT}|[(\[](?:{_UNIT}|[^()\[\]]{{2,20}})[)\]]"
"""A unit, or a short text in brackets. It is compiled at first use, as few files get that far."""
_LONGEST_UNIT = 40
_WORD = re.compile(r"[^\W\d]{2}")


def row_of_units(below: list[HeaderRow], setting: Units, notes: list[str]) -> HeaderRow | None:
    """Return the first row below a header, if it plainly holds units, or `setting` drops it.

    A row that has a figure never counts as units.
    """
    if not below or setting == "keep":
        return None
    first, *rest = below
    if first.places_of_figures():
        return None
    if _has_units(first, rest) or _has_names(first, rest) or _is_survey(first, rest):
        return first
    if setting == "drop":
        notes.append(f"left out as units: {listing(filter(None, first.cells), 4)}")
        return first
    return None


def _has_units(first: HeaderRow, rest: list[HeaderRow]) -> bool:
    """Tell whether a row has units above columns of figures.

    Beside other text it takes two different units, as one may be a remark on a missing figure.
    """
    units = set()
    needed = 1 if len(first.cells) > 1 else 2
    for place, cell in enumerate(first.cells[:SAMPLE_COLUMNS]):
        if not cell or MISSING.fullmatch(cell):
            continue
        if not re.fullmatch(_UNIT_CELL, cell[:_LONGEST_UNIT]):
            needed = 2
            continue
        column = filled_cells(rest, place)
        figures = list(filter(kind_of_figure, column))
        if 2 * len(figures) > len(column) and cell not in column:
            units.add(cell)
    return len(units) >= needed


def _has_names(first: HeaderRow, rest: list[HeaderRow]) -> bool:
    """Tell whether a row has different words above two columns that hold only numbers."""
    names = set()
    for place, cell in enumerate(first.cells[:SAMPLE_COLUMNS]):
        if not _WORD.match(cell) or MISSING.fullmatch(cell):
            continue
        kinds = set(map(kind_of_figure, filled_cells(rest, place)))
        if kinds and kinds <= {"number", "year"}:
            names.add(cell)
    return len(names) > 1


def _is_survey(first: HeaderRow, rest: list[HeaderRow]) -> bool:
    """Tell whether a row has the "Response" that SurveyMonkey writes below each question."""
    return first.cells.count("Response") > 1 and not any("Response" in row.cells for row in rest)


def units_error(source: Source, units: HeaderRow) -> DataError:
    """Return the error for a row of units, where no setting says what to do with it."""
    cells = listing(filter(None, units.cells), 4)
    return source.error(
        units.start + 1,
        f"this row could be a record, or a part of the header: {cells}\n"
        'if it is a record, add units="keep"; if it has units or more names, add units="drop"',
    )


def skipped_first_rows(context: Context) -> Iterator[bool]:
    """Yield for each file whether a `skip` right after the source leaves its first row out."""
    skips = False
    for stage, following in pairwise(walk(context.stages)):
        keeps = following.traits.keeps
        if stage is context.stage and keeps and following.ask(keeps).start:
            skips = True
    return chain([skips], repeat(False))


def check_one_table(source: Source, header: HeaderRow, below: list[HeaderRow]) -> None:
    """Refuse what seem to be two tables side by side.

    Those have an empty column between them, and either share a name or differ in height.
    """
    if all(header.cells[: header.reach]):
        return
    for left, right in pairwise(_groups_of_columns(header, below)):
        shared_names = set(filter(None, header.cells[left])) & set(header.cells[right])
        shorter, taller = sorted([_height(below, left), _height(below, right)])
        if shared_names or 1 < shorter < taller:
            raise source.error(
                header.start + 1,
                f"another table seems to start at {listing(header.cells[right], 3)}\n"
                f"save each table by itself, or add skip={header.start} if they are one",
            )


def _groups_of_columns(header: HeaderRow, below: list[HeaderRow]) -> list[slice]:
    """Return each run of two or more columns between the empty ones."""

    def is_used(place: int) -> bool:
        return bool(filled_cells([header, *below], place))

    groups = []
    for used, run in groupby(range(header.reach), is_used):
        places = list(run)
        if used and len(places) > 1:
            groups.append(slice(places[0], places[-1] + 1))
    return groups


def _height(rows: list[HeaderRow], columns: slice) -> int:
    """Count the rows that fill some columns. Return 0 unless those come first, with no gap."""
    filled = [any(row.cells[columns]) for row in rows]
    height = sum(filled)
    return height if all(filled[:height]) else 0
