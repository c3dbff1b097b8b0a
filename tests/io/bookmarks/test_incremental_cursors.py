"""How cursors are compared, and how the records that tie are told apart."""

import uuid
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from pipekit import StageError, expr, stage
from pipekit.io import incremental, read_csv, read_sql, write_sql
from pipekit.stages import convert, derive, rename, to_date
from tests.io.bookmarks.runs import STATE, ids, source, synced


@pytest.mark.parametrize("stages", [[], convert(at=datetime)], ids=["text", "converted"])
@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-01 09:00:00", "2024-01-01 10:00:00", "2024-01-02 08:00:00"],
        ["2024-01-01T09:00", "2024-01-01 09:00:00", "2024-01-01 09:00:00.5"],
        ["2024-10-27T02:50+02:00", "2024-10-27T02:10+01:00", "2024-10-26T23:30-08:00"],
    ],
)
def test_times_held_as_text_come_in_any_spelling(db, values, stages):
    assert synced(db, "text", values, stages=stages) == [1, 2, 3]


@pytest.mark.parametrize("stages", [[], convert(at=float)], ids=["text", "converted"])
def test_numerals_held_as_text_come_in_the_order_of_numbers(db, stages):
    assert synced(db, "text", ["9", "10", "10.5", "100"], stages=stages) == [1, 2, 3, 4]


def test_a_tie_comes_through_a_function_around_the_bookmark(sqlite):
    query = "select * from t where datetime(at) > datetime(coalesce(:since, '2000-01-01'))"
    assert synced(sqlite, "text", ["2024-01-01 09:00"] * 2, query) == [1, 2]


def test_a_renamed_cursor_and_its_day_reach_the_query(db):
    query = "select id, at as changed from t where at > :since"
    stages = rename(changed="at") | convert(at=date)
    assert synced(db, "timestamp", ["2024-01-01 09:00", "2024-01-01 10:00"], query, stages) == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("value", "stages"),
    [("31.01.2024", convert(at=to_date(format="%d.%m.%Y"))), ("5", derive(at=expr("len(at)")))],
)
def test_a_cursor_that_the_database_does_not_hold_is_refused(db, value, stages):
    with pytest.raises(StageError, match="cannot compare its rows with the bookmark"):
        synced(db, "text", [value], stages=stages)
    assert not Path("state.json").exists()


@pytest.mark.parametrize(
    ("condition", "params", "expected"),
    [
        ("at >= :at", {"at": datetime(2024, 1, 1, 9, 30)}, [2, 3]),
        ("at = ? or at < ?", [datetime(2024, 1, 1, 10), datetime(2024, 1, 1, 9)], [2]),
        ("at <= :day and 'a :day' != ''", {"day": date(2024, 1, 2)}, [1, 2, 3]),
        ("at in (:a, :b)", {"a": datetime(2024, 1, 1, 9), "b": datetime(2024, 1, 2)}, [1, 3]),
        ("at not in (?)", [datetime(2024, 1, 1, 10)], [1, 3]),
        ("at between ? and ?", [datetime(2024, 1, 1, 10), date(2024, 1, 2)], [2, 3]),
        ("at > :at", {"at": datetime(2024, 1, 1, 9, tzinfo=UTC)}, [2, 3]),
    ],
)
def test_a_time_in_params_is_compared_as_a_time(db, condition, params, expected):
    db("create table t (id integer, at timestamp)")
    db("insert into t values (1, '2024-01-01 09:00:00'), (2, '2024-01-01 10:00')")
    db("insert into t values (3, '2024-01-02T00:00:00')")
    assert ids(read_sql(db.url, f"select id from t where {condition}", params)) == expected


@pytest.mark.parametrize("text", ["01/03/2024", "2024-01-01T10:00+02:00"])
def test_sqlite_does_not_compare_a_time_with_text_of_another_kind(sqlite, text):
    sqlite(f"create table t as select '{text}' as at")
    with pytest.raises(StageError, match="cannot compare"):
        read_sql(sqlite.url, "select * from t where at > ?", [datetime(2024, 1, 2)]).run()


@pytest.mark.parametrize(
    "values",
    [
        ["INV-9", "INV-10"],
        ["2024-9-30", "2024-10-1"],
        ["Dec-2023", "Jan-2024"],
        ["12-2023", "01-2024"],
        ["Q4-2023", "Q1-2024"],
        ["1.9", "1.10"],
        ["in/31-01-2025.csv", "in/01-02-2025.csv"],
        ["in/west-2025-01-01.csv", "in/east-2025-01-02.csv"],
        ["in/2025-01-02-9.csv", "in/2025-01-02-10.csv"],
        ["in/2025-01-02.csv", "in/20250103.csv"],
        ["2024-01-01/31-01-2025.csv", "2024-01-01/01-02-2025.csv"],
        ["2025-01-02 12:30 AM", "2025-01-02 01:00 AM"],
        ["31012024", "01022024"],
        ["cus_Qx8fK2mZ", "cus_B7aa01Lp"],
        ["9e107d9d372bb682", "1f3870be274f6c49"],
        [str(uuid.UUID(int=n, version=4)) for n in (9, 1)],
    ],
)
def test_text_whose_order_is_not_plain_is_refused(values):
    with pytest.raises(StageError, match="no sure order"):
        for count in (1, 2):
            ids(incremental(source(*({"id": at} for at in values[:count])), by="id"))


