from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from pipekit.jobs.ticks import next_tick

SPRING, AUTUMN = (
    datetime(2024, 3, 30, 23, 50, tzinfo=UTC),
    datetime(2024, 10, 26, 23, 50, tzinfo=UTC),
)


@pytest.mark.parametrize(
    ("start", "schedule", "in_utc"),
    [
        (SPRING, "30 2 * * *", ["31 01:30", "01 00:30"]),  # 02:30 does not exist that night
        (AUTUMN, "30 2 * * *", ["27 00:30", "28 01:30"]),  # 02:30 comes twice
        (SPRING, "0,45 2,3 * * *", ["31 01:00", "31 01:45", "01 00:00"]),
        (SPRING, "30 * * * *", ["31 00:30", "31 01:30", "31 02:30"]),
        (AUTUMN, "*/30 * * * *", ["27 00:00", "27 00:30", "27 01:00", "27 01:30", "27 02:00"]),
    ],
)
def test_a_schedule_neither_skips_nor_doubles_when_the_clocks_change(start, schedule, in_utc):
    tick = start.timestamp()
    for expected in in_utc:
        tick = next_tick(schedule, ZoneInfo("Europe/Oslo"), tick)
        assert f"{datetime.fromtimestamp(tick, UTC):%d %H:%M}" == expected
