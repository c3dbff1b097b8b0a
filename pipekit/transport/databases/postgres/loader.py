"""Sending rows to PostgreSQL: by COPY where that means the same, or else one by one."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from typing import Any, NamedTuple

import psycopg

from pipekit.core.errors import Refused
from pipekit.transport.databases.database import Load, quoted, quoted_list
from pipekit.transport.databases.postgres import catalog
from pipekit.transport.databases.postgres.connection import Connection

_FEWEST_ROWS_TO_COPY = 20
_COPY_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")
_NO_NUL = "PostgreSQL cannot store the NUL character in text\nremove it first"

# The starts of the SQLSTATE codes that a row can cause. `_TRIAL_LOOP` has the same by name.
_DATA_ERROR_STATES = (
    "21",  # one key twice in a statement
    "22",  # bad data
    "23",  # a constraint
    "54",  # the limit of an index
    "P0001",  # a trigger's veto
)

# A DO block has no parameters and no result, so both go through a setting of the transaction.
# Assigning text to a field of the table's row type reads it as an INSERT would.
_TRIAL_LOOP = """
#variable_conflict use_column
DECLARE
    pipekit_row {table}%ROWTYPE;
    pipekit_cells jsonb;
    pipekit_detail text;
    pipekit_refusals jsonb[] := ARRAY[]::jsonb[];
BEGIN
    FOR pipekit_cells IN SELECT jsonb_array_elements(current_setting('pipekit.rows')::jsonb) LOOP
        BEGIN
            {assignments}
            {insert};
        EXCEPTION WHEN data_exception OR integrity_constraint_violation
            OR cardinality_violation OR program_limit_exceeded OR raise_exception THEN
            GET STACKED DIAGNOSTICS pipekit_detail = PG_EXCEPTION_DETAIL;
            pipekit_refusals := array_append(
                pipekit_refusals, jsonb_build_array(pipekit_cells -> 0, SQLERRM, pipekit_detail)
            );
        END;
    END LOOP;
    PERFORM set_config('pipekit.rows', to_jsonb(pipekit_refusals)::text, true);
