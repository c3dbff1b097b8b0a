"""`@stage`, which declares what a function is. decorator.pyi gives each kind its types."""

from typing import Any, get_args

from pipekit.core.definition import Definition, Kind
from pipekit.core.errors import PipelineError, show
from pipekit.core.pipeline import Declared

StageClass = object
"""mypy ignores the decorator of a class. This base tells it that calling one gives a pipeline."""


def stage(func: Any = None, /, *, kind: Any = "map", **options: Any) -> Any:
    """Declare a function as a stage. Its first parameter is the item, and the rest its settings.

    >>> @stage
    ... def repeat(text, times):
    ...     return text * times
    >>> repeat(2)("ha")
    'haha'
    """
    if not callable(kind) and kind not in get_args(Kind):
        raise PipelineError(f"kind is one of {', '.join(get_args(Kind))}, not {show(kind)}")
    if func is None:
        return lambda func: stage(func, kind=kind, **options)
    if not callable(func):
        raise PipelineError(f"{show(func)} is not a function\nfor a kind, write @stage(kind=...)")
    return Declared(Definition(func.func if isinstance(func, Declared) else func, kind, **options))
