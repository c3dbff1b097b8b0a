"""Calling plain code from a coroutine, so that its waits become awaits on the caller's loop.

The code runs on a greenlet, which is a stack of its own on the same thread. So one composed
function serves both `p(value)` and `call_async`, however deep its async stages are nested.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from greenlet import getcurrent, greenlet

from pipekit.core.waiting import WAITER, Waiter, need_asyncio


class _CoroutineWaiter(Waiter):
    """The waiter that pauses the greenlet, and hands each awaitable to `call_async`.

    A thread or a task that a stage starts is not on that greenlet, so it waits in the usual way.
    """

    def __init__(self, child: greenlet) -> None:
        self.child: Any = child

    def sleep(self, seconds: float) -> None:
        if getcurrent() is not self.child:
            super().sleep(seconds)
            return
        need_asyncio("a stage that waits, as retry and throttle do,")
        self.wait(asyncio.sleep(seconds))

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        if getcurrent() is not self.child:
            return super().wait(awaitable)
        return self.child.parent.switch(awaitable)

    def would_block_a_loop(self) -> bool:
        return getcurrent() is not self.child and super().would_block_a_loop()


async def call_async(function: Callable[[Any], Any], value: Any) -> Any:
    """Call a function on a greenlet, and await each awaitable that it switches back with."""
    child = greenlet(function)
    child.gr_context = getcurrent().gr_context
    before = WAITER.get()
    WAITER.set(_CoroutineWaiter(child))
    try:
        # The child hands back an awaitable each time that it pauses, and its result as it ends.
        handed_back = child.switch(value)
        while not child.dead:
            try:
                value = await handed_back
            except BaseException as error:
                handed_back = child.throw(type(error), error, error.__traceback__)
            else:
                handed_back = child.switch(value)
        return handed_back
    finally:
        WAITER.set(before)
