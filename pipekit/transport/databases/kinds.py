"""The kinds of value in a column, from which each database chooses the column's type.

A kind is a name in `_KIND_OF_TYPE`, or one of three that depend on the value: "zoned datetime"
and "zoned time" have an offset, and a "long number" fits neither a float nor 64 bits.
"""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from pipekit.core.errors import Refused, show
from pipekit.core.scalars import float_holds
from pipekit.values.cells import is_quotient

Kinds = frozenset[str]

NO_KINDS: Kinds = frozenset()
ONLY_TEXT = frozenset({"text"})
NUMBER_KINDS = frozenset({"int", "float", "decimal", "long number"})

FLOAT_DIGITS = 15
"""A float holds any number with this many significant digits."""

# A subclass comes before its base: bool before int, and datetime before date.
_KIND_OF_TYPE: dict[type, str] = {
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    str: "text",
    bytes: "bytes",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "interval",
    UUID: "uuid",
    Mapping: "json",
    dict: "json",
    list: "json",
    tuple: "json",
    set: "json",
}
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")


def kinds_of_type(python_type: type | None) -> Kinds:
    """Return the kinds of value that a type promises. A Decimal may be a whole number."""
    if python_type is Decimal:
        return frozenset({"decimal", "int"})
    return frozenset(kind for base, kind in _KIND_OF_TYPE.items() if base is python_type)


def kinds_of(values: Sequence[Any], known_types: frozenset[type] | None = None) -> Kinds:
    """Return the kinds of value in a column. If `known_types` is given, it has no other types."""
    if known_types and len(known_types) == 1 and values:
        types = set(known_types)
    elif _are_all_text(values):
        return ONLY_TEXT
    else:
        types = set(map(type, values))

    kinds = set()
    for value_type in types - {NoneType}:
        kind = _kind_of(value_type, values)
        if kind not in ("int", "decimal", "datetime", "time"):
            kinds.add(kind)
        elif len(types) == 1:
            kinds |= _kinds_by_value(kind, values)
        else:
            of_this_type = [value for value in values if type(value) is value_type]
            kinds |= _kinds_by_value(kind, of_this_type)
    return frozenset(kinds)


def _are_all_text(values: Sequence[Any]) -> bool:
    """Tell whether all values are text, and not all empty. A join is the quickest way to see."""
    try:
        return bool("".join(values))
    except TypeError:
        return False


def _kind_of(value_type: type, values: Sequence[Any]) -> str:
    """Return the kind of a type, or refuse the first of the values that has this type."""
    for base, kind in _KIND_OF_TYPE.items():
        if issubclass(value_type, base):
            return kind
    example = next(value for value in values if type(value) is value_type)
    raise Refused(f"{show(example)} has no form in a database\nturn it into text or a number")


def _kinds_by_value(kind: str, values: Sequence[Any]) -> set[str]:
    """Return the kinds of numbers or times, which depend on their values as well as their type."""
    if kind == "int":
        if fits_64_bits(min(values)) and fits_64_bits(max(values)):
            return {"int"}
        return {"int", "long number"}
    if kind == "decimal":
        stored_as = {type(as_64_bits(value)) for value in values}
        kinds = {"decimal"}
        if int in stored_as:
            kinds.add("int")
        if NoneType in stored_as:
            kinds.add("long number")
        return kinds
    return {kind if value.utcoffset() is None else f"zoned {kind}" for value in values}


def fits_64_bits(number: int | Decimal) -> bool:
    """Tell whether a number is in the range of a signed 64-bit integer."""
    return -(2**63) <= number < 2**63


def as_64_bits(number: Decimal) -> int | float | None:
    """Return an equal float, or else an equal 64-bit integer, or else None.

    A float comes first, because SQLite's 5 / 2 is 2. A quotient is rounded already, so it gets
    the nearest float.
    """
    if not number.is_finite():
        return None
    # Past 2**53, floats skip whole numbers.
    if fits_64_bits(number) and number == int(number) and abs(int(number)) > 2**53:
        return int(number)
    if is_quotient(number) or float_holds(str(number)):
        return float(number)
    return None


def are_short_numerals(values: Sequence[Any], most_digits: int = FLOAT_DIGITS) -> bool:
    """Tell whether each value is None, or text with no exponent and up to `most_digits` digits.

    It looks at the whole column at once, which saves parsing each number.
    """
    try:
        joined = ",".join(values)
    except TypeError:
        if None not in values:
            return False
        return are_short_numerals(list(filter(None, values)), most_digits)
    zeros = joined.encode(errors="replace").translate(_DIGITS_TO_ZEROS, delete=b".")
    too_long = b"0" * (most_digits + 1)
    return b"e" not in zeros and too_long not in zeros
