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

from pipekit.core.definition import Definition, Place
from pipekit.core.errors import PipelineError, show
from pipekit.core.references import Env, Unfilled

_LITERALS = (str, int, float, Decimal, bool, type(None), list, tuple, dict, set, frozenset)
_COLLECTIONS = (list, tuple, set, frozenset)
_UNIONS = (typing.Union, types.UnionType)
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "True or False"}


def between(low: float, high: float = sys.maxsize) -> Callable[[Any], Any]:
    """Make the check of a number's bounds."""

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
"""A whole number from 0 up."""


def checked_setting(name: str, value: Any, annotation: Any) -> Any:
    """Return a setting as its annotation wants it. Functions in an `Annotated` check it further."""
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
        may_be_secret = isinstance(value, str) and len(value) > 20
        given = type(value).__name__ if may_be_secret else show(value)
        raise TypeError(f"{name} must be {_wanted(annotation)}, not {given}") from None


def from_variable(text: str, variable: Env, definition: Definition, place: Place) -> Any:
    """Convert a variable's text for a setting. An error must not show that text."""
    parameter = definition.parameter_for(place)
    assert parameter
    try:
        return _converted(text, parameter.annotation)
    except TypeError:
        raise PipelineError(f"{variable!r} must be {_wanted(parameter.annotation)}") from None


def _wanted(annotation: Any) -> str:
    """Say in words what an annotation asks for."""
    origin = typing.get_origin(annotation)
    options = typing.get_args(annotation)
    if origin is Annotated:
        return _wanted(options[0])
    if origin in _UNIONS:
        return " or ".join(_wanted(option) for option in options if option is not type(None))
    if origin is Literal:
        return " or ".join(map(repr, options))
    if isinstance(annotation, EnumType):
        members: Iterable[Enum] = annotation
        return " or ".join(repr(member.value) for member in members)
    return _WORDS.get(annotation) or f"a {(origin or annotation).__name__.lower()}"


def _converted(value: Any, annotation: Any) -> Any:
    """Convert a literal to the annotated type, or raise `TypeError`. Other objects pass."""
    if isinstance(value, Unfilled):
        return value
    kind = typing.get_origin(annotation) or annotation
    options = typing.get_args(annotation)
    if kind is Annotated:
        return _converted(value, options[0])
    if kind in _UNIONS:
        return _best_option(value, options)
    if kind is Literal:
        return _only_if(isinstance(value, Env) or value in options, value)
    if isinstance(value, Env):
        return _only_if(kind is str or kind not in _LITERALS, value)
    if isinstance(kind, EnumType):
        return _member(value, kind)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in _LITERALS:
        return _converted_literal(value, kind, options)
    return _only_if(not (callable(value) and kind in _WORDS), value)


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
        return _collection(value, kind, options)
    if kind in (abc.Sequence, abc.Iterable, abc.Collection) and type(value) in (list, tuple):
        return _collection(value, list, options)
    if kind in (dict, abc.Mapping) and type(value) is dict and options:
        return {key: _converted(inner, options[-1]) for key, inner in value.items()}
    if kind in _LITERALS or module in ("collections.abc", "os"):
        return _only_if(isinstance(value, kind), value)
    return value


def _only_if(fits: bool, value: Any) -> Any:
    if not fits:
        raise TypeError
    return value


def _best_option(value: Any, options: tuple[Any, ...]) -> Any:
    """Convert to the type of a union that the value has already, or else to the first that fits."""
    fitting = []
    for option in options:
        with suppress(TypeError):
            fitting.append(_converted(value, option))
    if not fitting:
        raise TypeError
    unchanged = (one for one in fitting if type(one) is type(value))
    return next(unchanged, fitting[0])


def _member(value: Any, enum: Any) -> Any:
    """Find the member of an enum by its value, or else by its name."""
    with suppress(ValueError):
        return enum(value)
    if value not in enum.__members__:
        raise TypeError
    return enum[value]


def _collection(value: Any, kind: Any, options: tuple[Any, ...]) -> Any:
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
