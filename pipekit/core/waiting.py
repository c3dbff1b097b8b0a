"""Waiting within a stage: for an async function, or for some time.

The engine is plain, blocking code. Wherever it must wait, it asks the `Waiter` in `WAITER`. The
default one blocks the thread. `call_async`, `run_async` and tasks.py each set their own.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import AsyncGeneratorType
from typing import Any, NoReturn

from pipekit.core.errors import PipelineError
from pipekit.core.functions import composed_of, is_async, loaded_attribute
from pipekit.core.stage import Stage, contents


class Waiter:
    """Waits for stages, by blocking the thread. Subclasses wait on the caller's event loop."""

    is_task = False
    """Whether it belongs to a task of tasks.py.

    Other tasks run, and this one can be cancelled, only while it is in `wait` or `sleep`.
    """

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
    # asyncio is slow to import, and no loop of its can be running until something has imported it.
    get_running_loop = loaded_attribute("asyncio", "_get_running_loop")
    return bool(get_running_loop and get_running_loop())


def need_asyncio(user: str) -> None:
    """Raise an error under another event loop, such as trio's. `user` names what needs asyncio."""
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
    for stage in stages:
        for function in filter(callable, contents(stage)):
            parts = composed_of(function) or [function]
            if any(map(is_async, parts)):
                return True
    return False


def blocking(func: Callable[..., Any], *, spares_loop: bool = False) -> Callable[..., Any]:
    """Turn an async function or generator into a plain one.

    With `spares_loop`, a call that would block a running event loop is refused.
    """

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
        if type(result) is AsyncGeneratorType:
            return iterate(result)
        return result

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
    """Return a plain iterable for a plain or an async one."""
    if hasattr(items, "__aiter__"):
        return _pull(aiter(items), WAITER.get())
    return items  # type: ignore[no-any-return]


def _pull(items: AsyncIterator[Any], waiter: Waiter) -> Iterator[Any]:
    """Yield the items of an async iterator, and close it if the consumer stops early."""
    end = object()
    while True:
        item = waiter.wait(anext(items, end))
        if item is end:
            return
        try:
            yield item
        except GeneratorExit:
            if hasattr(items, "aclose"):
                waiter.wait(items.aclose())
            raise
