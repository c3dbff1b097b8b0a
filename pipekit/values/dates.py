"""Conversions to dates and times. The column, and no guess, says which number is the day."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pipekit.core.errors import DataError
from pipekit.values.conversion_errors import ConversionError, spelled, unreadable
from pipekit.values.fields import Texts, listed
from pipekit.values.numerals import NUMERAL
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
_COUNTS = (*EPOCHS, "excel")
_HINTED_COUNTS = r"(?P<excel>\d{5}(\.\d+)?)|(?P<epoch>\d{9,10}(\.\d+)?)|(?P<epoch_ms>\d{12,13})"
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_NAMES.split(), 1) for length in (3, 9)
} | {"sept": 9}

_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4})"
_MONTH, _GAP = r"(?P<month>[a-z]{3,9})", r"[-/., ]+"
_CLOCK = r"(?P<hour>\d\d?)(?P<clock>:\d\d[\d:.,]*) *(?P<half>[ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK} *(?P<zone>z|utc|gmt|[+-][\d:]+)?)?"
# These are compiled at first use, as most runs read no such date.
_FORMS = [
    rf"(?a)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?{form}{_TIME}"
    for form in (
        rf"{_YEAR}[-/. ](?P<month>\d\d?|[a-z]{{3,9}})[-/. ]{_DAY}",
        rf"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}",
        rf"{_MONTH}{_GAP}(?:{_DAY}{_GAP})?{_YEAR}",
    )
]
_NUMBERS_ONLY = r"(?ai)(?:[a-z]{3,9},? +)?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(?!\d)(.*)"
_RECENT_SHORT_YEAR = re.compile(r"^(\d\d?/\d\d?/)([0-2]\d)(?= |$)", re.ASCII)
_SHORT_CLOCK = r"[Tt ]\d\d?(?::?\d\d)?[.,]"
"""Python would read the 30 of 09.30 as a fraction of a second."""
_YEAR_LAST = re.compile(
    r"(\d\d?)([-/.])(\d\d?|[A-Za-z]{3})\2(\d{4}|\d\d)( \d\d?:\d\d(:\d\d)?)?( [AP]M)?"
)


def _from_words(text: str) -> datetime:
    found = next(filter(None, (re.fullmatch(form, text.lower()) for form in _FORMS)), None)
    if found is None or re.match(r":\d\d[.,]", found["clock"] or ""):
        raise ValueError(text)
    month = _MONTHS.get(found["month"]) or int(found["month"])
    day = date(int(found["year"]), month, int(found["day"] or 1))
    hour = int(found["hour"] or 0)
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (found["half"] == "pm")
    zone = "Z" if (found["zone"] or "").isalpha() else found["zone"] or ""
    return datetime.combine(day, time.fromisoformat(f"{hour:02}{found['clock'] or ':00'}{zone}"))


def _format_error(value: str, name: str) -> ConversionError:
    """Make the error for a date that needs `format`. If its year is last, suggest one."""
    text = value.strip()
    found = _YEAR_LAST.fullmatch(text)
    if found is None:
        dotted = re.fullmatch(r"\d{4}-\d\d-\d\d([T ])\d\d?\.\d\d(\.\d\d)?", text)
        form = f"%Y-%m-%d{dotted[1]}%H.%M{'.%S' if dotted[2] else ''}" if dotted else "..."
        how = spelled(name, format=form)
        return ConversionError(value, "is not a date", ("to give its form", how))
    first, gap, second, year, clock, seconds, half = found.groups()
    end = gap + ("%Y" if len(year) == 4 else "%y")
    if clock:
        hours, suffix = ("%I", " %p") if half else ("%H", "")
        end += f" {hours}:%M{':%S' if seconds else ''}{suffix}"
    day_first = spelled(name, format=f"%d{gap}{'%b' if second.isalpha() else '%m'}{end}")
    month_first = spelled(name, format=f"%m{gap}%d{end}")
    problem = "does not say by itself which number is the day, the month and the year"
    hints = [("if the day is first", day_first), ("if the month is first", month_first)]
    if second.isalpha() or int(first) > 12:
        return ConversionError(text, problem, hints[0])
    return ConversionError(text, problem, *hints[int(second) > 12 :])


def simple_moment(value: Any) -> datetime | None:
    """Read an ISO date, or a local time in whole seconds. Most are, so this comes first."""
    if isinstance(value, str) and value[4::3] in ("--", "--T::", "-- ::") and len(value) < 20:
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            pass
    return None


def _plain(text: str) -> datetime | None:
    """Read a date that has its year first, or its month by name."""
    # Python would also read a long id, such as 2024013112345, as a date and a time.
    is_iso = (text[4:5] == "-" and text[10:11] in "Tt ") or text[8:9] in "T"
    if is_iso and not (("." in text or "," in text) and re.search(_SHORT_CLOCK, text)):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    with suppress(ValueError):
        return _from_words(" ".join(text.split()))
    return None


def read_date(cell: str, missing: tuple[str, ...] = ()) -> Reading:
    """Return the date that a cell is with the day first and with the month first, or plainly."""
    text = cell.strip()
    if len(text) > 100 or text in missing:
        return Reading({})
    if (text[4:5] == "-" and text[:4].isdigit()) or not (
        found := re.fullmatch(_NUMBERS_ONLY, text)
    ):
        moment = _plain(text)
        return Reading({"plain": moment} if moment else {}, is_plain=bool(moment))
    first, _, second, year, rest = found.groups()
    orders = {DAY_FIRST: (second, first), MONTH_FIRST: (first, second)}
    moments = {
        way: _plain(f"{year}-{month:0>2}-{day:0>2}{rest}")
        for way, (month, day) in orders.items()
        if int(month) <= 12
    }
    return Reading({way: moment for way, moment in moments.items() if moment})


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


@lru_cache(maxsize=2**13)
def _by_format(text: str, format: str) -> datetime | None:
    """Python reads the name of a zone, and leaves it off. Only UTC's has one meaning."""
    try:
        moment = datetime.strptime(text, format)
    except ValueError:
        return None
    if moment.tzinfo or "%Z" not in format.replace("%%", ""):
        return moment
    return moment.replace(tzinfo=UTC) if re.search("(?i)utc|gmt", text) else None


