"""Reading dates and times from text.

A date such as `03/04/2024` has two readings. It is converted only if a `format` or the other cells
of its column say which number is the day.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pipekit.core.errors import DataError
from pipekit.values.conversion_errors import ConversionError, conversion_text, unreadable
from pipekit.values.fields import Texts, listed
from pipekit.values.numbers import NUMERAL
from pipekit.values.spellings import (
    DAY_FIRST,
    MONTH_FIRST,
    Question,
    Reading,
    is_missing,
    note_reading,
    spelling_of,
)
from pipekit.values.times import check_directives, in_zone, zone_named

EPOCHS = {"epoch": 1_000_000, "epoch_ms": 1_000}
"""The microseconds in the unit of each format that counts from 1970."""
_COUNT_FORMATS = (*EPOCHS, "excel")
_LIKELY_COUNT = r"""(?x)
      (?P<excel>    \d{5}    (\.\d+)? )
    | (?P<epoch>    \d{9,10} (\.\d+)? )
    | (?P<epoch_ms> \d{12,13} )
"""
"""A number that may be a date. Each group has the name of the format that would read it."""
_LONGEST_DATE = 100

_EXCEL_EPOCH = datetime(1899, 12, 30)
_FIRST_EXCEL_DAY = 61
"""1 March 1900. Excel has a 29 February 1900, so programs differ about earlier days."""
_END_OF_EXCEL_DAYS = 2_958_465.99999
_SECONDS_IN_A_DAY = 86_400

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
).split()
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_MONTHS |= {name[:3]: number for name, number in _MONTHS.items()}
_MONTHS["sept"] = 9

# The patterns that are left as text are compiled at first use, as most runs read no such date.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>[a-z]{3,9})"
_YEAR = r"(?P<year>\d{4})"
_GAP = r"[-/., ]+"
_CLOCK = r"(?P<hour>\d\d?)(?P<after_hour>:\d\d[\d:.,]*) *(?P<am_pm>[ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK} *(?P<zone>z|utc|gmt|[+-][\d:]+)?)?"
_DATE_FORMS = (
    rf"{_YEAR}[-/. ](?P<month>\d\d?|[a-z]{{3,9}})[-/. ]{_DAY}",  # 2024/1/31
    rf"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}",  # 31st jan 2024
    rf"{_MONTH}{_GAP}(?:{_DAY}{_GAP})?{_YEAR}",  # january 31, 2024
)
_FORMS = [f"(?a){_WEEKDAY}{form}{_TIME}" for form in _DATE_FORMS]
_NUMBERS_ONLY = r"""(?aix)
    (?: [a-z]{3,9} ,? [ ]+ )?    # a weekday
    (\d\d?) ([-/.]) [ ]?         # the day or the month, and the separator
    (\d\d?) \2 [ ]?              # the other of the two
    (\d{4}) (?!\d)               # the year
    (.*)                         # the time
"""
_RECENT_SHORT_YEAR = re.compile(r"^(\d\d?/\d\d?/)([0-2]\d)(?= |$)", re.ASCII)
_SHORT_CLOCK = r"[Tt ]\d\d?(?::?\d\d)?[.,]"
"""Python would read the 30 of 09.30 as a fraction of a second."""
_DOTTED_CLOCK = r"\d{4}-\d\d-\d\d(?P<gap>[T ])\d\d?\.\d\d(?P<seconds>\.\d\d)?"
_YEAR_LAST = r"""(?x)
    (?P<first> \d\d? ) (?P<gap> [-/.] )
    (?P<second> \d\d? | [A-Za-z]{3} ) (?P=gap)
    (?P<year> \d{4} | \d\d )
    (?P<clock> [ ] \d\d? : \d\d (?P<seconds> :\d\d )? )?
    (?P<am_pm> [ ] [AP]M )?
