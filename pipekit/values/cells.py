"""Writing values as the text of cells, and the tests on values that sinks have in common."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal, DefaultContext
from typing import Any

import msgspec

from pipekit.core.errors import Refused, show
from pipekit.values.json_text import encode_json


def cell_text(value: Any) -> str:
    """Return a value as the text of a cell."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal) and value.is_finite() and -100 < value.adjusted() < 0:
        return f"{value:f}"  # `str` would write a small one with an exponent
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        return encode_json(value)
    return as_text(value)


def cell_texts(values: Sequence[Any], types: frozenset[type]) -> list[str]:
    """Return the text of each value. Most dates and Decimals are just as `str` gives them."""
    if types <= {date, Decimal}:
        texts = list(map(str, values))
        if "E" not in "".join(texts):
            return texts
    return list(map(cell_text, values))


def number_texts(numbers: Sequence[int | float | None]) -> list[str]:
    """Return the `repr` of each number, and an empty text for None.

    One call of msgspec is much quicker than a call for each. It differs from `repr` only where
    either would write an exponent, and in that it writes NaN as null.
    """
    text = msgspec.json.encode(numbers).decode()
    nulls = text.count("null") if "n" in text else 0
    has_nan = nulls and nulls != numbers.count(None)
    if has_nan or "e" in text or "0.0000" in text:
        return list(map(cell_text, numbers))
    if nulls:
        text = text.replace("null", "")
    return text[1:-1].split(",")


def need_records(items: list[Any]) -> None:
    """Raise `Refused` for the first item of a batch that is no record."""
    if set(map(type, items)) == {dict}:
        return
    for item in items:
        if not isinstance(item, Mapping):
            raise Refused(
                f"the item is {show(item)}, not a record with fields\n"
                "make a dict of it first, or use write_lines or write_jsonl"
            )


def has_nanoseconds(value: Any) -> bool:
    """Tell whether a time or a duration of pandas is finer than Python's."""
    return bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))


def is_nat(kind: type) -> bool:
    """Tell whether it is the type of pandas' blank time, which passes for a datetime."""
    return kind.__name__ == "NaTType"


def is_quotient(number: Decimal) -> bool:
    """Tell whether a fraction fills Decimal's precision, and so has been rounded already."""
    is_full = len(number.as_tuple().digits) == DefaultContext.prec
    return is_full and -300 < number.adjusted() < 15


def as_text(value: Any) -> str:
    """Return what `str` does, but spell a difference of dates as the sinks do."""
    if not isinstance(value, timedelta):
        return str(value)
    return msgspec.to_builtins(timedelta() + value)  # type: ignore[no-any-return]
