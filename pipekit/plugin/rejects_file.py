"""Reading the lines of a rejects file."""

import json
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any

import msgspec

from pipekit.core.errors import DataError, too_new
from pipekit.core.scalars import read_fraction
from pipekit.runtime.protocols import NO_LAYOUT, Layout, Part
from pipekit.runtime.rejects import FORMAT
from pipekit.runtime.stored import unpack
from pipekit.tables.samples import Sample, fields_of
from pipekit.transport.input import Input

_decode = json.JSONDecoder(parse_float=read_fraction).decode
_SPELLINGS = dict[str, bool | dict[str, tuple[list[str], str | None, bool]]]
"""The shape of an entry's "spellings", for msgspec to check."""
_required_values = itemgetter("format", "item", "holds")
_BAD_LINE = (ValueError, LookupError, TypeError, RecursionError, msgspec.MsgspecError)


def reject_entries(source: Input) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield the number, the text and the decoded entry of each line of a rejects file."""
    for block in source.blocks():
        for number, line in enumerate(block.split(), block.line):
            if not line.strip():
                continue
            try:
                entry = _entry_of(line)
            except _BAD_LINE as error:
                raise source.error(
                    number,
                    f"this is not a line of a rejects file ({error})"
                    '\nwhen you fix a reject, change only its "item"',
                ) from None
            if entry["format"] != FORMAT:
                raise source.error(number, too_new("this reject", entry["format"]))
            yield number, line, entry


def _entry_of(line: str) -> dict[str, Any]:
    """Decode a line, and raise if it lacks the shape of an entry."""
    entry: dict[str, Any] = _decode(line)
    _required_values(entry)
    if entry["format"] == FORMAT and "spellings" in entry:
        msgspec.convert(entry["spellings"], _SPELLINGS)
    return entry


def part_of_reject(source: Input, number: int, entry: dict[str, Any]) -> Part:
    """Return a part with the item of a reject, in the types and the spellings that it had."""
    try:
        item = entry["item"]
        if "types" in entry:
            item = unpack(item, entry["types"])
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise source.error(
            number,
            f'the "item" does not fit its "types": {error}'
            '\nfix the value, or take its entry out of "types"',
        ) from None
    unread = None
    if entry["holds"] == "unread text" and isinstance(item, str):
        cause = str(entry.get("error")).splitlines()[0]
        unread = DataError(
            f"{entry.get('position')} could not be read: {cause}\n"
            'replace the text of its "item" with the record, as a JSON object'
        )
    layout = NO_LAYOUT
    if "spellings" in entry:
        layout = _layout(json.dumps(entry["spellings"]), fields_of([item]))
    return Part([item], layout, source.name, [number], error=unread)


@lru_cache(maxsize=16)
def _layout(spellings: str, fields: tuple[Any, ...]) -> Layout:
    """Return the layout with which conversions read a reject as they read its file."""
    return Layout().sampled(Sample(inherited=json.loads(spellings)), fields)
