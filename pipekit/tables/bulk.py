"""Converting a whole column of numerals to numbers at once, with no call for each cell.

This is a shortcut for `convert`, and must give just what that gives cell by cell. So each step
first checks that all cells have a simple form. If one has not, the step returns None, and the
caller converts the cells one by one.
"""

import re
from collections.abc import Sequence
from decimal import BasicContext, Decimal, localcontext
from types import NoneType
from typing import Any

import msgspec

from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.tables.table import RowsFailed

_DIGITS_AND_MINUS = b"-0123456789"
_MOST_DIGITS = 15
"""A float holds any 15 digits exactly."""
_SPACES = " \u00a0"
"""What may stand between a number and its currency."""
_ROWS_PER_EXCEPTION = 2_000
"""Cells of another form are few if there is less than one in so many rows."""


def numbers(column: Column, kind: type, point: str, thousands: str, currency: str) -> Column | None:
    """Convert a column of texts such as `-12.5` to ints, floats or Decimals, or return None.

    Empty text becomes None. `point` is the decimal mark, and if that is empty, only whole numbers
    are converted. `thousands` has the marks that may group digits.
    """
    if thousands or currency or not point:
        bare = _bare_numerals(column, point, thousands, currency)
        if bare is None:
            return None
        column = bare
    point = point or "."
    if kind is Decimal:
        return _parse_decimals(column.values, point)
    if column.is_arrow:
        return _parse_with_arrow(column.data, kind, point)
    return _parse_as_json(column.values, kind, point)


# Removing currencies and thousands marks


def _bare_numerals(column: Column, point: str, thousands: str, currency: str) -> Column | None:
    """Return the cells without a currency or thousands marks, if all are well formed."""
    text = _joined_text(column)
    grouping_marks = [mark for mark in thousands if mark in text]
    unwanted = list(grouping_marks)
    if currency and currency in text:
        unwanted.insert(0, currency)
    bare: Column | None = column
    if unwanted:
        if currency:
            unwanted += [space for space in _SPACES if space in text]
        pattern = _cell_pattern(point, grouping_marks, currency)
        if column.is_arrow:
            bare = _remove_from_array(column.data, pattern, unwanted)
        else:
            bare = _remove_from_lines(text, len(column), pattern, unwanted)
    if not point and ("." in text or "," in text):  # either might be the decimal mark
        return None
    return bare


def _joined_text(column: Column) -> str:
    """Return all cells as one text, so that one search finds a mark in any of them.

    The cells of a list are its lines. Those of an Arrow array have nothing between them.
    """
    if column.is_arrow:
        return str(arrow.bytes_of(column.data).to_pybytes(), "utf-8")
    return "\n".join(column.values)


def _cell_pattern(point: str, grouping_marks: list[str], currency: str) -> str:
    """Return the pattern of a well formed cell such as `-$1,250.50`."""
    whole_parts = []
    for mark in grouping_marks:
        if mark != currency:
            whole_parts.append(r"[1-9]\d{0,2}(?:" + _escaped(mark) + r"\d{3})+")
    whole_parts.append(r"\d+")
    whole = "|".join(whole_parts)
    fraction = rf"[{point or '.'}]\d+"
    number = f"(?:{whole})(?:{fraction})?"
    if not currency:
        return f"-?{number}"
    sign = _escaped(currency)
    space = f"[{_SPACES}]?"
    sign_first = f"{sign}{space}{number}"
    sign_last_or_absent = f"{number}(?:{space}{sign})?"
    return f"-?(?:{sign_first}|{sign_last_or_absent})"


def _escaped(text: str) -> str:
    """Escape a text for Python's patterns and Arrow's alike."""
    return "".join(f"\\x{ord(char):02x}" if char.isascii() else char for char in text)


def _remove_from_array(texts: Any, pattern: str, unwanted: list[str]) -> Column | None:
    """Remove some marks from an Arrow array, if each cell is empty or matches a pattern."""
    exceptions = _rows_not_matching(texts, pattern)
    if exceptions:
        _set_aside_if_few(exceptions, len(texts))
        return None
    for mark in unwanted:
        texts = arrow.compute().replace_substring(texts, mark, "")
    return Column(texts)


def _remove_from_lines(text: str, size: int, pattern: str, unwanted: list[str]) -> Column | None:
    """Remove some marks from `size` lines of text, if each is empty or matches a pattern."""
    all_lines = rf"(?:(?:{pattern})?\n)*+"
    if not re.fullmatch(all_lines, text + "\n", re.ASCII):
        return None
    for mark in unwanted:
        text = text.replace(mark, "")
    cells = text.split("\n")
    if len(cells) != size:  # a cell has a line break of its own
        return None
    return Column(cells)


