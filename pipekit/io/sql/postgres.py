"""PostgreSQL, through psycopg. Rows go in by COPY."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import groupby
from typing import Any

import psycopg
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

from pipekit.io.json_text import decode
from pipekit.io.sql.database import NUMBER_KINDS, Column, Database, Kinds, Load, Params, quoted
from pipekit.io.sql.placeholders import numbered
from pipekit.io.sql.postgres_catalog import COLUMNS, GUARDS, TAKES_COPY
from pipekit.io.sql.postgres_text import copy_cells, texts
from pipekit.io.sql.repeats import cut_at_repeats, first_and_last, keys_of
from pipekit.model.errors import DataError, Refused, show

_TYPES = {
    "bool": "boolean", "int": "bigint", "float": "double precision", "decimal": "numeric",
    "text": "text", "bytes": "bytea", "date": "date", "interval": "interval", "uuid": "uuid",
    "datetime": "timestamp without time zone", "zoned datetime": "timestamp with time zone",
    "time": "time without time zone", "zoned time": "time with time zone", "json": "jsonb",
}  # fmt: skip
# Python has no type for these that loses nothing, and that every sink can write.
_READ_AS_TEXT = ["interval", "inet", "cidr"] + [
    f"{bound}{many}range"
    for bound in ("int4", "int8", "num", "date", "ts", "tstz")
    for many in ("", "multi")
]
# A server can be set to print times in a way that psycopg cannot read, and floats rounded.
_EXACT_OUTPUT = "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3"
# Bad data, a constraint, one key twice in a statement, the limit of an index, a trigger's veto.
_FAULTS_OF_DATA = ("22", "23", "21", "54", "P0001")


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
    """The names of the columns, and then lists of rows."""
    with closing(_connect(url)) as link:
        link.read_only = True
        link.execute(_EXACT_OUTPUT)
        for name in _READ_AS_TEXT:
            link.adapters.register_loader(name, TextLoader)
        set_json_loads(lambda data: decode(data if isinstance(data, str) else data.decode()), link)
        with psycopg.RawServerCursor(link, "pipekit") as cursor:
            cursor.execute(*numbered(text.strip().rstrip(";"), params))
            yield [column.name for column in cursor.description or ()]
            yield from iter(lambda: cursor.fetchmany(1_000), [])


@contextmanager
def _as_refusals() -> Iterator[None]:
    """Tell a fault of the data from one of the connection, the table or the server."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise Refused(str(error)) from None
    except psycopg.Error as error:
        is_ours = isinstance(error, psycopg.DataError)  # psycopg's own have no SQLSTATE
        if not (is_ours or (error.sqlstate or "").startswith(_FAULTS_OF_DATA)):
            raise
        facts = error.diag.message_primary or str(error), error.diag.message_detail
        raise Refused("\n".join(filter(None, facts))) from None


