"""Running from async code: the one engine on a thread, with async stages on the caller's loop."""

import asyncio
import concurrent.futures
import contextlib
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from pipekit.core.pipeline import Pipeline
from pipekit.core.streaming import NOTHING, close_now
from pipekit.core.waiting import WAITER, Waiter, awaited, need_asyncio
from pipekit.runtime.execute import execute, new_run, results_of, run_for_stream
from pipekit.runtime.report import Report
from pipekit.runtime.run import Cancelled, Run

T = TypeVar("T")


class _OnTheLoop(Waiter):
    """Lets the run's thread wait for async stages, which run on the loop that made this."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.loop = asyncio.get_running_loop()
        self.loop_thread = threading.current_thread()
        self.waiting: set[concurrent.futures.Future[Any]] = set()
        self.tasks: set[asyncio.Task[Any]] = set()
        """The tasks that have not ended. One that is cancelled may still be cleaning up."""

    def sleep(self, seconds: float) -> None:
        self.run.sleep(seconds)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        if isinstance(sys.exception(), GeneratorExit):
            return self._wait_to_close(awaitable)
        future = asyncio.run_coroutine_threadsafe(self._as_task(awaitable), self.loop)
        self.waiting.add(future)
        try:
            if self.run.cancelled:
                future.cancel()
            return future.result()
        except concurrent.futures.CancelledError:
            raise Cancelled from None
        finally:
            self.waiting.discard(future)

    def _wait_to_close(self, closing: Awaitable[Any]) -> Any:
        """Let a source close, even after a cancel. The garbage collector may ask for that late."""
        if self.loop.is_closed():
            return None
        future = asyncio.run_coroutine_threadsafe(self._as_task(closing), self.loop)
        if threading.current_thread() is self.loop_thread or not self.loop.is_running():
            return None
        return future.result()

    async def _as_task(self, awaitable: Awaitable[Any]) -> Any:
        task = asyncio.current_task()
        assert task
        self.tasks.add(task)
        try:
            return await awaited(awaitable)
        finally:
            self.tasks.discard(task)

    def cancel(self) -> None:
        self.run.cancelled = True
        for future in list(self.waiting):
            future.cancel()


async def run_pipeline_async(
    pipeline: Pipeline[Any, Any], items: Any, given: Mapping[str, Any]
) -> Report[Any]:
    """Do the work of `Pipeline.run_async`."""
    need_asyncio("run_async")
    run = new_run(pipeline.stages, given, verbose=pipeline.verbose)
    return await off_the_loop(run, partial(execute, run, items))


class _RunThread:
    """The thread of one run. It has its own, as async stages may need those of the loop's pool."""

    def __init__(self, run: Run) -> None:
        self.waiter = _OnTheLoop(run)
        self.context = copy_context()
        self.context.run(WAITER.set, self.waiter)
        self.pool = concurrent.futures.ThreadPoolExecutor(1)

    async def call(self, do_work: Callable[[], T]) -> T:
        """Do some of the run's work. If this is cancelled, so is the run."""
        work = self.waiter.loop.run_in_executor(self.pool, self.context.run, do_work)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            self.waiter.cancel()
            await asyncio.wait([work])  # for the rollback
            work.exception()  # or asyncio would log it as never retrieved
            raise
        except Cancelled:
            raise asyncio.CancelledError from None

    def close(self) -> None:
        self.pool.shutdown(wait=False)


async def off_the_loop(run: Run, do_work: Callable[[], T]) -> T:
    """Do a run's work on a thread, and await its async stages on this loop."""
    with contextlib.closing(_RunThread(run)) as thread:
        return await thread.call(do_work)


async def stream_pipeline_async(
    pipeline: Pipeline[Any, Any], items: Any, given: Mapping[str, Any]
) -> AsyncGenerator[Any, None]:
    """Do the work of `Pipeline.stream_async`. A result is made only when it is asked for."""
    need_asyncio("stream_async")
    run = run_for_stream(pipeline, given)
    results = results_of(run, items)
    next_result = partial(next, results, NOTHING)
    with contextlib.closing(_RunThread(run)) as thread:
        try:
            while (result := await thread.call(next_result)) is not NOTHING:
                yield result
        finally:
            await thread.call(partial(close_now, results))
            await _close_input(thread, items)


async def _close_input(thread: _RunThread, items: Any) -> None:
    if thread.waiter.tasks:  # a generator cannot be closed while a task is within it
        await asyncio.wait(thread.waiter.tasks)
    if isinstance(items, AsyncGenerator):
        await items.aclose()
    else:
        await thread.call(partial(close_now, items))
