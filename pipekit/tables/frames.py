"""Reading Arrow's tables and streams, such as DataFrames, as tables."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Literal

from pipekit.core.errors import DataError, listing
from pipekit.core.extras import optional
from pipekit.core.stage import leaves, rebuild
from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.tables.table import Table

Nanoseconds = Literal["keep", "drop"]
"""Whether a time keeps its nanoseconds, or is cut to microseconds."""

MOST_ROWS = 2**15
MOST_CELLS = 2**19
MOST_BYTES = 16 * 2**20
"""The size that a table from Arrow should stay within."""
_EXTENSION = b"ARROW:extension:name"


def columns_of(schema: Any) -> dict[str, Any]:
    """Return a schema's columns by the names of their fields.

    An index that pandas has not named is no field if it holds ints, which only number the rows.
    """
    columns = []
    for field in schema:
        if _holds_periods(field):
            raise DataError(
                f"{field.name} holds periods, which Arrow gives as bare numbers\n"
                "in pandas, call to_timestamp() or astype(str) on it"
            )
        level = re.fullmatch(r"__index_level_(\d+)__", field.name)
        if not level:
            columns.append((field.name, field))
        elif arrow.python_type(field.type) is not int:
            is_first = level[1] == "0" and "index" not in schema.names
            columns.append(("index" if is_first else f"level_{level[1]}", field))
    counts = Counter(name for name, _ in columns)
    twice = [name for name, count in counts.items() if count > 1]
    if twice:
        raise DataError(f"two columns are named {listing(twice)}\nrename one")
    return dict(columns)


def _holds_periods(field: Any) -> bool:
    """Tell pandas' periods. Unless pandas has registered their type, only the metadata shows it."""
    if isinstance(field.type, arrow.library().BaseExtensionType):
        return bool(field.type.extension_name == "pandas.period")
    metadata = field.metadata or {}
    return bool(metadata.get(_EXTENSION) == b"pandas.period")


def durations(name: str, intervals: Iterable[tuple[int, int, int] | None]) -> Any:
    """Make an array of durations from intervals, each in months, days and nanoseconds."""
    lengths: list[int | None] = []
    for interval in intervals:
        if interval is None:
            lengths.append(None)
            continue
        months, days, nanoseconds = interval
        if months:
            raise DataError(
                f"{name} has an interval of months, which have no fixed length\n"
                "drop that column, or cast it to text where the data is made"
            )
        lengths.append(days * 86_400 * 10**9 + nanoseconds)
    library = arrow.library()
    if any(length and length % 1_000 for length in lengths):
        return library.array(lengths, library.duration("ns"))
    microseconds = [length and length // 1_000 for length in lengths]
    return library.array(microseconds, library.duration("us"))


def _decoded(cells: Any) -> Any:
    """Return one array with no dictionary encoding, views or 64-bit offsets."""
    library = arrow.library()
    if isinstance(cells, library.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if library.types.is_dictionary(cells.type):
        cells = _with_offsets(cells.dictionary).take(cells.indices)
    kind = arrow.without_views(cells.type)
    if kind == cells.type:
        return cells
    return arrow.joined([cells]).cast(kind)  # a slice's own offsets may lie past 2 GiB


def _with_offsets(cells: Any) -> Any:
    """Return views of text or bytes as an array that all of Arrow's functions take."""
    library = arrow.library()
    if library.types.is_string_view(cells.type):
        return cells.cast(library.large_string())
    if library.types.is_binary_view(cells.type):
        return cells.cast(library.large_binary())
    return cells


class ArrowCells(Column):
    """A column of a frame or a file, in a type that the rest of pipekit works on.

    It is read when it is first asked for, so one that no stage uses cannot fail.
    """

    is_arrow = True

    def __init__(
        self, name: str, read: Callable[[], Any], size: int, nanoseconds: Nanoseconds
    ) -> None:
        self.name = name
        self.read = read
        self.size = size
        self.nanoseconds = nanoseconds

    def _make(self) -> Any:
        cells = _decoded(self.read())
        cells = arrow.with_leaves(cells, arrow.library().types.is_interval, self._durations)
        return arrow.without_nanoseconds(cells) if self.nanoseconds == "drop" else cells

    def _durations(self, intervals: Any) -> Any:
        return durations(self.name, intervals.to_pylist())


def rows_per_table(width: int) -> int:
    """Return how many rows a table of so many columns should have."""
    return max(64, min(MOST_ROWS, MOST_CELLS // max(width, 1)))


def _decoded_bytes(leaf: Any) -> int:
    """Count the bytes of an array once each cell has its own copy of its text."""
    kinds = arrow.library().types
    if kinds.is_dictionary(leaf.type) and arrow.python_type(leaf.type.value_type) is str:
        lengths = arrow.compute().binary_length(_with_offsets(leaf.dictionary))
        return arrow.compute().sum(lengths.take(leaf.indices)).as_py() or 0
    if len(leaf) and (kinds.is_string_view(leaf.type) or kinds.is_binary_view(leaf.type)):
        views = memoryview(leaf.buffers()[1]).cast("i")  # each is four ints, its length first
        return sum(views[4 * leaf.offset : 4 * (leaf.offset + len(leaf)) : 4])
    return int(leaf.nbytes)


def _halved(batch: Any) -> Iterator[Any]:
    """Cut a batch in halves, until each is within `MOST_BYTES` or is one row."""
    leaves = chain.from_iterable(map(arrow.leaves_of, batch.columns))
    if len(batch) == 1 or sum(map(_decoded_bytes, leaves)) <= MOST_BYTES:
        yield batch
        return
    middle = len(batch) // 2
    yield from _halved(batch[:middle])
    yield from _halved(batch[middle:])


def _batches(reader: Any, step: int) -> Iterator[Any]:
    for batch in reader:
        for start in range(0, len(batch), step):
            yield from _halved(batch[start : start + step])


def _tables(
    reader: Any, columns: dict[str, Any], exact: dict[str, list[Any]], nanoseconds: Nanoseconds
) -> Iterator[Table]:
    done = 0
    for batch in _batches(reader, rows_per_table(len(columns))):
        size = len(batch)
        own: dict[str, Column] = {
            name: ArrowCells(name, partial(batch.column, one.name), size, nanoseconds)
            for name, one in columns.items()
        }
        own |= {name: Column(cells[done : done + size]) for name, cells in exact.items()}
        done += size
        yield Table(own, size)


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
    types = arrow.library().types
    tests = (types.is_temporal, types.is_nested, types.is_binary)
    exact = {}
    for one, (_, cells) in zip(schema, frame.items(), strict=False):  # the index comes last
        if cells.dtype == object and any(test(one.type) for test in tests):
            values = cells.where(cells.notna(), None).tolist()
            if not any(map(_needs_arrow, leaves(values))):
                exact[one.name] = rebuild(values, lambda leaf: None if _is_na(leaf) else leaf)
    return exact


def tables_of_frame(frame: Any, nanoseconds: Nanoseconds) -> tuple[dict[str, Any], Iterator[Table]]:
    """Return Arrow's description of each column of a frame, and its rows as tables."""
    library = optional("pyarrow", "arrow")
    is_pandas = hasattr(type(frame), "reset_index")  # isinstance would import pandas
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
    columns = columns_of(reader.schema)
    exact = _as_they_are(frame, reader.schema) if is_pandas else {}
    return columns, _tables(reader, columns, exact, nanoseconds)
