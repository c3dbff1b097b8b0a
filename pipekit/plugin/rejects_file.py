"""Reading the lines of a rejects file."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from pipekit.core.errors import DataError, too_new
from pipekit.core.scalars import read_fraction
from pipekit.runtime.protocols import Layout, Part
from pipekit.runtime.rejects import FORMAT
from pipekit.runtime.stored import unpack
from pipekit.tables.samples import Sample, fields_of
from pipekit.transport.input import Input

_decode = json.JSONDecoder(parse_float=read_fraction).decode
_PLAIN = Layout()
_SPELLINGS = dict[str, bool | dict[str, tuple[list[str], str | None, bool]]]


def reject_entries(source: Input) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield the number, the text and the checked entry of each line of a rejects file."""
    for block in source.blocks():
        for number, line in enumerate(block.split(), block.line):
            if not line.strip():
                continue
            try:
                entry = _decode(line)
                version, _, _ = entry["format"], entry["item"], entry["holds"]
                if version == FORMAT and "spellings" in entry:
                    msgspec.convert(entry["spellings"], _SPELLINGS)
            except (
                ValueError,
                LookupError,
                TypeError,
                RecursionError,
                msgspec.MsgspecError,
            ) as error:
                cause = f"this is not a line of a rejects file ({error})"
                raise source.error(
                    number, f'{cause}\nwhen you fix a reject, change only its "item"'
                ) from None
            if version != FORMAT:
                raise source.error(number, too_new("this reject", version))
            yield number, line, entry


@lru_cache(maxsize=16)
def _layout(spellings: str, fields: tuple[Any, ...]) -> Layout:
    """Make the layout that has the conversions read a reject as its file was read."""
    return Layout().sampled(Sample(inherited=json.loads(spellings)), fields)


def part_of_reject(source: Input, number: int, entry: dict[str, Any]) -> Part:
    """Return the item of a reject, with the types and the spellings that it had."""
    try:
        item = unpack(entry["item"], entry["types"]) if "types" in entry else entry["item"]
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
    layout = (
        _layout(json.dumps(entry["spellings"]), fields_of([item]))
        if "spellings" in entry
        else _PLAIN
    )
    return Part([item], layout, source.name, [number], error=unread)
