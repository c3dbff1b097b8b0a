"""Keeping a program that failed before it wrote anything from emptying our output."""

from collections.abc import Iterator

from pipekit.core.errors import DataError, listing
from pipekit.core.labels import name_of
from pipekit.plugin.samples import Read
from pipekit.runtime.context import Context
from pipekit.runtime.protocols import Part
from pipekit.transport.input import Input


def refusing_empty_pipe(context: Context, read: Read, source: Input) -> Iterator[Part]:
    """Read an input. Fail if it is a pipe with no bytes, and the run replaces a file with some."""
    yield from read(source)
    if source.is_empty_pipe and (files := context.replaced_files()):
        reader = name_of(context.stage.definition.func)
        raise DataError(
            f"{source.name} gave no bytes, so {listing(files)} would be emptied\n"
            f"see if the program before it failed, or read with {reader}(allow_empty=True)"
        )
