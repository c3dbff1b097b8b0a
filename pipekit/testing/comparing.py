"""Comparing results, also those that are lazy."""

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


class Lazy:
    """An iterator that can be read again and again. It is compared by its first items."""

    def __init__(self, source: Iterator[Any]) -> None:
        self.source = source
        self.items: list[Any] = []
        self.error: Exception | None = None

    def first(self, most: int = MOST_ITEMS) -> list[Any]:
        try:
            if self.error is None:
                self.items.extend(
                    islice(map(_read_now, self.source), max(most - len(self.items), 0))
                )
        except Exception as error:
            self.error = error
        return self.items[:most]

    def __iter__(self) -> Iterator[Any]:
        for place in count():
            if place >= len(self.items) and len(self.first(2 * place + 1)) <= place:
                break
            yield replayed(snapshot(self.items[place]))
        if self.error:
            raise self.error

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"iter({show(self.first(), 380)})"


def _is_lazy(value: Any) -> bool:
    """Tell an iterator that has nothing to it but its items, as a file or a cursor has."""
    is_bare = not hasattr(value, "__dict__") and not isinstance(value, io.IOBase)
    return isinstance(value, Iterator) and is_bare


def kept(value: Any) -> Any:
    """Return a copy of a result, in which each iterator can be read again."""
    return snapshot(rebuild(value, lambda one: Lazy(one) if _is_lazy(one) else one))


def _read_now(item: Any) -> Any:
    """Keep an item with the iterators within it, which `groupby` empties as it goes on."""
    for one in leaves(item := kept(item)):
        if type(one) is Lazy:
            one.first()
    return item


def replayed(value: Any) -> Any:
    """Return a value with a fresh iterator for each that was kept, or else the value itself."""
    if Lazy not in map(type, leaves(value)):
        return value
    return rebuild(value, lambda one: iter(one) if type(one) is Lazy else one)


def _state_of(value: Any) -> Any:
    """Return what there is to compare of an object that has no `==`."""
    if hasattr(value, "getvalue"):
        return value.getvalue()
    if isinstance(value, Iterator):
        return None
    if isinstance(value, Collection):
        return list(value)
    return value.__getstate__() or re.sub(" at 0x\\w+", "", repr(value))


def same(first: Any, second: Any, *, strictly: bool = False, rtol: float = 0) -> bool:
    """Compare like `==`, but NaN equals NaN, and objects without `==` compare by their state.

    Two numbers may differ by `rtol` times the larger.
    """
    if first is second:
        return True
    alike = partial(same, strictly=strictly, rtol=rtol)
    is_one_type = type(first) is type(second)
    if not is_one_type and (strictly or bool in (type(first), type(second))):
        return False
    if is_one_type and type(first) is Lazy:
        return alike(first.first(), second.first()) and type(first.error) is type(second.error)
    if is_one_type and arrays.is_array(first):
        return alike(arrays.contents(first), arrays.contents(second))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(
            alike(first[key], second[key]) for key in first
        )
    if isinstance(first, list | tuple) and is_one_type:
        return len(first) == len(second) and all(map(alike, first, second))
    if is_one_type and not any("__eq__" in vars(kind) for kind in type(first).__mro__[:-1]):
        return callable(first) or same(_state_of(first), _state_of(second), rtol=rtol)
    if rtol and _are_close(first, second, rtol):
        return True
    try:
        return bool(first == second) or (first != first and second != second)
    except (ValueError, TypeError, ArithmeticError):  # `==` gave no bool, or met a signalling NaN
        return repr(first) == repr(second)


def _are_close(first: Any, second: Any, rtol: float) -> bool:
    """Tell two numbers, or two objects of one dataclass, that are equal within a tolerance."""
    if type(first) is type(second) and dataclasses.is_dataclass(first):
        names = [one.name for one in dataclasses.fields(first) if one.compare]
        return all(same(getattr(first, one), getattr(second, one), rtol=rtol) for one in names)
    if not all(isinstance(one, Number) for one in (first, second)):
        return False
    with suppress(ValueError, TypeError, ArithmeticError):  # it does not fit in a float
        is_finite = cmath.isfinite(first) and cmath.isfinite(second)
        return is_finite and cmath.isclose(first, second, rel_tol=rtol)
    return False


def check_rtol(rtol: object) -> None:
    """Refuse a tolerance that is no share."""
    if not (isinstance(rtol, int | float) and 0 <= rtol < 1):
        raise PipelineError(f"rtol is {show(rtol)}\ngive a share from 0 to below 1, such as 1e-9")


class Parting(NamedTuple):
    """The stage at which two pipelines part: that at `place`, in the one with the index `side`."""

    side: int
    place: int


def parting(ours: list[Any], theirs: list[Any], rtol: float = 0) -> Parting:
    """Find the stage after the last state that both share, given the states before and after each.

    It is one of ours, unless theirs only does more.
    """
    alike = partial(same, rtol=rtol)
    theirs_does_more = any(alike(ours[-1], state) for state in theirs)
    states, others = (theirs, ours) if theirs_does_more else (ours, theirs)
    shared = [
        place
        for place, state in enumerate(states[:-1])
        if any(alike(state, other) for other in others)
    ]
    return Parting(int(theirs_does_more), max(shared, default=0))


def shown(items: list[Any]) -> str:
    return ", ".join(show(Masker().with_stars(item), 400) for item in items) or "nothing"
