"""PostgreSQL's types: which one a new column gets, what each holds, and how each widens."""

import re
from collections.abc import Sequence
from datetime import datetime, time
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from pipekit.core.scalars import as_decimal, float_holds
from pipekit.transport.databases.database import Column
from pipekit.transport.databases.kinds import NUMBER_KINDS, Kinds
from pipekit.values.cells import cell_text
from pipekit.values.numbers import NUMERAL

REAL_DIGITS = 6
"""A `real` holds any number with this many significant digits."""

_TYPE_FOR_KIND = {
    "bool": "boolean",
    "int": "bigint",
    "float": "double precision",
    "decimal": "numeric",
    "text": "text",
    "bytes": "bytea",
    "date": "date",
    "interval": "interval",
    "uuid": "uuid",
    "datetime": "timestamp without time zone",
    "zoned datetime": "timestamp with time zone",
    "time": "time without time zone",
    "zoned time": "time with time zone",
    "json": "jsonb",
}
_SINGER_KINDS = ("bool", "int", "float", "decimal", "text", "date", "zoned datetime", "json")

# What text is parsed as for each type. Text for "other" is left to the server, but blank is NULL.
_TEXT_PARSED_AS = {
    "boolean": "bool",
    "smallint": "int",
    "integer": "int",
    "bigint": "int",
    "real": "real",
    "double precision": "float",
    "numeric": "decimal",
    "money": "decimal",
    "bytea": "bytes",
    "date": "date",
    "timestamp without time zone": "datetime",
    "timestamp with time zone": "zoned datetime",
    "time without time zone": "time",
    "time with time zone": "zoned time",
    "int4range": "int",
    "int8range": "int",
    "numrange": "decimal",
    "daterange": "date",
    "tsrange": "datetime",
    "tstzrange": "zoned datetime",
    "interval": "other",
    "uuid": "other",
    "inet": "other",
    "cidr": "other",
    "macaddr": "other",
}


def _beyond_python_dates(time_of_day: str) -> re.Pattern[str]:
    """Return a pattern for the dates that Python cannot parse, each with this `time_of_day`."""
    return re.compile(
        rf"""
          [+-]?infinity
        | epoch
        | \d{{5,7}}-\d\d-\d\d {time_of_day}         # after the year 9999
        | \d{{4}}-\d\d-\d\d {time_of_day} [ ]BC
        """,
        re.IGNORECASE | re.VERBOSE,
    )


_NOT_FINITE = re.compile(r"(?i)nan|[+-]?inf(inity)?")
_DOLLARS = re.compile(
    r"""
    -? \$
    ( \d+ (\.\d\d?)?                # $1250.5
    | \d{1,3} (,\d{3})+ \.\d\d      # $1,250.50
    )
    """,
    re.VERBOSE,
)
_OWN_SPELLINGS = {
    "decimal": _NOT_FINITE,
    "float": _NOT_FINITE,
    "real": _NOT_FINITE,
    "date": _beyond_python_dates(""),
    "datetime": _beyond_python_dates(r"([ ][\d:.]+)?"),
    "zoned datetime": _beyond_python_dates(r"([ ][\d:.+-]+)?"),
    "time": re.compile(r"24:00(:00)?"),
    "zoned time": re.compile(r"24:00(:00)?([+-][\d:]+)?"),
}

_INTEGER_LIMITS = {"smallint": 2**15, "integer": 2**31, "bigint": 2**63}
_NO_ROUNDING = Context(prec=MAX_PREC)


