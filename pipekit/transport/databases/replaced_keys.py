"""Replacing rows `by=` a key: deleting the old rows of each key that a run has, just once."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pipekit.core.errors import DataError, listing
from pipekit.transport.databases.database import Column, Database, Load, quoted
from pipekit.values.digest import digest
from pipekit.values.fields import is_blank

Key = tuple[Any, ...]

_MOST_REMEMBERED = 100_000


class ReplacedKeys:
    """The keys whose old rows are gone from a table.

    Only the database knows which keys are equal, such as 1.0 and 1.00, or "a" and "A" in some
    collations. So they are kept in a temporary table with the same types, each with the number of
    the batch in which it came. A load that is undone takes its keys and its deletions with it.
    """

    def __init__(self, database: Database, table: str) -> None:
        self.database = database
        self.table = table
        self.key_table = f"pipekit_keys_{digest(table)}"
        self.batch = 0
        self.remembered: set[Key] = set()
        """Some keys that the temporary table has, which saves asking the database."""
        self.types: list[str] = []
        """The types of the key's columns when the temporary table was made. Empty until then."""
        self.confirmed_types: list[str] = []

    def delete_old_rows(self, columns: Mapping[str, Column], values: list[Sequence[Any]]) -> None:
        """Take the encoded values of the key's columns, and delete the rows of each new key."""
        keys = _distinct(values) - self.remembered
        if not keys:
            return
        keys |= set(map(_with_nulls, keys))
        self._make_table(columns)
        self.batch += 1
        self._add(keys, len(columns))
        for nulls in set(map(_null_places, keys)):
            self.database.execute(self._deletion(list(columns), nulls))
        if len(self.remembered) > _MOST_REMEMBERED:
            self.remembered.clear()
        self.remembered |= keys

    def confirm(self) -> None:
        """Learn that the loads so far are kept."""
        self.confirmed_types = self.types

    def undo(self) -> None:
        """Learn that the loads since the last `confirm` are undone."""
        self.types = self.confirmed_types
        self.remembered.clear()

    def _make_table(self, columns: Mapping[str, Column]) -> None:
        """Make the temporary table, unless it is there."""
        types = [column.type for column in columns.values()]
        if types == self.types:
            return
        if self.types:
            raise DataError(
                f"{listing(columns)} needs a wider type, after some of its rows were replaced\n"
                "change the column first, with before="
            )
        names = _key_columns(len(columns))
        pairs = zip(columns, names, strict=True)
        selected = ", ".join(f"{quoted(column)} AS {name}" for column, name in pairs)
        query = f"SELECT {selected}, CAST(0 AS INTEGER) AS batch FROM {self.table} LIMIT 0"
        self.database.create_temporary(self.key_table, query)
        for suffix, indexed in (("key", ", ".join(names)), ("batch", "batch")):
            index = f"{self.key_table}_{suffix}"
            self.database.execute(f"CREATE INDEX {index} ON {self.key_table} ({indexed})")
        self.types = types

    def _add(self, keys: Collection[Key], width: int) -> None:
        """Put keys of `width` columns into the temporary table, as those of this batch."""
        unchecked = Column("key")  # the values were checked for the table itself
        columns = dict.fromkeys([*_key_columns(width), "batch"], unchecked)
        values: list[Sequence[Any]] = list(zip(*keys, strict=True))
        values.append([str(self.batch)] * len(keys))
        self.database.load([Load(self.key_table, columns, values, key=())])

    def _deletion(self, columns: list[str], nulls: tuple[bool, ...]) -> str:
        """Return the statement for this batch's keys that are NULL in just these places.

        `=` lets an index serve it, which a comparison that takes NULL for a value would not.
        """
        conditions = []
        is_new = [f"batch = {self.batch}"]
        is_earlier = [f"earlier.batch < {self.batch}"]
        compared = {}
        for column, name, is_null in zip(columns, _key_columns(len(columns)), nulls, strict=True):
            stored = f"stored.{quoted(column)}"
            if is_null:
                conditions.append(f"{stored} IS NULL")
                is_new.append(f"{name} IS NULL")
                is_earlier.append(f"earlier.{name} IS NULL")
            else:
                compared[stored] = name
                is_earlier.append(f"{stored} = earlier.{name}")
        if compared:
            selected = ", ".join(compared.values())
            new = f"SELECT {selected} FROM {self.key_table} WHERE {_all(is_new)}"
            conditions.append(f"({', '.join(compared)}) IN ({new})")
        if self.batch > 1:
            earlier = f"SELECT 1 FROM {self.key_table} AS earlier WHERE {_all(is_earlier)}"
            conditions.append(f"NOT EXISTS ({earlier})")
        return f"DELETE FROM {self.table} AS stored WHERE {_all(conditions)}"


def _distinct(values: list[Sequence[Any]]) -> set[Key]:
    """Return the distinct keys, given the values of each of their columns."""
    if len(values) == 1:  # it saves making a tuple for each row
        return {(value,) for value in set(values[0])}
    return set(zip(*values, strict=True))


def _with_nulls(key: Key) -> Key:
    """Return a key with NULL for blank text, which a column of text stores as it is."""
    return tuple(None if is_blank(value) else value for value in key)


def _null_places(key: Key) -> tuple[bool, ...]:
    return tuple(value is None for value in key)


def _key_columns(width: int) -> list[str]:
    """Return the names of the key's columns in the temporary table."""
    return [f"key_{place}" for place in range(width)]


def _all(conditions: list[str]) -> str:
    return " AND ".join(conditions)
