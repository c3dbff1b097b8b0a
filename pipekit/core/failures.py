"""The wording of a stage's failure in a stream or a run: its place, its cause, and no secret."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipekit.core.errors import StageError, explain, shorten
from pipekit.core.labels import label
from pipekit.core.masking import Masker
from pipekit.core.stage import Stage

MOST_LINES = 20


def title(stage: Stage, number: int | None) -> str:
    """Name a stage at the start of a sentence."""
    return f"stage {number}, {label(stage)}," if number else label(stage)


def describe_record(number: int, maker: str | None) -> str:
    """Name an item by its number. `maker` is the stage, such as `sort`, whose output it counts."""
    return f"item {number} of the output of {maker}" if maker else f"record {number}"


def stage_error(
    masker: Masker,
    stage: Stage,
    heading: str,
    cause: Exception,
    item: Any,
    secrets: Mapping[str, str],
    hints: Iterable[str] = (),
) -> StageError:
    """Make the error of a stage. `secrets` are those that `Masker.clean` found in the item."""
    lines = explain(cause).split("\n")[:MOST_LINES]
    lines += getattr(cause, "__notes__", ())
    lines = [masker.hide_all(line, secrets) for line in lines]
    lines += hints
    detail = "".join(f"\n  {shorten(line, 1_000)}" for line in lines)
    error = StageError(shorten(masker.hide(heading), 1_000) + detail)
    error.stage = label(stage)
    error.item = item
    error.cause = error.__cause__ = cause
    return error
