"""Passing a whole list through pure stages, which can be tried again if an item fails."""

import time
from collections.abc import Sequence
from functools import cached_property
from inspect import ismethod
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.copier import has_users_code
from pipekit.core.definition import Stage
from pipekit.core.loops import compile_batch
from pipekit.runtime.inspecting import built_in_name

TIMED_APART = 16
"""Stages are quicker together, so they are timed apart on only one in so many lists."""


def are_pure(stages: Sequence[Stage]) -> bool:
    """Two expand stages could multiply one item past all bounds, and `unbatch` may drain it."""
    expands = [built_in_name(one) for one in stages if one.kind == "expand"]
    return all(map(_is_pure, stages)) and len(expands) < 2 and "unbatch" not in expands


def _is_pure(stage: Stage) -> bool:
    """Tell whether a stage can be called again at no risk."""
    is_method = ismethod(stage.definition.func)  # such as the filter of `incremental`
    is_simple = stage.definition.operations or not (stage.references or is_method)
    return (
        bool(is_simple)
        and not stage.definition.effects
        and stage.is_fused
        and not has_users_code(stage)
    )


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
