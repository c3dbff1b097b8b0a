"""The example plug-in keeps the contracts, and is found through its entry point."""

import ast
import os
import shutil
import tomllib
from datetime import date
from decimal import Decimal
from functools import partial
from importlib import import_module
from pathlib import Path

import duckdb
import pytest

from pipekit import PipelineError, StageError
from pipekit.io import read_csv, read_jsonl, write_csv
from pipekit.stages import branch, convert, derive, where
from pipekit.testing import check_file_source, check_sink, check_source
from tests.processes import ROOT, pipekit

PROJECT = ROOT / "examples/plugin"
WIDTHS = {"id": 3, "name": 6, "price": 7}
TEXT = "id name  price\n007Tea      4,70\n\n008Café  1.200,5\n009\n"
ROWS = [
    {"id": "007", "name": "Tea", "price": "4,70"},
    {"id": "008", "name": "Café", "price": "1.200,5"},
    {"id": "009", "name": "", "price": ""},
]
TYPED = [
    {"id": n, "day": date(2024, 1, n), "price": Decimal(n) / 4, "tags": ["a"] * n, "note": None}
    for n in range(1, 7)
]


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    return import_module("pipekit_example")


def sql(statement):
    with duckdb.connect("a.duckdb") as connection:
        return connection.execute(statement).fetchall()


def test_it_imports_only_public_names():
    for path in PROJECT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert not any(one.name.startswith("pipekit") for one in node.names)
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "pipekit":
                assert node.module in ("pipekit", "pipekit.plugin")
                assert {one.name for one in node.names} <= {*import_module(node.module).__all__}


def test_text_finds_its_stages_once_it_is_installed():
    # Building it would download its build backend, so this lays out what pip installs.
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    project = settings["project"]
    for package in settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        shutil.copytree(PROJECT / package, Path("site", package))
    info = Path("site", f"pipekit_example-{project['version']}.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with open(info / "entry_points.txt", "w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
    Path("a.txt").write_text(TEXT)
    installed = {"PYTHONPATH": os.path.abspath("site")}

    load = f'read_fixed_width("a.txt", {WIDTHS}, skip=1) | write_duckdb("a.duckdb", "t")'
    assert "read_fixed_width" in pipekit("run", load).stderr
    assert pipekit("run", load, env=installed).returncode == 0
    query = 'read_duckdb("a.duckdb", "select id from t") | write_csv'
    assert pipekit("run", query, env=installed).stdout == "id\n007\n008\n009\n"


def test_read_fixed_width_keeps_the_contract(plugin):
    read = partial(plugin.read_fixed_width, widths=WIDTHS, skip=1)
    check_file_source(read, TEXT, ROWS, first_line=2)


def test_read_fixed_width_reads_a_url_and_tells_convert_how_a_column_is_spelled(plugin, serve):
    server = serve(lambda request: TEXT.encode())
    Path("a.txt").write_text(TEXT)
    for path in ("a.txt", f"{server.url}/a.txt"):
        prices = plugin.read_fixed_width(path, WIDTHS, skip=1) | convert(price=float)
        assert [row["price"] for row in prices.stream()] == [4.7, 1200.5, None]


def test_a_line_that_is_too_long_is_a_reject(plugin):
    Path("a.txt").write_text("1\n22\n3  \n")
    report = plugin.read_fixed_width("a.txt", {"n": 1}).run(rejects="bad.jsonl")
    assert report.items == [{"n": "1"}, {"n": "3"}]
    [reject] = read_jsonl("bad.jsonl").stream()
    assert (reject["position"], reject["item"]) == ("a.txt:2", "22")


@pytest.mark.parametrize("widths", [{}, {"a": 0}])
def test_a_field_needs_a_width(plugin, widths):
    with pytest.raises(PipelineError, match="a width of 1 or more"):
        plugin.read_fixed_width("a.txt", widths)


def test_read_duckdb_keeps_the_contract(plugin):
    sql("create table t as select range as n from range(3000)")
    source = plugin.read_duckdb("a.duckdb", "from t where n >= $least", {"least": 1})
    records = [{"n": n} for n in range(1, 3000)]
    check_source(source, records, missing=plugin.read_duckdb("b.duckdb", "from t"))
    assert os.listdir() == ["a.duckdb"]


def test_a_job_from_duckdb_stays_on_columns(plugin):
    sql("create table t as select range as n from range(3)")
    job = plugin.read_duckdb("a.duckdb", "from t") | where("n > 0") | write_csv("a.csv")
    assert job.run(stats=True).paths[-1] == "on columns: read_duckdb, where, write_csv"
    assert Path("a.csv").read_text() == "n\n1\n2\n"


def test_write_duckdb_keeps_the_contract_and_quotes_names(plugin):
    write = partial(plugin.write_duckdb, table='a "b"; --')
    read = partial(plugin.read_duckdb, query='from "a ""b""; --" order by id')
    check_sink(write, read, name="a.duckdb", modes=["replace", "append"], refused={"id": 1})


def test_write_duckdb_keeps_types(plugin):
    sink = plugin.write_duckdb("a.duckdb", "t")
    sink.run(TYPED[:3])
    sink.run(TYPED[3:])
    assert plugin.read_duckdb("a.duckdb", "from t order by id").run().items == TYPED


def test_a_late_record_may_widen_a_new_table(plugin):
    plugin.write_duckdb("a.duckdb", "t").run([{"n": 1}] * 9_000 + [{"n": 0.5, "late": "x"}])
    assert sql("select sum(n), max(late) from t") == [(9_000.5, "x")]


@pytest.mark.parametrize("record", [{"n": 1.5}, {"n": "1"}, {"n": 2**40}, {"other": 1}, {"N": 1}])
def test_a_record_that_does_not_fit_the_table_is_a_reject(plugin, record):
    sql("create table t (n integer)")
    records = [{"n": 1}, record, {"n": None}]
    assert plugin.write_duckdb("a.duckdb", "t").run(records, rejects="bad.jsonl").rejected == 1
    assert sql("from t") == [(1,), (None,)]


def test_sinks_on_one_file_commit_together(plugin):
    sql("create table strict (n integer primary key)")
    both = branch(plugin.write_duckdb("a.duckdb", "t"), plugin.write_duckdb("a.duckdb", "strict"))
    with pytest.raises(StageError, match="(?i)constraint"):
        both.run([{"n": 1}, {"n": 1}])
    assert sql("show tables") == [("strict",)]
    both.run([{"n": 1}])
    assert sql("from t, strict") == [(1, 1)]


def test_a_run_may_replace_the_table_that_it_reads_but_its_query_cannot_write(plugin):
    sql("create table t as select 1 as n")
    sink = plugin.write_duckdb("a.duckdb", "t", mode="replace")
    (plugin.read_duckdb("a.duckdb", "from t") | derive(n=2) | sink).run()
    with pytest.raises(StageError, match="read-only"):
        (plugin.read_duckdb("a.duckdb", "delete from t") | sink).run()
    assert sql("from t") == [(2,)]


def test_a_failed_run_leaves_no_new_file(plugin):
    with pytest.raises(StageError):
        (int | plugin.write_duckdb("a.duckdb", "t")).run(["x"])
    assert os.listdir() == []


def test_a_header_alone_makes_an_empty_table(plugin):
    Path("a.csv").write_text("a,b\n")
    (read_csv("a.csv") | plugin.write_duckdb("a.duckdb", "t")).run()
    assert sql("select count(a), count(b) from t") == [(0, 0)]
