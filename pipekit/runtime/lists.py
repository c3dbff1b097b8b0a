"""Passing a whole list through pure stages, which can be tried again if an item fails."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.loops import compile_batch
from pipekit.core.stage import Stage

TIMED_APART = 16
"""Stages are quicker together, so they are timed apart on only one in so many lists."""

Results = tuple[list[Any], Sequence[int]]
"""Some items, and the index of each in its origin."""
ListFunction = Callable[[list[Any], Sequence[int], list[int], list[int]], Results]
"""Takes items, their indices, and the counts `dropped` and `made`, which it adds to."""


def can_take_lists(stages: Sequence[Stage]) -> bool:
    """Tell whether stages can take a list whole. Two that expand could make it far too long."""
    expanding = [stage for stage in stages if stage.kind == "expand"]
    return len(expanding) < 2 and all(map(_can_be_tried_again, stages))


def _can_be_tried_again(stage: Stage) -> bool:
    # A stage that passes an item on to a pipeline may use up an iterator, though it is pure.
    is_simple = bool(stage.traits.operations) or not stage.references
    return is_simple and stage.is_fused and stage.is_pure


class ListPlan:
    """The stages of a group as one function of a list, which is compiled when the first comes.

    A reader calls `together`, or `timed` for `stats=True`. Both raise if any item fails.
    """

    def __init__(self, stages: Sequence[Stage], binder: Binder) -> None:
        self._stages = stages
        self._binder = binder
        self._lists_timed = 0
        self._shares = [1.0] * len(stages)
        """The seconds that each stage took when they were last timed apart."""

    @cached_property
    def together(self) -> ListFunction:
        """The function that passes a list through all stages."""
        return compile_batch([self._binder.bind(stage) for stage in self._stages])

    @cached_property
    def _apart(self) -> list[ListFunction]:
        return [
            compile_batch([self._binder.bind(stage)], index)
            for index, stage in enumerate(self._stages)
        ]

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
