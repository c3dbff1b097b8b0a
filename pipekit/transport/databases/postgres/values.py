"""Writing values in the text form that PostgreSQL reads, a column at a time."""

import re
import struct
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal
from types import NoneType
from typing import Any

from pipekit.core.scalars import as_decimal, float_holds
from pipekit.core.stage import leaves
from pipekit.transport.databases.column_text import (
    check_time_fits,
    partly_lost,
    read_text,
    read_texts,
)
from pipekit.transport.databases.database import Column
from pipekit.transport.databases.kinds import FLOAT_DIGITS, ONLY_TEXT, Kinds, are_short_numerals
from pipekit.transport.databases.postgres.types import REAL_DIGITS
from pipekit.values.cells import cell_text, number_texts
from pipekit.values.json_text import encode_json

MONEY_SAMPLE = "SELECT 0.1::money::text"
"""The query whose result `in_locale` needs."""

_LARGEST_REAL = 3.4e38
_MOST_DIGITS_PRINTED_FOR_REAL = 9
_KINDS_WITH_NO_TIME = frozenset({"text", "int", "float", "decimal", "date"})

_ARRAY_MEMBER = re.compile(
    r"""
      "[^"]*"               # in quotes
    | [^{},"\s] [^{},"]*    # or bare
    """,
    re.VERBOSE,
)
_RANGE_BOUNDS = re.compile(
    r"""
    (?<= [\[(] )
    ( (?: "[^"]*+" | [^,"\[\]()] )*+ )      # the lower bound, in quotes or bare
    ,
    ( (?: "[^"]*+" | [^,"\[\]()] )*+ )      # the upper bound
    (?= [\])] )
    """,
    re.VERBOSE,
)
_AMOUNT = re.compile(
    r"""
    -?
    (?: \$[\d,.]+                       # dollars
      | [\d.]+ (?: [eE][+-]?\d+ )?      # or a plain numeral
    )
    """,
    re.VERBOSE,
)


def as_texts(
    name: str, column: Column, values: Sequence[Any], kinds: Kinds
) -> Sequence[str | None]:
    """Return the values of a field as text for a column. Refuse one that would not fit exactly."""
    if column.kind and "range" in column.type:
        ranges = [_read_bounds(name, column, value) for value in values]
        return _each_as_text(ranges, column.type)

    if column.kind and column.type.endswith("[]"):
        values = [_read_members(name, column, value) for value in values]
        _check_fit(name, column, list(_all_members(values)), kinds)
    else:
        if "text" in kinds:
            values = read_texts(name, column, values)
        _check_fit(name, column, values, kinds)

    if kinds <= ONLY_TEXT and "json" not in column.type:
        return values
    if _numbers_go_as_printed(column, kinds):  # it saves a call for each cell
        types = set(map(type, values))
        if types <= {int, float}:
            return number_texts(values)
        if types <= {int, float, NoneType}:
            return [cell or None for cell in number_texts(values)]
    return _each_as_text(values, column.type)


def _numbers_go_as_printed(column: Column, kinds: Kinds) -> bool:
    if kinds == {"int"}:
        return True
    return kinds <= {"int", "float"} and column.type in ("double precision", "numeric")


# Writing one value


def _each_as_text(values: Sequence[Any], column_type: str) -> list[str | None]:
    return [None if value is None else _as_text(value, column_type) for value in values]


def _as_text(value: Any, column_type: str) -> str:
    if column_type in ("json", "jsonb"):
        return encode_json(value)
    if isinstance(value, list | tuple) and column_type.endswith("[]"):
        return _array_text(value, column_type.removesuffix("[]"))
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, timedelta):
        return _interval_text(value)
    if isinstance(value, float | Decimal) and column_type in ("bigint", "integer", "smallint"):
        is_whole = abs(float(value)) < 2**63 and value % 1 == 0
        if is_whole:  # the server would refuse 1.0
            return str(int(as_decimal(value)))
        return str(value)
    return cell_text(value)


def _array_text(values: Sequence[Any], member_type: str) -> str:
    members = []
    for value in values:
        if isinstance(value, list | tuple) and "json" not in member_type:
            members.append(_array_text(value, member_type))
        elif value is None:
            members.append("NULL")
        else:
            escaped = _as_text(value, member_type).replace("\\", "\\\\").replace('"', '\\"')
            members.append(f'"{escaped}"')
    return "{" + ",".join(members) + "}"


