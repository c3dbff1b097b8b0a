"""What the SQL sink and state need of a database, whichever it is."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from pipekit.core.errors import DataError, Refused, show
from pipekit.core.scalars import float_holds
from pipekit.transport.transaction import Transaction
from pipekit.values.cells import is_quotient

Params = Mapping[str, Any] | Sequence[Any] | None
Kinds = frozenset[str]

NUMBER_KINDS = frozenset({"int", "float", "decimal", "long number"})

_DIGITS_ALIKE = bytes.maketrans(b"123456789E", b"000000000e")
_KINDS: dict[Any, str] = {
    bool: "bool", int: "int", float: "float", Decimal: "decimal", str: "text", bytes: "bytes",
    datetime: "datetime", date: "date", time: "time", timedelta: "interval", UUID: "uuid",
    Mapping: "json", list: "json", tuple: "json", set: "json",
}  # fmt: skip


def kinds_of_type(kind: type | None) -> Kinds:
    """Return the kinds of value that a type promises. A Decimal may be a whole number."""
    if kind is Decimal:
        return frozenset({"decimal", "int"})
    return frozenset(
        name for base, name in _KINDS.items() if base is kind or (kind is dict and name == "json")
    )


def kinds_of(values: Sequence[Any], known: frozenset[type] | None = None) -> Kinds:
    """Return the kinds of value in a column, which may be `known` to have no other types."""
    with suppress(TypeError):
        if (known and known <= {str} and values) or "".join(
            values
        ):  # the quickest ways to see all are text
            return frozenset({"text"})
    is_known = known and len(known) == 1 and values
    kinds, types = set(), set(known or () if is_known else map(type, values))
    for found in types - {type(None)}:
        kind = next((kind for base, kind in _KINDS.items() if issubclass(found, base)), None)
        if kind is None:
            value = next(value for value in values if type(value) is found)
            raise Refused(f"{show(value)} has no form in a database\nturn it into text or a number")
        if kind in ("int", "decimal", "datetime", "time"):
            alike = values if len(types) == 1 else [v for v in values if type(v) is found]
            kinds |= _by_value(kind, alike)
        else:
            kinds.add(kind)
    return frozenset(kinds)


def _by_value(kind: str, values: Sequence[Any]) -> set[str]:
    """Return the kinds of numbers or times, which depend on their values as well as their type."""
    if kind == "int":
        fits = fits_64_bits(min(values)) and fits_64_bits(max(values))
        return {kind} if fits else {kind, "long number"}
    if kind == "decimal":
        forms = {type(as_64_bits(value)) for value in values} - {float}
        return {kind, *("int" if form is int else "long number" for form in forms)}
    return {kind if value.utcoffset() is None else f"zoned {kind}" for value in values}


def fits_64_bits(number: int | Decimal) -> bool:
    return -(2**63) <= number < 2**63


def as_64_bits(number: Decimal) -> int | float | None:
    """Return an equal float, or else an equal integer. Floats come first: SQLite's 5 / 2 is 2."""
    if not number.is_finite():
        return None
    if fits_64_bits(number) and number == int(number) and abs(int(number)) > 2**53:
        return int(number)
    return float(number) if is_quotient(number) or float_holds(str(number)) else None


