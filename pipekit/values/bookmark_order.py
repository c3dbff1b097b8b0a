"""The order of the values that a bookmark follows: numbers, times, ids and dated file names.

Any of them may be stored as text. A text whose order is in doubt is refused, as a wrong order would
make `incremental` skip records.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from pipekit.core.errors import DataError, show
from pipekit.core.scalars import as_decimal
from pipekit.values.numbers import NUMERAL

_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
_UNORDERED = re.compile(
    rf"""
      [\s/.,]
    | (?: ^ | [-_] | ^\d\d? | ^\d{{4}} ) (?:{_MONTH}) (?: $ | [-_] | \d{{2,4}}$ )  # a month's name
    | ^ [qhw]? \d\d? (?: [-_] \d\d? )? [-_] (?:19|20)\d\d (?!\d)                 # the year last
    | ^ \d\d? - \w{{1,9}} - \d{{2,4}} $                                          # as 31-okt-24
    | ^ [0-9a-f]{{8}} - [0-9a-f]{{4}} - [1-5][0-9a-f]{{3}}                       # a UUID
      - [89ab][0-9a-f]{{3}} - [0-9a-f]{{12}} $
    """,
    re.IGNORECASE | re.VERBOSE,
)
"""Matches a text that is unlikely to grow in the order of text."""
_DIGITS = re.compile(r"\d+")
_YEAR_LAST = re.compile(r"(?:[0-3]\d[01]\d|[01]\d[0-3]\d)(?:19|20)\d\d")
_FILE_NAME = re.compile(r"[^\W_]\.[a-z][a-z0-9]{0,6}$", re.IGNORECASE)
_ISO_DATE = re.compile(
    r"""
    (?<!\d) (?:19|20)\d\d
    (?: ([-_/.]?) (?:0[1-9]|1[0-2]) \1 (?:0[1-9]|[12]\d|3[01])    # a month and a day
      | - (?:0[1-9]|1[0-2]) (?!\d)                                # a month alone
    )
    """,
    re.VERBOSE,
)
_OTHER_DATE = re.compile(r"(?<!\d)\d\d\D?\d\d\D?(?:19|20)\d\d(?!\d)")
TIMED_ID = re.compile(
    r"""
    (?<![^\W_])
    (?: 0[0-9a-z]{25}                                   # a ULID
      | [0-9a-f]{24}                                    # an ObjectId
      | [0-9a-f]{8} - [0-9a-f]{4} - [67][0-9a-f-]{21}   # a UUID of version 6 or 7
    ) $
    """,
    re.IGNORECASE | re.VERBOSE,
)
"""A ULID, an ObjectId, or a UUID that starts with its time."""
_ZERO_PADDED = re.compile(r"(?<![^\W_])0[^\W_]*$")
"""A last word that starts with a zero."""
_ISO_DATE_LENGTH = 10
AGAIN = "all records then come again, so upsert, or empty the sink and give a new name="
"""The end of each hint that changes what a bookmark follows."""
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
        if offset is not None:
            return value.replace(tzinfo=timezone(offset), fold=0)
    elif isinstance(value, date):
        return datetime.combine(value, time())
    elif isinstance(value, float):
        return as_decimal(value)
    return value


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
    """Return a text with a zero for each digit."""
    return re.sub(r"\d", "0", text)


def check_same_form(first: str, second: str) -> None:
    """Refuse two ids that look random, or whose numbers differ in width: text puts 10 before 9."""
    if "." in first or "." in second:  # of all that `rank_of` accepts, only files have one
        if not _differ_by_date(first, second):
            raise unordered(first, second, "differ by more than an ISO date")
        return
    if len(first) != len(second):
        raise unordered(first, second, "differ in width")
    if _DIGITS.split(first) == _DIGITS.split(second):  # they differ only in their numbers
        if not first.isalnum() and _form_of(first) != _form_of(second):
            raise unordered(first, second, "differ in width")
    elif _look_random(first, second):
        raise unordered(first, second, "look random")


def _look_random(first: str, second: str) -> bool:
    """Tell whether two different ids of one length are unlikely to come from a counter.

    A counter keeps to one letter case, and differs only near its end unless zeros pad it.
    """
    if TIMED_ID.search(first) and TIMED_ID.search(second):
        return False
    start = next(place for place, letter in enumerate(first) if letter != second[place])
    first_end = first[start:]
    second_end = second[start:]
    if first_end[:4].isdigit() and second_end[:4].isdigit():  # each goes on with a count
        return False
    ends = first_end + second_end
    if ends not in (ends.lower(), ends.upper()):
        return True
    return len(first_end) > 5 and not _ZERO_PADDED.search(first[:start])


def check_not_versions(first: str, second: str) -> None:
    """Refuse 1.9 beside 1.10. Decimals have a fixed number of places, or no zero at the end."""
    if len(first) == len(second) or "." not in first:
        return
    short, long = sorted((first, second), key=len)
    short_major, _, short_minor = short.partition(".")
    long_major, _, long_minor = long.partition(".")
    if short_major != long_major or not short_minor or not long_minor.endswith("0"):
        return
    if not (short_minor + long_minor).isdigit():
        return
    is_earlier_version = int(short_minor) < int(long_minor)
    if is_earlier_version and Decimal(short) > Decimal(long):
        raise unordered(first, second, "may be versions")


def year_last(value: Any) -> bool:
    """Tell whether a numeral could be a date such as 31012024."""
    return isinstance(value, str) and bool(_YEAR_LAST.fullmatch(value))


def unordered(first: str, second: str, reason: str) -> DataError:
    """Make the error for two texts that have no sure order."""
    return DataError(
        f"{show(first)} and {show(second)} {reason}, and so have no sure order\n{_DERIVE}"
    )


def spelled_like(rank: Any, model: Any) -> Any:
    """Return a sort key in the form of `model`, which is a value of the source."""
    if rank == meaning(model):
        return model
    if not isinstance(rank, datetime):
        return type(model)(rank)
    if not isinstance(model, str):
        return rank if isinstance(model, datetime) else rank.date()
    if len(model) <= _ISO_DATE_LENGTH:
        return rank.date().isoformat()
    separator = model[_ISO_DATE_LENGTH]
    text = rank.isoformat(separator)
    if "." in model:  # where times are compared as text, "30.5Z" would come before "30Z"
        text = (rank - timedelta(seconds=1)).isoformat(separator, "seconds")
    if model.endswith("Z"):
        return text.replace("+00:00", "Z")
    return text
