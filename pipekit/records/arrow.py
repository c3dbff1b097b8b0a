"""Moving cells into and out of Arrow arrays. pyarrow is imported by the first call that needs it.

Arrays are made from buffers. Handing pyarrow a Python list or scalar would import pandas.
"""

import array
import os
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from pipekit.errors import DataError

SPACE = r"[\s\x0b\x1c-\x1f\x85\pZ]"
"""Python's white space, in Arrow's patterns."""
_TYPES = {
    "string": str, "int": int, "double": float, "float": float, "bool": bool, "decimal": Decimal,
    "date": date, "timestamp": datetime,
}  # fmt: skip


@cache
def library() -> Any:
    return import_module("pyarrow")


@cache
def compute() -> Any:
    return import_module("pyarrow.compute")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


def from_buffers(kind: Any, size: int, *buffers: Any) -> Any:
    return library().Array.from_buffers(kind, size, [None, *map(library().py_buffer, buffers)])


def one_text(data: bytes) -> Any:
    """Make an array of one text, from its UTF-8."""
    return from_buffers(library().string(), 1, array.array("i", [0, len(data)]), data)


@lru_cache(maxsize=512)
def scalar(text: str) -> Any:
    return one_text(text.encode())[0]


def split(data: bytes, separator: str) -> Any:
    return compute().split_pattern(one_text(data), separator).values


def texts_of(texts: Sequence[str]) -> Any:
    cells = split("\0".join(texts).encode(), "\0")
    return cells if len(cells) == len(texts) else library().array(texts, library().string())


def mask_of(flags: bytes) -> Any:
    return from_buffers(library().uint8(), len(flags), flags).cast(library().bool_())


def integers_of(numbers: Sequence[int]) -> Any:
    return from_buffers(library().int64(), len(numbers), array.array("q", numbers))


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


@lru_cache(maxsize=256)
def python_type(kind: Any) -> type | None:
    """Return the class of the cells of a type, if it is a plain one."""
    return _TYPES.get(re.sub(r"^u?(?=int)|^large_|\d*(?:[(\[].*)?$|_view$", "", str(kind)))


def types_of(cells: Any) -> frozenset[type] | None:
    """Return the Python types of an array's cells, if it is of a plain type."""
    if kind := python_type(cells.type):
        return frozenset({kind, type(None)} if cells.null_count else {kind})
    return None


def _changed(kind: Any, change: Callable[[Any], Any]) -> Any:
    """Change each type within a nested one."""
    kinds = library().types
    if kinds.is_struct(kind):
        return library().struct([one.with_type(_changed(one.type, change)) for one in kind])
    if kinds.is_map(kind):
        return library().map_(_changed(kind.key_type, change), _changed(kind.item_type, change))
    if kinds.is_list(kind) or kinds.is_large_list(kind):
        return library().list_(kind.value_field.with_type(_changed(kind.value_type, change)))
    return change(kind)


@lru_cache(maxsize=256)
def without_views(kind: Any) -> Any:
    plain = {"string": library().string(), "binary": library().binary()}
    return _changed(kind, lambda one: plain.get(re.sub("^large_|_view$", "", str(one)), one))


@lru_cache(maxsize=256)
def _in_microseconds(kind: Any) -> Any:
    def change(one: Any) -> Any:
        if getattr(one, "unit", "") != "ns":
            return one
        zone = [one.tz] if library().types.is_timestamp(one) else []
        return getattr(library(), str(one).partition("[")[0])("us", *zone)

    return _changed(kind, change)


def to_python(cells: Any) -> list[Any]:
    if cells.type.num_fields or hasattr(cells.type, "unit") or python_type(cells.type) is date:
        try:
            cells = cells.cast(_in_microseconds(cells.type)) if "[ns" in str(cells.type) else cells
            return cells.to_pylist(maps_as_pydicts="strict" if "map<" in str(cells.type) else None)  # type: ignore[no-any-return]
        except (library().ArrowException, OverflowError, LookupError, ValueError) as error:
            raise DataError(
                f"a column of {cells.type} has a value that Python cannot hold: {error}\n"
                "drop that column, or cast it where the data is made"
            ) from None
    return cells.to_pylist()  # type: ignore[no-any-return]


def is_frame(items: Any) -> bool:
    """Tell a DataFrame or the like, which would give its columns if it were iterated."""
    kind = type(items)
    return hasattr(kind, "__arrow_c_stream__") and (
        hasattr(kind, "columns") or hasattr(kind, "schema")
    )


def joined(arrays: list[Any]) -> Any:
    """Copy arrays into one. A slice by itself would keep all of its array, also in a pickle."""
    return library().concat_arrays(arrays)
