"""`SQLite`, the connection through which a run writes to an SQLite file."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from pipekit.core.errors import DataError, Refused, show
from pipekit.transport.atomic import lock_beside
from pipekit.transport.databases.database import Column, Database, Load, Script, quoted
from pipekit.transport.databases.kinds import Kinds
from pipekit.transport.databases.sqlite import catalog
from pipekit.transport.databases.sqlite.collation import add_collation, with_collations
from pipekit.transport.databases.sqlite.connection import (
    connect_to_write,
    path_of,
    shut_out_readers,
)
from pipekit.transport.databases.sqlite.mixed_columns import MixGuard
from pipekit.transport.databases.sqlite.types import kinds_in, strict_type, type_for
from pipekit.transport.databases.sqlite.values import bound_values, for_column
from pipekit.values.cells import cell_text

_MOST_PARAMETERS = 512
_SMALL_TABLE_ROWS = 1_024


class SQLite(Database):
    """A connection to an SQLite file. Its transaction begins at the first write."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.path = path_of(url)
        self.identity = self.path
        self.is_new = not os.path.exists(self.path)
        """This run made the file, and has not committed to it."""
        self.has_peers = False
        self.lock_file: int | None = None
        self.old_violations = 0
        """How many rows broke a deferred foreign key before this transaction."""
        self.defers_all_keys = False
        """The user's SQL has set `defer_foreign_keys`."""
        self.connection = connect_to_write(self.path)
        self.connection.create_function("pipekit_text", 2, _as_text)
        self.comparison_errors = add_collation(self.connection)
        self.mix_guard = MixGuard(self.connection)

    # The connection

    def add_peer(self, other: Database) -> None:
        self.has_peers = True

    def is_at(self, url: str) -> bool:
        return url.startswith("sqlite:") and path_of(url) == self.path

    def is_blocked_by_reading(self, url: str) -> bool:
        return self.is_at(url)

    # Statements

    def placeholder(self, number: int) -> str:
        return "?"

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        if not statement.startswith("SELECT"):
            self._begin()
        return self.connection.execute(statement, params).fetchall()

    def run_script(self, script: Script) -> None:
        values = bound_values(script.params)
        statements = _statements(script.text)
        self._begin()
        if "defer_foreign_keys" in script.text.lower() and not self.defers_all_keys:
            self.defers_all_keys = True
            self.old_violations = self._count_violations()
        self.mix_guard.forget()
        self.connection.set_authorizer(_deny_transactions)
        try:
            for statement in statements:
                rewritten = with_collations(statement, script.params)
                self.connection.execute(rewritten, values).fetchall()
        except sqlite3.DatabaseError as error:
            message = str(error)
            if "authorized" in message:
                message += "\nit runs within the run's transaction, so leave out BEGIN and COMMIT"
            raise DataError(message) from None
        finally:
            self.connection.set_authorizer(None)
        if self.comparison_errors:
            raise self.comparison_errors.pop()

    # Names and tables

    def table_name(self, parts: Sequence[str]) -> str:
        if len(parts) > 1 and parts[0] == "main":
            parts = parts[1:]
        name = ".".join(parts)
        self.check_name(name)
        table = quoted(name)
        for known in self.destinations:
            if known.lower() == table.lower():
                return known
        return table

    def check_name(self, name: Any, others: Iterable[str] = ()) -> None:
        super().check_name(name)
        for other in others:
            # SQLite ignores the case of ASCII letters only, as `bytes.lower` does.
            if other.encode().lower() == name.encode().lower():
                raise Refused(f"{show(name)} and {show(other)} are one name to SQLite\nrename one")

    def describe(self, table: str) -> dict[str, Column] | None:
        return catalog.columns(self.connection, table) or None

    def cascades_from(self, table: str) -> list[str]:
        emptied = catalog.deleted_through_view(self.connection, table) or [table]
        changed = []
        for emptied_table in emptied:
            for key in catalog.foreign_keys_to(self.connection, emptied_table):
                if key.on_delete not in ("NO ACTION", "RESTRICT"):
                    changed.append(self.table_name([key.table]))
        emptied_names = set(map(str.lower, emptied))
        return [other for other in changed if other.lower() not in emptied_names]

    def add_column(self, table: str, name: str, type_name: str) -> None:
        super().add_column(table, name, self._type_in(table, type_name))

    # Types

    def type_for(self, kinds: Kinds) -> str:
        return type_for(kinds)

    def kinds_in(self, type_name: str) -> Kinds | None:
        return kinds_in(type_name)

    def _type_in(self, table: str, type_name: str) -> str:
        """Return the name that a type has in this table."""
        if catalog.is_strict(self.connection, table):
            return strict_type(type_name)
        return type_name

    def widen(self, table: str, types: dict[str, str], empty: set[str]) -> None:
        """Rebuild the table, with its indexes and triggers, as SQLite cannot change a type.

        The row id keeps its type, and so does every column of a table that others refer to. Such a
        column goes on refusing what it would round.
        """
        row_id = catalog.row_id_column(self.connection, table)
        types = {name: self._type_in(table, new) for name, new in types.items() if name != row_id}
        old_definition, *indexes_and_triggers = catalog.definitions(self.connection, table)
        definition = self._with_types(table, old_definition, types, empty)
        if definition == old_definition or catalog.foreign_keys_to(self.connection, table):
            return
        self._rebuild(table, definition, types)
        for statement in indexes_and_triggers:
            self.execute(statement)

    def _with_types(
        self, table: str, definition: str, types: dict[str, str], empty: set[str]
    ) -> str:
        """Return a table's CREATE statement, with the new types that are worth a rebuild."""
        columns = catalog.columns(self.connection, table)
        for name, new_type in types.items():
            old_type = columns[name].type
            if old_type:
                definition = _with_type_changed(definition, name, old_type, new_type)
            elif name in empty:
                # A column that has held only NULL works with no type, so it is worth no large
                # rebuild.
                if new_type and self._is_new_and_small(table):
                    definition = _with_type_added(definition, name, new_type)
            elif new_type == "TEXT":
                definition = _with_type_added(definition, name, new_type)
        return definition

    def _is_new_and_small(self, table: str) -> bool:
        destination = self.destinations.get(table)
        if destination is None or not destination.is_new:
            return False
        return not self.execute(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {_SMALL_TABLE_ROWS}")

    def _rebuild(self, table: str, definition: str, types: dict[str, str]) -> None:
        """Make a table anew by `definition`, with its rows in their order, and its highest id."""
        cells = []
        for name, column in catalog.columns(self.connection, table).items():
            if types.get(name) == "TEXT":
                cells.append(f"pipekit_text({quoted(name)}, {column.kind == 'bool'})")
            else:
                cells.append(quoted(name))
        has_row_ids = not re.search(r"(?i)without\s+rowid[^)]*$", definition)
        order = " ORDER BY rowid" if has_row_ids else ""

        self.execute(f"CREATE TEMP TABLE pipekit_copy AS SELECT * FROM {table}{order}")
        highest_ids = []
        if "AUTOINCREMENT" in definition.upper():
            highest_ids = catalog.autoincrement_rows(self.connection, table)
        self.execute(f"DROP TABLE {table}")
        self.execute(definition)
        for row in highest_ids:
            self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", row)
        self.execute(f"INSERT INTO {table} SELECT {', '.join(cells)} FROM pipekit_copy")
        self.execute("DROP TABLE pipekit_copy")

    # Loading

    def encode(
        self, name: str, column: Column, values: Sequence[Any], kinds: Kinds
    ) -> Sequence[Any]:
        return for_column(name, column, values, kinds)

    def load(self, loads: list[Load]) -> None:
        for load in loads:
            self.mix_guard.check(load)
            try:
                self._insert(load)
            except (sqlite3.IntegrityError, sqlite3.DataError, UnicodeEncodeError) as error:
                # ON CONFLICT ROLLBACK in the table's definition ends the whole transaction.
                if not self.connection.in_transaction:
                    raise DataError(str(error)) from None
                raise Refused(str(error)) from None
            except sqlite3.OperationalError as error:
                if "ON CONFLICT" in str(error):
                    raise load.no_unique_key() from None
                raise

    def _insert(self, load: Load) -> None:
        """Insert many rows with each statement, as running one costs more than storing a row."""
        width = len(load.columns)
        one_row = f"({', '.join('?' * width)})"
        rows = iter(load.rows())
        rows_at_once = _MOST_PARAMETERS // width if width else 0
        if 1 < rows_at_once <= load.row_count:
            left_over = load.row_count % rows_at_once
            cells = chain.from_iterable(islice(rows, load.row_count - left_over))
            # Zipping one iterator with itself cuts it into tuples, with no Python loop.
            groups = zip(*[cells] * (rows_at_once * width), strict=True)
            many_rows = ", ".join([one_row] * rows_at_once)
            self.connection.executemany(load.statement(f"VALUES {many_rows}"), groups)
        self.connection.executemany(load.statement(f"VALUES {one_row}"), rows)

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        for index in range(load.row_count):
            try:
                self.load([load.only([index])])
            except Refused as refusal:
                yield index, refusal

    # Locks

    def lock(self, key: str) -> bool:
        """Take the one lock of the whole file, whatever the key."""
        if self.lock_file is None:
            self.lock_file = lock_beside(self.path)
        return self.lock_file is not None

    def lock_table(self, table: str) -> None:
        self._begin()

    # The transaction

    def _begin(self) -> None:
        if not self.connection.in_transaction:
            self.connection.execute("BEGIN IMMEDIATE")
            self.old_violations = self._count_violations()

    def _count_violations(self) -> int:
        """Count the violations of deferred constraints, the only ones that can fail a commit."""
        in_definition = "%references%" if self.defers_all_keys else "%initially%deferred%"
        [(count,)] = self.connection.execute(
            "SELECT count(*) FROM (SELECT name FROM sqlite_master WHERE type = 'table' "
            "AND sql LIKE ?) m, pragma_foreign_key_check(m.name)",
            [in_definition],
        )
        return int(count)

    def prepare(self) -> None:
        if not self.connection.in_transaction:
            return
        if self._count_violations() > self.old_violations:
            raise DataError(
                "a deferred FOREIGN KEY constraint failed\n"
                "load the rows that it refers to in the same run"
            )
        # If something else may commit first, this commit must not fail on a lock.
        if self.has_peers or self.holds_state:
            shut_out_readers(self.connection)

    def commit(self) -> None:
        self.connection.commit()
        self.is_new = False

    def rollback(self) -> None:
        self.connection.rollback()

    def close(self) -> None:
        """Disconnect, and remove the file if this run made it and left it empty."""
        self.connection.close()
        with suppress(OSError):
            if self.is_new and os.path.getsize(self.path) == 0:
                os.unlink(self.path)
        if self.lock_file is not None:
            os.close(self.lock_file)


def _statements(script: str) -> list[str]:
    """Split a script at the semicolons that end a statement."""
    statements = [""]
    for piece in script.split(";"):
        statements[-1] += piece + ";"
        if sqlite3.complete_statement(statements[-1]):
            statements.append("")
    return statements


def _deny_transactions(action: int, *details: Any) -> int:
    """Answer as an authorizer that allows all but BEGIN, COMMIT and ROLLBACK."""
    if action == sqlite3.SQLITE_TRANSACTION:
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


def _with_type_changed(definition: str, name: str, old_type: str, new_type: str) -> str:
    """Change a column's type in a CREATE TABLE, however its name is quoted there."""
    in_quotes = re.escape(quoted(name))
    in_other_quotes_or_bare = f"[`[]?{re.escape(name)}[]`]?"
    column_start = rf"[(,]\s*(?:{in_quotes}|{in_other_quotes_or_bare})"
    pattern = rf"(?i)({column_start})\s+{re.escape(old_type)}(?!\w)"
    return re.sub(pattern, rf"\1 {new_type}".rstrip(), definition, count=1)


def _with_type_added(definition: str, name: str, new_type: str) -> str:
    """Give a type to a column that pipekit has written with none in a CREATE TABLE."""
    pattern = rf"(\(|, ){re.escape(quoted(name))}(?=[,)])"
    return re.sub(pattern, rf"\g<0> {new_type}", definition, count=1)


def _as_text(value: Any, is_bool: int) -> Any:
    """Serve as the SQL function `pipekit_text`. SQLite's own text for a float has 15 digits."""
    if not isinstance(value, int | float):
        return value
    return cell_text(bool(value) if is_bool else value)
