from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from pipekit import DataError, Pipeline, PipelineError
from pipekit.stages import to_date, to_datetime
from pipekit.testing import check

OSLO = ZoneInfo("Europe/Oslo")
FIELDS = {
    "day": date(2024, 5, 15),
    "at": datetime(2024, 5, 15, 9, 30, 5),
    "summer": datetime(2024, 10, 27, 2, 45, tzinfo=OSLO),
    "winter": datetime(2024, 10, 27, 2, 15, tzinfo=OSLO, fold=1),
    "text": "2024-05-15",
    "blank": None,
}


def value(text):
    return Pipeline.parse(f"derive(result={text})")(FIELDS)["result"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[at.year, at.month, day.day, at.hour, at.minute, at.second]", "[2024, 5, 15, 9, 30, 5]"),
        ('[at.date() == day, day.weekday(), day.strftime("%b")]', "[True, 2, 'May']"),
        ("[blank.year, blank.date(), start_of(blank, 'day')]", "[None, None, None]"),
        ("(day - date('2024-05-01')).days", "14"),
        ("day + timedelta(days=30)", "2024-06-14"),
        ("at - timedelta(hours=10)", "2024-05-14 23:30:05"),
        ("start_of(at, 'hour')", "2024-05-15 09:00:00"),
        ("start_of(day, 'week')", "2024-05-13"),
        ("start_of(day, 'quarter')", "2024-04-01"),
        ("start_of(at, 'year')", "2024-01-01 00:00:00"),
        ("start_of(winter, 'month')", "2024-10-01 00:00:00+02:00"),
        ("start_of(winter, 'hour')", "2024-10-27 02:00:00+01:00"),
        ("[summer < winter, (winter - summer).total_seconds()]", "[True, 1800.0]"),
        ("summer + timedelta(minutes=30)", "2024-10-27 02:15:00+01:00"),
        ("winter.timestamp()", "1729991700.0"),
    ],
)
def test_values(text, expected):
    assert str(value(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text.year", r"put convert\(text=date\)"),
        ("day - text", r"put convert\(text=date\)"),
        ("day - day == 0", r"\.days"),
        ("day.hour", "has no hour"),
        ("day + 1", "timedelta"),
        ("day + timedelta(hours=5)", "would lose"),
        ("at - day", "has a time of day"),
        ("at.timestamp()", "has no zone"),
    ],
)
def test_what_would_be_quietly_wrong_fails(text, message):
    with pytest.raises(DataError, match=message):
        value(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day.yaer", "year"),
        ("day.__class__", "cannot read"),
        ("day.weekdy()", "weekday"),
        ("start_of(day, 'moth')", "month"),
        ("today(zone='Europe/Olso')", "Europe/Oslo"),
        ("timedelta(months=1)", "start_of"),
        ("to_datetime(text, zone='../x')", "no time zone"),
    ],
)
def test_a_wrong_name_is_refused_with_the_nearest(text, message):
    with pytest.raises(PipelineError, match=message):
        Pipeline.parse(f"derive(x={text})")


@pytest.mark.parametrize(
    "stages", ['sort("t") | take(1) | pluck("t")', 'aggregate(t=min(t)) | pluck("t")']
)
def test_times_are_ordered_by_the_instant(stages):
    [first] = Pipeline.parse(stages).stream([{"t": FIELDS["winter"]}, {"t": FIELDS["summer"]}])
    assert first.minute == 45


def test_zones_and_epochs():
    oslo = to_datetime(zone="Europe/Oslo")
    assert oslo("2024-07-01 12:00").isoformat() == oslo("2024-07-01T10:00Z").isoformat()
    for text, cause in [
        ("2024-03-31 02:30", "does not exist"),
        ("2024-10-27 02:30", "exists twice"),
    ]:
        with pytest.raises(DataError, match=cause):
            oslo(text)
    moment = datetime(2024, 1, 31, 23, 30, 0, 123_000, UTC)
    assert to_datetime(format="epoch")("1706743800.123") == moment
    assert to_datetime(format="epoch_ms")(1706743800123) == moment
    assert to_date(format="epoch", zone="Europe/Oslo")(1706743800) == date(2024, 2, 1)
    for convert in (to_datetime(), to_datetime(format="epoch")):
        with pytest.raises(DataError, match='format="epoch_ms"'):
            convert(1706743800123)


def test_the_clock_is_one_value_for_a_run_and_its_workers():
    p = Pipeline.parse("derive(a=now()) | parallel(derive(b=now()), 2) | pluck('b')", trusted=True)
    first, second = (set(p.run([{}] * 300).items) for _ in range(2))
    assert len(first) == len(second) == 1
    assert timedelta(0) < min(second) - min(first) < timedelta(minutes=1)
    p = Pipeline.parse("derive(a=today(), b=today(zone='Asia/Tokyo'))")
    assert p.run([{}], now="2024-03-31T20:00Z").items == [
        {"a": date(2024, 3, 31), "b": date(2024, 4, 1)}
    ]
    check(Pipeline.parse("derive(at=now())"), [{"a": 1}], examples=10)


