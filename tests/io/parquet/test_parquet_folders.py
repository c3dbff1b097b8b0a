"""Folders of Parquet files: those that `by=` writes, and those of other programs."""

import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.dataset
import pyarrow.parquet as parquet
import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_parquet, write_parquet

IN_FOLDERS = "out/k={k}/p.parquet"


def run(text, items=None, **options):
    return Pipeline.parse(text, trusted=True).run(items, **options)


def read(pattern):
    return run(f'read_parquet("{pattern}") | sort("n")').items


def put(path, n):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.table({"n": [n]}), path)


def schemas():
    return [parquet.read_schema(path) for path in Path("out").glob("*.parquet")]


def test_the_files_of_all_keys_have_one_schema():
    records = [{"k": "a", "n": Decimal("1.5")}, {"k": "b", "n": Decimal("1.24"), "late": 1}]
    write_parquet("out/{k}.parquet", by="k").run(records)
    first, *others = schemas()
    assert all(other == first for other in others)
    found = duckdb.sql("select n from 'out/*.parquet' order by k").fetchall()
    assert found == [(Decimal("1.5"),), (Decimal("1.24"),)]


def write_key(path, key, value, mode="replace"):
    write_parquet(path, by="k", mode=mode).run([{"k": key, "v": value}])


def by_duckdb(folder="out"):
    rows = duckdb.sql(f"select v from '{folder}/**/*.parquet' order by k").fetchall()
    return [value for (value,) in rows]


@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize("path", ["out/{k}.parquet", IN_FOLDERS])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (2.75, 5),
        (2.75, None),
        (Decimal("1.24"), Decimal("1.2")),
        (Decimal("1.24"), 5),
        (Decimal("1.2"), Decimal("1.50")),
        ([2.75], [5]),
        ({"x": 2.75}, {"x": 5}),
    ],
)
def test_a_later_run_takes_the_types_of_the_other_keys(old, new, path, mode):
    write_key(path, "b", old, mode)
    write_key(path, "a", new, mode)
    assert by_duckdb() == [new, old]
    first, second = map(parquet.read_schema, Path("out").rglob("*.parquet"))
    assert first.equals(second)


@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize("path", ["out/{k}.parquet", IN_FOLDERS])
@pytest.mark.parametrize("key", ["b", "c"])
@pytest.mark.parametrize(("old", "new"), [(5, 2.75), (Decimal("1.2"), Decimal("1.24"))])
def test_a_value_that_the_other_keys_types_do_not_hold_is_an_error(old, new, key, path, mode):
    write_key(path, "a", old)
    write_key(path, "b", old)
    with pytest.raises(StageError, match="v needs the type") as caught:
        write_key(path, key, new, mode)
    assert by_duckdb() == [old, old]
    write_parquet("new.parquet").run([{"k": "c", "v": new}])
    hint = re.search(r"merge\(.*\)", str(caught.value))[0]
    source = hint.replace("...", 'read_parquet("new.parquet")')
    run(f'{source} | write_parquet("wider/{path}", by="k")')
    assert by_duckdb("wider") == [old, old, new]


def test_a_later_quotient_is_rounded_to_the_type_of_the_other_keys():
    write_key("out/{k}.parquet", "a", Decimal(1) / 3)
    write_key("out/{k}.parquet", "b", Decimal(1) / 300)
    assert by_duckdb() == [Decimal(1) / 3, Decimal("0.00" + "3" * 26)]


def test_files_that_are_replaced_or_have_no_such_key_do_not_fix_the_types():
    write_key("out/{k}.parquet", "b", 5)
    write_parquet("out/another.parquet").run([{"v": "text"}])
    Path("out/damaged.parquet").write_text("text")
    write_key("out/{k}.parquet", "b", 2.75)
    assert read_parquet("out/b.parquet").run().items == [{"k": "b", "v": 2.75}]


@pytest.mark.parametrize(("old", "new"), [([], ["x"]), ({"x": None, "y": 1}, {"x": 1, "y": 2})])
def test_a_list_or_a_member_that_was_empty_may_be_filled_later(old, new):
    write_key("out/{k}.parquet", "a", old)
    write_key("out/{k}.parquet", "b", new)
    assert [one["v"] for one in read_parquet("out/*").stream()] == [old, new]


def test_a_field_that_held_only_none_may_be_filled_later():
    write_key("out/{k}.parquet", "a", None)
    write_key("out/{k}.parquet", "b", 5)
    found = duckdb.sql("select v from read_parquet('out/*', union_by_name=true) order by k")
    assert found.fetchall() == [(None,), (5,)]
    with pytest.raises(StageError, match="v needs the type"):
        write_key("out/{k}.parquet", "c", 2.75)


def test_a_value_that_does_not_suit_another_keys_file_is_a_reject():
    records = [{"k": "a", "n": 1}, {"k": "b", "n": "x"}, {"k": "c", "n": 2}, 5]
    report = write_parquet("out/{k}.parquet", by="k").run(records, rejects="bad.jsonl")
    assert (report.written, report.rejected) == (2, 2)
    assert read("out/*") == [records[0], records[2]]


def test_a_new_keys_file_gets_the_types_of_the_files_that_are_appended_to():
    Path("out").mkdir()
    old = pyarrow.table({"k": ["b"], "n": pyarrow.array([1], "int8")})
    parquet.write_table(old, "out/b.parquet")
    append = write_parquet("out/{k}.parquet", by="k", mode="append")
    append.run([{"k": "a", "n": 2}, {"k": "b", "n": 3}])
    first, *others = schemas()
    assert first == old.schema
    assert all(other == first for other in others)
    with pytest.raises(StageError, match="give it one type"):
        append.run([{"k": "a", "n": "x"}])


