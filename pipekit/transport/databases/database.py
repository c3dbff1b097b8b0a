"""`Database`, which is what the SQL sink and the stored state need of SQLite and PostgreSQL.

Wherever a `table` is passed, it is a name that `Database.table_name` has already quoted.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pipekit.core.errors import DataError, Refused, show
from pipekit.transport.databases.kinds import Kinds
from pipekit.transport.transaction import Transaction

if TYPE_CHECKING:
    from pipekit.transport.databases.destination import Destination

Params = Mapping[str, Any] | Sequence[Any] | None

ROWS_PER_FETCH = 1_000


def quoted(name: str) -> str:
    """Return a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quoted_list(names: Iterable[str]) -> str:
    """Return names as SQL identifiers, separated by commas."""
    return ", ".join(map(quoted, names))


class NoUniqueKeyError(DataError):
    """An upsert has no unique index to match on."""


class Column(NamedTuple):
    """A column of a table."""

    type: str
    """The type, as the database spells it."""
    has_default: bool = False
    kind: str = ""
    """What text is parsed as, such as "int" or "date". If it is empty, text goes in as it is."""
    own_spellings: re.Pattern[str] | None = None
    """The texts that only the database can read, such as `infinity`."""
    may_be_inferred: bool = False
    """pipekit makes columns of this type, so perhaps no one has chosen it."""
    is_identity: bool = False
    """It is GENERATED ALWAYS, so an update cannot set it."""
    sequence: str | None = None
    """The sequence that gives its default."""


class Script(NamedTuple):
    """The user's statements, and the value of each `:name` in them."""

    text: str
    params: Mapping[str, Any]


class Load(NamedTuple):
    """Rows that are ready to go into one table."""

    table: str
    columns: dict[str, Column]
    values: list[Sequence[Any]]
    """The encoded values of each column, in the order of `columns`."""
    key: tuple[str, ...]
    """The columns that an upsert matches on. With none, the rows are inserted."""
    is_likely_new: bool = False
    """The rows may be added with no upsert, as the table would refuse a key that it has."""

    @property
    def row_count(self) -> int:
        """The number of rows. A load with no columns is one row of defaults."""
        return len(self.values[0]) if self.values else 1

    def rows(self) -> Iterable[tuple[Any, ...]]:
        """Return the values row by row."""
        if not self.columns:
            return [()]
        return zip(*self.values, strict=True)

    def values_by_column(self) -> dict[str, Sequence[Any]]:
        """Return the values under the name of their column."""
        return dict(zip(self.columns, self.values, strict=True))

    def only(self, rows: Sequence[int]) -> "Load":
        """Return a load of just the rows with these indexes."""
        values: list[Sequence[Any]] = []
        for cells in self.values:
            values.append([cells[row] for row in rows])
        return self._replace(values=values)

    def statement(self, source: str) -> str:
        """Return the INSERT that takes its rows from `source`, which is a VALUES or a query."""
        if not self.columns:
            return f"INSERT INTO {self.table} DEFAULT VALUES"
        insert = f"INSERT INTO {self.table} ({quoted_list(self.columns)}) {source}"
        if not self.key:
            return insert
        changes = [
            f"{quoted(name)} = excluded.{quoted(name)}"
            for name, column in self.columns.items()
            if name not in self.key and not column.is_identity
        ]
        action = f"UPDATE SET {', '.join(changes)}" if changes else "NOTHING"
        return f"{insert} ON CONFLICT ({quoted_list(self.key)}) DO {action}"

    def no_unique_key(self) -> NoUniqueKeyError:
        """Return the error for a table that has no unique index on the key."""
        key = quoted_list(self.key)
        index = "_".join(re.findall(r"\w+", f"by {self.table} {key}"))
        return NoUniqueKeyError(
            f"{self.table} has no unique index on {key}, which an upsert needs\n"
            f"add one: CREATE UNIQUE INDEX {index} ON {self.table} ({key})"
        )


