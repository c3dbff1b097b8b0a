"""A table: named columns of one length, which stand for a list of records."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

from pipekit.core.binder import Rows
from pipekit.expressions.record_code import record_maker
from pipekit.tables import arrow
from pipekit.tables.columns import Column, FromRows, Gather, Selection, Span, Types, size_of
from pipekit.values.fields import find_key

MOST_ROWS = 2**18
MOST_BYTES = 32 * 2**20
"""A stage that would multiply rows past these gets records, which keeps memory flat."""


class RowsFailed(Exception):
    """Some rows of a table must go through a stage as records, which tells what is wrong."""

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places


class Table(Rows, Sequence[dict[Any, Any]]):
    """As a sequence, it gives a dict for each row, so any code can take it for a list.

    Those are new dicts, unless it is a view of some `records`.
    """

    def __init__(self, columns: dict[Any, Column], size: int, records: Any = None) -> None:
        self.columns, self.size, self.records = columns, size, records

    @staticmethod
    def view_of(records: Sequence[Any]) -> "Table | None":
        """Return a view of some items, if all are dicts with the same fields in the same order."""
        if set(map(type, records)) != {dict} or set(map(type, names := [*records[0]])) != {str}:
            return None
        if list(chain.from_iterable(records)) != names * len(records):
            return None
        return Table({name: FromRows(records, name) for name in names}, len(records), records)

    @staticmethod
    def of_rows(names: Iterable[Any], rows: Sequence[Any], types: Types | None = None) -> "Table":
        return Table({name: FromRows(rows, n, types) for n, name in enumerate(names)}, len(rows))

    @staticmethod
    def transposed(names: Iterable[Any], rows: Sequence[Any]) -> "Table":
        """Make a table of rows whose columns will all be needed, which is quicker done at once."""
        return Table(dict(zip(names, map(Column, zip(*rows, strict=True)), strict=True)), len(rows))

    def column(self, name: Any) -> Column:
        return self.columns[find_key(self.columns, name)]

    def take(self, selection: Selection) -> "Table":
        columns = {name: column.take(selection) for name, column in self.columns.items()}
        return Table(columns, selection.size, self.records and selection.of_rows(self.records))

    @property
    def has_arrow(self) -> bool:
        return any(column.is_arrow for column in self.columns.values())

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def rows(self) -> Iterable[Sequence[Any]]:
        columns: list[Any] = list(self.columns.values())
        rows = getattr(columns[0], "rows", None) if columns else [()] * self.size
        if (
            rows
            and len(rows[0]) == len(columns)
            and all(
                getattr(one, "rows", None) is rows and one.place == n
                for n, one in enumerate(columns)
            )
        ):
            return rows
        return zip(*(column.values for column in columns), strict=True)

    def packed(self) -> "Table":
        """Return it in the form to send to another process, which may lack pyarrow."""
        columns = (Column(one.values, one._types).packed() for one in self.columns.values())
        return Table(dict(zip(self.columns, columns, strict=True)), self.size)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return iter(self.records or _record_maker(tuple(self.columns))(self.rows()))

    def __getitem__(self, place: Any) -> Any:
        places = range(self.size)[place]
        if isinstance(places, range):
            return self if places == range(self.size) else self.take(Span(places))
        if self.records:
            return self.records[places]
        return {name: column.cell(places) for name, column in self.columns.items()}


_record_maker = lru_cache(maxsize=64)(record_maker)


def _bytes(columns: Sequence[Column], counts: Sequence[int]) -> float:
    """Estimate the size of repeated rows. One that repeats far more than most is weighed alone."""
    mean = sum(counts) / len(counts)
    rows = [row for row, count in enumerate(counts) if count > 4 * max(mean, 1)]
    heavy = sum(counts[row] * size_of([one.cell(row)]) for row in rows for one in columns)
    return heavy + mean * sum(column.nbytes for column in columns)


def repeated(columns: Iterable[Column], counts: Sequence[int]) -> Gather:
    """Select each row of some columns so many times, unless that is too much for one table."""
    if sum(counts) > MOST_ROWS or (max(counts) > 4 and _bytes([*columns], counts) > MOST_BYTES):
        raise RowsFailed(range(len(counts)))
    return Gather(list(chain.from_iterable(map(repeat, range(len(counts)), counts))))


class Offer:
    """A table among the items of a stage that `takes_tables`. Unless taken, its rows follow."""

    is_taken = False

    def __init__(self, table: Any) -> None:
        self.table = table


def joined_columns(columns: Sequence[Column]) -> Column:
    """Join columns end to end. Where Arrow has most cells, it gets the other texts too."""
    types = frozenset().union(*(column.types for column in columns))
    in_arrow = [column for column in columns if column.is_arrow]
    kinds = {column.data.type for column in in_arrow}
    if len(kinds) == 1 and (len(in_arrow) == len(columns) or types == {str}):
        arrays = [one.data if one.is_arrow else arrow.texts_of(one.values) for one in columns]
        return Column(arrow.joined(arrays), types)
    return Column(list(chain.from_iterable(column.values for column in columns)), types)


def joined_tables(tables: Sequence[Table]) -> Table:
    """Join tables that have the same fields end to end."""
    names = tables[0].columns
    columns = {name: joined_columns([one.columns[name] for one in tables]) for name in names}
    return Table(columns, sum(map(len, tables)))
