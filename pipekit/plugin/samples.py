"""Giving the parts of a file the sample that shows how its columns are spelled."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from pipekit.runtime.protocols import Part
from pipekit.tables.samples import ROWS, Sample, fields_of
from pipekit.transport.input import Input
from pipekit.transport.listing import Located

Read = Callable[[Input], Iterator[Part]]


def _batches(read: Read, open_input: Callable[[], Input]) -> Iterator[Sequence[Any]]:
    return (part.items for part in read(open_input()) if not part.error)  # type: ignore[misc]


def sample_of(source: Input, again: Read, first: Any = None) -> Sample:
    """Make the sample of a file. `again` reads it with no note, and can be pickled."""
    open_input = partial(
        Input,
        Located(source.path),
        source.encoding,
        compression=source.compression,
        member=source.member,
    )
    reread = partial(_batches, again, open_input) if source.is_stored else None
    return Sample(source.name, first, reread, assumes_point=source.assumes_point)


def with_sample(
    source: Input,
    parts: Iterator[Part],
    again: Read,
    add_sample: Callable[[Sample], None],
    *,
    waits: bool,
    holds_back: bool,
) -> Iterator[Part]:
    """Add a sample to the parts. Those of a pipe are held back until it has given enough rows.

    Unless it `waits`, a pipe that falls idle has given the whole sample.
    Unless it `holds_back`, the first part with anything in it has.
    """
    held, count, failure = list[Part](), 0, None
    is_pipe = not source.is_stored
    try:
        for part in parts:
            held.append(part)
            count += 0 if part.error else len(part.items)  # type: ignore[arg-type]
            if (
                count >= ROWS
                or len(held) > ROWS
                or not is_pipe
                or (not holds_back and (count or part.checkpoint))
                or (part.pause and count and not waits)
            ):
                break
    except Exception as error:
        failure = error  # it comes after the rows before it
    first = [part.items for part in held if not part.error] if is_pipe or count >= ROWS else None
    found = (part.layout.fields or fields_of(part.items) for part in held if not part.error)  # type: ignore[arg-type]
    fields = tuple(next(filter(None, found), ()))
    sample, given, layout = sample_of(source, again, first), None, None
    add_sample(sample)
    for part in chain(held, () if failure else parts):
        if part.layout is not given or layout is None:
            given, layout = part.layout, part.layout.sampled(sample, fields)
        yield part._replace(layout=layout)
    if failure:
        raise failure
