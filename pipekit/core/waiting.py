"""Waiting within a stage: for an async function, or for some time."""

import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import AsyncGeneratorType
from typing import Any, NoReturn

from pipekit.core.errors import PipelineError
from pipekit.core.functions import composed_of, is_async
from pipekit.core.stage import Stage, contents


class Waiter:
    """How stages wait. `run_async` and `call_async` each have one that uses the caller's loop."""

    is_task = False
    """Other tasks run, and this one can be cancelled, only while it is in `wait` or `sleep`."""

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """Wait for an awaitable, and return its result."""
        from fastcore.aio import run_sync  # it is slow to import

        return run_sync(awaited(awaitable))

    def would_block_a_loop(self) -> bool:
        """Tell whether waiting here would hold up a running event loop."""
        return _is_in_asyncio()


def _is_in_asyncio() -> bool:
    asyncio = sys.modules.get("asyncio")  # it is slow to import, and has no loop until it is
    return bool(asyncio and asyncio._get_running_loop())


def need_asyncio(user: str) -> None:
    """Refuse what only asyncio can do, under another event loop such as trio's."""
    if not _is_in_asyncio():
        raise PipelineError(
            f"{user} needs asyncio, but another event loop is running\n"
            "call the pipeline on a thread, as in await trio.to_thread.run_sync(pipeline.run)"
        )


_DEFAULT = Waiter()
WAITER = ContextVar("waiter", default=_DEFAULT)


async def awaited(awaitable: Awaitable[Any]) -> Any:
    """Await something on behalf of a waiter."""
    WAITER.set(_DEFAULT)  # a pipeline that an async stage calls must not wait on this very loop
    return await awaitable


def has_async(stages: Sequence[Stage]) -> bool:
    """Tell whether some stages have an async function, however deep among their settings."""
    functions = (one for stage in stages for one in contents(stage) if callable(one))
    return any(is_async(part) for one in functions for part in composed_of(one) or [one])


def blocking(func: Callable[..., Any], *, spares_loop: bool = False) -> Callable[..., Any]:
    """Turn an async function or generator into a plain one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        waiter = WAITER.get()
        if spares_loop and waiter.would_block_a_loop():
            raise PipelineError(
                "it is async, so the call would block the running event loop\n"
                "write await pipeline.call_async(value)"
            )
        result = func(*args, **kwargs)
        if isinstance(result, Awaitable):
            return waiter.wait(result)
        return iterate(result) if type(result) is AsyncGeneratorType else result

    return call


def refuse_coroutine(coroutine: Any) -> NoReturn:
    """Fail on a coroutine that a plain function has returned."""
    coroutine.close()
    raise PipelineError(
        "it returned a coroutine, which nothing would await\n"
        "write the function with async def, and await within it; "
        "for one value, you can also write await pipeline.call_async(value)"
    )


def iterate(items: Any) -> Iterable[Any]:
    """Give the items of an iterable, be it an async one."""
    return _pull(aiter(items), WAITER.get()) if hasattr(items, "__aiter__") else items


def _pull(items: AsyncIterator[Any], waiter: Waiter) -> Iterator[Any]:
    end = object()
    while (item := waiter.wait(anext(items, end))) is not end:
        try:
            yield item
        except GeneratorExit:
            if hasattr(items, "aclose"):
                waiter.wait(items.aclose())
            raise
