"""Finding the files and the threads that a connector leaves behind."""

import gc
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pipekit.testing.contracts.checking import Broken

_SECONDS_TO_LET_GO = 1.0
_SECONDS_BETWEEN_LOOKS = 0.01


def expect_no_leak(action: Callable[[], object], when: str, *, fails: bool = False) -> None:
    """Raise if an action leaves a file open or a thread running.

    If it `fails`, what only its error refers to may wait for the garbage collector.
    """
    action()  # a library may open something on its first use, and keep that for good
    gc.collect()  # or a file that closes meanwhile would pass its descriptor on to one that leaks
    files = _open_files()
    threads = set(threading.enumerate())
    action()
    deadline = time.monotonic() + _SECONDS_TO_LET_GO
    while leaks := _opened_since(files, threads):
        if time.monotonic() > deadline:
            raise Broken(f"{when}, it has not let go of {', '.join(sorted(leaks))}")
        if fails:
            gc.collect()
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _open_files() -> set[str]:
    """Return the descriptors that this process has open, on systems that list them."""
    with suppress(OSError):
        return {name for name in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{name}")}
    return set()


def _opened_since(files: set[str], threads: set[threading.Thread]) -> list[str]:
    """Describe each running thread and each open file that is not among the given ones."""
    leaks = []
    for thread in set(threading.enumerate()) - threads:
        leaks.append(f"the thread {thread.name}")
    for descriptor in _open_files() - files:
        path = os.path.realpath(f"/dev/fd/{descriptor}")
        leaks.append(f"the file {path}")
    return leaks
