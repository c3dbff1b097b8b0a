"""Making stages from functions and settings, and refusing those that are wrong."""

import builtins
import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from inspect import Parameter
from types import CodeType, MethodDescriptorType
from typing import Any

from pipekit.core.annotations import checked_setting
from pipekit.core.definition import Composable, Definition, SettingKey, definition_of, is_field_dict
from pipekit.core.errors import PipelineError, show
from pipekit.core.expression import Expression
from pipekit.core.functions import is_plain_function, is_text_method
from pipekit.core.labels import label, name_of
from pipekit.core.references import PARAM_MARK, Operand, Unfilled
from pipekit.core.signatures import check_is_ready, check_signature, try_text_method, usage
from pipekit.core.stage import Chain, Stage, leaves, rebuild
from pipekit.core.traits import Role

MAX_STAGES = 2_000
_TAKE_PATHS_AS_TEXT = frozenset({Role.PATH, Role.GLOB, Role.COMMAND})


def stages_of(value: Any) -> tuple[Stage, ...]:
    """Return the stages of a pipeline, a declared stage, a callable, or a list of those."""
    if is_plain_function(value) and _takes_one_item(value.__code__):
        return (Stage(Definition(value)),)  # `inspect.signature` would take ten times as long
    if isinstance(value, Stage):
        return (value,)
    if isinstance(value, Composable):
        return value.stages
    # These are a method such as `str.upper`, a class, and a built-in function such as `len`.
    if type(value) in (MethodDescriptorType, type) or getattr(value, "__self__", None) is builtins:
        return _cached_stages_of(value)
    if callable(value):
        return (configure(definition_of(value), (), {}),)
    if isinstance(value, list | tuple):
        stages: list[Stage] = []
        for inner in value:
            stages += stages_of(inner)
        return tuple(stages)
    raise _not_a_stage(value)


def _takes_one_item(code: CodeType) -> bool:
    return code.co_argcount == 1 and not code.co_kwonlyargcount


@lru_cache(maxsize=256)
def _cached_stages_of(func: Callable[..., Any]) -> tuple[Stage, ...]:
    """Return the stage of a class or a C function. It is cached, as their signatures are slow."""
    return (configure(definition_of(func), (), {}),)


def _not_a_stage(value: object) -> PipelineError:
    hint = ""
    if isinstance(value, str):
        hint = "\nfor names, use Pipeline.from_names or Pipeline.parse"
    elif isinstance(value, set | frozenset):
        hint = "\na set has no order, so put the stages in a list"
    elif isinstance(value, Expression):
        hint = "\nan expression goes within a stage that takes one, such as derive or where"
    elif isinstance(value, dict):
        hint = (
            "\nfor a config, use Pipeline.from_names; "
            'for data as a source, write stage(lambda: rows, kind="source")'
        )
    return PipelineError(f"{show(value)} is not a stage: it cannot be called{hint}")


def check_shape(stages: tuple[Stage, ...]) -> None:
    """Refuse too many stages, a source that is not first, and a sink that is not last."""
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
    """Make a stage from a function and its settings, which are checked and converted."""
    name = alias or name_of(definition.func)
    args = tuple(args)
    if not args:
        check_is_ready(definition.func, kwargs)
    try:
        if not _has_operands(args, kwargs):  # their expression has checked the whole call
            check_signature(definition, name, args, kwargs)
        return _configured(definition, args, dict(kwargs), alias)
    except (TypeError, ValueError) as error:
        has_hint = "\n" in str(error)
        hint = "" if has_hint else f"\nit is written {usage(definition, name)}"
        raise PipelineError(f"{name}: {error}{hint}") from None


def _configured(
    definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any], alias: str | None
) -> Stage:
    given = rebuild((args, kwargs), _with_template)
    given_args, given_kwargs = given
    args = tuple(_setting(definition, place, value) for place, value in enumerate(given_args))
    kwargs = {key: _setting(definition, key, value) for key, value in given_kwargs.items()}
    if _has_operands(args, kwargs):
        pass  # each record's values complete the settings, and are checked then
    elif definition.traits.check:
        has_params = any(isinstance(leaf, Unfilled) for leaf in leaves(given))
        if not has_params:  # it is configured again when they are filled in
            definition.traits.check(*args, **kwargs)
    elif is_text_method(definition.func):  # only a call shows what a method takes
        try_text_method(definition.func, args, kwargs)
    return Stage(definition, args, tuple(kwargs.items()), alias, given)


def _setting(definition: Definition, place: SettingKey, value: Any) -> Any:
    """Check one setting, and return it in the form that the stage holds."""
    if type(value) is Operand:
        return value
    parameter = definition.parameter_for(place)
    assert parameter is not None
    name = place if isinstance(place, str) else parameter.name
    if value is None and parameter.default is None and name == parameter.name:
        return None
    if definition.roles[parameter.name] & _TAKE_PATHS_AS_TEXT:
        value = rebuild(value, _path_as_text)

    takes_pipeline = parameter.name in definition.traits.pipelines
    if takes_pipeline and not (isinstance(value, Mapping) and parameter.default == ()):
        convert = _pipeline_setting
    elif parameter.name in definition.traits.expressions:
        convert = _expression_setting
    else:
        return _plain_setting(name, value, parameter)

    if not is_field_dict(parameter):
        return convert(name, value, parameter)
    if not isinstance(value, Mapping):
        raise TypeError("name each field, as field=..., or give one dict")
    return {field: convert(field, inner, parameter) for field, inner in value.items()}


def _plain_setting(name: str, value: Any, parameter: Parameter) -> Any:
    if _holds_expression(value):
        raise TypeError(f"{name} cannot be an expression")
    return checked_setting(name, value, parameter.annotation)


def _pipeline_setting(name: str, value: Any, parameter: Parameter) -> Any:
    if isinstance(value, dict) and parameter.kind is Parameter.VAR_POSITIONAL:
        raise TypeError(f"{show(value)} is a dict, and not a pipeline")  # `configure` adds usage
    chain = Chain(stages_of(value))
    check_shape(chain)
    return checked_setting(name, chain, parameter.annotation)


def _expression_setting(name: str, value: Any, parameter: Parameter) -> Any:
    if type(value) in (list, tuple, dict) and _holds_expression(value):
        raise TypeError(f"{name} holds an expression\nwrite all of it as one expr(...)")
    if isinstance(value, Composable):
        stages = stages_of(value)  # fails now if it lacks a setting
        if len(stages) == 1 and stages[0].traits.as_expression:
            value = stages[0].ask(stages[0].traits.as_expression)
    return checked_setting(name, value, parameter.annotation)


def _has_operands(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    return Operand in map(type, (*args, *kwargs.values()))


def _holds_expression(value: object) -> bool:
    return any(isinstance(leaf, Expression) for leaf in leaves(value))


def _path_as_text(value: object) -> object:
    if isinstance(value, os.PathLike):
        return _with_template(os.fspath(value))
    return value


def _with_template(value: object) -> object:
    """Turn text that holds the marks of parameters into a template. Leave all else as it is."""
    if type(value) is str and PARAM_MARK in value:
        from pipekit.core.params import unmarked  # that module imports this one

        return unmarked(value)
    return value
