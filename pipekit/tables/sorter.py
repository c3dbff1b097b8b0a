"""Sorting blocks of rows by their keys, in memory or on disk."""

import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, groupby, islice
from types import NoneType
from typing import Any

from toolz import partition_all

from pipekit.core.errors import DataError
from pipekit.core.expression import Node
from pipekit.expressions.comparisons import compare, order_error
from pipekit.tables.columns import Gather, Mask
from pipekit.tables.keys import are_composed, comparable
from pipekit.tables.sorted_runs import Block, Order, joined
from pipekit.tables.spool import Spool
from pipekit.tables.table import Offer, Table
from pipekit.values.fields import FieldError, get_field, is_blank
from pipekit.values.text_order import Suspects, Tally

MOST_BYTES = 40 * 2**20
"""So much is sorted in memory. Sorting takes about as much again."""


BLOCK_BYTES = 2**18


_DIRECTION = re.compile(r"(?i)-.+|(.* )?(asc|desc)(ending)?").fullmatch


_NO_DIRECTION = (
    "to sort downward, give the bare names and descending=True; "
    "if it is a field that only some records have, put fill first"
)


_END = Offer(Table({}, 0))


class Key:
    """One sort key. It refuses values that have no order among those that it has seen."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.samples: dict[type, Any] = {}
        self.suspects = Suspects()
        self.tally = Tally()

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
            self._watch([value])
        return comparable(value) if type(value) in (str, Decimal, datetime) else value

    def _watch(self, texts: Sequence[str]) -> None:
        self.tally.add(texts)
        if self.tally.numerals:
            self.suspects.watch(texts)

    def check_marks(self, *, descending: bool) -> None:
        """Refuse a mark such as NA that would come before the numerals, as a blank comes last."""
        example = self.tally.example
        first = [mark for mark in sorted(self.tally.marks) if (mark > example) == descending]
        if first and (way := self.tally.way):
            raise order_error(self.node, way, example, first[0])

    def of_item(self, item: Any) -> Any:
        try:
            value = item if self.node.operation == "row" else get_field(item, self.node.value)
        except FieldError as error:
            if not _DIRECTION(self.node.value):
                raise
            cause = str(error).partition("\n")[0]
            raise FieldError(f"{cause}\n{_NO_DIRECTION}") from None
        return self.of_value(value)

    def of_table(self, table: Table) -> Sequence[Any]:
        column = table.column(self.node.value)
        values, types = column.values, column.types
        if types == {str} and all(map(str.strip, values)):
            is_plain = are_composed(values)
        elif types == {float}:
            is_plain = (total := sum(values)) == total
        else:
            is_plain = types <= {int, date, NoneType}
        if not (is_plain and types - {NoneType} <= self.samples.keys()):
            return list(map(self.of_value, values))
        if types == {str}:
            self._watch(values)
        return values


def _is_suspect(key: Any) -> bool:
    return isinstance(key, Key) and key.suspects.found and key.tally.is_mostly_numerals


def _check_texts(keys: list[Any], blocks: Iterable[Block]) -> None:
    """Refuse sorted keys that are mostly numerals or dates, and as such in another order."""
    last: dict[tuple[int, str], tuple[Any, str, Any]] = {}
    errors: dict[tuple[int, str], DataError] = {}
    suspects = [(place, key) for place, key in enumerate(keys) if _is_suspect(key)]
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


class Sorter:
    """Takes blocks of rows, and gives them back in order, of which `wanted` are asked for.

    If it `has_groups`, the first key numbers them, and that many are wanted of each.
    """

    def __init__(
        self,
        keys: list[Any],
        order: Order,
        most_rows: float,
        wanted: int | None,
        *,
        has_groups: bool = False,
    ) -> None:
        self.keys, self.order, self.most_rows, self.wanted = keys, order, most_rows, wanted
        self.spool, self.runs = Spool(), list[slice]()
        self.blocks: list[Block] = []
        self.count = self.nbytes = 0
        self.fan_in = 2
        self.size = 1_024
        """The rows in a block on disk."""
        self.has_groups, self.kept = has_groups, wanted or 0
        self.worst: dict[int, Any] = {}
        """For each group that is full: no row whose first key comes after this is wanted."""

    @property
    def may_discard(self) -> bool:
        """Numbers and dates held as text must all be checked, and so must all be kept."""
        return bool(self.wanted) and not any(
            key.suspects and key.suspects.found for key in self.keys
        )

    def add(self, block: Block) -> None:
        if self.worst and self.may_discard:
            block = block.take(Mask(self._may_be_wanted(block)))
        if not block.rows:
            return
        if isinstance(block.rows, Table):
            block = joined([block])  # frees what it came from
        self.blocks.append(block)
        self.count, self.nbytes = self.count + len(block.rows), self.nbytes + block.nbytes
        if self.may_discard and self.count >= 2 * self.kept:
            self._discard()
        if self.nbytes >= MOST_BYTES or self.count >= self.most_rows:
            self.size = max(16, BLOCK_BYTES * self.count // self.nbytes)
            self.fan_in = max(2, MOST_BYTES * self.count // (2 * self.size * self.nbytes))
            self._spill(self.order.sorted(self._take_blocks(), self.size))

    def _groups(self, block: Block) -> Sequence[int]:
        return block.keys[0] if self.has_groups else [0] * len(block.rows)

    def _may_be_wanted(self, block: Block) -> list[bool]:
        first, worsts = int(self.has_groups), map(self.worst.get, self._groups(block))
        if first == len(block.keys):
            return [worst is None for worst in worsts]
        is_near = operator.ge if self.order.descending[first] else operator.le
        pairs = zip(block.keys[first], worsts, strict=True)
        flags = (worst is None or (one is not None and is_near(one, worst)) for one, worst in pairs)
        return list(map(bool, flags))  # numpy's numbers give truth values of their own

    def _discard(self) -> None:
        """Keep only the best rows of each group."""
        whole, wanted, places = joined(self._take_blocks()), self.wanted or 0, list[int]()
        values = whole.keys[min(self.has_groups, len(whole.keys) - 1)]
        for group, rows in groupby(self.order.places(whole.keys), self._groups(whole).__getitem__):
            places += (best := list(islice(rows, wanted)))
            if len(best) == wanted and values[best[-1]] is not None:
                self.worst[group] = values[best[-1]]
        best_rows = joined([whole.take(Gather(places))])
        self.blocks, self.count, self.nbytes = [best_rows], len(places), best_rows.nbytes
        self.kept = max(len(places), wanted)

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

        # The checks come before the first row leaves, as `take` may stop there.
        for key, descending in zip(self.keys, self.order.descending, strict=True):
            if isinstance(key, Key):
                key.check_marks(descending=descending)
        if any(map(_is_suspect, self.keys)):
            _check_texts(self.keys, blocks())
        yield from blocks()


def blocks_of(keys: Sequence[Any], items: Iterable[Any], most_rows: float) -> Iterator[Block]:
    """Yield the items and tables with their keys. An item with no key fails in its turn."""
    rows: list[Any] = []
    found: list[list[Any]] = []
    most: float = 1
    for item in chain(items, [_END]):
        if type(item) is not Offer:
            found.append([key.of_item(item) for key in keys])
            rows.append(item)
        if rows and (len(rows) >= most or type(item) is Offer):
            yield (block := Block(list(zip(*found, strict=True)), rows))
            most = min(4 * most, most_rows, 1 + BLOCK_BYTES * len(rows) // block.nbytes)
            rows, found = [], []
        if type(item) is Offer and item is not _END:
            yield from _table_block(keys, item)


def _table_block(keys: Sequence[Any], offer: Offer) -> list[Block]:
    before = [(key, dict(key.samples), copy(key.tally)) for key in keys if isinstance(key, Key)]
    try:
        values = [key.of_table(offer.table) for key in keys]
    except Exception:
        for key, samples, tally in before:
            key.samples = samples
            key.tally = tally
        return []
    offer.is_taken = True
    return [Block(values, offer.table.records or offer.table)]