class Postgres(Database):
    placeholder = staticmethod("${}".format)

    def __init__(self, url: str) -> None:
        super().__init__()
        self.link = _connect(url)
        self.copying = ExitStack()
        self.copy_target: str | None = None
        self.takes_copy: dict[str, tuple[bool, bool]] = {}
        [self.identity] = self.execute(
            "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database(), "
            "current_user, current_setting('search_path')"
        )

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        self._end_copy()
        cursor = self.link.execute(statement, params or None, prepare=False)
        return cursor.fetchall() if cursor.description else []

    def run_script(self, script: str) -> None:
        # Within DO, the server itself refuses COMMIT and ROLLBACK.
        body = f"BEGIN EXECUTE {psycopg.sql.quote(script, self.link)}; END"
        try:
            self.execute(f"DO {psycopg.sql.quote(body, self.link)}")
        except psycopg.errors.FeatureNotSupported as error:
            mend = (
                "it runs within the run's transaction, so leave out BEGIN, COMMIT and SELECT INTO"
            )
            raise DataError(f"{error.diag.message_primary}\n{mend}") from None

    def table_name(self, parts: Sequence[str]) -> str:
        for part in parts:
            self.check_name(part)
        name = ".".join(map(quoted, parts))
        is_folded = self.describe(name) is None and self.describe(name.lower()) is not None
        return name.lower() if is_folded else name

    def describe(self, table: str) -> dict[str, Column] | None:
        rows = self.execute(COLUMNS, [table])
        return {name: Column(kind, has_default) for name, kind, has_default in rows} or None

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
        self.execute(f"{_EXACT_OUTPUT}; ALTER TABLE {table} {', '.join(changes)}")

    def load(self, loads: list[Load]) -> None:
        try:
            with _as_refusals():
                pieces = [piece for load in loads for piece in self._without_repeats(load)]
                for by_copy, group in groupby(pieces, self._goes_by_copy):
                    (self._copy_all if by_copy else self._insert_all)(group)
        except psycopg.errors.InvalidColumnReference:
            raise loads[0].no_unique_key() from None

    def _without_repeats(self, load: Load) -> Iterable[Load]:
        """Each change of a row slows the next within a transaction. So where only their types
        could make the server refuse the middle rows of a key, it reads those and keeps none."""
        keys = keys_of(load) if load.key and self._goes_by_copy(load) else []
        if len(set(keys)) == len(keys):
            return [load]
        [(is_unguarded, required)] = self.execute(GUARDS, [load.table])
        columns = zip(load.columns, load.values, strict=True)
        if not is_unguarded or any(None in cells for name, cells in columns if name in required):
            return cut_at_repeats(load, keys)
        self._copy_aside(load)
        return first_and_last(load, keys)

    def _goes_by_copy(self, load: Load) -> bool:
        if not load.values or len(load.values[0]) < 20:
            return False
        if load.table not in self.takes_copy:
            [self.takes_copy[load.table]] = self.execute(TAKES_COPY, [load.table])
        is_plain, has_temp = self.takes_copy[load.table]
        return is_plain and (has_temp or not load.key)

    def _copy_all(self, loads: Iterable[Load]) -> None:
        for load in loads:
            if load.key:
                self._copy_aside(load, load.insert("OVERRIDING SYSTEM VALUE TABLE pipekit_rows"))
            else:
                self._copy(load, f"{load.table} ({', '.join(map(quoted, load.columns))})")

    def _copy_aside(self, load: Load, *statements: str) -> None:
        """Copy the rows into a temporary table, for some statements to use."""
        names = ", ".join(map(quoted, load.columns))
        self.execute(f"CREATE TEMP TABLE pipekit_rows AS SELECT {names} FROM {load.table} LIMIT 0")
        self._copy(load, "pipekit_rows")
        for statement in (*statements, "DROP TABLE pipekit_rows"):
            self.execute(statement)

    def _copy(self, load: Load, target: str) -> None:
        """The COPY stays open for more rows, until another statement needs the connection."""
        if target != self.copy_target:
            self._end_copy()
            self.copy = self.copying.enter_context(
                self.link.cursor().copy(f"COPY {target} FROM STDIN")
            )
            self.copy_target = target
        columns = map(copy_cells, _texts(load))
        self.copy.write("\n".join(map("\t".join, zip(*columns, strict=True))) + "\n")

    def _end_copy(self) -> None:
        self.copy_target = None
        with _as_refusals():
            self.copying.close()

    def _drop_copy(self) -> None:
        self.copy_target = None
        with suppress(psycopg.Error):
            self.copying.__exit__(Refused, Refused("the run has gone back"), None)

    def undo(self) -> None:
        self._drop_copy()
        super().undo()

    def rollback(self) -> None:
        self._drop_copy()

    def _insert_all(self, loads: Iterable[Load]) -> None:
        work = [(load, list(zip(*_texts(load), strict=True)) or [()]) for load in loads]
        failure = None
        self._end_copy()
        # psycopg logs a warning if an error leaves its pipeline, so the error waits until the end.
        with (
            suppress(psycopg.errors.PipelineAborted),
            self.link.pipeline(),
            self.link.cursor() as cursor,
        ):
            try:
                for load, rows in work:
                    places = ", ".join(f"${number + 1}" for number in range(len(load.columns)))
                    statement = load.insert(f"OVERRIDING SYSTEM VALUE VALUES ({places})")
                    for row in rows:
                        cursor.execute(statement, row)
            except psycopg.Error as error:
                failure = error
        if failure:
            raise failure

    def is_blocked_by_reading(self, url: str) -> bool:
        return self.runs_scripts and not url.startswith("sqlite:")

    def cascades_from(self, table: str) -> list[str]:
        rows = self.execute(
            "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = to_regclass($1) "
            "AND conrelid != confrelid AND confdeltype IN ('c', 'n', 'd')",
            [table],
        )
        return [name for (name,) in rows]

    def lock(self, key: str) -> bool:
        for _ in range(20):  # the server takes a moment to notice that a run was killed
            [(got,)] = self.execute("SELECT pg_try_advisory_lock(hashtextextended($1, 0))", [key])
            if got:
                return True
            time.sleep(0.1)
        return False

    def prepare(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def commit(self) -> None:
        self.link.commit()

    def close(self) -> None:
        """The server rolls back what was not committed."""
        with suppress(psycopg.Error):
            self.link.close()


def _texts(load: Load) -> Iterator[Sequence[str | None]]:
    for (name, column), values, kinds in zip(
        load.columns.items(), load.values, load.kinds, strict=True
    ):
        yield texts(name, column.type, values, kinds)
