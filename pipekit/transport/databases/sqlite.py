"""SQLite, through Python's own module."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from pipekit.core.errors import DataError, Refused, show
from pipekit.transport.atomic import lock_beside
from pipekit.transport.databases.database import (
    NUMBER_KINDS,
    Column,
    Database,
    Kinds,
    Load,
    Script,
    quoted,
)
from pipekit.transport.databases.sqlite_lock import shut_out_readers
from pipekit.transport.databases.sqlite_numerals import MixGuard
from pipekit.transport.databases.sqlite_query import (
    WAIT,
    add_collation,
    bound_values,
    path_of,
    with_collations,
)
from pipekit.transport.databases.sqlite_query import query as query
from pipekit.transport.databases.sqlite_values import for_column, kind_of_type
from pipekit.values.cells import cell_text

_MOST_PARAMETERS = 512
# BIGINT, as an INTEGER key would be the row id, which cannot widen.
_TYPES = {
    "bool": "BOOLEAN",
    "int": "BIGINT",
    "decimal": "REAL",
    "float": "REAL",
    "bytes": "BLOB",
}
_OURS = {*_TYPES.values(), "NUMERIC"}
# A STRICT table has fewer types. INT, as an INTEGER key would be the row id.
_STRICT_TYPES = {"BIGINT": "INT", "BOOLEAN": "INT", "NUMERIC": "ANY", "": "ANY"}
_STRICT_OPTION = re.compile(r"(?i)\)\s*(without\s+rowid\s*,\s*)?strict\b[^)]*$")


class SQLite(Database):
    placeholder = staticmethod(lambda number: "?")
    encode = staticmethod(for_column)

    def __init__(self, url: str) -> None:
        super().__init__()
        self.identity = self.path = path_of(url)
        self.is_new = not os.path.exists(self.path)
        self.lock_file: int | None = None
        self.old_violations, self.defers_all = 0, False
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self.link = sqlite3.connect(
            self.path, timeout=WAIT, isolation_level=None, check_same_thread=False
        )
        self.link.execute("PRAGMA foreign_keys = ON")
        self.link.create_function("pipekit_text", 2, _as_text)
        self.comparison_errors = add_collation(self.link)
        self.mix_guard = MixGuard(self.link)
        self.is_alone = True

    def add_peer(self, other: Database) -> None:
        self.is_alone = False

    def _begin(self) -> None:
        if not self.link.in_transaction:
            self.link.execute("BEGIN IMMEDIATE")
            self.old_violations = self._violations()

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        if not statement.startswith("SELECT"):
            self._begin()
        return self.link.execute(statement, params).fetchall()

    def run_script(self, script: Script) -> None:
        values = bound_values(script.params)
        statements = [""]
        for piece in script.text.split(";"):
            statements[-1] += piece + ";"
            statements += [""] * sqlite3.complete_statement(statements[-1])
        self._begin()
        if "defer_foreign_keys" in script.text.lower() and not self.defers_all:
            self.defers_all = True
            self.old_violations = self._violations()
        self.mix_guard.absent.clear()
        self.link.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_TRANSACTION))
        try:
            for statement in statements:
                self.link.execute(with_collations(statement, script.params), values).fetchall()
        except sqlite3.DatabaseError as error:
            hint = "\nit runs within the run's transaction, so leave out BEGIN and COMMIT"
            raise DataError(f"{error}{hint * ('authorized' in str(error))}") from None
        finally:
            self.link.set_authorizer(None)
        if self.comparison_errors:
            raise self.comparison_errors.pop()

    def table_name(self, parts: Sequence[str]) -> str:
        name = ".".join(parts[1:] if len(parts) > 1 and parts[0] == "main" else parts)
        self.check_name(name)
        known = [table for table in self.tables if table.lower() == quoted(name).lower()]
        return known[0] if known else quoted(name)

    def describe(self, table: str) -> dict[str, Column] | None:
        rows = self.execute(
            "SELECT name, type, dflt_value FROM pragma_table_info(?)", [_bare(table)]
        )
        is_strict = self._is_strict(table)
        columns = {}
        for name, kind, default in rows:
            if is_strict and kind == "ANY":
                kind = ""  # it keeps each value as it is, as a column with no type does elsewhere
            is_ours = kind in _OURS or (is_strict and kind == "INT")
            columns[name] = Column(kind, bool(default), kind_of_type(kind), may_be_inferred=is_ours)
        return columns or None

    def _is_strict(self, table: str) -> bool:
        definitions = self.execute(
            "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE",
            [_bare(table)],
        )
        return any(_STRICT_OPTION.search(sql) for (sql,) in definitions)

    def _type_in(self, table: str, type_name: str) -> str:
        """Return the name that a type has in this table."""
        if self._is_strict(table):
            return _STRICT_TYPES.get(type_name, type_name)
        return type_name

    def add_column(self, table: str, name: str, type_name: str) -> None:
        super().add_column(table, name, self._type_in(table, type_name))

    def check_name(self, name: Any, others: Iterable[str] = ()) -> None:
        super().check_name(name)
        for other in others:
            if other.encode().lower() == name.encode().lower():
                raise Refused(f"{show(name)} and {show(other)} are one name to SQLite\nrename one")

    def type_for(self, kinds: Kinds) -> str:
        """Return the narrowest type, or none: a column with no type keeps each value as it is."""
        if "long number" in kinds and "text" not in kinds:
            return ""
        types = {_TYPES.get(kind, "TEXT") for kind in kinds}
        if len(types) == 1:
            return types.pop()
        if "text" in kinds and "bytes" not in kinds:
            return "TEXT"
        return "NUMERIC" if kinds and kinds <= NUMBER_KINDS else ""

    def kinds_in(self, type_name: str) -> Kinds | None:
        kinds = {name: [kind] for kind, name in _TYPES.items()}
        kinds |= {"TEXT": ["text"], "NUMERIC": ["int", "float"]}
        return frozenset(kinds[type_name]) if type_name in kinds else None

    def widen(self, table: str, types: dict[str, str], empty: set[str]) -> None:
        """Rebuild the table, with its indexes and triggers, as SQLite cannot change a type."""
        old = self.describe(table) or {}
        types = {name: self._type_in(table, kind) for name, kind in types.items()}
        found = (
            "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE "
            "AND sql NOT NULL ORDER BY type != 'table'"
        )
        statements = [sql for (sql,) in self.execute(found, [_bare(table)])]
        wider = statements[0]
        keys = self.execute("SELECT name, type FROM pragma_table_info(?) WHERE pk", [_bare(table)])
        if len(keys) == 1 and keys[0][1].upper() == "INTEGER":  # it numbers the rows by itself
            types = {name: kind for name, kind in types.items() if name != keys[0][0]}
        # A column that has held only NULL works with no type, so it is worth no large rebuild.
        is_new = table in self.tables and self.tables[table].is_new
        is_small = is_new and not self.execute(f"SELECT 1 FROM {table} LIMIT 1 OFFSET 1024")
        for name, kind in types.items():
            if old[name].type:
                spellings = f"{re.escape(quoted(name))}|[`[]?{re.escape(name)}[]`]?"
                definition = rf"(?i)([(,]\s*(?:{spellings}))\s+{re.escape(old[name].type)}(?!\w)"
                wider = re.sub(definition, rf"\1 {kind}".rstrip(), wider, count=1)
            elif kind and (is_small if name in empty else kind == "TEXT"):
                definition = rf"(\(|, ){re.escape(quoted(name))}(?=[,)])"
                wider = re.sub(definition, rf"\g<0> {kind}", wider, count=1)
        if wider == statements[0] or self._referrers(table):
            return  # as it is, the column refuses what it would round
        order = "" if re.search(r"(?i)without\s+rowid[^)]*$", wider) else " ORDER BY rowid"
        self.execute(f"CREATE TEMP TABLE pipekit_copy AS SELECT * FROM {table}{order}")
        counted = "SELECT name, seq FROM sqlite_sequence WHERE name = ? COLLATE NOCASE"
        counts = (
            self.execute(counted, [_bare(table)])
            if "AUTOINCREMENT" in wider.upper() and self.describe('"sqlite_sequence"')
            else []
        )
        self.execute(f"DROP TABLE {table}")
        self.execute(wider)
        for count in counts:
            self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", list(count))
        # SQLite's own text for a float has only 15 digits.
        cells = [
            f"pipekit_text({quoted(name)}, {column.kind == 'bool'})"
            if types.get(name) == "TEXT"
            else quoted(name)
            for name, column in old.items()
        ]
        self.execute(f"INSERT INTO {table} SELECT {', '.join(cells)} FROM pipekit_copy")
        for statement in ["DROP TABLE pipekit_copy", *statements[1:]]:
            self.execute(statement)

    def load(self, loads: list[Load]) -> None:
        for load in loads:
            self.mix_guard.check(load)
            try:
                self._insert(load)
            except (sqlite3.IntegrityError, sqlite3.DataError, UnicodeEncodeError) as error:
                # ON CONFLICT ROLLBACK in the table's definition ends the whole transaction.
                raise (Refused if self.link.in_transaction else DataError)(str(error)) from None
            except sqlite3.OperationalError as error:
                raise load.no_unique_key() if "ON CONFLICT" in str(error) else error from None

    def _insert(self, load: Load) -> None:
        """Insert many rows with each statement, as running one costs more than storing a row."""
        width = len(load.columns)
        row = f"({', '.join('?' * width)})"
        rows = iter(load.rows())
        at_once = _MOST_PARAMETERS // width if width else 0
        if at_once > 1 and (statements := len(load.values[0]) // at_once):
            cells = chain.from_iterable(islice(rows, statements * at_once))
            groups = zip(*[cells] * (at_once * width), strict=True)
            self.link.executemany(load.insert(f"VALUES {', '.join([row] * at_once)}"), groups)
        self.link.executemany(load.insert(f"VALUES {row}"), rows)

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        for place, _ in enumerate(load.rows()):
            try:
                self.load([load.only([place])])
            except Refused as refusal:
                yield place, refusal

    def _referrers(self, table: str) -> list[Any]:
        return self.execute(
            "SELECT m.name, k.on_delete FROM sqlite_master m, pragma_foreign_key_list(m.name) k "
            "WHERE m.type = 'table' AND k.\"table\" = ? COLLATE NOCASE",
            [_bare(table)],
        )

    def cascades_from(self, table: str) -> list[str]:
        emptied = self._behind_view(table) or [table]
        others = [
            self.table_name([name])
            for one in emptied
            for name, action in self._referrers(one)
            if action not in ("NO ACTION", "RESTRICT")
        ]
        return [other for other in others if other.lower() not in map(str.lower, emptied)]

    def _behind_view(self, table: str) -> list[str]:
        """Return the tables that the triggers of a view delete from, if this is a view."""
        is_view = "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE"
        found = []

        def note(action: int, name: Any, _: Any, schema: Any, trigger: Any) -> int:
            if action == sqlite3.SQLITE_DELETE and trigger:
                found.append(quoted(name))
            return sqlite3.SQLITE_OK

        if self.execute(is_view, [_bare(table)]):
            self.link.set_authorizer(note)
            try:
                self.link.execute(f"EXPLAIN DELETE FROM {table}").fetchall()
            finally:
                self.link.set_authorizer(None)
        return found

    def lock_table(self, table: str) -> None:
        self._begin()

    def is_at(self, url: str) -> bool:
        return url.startswith("sqlite:") and path_of(url) == self.path

    def is_blocked_by_reading(self, url: str) -> bool:
        return self.is_at(url)

    def lock(self, key: str) -> bool:
        self.lock_file = lock_beside(self.path) if self.lock_file is None else self.lock_file
        return self.lock_file is not None

    def _violations(self) -> int:
        """Count the violations of deferred constraints, the only ones that can fail a commit."""
        [(count,)] = self.link.execute(
            "SELECT count(*) FROM (SELECT name FROM sqlite_master WHERE type = 'table' "
            "AND sql LIKE ?) m, pragma_foreign_key_check(m.name)",
            ["%references%" if self.defers_all else "%initially%deferred%"],
        )
        return int(count)

    def prepare(self) -> None:
        if self.link.in_transaction and self._violations() > self.old_violations:
            raise DataError(
                "a deferred FOREIGN KEY constraint failed"
                "\nload the rows that it refers to in the same run"
            )
        commits_first = self.is_alone and not self.holds_state
        if self.link.in_transaction and not commits_first:
            shut_out_readers(self.link)

    def commit(self) -> None:
        self.link.commit()
        self.is_new = False

    def rollback(self) -> None:
        self.link.rollback()

    def close(self) -> None:
        self.link.close()
        with contextlib.suppress(OSError):
            if self.is_new and os.path.getsize(self.path) == 0:
                os.unlink(self.path)
        if self.lock_file is not None:
            os.close(self.lock_file)


def _as_text(value: Any, is_bool: int) -> Any:
    if not isinstance(value, int | float):
        return value
    return cell_text(bool(value) if is_bool else value)


def _bare(table: str) -> str:
    return table[1:-1].replace('""', '"')
