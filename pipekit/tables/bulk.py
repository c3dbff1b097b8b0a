"""Converting a whole column of plain numerals at once.

Each function first checks that all cells are of a form for which it gives just what the conversion
gives for one cell. Otherwise it returns None.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import BasicContext, Decimal, localcontext
from types import NoneType
from typing import Any

import msgspec

from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.tables.table import RowsFailed

_DECODERS: dict[type, Any] = {
    int: msgspec.json.Decoder(list[int | None]),
    float: msgspec.json.Decoder(list[float | None]),
}
_SHAPES = bytes(
    ord("0") if byte in b"0123456789" else byte if byte in b"-," else ord("?")
    for byte in range(256)
)
"""Translates each digit to 0, and all but digits, minus signs and commas to a question mark."""
_TOO_LONG = b"0" * 16  # a float holds any 15 digits
_SPACES = " \u00a0"


def numbers(column: Column, kind: type, point: str, thousands: str, currency: str) -> Column | None:
    """Convert texts such as `-12.5`, and empty ones, to ints, floats or Decimals.

    With no `point`, only whole numbers are known. `thousands` has the marks that may group digits.
    """
    if not point or thousands or currency:
        text = _all_text(column)
        marks = [mark for mark in (currency, *thousands) if mark and mark in text]
        if marks:
            bare = _without_marks(column, text, point, marks, currency)
            if bare is None:
                return None
            column = bare
        if not point and ("." in text or "," in text):
            return None
    point = point or "."
    if kind is Decimal:
        return _decimals(column.values, point)
    if column.is_arrow:
        return _from_arrow(column.data, kind, point)
    return _from_list(column, kind, point)


def _all_text(column: Column) -> str:
    """Return all cells as one text, in which one search finds a mark in any of them."""
    if column.is_arrow:
        return str(arrow.bytes_of(column.data).to_pybytes(), "utf-8")
    return "\n".join(column.values)


def _cell_pattern(point: str, marks: list[str], currency: str) -> str:
    """Return the pattern of a well formed cell such as `-$1,250.50`."""
    grouped = [rf"[1-9]\d{{0,2}}(?:{_literal(mark)}\d{{3}})+" for mark in marks if mark != currency]
    whole = "|".join([*grouped, r"\d+"])
    digits = rf"(?:{whole})(?:[{point or '.'}]\d+)?"
    if not currency:
        return f"-?{digits}"
    sign = _literal(currency)
    return f"-?(?:{sign}[{_SPACES}]?{digits}|{digits}(?:[{_SPACES}]?{sign})?)"


def _without_marks(
    column: Column, text: str, point: str, marks: list[str], currency: str
) -> Column | None:
    """Take the currency and the thousands marks out of all cells, if all are well formed."""
    cell = _cell_pattern(point, marks, currency)
    unwanted = list(marks)
    if currency:
        unwanted += [space for space in _SPACES if space in text]
    if column.is_arrow:
        texts = column.data
        odd = _places_unlike(texts, cell)
        if odd:
            _raise_if_few(odd, len(texts))
            return None
        for mark in unwanted:
            texts = arrow.compute().replace_substring(texts, mark, "")
        return Column(texts)
    if not re.fullmatch(rf"(?a)(?:(?:{cell})?\n)*+", text + "\n"):
        return None
    for mark in unwanted:
        text = text.replace(mark, "")
    cells = text.split("\n")
    if len(cells) != len(column):  # a cell has a line break of its own
        return None
    return Column(cells)


def _places_unlike(texts: Any, pattern: str) -> list[int]:
    """Return the places of the cells of an array that are neither empty nor match a pattern."""
    matches = arrow.matches(texts, f"^(?:{pattern})?$")
    return arrow.places_of(arrow.compute().invert(matches))


def _literal(text: str) -> str:
    """Escape a text for Python's patterns and Arrow's alike."""
    return "".join(f"\\x{ord(one):02x}" if one.isascii() else one for one in text)


def _raise_if_few(odd: list[int], size: int) -> None:
    """Send a few odd rows on as records, so that all others can still be converted at once."""
    if 0 < len(odd) < size / 2_000:
        raise RowsFailed(odd)


def _decimals(texts: Sequence[str], point: str) -> Column | None:
    text = "".join(texts)
    if not text.isascii() or text.encode().translate(None, b"-0123456789" + point.encode()):
        return None
    plain = texts if point == "." else [one.replace(",", ".") for one in texts]
    with suppress(ArithmeticError), localcontext(BasicContext):
        return Column([Decimal(one) if one else None for one in plain])
    return None


def _from_list(column: Column, kind: type, point: str) -> Column | None:
    """Spell the cells as one JSON array, which msgspec reads with no call for each cell."""
    text = "\n".join(["", *column.values, ""])  # each cell is between two separators
    other_point = "," if point == "." else "."
    if other_point in text or not text.isascii():
        return None
    data = text.encode().replace(b",", b".").replace(b"\n", b",")
    shapes = data.translate(_SHAPES, b".")
    if b"?" in shapes or _TOO_LONG in shapes or b",-0," in data:  # JSON reads that as an int
        return None
    types = {kind}
    if b",," in data:
        types.add(NoneType)
        # Neighbouring blanks share a comma, so one pass finds only every other one.
        data = data.replace(b",,", b",null,").replace(b",,", b",null,")
    try:
        values = _DECODERS[kind].decode(b"[%b]" % data[1:-1])
    except msgspec.MsgspecError:
        return None
    if len(values) != len(column):  # a cell has a line break of its own
        return None
    return Column(values, frozenset(types))


def _from_arrow(texts: Any, kind: type, point: str) -> Column | None:
    """Let Arrow cast the cells, if none has a character that it would read otherwise."""
    library = arrow.library()
    compute = arrow.compute()
    allowed = b"-0123456789"
    pattern = r"-?\d{1,9}"
    if kind is float:
        allowed += point.encode()
        pattern += rf"(?:{re.escape(point)}\d+)?"
    lengths = compute.min_max(compute.binary_length(texts)).as_py()
    others = arrow.bytes_of(texts).to_pybytes().translate(None, allowed)
    if not others and lengths["max"] < len(_TOO_LONG):
        plain = texts if point == "." else compute.replace_substring(texts, point, ".")
        if lengths["min"] == 0:
            is_filled = compute.not_equal(plain, arrow.scalar(""))
            plain = compute.if_else(is_filled, plain, library.nulls(1, plain.type)[0])
        with suppress(library.ArrowInvalid):
            return Column(plain.cast(library.int64() if kind is int else library.float64()))
    _raise_if_few(_places_unlike(texts, pattern), len(texts))
    return None
