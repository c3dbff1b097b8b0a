"""What an expression's arithmetic and functions mean: as in Python, unless that is silently wrong.

Generated code handles plain numbers itself, and calls these functions for all else. It knows this
module as `operations`. Each function takes its node, which has the operator and the source for a
message, and then the values of the node's operands. They run once for each record, so the longer
ones are not split into further calls.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import Any

from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import Node
from pipekit.core.scalars import Written, as_decimal
from pipekit.expressions.comparisons import extreme
from pipekit.expressions.operands import (
    OPERATORS,
    alike,
    check_kinds,
    date_type_of,
    not_a_number,
    text_error,
)
from pipekit.values import times
from pipekit.values.cells import as_text
from pipekit.values.fields import FieldError, is_blank, key_for
from pipekit.values.numbers import MAX_DIGITS, NUMERAL, float_would_lose, grouped
from pipekit.values.patterns import check_pattern, check_raw, compiled_pattern
from pipekit.values.spellings import PLAIN, Spelling
from pipekit.values.text_order import CLOCK, NUMBER, reads_as

NUMBERS = frozenset({int, float, Written})
"""The types of plain numbers, on which Python's own operators are right."""
MAX_GROWTH = 1_000_000
"""The most characters that one operation may add to a text."""
MAX_TEXT = 2**26
"""The length of the longest text that `+` may give."""
_ROUNDING_CONTEXT = Context(prec=3 * MAX_DIGITS)
"""Has room for the longest number, rounded to the most digits."""
_FUNCTIONS_OF_TEXT = ("len", "int", "float", "str", "min", "max")
_FORMAT_CONVERSIONS: dict[str, Callable[[Any], str]] = {"r": repr, "s": as_text, "a": ascii}
"""What the letter of `f"{x!r}"` stands for."""


def _round_half_up(number: Any, digits: int | None = None) -> Any:
    """Round a half away from zero, by the number's decimal digits. Its type stays."""
    exact = as_decimal(number) if isinstance(number, float) else Decimal(number)
    if not exact.is_finite():
        return round(number, digits)
    last_place = Decimal(1).scaleb(-(digits or 0))
    rounded = exact.quantize(last_place, ROUND_HALF_UP, _ROUNDING_CONTEXT)
    if digits is None or isinstance(number, int):
        return int(rounded)
    if digits < 0:
        rounded = Decimal(int(rounded))  # 30, and not 3E+1
    elif not rounded:
        rounded = rounded.copy_abs()  # 0.00, and not -0.00
    if isinstance(number, float):
        return float(rounded)
    return rounded


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": round,
    "round_half_up": _round_half_up,
    "floor": math.floor,
    "ceil": math.ceil,
    "len": len,
    "int": int,
    "float": float,
    "str": as_text,
}


def _check_size(size: float, most: int, node: Node) -> None:
    """Refuse a result so large that a short expression could use up the memory."""
    if size > most:
        raise DataError(f"{node.source} would build a huge value\nuse a Python function for that")


def calculate(node: Node, left: Any, right: Any) -> Any:
    """Apply an arithmetic operator. None on either side gives None."""
    if left is None or right is None:
        return None
    for operand, value in zip(node.operands, (left, right), strict=True):
        if isinstance(value, str):
            other = right if value is left else left
            raise _text_in_arithmetic(node, operand, value, other)
        if isinstance(value, list | tuple | bytes) and node.value != "+":
            raise not_a_number(operand, value)
    if node.value == "**" and isinstance(left, int) and isinstance(right, int) and abs(left) > 1:
        exponent = min(right, 10**9)  # a larger one may not fit a float
        _check_size(exponent * math.log10(abs(left)), MAX_DIGITS, node)
    if isinstance(left, date) or isinstance(right, date):
        return _with_dates(node, left, right)
    left, right = alike(left, right)
    if node.value in ("//", "%") and (isinstance(left, Decimal) or isinstance(right, Decimal)):
        return _floored(node.value, left, right)
    return OPERATORS[node.value](left, right)


def _text_in_arithmetic(node: Node, operand: Node, text: str, other: Any) -> DataError:
    """Make the error for a text operand, with the conversion that would likely read it."""
    ways = reads_as(text[:100])
    spells_a_date = any(way not in (NUMBER, CLOCK) for way in ways)
    if not (spells_a_date or isinstance(other, date | timedelta)):
        kind = "float"
    elif isinstance(other, datetime) or ":" in text:
        kind = "datetime"
    else:
        kind = "date"
    message = str(text_error(operand, text, "used in arithmetic", kind))
    if node.value == "+":
        message += '\nto join text, write f"{a}{b}"'
    return DataError(message)


