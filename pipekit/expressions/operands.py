"""Checking the operands of an expression, and the errors for those of the wrong type."""

import operator
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Number
from typing import Any

from pipekit.core.errors import DataError, show
from pipekit.core.expression import Node
from pipekit.core.scalars import as_decimal
from pipekit.values import times
from pipekit.values.fields import is_bare_name, keyword

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def text_error(node: Node, text: Any, role: str, kind: str = "float") -> DataError:
    """Make the error for text where a number, a date or a condition is needed.

    `role` ends the words "cannot be", and `kind` names the type to convert the text to.
    """
    if node.operation == "constant":
        hint = _hint_for_literal(node, str(text), kind)
    elif node.operation == "field":
        hint = f"put convert({keyword(node.value, kind)}) first"
    else:
        hint = f"write to_{kind}({node.source})"
    return DataError(f"{node.source} is the text {show(text)}, and cannot be {role}\n{hint}")


def _hint_for_literal(node: Node, text: str, kind: str) -> str:
    if not text.strip():
        return "to test for a blank, use is_blank(...)"
    if "date" in kind or node.source.startswith("param("):
        return f"write to_{kind}({node.source})"
    if re.fullmatch(r"0\d+", text):  # Python refuses a number with a leading zero
        return f"write {int(text)}"
    return "leave out its quotes"


def not_a_number(node: Node, value: Any) -> DataError:
    """Make the error for a list, a date or the like where a number is needed."""
    hint = "for the members of a list, put explode first"
    if isinstance(value, date | timedelta):
        hint = "take a number of it, such as .days or .total_seconds() of a difference"
    elif hasattr(value, "dtype") and node.operation == "field":
        hint = f"put convert({keyword(node.value, '[str, float]')}) first, or give the frame itself"
    return DataError(f"{node.source} is {show(value)}, not a number\n{hint}")


def alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Return two values in forms that can be compared and combined exactly."""
    if isinstance(left, float) and isinstance(right, Decimal):
        return as_decimal(left), right
    if isinstance(left, Decimal) and isinstance(right, float):
        return left, as_decimal(right)
    if isinstance(left, datetime) and isinstance(right, datetime):
        return times.by_instant(left), times.by_instant(right)
    return left, right


def check_kinds(first: Node, second: Node, left: Any, right: Any) -> None:
    """Refuse to compare two values whose types have no order, or a misleading one."""
    for node, value, other in ((first, left, right), (second, right, left)):
        if isinstance(value, str) and isinstance(other, Number | date):
            raise _text_and_value(node, value, other)
        if isinstance(value, date | timedelta) and isinstance(other, Number):
            raise _time_and_number(node, value)
        if not isinstance(value, datetime):
            continue
        if isinstance(other, datetime) and value.tzinfo and not other.tzinfo:
            raise DataError(
                f"{value} has an offset, and cannot be compared with {other}, which has none"
                '\ngive the other its zone, as in convert(at=to_datetime(zone="UTC"))'
            )
        if type(other) is date:
            raise _time_and_day(node, other, is_one_field=first is second)


def _text_and_value(node: Node, text: str, other: Number | date) -> DataError:
    """Make the error for comparing a text with a number, a bool or a date."""
    kind = "float"
    if isinstance(other, bool | date):
        kind = type(other).__name__
    shown = str(other) if isinstance(other, date | Decimal) else show(other)
    return text_error(node, text, f"compared with {shown}", kind)


def _time_and_number(node: Node, value: date | timedelta) -> DataError:
    """Make the error for comparing a date or a span with a number."""
    part = f"{node.source}.year"
    if isinstance(value, timedelta):
        part = f"({node.source}).days"
    return DataError(
        f"{node.source} is {value}, and cannot be compared with a number\n"
        f"write {part}, or another part of it"
    )


def _time_and_day(node: Node, day: date, *, is_one_field: bool) -> DataError:
    """Make the error for comparing a datetime with a date. One field may have given both."""
    hint = f"write to_date({node.source})"
    if is_one_field and node.operation == "field":
        hint = f"put convert({keyword(node.value, 'datetime')}) first"
    return DataError(
        f"{node.source} has a time of day, and cannot be compared with the date {day}\n{hint}"
    )


def date_type_of(text: str) -> str:
    """Name the type that would read a text which spells a date, for a hint."""
    return "datetime" if ":" in text else "date"


def as_code(node: Node) -> str:
    """Return a node as a user would write it, for a hint. A field's source is only its name."""
    if node.operation == "field" and not is_bare_name(node.source):
        return f"row[{show(node.source)}]"
    return node.source
