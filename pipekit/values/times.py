"""Dates and times in expressions. Times with a zone are ordered and subtracted by their instant."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, listing, show, suggestion

UNITS = ("hour", "day", "week", "month", "quarter", "year")
"""The units that `start_of` takes."""
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
SPANS = ("days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks")
"""The arguments of `timedelta`, in its own order."""
ATTRIBUTES: dict[str, type] = {
    **dict.fromkeys(("year", "month", "day"), date),
    **dict.fromkeys(("hour", "minute", "second"), datetime),
    "days": timedelta,
}
"""The attributes that an expression may read, each with the type that has it."""


class Method(NamedTuple):
    """The type that has a method, and how many arguments that takes."""

    owner: type
    arguments: int


METHODS = {
    "date": Method(date, 0),
    "weekday": Method(date, 0),
    "strftime": Method(date, 1),
    "timestamp": Method(datetime, 0),
    "total_seconds": Method(timedelta, 0),
}


@lru_cache(maxsize=256)
def zone_named(name: Any) -> tzinfo:
    """Return the time zone with a name such as "Europe/Oslo", or else raise `DataError`."""
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (LookupError, ValueError, OSError, TypeError):
        near = suggestion(str(name), zoneinfo.available_timezones())
        hint = near or '\nwrite one such as "Europe/Oslo"'
        raise DataError(f"there is no time zone {show(name)}{hint}") from None


def check_directives(format: Any, *, needs_one: bool = False) -> None:
    """Refuse a format that has the minute for the month or the reverse, or is a spreadsheet's."""
    directives = "".join(re.findall(r"%[-_#]?(.)", str(format)))
    clock_count = len(re.findall("[HIkl]", directives))
    if not clock_count and "S" in directives:  # minutes and seconds, with no hour
        clock_count = 1
    if directives.count("M") > clock_count and re.search("[Yyd]", directives):
        raise DataError(f"in {show(format)}, %M is the minute\nfor the month, write %m")
    if re.search("%[HI]:%m", str(format)):
        raise DataError(f"in {show(format)}, %m is the month\nfor the minute, write %M")
    if needs_one and not directives:
        raise DataError(f'{show(format)} has no part of a date\nwrite one such as "%Y-%m-%d %H:%M"')


def by_instant(moment: datetime) -> datetime:
    """Give a time a fixed offset. Python compares two times of one zone by the clock."""
    if moment.tzinfo is None or type(moment.tzinfo) is timezone:
        return moment
    offset = moment.utcoffset()
    if offset is None:
        return moment
    return moment.replace(tzinfo=timezone(offset), fold=0)


def in_zone(moment: datetime, name: str) -> datetime:
    """Convert a time that has an offset, and place one that has none."""
    zone = zone_named(name)
    if moment.tzinfo:
        return moment.astimezone(zone)
    first: Any = zone.utcoffset(moment.replace(fold=0))
    second = zone.utcoffset(moment.replace(fold=1))
    if first != second:
        cause = "exists twice" if first > second else "does not exist"
        raise DataError(
            f"{moment} {cause} in {name}, as the clocks change then\n"
            "give the time its offset, such as +01:00, or add rejects="
        )
    return moment.replace(tzinfo=zone)


class Interval(timedelta):
    """A span of which `calendar_days` follow the calendar, and the rest the clock.

    It exists only while an expression adds it to something, and is never a result.
    """

    calendar_days: float = 0

    @classmethod
    def of(cls, span: timedelta, calendar_days: float) -> "Interval":
        interval = cls(span.days, span.seconds, span.microseconds)
        interval.calendar_days = calendar_days
        return interval

    def __neg__(self) -> "Interval":
        return Interval.of(super().__neg__(), -self.calendar_days)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Interval):
            return super().__add__(other)
        return Interval.of(super().__add__(other), self.calendar_days + other.calendar_days)

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, Interval):
            return super().__sub__(other)
        return self + -other

    def __mul__(self, factor: Any) -> Any:
        if not isinstance(factor, int | float):
            return NotImplemented
        return Interval.of(super().__mul__(factor), self.calendar_days * factor)

    __rmul__ = __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        return Interval.of, (timedelta() + self, self.calendar_days)

    def __deepcopy__(self, memo: Any) -> "Interval":
        return self


