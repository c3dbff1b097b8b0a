"""The progress bar of a long run at a terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pipekit.runtime.run import Run


def progress_bar(run: Run) -> AbstractContextManager[None]:
    """Show a bar after a second. It looks at the counts from aside, at no cost to the run."""
    is_wanted = run.options.progress and not run.options.traces and sys.stderr.isatty()
    if is_wanted:
        return _showing(run)
    return nullcontext()


@contextmanager
def _showing(run: Run) -> Iterator[None]:
    done = threading.Event()

    def follow() -> None:
        if done.wait(1):
            return
        from tqdm import tqdm

        with tqdm(unit=" records", unit_scale=True, leave=False, initial=run.totals.read) as bar:
            while not done.wait(0.1):
                share = run.share_read() if run.share_read else 0
                if share:
                    bar.total = max(run.totals.read / share, run.totals.read)
                bar.update(run.totals.read - bar.n)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
