"""Parsing text for a typed column by pipekit's rules, so that the database never guesses."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import partial
from typing import Annotated, Any

import msgspec

from pipekit.core.errors import Refused, show
from pipekit.transport.databases.database import Column
from pipekit.values.cells import cell_text
from pipekit.values.conversion_errors import ConversionError
from pipekit.values.dates import to_date, to_datetime
from pipekit.values.fields import keyword
from pipekit.values.numbers import to_bool, to_decimal, to_int
from pipekit.values.spellings import Cell, InColumn, Spelling

_NUMBERS = ("int", "decimal", "float", "real")
_LEADING_ZERO = re.compile(r"[+-]?0\d")
_THREE_PLACES = re.compile(r"\.\d{3}")
_MAY_GROUP_THOUSANDS = re.compile(
    r"""
    (?<![\d.])
    [1-9]\d{0,2} \. \d{3}       # such as 1.299, as a whole numeral
    (?![\d.eE])
    """,
    re.VERBOSE,
)
_HEX = re.compile(r"\\x(?:[0-9a-fA-F]{2})*+")
_ISO_TIME = re.compile(
    r"""
    \d\d:\d\d
    (:\d\d (\.\d+)? )?          # the seconds
    (Z | [+-]\d\d (:\d\d)? )?   # the offset
    """,
    re.ASCII | re.VERBOSE,
)
_ISO_DATETIME = re.compile(rf"\d{{4}}-\d\d-\d\d ([T ] {_ISO_TIME.pattern})?", re.ASCII | re.VERBOSE)

_NUMBER_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "int": msgspec.json.Decoder(list[int]),
    "decimal": msgspec.json.Decoder(list[float]),
    "float": msgspec.json.Decoder(list[float]),
    "real": msgspec.json.Decoder(list[float]),
}
_ISO_TYPES: dict[str, Any] = {
    "date": list[date],
    "datetime": list[Annotated[datetime, msgspec.Meta(tz=False)]],
    "time": list[Annotated[time, msgspec.Meta(tz=False)]],
    "zoned datetime": list[datetime],
    "zoned time": list[time],
}


def read_texts(name: str, column: Column, values: Sequence[Any]) -> Sequence[Any]:
    """Return a column's values with each text in canonical form, and each blank as None."""
    if not column.kind or _are_canonical(column.kind, values):
        return values
    texts = [value for value in values if isinstance(value, str) and value]
    if _are_canonical(column.kind, texts):
        return [None if value == "" else value for value in values]
    distinct = dict.fromkeys([*texts, ""])
    canonical = {text: read_text(name, column, text) for text in distinct}
    return [canonical[value] if isinstance(value, str) else value for value in values]


def _are_canonical(kind: str, texts: Sequence[Any]) -> bool:
    """Tell whether all are JSON numerals, or ISO dates or times. It saves parsing each one."""
    with suppress(TypeError, ValueError, msgspec.MsgspecError):
        joined = ",".join(texts)  # it also fails on a value that is no text
        if kind in _NUMBER_DECODERS:
            numbers = _NUMBER_DECODERS[kind].decode(f"[{joined}]")
            return len(numbers) == len(texts)
        if kind in _ISO_TYPES:
            return bool(msgspec.convert(texts, _ISO_TYPES[kind]))
    return False


def read_text(name: str, column: Column, text: str) -> str | None:
    """Return a text in canonical form, or None if it is blank. Refuse one that does not fit."""
    text = text.strip()
    if not text:
        return None
    if column.own_spellings and column.own_spellings.fullmatch(text):
        return text
    try:
        # A Cell that comes with no spelling is refused if it has two readings.
        value = _PARSERS[column.kind](Cell(text))
    except ConversionError as error:
        raise _as_refusal(error, name) from None

    if column.kind in _NUMBERS and column.may_be_inferred and _LEADING_ZERO.match(text):
        conversion = keyword(name, "int" if text.isdigit() else "Decimal")
        raise Refused(
            f"{name} is {show(text)}, and a column of type {column.type} would lose its leading "
            f"zero\nmake the column text; or if it is a number, write convert({conversion})"
        )
    if column.kind in ("date", "datetime", "time"):
        if not value.utcoffset():  # UTC needs no offset
            value = value.replace(tzinfo=None)
        check_time_fits(name, column, value)

    if column.kind == "date":
        return cell_text(value.date())
    if column.kind == "bool":
        return str(int(value))
    # ISO text stays as it is, since SQLite keeps it and compares it letter by letter.
    iso_form = _ISO_TIME if isinstance(value, time) else _ISO_DATETIME
    if iso_form.fullmatch(text):
        return text
    return cell_text(value)


