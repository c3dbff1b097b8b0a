"""Writing Parquet files. One whose schema has to grow is written again at the end."""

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
from pipekit.io.parquet.metadata import UNNAMED_INDEX, keys_metadata, with_old_metadata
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


class _Parquet(BinarySink):
    """`pieces` are whole files, one for each schema so far. The first is the draft."""

    takes_tables = True
    batch_size = 8_192

    def __init__(self, context: Context, path: str, mode: Mode) -> None:
        self.parquet = optional("pyarrow.parquet", "arrow")
        super().__init__(context, path, mode, "parquet")
        self.growing = GrowingSchema()
        self.schema = self.old_schema = self.growing.current
        self.tables = list[Any]()
        self.exits = ExitStack()
        self.rows = self.nbytes = 0
        self.pieces: list[Any] = []
        self.writer: Any = None
        self.writing: Future[None] | None = None
        self.row_count: range | None = None
        """The numbers so far in an unnamed index of pandas, if it only counts the rows."""
        if self.appends:
            self._copy_old_rows()

    def _copy_old_rows(self) -> None:
        self.old_schema = stored_schema(Input(self.path, "utf-8"))
        if b"geo" in (self.old_schema.metadata or {}):
            raise DataError(
                f"{self.path} is GeoParquet, whose metadata would not hold for more rows\n"
                "write to another file"
            )
        self._empty_draft()
        if len((self.old_schema.pandas_metadata or {}).get("index_columns", ())) == 1:
            self.row_count = range(0)
        for table in _old_tables(self.context, self.path):
            try:
                typed = self._typed(table, are_old=True)
                self._follow_row_count(typed)
                self._buffer(typed)
            except Refused as error:
                raise _cannot_append(self.path, error) from None

    def _empty_draft(self) -> None:
        self.atomic.file.seek(0)
        self.atomic.file.truncate()

    def _typed(self, items: Any, *, are_old: bool = False) -> Any:
        """Return items as an Arrow table in `schema`, which grows to hold them."""
        table = self.growing.add(items, are_old=are_old)
        self.schema = self.growing.current
        return table

    def write(self, items: Any) -> None:
        _check_fields(items, self.schema)
        self.growing.declare(self.layout.types)
        self._buffer(self._numbered(self._typed(items)))

    def _follow_row_count(self, old: Any) -> None:
        """Check that the index of some old rows goes on counting, from 0 or from 1."""
        count = self.row_count
        self.row_count = None
        if count is None or UNNAMED_INDEX not in old.schema.names:
            return
        numbers = old[UNNAMED_INDEX].to_pylist()
        if not count and numbers[:1] == [1]:
            count = range(1, 1)
        stop = count.stop + len(numbers)
        if numbers == list(range(count.stop, stop)):
            self.row_count = range(count.start, stop)

    def _numbered(self, table: Any) -> Any:
        """Go on with the count of the old rows in their index, which no record has a field for."""
        if self.row_count is None:
            return table
        numbers = range(self.row_count.stop, self.row_count.stop + len(table))
        self.row_count = range(self.row_count.start, numbers.stop)
        place = table.schema.get_field_index(UNNAMED_INDEX)
        field = table.schema.field(place)
        return table.set_column(place, field, arrow.integers_of(numbers).cast(field.type))

    def _buffer(self, table: Any) -> None:
        self.tables.append(table)
        self.rows += len(table)
        self.nbytes += table.nbytes
        if self.rows >= GROUP_ROWS or self.nbytes >= GROUP_BYTES:
            self._write_group()

    def _described(self) -> Any:
        return with_old_metadata(self.schema, self.old_schema)

    def _widened(self, table: Any) -> Any:
        try:
            return in_schema(table, self.schema)
        except Refused as error:  # the record at fault is an earlier one
            raise DataError(str(error)) from None

    def _write_group(self) -> None:
        tables, self.tables, self.rows, self.nbytes = self.tables, [], 0, 0
        tables = list(map(self._widened, tables)) or [self.schema.empty_table()]
        self._wait()
        if not (self.writer and self.writer.schema.equals(self.schema)):
            self._start(self._temporary() if self.pieces else self.atomic.file, tables[0])
        group = arrow.library().concat_tables(tables)
        self.writing = threads_of(self.context).submit(
            self.writer.write_table, group, len(group) or 1
        )

    def _temporary(self) -> Any:
        return self.exits.enter_context(tempfile.TemporaryFile(prefix="pipekit-"))

    def _start(self, file: Any, sample: Any) -> None:
        self._end_piece()
        self.pieces.append(file)
        try:
            self.writer = self.parquet.ParquetWriter(
                file,
                self._described(),
                use_dictionary=_repeating(sample),
                write_page_checksum=True,
            )
        except arrow.library().ArrowException as error:
            raise DataError(f"{error}\nconvert that field to text, or drop it") from None

    def _wait(self) -> None:
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def _end_piece(self) -> None:
        self._wait()
        writer, self.writer = self.writer, None
        if writer:
            writer.close()

    def _final_schema(self) -> Any:
        return self.growing.final()

    def finish(self) -> None:
        library, types = arrow.library(), self.layout.types or {}
        schema = self._final_schema()
        known = dict(zip(schema.names, schema.types, strict=True))
        if not known:
            known = dict.fromkeys(map(str, self.layout.fields or ()), library.null())
        self.schema = library.schema(
            (name, arrow_type_for(types.get(name)) if kind == library.null() else kind)
            for name, kind in known.items()
        )
        if self.tables or not (self.writer and self.writer.schema.equals(self.schema)):
            self._write_group()
        self._end_piece()
        if len(self.pieces) > 1:
            self._join_pieces()

    def _join_pieces(self) -> None:
        draft, *others = self.pieces
        draft.seek(0)
        shutil.copyfileobj(draft, first := self._temporary())
        self._empty_draft()
        self._start(draft, None)
        for piece in (first, *others):
            piece.flush()
            file = self.parquet.ParquetFile(piece)
            for number in range(file.num_row_groups):
                self.context.check_cancelled()
                if group := file.read_row_group(number):
                    self.writer.write_table(self._widened(group))
        self._end_piece()

    def close(self) -> None:
        for end in (self._wait, self._end_piece):
            with suppress(Exception):  # what went wrong has been reported
                end()
        with suppress(OSError):
            self.exits.close()


