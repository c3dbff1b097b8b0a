"""A process of pipekit's own: how it shows an error, its exit status, and its garbage collector."""

import gc
import os
import sys
from collections.abc import Callable

import pipekit
from pipekit.core.errors import DataError, PipekitError, PipelineError, explain, shorten, to_stderr


def _own_frames(error: BaseException | None) -> list[str]:
    """Return the frames of the user's code, in the deepest cause that has any."""
    import sysconfig
    import traceback

    foreign = (
        os.path.dirname(pipekit.__file__) + os.sep,
        "<",
        *map(sysconfig.get_path, ("stdlib", "purelib", "scripts")),
    )

    def is_the_users(path: str) -> bool:
        return os.path.isabs(path) and not path.startswith(foreign)

    lines: list[str] = []
    while error is not None:
        frames = getattr(error, "remote_frames", None) or traceback.extract_tb(error.__traceback__)
        if isinstance(error, DataError) and frames and is_the_users(frames[-1].filename):
            return []  # the user's code has worded the fault of the data itself
        own = [frame for frame in frames if is_the_users(frame.filename)]
        if own:
            lines = traceback.format_list(own)
        error = error.__cause__
    return lines


def report_error(error: Exception) -> int:
    """Print the place, the cause and the fix. Return the exit status."""
    frames = _own_frames(error)
    if frames:
        print("Traceback of your code:\n", *frames[-10:], sep="", end="", file=sys.stderr)
    text = explain(error)
    if isinstance(error, OSError) and error.filename and not isinstance(error, PipekitError):
        text = f"{error.filename}: {error.strerror}"
    first, *rest = (shorten(line, 5_000) for line in text.split("\n"))
    lines = [f"error: {first}"]
    for line in rest:
        lines.append("  " + line.removeprefix("  "))
    print(*lines, sep="\n", file=sys.stderr)
    return 2 if isinstance(error, PipelineError) else 1


def guarded(action: Callable[[], int]) -> int:
    """Do the work of a command, and turn whatever ends it into an exit status."""
    try:
        status = action()
        sys.stdout.flush()
    except KeyboardInterrupt:
        to_stderr("interrupted")
        status = 130
    except BrokenPipeError:
        status = 0
    except SystemExit as error:
        to_stderr(f"error: a stage called sys.exit({error.code!r}), so the run was undone")
        status = 1
    except Exception as error:
        status = report_error(error)
    try:
        sys.stdout.flush()
    except OSError:  # Python would complain once more as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def collect_less_often(*, has_unknown_code: bool) -> None:
    """Stop Python from looking for cycles in each batch, and in all that was imported.

    Stages that declare nothing may make cycles, and those can hold much memory.
    """
    gc.set_threshold(3_000 if has_unknown_code else 200_000)
    gc.freeze()
