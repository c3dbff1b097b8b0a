"""Moving cells into and out of Arrow arrays. pyarrow is imported by the first call that needs it.

Arrays are made from buffers. Handing pyarrow a Python list or scalar would import pandas.
"""

import array
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from pipekit.core.errors import DataError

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
    """Count the cores that this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


def from_buffers(kind: Any, size: int, *buffers: Any) -> Any:
    """Make an array with no nulls, from buffers in Arrow's layout for its type."""
    return library().Array.from_buffers(kind, size, [None, *map(library().py_buffer, buffers)])


def one_text(data: bytes) -> Any:
    """Make an array of one text, from its UTF-8."""
    return from_buffers(library().string(), 1, array.array("i", [0, len(data)]), data)


@lru_cache(maxsize=512)
def scalar(text: str) -> Any:
    return one_text(text.encode())[0]


def split(data: bytes, separator: str) -> Any:
    """Make an array of the texts between the separators in some UTF-8."""
    return compute().split_pattern(one_text(data), separator).values


def texts_of(texts: Sequence[str]) -> Any:
    """Make an array of texts. Only if one holds a NUL is pyarrow given the list."""
    cells = split("\0".join(texts).encode(), "\0")
    return cells if len(cells) == len(texts) else library().array(texts, library().string())


def mask_of(flags: bytes) -> Any:
    """Make an array of bools, from a byte for each."""
    return from_buffers(library().uint8(), len(flags), flags).cast(library().bool_())


def integers_of(numbers: Sequence[int]) -> Any:
    return from_buffers(library().int64(), len(numbers), array.array("q", numbers))


def bytes_of(texts: Any) -> Any:
    """Return the buffer with the UTF-8 of all cells of an array of text, one after another."""
    _, offsets, data = texts.buffers()
    places = memoryview(offsets).cast("i")
    start = places[texts.offset]
    end = places[texts.offset + len(texts)]
    return data.slice(start, end - start) if data else library().py_buffer(b"")


def matches(texts: Any, pattern: str) -> Any:
    return compute().match_substring_regex(texts, pattern)


def places_of(mask: Any) -> list[int]:
    """Return the places at which an array of bools is true."""
    return compute().indices_nonzero(mask).to_pylist()  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def python_type(kind: Any) -> type | None:
    """Return the class of the cells of a type, if it is a plain one."""
    # This leaves the family of a name: int of uint8, string of large_string, date of date32[day].
    family = re.sub(r"^u?(?=int)|^large_|\d*(?:[(\[].*)?$|_view$", "", str(kind))
    return _TYPES.get(family)


def types_of(cells: Any) -> frozenset[type] | None:
    """Return the Python types of an array's cells, if it is of a plain type."""
    kind = python_type(cells.type)
    if kind is None:
        return None
    return frozenset({kind, type(None)} if cells.null_count else {kind})


def is_list(kind: Any) -> bool:
    kinds = library().types
    return bool(kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind))


def with_leaf_types(kind: Any, change: Callable[[Any], Any]) -> Any:
    """Change each type within a nested one, or a plain type itself."""
    kinds = library().types
    if kinds.is_struct(kind):
        return library().struct([one.with_type(with_leaf_types(one.type, change)) for one in kind])
    if kinds.is_map(kind):
        keys = with_leaf_types(kind.key_type, change)
        return library().map_(keys, with_leaf_types(kind.item_type, change))
    if is_list(kind):
        element = kind.value_field.with_type(with_leaf_types(kind.value_type, change))
        return library().list_(element, getattr(kind, "list_size", -1))
    return change(kind)


@lru_cache(maxsize=256)
def leaf_types(kind: Any) -> tuple[Any, ...]:
    """Return the types within a nested one, or a plain type itself."""
    if not kind.num_fields:
        return (kind,)
    inner = (kind.field(place).type for place in range(kind.num_fields))
    return tuple(leaf for one in inner for leaf in leaf_types(one))


def leaves_of(cells: Any) -> Iterator[Any]:
    """Yield the arrays within a nested one, or a plain array itself."""
    kinds = library().types
    if kinds.is_struct(cells.type):
        for member in cells.flatten():
            yield from leaves_of(member)
    elif kinds.is_map(cells.type):
        offsets = cells.offsets
        yield from leaves_of(cells.values[offsets[0].as_py() : offsets[-1].as_py()])
    elif is_list(cells.type):
        yield from leaves_of(cells.flatten())
    else:
        yield cells