def _from_serial(value: Any) -> datetime:
    """Read a spreadsheet's count of days. Excel has a 29 February 1900, so earlier days differ."""
    if not 61 <= (days := float(str(value))) < 2_958_465.99999:
        raise ConversionError(value, "is outside a spreadsheet's dates, 61 to 2958465")
    return datetime(1899, 12, 30) + timedelta(seconds=round(days * 86_400))


def _from_count(value: Any, name: str, format: Any, missing: Texts) -> datetime:
    if isinstance(value, bool) or not (
        isinstance(value, int | float | Decimal | str) and NUMERAL.fullmatch(str(value))
    ):
        raise unreadable(value, "a number", name, missing, format=format)
    if format == "excel":
        return _from_serial(value)
    try:
        if abs(microseconds := Decimal(str(value)) * EPOCHS[format]) < 10**18:
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=round(microseconds))
    except ArithmeticError:
        pass
    how = spelled(name, format="epoch_ms") if format == "epoch" else ""
    raise ConversionError(value, "is too far from 1970", ("for milliseconds", how))


def _read(value: Any, name: str, format: str | None, missing: Texts) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    if format in _COUNTS:
        return _from_count(value, name, format, missing)
    may_count = not format and str(value)[4:5] != "-"
    if may_count and (count := re.fullmatch(_HINTED_COUNTS, str(value).strip())):
        case = "if it is a spreadsheet's date" if count["excel"] else "if it counts from 1970"
        raise ConversionError(value, "is not a date", (case, spelled(name, format=count.lastgroup)))
    if not isinstance(value, str) or len(value) > 100:
        raise unreadable(value, "a date", name, missing)
    text = value.strip()
    if moment := _by_format(text, format) if format else text[4:5] == "-" and _plain(text):
        return moment
    if not re.search(r"\d", text):
        raise unreadable(value, "a date", name, missing, format=format)
    if format:
        raise ConversionError(value, f"is not a date of the form {format}")
    if _RECENT_SHORT_YEAR.match(text) and (moment := _with_short_year(value)):
        return moment
    reading = read_date(text)
    spelling = spelling_of(value, "date", reading)
    if moment := reading.values.get("plain") or spelling.choose(reading):
        return moment  # type: ignore[no-any-return]
    if len(spelling.ways) == 1 and reading.values:
        raise spelling.contradicted_by(value)
    raise _format_error(value, name)


def check_format(*, format: Any = None, zone: Any = None, **others: Any) -> None:
    try:
        if isinstance(zone, str):
            zone_named(zone)
        if isinstance(format, str) and format not in ("", *_COUNTS):
            check_directives(format, needs_one=True)
    except DataError as error:
        raise ValueError(str(error)) from None
    if (
        isinstance(format, str)
        and format not in ("", *_COUNTS)
        and not re.search("%[YyGcx]", format.replace("%%", ""))
    ):
        raise ValueError(
            "the format has no year, so each date would be in 1900\n"
            'put the year in the text first, as in derive(day=f"2024 {day}"), and %Y in the format'
        )


def date_question(*, format: Any = None, missing: Texts = None, **others: Any) -> Question | None:
    """Return the question that a conversion to dates asks of its column."""
    return None if format else Question("date", _read_in_column, (tuple(listed(missing)),))


def to_date(
    value: Any, *, format: str | None = None, zone: str | None = None, missing: Texts = None
) -> date | None:
    """Read a date that has one reading in its column, or else has the given `format`.

    A time of day is left off, once a time with an offset is converted to `zone`. A month with no
    day, such as "November 2017", is its first day.

    >>> to_date()("31 Jan 2024"), to_date(format="%d/%m/%Y")("03/04/2024")
    (datetime.date(2024, 1, 31), datetime.date(2024, 4, 3))
    """
    if not (format or missing) and (moment := simple_moment(value)):
        return moment.date()
    if is_missing(value, missing):
        return None
    moment = _read(value, "to_date", format, missing)
    return (in_zone(moment, zone) if zone and moment.tzinfo else moment).date()


def to_datetime(
    value: Any, *, format: str | None = None, zone: str | None = None, missing: Texts = None
) -> datetime | None:
    """Read a date with its time, and with its offset if it has one.

    `format` may be "epoch", "epoch_ms" or "excel". `zone` places a time that has no offset, and
    converts one that has. A local time that does not exist, or exists twice, is a failure.

    >>> to_datetime(zone="Europe/Oslo")("2024-01-31T09:30:00Z").isoformat()
    '2024-01-31T10:30:00+01:00'
    """
    if not (format or zone or missing) and (moment := simple_moment(value)):
        return moment
    if is_missing(value, missing):
        return None
    moment = _read(value, "to_datetime", format, missing)
    return in_zone(moment, zone) if zone else moment