def _rows_not_matching(texts: Any, pattern: str) -> list[int]:
    """Return the rows of an Arrow array that are neither empty nor match a pattern."""
    matches = arrow.matches(texts, f"^(?:{pattern})?$")
    return arrow.places_of(arrow.compute().invert(matches))


def _set_aside_if_few(exceptions: list[int], size: int) -> None:
    """Have a few rows go on as records, so that all others can still be converted at once."""
    if 0 < len(exceptions) < size / _ROWS_PER_EXCEPTION:
        raise RowsFailed(exceptions)


# Parsing bare numerals


def _parse_decimals(texts: Sequence[str], point: str) -> Column | None:
    """Make Decimals. Letters and spaces are refused first, as `Decimal` would read some."""
    text = "".join(texts)
    if not text.isascii():
        return None
    other_characters = text.encode().translate(None, _DIGITS_AND_MINUS + point.encode())
    if other_characters:
        return None
    if point != ".":
        texts = [cell.replace(",", ".") for cell in texts]
    try:
        with localcontext(BasicContext):  # the user's own context may turn an error into NaN
            return Column([Decimal(cell) if cell else None for cell in texts])
    except ArithmeticError:
        return None


def _shape_table() -> bytes:
    """Make the table that translates a digit to 0, keeps - and the comma, and gives ? otherwise."""
    table = bytearray(b"?" * 256)
    for digit in b"0123456789":
        table[digit] = ord("0")
    for mark in b"-,":
        table[mark] = mark
    return bytes(table)


_SHAPES = _shape_table()
_TOO_MANY_DIGITS = b"0" * (_MOST_DIGITS + 1)
_JSON_DECODERS: dict[type, Any] = {
    int: msgspec.json.Decoder(list[int | None]),
    float: msgspec.json.Decoder(list[float | None]),
}


def _parse_as_json(texts: Sequence[str], kind: type, point: str) -> Column | None:
    """Write the cells as one JSON array, and let msgspec read that."""
    text = "\n".join(["", *texts, ""])
    other_point = "," if point == "." else "."
    if other_point in text or not text.isascii():
        return None
    # Each cell now stands between two commas, as in ",1.5,,-2,".
    data = text.encode().replace(b",", b".").replace(b"\n", b",")
    shapes = data.translate(_SHAPES, delete=b".")
    if b"?" in shapes or _TOO_MANY_DIGITS in shapes:
        return None
    if b",-0," in data:  # JSON reads that as an int, which has no negative zero
        return None
    types = {kind}
    if b",," in data:
        types.add(NoneType)
        # Neighbouring blanks share a comma, so one pass finds only every other one.
        data = data.replace(b",,", b",null,").replace(b",,", b",null,")
    try:
        values = _JSON_DECODERS[kind].decode(b"[%b]" % data[1:-1])
    except msgspec.MsgspecError:
        return None
    if len(values) != len(texts):  # a cell has a line break of its own
        return None
    return Column(values, frozenset(types))


def _parse_with_arrow(texts: Any, kind: type, point: str) -> Column | None:
    """Let Arrow cast the cells. If it cannot, set aside the rows at fault, where they are few."""
    converted = _cast_if_simple(texts, kind, point)
    if converted is None:
        simple = r"-?\d{1,9}"
        if kind is float:
            simple += rf"(?:{re.escape(point)}\d+)?"
        _set_aside_if_few(_rows_not_matching(texts, simple), len(texts))
    return converted


def _cast_if_simple(texts: Any, kind: type, point: str) -> Column | None:
    """Cast short cells of digits. Arrow would read others, such as 0x1F, in a way of its own."""
    library = arrow.library()
    compute = arrow.compute()
    allowed = _DIGITS_AND_MINUS
    if kind is float:
        allowed += point.encode()
    other_characters = arrow.bytes_of(texts).to_pybytes().translate(None, allowed)
    lengths = compute.min_max(compute.binary_length(texts)).as_py()
    if other_characters or lengths["max"] > _MOST_DIGITS:
        return None
    if point != ".":
        texts = compute.replace_substring(texts, point, ".")
    if lengths["min"] == 0:
        is_filled = compute.not_equal(texts, arrow.scalar(""))
        null = library.nulls(1, texts.type)[0]
        texts = compute.if_else(is_filled, texts, null)
    number_type = library.int64() if kind is int else library.float64()
    try:
        return Column(texts.cast(number_type))
    except library.ArrowInvalid:
        return None