def describe_column(
    type_name: str, has_default: bool, is_identity: bool, sequence: str | None
) -> Column:
    """Describe a column. An array has the kind of its members, and a range that of its bounds."""
    type_name = type_name.replace('"', "")  # quote_all_identifiers makes it "date"
    # Leave off a size, the brackets of an array, and the "multi" of a multirange.
    base_type = re.sub(r"\(.*\)|\[\]|multi(?=range)", "", type_name)
    kind = _TEXT_PARSED_AS.get(base_type, "")
    return Column(
        type=type_name,
        has_default=has_default,
        kind=kind,
        own_spellings=_DOLLARS if base_type == "money" else _OWN_SPELLINGS.get(kind),
        may_be_inferred=type_name in _TYPE_FOR_KIND.values(),
        is_identity=is_identity,
        sequence=sequence,
    )


def type_for(kinds: Kinds) -> str:
    """Return the narrowest type that holds all of these kinds exactly."""
    if len(kinds) == 1:
        [kind] = kinds
        return _TYPE_FOR_KIND[kind]
    if kinds and kinds <= NUMBER_KINDS:
        return "numeric"
    if kinds == {"date", "datetime"}:
        return _TYPE_FOR_KIND["datetime"]
    if "json" in kinds:
        return "jsonb"
    return "text"


def kinds_in(type_name: str) -> Kinds | None:
    """Return the kinds for which a Singer stream gets this type, or None if none does."""
    for kind in _SINGER_KINDS:
        if _TYPE_FOR_KIND[kind] == type_name:
            return frozenset({kind})
    return None


def wider_type(column: Column, values: Sequence[Any]) -> str | None:
    """Return a wider type of the same family, if the values need one."""
    if size := re.fullmatch(r"character(?: varying)?\((\d+)\)", column.type):
        return _wider_text(values, length=int(size[1]))
    if size := re.fullmatch(r"numeric\((\d+),(\d+)\)", column.type):
        return _wider_numeric(_numbers(values), precision=int(size[1]), scale=int(size[2]))
    if column.type == "date":
        return _wider_date(values)
    if column.type in _INTEGER_LIMITS:
        return _wider_integer(_numbers(values), column.type)
    if column.type in ("real", "double precision"):
        return _wider_float(_numbers(values), column.type)
    return None


def _wider_text(values: Sequence[Any], length: int) -> str | None:
    if any(len(cell_text(value)) > length for value in values):
        return "text"
    return None


def _wider_numeric(numbers: list[Decimal], precision: int, scale: int) -> str | None:
    for number in numbers:
        if number != 0 and number.adjusted() >= precision - scale:  # too many whole digits
            return "numeric"
        shifted = number.scaleb(scale, _NO_ROUNDING)
        if shifted != shifted.to_integral_value():  # too many decimal places
            return "numeric"
    return None


def _wider_date(values: Sequence[Any]) -> str | None:
    """Return a timestamp, if the first value that has a time of day has no time zone."""
    for value in values:
        if isinstance(value, datetime) and value.time() != time():
            return None if value.tzinfo else "timestamp without time zone"
    return None


def _wider_integer(numbers: list[Decimal], type_name: str) -> str | None:
    # The range of an integer type reaches one further below zero than above it.
    largest = max((max(number, -1 - number) for number in numbers), default=0)
    has_fraction = any(number != number.to_integral_value() for number in numbers)
    if has_fraction or largest >= _INTEGER_LIMITS["bigint"]:
        return "numeric"
    if largest >= _INTEGER_LIMITS[type_name]:
        return "bigint"
    return None


def _wider_float(numbers: list[Decimal], type_name: str) -> str | None:
    if not all(float_holds(str(number)) for number in numbers):
        return "numeric"
    if type_name == "real":
        for number in numbers:
            if len(number.normalize().as_tuple().digits) > REAL_DIGITS:
                return "double precision"
    return None


def _numbers(values: Sequence[Any]) -> list[Decimal]:
    """Return the finite numbers among the values, and those that numerals spell."""
    numbers = []
    for value in values:
        if isinstance(value, str):
            if not NUMERAL.fullmatch(value):
                continue
        elif type(value) is bool or not isinstance(value, int | float | Decimal):
            continue
        number = as_decimal(value)
        if number.is_finite():
            numbers.append(number)
    return numbers
