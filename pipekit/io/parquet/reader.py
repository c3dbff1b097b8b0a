"""Reading Parquet files, a batch of rows at a time, and of that only the columns that are used."""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from pipekit import DataError, Part, stage
from pipekit.io.parquet.metadata import UNNAMED_INDEX, index_ranges, stored_keys
from pipekit.io.parquet.paths import find_parquet_files, folder_fields
from pipekit.plugin import (
    MOST_TABLE_BYTES,
    ArrowCells,
    Column,
    Context,
    Gather,
    Input,
    Member,
    Method,
    Nanoseconds,
    SourcePath,
    Table,
    arrow,
    arrow_columns,
    arrow_durations,
    by_file,
    file_info,
    in_bucket,
    is_one_file,
    layout_from_arrow,
    open_file,
    optional,
    read_files,
    rows_per_table,
    threads_of,
)

BUFFER_BYTES = 2**20
REQUEST_BYTES = 8 * 2**20
"""The most of a column that one request to a bucket fetches."""


def _version_of(path: str) -> tuple[Any, ...] | None:
    if in_bucket(path):
        return file_info(path)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class _File:
    """An open file. `wanted` has the columns that some stage has asked for."""

    def __init__(self, source: Input, path: str) -> None:
        self.name = source.name
        self.path = path
        self.wanted = dict[str, None]()
        self.lock = threading.Lock()
        self.groups = WeakSet["_RowGroup"]()
        self.version = _version_of(path)
        with self._checked():
            self.schema = self.file.schema_arrow
            self.metadata = self.file.metadata
            groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
            self.sizes = [group.num_rows for group in groups]
            if sum(self.sizes) != self.metadata.num_rows:
                raise ValueError("its row groups do not add up to its rows")
        self.intervals: set[str] = set()
        self.leaves = {name: list[int]() for name in self.schema.names}
        """The places of each column's leaves, as pyarrow takes a dot in a name for a path."""
        for place, path_of_leaf in enumerate(self.file.reader.column_paths):
            self.leaves[path_of_leaf[0]].append(place)
            if self.file.schema.column(place).converted_type == "INTERVAL":
                self.intervals.add(path_of_leaf[0])

    @cached_property
    def file(self) -> Any:
        if _version_of(self.path) != self.version:
            raise DataError(
                f"{self.name} has changed or is gone, and a table of it has unread columns\n"
                "read the table's columns before the run ends"
            )
        return self._open()

    def close(self) -> None:
        """Let go of the file. A table that is still in use opens it again for an unread column."""
        with self.lock:
            for group in self.groups:
                group.readers.clear()
            with suppress(AttributeError):
                del self.file
            with suppress(AttributeError):
                del self._encoded

    def _open(self, request_bytes: int = REQUEST_BYTES, **options: Any) -> Any:
        is_object = in_bucket(self.path)
        return optional("pyarrow.parquet", "arrow").ParquetFile(
            open_file(self.path, read_ahead=0) if is_object else str(self.path),
            buffer_size=request_bytes if is_object else BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 would wrap around
            page_checksum_verification=True,
            **options,
        )

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Explain what pyarrow raises for damage. That may be an OSError with no number."""
        try:
            yield
        except (arrow.library().ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None) or isinstance(error, DataError):
                raise
            raise DataError(
                f"{self.name} is no whole Parquet file: {str(error).strip()}\nget the file again"
            ) from None

    def read(self, group: int, name: str, step: int) -> Iterator[Any]:
        """Yield a column of a row group, `step` rows at a time."""
        reader = self.file.reader
        size = self.sizes[group]
        batches = reader.iter_batches(step, [group], self.leaves[name], use_threads=False)
        for start in range(0, size, step):
            chunks = []
            missing = min(step, size - start)
            with self._checked():
                reader.set_batch_size(step)  # all row groups share this setting
                while missing > 0 and (batch := next(batches, None)):
                    batch.validate(full=True)  # text may be no UTF-8
                    chunks.append(batch.column(0))
                    missing -= len(batch)
                if missing:
                    raise ValueError(f"a column does not have the {size} rows of its row group")
            yield arrow.library().chunked_array(chunks)

    def rows_per_batch(self, group: int) -> int:
        """Return how many rows of a row group come to about `MOST_BYTES`, once decoded."""
        metadata = self.metadata.row_group(group)
        rows = self.sizes[group]
        most_rows = rows_per_table(len(self.leaves))
        row_bytes = 1
        for places in self.leaves.values():
            chunks = list(map(metadata.column, places))
            stored = sum(chunk.total_uncompressed_size for chunk in chunks)
            row_bytes += stored // rows
            may_swell = stored * min(rows, most_rows) > MOST_TABLE_BYTES
            if may_swell and any(map(_may_repeat_long_text, chunks)):
                # Damage is reported by `read`, if the column is used.
                with suppress(arrow.library().ArrowException, OSError, ValueError):
                    row_bytes += self._repeated_bytes(group, places)
        return max(1, min(most_rows, MOST_TABLE_BYTES // row_bytes))

    @cached_property
    def _encoded(self) -> Any:
        """A reader that leaves text in its dictionaries."""
        places = range(self.metadata.num_columns)
        return self._open(
            request_bytes=2**16, metadata=self.metadata, read_dictionary=places
        ).reader

    def _repeated_bytes(self, group: int, places: list[int]) -> int:
        """Estimate a row's bytes of text from dictionaries, where a text is stored just once.

        The longest text counts for a sixteenth, so one alone does not make all batches tiny.
        """
        total = 0
        first = next(self._encoded.iter_batches(1, [group], places, use_threads=False), None)
        if first is None:
            return 0
        for leaf in arrow.leaves_of(first.column(0)):
            if not arrow.library().types.is_dictionary(leaf.type):
                continue
            texts = leaf.dictionary.to_pylist()
            lengths = [len(text) for text in texts if isinstance(text, str | bytes)]
            if lengths:
                typical = max(sum(lengths) // len(lengths), max(lengths) // 16)
                total += typical * max(len(leaf), 1)
        return total


def _may_repeat_long_text(chunk: Any) -> bool:
    """Tell a column whose dictionary is worth a look.

    A large one is slow to load, so that is spared if its first and last texts are short.
    """
    is_encoded = any(encoding.endswith("_DICTIONARY") for encoding in chunk.encodings)
    if not is_encoded or chunk.physical_type != "BYTE_ARRAY":
        return False
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    is_large = chunk.data_page_offset - start > 2**14
    bounds = chunk.statistics
    if is_large and bounds is not None and bounds.has_min_max:
        return max(len(bounds.min_raw), len(bounds.max_raw)) >= 64
    return True


class _RowGroup:
    """Reads each column once, from its start, and only as far as it is asked for."""

    def __init__(self, file: _File, number: int) -> None:
        self.file = file
        self.number = number
        self.step = file.rows_per_batch(number)
        self.batches = WeakValueDictionary[int, "_Batch"]()
        self.readers: dict[str, Iterator[tuple[int, Any]]] = {}
        self.errors: dict[str, Exception] = {}
        file.groups.add(self)

    def __iter__(self) -> Iterator["_Batch"]:
        size = self.file.sizes[self.number]
        for place, start in enumerate(range(0, size, self.step)):
            batch = _Batch(self, min(self.step, size - start))
            self.batches[place] = batch
            yield batch

    def advance(self, name: str) -> None:
        """Read the next rows of a column, and give them to their batch if that is still in use."""
        if name in self.errors:
            raise self.errors[name]
        if name not in self.readers:
            self.readers[name] = enumerate(self.file.read(self.number, name, self.step))
        try:
            place, cells = next(self.readers[name])
        except Exception as error:
            self.errors[name] = error
            raise
        if batch := self.batches.get(place):
            batch.arrays[name] = cells
        if (place + 1) * self.step >= self.file.sizes[self.number]:
            del self.readers[name]  # it holds buffers


class _Batch:
    """Some rows of a row group."""

    def __init__(self, group: _RowGroup, size: int) -> None:
        self.group = group
        self.size = size
        self.arrays = dict[str, Any]()

    def load(self, names: list[str]) -> None:
        for name in names:
            while name not in self.arrays:
                with self.group.file.lock:
                    if name not in self.arrays:
                        self.group.advance(name)

    def array(self, name: str) -> Any:
        self.group.file.wanted[name] = None
        self.load([name])
        cells = self.arrays[name]
        if name in self.group.file.intervals:
            change = partial(_durations, name)
            return arrow.with_leaves(cells.combine_chunks(), _may_be_interval, change)
        return cells


def _may_be_interval(kind: Any) -> bool:
    return bool(kind == arrow.library().binary(12))


def _interval(stored: bytes) -> tuple[int, int, int]:
    months, days, milliseconds = struct.unpack("<iiI", stored)
    return months, days, milliseconds * 10**6


def _durations(name: str, cells: Any) -> Any:
    """Decode Parquet's intervals, which pyarrow gives as bytes."""
    return arrow_durations(name, (one and _interval(one) for one in cells.to_pylist()))


