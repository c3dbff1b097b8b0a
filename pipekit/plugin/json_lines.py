"""Parsing JSON Lines."""

import contextlib
from collections.abc import Iterator

from pipekit.runtime.protocols import Part
from pipekit.transport.input import Block
from pipekit.values.json_text import MAX_NESTING, JsonError, decode, decode_quickly


def parse_json_lines(block: Block) -> Iterator[Part]:
    """Yield the values of a block's lines. A line that is not JSON is a part with an error."""
    lines = block.split()
    values = None
    if max(map(len, lines), default=0) <= 2 * MAX_NESTING:
        with contextlib.suppress(ValueError, ArithmeticError):
            values = list(map(decode_quickly, lines))
    if values is not None:
        yield Part(values, lines=range(block.line, block.line + len(lines)), pause=block.pause)
        return
    values, numbers = [], []
    for number, line in enumerate(lines, block.line):
        try:
            if line.strip():
                values.append(decode(line))
                numbers.append(number)
        except JsonError as error:
            yield Part(values, lines=numbers)
            yield Part([line], lines=[number], error=error)
            values, numbers = [], []
    yield Part(values, lines=numbers, pause=block.pause)