def refused_texts(column: Column, values: Sequence[Any]) -> Iterator[str]:
    """Yield the texts that cannot be read as what the column holds."""
    if column.kind in ("", "bytes", "other") or column.type.endswith(("[]", "range")):
        return
    texts = {value for value in values if isinstance(value, str)}
    for text in texts:
        try:
            read_text("", column, text)
        except Refused:
            yield text


def check_thousands_mark(
    name: str, column: Column, values: Sequence[Any], spelling_of: Callable[[str], Spelling]
) -> None:
    """Refuse `1.299` for a column of numbers, where the point may group thousands."""
    if column.kind not in _NUMBERS:
        return
    try:
        joined = "\n".join(values)
    except TypeError:
        joined = "\n".join(value for value in values if isinstance(value, str))
    if not _THREE_PLACES.search(joined):  # it saves the slower search below
        return
    found = _MAY_GROUP_THOUSANDS.search(joined)
    if not found:
        return

    numeral = found[0]
    try:
        number = InColumn(to_decimal, spelling_of(name))(numeral)
    except ConversionError as error:
        raise _as_refusal(error, name) from None
    if str(number) != numeral:
        raise Refused(
            f"{name} is {show(numeral)}, which is {number} in a column with decimal commas\n"
            f"put convert({keyword(name, 'Decimal')}) first"
        )


def check_time_fits(name: str, column: Column, value: Any) -> None:
    """Refuse a time of day for a date, a date for a time, and an offset that would be lost."""
    if not isinstance(value, datetime | time):
        return
    if column.kind == "date" and isinstance(value, datetime):
        if value.time() != time():
            hint = f"to leave off the time of day, write convert({keyword(name, 'date')})"
            raise partly_lost(name, column, value, hint)
    elif column.kind in ("time", "zoned time") and isinstance(value, datetime):
        raise partly_lost(name, column, value, "give the column a type with a date")
    elif column.kind in ("datetime", "time") and value.utcoffset() is not None:
        raise partly_lost(name, column, value, "give the column a type with a time zone")


def partly_lost(name: str, column: Column, value: Any, hint: str) -> Refused:
    """Return the refusal of a value that the column would keep only a part of."""
    return Refused(
        f"{name} is {value}, of which a column of type {column.type} would lose a part\n{hint}"
    )


def _as_refusal(error: ConversionError, field: str) -> Refused:
    """Return a refusal with the error's message, which then names the field."""
    return Refused(str(ConversionError(*error.facts, field=field)))


def _parse_date(text: str) -> datetime | None:
    """Parse a date as `convert(day=date)` does, but keep the time of day, to be checked."""
    to_date(text, missing=[])
    return to_datetime(text)


def _parse_time(text: str) -> time | None:
    if ":" in text:
        with suppress(ConversionError):
            moment = to_datetime(f"2000-01-01 {text}")
            return None if moment is None else moment.timetz()
    raise ConversionError(text, "is not a time of day, such as 14:30:05 or 2:30 pm")


def _parse_bytes(text: str) -> str:
    if _HEX.fullmatch(text):
        return text
    hint = "hexadecimal starts with \\x; for base64, with Python's module (--use base64)"
    raise ConversionError(text, "does not say how it spells its bytes", (hint, "b64decode"))


# With `missing=[]`, a mark such as NA is refused. Only `convert` makes None of it, as only that
# can say so in a note.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": partial(to_int, missing=[]),
    "decimal": partial(to_decimal, missing=[]),
    "float": partial(to_decimal, missing=[]),
    "real": partial(to_decimal, missing=[]),
    "bool": partial(to_bool, missing=[]),
    "date": _parse_date,
    "datetime": partial(to_datetime, missing=[]),
    "zoned datetime": partial(to_datetime, missing=[]),
    "time": _parse_time,
    "zoned time": _parse_time,
    "bytes": _parse_bytes,
    "other": str.strip,
}
