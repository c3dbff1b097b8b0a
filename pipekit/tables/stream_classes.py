"""The base classes by which a stream stage declares a quicker way to run it.

A plain stream stage takes items one by one. A subclass of one of these can also take a table, work
on all groups at once, or share its work among workers.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice, repeat
from operator import length_hint
from typing import Any, NamedTuple

from pipekit.core.decorator import StageClass
from pipekit.core.expression import Node
from pipekit.core.stage import Stage
from pipekit.tables.columns import Mask
from pipekit.tables.operations import Applied
from pipekit.tables.sorted_runs import Block
from pipekit.tables.table import Table


class TableStep(StageClass):
    """A stepwise stage that can take a table in place of its rows."""

    def on_table(self, table: Table) -> Applied:
        """Do to a table what a call would do to its records.

        Raise `RowsFailed` to be given some of the rows as records instead.
        """
        raise NotImplementedError


class Ranked(StageClass):
    """A stepwise stage that needs only each item's position, so it can do many groups at once."""

    def by_rank(self, block: Block, ranks: list[int]) -> Block:
        """Return the result for some rows. `ranks` has the position of each in its group."""
        raise NotImplementedError


class Slicer(Ranked):
    """A pure stage that keeps the items from the place `start` up to `stop`, and reads no further.

    For a whole list, a run asks `kept_of` which items to keep, and then calls `advance`.
    """

    def __init__(self, start: int = 0, stop: int = sys.maxsize) -> None:
        self.start = start
        self.stop = stop
        self._ticks = repeat(True, stop)
        """Each item uses up one, so counting runs no Python code."""

    @property
    def left(self) -> int:
        """The number of items that it will still read."""
        return length_hint(self._ticks)

    def kept_of(self, count: int) -> range:
        """Return the places of those among the next items that it keeps."""
        seen = self.stop - self.left
        still_to_skip = max(self.start - seen, 0)
        read = range(min(count, self.left))
        return read[still_to_skip:]

    def advance(self, count: int) -> None:
        """Count some items as read."""
        self._ticks = repeat(True, self.left - count)

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        kept = self.kept_of(self.left)
        return islice(compress(items, self._ticks), kept.start, kept.stop)

    def by_rank(self, block: Block, ranks: list[int]) -> Block:
        start = self.start
        stop = self.stop
        return block.take(Mask([start <= rank < stop for rank in ranks]))


class SortOrder(NamedTuple):
    """The keys by which a stage orders the items, and the direction of each."""

    keys: Sequence[Node]
    descending: Sequence[bool]


class Gatherer(StageClass):
    """A stage that reads all items before it yields any. A table comes to it as an `Offer`.

    It may yield tables too, if it declares `gives="tables"`.
    """

    wanted: int | None = None
    """How many items the next stage takes, if that is limited. The run sets it."""
    takes_list: Callable[[list[Any]], bool] | None = None
    """A function that tells whether to offer it a list of items too. It must take that offer."""

    @property
    def why_not_on_tables(self) -> str | None:
        """The reason why these settings need each record as a dict, if they do."""
        return None

    @property
    def sort_order(self) -> SortOrder | None:
        """Its order, if the stage does nothing but sort, and sets no limit of its own on memory."""
        return None


class Reducer(StageClass):
    """A stage that reduces all items in three steps, so that workers can share the first."""

    def partial(self, items: Iterable[Any]) -> Any:
        """Return the partial result of some of the items."""
        raise NotImplementedError

    def combine(self, so_far: Any, later: Any) -> Any:
        """Join the partial results of earlier and later items."""
        raise NotImplementedError

    def finish(self, total: Any) -> Iterator[Any]:
        """Yield the output, from the partial result of all items."""
        raise NotImplementedError

    @staticmethod
    def why_not_in_parts(*settings: Any, **named: Any) -> str | None:
        """Return the reason why these settings allow no sharing among workers, if they do not."""
        return None

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        return self.finish(self.partial(items))


def first_items_taken(stage: Stage) -> int | None:
    """Return how many items a stage takes from the start, if it keeps just those."""
    if stage.traits.keeps is None:
        return None
    kept: slice = stage.ask(stage.traits.keeps)
    if kept.start or kept.step:
        return None
    count: int | None = kept.stop
    return count


def keeps_all(stage: Stage) -> bool:
    """Tell whether a stream stage hands on every item, so that its output need not be counted."""
    return stage.traits.keeps is not None and stage.ask(stage.traits.keeps) == slice(None)
