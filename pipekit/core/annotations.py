"""Checking a setting against its annotation, and converting it to that type."""

import inspect
import os
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import Enum, EnumType
from itertools import chain, repeat
from typing import Annotated, Any, Literal

from pipekit.core.definition import Definition, SettingKey
from pipekit.core.errors import PipelineError, show
from pipekit.core.references import Env, Unfilled

_LITERALS = (str, int, float, Decimal, bool, type(None), list, tuple, dict, set, frozenset)
_COLLECTIONS = (list, tuple, set, frozenset)
_UNIONS = (typing.Union, types.UnionType)
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "True or False"}
_LONGEST_SHOWN = 20
"""An error does not show a longer text, as that may be a secret."""


def between(low: float, high: float = sys.maxsize) -> Callable[[Any], Any]:
    """Return a check that a number is from `low` to `high`, for use in `Annotated`."""

    def check(number: Any) -> Any:
        try:
            is_within = number is None or low <= number <= high
        except TypeError:
            raise ValueError(f"it must be a number, not {show(number)}") from None
        if not is_within:
            limit = f"at most {high:,}" if number > high else f"at least {low}"
            raise ValueError(f"it must be {limit}, not {number}")
        return number

    return check


Count = Annotated[int, between(0)]
"""The annotation of a setting that is a whole number from 0 up."""


def checked_setting(name: str, value: Any, annotation: Any) -> Any:
    """Convert a setting to its annotated type, and apply each function in its `Annotated`."""
    checks: list[Any] = []
    if typing.get_origin(annotation) is Annotated:
        annotation, *checks = typing.get_args(annotation)
    if annotation not in (type(value), Any, inspect.Parameter.empty):
        value = coerced(name, value, annotation)
    for check in checks:
        if inspect.isfunction(check) and not isinstance(value, Env):
            try:
                value = check(value)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    return value


def coerced(name: str, value: Any, annotation: Any) -> Any:
    """Convert a setting to the annotated type, or raise a `TypeError` that says what it must be."""
    try:
        return _converted(value, annotation)
    except TypeError:
        may_be_secret = isinstance(value, str) and len(value) > _LONGEST_SHOWN
        given = type(value).__name__ if may_be_secret else show(value)
        raise TypeError(f"{name} must be {_in_words(annotation)}, not {given}") from None


def from_variable(text: str, variable: Env, definition: Definition, place: SettingKey) -> Any:
    """Convert an environment variable's text for a setting. No error shows that text."""
    parameter = definition.parameter_for(place)
    assert parameter
    try:
        return _converted(text, parameter.annotation)
    except TypeError:
        raise PipelineError(f"{variable!r} must be {_in_words(parameter.annotation)}") from None


def _in_words(annotation: Any) -> str:
    """Say in words what an annotation asks for."""
    origin = typing.get_origin(annotation)
    options = typing.get_args(annotation)
    if origin is Annotated:
        return _in_words(options[0])
    if origin in _UNIONS:
        return " or ".join(_in_words(option) for option in options if option is not type(None))
    if origin is Literal:
        return " or ".join(map(repr, options))
    if isinstance(annotation, EnumType):
        members: Iterable[Enum] = annotation
        return " or ".join(repr(member.value) for member in members)
    if annotation in _WORDS:
        return _WORDS[annotation]
    kind = origin or annotation
    return f"a {kind.__name__.lower()}"


def _converted(value: Any, annotation: Any) -> Any:
    """Convert a literal to the annotated type, or raise `TypeError`.

    An object that is no literal is returned as it is.
    """
    if isinstance(value, Unfilled):
        return value
    kind = typing.get_origin(annotation) or annotation
    options = typing.get_args(annotation)
    if kind is Annotated:
        return _converted(value, options[0])
    if kind in _UNIONS:
        return _converted_to_union(value, options)
    if kind is Literal:
        return _only_if(isinstance(value, Env) or value in options, value)
    if isinstance(value, Env):
        return _only_if(kind is str or kind not in _LITERALS, value)
    if isinstance(kind, EnumType):
        return _enum_member(value, kind)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in _LITERALS:
        return _converted_literal(value, kind, options)
    if callable(value) and kind in _WORDS:
        raise TypeError
    return value


def _converted_literal(value: Any, kind: Any, options: tuple[Any, ...]) -> Any:
    module = getattr(kind, "__module__", "")
    if module.startswith("pathlib"):
        return kind(value)
    if kind is float and type(value) in (float, Decimal):
        return float(value)
    if kind in (int, float):
        return _only_if(type(value) is int, value)
    if kind is Decimal and type(value) in (int, float):
        return Decimal(repr(value))
    if kind in _COLLECTIONS:
        return _converted_collection(value, kind, options)
    if kind in (abc.Sequence, abc.Iterable, abc.Collection) and type(value) in (list, tuple):
        return _converted_collection(value, list, options)
    if kind in (dict, abc.Mapping) and type(value) is dict and options:
        return {key: _converted(inner, options[-1]) for key, inner in value.items()}
    if kind in _LITERALS or module in ("collections.abc", "os"):
        return _only_if(isinstance(value, kind), value)
    return value


def _only_if(fits: bool, value: Any) -> Any:
    """Return the value if it fits its annotation, and otherwise raise `TypeError`."""
    if not fits:
        raise TypeError
    return value


def _converted_to_union(value: Any, options: tuple[Any, ...]) -> Any:
    """Convert to the option whose type the value has already, or else to the first that fits."""
    fitting = []
    for option in options:
        with suppress(TypeError):
            fitting.append(_converted(value, option))
    if not fitting:
        raise TypeError
    for converted in fitting:
        if type(converted) is type(value):
            return converted
    return fitting[0]


def _enum_member(value: Any, enum: Any) -> Any:
    """Find the member of an enum by its value, or else by its name."""
    with suppress(ValueError):
        return enum(value)
    if value not in enum.__members__:
        raise TypeError
    return enum[value]


def _converted_collection(value: Any, kind: Any, options: tuple[Any, ...]) -> Any:
    """Convert the members. A list may stand for a tuple or a set, as a config has only lists."""
    if type(value) not in _COLLECTIONS:
        raise TypeError
    annotations: Iterable[Any]
    if kind is tuple and ... not in options:
        annotations = chain(options, repeat(Any))
    else:
        annotations = repeat(options[0] if options else Any)
    members = map(_converted, value, annotations)
    if kind in (set, frozenset):
        return kind(members)
    if type(value) in (set, frozenset):  # it has no order to give
        raise TypeError
    return type(value)(members)
