"""Sorting any number of rows in bounded memory.

`blocks_of` finds the keys of the items, and a `Sorter` takes the blocks that it gives. When memory
is full, the sorter writes a sorted run to disk, and at the end it merges the runs. A `Key` refuses
values that have no order, and text that would not sort as the numbers or dates that it spells.
"""

import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, groupby, islice
from types import NoneType
from typing import Any, NamedTuple, Protocol

from toolz import partition_all

from pipekit.core.errors import DataError
from pipekit.core.expression import Node
from pipekit.expressions.comparisons import compare, order_error
from pipekit.tables.columns import TEXT, Column, Gather, Mask
from pipekit.tables.keys import are_composed, comparable
from pipekit.tables.sorted_runs import Block, Order, joined, with_arrow_keys
from pipekit.tables.spool import Spool
from pipekit.tables.table import Offer, Table
from pipekit.values.fields import FieldError, get_field, is_blank, keyword
from pipekit.values.text_order import Suspects, Tally

MOST_BYTES = 40 * 2**20
"""So much is sorted in memory. Sorting takes about as much again."""
BLOCK_BYTES = 2**18
"""The size that a block should have, in memory and on disk."""
_LEAST_BLOCK_ROWS = 16

_DIRECTION = re.compile(r"(?i)-.+|(.* )?(asc|desc)(ending)?")
"""Matches a name that was probably meant as a direction, such as `-price` or `price desc`."""
_NO_DIRECTION = (
    "to sort downward, give the bare names and descending=True; "
    "if it is a field that only some records have, put fill first"
)
_NUMBERS_AND_DAYS = frozenset({int, float, date})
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
        """One value of each type that it has seen. A value of a new type must compare with them."""
        self.suspects = Suspects()
        self.tally = Tally()
        self.members: dict[tuple[int, ...], Key] = {}
        """If its values are lists or tuples: a key for the texts at each path of indexes."""

    def of_value(self, value: Any) -> Any:
        """Return the form in which a value is sorted, which is None for a blank or NaN."""
        if is_blank(value) or value != value:
            return None
        # Two datetimes may have no order either, as when only one has a zone.
        if type(value) not in self.samples or type(value) is datetime:
            if isinstance(value, Mapping):
                hint = 'name a field, as in sort("price")'
                raise DataError(f"records have no order of their own\n{hint}")
            for other in self.samples.values():
                compare("<", self.node, self.node, value, other)
            self.samples[type(value)] = value
        if type(value) is str:
            self._watch([value])
            return comparable(value)
        if type(value) in _NUMBERS_AND_DAYS:  # most keys are, and skip the tests below
            return value
        if type(value) in (Decimal, datetime):
            return comparable(value)
        if isinstance(value, (list, tuple)):
            self._watch_members(value, ())
        return value

    def _watch_members(self, values: Sequence[Any], path: tuple[int, ...]) -> None:
        """Watch the texts in a list, apart for each index, as those are what is compared."""
        for index, value in enumerate(values):
            if type(value) is str:
                place = (*path, index)
                if place not in self.members:
                    self.members[place] = Key(self.node)
                self.members[place]._watch([value])
            elif isinstance(value, (list, tuple)):
                self._watch_members(value, (*path, index))

    @property
    def has_suspects(self) -> bool:
        """Whether some text, by itself or in a list, may be in the wrong order."""
        return self.suspects.found or any(key.suspects.found for key in self.members.values())

    def _watch(self, texts: Sequence[str]) -> None:
        """Note whether texts spell numbers or dates, as their order is then checked at the end."""
        self.tally.add(texts)
        if self.tally.numerals:
            self.suspects.watch(texts)

    def check_marks(self, *, descending: bool) -> None:
        """Refuse a mark such as NA that would come before the numerals, as a blank comes last."""
        example = self.tally.example
        for mark in sorted(self.tally.marks):
            comes_first = (mark > example) == descending
            if comes_first and self.tally.way:
                raise order_error(self.node, self.tally.way, example, mark)
        for path, member in self.members.items():
            try:
                member.check_marks(descending=descending)
            except DataError as error:
                raise _with_hint_for_lists(error, self.node, path) from None

    def of_item(self, item: Any) -> Any:
        if self.node.operation == "row":
            return self.of_value(item)
        try:
            value = get_field(item, self.node.value)
        except FieldError as error:
            if not _DIRECTION.fullmatch(self.node.value):
                raise
            cause = str(error).partition("\n")[0]
            raise FieldError(f"{cause}\n{_NO_DIRECTION}") from None
        return self.of_value(value)

    def of_table(self, table: Table) -> Sequence[Any]:
        column = table.column(self.node.value)
        has_new_type = not column.types - {NoneType} <= self.samples.keys()
        if has_new_type or not _is_own_key(column):
            return list(map(self.of_value, column.values))
        if column.types == TEXT:
            self._watch(column.values)
        return column.values


