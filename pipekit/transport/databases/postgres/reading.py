"""Running a query on PostgreSQL, and turning the rows that it sends into Python values."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.types.string import TextLoader

from pipekit.core.errors import DataError, show
from pipekit.transport.databases.database import ROWS_PER_FETCH, Params, quoted
from pipekit.transport.databases.postgres.connection import (
    EXACT_OUTPUT,
    NULL_IN_ARRAYS,
    PORTABLE_INTERVALS,
    Connection,
    connect,
)
from pipekit.transport.databases.postgres.placeholders import numbered
from pipekit.values.json_text import decode_json

# Python has no type for these that loses nothing, and that every sink can write.
_RANGE_BOUNDS = ("int4", "int8", "num", "date", "ts", "tstz")
_READ_AS_TEXT = [
    "interval",
    "inet",
    "cidr",
    *(f"{bound}range" for bound in _RANGE_BOUNDS),
    *(f"{bound}multirange" for bound in _RANGE_BOUNDS),
]


def query(url: str, text: str, params: Params) -> Iterator[Any]:
    """Run a query read-only. Yield the names of the columns, and then lists of rows."""
    with closing(connect(url)) as connection:
        connection.read_only = True
        connection.execute(f"{EXACT_OUTPUT}; {NULL_IN_ARRAYS}")
        _register_loaders(connection)
        with psycopg.RawServerCursor(connection, "pipekit") as cursor:
            statement = numbered(text.strip().rstrip(";"), params)
            cursor.execute(statement.text, statement.values)
            # This comes only now, as it would change what the query's literals mean.
            connection.execute(PORTABLE_INTERVALS)
            yield [column.name for column in cursor.description or ()]
            while rows := _fetch(cursor):
                yield rows
        # A pooler would drop a server connection that is left in a transaction.
        connection.rollback()


class _FixedOffsetLoader(Loader):
    """Loads fixed offsets. In a named zone, Python compares by the clock, which repeats an hour."""

    def load(self, data: Buffer) -> datetime:
        try:
            return datetime.fromisoformat(str(data, "ascii"))
        except ValueError as error:
            raise psycopg.DataError(str(error)) from None


class _JsonLoader(Loader):
    """Loads JSON as files of it are read, from the encoding of the connection."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        assert self.connection
        self.encoding = self.connection.info.encoding

    def load(self, data: Buffer) -> Any:
        return decode_json(str(data, self.encoding))


def _register_loaders(connection: Connection) -> None:
    for name in _READ_AS_TEXT:
        connection.adapters.register_loader(name, TextLoader)
    connection.adapters.register_loader("timestamptz", _FixedOffsetLoader)
    connection.adapters.register_loader("json", _JsonLoader)
    connection.adapters.register_loader("jsonb", _JsonLoader)


def _fetch(cursor: psycopg.RawServerCursor[Any]) -> list[Any]:
    """Return the next rows. If Python cannot represent a value, the error names its column."""
    try:
        return cursor.fetchmany(ROWS_PER_FETCH)
    except psycopg.DataError as error:
        if error.sqlstate is None:  # it comes from a loader, and not from the server
            _check_each_value(cursor)
        raise


def _check_each_value(cursor: psycopg.RawServerCursor[Any]) -> None:
    """Load each value of the last fetch by itself, and raise an error for one that fails."""
    result = cursor.pgresult
    assert result is not None
    for position, column in enumerate(cursor.description or ()):
        loader = Transformer(cursor).get_loader(column.type_code, psycopg.pq.Format.TEXT)
        for row in range(result.ntuples):
            data = result.get_value(row, position)
            if not data:
                continue
            try:
                loader.load(data)
            except psycopg.DataError:
                raise DataError(
                    f"the column {show(column.name)} holds {show(str(data, 'utf-8'))}, "
                    "which Python has no value for\n"
                    f"read it as text: select {quoted(column.name)}::text"
                ) from None
