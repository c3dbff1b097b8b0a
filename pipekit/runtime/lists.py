"""Passing a whole list through pure stages, which can be tried again if an item fails."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.loops import compile_batch, pieces
from pipekit.core.stage import Stage
from pipekit.tables.stream_classes import Slicer

TIMED_APART = 16
"""Stages are quicker together, so they are timed apart on only one in so many lists."""

Results = tuple[list[Any], Sequence[int]]
"""Some items, and the index of each in its origin."""
ListFunction = Callable[[list[Any], Sequence[int], list[int], list[int]], Results]
"""Takes items, their indices, and the counts `dropped` and `made`, which it adds to."""


def can_take_lists(stages: Sequence[Stage]) -> bool:
    """Tell whether stages can take a list whole.

    Two that expand could make it far too long. So could one, for a slicer that is about to stop.
    """
    expanding = [stage for stage in stages if stage.kind == "expand"]
    others = [stage for stage in stages if not stage.definition.is_subclass(Slicer)]
    most_expanding = 1 if len(others) == len(stages) else 0
    return len(expanding) <= most_expanding and all(map(_can_be_tried_again, others))


def _can_be_tried_again(stage: Stage) -> bool:
    # A stage that passes an item on to a pipeline may use up an iterator, though it is pure.
    is_simple = bool(stage.traits.operations) or not stage.references
    return is_simple and stage.is_fused and stage.is_pure


class ListPlan:
    """The stages of a group as functions of a list, which are compiled when the first comes.

    `slicers` has the group's stream stages by their index. If the plan `accepts` a list, a reader
    calls `together`, or `timed` for `stats=True`. Both raise if any item fails. They change no
    slicer, so that the list can be tried again, until the reader calls `commit`.
    """

    def __init__(
        self, stages: Sequence[Stage], binder: Binder, slicers: Mapping[int, Slicer]
    ) -> None:
        self._stages = stages
        self._binder = binder
        self._slicers = slicers
        self._sliced: dict[int, int] = {}
        """The number of items that the latest list has brought to each slicer."""
        self._lists_timed = 0
        self._shares = [1.0] * len(stages)
        """The seconds that each stage took when they were last timed apart."""
        self.beats_a_table = bool(slicers) and not any(one.traits.on_table for one in stages)
        """Only slicers would gain by a table of the records, and they gain more by the list."""

    def accepts(self, items: list[Any]) -> bool:
        """Tell a list within which no stage can stop. No item after a stop may be touched."""
        return all(len(items) < slicer.left for slicer in self._slicers.values())

    def commit(self) -> None:
        """Move the slicers past the latest list."""
        for index, count in self._sliced.items():
            self._slicers[index].advance(count)

    def together(
        self, items: list[Any], indices: Sequence[int], dropped: list[int], made: list[int]
    ) -> Results:
        """Pass a list through all stages."""
        for function in self._fused:
            items, indices = function(items, indices, dropped, made)
        return items, indices

    @cached_property
    def _fused(self) -> list[ListFunction]:
        return [self._function(piece) for piece in pieces(self._stages)]

    @cached_property
    def _apart(self) -> list[ListFunction]:
        return [self._function(range(index, index + 1)) for index in range(len(self._stages))]

    def _function(self, piece: range) -> ListFunction:
        if piece.start in self._slicers:
            return partial(self._slice, piece.start)
        bound = [self._binder.bind(self._stages[index]) for index in piece]
        return compile_batch(bound, piece.start)

    def _slice(
        self,
        index: int,
        items: list[Any],
        indices: Sequence[int],
        dropped: list[int],
        made: list[int],
    ) -> Results:
        kept = self._slicers[index].kept_of(len(items))
        self._sliced[index] = len(items)
        made[index] += len(kept)
        dropped[index] += len(items) - len(kept)
        return items[kept.start : kept.stop], indices[kept.start : kept.stop]

    def timed(
        self,
        seconds: list[float],
        items: list[Any],
        indices: Sequence[int],
        dropped: list[int],
        made: list[int],
    ) -> Results:
        """Do as `together` does, and add each stage's share of the time to `seconds`."""
        is_apart = self._lists_timed % TIMED_APART == 0
        self._lists_timed += 1
        functions = self._apart if is_apart else [self.together]
        durations = []
        for function in functions:
            start = time.perf_counter()
            items, indices = function(items, indices, dropped, made)
            durations.append(time.perf_counter() - start)
        if is_apart:
            self._shares = durations
        per_share = sum(durations) / (sum(self._shares) or 1)
        for index, share in enumerate(self._shares):
            seconds[index] += share * per_share
        return items, indices
