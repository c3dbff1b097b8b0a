"""Values in the text form that PostgreSQL reads, a column at a time."""

import re
import struct
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

from pipekit.core.errors import Refused
from pipekit.core.scalars import as_decimal, float_holds
from pipekit.core.stage import leaves
from pipekit.transport.databases.column_text import (
    check_time_fits,
    partly_lost,
    read_text,
    read_texts,
)
from pipekit.transport.databases.database import Column, Kinds, are_short_numerals
from pipekit.values.cells import cell_text, number_texts
from pipekit.values.json_text import encode

NO_NUL = "PostgreSQL cannot store the NUL character in text\nremove it first"
_MEMBER = re.compile(r'"[^"]*"|[^{},"\s][^{},"]*')
_BOUND = r'((?:"[^"]*+"|[^,"\[\]()])*+)'
_RANGE = re.compile(rf"(?<=[\[(]){_BOUND},{_BOUND}(?=[\])])")
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def _array(values: Any, element_type: str) -> str:
    def member(value: Any) -> str:
        if isinstance(value, list | tuple) and "json" not in element_type:
            return _array(value, element_type)
        if value is None:
            return "NULL"
        return '"' + _text(value, element_type).replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(member, values)) + "}"


def _interval(value: timedelta) -> str:
    """Spell an interval with a sign on each part, so that every `IntervalStyle` reads it alike."""
    sign = "-" if value < timedelta() else ""
    size = abs(value)
    return f"{sign}{size.days} days {sign}{size.seconds}.{size.microseconds:06} seconds"


def _text(value: Any, column_type: str) -> str:
    if column_type in ("json", "jsonb"):
        return encode(value)
    if isinstance(value, list | tuple) and column_type.endswith("[]"):
        return _array(value, column_type[:-2])
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, timedelta):
        return _interval(value)
    if isinstance(value, float | Decimal) and column_type in ("bigint", "integer", "smallint"):
        is_whole = abs(float(value)) < 2**63 and value % 1 == 0
        return str(int(as_decimal(value)) if is_whole else value)
    return cell_text(value)


def _real_holds(numeral: str) -> bool:
    """Check whether a 4-byte float equals this number, or prints as it."""
    number = Decimal(numeral)
    if len(number.as_tuple().digits) <= 6 or abs(number) > 3.4e38:  # the server checks the range
        return True
    packed = struct.pack("f", float(number))
    [stored] = struct.unpack("f", packed)
    spellings = (f"{stored:.{digits}g}" for digits in range(6, 10))
    printed = next(text for text in spellings if struct.pack("f", float(text)) == packed)
    return number in (Decimal(printed), as_decimal(stored))


def _check_digits(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> None:
    """Refuse a number that a floating-point column would silently round."""
    is_real = column.kind == "real"
    if (kinds <= {"float"} and not is_real) or are_short_numerals(values, 6 if is_real else 15):
        return
    fits = _real_holds if is_real else float_holds
    for value in values:
        if isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
            number = as_decimal(value)
            if number.is_finite() and not fits(str(number)):
                hint = "make the column numeric, or round the value first"
                raise partly_lost(name, column, value, hint)


def _read_members(name: str, column: Column, value: Any) -> Any:
    """Read the texts within an array, which is a list or is spelled as {1,2}."""

    def respelled(found: re.Match[str]) -> str:
        text = found[0].strip('" ')
        plain = None if text.upper() == "NULL" else read_text(name, column, text)
        return "NULL" if plain is None else f'"{plain}"'

    if isinstance(value, list | tuple):
        return [_read_members(name, column, member) for member in value]
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith("{"):
        return read_text(name, column, value)
    return value if column.kind in ("bytes", "other") else _MEMBER.sub(respelled, value)


def _read_bounds(name: str, column: Column, value: Any) -> Any:
    """Read the bounds within a range, a multirange, or an array of them."""

    def respelled(found: re.Match[str]) -> str:
        bounds = (re.sub(r'["\\]', "", bound) for bound in found.groups())
        return ",".join(read_text(name, column, bound) or "" for bound in bounds)

    if isinstance(value, list | tuple) and column.type.endswith("[]"):
        return [_read_bounds(name, column, member) for member in value]
    if value is None:
        return None
    return _RANGE.sub(respelled, cell_text(value)).strip() or None


def _members(arrays: Sequence[Any]) -> Iterator[Any]:
    for leaf in leaves(arrays):
        is_spelled = isinstance(leaf, str) and leaf.lstrip().startswith("{")
        yield from re.findall(r'"([^"]*)"', leaf) if is_spelled else [leaf]


def texts(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> Sequence[str | None]:
    if column.kind and "range" in column.type:
        values = [_read_bounds(name, column, value) for value in values]
        return [None if value is None else _text(value, column.type) for value in values]
    if column.kind and column.type.endswith("[]"):
        values = [_read_members(name, column, value) for value in values]
        members: Sequence[Any] = list(_members(values))
    else:
        members = values = read_texts(name, column, values) if "text" in kinds else values
    if column.kind in ("float", "real"):
        _check_digits(name, column, members, kinds)
    elif column.kind and not kinds <= {"text", "int", "float", "decimal", "date"}:
        for member in members:
            check_time_fits(name, column, member)
    if kinds <= {"text"} and "json" not in column.type:
        return values
    is_plain = kinds == {"int"} or (
        kinds <= {"int", "float"} and column.type in ("double precision", "numeric")
    )
    if is_plain and (types := set(map(type, values))) <= {int, float, NoneType}:
        cells = number_texts(values)
        return [cell or None for cell in cells] if NoneType in types else cells
    return [None if value is None else _text(value, column.type) for value in values]


def copy_cells(cells: Sequence[Any]) -> Sequence[str]:
    """Escape a column for COPY."""
    try:
        joined, has_null = "".join(cells), False
    except TypeError:
        joined, has_null = "".join(filter(None, cells)), True
    for letter, escape in _ESCAPES.items():
        if letter in joined:
            cells = [cell and cell.replace(letter, escape) for cell in cells]
    if "\0" in joined:
        raise Refused(NO_NUL)
    return ["\\N" if cell is None else cell for cell in cells] if has_null else cells
