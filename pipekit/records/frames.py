"""Reading Arrow's tables and streams, such as DataFrames, as tables."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from pipekit.definition import leaves, rebuild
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
_EXTENSION = b"ARROW:extension:name"


def columns_of(schema: Any) -> dict[str, Any]:
    """Return a schema's columns by the names of their fields.

    An index that pandas has not named is no field if it holds ints, which only number the rows.
    """
    columns = []
    for one in schema:
        extension = getattr(one.type, "extension_name", None) or (one.metadata or {}).get(
            _EXTENSION
        )
        if extension in ("pandas.period", b"pandas.period"):
            raise DataError(
                f"{one.name} holds periods, which Arrow gives as bare numbers\n"
                "in pandas, call to_timestamp() or astype(str) on it"
            )
        if not (level := re.fullmatch(r"__index_level_(\d+)__", one.name)):
            columns.append((one.name, one))
        elif arrow.python_type(one.type) is not int:
            is_first = level[1] == "0" and "index" not in schema.names
            columns.append(("index" if is_first else f"level_{level[1]}", one))
    if twice := [name for name, times in Counter(name for name, _ in columns).items() if times > 1]:
        raise DataError(f"two columns are named {listing(twice)}\nrename one")
    return dict(columns)


def layout_of(columns: Mapping[str, Any], more: Iterable[str] = ()) -> Layout:
    types = {name: kind for name, one in columns.items() if (kind := arrow.python_type(one.type))}
    return Layout({name: name for name in (*columns, *more)}, types=types or None)


def plain(cells: Any) -> Any:
    """Return one array, in the type that the rest of pipekit works on."""
    library = arrow.library()
    if isinstance(cells, library.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if library.types.is_dictionary(cells.type):
        return plain(cells.dictionary).take(cells.indices)
    kind = arrow.without_views(cells.type)
    return cells if kind == cells.type else cells.cast(kind)


def slices(size: int, width: int) -> Iterator[slice]:
    step = max(64, min(MOST_ROWS, MOST_CELLS // max(width, 1)))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def _tables(reader: Any, columns: dict[str, Any], exact: dict[str, list[Any]]) -> Iterator[Table]:
    done = 0
    for batch in reader:
        for rows in slices(len(batch), len(columns)):
            some = batch[rows]
            own = {name: Column(plain(some[one.name])) for name, one in columns.items()}
            own |= {name: Column(cells[done : done + len(some)]) for name, cells in exact.items()}
            done += len(some)
            yield Table(own, len(some))


def _with_index(frame: Any) -> Any:
    """Make columns of the named levels of a pandas index. pandas would leave out a range."""
    for name in [name for name in reversed(frame.index.names) if name is not None]:
        is_there = name in frame.columns
        if is_there and frame[name].tolist() != frame.index.get_level_values(name).tolist():
            raise DataError(f"the index and a column are both named {name}\nrename one")
        frame = frame.reset_index(name, drop=is_there)
    return frame


def _needs_arrow(value: Any) -> bool:
    """Tell what Arrow turns into a plain value, such as a set or an array of numpy."""
    return hasattr(value, "dtype") or isinstance(value, set | bytearray)


def _is_na(value: Any) -> bool:
    is_nan = isinstance(value, float) and value != value
    return is_nan or type(value).__name__ in ("NAType", "NaTType")


def _as_they_are(frame: Any, schema: Any) -> dict[str, list[Any]]:
    """Return pandas' columns of objects where Arrow would give all cells the type of the first.

    They are copies, with None for each of pandas' blanks.
    """
    types, exact = arrow.library().types, {}
    for one, (_, cells) in zip(schema, frame.items(), strict=False):  # the index comes last
        tests = types.is_temporal, types.is_nested, types.is_binary
        if cells.dtype == object and any(test(one.type) for test in tests):
            values = cells.where(cells.notna(), None).tolist()
            if not any(map(_needs_arrow, leaves(values))):
                exact[one.name] = rebuild(values, lambda leaf: None if _is_na(leaf) else leaf)
    return exact


def parts_of_frame(frame: Any) -> Iterator[Part]:
    library, is_pandas = optional("pyarrow", "arrow"), hasattr(type(frame), "reset_index")
    if is_pandas:
        frame = _with_index(frame)
    elif "Object" in map(str, getattr(frame, "dtypes", ())):
        raise DataError("a column of the type Object has no form in Arrow\ngive frame.to_dicts()")
    try:
        reader = library.RecordBatchReader.from_stream(frame)
    except library.ArrowException as error:
        raise DataError(
            f"Arrow cannot read the frame: {error}\ngive each column one type"
        ) from None
    columns, first = columns_of(reader.schema), list[Table]()
    exact = _as_they_are(frame, reader.schema) if is_pandas else {}
    layout, tables = layout_of(columns), _tables(reader, columns, exact)
    while sum(map(len, first)) < ROWS and (table := next(tables, None)):
        first.append(table)
    evidence = Evidence(Sample(first=first), fields=tuple(layout.fields or ()))
    layout = Layout(layout.fields, types=layout.types, evidence=evidence)
    yield Part([], layout)
    yield from (Part(table, layout) for table in chain(first, tables))
