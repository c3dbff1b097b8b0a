"""The exact key of a value: two values have the same one only if nothing tells them apart."""

import hashlib
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, MethodType, NoneType
from typing import Any

from pipekit.core.errors import DataError

_EXACT_REPR = frozenset({str, bytes, bool, float, complex, NoneType})
_PICKLE_PROTOCOL = 4
"""It keeps the `fold` of a time, and gives the cells of an array as bytes."""


class NoKey(DataError):
    """A value holds something whose content cannot be read."""


def key_of(value: Any) -> str:
    """Return a text that spells out a value with all its types.

    >>> key_of({"a": (1, True, 1.0)})
    "{'a':(0x1,True,1.0)}"
    """
    try:
        return _spelled(value)
    except RecursionError:
        raise _no_key(value, "it holds itself") from None


def hash_of(value: Any) -> bytes:
    """Return a short hash of a value's key."""
    return hashlib.blake2b(key_of(value).encode(), digest_size=16).digest()


def full_name(named: Any) -> str:
    """Return the name of a class or a function, with that of its module."""
    name = getattr(named, "__qualname__", None) or named.__name__
    return f"{getattr(named, '__module__', '')}.{name}"


def _spelled(value: Any) -> str:
    kind = type(value)
    if kind in _EXACT_REPR:
        return repr(value)
    if kind is int:
        return hex(value)  # `repr` refuses a very long number
    if kind is tuple:
        return f"({','.join(map(_spelled, value))})"
    if kind is list:
        return f"[{','.join(map(_spelled, value))}]"
    if kind is dict:
        entries = [f"{_spelled(key)}:{_spelled(inner)}" for key, inner in value.items()]
        return "{" + ",".join(entries) + "}"
    if kind is set or kind is frozenset:  # their order differs from one process to the next
        return f"{kind.__name__}({','.join(sorted(map(_spelled, value)))})"
    if isinstance(value, type):
        return f"<{full_name(value)}>"
    if isinstance(value, Enum):
        return f"{full_name(kind)}({value.name},{_spelled(value.value)})"
    return _spelled_object(value)


def _spelled_object(value: Any) -> str:
    """Spell out what pickle would make an object from. Its bytes would depend on identities."""
    if isinstance(value, Iterator):
        raise _no_key(value, "reading it would use it up")
    if type(value) in (object, FunctionType, MethodType):
        raise _no_key(value, "it has no content to compare")
    try:
        recipe = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:
        raise _no_key(value, "it cannot be pickled") from None
    if isinstance(recipe, str):
        return f"<{getattr(value, '__module__', '')}.{recipe}>"
    make, *parts = recipe
    parts = [list(part) if isinstance(part, Iterator) else part for part in parts]
    return f"{full_name(type(value))}<{full_name(make)}>{_spelled(parts)}"


def _no_key(value: Any, reason: str) -> NoKey:
    return NoKey(
        f"a value of type {type(value).__name__} cannot be a key of the cache, as {reason}\n"
        'turn it into plain data first, or remember by some fields: cached(of_fields(f, "a"))'
    )
