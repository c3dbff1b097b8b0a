"""The sink that writes Parquet files.

A Parquet file has one schema, which records do not show until all are seen. So `_ParquetSink`
starts a new piece whenever its schema has to widen, and joins the pieces at the end. With `by=`,
`_ParquetFiles` finds one schema for all keys before any file is written.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import Any

from pipekit import DataError, Layout, Refused, Sink, stage
from pipekit.io.parquet.metadata import (
    UNNAMED_INDEX,
    index_levels,
    keys_metadata,
    with_old_metadata,
)
from pipekit.io.parquet.paths import (
    NULL_FOLDER,
    files_of_other_keys,
    folder_fields,
    folder_keys,
    key_pattern,
)
from pipekit.io.parquet.reader import stored_columns, stored_schema, stored_tables
from pipekit.plugin import (
    BinarySink,
    By,
    Context,
    GrowingSchema,
    Input,
    KeyFiles,
    Mode,
    Node,
    SinkPath,
    Table,
    agrees_with,
    arrow,
    arrow_type_for,
    check_by,
    check_width,
    field_node,
    file_sink,
    in_schema,
    is_blank,
    listed,
    need_records,
    optional,
    percent_escaped,
    threads_of,
    to_exact_arrow,
)

GROUP_ROWS = 2**17
GROUP_BYTES = 24 * 2**20
"""A row group is written once it has so many rows or so many bytes."""
_SAMPLE_ROWS = 8_192
_MOST_DISTINCT = 0.9
"""A column gets no dictionary encoding if this share of its sample is distinct."""


def _old_tables(context: Context, path: str) -> Iterator[Table]:
    return stored_tables(Input(path, "utf-8", None, context.check_cancelled))


def _cannot_append(path: str, error: Refused) -> DataError:
    cause = str(error).partition("\n")[0]
    return DataError(f"in {os.path.normpath(path)}, {cause}\nwrite to another path")


def _check_fields(items: Any, schema: Any) -> None:
    """Refuse what is no record, and too many fields before a column is made for each."""
    if type(items) is Table:
        check_width({*schema.names, *items.columns})
    else:
        need_records(items)
        check_width({*schema.names, *chain.from_iterable(items)})


def _dictionary_columns(sample: Any) -> list[str] | bool:
    """Return the columns that are worth dictionary encoding, by their first cells. True is all."""
    if any(kind.num_fields for kind in sample.schema.types):
        return True
    first_rows = sample.slice(0, _SAMPLE_ROWS)
    names = []
    for field in sample.schema:
        if str(field.type) in ("string", "int64", "double"):
            distinct = arrow.compute().count_distinct(first_rows[field.name]).as_py()
            if distinct >= _MOST_DISTINCT * len(first_rows):
                continue
        names.append(field.name)
    return names


class _ParquetSink(BinarySink):
    """Writes one file. A thread writes each row group while the next is collected."""

    takes_tables = True
    batch_size = 8_192

    def __init__(self, context: Context, path: str, mode: Mode) -> None:
        self.parquet = optional("pyarrow.parquet", "arrow")
        super().__init__(context, path, mode, "parquet")
        self.growing = GrowingSchema()
        self.schema = self.growing.current
        self.old_schema = self.growing.current
        """The schema of the file that is appended to, whose metadata is kept."""
        self.buffered: list[Any] = []
        """The Arrow tables of the next row group."""
        self.buffered_rows = 0
        self.buffered_bytes = 0
        self.pieces: list[Any] = []
        """A whole Parquet file for each schema so far. The first is the draft."""
        self.temporary_files = ExitStack()
        self.writer: Any = None
        """The writer of the last piece."""
        self.writing: Future[None] | None = None
        self.index_numbers: range | None = None
        """The numbers so far in an unnamed index of pandas, if it only counts the rows."""
        if self.appends:
            self._copy_old_rows()

    # Appending

    def _copy_old_rows(self) -> None:
        """Write the file's rows again, as Parquet cannot be added to in place."""
        self.old_schema = stored_schema(Input(self.path, "utf-8"))
        if b"geo" in (self.old_schema.metadata or {}):
            raise DataError(
                f"{self.path} is GeoParquet, whose metadata would not hold for more rows\n"
                "write to another file"
            )
        self._empty_draft()
        if len(index_levels(self.old_schema)) == 1:
            self.index_numbers = range(0)
        for old in _old_tables(self.context, self.path):
            try:
                table = self._to_arrow(old, are_old=True)
                self.index_numbers = _counted_on(self.index_numbers, table)
                self._buffer(table)
            except Refused as error:
                raise _cannot_append(self.path, error) from None

    def _empty_draft(self) -> None:
        self.atomic.file.seek(0)
        self.atomic.file.truncate()

    def _with_index_numbers(self, table: Any) -> Any:
        """Go on counting in the index of the old rows, for which new records have no field."""
        if self.index_numbers is None:
            return table
        start = self.index_numbers.stop
        numbers = range(start, start + len(table))
        self.index_numbers = range(self.index_numbers.start, numbers.stop)
        place = table.schema.get_field_index(UNNAMED_INDEX)
        field = table.schema.field(place)
        return table.set_column(place, field, arrow.integers_of(numbers).cast(field.type))

    # Collecting row groups

    def write(self, items: Any) -> None:
        _check_fields(items, self.schema)
        self.growing.declare(self.layout.types)
        table = self._to_arrow(items)
        self._buffer(self._with_index_numbers(table))

    def _to_arrow(self, items: Any, *, are_old: bool = False) -> Any:
        """Return items as an Arrow table in `schema`, which grows to hold them."""
        table = self.growing.add(items, are_old=are_old)
        self.schema = self.growing.current
        return table

    def _buffer(self, table: Any) -> None:
        self.buffered.append(table)
        self.buffered_rows += len(table)
        self.buffered_bytes += table.nbytes
        if self.buffered_rows >= GROUP_ROWS or self.buffered_bytes >= GROUP_BYTES:
            self._write_group()

    def _take_buffered(self) -> list[Any]:
        """Empty the buffer, and return its tables in the present schema. There is at least one."""
        tables = self.buffered
        self.buffered = []
        self.buffered_rows = 0
        self.buffered_bytes = 0
        if not tables:
            return [self.schema.empty_table()]
        return list(map(self._widened, tables))

    def _widened(self, table: Any) -> Any:
        try:
            return in_schema(table, self.schema)
        except Refused as error:  # the record at fault is an earlier one
            raise DataError(str(error)) from None

    def _write_group(self) -> None:
        """Have a thread write the buffered rows as one row group."""
        tables = self._take_buffered()
        self._wait()
        if self._needs_new_piece():
            file = self._temporary_file() if self.pieces else self.atomic.file
            self._start_piece(file, sample=tables[0])
        group = arrow.library().concat_tables(tables)
        group_rows = max(len(group), 1)
        self.writing = threads_of(self.context).submit(self.writer.write_table, group, group_rows)

    def _wait(self) -> None:
        """Wait for the row group that is being written, and raise its error, but only once."""
        writing = self.writing
        self.writing = None
        if writing:
            writing.result()

    # Pieces

    def _needs_new_piece(self) -> bool:
        return not self.writer or not self.writer.schema.equals(self.schema)

    def _temporary_file(self) -> Any:
        return self.temporary_files.enter_context(tempfile.TemporaryFile(prefix="pipekit-"))

    def _schema_with_metadata(self) -> Any:
        return with_old_metadata(self.schema, self.old_schema)

    def _start_piece(self, file: Any, sample: Any = None) -> None:
        """Start writing to a file. A `sample` table decides on dictionary encoding."""
        self._end_piece()
        self.pieces.append(file)
        try:
            self.writer = self.parquet.ParquetWriter(
                file,
                self._schema_with_metadata(),
                use_dictionary=True if sample is None else _dictionary_columns(sample),
                write_page_checksum=True,
            )
        except arrow.library().ArrowException as error:
            raise DataError(f"{error}\nconvert that field to text, or drop it") from None

    def _end_piece(self) -> None:
        self._wait()
        writer = self.writer
        self.writer = None
        if writer:
            writer.close()

    def _join_pieces(self) -> None:
        """Write the draft again, with the row groups of all pieces in the final schema."""
        draft, *others = self.pieces
        copy_of_draft = self._temporary_file()
        draft.seek(0)
        shutil.copyfileobj(draft, copy_of_draft)
        self._empty_draft()
        self._start_piece(draft)
        for piece in (copy_of_draft, *others):
            piece.flush()
            file = self.parquet.ParquetFile(piece)
            for number in range(file.num_row_groups):
                self.context.check_cancelled()
                group = file.read_row_group(number)
                if len(group):
                    self.writer.write_table(self._widened(group))
        self._end_piece()

    # The end

    def _final_schema(self) -> Any:
        return self.growing.final()

    def _with_declared_types(self, schema: Any) -> Any:
        """Take from the layout what the values have not shown: the fields, or a field's type."""
        library = arrow.library()
        types = dict(zip(schema.names, schema.types, strict=True))
        if not types:
            types = {str(name): library.null() for name in self.layout.fields or ()}
        declared = self.layout.types or {}
        for name, kind in types.items():
            if kind == library.null():
                types[name] = arrow_type_for(declared.get(name))
        return library.schema(types.items())

    def finish(self) -> None:
        self.schema = self._with_declared_types(self._final_schema())
        if self.buffered or self._needs_new_piece():
            self._write_group()
        self._end_piece()
        if len(self.pieces) > 1:
            self._join_pieces()

    def close(self) -> None:
        # What went wrong has been reported already.
        with suppress(Exception):
            self._wait()
        with suppress(Exception):
            self._end_piece()
        with suppress(OSError):
            self.temporary_files.close()


