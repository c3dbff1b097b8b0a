"""Building the message of a stage's failure: its place and its cause, with secrets hidden."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipekit.core.catalogue import is_built_in
from pipekit.core.errors import PipekitError, StageError, explain, shorten
from pipekit.core.labels import label, name_of
from pipekit.core.masking import Masker
from pipekit.core.stage import Stage

MOST_LINES = 20
_WIDEST_LINE = 1_000
_ALSO_ACCEPTED: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}
"""The classes that a type checker accepts in the place of each of these."""


def title(stage: Stage, number: int | None) -> str:
    """Name a stage at the start of a sentence."""
    if number:
        return f"stage {number}, {label(stage)},"
    return label(stage)


def describe_record(number: int, maker: str | None) -> str:
    """Name an item by its number. `maker` is the stage, such as `sort`, whose output it counts."""
    if maker:
        return f"item {number} of the output of {maker}"
    return f"record {number}"


def type_notes(stage: Stage, item: Any, cause: Exception) -> list[str]:
    """Return a note if the item is not of the class that the stage is annotated to take."""
    func = stage.definition.func
    has_own_wording = isinstance(cause, PipekitError) and is_built_in(func)
    if has_own_wording or not stage.is_fused:
        return []
    wanted = stage.definition.item_class
    if wanted is None or _is_instance(item, wanted):
        return []
    name = stage.alias or name_of(func)
    given = "None" if item is None else type(item).__name__
    return [f"{name} is annotated to take {wanted.__name__}, but was given {given}"]


def add_type_notes(stage: Stage, error: Exception, item: Any) -> None:
    """Add the notes of `type_notes` to an error."""
    for note in type_notes(stage, item, error):
        error.add_note(note)


def _is_instance(item: Any, kind: type) -> bool:
    try:
        return isinstance(item, (kind, *_ALSO_ACCEPTED.get(kind, ())))
    except TypeError:  # some classes are only for annotations
        return True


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
    lines += [note for note in type_notes(stage, item, cause) if note not in lines]
    lines = [masker.hide_all(line, secrets) for line in lines]
    lines += hints
    detail = "".join(f"\n  {shorten(line, _WIDEST_LINE)}" for line in lines)
    error = StageError(shorten(masker.hide(heading), _WIDEST_LINE) + detail)
    error.stage = label(stage)
    error.item = item
    error.cause = cause
    error.__cause__ = cause
    return error
