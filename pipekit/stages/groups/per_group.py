"""The stage that runs other stages on each group apart: `per_group`.

It sorts the items by the number of their group, and then has two ways to go on. In general, each
group passes through the stages by itself. But a `sort` at their start can be a part of that same
sort, and stages such as `take` need only each item's rank in its group. If there are no others, all
groups are handled at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

from pipekit.core.binder import Nested
from pipekit.core.decorator import stage
from pipekit.core.errors import listing
from pipekit.core.stage import Stage
from pipekit.core.traits import Role
from pipekit.stages.combinators import ForItems
from pipekit.stages.groups.needs import field_of, needs_whole_groups
from pipekit.tables.group_keys import By, GroupKey
from pipekit.tables.kernels import why_not_on_columns
from pipekit.tables.schema import Schema
from pipekit.tables.sorted_runs import Block, Order
from pipekit.tables.sorter import Key, Sorter, blocks_of
from pipekit.tables.stream_classes import Gatherer, Ranked, SortOrder, first_items_taken
from pipekit.tables.table import Table

_UNSORTED = SortOrder((), ())


def _in_groups(blocks: Iterable[Block]) -> Iterator[tuple[int, Iterator[Any]]]:
    """Yield the number and the items of each group. A block's first key has those numbers."""
    pairs = chain.from_iterable(zip(block.keys[0], block.rows, strict=True) for block in blocks)
    for group, own_pairs in groupby(pairs, itemgetter(0)):
        yield group, map(itemgetter(1), own_pairs)


class _Ranks:
    """Numbers the rows of each group from 0 up. A group may go on in the next block."""

    def __init__(self) -> None:
        self.last_group = -1
        self.next_rank = 0

    def of(self, groups: Sequence[int]) -> list[int]:
        """Return the rank of each row of a block, given the number of its group."""
        ranks: list[int] = []
        for group, rows in groupby(groups):
            start = self.next_rank if group == self.last_group else 0
            self.last_group = group
            self.next_rank = start + len(list(rows))
            ranks += range(start, self.next_rank)
        return ranks


class _AllAtOnce(NamedTuple):
    """Stages that can work on all groups at once: a sort, and then those that go by rank."""

    sort: SortOrder
    ranked: Sequence[Stage]

    def keeps_latest_by(self) -> str | None:
        """Return a field's name, if they only keep the record that is greatest in that field."""
        keeps_first = len(self.ranked) == 1 and first_items_taken(self.ranked[0]) == 1
        if keeps_first and self.sort.keys and self.sort.descending[0]:
            return field_of(self.sort.keys[0])
        return None


def _all_at_once(pipeline: Nested) -> _AllAtOnce | None:
    """Return the stages in the form for all groups at once, if they have one."""
    sort = _sort_order(pipeline)
    rest = pipeline.stages[1:] if sort else pipeline.stages
    if all(one.definition.is_subclass(Ranked) for one in rest):
        return _AllAtOnce(sort or _UNSORTED, rest)
    return None


def _schema(schema: Schema, by: Any, pipeline: Nested) -> Schema:
    return schema.through(pipeline)


def _sort_order(pipeline: Nested) -> SortOrder | None:
    """Return the order, if the first stage only sorts."""
    if not pipeline.stages or not pipeline.stages[0].definition.is_subclass(Gatherer):
        return None
    first = pipeline.binder.bind(pipeline.stages[0])
    gatherer: Gatherer = first.ask(first.func)
    return gatherer.sort_order


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="tables",
    schema=_schema,
    expressions=("by",),
    pipelines=("pipeline",),
)
class per_group(Gatherer):
    """Run stages on each group apart. The groups come in the order first seen.

    `by` is as for `aggregate`. For totals with their keys, use `aggregate` itself. Past about
    40 MB, it keeps the items in a temporary file.

    A failure within the stages stops the run, even with `rejects=`. To set failing records aside,
    convert and check them before `per_group`.

    >>> sales = [{"city": "Oslo", "n": 1}, {"city": "Lima", "n": 2}, {"city": "Oslo", "n": 3}]
    >>> list(per_group("city", sort("n", descending=True) | take(1)).stream(sales))
    [{'city': 'Oslo', 'n': 3}, {'city': 'Lima', 'n': 2}]
    """

    def __init__(self, by: By, pipeline: Annotated[ForItems, Role.SAME_ITEMS]) -> None:
        self.group = GroupKey(by)
        self.pipeline = pipeline
        at_once = _all_at_once(pipeline)
        only_sorts = at_once is not None and not at_once.ranked
        if not only_sorts and any(one.kind == "stream" for one in pipeline.stages):
            latest_by = at_once.keeps_latest_by() if at_once else None
            self.needs = needs_whole_groups(by, keeps_latest_by=latest_by)
        if pipeline.binder.watch:  # a trace shows each stage at work
            at_once = None
        self.at_once = at_once
        self.sort = at_once.sort if at_once else _UNSORTED

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns([*self.group.nodes, *self.sort.keys])

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        sorter = self._sorter()
        with closing(sorter.spool):
            for block in blocks_of(sorter.keys, items, math.inf):
                sorter.add(block)
            blocks = sorter.finish()
            if self.at_once:
                yield from self._all_groups(blocks, self.at_once.ranked)
            else:
                yield from self._each_group(blocks)

    def _sorter(self) -> Sorter:
        """Make the sorter that orders the items by their group, and then by `self.sort`."""
        keys = map(Key, self.sort.keys)
        order = Order([False, *self.sort.descending])
        wanted = None
        if self.at_once and self.at_once.ranked:
            wanted = first_items_taken(self.at_once.ranked[0])
        return Sorter([self.group, *keys], order, math.inf, wanted, has_groups=True)

    def _each_group(self, blocks: Iterable[Block]) -> Iterator[Any]:
        through = self.pipeline.lazily(shares_instances=True)
        for group, items in _in_groups(blocks):
            try:
                yield from through(items)
            except Exception as error:
                error.add_note(f"in the group {self._shown(self.group.keys[group])}")
                raise

    def _shown(self, key: Sequence[Any]) -> str:
        """Show the key of a group, with no secret."""
        records = [node.holding(value) for node, value in zip(self.group.nodes, key, strict=True)]
        binder = self.pipeline.binder
        return str(binder.hide_all(listing(key), binder.secrets_of(records)))

    def _all_groups(self, blocks: Iterable[Block], stages: Sequence[Stage]) -> Iterator[Any]:
        steps: list[tuple[Ranked, _Ranks]] = []
        for bound in map(self.pipeline.binder.bind, stages):
            steps.append((bound.ask(bound.func), _Ranks()))
        for block in blocks:
            for step, ranks in steps:
                block = step.by_rank(block, ranks.of(block.keys[0]))
            if isinstance(block.rows, Table):
                yield block.rows
            else:
                yield from block.rows
