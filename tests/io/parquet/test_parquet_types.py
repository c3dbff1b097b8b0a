"""Arrow's types and sizes, as Parquet files and frames are read, written and appended to."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.parquet as parquet
import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_frame, read_parquet, write_parquet
from pipekit.io.parquet import reader as parquet_reader
from pipekit.io.parquet import writer as parquet_writer
from pipekit.runtime.frames import parts_from_arrow
from pipekit.tables import frames
from pipekit.transport.input import Input

THIRD = Decimal(1) / 3


def run(text, items=None, **options):
    return Pipeline.parse(text, trusted=True).run(items, **options)


def store(cells, kind=None, **options):
    table = pyarrow.table({"x": pyarrow.array(cells, kind)})
    parquet.write_table(table, "a.parquet", **options)
    return table


def write(cells, **settings):
    write_parquet("a.parquet", **settings).run([{"x": cell} for cell in cells])


def values():
    return run('read_parquet("a.parquet") | pluck("x")').items


def stored_type():
    return parquet.read_schema("a.parquet").field("x").type


@pytest.fixture(params=[1, 99], ids=["row by row", "at once"])
def any_batches(request, monkeypatch):
    monkeypatch.setattr(parquet_writer, "GROUP_ROWS", request.param)
    monkeypatch.setattr(parquet_writer._ParquetSink, "batch_size", request.param)


def test_a_quotient_is_rounded_only_as_far_as_38_digits_need(any_batches):
    write([1, Decimal("1.5"), THIRD])
    assert values() == [1, Decimal("1.5"), THIRD]
    write([THIRD, Decimal(10**10), 10**12])
    assert values() == [round(THIRD, 25), 10**10, 10**12]
    assert stored_type() == pyarrow.decimal128(38, 25)


def test_a_quotient_of_stored_decimals_is_rounded_to_fit():
    frame = store([Decimal(1), Decimal(3 * 10**12)] * 9, pyarrow.decimal128(20, 0))
    run('derive(x=x / 3) | write_parquet("a.parquet")', frame)
    assert values()[:2] == [round(THIRD, 25), 10**12]


@pytest.mark.parametrize("places", [20, 25, 28])
def test_a_stored_decimal_is_never_rounded(places, any_batches):
    exact = Decimal("0." + "7" * places)
    frame = store([exact, Decimal(10**19)], pyarrow.decimal256(60, places))
    with pytest.raises(StageError, match=r"(?s)38 digits.*convert\(x=str\)"):
        write_parquet("b.parquet").run(frame)
    with pytest.raises(StageError, match="38 digits"):
        run('read_parquet("a.parquet") | derive(k=1) | write_parquet("{k}.parquet", by="k")')
    store([exact], pyarrow.decimal128(38, places))
    with pytest.raises(StageError, match=r"(?s)38 digits.*convert\(x=str\).*new path"):
        write([10**19], mode="append")
    write([10**9], mode="append")
    assert values() == [exact, 10**9]


@pytest.mark.parametrize(
    "cells",
    [[10**38], [Decimal("0.1234567890123456789012345"), 10**20], [10**35, THIRD]],
)
def test_numbers_that_need_over_38_digits_are_refused(cells, any_batches):
    with pytest.raises(StageError, match=r"(?s)38 digits.*convert\(x=str\)"):
        write(cells)
    run('convert(x=str) | write_parquet("a.parquet")', [{"x": cell} for cell in cells])
    assert list(map(Decimal, values())) == cells


@pytest.mark.parametrize(
    ("kind", "cell", "written"),
    [
        (pyarrow.decimal256(76, 38), Decimal("1.5"), pyarrow.decimal128(38, 37)),
        (
            pyarrow.timestamp("us", "+05:30"),
            datetime(2024, 1, 1, tzinfo=UTC),
            pyarrow.timestamp("us", "UTC"),
        ),
    ],
)
def test_a_frames_types_become_ones_that_others_read(kind, cell, written):
    write_parquet("a.parquet").run(store([cell], kind))
    assert (stored_type(), values()) == (written, [cell])


NARROW_STRUCT = pyarrow.struct({"a": "int8", "b": "float32"})


@pytest.mark.parametrize(
    ("kind", "fitting", "other"),
    [
        (pyarrow.int8(), -128, 128),
        (pyarrow.int8(), 1, 2.5),
        (pyarrow.uint16(), 65_535, -1),
        (pyarrow.float32(), 132.04, 0.123456789),
        (pyarrow.float32(), 3, 2**24 + 1),
        (pyarrow.float32(), 0.5, 1e300),
        (pyarrow.decimal128(5, 2), Decimal("1.5"), Decimal("1.555")),
        (pyarrow.decimal128(5, 2), 999, 1_000),
        (pyarrow.timestamp("ms"), datetime(2024, 1, 1), datetime(2024, 1, 1, microsecond=1)),
        (pyarrow.time32("ms"), time(9), time(9, microsecond=1)),
        (pyarrow.list_(pyarrow.float32()), [132.04], [0.123456789]),
        (pyarrow.list_(pyarrow.float32(), 2), [0.1, 0.2], [0.1]),
        (NARROW_STRUCT, {"a": 1, "b": 0.1}, {"a": 300, "b": 0.1}),
    ],
    ids=str,
)
def test_an_append_keeps_a_type_for_as_long_as_the_values_fit(kind, fitting, other, any_batches):
    store([fitting], kind)
    write([fitting], mode="append")
    assert stored_type() == kind
    write([fitting, other, None], mode="append")
    assert stored_type() != kind
    assert values() == [fitting] * 3 + [other, None]


def test_an_append_keeps_the_types_of_a_file_with_no_rows():
    store([], "float32")
    write([None, float("nan"), 1.5], mode="append")
    assert stored_type() == pyarrow.float32()


@pytest.mark.parametrize(
    ("index", "fields", "label"),
    [
        (pandas.RangeIndex(2), {}, 2),
        (pandas.RangeIndex(1, 3), {}, 3),
        (pandas.Index([0, 1, 5])[:2], {}, 2),
        (pandas.RangeIndex(2, name="id"), {"id": 9}, 9),
        (pandas.Index(["a", "b"], name="id"), {"id": "c"}, "c"),
        (pandas.Index(["a", "b"]), {"index": "c"}, "c"),
        (
            pandas.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["x", "y"]),
            {"x": "c", "y": 3},
            ("c", 3),
        ),
    ],
)
def test_an_append_keeps_the_index_and_the_dtypes_of_pandas(index, fields, label):
    frame = pandas.DataFrame({"n": pandas.array([1, None], "Int8")}, index)
    frame.to_parquet("a.parquet")
    write_parquet("a.parquet", mode="append").run([{"n": 3, "late": 1, **fields}])
    write_parquet("a.parquet", mode="append").run([])
    found = pandas.read_parquet("a.parquet")
    assert (list(found.index), found.index.names) == ([*index, label], index.names)
    assert (list(found.columns), found["n"].dtype) == (["n", "late"], "Int8")


@pytest.mark.parametrize(
    "index",
    [
        pandas.MultiIndex.from_tuples([(2023, 11), (2023, 12)]),
        pandas.MultiIndex.from_tuples([(0, 0), (1, 1)]),
        pandas.RangeIndex(2023, 2025),
        pandas.Index([7, 3, 4])[:2],
    ],
)
def test_an_append_invents_no_index_that_is_not_a_count_of_rows(index):
    pandas.DataFrame({"n": [1, 2]}, index).to_parquet("a.parquet")
    for _ in range(2):
        write_parquet("a.parquet", mode="append").run([{"n": 3}])
    found = pandas.read_parquet("a.parquet")
    assert (list(found.index[:2]), list(found["n"])) == (list(index), [1, 2, 3, 3])
    assert found.index[2:].to_frame().isna().all(axis=None)


@pytest.mark.parametrize(("kind", "number"), [("float32", 132.04), ("float16", 0.1)])
def test_a_narrow_float_is_the_number_that_it_prints_as(kind, number):
    table = store([number, None], kind)
    assert run(f"where(x == {number})", table).items == [{"x": number}]
    run(f'read_parquet("a.parquet") | where(x == {number}) | write_csv("a.csv")')
    assert Path("a.csv").read_text() == f"x\n{number}\n"
    run('read_parquet("a.parquet") | write_parquet("b.parquet")')
    assert parquet.read_schema("b.parquet").equals(table.schema)


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        (pyarrow.list_(NARROW_STRUCT), [{"a": 1, "b": 0.1}, None]),
        (pyarrow.list_(pyarrow.float32(), 1), [0.1]),
        (pyarrow.map_(pyarrow.string(), pyarrow.float32()), {"a": 0.1}),
    ],
)
def test_so_is_a_narrow_float_within_a_nested_value(kind, cell):
    table = pyarrow.table({"x": pyarrow.array([cell, None, cell], kind)})
    assert run('pluck("x")', table[1:]).items == [None, cell]


@pytest.fixture(params=["frame", "file"])
def from_duckdb(request):
    def source(query):
        if request.param == "frame":
            return read_frame(duckdb.sql(query))
        duckdb.sql(query).write_parquet("a.parquet")
        return read_parquet("a.parquet")

    return source


def test_an_interval_is_a_timedelta(from_duckdb):
    source = from_duckdb("select interval '2 days 1 hour' a, [interval 0 second, null] b")
    assert source.run().items == [{"a": timedelta(2, hours=1), "b": [timedelta(0), None]}]


def test_an_interval_of_months_is_an_error_that_names_its_column(from_duckdb):
    query = "select 1 n, interval 1 month term"
    with pytest.raises(Exception, match="term has an interval of months"):
        from_duckdb(query).run()
    assert (from_duckdb(query) | Pipeline.parse('drop("term")')).run().items == [{"n": 1}]


@pytest.mark.parametrize("kind", [pyarrow.list_(pyarrow.int8()), NARROW_STRUCT])
@pytest.mark.parametrize(("sink", "text"), [("csv", "n,x\n1,\n"), ("jsonl", '{"n":1,"x":null}\n')])
def test_a_nested_column_of_only_nulls_is_written_as_text(kind, sink, text):
    parquet.write_table(pyarrow.table({"n": [1], "x": pyarrow.nulls(1, kind)}), "a.parquet")
    run(f'read_parquet("a.parquet") | write_{sink}("out")')
    assert Path("out").read_text() == text


@pytest.mark.parametrize(
    ("kind", "number", "cut"),
    [
        (
            pyarrow.timestamp("ns", "Europe/Oslo"),
            1_700_000_000_123_456_789,
            datetime(2023, 11, 14, 22, 13, 20, 123_456, UTC),
        ),
        (pyarrow.timestamp("ns"), -1, datetime(1969, 12, 31, 23, 59, 59, 999_999)),
        (pyarrow.time64("ns"), 1_999, time(microsecond=1)),
        (pyarrow.list_(pyarrow.duration("ns")), [1_999], [timedelta(microseconds=1)]),
    ],
)
def test_nanoseconds_are_cut_by_the_setting_that_the_error_names(kind, number, cut):
    table = store([number], kind)
    with pytest.raises(Exception, match='nanoseconds="drop"'):
        run('read_parquet("a.parquet") | write_csv("a.csv")')
    assert run('read_parquet("a.parquet", nanoseconds="drop") | write_csv("a.csv")').written == 1
    assert read_parquet("a.parquet", nanoseconds="drop").run().items == [{"x": cut}]
    assert read_frame(table, nanoseconds="drop").run().items == [{"x": cut}]


TEXTS = ["x" * 1_000, "y" * 1_000] * 100


def assert_small_tables(parts, cells):
    tables = [part.items for part in parts if part.items]
    assert max(table.nbytes for table in tables) < 1.1 * frames.MOST_TABLE_BYTES
    assert [record["x"] for table in tables for record in table] == cells


@pytest.mark.parametrize(
    "frame",
    [
        polars.DataFrame({"x": TEXTS}),
        polars.DataFrame({"x": TEXTS}, {"x": polars.Categorical}),
        pandas.DataFrame({"x": TEXTS}),
        pandas.DataFrame({"x": pandas.Categorical(TEXTS)}),
    ],
)
def test_a_frame_of_long_texts_is_read_in_small_tables(frame, monkeypatch):
    monkeypatch.setattr(frames, "MOST_TABLE_BYTES", 20_000)
    monkeypatch.setattr("pipekit.io.parquet.reader.MOST_TABLE_BYTES", 20_000)
    assert_small_tables(parts_from_arrow(frame), TEXTS)


def test_a_text_that_lies_past_2_gib_in_its_buffer_is_read():
    offsets = pyarrow.array([2**31, 2**31 + 1], "int64").buffers()[1]
    with open("sparse", "wb") as file:
        file.truncate(2**31 + 1)
    data = pyarrow.memory_map("sparse").read_buffer()
    cells = pyarrow.Array.from_buffers(pyarrow.large_string(), 1, [None, offsets, data])
    assert read_frame(pyarrow.table({"x": cells})).run().items == [{"x": "\0"}]


@pytest.mark.parametrize("cells", [TEXTS, [[text] for text in TEXTS]], ids=["text", "lists"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_row_group_of_long_texts_is_read_in_small_tables(cells, use_dictionary, monkeypatch):
    monkeypatch.setattr(frames, "MOST_TABLE_BYTES", 20_000)
    monkeypatch.setattr("pipekit.io.parquet.reader.MOST_TABLE_BYTES", 20_000)
    store(cells, use_dictionary=use_dictionary)
    assert_small_tables(parquet_reader.parts_of(Input("a.parquet", "utf-8")), cells)


def test_the_batches_of_a_file_can_be_looked_at_in_any_order(monkeypatch):
    monkeypatch.setattr(frames, "MOST_TABLE_BYTES", 20_000)
    monkeypatch.setattr("pipekit.io.parquet.reader.MOST_TABLE_BYTES", 20_000)
    cells = [f"{n:{n}}" for n in range(1, 600)]
    store(cells, row_group_size=200)
    tables = [part.items for part in parquet_reader.parts_of(Input("a.parquet", "utf-8"))]
    found = [[record["x"] for record in table] for table in reversed(tables)]
    assert [cell for some in reversed(found) for cell in some] == cells


@pytest.mark.parametrize("by", [None, "k"])
def test_records_that_each_bring_new_fields_are_refused_at_the_limit(by):
    records = [{"k": 1} | {f"{n}.{m}": 1 for m in range(200)} for n in range(600)]
    with pytest.raises(StageError, match="100,000 columns"):
        write_parquet("{k}.parquet" if by else "a.parquet", by=by).run(records)
