"""Copying a value as it is now, for a reject or the trace of a run."""

import copy
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pipekit.core.scalars import Written

IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes, Decimal, Written, date, datetime})


def snapshot(value: Any) -> Any:
    """Copy a value as it is now. An iterator, or whatever cannot be copied, stands for itself."""
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    try:
        return _deep(value)
    except RecursionError:  # it holds itself
        return value


def _deep(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        return {key: _deep(inner) for key, inner in value.items()}
    if kind in (list, tuple):
        return kind(map(_deep, value))
    try:
        return value if isinstance(value, Iterator) else copy.deepcopy(value)
    except Exception:
        return value
