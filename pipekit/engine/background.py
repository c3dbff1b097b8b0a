"""Reading a source on a thread of its own, a bounded way ahead."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

AHEAD = 2_048


class _Stopped(BaseException):
    pass


class Background:
    """Runs `work(put)` on a thread. What it puts waits in `waiting`, and sets `ready`."""

    def __init__(
        self,
        work: Callable[[Callable[[Any], None]], None],
        ready: threading.Event,
        ahead: int = AHEAD,
    ) -> None:
        self.waiting: deque[Any] = deque()
        self.ready, self.room, self.ahead = ready, threading.Event(), ahead
        self.stopped = self.done = False
        self.error: BaseException | None = None
        self.thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self.thread.start()

    def _run(self, work: Callable[[Callable[[Any], None]], None]) -> None:
        try:
            work(self._put)
        except BaseException as error:
            self.error = error
        self.done = True
        self.ready.set()

    def _put(self, value: Any) -> None:
        self.waiting.append(value)
        if not self.ready.is_set():
            self.ready.set()
        while len(self.waiting) >= self.ahead and not self.stopped:
            self.room.wait()
            self.room.clear()
        if self.stopped:
            raise _Stopped

    def take(self) -> list[Any]:
        """All that is waiting."""
        values = [self.waiting.popleft() for _ in range(len(self.waiting))]
        self.room.set()
        return values

    @property
    def is_spent(self) -> bool:
        return self.done and not self.waiting

    def stop(self) -> None:
        """A source that is waiting for its next item ends when that comes."""
        self.stopped = True
        self.room.set()
        self.thread.join(0.1)
