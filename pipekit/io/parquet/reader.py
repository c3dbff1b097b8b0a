"""The source that reads Parquet files.

A `_File` has row groups, and a `_RowGroup` is cut into batches of about 16 MB. Each `_Batch`
becomes a table at once, but a column of it is read only when a stage first asks for it.
"""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

from pipekit import DataError, Part, stage
from pipekit.io.parquet.metadata import UNNAMED_INDEX, StoredKey, index_ranges, stored_keys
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
_LARGE_DICTIONARY_BYTES = 2**14
_LONG_TEXT_BYTES = 64
_INTERVAL = struct.Struct("<iiI")
"""Parquet stores an interval as its months, days and milliseconds."""


def _version_of(path: str) -> tuple[Any, ...] | None:
    """Return something that changes whenever a file does, or None if the file is gone."""
    if in_bucket(path):
        return file_info(path)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class _File:
    """A Parquet file, whose columns can be read one at a time."""

    def __init__(self, source: Input, path: str) -> None:
        self.name = source.name
        self.path = path
        self.used_columns: dict[str, None] = {}
        """The columns that some stage has asked for, as an ordered set."""
        self.lock = threading.Lock()
        self.groups: WeakSet[_RowGroup] = WeakSet()
        self.version = _version_of(path)
        with self._explaining_damage():
            self.schema = self.file.schema_arrow
            self.metadata = self.file.metadata
            groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
            self.group_sizes = [group.num_rows for group in groups]
            if sum(self.group_sizes) != self.metadata.num_rows:
                raise ValueError("its row groups do not add up to its rows")
        self.interval_columns: set[str] = set()
        self.leaves: dict[str, list[int]] = {name: [] for name in self.schema.names}
        """The places of each column's leaves, as pyarrow takes a dot in a name for a path."""
        for place, (column, *_) in enumerate(self.file.reader.column_paths):
            self.leaves[column].append(place)
            if self.file.schema.column(place).converted_type == "INTERVAL":
                self.interval_columns.add(column)

    @cached_property
    def file(self) -> Any:
        """The open file of pyarrow. After `close`, this opens it again."""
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
                del self._dictionary_reader

    def _open(self, request_bytes: int = REQUEST_BYTES, **options: Any) -> Any:
        parquet = optional("pyarrow.parquet", "arrow")
        source: Any = str(self.path)
        buffer_size = BUFFER_BYTES
        if in_bucket(self.path):
            source = open_file(self.path, read_ahead=0)
            buffer_size = request_bytes
        return parquet.ParquetFile(
            source,
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 would wrap around
            page_checksum_verification=True,
            **options,
        )

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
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
        size = self.group_sizes[group]
        batches = reader.iter_batches(step, [group], self.leaves[name], use_threads=False)
        for start in range(0, size, step):
            chunks = []
            missing = min(step, size - start)
            with self._explaining_damage():
                reader.set_batch_size(step)  # all row groups share this setting
                while missing > 0:
                    batch = next(batches, None)
                    if not batch:
                        break
                    batch.validate(full=True)  # text may be no UTF-8
                    chunks.append(batch.column(0))
                    missing -= len(batch)
                if missing:
                    raise ValueError(f"a column does not have the {size} rows of its row group")
            yield arrow.library().chunked_array(chunks)

    def rows_per_batch(self, group: int) -> int:
        """Return how many rows of a row group come to about `MOST_TABLE_BYTES`, once decoded."""
        metadata = self.metadata.row_group(group)
        rows = self.group_sizes[group]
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
    def _dictionary_reader(self) -> Any:
        """A reader that leaves text in its dictionaries."""
        places = range(self.metadata.num_columns)
        file = self._open(request_bytes=2**16, metadata=self.metadata, read_dictionary=places)
        return file.reader

    def _repeated_bytes(self, group: int, places: list[int]) -> int:
        """Estimate a row's bytes of text from dictionaries, where a text is stored just once.

        The longest text counts for a sixteenth, so one alone does not make all batches tiny.
        """
        total = 0
        rows = self._dictionary_reader.iter_batches(1, [group], places, use_threads=False)
        first = next(rows, None)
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
    """Tell whether a column chunk has a dictionary of texts that should be measured.

    A large dictionary is slow to load, so it is passed over if its least and greatest are short.
    """
    is_encoded = any(encoding.endswith("_DICTIONARY") for encoding in chunk.encodings)
    if not is_encoded or chunk.physical_type != "BYTE_ARRAY":
        return False
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    is_large = chunk.data_page_offset - start > _LARGE_DICTIONARY_BYTES
    bounds = chunk.statistics
    if is_large and bounds is not None and bounds.has_min_max:
        return max(len(bounds.min_raw), len(bounds.max_raw)) >= _LONG_TEXT_BYTES
    return True


