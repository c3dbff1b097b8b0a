"""Turning the rows that PostgreSQL sends into Python values."""

from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.types.string import TextLoader

from pipekit.core.errors import DataError, show
from pipekit.transport.databases.database import quoted
from pipekit.values.json_text import decode

# Python has no type for these that loses nothing, and that every sink can write.
_READ_AS_TEXT = ["interval", "inet", "cidr"] + [
    f"{bound}{many}range"
    for bound in ("int4", "int8", "num", "date", "ts", "tstz")
    for many in ("", "multi")
]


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
        return decode(str(data, self.encoding))


def set_loaders(link: psycopg.Connection[Any]) -> None:
    for name in _READ_AS_TEXT:
        link.adapters.register_loader(name, TextLoader)
    link.adapters.register_loader("timestamptz", _FixedOffsetLoader)
    link.adapters.register_loader("json", _JsonLoader)
    link.adapters.register_loader("jsonb", _JsonLoader)


def fetch(cursor: psycopg.RawServerCursor[Any]) -> list[Any]:
    """Return the next rows. If Python cannot represent a value, the error names its column."""
    try:
        return cursor.fetchmany(1_000)
    except psycopg.DataError as error:
        if error.sqlstate is None:
            _check_each_value(cursor)
        raise


def _check_each_value(cursor: psycopg.RawServerCursor[Any]) -> None:
    result = cursor.pgresult
    assert result is not None
    for place, column in enumerate(cursor.description or ()):
        loader = Transformer(cursor).get_loader(column.type_code, psycopg.pq.Format.TEXT)
        for data in filter(None, (result.get_value(row, place) for row in range(result.ntuples))):
            try:
                loader.load(data)
            except psycopg.DataError:
                raise DataError(
                    f"the column {show(column.name)} holds {show(str(data, 'utf-8'))}, "
                    "which Python has no value for\n"
                    f"read it as text: select {quoted(column.name)}::text"
                ) from None
