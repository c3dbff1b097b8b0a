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
_CHUNK = re.compile(rf'(?:[^"]{{1,1024}}+|{_STRING.pattern}){{1,1024}}+', re.DOTALL)
"""Some JSON text that does not end within a string."""
_WITHOUT_SPACE = str.maketrans("", "", " \t\r\n")
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
"""The start of a NaN or an infinity in MessagePack: a float whose exponent is all ones."""
_ESCAPES = r"""(?ix)
    \\\\                        # a backslash, which starts no further escape
  | \\ud[89ab].. \\ud[c-f]..    # a surrogate pair
  | (\\ud[89a-f][0-9a-f]{2})    # half of one
"""
_DECODER_MESSAGE = r"(?s)(?:JSON is malformed: )?(?P<cause>.*?)(?: \(byte (?P<byte>\d+)\))?"
_SURROGATE_REACH = 13
"""How far behind a lone surrogate the decoder may be when it fails."""
_EXCERPT_RADIUS = 20
_LONGEST_TOKEN = 100_000


def _encodable(value: Any) -> Any:
    """Turn a value of a type that msgspec does not know into one that it does."""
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
_ENCODER = msgspec.json.Encoder(enc_hook=_encodable, decimal_format="number")


class JsonError(DataError):
    """Text that is not JSON. `line` counts within that text."""

    line = 1
    has_more = False
    """It starts with a whole value, and goes on."""


def decode_json(text: str) -> Any:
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
    count = 1
    place = 0
    while count <= MAX_VALUES:
        chunk = _CHUNK.match(text, place)
        if not chunk:
            break
        bare = _STRING.sub("0", chunk[0]).translate(_WITHOUT_SPACE)
        count += _commas_and_brackets(bare) - bare.count("[]") - bare.count("{}")
        place = chunk.end()
    return count > MAX_VALUES


def _commas_and_brackets(text: str) -> int:
    """Count the marks that a value can follow."""
    return text.count(",") + text.count("[") + text.count("{")


def _depth(value: Any) -> int:
    """Return how deep lists and dicts are nested in a value."""
    depth = 0
    level = [value]
    while containers := [member for member in level if type(member) in (dict, list)]:
        depth += 1
        level = []
        for container in containers:
            level += container.values() if type(container) is dict else container
    return depth


def _lone_surrogate_before(text: str, place: int) -> str | None:
    """Return the escape of a lone surrogate that stands right before a place, if any."""
    for escape in re.finditer(_ESCAPES, text):
        if escape[1] and place - _SURROGATE_REACH <= escape.start() <= place:
            return escape[1]
    return None


def _excerpt(data: bytes, place: int) -> str:
    """Return the text around a place, with no secret."""
    start = max(place - _LONGEST_TOKEN, 0)  # the name of a long token stands far before its end
    # Latin-1 has one letter for each byte, so the places stay as they are.
    letters = data[start : place + _EXCERPT_RADIUS].decode("latin-1")
    starred = with_secret_fields_starred(letters)
    near = starred[max(place - start - _EXCERPT_RADIUS, 0) :]
    return near.encode("latin-1").decode(errors="ignore").strip()


def _explained(error: Exception, text: str) -> JsonError:
    """Turn the decoder's error into one with a line, an excerpt and a hint."""
    parts = re.fullmatch(_DECODER_MESSAGE, str(error))
    assert parts
    cause = parts["cause"]
    data = text.encode(errors="replace")
    byte = int(parts["byte"] or len(data))
    long_number = re.search(r"\d{4000}", text) if "out of range" in cause else None
    place = len(data[:byte].decode(errors="ignore"))

    if long_number:
        byte = len(text[: long_number.start()].encode(errors="replace"))
        message = (
            "a number has more than the limit of 4,300 digits\nput it in quotes, to read it as text"
        )
    elif half := _lone_surrogate_before(text, place):
        message = f"{half} is half of a surrogate pair\nremove it, or add the other half"
    else:
        near = _excerpt(data, byte)
        message = f"this is not valid JSON: {cause.lower()}, at {shorten(near)}"
        if re.search("NaN|Infinity", near):
            message += "\nJSON has no NaN or Infinity: write null there"

    explained = JsonError(message)
    explained.line = data.count(b"\n", 0, byte) + 1
    explained.has_more = "trailing characters" in cause
    return explained


def _check_finite(value: Any, name: Any = "the item") -> None:
    """Refuse a NaN or an infinity anywhere in a value, which stands under `name`."""
    if isinstance(value, float | Decimal):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        if not is_finite:
            raise Refused(
                f"{name} is {value}, which JSON cannot hold\nturn it into None or text first"
            )
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            _check_finite(inner, key)
    elif dataclasses.is_dataclass(value):
        _check_finite(dataclasses.asdict(value))  # type: ignore[arg-type]
    elif isinstance(value, msgspec.Struct):
        _check_finite(msgspec.structs.asdict(value))
    elif isinstance(value, list | tuple | set | frozenset):
        for inner in value:
            _check_finite(inner, name)


def _may_hold_nan(items: list[Any], data: bytes) -> bool:
    """Tell whether a null in the JSON of some items may stand for a NaN or an infinity.

    Walking every value is slow. MessagePack shows a NaN's bits, and is quick to make.
    """
    if data.rfind(b"null") < 0:
        return False
    try:
        packed = msgspec.msgpack.encode(items, enc_hook=float)
    except (TypeError, ValueError, OverflowError):
        return True
    return bool(_NOT_FINITE.search(packed))


def encode_json_lines(items: list[Any]) -> bytes:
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


def encode_json(value: Any) -> str:
    """Return a value as JSON text."""
    return encode_json_lines([value])[:-1].decode()
