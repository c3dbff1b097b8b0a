"""`Postgres`, the connection through which a run writes to PostgreSQL."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import psycopg

from pipekit.core.errors import DataError, Refused, show
from pipekit.transport.databases.database import Column, Database, Load, Script, quoted
from pipekit.transport.databases.kinds import Kinds
from pipekit.transport.databases.postgres import catalog, types
from pipekit.transport.databases.postgres.connection import (
    EXACT_OUTPUT,
    NULL_IN_ARRAYS,
    PORTABLE_INTERVALS,
    connect,
)
from pipekit.transport.databases.postgres.deadlocks import DeadlockWatch
from pipekit.transport.databases.postgres.loader import Loader
from pipekit.transport.databases.postgres.placeholders import split_at_params
from pipekit.transport.databases.postgres.sequences import Sequences
from pipekit.transport.databases.postgres.values import MONEY_SAMPLE, as_texts, in_locale

_MOST_NAME_BYTES = 63
# The server takes a moment to notice that a run was killed, and to free its locks.
_LOCK_ATTEMPTS = 20
_SECONDS_BETWEEN_ATTEMPTS = 0.1
_NAME_WITH_SCHEMA = re.compile(r'(?P<schema>"(?:[^"]|"")*")\..*', re.DOTALL)


class _Identity(NamedTuple):
    """What two URLs must agree in to share a connection."""

    server_started: Any
    """It tells one server from another, whatever name its host is given."""
    database: str
    role: str
    search_path: str

    def is_same_database(self, other: "_Identity") -> bool:
        return self.server_started == other.server_started and self.database == other.database


class Postgres(Database):
    """A connection to PostgreSQL. It keeps nothing in the session, so it works through a pooler."""

    identity: _Identity

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.connection = connect(url)
        # Behind a pooler, the next transaction may be on another server connection.
        self.connection.prepare_threshold = None
        # What is read after a lock is taken must include all that its last holder committed.
        self.connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self.loader = Loader(self.connection, self.execute)
        self.sequences = Sequences(self.execute, self.notes)
        self.money_sample: str | None = None
        """How the server prints 0.1 as money, once that has been asked."""
        self.locks: set[str] = set()
        self.peers: list[Postgres] = []
        """The run's other connections to the same database."""
        self.watch: DeadlockWatch | None = None
        self.pid: int | None = None
        """The server process of this transaction. It is looked up only if there are peers."""
        [identity] = self.execute(catalog.IDENTITY)
        self.identity = _Identity(*identity)

    # The connection

    def add_peer(self, other: Database) -> None:
        if not isinstance(other, Postgres) or not self.identity.is_same_database(other.identity):
            return
        self.peers.append(other)
        if self.watch is None:
            self.watch = DeadlockWatch(self.connection, partial(connect, self.url), self._pids)
        self._look_up_pid()

    def _pids(self) -> list[int | None]:
        return [database.pid for database in (self, *self.peers)]

    def _look_up_pid(self) -> None:
        """Look up the server process, which behind a pooler may change with each transaction."""
        if self.watch and self.pid is None:
            self.loader.end_copy()
            [(self.pid,)] = self.connection.execute("SELECT pg_backend_pid()").fetchall()

    @contextmanager
    def _watching_for_deadlock(self) -> Iterator[None]:
        try:
            self._look_up_pid()
            yield
        except psycopg.errors.QueryCanceled:
            if self.watch is None or not self.watch.has_cancelled:
                raise
            raise DataError(
                "it waits for a lock that this same run holds, as another role or search_path\n"
                "give the sinks one URL, so that they share a transaction, or load in two runs"
            ) from None

    def is_at(self, url: str) -> bool:
        if url == self.url:
            return True
        if url.startswith("sqlite:"):
            return False
        with closing(Postgres(url)) as other:
            return self.identity.is_same_database(other.identity)

    def is_blocked_by_reading(self, url: str) -> bool:
        return self.runs_scripts and not url.startswith("sqlite:")

    # Statements

    def placeholder(self, number: int) -> str:
        return f"${number}"

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        with self._watching_for_deadlock():
            self.loader.end_copy()
            cursor = self.connection.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else []

    def run_script(self, script: Script) -> None:
        self.money_sample = None  # the script may set lc_monetary
        for text, values in split_at_params(script):
            if values:
                self.execute(text, values)
            else:
                self._run_statements(text)

    def _run_statements(self, text: str) -> None:
        """Run the user's statements within DO, where the server refuses COMMIT and ROLLBACK."""
        body = f"BEGIN EXECUTE {self._literal(text)}; END"
        try:
            self.execute(f"DO {self._literal(body)}")
        except psycopg.errors.FeatureNotSupported as error:
            raise DataError(
                f"{error.diag.message_primary}\n"
                "it runs within the run's transaction, so leave out BEGIN, COMMIT and SELECT INTO"
            ) from None

    def _literal(self, text: str) -> str:
        return psycopg.sql.quote(text, self.connection)

    def set_savepoint(self) -> None:
        self.execute(f"{NULL_IN_ARRAYS}; SAVEPOINT pipekit")

    def undo(self) -> None:
        self.loader.abandon_copy()
        super().undo()

    # Names and tables

    def table_name(self, parts: Sequence[str]) -> str:
        for part in parts:
            self.check_name(part)
        name = ".".join(map(quoted, parts))
        # A table that was created without quotes has its name in lower case.
        if self.describe(name) is None and self.describe(name.lower()) is not None:
            return name.lower()
        return name

    def check_name(self, name: Any, others: Iterable[str] = ()) -> None:
        super().check_name(name)
        if len(name.encode()) > _MOST_NAME_BYTES:
            raise Refused(
                f"PostgreSQL would cut the name {show(name, 100)} at {_MOST_NAME_BYTES} bytes\n"
                "rename it"
            )

    def describe(self, table: str) -> dict[str, Column] | None:
        rows = self.execute(catalog.COLUMNS, [table])
        if not rows:
            return None
        return {name: types.describe_column(*facts) for name, *facts in rows}

    def cascades_from(self, table: str) -> list[str]:
        # The plan of a DELETE shows the tables behind a view or a rule, and their children.
        [(plans,)] = self.execute(f"EXPLAIN (VERBOSE, FORMAT JSON) DELETE FROM {table}")
        named = [table]
        reached: list[str] = []
        for plan in plans:
            if isinstance(plan, dict) and plan["Plan"].get("Operation") == "Delete":
                deletion = plan["Plan"]
                named.append(_table_in_plan(deletion))
                reached += map(_table_in_plan, deletion.get("Target Tables", ()))
        return [name for (name,) in self.execute(catalog.CASCADES, [named, reached])]

    def create(self, table: str, types: dict[str, str], key: tuple[str, ...]) -> None:
        if found := _NAME_WITH_SCHEMA.fullmatch(table):
            [(schema_id,)] = self.execute("SELECT to_regnamespace($1)", [found["schema"]])
            if schema_id is None:
                self.execute(f"CREATE SCHEMA {found['schema']}")
        super().create(table, types, key)

    def create_temporary(self, table: str, query: str) -> None:
        self.execute(f"CREATE TEMP TABLE {table} ON COMMIT DROP AS {query}")

    # Types

    def type_for(self, kinds: Kinds) -> str:
        return types.type_for(kinds)

    def kinds_in(self, type_name: str) -> Kinds | None:
        return types.kinds_in(type_name)

    def wider_type(self, column: Column, values: Sequence[Any]) -> str | None:
        return types.wider_type(column, values)

    def widen(self, table: str, types: dict[str, str], empty: set[str]) -> None:
        changes = []
        for name, type_name in types.items():
            new_value = "NULL" if name in empty else _exact_cast(name, type_name)
            changes.append(f"ALTER {quoted(name)} TYPE {type_name} USING {new_value}")
        self.execute(f"{EXACT_OUTPUT}; {PORTABLE_INTERVALS}")
        self.execute(f"ALTER TABLE {table} {', '.join(changes)}")
        self.execute("SET LOCAL IntervalStyle TO DEFAULT")  # the user's own SQL may rely on it

    # Loading

    def encode(
        self, name: str, column: Column, values: Sequence[Any], kinds: Kinds
    ) -> Sequence[Any]:
        cells = as_texts(name, column, values, kinds)
        if column.type not in ("money", "money[]"):
            return cells
        if self.money_sample is None:
            [(self.money_sample,)] = self.execute(MONEY_SAMPLE)
        return in_locale(cells, self.money_sample)

    def load(self, loads: list[Load]) -> None:
        try:
            with self._watching_for_deadlock():
                for _, group in groupby(loads, _serial_columns):
                    alike = list(group)
                    self.sequences.before_load(alike[0])
                    self.loader.load(alike)
        except psycopg.errors.InvalidColumnReference:
            raise loads[0].no_unique_key() from None

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        self.sequences.before_load(load)
        try:
            yield from self.loader.try_rows(load)
        except psycopg.errors.InvalidColumnReference:
            raise load.no_unique_key() from None

    def advance_sequences(self) -> None:
        self.sequences.advance_all()

    # Locks

    def lock(self, key: str) -> bool:
        for _ in range(_LOCK_ATTEMPTS):
            # Looking first keeps this run from getting in at the instant of another's commit.
            is_free = key in self.locks or not self.execute(catalog.LOCK_HOLDERS, [key])
            if is_free:
                [(is_taken,)] = self.execute(self._lock_statement(key))
                if is_taken:
                    self.locks.add(key)
                    return True
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
        return False

    def _lock_statement(self, key: str) -> str:
        """Return SQL for a transaction lock. Behind a pooler, a session lock outlives the run."""
        return f"SELECT pg_try_advisory_xact_lock(hashtextextended({self._literal(key)}, 0))"

    def lock_table(self, table: str) -> None:
        if self.describe(table) is None:
            self.execute(catalog.LOCK_NAME, [table])
            # The server looks for changes to the catalog only when it takes a new lock on a table.
            self.execute("SAVEPOINT pipekit; SELECT FROM pg_am")
            self.undo()
        if self.execute(catalog.CAN_BE_LOCKED, [table]):
            self.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")

    # The transaction

    def prepare(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")
        self.advance_sequences()

    def commit(self) -> None:
        """Commit, and retake the locks in the same message, so they are free only an instant."""
        if self.locks:
            retake_locks = map(self._lock_statement, self.locks)
            self.execute("; ".join(["COMMIT AND CHAIN", *retake_locks]))
        else:
            self.connection.commit()
            self.pid = None

    def rollback(self) -> None:
        """Stop sending rows. It is `close` that ends the transaction."""
        self.loader.abandon_copy()

    def close(self) -> None:
        """Disconnect, which rolls back what was not committed."""
        if self.watch:
            self.watch.stop()
        with suppress(psycopg.Error), closing(self.connection):
            if self.connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                self.connection.rollback()  # so that the locks are free when the run returns


def _serial_columns(load: Load) -> list[str]:
    return [name for name, column in load.columns.items() if column.sequence]


def _table_in_plan(node: Mapping[str, Any]) -> str:
    return f"{quoted(node['Schema'])}.{quoted(node['Relation Name'])}"


def _exact_cast(column: str, type_name: str) -> str:
    """Return SQL that converts a column by way of JSON.

    A cast from double precision straight to numeric would round to 15 digits.
    """
    as_json = f"to_jsonb({quoted(column)})"
    if type_name == "jsonb":
        return as_json
    return f"({as_json} #>> '{{}}')::{type_name}"
