"""`read_sql`: its parameters, and reading a database that the run writes to."""

import json
import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, expr
from pipekit.io import read_sql, write_sql
from pipekit.stages import convert, derive, take, where


@pytest.mark.parametrize(("mode", "total"), [("append", 60_000), ("replace", 30_000)])
def test_a_run_can_read_and_write_one_table(db, mode, total):
    write_sql(db.url, "t").run({"n": n, "pad": "x" * 200} for n in range(30_000))
    (
        read_sql(db.url, "select * from t") | derive(n=expr("n + 1")) | write_sql(db.url, "t", mode)
    ).run()
    (read_sql(db.url, "select * from t") | take(1) | where("n < 0") | write_sql(db.url, "t")).run()
    assert db("select count(*), max(n) from t") == [(total, 30_000)]


def test_reads_are_read_only_and_parameters_are_bound(db):
    write_sql(db.url, "t").run([{"s": "' or 1=1 --"}, {"s": "b"}])
    for query, params in [
        ("s = :s and s not like '%:s?'", {"s": "' or 1=1 --"}),
        ("s != ?", ["b"]),
        ("(:x is null or s = :x) and s != 'b'", {"x": None}),
    ]:
        assert read_sql(db.url, f"select * from t where {query}", params).run().read == 1
    for query in ("delete from t returning *", "select s, s from t"):
        with pytest.raises(StageError):
            read_sql(db.url, query).run()
    assert len(read_sql(db.url, "select * from t").run().items) == 2


def test_a_query_does_not_block_the_runs_own_sql(db):
    write_sql(db.url, "t").run({"n": n} for n in range(5_000))
    load = write_sql(db.url, "t", before="alter table t add column more integer", key="N")
    assert (
        read_sql(db.url, "select n from t where n > :n", {"n": Decimal("0.5")}) | load
    ).run().read == 4_999


@pytest.mark.parametrize(
    ("query", "params", "expected"),
    [
        ("select n / :k as v from generate_series(2, 3) n group by n / :k", {"k": 2}, 1),
        ("select 'a%%' || %s as v", ["b"], "a%b"),
        ("select 'a%%' || ? as v", ["b"], "a%%b"),
        (r"select E'it\'s ' || :x || '' as v", {"x": "on"}, "it's on"),
    ],
)
def test_placeholders_mean_what_they_do_in_the_drivers(postgres, query, params, expected):
    assert read_sql(postgres.url, query, params).run().items == [{"v": expected}]


def test_a_parameter_with_no_place_is_an_error(db):
    db("create table t (n int)")
    with pytest.raises(StageError, match="has 2 values|2 supplied"):
        read_sql(db.url, "select ?", ["a", "b"]).run()


def test_the_rejects_of_a_table_that_is_rewritten_in_place_are_kept(db):
    write_sql(db.url, "t").run([{"n": n} for n in "12x"])
    p = (
        read_sql(db.url, "select * from t")
        | convert(n=[int, str])
        | write_sql(db.url, "t", "replace")
    )
    assert [p.run(rejects="bad").rejected for _ in range(2)] == [1, 0]
    assert json.loads(Path("bad").read_text())["item"] == {"n": "x"}


def test_the_rejects_are_kept_when_a_view_reads_the_table_that_is_replaced(db):
    write_sql(db.url, "numbers").run([{"n": n} for n in "12x"])
    db("create view v as select * from numbers")
    url = db.url.replace("postgresql:", "postgres:")
    p = (
        read_sql(url, "select * from v")
        | convert(n=[int, str])
        | write_sql(db.url, "numbers", "replace")
    )
    assert [p.run(rejects="bad").rejected for _ in range(2)] == [1, 0]
    assert json.loads(Path("bad").read_text())["item"] == {"n": "x"}


def test_the_rejects_start_afresh_when_the_table_is_in_another_database(db):
    write_sql("sqlite:///other.db", "t").run([{"n": n} for n in "12x"])
    source = read_sql("sqlite:///other.db", "select * from t")
    for _ in range(2):
        (source | convert(n=int) | write_sql(db.url, "t", "replace")).run(rejects="bad")
    assert len(Path("bad").read_text().splitlines()) == 1


def test_a_misspelt_name_in_double_quotes_is_never_text(sqlite):
    write_sql(sqlite.url, "t").run([{"name": "a", 'a"`b': 1}])
    for query in ('select "nmae" from t', 'select * from t where "nmae" != :x'):
        with pytest.raises(StageError, match=r"(?s)no such column: nmae.*single quotes"):
            read_sql(sqlite.url, query, {"x": "a"}).run()
    query = 'select "max(""name"")" as m from (select max("name") from t)'
    assert read_sql(sqlite.url, query).run().items == [{"m": "a"}]
    query = """select "name" as "n", "a""`b" as m, '"x"' as x from "t" order by "n" -- "y" """
    assert read_sql(sqlite.url, query).run().items == [{"n": "a", "m": 1, "x": '"x"'}]


@pytest.mark.parametrize(
    ("test", "value", "count"),
    [("at <= :x", "2024-01-02", 2), ("n + 1 > :x", "2", 2), ("n * 1.0 > :x", "1.50", 2)],
)
def test_sqlite_asks_for_the_type_of_a_parameter_that_may_be_no_text(sqlite, test, value, count):
    def read(setting, value):
        text = f'read_sql("{sqlite.url}", "select n from t where {test}", {{"x": {setting}}})'
        return Pipeline.parse(text, trusted=True).run(params={"x": value}).read

    write_sql(sqlite.url, "t").run([{"at": datetime(2024, 1, n), "n": n} for n in (1, 2, 3)])
    with pytest.raises(StageError, match="must know its type") as caught:
        read('param("x")', value)
    assert read(re.search("write (.*), or", str(caught.value))[1], value) == count
    assert read('param("x")', "a word") in (0, 3)
