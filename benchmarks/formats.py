"""Parquet and workbooks, beside DuckDB, polars and openpyxl."""

import duckdb

from benchmarks.orders import csv_file, sales
from benchmarks.tables import ROWS, checksum
from benchmarks.timing import PIPEKIT, peak_memory, process, race, ratio, script

CONVERT = "convert(id=int, day=date, qty=int, price=float, discount=float)"
DERIVE = "where(qty > 0) | derive(total=qty * price)"
SHEET_ROWS = ROWS // 30


def typed(rows, sink):
    return f'read_csv("{csv_file(rows, sales)}") | {CONVERT} | {sink}'


def contents(path):
    query = f"select count(*), sum(hash(columns(*))) from read_parquet('{path}')"
    return duckdb.sql(query).fetchall()


def to_parquet(title, job, query, polars):
    job += ' | write_parquet("pipekit")'
    contenders = {
        "pipekit": process(PIPEKIT, "run", job),
        "duckdb": script("formats", "with_duckdb", query, "duckdb"),
        "polars": polars,
    }
    times = race(f"{title}, {ROWS:,} rows", contenders, rounds=3, result=contents)
    ratio("time, to duckdb", times["pipekit"] / times["duckdb"], at_most=2)
    ratio("time, to polars", times["pipekit"] / times["polars"])
    ratio(
        f"peak memory: {(peak := peak_memory(PIPEKIT, 'run', job)):.0f} MB", peak / 300, at_most=1
    )


def workbooks():
    jobs = [typed(rows, f'write_excel("{rows}.xlsx")') for rows in (SHEET_ROWS // 10, SHEET_ROWS)]
    small, large = (peak_memory(PIPEKIT, "run", job) for job in jobs)
    path = f"{SHEET_ROWS}.xlsx"
    contenders = {
        "pipekit": process(PIPEKIT, "run", f'read_excel("{path}") | write_csv("pipekit")'),
        "openpyxl": script("formats", "with_openpyxl", path, "openpyxl"),
    }
    times = race(f"A workbook to CSV, {SHEET_ROWS:,} rows", contenders, rounds=2, result=checksum)
    ratio("speed, to openpyxl", times["openpyxl"] / times["pipekit"], at_least=5)
    ratio(f"memory to write 10 × ({small:.0f}, {large:.0f} MB)", large / small, at_most=1.5)


def main():
    path = csv_file(ROWS, sales)
    query = f"select * from read_csv('{path}', types={{'at': 'text'}})"
    polars = script("polars_jobs", "csv_to_parquet", path, "polars")
    to_parquet("CSV to Parquet", f'read_csv("{path}") | {CONVERT}', query, polars)
    script("formats", "with_duckdb", query, "sales.parquet")()
    to_parquet(
        "Parquet to Parquet",
        f'read_parquet("sales.parquet") | {DERIVE}',
        "select *, qty * price as total from 'sales.parquet' where qty > 0",
        script("polars_jobs", "parquet_to_parquet", "sales.parquet", "polars"),
    )
    workbooks()
