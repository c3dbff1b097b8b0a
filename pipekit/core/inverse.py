"""Finding the stages that undo others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pipekit.core.definition import Declaration, Definition
from pipekit.core.errors import PipelineError
from pipekit.core.labels import label
from pipekit.core.settings import configure
from pipekit.core.stage import Stage
from pipekit.core.traits import Traits


class FromSettings(partial[Any]):
    """An inverse that takes only the stage's settings, and returns the pipeline that undoes it."""


Declare = Callable[[Definition], Callable[..., Any]]


def inverses(stages: Sequence[Stage], declare: Declare) -> list[object]:
    """Return the inverse of each stage, last to first. Each has its stage as its own inverse."""
    lacking = [label(stage) for stage in stages if _undoing_function(stage) is None]
    if lacking:
        raise PipelineError(
            f"there is no inverse of {', '.join(lacking)}\ndeclare one with @stage(inverse=...)"
        )
    return [_inverse(stage, declare) for stage in reversed(stages)]


def _inverse(stage: Stage, declare: Declare) -> object:
    undo = _undoing_function(stage)
    if isinstance(undo, FromSettings):
        return stage.ask(undo)
    if isinstance(undo, Declaration):
        definition = undo.definition
    else:
        definition = Definition(undo, traits=Traits(inverse=declare(stage.definition)))
    return configure(definition, stage.args, dict(stage.kwargs))


def _undoing_function(stage: Stage) -> Any:
    """Return the declared inverse, or the `decode` of a transform, or None."""
    if stage.traits.inverse:
        return stage.traits.inverse
    func: Any = stage.definition.func
    return func.decode if _decodes(func) else None


def _decodes(func: object) -> bool:
    """Tell whether this is a fasttransform transform that decodes, or a pipeline of those."""
    if not any(kind.__module__.startswith("fasttransform.") for kind in type(func).__mro__):
        return False
    transforms = getattr(func, "fs", [func])
    return bool(transforms) and all(hasattr(one, "decodes") for one in transforms)