END
"""


class _CopySupport(NamedTuple):
    """Whether COPY can serve a table."""

    takes_copy: bool
    may_make_temporary_table: bool
    """An upsert by COPY goes through one."""


class Loader:
    """Sends rows over a connection. `execute` must call `end_copy` before it runs a statement."""

    def __init__(self, connection: Connection, execute: Callable[..., list[Any]]) -> None:
        self.connection = connection
        self.execute = execute
        self._copy_support: dict[str, _CopySupport] = {}
        self._open_copy: psycopg.Copy | None = None
        self._copy_target: str | None = None
        self._copy_exit = ExitStack()

    def load(self, loads: list[Load]) -> None:
        """Send rows in order. Bad data raises `Refused`, here or from `end_copy`."""
        with _data_errors_as_refusals():
            pieces: list[Load] = []
            for load in loads:
                pieces += self._without_repeated_keys(load)
            for goes_by_copy, group in groupby(pieces, self._goes_by_copy):
                if goes_by_copy:
                    self._copy_all(group)
                else:
                    self._insert_all(list(group))  # first, as grouping can run statements

    def _goes_by_copy(self, load: Load) -> bool:
        if load.row_count < _FEWEST_ROWS_TO_COPY:
            return False
        if load.table not in self._copy_support:
            [row] = self.execute(catalog.TAKES_COPY, [load.table])
            self._copy_support[load.table] = _CopySupport(*row)
        support = self._copy_support[load.table]
        if load.key and not support.may_make_temporary_table:
            return False
        return support.takes_copy

    def _without_repeated_keys(self, load: Load) -> Iterable[Load]:
        """Split an upsert into loads with distinct keys, as a statement cannot change a row twice.

        Each update of a row slows the next in its transaction. So if only a type error could refuse
        a row, the server parses all rows, but applies only the first and last of each key.
        """
        if load.is_likely_new and self._goes_by_copy(load):
            return [load._replace(key=())]
        if not load.key or not self._goes_by_copy(load):
            return [load]
        keys = _keys_of(load)
        if len(set(keys)) == len(keys):
            return [load]
        if self._must_apply_every_row(load):
            return _cut_at_repeats(load, keys)
        self._copy_to_temporary(load)
        return _first_and_last(load, keys)

    def _must_apply_every_row(self, load: Load) -> bool:
        """Tell whether a trigger must see each row, or a constraint could refuse one."""
        [(has_only_its_key, not_null)] = self.execute(catalog.CONSTRAINTS, [load.table])
        if not has_only_its_key:
            return True
        values = load.values_by_column()
        return any(None in values[name] for name in not_null if name in values)

    # By COPY

    def _copy_all(self, loads: Iterable[Load]) -> None:
        for load in loads:
            if load.key:
                upsert = load.statement("OVERRIDING SYSTEM VALUE TABLE pipekit_rows")
                self._copy_to_temporary(load, then=upsert)
            else:
                self._copy(load, f"{load.table} ({quoted_list(load.columns)})")

    def _copy_to_temporary(self, load: Load, then: str | None = None) -> None:
        """Copy the rows into the temporary table `pipekit_rows`, for a statement to use."""
        names = quoted_list(load.columns)
        self.execute(f"CREATE TEMP TABLE pipekit_rows AS SELECT {names} FROM {load.table} LIMIT 0")
        self._copy(load, "pipekit_rows")
        if then:
            self.execute(then)
        self.execute("DROP TABLE pipekit_rows")

    def _copy(self, load: Load, target: str) -> None:
        """Send rows by COPY, which stays open until another statement needs the connection."""
        if target != self._copy_target:
            self.end_copy()
            copy = self.connection.cursor().copy(f"COPY {target} FROM STDIN")
            self._open_copy = self._copy_exit.enter_context(copy)
            self._copy_target = target
        assert self._open_copy
        columns = map(_escaped_for_copy, load.values)
        lines = map("\t".join, zip(*columns, strict=True))
        self._open_copy.write("\n".join(lines) + "\n")

    def end_copy(self) -> None:
        """End the open COPY, if there is one. Only now does the server report a bad row."""
        self._copy_target = None
        with _data_errors_as_refusals():
            self._copy_exit.close()

    def abandon_copy(self) -> None:
        """End the open COPY with an error, so that the server keeps none of its rows."""
        self._copy_target = None
        with suppress(psycopg.Error):
            self._copy_exit.__exit__(Refused, Refused("the run has gone back"), None)

    # Row by row

    def _insert_all(self, loads: list[Load]) -> None:
        failure = None
        self.end_copy()
        # psycopg logs a warning if an error leaves its pipeline, so the error waits until the end.
        with (
            suppress(psycopg.errors.PipelineAborted),
            self.connection.pipeline(),
            self.connection.cursor() as cursor,
        ):
            try:
                for load in loads:
                    placeholders = [f"${index + 1}" for index in range(len(load.columns))]
                    statement = _insert_one(load, placeholders)
                    for row in load.rows():
                        cursor.execute(statement, row)
            except psycopg.Error as error:
                failure = error
        if failure:
            raise failure

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        """Yield the index and the error of each row that is refused, by one loop on the server."""
        rows = []
        for index, row in enumerate(load.rows()):
            if found := _NUL_OR_SURROGATE.search("".join(filter(None, row))):
                yield index, _cannot_store(found[0])
            else:
                rows.append((index, *row))
        self.execute("SELECT set_config('pipekit.rows', $1, true) IS NULL", [json.dumps(rows)])
        self.execute(f"DO {psycopg.sql.quote(_trial_loop(load))}")
        [(refusals,)] = self.execute("SELECT current_setting('pipekit.rows')")
        for index, message, detail in json.loads(refusals):
            yield index, _refusal(message, detail)


def _insert_one(load: Load, expressions: list[str]) -> str:
    """Return the statement that loads one row, given SQL for each of its values."""
    return load.statement(f"OVERRIDING SYSTEM VALUE VALUES ({', '.join(expressions)})")


def _trial_loop(load: Load) -> str:
    """Return the block that tries each row. A row is a JSON array of its index and its cells."""
    fields = [f"pipekit_row.{quoted(name)}" for name in load.columns]
    assignments = "".join(
        f"{field} := pipekit_cells ->> {position};" for position, field in enumerate(fields, 1)
    )
    insert = _insert_one(load, fields)
    return _TRIAL_LOOP.format(table=load.table, assignments=assignments, insert=insert)


@contextmanager
def _data_errors_as_refusals() -> Iterator[None]:
    """Turn errors caused by the data into `Refused`, and let all others through."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise Refused(str(error)) from None
    except psycopg.Error as error:
        is_from_driver = isinstance(error, psycopg.DataError)  # psycopg's own have no SQLSTATE
        state = error.sqlstate or ""
        if not is_from_driver and not state.startswith(_DATA_ERROR_STATES):
            raise
        message = error.diag.message_primary or str(error)
        raise _refusal(message, error.diag.message_detail) from None


def _refusal(message: str, detail: str | None) -> Refused:
    return Refused("\n".join(filter(None, [message, detail])))


def _cannot_store(character: str) -> Refused:
    if character == "\0":
        return Refused(_NO_NUL)
    return Refused(f"PostgreSQL cannot store the lone surrogate {character!a}\nremove it first")


def _escaped_for_copy(cells: Sequence[Any]) -> Sequence[str]:
    """Escape a column for COPY. It is searched as one text, which saves a look at each cell."""
    try:
        joined = "".join(cells)
        has_null = False
    except TypeError:
        joined = "".join(filter(None, cells))
        has_null = True
    if "\0" in joined:
        raise Refused(_NO_NUL)
    for character, escape in _COPY_ESCAPES.items():
        if character in joined:
            cells = [cell.replace(character, escape) if cell else cell for cell in cells]
    if has_null:
        return ["\\N" if cell is None else cell for cell in cells]
    return cells


def _keys_of(load: Load) -> list[str]:
    """Return the key of each row, as text."""
    values = load.values_by_column()
    key_values = [values[name] for name in load.key]
    return list(map(repr, zip(*key_values, strict=True)))


def _first_and_last(load: Load, keys: list[str]) -> list[Load]:
    """Return the first row of each key, which decides the order of new rows, and then the last."""
    numbered = list(enumerate(keys))
    first = {key: row for row, key in reversed(numbered)}
    last = {key: row for row, key in numbered}
    return [load.only(sorted(first.values())), load.only(sorted(last.values()))]


def _cut_at_repeats(load: Load, keys: list[str]) -> Iterator[Load]:
    """Yield the rows in order, in loads that each end before a key would come again."""
    start = 0
    seen: set[str] = set()
    for row, key in enumerate(keys):
        if key in seen:
            yield load.only(range(start, row))
            start = row
            seen = set()
        seen.add(key)
    yield load.only(range(start, len(keys)))