class _RowGroup:
    """A row group. It reads each column once, from its start, and only as far as is asked for."""

    def __init__(self, file: _File, number: int) -> None:
        self.file = file
        self.number = number
        self.step = file.rows_per_batch(number)
        """The number of rows in a batch."""
        self.batches: WeakValueDictionary[int, _Batch] = WeakValueDictionary()
        """The batches that are still in use, by their place in the group."""
        self.readers: dict[str, Iterator[tuple[int, Any]]] = {}
        """For each column that is being read, the place and the cells of each further batch."""
        self.errors: dict[str, Exception] = {}
        file.groups.add(self)

    def __iter__(self) -> Iterator["_Batch"]:
        size = self.file.group_sizes[self.number]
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
        batch = self.batches.get(place)
        if batch:
            batch.arrays[name] = cells
        if (place + 1) * self.step >= self.file.group_sizes[self.number]:
            del self.readers[name]  # it holds buffers


class _Batch:
    """Some rows of a row group."""

    def __init__(self, group: _RowGroup, size: int) -> None:
        self.group = group
        self.size = size
        self.arrays: dict[str, Any] = {}

    def load(self, names: list[str]) -> None:
        """Read some columns as far as this batch. Another thread may be reading them too."""
        for name in names:
            while name not in self.arrays:
                with self.group.file.lock:
                    if name not in self.arrays:
                        self.group.advance(name)

    def array(self, name: str) -> Any:
        """Return the cells of a column, and have later batches read that column ahead."""
        self.group.file.used_columns[name] = None
        self.load([name])
        cells = self.arrays[name]
        if name in self.group.file.interval_columns:
            change = partial(_durations, name)
            return arrow.with_leaves(cells.combine_chunks(), _may_be_interval, change)
        return cells


def _may_be_interval(kind: Any) -> bool:
    return bool(kind == arrow.library().binary(_INTERVAL.size))


def _interval(stored: bytes | None) -> tuple[int, int, int] | None:
    """Return the months, days and nanoseconds of a stored interval."""
    if stored is None:
        return None
    months, days, milliseconds = _INTERVAL.unpack(stored)
    return months, days, milliseconds * 10**6


def _durations(name: str, cells: Any) -> Any:
    """Decode Parquet's intervals, which pyarrow gives as bytes."""
    return arrow_durations(name, map(_interval, cells.to_pylist()))


def _batches(file: _File, pool: Any) -> Iterator[_Batch]:
    """Yield each batch, while a thread reads the columns used so far for the next one."""
    groups = (_RowGroup(file, number) for number, size in enumerate(file.group_sizes) if size)
    batches = chain.from_iterable(groups)
    for batch, following in pairwise(chain(batches, [None])):
        assert batch
        if pool and following and file.used_columns:
            pool.submit(following.load, list(file.used_columns))
        yield batch


class _Fields(NamedTuple):
    """The fields of a file's records, by where their values come from."""

    order: list[str]
    columns: dict[str, Any]
    """The Arrow field of each that is a column of the file."""
    ranges: dict[str, range]
    """Those that are an index of pandas, which only the metadata holds."""
    constants: dict[str, Column]
    """Those that are the same in all rows, such as a folder's key. Each column has one cell."""


