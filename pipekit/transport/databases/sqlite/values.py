"""Values as SQLite stores them. It has few types, so times, JSON and long numbers are text."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from pipekit.core.errors import DataError, Refused, show
from pipekit.core.scalars import Untyped, float_holds
from pipekit.transport.databases.column_text import check_time_fits, read_texts
from pipekit.transport.databases.database import Column, Params
from pipekit.transport.databases.kinds import (
    FLOAT_DIGITS,
    ONLY_TEXT,
    Kinds,
    are_short_numerals,
    as_64_bits,
    fits_64_bits,
)
from pipekit.transport.databases.sqlite.types import affinity_of
from pipekit.values.bookmark_order import meaning
from pipekit.values.cells import cell_text
from pipekit.values.fields import keyword
from pipekit.values.numbers import NUMERAL


def storable(value: Any) -> Any:
    """Convert a value for SQLite. A Decimal stays a number if it can, as text compares wrongly."""
    if isinstance(value, float):
        if value != value:  # true only of NaN, and quicker than a call
            raise Refused("SQLite would store NaN as NULL\nturn it into None or text first")
        return float(value)
    if isinstance(value, int) and fits_64_bits(value):
        return int(value)
    if isinstance(value, Decimal):
        number = as_64_bits(value)
        if number is not None:
            return number
    if value is None or isinstance(value, bytes):
        return value
    return cell_text(value)


# The values of a column


def for_column(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> Sequence[Any]:
    """Convert values for a column, and refuse those that SQLite would silently round."""
    affinity = affinity_of(column.type)
    if "text" in kinds:
        values = read_texts(name, column, values)
        if affinity == "number" and not column.kind:
            _check_numerals_stay(name, column, values)
    may_lose_time = column.kind in ("date", "zoned time") and kinds != ONLY_TEXT
    if column.kind == "bytes" or may_lose_time:
        values = [_for_kind(name, column, value) for value in values]

    are_plain_integers = kinds <= {"int"} and affinity != "float"
    are_floats = kinds == {"float"}
    cannot_be_rounded = affinity == "text" or are_plain_integers or are_floats
    if not cannot_be_rounded and not are_short_numerals(values):
        _check_not_rounded(name, values, affinity)

    # The first and the third of these save a call for each cell.
    if kinds <= ONLY_TEXT or are_plain_integers:
        return values
    if affinity == "text":
        return [
            value if value is None or isinstance(value, bytes) else cell_text(value)
            for value in values
        ]
    if are_floats and _are_storable_floats(values):
        return values
    return list(map(storable, values))


def _for_kind(name: str, column: Column, value: Any) -> Any:
    """Convert a value for a column of bytes, dates or times."""
    check_time_fits(name, column, value)
    if column.kind == "bytes" and isinstance(value, str):
        return bytes.fromhex(value[2:])  # it starts with \x
    if column.kind == "date" and isinstance(value, datetime):
        return value.date()
    return value


def _are_storable_floats(values: Sequence[Any]) -> bool:
    """Tell whether the values are plain floats or None, and their sum shows that none is NaN."""
    if not set(map(type, values)) <= {float, NoneType}:
        return False
    return not math.isnan(sum(filter(None, values)))


def _check_numerals_stay(name: str, column: Column, values: Sequence[Any]) -> None:
    """Refuse numerals that would change: to SQLite, an unknown type such as STRING is numeric."""
    for value in values:
        if not isinstance(value, str) or not NUMERAL.fullmatch(value):
            continue
        number = float(value)
        if value not in (repr(number), f"{number:.0f}"):
            raise Refused(
                f"{name} is {show(value)}, which a column of type {column.type} would turn into "
                "a number\nmake the column TEXT"
            )


def _check_not_rounded(name: str, values: Sequence[Any], affinity: str) -> None:
    """Refuse what SQLite would round, or would store as text and so compare wrongly."""
    for value in values:
        if _is_rounded(value, affinity):
            raise Refused(
                f"{name} is {value}, which SQLite would round as a number\n"
                f"round it first; or to keep every digit, write convert({keyword(name, 'str')}) "
                "and load it into a new or TEXT column"
            )


def _is_rounded(value: Any, affinity: str) -> bool:
    """Tell whether a column with this affinity could not hold a value as the same number."""
    if affinity == "any":
        # A long whole number is kept as text there, but a long fraction is not.
        if not isinstance(value, Decimal) or not value.is_finite():
            return False
        return value != value.to_integral_value() and as_64_bits(value) is None

    if not (type(value) is int or isinstance(value, Decimal) or _is_long_numeral(value)):
        return False
    number = Decimal(value)
    if not number.is_finite():
        return False
    if isinstance(value, Decimal) and type(as_64_bits(value)) is float:
        return False
    is_stored_as_integer = affinity == "number" and isinstance(as_64_bits(number), int)
    if not is_stored_as_integer:
        return not float_holds(str(number))
    # SQLite reads text with a point or an exponent as a float, and then makes an integer of that.
    is_read_as_float = isinstance(value, str) and not value.strip(" +-").isdigit()
    return is_read_as_float and float(number) != number


def _is_long_numeral(value: Any) -> bool:
    """Tell whether a value is text that SQLite reads as a number, and that a float may not hold."""
    if not isinstance(value, str):
        return False
    is_long = len(value) > FLOAT_DIGITS or "e" in value or "E" in value
    return is_long and NUMERAL.fullmatch(value) is not None


# The parameters of a statement


def bound_values(params: Params) -> dict[str, Any] | list[Any]:
    """Return the parameters as SQLite takes them."""
    values = params.values() if isinstance(params, Mapping) else params or ()
    for value in values:
        if type(value) is Untyped:
            _check_is_text(value)
    if isinstance(params, Mapping):
        return {name: storable(value) for name, value in params.items()}
    return list(map(storable, values))


def _check_is_text(parameter: Untyped) -> None:
    """Refuse a parameter that may be text or not. SQLite compares the two differently."""
    meant = meaning(parameter)
    if isinstance(meant, str):
        return
    if isinstance(meant, datetime):
        is_day = len(parameter) <= len("2000-01-01")
        default = 'date("2000-01-01")' if is_day else 'datetime("2000-01-01")'
    else:
        is_whole = parameter.lstrip("-").isdigit()
        default = "0" if is_whole else "0.0"
    name = json.dumps(parameter.name)
    raise DataError(
        f"the parameter {parameter.name} is {show(str(parameter))}, and SQLite must know its type\n"
        f'write param({name}, {default}), or param({name}, "") for text'
    )
