"""Copies of items, which what happens later cannot change."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pipekit.model.values import Written

_FIXED = frozenset({str, int, float, bool, type(None), bytes, Decimal, Written, date, datetime})
_LARGE = 32
_MOST_REMEMBERED = 16


def snapshot(value: Any) -> Any:
    """Copy a value as it is now. An iterator, or whatever cannot be copied, stands for itself."""
    if type(value) is dict and _FIXED.issuperset(map(type, value.values())):
        return value.copy()
    try:
        return _deep(value)
    except RecursionError:  # it holds itself
        return value


def _deep(value: Any) -> Any:
    kind = type(value)
    if kind in _FIXED:
        return value
    if kind is dict:
        return {key: _deep(inner) for key, inner in value.items()}
    if kind in (list, tuple):
        return kind(map(_deep, value))
    try:
        return value if isinstance(value, Iterator) else copy.deepcopy(value)
    except Exception:
        return value


class Copier:
    """Copies the dicts, lists and sets of one item after another. Other objects stay themselves.

    Items that share a large member, such as a table, share its copy until that member changes.
    """

    def __init__(self) -> None:
        self.large: dict[int, tuple[Any, Any]] = {}

    def __call__(self, item: Any) -> Any:
        if type(item) in _FIXED:
            return item
        try:
            return self._copy(item, remembers=True)
        except (RecursionError, TypeError):  # it holds itself, or is frozen
            return item

    def _copy(self, value: Any, *, remembers: bool) -> Any:
        if type(value) is tuple:
            return tuple(self._copy(list(value), remembers=remembers))
        if not isinstance(value, dict | list | set | bytearray):
            return value
        made: Any = value.copy() if type(value) in (dict, list) else copy.copy(value)
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            for key, inner in members:
                if type(inner) not in _FIXED:
                    made[key] = self._member(inner, remembers=remembers)
        return made

    def _member(self, value: Any, *, remembers: bool) -> Any:
        if not (remembers and isinstance(value, dict | list | set) and len(value) >= _LARGE):
            return self._copy(value, remembers=remembers)
        with suppress(KeyError, TypeError, ValueError):  # it is new, or its == gives no bool
            _, made = self.large[id(value)]
            if made == value:
                return made
        if len(self.large) >= _MOST_REMEMBERED:
            del self.large[next(iter(self.large))]
        self.large[id(value)] = value, (made := self._copy(value, remembers=False))
        return made
