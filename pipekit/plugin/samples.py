"""Giving the parts of a file the sample that shows how its columns are spelled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

from pipekit.runtime.protocols import NO_LAYOUT, Part
from pipekit.tables.samples import SAMPLE_ROWS, Sample, fields_of
from pipekit.transport.input import Input
from pipekit.transport.listing import Located

Read = Callable[[Input], Iterator[Part]]
"""A function that yields the parts of one file."""


def sample_of(source: Input, again: Read, first: Any = None) -> Sample:
    """Return the sample of a file. `first` has its first batches, if they are at hand.

    `again` reads the file once more. It must print no note, and it must pickle.
    """
    open_input = partial(
        Input,
        Located(source.path),
        source.encoding,
        compression=source.compression,
        member=source.member,
    )
    reread = partial(_read_batches, again, open_input) if source.is_stored else None
    return Sample(source.name, first, reread, assumes_point=source.assumes_point)


def _read_batches(read: Read, open_input: Callable[[], Input]) -> Iterator[Sequence[Any]]:
    parts = read(open_input())
    return (_items_of(part) for part in parts if not part.error)


def _items_of(part: Part) -> Sequence[Any]:
    """Return a part's items. Where a sample is taken, they are a list or a table."""
    return cast("Sequence[Any]", part.items)


def with_sample(
    source: Input,
    parts: Iterator[Part],
    again: Read,
    add_sample: Callable[[Sample], None],
    *,
    waits: bool,
    holds_back: bool,
) -> Iterator[Part]:
    """Yield the parts of a file, with its sample in their layouts.

    A pipe cannot be read again, so its parts are held back until it has given enough rows.
    Unless it `waits`, the sample also ends when the pipe falls idle. Unless it `holds_back`,
    the sample ends with the first part that has a row or a checkpoint.
    """
    is_pipe = not source.is_stored
    held: list[Part] = []
    rows = 0
    failure = None

    def ends_sample(part: Part) -> bool:
        if not is_pipe or rows >= SAMPLE_ROWS or len(held) > SAMPLE_ROWS:
            return True
        if not holds_back and (rows or part.checkpoint):
            return True
        return part.pause and rows > 0 and not waits

    try:
        for part in parts:
            held.append(part)
            if not part.error:
                rows += len(_items_of(part))
            if ends_sample(part):
                break
    except Exception as error:
        failure = error  # it is raised after the rows before it have been yielded

    readable = [part for part in held if not part.error]
    first = None
    if is_pipe or rows >= SAMPLE_ROWS:
        first = [part.items for part in readable]
    fields = _first_fields(readable)
    sample = sample_of(source, again, first)
    add_sample(sample)
    if failure:
        yield from _sampled(held, sample, fields)
        raise failure
    yield from _sampled(chain(held, parts), sample, fields)


def _first_fields(parts: list[Part]) -> tuple[Any, ...]:
    """Return the names of the fields of the first part that has any."""
    for part in parts:
        fields = part.layout.fields or fields_of(_items_of(part))
        if fields:
            return tuple(fields)
    return ()


def _sampled(parts: Iterable[Part], sample: Sample, fields: tuple[Any, ...]) -> Iterator[Part]:
    """Yield the parts with the sample. Neighbours that share a layout still share one."""
    original = None
    sampled = NO_LAYOUT
    for part in parts:
        if part.layout is not original:
            original = part.layout
            sampled = original.sampled(sample, fields)
        yield part._replace(layout=sampled)
