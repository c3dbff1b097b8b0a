"""No setting of a PostgreSQL server changes a value that is written or read."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from pipekit import StageError, stage
from pipekit.io import read_sql, write_sql
from pipekit.runtime.protocols import Part
from pipekit.transport.databases.postgres.values import in_locale
from pipekit.transport.transaction import Checkpoint
from tests.processes import pipekit

SETTINGS = [
    "IntervalStyle = sql_standard",
    "IntervalStyle = iso_8601",
    "DateStyle = 'SQL, DMY'",
    "extra_float_digits = -5",
    "bytea_output = escape",
    "client_encoding = LATIN1",
    "array_nulls = off",
    "standard_conforming_strings = off",
    "quote_all_identifiers = on",
    "TimeZone = 'Asia/Kolkata'",
]
COLUMNS = """id serial primary key, span interval, spans interval[], day date, at timestamptz,
    ratio float8, raw bytea, word text check (word != 'bad'), words text[], doc jsonb"""
RECORD = {
    "span": timedelta(hours=-1),
    "spans": [timedelta(days=-2, hours=-3, microseconds=-5), None],
    "day": date(2024, 3, 4),
    "at": datetime(2024, 3, 4, 5, 6, tzinfo=UTC),
    "ratio": 0.1 + 0.2,
    "raw": b"\\\x00\xff'",
    "word": "é\\'€",
    "words": [None, "NULL", "a\\b"],
    "doc": {"é": "\\€"},
}
AS_READ = RECORD | {"span": "-01:00:00", "spans": ["-2 days -03:00:00.000005", None]}


@stage(kind="source", takes_run=True)
def with_commits(context, *batches):
    for batch in batches:
        yield Part(batch, checkpoint=Checkpoint())


def configure(postgres, setting):
    postgres(f"alter database {postgres.url.rpartition('/')[2]} set {setting}")


@pytest.mark.parametrize("route", ["postgres", "pooled"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_values_come_back_as_they_were(request, postgres, route, setting):
    postgres(f"create table t ({COLUMNS})")
    configure(postgres, setting)
    url = request.getfixturevalue(route).url
    records = [{"id": n, **RECORD} for n in range(1, 33)]
    sink = write_sql(url, "t")
    write_sql(url, "t", after=r"select E'\\'").run(records[:1])
    (with_commits(records[1:26], records[26:31]) | sink).run()  # by COPY, and then one by one
    assert sink.run([records[31], {"word": "bad"}], rejects="bad.jsonl").rejected == 1

    found = read_sql(url, "select * from t order by id").run().items
    assert found == [{"id": n, **AS_READ} for n in range(1, 33)]
    params = {name: RECORD[name] for name in ("span", "spans", "day", "words", "word")}
    query = "select id from t where " + " and ".join(f"{name} = :{name}" for name in params)
    assert len(read_sql(url, query, params).run().items) == 32
    with pytest.raises(StageError, match="would lose a part"):
        write_sql(url, "t").run([{"day": datetime(2024, 3, 4, 5)}])
    write_sql(url, "t").run([{"word": "numbered"}])


def test_the_users_own_literal_is_read_as_the_server_reads_it(postgres):
    configure(postgres, "IntervalStyle = sql_standard")
    query = "select interval '-1 2:00:00' as span"
    assert read_sql(postgres.url, query).run().items == [{"span": "-1 days -02:00:00"}]


def test_bytes_in_a_column_that_widens_are_spelled_like_the_later_ones(postgres):
    configure(postgres, "bytea_output = escape")
    write_sql(postgres.url, "t").run([{"v": b"a"}] * 1_024 + [{"v": b"a"}, {"v": "word"}])
    assert set(postgres.column("select v from t")) == {"\\x61", "word"}


def test_a_run_prints_no_warning_of_the_driver(postgres):
    source = f"""read_sql("{postgres.url}", "select '[1]'::json as a, '[2]'::jsonb as b")"""
    done = pipekit("run", source, f'write_sql("{postgres.url}", "t")')
    assert postgres("select a, b from t") == [([1], [2])]
    assert len(done.stderr.splitlines()) <= 1  # the counts
    assert "leak" not in done.stderr


def test_json_is_read_in_the_encoding_that_the_url_asks_for(postgres):
    source = read_sql(f"{postgres.url}?client_encoding=LATIN1", """select '["é"]'::jsonb as v""")
    assert source.run().items == [{"v": ["é"]}]


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("$0.10", ["1250.5", "-$1,250.00", '{"1.5","1E+3"}', None]),
        ("0,10 €", ["1250,5", "-1250,00", '{"1,5","1000"}', None]),
        ("0 kr", ["1251", "-1250", '{"2","1000"}', None]),
    ],
)
def test_money_is_spelled_as_the_servers_locale_reads_it(sample, expected):
    assert in_locale(["1250.5", "-$1,250.00", '{"1.5","1E+3"}', None], sample) == expected


def test_money_keeps_its_cents(postgres):
    postgres("create table t (price money)")
    write_sql(postgres.url, "t").run([{"price": Decimal("1250.50")}])
    assert postgres.column("select price::numeric from t") == [Decimal("1250.50")]
