"""DuckDB, polars and pandas get the values that were written, from each kind of Parquet output."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy
import pandas
import polars
import pytest

from pipekit import Pipeline
from pipekit.io import read_parquet, write_parquet

INDIA = timezone(timedelta(hours=5, minutes=30))
OSLO = ZoneInfo("Europe/Oslo")
COLUMNS = {
    "id": [1, 2, 3, 4],
    "k": ["a", "a", "_b/c=d", "NULL"],
    "text": ["é", "", None, "x"],
    "flag": [True, False, None, True],
    "number": [1, 2, 2.5, None],
    "late": [None, None, None, "x"],
    "bytes": [b"\x00", b"", None, b"\xff"],
    "price": [Decimal("1.5"), 2, Decimal("1.24"), None],
    "big": [1, None, 10**30, 2],
    "quotient": [Decimal(1) / 3, None, Decimal(10**10), Decimal("0.5")],
    "day": [date(2024, 1, 31), None, date(1999, 1, 1), None],
    "clock": [time(9, 30), None, time(0, 0, 0, 1), None],
    "naive": [date(2024, 1, 31), None, datetime(2024, 1, 31, 9), None],
    "named_zone": [datetime(2024, 7, 1, 9, tzinfo=OSLO), None, None, None],
    "offset": [datetime(2024, 7, 1, 12, tzinfo=INDIA), None, None, None],
    "zones": [datetime(2024, 7, 1, tzinfo=OSLO), None, datetime(2024, 7, 1, tzinfo=INDIA), None],
    "tags": [[], None, ["a", None], ["b"]],
    "prices": [[Decimal(2) / 3], None, [Decimal(10**10)], []],
    "size": [{"w": 1}, None, {"w": 2, "at": datetime(2024, 7, 1, tzinfo=INDIA)}, None],
}
READ_BACK = COLUMNS | {
    "quotient": [Decimal("0." + "3" * 27), None, 10**10, Decimal("0.5")],
    "naive": [datetime(2024, 1, 31), None, datetime(2024, 1, 31, 9), None],
    "prices": [[Decimal("0." + "6" * 26 + "7")], None, [10**10], []],
    "size": [{"w": 1, "at": None}, None, COLUMNS["size"][2], None],
}


def records_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


RECORDS = records_of(COLUMNS)
OUTPUTS = {
    "one file": ("out/a.parquet", None),
    "a file for each key": ("out/{k}.parquet", "k"),
    "a folder for each key": ("out/{k}/a.parquet", "k"),
    "folders that name the key": ("out/k={k}/a.parquet", "k"),
    "folders that name two keys": ("out/k={k}/id={id}/a.parquet", ["k", "id"]),
}


def from_pandas(value):
    if isinstance(value, numpy.ndarray):
        return list(map(from_pandas, value))
    if isinstance(value, dict):
        return {name: from_pandas(one) for name, one in value.items()}
    return None if pandas.isna(value) else value


READERS = {
    "duckdb": lambda: duckdb.sql("from 'out/**/*.parquet'").to_arrow_table().to_pylist(),
    "polars": lambda: polars.read_parquet("out").to_dicts(),
    "pandas": lambda: list(map(from_pandas, pandas.read_parquet("out").to_dict("records"))),
    "pipekit": lambda: read_parquet("out/**/*").run().items,
}


@pytest.mark.parametrize("appends", [False, True], ids=["written", "appended"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_every_reader_gets_the_values_that_were_written(output, appends):
    path, by = OUTPUTS[output]
    first = [RECORDS[0], RECORDS[2]] if appends else []
    write_parquet(path, by=by).run(first)
    write_parquet(path, by=by, mode="append" if appends else "replace").run(RECORDS)
    expected = records_of(READ_BACK)
    if appends:
        expected = sorted([*expected, expected[0], expected[2]], key=lambda record: record["id"])
    for name, read in READERS.items():
        found = sorted(read(), key=lambda record: record["id"])
        assert found == expected, name


def test_polars_and_duckdb_read_the_results_of_a_run():
    table = Pipeline().run(RECORDS).to_arrow()
    assert polars.from_arrow(table).to_dicts() == records_of(READ_BACK)
    assert duckdb.from_arrow(table).to_arrow_table().to_pylist() == records_of(READ_BACK)
