"""JSON to values and back, with every digit kept and no NaN turned into null."""

import dataclasses
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from pipekit.core.errors import DataError, Refused, shorten, show
from pipekit.core.masking import with_secret_fields_starred
from pipekit.core.scalars import Written, read_fraction

MAX_NESTING = 200
MAX_VALUES = 50_000_000

_TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_NESTING}"
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_STRETCH = re.compile(rf'(?:[^"]{{1,1024}}+|{_STRING.pattern}){{1,1024}}+', re.DOTALL)
"""Some JSON text that does not end within a string."""
_WITHOUT_SPACE = str.maketrans("", "", " \t\r\n")
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _plain(value: Any) -> Any:
    if isinstance(value, Written):
        return msgspec.Raw(value.text)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(
        f"{show(value)} has no form in JSON\nturn it into text, a number, a list or a dict"
    )


decode_quickly = msgspec.json.Decoder(float_hook=read_fraction).decode
_ENCODER = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number")


class JsonError(DataError):
    """Text that is not JSON. `line` counts within that text."""

    line = 1
    has_more = False
    """It starts with a whole value, and goes on."""


def decode(text: str) -> Any:
    """Read JSON text, and lose no digit. Raise `JsonError` if it is not JSON."""
    if len(text) > 2 * MAX_VALUES and _has_too_many_values(text):  # a value takes two letters
        raise JsonError(
            f"the JSON has more values than the limit of {MAX_VALUES:,}\n"
            "split it, or use JSON Lines"
        )
    try:
        value = decode_quickly(text)
    except RecursionError:
        raise JsonError(_TOO_DEEP) from None
    except (ValueError, ArithmeticError) as error:
        raise _explained(error, text) from None
    if text.count("[") + text.count("{") > MAX_NESTING and _depth(value) > MAX_NESTING:
        raise JsonError(_TOO_DEEP)
    return value


def _has_too_many_values(text: str) -> bool:
    """Count the values without making them, as each takes far more memory than its text."""
    if _commas_and_brackets(text) < MAX_VALUES:
        return False
    count, place = 1, 0
    while count <= MAX_VALUES and (stretch := _STRETCH.match(text, place)):
        bare = _STRING.sub("0", stretch[0]).translate(_WITHOUT_SPACE)
        count += _commas_and_brackets(bare) - bare.count("[]") - bare.count("{}")
        place = stretch.end()
    return count > MAX_VALUES


def _commas_and_brackets(text: str) -> int:
    """Count the marks that a value can follow."""
    return text.count(",") + text.count("[") + text.count("{")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if type(one) in (dict, list)]:
        depth += 1
        level = [inner for one in level for inner in (one.values() if type(one) is dict else one)]
    return depth


def _half_a_letter(text: str, place: int) -> str | None:
    """Return the escape of a lone surrogate that stands right before a place, if any."""
    whole = r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})"
    halves = (found for found in re.finditer(whole, text) if found[1])
    return next((found[1] for found in halves if place - 13 <= found.start() <= place), None)


def _excerpt(data: bytes, place: int) -> str:
    """Return the text around a place, with no secret."""
    start = max(place - 100_000, 0)  # the name of a long token stands far before its end
    letters = data[start : place + 20].decode("latin-1")  # one for each byte, so places stay
    near = with_secret_fields_starred(letters)[max(place - start - 20, 0) :]
    return near.encode("latin-1").decode(errors="ignore").strip()


def _explained(error: Exception, text: str) -> JsonError:
    found = re.fullmatch(r"(?s)(?:JSON is malformed: )?(.*?)(?: \(byte (\d+)\))?", str(error))
    assert found
    data = text.encode(errors="replace")
    at = int(found[2] or len(data))
    near = _excerpt(data, at)
    message = f"this is not valid JSON: {found[1].lower()}, at {shorten(near)}"
    if re.search("NaN|Infinity", near):
        message += "\nJSON has no NaN or Infinity: write null there"
    if long := "out of range" in found[1] and re.search(r"\d{4000}", text):
        at = len(text[: long.start()].encode(errors="replace"))
        message = (
            "a number has more than the limit of 4,300 digits\nput it in quotes, to read it as text"
        )
    elif half := _half_a_letter(text, len(data[:at].decode(errors="ignore"))):
        message = f"{half} is half of a surrogate pair\nremove it, or add the other half"
    explained = JsonError(message)
    explained.line = data.count(b"\n", 0, at) + 1
    explained.has_more = "trailing characters" in found[1]
    return explained


def _check_finite(value: Any, name: Any = "the item") -> None:
    if isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise Refused(
                f"{name} is {value}, which JSON cannot hold\nturn it into None or text first"
            )
    elif isinstance(value, Mapping) or dataclasses.is_dataclass(value):
        fields = value if isinstance(value, Mapping) else dataclasses.asdict(value)  # type: ignore[arg-type]
        for key, inner in fields.items():
            _check_finite(inner, key)
    elif isinstance(value, msgspec.Struct):
        _check_finite(msgspec.structs.asdict(value))
    elif isinstance(value, list | tuple | set | frozenset):
        for inner in value:
            _check_finite(inner, name)


def _may_hold_nan(items: list[Any], data: bytes) -> bool:
    """Walking every value is slow. MessagePack shows a NaN's bits, and is quick to make."""
    try:
        return data.rfind(b"null") >= 0 and bool(
            _NOT_FINITE.search(msgspec.msgpack.encode(items, enc_hook=float))
        )
    except (TypeError, ValueError, OverflowError):
        return True


def encode_lines(items: list[Any]) -> bytes:
    """Return one line of JSON for each item."""
    try:
        data = _ENCODER.encode_lines(items)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        if "non-finite" in str(error):
            _check_finite(items)
        raise Refused(str(error)) from None
    if _may_hold_nan(items, data):
        _check_finite(items)
    return data


def encode(value: Any) -> str:
    """Return a value as JSON text."""
    return encode_lines([value])[:-1].decode()
