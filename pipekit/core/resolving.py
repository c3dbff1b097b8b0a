"""Resolving the references among a stage's settings: variables, expressions and pipelines."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from pipekit.core.definition import (
    Chain,
    Declaration,
    Env,
    Stage,
    contents,
    is_built_in,
    rebuild,
)
from pipekit.core.expression import Expression


def resolved(binder: Any, stage: Stage) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the settings of a stage, with each reference as what it stands for."""
    for one in contents(stage):
        if hasattr(type(one), "is_param"):
            stage = one.settled(stage)
            break
    for name in variables_of(stage):  # a pipeline among the settings is bound only when called
        binder.environment(name)
    definition = stage.definition
    settings: dict[Any, Any] = dict(enumerate(stage.args)) | dict(stage.kwargs)
    for place in stage.references:
        given = settings[place]
        settings[place] = rebuild(given, partial(_resolve, binder, stage))
        if isinstance(given, Env) and not is_built_in(definition.func):
            from pipekit.core.coercion import from_variable

            settings[place] = from_variable(settings[place], given, definition, place)
    args, kwargs = tuple(map(settings.pop, range(len(stage.args)))), settings
    if definition.check and any(isinstance(value, Env) for value in stage.referenced()):
        definition.check(*args, **kwargs)
    return args, kwargs


def _resolve(binder: Any, stage: Stage, value: Any) -> Any:
    if isinstance(value, Env):
        return binder.environment(value.name)
    if isinstance(value, Expression):
        from pipekit.expressions.formula import Formula

        return Formula(value, binder)
    if isinstance(value, Chain) and not stage.definition.takes_run:
        return Nested(value, binder)
    if isinstance(value, Declaration) and stage.definition.expressions:
        return Nested(value.stages, binder)
    takes_functions = stage.definition.expressions and is_built_in(stage.definition.func)
    return binder.waiting_for(value) if takes_functions and callable(value) else value


class Nested:
    """A pipeline that is a setting, as a function. Its errors are its stages' own, with a note."""

    def __init__(self, stages: tuple[Stage, ...], binder: Any) -> None:
        self.stages, self.binder = stages, binder
        self.is_map = all(stage.kind == "map" for stage in stages)

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        return self.binder.compose(self.stages)  # type: ignore[no-any-return]

    @cached_property
    def stream(self) -> Callable[[Iterable[Any]], list[Any]]:
        """Pass items through its stages, and return a list of what comes out."""
        from pipekit.core.loops import compile_lazily

        results = compile_lazily(self.stages, self.binder)
        return lambda items: list(results(items))

    def __call__(self, item: Any) -> Any:
        return self.function(item)


def variables_of(stage: Stage, *, in_functions: bool = True) -> Iterator[str]:
    """Yield the environment variables that a stage refers to, however deep."""
    return (one.name for one in contents(stage, in_functions=in_functions) if type(one) is Env)
