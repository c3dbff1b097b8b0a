"""Sending rows to PostgreSQL: by COPY where that means the same, or else one by one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from typing import Any

import psycopg

from pipekit.core.errors import Refused
from pipekit.transport.databases.database import Load, quoted_list
from pipekit.transport.databases.postgres_catalog import GUARDS, TAKES_COPY
from pipekit.transport.databases.postgres_text import copy_cells

# Bad data, a constraint, one key twice in a statement, the limit of an index, a trigger's veto.
_DATA_ERROR_STATES = ("22", "23", "21", "54", "P0001")


@contextmanager
def _as_refusals() -> Iterator[None]:
    """Turn errors caused by the data into `Refused`, and let all others through."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise Refused(str(error)) from None
    except psycopg.Error as error:
        is_from_driver = isinstance(error, psycopg.DataError)  # psycopg's own have no SQLSTATE
        if not (is_from_driver or (error.sqlstate or "").startswith(_DATA_ERROR_STATES)):
            raise
        facts = error.diag.message_primary or str(error), error.diag.message_detail
        raise Refused("\n".join(filter(None, facts))) from None


class Loader:
    """Sends rows over `link`. `execute` must call `end_copy` before it runs a statement."""

    def __init__(self, link: psycopg.Connection[Any], execute: Callable[..., list[Any]]) -> None:
        self.link, self.execute = link, execute
        self.copying = ExitStack()
        self.copy_target: str | None = None
        self.takes_copy: dict[str, tuple[bool, bool]] = {}

    def load(self, loads: list[Load]) -> None:
        with _as_refusals():
            pieces = [piece for load in loads for piece in self._without_repeats(load)]
            for by_copy, group in groupby(pieces, self._goes_by_copy):
                (self._copy_all if by_copy else self._insert_all)(group)

    def _without_repeats(self, load: Load) -> Iterable[Load]:
        """Split an upsert into loads with distinct keys, as a statement cannot change a row twice.

        Each update of a row slows the next in its transaction. So if only a type error could refuse
        a row, the server parses all rows, but applies only the first and last of each key.
        """
        if load.is_likely_new and self._goes_by_copy(load):
            return [load._replace(key=())]
        keys = _keys_of(load) if load.key and self._goes_by_copy(load) else []
        if len(set(keys)) == len(keys):
            return [load]
        [(is_unguarded, required)] = self.execute(GUARDS, [load.table])
        columns = zip(load.columns, load.values, strict=True)
        if not is_unguarded or any(None in cells for name, cells in columns if name in required):
            return _cut_at_repeats(load, keys)
        self._copy_to_temp(load)
        return _first_and_last(load, keys)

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
                self._copy_to_temp(load, load.insert("OVERRIDING SYSTEM VALUE TABLE pipekit_rows"))
            else:
                self._copy(load, f"{load.table} ({quoted_list(load.columns)})")

    def _copy_to_temp(self, load: Load, *statements: str) -> None:
        """Copy the rows into a temporary table, for some statements to use."""
        names = quoted_list(load.columns)
        self.execute(f"CREATE TEMP TABLE pipekit_rows AS SELECT {names} FROM {load.table} LIMIT 0")
        self._copy(load, "pipekit_rows")
        for statement in (*statements, "DROP TABLE pipekit_rows"):
            self.execute(statement)

    def _copy(self, load: Load, target: str) -> None:
        """Send rows by COPY, which stays open until another statement needs the connection."""
        if target != self.copy_target:
            self.end_copy()
            self.copy = self.copying.enter_context(
                self.link.cursor().copy(f"COPY {target} FROM STDIN")
            )
            self.copy_target = target
        columns = map(copy_cells, load.values)
        self.copy.write("\n".join(map("\t".join, zip(*columns, strict=True))) + "\n")

    def end_copy(self) -> None:
        self.copy_target = None
        with _as_refusals():
            self.copying.close()

    def drop_copy(self) -> None:
        self.copy_target = None
        with suppress(psycopg.Error):
            self.copying.__exit__(Refused, Refused("the run has gone back"), None)

    def _insert_all(self, loads: Iterable[Load]) -> None:
        work = list(loads)  # grouping them can run statements
        failure = None
        self.end_copy()
        # psycopg logs a warning if an error leaves its pipeline, so the error waits until the end.
        with (
            suppress(psycopg.errors.PipelineAborted),
            self.link.pipeline(),
            self.link.cursor() as cursor,
        ):
            try:
                for load in work:
                    places = ", ".join(f"${number + 1}" for number in range(len(load.columns)))
                    statement = load.insert(f"OVERRIDING SYSTEM VALUE VALUES ({places})")
                    for row in load.rows():
                        cursor.execute(statement, row)
            except psycopg.Error as error:
                failure = error
        if failure:
            raise failure


def _keys_of(load: Load) -> list[str]:
    columns = dict(zip(load.columns, load.values, strict=True))
    return list(map(repr, zip(*(columns[name] for name in load.key), strict=True)))


def _first_and_last(load: Load, keys: list[str]) -> list[Load]:
    """Return the first row of each key, which decides the order of new rows, and then the last."""
    numbered = list(enumerate(keys))
    first = {key: row for row, key in reversed(numbered)}
    last = {key: row for row, key in numbered}
    return [load.only(sorted(rows.values())) for rows in (first, last)]


def _cut_at_repeats(load: Load, keys: list[str]) -> Iterator[Load]:
    start, seen = 0, set[str]()
    for row, key in enumerate(keys):
        if key in seen:
            yield load.only(range(start, row))
            start, seen = row, set()
        seen.add(key)
    yield load.only(range(start, len(keys)))