def _tables(
    file: _File, fields: _Fields, pool: Any = None, nanoseconds: Nanoseconds = "keep"
) -> Iterator[Table]:
    """Yield a table for each batch of a file."""
    start = 0
    for batch in _batches(file, pool):
        size = batch.size
        columns: dict[str, Column] = {}
        for name, field in fields.columns.items():
            columns[name] = ArrowCells(name, partial(batch.array, field.name), size, nanoseconds)
        for name, numbers in fields.ranges.items():
            columns[name] = Column(list(numbers[start : start + size]))
        for name, cell in fields.constants.items():
            columns[name] = cell.take(Gather([0] * size))
        start += size
        yield Table({name: columns[name] for name in fields.order}, size)


def _with_keys(names: list[str], keys: dict[str, StoredKey]) -> list[str]:
    """Return the names of fields, with each key back in the place that it was written from."""
    names = list(names)
    for name, key in keys.items():
        names.insert(key.place, name)
    return names


def _record_fields(file: _File, source: Input, nanoseconds: Nanoseconds) -> _Fields:
    """Return the fields that `read_parquet` gives: the columns, a named index, and the folders."""
    columns = arrow_columns(file.schema)
    ranges = index_ranges(file.schema, file.metadata.num_rows)
    ranges.pop(UNNAMED_INDEX, None)
    folders = {} if source.pipe else folder_fields(source.path)
    keys = stored_keys(file.schema, folders)
    order = _with_keys([*columns, *ranges], keys)
    constants = {}
    for name, text in folders.items():
        if name not in order:
            order.append(name)
            constants[name] = Column.shared([text])
    for name, key in keys.items():
        [value] = ArrowCells(name, key.cell.slice, 1, nanoseconds)
        constants[name] = Column.shared([value])
    return _Fields(order, columns, ranges, constants)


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
        fields = _record_fields(file, source, nanoseconds)
        layout = layout_from_arrow(fields.columns)
        layout = layout.with_header({name: name for name in fields.order})
        yield Part([], layout)
        rows_read = 0
        for table in _tables(file, fields, pool, nanoseconds):
            first = rows_read + 1
            yield Part(table, layout, lines=range(first, first + len(table)))
            rows_read += len(table)
            source.bytes_read = source.size * rows_read // file.metadata.num_rows
        unfinished.remove(file)


def stored_schema(source: Input) -> Any:
    """Return a file's Arrow schema, with its metadata."""
    return _File(source, source.path).schema


def _empty_table(file: _File, fields: dict[str, Any]) -> Table:
    empty = file.schema.empty_table()
    columns: dict[str, Column] = {}
    for name, field in fields.items():
        columns[name] = ArrowCells(name, partial(empty.column, field.name), 0, "keep")
    return Table(columns, 0)


def stored_columns(source: Input) -> Table:
    """Return a file's columns with no rows. It reads only the footer."""
    file = _File(source, source.path)
    return _empty_table(file, arrow_columns(file.schema))


def stored_tables(source: Input) -> Iterator[Table]:
    """Yield all that an append must write again: the columns, the stored keys and any index.

    A file of no rows gives one empty table, which has its types.
    """
    file = _File(source, source.path)
    columns = arrow_columns(file.schema)
    in_records = {field.name for field in columns.values()}
    for field in file.schema:
        if field.name not in in_records:  # an unnamed index of ints
            columns[field.name] = field
    ranges = index_ranges(file.schema, file.metadata.num_rows)
    keys = stored_keys(file.schema, folder_fields(source.path))
    constants = {name: Column(key.cell) for name, key in keys.items()}
    order = _with_keys([*columns, *ranges], keys)
    yield from _tables(file, _Fields(order, columns, ranges, constants))
    if not file.metadata.num_rows:
        yield _empty_table(file, columns)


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
    unfinished: set[_File] = set()

    def close_unfinished() -> None:
        # The tables that a stopped run leaves behind would keep them open until they are collected.
        while unfinished:
            unfinished.pop().close()

    context.on_exit(close_unfinished)
    read_again = partial(parts_of, nanoseconds=nanoseconds)
    read = partial(read_again, pool=threads_of(context), unfinished=unfinished)
    return read_files(
        context,
        path,
        "utf-8",
        read,
        read_again,
        member=member,
        file_field=file_field,
        find=find_parquet_files,
    )
