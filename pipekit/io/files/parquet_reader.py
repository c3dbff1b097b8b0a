"""Reading Parquet files, a row group at a time, and of that only the columns that are used."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

from pipekit.decorator import stage
from pipekit.definition import Path
from pipekit.errors import DataError
from pipekit.extras import optional
from pipekit.io.files.finding import by_file, read_files
from pipekit.io.files.input import Input
from pipekit.io.files.threads import threads_of
from pipekit.protocols import Part
from pipekit.records import arrow
from pipekit.records.columns import Column, Gather
from pipekit.records.frames import columns_of, layout_of, plain, slices
from pipekit.records.table import Table
from pipekit.runtime.context import Context


class _File:
    """`wanted` has the columns that some stage has asked for."""

    def __init__(self, source: Input, path: str) -> None:
        self.name, self.wanted, self.lock = source.name, dict[str, None](), threading.Lock()
        parquet = optional("pyarrow.parquet", "arrow")
        with self._checked():
            # Spark's INT96 times would wrap around in nanoseconds, as in the year 9999.
            self.file = parquet.ParquetFile(
                path, coerce_int96_timestamp_unit="us", page_checksum_verification=True
            )
            schema, metadata = self.file.schema_arrow, self.file.metadata
            self.sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
            if sum(self.sizes) != metadata.num_rows:
                raise ValueError("its row groups do not add up to its rows")
        self.columns, self.leaves = columns_of(schema), {name: list[int]() for name in schema.names}
        for place, path_of_leaf in enumerate(self.file.reader.column_paths):
            self.leaves[path_of_leaf[0]].append(place)
        self.ranges = {
            str(one["name"]): range(one["start"], one["stop"], one["step"])
            for one in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(one, dict) and one["name"] is not None
            if str(one["name"]) not in self.columns
        }
        """pandas stores a named index of evenly spaced ints only as metadata."""
        if any(len(one) != self.file.metadata.num_rows for one in self.ranges.values()):
            self.ranges = {}  # it is left from another table, and pandas ignores it too

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Explain what pyarrow raises for damage. That may be an OSError with no number."""
        try:
            yield
        except (arrow.library().ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(
                f"{self.name} is no whole Parquet file: {str(error).strip()}\nget the file again"
            ) from None

    def read(self, group: int, names: list[str]) -> dict[str, Any]:
        """Read columns by their places, as pyarrow takes a dot in a name for a path."""
        places = [place for name in names for place in self.leaves[self.columns[name].name]]
        with self._checked():
            with self.lock:
                table = self.file.reader.read_row_group(group, places, use_threads=False)
            table.validate(full=True)  # text may be no UTF-8
            if len(table) != self.sizes[group]:
                raise ValueError(f"a column has {len(table)} of {self.sizes[group]} rows")
        return {name: table[self.columns[name].name] for name in names}


class _Group:
    """A row group. A thread reads ahead the columns that were used in the groups before."""

    def __init__(self, file: _File, number: int, pool: Any) -> None:
        self.file, self.number, self.arrays = file, number, dict[str, Any]()
        names = list(file.wanted)
        self.ahead = pool.submit(file.read, number, names) if pool and names else None

    def array(self, name: str) -> Any:
        if self.ahead:
            self.arrays = self.ahead.result() | self.arrays
        if name not in self.arrays:
            self.file.wanted[name] = None
            self.arrays |= self.file.read(self.number, [name])
        return self.arrays[name]


class _Cells(Column):
    is_arrow = True

    def __init__(self, group: _Group, name: str, span: slice) -> None:
        self.group, self.name, self.span, self.size = group, name, span, span.stop - span.start

    def _make(self) -> Any:
        return plain(self.group.array(self.name)[self.span])


def _partitions(source: Input) -> dict[str, str | None]:
    """Return the fields that folders such as `year=2024` stand for."""
    folders = os.path.dirname(source.path).split(os.sep) if not source.pipe else []
    return {
        unquote(name): None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else unquote(value)
        for name, sign, value in (folder.partition("=") for folder in folders)
        if name and sign
    }


def parts_of(source: Input, pool: Any = None, *, with_folders: bool = True) -> Iterator[Part]:
    with source.as_file() as path:
        file, done = _File(source, path), 0
        names, metadata = list(file.columns), file.file.metadata
        folders = _partitions(source) if with_folders else {}
        shared = {key: Column.shared([one]) for key, one in folders.items() if key not in names}
        layout = layout_of(file.columns, [*file.ranges, *shared])
        yield Part([], layout)
        following = None
        for number, size in enumerate(file.sizes):
            group, following = following or _Group(file, number, pool), None
            for rows in slices(size, len(names)):
                start, stop = done + rows.start, done + rows.stop
                columns: dict[str, Column] = {name: _Cells(group, name, rows) for name in names}
                columns |= {key: Column(list(one[start:stop])) for key, one in file.ranges.items()}
                for key, one in shared.items():
                    columns[key] = one.take(Gather([0] * (stop - start)))
                yield Part(Table(columns, stop - start), layout, lines=range(start + 1, stop + 1))
                if not following and number + 1 < len(file.sizes):
                    following = _Group(file, number + 1, pool)
            done += size
            source.bytes_read = source.size * done // max(metadata.num_rows, 1)


@stage(kind="source", takes_run=True, split=by_file)
def read_parquet(context: Context, path: Path, *, file_field: str | None = None) -> Iterator[Part]:
    """Read each row of a Parquet file as a record, with its types. Unused columns are not read.

    >>> _ = write_parquet("stock.parquet").run([{"id": 1, "tags": ["new"]}])
    >>> list(read_parquet("stock.parquet").stream())
    [{'id': 1, 'tags': ['new']}]
    """
    optional("pyarrow", "arrow")
    read = partial(parts_of, pool=threads_of(context))
    return read_files(context, path, "utf-8", read, parts_of, file_field=file_field)