def shifted(moment: date, span: timedelta) -> date:
    """Add a span to a date or a time: first its calendar days, and then the rest."""
    if not isinstance(moment, datetime):
        if span.seconds or span.microseconds:
            raise DataError(
                f"{moment} is a date, which would lose a part of {span}\n"
                "convert it to a datetime first"
            )
        return moment + span
    if moment.tzinfo is None or type(moment.tzinfo) is timezone:
        return moment + span
    if isinstance(span, Interval) and int(span.calendar_days):
        days = timedelta(int(span.calendar_days))
        moment += days
        span -= days
        if not _is_skipped(moment):
            moment = moment.replace(fold=1)  # if it exists twice, the later, as in PostgreSQL
    return (moment.astimezone(UTC) + span).astimezone(moment.tzinfo)


def add_months(moment: date, months: int) -> date:
    """Move a date or a time by whole months. A day that the month lacks becomes its last."""
    years, month = divmod(moment.month - 1 + months, 12)
    year = moment.year + years
    if not date.min.year <= year <= date.max.year:
        raise DataError(f"{months:,} months from {moment} is no date\ncheck the number of months")
    day = moment.day
    if day > 28:
        from calendar import monthrange  # it is slow to import, as it loads locale

        day = min(day, monthrange(year, month + 1)[1])
    target = date(year, month + 1, day)
    if not isinstance(moment, datetime):
        return target
    span = target - moment.date()
    return shifted(moment, Interval.of(span, span.days))


class StartOffset(str):
    """The name of a fixed offset that `start_of` carried over to the start of a `unit`.

    The clocks may have changed since that start, so one unit may get two. A key that has such
    a name is checked for that, wherever it was derived.
    """

    unit: str


@lru_cache(maxsize=256)
def _carried_over(offset: timedelta, name: str, unit: str) -> timezone:
    """Return a fixed offset whose name says that it was carried over to the start of a unit."""
    marked = StartOffset(name)
    marked.unit = unit
    return timezone(offset, marked)


def unit_started(value: Any) -> str | None:
    """Return the unit of a time that `start_of` made, if its offset is fixed."""
    if type(value) is not datetime or type(value.tzinfo) is not timezone:
        return None
    name = value.tzname()
    return name.unit if isinstance(name, StartOffset) else None


def start_of(moment: date, unit: str) -> date:
    """Return the start of an hour, a day, a week (on Monday), a month, a quarter or a year."""
    if unit not in UNITS:
        raise DataError(f"{show(unit)} is no unit of time\nthe units are {listing(UNITS)}")
    day = moment.date() if isinstance(moment, datetime) else moment
    if unit == "week":
        day -= timedelta(day.weekday())
    elif unit in _MONTHS_IN:
        months_into_unit = (day.month - 1) % _MONTHS_IN[unit]
        day = date(day.year, day.month - months_into_unit, 1)
    if not isinstance(moment, datetime):
        return day
    zone = moment.tzinfo
    if unit == "hour":
        start = datetime.combine(day, time(moment.hour, fold=moment.fold), zone)
    else:
        if type(zone) is timezone:
            zone = _carried_over(zone.utcoffset(None), zone.tzname(None), unit)
        start = datetime.combine(day, time(), zone)
    while _is_skipped(start):
        start += timedelta(minutes=1)
    return start


def _is_skipped(moment: datetime) -> bool:
    """Tell whether the clocks of its zone were put forward past a time."""
    before = moment.replace(fold=0).utcoffset()
    after = moment.replace(fold=1).utcoffset()
    return before is not None and after is not None and before < after


@dataclass(frozen=True)
class Clock:
    """`today` or `now`. A run gives it its `instant`, which is no part of what a pipeline is."""

    name: str
    instant: datetime | None = field(default=None, repr=False, compare=False)

    def read(self, zone: str | None = None) -> date:
        """Return the date or the time, in a given zone or else in the machine's."""
        moment = self.instant or datetime.now().astimezone()
        if zone:
            moment = moment.astimezone(zone_named(zone))
        return moment.date() if self.name == "today" else moment
