"""A value goes into a column whole and with one meaning, or is refused."""

import re
from base64 import b64decode
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_csv, read_jsonl, read_sql, write_csv, write_jsonl, write_sql
from pipekit.io.sql import table_sink
from pipekit.stages import convert, sort, unique


def load(db, *values, table="t"):
    return write_sql(db.url, table).run([{"v": value} for value in values])


def follow(db, hint, *values):
    """Expect a refusal that has this hint, and load again with it."""
    with pytest.raises(StageError) as caught:
        load(db, *values)
    assert hint in str(caught.value)
    (Pipeline.parse(hint) | write_sql(db.url, "t")).run([{"v": value} for value in values])


READ = [
    ("integer", ["1", " +5 ", "3.0", "1e2", "07"], [1, 5, 3, 100, 7]),
    ("double precision", ["4.70", ".5", "\u22121"], [4.7, 0.5, -1.0]),
    ("real", ["0.5", "16777216"], [0.5, 16777216.0]),
    ("boolean", ["Yes", "off", "1"], [True, False, True]),
    ("date", ["2024-03-04", "4 Mar 2024", "2024/03/04 00:00"], [date(2024, 3, 4)] * 3),
    ("timestamp", ["2024-03-04T10:30:00", "4 Mar 2024 10:30"], [datetime(2024, 3, 4, 10, 30)] * 2),
    ("time", ["14:30:00", "2:30 pm"], [time(14, 30)] * 2),
]  # fmt: skip


def test_text_is_read_by_the_columns_type_and_a_blank_is_null(db):
    for number, (column, texts, values) in enumerate(READ):
        db(f"create table t{number} (v {column})")
        load(db, *texts, "", " ", None, table=f"t{number}")
        load(db, *[texts[0], ""] * 20, table=f"t{number}")
        if not db.is_postgres:
            values = [v.isoformat() if isinstance(v, date | time) else v for v in values]
        expected = [*values, None, None, None, *[values[0], None] * 20]
        assert db.column(f"select v from t{number}") == expected


def test_a_blank_cell_does_not_count_in_an_average(db):
    db("create table t (id integer, n integer)")
    Path("in.csv").write_text("id,n\n1,\n2,5\n")
    (read_csv("in.csv") | write_sql(db.url, "t")).run()
    assert db("select avg(n) from t") == [(5,)]


def test_text_with_no_one_reading_is_refused(db):
    db("create table t (n integer, day date, at timestamp, clock time, flag boolean)")
    bad = {
        "n": ["1,2", "n/a", "0x10", "1-2", "null"],
        "day": ["03.04.2024", "today", "2024-02-30", "2024/03/04 10:30", datetime(2024, 3, 4, 1)],
        "at": ["03/04/2024 10:00", "2024-03-04 10:00 EST"],
        "clock": ["now", "25:00", datetime(2024, 3, 4, 1)],
        "flag": ["2", "tr"],
    }
    records = [{name: value} for name, values in bad.items() for value in values]
    for record in records:
        with pytest.raises(StageError):
            write_sql(db.url, "t").run([record])
    assert write_sql(db.url, "t").run(records, rejects="bad", max_rejects=99).written == 0


@pytest.mark.parametrize(
    ("column", "text", "hint", "stored"),
    [
        ("date", "03/04/2024", 'convert(v=to_date(format="%d/%m/%Y"))', "2024-04-03"),
        ("date", "2024/03/04 10:30", "convert(v=date)", "2024-03-04"),
        ("numeric", "4,7", 'convert(v=to_decimal(decimal=","))', "4.7"),
    ],
)
def test_the_hint_for_refused_text_works(db, column, text, hint, stored):
    db(f"create table t (v {column})")
    follow(db, hint, text)
    assert list(map(str, db.column("select v from t"))) == [stored]


def test_what_postgres_would_cut_is_refused(postgres):
    cut = [
        ("real", "1234567.89"), ("real", 1234567.89), ("real", "16777217"),
        ("real[]", "{1234567.89}"), ("date[]", ["03/04/2024"]), ("date[]", "{03/04/2024}"),
        ("timestamp", "2024-01-01 10:00:00.123 +0200"), ("timestamp(0)", "2024-01-01 10:00+02"),
        ("time", "10:00:00+02:00"),
    ]  # fmt: skip
    for number, (column, value) in enumerate(cut):
        postgres(f"create table t{number} (v {column})")
        with pytest.raises(StageError, match="would lose a part|which number is the day"):
            load(postgres, value, table=f"t{number}")


def test_a_declared_scale_rounds_and_the_spellings_of_postgres_load(postgres):
    kept = [
        ("numeric", "NaN"), ("real", "-Infinity"), ("date", "infinity"), ("date", "0044-03-15 BC"),
        ("timestamptz", "-infinity"), ("time", "24:00:00"), ("bytea", "\\x00ff"),
        ("interval", "1 day"), ("int[]", "{{1,NULL},{3,4}}"), ("real", "0.1234567"),
    ]  # fmt: skip
    cases = [(*case, case[1]) for case in kept] + [("numeric(10,2)", "1.005", "1.01")]
    for number, (column, text, stored) in enumerate(cases):
        postgres(f"create table t{number} (v {column})")
        load(postgres, text, table=f"t{number}")
        assert postgres.column(f"select v::text from t{number}") == [stored]


