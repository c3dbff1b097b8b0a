"""How a bookmark is passed to a query, with or without a LIMIT."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pipekit import PipelineError, StageError
from pipekit.io import incremental, read_sql
from pipekit.stages import where
from tests.io.bookmarks.runs import ids, synced


def test_a_limit_pages_through_the_rows_until_ties_fill_it(db):
    db("create table t (id integer, at integer)")
    db("insert into t values (1, 1), (2, 2), (3, 3), (4, 3), (5, 3)")
    query = "select *, (select 1 limit 1) as one from t where at > :since order by at, id limit {}"

    def run(limit):
        return ids(
            incremental(read_sql(db.url, query.format(limit)), "at", "id", "since", name="t")
        )

    assert run(2) + run(2) == [1, 2, 3]
    with pytest.raises(StageError, match="raise the LIMIT"):
        run(2)
    assert run(9) == [4, 5]


@pytest.mark.parametrize(
    ("query", "param"),
    [
        ("select * from t where at > :since limit 2", "since"),
        ("select * from t where at > :since order by at desc limit 2", "since"),
        ("select * from (select * from t where at > :since order by id limit 2) u", "since"),
        ("select * from t order by at limit 2", None),
        ("select * from (select * from t limit 2) u where at > :since", "since"),
        ("with u as (select * from t order by at limit 2) select * from u", None),
    ],
)
def test_a_limit_that_could_leave_rows_behind_is_refused(query, param):
    with pytest.raises(PipelineError, match="order by at limit"):
        ids(incremental(read_sql("sqlite:///a.db", query), "at", param=param))


@pytest.mark.parametrize(
    "values",
    [
        ["8", "10", "100", "9"],
        ["2024-01-01 11:00:00", "2024-01-01 12:00:00", "2024-01-01 13:00:00", "2024-01-01T09:00"],
        ["2024-01-01T10:00+02:00", "2024-01-01T08:30Z", "2024-01-01T08:45Z", "2024-01-01T09:00Z"],
    ],
)
def test_a_limit_pages_through_text_by_its_meaning(db, values):
    db("create table t (id integer, at text)")
    db(f"insert into t values {str([*enumerate(values)])[1:-1]}")
    query = "select * from t where at > :since order by at limit 3"
    p = incremental(read_sql(db.url, query), "at", "id", "since")
    first, second = ids(p), ids(p)
    assert (len(first), sorted(first + second)) == (3, [0, 1, 2, 3])


def test_a_limit_pages_through_weeks_of_times_in_mixed_offsets(sqlite):
    start, zones = datetime(2024, 1, 1, tzinfo=UTC), ["Pacific/Apia", "America/Adak", "UTC"]
    times = [(start + timedelta(hours=9 * n)).astimezone(ZoneInfo(zones[n % 3])) for n in range(90)]
    sqlite("create table t (id integer, at text)")
    sqlite(f"insert into t values {str([*enumerate(map(str, times))])[1:-1]}")
    query = "select * from t where at > :since order by at limit 11"
    p = incremental(read_sql(sqlite.url, query), "at", "id", "since")
    assert [id for _ in range(10) for id in ids(p)] == list(range(90))


@pytest.mark.parametrize("wanted", [[1, 7], [7]])
def test_a_limit_goes_past_pages_that_a_filter_empties(db, wanted):
    db("create table t (id integer)")
    db("insert into t values (1), (2), (3), (4), (5), (6), (7)")
    read = read_sql(db.url, "select * from t where id > :since order by id limit 3")
    p = incremental(read | where(f"id in {wanted}"), "id", param="since")
    assert [id for _ in range(6) for id in ids(p)] == wanted


@pytest.mark.parametrize(
    "query",
    [
        "select id, at * 1000 as at from t where at > :since",
        'select id, at * 1000 "at" from t where at > :since order by at limit 2',
        "select * from (select id, at * 1000 as at from t where at > :since) u",
        "select id, at + 1 as at from t where at + 1 > coalesce(:since, 0)",
        "select * from t where id > :since",
        "select * from t where -- it's new\n at > :since; -- done",
        "select * from t where :since < at",
    ],
)
def test_new_rows_come_whatever_the_condition_compares(db, query):
    assert synced(db, "integer", [100, 101, 102], query) == [1, 2, 3]


@pytest.mark.parametrize(
    "query",
    [
        "select id, datetime(at, 'unixepoch') as at from t where at > :since",
        "select * from t where [at] > :since",
    ],
)
def test_new_rows_come_from_sqlites_own_syntax(sqlite, query):
    assert synced(sqlite, "integer", [100, 100, 102], query) == [1, 2, 3]


@pytest.mark.parametrize(
    "condition",
    [
        "at > coalesce(:since, '1970-01-01')",
        "at > coalesce(:since, '')",
        ":since < at",
        "jsonb_build_object('at', at)->>'at' > coalesce(:since, '')",
    ],
)
def test_postgres_compares_a_text_cursor_in_any_condition(postgres, condition):
    values = ["2024-01-01T09:00", "2024-01-01 10:00", "2024-01-01 10:00"]
    assert synced(postgres, "text", values, f"select * from t where {condition}") == [1, 2, 3]


def test_ties_in_a_real_come(postgres):
    assert synced(postgres, "real", [0.7, 0.7, 0.8]) == [1, 2, 3]


def test_a_columns_collation_hides_no_id(db):
    column = 'text collate "en-x-icu"' if db.is_postgres else "text collate nocase"
    with pytest.raises(StageError, match="no sure order"):
        synced(db, column, ["aZ1", "ab1"])


@pytest.mark.parametrize("values", [["1.9", "1.10"], ["31012024", "01022024"]])
def test_numerals_that_are_no_numbers_are_seen_through_a_query(db, values):
    with pytest.raises(StageError, match="no sure order"):
        synced(db, "text", values)
