"""Moving cells into and out of Arrow arrays. pyarrow is imported by the first call that needs it.

Arrays are made from buffers. Handing pyarrow a Python list or scalar would import pandas.
"""

import array
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

SPACE = r"[\s\x0b\x1c-\x1f\x85\pZ]"
"""Python's white space, in Arrow's patterns."""
_TYPES = {"string": str, "int64": int, "int32": int, "double": float}


@cache
def library() -> Any:
    return import_module("pyarrow")


@cache
def compute() -> Any:
    return import_module("pyarrow.compute")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


def _from_buffers(kind: Any, size: int, *buffers: Any) -> Any:
    return library().Array.from_buffers(kind, size, [None, *map(library().py_buffer, buffers)])


def one_text(data: bytes) -> Any:
    """Make an array of one text, from its UTF-8."""
    return _from_buffers(library().string(), 1, array.array("i", [0, len(data)]), data)


@lru_cache(maxsize=512)
def scalar(text: str) -> Any:
    return one_text(text.encode())[0]


def split(data: bytes, separator: str) -> Any:
    return compute().split_pattern(one_text(data), separator).values


def texts_of(texts: Sequence[str]) -> Any:
    cells = split("\0".join(texts).encode(), "\0")
    return cells if len(cells) == len(texts) else library().array(texts, library().string())


def mask_of(flags: bytes) -> Any:
    return _from_buffers(library().uint8(), len(flags), flags).cast(library().bool_())


def integers_of(numbers: Sequence[int]) -> Any:
    return _from_buffers(library().int64(), len(numbers), array.array("q", numbers))


def bytes_of(texts: Any) -> Any:
    """Return the buffer with the UTF-8 of all cells of an array of text, one after another."""
    _, offsets, data = texts.buffers()
    places = memoryview(offsets).cast("i")
    start, end = places[texts.offset], places[texts.offset + len(texts)]
    return data.slice(start, end - start) if data else library().py_buffer(b"")


def matches(texts: Any, pattern: str) -> Any:
    return compute().match_substring_regex(texts, pattern)


def places_of(mask: Any) -> list[int]:
    return compute().indices_nonzero(mask).to_pylist()  # type: ignore[no-any-return]


def types_of(cells: Any) -> frozenset[type] | None:
    """Return the Python types of an array's cells, if it is of a plain type."""
    if kind := _TYPES.get(str(cells.type)):
        return frozenset({kind, type(None)} if cells.null_count else {kind})
    return None


def joined(arrays: list[Any]) -> Any:
    """Copy arrays into one. A slice by itself would keep all of its array, also in a pickle."""
    return library().concat_arrays(arrays)
