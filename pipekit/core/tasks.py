"""Running several plain functions as tasks that wait at the same time, for `fork` and `timeout`.

A stage calls an async function as if it were a plain one, and `Waiter.wait` blocks until the result
is there (see waiting.py). Two such calls would wait one after the other. To make them overlap,
`run_tasks` gives each function a greenlet, which is a call stack that can be paused. It then acts
as their scheduler:

1. It runs each function until that ends or has to wait. A function that has to wait pauses its
   greenlet, and hands its awaitable to the scheduler.
2. It starts those awaitables on the event loop, and waits until one of them is done.
3. It resumes that function with the result or the exception, and goes back to step 2.

The functions stay on the caller's thread, and only the awaitables go to the event loop. So a slow
plain stage does not hold up a loop that others share.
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

    The first failure cancels the other functions, and is raised. If `seconds` pass first, all are
    cancelled, and a `TimeoutError` is raised.
    """
    waiter = WAITER.get()
    deadline = None if seconds is None else time.monotonic() + seconds
    tasks = [_Task(function, waiter) for function in functions]
    try:
        for task in tasks:
            task.start()
        while paused := _paused(tasks):
            ready = waiter.wait(_wait_for_any(paused, deadline))
            if not ready:
                raise TimeoutError(f"there was no result within {seconds:g} s")
            for task in ready:
                task.resume()
    except BaseException:
        _cancel_all(tasks)
        raise
    return [task.result for task in tasks]


class _TaskWaiter(Waiter):
    """The waiter of the stages within a task. It pauses the task in place of blocking.

    A thread that the task starts is not on its greenlet, and so has nothing to pause. Such a thread
    uses `outer`, which is the scheduler's own waiter.
    """

    is_task = True

    def __init__(self, stack: greenlet, outer: Waiter) -> None:
        self.stack: Any = stack
        self.outer = outer
        self.scheduler_blocks_a_loop = outer.would_block_a_loop()

    def sleep(self, seconds: float) -> None:
        if getcurrent() is self.stack:
            self.wait(asyncio.sleep(seconds))
        else:
            self.outer.sleep(seconds)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        if getcurrent() is self.stack:
            scheduler = self.stack.parent
            return scheduler.switch(awaitable)  # this returns when the task is resumed
        return self.outer.wait(awaitable)

    def would_block_a_loop(self) -> bool:
        if getcurrent() is self.stack:
            return self.scheduler_blocks_a_loop
        return self.outer.would_block_a_loop()


class _Task:
    """One function on its own greenlet, as the scheduler sees it.

    Each method that runs the function returns when it next pauses or ends. If the function raises,
    so does that method.
    """

    def __init__(self, function: Callable[[], Any], outer: Waiter) -> None:
        self.outer = outer
        """The scheduler's own waiter."""
        self.stack: Any = greenlet(function)
        self.stack.gr_context = copy_context()
        self.stack.gr_context.run(WAITER.set, _TaskWaiter(self.stack, outer))
        self.awaitable: Any = None
        """What the paused function is waiting for."""
        self.future: asyncio.Future[Any] | None = None
        """The future of that awaitable, once it has been started on the event loop."""
        self.result: Any = None

    @property
    def is_paused(self) -> bool:
        """Whether the function has started, and has not ended."""
        return bool(self.stack)

    def start(self) -> None:
        """Run the function from its start."""
        self._store(self.stack.switch())

    def resume(self) -> None:
        """Run the function on, now that its future is done."""
        assert self.future
        self._resume_with(self.future.result)

    def _resume_with(self, get_result: Callable[[], Any]) -> None:
        """Have the function's `wait` return what `get_result` returns, or raise what it raises."""
        try:
            result = get_result()
        except BaseException as error:
            handed_back = self.stack.throw(type(error), error, error.__traceback__)
        else:
            handed_back = self.stack.switch(result)
        self._store(handed_back)

    def _store(self, handed_back: Any) -> None:
        """Store the function's result if it has ended, or else its next awaitable."""
        self.future = None
        if self.stack.dead:
            self.result = handed_back
        else:
            self.awaitable = handed_back

    def cancel_awaitable(self) -> None:
        """Ask the awaitable to stop. The function stays paused until `unwind` is called."""
        if self.future:
            loop = self.future.get_loop()
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.future.cancel)
        elif type(self.awaitable) is CoroutineType:
            self.awaitable.close()  # it never started, and Python would warn of that

    def unwind(self) -> None:
        """Wait for the cancelled awaitable to end, and then let the function clean up."""
        try:
            if self.future:
                self.outer.wait(asyncio.wait([self.future]))
        finally:
            # The caller raises the cause of the cancelling, which matters more than these.
            with suppress(Exception, asyncio.CancelledError):
                self._store(self.stack.throw(asyncio.CancelledError))
                while self.is_paused:  # its clean-up may have to wait too
                    self._resume_with(lambda: self.outer.wait(self.awaitable))


def _paused(tasks: list[_Task]) -> list[_Task]:
    return [task for task in tasks if task.is_paused]


async def _wait_for_any(tasks: list[_Task], deadline: float | None) -> list[_Task]:
    """Start the tasks' awaitables, wait until one is done, and return the tasks that can resume.

    The list is empty if the deadline comes first.
    """
    need_asyncio("a stage that cancels others, as fork and timeout do,")
    seconds_left = None
    if deadline is not None:
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            return []
    futures = []
    for task in tasks:
        if task.future is None:
            task.future = asyncio.create_task(awaited(task.awaitable))
            task.future.add_done_callback(_mark_as_seen)
        futures.append(task.future)
    done, _ = await asyncio.wait(futures, timeout=seconds_left, return_when=asyncio.FIRST_COMPLETED)
    return [task for task in tasks if task.future in done]


def _mark_as_seen(future: asyncio.Future[Any]) -> None:
    """Keep asyncio from logging the failure of a future whose outcome is no longer wanted."""
    if not future.cancelled():
        future.exception()


def _cancel_all(tasks: list[_Task]) -> None:
    """Cancel all paused tasks, and then let each clean up, even if an earlier one raises."""
    with ExitStack() as afterwards:
        for task in _paused(tasks):
            task.cancel_awaitable()
            afterwards.callback(task.unwind)
