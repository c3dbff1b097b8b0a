"""When a schedule is due, also as the clocks change.

A wall time is what a clock in the zone shows, as a naive `datetime`. An instant is in seconds since
1970. croniter gives wall times, and this module turns them into instants.
"""

import math
import re
from datetime import datetime, timedelta, tzinfo
from typing import Any

from pipekit.core.extras import optional

_LONGEST_SHIFT = 3 * 3_600
"""The clocks move by no more than so many seconds at a time."""
_HOUR_FIELD = 1
_WEEKDAY_FIELD = 4
_MOST_FIELDS = 6
_RANGE = re.compile(r"(?P<first>\w+)-(?P<last>\w+)(/0*[1-9]\d*)?")


def next_tick(schedule: str, zone: tzinfo | None, after: float) -> float:
    """Return when a cron schedule is next due after an instant. No zone means local time."""
    if len(schedule.split()) > _MOST_FIELDS or re.search(r"(?i)\br\b", schedule):
        raise ValueError("croniter's years come to an end, and its R is drawn anew each time")
    schedule = _without_ranges_of_one(schedule)
    hours = _croniter(schedule).expanded[_HOUR_FIELD]
    is_hourly = hours == ["*"] or len(hours) == 24

    # Near a change of the clocks, wall times are not in the order of their instants. So the search
    # starts early, and goes on past its first find, by as much as the clocks move.
    wall_times = _croniter(schedule, _wall_time(after, zone) - _shift_near(after, zone))
    earliest = math.inf
    search_end = datetime.max
    wall_time = wall_times.get_next(datetime)
    while wall_time <= search_end:
        for instant in _instants(wall_time, zone, is_hourly=is_hourly):
            if after < instant < earliest:
                earliest = instant
                search_end = _wall_time(instant, zone) + _shift_near(instant, zone)
        wall_time = wall_times.get_next(datetime)
    return earliest


def _croniter(schedule: str, start: datetime | None = None) -> Any:
    return optional("croniter", "jobs").croniter(schedule, start)


def _wall_time(instant: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(instant, zone).replace(tzinfo=None, fold=0)


def _shift_near(instant: float, zone: tzinfo | None) -> timedelta:
    """Return how far the clocks move around an instant."""
    before = _wall_time(instant - _LONGEST_SHIFT, zone)
    after = _wall_time(instant + _LONGEST_SHIFT, zone)
    return abs(after - before - timedelta(seconds=2 * _LONGEST_SHIFT))


def _instants(wall_time: datetime, zone: tzinfo | None, *, is_hourly: bool) -> list[float]:
    """Return the instants at which a wall time is due.

    A time of day is due once: the first time if it repeats, and late if it is jumped over. An
    hourly schedule follows real time instead, so it is due whenever the clock shows that time.
    """
    first = wall_time.replace(tzinfo=zone, fold=0).timestamp()
    if not is_hourly:
        return [first]
    second = wall_time.replace(tzinfo=zone, fold=1).timestamp()
    return [instant for instant in (first, second) if _wall_time(instant, zone) == wall_time]


def _without_ranges_of_one(schedule: str) -> str:
    """Write a range such as `3-3` as `3`. croniter would take it to go all the way round."""
    fields = schedule.split()
    for place, field in enumerate(fields):
        terms = [_simplified(term, place, len(fields)) for term in field.split(",")]
        fields[place] = ",".join(terms)
    return " ".join(fields)


def _simplified(term: str, place: int, field_count: int) -> str:
    """Return a term of the field at some place, or just its start if it ends there too."""
    found = _RANGE.fullmatch(term)
    if not found:
        return term
    first = found["first"]
    last = found["last"]
    if _values_of(first, place, field_count) != _values_of(last, place, field_count):
        return term
    # Both 0 and 7 are Sunday, but 0-7 is the whole week.
    is_whole_week = place == _WEEKDAY_FIELD and last.lstrip("0") == "7" and first.lstrip("0") != "7"
    return term if is_whole_week else first


def _values_of(text: str, place: int, field_count: int) -> Any:
    """Return the numbers that a text such as `mon` stands for, in the field at some place."""
    fields = ["*"] * field_count
    fields[place] = text
    return _croniter(" ".join(fields)).expanded[place]
