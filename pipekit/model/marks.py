"""Marks, which travel beside the items and tell where each came from."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pipekit.model.parts import Layout


class Origin(NamedTuple):
    """Where items came from: a source's name for the place, or the stage that made them."""

    name: str | None = None
    maker: str | None = None


Mark = tuple[int, int | str | None, Any, Origin]
"""What travels beside an item: its number, its line, the item as first given, and its origin."""

Pairs = Iterable[tuple[Mark, Any]]


class Span(NamedTuple):
    """Marked items on their way, with one layout and no checkpoint among them."""

    layout: Layout
    pairs: Pairs


Flow = Iterator[Span]
"""All items of a run. A span is used up before the next one is asked for."""


def position(mark: Mark) -> str:
    """Such as `coffee.csv:18`, or nothing if the source has no name."""
    _, line, _, origin = mark
    if line is None or origin.name is None:
        return origin.name or ""
    return f"{origin.name}:{line}" if isinstance(line, int) else f"{origin.name}{line}"


def place(mark: Mark) -> str:
    """Which item this is, in words."""
    number, _, _, origin = mark
    if origin.maker:
        return f"item {number} of the output of {origin.maker}"
    return f"record {number} ({position(mark)})" if origin.name else f"record {number}"
