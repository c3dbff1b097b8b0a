"""The progress bar of a long run at a terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pipekit.engine.run import Run


@contextmanager
def progress_bar(run: Run) -> Iterator[None]:
    """After a second, show a bar. It looks at the counts from aside, at no cost to the run."""
    if not run.options.progress or run.tracer or not sys.stderr.isatty():
        yield
        return
    done = threading.Event()

    def follow() -> None:
        if done.wait(1):
            return
        from tqdm import tqdm

        with tqdm(unit=" records", unit_scale=True, leave=False, initial=run.read) as bar:
            while not done.wait(0.1):
                if share := run.share_read():
                    bar.total = max(run.read / share, run.read)
                bar.update(run.read - bar.n)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