class Database(Transaction):
    """One connection, in one transaction that all of a run's sinks on that database share."""

    identity: Hashable
    """It is equal for two URLs that can share a connection."""
    may_fail_to_commit = True

    def __init__(self) -> None:
        self.destinations: dict[str, Destination] = {}
        """The tables that the run loads."""
        self.replaced_by: dict[str, tuple[str, ...]] = {}
        """For each table that a sink loads, the fields by which it replaces rows, if any."""
        self.replaces_a_table = False
        self.runs_scripts = False
        self.notes: list[str] = []
        """What the user has yet to be told."""

        # The sinks leave work here, which is done in this order before the first write of any.
        self.before_scripts: list[Script] = []
        self.before_emptying: list[Callable[[], None]] = []
        self.tables_to_empty: list[str] = []

    # The connection

    def add_peer(self, other: "Database") -> None:
        """Learn of another connection of the run, which commits separately."""

    def is_at(self, url: str) -> bool:
        """Tell whether a URL leads to this database, whatever its spelling and its role."""
        raise NotImplementedError

    def is_blocked_by_reading(self, url: str) -> bool:
        """Tell whether a query that stays open on this URL could block this connection."""
        raise NotImplementedError

    # Statements

    def placeholder(self, number: int) -> str:
        """Return what stands for a parameter in a statement. The first has the number 1."""
        raise NotImplementedError

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        """Run a statement within the transaction, and return its rows."""
        raise NotImplementedError

    def run_script(self, script: Script) -> None:
        """Run the user's statements, which must not end the transaction."""
        raise NotImplementedError

    def set_savepoint(self) -> None:
        """Start a load that can be undone."""
        self.execute("SAVEPOINT pipekit")

    def release_savepoint(self) -> None:
        """Keep what was loaded since the savepoint."""
        self.execute("RELEASE pipekit")

    def undo(self) -> None:
        """Go back to the savepoint, and drop it."""
        self.execute("ROLLBACK TO pipekit")
        self.release_savepoint()

    # Names and tables

    def table_name(self, parts: Sequence[str]) -> str:
        """Return the quoted name of a table, which may be given with its schema."""
        raise NotImplementedError

    def check_name(self, name: Any, others: Iterable[str] = ()) -> None:
        """Refuse a name that the database would cut, or take for one of the others."""
        if not isinstance(name, str) or not name or "\0" in name:
            raise Refused(f"{show(name)} cannot be a name in a database\nrename it")

    def describe(self, table: str) -> dict[str, Column] | None:
        """Return the columns of a table, or None if it is missing."""
        raise NotImplementedError

    def has_rows(self, table: str) -> bool:
        """Tell whether a table exists and has a row."""
        if not self.describe(table):
            return False
        return bool(self.execute(f"SELECT 1 FROM {table} LIMIT 1"))

    def cascades_from(self, table: str) -> list[str]:
        """Return the tables whose rows would change if those of this one were deleted."""
        raise NotImplementedError

    def create(self, table: str, types: dict[str, str], key: tuple[str, ...]) -> None:
        """Create a table, given the type of each column and the primary key."""
        parts = [f"{quoted(name)} {type_name}".rstrip() for name, type_name in types.items()]
        if key:
            parts.append(f"PRIMARY KEY ({quoted_list(key)})")
        self.execute(f"CREATE TABLE {table} ({', '.join(parts)})")

    def create_temporary(self, table: str, query: str) -> None:
        """Create a table from a query's result. It need last only until the commit."""
        self.execute(f"CREATE TEMP TABLE {table} AS {query}")

    def add_column(self, table: str, name: str, type_name: str) -> None:
        """Add a column to a table."""
        self.execute(f"ALTER TABLE {table} ADD COLUMN {quoted(name)} {type_name}")

    # Types

    def type_for(self, kinds: Kinds) -> str:
        """Return the narrowest type that holds all of these kinds exactly."""
        raise NotImplementedError

    def kinds_in(self, type_name: str) -> Kinds | None:
        """Return the kinds for which a Singer stream gets this type, or None if none does."""
        raise NotImplementedError

    def wider_type(self, column: Column, values: Sequence[Any]) -> str | None:
        """Return a type of the same family, if the column is too narrow for the values."""
        return None

    def widen(self, table: str, types: dict[str, str], empty: set[str]) -> None:
        """Change the types of columns, and keep every value. The `empty` ones hold only NULL."""
        raise NotImplementedError

    # Loading

    def encode(
        self, name: str, column: Column, values: Sequence[Any], kinds: Kinds
    ) -> Sequence[Any]:
        """Convert a column's values for `load`. Raise `Refused` if one would not fit exactly."""
        raise NotImplementedError

    def load(self, loads: list[Load]) -> None:
        """Load rows in order. Bad data raises `Refused`, here or at the next statement."""
        raise NotImplementedError

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        """Load row by row, and yield the index and the error of each row that is refused."""
        raise NotImplementedError

    def advance_sequences(self) -> None:
        """Move the sequence of each column that was given ids past those ids."""

    # Locks

    def lock(self, key: str) -> bool:
        """Take a lock, or make sure that it is still held, and tell whether that succeeded.

        The lock is renewed at each commit.
        """
        raise NotImplementedError

    def lock_table(self, table: str) -> None:
        """Keep other writers from a table until the commit, or from making it if it is missing."""
        raise NotImplementedError
