"""Measuring each stage's share of the time."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from pipekit.model.marks import Pairs


class Clock:
    """Each thread charges its time to one step, or to none, until it names the next."""

    def __init__(self, *, is_on: bool) -> None:
        self.is_on, self._local = is_on, threading.local()

    def switch(self, step: Any) -> Any:
        """Start charging a step, and return the one that was being charged."""
        now = time.perf_counter()
        before, since = getattr(self._local, "timing", (None, now))
        if before and self.is_on:
            before.seconds += now - since
        self._local.timing = step, now
        return before

    def timed(self, step: Any, pairs: Pairs) -> Pairs:
        """Charge a step with the time that it takes to get each item."""
        return self._measure(step, iter(pairs)) if self.is_on else pairs

    def _measure(self, step: Any, pairs: Iterator[Any]) -> Iterator[Any]:
        while True:
            before = self.switch(step)
            pair = next(pairs, None)
            self.switch(before)
            if pair is None:
                return
            yield pair
