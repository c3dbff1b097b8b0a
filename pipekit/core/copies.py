"""Copying values that a stage may change later.

Use `snapshot` to show or store an item: it copies all that it can. Use a `Copier` for items that
flow on: it leaves alone each object whose identity matters, such as a connection.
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
    """Return a deep copy. An iterator, or whatever cannot be copied, is returned as it is."""
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    try:
        return _deep_copy(value)
    except RecursionError:  # it holds itself
        return value


def _deep_copy(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        return {key: _deep_copy(inner) for key, inner in value.items()}
    if kind in (list, tuple):
        return kind(map(_deep_copy, value))
    try:
        if isinstance(value, Iterator):
            return value
        return copy.deepcopy(value)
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
    """A value's last copy, with the pickle that tells whether the value has changed since."""

    pickled: bytes
    copy: Any
    kept_alive: object
    """The objects that must stay alive, so that Python does not reuse their ids."""


class Copier:
    """Copies the mutable values of one item after another, and leaves other objects alone.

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
            return self._copy_object(value)
        made: Any = value.copy() if type(value) in (dict, list) else copy.copy(value)
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            for key, inner in members:
                if type(inner) not in IMMUTABLE:
                    made[key] = self._copy_member(inner)
        return made

    def _copy_member(self, value: Any) -> Any:
        if isinstance(value, dict | list | set | tuple) and len(value) >= _LARGE:
            with suppress(Exception):  # it holds something that pickle refuses
                return self._copy_through_pickle(value)
        return self._copy(value)

    def _copy_object(self, value: Any) -> Any:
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
                return self._copy_by_fields(value, slots)
            except Exception:  # such as when it holds itself, which only pickle can follow
                if self.entered:  # the outermost object is the one to pickle
                    raise
        with suppress(Exception):
            return self._copy_through_pickle(value)
        return value

    def _copy_by_fields(self, value: Any, slots: tuple[MemberDescriptorType, ...]) -> Any:
        if id(value) in self.entered:
            raise RecursionError
        self.entered.add(id(value))
        try:
            kind: Any = type(value)
            made = kind.__new__(kind)
            if kind.__dictoffset__:  # its objects have a `__dict__`
                vars(made).update(self._copy(vars(value)))
            for slot in slots:
                inner = slot.__get__(value)
                if type(inner) not in IMMUTABLE:
                    inner = self._copy_member(inner)
                slot.__set__(made, inner)
            return made
        finally:
            self.entered.remove(id(value))

    def _copy_through_pickle(self, value: Any) -> Any:
        """Copy a value through pickle, or reuse its last copy if the pickle is the same.

        `==` could not tell whether it has changed, as that takes True or 1.0 for 1.
        """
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
    slots = []
    for base in kind.__mro__:
        for name, attribute in vars(base).items():
            if isinstance(attribute, MemberDescriptorType) and name != "__dict__":
                slots.append(attribute)
    return tuple(slots)


class _Pickler(pickle.Pickler):
    """Pickles the mutable values within an object.

    Every other object goes into `shared`, and is pickled as a call of `id` on its id. `_Unpickler`
    turns that call into a look-up in `shared`.
    """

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
