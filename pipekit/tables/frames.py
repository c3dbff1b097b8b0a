"""Reading Arrow data, from a DataFrame or a Parquet file, as pipekit's tables."""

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
MOST_TABLE_BYTES = 16 * 2**20
"""The size that a table from Arrow should stay within."""
_LEAST_ROWS = 64
_NANOSECONDS_A_DAY = 86_400 * 10**9
_EXTENSION = b"ARROW:extension:name"


def arrow_columns(schema: Any) -> dict[str, Any]:
    """Return the Arrow fields of a schema, by the names that they have in records.

    An unnamed index of pandas is left out if it holds ints, which only number the rows.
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
    """Tell whether a field holds the periods of pandas."""
    if isinstance(field.type, arrow.library().BaseExtensionType):
        return bool(field.type.extension_name == "pandas.period")
    # Unless pandas has registered their type, only the metadata shows it.
    metadata = field.metadata or {}
    return bool(metadata.get(_EXTENSION) == b"pandas.period")


def arrow_durations(name: str, intervals: Iterable[tuple[int, int, int] | None]) -> Any:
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
        lengths.append(days * _NANOSECONDS_A_DAY + nanoseconds)
    library = arrow.library()
    if any(length and length % 1_000 for length in lengths):
        return library.array(lengths, library.duration("ns"))
    microseconds = [None if length is None else length // 1_000 for length in lengths]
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
    """A column whose Arrow array `read()` returns. It is cast to a type that pipekit works on.

    It is read when it is first asked for, so a column that no stage uses cannot fail.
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
        if self.nanoseconds == "drop":
            return arrow.without_nanoseconds(cells)
        return cells

    def _durations(self, intervals: Any) -> Any:
        return arrow_durations(self.name, intervals.to_pylist())


def rows_per_table(width: int) -> int:
    """Return how many rows a table of so many columns should have."""
    return max(_LEAST_ROWS, min(MOST_ROWS, MOST_CELLS // max(width, 1)))


def _decoded_bytes(leaf: Any) -> int:
    """Count the bytes of an array once each cell has its own copy of its text."""
    kinds = arrow.library().types
    if kinds.is_dictionary(leaf.type) and arrow.python_type(leaf.type.value_type) is str:
        lengths = arrow.compute().binary_length(_with_offsets(leaf.dictionary))
        return arrow.compute().sum(lengths.take(leaf.indices)).as_py() or 0
    if len(leaf) and (kinds.is_string_view(leaf.type) or kinds.is_binary_view(leaf.type)):
        views = memoryview(leaf.buffers()[1]).cast("i")  # each is four ints, its length first
        start = 4 * leaf.offset
        end = start + 4 * len(leaf)
        return sum(views[start:end:4])
    return int(leaf.nbytes)


def _halved(batch: Any) -> Iterator[Any]:
    """Cut a batch in halves, until each is within `MOST_TABLE_BYTES` or is one row."""
    leaves = chain.from_iterable(map(arrow.leaves_of, batch.columns))
    if len(batch) == 1 or sum(map(_decoded_bytes, leaves)) <= MOST_TABLE_BYTES:
        yield batch
        return
    middle = len(batch) // 2
    yield from _halved(batch[:middle])
    yield from _halved(batch[middle:])


def _batches(reader: Any, step: int) -> Iterator[Any]:
    """Yield a stream's batches, cut to at most `step` rows and `MOST_TABLE_BYTES`."""
    for batch in reader:
        for start in range(0, len(batch), step):
            yield from _halved(batch[start : start + step])


def _tables(
    reader: Any, fields: dict[str, Any], objects: dict[str, list[Any]], nanoseconds: Nanoseconds
) -> Iterator[Table]:
    """Yield a stream as tables. The columns in `objects` take the place of the stream's own."""
    start = 0
    for batch in _batches(reader, rows_per_table(len(fields))):
        size = len(batch)
        columns: dict[str, Column] = {}
        for name, field in fields.items():
            columns[name] = ArrowCells(name, partial(batch.column, field.name), size, nanoseconds)
        for name, cells in objects.items():
            columns[name] = Column(cells[start : start + size])
        start += size
        yield Table(columns, size)


def _with_index(frame: Any) -> Any:
    """Make columns of the named levels of a pandas index. pandas would leave out a range."""
    names = [name for name in frame.index.names if name is not None]
    for name in reversed(names):
        is_column = name in frame.columns
        if is_column and frame[name].tolist() != frame.index.get_level_values(name).tolist():
            raise DataError(f"the index and a column are both named {name}\nrename one")
        frame = frame.reset_index(name, drop=is_column)
    return frame


def _needs_arrow(value: Any) -> bool:
    """Tell whether it takes Arrow to make a value plain, as for a set or an array of numpy."""
    return hasattr(value, "dtype") or isinstance(value, set | bytearray)


def _none_if_blank(value: Any) -> Any:
    """Return None for each of pandas' blanks: NaN, NA and NaT."""
    is_nan = isinstance(value, float) and value != value
    if is_nan or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value


def _object_columns(frame: Any, schema: Any) -> dict[str, list[Any]]:
    """Return pandas' columns of objects where Arrow would give all cells the type of the first.

    They are copies, with None for each of pandas' blanks.
    """
    kinds = arrow.library().types
    columns = {}
    for field, (_, cells) in zip(schema, frame.items(), strict=False):  # the index comes last
        kind = field.type
        may_change = kinds.is_temporal(kind) or kinds.is_nested(kind) or kinds.is_binary(kind)
        if cells.dtype == object and may_change:
            values = cells.where(cells.notna(), None).tolist()
            if not any(map(_needs_arrow, leaves(values))):
                columns[field.name] = rebuild(values, _none_if_blank)
    return columns


def tables_of_frame(frame: Any, nanoseconds: Nanoseconds) -> tuple[dict[str, Any], Iterator[Table]]:
    """Return Arrow's description of each column of a frame, and its rows as tables."""
    library = optional("pyarrow", "arrow")
    is_pandas = hasattr(type(frame), "reset_index")  # isinstance would import pandas
    if is_pandas:
        frame = _with_index(frame)
    elif "Object" in map(str, getattr(frame, "dtypes", ())):  # a type of polars
        raise DataError("a column of the type Object has no form in Arrow\ngive frame.to_dicts()")
    try:
        reader = library.RecordBatchReader.from_stream(frame)
    except library.ArrowException as error:
        raise DataError(
            f"Arrow cannot read the frame: {error}\ngive each column one type"
        ) from None
    columns = arrow_columns(reader.schema)
    objects = _object_columns(frame, reader.schema) if is_pandas else {}
    return columns, _tables(reader, columns, objects, nanoseconds)
