"""Leaving no process behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any


def end_group(process: "subprocess.Popen[Any]", timeout: float = 3) -> None:
    """End a process that leads a session, and its children: ask, and then insist."""
    for name, seconds in [("SIGTERM", timeout), ("SIGKILL", 10)]:
        with suppress(OSError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, getattr(signal, name))
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)


def end_with_parent(parent: int) -> None:
    """End this process, and any group that it leads, if its parent ends, even by `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        is_leader = sys.platform != "win32" and os.getpgrp() == os.getpid()
        (os.killpg if is_leader else os.kill)(os.getpid(), signal.SIGTERM)  # a run rolls back on it
        time.sleep(3)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
