"""Holding a setting against its annotation."""

import inspect
import sys
import typing
from collections.abc import Callable
from enum import Enum, auto
from typing import Annotated, Any

from pipekit.core.definition import Env


class Marker(Enum):
    """What a setting is to the rest of the run. It is written in the setting's `Annotated`."""

    NESTING_SEPARATOR = auto()
    """The text with which the stage joins the names of nested fields."""
    SQL_PARAMS = auto()
    """The values that are bound to placeholders in SQL."""

    def marks(self, parameter: inspect.Parameter | None) -> bool:
        if parameter is None or typing.get_origin(parameter.annotation) is not Annotated:
            return False
        return any(extra is self for extra in typing.get_args(parameter.annotation))


def checked_setting(name: str, value: Any, annotation: Any) -> Any:
    """Return a setting as its annotation wants it. Functions in an `Annotated` check it further."""
    checks: list[Any] = []
    if typing.get_origin(annotation) is Annotated:
        annotation, *checks = typing.get_args(annotation)
    if annotation not in (type(value), Any, inspect.Parameter.empty):
        from pipekit.core.coercion import coerced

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