@pytest.mark.parametrize(
    "stages",
    ["where(day < today())", "derive(age=today() - day) | rename(age='a') | where(a.days > 1)"],
)
def test_a_filter_on_the_clock_after_incremental_is_refused(stages):
    Path("a.csv").write_text("day\n2024-01-01\n")
    source = "read_csv('a.csv') | convert(day=date)"
    with pytest.raises(PipelineError, match="filters by the clock"):
        Pipeline.parse(f"incremental({source}, by='day') | {stages}", trusted=True).run(
            state="s.json"
        )
    with pytest.raises(PipelineError, match="filters by the clock"):
        text = f"incremental({source} | number_rows('n') | {stages}, by='n')"
        Pipeline.parse(text, trusted=True).run(state="s.json")
    within = Pipeline.parse(f"incremental({source} | where(day < today()), by='day')", trusted=True)
    assert [
        len(within.run(state="s.json", now=now).items) for now in ("2024-02-01", "2024-03-01")
    ] == [1, 0]


@pytest.mark.parametrize(
    ("zone", "moment", "unit", "start"),
    [
        ("Pacific/Chatham", "2024-09-29 03:50", "hour", "2024-09-29 03:45:00+13:45"),
        ("Australia/Lord_Howe", "2024-10-06 02:40", "hour", "2024-10-06 02:30:00+11:00"),
        ("America/Sao_Paulo", "2018-11-04 12:00", "day", "2018-11-04 01:00:00-02:00"),
    ],
)
def test_a_unit_whose_start_the_clocks_skip_starts_where_they_land(zone, moment, unit, start):
    pipeline = Pipeline.parse(f'derive(x=start_of(to_datetime(at, zone="{zone}"), "{unit}"))')
    assert str(pipeline({"at": moment})["x"]) == start


@pytest.mark.parametrize(
    ("start", "text", "end"),
    [
        ("2024-10-27 00:30", "at + timedelta(days=1)", "2024-10-28 00:30:00+01:00"),
        ("2024-10-27 00:30", "timedelta(weeks=n) + at", "2024-11-10 00:30:00+01:00"),
        ("2024-10-27 00:30", "at + timedelta(hours=24)", "2024-10-27 23:30:00+01:00"),
        ("2024-10-27 00:30", "at + timedelta(days=1.5)", "2024-10-28 12:30:00+01:00"),
        ("2024-10-27 00:30", "at + n * timedelta(days=1)", "2024-10-29 00:30:00+01:00"),
        ("2024-10-26 00:30", "at + timedelta(days=1, hours=4)", "2024-10-27 03:30:00+01:00"),
        ("2024-10-28 00:30", "at - timedelta(days=1)", "2024-10-27 00:30:00+02:00"),
        ("2024-10-28 00:30", "at + -timedelta(days=1)", "2024-10-27 00:30:00+02:00"),
        (
            "2024-10-27 00:30",
            "at + (timedelta(days=2) - timedelta(hours=24))",
            "2024-10-28 00:30:00+01:00",
        ),
        ("2024-10-26 02:30", "at + timedelta(days=1)", "2024-10-27 02:30:00+01:00"),
        ("2024-03-30 02:30", "at + timedelta(days=1)", "2024-03-31 03:30:00+02:00"),
        ("2024-10-27 00:30", "at + (later - at)", "2024-10-29 00:30:00+01:00"),
    ],
)
def test_days_follow_the_calendar_and_hours_the_clock(start, text, end):
    at = datetime.fromisoformat(start).replace(tzinfo=OSLO)
    record = {"at": at, "n": 2, "later": datetime(2024, 10, 29, 0, 30, tzinfo=OSLO)}
    pipeline = Pipeline.parse(f"derive(end={text})")
    assert str(pipeline(record)["end"]) == end
    assert {str(one["end"]) for one in pipeline.run([record] * 100).items} == {end}


@pytest.mark.parametrize(
    "text",
    ["timedelta(days=1) * 2", "timedelta(days=1) + timedelta(1)", "at - at + timedelta(days=2)"],
)
def test_a_span_that_is_a_result_is_a_plain_timedelta(text):
    assert repr(value(text)) == "datetime.timedelta(days=2)"


def test_a_spreadsheets_count_of_days_is_read_by_its_hint():
    for serial in ("45292", 45292, 45292.75):
        with pytest.raises(DataError, match=r'to_date\(format="excel"\)'):
            to_date()(serial)
        assert to_date(format="excel")(serial) == date(2024, 1, 1)
    assert to_datetime(format="excel")("45292.39583") == datetime(2024, 1, 1, 9, 30)
    assert to_date(format="excel")(61) == date(1900, 3, 1)
    assert to_date(format="excel")(2958465) == date.max
    for serial in (60, 0, 10**400, "1e999", "20240101", "soon"):
        with pytest.raises(DataError):
            to_date(format="excel")(serial)
