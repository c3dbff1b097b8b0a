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
    """Marks an inverse that makes a pipeline from a stage's settings, and takes no item."""


def _undo(stage: Stage) -> Any:
    """Return the declared inverse, or the `decode` of a fasttransform transform that decodes."""
    func: Any = stage.definition.func
    is_transform = any(kind.__module__.startswith("fasttransform.") for kind in type(func).__mro__)
    parts = getattr(func, "fs", [func]) if is_transform else ()
    decodes = parts and all(hasattr(one, "decodes") for one in parts)
    return stage.traits.inverse or (func.decode if decodes else None)


def inverses(stages: Sequence[Stage], declare: Callable[[Definition], Any]) -> list[Any]:
    """Give the inverse of each stage, last to first. The inverse of that is the stage again."""
    if lacking := [label(one) for one in stages if _undo(one) is None]:
        raise PipelineError(
            f"there is no inverse of {', '.join(lacking)}\ndeclare one with @stage(inverse=...)"
        )

    def inverse(forward: Stage) -> Any:
        undo: Any = _undo(forward)
        if isinstance(undo, FromSettings):
            return undo(*forward.args, **dict(forward.kwargs))
        is_declared = isinstance(undo, Declaration)
        backward = (
            undo.definition
            if is_declared
            else Definition(undo, traits=Traits(inverse=declare(forward.definition)))
        )
        return configure(backward, forward.args, dict(forward.kwargs))

    return [inverse(one) for one in reversed(stages)]
