"""Making stages from functions and settings, and refusing those that are wrong."""

import builtins
import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, MethodDescriptorType
from typing import Any

from pipekit.core.annotations import checked_setting
from pipekit.core.definition import (
    Chain,
    Composable,
    Definition,
    Stage,
    is_built_in,
    is_plain_function,
    leaves,
    parts_of,
    rebuild,
)
from pipekit.core.errors import PipelineError, show, suggestion
from pipekit.core.expression import Expression
from pipekit.core.labels import label, name_of

MAX_STAGES = 2_000
MARK = "\0param "
"""It stands for a parameter in an f-string that Python has filled in."""


def stages_of(value: Any) -> tuple[Stage, ...]:
    """The stages of a pipeline, a declared stage, a callable, or a list of those."""
    if is_plain_function(value) and _takes_one_item(value.__code__):
        return (Stage(Definition(value)),)  # `inspect.signature` would take ten times as long
    if isinstance(value, Stage):
        return (value,)
    if isinstance(value, Composable):
        return value.stages
    if type(value) in (MethodDescriptorType, type) or getattr(value, "__self__", None) is builtins:
        return _stages_of_known(value)
    if callable(value):
        return (configure(Definition(value), (), {}),)
    if isinstance(value, list | tuple):
        return tuple(stage for inner in value for stage in stages_of(inner))
    from pipekit.core.refusals import not_a_stage

    raise not_a_stage(value)


def _takes_one_item(code: CodeType) -> bool:
    return code.co_argcount == 1 and not code.co_kwonlyargcount


@lru_cache(maxsize=256)
def _stages_of_known(func: Any) -> tuple[Stage, ...]:
    """Remember the stages of classes and of functions in C, whose signatures are slow to read."""
    return (configure(Definition(func), (), {}),)


def check_shape(stages: tuple[Stage, ...]) -> None:
    if len(stages) > MAX_STAGES:
        raise PipelineError(f"there are {len(stages):,} stages; the limit is {MAX_STAGES:,}")
    for number, stage in enumerate(stages, 1):
        if stage.kind == "source" and number > 1:
            raise PipelineError(
                f"stage {number}, {label(stage)}, is a source, so it must come first\n"
                "to read several sources, use merge"
            )
        if stage.kind == "sink" and number < len(stages):
            raise PipelineError(
                f"stage {number}, {label(stage)}, is a sink, so nothing can follow it\n"
                "to write to several places, use branch"
            )


def configure(
    definition: Definition, args: Iterable[Any], kwargs: Mapping[str, Any], alias: str | None = None
) -> Stage:
    """Give a function its settings."""
    name = alias or name_of(definition.func)
    signature, args, func = definition.settings, tuple(args), definition.func
    if not args and (parts_of(func) or type(func).__module__.startswith("fasttransform.")):
        from pipekit.core.refusals import check_is_ready

        check_is_ready(func, kwargs)
    try:
        if unknown := [key for key in kwargs if definition.parameter_for(key) is None]:
            raise TypeError(_no_such_keyword(definition, name, args, kwargs, unknown[0]))
        # Python lets a field share the name of a positional-only parameter, and `bind` does not.
        named = {
            key: None
            for key in kwargs
            if definition.parameter_for(key) is signature.parameters.get(key)
        }
        may_supply = type(func) is FunctionType and hasattr(func, "__wrapped__")  # as a decorator
        (signature.bind_partial if may_supply else signature.bind)(*args, **named)
        is_ours = definition.takes_run and is_built_in(func)  # our connectors take a path as text
        given = rebuild((args, dict(kwargs)), _with_text_paths if is_ours else _with_templates)
        args = tuple(_setting(definition, place, value) for place, value in enumerate(given[0]))
        kwargs = {key: _setting(definition, key, value) for key, value in given[1].items()}
        if definition.check and not any(hasattr(type(one), "is_param") for one in leaves(given)):
            definition.check(*args, **kwargs)
        elif getattr(func, "__objclass__", None) is str:  # only a call shows what a method takes
            from pipekit.core.refusals import try_method

            try_method(func, args, kwargs)
        return Stage(definition, args, tuple(kwargs.items()), alias, given)
    except (TypeError, ValueError) as error:
        hint = "" if "\n" in str(error) else f"\nit is written {usage(definition, name)}"
        raise PipelineError(f"{name}: {error}{hint}") from None


def _no_such_keyword(
    definition: Definition, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str
) -> str:
    """Word the mistake of a keyword that names no setting, or one that goes by position."""
    parameters = definition.settings.parameters
    if key not in parameters:
        by_name = [one for one in parameters if definition.parameter_for(one) is not None]
        return f"there is no setting {show(key)}{suggestion(key, by_name)}"
    cause = f"{key} is given by position, without its name"
    parameter, value = parameters[key], kwargs[key]
    is_next = definition.parameter_for(len(args)) is parameter
    others = {other: setting for other, setting in kwargs.items() if other != key}
    is_only_mistake = all(definition.parameter_for(other) is not None for other in others)
    if not is_next or not is_only_mistake or value is None or key in definition.pipelines:
        return cause  # the caller adds the signature
    values = [value]
    if parameter.kind is parameter.VAR_POSITIONAL and isinstance(value, list | tuple):
        values = list(value)
    corrected = Stage(definition, (*args, *values), tuple(others.items()), name)
    return f"{cause}\nwrite {label(corrected)}"


def usage(definition: Definition, name: str) -> str:
    bare = [p.replace(annotation=p.empty) for p in definition.settings.parameters.values()]
    return f"{name}{inspect.Signature(bare)}".replace("'", '"')


def _setting(definition: Definition, place: int | str, value: Any) -> Any:
    parameter = definition.parameter_for(place)
    assert parameter is not None
    name = place if isinstance(place, str) else parameter.name
    if value is None and parameter.default is None and name == parameter.name:
        return None
    nests = parameter.name in definition.pipelines and not (
        parameter.default == () and isinstance(value, Mapping)
    )
    if not nests and parameter.name not in definition.expressions:
        if any(isinstance(leaf, Expression) for leaf in leaves(value)):
            raise TypeError(f"{name} cannot be an expression")
        return checked_setting(name, value, parameter.annotation)

    def settle(name: str, value: Any) -> Any:
        if nests:
            value = Chain(stages_of(value))
            check_shape(value)
        elif type(value) in (list, tuple, dict) and Expression in map(type, leaves(value)):
            raise TypeError(f"{name} holds an expression\nwrite all of it as one expr(...)")
        elif callable(value) and isinstance(value, Composable):
            stages_of(value)  # fails now if it lacks a setting
        return checked_setting(name, value, parameter.annotation)

    if parameter.kind is parameter.POSITIONAL_ONLY and parameter.default is None:
        if not isinstance(value, Mapping):
            raise TypeError("name each field, as field=..., or give one dict")
        return {key: settle(key, inner) for key, inner in value.items()}
    return settle(name, value)


def _with_templates(value: Any) -> Any:
    is_marked = type(value) is str and MARK in value and "pipekit.core.params" in sys.modules
    return sys.modules["pipekit.core.params"].unmarked(value) if is_marked else value


def _with_text_paths(value: Any) -> Any:
    return _with_templates(os.fspath(value) if isinstance(value, os.PathLike) else value)