def _batches(file: _File, pool: Any) -> Iterator[_Batch]:
    """Yield each batch, while a thread reads the next one's columns of those used so far."""
    groups = (_RowGroup(file, number) for number, size in enumerate(file.sizes) if size)
    for batch, following in pairwise(chain(chain.from_iterable(groups), [None])):
        assert batch
        if pool and following and file.wanted:
            pool.submit(following.load, list(file.wanted))
        yield batch


def _tables(
    file: _File,
    columns: dict[str, Any],
    ranges: dict[str, range],
    shared: dict[str, Column],
    order: list[str],
    pool: Any = None,
    nanoseconds: Nanoseconds = "keep",
) -> Iterator[Table]:
    """Yield the rows, with fields from `columns`, from `ranges`, and from `shared` cells."""
    done = 0
    for batch in _batches(file, pool):
        size = batch.size
        own: dict[str, Column] = {
            name: ArrowCells(name, partial(batch.array, one.name), size, nanoseconds)
            for name, one in columns.items()
        }
        for name, numbers in ranges.items():
            own[name] = Column(list(numbers[done : done + size]))
        for name, cell in shared.items():
            own[name] = cell.take(Gather([0] * size))
        done += size
        yield Table({name: own[name] for name in order}, size)


def _with_keys(names: list[str], keys: dict[str, tuple[int, Any]]) -> list[str]:
    """Return the names of fields, with each key back in the place that it was written from."""
    names = list(names)
    for name, (place, _) in keys.items():
        names.insert(place, name)
    return names