@pytest.mark.parametrize(
    "values",
    [
        ["INV-09", "INV-10"],
        ["2024-09", "2024-10"],
        ["market-09", "market-1a"],
        ["INV-23-999", "INV-24-001"],
        ["in/2024-12-31.csv", "in/2025-01-02.csv"],
        ["in/2024-12.csv.gz", "in/2025-01.csv.gz"],
        ["My Files/2024/12/31.jsonl", "My Files/2025/01/02.jsonl"],
        ["orders_20250102_0930.csv", "orders_20250102_1000.csv"],
        ["day=2025-01-02/f3a9.parquet", "day=2025-01-03/07bc1.parquet"],
        ["1.25", "1.5"],
        ["9.50", "10.00"],
        ["01ARZ3NDEKTSV4RRFFQ69G5FAV", "01BX5ZZKBKACTAV9WEVGEMMVRZ"],
        ["507f1f77bcf86cd799439011", "65a1c0de12ab34cd56ef7890"],
        ["017f22e2-79b0-7cc3-98c4-dc0c0c07398f", "018a33f1-0b1c-7a2d-8e3f-0123456789ab"],
    ],
)
def test_ids_of_one_width_are_followed(values):
    runs = [ids(incremental(source(*({"id": at} for at in values[:n])), "id")) for n in (1, 2)]
    assert runs == [values[:1], values[1:]]


def test_files_that_are_named_by_their_day_come_once_each():
    p = incremental(read_csv("in/*.csv", file_field="file"), by="file")
    Path("in").mkdir()
    for day in "12":
        Path(f"in/2025-01-0{day}.csv").write_text(f"id,k\na{day},x\nb{day},x\n")
        assert ids(p) + ids(p) == [f"a{day}", f"b{day}"]


def test_the_hour_that_comes_twice_is_ordered_by_the_instant():
    start = datetime(2024, 10, 27, 0, 45, tzinfo=UTC)
    times = [(start + timedelta(minutes=30 * n)).astimezone(ZoneInfo("CET")) for n in (0, 1)]
    rows = []
    p = incremental(stage(lambda: rows, kind="source"), "at")
    for id, at in enumerate(times):
        rows.append({"id": id, "at": at})
        assert ids(p) + ids(p) == [id]


def test_a_change_on_the_bookmarks_day_reaches_an_upsert(db):
    def load(name):
        new = incremental(source({"id": 1, "day": "2024-01-02", "name": name}), "day", "id")
        return (new | write_sql(db.url, "t", mode="upsert", key="id")).run(**STATE).written

    assert [load(name) for name in "aabba"] == [1, 0, 1, 0, 1]
    assert db.column("select name from t") == ["a"]


def test_such_a_change_is_an_error_elsewhere_and_both_hints_work(sqlite):
    def load(name, key="id", mode="append"):
        new = incremental(source({"id": 1, "day": "2024-01-02", "name": name}), "day", key)
        return (new | write_sql(sqlite.url, "t", mode, "id")).run(**STATE).written

    load("a")
    with pytest.raises(StageError, match=r"""mode="upsert".*key=\['id', 'day'\]"""):
        load("b")
    assert (load("b", mode="upsert"), load("c", ["id", "day"]), load("d", ["id", "day"])) == (
        1,
        0,
        0,
    )


def test_other_stages_within_the_source_repeat_no_tie():
    read = source({"id": 1, "at": 1})
    assert ids(incremental(read, "at")) == [1]
    with pytest.raises(StageError, match="one run with key="):
        ids(incremental(read | convert(id=str), "at"))
    assert (
        ids(incremental(read, "at", "id")) + ids(incremental(read | derive(n=1), "at", "id")) == []
    )


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("change", ["add column w integer", "drop column v", "rename v to w"])
def test_other_columns_neither_repeat_a_record_nor_change_it(db, key, change):
    db("create table t as select 1 as id, 5 as at, 0 as v")
    p = incremental(read_sql(db.url, "select * from t"), "at", key)
    assert ids(p) == [1]
    db(f"alter table t {change}")
    assert ids(p) == []
    db("insert into t (id, at) values (2, 5)")
    assert ids(p) + ids(p) == [2]


def test_records_of_a_file_may_differ_in_fields_but_not_lose_them():
    old, new = {"id": 1, "at": 1, "a": 1}, {"id": 2, "at": 1}
    assert ids(incremental(source(old), "at")) + ids(incremental(source(new, old), "at")) == [1, 2]
    with pytest.raises(StageError, match="fields within the source have changed"):
        ids(incremental(source({"at": 1, "b": 1}), "at"))


@pytest.mark.parametrize("key", [None, "id"])
def test_the_same_instant_in_another_zone_is_the_same_record(key):
    def shop():
        return [{"id": 1, "at": datetime(2024, 1, 1, tzinfo=UTC).astimezone(ZoneInfo(zones.pop()))}]

    zones = ["UTC", "Asia/Tokyo", "CET"]
    assert [ids(incremental(stage(shop, kind="source"), "at", key)) for _ in "abc"] == [[1], [], []]
