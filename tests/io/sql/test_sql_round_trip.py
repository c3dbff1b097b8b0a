"""What `write_sql` has stored, `read_sql` gives back."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from pipekit import StageError
from pipekit.io import read_sql, write_sql


def rows(db, query="select * from t"):
    return read_sql(db.url, query).run().items


AT = datetime(2024, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2)))
ODD = {
    "id": 1, "price": Decimal("0.12345678901234567890"), "big": 10**30, "ratio": 0.1 + 0.2,
    "at": AT, "day": date(2024, 1, 2), "nested": {"a": [1, None]}, "list": [], "empty": "",
    "none": None, "zip": "007", 'a "b" %s; --': "\\N\t\r\n\\.", "blob": b"\0\\", "flag": True,
}  # fmt: skip


@pytest.mark.parametrize("count", [1, 30])
def test_values_and_odd_names_survive(db, count):
    record = ODD if db.is_postgres else ODD | {"price": str(ODD["price"])}
    write_sql(db.url, ["my schema", 'x"; %s.y']).run([record] * count)
    table = '"my schema"."x""; %s.y"' if db.is_postgres else '"my schema.x""; %s.y"'
    as_text = {
        "price": str(ODD["price"]),
        "big": str(10**30),
        "at": AT.isoformat(),
        "day": "2024-01-02",
        "nested": '{"a":[1,null]}',
        "list": "[]",
    }
    assert rows(db, f"select * from {table}") == [ODD if db.is_postgres else ODD | as_text] * count


def test_what_a_column_would_silently_cut_is_refused(db):
    db("create table t (x double precision, at timestamp, day date)")
    cut = [
        {"x": 2**62 + 1},
        {"x": "12345678901234567890123"},
        {"x": Decimal("0.12345678901234567890")},
    ]
    cut += (
        [{"at": AT}, {"at": AT.isoformat()}, {"day": AT.astimezone(UTC)}, {"at": "\0"}]
        if db.is_postgres
        else [{"x": float("nan")}]
    )
    assert write_sql(db.url, "t").run(cut, rejects="bad.jsonl", max_rejects=9).rejected == len(cut)


def test_names_that_would_collide_are_refused(db):
    record = {"a" * 63 + "x": 1, "a" * 63 + "y": 2} if db.is_postgres else {"name": 1, "Name": 2}
    with pytest.raises(StageError, match="rename"):
        write_sql(db.url, "t").run([record])


def test_postgres_arrays_and_a_secret_url(postgres):
    postgres("create table t (tags text[])")
    write_sql(postgres.url, "t").run([{"tags": ['a"b', None, "c,\\"]}])
    assert rows(postgres) == [{"tags": ['a"b', None, "c,\\"]}]
    with pytest.raises(StageError) as caught:
        read_sql(postgres.url.replace("postgres@", "nobody:hunter2%zz@"), "select 1").run()
    assert "hunter2" not in f"{caught.value}{caught.value.cause}"


def test_sql_compares_decimals_as_numbers(db):
    prices = [Decimal("9.50"), Decimal("20"), Decimal("100.25"), Decimal("1234567890123450000.0")]
    write_sql(db.url, "t").run([{"price": price} for price in prices])
    found = db.column("select price from t where price > 10 order by price")
    assert [Decimal(str(price)) for price in found] == prices[1:]
    assert read_sql(db.url, "select 1 from t where price = ?", [Decimal("9.5")]).run().read == 1


@pytest.mark.parametrize("text", ["1e400", "1e-400", "1234567890123450000.0"])
def test_sqlite_is_not_left_to_round_a_numeral(sqlite, text):
    sqlite("create table t (v numeric)")
    with pytest.raises(StageError, match="would round"):
        write_sql(sqlite.url, "t").run([{"v": text}])


@pytest.mark.parametrize(
    ("column", "value"),
    [("outer_day", AT), ("timestamp[]", [AT]), ("date[]", [[AT]]), ("float8[]", [2**53 + 1])],
)
def test_nothing_is_cut_within_a_domain_or_an_array(postgres, column, value):
    postgres(
        f"create domain inner_day date; create domain outer_day inner_day;"
        f"create table t (v {column})"
    )
    with pytest.raises(StageError, match="would lose a part"):
        write_sql(postgres.url, "t").run([{"v": value}])


def test_the_servers_output_settings_change_no_value(postgres):
    name = postgres.url.rpartition("/")[2]
    postgres(
        f"alter database {name} set DateStyle = German;"
        f"alter database {name} set extra_float_digits = 0"
    )
    query = f"select 0.1::float8 + 0.2::float8 as v, '{AT}'::timestamptz as at"
    assert rows(postgres, query) == [{"v": 0.1 + 0.2, "at": AT}]
    write_sql(postgres.url, "t").run([{"v": 0.1 + 0.2}] * 1_024 + [{"v": "text"}])
    assert set(postgres.column("select v from t")) == {"0.30000000000000004", "text"}


def test_a_whole_decimal_is_not_divided_as_an_integer(db):
    write_sql(db.url, "t").run([{"n": 5, "price": Decimal("5.00")}])
    query = read_sql(db.url, "select price / 2 as a, n / :by as b from t", {"by": Decimal("2")})
    assert query.run().items == [{"a": 2.5, "b": 2.5}]


def test_a_whole_decimal_past_a_floats_reach_keeps_its_digits(db):
    write_sql(db.url, "t").run([{"id": Decimal(2**53 + 1)}])
    assert db.column("select id from t") == [2**53 + 1]