def parts_of(
    source: Input,
    pool: Any = None,
    *,
    nanoseconds: Nanoseconds = "keep",
    unfinished: set[_File] | None = None,
) -> Iterator[Part]:
    """Yield the parts of a file, which is among the `unfinished` until all have been taken."""
    if unfinished is None:
        unfinished = set()
    with source.as_file(downloads=False) as path:
        file = _File(source, path)
        unfinished.add(file)
        rows = file.metadata.num_rows
        columns = arrow_columns(file.schema)
        ranges = index_ranges(file.schema, rows)
        ranges.pop(UNNAMED_INDEX, None)
        folders = {} if source.pipe else folder_fields(source.path)
        keys = stored_keys(file.schema, folders)
        order = _with_keys([*columns, *ranges], keys)
        values = {name: one for name, one in folders.items() if name not in order}
        order += values
        for name, (_, cell) in keys.items():
            [values[name]] = ArrowCells(name, cell.slice, 1, nanoseconds)
        shared = {name: Column.shared([one]) for name, one in values.items()}
        layout = layout_from_arrow(columns).with_header({name: name for name in order})
        yield Part([], layout)
        done = 0
        for table in _tables(file, columns, ranges, shared, order, pool, nanoseconds):
            yield Part(table, layout, lines=range(done + 1, done + len(table) + 1))
            done += len(table)
            source.bytes_read = source.size * done // rows
        unfinished.remove(file)


def stored_schema(source: Input) -> Any:
    return _File(source, source.path).schema


def _no_rows(file: _File, columns: dict[str, Any]) -> Table:
    empty = file.schema.empty_table()
    cells: dict[str, Column] = {
        name: ArrowCells(name, partial(empty.column, one.name), 0, "keep")
        for name, one in columns.items()
    }
    return Table(cells, 0)


def stored_columns(source: Input) -> Table:
    """Return a file's columns with no rows. It reads only the footer."""
    file = _File(source, source.path)
    return _no_rows(file, arrow_columns(file.schema))


def stored_tables(source: Input) -> Iterator[Table]:
    """Yield all that a file holds, with its keys and any index. A file of no rows gives a table."""
    file = _File(source, source.path)
    columns = arrow_columns(file.schema)
    fields = {one.name for one in columns.values()}
    columns |= {one.name: one for one in file.schema if one.name not in fields}
    ranges = index_ranges(file.schema, file.metadata.num_rows)
    keys = stored_keys(file.schema, folder_fields(source.path))
    shared = {name: Column(cell) for name, (_, cell) in keys.items()}
    order = _with_keys([*columns, *ranges], keys)
    yield from _tables(file, columns, ranges, shared, order)
    if not file.metadata.num_rows:
        yield _no_rows(file, columns)


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    split=partial(by_file, find=find_parquet_files),
    find=find_parquet_files,
    resumes=False,
    gives="tables",
    one_header=is_one_file,
)
def read_parquet(
    context: Context,
    path: SourcePath,
    *,
    member: Member = None,
    file_field: Method[str | None] = None,
    nanoseconds: Method[Nanoseconds] = "keep",
) -> Iterator[Part]:
    """Read each row of a Parquet file as a record, with its types. Unused columns are not read.

    A folder stands for all files below it.
    `nanoseconds="drop"` cuts times to microseconds, which is all that Python holds.

    >>> _ = write_parquet("stock.parquet").run([{"id": 1, "tags": ["new"]}])
    >>> list(read_parquet("stock.parquet").stream())
    [{'id': 1, 'tags': ['new']}]
    """
    optional("pyarrow", "arrow")
    unfinished = set[_File]()

    def close_unfinished() -> None:
        # The tables that a stopped run leaves behind would keep them open until they are collected.
        while unfinished:
            unfinished.pop().close()

    context.on_exit(close_unfinished)
    again = partial(parts_of, nanoseconds=nanoseconds)
    read = partial(again, pool=threads_of(context), unfinished=unfinished)
    return read_files(
        context,
        path,
        "utf-8",
        read,
        again,
        member=member,
        file_field=file_field,
        find=find_parquet_files,
    )
