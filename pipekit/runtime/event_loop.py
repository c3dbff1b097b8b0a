"""Running from async code: the one engine on a thread, with async stages on the caller's loop."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from pipekit.core.pipeline import Pipeline
from pipekit.core.waiting import WAITER, Waiter, awaited, need_asyncio
from pipekit.runtime.execute import execute, new_run
from pipekit.runtime.report import Report
from pipekit.runtime.run import Cancelled, Run

T = TypeVar("T")


class _OnTheLoop(Waiter):
    """Lets the run's thread wait for async stages, which run on the loop that made this."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.loop = asyncio.get_running_loop()
        self.waiting: set[concurrent.futures.Future[Any]] = set()

    def sleep(self, seconds: float) -> None:
        self.run.sleep(seconds)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(awaited(awaitable), self.loop)
        self.waiting.add(future)
        try:
            if self.run.cancelled:
                future.cancel()
            return future.result()
        except concurrent.futures.CancelledError:
            raise Cancelled from None
        finally:
            self.waiting.discard(future)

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


async def off_the_loop(run: Run, do_work: Callable[[], T]) -> T:
    """Do a run's work on a thread, and await its async stages on this loop."""
    waiter = _OnTheLoop(run)
    context = copy_context()
    context.run(WAITER.set, waiter)
    # A thread of its own, as the run's async stages may need those of the loop's pool.
    with contextlib.ExitStack() as exits:
        pool = concurrent.futures.ThreadPoolExecutor(1)
        exits.callback(pool.shutdown, wait=False)
        work = waiter.loop.run_in_executor(pool, context.run, do_work)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            waiter.cancel()
            await asyncio.wait([work])  # for the rollback
            work.exception()  # or asyncio would log it as never retrieved
            raise
        except Cancelled:
            raise asyncio.CancelledError from None
