"""Making stages from functions and settings, and refusing those that are wrong."""

import builtins
import inspect
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from inspect import isfunction, signature
from types import CodeType, FunctionType, MethodDescriptorType
from typing import Any

from pipekit.core.annotations import checked_setting
from pipekit.core.definition import Composable, Definition, definition_of, is_field_dict
from pipekit.core.errors import PipelineError, show, suggestion
from pipekit.core.expression import Expression
from pipekit.core.functions import is_curried, is_plain_function, is_text_method, parts_of
from pipekit.core.labels import label, name_of
from pipekit.core.references import PARAM_MARK, Env, Unfilled
from pipekit.core.stage import Chain, Stage, leaves, rebuild
from pipekit.core.traits import Role

MAX_STAGES = 2_000
_TAKE_PATHS_AS_TEXT = frozenset({Role.PATH, Role.GLOB, Role.COMMAND})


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
        return (configure(definition_of(value), (), {}),)
    if isinstance(value, list | tuple):
        return tuple(stage for inner in value for stage in stages_of(inner))
    raise not_a_stage(value)


def _takes_one_item(code: CodeType) -> bool:
    return code.co_argcount == 1 and not code.co_kwonlyargcount


@lru_cache(maxsize=256)
def _stages_of_known(func: Any) -> tuple[Stage, ...]:
    """Remember the stages of classes and of functions in C, whose signatures are slow to read."""
    return (configure(definition_of(func), (), {}),)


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
    name, args, func = alias or name_of(definition.func), tuple(args), definition.func
    if not args and (parts_of(func) or type(func).__module__.startswith("fasttransform.")):
        check_is_ready(func, kwargs)
    try:
        _check_signature(definition, name, args, kwargs)
        given = rebuild((args, dict(kwargs)), _with_template)
        args = tuple(_setting(definition, place, value) for place, value in enumerate(given[0]))
        kwargs = {key: _setting(definition, key, value) for key, value in given[1].items()}
        if check := definition.traits.check:
            if not any(isinstance(one, Unfilled) for one in leaves(given)):
                check(*args, **kwargs)
        elif is_text_method(func):  # only a call shows what a method takes
            try_method(func, args, kwargs)
        return Stage(definition, args, tuple(kwargs.items()), alias, given)
    except (TypeError, ValueError) as error:
        hint = "" if "\n" in str(error) else f"\nit is written {usage(definition, name)}"
        raise PipelineError(f"{name}: {error}{hint}") from None


def _check_signature(
    definition: Definition, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    """Raise `TypeError` if the function cannot be called with these settings."""
    signature, func = definition.settings, definition.func
    named: dict[str, None] = {}
    for key in kwargs:
        parameter = definition.parameter_for(key)
        if parameter is None:
            raise TypeError(_no_such_keyword(definition, name, args, kwargs, key))
        # Python lets a field share the name of a positional-only parameter, and `bind` does not.
        if parameter is signature.parameters.get(key):
            named[key] = None
    if type(func) is FunctionType and hasattr(func, "__wrapped__"):  # a decorator may supply more
        signature.bind_partial(*args, **named)
    else:
        signature.bind(*args, **named)


def _with_template(value: Any) -> Any:
    """Turn an f-string that Python has filled with parameters into a template."""
    if type(value) is str and PARAM_MARK in value:
        from pipekit.core.params import unmarked  # which fills settings in with this module

        return unmarked(value)
    return value


def _as_text(value: Any) -> Any:
    return _with_template(os.fspath(value)) if isinstance(value, os.PathLike) else value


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
    if not is_next or not is_only_mistake or value is None or key in definition.traits.pipelines:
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
    if definition.roles[parameter.name] & _TAKE_PATHS_AS_TEXT:
        value = rebuild(value, _as_text)
    nests = parameter.name in definition.traits.pipelines and not (
        parameter.default == () and isinstance(value, Mapping)
    )
    if not nests and parameter.name not in definition.traits.expressions:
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

    if is_field_dict(parameter):
        if not isinstance(value, Mapping):
            raise TypeError("name each field, as field=..., or give one dict")
        return {key: settle(key, inner) for key, inner in value.items()}
    return settle(name, value)


def not_a_stage(value: Any) -> PipelineError:
    hint = ""
    if isinstance(value, str):
        hint = "\nfor names, use Pipeline.from_names or Pipeline.parse"
    elif isinstance(value, set | frozenset):
        hint = "\na set has no order, so put the stages in a list"
    elif isinstance(value, dict):
        hint = (
            "\nfor a config, use Pipeline.from_names; "
            'for data as a source, write stage(lambda: rows, kind="source")'
        )
    return PipelineError(f"{show(value)} is not a stage: it cannot be called{hint}")


def try_method(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Call a method of `str` on empty text, which raises if the settings are wrong."""

    def small(value: Any) -> Any:
        return "text" if isinstance(value, Env) else min(value, 9) if type(value) is int else value

    method("", *map(small, args), **{key: small(value) for key, value in kwargs.items()})


def check_is_ready(func: Any, settings: Mapping[str, Any]) -> None:
    """Check that one more argument completes a partial, and that a transform is made."""
    if isinstance(func, type):
        name = func.__name__
        raise PipelineError(f"{name} is a class of transforms\nmake one of it, as in {name}()")
    if (parts := parts_of(func)) and not _takes_the_item(
        func, *parts[:2], {**parts[2], **settings}
    ):
        raise PipelineError(
            f"{name_of(func)} cannot be called with the item as its last argument\n"
            "give it all its other arguments, and no more"
        )


def _takes_the_item(func: Any, inner: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if getattr(func, "maxi", -1) >= 0 or (isfunction(inner) and hasattr(inner, "__wrapped__")):
        return True  # a placeholder of `bind` puts it elsewhere, or a decorator may supply more
    if is_curried(func):
        from toolz.functoolz import is_valid_args  # it knows Python's own functions too

        return is_valid_args(inner, (*args, None), kwargs) is not False
    try:
        signature(inner).bind(*args, None, **kwargs)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # it has no signature
    return True
