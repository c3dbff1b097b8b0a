"""Ending child processes, so that none is left behind when a run ends or is killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

_SECONDS_TO_ROLL_BACK = 3
_SECONDS_AFTER_KILL = 10
_SECONDS_BETWEEN_CHECKS = 0.2


def end_group(process: "subprocess.Popen[Any]", timeout: float = _SECONDS_TO_ROLL_BACK) -> None:
    """End a process that leads a session, and its children. They have `timeout` to end cleanly."""
    _signal_and_wait(process, "SIGTERM", timeout)
    _signal_and_wait(process, "SIGKILL", _SECONDS_AFTER_KILL)  # children may outlive the leader


def _signal_and_wait(process: "subprocess.Popen[Any]", signal_name: str, timeout: float) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.Signals[signal_name])
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout)


def end_with_parent(parent: int) -> None:
    """End this process, and any group that it leads, if its parent ends, even by `kill -9`."""
    threading.Thread(target=_watch_parent, args=[parent], daemon=True).start()


def _watch_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    # A run rolls back on SIGTERM.
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_ROLL_BACK)
    os._exit(1)
