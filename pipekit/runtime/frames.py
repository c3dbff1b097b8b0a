"""The parts of a DataFrame, or of anything else that has an Arrow stream."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from pipekit.runtime.protocols import Layout, Part
from pipekit.tables import arrow
from pipekit.tables.frames import Nanoseconds, tables_of_frame
from pipekit.tables.samples import SAMPLE_ROWS, Sample
from pipekit.tables.table import Table


def layout_from_arrow(columns: Mapping[str, Any]) -> Layout:
    """Return the layout of some Arrow fields, which are given by name."""
    types = {name: kind for name, one in columns.items() if (kind := arrow.python_type(one.type))}
    return Layout(columns, types=types)


def parts_from_arrow(frame: Any, nanoseconds: Nanoseconds = "keep") -> Iterator[Part]:
    """Yield a frame's rows as tables. The first of them show how its texts are spelled."""
    columns, tables = tables_of_frame(frame, nanoseconds)
    first: list[Table] = []
    while sum(map(len, first)) < SAMPLE_ROWS and (table := next(tables, None)):
        first.append(table)
    layout = layout_from_arrow(columns).sampled(Sample(first=first), ())
    yield Part([], layout)
    for table in chain(first, tables):
        yield Part(table, layout)
