"""Values in rejects and state files: plain JSON, with a list of the types that JSON lacks."""

import json
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pipekit.core.copies import snapshot
from pipekit.core.errors import DataError, show
from pipekit.core.scalars import Written

Types = list[tuple[list[Any], str]]
"""For each piece of a value that JSON cannot hold, the keys that lead to it, and its type."""
_MOST_DEPTH = 200


def _uuid(text: str) -> Any:
    from uuid import UUID

    return UUID(str(text))


def _lost(text: str) -> Any:
    raise DataError(f"{text} could be stored only as a description\nput a JSON value in its place")


_READERS: dict[str, Callable[[Any], Any]] = {
    "Decimal": lambda value: Decimal(str(value)),
    "Written": lambda value: Written(str(value)),
    "float": float,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "UUID": _uuid,
    "bytes": bytes.fromhex,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "pairs": dict,
    "repr": _lost,
}


def pack(value: Any) -> tuple[Any, Types]:
    """Return a value as plain JSON, with the types of the pieces that had to change for that."""
    types: Types = []

    def plain(value: Any, path: list[Any]) -> Any:
        kind = type(value).__name__
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float) and not isinstance(value, Written) and math.isfinite(value):
            return value
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {key: plain(inner, [*path, key]) for key, inner in value.items()}
        if isinstance(value, dict):
            kind = "pairs"
            value = [list(pair) for pair in value.items()]
        if len(path) > _MOST_DEPTH:
            kind = "repr"
            value = "..."
        elif isinstance(value, list | tuple | set | frozenset):
            value = [plain(inner, [*path, place]) for place, inner in enumerate(value)]
            if kind not in _READERS:
                return value
        elif kind not in _READERS:
            kind = "repr"
            value = show(value, 1_000)
        elif isinstance(value, timedelta):
            value = [value.days, value.seconds, value.microseconds]
        elif isinstance(value, bytes):
            value = value.hex()
        else:
            value = str(value)
        types.append((path, kind))
        return value

    return plain(value, []), types


def unpack(value: Any, types: Types) -> Any:
    """Undo `pack`. A piece that someone has since removed or blanked stays so."""
    box = [snapshot(value)]
    for path, kind in types:
        holder: Any = box
        *way, last = [0, *path]
        try:
            for key in way:
                holder = holder[key]
            piece = holder[last]
        except (LookupError, TypeError):
            continue
        if piece is not None:
            holder[last] = _READERS[kind](piece)
    return box[0]


def json_line(document: Any, indent: int | None = None) -> bytes:
    """Return a document as UTF-8. A lone surrogate becomes the escape that JSON has for it."""
    text = json.dumps(document, ensure_ascii=False, indent=indent)
    return text.encode(errors="backslashreplace") + b"\n"
