"""Ending a run in good order when its process is told to end."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pipekit.core.errors import to_stderr
from pipekit.runtime.run import Cancelled, Run

_ENDING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
"""The signals that ask a process to end. Windows lacks SIGHUP."""


def _usual_handler(number: int) -> Any:
    if number == signal.SIGINT:
        return signal.default_int_handler
    return signal.SIG_DFL


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class EndingOnSignals:
    """A `with` block that Ctrl-C, SIGTERM or SIGHUP ends with an exception, for a run to roll back.

    The last two then end the process as usual. The run is cancelled too, as a stage or a `__del__`
    may swallow the KeyboardInterrupt. A signal with a handler of the user's is left alone.
    """

    def __init__(self, run: Run, numbers: Iterable[int] = _ENDING) -> None:
        self._run = run
        self._numbers = numbers
        self._handled: list[int] = []
        self._received: set[int] = set()
        self._unraisable_hook = sys.unraisablehook

    def __enter__(self) -> None:
        if not _is_main_thread():
            return
        try:
            for number in self._numbers:
                if signal.getsignal(number) is _usual_handler(number):
                    self._handled.append(number)
                    signal.signal(number, self._interrupt)
        except BaseException:  # a signal came already
            self._restore()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._restore()
        if self._received and isinstance(error, Cancelled):
            raise KeyboardInterrupt from None

    def _interrupt(self, number: int, frame: object) -> None:
        self._received.add(number)
        self._run.cancelled = True
        signal.signal(number, _usual_handler(number))
        sys.unraisablehook = self._report_unless_interrupt
        raise KeyboardInterrupt

    def _report_unless_interrupt(self, lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is not KeyboardInterrupt:
            self._unraisable_hook(lost)

    def _restore(self) -> None:
        """Put the usual handlers back, and let them have any signal other than Ctrl-C."""
        for number in self._handled:
            signal.signal(number, _usual_handler(number))
        if self._received:
            sys.unraisablehook = self._unraisable_hook
            for number in self._received - {signal.SIGINT}:
                signal.raise_signal(number)


@contextmanager
def signals_after_commit() -> Iterator[None]:
    """Make Ctrl-C, SIGTERM and SIGHUP wait until the block has ended, whatever handles them.

    Only the main thread can set handlers. Another is not interrupted by them either.
    """
    if not _is_main_thread():
        yield
        return
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in _ENDING:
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