def with_leaves(cells: Any, applies: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """Change each array within a nested one, or a plain array itself, if its type `applies`."""
    kinds = library().types
    kind = cells.type
    if not any(map(applies, leaf_types(kind))):
        return cells
    if not (kinds.is_struct(kind) or kinds.is_map(kind) or is_list(kind)):
        return change(cells) if applies(kind) else cells
    cells = joined([cells])  # the children of a slice hold other rows too
    if kinds.is_struct(kind):
        children = [with_leaves(cells.field(n), applies, change) for n in range(kind.num_fields)]
        members = zip(kind, children, strict=True)
        changed = library().struct([one.with_type(child.type) for one, child in members])
    else:
        children = [with_leaves(cells.values, applies, change)]
        changed = _holding(kind, children[0].type)
    buffers = cells.buffers()[: kind.num_buffers]
    return library().Array.from_buffers(changed, len(cells), buffers, children=children)


def _holding(kind: Any, element: Any) -> Any:
    """Return the type of a list or a map, with another type of element."""
    if library().types.is_map(kind):
        return library().map_(element.field(0), element.field(1))
    if library().types.is_large_list(kind):
        return library().large_list(element)
    return library().list_(element, getattr(kind, "list_size", -1))


@lru_cache(maxsize=256)
def without_views(kind: Any) -> Any:
    """Return a type with plain strings and bytes in the place of large ones and views."""
    plain = {"string": library().string(), "binary": library().binary()}
    return with_leaf_types(kind, lambda one: plain.get(re.sub("^large_|_view$", "", str(one)), one))


def _is_in_nanoseconds(kind: Any) -> bool:
    return getattr(kind, "unit", "") == "ns"


def _in_microseconds(kind: Any) -> Any:
    kinds = library().types
    if kinds.is_timestamp(kind):
        return library().timestamp("us", kind.tz)
    return library().time64("us") if kinds.is_time(kind) else library().duration("us")


def without_nanoseconds(cells: Any) -> Any:
    """Cut all times and durations to microseconds."""

    def cut(times: Any) -> Any:
        kind = _in_microseconds(times.type)
        if library().types.is_timestamp(kind):  # a cast would move those before 1970 forward
            times = times.cast(library().timestamp("ns"))
            times = compute().floor_temporal(times, unit="microsecond")
        return times.cast(kind, safe=False)

    return with_leaves(cells, _is_in_nanoseconds, cut)


def _checked_microseconds(times: Any) -> Any:
    try:
        return times.cast(_in_microseconds(times.type))
    except library().ArrowInvalid:
        raise DataError(
            f"a column of {times.type} has nanoseconds, which Python cannot hold\n"
            'to cut them to microseconds, give read_parquet or read_frame nanoseconds="drop"'
        ) from None


def is_narrow_float(kind: Any) -> bool:
    return bool(library().types.is_floating(kind) and kind.bit_width < 64)


def _printed_half(number: float | None) -> float | None:
    """Return the shortest number that is stored as this float16."""
    if number is None:
        return None
    stored = struct.pack("e", number)
    shorter = (float(f"{number:.{digits}g}") for digits in range(1, 6))
    for one in shorter:
        with suppress(OverflowError):
            if struct.pack("e", one) == stored:
                return one
    return number


def as_printed(cells: Any) -> Any:
    """Widen narrow floats to the numbers that they print as: 132.04, and not 132.0399932861328."""

    def widen(floats: Any) -> Any:
        if floats.type.bit_width == 16:
            return library().array(map(_printed_half, floats.to_pylist()), library().float64())
        return floats.cast(library().string()).cast(library().float64())

    return with_leaves(cells, is_narrow_float, widen)


@lru_cache(maxsize=256)
def _is_plain(kind: Any) -> bool:
    """Tell a type whose cells become Python's just as they are, and never fail to."""
    if kind.num_fields:
        return False
    return not is_narrow_float(kind) and python_type(kind) in (str, int, float, bool, Decimal)


def to_python(cells: Any) -> list[Any]:
    """Return the cells of an array as Python objects, or fail if one would change."""
    if _is_plain(cells.type):
        return cells.to_pylist()  # type: ignore[no-any-return]
    cells = with_leaves(as_printed(cells), _is_in_nanoseconds, _checked_microseconds)
    try:
        return cells.to_pylist(maps_as_pydicts="strict" if "map<" in str(cells.type) else None)  # type: ignore[no-any-return]
    except (library().ArrowException, OverflowError, LookupError, ValueError) as error:
        raise DataError(
            f"a column of {cells.type} has a value that Python cannot hold: {error}\n"
            "drop that column, or cast it where the data is made"
        ) from None


def joined(arrays: list[Any]) -> Any:
    """Copy arrays into one. A slice by itself would keep all of its array, also in a pickle."""
    return library().concat_arrays(arrays)
