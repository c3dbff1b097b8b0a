"""Running stages on each group apart."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import Annotated, Any

from pipekit.core.decorator import StageClass, stage
from pipekit.core.errors import listing
from pipekit.core.loops import compile_lazily
from pipekit.runtime.inspecting import built_in_name
from pipekit.runtime.layouts import layout_after
from pipekit.runtime.protocols import Layout
from pipekit.stages.combinators import ForItems
from pipekit.stages.order import Key, Sorter, blocks_of
from pipekit.tables.group_keys import GroupKey, check_by, field_of, needs_whole_groups
from pipekit.tables.kernels import why_not_on_columns
from pipekit.tables.sorted_runs import Block, Order
from pipekit.tables.table import Table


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


def _fields(fields: Any, by: Any, pipeline: Any) -> Any:
    return layout_after(pipeline.stages, pipeline.binder, Layout(fields)).fields


@stage(fields=_fields, kind="stream", expressions=("by",), pipelines=("pipeline",))
class per_group(StageClass):
    """Run stages on each group apart. The groups come in the order first seen.

    `by` is as for `aggregate`. Past about 40 MB, it keeps the items in a temporary file. A failure
    within the stages stops the run, and is no reject. For totals with their keys, use `aggregate`.

    >>> sales = [{"city": "Oslo", "n": 1}, {"city": "Lima", "n": 2}, {"city": "Oslo", "n": 3}]
    >>> list(per_group("city", sort("n", descending=True) | take(1)).stream(sales))
    [{'city': 'Oslo', 'n': 3}, {'city': 'Lima', 'n': 2}]
    """

    takes_tables = True

    def __init__(self, by: Annotated[Any, check_by], pipeline: ForItems) -> None:
        self.group, self.pipeline = GroupKey(by), pipeline
        self.sort: Any = None
        self.by_rank: list[Any] | None = None
        """Stages that go only by each item's place work on all groups at once, after any sort."""
        bound = list(map(pipeline.binder.bind, pipeline.stages))
        names = list(map(built_in_name, pipeline.stages))
        sorts = names[:1] == ["sort"] and "in_memory" not in bound[0].kwargs
        if set(names[sorts:]) <= {"take", "skip", "number_rows"}:
            made = [one.func(*one.args, **one.kwargs) for one in bound]
            self.sort, self.by_rank = made[0] if sorts else None, made[sorts:]
        only_sorts = self.by_rank == []
        if not only_sorts and any(one.kind == "stream" for one in pipeline.stages):
            self.needs = needs_whole_groups(by, keeps_latest_by=self._keeps_latest_by())
        if pipeline.binder.watch:  # a trace shows each stage at work
            self.sort = self.by_rank = None

    def _keeps_latest_by(self) -> str | None:
        """Return the field, if the stages only keep the record that is greatest in it."""
        kept = [getattr(one, "left", None) for one in self.by_rank or ()]
        if self.sort and self.sort.order.descending[0] and kept == [1]:
            return field_of(self.sort.nodes[0])
        return None

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns([*self.group.nodes, *(self.sort.nodes if self.sort else ())])

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        keys = list(map(Key, self.sort.nodes if self.sort else ()))
        order = Order([False, *(self.sort.order.descending if self.sort else ())])
        wanted = getattr(self.by_rank[0], "left", None) if self.by_rank else None
        sorter = Sorter([self.group, *keys], order, math.inf, wanted, has_groups=True)
        with closing(sorter.spool):
            for block in blocks_of(sorter.keys, items, math.inf):
                sorter.add(block)
            blocks = sorter.finish()
            yield from (
                self._each_group(blocks) if self.by_rank is None else self._all_groups(blocks)
            )

    def _each_group(self, blocks: Iterable[Block]) -> Iterator[Any]:
        through = compile_lazily(self.pipeline.stages, self.pipeline.binder, shares_sources=True)
        for group, own in _in_groups(blocks):
            try:
                yield from through(own)
            except Exception as error:
                error.add_note(f"in the group {listing(self.group.keys[group])}")
                raise

    def _all_groups(self, blocks: Iterable[Block]) -> Iterator[Any]:
        steps = [(one, _Ranks()) for one in self.by_rank or ()]
        for block in blocks:
            for step, ranks in steps:
                block = step.by_rank(block, ranks.of(block.keys[0]))
            yield from [block.rows] if isinstance(block.rows, Table) else block.rows
