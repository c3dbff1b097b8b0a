"""Writing Parquet files. One whose schema has to grow is written again at the end."""

import shutil
import tempfile
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from pipekit.decorator import stage
from pipekit.definition import Path
from pipekit.errors import DataError, Refused
from pipekit.extras import optional
from pipekit.io.files.input import Input
from pipekit.io.files.output import BinarySink, Mode, check_by, file_sink
from pipekit.io.files.parquet_reader import parts_of
from pipekit.io.files.threads import threads_of
from pipekit.protocols import Sink
from pipekit.records import arrow
from pipekit.records.arrow_types import arrow_table, common_schema, declared, in_schema
from pipekit.records.fields import Texts
from pipekit.runtime.context import Context

GROUP_ROWS = 2**17
GROUP_BYTES = 24 * 2**20
_RESTATING = b"ARROW:", b"_PL", b"pandas", b"org.apache.spark.", b"parquet.avro.", b"avro."


class _Parquet(BinarySink):
    """`pieces` are whole files, one for each schema so far. The first is the draft."""

    takes_tables = True
    batch_size = 8_192

    def __init__(self, context: Context, path: str, mode: Mode) -> None:
        self.parquet = optional("pyarrow.parquet", "arrow")
        super().__init__(context, path, mode, "parquet")
        self.schema, self.tables, self.exits = arrow.library().schema([]), list[Any](), ExitStack()
        self.rows = self.nbytes = 0
        self.pieces: list[Any] = []
        self.writer: Any = None
        self.writing: Future[None] | None = None
        self.old_names: list[str] = []
        self.old_schema = self.schema
        if self.appends:
            self._empty_draft()
            old = Input(self.path, "utf-8", None, context.check_cancelled)
            for part in parts_of(old, with_folders=False):
                self.old_names = list(part.layout.fields or ())
                if part.items:
                    self.write(part.items)
            self.old_schema = self.parquet.read_schema(self.path)
            if b"geo" in (self.old_schema.metadata or {}):
                raise DataError(
                    f"{path} is GeoParquet, whose metadata would not hold for more rows\n"
                    "write to another file"
                )

    def _empty_draft(self) -> None:
        self.atomic.file.seek(0)
        self.atomic.file.truncate()

    def write(self, items: Any) -> None:
        table = arrow_table(items)
        schema = common_schema(self.schema, table.schema)
        self.tables.append(in_schema(table, schema))
        self.schema, self.rows, self.nbytes = (
            schema,
            self.rows + len(table),
            self.nbytes + table.nbytes,
        )
        if self.rows >= GROUP_ROWS or self.nbytes >= GROUP_BYTES:
            self._write_group()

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
                _described(self.schema, self.old_schema),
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

    def finish(self) -> None:
        library, types = arrow.library(), self.layout.types or {}
        known = dict(zip(self.schema.names, self.schema.types, strict=True))
        names = self.old_names if known else [*self.old_names, *map(str, self.layout.fields or ())]
        known = dict.fromkeys(names, library.null()) | known
        self.schema = library.schema(
            (name, declared(types.get(name)) if kind == library.null() else kind)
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


def _described(schema: Any, old: Any) -> Any:
    """Give a schema the metadata of an old one, but for what restates its columns and types."""

    def kept(metadata: dict[bytes, bytes] | None) -> dict[bytes, bytes] | None:
        pairs = (metadata or {}).items()
        return {key: value for key, value in pairs if not key.startswith(_RESTATING)} or None

    own = {one.name: kept(one.metadata) for one in old}
    fields = (one.with_metadata(own[one.name]) if own.get(one.name) else one for one in schema)
    return arrow.library().schema(fields, kept(old.metadata))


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


@stage(kind="sink", takes_run=True, check=check_by)
def write_parquet(
    context: Context, path: Path, *, mode: Mode = "replace", by: Texts = None
) -> Sink:
    """Write records as Parquet, with the narrowest types that hold every value.

    >>> _ = write_parquet("stock.parquet").run([{"n": 1}, {"n": 2.5, "late": "yes"}])
    >>> list(read_parquet("stock.parquet").stream())
    [{'n': 1.0, 'late': None}, {'n': 2.5, 'late': 'yes'}]
    """
    return file_sink(context, path, mode, by, partial(_Parquet, mode=mode), is_text=False)