class _KeyFile(_Parquet):
    """One key's file, in the schema of all files. The `keys` that folders name are no columns.

    pandas refuses a field that is in both, so the metadata keeps their values and types.
    """

    def __init__(
        self, context: Context, path: str, mode: Mode, schema: Any, keys: dict[str, Any]
    ) -> None:
        library = arrow.library()
        self.shared = library.schema(one for one in schema if one.name not in keys)
        self.metadata: dict[bytes, bytes] = {}
        if keys:
            key_schema = library.schema(one for one in schema if one.name in keys)
            cells = in_schema(to_exact_arrow([keys]), key_schema)
            self.metadata = keys_metadata(cells, schema.names, folder_fields(path))
        super().__init__(context, path, mode)

    def _typed(self, items: Any, *, are_old: bool = False) -> Any:
        self.schema = self.shared
        return in_schema(to_exact_arrow(items), self.shared)

    def _final_schema(self) -> Any:
        return self.shared

    def _described(self) -> Any:
        schema = super()._described()
        return schema.with_metadata((schema.metadata or {}) | self.metadata)


def _spelling_of_blank(name: str) -> Node:
    """Make a key that tells the blank values of a field apart, which count as one in `by=`."""
    field = field_node(name)
    test = Node("function", "is_blank", (field,))
    spelling = Node("format", "r", (field,))
    source = f'f"{{{name}!r}}" if is_blank({name}) else ""'
    return Node("choice", None, (test, spelling, Node("constant", "")), source)


