"""Writing to stdout, which several sinks of a run may share."""

import sys

from pipekit.runtime.context import Context
from pipekit.runtime.protocols import Sink


class StdoutClosed(BrokenPipeError):
    """The program that read our output has ended."""


def stdout_sinks(context: Context) -> list[Sink]:
    return context.shared(stdout_sinks, list)


def write_stdout(data: bytes, encoding: str = "utf-8") -> None:
    try:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(data)
        else:  # a notebook's
            sys.stdout.write(bytes(data).decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:
        raise StdoutClosed("the reader of stdout has closed it") from None
