"""Refusing an empty pipe as input.

A program that fails before it writes anything leaves the pipe empty. The run would then replace
a good output file with an empty one.
"""

from collections.abc import Iterator

from pipekit.core.errors import DataError, listing
from pipekit.core.labels import name_of
from pipekit.plugin.samples import Read
from pipekit.runtime.context import Context
from pipekit.runtime.protocols import Part
from pipekit.transport.input import Input


def refusing_empty_pipe(context: Context, read: Read, source: Input) -> Iterator[Part]:
    """Yield the parts of `read(source)`. Fail if an empty pipe would empty a file."""
    yield from read(source)
    if not source.is_empty_pipe:
        return
    files = context.replaced_files()
    if files:
        reader = name_of(context.stage.definition.func)
        raise DataError(
            f"{source.name} gave no bytes, so {listing(files)} would be emptied\n"
            f"see if the program before it failed, or read with {reader}(allow_empty=True)"
        )