def _with_dates(node: Node, left: Any, right: Any) -> Any:
    """Move a date by a span, or subtract two dates."""
    if node.value == "+" and isinstance(left, timedelta):
        left, right = right, left
    if node.value in ("+", "-") and isinstance(left, date) and isinstance(right, timedelta):
        shift = right if node.value == "+" else -right
        return times.shifted(left, shift)
    if node.value == "-" and isinstance(left, date) and isinstance(right, date):
        check_kinds(node.operands[0], node.operands[1], left, right)
        return operator.sub(*alike(left, right))
    raise DataError(
        f"{node.source} has no meaning for a date"
        "\nadd a span such as timedelta(days=30), or subtract two dates"
    )


def _check_is_time(node: Node, value: Any, kind: type) -> None:
    """Fail unless the first operand is a date, a time or a span, as an operation needs."""
    operand = node.operands[0]
    if isinstance(value, str) and kind is not timedelta:
        conversion = "datetime" if ":" in value else kind.__name__
        raise text_error(operand, value, f"asked for its {node.value}", conversion)
    if isinstance(value, kind):
        return
    if kind is datetime and isinstance(value, time) and node.operation == "attribute":
        return  # a time of day has an hour and a minute too
    hint = f"that needs a {kind.__name__}"
    if isinstance(value, Mapping):
        hint = f'write {operand.source}["{node.value}"]'
    raise DataError(f"{operand.source} is {show(value)}, which has no {node.value}\n{hint}")


def attribute(node: Node, value: Any) -> Any:
    """Read a part of a date, a time or a span, as in `day.year`."""
    if is_blank(value):
        return None
    _check_is_time(node, value, times.ATTRIBUTES[node.value])
    return getattr(value, node.value)


def time_method(node: Node, value: Any, *arguments: Any) -> Any:
    """Call a method of a date, a time or a span, as in `day.weekday()`."""
    if is_blank(value):
        return None
    _check_is_time(node, value, times.METHODS[node.value].owner)
    if node.value == "timestamp" and value.tzinfo is None:
        raise DataError(
            f"{node.operands[0].source} has no zone, so its timestamp would depend on the machine\n"
            f'write to_datetime({node.operands[0].source}, zone="UTC"), or name its own zone'
        )
    if node.value == "date" and type(value) is date:
        return value
    return getattr(value, node.value)(*arguments)


def span(node: Node, *amounts: Any) -> timedelta | None:
    """Make the span of `timedelta(...)`. The node's value has the unit of each amount."""
    for operand, amount in zip(node.operands, amounts, strict=True):
        if isinstance(amount, str):
            raise text_error(operand, amount, "a span of time")
    if None in amounts:
        return None
    by_unit = dict(zip(node.value, amounts, strict=True))
    for unit, amount in by_unit.items():
        if isinstance(amount, Decimal):
            by_unit[unit] = float(amount)
    return timedelta(**by_unit)


def interval(node: Node, *amounts: Any) -> times.Interval | None:
    """Make a span whose days and weeks follow the calendar."""
    whole = span(node, *amounts)
    if whole is None:
        return None
    given = dict(zip(node.value, amounts, strict=True))
    days = float(given.get("days", 0)) + 7 * float(given.get("weeks", 0))
    return times.Interval.of(whole, days)


def clock(node: Node, *zone: Any) -> Any:
    """Read `today()` or `now()`."""
    return node.value.read(*zone)


def _floored(symbol: str, left: Any, right: Any) -> Any:
    """Divide Decimals as ints and floats are divided. By themselves they round toward zero."""
    if not right:
        raise ZeroDivisionError("division by zero")
    whole, rest = divmod(left, right)
    if rest and (rest < 0) != (right < 0):
        whole -= 1
        rest += right
    result = whole if symbol == "//" else rest
    if not result:
        return abs(result)  # 0, and not -0
    return result


def joined(node: Node, left: Any, right: Any) -> Any:
    """Join two texts with `+`."""
    if left is None or right is None:
        return None
    for operand, value in zip(node.operands, (left, right), strict=True):
        if not isinstance(value, str):
            raise DataError(
                f"{operand.source} is {show(value)}, and cannot be joined to text\n"
                f"write str({operand.source}); for a sum, leave out the quotes"
            )
    _check_size(len(left) + len(right), MAX_TEXT, node)
    return left + right