"""


# Dates that have one reading


def _read_by_forms(text: str) -> datetime:
    """Read a date that has one of the `_FORMS`, or else raise `ValueError`."""
    for form in _FORMS:
        parts = re.fullmatch(form, text.lower())
        if parts:
            break
    else:
        raise ValueError(text)
    after_hour = parts["after_hour"] or ":00"
    if re.match(r":\d\d[.,]", after_hour):  # Python would read a fraction of a second
        raise ValueError(text)

    month = _MONTHS.get(parts["month"]) or int(parts["month"])
    day = date(int(parts["year"]), month, int(parts["day"] or 1))
    hour = int(parts["hour"] or 0)
    if parts["am_pm"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour %= 12
        if parts["am_pm"] == "pm":
            hour += 12
    zone = parts["zone"] or ""
    if zone.isalpha():
        zone = "Z"
    return datetime.combine(day, time.fromisoformat(f"{hour:02}{after_hour}{zone}"))


def simple_moment(value: Any) -> datetime | None:
    """Read an ISO date, or a local time in whole seconds. Most are, so this comes first."""
    # Every third character from the fifth on is a separator in such a text.
    if isinstance(value, str) and value[4::3] in ("--", "--T::", "-- ::") and len(value) < 20:
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            pass
    return None


def _read_plain(text: str) -> datetime | None:
    """Read a date that has its year first, or its month by name. Return None for any other."""
    # Python would also read a long id, such as 2024013112345, as a date and a time.
    is_iso = (text[4:5] == "-" and text[10:11] in "Tt ") or text[8:9] in "T"
    if is_iso and ("." in text or "," in text):
        is_iso = not re.search(_SHORT_CLOCK, text)
    if is_iso:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    with suppress(ValueError):
        return _read_by_forms(" ".join(text.split()))
    return None


# Dates that their column must decide


def read_date(cell: str, missing: tuple[str, ...] = ()) -> Reading:
    """Return the date that a cell is with the day first and with the month first, or plainly."""
    text = cell.strip()
    if len(text) > _LONGEST_DATE or text in missing:
        return Reading({})
    starts_with_year = text[4:5] == "-" and text[:4].isdigit()
    numbers = None if starts_with_year else re.fullmatch(_NUMBERS_ONLY, text)
    if not numbers:
        moment = _read_plain(text)
        if not moment:
            return Reading({})
        return Reading({"plain": moment}, is_plain=True)

    first, _, second, year, clock = numbers.groups()
    moments = {}
    for way, month, day in ((DAY_FIRST, second, first), (MONTH_FIRST, first, second)):
        if int(month) <= 12:
            moment = _read_plain(f"{year}-{month:0>2}-{day:0>2}{clock}")
            if moment:
                moments[way] = moment
    return Reading(moments)


def _read_in_column(cell: str, missing: tuple[str, ...] = ()) -> Reading:
    """Read a cell as `read_date` does, but take a year from 00 to 29 to be of this century."""
    text = cell.strip()
    if text in missing:
        return Reading({})
    return read_date(_RECENT_SHORT_YEAR.sub(r"\g<1>20\2", text))


def _with_short_year(value: str) -> datetime | None:
    """Read `3/27/18` if its column has the month first. `27/3/18` may also start with its year."""
    reading = _read_in_column(value)
    spelling = spelling_of(value, "date", reading)
    if spelling.read_more:
        spelling.read_more(spelling)
    if spelling.ways != (MONTH_FIRST,):
        return None
    note_reading(value, "2000 to 2029 for the years 00 to 29")
    return reading.values.get(MONTH_FIRST)


def _by_column(value: str, name: str) -> datetime:
    """Read a date in the way that its column is spelled."""
    text = value.strip()
    if _RECENT_SHORT_YEAR.match(text):
        moment = _with_short_year(value)
        if moment:
            return moment
    reading = read_date(text)
    spelling = spelling_of(value, "date", reading)
    moment = reading.values.get("plain") or spelling.choose(reading)
    if moment:
        return moment  # type: ignore[no-any-return]
    if len(spelling.ways) == 1 and reading.values:
        raise spelling.contradicted_by(value)
    raise _needs_format(value, name)


def _needs_format(value: str, name: str) -> ConversionError:
    """Make the error for a date that needs `format`, and suggest one where that can be done."""
    text = value.strip()
    parts = re.fullmatch(_YEAR_LAST, text)
    if parts is None:
        how = conversion_text(name, format=_format_for_dotted_clock(text))
        return ConversionError(value, "is not a date", ("to give its form", how))

    gap = parts["gap"]
    has_month_name = parts["second"].isalpha()
    month = "%b" if has_month_name else "%m"
    end = _format_from_year_on(parts)
    day_first = "if the day is first", conversion_text(name, format=f"%d{gap}{month}{gap}{end}")
    month_first = "if the month is first", conversion_text(name, format=f"%m{gap}%d{gap}{end}")
    problem = "does not say by itself which number is the day, the month and the year"
    if has_month_name or int(parts["first"]) > 12:
        return ConversionError(text, problem, day_first)
    if int(parts["second"]) > 12:
        return ConversionError(text, problem, month_first)
    return ConversionError(text, problem, day_first, month_first)


def _format_for_dotted_clock(text: str) -> str:
    """Return the format of a text such as `2024-01-31 09.30`, or dots for the user to fill in."""
    parts = re.fullmatch(_DOTTED_CLOCK, text)
    if not parts:
        return "..."
    seconds = ".%S" if parts["seconds"] else ""
    return f"%Y-%m-%d{parts['gap']}%H.%M{seconds}"


def _format_from_year_on(parts: re.Match[str]) -> str:
    """Return the format for the year and the time in a match of `_YEAR_LAST`."""
    year = "%Y" if len(parts["year"]) == 4 else "%y"
    if not parts["clock"]:
        return year
    seconds = ":%S" if parts["seconds"] else ""
    if parts["am_pm"]:
        return f"{year} %I:%M{seconds} %p"
    return f"{year} %H:%M{seconds}"


# Dates with a given format


@lru_cache(maxsize=2**13)
def _by_format(text: str, format: str) -> datetime | None:
    """Read a date with `strptime`, or return None if it does not fit.

    For %Z, Python reads the name of a zone and then leaves it off. Only UTC's has one meaning.
    """
    try:
        moment = datetime.strptime(text, format)
    except ValueError:
        return None
    if moment.tzinfo or "%Z" not in format.replace("%%", ""):
        return moment
    if re.search("(?i)utc|gmt", text):
        return moment.replace(tzinfo=UTC)
    return None


def _from_excel(value: Any) -> datetime:
    """Read a spreadsheet's count of days."""
    days = float(str(value))
    if not _FIRST_EXCEL_DAY <= days < _END_OF_EXCEL_DAYS:
        raise ConversionError(value, "is outside a spreadsheet's dates, 61 to 2958465")
    return _EXCEL_EPOCH + timedelta(seconds=round(days * _SECONDS_IN_A_DAY))


