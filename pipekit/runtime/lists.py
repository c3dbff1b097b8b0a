"""Passing a whole list through pure stages, which can be tried again if an item fails."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.loops import compile_batch
from pipekit.core.stage import Stage

TIMED_APART = 16
"""Stages are quicker together, so they are timed apart on only one in so many lists."""


def are_pure(stages: Sequence[Stage]) -> bool:
    """Tell stages that can take a list whole. Two that expand could multiply it past all bounds."""
    expands = sum(stage.kind == "expand" for stage in stages)
    return expands < 2 and all(map(_can_be_tried_again, stages))


def _can_be_tried_again(stage: Stage) -> bool:
    """A stage that passes an item on to a pipeline may use up an iterator, though it is pure."""
    is_simple = bool(stage.traits.operations) or not stage.references
    return is_simple and stage.is_fused and stage.is_pure


class ListPlan:
    """The stages of a group, compiled for lists when the first comes."""

    def __init__(self, stages: Sequence[Stage], binder: Binder) -> None:
        self.stages, self.binder = stages, binder
        self.turn, self.shares = 0, [1.0] * len(stages)

    @cached_property
    def together(self) -> Any:
        return compile_batch(list(map(self.binder.bind, self.stages)))

    @cached_property
    def apart(self) -> list[Any]:
        return [compile_batch([self.binder.bind(one)], n) for n, one in enumerate(self.stages)]

    def timed(self, seconds: list[float], items: Any, indices: Any, *counts: Any) -> Any:
        """Do as `together` does, and add each stage's share of the time to `seconds`."""
        is_apart, taken = self.turn % TIMED_APART == 0, []
        self.turn += 1
        for function in self.apart if is_apart else [self.together]:
            start = time.perf_counter()
            items, indices = function(items, indices, *counts)
            taken.append(time.perf_counter() - start)
        shares = self.shares = taken if is_apart else self.shares
        for place, share in enumerate(shares):
            seconds[place] += sum(taken) * share / (sum(shares) or 1)
        return items, indices
