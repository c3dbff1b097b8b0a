"""Sorting blocks of rows by their keys, in memory or on disk."""

import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, groupby, islice
from types import NoneType
from typing import Any, NamedTuple, Protocol, TypeGuard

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
"""Follows the last item. Like any table, it ends the block of items before it."""


class SortKey(Protocol):
    """What gives each row one of the values by which it is sorted."""

    def of_item(self, item: Any) -> Any: ...

    def of_table(self, table: Table) -> Sequence[Any]: ...


class Key:
    """One sort key. It refuses values that have no order among those that it has seen."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.samples: dict[type, Any] = {}
        self.suspects = Suspects()
        self.tally = Tally()

    def of_value(self, value: Any) -> Any:
        """Return the form in which a value is sorted, which is None for a blank or NaN."""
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
        if first and self.tally.way:
            raise order_error(self.node, self.tally.way, example, first[0])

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
        values = column.values
        types = column.types
        # A plain column is its own key, which saves a call for each cell.
        if types == {str} and all(map(str.strip, values)):
            is_plain = are_composed(values)
        elif types == {float}:
            is_plain = not math.isnan(sum(values))
        else:
            is_plain = types <= {int, date, NoneType}
        if not (is_plain and types - {NoneType} <= self.samples.keys()):
            return list(map(self.of_value, values))
        if types == {str}:
            self._watch(values)
        return values


def _is_suspect(key: SortKey) -> TypeGuard[Key]:
    """Tell a key whose texts are mostly numerals or dates, and so may be in the wrong order."""
    return isinstance(key, Key) and key.suspects.found and key.tally.is_mostly_numerals


class _Reading(NamedTuple):
    """A text among the keys, what it means if it is read in one way, and the keys before it."""

    group: tuple[Any, ...]
    text: str
    meaning: Any


def _are_misordered(first: _Reading, second: _Reading) -> bool:
    if first.group != second.group or first.meaning == second.meaning:
        return False
    return bool(first.meaning < second.meaning) != (first.text < second.text)


def _check_texts(keys: Sequence[SortKey], blocks: Iterable[Block]) -> None:
    """Refuse sorted keys that are mostly numerals or dates, and as such in another order."""
    suspects = {place: key for place, key in enumerate(keys) if _is_suspect(key)}
    last: dict[tuple[int, str], _Reading] = {}
    errors: dict[tuple[int, str], DataError] = {}
    for row in chain.from_iterable(zip(*block.keys, strict=True) for block in blocks):
        for place, key in suspects.items():
            text = row[place]
            if type(text) is not str:
                continue
            for way, meaning in key.suspects.read(text).items():
                before = last.get((place, way))
                reading = _Reading(row[:place], text, meaning)
                last[place, way] = reading
                if before and (place, way) not in errors and _are_misordered(before, reading):
                    errors[place, way] = order_error(key.node, way, before.text, text)
    # Only all texts together show which ways of reading them count.
    for (place, way), error in errors.items():
        if suspects[place].suspects.counts(way):
            raise error


def _small(block: Block) -> Iterator[Block]:
    """Cut a block whose rows are far larger than most, as a merge holds two of each run."""
    size = len(block.rows)
    if size > 16 and block.nbytes > 4 * BLOCK_BYTES:
        yield from _small(block.part(0, size // 2))
        yield from _small(block.part(size // 2, size))
    else:
        yield block


class Sorter:
    """Takes blocks of rows, and gives them back in order, of which `wanted` are asked for.

    If it `has_groups`, the first key numbers them, and that many are wanted of each.
    """

    def __init__(
        self,
        keys: Sequence[SortKey],
        order: Order,
        most_rows: float,
        wanted: int | None,
        *,
        has_groups: bool = False,
    ) -> None:
        self.keys = keys
        self.order = order
        self.most_rows = most_rows
        self.wanted = wanted
        self.has_groups = has_groups
        self.blocks: list[Block] = []
        """The rows in memory, of which there are `count`, in about `nbytes`."""
        self.count = 0
        self.nbytes = 0
        self.spool = Spool()
        self.runs: list[slice] = []
        """Where the spool has each sorted run."""
        self.fan_in = 2
        """How many runs are merged at once."""
        self.size = 1_024
        """The rows in a block on disk."""
        self.kept = wanted or 0
        """How many rows the last discarding left. The next comes at twice as many."""
        self.worst: dict[int, Any] = {}
        """For each group that is full: no row whose first key comes after this is wanted."""

    @property
    def may_discard(self) -> bool:
        """Numbers and dates held as text must all be checked, and so must all be kept."""
        if not self.wanted:
            return False
        return not any(isinstance(key, Key) and key.suspects.found for key in self.keys)

    def add(self, block: Block) -> None:
        """Take some rows. If memory is then full, all in it go to disk as one sorted run."""
        if self.worst and self.may_discard:
            block = block.take(Mask(self._may_be_wanted(block)))
        if not block.rows:
            return
        if isinstance(block.rows, Table):
            block = joined([block])  # frees what it came from
        self.blocks.append(block)
        self.count += len(block.rows)
        self.nbytes += block.nbytes
        if self.may_discard and self.count >= 2 * self.kept:
            self._discard()
        if self.nbytes >= MOST_BYTES or self.count >= self.most_rows:
            self.size = max(16, BLOCK_BYTES * self.count // self.nbytes)
            self.fan_in = max(2, MOST_BYTES * self.count // (2 * self.size * self.nbytes))
            self._spill(self.order.sorted(self._take_blocks(), self.size))

    def _groups(self, block: Block) -> Sequence[int]:
        return block.keys[0] if self.has_groups else [0] * len(block.rows)

    def _may_be_wanted(self, block: Block) -> list[bool]:
        """Tell for each row whether it could still be among the best of its group."""
        first = 1 if self.has_groups else 0
        worsts = map(self.worst.get, self._groups(block))
        if first == len(block.keys):  # with no key but the group, the earliest rows are the best
            return [worst is None for worst in worsts]
        is_near = operator.ge if self.order.descending[first] else operator.le
        flags = (
            worst is None or (value is not None and is_near(value, worst))
            for value, worst in zip(block.keys[first], worsts, strict=True)
        )
        return list(map(bool, flags))  # numpy's numbers give truth values of their own

    def _discard(self) -> None:
        """Keep only the best rows of each group."""
        wanted = self.wanted or 0
        whole = joined(self._take_blocks())
        first = 1 if self.has_groups and len(whole.keys) > 1 else 0
        values = whole.keys[first]
        places: list[int] = []
        for group, rows in groupby(self.order.places(whole.keys), self._groups(whole).__getitem__):
            best = list(islice(rows, wanted))
            places += best
            if len(best) == wanted and values[best[-1]] is not None:
                self.worst[group] = values[best[-1]]
        best_rows = joined([whole.take(Gather(places))])
        self.blocks = [best_rows]
        self.count = len(places)
        self.nbytes = best_rows.nbytes
        self.kept = max(len(places), wanted)

    def _take_blocks(self) -> list[Block]:
        blocks = self.blocks
        self.blocks = []
        self.count = 0
        self.nbytes = 0
        return blocks

    def _spill(self, blocks: Iterable[Block]) -> None:
        """Write sorted blocks to disk, as one run."""
        small_blocks = chain.from_iterable(map(_small, blocks))
        self.runs.append(self.spool.extend(small_blocks, at_a_time=1))

    def finish(self) -> Iterator[Block]:
        """Yield all rows in order."""
        if self.runs:
            self._spill(self.order.sorted(self._take_blocks(), self.size))
        while len(self.runs) > self.fan_in:
            runs = self.runs
            self.runs = []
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


def blocks_of(keys: Sequence[SortKey], items: Iterable[Any], most_rows: float) -> Iterator[Block]:
    """Yield the items and tables with their keys. An item with no key fails in its turn."""
    rows: list[Any] = []
    found: list[list[Any]] = []
    most: float = 1
    for item in chain(items, [_END]):
        if type(item) is not Offer:
            found.append([key.of_item(item) for key in keys])
            rows.append(item)
        if rows and (len(rows) >= most or type(item) is Offer):
            block = Block(list(zip(*found, strict=True)), rows)
            yield block
            # Blocks start small and grow, as the size of the items is not known beforehand.
            most = min(4 * most, most_rows, 1 + BLOCK_BYTES * len(rows) // block.nbytes)
            rows = []
            found = []
        if type(item) is Offer and item is not _END:
            yield from _table_block(keys, item)


def _table_block(keys: Sequence[SortKey], offer: Offer) -> list[Block]:
    """Take a table as one block. If a key fails, leave it, so that its rows come as records."""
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