def _from_count(value: Any, name: str, format: Any, missing: Texts) -> datetime:
    """Read a number in one of the `_COUNT_FORMATS`."""
    may_be_number = isinstance(value, int | float | Decimal | str) and not isinstance(value, bool)
    if not (may_be_number and NUMERAL.fullmatch(str(value))):
        raise unreadable(value, "a number", name, missing, format=format)
    if format == "excel":
        return _from_excel(value)
    try:
        microseconds = Decimal(str(value)) * EPOCHS[format]
        if abs(microseconds) < 10**18:  # rounding a huge number would take long
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=round(microseconds))
    except ArithmeticError:
        pass
    how = conversion_text(name, format="epoch_ms") if format == "epoch" else ""
    raise ConversionError(value, "is too far from 1970", ("for milliseconds", how))


# The conversions


def _moment_of(value: Any, name: str, format: str | None, missing: Texts) -> datetime:
    """Read any value that is not missing, for the conversion `name`."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    if format in _COUNT_FORMATS:
        return _from_count(value, name, format, missing)
    if not format and str(value)[4:5] != "-":
        count = re.fullmatch(_LIKELY_COUNT, str(value).strip())
        if count:
            case = "if it is a spreadsheet's date" if count["excel"] else "if it counts from 1970"
            how = conversion_text(name, format=count.lastgroup)
            raise ConversionError(value, "is not a date", (case, how))
    if not isinstance(value, str) or len(value) > _LONGEST_DATE:
        raise unreadable(value, "a date", name, missing)

    text = value.strip()
    moment = None
    if format:
        moment = _by_format(text, format)
    elif text[4:5] == "-":
        moment = _read_plain(text)
    if moment:
        return moment
    if not re.search(r"\d", text):
        raise unreadable(value, "a date", name, missing, format=format)
    if format:
        raise ConversionError(value, f"is not a date of the form {format}")
    return _by_column(value, name)


def check_format(*, format: Any = None, zone: Any = None, **others: Any) -> None:
    """Refuse an unknown zone, and a format that would give wrong dates."""
    has_directives = isinstance(format, str) and format not in ("", *_COUNT_FORMATS)
    try:
        if isinstance(zone, str):
            zone_named(zone)
        if has_directives:
            check_directives(format, needs_one=True)
    except DataError as error:
        raise ValueError(str(error)) from None
    if has_directives and not re.search("%[YyGcx]", format.replace("%%", "")):
        raise ValueError(
            "the format has no year, so each date would be in 1900\n"
            'put the year in the text first, as in derive(day=f"2024 {day}"), and %Y in the format'
        )


def date_question(*, format: Any = None, missing: Texts = None, **others: Any) -> Question | None:
    """Return what a conversion to dates asks of its column, or None if it has a format."""
    if format:
        return None
    return Question("date", _read_in_column, (tuple(listed(missing)),))


def to_date(
    value: Any, *, format: str | None = None, zone: str | None = None, missing: Texts = None
) -> date | None:
    """Read a date that has one reading in its column, or else has the given `format`.

    The time of day is left off. If it has an offset, it is first converted to `zone`. A month with
    no day, such as "November 2017", gives its first day.

    >>> to_date()("31 Jan 2024"), to_date(format="%d/%m/%Y")("03/04/2024")
    (datetime.date(2024, 1, 31), datetime.date(2024, 4, 3))
    """
    if not (format or missing):
        moment = simple_moment(value)
        if moment:
            return moment.date()
    if is_missing(value, missing):
        return None
    moment = _moment_of(value, "to_date", format, missing)
    if zone and moment.tzinfo:
        moment = in_zone(moment, zone)
    return moment.date()


def to_datetime(
    value: Any, *, format: str | None = None, zone: str | None = None, missing: Texts = None
) -> datetime | None:
    """Read a date with its time, and with its offset if it has one.

    `format` may be "epoch", "epoch_ms" or "excel". `zone` places a time that has no offset, and
    converts one that has. A local time that does not exist, or exists twice, is a failure.

    >>> to_datetime(zone="Europe/Oslo")("2024-01-31T09:30:00Z").isoformat()
    '2024-01-31T10:30:00+01:00'
    """
    if not (format or zone or missing):
        moment = simple_moment(value)
        if moment:
            return moment
    if is_missing(value, missing):
        return None
    moment = _moment_of(value, "to_datetime", format, missing)
    return in_zone(moment, zone) if zone else moment