def are_short_numerals(values: Sequence[Any], most: int = 15) -> bool:
    """Check in one pass whether all are None, or text with no exponent and up to `most` digits."""
    try:
        joined = ",".join(values)
    except TypeError:
        return None in values and are_short_numerals(list(filter(None, values)), most)
    shapes = joined.encode(errors="replace").translate(_DIGITS_ALIKE, b".")
    return b"e" not in shapes and b"0" * (most + 1) not in shapes


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_list(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


class NoUniqueKeyError(DataError):
    """An upsert has no unique index to match on."""


class Column(NamedTuple):
    """A column, with its type as the database spells it."""

    type: str
    has_default: bool = False
    kind: str = ""
    """What text is read as for it, such as "int" or "date". With none, text goes in as it is."""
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
    """Rows for one table, as the encoded values of each column. With a `key`, they are upserted."""

    table: str
    columns: dict[str, Column]
    values: list[Sequence[Any]]
    key: tuple[str, ...]
    is_likely_new: bool = False
    """The rows may be added with no upsert, as the table would refuse a key that it has."""

    def rows(self) -> Iterable[tuple[Any, ...]]:
        """Return the rows. A load with no columns is one row of defaults."""
        return zip(*self.values, strict=True) if self.columns else [()]

    def only(self, rows: Sequence[int]) -> "Load":
        return self._replace(values=[[column[row] for row in rows] for column in self.values])

    def insert(self, source: str) -> str:
        """Return the statement that loads rows from a VALUES or a SELECT."""
        if not self.columns:
            return f"INSERT INTO {self.table} DEFAULT VALUES"
        statement = f"INSERT INTO {self.table} ({quoted_list(self.columns)}) {source}"
        if not self.key:
            return statement
        changes = [
            f"{quoted(name)} = excluded.{quoted(name)}"
            for name, column in self.columns.items()
            if name not in self.key and not column.is_identity
        ]
        action = f"UPDATE SET {', '.join(changes)}" if changes else "NOTHING"
        return f"{statement} ON CONFLICT ({quoted_list(self.key)}) DO {action}"

    def no_unique_key(self) -> NoUniqueKeyError:
        key = quoted_list(self.key)
        index = "_".join(re.findall(r"\w+", f"by {self.table} {key}"))
        return NoUniqueKeyError(
            f"{self.table} has no unique index on {key}, which an upsert needs\n"
            f"add one: CREATE UNIQUE INDEX {index} ON {self.table} ({key})"
        )


class Database(Transaction):
    """One connection, in one transaction that all of a run's sinks on that database share."""

    identity: Any
    placeholder: Callable[[int], str]
    may_fail_to_commit = True

    def __init__(self) -> None:
        self.tables: dict[str, Any] = {}
        self.first: list[Script] = []
        """The user's SQL to run, and then `to_empty` the tables to empty, before any write."""
        self.after_first: list[Callable[[], None]] = []
        """What looks at the tables between those two steps."""
        self.to_empty: list[str] = []
        self.replaced_by: dict[str, tuple[str, ...]] = {}
        """For each table that a sink loads, the fields by which it replaces rows, if any."""
        self.replaces_a_table = False
        self.runs_scripts = False
        self.notes: list[str] = []
        """What the user has yet to be told."""

    def add_peer(self, other: "Database") -> None:
        """Learn of another connection of the run, which commits separately."""

    def execute(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        """Run a statement within the transaction."""
        raise NotImplementedError

    def run_script(self, script: Script) -> None:
        """Run the user's statements, which must not end the transaction."""
        raise NotImplementedError

    def table_name(self, parts: Sequence[str]) -> str:
        """Return the quoted name of a table, which may be given with its schema."""
        raise NotImplementedError

    def describe(self, table: str) -> dict[str, Column] | None:
        raise NotImplementedError

    def check_name(self, name: Any, others: Iterable[str] = ()) -> None:
        """Refuse a name that the database would cut, or take for one of the others."""
        if not isinstance(name, str) or not name or "\0" in name:
            raise Refused(f"{show(name)} cannot be a name in a database\nrename it")

    def type_for(self, kinds: Kinds) -> str:
        """Return the narrowest type that holds all of these kinds exactly."""
        raise NotImplementedError

    def kinds_in(self, type_name: str) -> Kinds | None:
        """Return the kinds for which a Singer stream gets this type, or None if none does."""
        raise NotImplementedError

    def create(self, table: str, types: dict[str, str], key: tuple[str, ...]) -> None:
        parts = [f"{quoted(name)} {kind}".rstrip() for name, kind in types.items()]
        parts += [f"PRIMARY KEY ({quoted_list(key)})"] * bool(key)
        self.execute(f"CREATE TABLE {table} ({', '.join(parts)})")

    def create_temporary(self, table: str, query: str) -> None:
        """Make a table of a query's result. It need last only until the commit."""
        self.execute(f"CREATE TEMP TABLE {table} AS {query}")

    def add_column(self, table: str, name: str, type_name: str) -> None:
        self.execute(f"ALTER TABLE {table} ADD COLUMN {quoted(name)} {type_name}")

    def wider_type(self, column: Column, values: Sequence[Any]) -> str | None:
        """Return a type of the same family, if the column is too narrow for the values."""
        return None

    def widen(self, table: str, types: dict[str, str], empty: set[str]) -> None:
        """Change the types of columns, and keep every value. The `empty` ones hold only NULL."""
        raise NotImplementedError

    def encode(
        self, name: str, column: Column, values: Sequence[Any], kinds: Kinds
    ) -> Sequence[Any]:
        """Convert a column's values for `load`. Raise `Refused` if one would not fit exactly."""
        raise NotImplementedError

    def try_rows(self, load: Load) -> Iterator[tuple[int, Refused]]:
        """Load row by row, and yield the index and the error of each row that is refused."""
        raise NotImplementedError

    def load(self, loads: list[Load]) -> None:
        """Load in order. What the database refuses because of the data raises `Refused`,
        here or at the next statement."""
        raise NotImplementedError

    def advance_sequences(self) -> None:
        """Move the sequence of each column that was given ids past those ids."""

    def cascades_from(self, table: str) -> list[str]:
        """Return the tables whose rows would change if those of this one were deleted."""
        raise NotImplementedError

    def lock(self, key: str) -> bool:
        """Take a lock, or make sure that it is still held. It is renewed at each commit."""
        raise NotImplementedError

    def lock_table(self, table: str) -> None:
        """Keep other writers from a table until the commit, or from making it if it is missing."""
        raise NotImplementedError

    def is_at(self, url: str) -> bool:
        """Check whether a URL leads to this database, whatever its spelling and its role."""
        raise NotImplementedError

    def is_blocked_by_reading(self, url: str) -> bool:
        raise NotImplementedError

    def has_rows(self, table: str) -> bool:
        return bool(self.describe(table) and self.execute(f"SELECT 1 FROM {table} LIMIT 1"))

    def set_savepoint(self) -> None:
        """Start a load, which `undo` can take back."""
        self.execute("SAVEPOINT pipekit")

    def undo(self) -> None:
        """Go back to the savepoint, and drop it."""
        self.execute("ROLLBACK TO pipekit")
        self.execute("RELEASE pipekit")