def test_a_column_made_from_integers_does_not_drop_a_leading_zero(db):
    load(db, 10115)
    follow(db, "convert(v=int)", "01067")
    assert db.column("select v from t") == [10115, 1067]


def test_a_type_that_sqlite_does_not_know_keeps_its_text(sqlite):
    sqlite("create table t (v string)")
    with pytest.raises(StageError, match="make the column TEXT"):
        load(sqlite, "a", "01067")


@pytest.mark.parametrize(("write", "read"), [(write_csv, read_csv), (write_jsonl, read_jsonl)])
def test_bytes_come_back_from_a_file_as_they_were_or_not_at_all(db, write, read):
    load(db, b"\0\xff")
    (read_sql(db.url, "select * from t") | write("out")).run()
    with pytest.raises(StageError, match=r"convert\(v=b64decode\)"):
        (read("out") | write_sql(db.url, "t")).run()
    (read("out") | convert(v=b64decode) | write_sql(db.url, "t")).run()
    load(db, "\\x00ff")
    assert db.column("select v from t") == [b"\0\xff"] * 3


def test_text_that_spells_an_object_does_not_become_a_json_string(postgres):
    postgres("create table t (v jsonb)")
    load(postgres, "[sic]")
    follow(postgres, "convert(v=dict)", '{"a": 1}')
    assert postgres.column("select v from t") == ["[sic]", {"a": 1}]


def test_a_quotient_is_a_number_in_sqlite(sqlite):
    load(sqlite, Decimal("4.00") / 3, Decimal("200.00"))
    load(sqlite, Decimal("2.00") / 3)
    assert sqlite.column("select v from t") == [4 / 3, 200, 2 / 3]
    assert sqlite.column("select v from t where v > 100") == [200]


@pytest.mark.parametrize("batch", [1, 1024])
@pytest.mark.parametrize("long", [10**30, Decimal("0.12345678901234567890")])
def test_sqlite_does_not_mix_numbers_with_longer_ones_as_text(sqlite, monkeypatch, batch, long):
    monkeypatch.setattr(table_sink, "BATCH", batch)
    follow(sqlite, "convert(v=str)", 5, long)
    assert sqlite.column("select v from t") == ["5", str(long)]


def test_a_later_run_does_not_mix_numerals_into_a_column_with_no_type(sqlite):
    load(sqlite, None)
    load(sqlite, 200, None)
    follow(sqlite, "convert(v=Decimal)", "5")
    assert sqlite.column("select v from t where v > 100") == [200]


@pytest.mark.parametrize("batch", [1, 1024])
def test_a_new_column_of_text_and_other_values_is_all_text(db, monkeypatch, batch):
    monkeypatch.setattr(table_sink, "BATCH", batch)
    write_sql(db.url, "t").run([{"a": 0.1 + 0.2, "b": True}, {"a": "007", "b": "x"}])
    assert db("select * from t") == [("0.30000000000000004", "true"), ("007", "x")]


def test_times_in_the_hour_that_repeats_stay_apart_and_in_order(postgres):
    postgres(f"alter database {postgres.url.rpartition('/')[2]} set TimeZone = 'Europe/Berlin'")
    clocks = [(0, 30), (0, 45), (1, 15), (1, 30)]
    times = [datetime(2024, 10, 27, *clock, tzinfo=UTC) for clock in clocks]
    load(postgres, *reversed(times))
    found = (read_sql(postgres.url, "select v from t") | unique("v") | sort("v")).run().items
    assert [row["v"] for row in found] == times
    assert str(found[0]["v"]) == "2024-10-27 02:30:00+02:00"


@pytest.mark.parametrize("value", ["'infinity'::timestamptz", "'-infinity'::date", "'24:00'::time"])
def test_a_value_that_python_lacks_names_its_column_and_the_cast(postgres, value):
    postgres(f"create table t as select 1 as id, {value} as ends")
    with pytest.raises(StageError, match="(?s)column 'ends'.*select \"ends\"::text"):
        read_sql(postgres.url, "select * from t").run()
    assert read_sql(postgres.url, 'select "ends"::text from t').run().read == 1


@pytest.mark.parametrize("count", [1, 30])
def test_an_upsert_leaves_a_generated_identity_alone(postgres, count):
    postgres("create table t (id int generated always as identity, k int unique, v int)")
    for v in (1, 2):
        records = [{"id": k + 100, "k": k, "v": v} for k in range(count)]
        write_sql(postgres.url, "t", mode="upsert", key="k").run(records)
    assert postgres("select * from t order by k") == [(k + 100, k, 2) for k in range(count)]


def test_an_absent_field_takes_its_default_through_a_view(postgres):
    postgres("create table kept (n int, v int default 7); create view t as select * from kept")
    write_sql(postgres.url, "t").run([{"n": 1, "v": 1}, {"n": 2}])
    assert postgres.column("select v from kept order by n") == [1, 7]


