"""What tables spare a run, and what it says of them."""

import sqlite3
import threading
import tracemalloc
from contextlib import closing
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, stage
from pipekit.io import read_csv, write_csv, write_sql
from pipekit.stages import convert, lookup, sort, where
from pipekit.tables import sorter as sorting
from pipekit.tables.columns import Column
from pipekit.tables.spool import Spool
from pipekit.tables.table import Table
from tests.paths import PATHS, taking
from tests.processes import pipekit


@pytest.fixture(autouse=True)
def _file(_own_folder):
    rows = "".join(f"{n},{n % 7},city {n % 50},\n" for n in range(5_000))
    Path("a.csv").write_text("id,qty,city,blank\n" + rows)
    Path("cities.csv").write_text("city,size\ncity 1,large\n")


def run(text, **options):
    return Pipeline.parse(f'read_csv("a.csv") | {text}', trusted=True).run(**options)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "sink", ['write_csv("o")', 'write_jsonl("o")', 'write_sql("sqlite:///o", "t")']
)
def test_no_dict_is_made_on_the_way(monkeypatch, path, sink):
    sizes, records = [], Table.__iter__
    monkeypatch.setattr(Table, "__iter__", lambda table: sizes.append(len(table)) or records(table))
    stages = 'convert(id=int, qty=int) | where(qty > 0) | derive(n=qty * 2) | fill(blank="?")'
    stages += (
        ' | lookup(read_csv("cities.csv"), on="city") | unique("id") | drop("qty") | sort("n")'
    )
    with taking(path, 8_000):
        assert run(f"{stages} | {sink}").written == 4_285
        assert run("convert(qty=int) | aggregate(n=sum(qty))").items == [{"n": 14_995}]
    assert sizes == [1]  # the lookup's source


@pytest.mark.parametrize("path", PATHS)
def test_a_users_function_gets_each_dict_once_on_the_callers_thread(path):
    seen = []

    def note(value):
        seen.append((type(value), threading.current_thread()))
        return value

    with taking(path):
        (read_csv("a.csv") | convert(qty=note) | note | write_sql("sqlite:///o", "t")).run()
    assert seen == [(kind, threading.current_thread()) for kind in (str, dict)] * 5_000


def test_sort_before_take_keeps_only_what_is_taken(monkeypatch):
    monkeypatch.setattr(sorting, "MOST_BYTES", 50_000)
    monkeypatch.setattr("pipekit.io.csv.rows.BLOCK_BYTES", 1_000)
    monkeypatch.setattr("pipekit.transport.input._BLOCK", 1_000)
    monkeypatch.setattr("pipekit.io.csv.rows.BYTES_A_COLUMN", 0)
    monkeypatch.setattr(Spool, "extend", None)
    top = run('convert(id=int) | sort("id", descending=True) | take(2)').items
    assert [record["id"] for record in top] == [4_999, 4_998]


