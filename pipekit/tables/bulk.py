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
_TOO_LONG = b"0" * 16  # a float holds any 15 digits


def numbers(column: Column, kind: type, point: str, thousands: str, currency: str) -> Column | None:
    """Convert texts such as `-12.5`, and empty ones, to ints, floats or Decimals.

    With no `point`, only whole numbers are known. `thousands` has the marks that may group digits.
    """
    if not point or thousands or currency:
        is_arrow = column.is_arrow
        text = (
            arrow.bytes_of(column.data).to_pybytes().decode()
            if is_arrow
            else "\n".join(column.values)
        )
        marks = [mark for mark in (currency, *thousands) if mark and mark in text]
        bare = _bare(column, text, point, marks, currency) if marks else column
        if bare is None or (not point and ("." in text or "," in text)):
            return None
        column = bare
    point = point or "."
    if kind is Decimal:
        return _decimals(column.values, point)
    return (
        _from_arrow(column.data, kind, point)
        if column.is_arrow
        else _from_list(column, kind, point)
    )


def _bare(column: Column, text: str, point: str, marks: list[str], currency: str) -> Column | None:
    """Take the marks out of cells such as `-$1,250.50`, if all are well formed."""
    groups = [rf"[1-9]\d{{0,2}}(?:{_literal(one)}\d{{3}})+|" for one in marks if one != currency]
    digits = rf"(?:{''.join(groups)}\d+)(?:[{point or '.'}]\d+)?"
    sign, spaces = _literal(currency), " \u00a0"
    cell = (
        f"-?(?:{sign}[{spaces}]?{digits}|{digits}(?:[{spaces}]?{sign})?)"
        if currency
        else f"-?{digits}"
    )
    gone = [*marks, *(space for space in spaces if currency and space in text)]
    if column.is_arrow:
        texts = column.data
        if odd := arrow.places_of(arrow.compute().invert(arrow.matches(texts, f"^(?:{cell})?$"))):
            _raise_if_few(odd, len(texts))
            return None
        for mark in gone:
            texts = arrow.compute().replace_substring(texts, mark, "")
        return Column(texts)
    if not re.fullmatch(rf"(?a)(?:(?:{cell})?\n)*+", text + "\n"):
        return None
    for mark in gone:
        text = text.replace(mark, "")
    return Column(cells) if len(cells := text.split("\n")) == len(column) else None


def _literal(text: str) -> str:
    """Escape a text for Python's patterns and Arrow's alike."""
    return "".join(f"\\x{ord(one):02x}" if one.isascii() else one for one in text)


def _raise_if_few(odd: list[int], size: int) -> None:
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
    text = "\n".join(["", *column.values, ""])
    if ("," if point == "." else ".") in text or not text.isascii():
        return None
    data = text.encode().replace(b",", b".").replace(b"\n", b",")
    shapes = data.translate(_SHAPES, b".")
    if b"?" in shapes or _TOO_LONG in shapes or b",-0," in data:  # JSON reads that as an int
        return None
    if has_blanks := b",," in data:
        data = data.replace(b",,", b",null,").replace(b",,", b",null,")
    with suppress(msgspec.MsgspecError):
        if len(values := _DECODERS[kind].decode(b"[%b]" % data[1:-1])) == len(column):
            return Column(values, frozenset({kind, NoneType} if has_blanks else {kind}))
    return None


def _from_arrow(texts: Any, kind: type, point: str) -> Column | None:
    library, compute = arrow.library(), arrow.compute()
    fraction = rf"(?:{re.escape(point)}\d+)?" if kind is float else ""
    lengths = compute.min_max(compute.binary_length(texts)).as_py()
    letters = (
        arrow.bytes_of(texts)
        .to_pybytes()
        .translate(None, b"-0123456789" + point.encode() * (kind is float))
    )
    if not letters and lengths["max"] < 16:
        plain = texts if point == "." else compute.replace_substring(texts, point, ".")
        if lengths["min"] == 0:
            plain = compute.if_else(
                compute.not_equal(plain, arrow.scalar("")), plain, library.nulls(1, plain.type)[0]
            )
        with suppress(library.ArrowInvalid):
            return Column(plain.cast(library.int64() if kind is int else library.float64()))
    odd = arrow.places_of(compute.invert(arrow.matches(texts, rf"^(?:-?\d{{1,9}}{fraction})?$")))
    _raise_if_few(odd, len(texts))
    return None