def _counted_on(so_far: range | None, old: Any) -> range | None:
    """Add the unnamed index of more old rows to the numbers so far, if it goes on counting.

    The count may start from 0 or from 1. None means that the index is no such count.
    """
    if so_far is None or UNNAMED_INDEX not in old.schema.names:
        return None
    numbers = old[UNNAMED_INDEX].to_pylist()
    if not so_far and numbers[:1] == [1]:
        so_far = range(1, 1)
    stop = so_far.stop + len(numbers)
    if numbers != list(range(so_far.stop, stop)):
        return None
    return range(so_far.start, stop)


class _KeyFileSink(_ParquetSink):
    """Writes one key's file, in the schema of all files.

    The `keys` that folders name get no column, as pandas refuses a field that is in both. The
    metadata keeps their values and types.
    """

    def __init__(
        self, context: Context, path: str, mode: Mode, schema: Any, keys: dict[str, Any]
    ) -> None:
        library = arrow.library()
        self.fixed_schema = library.schema(field for field in schema if field.name not in keys)
        self.metadata: dict[bytes, bytes] = {}
        if keys:
            key_schema = library.schema(field for field in schema if field.name in keys)
            cells = in_schema(to_exact_arrow([keys]), key_schema)
            self.metadata = keys_metadata(cells, schema.names, folder_fields(path))
        super().__init__(context, path, mode)

    def _to_arrow(self, items: Any, *, are_old: bool = False) -> Any:
        self.schema = self.fixed_schema
        return in_schema(to_exact_arrow(items), self.fixed_schema)

    def _final_schema(self) -> Any:
        return self.fixed_schema

    def _schema_with_metadata(self) -> Any:
        schema = super()._schema_with_metadata()
        return schema.with_metadata((schema.metadata or {}) | self.metadata)


