"""What comparisons mean in an expression. Text is never compared as a number or a date.

Where Python's answer would be quietly wrong, as for `"10" < "9"`, the comparison is an error. The
functions here take the two values as `left` and `right`, and their nodes as `first` and `second`.
"""

import operator
import re
from collections.abc import Iterable
from functools import reduce
from numbers import Number
from typing import Any

from pipekit.core.errors import DataError, show
from pipekit.core.expression import Node
from pipekit.expressions.operands import (
    OPERATORS,
    alike,
    as_code,
    check_kinds,
    date_type_of,
    text_error,
)
from pipekit.values.conversion_errors import is_missing_mark
from pipekit.values.fields import is_blank
from pipekit.values.text_order import CLOCK, NUMBER, misordered, reads_as

_ON_24_HOURS = 'to_datetime("2000-01-01 " + {}).strftime("%H:%M:%S")'
"""The expression that a hint gives for putting a time of day on a clock of 24 hours."""
_LONGEST_MISSING_MARK = 7
"""A longer text is not looked up among the marks such as NA, which saves a call for most cells."""
_LONGEST_NUMERAL = 200
"""So many characters of a text are enough to tell whether it spells a number or a date."""


def is_none(symbol: str, node: Node, value: Any) -> bool:
    """Test `is None` or `is not None`. Blank text is refused, as it may be meant to count."""
    if isinstance(value, str) and not value.strip():
        negation = "" if symbol == "is" else "not "
        sign = "==" if symbol == "is" else "!="
        raise DataError(
            f"{node.source} is blank text, which is not None\n"
            f"write {negation}is_blank({as_code(node)}) for either, "
            f"or {as_code(node)} {sign} None for just None"
        )
    return (value is None) == (symbol == "is")


def compare(symbol: str, first: Node, second: Node, left: Any, right: Any) -> Any:
    """Compare `left` and `right`, which are the values of the nodes `first` and `second`."""
    if symbol in ("in", "not in"):
        return _contains(first, second, left, right) == (symbol == "in")
    if symbol in ("==", "!="):
        if isinstance(left, list | tuple) != isinstance(right, list | tuple):
            _check_not_a_member(symbol, first, second, left, right)
        return _equal(first, second, left, right) == (symbol == "==")
    if left is None or right is None:
        return False
    if isinstance(left, list | tuple) and type(left) is type(right):
        _check_deciding_parts(symbol, first, second, left, right)
    has_blank = is_blank(left) or is_blank(right)
    if has_blank and not (_is_empty_text(first) or _is_empty_text(second)):
        return False  # an empty cell comes before no date and no name
    check_kinds(first, second, left, right)
    if isinstance(left, str) and isinstance(right, str):
        ways = misordered(left, right)
        if ways:
            if first.operation == "constant":  # the hint is about the side that can be converted
                raise order_error(second, ways[0], right, left)
            raise order_error(first, ways[0], left, right)
    if symbol == "<=" and second.operation == "constant":
        _check_not_within_day(first, left, right)
    elif symbol == ">=" and first.operation == "constant":
        _check_not_within_day(second, right, left)
    holds = OPERATORS[symbol](*alike(left, right))
    if isinstance(left, str) and holds:
        _check_not_a_mark(first, left, right)
        _check_not_a_mark(second, right, left)
    return holds


def _check_deciding_parts(symbol: str, first: Node, second: Node, left: Any, right: Any) -> None:
    """Check the first parts in which two tuples or lists differ, as those decide their order."""
    for place, (own, other) in enumerate(zip(left, right, strict=False)):
        if own != other:
            compare(symbol, _part(first, place), _part(second, place), own, other)
            return


def _part(node: Node, place: int) -> Node:
    """Return the node of one member of a tuple or list, if the expression spells those out."""
    if node.operation in ("tuple", "list"):
        return node.operands[place]
    return node


def _check_not_a_mark(node: Node, text: str, other: str) -> None:
    """Refuse to let a mark of a missing value, such as NA, win against a numeral or a date."""
    if len(text) <= _LONGEST_MISSING_MARK and is_missing_mark(text):
        ways = reads_as(other[:_LONGEST_NUMERAL])
        if ways:
            raise order_error(node, next(iter(ways)), text, other)


