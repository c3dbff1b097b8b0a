"""Sorting, in memory or on disk."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Annotated, Any

from toolz import partition_all

from pipekit.annotations import between
from pipekit.decorator import StageClass, stage
from pipekit.errors import DataError
from pipekit.nodes import Node, field_node
from pipekit.records.columns import Column, Mask
from pipekit.records.fields import get_field, is_blank
from pipekit.records.kernels import why_not_on_columns
from pipekit.records.operations import compare, order_error
from pipekit.records.table import Offer, Table
from pipekit.records.text_order import Suspects
from pipekit.stages.keys import are_composed, comparable
from pipekit.stages.settings import same_fields
from pipekit.stages.sorted_runs import Block, Order, joined
from pipekit.stages.spool import Spool

MOST_BYTES = 40 * 2**20
"""So much is sorted in memory. Sorting takes about as much again."""
BLOCK_BYTES = 2**18
_END = Offer(Table({}, 0))


class _Key:
    """One sort key. It refuses values that have no order among those that it has seen."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.samples: dict[type, Any] = {}
        self.suspects = Suspects()

    def of_value(self, value: Any) -> Any:
        if is_blank(value) or value != value:
            return None
        if type(value) not in self.samples or type(value) is datetime:
            if isinstance(value, Mapping):
                hint = 'name a field, as in sort("price")'
                raise DataError(f"records have no order of their own\n{hint}")
            for other in self.samples.values():
                compare("<", self.node, self.node, value, other)
            self.samples[type(value)] = value
        if type(value) is str:
            self.suspects.watch([value])
        return comparable(value) if type(value) in (str, Decimal) else value

    def of_column(self, column: Column) -> Sequence[Any]:
        values, types = column.values, column.types
        if types == {str} and all(map(str.strip, values)):
            is_plain = are_composed(values)
            self.suspects.watch(values)
        elif types == {float}:
            is_plain = (total := sum(values)) == total
        else:
            is_plain = types <= {int, date, NoneType}
        if not (is_plain and types - {NoneType} <= self.samples.keys()):
            return list(map(self.of_value, values))
        return values


def _check_texts(keys: list[_Key], blocks: Iterable[Block]) -> None:
    """Refuse sorted keys whose texts would be in another order as numbers or dates."""
    last: dict[tuple[int, str], tuple[Any, str, Any]] = {}
    errors: dict[tuple[int, str], DataError] = {}
    suspects = [(place, key) for place, key in enumerate(keys) if key.suspects.found]
    for row in chain.from_iterable(zip(*block.keys, strict=True) for block in blocks):
        for place, key in suspects:
            text, group = row[place], row[:place]
            for way, meaning in key.suspects.read(text).items() if type(text) is str else ():
                before, last[place, way] = last.get((place, way)), (group, text, meaning)
                is_pair = before and before[0] == group and (place, way) not in errors
                if (
                    before
                    and is_pair
                    and before[2] != meaning
                    and (before[2] < meaning) != (before[1] < text)
                ):
                    errors[place, way] = order_error(key.node, way, before[1], text)
    for (place, way), error in errors.items():
        if keys[place].suspects.counts(way):
            raise error