def _spelling_of_blank(name: str) -> Node:
    """Make an expression that tells a field's blanks apart. In `by=` they would be one key."""
    field = field_node(name)
    test = Node("function", "is_blank", (field,))
    spelling = Node("format", "r", (field,))
    source = f'f"{{{name}!r}}" if is_blank({name}) else ""'
    return Node("choice", None, (test, spelling, Node("constant", "")), source)


class _ParquetFiles(KeyFiles):
    """The files of `by=`. They share one schema, as readers take it from the first file."""

    def __init__(self, context: Context, template: str, mode: Mode, by: list[str]) -> None:
        optional("pyarrow.parquet", "arrow")
        super().__init__(partial(_ParquetSink, mode=mode))
        self.context = context
        self.mode = mode
        self.template = template
        self.by = by
        self.in_folders = folder_keys(template)
        """The keys that have a folder such as `year={year}`."""
        self.growing = GrowingSchema()
        self.schema = self.growing.current

    def grouping(self, by: list[str]) -> list[Any]:
        """Keep apart None, empty text and white space, where only a folder holds the key."""
        in_folders = [name for name in by if name in self.in_folders]
        return [*by, *map(_spelling_of_blank, in_folders)]

    def name_of(self, value: Any, place: re.Match[str]) -> str:
        """Spell a key's value in the path, so that no reader takes it for something else."""
        before = place.string[: place.start()]
        after = place.string[place.end() :]
        if before.endswith("=") and after.startswith(os.sep):
            return self._partition_value(value, place)
        name = super().name_of(value, place)
        starts_a_name = not os.path.basename(before)
        if starts_a_name:  # readers leave out what starts with _
            name = re.sub("^_", percent_escaped, name)
        if os.sep in after:  # a folder with = would be read as a field
            name = re.sub("=", percent_escaped, name)
        return name

    def _partition_value(self, value: Any, place: re.Match[str]) -> str:
        """Spell the value in a folder such as `year={year}`."""
        if value is None:
            return NULL_FOLDER
        if is_blank(value):
            return re.sub(r"\s", percent_escaped, value)
        # Escaping its first character keeps a text such as "null" from being read as None.
        misread = r"(?i)=|^n(?=ull$)|^_(?=_HIVE)"
        return re.sub(misread, percent_escaped, super().name_of(value, place))

    def check(self, context: Context, items: Any) -> None:
        _check_fields(items, self.growing.current)

    def add(self, items: Any, layout: Layout) -> None:
        self.growing.declare(layout.types)
        self.growing.add(items)

    def plan(self, paths: list[str], batches: Iterator[Any]) -> None:
        """Fix the schema, from the new records and from the files that are there already."""
        old = []
        if self.mode == "append":
            old = [path for path in paths if os.path.isfile(path) and os.path.getsize(path)]
        wanted = self._types_of_other_keys(paths)
        differs = any(
            wanted.get(field.name, field.type) != field.type for field in self.growing.current
        )
        if old or differs:
            self._find_schema_again(old, wanted, batches)
        self.schema = self.growing.final()
        self._check_types()
        if paths and set(self.schema.names) <= set(self.in_folders):
            raise DataError(
                "the folders name every field, which leaves the files no column\n"
                f'write {{{self.in_folders[0]}}} in the path without "{self.in_folders[0]}="'
            )

    def _types_of_other_keys(self, paths: list[str]) -> dict[str, Any]:
        """Return the types of the files that stay, from the footers of the first and the last."""
        others = files_of_other_keys(self.template, paths)
        types: dict[str, Any] = {}
        for path in dict.fromkeys(others[:1] + others[-1:]):
            stored = GrowingSchema()
            try:
                stored.add(stored_columns(Input(path, "utf-8")), are_old=True)
            except DataError:  # it is no file that a reader could take its types from
                continue
            has_the_keys = set(self.by) <= {*stored.current.names, *self.in_folders}
            if not has_the_keys:  # it only happens to match the wildcard
                continue
            for field in stored.final():
                if field.type != arrow.library().null():
                    types.setdefault(field.name, field.type)
        return types

    def _check_types(self) -> None:
        """Refuse a type that differs from the other keys', as readers would cast it to theirs."""
        for field in self.schema:
            wanted = self.growing.wanted.get(field.name, field.type)
            if agrees_with(field.type, wanted):
                continue
            pattern = key_pattern(self.template)
            raise DataError(
                f"{field.name} needs the type {field.type}, and the other files of {pattern} have "
                f"{wanted}, so other programs could misread them\n"
                f"convert {field.name} to fit, or write old and new records to a new folder in "
                f'one run: merge(read_parquet("{pattern}"), ...) reads both'
            )

    def _find_schema_again(
        self, old: list[str], wanted: dict[str, Any], batches: Iterator[Any]
    ) -> None:
        """Find the schema again, from the files that are appended to and then the new records."""
        exact = self.growing.exact
        self.growing = GrowingSchema(wanted)
        self.growing.exact = exact
        for path in old:
            try:
                for table in _old_tables(self.context, path):
                    self.growing.add(table, are_old=True)
            except Refused as error:
                raise _cannot_append(path, error) from None
        try:
            for items in batches:
                self.growing.add(items)
        except Refused as error:
            raise DataError(str(error)) from None

    def open(self, context: Context, path: str, key: dict[str, Any]) -> Sink:
        names = set(self.in_folders).intersection(key, self.schema.names)
        keys = {name: key[name] for name in names}
        return _KeyFileSink(context, path, self.mode, self.schema, keys)


@stage(kind="sink", takes_run=True, mutates=False, check=check_by, takes_tables=True)
def write_parquet(
    context: Context, path: SinkPath, *, mode: Mode = "replace", by: By = None
) -> Sink:
    """Write records as Parquet, with the narrowest types that hold every value.

    >>> _ = write_parquet("stock.parquet").run([{"n": 1}, {"n": 2.5, "late": "yes"}])
    >>> list(read_parquet("stock.parquet").stream())
    [{'n': 1.0, 'late': None}, {'n': 2.5, 'late': 'yes'}]
    """
    files = _ParquetFiles(context, os.fspath(path), mode, listed(by))
    return file_sink(context, path, mode, by, files, is_text=False)
