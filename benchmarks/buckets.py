"""Objects in a bucket and compressed files, beside plain scripts on the same libraries."""

import csv
import os
import zipfile
from unittest import mock

import fsspec

from benchmarks.orders import csv_file, sales
from benchmarks.timing import PIPEKIT, peak_memory, process, race, ratio, script
from tests import servers

ROWS = 200_000
SMALL_FILES = 100
BUCKET = "s3://benchmarks"


def run(job):
    return process(PIPEKIT, "run", job)


def rows_in(pattern):
    rows = []
    for match in fsspec.open_files(pattern, "rt", compression="infer", newline=""):
        with match as file:
            rows += csv.reader(file)
    fsspec.filesystem("s3").invalidate_cache()
    return rows


def compare(title, job, plain, output):
    """`output` is what a contender writes, with `NAME` for its name, as in the job."""
    contenders = {"pipekit": run(job.replace("NAME", "pipekit")), "plain": plain}
    times = race(
        title, contenders, rounds=2, result=lambda name: rows_in(output.replace("NAME", name))
    )
    ratio("time, to the plain script", times["pipekit"] / times["plain"], at_most=1.2)


def copy(title, source, target):
    plain = script("buckets", "copy_csv", source, target.replace("NAME", "plain"))
    compare(title, f'read_csv("{source}") | write_csv("{target}")', plain, target)


def text_objects(store):
    path = csv_file(ROWS, sales)
    copy(f"Upload a CSV, {ROWS:,} rows", path, f"{BUCKET}/NAME.csv")
    copy(f"Read a CSV object, {ROWS:,} rows", f"{BUCKET}/plain.csv", "NAME.csv")
    data = store.cat_file(f"{BUCKET}/plain.csv")
    peaks = []
    for times in (3, 12):
        store.pipe_file(f"{BUCKET}/long.txt", data * times)
        job = f'read_lines("{BUCKET}/long.txt") | write_lines("{os.devnull}")'
        peaks.append(peak_memory(PIPEKIT, "run", job))
    small, large = peaks
    ratio(f"memory to read 4 × ({small:.0f}, {large:.0f} MB)", large / small, at_most=1.2)


def many_objects(store):
    small = csv_file(500, sales)
    for number in range(SMALL_FILES):
        store.put_file(small, f"{BUCKET}/inbox/{number:03}.csv")
    copy(f"Read {SMALL_FILES} small objects", f"{BUCKET}/inbox/*.csv", "NAME.csv")


def objects_by_key():
    path = csv_file(ROWS // 4, sales)
    compare(
        "Write an object for each day of a year",
        f'read_csv("{path}") | write_csv("{BUCKET}/NAME/{{day}}.csv", by="day")',
        script("buckets", "split_csv", path, f"{BUCKET}/plain/{{day}}.csv", "day"),
        f"{BUCKET}/NAME/2024-01-*.csv",
    )


def parquet_object():
    source = f"{BUCKET}/sales.parquet"
    typed = f'read_csv("{csv_file(ROWS, sales)}") | convert(id=int, qty=int)'
    run(f'{typed} | write_parquet("{source}")')()
    compare(
        f"Two columns of a Parquet object, {ROWS:,} rows",
        f'read_parquet("{source}") | select("id", "qty") | write_csv("NAME.csv")',
        script("buckets", "pick_columns", source, "plain.csv", ["id", "qty"]),
        "NAME.csv",
    )


def compressed_files():
    path = csv_file(ROWS // 8, sales)
    for ending in ("gz", "bz2", "xz", "zst"):
        copy(f"Write .{ending}", path, f"NAME.csv.{ending}")
        copy(f"Read .{ending}", f"plain.csv.{ending}", "NAME.csv")
    with zipfile.ZipFile("sales.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "sales.csv")
    copy("Read .zip", "sales.zip", "NAME.csv")


def main():
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (servers.is_aws_setting(name) or name.lower().endswith("_proxy"))
    }
    with servers.s3() as variables, mock.patch.dict(os.environ, kept | variables, clear=True):
        store = fsspec.filesystem("s3")
        store.mkdir(BUCKET)
        text_objects(store)
        many_objects(store)
        objects_by_key()
        parquet_object()
        compressed_files()
