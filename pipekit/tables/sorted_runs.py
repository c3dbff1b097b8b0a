"""Sorting blocks of rows by their keys, and merging sorted runs of blocks from disk."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from pipekit.tables.columns import Gather, Selection, Span, size_of
from pipekit.tables.table import Table, joined_tables


class Block(NamedTuple):
    """Rows, as a table or as items, with a list of values for each key. A blank key is None."""

    keys: Sequence[Sequence[Any]]
    rows: Sequence[Any]

    @property
    def nbytes(self) -> int:
        own = self.rows.nbytes if isinstance(self.rows, Table) else size_of(self.rows)
        return own + sum(8 * len(values) + size_of(values) for values in self.keys)

    def take(self, selection: Selection) -> "Block":
        """Return some of its rows, with their keys."""
        keys = [selection.of(values) for values in self.keys]
        if isinstance(self.rows, Table):
            return Block(keys, self.rows.take(selection))
        return Block(keys, selection.of(self.rows))

    def part(self, start: int, stop: int) -> "Block":
        if start == 0 and stop == len(self.rows):
            return self
        return self.take(Span(range(start, stop)))


def joined(blocks: Sequence[Block]) -> Block:
    """Join blocks end to end. Tables stay one table if all have the same fields."""
    keys = [list(chain(*parts)) for parts in zip(*(block.keys for block in blocks), strict=True)]
    parts: list[Any] = [block.rows for block in blocks]
    shapes = {tuple(part.columns) if isinstance(part, Table) else None for part in parts}
    if len(shapes) == 1 and None not in shapes:
        return Block(keys, joined_tables(parts))
    return Block(keys, list(chain(*parts)))


@dataclass
class _Reversed:
    """A value that sorts downward, within a tuple that sorts upward."""

    value: Any

    def __lt__(self, other: "_Reversed") -> Any:
        return other.value < self.value


class Order:
    """An order of rows: `descending` has a flag for each key. Blanks come last, and ties stay."""

    def __init__(self, descending: Sequence[bool]) -> None:
        self.descending = descending

    def places(self, keys: Sequence[Sequence[Any]]) -> list[int]:
        """Return the rows in order. A stable sort by each key in turn beats one by tuples."""
        order: Any = range(len(keys[0]))
        for values, descending in zip(keys[::-1], self.descending[::-1], strict=True):
            blanks = []
            if None in values:
                blanks = [row for row in order if values[row] is None]
                order = [row for row in order if values[row] is not None]
            order = sorted(order, key=values.__getitem__, reverse=descending) + blanks
        return order  # type: ignore[no-any-return]

    def sorted(
        self, blocks: Sequence[Block], size: int, most: int | None = None
    ) -> Iterator[Block]:
        """Yield the rows of some blocks in order, `size` at a time, and `most` in all."""
        if not blocks:
            return
        whole = joined(blocks)
        del blocks  # or this generator would hold a second copy of all rows
        places = self.places(whole.keys)[:most]
        for start in range(0, len(places), size):
            yield whole.take(Gather(places[start : start + size]))

    def key(self, block: Block, row: int) -> tuple[Any, ...]:
        """Return what orders one row among others."""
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
    """The place in one run. It keeps the rest of one block loaded, and all of the next."""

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
            if not bisect([key(self.start)], bound):  # one key shows it, which saves the search
                return
            end = bisect(range(len(block.rows)), bound, self.start, key=key)
            yield block.part(self.start, end)
            if end < len(block.rows):
                self.start = end
                return
            del self.blocks[0]
            self.start = 0
