"""Keeping a program that failed before it wrote anything from emptying our output."""

from collections.abc import Iterator

from pipekit.errors import DataError, listing
from pipekit.io.files.input import Input
from pipekit.io.files.sampling import Read
from pipekit.labels import name_of
from pipekit.protocols import Part
from pipekit.runtime.context import Context


def refusing_empty_pipe(context: Context, read: Read, source: Input) -> Iterator[Part]:
    """Read an input. Fail if it is a pipe with no bytes, and the run replaces a file with some."""
    yield from read(source)
    if source.is_empty_pipe and (files := context.replaced_files()):
        reader = name_of(context.stage.definition.func)
        raise DataError(
            f"{source.name} gave no bytes, so {listing(files)} would be emptied\n"
            f"see if the program before it failed, or read with {reader}(allow_empty=True)"
        )
