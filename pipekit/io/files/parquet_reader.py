"""Reading Parquet files, a row group at a time, and of that only the columns that are used."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from pipekit.decorator import stage
from pipekit.definition import Path
from pipekit.errors import DataError
from pipekit.extras import optional
from pipekit.io.files.finding import by_file, read_files
from pipekit.io.files.input import Input
from pipekit.io.files.threads import threads_of
from pipekit.protocols import Part
from pipekit.records import arrow
from pipekit.records.columns import Column
from pipekit.records.frames import layout_of, plain, slices
from pipekit.records.table import Table
from pipekit.runtime.context import Context


class _File:
    """`wanted` has the columns that some stage has asked for."""

    def __init__(self, source: Input, path: str) -> None:
        self.name, self.wanted, self.lock = source.name, dict[str, None](), threading.Lock()
        try:
            self.file = optional("pyarrow.parquet", "pipekit[arrow]").ParquetFile(path)
        except arrow.library().ArrowException as error:
            raise self.damaged(error) from None
        self.layout = layout_of(self.file.schema_arrow)
        leaves = self.file.reader.column_paths
        self.leaves = {name: list[int]() for name in self.file.schema_arrow.names}
        for place, path_of_leaf in enumerate(leaves):
            self.leaves[path_of_leaf[0]].append(place)

    def damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.name} is no whole Parquet file: {error}\nget the file again")

    def read(self, group: int, names: list[str]) -> dict[str, Any]:
        """Read columns by their places, as pyarrow takes a dot in a name for a path."""
        places = [place for name in names for place in self.leaves[name]]
        try:
            with self.lock:
                table = self.file.reader.read_row_group(group, places, use_threads=False)
        except (arrow.library().ArrowException, OSError) as error:
            raise self.damaged(error) from None
        return {name: table[name] for name in names}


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


def _parts(source: Input, pool: Any = None) -> Iterator[Part]:
    with source.as_file() as path:
        file, done = _File(source, path), 0
        names, metadata = list(file.layout.fields or ()), file.file.metadata
        yield Part([], file.layout)
        following = None
        for number in range(metadata.num_row_groups):
            group, following = following or _Group(file, number, pool), None
            for rows in slices(size := metadata.row_group(number).num_rows, len(names)):
                table = Table(
                    {name: _Cells(group, name, rows) for name in names}, rows.stop - rows.start
                )
                yield Part(
                    table, file.layout, lines=range(done + rows.start + 1, done + rows.stop + 1)
                )
                if not following and number + 1 < metadata.num_row_groups:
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
    optional("pyarrow", "pipekit[arrow]")
    read = partial(_parts, pool=threads_of(context))
    return read_files(context, path, "utf-8", read, _parts, file_field=file_field)
