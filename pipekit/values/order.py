"""Ordering numbers, times and ids that may be stored as text."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from pipekit.core.errors import DataError, show
from pipekit.core.scalars import as_decimal
from pipekit.values.numerals import NUMERAL

_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
_UNORDERED = re.compile(
    r"[\s/.,]"
    rf"|(?:^|[-_]|^\d\d?|^\d{{4}})(?:{_MONTH})(?:$|[-_]|\d{{2,4}}$)"  # a month's name
    r"|^[qhw]?\d\d?(?:[-_]\d\d?)?[-_](?:19|20)\d\d(?!\d)|^\d\d?-\w{1,9}-\d{2,4}$"  # the year last
    r"|^[0-9a-f]{8}-[0-9a-f]{4}-[1-5][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$",  # a UUID
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+")
_YEAR_LAST = re.compile(r"(?:[0-3]\d[01]\d|[01]\d[0-3]\d)(?:19|20)\d\d")
_FILE_NAME = re.compile(r"[^\W_]\.[a-z][a-z0-9]{0,6}$", re.IGNORECASE)
_ISO_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d"
    r"(?:([-_/.]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])|-(?:0[1-9]|1[0-2])(?!\d))"
)
_OTHER_DATE = re.compile(r"(?<!\d)\d\d\D?\d\d\D?(?:19|20)\d\d(?!\d)")
TIMED_ID = re.compile(
    r"(?i)(?<![^\W_])(?:0[0-9a-z]{25}|[0-9a-f]{24}|[0-9a-f]{8}-[0-9a-f]{4}-[67][0-9a-f-]{21})$"
)
"""A ULID, an ObjectId, or a UUID that starts with its time."""
AGAIN = "all records then come again, so upsert, or empty the sink and give a new name="
_DERIVE = f"within the source of incremental, derive a number or a date, and follow that; {AGAIN}"


def meaning(value: Any) -> Any:
    """Return the number or the time that a value stands for, or else the value itself."""
    if isinstance(value, str):
        if NUMERAL.fullmatch(value):
            return Decimal(value)
        with suppress(ValueError):
            return datetime.fromisoformat(value.strip())
    elif isinstance(value, datetime):
        offset = value.utcoffset()  # two times of one zone would be compared by the clock
        return value if offset is None else value.replace(tzinfo=timezone(offset), fold=0)
    elif isinstance(value, date):
        return datetime.combine(value, time())
    return as_decimal(value) if isinstance(value, float) else value


def rank_of(value: Any) -> Any:
    """Return a value's sort key. Text may be a number, an ISO time, an id or a dated file."""
    rank = meaning(value)
    if isinstance(rank, str | UUID) and _UNORDERED.search(str(rank)) and not _is_dated_file(rank):
        raise DataError(
            f"{show(value)} has no sure order as text\n"
            f"convert it within the source of incremental, or follow a field that grows; {AGAIN}"
        )
    return rank


@lru_cache(maxsize=16)  # every record of a file asks about its name
def _is_dated_file(value: str | UUID) -> bool:
    return bool(_FILE_NAME.search(str(value)) and _ISO_DATE.search(str(value)))


@lru_cache(maxsize=16)
def _differ_by_date(first: str, second: str) -> bool:
    """Tell whether two names first differ in an ISO date, or else only in digits after one."""
    end = 0
    for ours, theirs in zip(_ISO_DATE.finditer(first), _ISO_DATE.finditer(second), strict=False):
        if first[: ours.start()] != second[: theirs.start()]:
            return False
        if ours[0] != theirs[0]:
            return _form_of(ours[0]) == _form_of(theirs[0])
        end = ours.end()
    if not end or _OTHER_DATE.search(first, end):
        return first == second
    return _form_of(first) == _form_of(second)


def _form_of(text: str) -> str:
    return re.sub(r"\d", "0", text)


def check_same_form(first: str, second: str) -> None:
    """Refuse two ids that look random, or whose numbers differ in width: text puts 10 before 9."""
    if "." in first or "." in second:  # of all that `rank_of` accepts, only files have one
        if not _differ_by_date(first, second):
            raise unordered(first, second, "differ by more than an ISO date")
        return
    is_same = len(first) == len(second)
    if is_same and _DIGITS.split(first) == _DIGITS.split(second):
        is_same = first.isalnum() or _form_of(first) == _form_of(second)
    elif is_same and _look_random(first, second):
        raise unordered(first, second, "look random")
    if not is_same:
        raise unordered(first, second, "differ in width")


def _look_random(first: str, second: str) -> bool:
    """A counter keeps to one case, and differs only near its end unless zeros pad it."""
    if TIMED_ID.search(first) and TIMED_ID.search(second):
        return False
    shared = first[: next(place for place, one in enumerate(first) if one != second[place])]
    ends = first[len(shared) :] + second[len(shared) :]
    is_padded = re.search(r"(?<![^\W_])0[^\W_]*$", shared)
    is_mixed = ends not in (ends.lower(), ends.upper())
    starts_with_a_count = all(one[len(shared) :][:4].isdigit() for one in (first, second))
    return not starts_with_a_count and (is_mixed or (len(ends) > 10 and not is_padded))


def check_not_versions(first: str, second: str) -> None:
    """Refuse 1.9 beside 1.10. Decimals have a fixed number of places, or no zero at the end."""
    if len(first) == len(second) or "." not in first:
        return
    short, long = sorted((first, second), key=len)
    (whole, _, few), (other, _, many) = short.partition("."), long.partition(".")
    is_pair = whole == other and (few + many).isdigit() and 0 < len(few) < len(many)
    if is_pair and many.endswith("0") and int(few) < int(many) and Decimal(short) > Decimal(long):
        raise unordered(first, second, "may be versions")


def year_last(value: Any) -> bool:
    """Return whether a numeral could be a date such as 31012024."""
    return isinstance(value, str) and bool(_YEAR_LAST.fullmatch(value))


def unordered(first: str, second: str, reason: str) -> DataError:
    return DataError(
        f"{show(first)} and {show(second)} {reason}, and so have no sure order\n{_DERIVE}"
    )


def spelled_like(rank: Any, model: Any) -> Any:
    """Return a rank in the form that the source uses."""
    if rank == meaning(model):
        return model
    if not isinstance(rank, datetime):
        return type(model)(rank)
    if not isinstance(model, str):
        return rank if isinstance(model, datetime) else rank.date()
    if len(model) <= 10:
        return rank.date().isoformat()
    text = rank.isoformat(model[10])
    if "." in model:  # where times are compared as text, "30.5Z" would come before "30Z"
        text = (rank - timedelta(seconds=1)).isoformat(model[10], "seconds")
    return text.replace("+00:00", "Z") if model.endswith("Z") else text