@pytest.mark.parametrize(
    ("column", "bad", "good", "stored"),
    [
        ("money", "12,50", "12.50", "$12.50"),
        ("money", "$12,50", "-$1,250.00", "-$1,250.00"),
        ("money[]", ["12,50"], '{"$1,250.00",3}', '{"$1,250.00",$3.00}'),
        ("daterange", "[03/04/2024,05/04/2024)", "[3 Apr 2024,)", "[2024-04-03,)"),
        ("daterange", "[2024-04-03 10:00,)", "empty", "empty"),
        ("daterange", "(,today]", " ", None),
        ("datemultirange", "{[03/04/2024,)}", "{(,3 Apr 2024), [2025-01-01,infinity)}",
         "{(,2024-04-03),[2025-01-01,infinity)}"),
        ("daterange[]", '{"[03/04/2024,)"}', ["[3 Apr 2024,)", None], '{"[2024-04-03,)",NULL}'),
        ("tsrange", '["03/04/2024 10:00",)', '["3 Apr 2024 10:00",)', '["2024-04-03 10:00:00",)'),
        ("int4range", "[1,0x10)", "[1,5]", "[1,6)"),
    ],
)  # fmt: skip
def test_money_and_the_bounds_of_a_range_are_read_like_other_text(
    postgres, column, bad, good, stored
):
    postgres(f"create table t (v {column})")
    with pytest.raises(StageError):
        load(postgres, bad)
    load(postgres, good)
    assert postgres.column("select v::text from t") == [stored]


@pytest.mark.parametrize(
    "rows", ["1;1.299\n2;850\n", "1;1.299\n2;4,70\n", "1;8\n" * 1_200 + "2;1.299\n"], ids=len
)
@pytest.mark.parametrize(
    "source",
    ['read_csv("b.csv")', 'read_csv("?.csv")', 'parallel(read_csv("b.csv") | where(id != ""), 2)'],
)
def test_a_point_that_may_group_thousands_is_not_loaded_as_a_fraction(db, rows, source):
    def load(steps):
        Pipeline.parse(f'{steps} | write_sql("{db.url}", "t")', trusted=True).run()

    db("create table t (id integer, price numeric)")
    Path("a.csv").write_text("id,price\n1,2.500\n")
    Path("b.csv").write_text("id;price\n" + rows)
    with pytest.raises(StageError, match=r"(?s)b.csv:.*'1.299'.*convert\(price=") as caught:
        load(source)
    hint = re.search(r"convert\(price=(Decimal|.*\))\)", str(caught.value))[0]
    load(f'read_csv("b.csv") | {hint}')
    assert db("select max(price) from t") == [(1_299,)]


def test_a_column_that_shows_its_point_is_loaded_whatever_the_others_hold(db):
    db("create table t (price numeric, tags text)")
    Path("a.csv").write_text("price;tags\n1.299;1,2\n4.50;7\n")
    (read_csv("a.csv") | write_sql(db.url, "t")).run()
    assert float(db("select min(price) from t")[0][0]) == 1.299


def test_a_point_that_a_lookup_adds_is_doubted_too(db):
    db("create table t (id integer, price numeric)")
    Path("b.csv").write_text("id;price\n1;1.299\n2;4,70\n")
    text = f'lookup(read_csv("b.csv"), on="id") | write_sql("{db.url}", "t")'
    with pytest.raises(StageError, match="two readings"):
        Pipeline.parse(text, trusted=True).run([{"id": "1"}])


def test_an_upsert_neither_merges_blank_keys_nor_doubles_a_whole_float(db):
    load = write_sql(db.url, "t", mode="upsert", key="id")
    records = [{"id": key, "n": 1} for key in ("1", "2", "3", "", " ")]
    assert load.run(records, rejects="bad").rejected == 2
    with pytest.raises(StageError, match=r"convert\(id=int\)"):
        load.run([{"id": 1.0, "n": 2}])
    assert db("select count(*) from t") == [(3,)]
    assert write_sql(db.url, "u", "upsert", key=["id", "n"]).run(records).written == 5


def test_a_column_that_only_a_later_file_fills_gets_its_type(db):
    Path("a.jsonl").write_text('{"id": 1, "n": null}\n')
    Path("b.jsonl").write_text('{"id": 2, "n": 3}\n')
    (read_jsonl("*.jsonl") | write_sql(db.url, "t")).run()
    write_sql(db.url, "t").run([{"id": 3, "n": "4"}])
    assert db("select n from t order by id") == [(None,), (3,), (4,)]


def test_a_sqlite_table_without_rowid_evolves():
    url, made = "sqlite:///a.db", "create table t(id integer primary key, n bigint) without rowid"
    write_sql(url, "t", before=made).run([{"id": 1, "n": 1}])
    (convert(n=str) | write_sql(url, "t", evolve=True)).run([{"id": 2, "n": "many"}])
    assert [one["n"] for one in read_sql(url, "select n from t").stream()] == ["1", "many"]
