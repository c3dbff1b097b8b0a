"""A source for text files in which each field has a fixed number of characters."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Annotated, NamedTuple

from pipekit import DataError, Layout, Part, stage
from pipekit.plugin import (
    Compression,
    Context,
    Count,
    Encoding,
    Input,
    Member,
    Method,
    SourcePath,
    Table,
    by_file,
    read_files,
)


class _Line(NamedTuple):
    number: int
    text: str


def _checked(widths: dict[str, int]) -> dict[str, int]:
    if not widths or not all(type(width) is int and width > 0 for width in widths.values()):
        raise ValueError('each field needs a width of 1 or more\nsuch as {"id": 4, "name": 20}')
    return widths


def _spans(widths: dict[str, int]) -> list[slice]:
    spans = []
    start = 0
    for width in widths.values():
        spans.append(slice(start, start + width))
        start += width
    return spans


def _parts(widths: dict[str, int], skip: int, source: Input) -> Iterator[Part]:
    """Yield the lines of one file as tables, and between them those that are too long."""
    layout = Layout(list(widths))
    spans = _spans(widths)
    total = sum(widths.values())
    too_long = DataError(
        f"the line is longer than the {total} characters of its fields\n"
        "correct the widths, or add a field for the rest"
    )
    yield Part([], layout)  # so that an empty file still gives its header to a sink
    for block in source.blocks():
        lines = [
            _Line(number, text)
            for number, text in enumerate(block.split(), block.line)
            if number > skip and text.strip()
        ]
        for fits, group in groupby(lines, lambda line: len(line.text.rstrip()) <= total):
            numbers, texts = zip(*group, strict=True)
            if fits:
                rows = [[text[span].strip() for span in spans] for text in texts]
                yield Part(Table.transposed(widths, rows), layout, lines=numbers)
            else:
                yield Part(texts, layout, lines=numbers, error=too_long)
        if block.pause:
            yield Part([], layout, pause=True)


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    split=by_file,
    resumes=False,
    gives="tables",
    one_header=True,
)
def read_fixed_width(
    context: Context,
    path: SourcePath,
    widths: Method[Annotated[dict[str, int], _checked]],
    *,
    skip: Method[Count] = 0,
    encoding: Encoding = "utf-8",
    compression: Compression = None,
    member: Member = None,
    file_field: Method[str | None] = None,
) -> Iterator[Part]:
    """Read each line as a record of texts, without their padding.

    `widths` has the characters of each field, in their order. The first `skip` lines are left out,
    and so are blank ones. A line may end early, but one that is too long is an error.
    """
    read = partial(_parts, widths, skip)
    return read_files(
        context, path, encoding, read, compression=compression, member=member, file_field=file_field
    )
