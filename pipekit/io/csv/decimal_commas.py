"""Spelling the fractions that are appended to a CSV file as its old rows do."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from pipekit.io.csv.dialect import Format, lines_of, rows_of
from pipekit.plugin import (
    COMMA,
    POINT,
    SAMPLE_ROWS,
    WAYS,
    Column,
    Spelling,
    cell_text,
    read_numeral,
)


def columns_with_commas(form: Format, text: str) -> set[int]:
    """Return the places of the columns with decimal commas, going by the first rows.

    With semicolons between the cells, a column that does not show its mark follows the others.
    """
    spellings, has_commas = [Spelling(WAYS["number"]) for _ in form.columns], False
    with suppress(csv.Error):  # the text may end within a cell
        for row in islice(rows_of(lines_of(text), form.dialect), SAMPLE_ROWS):
            for spelling, cell in zip(spellings, row, strict=False):
                if len(cell) < 40 and ("," in cell or "." in cell):
                    spelling.vote(reading := read_numeral(cell, None, True))
                    has_commas |= "," in cell and COMMA in reading.values
    ways = [spelling.ways for spelling in spellings]
    others_follow = has_commas and (POINT,) not in ways and form.dialect["delimiter"] == ";"
    return {place for place, own in enumerate(ways) if own == (COMMA,) or others_follow}


def with_commas(values: Sequence[Any]) -> Column:
    return Column(
        [
            cell_text(one).replace(".", ",") if isinstance(one, float | Decimal) else one
            for one in values
        ]
    )
