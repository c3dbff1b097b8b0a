"""Keeping the sinks of a run from wiping out what should stay."""

import os

from pipekit.engine.atomic import is_device
from pipekit.model.errors import PipelineError


class Outputs:
    """Who writes where, and what the source forbids them."""

    def __init__(self) -> None:
        self.writers: dict[str, str] = {}
        self.has_stdout = False
        self.adds_only: str | None = None
        """Why no sink may be one that replaces what it holds."""
        self.keeps_old: str | None = None
        """Why no sink may replace an output that exists."""

    def writer_of(self, path: str) -> str | None:
        return self.writers.get(os.path.realpath(path))

    def claim(self, path: str, writer: str) -> None:
        """Refuse a second writer to a file."""
        if (other := self.writer_of(path)) and not is_device(path):
            raise PipelineError(
                f"{other} and {writer} both write to {path}\ngive each its own file"
            )
        self.writers[os.path.realpath(path)] = writer

    def check_replacing(self, writer: str, *, exists: bool) -> None:
        """A sink calls this before it replaces what it holds."""
        if reason := self.adds_only or (exists and self.keeps_old):
            raise PipelineError(f"{writer} would replace what it holds, but {reason}")
