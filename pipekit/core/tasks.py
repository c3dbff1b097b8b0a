"""Running plain functions as tasks, which wait at the same time and can be cancelled.

Each function runs on a greenlet of the caller's thread. Only what it waits for goes to the event
loop of the caller's waiter, so a slow plain stage does not hold up a loop that others share.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from types import CoroutineType
from typing import Any

from greenlet import getcurrent, greenlet

from pipekit.core.waiting import WAITER, Waiter, awaited, need_asyncio


def run_tasks(functions: Sequence[Callable[[], Any]], seconds: float | None = None) -> list[Any]:
    """Call functions so that their waits overlap, and return their results in order.

    The first failure cancels the rest. After `seconds`, all are cancelled with a `TimeoutError`.
    """
    waiter = WAITER.get()
    deadline = None if seconds is None else time.monotonic() + seconds
    tasks = [_Task(function, waiter) for function in functions]
    try:
        for task in tasks:
            task.start()
        while waiting := [task for task in tasks if task.is_waiting]:
            ready = waiter.wait(_first_ready(waiting, deadline))
            if not ready:
                raise TimeoutError(f"there was no result within {seconds:g} s")
            for task in ready:
                task.resume()
    except BaseException:
        _cancel(tasks)
        raise
    return [task.result for task in tasks]


class _Task(Waiter):
    """One function on its greenlet, and the waiter of the stages within it."""

    is_task = True

    def __init__(self, function: Callable[[], Any], outer: Waiter) -> None:
        self.outer = outer
        self.blocks_a_loop = outer.would_block_a_loop()
        self.child: Any = greenlet(function)
        self.child.gr_context = copy_context()
        self.child.gr_context.run(WAITER.set, self)
        self.awaitable: Any = None
        """What the function is waiting for."""
        self.future: asyncio.Future[Any] | None = None
        """That awaitable on the loop, once it has been started."""
        self.result: Any = None

    # Within the function. A thread that it starts has no greenlet to leave.

    def sleep(self, seconds: float) -> None:
        if getcurrent() is self.child:
            self.wait(asyncio.sleep(seconds))
        else:
            self.outer.sleep(seconds)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        if getcurrent() is self.child:
            return self.child.parent.switch(awaitable)
        return self.outer.wait(awaitable)

    def would_block_a_loop(self) -> bool:
        if getcurrent() is self.child:
            return self.blocks_a_loop
        return self.outer.would_block_a_loop()

    # Around the function.

    @property
    def is_waiting(self) -> bool:
        return bool(self.child)

    def start(self) -> None:
        self._keep(self.child.switch())

    def resume(self) -> None:
        """Go on with the outcome of what it waited for."""
        assert self.future
        self._go_on(self.future.result)

    def _go_on(self, outcome: Callable[[], Any]) -> None:
        try:
            value = outcome()
        except BaseException as error:
            self._keep(self.child.throw(type(error), error, error.__traceback__))
        else:
            self._keep(self.child.switch(value))

    def _keep(self, value: Any) -> None:
        """Keep what the greenlet has left with: its result, or the next thing to wait for."""
        self.future = None
        if self.child.dead:
            self.result = value
        else:
            self.awaitable = value

    def cancel(self) -> None:
        """Ask what it is waiting for to stop."""
        if self.future:
            with suppress(RuntimeError):  # the loop has closed
                self.future.get_loop().call_soon_threadsafe(self.future.cancel)
        elif type(self.awaitable) is CoroutineType:
            self.awaitable.close()

    def unwind(self) -> None:
        """Let a cancelled task clean up. How it then ends gives way to the cause of that."""
        try:
            if self.future:
                self.outer.wait(asyncio.wait([self.future]))
        finally:
            with suppress(Exception, asyncio.CancelledError):
                self._keep(self.child.throw(asyncio.CancelledError))
                while self.is_waiting:
                    self._go_on(lambda: self.outer.wait(self.awaitable))


async def _first_ready(tasks: list[_Task], deadline: float | None) -> list[_Task]:
    """Start what the tasks wait for, and return those that can go on, or none at the deadline."""
    need_asyncio("a stage that cancels others, as fork and timeout do,")
    left = None if deadline is None else deadline - time.monotonic()
    if left is not None and left <= 0:
        return []
    futures = []
    for task in tasks:
        if task.future is None:
            task.future = asyncio.create_task(awaited(task.awaitable))
            task.future.add_done_callback(_mark_as_seen)
        futures.append(task.future)
    done, _ = await asyncio.wait(futures, timeout=left, return_when=asyncio.FIRST_COMPLETED)
    return [task for task in tasks if task.future in done]


def _mark_as_seen(future: asyncio.Future[Any]) -> None:
    """Keep asyncio from logging the failure of a task whose outcome is no longer wanted."""
    if not future.cancelled():
        future.exception()


def _cancel(tasks: list[_Task]) -> None:
    """Cancel all tasks that are waiting, and then wait for each to end."""
    with ExitStack() as exits:
        for task in tasks:
            if task.is_waiting:
                task.cancel()
                exits.callback(task.unwind)