def whole_row(item: Any) -> Any:
    """Return the record for a bare `row`, unless that could mean one of its fields."""
    if isinstance(item, Mapping) and ("row" in item or "Row" in item or "ROW" in item):
        raise DataError(
            "row is the whole record, which also has a field of that name\n"
            'for the field, write row["row"]; for the record, rename that field first'
        )
    return item


def signed(node: Node, value: Any) -> Any:
    """Apply the sign of `-x` or `+x`."""
    if value is None:
        return None
    if isinstance(value, str):
        raise text_error(node.operands[0], value, "used in arithmetic")
    if isinstance(value, Decimal):
        return value.copy_negate() if node.value == "-" else value
    return -value if node.value == "-" else +value


def truth(node: Node, value: Any) -> bool:
    """Take a value as a condition. Text is refused, as "no" and "0" would be true."""
    if isinstance(value, str):
        error = text_error(node, value, "a condition", "bool")
        raise DataError(f'{error}, or compare it: {node.source} != ""; fill gives a default')
    return bool(value)


def _from_text(node: Node, text: str, spelling: Spelling = PLAIN) -> Any:
    """Read a text for `int` or `float`, if it has just one exact reading."""
    if not text.strip():
        return None
    # Looking for the point of `1.299` first spares most texts the pattern.
    may_be_thousands = text[-4:-3] == "." and grouped(",", ".").fullmatch(text.strip())
    if may_be_thousands and not spelling.assumes_point:
        raise DataError(
            f"{node.operands[0].source} is {show(text)}, which has two readings in this file\n"
            f"write to_float({node.operands[0].source}), which goes by its column"
        )
    with suppress(ValueError):
        if NUMERAL.fullmatch(text):
            if node.value == "int":
                return int(text)
            if not float_would_lose(text):
                return float(text)
    raise DataError(
        f"{node.operands[0].source} is {show(text)}, which {node.value} cannot read exactly\n"
        f"use to_{node.value}, which has settings, or to_decimal for a Decimal"
    )


def pattern_of(operand: Node, pattern: Any) -> re.Pattern[str]:
    """Return the regular expression that an operand has given."""
    if not isinstance(pattern, str):
        raise DataError(f'{operand.source} is {show(pattern)}, not text\nwrite a pattern as r"..."')
    try:
        return _checked_pattern(pattern)
    except ValueError as error:
        if operand.operation == "constant":
            raise DataError(str(error)) from None
        raise DataError(f"{operand.source} is {show(pattern)}: {error}") from None


@lru_cache(maxsize=256)
def _checked_pattern(pattern: str) -> re.Pattern[str]:
    return compiled_pattern(check_pattern(check_raw(pattern)))


def _not_text(operand: Node, value: Any) -> DataError:
    return DataError(f"{operand.source} is {show(value)}, not text\nwrap it in str(...)")


def _matches(node: Node, text: Any, pattern: Any) -> bool | None:
    """Tell whether a text holds a pattern. A field with a blank pattern gives None."""
    has_pattern = node.operands[1].operation == "constant" or not is_blank(pattern)
    if text is None or not has_pattern:
        return None
    if not isinstance(text, str):
        raise _not_text(node.operands[0], text)
    return pattern_of(node.operands[1], pattern).search(text) is not None


def months_of(operand: Node, months: Any) -> int:
    """Return the number of months that an operand has given, which must be whole."""
    if type(months) is int:
        return months
    if isinstance(months, str) and operand.operation != "constant":
        raise text_error(operand, months, "a number of months", "int")
    if isinstance(months, float | Decimal) and math.isfinite(months) and months == int(months):
        return int(months)
    raise DataError(
        f"{show(months)} is no whole number of months\n"
        "give one such as 3 or -1; for days, add timedelta(days=...)"
    )


def _add_months(node: Node, moment: Any, months: Any) -> date | None:
    if is_blank(moment) or is_blank(months):
        return None
    if isinstance(moment, str):
        raise text_error(node.operands[0], moment, "given to add_months", date_type_of(moment))
    if not isinstance(moment, date):
        raise DataError(f"{node.operands[0].source} is {show(moment)}\nadd_months needs a date")
    return times.add_months(moment, months_of(node.operands[1], months))


