"""PostgreSQL, through psycopg."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from typing import Any

import psycopg

from pipekit.core.errors import DataError, Refused, show
from pipekit.transport.databases import postgres_catalog as catalog
from pipekit.transport.databases import postgres_money as money
from pipekit.transport.databases.database import (
    NUMBER_KINDS,
    Column,
    Database,
    Kinds,
    Load,
    Params,
    Script,
    quoted,
)
from pipekit.transport.databases.evolution import wider_in_postgres
from pipekit.transport.databases.placeholders import numbered, split_at_params
from pipekit.transport.databases.postgres_deadlocks import DeadlockWatch
from pipekit.transport.databases.postgres_load import Loader
from pipekit.transport.databases.postgres_results import fetch, set_loaders
from pipekit.transport.databases.postgres_sequences import Sequences
from pipekit.transport.databases.postgres_text import texts
from pipekit.transport.databases.postgres_trial import try_rows

_TYPES = {
    "bool": "boolean", "int": "bigint", "float": "double precision", "decimal": "numeric",
    "text": "text", "bytes": "bytea", "date": "date", "interval": "interval", "uuid": "uuid",
    "datetime": "timestamp without time zone", "zoned datetime": "timestamp with time zone",
    "time": "time without time zone", "zoned time": "time with time zone", "json": "jsonb",
}  # fmt: skip
_TEXT_KINDS = {name: kind for kind, name in _TYPES.items() if kind not in ("text", "json")} | {
    "integer": "int", "smallint": "int", "real": "real", "money": "decimal",
    "daterange": "date", "tsrange": "datetime", "tstzrange": "zoned datetime",
    "int4range": "int", "int8range": "int", "numrange": "decimal",
    **dict.fromkeys(("interval", "uuid", "inet", "cidr", "macaddr"), "other"),
}  # fmt: skip
_NOT_FINITE = re.compile(r"(?i)nan|[+-]?inf(inity)?")
_FAR_DAY = r"(?i)[+-]?infinity|epoch|\d{{5,7}}-\d\d-\d\d{0}|\d{{4}}-\d\d-\d\d{0} BC"
_OWN_SPELLINGS = {
    **dict.fromkeys(("decimal", "float", "real"), _NOT_FINITE),
    "money": re.compile(r"-?\$(\d+(\.\d\d?)?|\d{1,3}(,\d{3})+\.\d\d)"),
    "date": re.compile(_FAR_DAY.format("")),
    "datetime": re.compile(_FAR_DAY.format(r"( [\d:.]+)?")),
    "zoned datetime": re.compile(_FAR_DAY.format(r"( [\d:.+-]+)?")),
    "time": re.compile(r"24:00(:00)?"),
    "zoned time": re.compile(r"24:00(:00)?([+-][\d:]+)?"),
}
# These are set for each transaction, as behind a pooler the session is not ours.
# A server can be set to print times in a way that psycopg cannot read, and floats rounded.
_EXACT_OUTPUT = (
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex"
)
# Every server reads an interval that is printed in this style as the same interval.
_PORTABLE_INTERVALS = "SET LOCAL IntervalStyle = postgres"
# Without it, NULL in an array is read as a word.
_NULL_IN_ARRAYS = "SET LOCAL array_nulls = on"


def _connect(url: str) -> psycopg.Connection[Any]:
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # its message would repeat the password
        raise DataError(
            "the PostgreSQL URL is not valid\nin a password, write % as %25 and @ as %40"
        ) from None
    defaults: Any = {
        "connect_timeout": 20,
        "application_name": "pipekit",
        "client_encoding": "utf8",
    }
    return psycopg.connect(**defaults | given, cursor_factory=psycopg.RawCursor)


def query(url: str, text: str, params: Params) -> Iterator[Any]:
    """Yield the names of the columns, and then lists of rows."""
    with closing(_connect(url)) as link:
        link.read_only = True
        link.execute(f"{_EXACT_OUTPUT}; {_NULL_IN_ARRAYS}")
        set_loaders(link)
        with psycopg.RawServerCursor(link, "pipekit") as cursor:
            cursor.execute(*numbered(text.strip().rstrip(";"), params))
            link.execute(_PORTABLE_INTERVALS)  # only now, as it would change the query's literals
            yield [column.name for column in cursor.description or ()]
            yield from iter(lambda: fetch(cursor), [])
        link.rollback()  # a pooler would drop a server connection that is left in a transaction


def _column(type_name: str, has_default: bool, is_identity: bool, sequence: str | None) -> Column:
    """Describe a column. An array has the kind of its members, and a range that of its bounds."""
    type_name = type_name.replace('"', "")  # quote_all_identifiers makes it "date"
    bare = re.sub(r"\(.*\)|\[\]|multi(?=range)", "", type_name)
    kind, is_ours = _TEXT_KINDS.get(bare, ""), type_name in _TYPES.values()
    spellings = _OWN_SPELLINGS.get("money" if bare == "money" else kind)
    return Column(type_name, has_default, kind, spellings, is_ours, is_identity, sequence)


def _serials_in(load: Load) -> list[str]:
    return [name for name, column in load.columns.items() if column.sequence]


class Postgres(Database):
    placeholder = staticmethod("${}".format)

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url, self.link = url, _connect(url)
        # Behind a pooler, the next transaction may be on another server connection.
        self.link.prepare_threshold = None
        # What is read after a lock is taken must include all that its last holder committed.
        self.link.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self.loader = Loader(self.link, self.execute)
        self.sequences = Sequences(self.execute, self.notes)
        self.money_sample: str | None = None
        self.locks: set[str] = set()
        self.peers: list[Postgres] = []
        self.pid: int | None = None
        self.watch: DeadlockWatch | None = None
        [self.identity] = self.execute(
            "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database(), "
            "current_user, current_setting('search_path')"
        )

    def add_peer(self, other: Database) -> None:
        if isinstance(other, Postgres) and other.identity[:2] == self.identity[:2]:
            self.peers.append(other)
            self.watch = self.watch or DeadlockWatch(
                self.link, lambda: _connect(self.url), lambda: [p.pid for p in (self, *self.peers)]
            )
            self._note_pid()

    def _note_pid(self) -> None:
        """Look up the server process, which behind a pooler may change with each transaction."""
        if self.watch and self.pid is None:
            self.loader.end_copy()
            [(self.pid,)] = self.link.execute("SELECT pg_backend_pid()").fetchall()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            self._note_pid()
            yield
        except psycopg.errors.QueryCanceled:
            if not (self.watch and self.watch.has_cancelled):
                raise
            raise DataError(
                "it waits for a lock that this same run holds, as another role or search_path\n"
                "give the sinks one URL, so that they share a transaction, or load in two runs"
            ) from None

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        with self._watched():
            self.loader.end_copy()
            cursor = self.link.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else []

    def run_script(self, script: Script) -> None:
        self.money_sample = None  # the script may set lc_monetary
        for text, values in split_at_params(script):
            if values:
                self.execute(text, values)
            else:
                self._run_statements(text)

    def _run_statements(self, script: str) -> None:
        # Within DO, the server itself refuses COMMIT and ROLLBACK.
        body = f"BEGIN EXECUTE {psycopg.sql.quote(script, self.link)}; END"
        try:
            self.execute(f"DO {psycopg.sql.quote(body, self.link)}")
        except psycopg.errors.FeatureNotSupported as error:
            hint = (
                "it runs within the run's transaction, so leave out BEGIN, COMMIT and SELECT INTO"
            )
            raise DataError(f"{error.diag.message_primary}\n{hint}") from None

    def table_name(self, parts: Sequence[str]) -> str:
        for part in parts:
            self.check_name(part)
        name = ".".join(map(quoted, parts))
        is_folded = self.describe(name) is None and self.describe(name.lower()) is not None
        return name.lower() if is_folded else name

    def describe(self, table: str) -> dict[str, Column] | None:
        rows = self.execute(catalog.COLUMNS, [table])
        return {name: _column(*facts) for name, *facts in rows} or None

    def check_name(self, name: Any, others: Iterable[str] = ()) -> None:
        super().check_name(name)
        if len(name.encode()) > 63:
            raise Refused(f"PostgreSQL would cut the name {show(name, 100)} at 63 bytes\nrename it")

    def type_for(self, kinds: Kinds) -> str:
        if len(kinds) == 1:
            return _TYPES[min(kinds)]
        if kinds and kinds <= NUMBER_KINDS:
            return "numeric"
        if kinds == {"date", "datetime"}:
            return _TYPES["datetime"]
        return "jsonb" if "json" in kinds else "text"

    def kinds_in(self, type_name: str) -> Kinds | None:
        from_json = "bool", "int", "float", "decimal", "text", "date", "zoned datetime", "json"
        return frozenset(kind for kind in from_json if _TYPES[kind] == type_name) or None

    def create(self, table: str, types: dict[str, str], key: tuple[str, ...]) -> None:
        schema = re.fullmatch(r'("(?:[^"]|"")*")\..*', table, re.DOTALL)
        if schema and self.execute("SELECT to_regnamespace($1)", [schema[1]]) == [(None,)]:
            self.execute(f"CREATE SCHEMA {schema[1]}")
        super().create(table, types, key)

    def create_temporary(self, table: str, query: str) -> None:
        self.execute(f"CREATE TEMP TABLE {table} ON COMMIT DROP AS {query}")

    def wider_type(self, column: Column, values: Sequence[Any]) -> str | None:
        return wider_in_postgres(column, values)

    def widen(self, table: str, types: dict[str, str], empty: set[str]) -> None:
        def using(name: str, kind: str) -> str:
            if name in empty:
                return "NULL"
            # A cast from double precision straight to numeric would round to 15 digits.
            as_json = f"to_jsonb({quoted(name)})"
            return as_json if kind == "jsonb" else f"({as_json} #>> '{{}}')::{kind}"

        changes = [
            f"ALTER {quoted(name)} TYPE {kind} USING {using(name, kind)}"
            for name, kind in types.items()
        ]
        self.execute(f"{_EXACT_OUTPUT}; {_PORTABLE_INTERVALS}")
        self.execute(f"ALTER TABLE {table} {', '.join(changes)}")
        self.execute("SET LOCAL IntervalStyle TO DEFAULT")  # the user's own SQL may rely on it

    def encode(
        self, name: str, column: Column, values: Sequence[Any], kinds: Kinds
    ) -> Sequence[Any]:
        cells = texts(name, column, values, kinds)
        if column.type not in ("money", "money[]"):
            return cells
        if self.money_sample is None:
            [(self.money_sample,)] = self.execute(money.SAMPLE_QUERY)
        return money.in_locale(cells, self.money_sample)

    def set_savepoint(self) -> None:
        self.execute(f"{_NULL_IN_ARRAYS}; SAVEPOINT pipekit")

    def load(self, loads: list[Load]) -> None:
        try:
            with self._watched():
                for _, group in groupby(loads, _serials_in):
                    alike = list(group)
                    self.sequences.before_load(alike[0])
                    self.loader.load(alike)
        except psycopg.errors.InvalidColumnReference:
            raise loads[0].no_unique_key() from None

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        self.sequences.before_load(load)
        try:
            yield from try_rows(self, load)
        except psycopg.errors.InvalidColumnReference:
            raise load.no_unique_key() from None

    def advance_sequences(self) -> None:
        self.sequences.advance_all()

    def undo(self) -> None:
        self.loader.drop_copy()
        super().undo()

    def rollback(self) -> None:
        self.loader.drop_copy()

    def is_at(self, url: str) -> bool:
        if url == self.url or url.startswith("sqlite:"):
            return url == self.url
        with closing(Postgres(url)) as other:
            return bool(other.identity[:2] == self.identity[:2])

    def is_blocked_by_reading(self, url: str) -> bool:
        return self.runs_scripts and not url.startswith("sqlite:")

    def cascades_from(self, table: str) -> list[str]:
        [(plans,)] = self.execute(f"EXPLAIN (VERBOSE, FORMAT JSON) DELETE FROM {table}")
        deletes = [
            part["Plan"]
            for part in plans
            if isinstance(part, dict) and part["Plan"].get("Operation") == "Delete"
        ]
        named, reached = (
            [f"{quoted(node['Schema'])}.{quoted(node['Relation Name'])}" for node in nodes]
            for nodes in (deletes, [n for plan in deletes for n in plan.get("Target Tables", ())])
        )
        return [name for (name,) in self.execute(catalog.CASCADES, [[table, *named], reached])]

    def lock(self, key: str) -> bool:
        for _ in range(20):  # the server takes a moment to notice that a run was killed
            # Looking first keeps this run from getting in at the instant of another's commit.
            is_free = key in self.locks or not self.execute(catalog.LOCK_HOLDERS, [key])
            if is_free and self.execute(self._try_lock(key)) == [(True,)]:
                self.locks.add(key)
                return True
            time.sleep(0.1)
        return False

    def _try_lock(self, key: str) -> str:
        """Return SQL for a transaction lock. Behind a pooler, a session lock outlives the run."""
        literal = psycopg.sql.quote(key, self.link)
        return f"SELECT pg_try_advisory_xact_lock(hashtextextended({literal}, 0))"

    def lock_table(self, table: str) -> None:
        if self.describe(table) is None:
            self.execute(catalog.LOCK_NAME, [table])
            # The server looks for changes to the catalog only when it takes a new lock on a table.
            self.execute("SAVEPOINT pipekit; SELECT FROM pg_am")
            self.undo()
        if self.execute(catalog.CAN_BE_LOCKED, [table]):
            self.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")

    def prepare(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")
        self.advance_sequences()

    def commit(self) -> None:
        """Commit, and retake the locks in the same message, so they are free only an instant."""
        if self.locks:
            self.execute("; ".join(["COMMIT AND CHAIN", *map(self._try_lock, self.locks)]))
        else:
            self.link.commit()
            self.pid = None

    def close(self) -> None:
        """Disconnect, which rolls back what was not committed."""
        if self.watch:
            self.watch.ended.set()
        with suppress(psycopg.Error), closing(self.link):
            if self.link.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                self.link.rollback()  # so that the locks are free when the run returns
