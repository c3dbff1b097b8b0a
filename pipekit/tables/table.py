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
_FEW_REPEATS = 4
"""A row may repeat so many times with no estimate of the bytes that this takes."""

_record_maker = lru_cache(maxsize=64)(record_maker)


class RowsFailed(Exception):
    """Raise it when a stage cannot handle the rows at some `places` as part of a table.

    The run gives those rows to the stage as records, which shows what is wrong with each, if
    anything.
    """

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places


class Table(Rows, Sequence[dict[Any, Any]]):
    """Named columns of one length.

    As a sequence, it gives a dict for each row, so any code can take it for a list. Those are new
    dicts, unless it is a view of some `records`.
    """

    def __init__(
        self, columns: dict[Any, Column], size: int, records: Sequence[Any] | None = None
    ) -> None:
        self.columns = columns
        self.size = size
        self.records = records

    @staticmethod
    def view_of(records: Sequence[Any]) -> "Table | None":
        """Return a view of some items, if all are dicts with the same fields in the same order."""
        if set(map(type, records)) != {dict}:
            return None
        names = list(records[0])
        if set(map(type, names)) != {str}:
            return None
        # One comparison of all keys, end to end, saves a loop in Python over the records.
        if list(chain.from_iterable(records)) != names * len(records):
            return None
        return Table({name: FromRows(records, name) for name in names}, len(records), records)

    @staticmethod
    def of_rows(names: Iterable[Any], rows: Sequence[Any], types: Types | None = None) -> "Table":
        """Make a table of rows, from which a column is picked only if it is needed."""
        columns: dict[Any, Column] = {
            name: FromRows(rows, place, types) for place, name in enumerate(names)
        }
        return Table(columns, len(rows))

    @staticmethod
    def transposed(names: Iterable[Any], rows: Sequence[Any]) -> "Table":
        """Make a table of rows whose columns will all be needed, which is quicker done at once."""
        columns = map(Column, zip(*rows, strict=True))
        return Table(dict(zip(names, columns, strict=True)), len(rows))

    def column(self, name: Any) -> Column:
        """Return the column of a field, which the table may spell in another letter case."""
        return self.columns[find_key(self.columns, name)]

    def take(self, selection: Selection) -> "Table":
        """Return some of its rows."""
        columns = {name: column.take(selection) for name, column in self.columns.items()}
        records = self.records
        if records:
            records = selection.of_rows(records)
        return Table(columns, selection.size, records)

    @property
    def has_arrow(self) -> bool:
        return any(column.is_arrow for column in self.columns.values())

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def rows(self) -> Iterable[Sequence[Any]]:
        """Return the cells of each row."""
        if not self.columns:
            return [()] * self.size
        original = self._original_rows()
        if original:
            return original
        return zip(*(column.values for column in self.columns.values()), strict=True)

    def _original_rows(self) -> Sequence[Sequence[Any]] | None:
        """Return the rows that it was made of, if it still has just their cells, in their order."""
        first = next(iter(self.columns.values()))
        if not isinstance(first, FromRows):
            return None
        rows = first.rows
        if not rows or len(rows[0]) != len(self.columns):
            return None
        for place, column in enumerate(self.columns.values()):
            if not isinstance(column, FromRows):
                return None
            if column.rows is not rows or column.place != place:
                return None
        return rows

    def packed(self) -> "Table":
        """Return the table in the form to send to another process, which may lack pyarrow."""
        columns = {
            name: Column(column.values, column._types).packed()
            for name, column in self.columns.items()
        }
        return Table(columns, self.size)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        if self.records:
            return iter(self.records)
        make_records = _record_maker(tuple(self.columns))
        return make_records(self.rows())

    def __getitem__(self, index: Any) -> Any:
        place = range(self.size)[index]  # a range resolves slices and negative places
        if isinstance(place, range):
            if place == range(self.size):
                return self
            return self.take(Span(place))
        if self.records:
            return self.records[place]
        return {name: column.cell(place) for name, column in self.columns.items()}


def _bytes_if_repeated(columns: Sequence[Column], counts: Sequence[int]) -> float:
    """Estimate the size of repeated rows. One that repeats far more than most is weighed alone."""
    mean = sum(counts) / len(counts)
    many = _FEW_REPEATS * max(mean, 1)
    often_repeated_bytes = 0
    for row, count in enumerate(counts):
        if count > many:
            row_bytes = sum(size_of([column.cell(row)]) for column in columns)
            often_repeated_bytes += count * row_bytes
    return often_repeated_bytes + mean * sum(column.nbytes for column in columns)


def repeated(columns: Iterable[Column], counts: Sequence[int]) -> Gather:
    """Return the selection that has each row of some columns as often as `counts` says.

    It raises `RowsFailed` if the result would be too large for one table.
    """
    rows = range(len(counts))
    if sum(counts) > MOST_ROWS:
        raise RowsFailed(rows)
    if max(counts) > _FEW_REPEATS and _bytes_if_repeated(list(columns), counts) > MOST_BYTES:
        raise RowsFailed(rows)
    return Gather(list(chain.from_iterable(map(repeat, rows, counts))))


class Offer:
    """A whole table among the items that a `Gatherer` reads.

    Set `is_taken` once you have handled its `table`. Otherwise its rows follow, as records.
    """

    def __init__(self, table: Any) -> None:
        self.table = table
        self.is_taken = False


def joined_columns(columns: Sequence[Column]) -> Column:
    """Join columns end to end. If Arrow has some of the texts, it gets the other texts too."""
    types = frozenset().union(*(column.types for column in columns))
    in_arrow = [column for column in columns if column.is_arrow]
    arrow_types = {column.data.type for column in in_arrow}
    can_join_in_arrow = len(in_arrow) == len(columns) or types == {str}
    if len(arrow_types) == 1 and can_join_in_arrow:
        return Column(arrow.joined(list(map(_as_array, columns))), types)
    cells = chain.from_iterable(column.values for column in columns)
    return Column(list(cells), types)


def _as_array(column: Column) -> Any:
    """Return the Arrow array of a column that has one, or that holds only text."""
    return column.data if column.is_arrow else arrow.texts_of(column.values)


def joined_tables(tables: Sequence[Table]) -> Table:
    """Join tables that have the same fields end to end."""
    names = tables[0].columns
    columns = {name: joined_columns([table.columns[name] for table in tables]) for name in names}
    return Table(columns, sum(map(len, tables)))
