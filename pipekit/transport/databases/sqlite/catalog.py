"""What SQLite's catalog says of a table. Each function takes the table's quoted name."""

import re
import sqlite3
from typing import Any, NamedTuple

from pipekit.transport.databases.database import Column, quoted
from pipekit.transport.databases.sqlite.types import describe_column

_STRICT_OPTION = re.compile(
    r"""
    \) \s*                              # the end of the columns
    (without \s+ rowid \s* , \s*)?
    strict \b [^)]* $
    """,
    re.IGNORECASE | re.VERBOSE,
)


class ForeignKey(NamedTuple):
    table: str
    """The table that has the key. Its name is not quoted."""
    on_delete: str


def _ask(connection: sqlite3.Connection, query: str, table: str) -> list[Any]:
    """Run a query whose one parameter is the table's name, without its quotes."""
    name = table[1:-1].replace('""', '"')
    return connection.execute(query, [name]).fetchall()


def columns(connection: sqlite3.Connection, table: str) -> dict[str, Column]:
    """Return the columns of a table. One that is missing has none."""
    rows = _ask(connection, "SELECT name, type, dflt_value FROM pragma_table_info(?)", table)
    strict = is_strict(connection, table)
    return {
        name: describe_column(type_name, has_default=bool(default), is_strict=strict)
        for name, type_name, default in rows
    }


def is_strict(connection: sqlite3.Connection, table: str) -> bool:
    """Tell whether a table is STRICT."""
    query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    return any(_STRICT_OPTION.search(sql) for (sql,) in _ask(connection, query, table))


def definitions(connection: sqlite3.Connection, table: str) -> list[str]:
    """Return the statement that creates a table, and then those of its indexes and triggers."""
    query = (
        "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE "
        "AND sql NOT NULL ORDER BY type != 'table'"
    )
    return [sql for (sql,) in _ask(connection, query, table)]


def row_id_column(connection: sqlite3.Connection, table: str) -> str | None:
    """Return the INTEGER PRIMARY KEY, which numbers the rows by itself, if there is one."""
    key = _ask(connection, "SELECT name, type FROM pragma_table_info(?) WHERE pk", table)
    if len(key) != 1:
        return None
    [(name, type_name)] = key
    return str(name) if type_name.upper() == "INTEGER" else None


def autoincrement_rows(connection: sqlite3.Connection, table: str) -> list[Any]:
    """Return the table's rows of `sqlite_sequence`, which hold the highest id that it has had."""
    if not columns(connection, '"sqlite_sequence"'):
        return []
    query = "SELECT name, seq FROM sqlite_sequence WHERE name = ? COLLATE NOCASE"
    return _ask(connection, query, table)


def foreign_keys_to(connection: sqlite3.Connection, table: str) -> list[ForeignKey]:
    """Return the foreign keys that refer to a table."""
    query = (
        "SELECT m.name, k.on_delete FROM sqlite_master m, pragma_foreign_key_list(m.name) k "
        "WHERE m.type = 'table' AND k.\"table\" = ? COLLATE NOCASE"
    )
    return [ForeignKey(*row) for row in _ask(connection, query, table)]


def deleted_through_view(connection: sqlite3.Connection, table: str) -> list[str]:
    """Return the tables that the triggers of a view delete from, if this is a view."""
    query = "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE"
    if not _ask(connection, query, table):
        return []

    # As SQLite compiles a statement, it asks the authorizer about each thing that it would do.
    tables = []

    def note_deletion(action: int, name: Any, column: Any, schema: Any, trigger: Any) -> int:
        if action == sqlite3.SQLITE_DELETE and trigger:
            tables.append(quoted(name))
        return sqlite3.SQLITE_OK

    connection.set_authorizer(note_deletion)
    try:
        connection.execute(f"EXPLAIN DELETE FROM {table}").fetchall()
    finally:
        connection.set_authorizer(None)
    return tables
