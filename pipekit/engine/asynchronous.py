"""Running from async code: the one engine on a thread, with async stages on the caller's loop."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Awaitable
from typing import Any

from pipekit.engine.binding import awaited
from pipekit.engine.options import Options
from pipekit.engine.report import Report
from pipekit.engine.run import Cancelled, Run
from pipekit.engine.verbs import execute
from pipekit.model.stage import Stage


class _LoopRun(Run):
    def __init__(self, stages: tuple[Stage, ...], options: Options) -> None:
        super().__init__(stages, options)
        self.one_by_one = True
        self.loop = asyncio.get_running_loop()
        self.waiting: set[concurrent.futures.Future[Any]] = set()

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(awaited(awaitable), self.loop)
        self.waiting.add(future)
        try:
            if self.cancelled:
                future.cancel()
            return future.result()
        except concurrent.futures.CancelledError:
            raise Cancelled from None
        finally:
            self.waiting.discard(future)

    def cancel(self) -> None:
        self.cancelled = True
        for future in list(self.waiting):
            future.cancel()


async def execute_async(stages: tuple[Stage, ...], options: Options, items: Any) -> Report[Any]:
    run = _LoopRun(stages, options)
    # A thread of its own, as the run's async stages may need those of the loop's pool.
    with contextlib.ExitStack() as exits:
        pool = concurrent.futures.ThreadPoolExecutor(1)
        exits.callback(pool.shutdown, wait=False)
        work = run.loop.run_in_executor(pool, execute, run, items)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            run.cancel()
            await asyncio.wait([work])  # for the rollback
            work.exception()
            raise
        except Cancelled:
            raise asyncio.CancelledError from None
