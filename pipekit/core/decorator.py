"""`@stage` and `@pure`, which declare what a function is. decorator.pyi has their types."""

from dataclasses import replace
from typing import Any, get_args

from pipekit.core.definition import Definition, definition_of
from pipekit.core.errors import PipelineError, show, suggestion
from pipekit.core.pipeline import Declared, PureFunction
from pipekit.core.traits import Kind, Traits

StageClass = object
"""A base for a stage that is a class. It tells mypy that calling the class gives a pipeline.

mypy needs that because it ignores the decorator of a class.
"""


def stage(func: Any = None, /, *, kind: Any = "map", **traits: Any) -> Any:
    """Declare a function as a stage. Its first parameter is the item, and the rest its settings.

    >>> @stage
    ... def repeat(text, times):
    ...     return text * times
    >>> repeat(2)("ha")
    'haha'
    """
    if not callable(kind) and kind not in get_args(Kind):
        raise PipelineError(f"kind is one of {', '.join(get_args(Kind))}, not {show(kind)}")
    known = Traits.__dataclass_fields__.keys()
    for name in traits:
        if name not in known:
            raise PipelineError(f"@stage has no option {name}{suggestion(name, known)}")
    if func is None:
        return lambda func: stage(func, kind=kind, **traits)
    if not callable(func):
        raise PipelineError(f"{show(func)} is not a function\nfor a kind, write @stage(kind=...)")
    undeclared = definition_of(func).func
    plain = definition_of(undeclared)  # Python's own functions have traits already
    return Declared(Definition(plain.func, kind, replace(plain.traits, **traits)))


def pure(func: Any, /) -> Any:
    """Declare that a function has no effects, and that its result depends only on its arguments.

    A run then calls it once for each distinct input. It can still be called as before.

    >>> @pure
    ... def area(width, height):
    ...     return width * height
    >>> area(2, 3)
    6
    """
    if not callable(func):
        raise PipelineError(f"{show(func)} is not a function\nwrite @pure, with no brackets")
    definition = definition_of(func)
    traits = replace(definition.traits, pure=True)
    definition = replace(definition, traits=traits)
    if isinstance(func, Declared):  # a stage stays a stage
        return type(func)(definition)
    return PureFunction(definition)
