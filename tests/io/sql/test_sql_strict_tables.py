"""SQLite's STRICT tables, which know only five types."""

from datetime import date
from decimal import Decimal

import pytest

from pipekit import StageError
from pipekit.io import write_sql


@pytest.mark.parametrize("options", ["strict", "without rowid, STRICT", "strict, without rowid"])
@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([5], [5]),
        ([True], [1]),
        ([1, 2.5], [1, 2.5]),
        ([Decimal("4.70")], [4.7]),
        ([None], [None]),
        ([2**70], [str(2**70)]),
        ([date(2024, 3, 4)], ["2024-03-04"]),
        ([b"a"], [b"a"]),
    ],
)
def test_evolve_adds_a_column_for_any_value(sqlite, options, values, stored):
    sqlite(f"create table t (id integer primary key) {options}")
    records = [{"id": place, "v": value} for place, value in enumerate(values)]
    write_sql(sqlite.url, "t", evolve=True).run(records)
    assert sqlite.column("select v from t order by id") == stored


@pytest.mark.parametrize(("last", "first"), [(2.5, 1), ("word", "1"), (b"a", 1)])
def test_a_new_column_widens_for_later_records_of_the_run(sqlite, last, first):
    sqlite("create table t (id integer primary key) strict")
    write_sql(sqlite.url, "t", evolve=True).run([{"v": 1}] * 1_100 + [{"v": last}])
    assert sqlite.column("select distinct v from t order by id") == [first, last]
    assert sqlite("select strict from pragma_table_list('t')") == [(1,)]


def test_a_column_of_any_type_keeps_a_numeral_as_it_is(sqlite):
    sqlite("create table t (v any) strict")
    write_sql(sqlite.url, "t").run([{"v": "007"}])
    assert sqlite.column("select v from t") == ["007"]


def test_an_added_column_of_integers_refuses_a_leading_zero(sqlite):
    sqlite("create table t (id integer primary key) strict")
    write_sql(sqlite.url, "t", evolve=True).run([{"v": 1}])
    with pytest.raises(StageError, match="leading zero"):
        write_sql(sqlite.url, "t").run([{"v": "01067"}])
