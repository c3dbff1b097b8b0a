"""Values as SQLite stores them. It has few types, so times, JSON and long numbers are text."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from types import NoneType
from typing import Any

from pipekit.core.errors import Refused, show
from pipekit.core.scalars import float_holds
from pipekit.transport.databases.column_text import check_time_fits, read_texts
from pipekit.transport.databases.database import (
    Column,
    Kinds,
    are_short_numerals,
    as_64_bits,
    fits_64_bits,
)
from pipekit.values.cells import cell_text
from pipekit.values.fields import keyword
from pipekit.values.numerals import NUMERAL


def storable(value: Any) -> Any:
    """Convert a value for SQLite. A Decimal stays a number if it can, as text compares wrongly."""
    if isinstance(value, float):
        if value != value:
            raise Refused("SQLite would store NaN as NULL\nturn it into None or text first")
        return float(value)
    if isinstance(value, int) and fits_64_bits(value):
        return int(value)
    if isinstance(value, Decimal) and (number := as_64_bits(value)) is not None:
        return number
    return value if value is None or isinstance(value, bytes) else cell_text(value)


@lru_cache(maxsize=64)
def _affinity(type_name: str) -> str:
    rules = [
        ("INT", "number"),
        ("CHAR|CLOB|TEXT", "text"),
        ("BLOB|^$", "any"),
        ("REAL|FLOA|DOUB", "float"),
    ]
    return next((kind for words, kind in rules if re.search(words, type_name.upper())), "number")


def kind_of_type(type_name: str) -> str:
    """Return the kind of value that a type's name implies. SQLite itself would take anything.

    Its integer columns keep a fraction, and its times are text, which keeps an offset.
    """
    rules = [
        ("CHAR|CLOB|TEXT|INTERVAL|POINT", ""),
        ("INT|REAL|FLOA|DOUB|^NUM|^DEC", "decimal"),
        ("^BOOL", "bool"),
        ("^DATETIME|^TIMESTAMP", "zoned datetime"),
        ("^DATE$", "date"),
        ("^TIME", "zoned time"),
        ("BLOB|^BYTEA|BINARY", "bytes"),
    ]
    return next((kind for words, kind in rules if re.search(words, type_name.upper())), "")


def _is_long_numeral(value: Any) -> bool:
    """Check for text that SQLite reads as a number, and that a float may not hold exactly."""
    is_long = isinstance(value, str) and (len(value) > 15 or "e" in value or "E" in value)
    return is_long and NUMERAL.fullmatch(value) is not None


def _is_rounded(value: Any, affinity: str) -> bool:
    if affinity == "any":
        is_finite = isinstance(value, Decimal) and value.is_finite()
        return is_finite and value != value.to_integral_value() and as_64_bits(value) is None
    if not (type(value) is int or isinstance(value, Decimal) or _is_long_numeral(value)):
        return False
    number = Decimal(value)
    if not number.is_finite() or (isinstance(value, Decimal) and type(as_64_bits(value)) is float):
        return False
    if not (affinity == "number" and isinstance(as_64_bits(number), int)):
        return not float_holds(str(number))
    # SQLite reads text with a point or an exponent as a float, and then makes an integer of that.
    return isinstance(value, str) and not value.strip(" +-").isdigit() and float(number) != number


def _check_numbers(name: str, values: Sequence[Any], affinity: str) -> None:
    """Refuse what SQLite would round, or would store as text and so compare wrongly."""
    for value in values:
        if _is_rounded(value, affinity):
            raise Refused(
                f"{name} is {value}, which SQLite would round as a number\n"
                f"round it first; or to keep every digit, write convert({keyword(name, 'str')}) "
                "and load it into a new or TEXT column"
            )


def _check_numerals_stay(name: str, column: Column, values: Sequence[Any]) -> None:
    """Refuse numerals that would change: to SQLite, an unknown type such as STRING is numeric."""
    for value in values:
        is_numeral = isinstance(value, str) and NUMERAL.fullmatch(value)
        if is_numeral and value not in (repr(float(value)), f"{float(value):.0f}"):
            raise Refused(
                f"{name} is {show(value)}, which a column of type {column.type} would turn into "
                "a number\nmake the column TEXT"
            )


def _for_kind(name: str, column: Column, value: Any) -> Any:
    check_time_fits(name, column, value)
    if column.kind == "bytes" and isinstance(value, str):
        return bytes.fromhex(value[2:])
    return value.date() if column.kind == "date" and isinstance(value, datetime) else value


def for_column(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> Sequence[Any]:
    """Convert values for a column, and refuse those that SQLite would silently round."""
    affinity = _affinity(column.type)
    if "text" in kinds:
        values = read_texts(name, column, values)
        if affinity == "number" and not column.kind:
            _check_numerals_stay(name, column, values)
    if column.kind == "bytes" or (column.kind in ("date", "zoned time") and kinds != {"text"}):
        values = [_for_kind(name, column, value) for value in values]
    are_plain_integers = kinds <= {"int"} and affinity != "float"
    is_safe = affinity == "text" or are_plain_integers or kinds == {"float"}
    if not (is_safe or are_short_numerals(values)):
        _check_numbers(name, values, affinity)
    if kinds <= {"text"} or are_plain_integers:
        return values
    if kinds == {"float"} and affinity != "text" and set(map(type, values)) <= {float, NoneType}:
        total = sum(filter(None, values))
        return values if total == total else list(map(storable, values))
    if affinity == "text":
        return [v if v is None or isinstance(v, bytes) else cell_text(v) for v in values]
    return list(map(storable, values))