def _is_own_key(column: Column) -> bool:
    """Tell whether `of_value` would leave each cell as it is, which saves a call for each."""
    if column.types == TEXT:
        return all(map(str.strip, column.values)) and are_composed(column.values)
    if column.types == {float}:
        return not math.isnan(sum(column.values))
    return column.types <= {int, date, NoneType}


class _Suspect(NamedTuple):
    """Texts that are mostly numerals or dates, and so may be in the wrong order.

    They are the values of the key at `place`, or else their members at the indexes in `path`.
    """

    place: int
    path: tuple[int, ...]
    key: Key

    def error(self, way: str, own: str, other: str) -> DataError:
        error = order_error(self.key.node, way, own, other)
        if self.path:
            return _with_hint_for_lists(error, self.key.node, self.path)
        return error


def _member_at(
    path: tuple[int, ...], value: Any, before: tuple[Any, ...]
) -> tuple[tuple[Any, ...], Any]:
    """Return `before` with the members that precede one in nested lists, and that one or None."""
    for index in path:
        if not isinstance(value, list | tuple) or index >= len(value):
            return before, None
        before = (*before, *value[:index])
        value = value[index]
    return before, value


def _suspects_among(keys: Sequence[SortKey]) -> list[_Suspect]:
    candidates = []
    for place, key in enumerate(keys):
        if isinstance(key, Key):
            candidates.append(_Suspect(place, (), key))
            candidates += [_Suspect(place, path, member) for path, member in key.members.items()]
    return [
        one for one in candidates if one.key.suspects.found and one.key.tally.is_mostly_numerals
    ]


def _with_hint_for_lists(error: DataError, node: Node, path: tuple[int, ...]) -> DataError:
    """Reword the error about a text in a list, where converting the whole field is no fix."""
    cause = str(error).partition("\n")[0].removeprefix(node.source)
    indexes = "".join(f"[{index}]" for index in path)
    how = "each(to_float)"
    if node.operation == "field":
        how = f"convert({keyword(node.value, how)})"
    hint = f"convert the members first, as in {how}; if they are codes, put a letter before each"
    error.args = (f"{node.source}{indexes}{cause}\n{hint}",)
    return error


class _Reading(NamedTuple):
    """A text among the keys, what it means if it is read in one way, and the keys before it."""

    group: tuple[Any, ...]
    text: str
    meaning: Any


def _are_misordered(first: _Reading, second: _Reading) -> bool:
    """Tell whether two neighbouring texts are in another order than their meanings."""
    if first.group != second.group or first.meaning == second.meaning:
        return False
    return bool(first.meaning < second.meaning) != (first.text < second.text)


