"""The example plug-in's source, beside a built-in one."""

import sys
from functools import partial

import duckdb

from benchmarks.orders import csv_file, sales
from benchmarks.tables import ROWS, checksum
from benchmarks.timing import ROOT, cpu_time, process, race, ratio

_WITH_PLUGIN = (
    f"import sys; sys.path.append({str(ROOT / 'examples/plugin')!r});"
    "from pipekit_example import read_duckdb;"
    "from pipekit.io import read_parquet, write_csv; from pipekit.stages import where;"
)
SOURCES = {
    "read_duckdb": 'read_duckdb("plugin.duckdb", "from sales")',
    "read_parquet": 'read_parquet("plugin.parquet")',
}


def job(name):
    pipeline = f'{SOURCES[name]} | where("qty > 0") | write_csv("{name}")'
    return process(sys.executable, "-c", f"{_WITH_PLUGIN}({pipeline}).run()")


def main():
    rows = f"read_csv('{csv_file(ROWS, sales)}', types={{'at': 'text'}})"
    with duckdb.connect("plugin.duckdb") as connection:
        connection.execute("set enable_progress_bar = false")
        connection.execute(f"create or replace table sales as from {rows}")
        connection.execute("copy sales to 'plugin.parquet'")
    used = {}
    contenders = {name: partial(cpu_time, job(name), used, name) for name in SOURCES}
    times = race(f"A source | where | write_csv, {ROWS:,} rows", contenders, result=checksum)
    ratio("time, to read_parquet", times["read_duckdb"] / times["read_parquet"], at_most=1.3)
    ratio("CPU time, to read_parquet", used["read_duckdb"] / used["read_parquet"])
