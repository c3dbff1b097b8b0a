"""Reusing the results of a pure function within one run."""

import sys
import time
from collections.abc import Callable, Hashable, Iterable
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from types import NoneType
from typing import Any

from pipekit.core.copies import IMMUTABLE
from pipekit.core.scalars import Written

MOST_RESULTS = 200_000
MOST_BYTES = 32 * 2**20
MISSES_A_CHECK = 1_024
"""After each so many new inputs, a memo times a call, to see whether remembering pays."""
LEAST_MISSES = 20 * MISSES_A_CHECK
"""A memo does not give up before so many new inputs, as inputs may start to repeat late."""
SLOW_SECONDS = 10e-6
"""A memo never gives up on calls this slow, as a failed look-up costs under a tenth of that."""

_KEYED_BY_VALUE = frozenset({str, int, NoneType, date, bytes, timedelta})
"""Equal values of these types cannot be told apart, so each is its own key."""
_KEYED_BY_REPR = frozenset({bool, float, Written, Decimal, datetime, time_of_day})
"""Equal values of these types can differ, as 0.0 and -0.0 do, or one instant in two zones."""
_ABSENT = object()


class _NoKey(Exception):
    """An input is mutable, so its result cannot be reused."""


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    return type(value) in IMMUTABLE or type(value) in (timedelta, time_of_day)


def _bytes_within(key: tuple[Any, ...]) -> int:
    """Return the size of the values in a key's inner tuples, which each start with a tag."""
    size = 0
    for part in key:
        if type(part) is tuple:
            size += sum(map(sys.getsizeof, part[1:]))
            size += _bytes_within(part)
    return size


class Memo:
    """Calls a pure function once for each distinct input, for as long as that pays.

    It keeps only immutable results, and no failure. Generated code calls the attribute `function`,
    which becomes the plain function once the memo has given up.
    """

    __slots__ = ("_bytes", "_hits", "_misses", "_results", "_settings", "func", "function")

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func
        self.function: Callable[..., Any] = self._remembering
        self._results: dict[Hashable, Any] = {}
        self._settings: dict[int, Any] = {}
        self._hits = 0
        self._misses = 0
        self._bytes = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def add_settings(self, settings: Iterable[Any]) -> None:
        """Register arguments that stay the same for the whole run, so their ids can be keys."""
        self._settings.update((id(value), value) for value in settings)

    def _remembering(self, /, *args: Any, **kwargs: Any) -> Any:
        key: Any = args  # plain positional arguments are their own key, which saves building one
        if kwargs or not _KEYED_BY_VALUE.issuperset(map(type, args)):
            try:
                key = frozenset(kwargs), *map(self._key, args), *map(self._key, kwargs.items())
            except _NoKey:
                return self._call(None, args, kwargs)
        result = self._results.get(key, _ABSENT)
        if result is _ABSENT:
            return self._call(key, args, kwargs)
        self._hits += 1
        return result

    def _key(self, value: Any) -> Any:
        """Return a key for a value. Two keys are equal only if the values cannot be told apart."""
        kind = type(value)
        if kind in _KEYED_BY_VALUE:
            return value
        if kind in _KEYED_BY_REPR:
            return kind, repr(value)
        if kind is tuple:
            return kind, *map(self._key, value)
        if id(value) in self._settings:
            return id, id(value)
        raise _NoKey

    def _call(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function, and store its result unless the key is None or the result mutable."""
        self._misses += 1
        if self._misses % MISSES_A_CHECK:
            result = self.func(*args, **kwargs)
        else:
            start = time.perf_counter()
            result = self.func(*args, **kwargs)
            self._give_up_if_useless(time.perf_counter() - start)
        if key is not None and (type(result) in IMMUTABLE or _is_immutable(result)):
            if key is not args:
                self._bytes += _bytes_within(key)
            self._store(key, result)
        return result

    def _store(self, key: Any, result: Any) -> None:
        self._bytes += sum(map(sys.getsizeof, key), sys.getsizeof(result))
        if type(result) is tuple:
            self._bytes += sum(map(sys.getsizeof, result))
        if self._bytes > MOST_BYTES or len(self._results) >= MOST_RESULTS:
            self._results.clear()
            self._bytes = 0
        self._results[key] = result

    def _give_up_if_useless(self, seconds: float) -> None:
        rarely_hits = self._misses >= LEAST_MISSES and self._hits < self._misses / 16
        if rarely_hits and seconds < SLOW_SECONDS:
            self.function = self.func
            self._results.clear()