def _check_texts(suspects: Sequence[_Suspect], blocks: Iterable[Block]) -> None:
    """Refuse sorted keys that are mostly numerals or dates, and as such in another order."""
    # Both go by the number of a suspect, and a way to read its texts, such as day first.
    last: dict[tuple[int, str], _Reading] = {}
    errors: dict[tuple[int, str], DataError] = {}
    numbered = [(number, *suspect) for number, suspect in enumerate(suspects)]
    rows = chain.from_iterable(zip(*block.keys, strict=True) for block in blocks)
    for row in rows:
        for number, place, path, key in numbered:
            group = row[:place]
            text = row[place]
            if path:
                group, text = _member_at(path, text, group)
            if type(text) is not str:
                continue
            for way, meaning in key.suspects.read(text).items():
                before = last.get((number, way))
                reading = _Reading(group, text, meaning)
                last[number, way] = reading
                if before and (number, way) not in errors and _are_misordered(before, reading):
                    errors[number, way] = suspects[number].error(way, before.text, text)
    # Only all texts together show which ways of reading them count.
    for (number, way), error in errors.items():
        if suspects[number].key.suspects.counts(way):
            raise error


def _cut_if_large(block: Block) -> Iterator[Block]:
    """Cut a block whose rows are far larger than most, as a merge holds two of each run."""
    size = len(block.rows)
    if size > _LEAST_BLOCK_ROWS and block.nbytes > 4 * BLOCK_BYTES:
        yield from _cut_if_large(block.part(0, size // 2))
        yield from _cut_if_large(block.part(size // 2, size))
    else:
        yield block


class Sorter:
    """Takes blocks of rows in `add`, and gives them back in order in `finish`.

    It holds at most `most_rows` in memory. If only the first rows are `wanted`, as before `take`,
    it may discard the others on the way. If it `has_groups`, the first key is the number of a
    group, and that many rows are wanted of each group.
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
        """The rows in memory, of which there are `row_count`, in about `nbytes`."""
        self.row_count = 0
        self.nbytes = 0
        self.spool = Spool()
        self.runs: list[slice] = []
        """Where the spool has each sorted run."""
        self.fan_in = 2
        """How many runs are merged at once."""
        self.block_rows = 1_024
        """The rows in a block on disk."""
        self.kept = wanted or 0
        """How many rows the last discarding left. The next comes at twice as many."""
        self.cutoffs: dict[int, Any] = {}
        """For each full group, the first key of its last row. No row after that is wanted."""

    @property
    def may_discard(self) -> bool:
        """Whether unwanted rows may go. Texts whose order is checked at the end must all stay."""
        if not self.wanted:
            return False
        return not any(isinstance(key, Key) and key.has_suspects for key in self.keys)

    def add(self, block: Block) -> None:
        """Take some rows. If memory is then full, all in it go to disk as one sorted run."""
        if self.cutoffs and self.may_discard:
            block = block.take(Mask(self._may_be_wanted(block)))
        if not block.rows:
            return
        if isinstance(block.rows, Table):
            block = joined([block])  # frees what it came from
        if not (self.wanted or self.has_groups):  # those look at each key in Python
            block = with_arrow_keys(block)
        self.blocks.append(block)
        self.row_count += len(block.rows)
        self.nbytes += block.nbytes
        if self.may_discard and self.row_count >= 2 * self.kept:
            self._discard()
        if self.nbytes >= MOST_BYTES or self.row_count >= self.most_rows:
            self._size_blocks()
            self._spill_memory()

    def _size_blocks(self) -> None:
        """Choose the rows in a block and the runs in a merge, from the size of the rows so far."""
        self.block_rows = max(_LEAST_BLOCK_ROWS, BLOCK_BYTES * self.row_count // self.nbytes)
        rows_in_memory = MOST_BYTES * self.row_count // self.nbytes
        rows_per_run = 2 * self.block_rows  # a merge holds two blocks of each run
        self.fan_in = max(2, rows_in_memory // rows_per_run)

    def _groups(self, block: Block) -> Sequence[int]:
        """Return the number of each row's group."""
        return block.keys[0] if self.has_groups else [0] * len(block.rows)

    def _may_be_wanted(self, block: Block) -> list[bool]:
        """Tell for each row whether it could still be among the best of its group."""
        first = 1 if self.has_groups else 0
        cutoffs = map(self.cutoffs.get, self._groups(block))
        if first == len(block.keys):  # with no key but the group, the earliest rows are the best
            return [cutoff is None for cutoff in cutoffs]
        is_within = operator.ge if self.order.descending[first] else operator.le
        flags = (
            cutoff is None or (value is not None and is_within(value, cutoff))
            for value, cutoff in zip(block.keys[first], cutoffs, strict=True)
        )
        return list(map(bool, flags))  # numpy's numbers give truth values of their own

    def _discard(self) -> None:
        """Keep only the best rows of each group."""
        wanted = self.wanted or 0
        whole = joined(self._take_blocks())
        first = 1 if self.has_groups and len(whole.keys) > 1 else 0
        values = whole.keys[first]
        places: list[int] = []
        group_of_row = self._groups(whole).__getitem__
        for group, rows in groupby(self.order.places(whole.keys), group_of_row):
            best = list(islice(rows, wanted))
            places += best
            if len(best) == wanted and values[best[-1]] is not None:
                self.cutoffs[group] = values[best[-1]]
        best_rows = joined([whole.take(Gather(places))])
        self.blocks = [best_rows]
        self.row_count = len(places)
        self.nbytes = best_rows.nbytes
        self.kept = max(len(places), wanted)

    def _take_blocks(self) -> list[Block]:
        """Return the blocks in memory, and let go of them."""
        blocks = self.blocks
        self.blocks = []
        self.row_count = 0
        self.nbytes = 0
        return blocks

    def _spill_memory(self) -> None:
        """Sort the rows in memory, and write them to disk."""
        self._spill(self.order.sorted(self._take_blocks(), self.block_rows))

    def _spill(self, blocks: Iterable[Block]) -> None:
        """Write sorted blocks to disk, as one run."""
        small_blocks = chain.from_iterable(map(_cut_if_large, blocks))
        self.runs.append(self.spool.extend(small_blocks, at_a_time=1))

    def _merge_to_few_runs(self) -> None:
        """Merge runs on disk, until one merge can take all that are left."""
        while len(self.runs) > self.fan_in:
            runs = self.runs
            self.runs = []
            for some in partition_all(self.fan_in, runs):
                self._spill(self.order.merged(map(self.spool.read, some), self.block_rows))

    def finish(self) -> Iterator[Block]:
        """Yield all rows in order."""
        if self.runs:
            self._spill_memory()
            self._merge_to_few_runs()
        size = 8 * self.block_rows
        in_memory = list(self.order.sorted(self._take_blocks(), size))

        def blocks() -> Iterable[Block]:
            if in_memory:
                return in_memory
            return self.order.merged(map(self.spool.read, self.runs), size)

        # The checks come before the first row leaves, as `take` may stop there.
        for key, descending in zip(self.keys, self.order.descending, strict=True):
            if isinstance(key, Key):
                key.check_marks(descending=descending)
        if suspects := _suspects_among(self.keys):
            _check_texts(suspects, blocks())
        yield from blocks()


def blocks_of(keys: Sequence[SortKey], items: Iterable[Any], most_rows: float) -> Iterator[Block]:
    """Yield items and offered tables as blocks with their keys.

    An item's keys are found as soon as it is read, so that a failure is put down to that item.
    """
    rows: list[Any] = []
    key_values: list[list[Any]] = []
    block_rows: float = 1
    for item in chain(items, [_END]):
        is_table = type(item) is Offer
        if not is_table:
            key_values.append([key.of_item(item) for key in keys])
            rows.append(item)
        if rows and (is_table or len(rows) >= block_rows):
            block = Block(list(zip(*key_values, strict=True)), rows)
            yield block
            # Blocks start small and grow, as the size of the items is not known beforehand.
            rows_that_fit = 1 + BLOCK_BYTES * len(rows) // block.nbytes
            block_rows = min(4 * block_rows, most_rows, rows_that_fit)
            rows = []
            key_values = []
        if is_table and item is not _END:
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
    if offer.table.records:  # a view hands on the dicts that it was made of
        return [Block(values, offer.table.records)]
    return [Block(values, offer.table)]
