"""Refusing the one mismatch between neighbouring stages that would raise no error in a run."""

from collections.abc import Iterable, Sequence

from pipekit.core.errors import PipelineError
from pipekit.core.labels import label
from pipekit.core.stage import Stage


def check_neighbours(before: Sequence[Stage], after: Sequence[Stage]) -> None:
    """Refuse a stage that returns `str` right before one that takes a `list`."""
    if not (before and after):
        return
    giver, taker = before[-1], after[0]
    takes_list = taker.is_fused and taker.definition.item_class is list
    if takes_list and giver.kind == "map" and giver.definition.result_class is str:
        raise PipelineError(
            f"{label(giver)} returns str, but {label(taker)} takes a list, "
            "so it would work on single letters\n"
            "put str.split between them for words, or list for letters"
        )


def joined(parts: Iterable[Sequence[Stage]]) -> list[Stage]:
    """Join some sequences of stages, and check each place where two of them meet."""
    stages: list[Stage] = []
    for part in parts:
        check_neighbours(stages, part)
        stages += part
    return stages
