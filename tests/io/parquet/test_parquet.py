"""Writing and reading Parquet files, and reading DataFrames."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4
from zoneinfo import ZoneInfo

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.parquet as parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import DataError, Pipeline, PipelineError, StageError
from pipekit.io import read_frame, read_parquet, write_parquet
from pipekit.io.parquet import reader as parquet_reader
from pipekit.io.parquet import writer as parquet_writer
from pipekit.stages import each, where
from tests.effort import scaled


def run(text, items=None, **options):
    return Pipeline.parse(text, trusted=True).run(items, **options)


ZONES = st.sampled_from([UTC, ZoneInfo("Europe/Oslo")])
MOMENTS = st.datetimes(datetime(1950, 1, 1), datetime(2030, 1, 1))
KINDS = [
    st.booleans(), st.integers(-(10**34), 10**34), st.floats(allow_nan=False), st.text(),
    st.binary(), st.dates(), st.decimals(-(10**20), 10**20, places=3), st.times(),
    st.uuids(), MOMENTS,
    st.builds(lambda at, zone: at.replace(tzinfo=UTC).astimezone(zone), MOMENTS, ZONES),
    st.timedeltas(timedelta(-9_999), timedelta(9_999)), st.lists(st.integers(0, 9) | st.none()),
    st.fixed_dictionaries({"a": st.text(), "b": st.lists(st.dates())}),
]  # fmt: skip
COLUMNS = st.lists(st.sampled_from(KINDS), min_size=1, max_size=2).flatmap(
    lambda kinds: st.lists(st.one_of(*kinds, st.none()), min_size=1, max_size=6)
)


def meaning(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value
    return datetime.combine(value, time()) if isinstance(value, date) else value


@settings(max_examples=scaled(100))
@given(COLUMNS, st.sampled_from([1, 2, 99]))
def test_every_value_survives_or_is_refused(values, size):
    with (
        patch.object(parquet_writer, "GROUP_ROWS", size),
        patch.object(parquet_writer._ParquetSink, "batch_size", size),
    ):
        try:
            write_parquet("a.parquet").run([{"v": value} for value in values])
        except StageError as error:
            assert "give it one type" in str(error)
            assert (
                len({(type(v), bool(getattr(v, "tzinfo", 0))) for v in values if v is not None}) > 1
            )
            return
    (read_parquet("a.parquet") | write_parquet("b.parquet")).run()
    found = [record["v"] for record in read_parquet("b.parquet").stream()]
    assert list(map(meaning, found)) == list(map(meaning, values))
    assert [type(one) is bool for one in found] == [type(one) is bool for one in values]


RECORD = {
    "n": 2**40, "x": 0.1, "text": "é", "yes": True, "price": Decimal("4.70"),
    "day": date(2024, 1, 31), "at": datetime(2024, 7, 1, 9, tzinfo=ZoneInfo("Europe/Oslo")),
    "tags": ["a"], "size": {"w": 1},
}  # fmt: skip
RECORDS = [RECORD, dict.fromkeys(RECORD)]


def test_others_read_what_we_write():
    write_parquet("a.parquet").run(RECORDS)
    assert polars.read_parquet("a.parquet").to_dicts() == RECORDS
    assert pandas.read_parquet("a.parquet")["at"][0].isoformat() == "2024-07-01T09:00:00+02:00"
    assert duckdb.sql("select price, size.w from 'a.parquet'").fetchall() == [
        (Decimal("4.70"), 1),
        (None, None),
    ]


@pytest.mark.parametrize("maker", ["pandas", "polars", "duckdb", "pyarrow"])
def test_we_read_what_others_write_and_hold(maker):
    table = Pipeline().run(RECORDS).to_arrow()
    frame = {
        "pandas": lambda: pandas.DataFrame([RECORD, RECORD, RECORD]).iloc[[2, 0, 1]].iloc[:1],
        "polars": lambda: polars.from_arrow(table),
        "duckdb": lambda: duckdb.from_arrow(table),
        "pyarrow": lambda: table,
    }[maker]
    expected = RECORDS[:1] if maker == "pandas" else RECORDS
    assert read_frame(frame()).run().items == Pipeline().run(frame()).items == expected
    assert list(where("n > 0").stream(frame())) == [RECORD]
    for name in ("to_parquet", "write_parquet", None):
        if hasattr(frame(), name or "schema"):
            getattr(frame(), name)("a.parquet") if name else parquet.write_table(table, "a.parquet")
            break
    assert read_parquet("a.parquet").run().items == expected
    for sink in ("csv", "jsonl"):
        run(f'read_parquet("a.parquet") | write_{sink}("tables")')
        run(f'write_{sink}("records")', read_parquet("a.parquet").run().items)
        assert Path("tables").read_text() == Path("records").read_text()


def test_a_frame_keeps_a_named_index_and_is_never_its_column_names():
    frame = pandas.DataFrame(
        {"kind": pandas.Categorical(["a", "b"]), "price": ["1.299", "4,70"]}
    ).rename_axis("id")
    assert run("convert(price=float)", frame).items[0] == {"id": 0, "kind": "a", "price": 1299}
    assert Pipeline().run(polars.Series([1, 2])).items == [1, 2]
    with pytest.raises(DataError, match="run or stream"):
        each(str)(frame)
    with pytest.raises(PipelineError, match="collect"):
        Pipeline().run(polars.LazyFrame({"a": [1]}))


def test_only_the_columns_that_are_used_are_read(monkeypatch):
    table = pyarrow.table({"a.b": range(300), "a": [{"b": 1}] * 300, "c": ["x"] * 300})
    parquet.write_table(table, "a.parquet", row_group_size=100)
    asked, read = [], parquet_reader._File.read
    monkeypatch.setattr(
        parquet_reader._File, "read", lambda *one: asked.append(one[2]) or read(*one)
    )
    assert run('read_parquet("*.parquet") | aggregate(n=sum(row["a.b"]))').items == [{"n": 44_850}]
    assert asked == ["a.b"] * 3
    with pytest.raises(StageError, match=r"record 251 \(a.parquet:251\)"):
        run('read_parquet("a.parquet") | expect(row["a.b"] < 250)')


def test_a_file_is_widened_also_when_it_is_appended_to():
    write_parquet("a.parquet").run([{"n": 1, "o": {"a": 1}}])
    write_parquet("a.parquet", mode="append").run(
        [{"n": Decimal("0.5"), "o": {"b": uuid4().hex[:0]}, "late": 1}]
    )
    assert read_parquet("a.parquet").run().items == [
        {"n": 1, "o": {"a": 1, "b": None}, "late": None},
        {"n": Decimal("0.5"), "o": {"a": None, "b": ""}, "late": 1},
    ]


def test_a_value_that_fits_no_type_is_a_reject_and_a_blank_column_keeps_its_type():
    report = run(
        'convert(b=int) | write_parquet("a.parquet")',
        [{"n": 1, "b": ""}, {"n": "x", "b": ""}],
        rejects="bad",
    )
    assert (report.written, report.rejected) == (1, 1)
    assert parquet.read_schema("a.parquet").types == [pyarrow.int64()] * 2


def test_what_cannot_be_read_exactly_is_an_error():
    parquet.write_table(pyarrow.table({"at": pyarrow.array([1], "timestamp[ns]")}), "a.parquet")
    assert run('read_parquet("a.parquet") | write_parquet("b.parquet")').written == 1
    with pytest.raises(Exception, match="Python cannot hold"):
        read_parquet("b.parquet").run()
    Path("cut.parquet").write_bytes(Path("a.parquet").read_bytes()[:-9])
    with pytest.raises(StageError, match="no whole Parquet file"):
        read_parquet("cut.parquet").run()
    with pytest.raises(StageError, match="use read_parquet"):
        run('read_csv("a.parquet")')


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (pandas.RangeIndex(100, 102, name="id"), {"id": 100}),
        (pandas.Index([5, 6], name="a"), {}),
        (pandas.Index([7, 3]), {}),
        (pandas.date_range("2024", periods=2), {"index": datetime(2024, 1, 1)}),
    ],
)
def test_an_index_that_holds_data_is_a_field_also_after_an_append(index, first):
    frame = pandas.DataFrame({"a": [5, 6], "kind": pandas.Categorical(["x", "y"])})
    frame.index, first = index, first | {"a": 5, "kind": "x"}
    assert next(read_frame(frame).stream()) == first
    if index.name != "a":
        frame.to_parquet("a.parquet")
        write_parquet("a.parquet", mode="append").run(frame)
        assert read_parquet("a.parquet").run().items[::2] == [first, first]


def test_the_folders_of_a_dataset_are_fields():
    parquet.write_to_dataset(pyarrow.table({"y": ["a b", None], "n": [3, 4]}), "set", ["y"])
    found = run('read_parquet("set/*/*.parquet") | sort("n")').items
    assert found == [{"n": 3, "y": "a b"}, {"n": 4, "y": None}]


@pytest.mark.parametrize(
    "frame",
    [
        pandas.DataFrame({"a": pandas.period_range("2024-01", periods=2, freq="M")}),
        polars.DataFrame({"a": polars.Series([uuid4()], dtype=polars.Object)}),
    ],
)
def test_a_column_that_arrow_would_garble_is_refused(frame):
    with pytest.raises(StageError, match=r"periods|Object"):
        read_frame(frame).run()


def test_the_times_of_pandas_and_spark_keep_their_values():
    mixed = [date(2024, 1, 1), datetime(2024, 1, 1, 5), None]
    assert run('pluck("a")', pandas.DataFrame({"a": mixed})).items == mixed
    fine = pandas.Timestamp(1_700_000_000_123_456_789)
    write_parquet("a.parquet").run([{"at": fine}, {"at": pandas.NaT}])
    assert parquet.read_table("a.parquet")["at"].to_pylist() == [fine, None]
    assert run('read_parquet("a.parquet") | drop("at") | derive(n=1)').items == [{"n": 1}] * 2
    table = pyarrow.table({"at": [datetime(9999, 12, 31)]})
    parquet.write_table(table, "b", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_parquet("b").run().items == table.to_pylist()


@pytest.mark.parametrize("has_checksum", [True, False])
def test_damaged_text_is_refused(has_checksum):
    table = pyarrow.table({"a": ["needle"]})
    parquet.write_table(table, "a", compression="none", write_page_checksum=has_checksum)
    Path("a").write_bytes(
        Path("a").read_bytes().replace(b"needle", b"noodle" if has_checksum else b"n\xffedle")
    )
    with pytest.raises(DataError, match="no whole Parquet"):
        read_parquet("a").run()


def test_dicts_whose_keys_are_data_are_refused():
    with pytest.raises(StageError, match="1,000 keys"):
        write_parquet("a.parquet").run([{"x": {str(n): 1}} for n in range(1_001)])


@pytest.mark.parametrize(
    "cells",
    [
        [[date(2024, 1, 1)], [datetime(2024, 1, 1, 12)]],
        [{"x": 1}, {"y": 2}, None],
        [time(1, tzinfo=UTC)],
        ["x", b"y"],
    ],
)
def test_the_objects_in_a_frame_keep_their_own_types(cells):
    assert run('pluck("a")', pandas.DataFrame({"n": 1, "a": cells})).items == cells


def test_the_nested_objects_of_a_frame_are_copies_with_none_for_blanks():
    frame = pandas.DataFrame({"a": [{"n": [1.5, float("nan"), pandas.NA]}], "b": [{1}]})
    [record] = read_frame(frame).run().items
    assert record == {"a": {"n": [1.5, None, None]}, "b": [1]}
    record["a"]["n"].clear()
    assert len(frame["a"][0]["n"]) == 3


def test_the_arrays_in_a_frame_become_lists():
    frame = pyarrow.table({"a": [[1, 2], []]}).to_pandas()
    assert repr(run('pluck("a")', frame).items) == "[[1, 2], []]"


def test_a_zone_with_a_name_of_its_own_is_written_by_its_offset():
    class Office(tzinfo):
        key = "office"

        def utcoffset(self, moment):
            return timedelta(hours=2)

    records = [{"at": datetime(2024, 1, 1, tzinfo=Office())}]
    write_parquet("a.parquet").run(records)
    assert read_parquet("a.parquet").run().items == records


@pytest.mark.parametrize("value", [2, 2.5])
def test_an_append_keeps_the_metadata(value):
    field = pyarrow.field("n", pyarrow.int64(), metadata={"unit": "kg"})
    schema = pyarrow.schema([field], {"licence": "CC0"})
    parquet.write_table(pyarrow.table({"n": [1]}, schema), "a.parquet")
    write_parquet("a.parquet", mode="append").run([{"n": value}])
    table = parquet.read_table("a.parquet")
    assert table["n"].to_pylist() == [1, value]
    assert table.schema.metadata == {b"licence": b"CC0"}
    assert table.schema.field("n").metadata == {b"unit": b"kg"}


def test_geoparquet_is_not_appended_to():
    table = pyarrow.table({"n": [1]}).replace_schema_metadata({"geo": "{}"})
    parquet.write_table(table, "a.parquet")
    with pytest.raises(StageError, match="GeoParquet"):
        write_parquet("a.parquet", mode="append").run([{"n": 2}])
    assert parquet.read_table("a.parquet").equals(table, check_metadata=True)
