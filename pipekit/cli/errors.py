"""Errors as the command line shows them."""

import os
import sys

import pipekit
from pipekit.model.errors import PipekitError, PipelineError, explain, shorten


def _own_frames(error: BaseException | None) -> list[str]:
    """The frames of the user's code, in the deepest cause that has any."""
    import sysconfig
    import traceback

    foreign = (
        os.path.dirname(pipekit.__file__) + os.sep,
        "<",
        *map(sysconfig.get_path, ("stdlib", "purelib", "scripts")),
    )
    lines: list[str] = []
    while error is not None:
        frames = getattr(error, "remote_frames", None) or traceback.extract_tb(error.__traceback__)
        own = [
            f for f in frames if os.path.isabs(f.filename) and not f.filename.startswith(foreign)
        ]
        lines = traceback.format_list(own) or lines
        error = error.__cause__
    return lines


def report_error(error: Exception) -> int:
    """Print the place, the cause and the mend. Return the exit status."""
    if frames := _own_frames(error):
        print("Traceback of your code:\n", *frames[-10:], sep="", end="", file=sys.stderr)
    text = explain(error)
    if isinstance(error, OSError) and error.filename and not isinstance(error, PipekitError):
        text = f"{error.filename}: {error.strerror}"
    first, *rest = (shorten(line, 5_000) for line in text.split("\n"))
    print(
        f"error: {first}",
        *(line if line[:2] == "  " else f"  {line}" for line in rest),
        sep="\n",
        file=sys.stderr,
    )
    return 2 if isinstance(error, PipelineError) else 1
