"""Running the real command, in a real process."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PIPEKIT = [sys.executable, "-m", "pipekit"]
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def pipekit(*arguments, stdin="", env=None, **options):
    command = [*PIPEKIT, *map(str, arguments)]
    environment = ENVIRONMENT | (env or {})
    return subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
        env=environment,
        **options,
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result
