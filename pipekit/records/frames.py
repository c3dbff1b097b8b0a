"""Reading Arrow's tables and streams, such as DataFrames, as tables."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from pipekit.errors import DataError, listing
from pipekit.extras import optional
from pipekit.protocols import Layout, Part
from pipekit.records import arrow
from pipekit.records.columns import Column
from pipekit.records.evidence import Evidence
from pipekit.records.samples import ROWS, Sample
from pipekit.records.table import Table

MOST_ROWS = 2**15
MOST_CELLS = 2**19


def layout_of(schema: Any) -> Layout:
    """Return the fields of a schema. An index that pandas has not named is no field."""
    fields = [one for one in schema if not re.fullmatch(r"__index_level_\d+__", one.name)]
    if twice := [name for name, times in Counter(one.name for one in fields).items() if times > 1]:
        raise DataError(f"two columns are named {listing(twice)}\nrename one")
    types = {one.name: kind for one in fields if (kind := arrow.python_type(one.type))}
    return Layout({one.name: one.name for one in fields}, types=types or None)


def plain(cells: Any) -> Any:
    """Return one array, in the type that the rest of pipekit works on."""
    library = arrow.library()
    if isinstance(cells, library.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    cells = cells.dictionary_decode() if library.types.is_dictionary(cells.type) else cells
    kind = arrow.without_views(cells.type)
    return cells if kind == cells.type else cells.cast(kind)


def slices(size: int, width: int) -> Iterator[slice]:
    step = max(64, min(MOST_ROWS, MOST_CELLS // max(width, 1)))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def _tables(reader: Any, layout: Layout) -> Iterator[Table]:
    names = list(layout.fields or ())
    for batch in reader:
        for rows in slices(len(batch), len(names)):
            some = batch[rows]
            yield Table({name: Column(plain(some[name])) for name in names}, len(some))


def parts_of_frame(frame: Any) -> Iterator[Part]:
    library = optional("pyarrow", "pipekit[arrow]")
    if hasattr(type(frame), "reset_index") and any(name is not None for name in frame.index.names):
        frame = frame.reset_index([name for name in frame.index.names if name is not None])
    try:
        reader = library.RecordBatchReader.from_stream(frame)
    except library.ArrowException as error:
        raise DataError(
            f"Arrow cannot read the frame: {error}\ngive each column one type"
        ) from None
    layout, first = layout_of(reader.schema), list[Table]()
    tables = _tables(reader, layout)
    while sum(map(len, first)) < ROWS and (table := next(tables, None)):
        first.append(table)
    evidence = Evidence(Sample(first=first), fields=tuple(layout.fields or ()))
    layout = Layout(layout.fields, types=layout.types, evidence=evidence)
    yield Part([], layout)
    yield from (Part(table, layout) for table in chain(first, tables))
