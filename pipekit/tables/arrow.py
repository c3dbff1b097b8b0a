"""Moving cells into and out of Arrow arrays. pyarrow is imported by the first call that needs it.

Arrays are made from buffers, because handing pyarrow a Python list or scalar would import pandas.
A `kind` is an Arrow type. The leaves of a nested type are the plain types within it.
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
_PYTHON_TYPES = {
    "string": str,
    "int": int,
    "double": float,
    "float": float,
    "bool": bool,
    "decimal": Decimal,
    "date": date,
    "timestamp": datetime,
}
_VARIANT = re.compile(
    r"""
    ^u?(?=int)              # uint8
    | ^large_               # large_string
    | \d*(?:[(\[].*)?$      # int64, date32[day], decimal128(10, 2)
    | _view$                # string_view
    """,
    re.VERBOSE,
)
"""Matches what the name of an Arrow type has beside the name of its family."""


@cache
def library() -> Any:
    """Return the module `pyarrow`."""
    return import_module("pyarrow")


@cache
def compute() -> Any:
    """Return the module `pyarrow.compute`."""
    return import_module("pyarrow.compute")


def cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def from_buffers(kind: Any, size: int, *buffers: Any) -> Any:
    """Make an array with no nulls, from buffers in Arrow's layout for its type."""
    validity = None
    wrapped = map(library().py_buffer, buffers)
    return library().Array.from_buffers(kind, size, [validity, *wrapped])


def one_text(data: bytes) -> Any:
    """Make an array of one text, from its UTF-8."""
    offsets = array.array("i", [0, len(data)])
    return from_buffers(library().string(), 1, offsets, data)


@lru_cache(maxsize=512)
def scalar(text: str) -> Any:
    """Make an Arrow scalar of a text."""
    return one_text(text.encode())[0]


def split(data: bytes, separator: str) -> Any:
    """Make an array of the texts between the separators in some UTF-8."""
    return compute().split_pattern(one_text(data), separator).values


def texts_of(texts: Sequence[str]) -> Any:
    """Make an array of texts."""
    cells = split("\0".join(texts).encode(), "\0")
    if len(cells) != len(texts):  # a text has a NUL of its own
        return library().array(texts, library().string())
    return cells


def mask_of(flags: bytes) -> Any:
    """Make an array of bools, from a byte for each."""
    return from_buffers(library().uint8(), len(flags), flags).cast(library().bool_())


def integers_of(numbers: Sequence[int]) -> Any:
    """Make an array of int64."""
    return from_buffers(library().int64(), len(numbers), array.array("q", numbers))


def floats_of(numbers: Sequence[float]) -> Any:
    """Make an array of float64."""
    return from_buffers(library().float64(), len(numbers), array.array("d", numbers))


def sorted_places(keys: Sequence[Any], descending: Sequence[bool]) -> Any:
    """Return an array of the numbers of some rows, in the order of their keys. Ties keep theirs."""
    names = list(map(str, range(len(keys))))
    directions = ["descending" if flag else "ascending" for flag in descending]
    rows = library().RecordBatch.from_arrays(keys, names)
    return compute().sort_indices(rows, sort_keys=list(zip(names, directions, strict=True)))


def bytes_of(texts: Any) -> Any:
    """Return the buffer with the UTF-8 of all cells of an array of text, one after another."""
    _, offsets, data = texts.buffers()
    places = memoryview(offsets).cast("i")
    start = places[texts.offset]
    end = places[texts.offset + len(texts)]
    if not data:
        return library().py_buffer(b"")
    return data.slice(start, end - start)


def matches(texts: Any, pattern: str) -> Any:
    """Return an array of bools that tells in which texts a regular expression is found."""
    return compute().match_substring_regex(texts, pattern)


def places_of(mask: Any) -> list[int]:
    """Return the places at which an array of bools is true."""
    return compute().indices_nonzero(mask).to_pylist()  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def python_type(kind: Any) -> type | None:
    """Return the class of the cells of a type, if it is a plain one."""
    family = _VARIANT.sub("", str(kind))
    return _PYTHON_TYPES.get(family)


def types_of(cells: Any) -> frozenset[type] | None:
    """Return the Python types of an array's cells, if it is of a plain type."""
    kind = python_type(cells.type)
    if kind is None:
        return None
    if cells.null_count:
        return frozenset({kind, type(None)})
    return frozenset({kind})


def is_list(kind: Any) -> bool:
    """Tell whether a type is a list of any kind: plain, large or of a fixed size."""
    kinds = library().types
    return bool(kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind))


def list_size(kind: Any) -> int:
    """Return the fixed size of a type of lists, or -1, which pyarrow takes for any size."""
    return getattr(kind, "list_size", -1)


def with_leaf_types(kind: Any, change: Callable[[Any], Any]) -> Any:
    """Return a type with `change` applied to each of its leaves."""
    kinds = library().types
    if kinds.is_struct(kind):
        members = [member.with_type(with_leaf_types(member.type, change)) for member in kind]
        return library().struct(members)
    if kinds.is_map(kind):
        keys = with_leaf_types(kind.key_type, change)
        items = with_leaf_types(kind.item_type, change)
        return library().map_(keys, items)
    if is_list(kind):
        element = kind.value_field.with_type(with_leaf_types(kind.value_type, change))
        return library().list_(element, list_size(kind))
    return change(kind)


@lru_cache(maxsize=256)
def leaf_types(kind: Any) -> tuple[Any, ...]:
    """Return the types within a nested one, or a plain type itself."""
    if not kind.num_fields:
        return (kind,)
    leaves: list[Any] = []
    for place in range(kind.num_fields):
        leaves += leaf_types(kind.field(place).type)
    return tuple(leaves)


def leaves_of(cells: Any) -> Iterator[Any]:
    """Yield the arrays within a nested one, or a plain array itself."""
    kinds = library().types
    if kinds.is_struct(cells.type):
        for member in cells.flatten():
            yield from leaves_of(member)
    elif kinds.is_map(cells.type):
        start = cells.offsets[0].as_py()
        end = cells.offsets[-1].as_py()
        yield from leaves_of(cells.values[start:end])
    elif is_list(cells.type):
        yield from leaves_of(cells.flatten())
    else:
        yield cells


def with_leaves(cells: Any, applies: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """Return an array with `change` applied to each leaf for whose type `applies` is true."""
    kinds = library().types
    kind = cells.type
    if not any(map(applies, leaf_types(kind))):
        return cells
    if not (kinds.is_struct(kind) or kinds.is_map(kind) or is_list(kind)):
        return change(cells) if applies(kind) else cells
    cells = joined([cells])  # the children of a slice hold other rows too
    if kinds.is_struct(kind):
        children = []
        members = []
        for place, member in enumerate(kind):
            child = with_leaves(cells.field(place), applies, change)
            children.append(child)
            members.append(member.with_type(child.type))
        changed = library().struct(members)
    else:
        children = [with_leaves(cells.values, applies, change)]
        changed = _with_element_type(kind, children[0].type)
    buffers = cells.buffers()[: kind.num_buffers]
    return library().Array.from_buffers(changed, len(cells), buffers, children=children)


def _with_element_type(kind: Any, element: Any) -> Any:
    """Return the type of a list or a map, with another type of element."""
    if library().types.is_map(kind):
        return library().map_(element.field(0), element.field(1))
    if library().types.is_large_list(kind):
        return library().large_list(element)
    return library().list_(element, list_size(kind))


@lru_cache(maxsize=256)
def without_views(kind: Any) -> Any:
    """Return a type with plain strings and bytes in the place of large ones and views."""
    plain = {"string": library().string(), "binary": library().binary()}

    def as_plain(leaf: Any) -> Any:
        family = re.sub("^large_|_view$", "", str(leaf))
        return plain.get(family, leaf)

    return with_leaf_types(kind, as_plain)


def _is_in_nanoseconds(kind: Any) -> bool:
    return getattr(kind, "unit", "") == "ns"


def _in_microseconds(kind: Any) -> Any:
    kinds = library().types
    if kinds.is_timestamp(kind):
        return library().timestamp("us", kind.tz)
    if kinds.is_time(kind):
        return library().time64("us")
    return library().duration("us")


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
    """Cast times to microseconds, or raise if that would change one."""
    try:
        return times.cast(_in_microseconds(times.type))
    except library().ArrowInvalid:
        raise DataError(
            f"a column of {times.type} has nanoseconds, which Python cannot hold\n"
            'to cut them to microseconds, give read_parquet or read_frame nanoseconds="drop"'
        ) from None


def is_narrow_float(kind: Any) -> bool:
    """Tell whether a type is float16 or float32."""
    return bool(library().types.is_floating(kind) and kind.bit_width < 64)


def _printed_half(number: float | None) -> float | None:
    """Return the shortest number that is stored as this float16."""
    if number is None:
        return None
    stored = struct.pack("e", number)
    for digits in range(1, 6):  # five digits tell any two apart
        rounded = float(f"{number:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack("e", rounded) == stored:
                return rounded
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
    """Tell whether the cells of a type always become Python objects just as they are."""
    if kind.num_fields:
        return False
    return not is_narrow_float(kind) and python_type(kind) in (str, int, float, bool, Decimal)


def to_python(cells: Any) -> list[Any]:
    """Return the cells of an array as Python objects, or fail if one would change."""
    if _is_plain(cells.type):
        return cells.to_pylist()  # type: ignore[no-any-return]
    cells = with_leaves(as_printed(cells), _is_in_nanoseconds, _checked_microseconds)
    maps = "strict" if "map<" in str(cells.type) else None  # "strict" refuses a repeated key
    try:
        return cells.to_pylist(maps_as_pydicts=maps)  # type: ignore[no-any-return]
    except (library().ArrowException, OverflowError, LookupError, ValueError) as error:
        raise DataError(
            f"a column of {cells.type} has a value that Python cannot hold: {error}\n"
            "drop that column, or cast it where the data is made"
        ) from None


def joined(arrays: list[Any]) -> Any:
    """Copy arrays into one. A slice by itself would keep all of its array, also in a pickle."""
    return library().concat_arrays(arrays)
