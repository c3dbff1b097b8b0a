"""The jobs of `benchmarks/formats.py`, as each peer's users would write them."""

import csv


def with_duckdb(query, target):
    import duckdb

    duckdb.sql(f"copy ({query}) to '{target}' (format parquet)")


def with_openpyxl(source, target):
    import openpyxl

    sheet = openpyxl.load_workbook(source, read_only=True, data_only=True).active
    with open(target, "w", newline="") as file:
        csv.writer(file).writerows(sheet.iter_rows(values_only=True))
