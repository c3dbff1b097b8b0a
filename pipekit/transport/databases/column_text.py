"""Parsing text for a typed column by pipekit's rules, so that the database never guesses."""

import re
from collections.abc import Callable, Sequence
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
_THREE_PLACES = re.compile(r"\.\d{3}").search
_GROUPED = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.eE])").search
_HEX = re.compile(r"\\x(?:[0-9a-fA-F]{2})*+")
_ISO_TIME = re.compile(r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:\d\d)?)?", re.ASCII)
_ISO_DATETIME = re.compile(rf"\d{{4}}-\d\d-\d\d([T ]{_ISO_TIME.pattern})?", re.ASCII)

_JSON_NUMBERS: dict[str, msgspec.json.Decoder[Any]] = {
    kind: msgspec.json.Decoder(list[int] if kind == "int" else list[float]) for kind in _NUMBERS
}
_ISO_FORMS: dict[str, Any] = {
    "date": list[date],
    "datetime": list[Annotated[datetime, msgspec.Meta(tz=False)]],
    "time": list[Annotated[time, msgspec.Meta(tz=False)]],
    "zoned datetime": list[datetime],
    "zoned time": list[time],
}


def read_texts(name: str, column: Column, values: Sequence[Any]) -> Sequence[Any]:
    """Return a column's values with each text in canonical form, and each blank as None."""
    if not column.kind or _are_plain(column.kind, values):
        return values
    texts = [value for value in values if isinstance(value, str) and value]
    if _are_plain(column.kind, texts):
        return [None if value == "" else value for value in values]
    plain = {text: read_text(name, column, text) for text in dict.fromkeys([*texts, ""])}
    return [plain[value] if isinstance(value, str) else value for value in values]


def check_one_reading(
    name: str, column: Column, values: Sequence[Any], spelling_of: Callable[[str], Spelling]
) -> None:
    """Refuse `1.299` for a column of numbers, where the point may group thousands."""
    if column.kind not in _NUMBERS:
        return
    try:
        text = "\n".join(values)
    except TypeError:
        text = "\n".join(value for value in values if isinstance(value, str))
    if not (_THREE_PLACES(text) and (found := _GROUPED(text))):
        return
    try:
        number = InColumn(to_decimal, spelling_of(name))(found[0])
    except ConversionError as error:
        raise Refused(str(ConversionError(*error.facts, field=name))) from None
    if str(number) != found[0]:
        raise Refused(
            f"{name} is {show(found[0])}, which is {number} in a column with decimal commas\n"
            f"put convert({keyword(name, 'Decimal')}) first"
        )


def _are_plain(kind: str, texts: Sequence[Any]) -> bool:
    """Check in one pass whether all are JSON numerals, or ISO dates or times."""
    with suppress(TypeError, ValueError, msgspec.MsgspecError):
        joined = ",".join(texts)
        if kind in _JSON_NUMBERS:
            return len(_JSON_NUMBERS[kind].decode(f"[{joined}]")) == len(texts)
        if kind in _ISO_FORMS:
            return bool(msgspec.convert(texts, _ISO_FORMS[kind]))
    return False


def read_text(name: str, column: Column, text: str) -> str | None:
    text = text.strip()
    if not text or (column.own_spellings and column.own_spellings.fullmatch(text)):
        return text or None
    try:
        value = _READERS[column.kind](Cell(text))  # with no evidence, it must be plain
    except ConversionError as error:
        raise Refused(str(ConversionError(*error.facts, field=name))) from None
    if column.kind in _NUMBERS and column.may_be_inferred and _LEADING_ZERO.match(text):
        how = keyword(name, "int" if text.isdigit() else "Decimal")
        raise Refused(
            f"{name} is {show(text)}, and a column of type {column.type} would lose its leading "
            f"zero\nmake the column text; or if it is a number, write convert({how})"
        )
    if column.kind in ("date", "datetime", "time"):
        value = value if value.utcoffset() else value.replace(tzinfo=None)  # UTC needs no offset
        check_time_fits(name, column, value)
    if column.kind == "date":
        return cell_text(value.date())
    if column.kind == "bool":
        return str(int(value))
    # ISO text stays as it is, since SQLite keeps it and compares it letter by letter.
    form = _ISO_TIME if isinstance(value, time) else _ISO_DATETIME
    return text if form.fullmatch(text) else cell_text(value)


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
    return Refused(
        f"{name} is {value}, of which a column of type {column.type} would lose a part\n{hint}"
    )


def _read_date(text: str) -> Any:
    """Fail as `convert(day=date)` does, but keep the time of day, to be checked."""
    to_date(text, missing=[])
    return to_datetime(text)


def _read_time(text: str) -> Any:
    with suppress(ConversionError):
        if ":" in text:
            moment = to_datetime(f"2000-01-01 {text}")
            return moment and moment.timetz()
    raise ConversionError(text, "is not a time of day, such as 14:30:05 or 2:30 pm")


def _read_bytes(text: str) -> str:
    if _HEX.fullmatch(text):
        return text
    when = "hexadecimal starts with \\x; for base64, with Python's module (--use base64)"
    raise ConversionError(text, "does not say how it spells its bytes", (when, "b64decode"))


# Only `convert` makes None of a mark such as NA, as it can say so in a note.
_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_NUMBERS, partial(to_decimal, missing=[])),
    **dict.fromkeys(("datetime", "zoned datetime"), partial(to_datetime, missing=[])),
    **dict.fromkeys(("time", "zoned time"), _read_time),
    "int": partial(to_int, missing=[]),
    "bool": partial(to_bool, missing=[]),
    "date": _read_date,
    "bytes": _read_bytes,
    "other": str.strip,
}
