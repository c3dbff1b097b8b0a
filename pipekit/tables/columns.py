"""Columns, and selections of their rows.

A column is lazy: its cells are made only when something asks for them, so a field that no stage
names and no sink writes costs nothing. A selection picks some rows from any column of a table.
"""

import marshal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from operator import itemgetter
from typing import Any

from pipekit.tables import arrow

Types = frozenset[type]
TEXT: Types = frozenset({str})
"""The types of a column that holds only text."""
_COLLECTIONS = frozenset({dict, list, tuple})
_MARSHALLED = frozenset({str, int, float, bool, type(None)})
_EMPTY_TEXT_BYTES = 49
POINTER_BYTES = 8
_LEAST_SAMPLE_STEP = 61
_SAMPLE_SIZE = 8
"""`size_of` weighs about so many items, or fewer if they would be less than a step apart."""


class Selection:
    """A choice of rows from a table, in some order. `size` is their number."""

    size: int
    _last_rows: tuple[Sequence[Any], Sequence[Any]] | None = None
    """What `of_rows` was last given, and what it returned."""

    def of(self, values: Sequence[Any]) -> Sequence[Any]:
        """Return the selected items of a list."""
        raise NotImplementedError

    def of_array(self, array: Any) -> Any:
        """Return the selected cells of an Arrow array."""
        raise NotImplementedError

    @property
    def places(self) -> Sequence[int]:
        """The number that each selected row has in the table."""
        raise NotImplementedError

    def of_rows(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Return what `of` does, and reuse it if the next column has the same list of rows."""
        if self._last_rows is not None:
            given, selected = self._last_rows
            if given is rows:
                return selected
        selected = self.of(rows)
        self._last_rows = (rows, selected)
        return selected


class Span(Selection):
    """Selects rows that follow one another."""

    def __init__(self, span: range) -> None:
        self.span = span
        self.size = len(span)

    def of(self, values: Sequence[Any]) -> Sequence[Any]:
        return values[self.span.start : self.span.start + self.size]

    def of_array(self, array: Any) -> Any:
        return array.slice(self.span.start, self.size)

    @property
    def places(self) -> Sequence[int]:
        return self.span


class Mask(Selection):
    """Selects the rows whose flag is true."""

    def __init__(self, flags: Sequence[bool]) -> None:
        self.flags = bytes(flags)
        self.size = self.flags.count(1)
        self._array: Any = None
        self._places: Sequence[int] | None = None

    def of(self, values: Sequence[Any]) -> Sequence[Any]:
        return list(compress(values, self.flags))

    def of_array(self, array: Any) -> Any:
        if self._array is None:
            self._array = arrow.mask_of(self.flags)
        return array.filter(self._array)

    @property
    def places(self) -> Sequence[int]:
        if self._places is None:
            self._places = self.of(range(len(self.flags)))
        return self._places


class Gather(Selection):
    """Selects rows by their numbers, in that order. A number may repeat."""

    def __init__(self, places: Sequence[int]) -> None:
        self.column = as_column(places)
        self.size = len(places)
        self._array: Any = self.column.data if self.column.is_arrow else None

    def of(self, values: Sequence[Any]) -> Sequence[Any]:
        places = self.places
        if self.size <= 1:  # itemgetter gives a tuple only for two places or more
            return [values[place] for place in places]
        selected: Sequence[Any] = itemgetter(*places)(values)
        return selected

    def of_array(self, array: Any) -> Any:
        if self._array is None:
            self._array = arrow.integers_of(self.places)
        return array.take(self._array)

    @property
    def places(self) -> Sequence[int]:
        return self.column.values


class Column(Sequence[Any]):
    """The cells of one field. `data` holds them, as Python objects or as an Arrow array.

    Give `types` if you know the classes of the cells, which saves a look at each.
    A subclass makes its data in `_make`, when it is first asked for.
    """

    is_arrow = False
    """Its `data` is an Arrow array."""
    is_dictionary_encoded = False
    """Its cells are picked from a shorter list, the dictionary, so a sink may format just that."""
    cache: dict[Any, Any] | None = None
    """Where a sink keeps what it has made of a dictionary, for the next table that uses it."""
    _data: Any = None
    _values: Sequence[Any] | None = None
    _types: Types | None = None

    def __init__(self, data: Any, types: Types | None = None) -> None:
        self._data = data
        self._types = types
        self.size = len(data)
        self.is_arrow = not isinstance(data, Sequence)

    @staticmethod
    def shared(values: Sequence[Any]) -> "Column":
        """Make a dictionary: a column from which `take` picks the cells of many rows."""
        column = Column(values)
        column.is_dictionary_encoded = True
        column.cache = {}
        return column

    def _make(self) -> Any:
        raise NotImplementedError

    @property
    def data(self) -> Any:
        """The cells as they are held: a sequence, or an Arrow array."""
        if self._data is None:
            self._data = self._make()
        return self._data

    @property
    def values(self) -> Sequence[Any]:
        """The cells as Python objects."""
        if self._values is None:
            self._values = arrow.to_python(self.data) if self.is_arrow else self.data
        return self._values

    @property
    def types(self) -> Types:
        """The types that its cells may have."""
        if self._types is None and self.is_arrow:
            self._types = arrow.types_of(self.data)
        if self._types is None:
            self._types = frozenset(map(type, self.values))
        return self._types

    @property
    def nbytes(self) -> int:
        """About how much memory its cells take."""
        if self.is_arrow:
            return int(self.data.nbytes)
        return POINTER_BYTES * self.size + size_of(self.values)

    def joined(self) -> str:
        """Return its cells with NUL between them, or raise TypeError if one is no text."""
        return "\0".join(self.values)

    def packed(self) -> "Column":
        """Return the column in the form that is quickest to send to another process."""
        if self.is_arrow or self.types != TEXT:
            return self
        text = self.joined()
        if text.count("\0") != self.size - 1:  # a cell has a NUL of its own
            return self
        return _Joined(text, self.size)

    def take(self, selection: Selection) -> "Column":
        """Return some of its rows. They are picked only when they are asked for."""
        return Taken(self, selection)

    def cell(self, place: int) -> Any:
        """Return one cell, if possible without making the others."""
        if self.is_arrow and self._values is None:
            return arrow.to_python(self.data.slice(place, 1))[0]
        return self.values[place]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, index: Any) -> Any:
        place = range(self.size)[index]  # a range resolves slices and negative places
        if isinstance(place, range):
            return self.take(Span(place))
        return self.cell(place)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_arrow:
            # A slice would be pickled with the whole array that it was cut from, so it is copied.
            return Column, (arrow.joined([self.data]), self._types)
        if self.types <= _MARSHALLED:
            with suppress(ValueError):  # marshal is several times as fast as pickle on many texts
                return _unmarshalled, (marshal.dumps(self.data), self.types)
        return Column, (self.data, self._types)


def _unmarshalled(data: bytes, types: Types) -> Column:
    return Column(marshal.loads(data), types)


class _Joined(Column):
    """A column of texts that is held as one, with NUL between the cells. No cell has a NUL."""

    _types = TEXT

    def __init__(self, text: str, size: int) -> None:
        self.text = text
        self.size = size

    def _make(self) -> Any:
        return self.text.split("\0")

    def joined(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return _Joined, (self.text, self.size)


class Taken(Column):
    """A column of the rows that a selection picks from another column, its `base`."""

    def __init__(self, base: Column, selection: Selection) -> None:
        self.base = base
        self.selection = selection
        self.size = selection.size
        self.is_arrow = base.is_arrow
        self.is_dictionary_encoded = base.is_dictionary_encoded
        self._types = base._types

    def _make(self) -> Any:
        if self.is_arrow:
            return self.selection.of_array(self.base.data)
        return self.values

    @property
    def values(self) -> Sequence[Any]:
        if self._values is None:
            if self.is_arrow and self.base._values is None:
                # Only the selected cells become Python objects.
                self._values = arrow.to_python(self.data)
            else:
                self._values = self.selection.of(self.base.values)
        return self._values

    def cell(self, place: int) -> Any:
        if self._values is None:
            return self.base.cell(self.selection.places[place])
        return self._values[place]


class FromRows(Column):
    """A column of `row[place]` for each of some rows, which may be tuples, lists or dicts."""

    def __init__(self, rows: Sequence[Any], place: Any, types: Types | None = None) -> None:
        self.rows = rows
        self.place = place
        self.size = len(rows)
        self._types = types

    def _make(self) -> Any:
        return list(map(itemgetter(self.place), self.rows))

    def take(self, selection: Selection) -> Column:
        if selection.size > self.size:  # rows repeat, so their cells are better found just once
            return Taken(self, selection)
        return FromRows(selection.of_rows(self.rows), self.place, self._types)

    def cell(self, place: int) -> Any:
        return self.rows[place][self.place]


class Strided(Column):
    """The column at `place`, in a flat list of texts that has rows of `step` cells end to end."""

    _types = TEXT

    def __init__(self, cells: list[str], place: int, step: int) -> None:
        self.cells = cells
        self.place = place
        self.step = step
        self.size = len(cells) // step

    def _make(self) -> Any:
        return self.cells[self.place :: self.step]

    def cell(self, place: int) -> Any:
        return self.cells[self.place + place * self.step]


class Later(Column):
    """A column whose cells a function makes, if they are ever asked for."""

    def __init__(self, make: Callable[[], Any], size: int, types: Types | None = None) -> None:
        self.make = make
        self.size = size
        self._types = types

    def _make(self) -> Any:
        return self.make()


def as_column(values: Sequence[Any]) -> Column:
    """Return some values as a column, unless they are one already."""
    return values if isinstance(values, Column) else Column(values)


def in_arrow(column: Column) -> Column:
    """Return a column as an Arrow array, if it is all texts, all floats or all 64-bit ints."""
    if column.is_arrow:
        return column
    with suppress(OverflowError, UnicodeEncodeError):
        if column.types == TEXT:
            return Column(arrow.texts_of(column.values), TEXT)
        if column.types == {float}:
            return Column(arrow.floats_of(column.values), column.types)
        if column.types == {int}:
            return Column(arrow.integers_of(column.values), column.types)
    return column


def size_of(items: Sequence[Any], depth: int = 5) -> int:
    """Estimate the bytes that some items take, from a sample, down to a depth of nesting."""
    if not items:
        return 0
    if type(items[0]) is str:
        with suppress(TypeError):  # a sample would miss the few texts that are huge
            return _EMPTY_TEXT_BYTES * len(items) + sum(map(len, items))
    step = max(_LEAST_SAMPLE_STEP, len(items) // _SAMPLE_SIZE)
    sample = items[::-step]
    total = sum(map(sys.getsizeof, sample))
    if depth:
        for item in sample:
            if type(item) in _COLLECTIONS:
                total += _size_of_members(item, depth - 1)
    return total * len(items) // len(sample)


def _size_of_members(collection: Any, depth: int) -> int:
    if type(collection) is not dict:
        return size_of(collection, depth)
    members = collection.values()
    if _COLLECTIONS.isdisjoint(map(type, members)):
        return sum(map(sys.getsizeof, members))
    return sum(size_of([member], depth) for member in members)
