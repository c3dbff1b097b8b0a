"""Running stages on each group apart."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import Annotated, Any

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
    pairs = chain.from_iterable(zip(block.keys[0], block.rows, strict=True) for block in blocks)
    return ((group, map(itemgetter(1), own)) for group, own in groupby(pairs, itemgetter(0)))


class _Ranks:
    """Numbers the rows of each group from 0 up. The groups come one after another."""

    def __init__(self) -> None:
        self.group, self.count = -1, 0

    def of(self, groups: Sequence[int]) -> list[int]:
        ranks: list[int] = []
        for group, own in groupby(groups):
            start = self.count if group == self.group else 0
            self.group, self.count = group, start + len(list(own))
            ranks += range(start, self.count)
        return ranks


def _schema(schema: Schema, by: Any, pipeline: Nested) -> Schema:
    return schema.through(pipeline)


def _sort_order(pipeline: Nested) -> SortOrder | None:
    """Return the order, if the first stage only sorts."""
    for one in pipeline.stages[:1]:
        if one.definition.is_subclass(Gatherer):
            first = pipeline.binder.bind(one)
            gatherer: Gatherer = first.ask(first.func)
            return gatherer.sort_order
    return None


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

    `by` is as for `aggregate`. Past about 40 MB, it keeps the items in a temporary file. A failure
    within the stages stops the run, and is no reject. For totals with their keys, use `aggregate`.

    >>> sales = [{"city": "Oslo", "n": 1}, {"city": "Lima", "n": 2}, {"city": "Oslo", "n": 3}]
    >>> list(per_group("city", sort("n", descending=True) | take(1)).stream(sales))
    [{'city': 'Oslo', 'n': 3}, {'city': 'Lima', 'n': 2}]
    """

    def __init__(self, by: By, pipeline: Annotated[ForItems, Role.SAME_ITEMS]) -> None:
        self.group, self.pipeline = GroupKey(by), pipeline
        self.sort = _sort_order(pipeline)
        self.ranked: Sequence[Stage] | None = pipeline.stages[bool(self.sort) :]
        """Stages that go only by each item's place work on all groups at once, after any sort."""
        if not all(stage.definition.is_subclass(Ranked) for stage in self.ranked):
            self.sort = self.ranked = None
        only_sorts = self.ranked == ()
        if not only_sorts and any(one.kind == "stream" for one in pipeline.stages):
            self.needs = needs_whole_groups(by, keeps_latest_by=self._keeps_latest_by())
        if pipeline.binder.watch:  # a trace shows each stage at work
            self.sort = self.ranked = None

    def _keeps_latest_by(self) -> str | None:
        """Return the field, if the stages only keep the record that is greatest in it."""
        keeps_first = list(map(first_items_taken, self.ranked or ())) == [1]
        if keeps_first and self.sort and self.sort.descending[0]:
            return field_of(self.sort.keys[0])
        return None

    @property
    def why_not_on_tables(self) -> str | None:
        sort = self.sort or _UNSORTED
        return why_not_on_columns([*self.group.nodes, *sort.keys])

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        sort = self.sort or _UNSORTED
        keys, order = list(map(Key, sort.keys)), Order([False, *sort.descending])
        wanted = first_items_taken(self.ranked[0]) if self.ranked else None
        sorter = Sorter([self.group, *keys], order, math.inf, wanted, has_groups=True)
        with closing(sorter.spool):
            for block in blocks_of(sorter.keys, items, math.inf):
                sorter.add(block)
            blocks = sorter.finish()
            yield from (
                self._each_group(blocks) if self.ranked is None else self._all_groups(blocks)
            )

    def _each_group(self, blocks: Iterable[Block]) -> Iterator[Any]:
        through = self.pipeline.lazily(shares_instances=True)
        for group, own in _in_groups(blocks):
            try:
                yield from through(own)
            except Exception as error:
                error.add_note(f"in the group {self._shown(self.group.keys[group])}")
                raise

    def _shown(self, key: Sequence[Any]) -> str:
        """Show the key of a group, with no secret."""
        records = [node.holding(value) for node, value in zip(self.group.nodes, key, strict=True)]
        binder = self.pipeline.binder
        return str(binder.hide_all(listing(key), binder.secrets_of(records)))

    def _all_groups(self, blocks: Iterable[Block]) -> Iterator[Any]:
        bound = map(self.pipeline.binder.bind, self.ranked or ())
        steps = [(one.ask(one.func), _Ranks()) for one in bound]
        for block in blocks:
            for step, ranks in steps:
                block = step.by_rank(block, ranks.of(block.keys[0]))
            yield from [block.rows] if isinstance(block.rows, Table) else block.rows
