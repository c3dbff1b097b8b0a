"""A source and a sink for DuckDB. Rows travel in both directions as Arrow."""

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Annotated, Any

from pipekit import DataError, Layout, Part, Refused, Sink, stage
from pipekit.plugin import (
    Context,
    GrowingSchema,
    Mode,
    Needs,
    Output,
    Role,
    SinkPath,
    Transaction,
    in_schema,
    parts_from_arrow,
)

ROWS_PER_TABLE = 2**15


def _connect(path: str, *, read_only: bool = False) -> Any:
    import duckdb  # it is slow to import, and pipekit loads every plug-in to look for a name

    connection = duckdb.connect(path, read_only=read_only)
    connection.execute("set enable_progress_bar = false")  # it would print among the records
    return connection


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class _Database(Transaction):
    """A file that the run writes to. All sinks on it share this one transaction."""

    may_fail_to_commit = True

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_new = not os.path.exists(path)
        self.connection = _connect(path)
        self.connection.begin()

    def columns_of(self, table: str) -> dict[str, Any]:
        """Return the Arrow type of each column of a table, or nothing if there is no such table."""
        import duckdb

        with self.connection.cursor() as cursor:  # an error would end the run's own transaction
            try:
                rows = cursor.sql(f"from {_quoted(table)} limit 0").to_arrow_table()
            except duckdb.CatalogException:
                return {}
        return {column.name: column.type for column in rows.schema}

    def execute_with(self, rows: Any, statement: str) -> None:
        """Execute a statement that knows an Arrow table as `pipekit_rows`."""
        self.connection.register("pipekit_rows", rows)
        self.connection.execute(statement)

    def commit(self) -> None:
        self.connection.commit()
        self.is_new = False

    def close(self) -> None:
        self.connection.close()  # this rolls back what is not committed
        if self.is_new:
            with suppress(FileNotFoundError):
                os.remove(self.path)


def _open_databases(context: Context) -> dict[str, _Database]:
    """Return the files that the run writes to, by their real paths."""
    return context.shared(_Database, dict)


def _reading_connection(context: Context, path: str) -> Any:
    """Connect to read. A file that a sink has open cannot also be opened as read-only."""
    database = _open_databases(context).get(os.path.realpath(path))
    if not os.path.exists(path) or (database and database.is_new):
        raise DataError(f"there is no file {path}")
    if database is None:
        return _connect(path, read_only=True)
    connection = _connect(path)
    connection.execute("begin transaction read only")
    return connection


@stage(kind="source", takes_run=True, mutates=False, resumes=False, gives="tables", one_header=True)
def read_duckdb(
    context: Context,
    path: Annotated[str, Role.PATH],
    query: Annotated[str, Role.SQL],
    params: Annotated[dict[str, Any] | list[Any] | None, Role.SQL_PARAMS] = None,
) -> Iterator[Part]:
    """Stream the rows of a query, with their types. It cannot change the database.

    `params` is a dict for `$name`, or a list for `?`.
    """
    path = os.path.expanduser(path)
    context.declare(Needs(reads=[path]))

    def parts() -> Iterator[Part]:
        with closing(_reading_connection(context, path)) as connection:
            result = connection.sql(query, params=params)
            if result is None:
                raise DataError(
                    "the statement gives no rows\nwrite a query, such as select * from t"
                )
            with result.to_arrow_reader(ROWS_PER_TABLE) as reader:
                yield from parts_from_arrow(reader)

    return parts()


class _TableSink(Sink):
    """Keeps its batches in a temporary file, and inserts them when all types are known.

    A statement that fails would end DuckDB's transaction, so records are checked before any runs.
    """

    takes_tables = True
    batch_size = 2**13

    def __init__(self, database: _Database, table: str, mode: Mode) -> None:
        self.database = database
        self.table = table
        self.mode = mode
        self.columns = database.columns_of(table)
        self.schema = GrowingSchema(self.columns)
        self.announced: list[str] = []
        """The fields that the source announced, for a table that gets no record."""
        self.draft = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self.batches = 0

    def begin(self, layout: Layout) -> None:
        self.schema.declare(layout.types)
        self.announced = list(layout.fields or self.announced)

    def write(self, items: Sequence[Any]) -> None:
        self._check_fit(items)
        pickle.dump(self.schema.add(items), self.draft)
        self.batches += 1

    def _check_fit(self, items: Sequence[Any]) -> None:
        """Refuse what DuckDB would round, convert or rename silently."""
        trial = GrowingSchema(self.columns)
        names = trial.add(items).column_names
        all_names = {*names, *self.schema.current.names}
        if len({name.lower() for name in all_names}) < len(all_names):
            raise Refused("two fields have names that differ only in case\nrename one")
        if not self.columns:
            return
        for name in names:
            if name not in self.columns:
                raise Refused(f"{self.table} has no column {name}\ndrop the field, or add a column")
            if trial.final_type(name) != self.columns[name]:
                raise Refused(f"{name} does not fit its column, of {self.columns[name]}")

    def finish(self) -> None:
        table = _quoted(self.table)
        if self.columns and self.mode == "replace":
            self.database.connection.execute(f"delete from {table}")
        schema = self._final_schema()
        if not schema:
            return
        create = f"create table if not exists {table} as from pipekit_rows"
        self.database.execute_with(schema.empty_table(), create)
        self.draft.seek(0)
        for _ in range(self.batches):
            rows = in_schema(pickle.load(self.draft), schema)
            self.database.execute_with(rows, f"insert into {table} by name from pipekit_rows")

    def _final_schema(self) -> Any:
        """Return the Arrow schema of all batches. A column with no value is for text."""
        import pyarrow

        schema = self.schema.final()
        if not schema:
            schema = pyarrow.schema(dict.fromkeys(self.announced, "null"))
        return pyarrow.schema(
            column.with_type(pyarrow.string()) if column.type == pyarrow.null() else column
            for column in schema
        )

    def close(self) -> None:
        self.draft.close()


@stage(kind="sink", takes_run=True, mutates=False, takes_tables=True)
def write_duckdb(
    context: Context, path: SinkPath, table: Annotated[str, Role.TABLE], mode: Mode = "append"
) -> Sink:
    """Write records to a table, which is created if it is missing. It commits with the run.

    `mode="replace"` first deletes the table's rows. A record that does not fit the columns is
    refused, and one that breaks a constraint fails the run.
    """
    path = os.path.realpath(os.path.expanduser(path))
    databases = _open_databases(context)
    if path not in databases:
        databases[path] = context.join(_Database(path))
    sink = _TableSink(databases[path], table, mode)
    exists = bool(sink.columns)
    if mode == "replace":
        context.declare(Needs(replaces=True, exists=exists))
    else:
        context.declare(Needs(output=Output(f"{table} in {path}", exists, held_records=exists)))
    return sink