@pytest.mark.parametrize(
    "keys",
    [
        ["007", "7", "a b", "a=b", "NULL", "__HIVE_DEFAULT_PARTITION__", "%41", "e\u0301"],
        ["a", "", None],
        [" ", "", "  ", None, "\t", "\u2000", "\u2002", "%20", "' '"],
        [1, None, 2**40],
        [0.5, 1.0],
        [True, False],
        [Decimal("1.50"), Decimal("2.25")],
        [date(2024, 1, 31)],
    ],
)
def test_keys_that_folders_name_are_read_back_unchanged(keys):
    records = [{"n": n, "k": key, "last": 0} for n, key in enumerate(keys * 2)]
    write_parquet(IN_FOLDERS, by="k").run(records[: len(keys)])
    write_parquet(IN_FOLDERS, by="k", mode="append").run(records[len(keys) :])
    assert repr(read("out/*/*")) == repr(records)


def test_a_frames_keys_of_white_space_are_read_back_unchanged():
    frame = pyarrow.table({"k": ["", " ", None, "\n", "a"] * 100, "n": range(500)})
    write_parquet(IN_FOLDERS, by="k").run(frame)
    assert read("out/*/*") == frame.to_pylist()
    assert polars.read_parquet("out").sort("n")["k"].to_list() == frame["k"].to_pylist()


def test_a_null_key_is_null_to_other_programs():
    write_parquet(IN_FOLDERS, by="k").run([{"k": "a", "n": 1}, {"k": None, "n": 2}])
    assert duckdb.sql("select k from 'out/*/*.parquet' order by n").fetchall() == [("a",), (None,)]
    assert polars.read_parquet("out").sort("n")["k"].to_list() == ["a", None]
    frame = pandas.read_parquet("out", partitioning=pyarrow.dataset.partitioning(flavor="hive"))
    assert frame.sort_values("n")["k"].isna().tolist() == [False, True]


def test_a_renamed_folder_gives_its_new_name():
    write_parquet(IN_FOLDERS, by="k").run([{"k": 1, "n": 1}])
    Path("out/k=1").rename("out/k=2")
    assert read("out/*/*") == [{"n": 1, "k": "2"}]


def test_one_keys_file_can_be_appended_to_by_its_name():
    write_parquet(IN_FOLDERS, by="k").run([{"k": 1, "n": 1}])
    write_parquet("out/k=1/p.parquet", mode="append").run([{"k": 1, "n": 2}])
    assert read("out/*/*") == [{"k": 1, "n": 1}, {"k": 1, "n": 2}]


def test_records_of_only_a_key_need_a_plain_folder():
    with pytest.raises(StageError, match='without "k="'):
        write_parquet(IN_FOLDERS, by="k").run([{"k": 1}])
    write_parquet("out/{k}/p.parquet", by="k").run([{"k": 1}])
    assert read_parquet("out/*/*").run().items == [{"k": 1}]


@pytest.mark.parametrize("pattern", ["_in/**/*.parquet", "_in/**/*"])
def test_a_wildcard_leaves_out_a_writers_own_files(pattern):
    for n, path in enumerate(["part-0.parquet", "_kept.parquet", "_k=1/part-0.parquet"]):
        put(f"_in/{path}", n)
    put("_in/_temporary/0/part-1.parquet", 8)
    put("_in/.staging/part-2.parquet", 9)
    for name in ("_SUCCESS", "_committed_1", ".part-0.parquet.crc"):
        Path("_in", name).touch()
    assert [record["n"] for record in read(pattern)] == [0, 1, 2]
    job = f'parallel(read_parquet("{pattern}"), executor="threads") | aggregate(n=sum(n))'
    assert run(job).items == [{"n": 3}]


def test_a_folder_that_a_wildcard_leaves_out_is_read_by_its_name():
    put("out/_old/a.parquet", 1)
    with pytest.raises(StageError, match="write the _"):
        read("out/*/*.parquet")
    assert read("out/_*/*.parquet") == read("out/_old/*.parquet") == [{"n": 1}]


@pytest.mark.parametrize("pattern", ["t", "t/**/*.parquet", "t/data/*.parquet", "*/data/*"])
@pytest.mark.parametrize(
    "log",
    [
        "_delta_log/0.json",
        ".hoodie/a",
        "metadata/v1.metadata.json",
        "metadata/00001-6f1c2b9e-0c1d-4e57-9a3b-2d7f5c8e4a10.gz.metadata.json",
    ],
)
def test_the_folder_of_a_table_format_is_an_error(log, pattern):
    put("t/data/a.parquet", 1)
    Path("t", log).parent.mkdir()
    Path("t", log).touch()
    with pytest.raises(StageError, match="rows that were removed"):
        read(pattern)
    assert read("t/data/a.parquet") == [{"n": 1}]


@pytest.mark.parametrize("name", ["sales", "visits", "2024", "v2-sales"])
def test_other_metadata_does_not_make_an_iceberg_table(name):
    put("data/raw/a.parquet", 1)
    Path("metadata").mkdir()
    Path(f"metadata/{name}.metadata.json").write_text("{}")
    assert read("data/raw/*.parquet") == [{"n": 1}]
