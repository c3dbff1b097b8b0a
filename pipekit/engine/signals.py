"""Ending a run in good order when its process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Roll back on SIGTERM or SIGHUP as on Ctrl-C, and then die of it after all."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)
    ]
    unhandled = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    received = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in unhandled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
