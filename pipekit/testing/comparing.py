"""Copying and comparing the results of stages, which may be iterators, arrays or any object."""

import cmath
import dataclasses
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count, islice
from numbers import Number
from typing import Any, NamedTuple, Self

from pipekit.core.copies import snapshot
from pipekit.core.errors import PipelineError, show
from pipekit.core.masking import Masker
from pipekit.core.stage import leaves, rebuild
from pipekit.testing import arrays

MOST_ITEMS = 1_000
"""An iterator is compared by this many of its first items."""
_ADDRESS = re.compile(r" at 0x\w+")


class Replayable:
    """Records the items of an iterator as they are read, so that it can be read many times."""

    def __init__(self, source: Iterator[Any]) -> None:
        self.source = source
        self.items: list[Any] = []
        self.error: Exception | None = None
        """What the iterator raised after those items."""

    def first(self, most: int = MOST_ITEMS) -> list[Any]:
        """Return its first items, and read those that have not been read yet."""
        unread = most - len(self.items)
        if self.error is None and unread > 0:
            try:
                self.items.extend(map(_read_now, islice(self.source, unread)))
            except Exception as error:
                self.error = error
        return self.items[:most]

    def __iter__(self) -> Iterator[Any]:
        for place in count():
            if place >= len(self.items):
                self.first(2 * place + 1)
            if place >= len(self.items):
                break
            yield fresh_copy(self.items[place])
        if self.error:
            raise self.error

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"iter({show(self.first(), 380)})"


def _is_bare_iterator(value: Any) -> bool:
    """Tell whether a value is an iterator and no more, unlike a file or a cursor."""
    if not isinstance(value, Iterator) or isinstance(value, io.IOBase):
        return False
    return not hasattr(value, "__dict__")


def replayable_copy(value: Any) -> Any:
    """Return a copy of a result, in which each iterator can be read again."""

    def recorded(leaf: Any) -> Any:
        return Replayable(leaf) if _is_bare_iterator(leaf) else leaf

    return snapshot(rebuild(value, recorded))


def _read_now(item: Any) -> Any:
    """Copy an item, and read the iterators within it before the likes of `groupby` empty them."""
    copy = replayable_copy(item)
    for leaf in leaves(copy):
        if type(leaf) is Replayable:
            leaf.first()
    return copy


def replayed(value: Any) -> Any:
    """Return a value with a new iterator for each `Replayable`, or itself if it has none."""
    if Replayable not in map(type, leaves(value)):
        return value
    return rebuild(value, lambda leaf: iter(leaf) if type(leaf) is Replayable else leaf)


def fresh_copy(value: Any) -> Any:
    """Return a copy that a stage may change, and whose iterators it may read."""
    return replayed(snapshot(value))


def same(first: Any, second: Any, *, strictly: bool = False, rtol: float = 0) -> bool:
    """Compare like `==`, but NaN equals NaN, and objects without `==` compare by their state.

    If `strictly`, the types must be the same too. Two numbers may differ by `rtol` times the
    larger.
    """
    if first is second:
        return True
    alike = partial(same, strictly=strictly, rtol=rtol)
    is_one_type = type(first) is type(second)
    if not is_one_type and (strictly or bool in (type(first), type(second))):
        return False
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        if first.keys() != second.keys():
            return False
        return all(alike(first[key], second[key]) for key in first)
    if is_one_type:
        if type(first) is Replayable:
            has_same_items = alike(first.first(), second.first())
            return has_same_items and type(first.error) is type(second.error)
        if arrays.is_array(first):
            return alike(arrays.contents(first), arrays.contents(second))
        if isinstance(first, list | tuple):
            return len(first) == len(second) and all(map(alike, first, second))
        if not _defines_equality(type(first)):
            return callable(first) or same(_state_of(first), _state_of(second), rtol=rtol)
    if rtol and _are_close(first, second, rtol):
        return True
    return _are_equal(first, second)


def _defines_equality(kind: type) -> bool:
    return any("__eq__" in vars(base) for base in kind.__mro__ if base is not object)


def _state_of(value: Any) -> Any:
    """Return what there is to compare of an object that has no `==`."""
    if hasattr(value, "getvalue"):
        return value.getvalue()
    if isinstance(value, Iterator):
        return None
    if isinstance(value, Collection):
        return list(value)
    return value.__getstate__() or _ADDRESS.sub("", repr(value))


def _are_equal(first: Any, second: Any) -> bool:
    try:
        if first == second:
            return True
        are_both_nan: bool = first != first and second != second
    except (ValueError, TypeError, ArithmeticError):  # `==` gave no bool, or met a signalling NaN
        return repr(first) == repr(second)
    return are_both_nan


def _are_close(first: Any, second: Any, rtol: float) -> bool:
    """Tell whether two numbers, or two objects of one dataclass, are equal within a tolerance."""
    if type(first) is type(second) and dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first) if field.compare]
        return all(same(getattr(first, name), getattr(second, name), rtol=rtol) for name in names)
    if not all(isinstance(value, Number) for value in (first, second)):
        return False
    with suppress(ValueError, TypeError, ArithmeticError):  # it does not fit in a float
        is_finite = cmath.isfinite(first) and cmath.isfinite(second)
        return is_finite and cmath.isclose(first, second, rel_tol=rtol)
    return False


def check_rtol(rtol: object) -> None:
    """Refuse a relative tolerance that is not from 0 to below 1."""
    if not (isinstance(rtol, int | float) and 0 <= rtol < 1):
        raise PipelineError(f"rtol is {show(rtol)}\ngive a share from 0 to below 1, such as 1e-9")


class Divergence(NamedTuple):
    """The stage at which the results of two pipelines begin to differ."""

    is_in_other: bool
    """The stage is in the other pipeline, and not in the suspect."""
    place: int


def divergence(suspect: list[Any], other: list[Any], rtol: float = 0) -> Divergence:
    """Find the stage that follows the last state which two pipelines share.

    Each list has a pipeline's items before its first stage, and after each. The stage is one of the
    suspect's, unless the other pipeline reaches the suspect's result and then goes on.
    """

    def is_among(state: Any, states: list[Any]) -> bool:
        return any(same(state, candidate, rtol=rtol) for candidate in states)

    other_goes_on = is_among(suspect[-1], other)
    blamed = other if other_goes_on else suspect
    innocent = suspect if other_goes_on else other
    shared = [place for place, state in enumerate(blamed[:-1]) if is_among(state, innocent)]
    return Divergence(other_goes_on, max(shared, default=0))


def shown(items: list[Any]) -> str:
    """Return items as a finding shows them, with stars for their secret fields."""
    texts = [show(Masker().with_stars(item), 400) for item in items]
    return ", ".join(texts) or "nothing"
