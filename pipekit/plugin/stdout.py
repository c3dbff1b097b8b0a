"""Writing to stdout, which several sinks of a run may share."""

import sys
from typing import Any

from pipekit.runtime.context import Context
from pipekit.runtime.protocols import Sink


class StdoutClosed(BrokenPipeError):
    """The program that read our output has ended."""


def is_stdout(path: Any = "-", *settings: Any, **named: Any) -> bool:
    """Tell whether a file sink's settings name stdout. Give it as `prints=`."""
    return bool(path == "-")


def stdout_sinks(context: Context) -> list[Sink]:
    """Return the run's list of the sinks that write to stdout. Such a sink adds itself."""
    return context.shared(stdout_sinks, list)


def write_stdout(data: bytes, encoding: str = "utf-8") -> None:
    """Write bytes to stdout at once, after any text that waits there."""
    try:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(data)
        else:  # a notebook's stdout takes only text
            sys.stdout.write(bytes(data).decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:
        raise StdoutClosed("the reader of stdout has closed it") from None