def function(node: Node, value: Any, *more: Any) -> Any:
    """Call one of the functions that expressions have, which the node's value names."""
    name = node.value

    # These have rules of their own for None and for blanks.
    if name == "is_blank":
        return is_blank(value)
    if name == "coalesce":
        for candidate in (value, *more):
            if not is_blank(candidate):
                return candidate
        return None
    if name in ("min", "max") and more:
        return extreme(node, [value, *more])
    if name == "matches":
        return _matches(node, value, *more)
    if name == "add_months":
        return _add_months(node, value, *more)
    if name == "start_of":
        if is_blank(value):
            return None
        _check_is_time(node, value, date)
        return times.start_of(value, *more)

    # The others give None for None.
    if value is None:
        return None
    if isinstance(value, str):
        if name not in _FUNCTIONS_OF_TEXT:
            raise text_error(node.operands[0], value, f"given to {name}")
        if name in ("int", "float"):
            return _from_text(node, value, *more)
    if name in ("min", "max"):
        if not isinstance(value, list | tuple):
            raise DataError(f"{node.source} needs a list, or many records: use it in aggregate")
        return extreme(node, value)
    if isinstance(value, Decimal) and value.is_finite():
        _check_size(value.adjusted(), MAX_DIGITS, node)
    if more and isinstance(more[0], int):  # the digits of `round`
        _check_size(abs(more[0]), MAX_DIGITS, node)
    if name == "float":
        return float(value)  # `more` may hold a spelling, which only a text needs
    return _FUNCTIONS[name](value, *more)


def method(node: Node, text: Any, *arguments: Any) -> Any:
    """Call one of the methods of text that expressions allow."""
    if text is None:
        return None
    if not isinstance(text, str):
        raise _not_text(node.operands[0], text)
    # Growth in proportion to the input is not counted: ten times the text, or ten for each item.
    match node.value, arguments:
        case "zfill", [int(width)]:
            _check_size(width, MAX_GROWTH, node)
        case "replace", [str(old), str(new), *_]:
            added = text.count(old) * (len(new) - len(old))
            _check_size(added - 10 * len(text), MAX_GROWTH, node)
        case "join", [items] if items is not None:
            _check_size(len(items) * (len(text) - 10), MAX_GROWTH, node)
    return getattr(str, node.value)(text, *arguments)


def index(node: Node, whole: Any, key: Any) -> Any:
    """Read `whole[key]`. A key of a dict is found as the name of a field is."""
    if whole is None or key is None:
        return None
    if not isinstance(whole, Mapping):
        return whole[key]
    found = key_for(whole, key)
    if found not in whole:
        source = node.operands[0].source
        raise FieldError(
            f"{source} has no key {show(key)}; its keys are {listing(whole)}\n"
            f"if only some lack it, write {source}.get({node.operands[1].source})"
        )
    return whole[found]


def get(node: Node, whole: Any, key: Any, default: Any = None) -> Any:
    """Read `whole.get(key, default)`."""
    if whole is None:
        return default
    if not isinstance(whole, Mapping):
        source = node.operands[0].source
        message = f"{source} is {show(whole)}, which has no keys"
        if isinstance(whole, str):
            message += f"\nfor JSON text, put convert({source}=dict) first"
        raise DataError(message)
    return whole.get(key_for(whole, key), default)


def formatted(node: Node, value: Any, spec: str = "") -> str:
    """Format one `{value:spec}` of an f-string. None gives an empty text."""
    if value is None:
        return ""
    if not isinstance(value, date):  # the digits in a date's format are no widths
        for digits in re.findall(r"\d+", spec):
            _check_size(int(digits[:12]), MAX_GROWTH, node)
    if spec and isinstance(value, Decimal) and value.is_finite():
        _check_size(abs(value.adjusted()), MAX_DIGITS, node)
    if node.value in _FORMAT_CONVERSIONS:
        value = _FORMAT_CONVERSIONS[node.value](value)
    try:
        if isinstance(value, timedelta):
            return format(as_text(value), spec)
        return format(value, spec)
    except (ValueError, TypeError):
        if isinstance(value, str):
            kind = _type_for_format(value, spec)
            raise text_error(node.operands[0], value, f"formatted as {spec}", kind) from None
        raise DataError(
            f"{node.operands[0].source} is {show(value)}, which has no format {spec}"
            "\nwrite one such as ,.2f for a number, or %Y-%m for a date"
        ) from None


def _type_for_format(text: str, spec: str) -> str:
    """Name the type that a text would need to be converted to, for a format to fit it."""
    if re.search("%.", spec):
        return date_type_of(text)
    return "int" if spec[-1] in "dxXob" else "float"
