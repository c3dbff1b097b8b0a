"""When a schedule is due, also as the clocks change."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

from pipekit.core.extras import optional

_LONGEST_SHIFT = 3 * 3_600
_WEEKDAY = 4


def _wall(instant: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(instant, zone).replace(tzinfo=None, fold=0)


def _instants(wall: datetime, zone: tzinfo | None, *, is_hourly: bool) -> Iterator[float]:
    """Yield a time of day once: its first time if it repeats, and late if it is jumped over.

    An hourly schedule follows real time instead.
    """
    for fold in (0, 1) if is_hourly else (0,):
        instant = wall.replace(tzinfo=zone, fold=fold).timestamp()
        if not is_hourly or _wall(instant, zone) == wall:
            yield instant


def _without_ranges_of_one(schedule: str) -> str:
    """Write a range such as `3-3` as `3`. croniter would take it to go all the way round."""
    fields = schedule.split()

    def values(place: int, text: str) -> object:
        alone = [text if other == place else "*" for other in range(len(fields))]
        return optional("croniter", "jobs").croniter(" ".join(alone)).expanded[place]

    def simplified(place: int, term: str) -> str:
        if not (found := re.fullmatch(r"(\w+)-(\w+)(/0*[1-9]\d*)?", term)):
            return term
        first, last = found[1], found[2]
        is_whole_week = place == _WEEKDAY and last.lstrip("0") == "7" != first.lstrip("0")
        return first if values(place, first) == values(place, last) and not is_whole_week else term

    return " ".join(
        ",".join(simplified(place, term) for term in field.split(","))
        for place, field in enumerate(fields)
    )


def next_tick(schedule: str, zone: tzinfo | None, after: float) -> float:
    """Return when a cron schedule is next due after an instant. No zone means local time."""
    if len(schedule.split()) > 6 or re.search(r"(?i)\br\b", schedule):
        raise ValueError("croniter's years come to an end, and its R is drawn anew each time")
    croniter = optional("croniter", "jobs").croniter
    schedule = _without_ranges_of_one(schedule)
    hours = croniter(schedule).expanded[1]
    is_hourly = hours == ["*"] or len(hours) == 24

    def margin(instant: float) -> timedelta:
        """Return how far the clocks move around then."""
        passed = _wall(instant + _LONGEST_SHIFT, zone) - _wall(instant - _LONGEST_SHIFT, zone)
        return abs(passed - timedelta(seconds=2 * _LONGEST_SHIFT))

    times = croniter(schedule, _wall(after, zone) - margin(after))
    best, last = float("inf"), datetime.max
    while (wall := times.get_next(datetime)) <= last:
        for instant in _instants(wall, zone, is_hourly=is_hourly):
            if after < instant < best:
                best, last = instant, _wall(instant, zone) + margin(instant)
    return best
