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
        rows = (
            self.rows.take(selection) if isinstance(self.rows, Table) else selection.of(self.rows)
        )
        return Block([selection.of(values) for values in self.keys], rows)

    def part(self, start: int, stop: int) -> "Block":
        return self if (start, stop) == (0, len(self.rows)) else self.take(Span(range(start, stop)))


def joined(blocks: Sequence[Block]) -> Block:
    """Join blocks end to end. Tables stay one table if all have the same fields."""
    keys = [list(chain(*parts)) for parts in zip(*(block.keys for block in blocks), strict=True)]
    parts: list[Any] = [block.rows for block in blocks]
    shapes = {tuple(part.columns) if isinstance(part, Table) else None for part in parts}
    is_even = len(shapes) == 1 and None not in shapes
    return Block(keys, joined_tables(parts) if is_even else list(chain(*parts)))


@dataclass
class _Reversed:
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
            blanks = [row for row in order if values[row] is None] if None in values else []
            order = [row for row in order if values[row] is not None] if blanks else order
            order = sorted(order, key=values.__getitem__, reverse=descending) + blanks
        return order  # type: ignore[no-any-return]

    def sorted(
        self, blocks: Sequence[Block], size: int, most: int | None = None
    ) -> Iterator[Block]:
        """Yield the rows of some blocks in order, `size` at a time, and `most` in all."""
        if blocks:
            whole = joined(blocks)
            del blocks
            places = self.places(whole.keys)[:most]
            for start in range(0, len(places), size):
                yield whole.take(Gather(places[start : start + size]))

    def key(self, block: Block, row: int) -> tuple[Any, ...]:
        """Return what orders one row among others."""
        values = (keys[row] for keys in block.keys)
        return tuple(
            (True,) if value is None else (False, _Reversed(value) if descending else value)
            for value, descending in zip(values, self.descending, strict=True)
        )

    def merged(self, runs: Iterable[Iterator[Block]], size: int) -> Iterator[Block]:
        """Merge runs. Each round sorts all rows up to the least of the runs' last loaded keys."""
        cursors = [_Cursor(self, run) for run in runs]
        while cursors := [cursor for cursor in cursors if cursor.load()]:
            least = min(cursors, key=lambda cursor: cursor.last)
            bound, cut, taken = least.last, bisect_right, list[Block]()
            for cursor in cursors:  # of rows that tie, those of earlier runs come first
                taken += cursor.take(bound, cut)
                cut = bisect_left if cursor is least else cut
            yield from self.sorted(taken, size)


class _Cursor:
    """The place in one run. It keeps the rest of one block loaded, and all of the next."""

    def __init__(self, order: Order, run: Iterator[Block]) -> None:
        self.order, self.run = order, run
        self.blocks: list[Block] = []
        self.start = 0

    def load(self) -> bool:
        while len(self.blocks) < 2 and (block := next(self.run, None)):
            self.blocks.append(block)
            self.last = self.order.key(block, -1)
        return bool(self.blocks)

    def take(self, bound: Any, cut: Any) -> Iterator[Block]:
        while self.blocks:
            block = self.blocks[0]
            rows, key = range(len(block.rows)), partial(self.order.key, block)
            end = (
                cut(rows, bound, self.start, key=key)
                if cut([key(self.start)], bound)
                else self.start
            )
            if end > self.start:
                yield block.part(self.start, end)
            if end < len(rows):
                self.start = end
                return
            self.blocks, self.start = self.blocks[1:], 0
