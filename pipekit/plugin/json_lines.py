"""Parsing JSON Lines."""

from collections.abc import Iterator
from typing import Any

from pipekit.runtime.protocols import Part
from pipekit.transport.input import TextBlock
from pipekit.values.json_text import MAX_NESTING, JsonError, decode_json, decode_quickly


def parse_json_lines(block: TextBlock) -> Iterator[Part]:
    """Yield the values of a block's lines in parts. A bad line is a part with an error."""
    lines = block.split()
    values = _decode_all(lines)
    if values is None:
        yield from _parse_one_by_one(lines, block)
    else:
        numbers = range(block.line, block.line + len(lines))
        yield Part(values, lines=numbers, pause=block.pause)


def _decode_all(lines: list[str]) -> list[Any] | None:
    """Decode lines the quick way. Return None if any is blank, bad, or may nest too deeply."""
    longest = max(map(len, lines), default=0)
    if longest > 2 * MAX_NESTING:  # each level takes two brackets
        return None
    try:
        return list(map(decode_quickly, lines))
    except (ValueError, ArithmeticError):
        return None


def _parse_one_by_one(lines: list[str], block: TextBlock) -> Iterator[Part]:
    values: list[Any] = []
    numbers: list[int] = []
    for number, line in enumerate(lines, block.line):
        try:
            if line.strip():
                values.append(decode_json(line))
                numbers.append(number)
        except JsonError as error:
            yield Part(values, lines=numbers)
            yield Part([line], lines=[number], error=error)
            values = []
            numbers = []
    yield Part(values, lines=numbers, pause=block.pause)
