"""Reading a source on a thread of its own, a bounded way ahead."""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from typing import Any


class _Stopped(BaseException):
    """Ends the thread's work once nobody wants its values."""


class Background:
    """Runs a function on a thread, and hands its values to the caller's thread.

    The function gives each value to `put`, which sets `ready`, and waits while `ahead` are not yet
    taken. The caller calls `take` until it `is_spent`, looks at `error`, and in any case `stop`.
    """

    def __init__(self, ready: threading.Event, ahead: int) -> None:
        self.ready = ready
        self.ahead = ahead
        self.waiting: deque[Any] = deque()
        self.weight = 0
        self.room = threading.Event()
        self.stopped = False
        self.done = False
        self.error: BaseException | None = None

    def start(self, work: Callable[[], None]) -> None:
        """Start the thread, with the caller's context variables."""
        context = copy_context()
        self.thread = threading.Thread(target=context.run, args=[self._run, work], daemon=True)
        self.thread.start()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self.error = error
        self.done = True
        self.ready.set()

    def put(self, value: Any, weight: int = 1) -> None:
        """Add a value, and wait while the weight of all that is not yet taken is too great."""
        self.weight += weight
        self.waiting.append(value)
        if not self.ready.is_set():
            self.ready.set()
        while self.waiting and self.weight >= self.ahead and not self.stopped:
            self.room.wait()
            self.room.clear()
        if self.stopped:
            raise _Stopped

    def take(self) -> list[Any]:
        """Give all that is waiting."""
        values = [self.waiting.popleft() for _ in range(len(self.waiting))]
        self.weight = 0
        self.room.set()
        return values

    @property
    def is_spent(self) -> bool:
        """Whether the function has ended, and all its values are taken."""
        return self.done and not self.waiting

    def stop(self) -> None:
        """End the thread. A source that is waiting for its next item ends when that comes."""
        self.stopped = True
        self.room.set()
        self.thread.join(0.1)
