"""A user's own functions on CSV files of 2,000,000 rows, beside the fastest peers."""

import os

from benchmarks.orders import csv_file, orders, sales, trips
from benchmarks.tables import COMMANDS, DERIVE, checksum
from benchmarks.timing import process, race, ratio, script

ROWS = int(os.environ.get("TABLE_ROWS", 2_000_000))
ROUNDS = int(os.environ.get("ROUNDS", 2))


def ours(path, steps, name, command="arrow"):
    text = f'read_csv("{path}") | {steps} | write_csv("{name}")'
    return process(*COMMANDS[command], text, "--use", "benchmarks.own")


def compare(title, contenders):
    return race(title, contenders, rounds=ROUNDS, result=checksum)


def of_fields(path, title, name, first, second):
    """Return pipekit's time, and that of the faster peer."""
    contenders = {"pipekit": ours(path, f"derive(tag={name}({first}, {second}))", "pipekit")}
    for peer in ("polars", "duckdb"):
        job = f"fields_with_{peer}"
        contenders[peer] = script("functions", job, path, peer, name, first, second)
    times = compare(f"{path}: {title}", contenders)
    return times["pipekit"], min(times["polars"], times["duckdb"])


def light_function(path):
    own, peer = of_fields(path, "a light function of two fields", "tag", "city", "product")
    ratio("time, to the faster peer", own / peer, at_most=1.15)


def pure_function(path):
    own, peer = of_fields(path, "a pure function of 3 µs", "code", "day", "city")
    ratio("speed, to the faster peer", peer / own, at_least=2)


def pure_in_vain(path):
    contenders = {
        name: ours(path, f"derive(tag={name}(city, id))", name) for name in ("tag", "pure_tag")
    }
    times = compare(f"{path}: a light function whose inputs never repeat", contenders)
    ratio("pure: time, to undeclared", times["pure_tag"] / times["tag"], at_most=1.1)


def whole_record(path):
    contenders = {
        "one": ours(path, "tagged", "one"),
        "two": ours(path, "parallel(tagged, workers=2)", "two"),
        "convtools": script("functions", "record_with_convtools", path, "convtools"),
    }
    times = compare(f"{path}: a light function of the record, by processes", contenders)
    ratio("one: speed, to convtools", times["convtools"] / times["one"], at_least=1.2)
    ratio("two: speed, to convtools", times["convtools"] / times["two"], at_least=2)


def slow_record(path):
    contenders = {
        "one": ours(path, "slowly_tagged", "one"),
        "two": ours(path, "parallel(slowly_tagged, workers=2)", "two"),
    }
    times = compare(f"{path}: a function of 10 µs, by processes", contenders)
    ratio("two: speed, to one", times["one"] / times["two"], at_least=1.8)


def built_ins(path):
    query = f"select *, qty * price as total from '{path}' where qty > 0"
    contenders = {name: ours(path, DERIVE, name, name) for name in COMMANDS}
    contenders["convtools"] = script("tables", "derive_with_convtools", path, "convtools")
    contenders["duckdb"] = script("tables", "with_duckdb", query, "duckdb")
    contenders["polars"] = script("polars_jobs", "derive", path, "polars")
    times = compare(f"{path}: convert | where | derive", contenders)
    ratio("lists: speed, to convtools", times["convtools"] / times["lists"], at_least=1.2)
    ratio("arrow: time, to duckdb", times["arrow"] / times["duckdb"], at_most=1.3)
    ratio("arrow: time, to polars", times["arrow"] / times["polars"])


def files():
    return [csv_file(ROWS, orders), csv_file(ROWS, sales), csv_file(ROWS, trips, "\r\n")]


def main():
    for path in files():
        for job in (light_function, pure_function, pure_in_vain, whole_record, built_ins):
            job(path)
    slow_record(files()[-1])