class _ParquetFiles(KeyFiles):
    """The files of `by=`. They share one schema, as readers take it from the first file."""

    def __init__(self, context: Context, template: str, mode: Mode, by: list[str]) -> None:
        optional("pyarrow.parquet", "arrow")
        super().__init__(partial(_Parquet, mode=mode))
        self.context = context
        self.mode = mode
        self.template = template
        self.by = by
        self.in_folders = folder_keys(template)
        self.growing = GrowingSchema()
        self.schema = self.growing.current

    def grouping(self, by: list[str]) -> list[Any]:
        """Keep apart None, empty text and white space, where only a folder holds the key."""
        in_folders = [name for name in by if name in self.in_folders]
        return [*by, *map(_spelling_of_blank, in_folders)]

    def name_of(self, value: Any, place: re.Match[str]) -> str:
        """Escape what readers take for a null, for a folder's field or for a name to leave out."""
        before = place.string[: place.start()]
        after = place.string[place.end() :]
        is_folder = os.sep in after
        if is_folder and before.endswith("=") and after.startswith(os.sep):
            if value is None:
                return NULL_FOLDER
            if is_blank(value):
                return re.sub(r"\s", percent_escaped, value)
            return re.sub(
                r"(?i)=|^n(?=ull$)|^_(?=_HIVE)", percent_escaped, super().name_of(value, place)
            )
        name = super().name_of(value, place)
        if not os.path.basename(before):
            name = re.sub("^_", percent_escaped, name)
        return re.sub("=", percent_escaped, name) if is_folder else name

    def check(self, context: Context, items: Any) -> None:
        _check_fields(items, self.growing.current)

    def add(self, items: Any, layout: Layout) -> None:
        self.growing.declare(layout.types)
        self.growing.add(items)

    def plan(self, paths: list[str], batches: Iterator[Any]) -> None:
        old = [path for path in paths if os.path.isfile(path) and os.path.getsize(path)]
        if self.mode != "append":
            old = []
        wanted = self._types_of_other_keys(paths)
        types = zip(self.growing.current.names, self.growing.current.types, strict=True)
        if old or any(wanted.get(name, kind) != kind for name, kind in types):
            self._start_from(old, wanted, batches)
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
            if not set(self.by) <= {*stored.current.names, *self.in_folders}:
                continue
            for one in stored.final():
                if one.type != arrow.library().null():
                    types.setdefault(one.name, one.type)
        return types

    def _check_types(self) -> None:
        """Refuse a type that differs from the other keys', as readers would cast it to theirs."""
        for one in self.schema:
            wanted = self.growing.wanted.get(one.name, one.type)
            if not agrees_with(one.type, wanted):
                pattern = key_pattern(self.template)
                raise DataError(
                    f"{one.name} needs the type {one.type}, and the other files of {pattern} have "
                    f"{wanted}, so other programs could misread them\n"
                    f"convert {one.name} to fit, or write old and new records to a new folder in "
                    f'one run: merge(read_parquet("{pattern}"), ...) reads both'
                )

    def _start_from(self, old: list[str], wanted: dict[str, Any], batches: Iterator[Any]) -> None:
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
        return _KeyFile(context, path, self.mode, self.schema, keys)


def _repeating(table: Any) -> Any:
    """Return the columns that are worth a dictionary, by their first cells."""
    if table is None or any(kind.num_fields for kind in table.schema.types):
        return True
    count, first = arrow.compute().count_distinct, table.slice(0, 8_192)
    is_plain = [str(kind) in ("string", "int64", "double") for kind in table.schema.types]
    pairs = zip(table.schema.names, is_plain, strict=True)
    return [
        name for name, plain in pairs if not plain or count(first[name]).as_py() < 0.9 * len(first)
    ]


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
