"""Ending a run in good order when its process is told to end."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pipekit.core.errors import to_stderr
from pipekit.runtime.run import Cancelled, Run

_USUAL: dict[str, Any] = {
    "SIGINT": signal.default_int_handler,
    "SIGTERM": signal.SIG_DFL,
    "SIGHUP": signal.SIG_DFL,
}
_NUMBERS = [getattr(signal, name) for name in _USUAL if hasattr(signal, name)]


@contextmanager
def ending_on_signals(run: Run, names: Iterable[str] = tuple(_USUAL)) -> Iterator[None]:
    """Roll back on Ctrl-C, SIGTERM or SIGHUP. The last two then end the process as usual.

    The run is cancelled too, as a stage or a `__del__` may swallow the KeyboardInterrupt.
    """
    received: list[int] = []
    usual: dict[int, Any] = {}

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        run.cancelled = True
        signal.signal(number, usual[number])
        sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or report(lost)
        raise KeyboardInterrupt

    report = sys.unraisablehook
    try:
        for name in names if threading.current_thread() is threading.main_thread() else ():
            if (number := getattr(signal, name, None)) and signal.getsignal(number) is _USUAL[name]:
                usual[number] = _USUAL[name]
                signal.signal(number, interrupt)
        yield
    except Cancelled:
        if received:
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        sys.unraisablehook = report if received else sys.unraisablehook
        for number in set(received) - {signal.SIGINT}:
            signal.raise_signal(number)


@contextmanager
def signals_after_commit() -> Iterator[None]:
    """Make Ctrl-C, SIGTERM and SIGHUP wait until the block has ended, whatever handles them.

    Only the main thread can set handlers. Another is not interrupted by them either.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in _NUMBERS:
                handler = signal.getsignal(number)
                if handler not in (None, signal.SIG_IGN):  # None was set outside of Python
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: received.append(number))
            yield
        if received:
            to_stderr("note: a signal came during the commit, which was completed first")
    finally:
        for number in dict.fromkeys(received):
            signal.raise_signal(number)