def _interval_text(value: timedelta) -> str:
    """Spell an interval with a sign on each part, so that every `IntervalStyle` reads it alike."""
    sign = "-" if value < timedelta() else ""
    size = abs(value)
    return f"{sign}{size.days} days {sign}{size.seconds}.{size.microseconds:06} seconds"


# Refusing what a column would keep only a part of


def _check_fit(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> None:
    if column.kind in ("float", "real"):
        _check_digits(name, column, values, kinds)
    elif column.kind and not kinds <= _KINDS_WITH_NO_TIME:
        for value in values:
            check_time_fits(name, column, value)


def _check_digits(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> None:
    """Refuse a number that a floating-point column would silently round."""
    is_real = column.kind == "real"
    if kinds <= {"float"} and not is_real:
        return
    if are_short_numerals(values, REAL_DIGITS if is_real else FLOAT_DIGITS):
        return
    column_holds = _real_holds if is_real else float_holds
    for value in values:
        if isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
            number = as_decimal(value)
            if number.is_finite() and not column_holds(str(number)):
                hint = "make the column numeric, or round the value first"
                raise partly_lost(name, column, value, hint)


def _real_holds(numeral: str) -> bool:
    """Tell whether a 4-byte float equals this number, or prints as it."""
    number = Decimal(numeral)
    if len(number.as_tuple().digits) <= REAL_DIGITS:
        return True
    if abs(number) > _LARGEST_REAL:  # the server checks the range
        return True
    packed = struct.pack("f", float(number))
    [stored] = struct.unpack("f", packed)
    # The server prints the fewest digits that read back as the same float.
    for digits in range(REAL_DIGITS, _MOST_DIGITS_PRINTED_FOR_REAL + 1):
        printed = f"{stored:.{digits}g}"
        if struct.pack("f", float(printed)) == packed:
            break
    return number in (Decimal(printed), as_decimal(stored))


# Arrays and ranges


def _read_members(name: str, column: Column, value: Any) -> Any:
    """Parse the texts within an array, which is a list or is spelled as {1,2}."""
    if isinstance(value, list | tuple):
        return [_read_members(name, column, member) for member in value]
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith("{"):
        return read_text(name, column, value)
    if column.kind in ("bytes", "other"):
        return value
    return _respell_array(name, column, value)


def _respell_array(name: str, column: Column, array: str) -> str:
    def respelled(member: re.Match[str]) -> str:
        text = member[0].strip('" ')
        if text.upper() == "NULL":
            return "NULL"
        canonical = read_text(name, column, text)
        return "NULL" if canonical is None else f'"{canonical}"'

    return _ARRAY_MEMBER.sub(respelled, array)


def _all_members(arrays: Sequence[Any]) -> Iterator[Any]:
    """Yield the members, at any depth, of arrays that `_read_members` has returned."""
    for leaf in leaves(arrays):
        if isinstance(leaf, str) and leaf.lstrip().startswith("{"):
            yield from re.findall(r'"([^"]*)"', leaf)
        else:
            yield leaf


def _read_bounds(name: str, column: Column, value: Any) -> Any:
    """Parse the bounds within a range, a multirange, or an array of them."""

    def respelled(bounds: re.Match[str]) -> str:
        texts = (re.sub(r'["\\]', "", bound) for bound in bounds.groups())
        return ",".join(read_text(name, column, text) or "" for text in texts)

    if isinstance(value, list | tuple) and column.type.endswith("[]"):
        return [_read_bounds(name, column, member) for member in value]
    if value is None:
        return None
    text = _RANGE_BOUNDS.sub(respelled, cell_text(value))
    return text.strip() or None


# Money


def in_locale(texts: Sequence[str | None], sample: str) -> Sequence[str | None]:
    """Respell amounts with the decimal mark of `sample`, which is how the server prints 0.1.

    The server reads money by its `lc_monetary`. Where the mark is a comma, it would skip a point
    as a separator of thousands.
    """
    fraction = re.search(r"0(\D)1", sample)
    decimal_mark = fraction[1] if fraction else None
    if decimal_mark == ".":
        return texts

    def respelled(found: re.Match[str]) -> str:
        amount = Decimal(found[0].replace("$", "").replace(",", ""))
        if decimal_mark is None:  # the currency has no cents
            return f"{amount.to_integral_value(ROUND_HALF_UP):f}"
        return f"{amount:f}".replace(".", decimal_mark)

    return [_AMOUNT.sub(respelled, text) if text else text for text in texts]
