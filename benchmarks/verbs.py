"""The stages for groups, joins and reshaping on 1,000,000 rows, beside the verbs of Miller."""

import os
import shutil

from benchmarks.orders import csv_file, sales
from benchmarks.tables import COMMANDS, miller, write_products
from benchmarks.timing import peak_memory, process, race, ratio

ROWS = int(os.environ.get("VERB_ROWS", 1_000_000))
PRICE = "convert(price=float) | "
STATS = "stats1", "-g", "city", "-f"
JOBS = {
    "a month": (
        'convert(day=date) | derive(month=start_of(day, "month"))',
        ["put", '$month = strftime(strptime($day, "%Y-%m-%d"), "%Y-%m-01")'],
    ),
    "count_distinct": (
        'aggregate(by="city", n=count_distinct(customer))',
        [*STATS, "customer", "-a", "distinct_count"],
    ),
    "median": (
        PRICE + 'aggregate(by="city", m=median(price))',
        [*STATS, "price", "-i", "-a", "median"],
    ),
    "stdev": (PRICE + 'aggregate(by="city", s=stdev(price))', [*STATS, "price", "-a", "stddev"]),
    "first, last": (
        'aggregate(by="city", f=first(note), l=last(note))',
        ["tail", "-n", "1", "-g", "city"],
    ),
    "collect": (
        'aggregate(by="customer", all=collect(id))',
        ["cut", "-f", "customer,id", "then", "nest", "--ivar", ";", "-f", "id"],
    ),
    "top three": (
        PRICE + 'per_group("customer", sort("price", descending=True) | take(3))',
        ["top", "-n", "3", "-f", "price", "-g", "customer", "-a"],
    ),
    "numbering": (
        'per_group("customer", number_rows("n"))',
        ["group-by", "customer", "then", "cat", "-n", "-g", "customer"],
    ),
    "join": (
        'join(read_csv("twice.csv"), on="product")',
        ["join", "-f", "twice.csv", "-j", "product"],
    ),
    "melt": (
        'select("id", "qty", "price") | melt("id")',
        ["cut", "-f", "id,qty,price", "then", "reshape", "-i", "qty,price", "-o", "name,value"],
    ),
    "pivot": (
        'pivot("id", "city", "price")',
        ["cut", "-f", "id,city,price", "then", "reshape", "-s", "city,price"],
    ),
    "extract": (
        'extract("(?P<hour>[0-9]+):(?P<minute>[0-9]+)", "at")',
        ["put", 'if ($at =~ "([0-9]+):([0-9]+)") {$hour = "\\1"; $minute = "\\2"}'],
    ),
    "expect": (PRICE + "expect(price > 0)", ["put", "asserting_not_empty($price > 0)"]),
    "rename": ("rename(uppercase)", ["rename", "-g", "-r", "e,E"]),
    "describe": ("describe", ["summary"]),
    "a file a key": (None, ["split", "-g", "city", "--prefix", "parts/miller"]),
}


def command(path, steps):
    sink = 'write_csv("out")' if steps else 'write_csv("parts/{city}.csv", by="city")'
    return *COMMANDS["arrow"], f'read_csv("{path}")', steps or "", sink


def empty_folder(name):
    shutil.rmtree("parts", ignore_errors=True)
    os.mkdir("parts")


def main(*names):
    write_products("twice.csv", times=2)
    path, small = csv_file(ROWS, sales), csv_file(ROWS // 10, sales)
    for name in names or JOBS:
        steps, verbs = JOBS[name]
        contenders = {"pipekit": process(*command(path, steps)), "miller": miller(path, *verbs)}
        contenders["a tenth"] = process(*command(small, steps))
        times = race(name, contenders, rounds=1, before=empty_folder, result=lambda name: None)
        ratio("time, to miller", times["pipekit"] / times["miller"], at_most=1)
        peak = peak_memory(*command(path, steps))
        ratio(f"time, to a tenth; {peak:.0f} MB", times["pipekit"] / times["a tenth"], at_most=13)
