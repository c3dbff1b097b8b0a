"""Copying values that a stage may change again.

A `snapshot` is for showing or storing an item, and copies all that it can. A `Copier` is for
items that flow on, and leaves alone each object that is known by its identity.
"""

import copy
import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from pipekit.core.scalars import Written

IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes, Decimal, Written, date, datetime})
_CONTAINERS = (dict, list, set, bytearray)
_LARGE = 32
"""A member of this length is copied through pickle, so that items can share its copy."""
_MOST_REMEMBERED = 16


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


def copied(items: Iterable[Any]) -> Iterator[Any]:
    """Yield a copy of each item."""
    copier = None  # most lists hold only text or numbers, and need none
    for item in items:
        if type(item) in IMMUTABLE:
            yield item
            continue
        if copier is None:
            copier = Copier()
        yield copier(item)


class _Remembered(NamedTuple):
    pickled: bytes
    copy: Any
    kept_alive: object
    """The objects whose ids must not be used again."""


class Copier:
    """Copies the mutable values of one item after another. Other objects stay themselves.

    Items that share a large member, such as a table, share its copy until that member changes.
    """

    def __init__(self) -> None:
        self.recent: dict[int, _Remembered] = {}
        """The values that were last copied through pickle, by their ids."""
        self.entered: set[int] = set()
        """The objects that are being copied field by field."""

    def __call__(self, item: Any) -> Any:
        if type(item) in IMMUTABLE:
            return item
        if type(item) is dict and IMMUTABLE.issuperset(map(type, item.values())):
            return item.copy()
        try:
            return self._copy(item)
        except (RecursionError, TypeError):  # it holds itself, or is frozen
            return item

    def _copy(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(self._copy(list(value)))
        if not isinstance(value, _CONTAINERS):
            return self._object(value)
        made: Any = value.copy() if type(value) in (dict, list) else copy.copy(value)
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            for key, inner in members:
                if type(inner) not in IMMUTABLE:
                    made[key] = self._member(inner)
        return made

    def _member(self, value: Any) -> Any:
        if isinstance(value, dict | list | set | tuple) and len(value) >= _LARGE:
            with suppress(Exception):  # it holds something that pickle refuses
                return self._through_pickle(value)
        return self._copy(value)

    def _object(self, value: Any) -> Any:
        """Copy what is no plain container, in the quickest way that its class allows."""
        kind: Any = type(value)
        is_fixed = isinstance(value, tuple) and IMMUTABLE.issuperset(map(type, value))
        if is_fixed or not _is_mutable_value(kind):
            return value
        if hasattr(kind, "_make") and isinstance(value, tuple):
            return kind._make(self._copy(list(value)))
        slots = _slots_of(kind)
        if slots is not None:
            try:
                return self._by_fields(value, slots)
            except Exception:  # such as when it holds itself, which only pickle can follow
                if self.entered:
                    raise
        with suppress(Exception):
            return self._through_pickle(value)
        return value

    def _by_fields(self, value: Any, slots: tuple[MemberDescriptorType, ...]) -> Any:
        if id(value) in self.entered:
            raise RecursionError
        self.entered.add(id(value))
        try:
            kind: Any = type(value)
            made = kind.__new__(kind)
            if kind.__dictoffset__:
                vars(made).update(self._copy(vars(value)))
            for slot in slots:
                inner = slot.__get__(value)
                slot.__set__(made, inner if type(inner) in IMMUTABLE else self._member(inner))
            return made
        finally:
            self.entered.remove(id(value))

    def _through_pickle(self, value: Any) -> Any:
        """Copy a value, unless its pickle shows no change. `==` would take True or 1.0 for 1."""
        buffer = io.BytesIO()
        pickler = _Pickler(buffer, protocol=4)
        pickler.shared = {}
        pickler.dump(value)
        pickled = buffer.getvalue()
        last = self.recent.pop(id(value), None)
        if last and last.pickled == pickled:
            made = last.copy
        else:
            buffer.seek(0)
            unpickler = _Unpickler(buffer)
            unpickler.shared = pickler.shared
            made = unpickler.load()
        if len(self.recent) >= _MOST_REMEMBERED:
            oldest = next(iter(self.recent))
            del self.recent[oldest]
        self.recent[id(value)] = _Remembered(pickled, made, (value, pickler.shared))
        return made


@lru_cache(maxsize=256)
def _is_mutable_value(kind: type) -> bool:
    """Tell whether objects of a class compare by their contents, and those can change.

    Any other object, such as a connection, is known by its identity, which a copy would lose.
    """
    if kind.__eq__ is object.__eq__ or hasattr(kind, "__del__"):  # type: ignore[comparison-overlap]
        return False
    return kind.__hash__ is None or issubclass(kind, tuple) or is_dataclass(kind)


@lru_cache(maxsize=256)
def _slots_of(kind: Any) -> tuple[MemberDescriptorType, ...] | None:
    """Return the slots of a class, or None if it has more state than those and a `__dict__`."""
    if kind.__new__ not in (object.__new__, SimpleNamespace.__new__):
        return None
    return tuple(
        slot
        for base in kind.__mro__
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType) and name != "__dict__"
    )


class _Pickler(pickle.Pickler):
    """Pickles the mutable values within an object. All else goes into `shared`, by its id."""

    shared: dict[int, Any]

    def reducer_override(self, value: Any) -> Any:
        kind: type = type(value)
        if value is id or _is_mutable_value(kind):
            return NotImplemented
        self.shared[id(value)] = value
        return id, (id(value),)


class _Unpickler(pickle.Unpickler):
    """Puts the shared objects back in the place of their ids."""

    shared: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "id"):
            return self.shared.__getitem__
        return super().find_class(module, name)
