"""The threads on which Arrow parses and renders. No code of the user's runs on them."""

from typing import Any

from pipekit.runtime.context import Context
from pipekit.tables.arrow import cores

THREADS = min(cores(), 8)


def thread_count() -> int:
    """Return the number of threads in the run's pool."""
    return THREADS


def threads_of(context: Context) -> Any:
    """Return the run's pool of threads. Arrow releases the GIL, so they run in parallel."""

    def start() -> Any:
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(THREADS, "pipekit-arrow")
        context.on_exit(lambda: pool.shutdown(cancel_futures=True))
        return pool

    return context.shared(threads_of, start)
