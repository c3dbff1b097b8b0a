"""Blocks of rows with their sort keys, and the two steps of a merge sort on them.

`Order.sorted` sorts blocks in memory. `Order.merged` merges runs, each of which is a series of
blocks that is sorted already. `sorter.py` decides when to do which.

Keys that are all texts, all ints or all floats may be held in Arrow arrays. Arrow orders those just
as Python does, and moving them costs a fraction of what Python's objects do.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeGuard

from pipekit.tables import arrow
from pipekit.tables.columns import Column, Gather, Selection, Span, as_column, in_arrow, size_of
from pipekit.tables.table import Table, joined_columns, joined_tables


class Block(NamedTuple):
    """Some rows, with the values by which they are sorted."""

    keys: Sequence[Sequence[Any]]
    """For each sort key, its value in each row. A blank is None."""
    rows: Sequence[Any]
    """A table, or a list of items."""

    @property
    def nbytes(self) -> int:
        key_bytes = sum(as_column(values).nbytes for values in self.keys)
        if isinstance(self.rows, Table):
            return key_bytes + self.rows.nbytes
        return key_bytes + size_of(self.rows)

    def take(self, selection: Selection) -> "Block":
        """Return some of its rows, with their keys."""
        keys = [_taken(values, selection) for values in self.keys]
        if isinstance(self.rows, Table):
            return Block(keys, self.rows.take(selection))
        return Block(keys, selection.of(self.rows))

    def part(self, start: int, stop: int) -> "Block":
        """Return its rows from `start` up to `stop`."""
        if start == 0 and stop == len(self.rows):
            return self
        return self.take(Span(range(start, stop)))


def _is_in_arrow(values: Sequence[Any]) -> TypeGuard[Column]:
    return isinstance(values, Column) and values.is_arrow


def _taken(values: Sequence[Any], selection: Selection) -> Sequence[Any]:
    if _is_in_arrow(values):
        return values.take(selection)
    return selection.of(values)


def _joined_keys(pieces: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Join the values of one key. The first rows of a file come before Arrow takes over."""
    if any(map(_is_in_arrow, pieces)):
        columns = [in_arrow(as_column(piece)) for piece in pieces]
        is_one_type = len({column.types for column in columns}) == 1
        if is_one_type and all(column.is_arrow for column in columns):
            return joined_columns(columns)
    return list(chain(*pieces))


def with_arrow_keys(block: Block) -> Block:
    """Return a block with its keys in Arrow arrays, if Arrow has its rows and can take all keys."""
    if not (isinstance(block.rows, Table) and block.rows.has_arrow):
        return block
    keys = [in_arrow(Column(values)) for values in block.keys]
    if not all(key.is_arrow for key in keys):
        return block
    return Block(keys, block.rows)


def joined(blocks: Sequence[Block]) -> Block:
    """Join blocks end to end. Tables stay one table if all have the same fields."""
    pieces_by_key = zip(*(block.keys for block in blocks), strict=True)
    keys = list(map(_joined_keys, pieces_by_key))
    tables = [block.rows for block in blocks if isinstance(block.rows, Table)]
    headers = {tuple(table.columns) for table in tables}
    if len(tables) == len(blocks) and len(headers) == 1:
        return Block(keys, joined_tables(tables))
    return Block(keys, list(chain.from_iterable(block.rows for block in blocks)))


@dataclass
class _Reversed:
    """A value that sorts downward, within a tuple that sorts upward."""

    value: Any

    def __lt__(self, other: "_Reversed") -> Any:
        return other.value < self.value


class Order:
    """An order of rows. `descending` has a flag for each key.

    Blanks come last in either direction, and rows that tie keep their order.
    """

    def __init__(self, descending: Sequence[bool]) -> None:
        self.descending = descending

    def places(self, keys: Sequence[Sequence[Any]]) -> Sequence[int]:
        """Return the numbers of the rows, in sorted order."""
        columns = list(map(as_column, keys))
        if all(column.is_arrow for column in columns):
            arrays = [column.data for column in columns]
            return Column(arrow.sorted_places(arrays, self.descending))
        keys = [column.values for column in columns]
        # A stable sort by each key, from the last to the first, is quicker than one by tuples.
        order: Any = range(len(keys[0]))
        for values, descending in zip(keys[::-1], self.descending[::-1], strict=True):
            blanks = []
            if None in values:
                blanks = [row for row in order if values[row] is None]
                order = [row for row in order if values[row] is not None]
            order = sorted(order, key=values.__getitem__, reverse=descending) + blanks
        return order  # type: ignore[no-any-return]

    def sorted(self, blocks: Sequence[Block], size: int) -> Iterator[Block]:
        """Yield the rows of some blocks in order, `size` at a time."""
        if not blocks:
            return
        whole = joined(blocks)
        del blocks  # or this generator would hold a second copy of all rows
        places = self.places(whole.keys)
        for start in range(0, len(places), size):
            yield whole.take(Gather(places[start : start + size]))

    def key(self, block: Block, row: int) -> tuple[Any, ...]:
        """Return a tuple that compares with those of other rows as the rows are ordered."""
        parts: list[tuple[Any, ...]] = []
        for values, descending in zip(block.keys, self.descending, strict=True):
            value = values[row]
            # Each part starts with whether it is blank, which puts blanks last.
            if value is None:
                parts.append((True,))
            elif descending:
                parts.append((False, _Reversed(value)))
            else:
                parts.append((False, value))
        return tuple(parts)

    def merged(self, runs: Iterable[Iterator[Block]], size: int) -> Iterator[Block]:
        """Merge runs. Each round sorts all rows up to the least of the runs' last loaded keys."""
        cursors = [_Cursor(self, run) for run in runs]
        while True:
            cursors = [cursor for cursor in cursors if cursor.load()]
            if not cursors:
                return
            least = min(cursors, key=lambda cursor: cursor.last)
            taken: list[Block] = []
            # Of rows that tie, those of earlier runs come first. The least run may have more of
            # them that are not loaded yet, so the runs after it keep theirs for a later round.
            with_ties = True
            for cursor in cursors:
                taken += cursor.take(least.last, with_ties=with_ties)
                if cursor is least:
                    with_ties = False
            yield from self.sorted(taken, size)


class _Cursor:
    """A position in one run. It keeps the rest of one block loaded, and all of the next."""

    def __init__(self, order: Order, run: Iterator[Block]) -> None:
        self.order = order
        self.run = run
        self.blocks: list[Block] = []
        self.start = 0
        """The first row of the first block that has not been taken."""
        self.last: tuple[Any, ...] = ()
        """The key of the last row that is loaded."""

    def load(self) -> bool:
        """Load what is missing, and tell whether any rows are left."""
        while len(self.blocks) < 2:
            block = next(self.run, None)
            if block is None:
                break
            self.blocks.append(block)
            self.last = self.order.key(block, -1)
        return bool(self.blocks)

    def take(self, bound: tuple[Any, ...], *, with_ties: bool) -> Iterator[Block]:
        """Yield the loaded rows whose keys come before a bound, and perhaps those that equal it."""
        bisect = bisect_right if with_ties else bisect_left
        while self.blocks:
            block = self.blocks[0]
            key = partial(self.order.key, block)
            # If even the first key is past the bound, that saves the search.
            if bisect([key(self.start)], bound) == 0:
                return
            end = bisect(range(len(block.rows)), bound, self.start, key=key)
            yield block.part(self.start, end)
            if end < len(block.rows):
                self.start = end
                return
            del self.blocks[0]
            self.start = 0
