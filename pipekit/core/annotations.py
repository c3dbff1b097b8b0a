"""Checking a setting against its annotation, and converting it to that type."""

import inspect
import os
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from enum import EnumType
from itertools import chain, repeat
from typing import Annotated, Any, Literal

from pipekit.core.definition import Definition
from pipekit.core.errors import PipelineError, show
from pipekit.core.references import Env, Unfilled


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


def between(low: float, high: float = sys.maxsize) -> Callable[[Any], Any]:
    """Make the check of a number's bounds."""

    def check(number: Any) -> Any:
        if number is not None and not low <= number <= high:
            limit = f"at most {high:,}" if number > high else f"at least {low}"
            raise ValueError(f"it must be {limit}, not {number}")
        return number

    return check


Count = Annotated[int, between(0)]


_LITERALS = (str, int, float, Decimal, bool, type(None), list, tuple, dict, set, frozenset)
_COLLECTIONS = (list, tuple, set, frozenset)
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "True or False"}


def coerced(name: str, value: Any, annotation: Any) -> Any:
    try:
        return _converted(value, annotation)
    except TypeError:
        given = type(value).__name__ if isinstance(value, str) and len(value) > 20 else show(value)
        raise TypeError(f"{name} must be {_wanted(annotation)}, not {given}") from None


def from_variable(text: str, variable: Env, definition: Definition, place: int | str) -> Any:
    """Convert a variable's text for a setting. An error must not show that text."""
    parameter = definition.parameter_for(place)
    assert parameter
    try:
        return _converted(text, parameter.annotation)
    except TypeError:
        raise PipelineError(f"{variable!r} must be {_wanted(parameter.annotation)}") from None


def _converted(value: Any, annotation: Any) -> Any:
    """Convert a literal to the annotated type, or raise `TypeError`. Other objects pass."""
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    kind, fits = origin or annotation, False
    if isinstance(value, Unfilled):
        return value
    if origin is Annotated:
        return _converted(value, options[0])
    if origin in (typing.Union, types.UnionType):
        found = []
        for option in options:
            with suppress(TypeError):
                found.append(_converted(value, option))
        if found:
            return next((one for one in found if type(one) is type(value)), found[0])
    elif origin is Literal:
        fits = isinstance(value, Env) or value in options
    elif isinstance(value, Env):
        fits = kind in (str, os.PathLike) or kind not in _LITERALS
    elif isinstance(kind, EnumType):
        members: Any = kind.__members__
        with suppress(ValueError):
            return kind(value)
        if value in members:
            return members[value]
    elif kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif type(value) not in _LITERALS:
        fits = not (callable(value) and kind in _WORDS)
    elif getattr(kind, "__module__", "").startswith("pathlib"):
        return kind(value)
    elif kind in (int, float):
        if kind is float and type(value) in (float, Decimal):
            return float(value)
        fits = type(value) is int
    elif kind is Decimal and type(value) in (int, float):
        return Decimal(repr(value))
    elif kind in _COLLECTIONS:
        return _collection(value, kind, options)
    elif kind in (abc.Sequence, abc.Iterable, abc.Collection) and type(value) in (list, tuple):
        return _collection(value, list, options)
    elif kind in (dict, abc.Mapping) and type(value) is dict and options:
        return {key: _converted(inner, options[-1]) for key, inner in value.items()}
    else:
        is_plain = kind in _LITERALS or getattr(kind, "__module__", "") in ("collections.abc", "os")
        fits = not is_plain or isinstance(value, kind)
    if not fits:
        raise TypeError
    return value


def _collection(value: Any, kind: Any, options: tuple[Any, ...]) -> Any:
    """Convert the members. A list may stand for a tuple or a set, as a config has only lists."""
    is_ordered = kind in (list, tuple)
    if type(value) not in ((list, tuple) if is_ordered else _COLLECTIONS):
        raise TypeError
    is_fixed = kind is tuple and ... not in options
    members = chain(options, repeat(Any)) if is_fixed else repeat(options[0] if options else Any)
    return (type(value) if is_ordered else kind)(map(_converted, value, members))


def _wanted(annotation: Any) -> str:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_wanted(option) for option in options if option is not type(None))
    if isinstance(annotation, EnumType):
        members: Any = annotation
        origin, options = Literal, tuple(one.value for one in members)
    if origin is Literal:
        return " or ".join(map(repr, options))
    return _WORDS.get(annotation) or f"a {(origin or annotation).__name__.lower()}"