def _small(block: Block) -> Iterator[Block]:
    """Cut a block whose rows are far larger than most, as a merge holds two of each run."""
    if (size := len(block.rows)) > 16 and block.nbytes > 4 * BLOCK_BYTES:
        yield from chain(_small(block.part(0, size // 2)), _small(block.part(size // 2, size)))
    else:
        yield block


class _Sorter:
    """Takes blocks of rows, and gives them back in order, of which `wanted` are asked for."""

    def __init__(
        self, keys: list[_Key], order: Order, most_rows: float, wanted: int | None
    ) -> None:
        self.keys, self.order, self.most_rows, self.wanted = keys, order, most_rows, wanted
        self.spool, self.runs = Spool(), list[slice]()
        self.blocks: list[Block] = []
        self.count = self.nbytes = 0
        self.fan_in = 2
        self.size = 1_024
        """The rows in a block on disk."""
        self.worst: Any = None
        """No row whose first key comes after this is among those that are wanted."""

    @property
    def may_discard(self) -> bool:
        """Numbers and dates held as text must all be checked, and so must all be kept."""
        return bool(self.wanted) and not any(key.suspects.found for key in self.keys)

    def add(self, block: Block) -> None:
        if self.worst is not None and self.may_discard:
            is_near, worst = operator.ge if self.order.descending[0] else operator.le, self.worst
            block = block.take(
                Mask([one is not None and is_near(one, worst) for one in block.keys[0]])
            )
        if not block.rows:
            return
        if isinstance(block.rows, Table):
            block = joined([block])  # frees what it came from
        self.blocks.append(block)
        self.count, self.nbytes = self.count + len(block.rows), self.nbytes + block.nbytes
        if self.wanted and self.may_discard and self.count >= 2 * self.wanted:
            [best] = self.order.sorted(self._take_blocks(), self.wanted, self.wanted)
            self.worst = None
            self.add(best)
            self.worst = best.keys[0][-1]
        elif self.nbytes >= MOST_BYTES or self.count >= self.most_rows:
            self.size = max(16, BLOCK_BYTES * self.count // self.nbytes)
            self.fan_in = max(2, MOST_BYTES * self.count // (2 * self.size * self.nbytes))
            self._spill(self.order.sorted(self._take_blocks(), self.size))

    def _take_blocks(self) -> list[Block]:
        blocks, self.blocks, self.count, self.nbytes = self.blocks, [], 0, 0
        return blocks

    def _spill(self, blocks: Iterable[Block]) -> None:
        self.runs.append(self.spool.extend(chain.from_iterable(map(_small, blocks)), 1))

    def finish(self) -> Iterator[Block]:
        if self.runs:
            self._spill(self.order.sorted(self._take_blocks(), self.size))
        while len(self.runs) > self.fan_in:
            runs, self.runs = self.runs, []
            for some in partition_all(self.fan_in, runs):
                self._spill(self.order.merged(map(self.spool.read, some), self.size))
        size = 8 * self.size
        in_memory = list(self.order.sorted(self._take_blocks(), size))

        def blocks() -> Iterable[Block]:
            return in_memory or self.order.merged(map(self.spool.read, self.runs), size)

        if any(key.suspects.found for key in self.keys):
            # It comes before the first row leaves, as `take` may stop there.
            _check_texts(self.keys, blocks())
        yield from blocks()


@stage(kind="stream", fields=same_fields)
class sort(StageClass):
    """Sort by the fields, or by the items themselves. Blanks come last, and ties keep their order.

    Past about 40 MB, or `in_memory` items, it keeps them in a temporary file. Right before `take`,
    it keeps only the items that are taken.

    >>> list(sort("n", descending=True).stream([{"n": 1}, {"n": None}, {"n": 2}]))
    [{'n': 2}, {'n': 1}, {'n': None}]
    """

    takes_tables = True
    wanted: int | None = None

    def __init__(
        self,
        *fields: str,
        descending: bool = False,
        in_memory: Annotated[int | None, between(1, 10_000_000)] = None,
    ) -> None:
        self.fields, self.most_rows = fields, in_memory or math.inf
        self.nodes = list(map(field_node, fields)) or [Node("row", source="row")]
        self.order = Order([descending] * len(self.nodes))

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns(self.nodes)

    def _blocks(self, keys: list[_Key], items: Iterable[Any]) -> Iterator[Block]:
        """Yield the items and tables with their keys. An item with no key fails in its turn."""
        rows: list[Any] = []
        found: list[list[Any]] = []
        most = 1
        for item in chain(items, [_END]):
            if type(item) is not Offer:
                values = [get_field(item, name) for name in self.fields] or [item]
                found.append(list(map(_Key.of_value, keys, values)))
                rows.append(item)
            if rows and (len(rows) >= most or type(item) is Offer):
                yield (block := Block(list(zip(*found, strict=True)), rows))
                most = min(4 * most, self.most_rows, 1 + BLOCK_BYTES * len(rows) // block.nbytes)  # type: ignore[assignment]
                rows, found = [], []
            if type(item) is Offer and item is not _END:
                yield from self._table_block(keys, item)

    def _table_block(self, keys: list[_Key], offer: Offer) -> list[Block]:
        samples = [dict(key.samples) for key in keys]
        try:
            values = list(map(_Key.of_column, keys, map(offer.table.column, self.fields)))
        except Exception:
            for key, before in zip(keys, samples, strict=True):
                key.samples = before
            return []
        offer.is_taken = True
        return [Block(values, offer.table)]

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        keys = list(map(_Key, self.nodes))
        sorter = _Sorter(keys, self.order, self.most_rows, self.wanted)
        with closing(sorter.spool):
            for block in self._blocks(keys, items):
                sorter.add(block)
            for block in sorter.finish():
                yield from [block.rows] if isinstance(block.rows, Table) else block.rows