def _check_not_a_member(symbol: str, first: Node, second: Node, left: Any, right: Any) -> None:
    """Refuse `x == ["a", "b"]`, where `in` was meant.

    One side must be a literal. An empty list or a blank is let through.
    """
    if {"constant", "list", "tuple"}.isdisjoint({first.operation, second.operation}):
        return
    if isinstance(left, list | tuple):
        # From here on, the list is on the right.
        first, second = second, first
        left, right = right, left
    is_member = isinstance(left, str | Number) and not isinstance(left, bool) and not is_blank(left)
    if is_member and right:
        word = "in" if symbol == "==" else "not in"
        raise DataError(
            f"the list {show(right)} can never equal {show(left)}\n"
            f"write {as_code(first)} {word} {as_code(second)}; "
            "or if only some records have a list there, put str(...) around the field"
        )


def _check_not_within_day(node: Node, value: Any, last_day: Any) -> None:
    """Refuse a time that is on the last day, and that as text would come after it."""
    if type(value) is not str or type(last_day) is not str:
        return
    is_day = len(last_day) == 10 and last_day[4] == last_day[7] == "-"
    if not is_day or not value.startswith((f"{last_day} ", f"{last_day}T")):
        return
    if value[13:14] == ":":  # the colon of `2024-03-31 09:00`
        raise DataError(
            f"{node.source} is {show(value)}, which as text comes after {show(last_day)}\n"
            f"to compare its day, write {as_code(node)}[:10]"
        )


def _is_empty_text(node: Node) -> bool:
    """Tell whether a node is the literal of `name > ""`, whose author means it as text."""
    return node.operation == "constant" and is_blank(node.value)


def _equal(first: Node, second: Node, left: Any, right: Any) -> bool:
    """Test `==`. Tuples and lists are compared member by member, with the same checks."""
    if isinstance(left, list | tuple) and type(left) is type(right) and len(left) == len(right):
        return all(_equal(first, second, *pair) for pair in zip(left, right, strict=True))
    check_kinds(first, second, left, right)
    return bool(operator.eq(*alike(left, right)))


def _contains(first: Node, second: Node, item: Any, whole: Any) -> bool:
    """Test `item in whole`, for a text or a collection."""
    if whole is None or (item is None and isinstance(whole, str)):
        return False
    if isinstance(whole, str):
        check_kinds(first, second, item, whole)
        return item in whole
    others = [other for other in whole if other is not None]
    if item is None:
        return len(others) < len(whole)
    # Where the collection mixes text with numbers, its author meant to allow both.
    is_text = isinstance(item, str)
    candidates = [other for other in others if isinstance(other, str) == is_text]
    if not candidates:
        candidates = others
    return any(_equal(first, second, item, other) for other in candidates)


def _conversion_for(node: Node, way: str, texts: str) -> str:
    """Name the conversion that would read some texts, for a hint."""
    if way != NUMBER:
        return date_type_of(texts)
    if "%" in texts and node.operation == "field":
        return "to_float(percent=True)"
    if re.search(r",\d{3}", texts) and "." not in texts:
        return "int"
    return "float"


def order_error(node: Node, way: str, own: str, other: str) -> DataError:
    """Make the error for two texts whose order is not that of the numbers or times they spell."""
    side = "before" if own < other else "after"
    place = f"{side} {show(other)}"
    if way == CLOCK:
        message = (
            f"{node.source} is the text {show(own)}, which as text comes {place}\n"
            f"for a clock of 24 hours, write {_ON_24_HOURS.format(as_code(node))}"
        )
    else:
        kind = _conversion_for(node, way, own + other)
        message = str(text_error(node, own, f"ordered as text, which puts it {place}", kind))
    hint = f'if it is a code, order by a field derived as "#" + {as_code(node)}'
    error = DataError(f"{message}; {hint}")
    return error.showing(node.holding(own), node.holding(other))


def extreme(node: Node, values: Iterable[Any]) -> Any:
    """Return the `min` or `max` of some values, without the blanks."""
    symbol = "<" if node.value == "min" else ">"
    operand = node.operands[0]
    present = [value for value in values if not is_blank(value)]
    if not present:
        return None

    def better(best: Any, value: Any) -> Any:
        if compare(symbol, operand, operand, value, best):
            return value
        if isinstance(best, str):
            _check_not_a_mark(operand, best, value)
        return best

    return reduce(better, present)
