"""The stopwatch that shares out a run's time among its steps, for `stats=True`."""

import time
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Account(NamedTuple):
    """Where the time of one step is added up: an entry of a list of seconds."""

    seconds: list[float]
    entry: int


class Stopwatch:
    """Charges the time to one account at a time. The readers of a segment share one.

    Items are pulled through the stages, so the time moves from one to another with each item.
    """

    def __init__(self) -> None:
        self._account: Account | None = None
        self._since = 0.0

    def charge(self, account: Account | None) -> Account | None:
        """Start adding the time to an account, or to none. Return the account before."""
        now = time.perf_counter()
        before = self._account
        if before:
            seconds, entry = before
            seconds[entry] += now - self._since
        self._account = account
        self._since = now
        return before

    def timed(self, account: Account | None, items: Iterator[T]) -> Iterator[T]:
        """Yield some items, and charge an account with the time that it takes to get each."""
        while True:
            before = self.charge(account)
            try:
                item = next(items)
            except StopIteration:
                self.charge(before)
                return
            self.charge(before)
            yield item