def test_sort_spills_by_bytes(monkeypatch):
    monkeypatch.setattr(sorting, "MOST_BYTES", 2**20)
    records = ({"n": -n, "text": "x" * 10_000 + str(n)} for n in range(2_000))
    tracemalloc.start()
    numbers = [record["n"] for record in sort("n").stream(records)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert numbers == sorted(numbers) != []
    assert peak < 8 * 2**20


def test_a_blank_column_gets_the_type_of_its_conversion():
    stages = 'convert(blank=int) | rename(blank="n") | where(qty != "0") | sort("city")'
    run(f'{stages} | write_sql("sqlite:///o.db", "t")')
    with closing(sqlite3.connect("o.db")) as link:
        assert link.execute(
            "select type from pragma_table_info('t') where name = 'n'"
        ).fetchall() == [("BIGINT",)]


def test_stats_and_explain_say_which_path_is_taken():
    stages = 'convert(qty=int) | dict | where(qty > 0) | write_csv("o")'
    expected = [
        "on columns: read_csv, convert",
        "on records: dict, where, write_csv (dict has no form for columns)",
    ]
    first, *rest = run(stages, stats=True).paths
    assert first == "a.csv is parsed without Arrow (that takes files of 10 MiB or more)"
    assert rest == expected
    assert "\n".join(expected) in pipekit("explain", f'read_csv("a.csv") | {stages}').stdout
    with taking("arrow"):
        way = "by Arrow" if find_spec("pyarrow") else "without Arrow (install pyarrow)"
        assert f"a.csv is parsed {way}" in str(run(stages, stats=True))


def test_a_lookups_source_is_read_once_and_its_error_is_raised():
    calls = []

    @stage(kind="source")
    def twice():
        calls.append(1)
        return [{"qty": "0", "n": "a"}, {"qty": "0", "n": "a", "more": None}] * (len(calls) == 1)

    with pytest.raises(StageError, match="different records with the key '0'"):
        (read_csv("a.csv") | sort("city") | lookup(twice, on="qty") | write_csv("o")).run()
    assert calls == [1]


@pytest.mark.parametrize("path", PATHS)
def test_a_lookups_columns_are_spelled_once_for_all_batches(monkeypatch, path):
    made, shared = [], Column.shared
    monkeypatch.setattr(Column, "shared", lambda values: made.append(shared(values)) or made[-1])
    with taking(path):
        run('lookup(read_csv("cities.csv"), on="city") | write_csv("o")')
    assert {len(column.cache) for column in made} == {path == "arrow"}


def test_unique_keeps_one_record_with_no_fields():
    assert run('drop("id", "qty", "city", "blank") | unique').items == [{}]


def test_a_formula_that_holds_nul_is_guarded():
    write_csv("o").run([{"a": "-\0cmd", "b": 1}, {"a": "+1\0x", "b": 2}])
    assert Path("o").read_text() == "a,b\n'-\0cmd,1\n'+1\0x,2\n"


def test_a_blank_decimal_column_later_takes_long_whole_numbers():
    run('convert(blank=Decimal) | select("blank") | write_sql("sqlite:///o", "t")')
    write_sql("sqlite:///o", "t", mode="append").run([{"blank": Decimal(12345678901234567)}])
    with closing(sqlite3.connect("o")) as link:
        assert link.execute("select max(blank) from t").fetchall() == [(12345678901234567,)]


@pytest.mark.parametrize("text", ['unique("n")', 'skip(0) | where(n >= 0) | sort("n")'])
def test_a_stage_that_picks_or_orders_dicts_hands_on_the_same_ones(text):
    records = [{"n": n} for n in range(5_000)]
    pipeline = Pipeline.parse(text)
    for results in (pipeline.run(records).items, pipeline.stream(records)):
        assert list(map(id, results)) == list(map(id, records))


def test_stats_say_where_dicts_are_viewed_as_columns():
    line = "on columns after all, where many dicts have the same fields: where, unique"
    assert Pipeline.parse("where(n > 0) | unique").run([], stats=True).paths[-1] == line
    assert len((where("n > 0") | write_csv("o")).run([], stats=True).paths) == 1


@pytest.mark.parametrize("heavy", [range(64), [7]])
def test_heavy_records_are_not_multiplied_in_one_table(heavy):
    large = {"text": "x" * 20_000, "tags": list(range(6_400 // len(heavy)))}
    records = [large if n in heavy else {"text": "", "tags": [1]} for n in range(64)]
    tracemalloc.start()
    Pipeline.parse('explode("tags") | write_csv("/dev/null")', trusted=True).run(records)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * 2**20


def test_stats_share_the_time_of_lists_among_their_stages():
    text = 'where(n >= 0) | derive(t=f"{n}".zfill(500).upper().lower().title())'
    quick, slow = Pipeline.parse(text).run([{"n": n} for n in range(50_000)], stats=True).stages
    assert 0 < quick.seconds < slow.seconds


def test_a_stream_reads_no_record_of_a_list_ahead():
    records = [{"n": 0} for _ in range(100)]
    for record in Pipeline.parse('number_rows("row")').stream(records):
        records[record["row"] % 100]["n"] = record["n"] + 1
    assert record["n"] == 99


def test_sort_before_take_orders_the_numbers_of_numpy():
    numbers = pytest.importorskip("numpy").arange(100.0)
    assert Pipeline.parse("sort(descending=True) | take(1)").run(iter(numbers)).items == [99]
