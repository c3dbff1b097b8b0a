"""CSV jobs on 3,000,000 rows of two shapes, with Arrow and without, beside the fastest peers."""

import csv
import os
import sqlite3
import sys
import zlib
from contextlib import closing, suppress
from functools import partial
from operator import itemgetter

from benchmarks.orders import csv_file, orders, sales
from benchmarks.timing import PIPEKIT, cpu_time, peak_memory, process, race, ratio, script

ROWS = int(os.environ.get("TABLE_ROWS", 3_000_000))
DERIVE = "convert(qty=int, price=float) | where(qty > 0) | derive(total=qty * price)"
_NO_ARROW = (
    "import sys; sys.modules['pyarrow'] = None; from pipekit.cli import main; sys.exit(main())"
)
COMMANDS = {"arrow": [PIPEKIT, "run"], "lists": [sys.executable, "-c", _NO_ARROW, "run"]}


def ours(path, steps, *options, sink='write_csv("{}")'):
    return {
        name: process(*command, f'read_csv("{path}")', steps, sink.format(name), *options)
        for name, command in COMMANDS.items()
    }


def miller(path, *verbs):
    return process("sh", "-c", 'mlr --csv "$@" > miller', "-", *verbs, path)


def checksum(name):
    """Sum up the first cell of each row, and the last, which peers spell in their own ways."""
    total = 0
    with open(name, newline="") as file:
        for first, last in map(itemgetter(0, -1), csv.reader(file)):
            is_number = last[:1].isdigit()
            total += zlib.crc32(f"{first} {round(float(last), 2) if is_number else last}".encode())
    return total


def compare(title, contenders, targets, **settings):
    """`targets` has the least speed beside each peer, with Arrow and without."""
    times = race(title, contenders, **{"rounds": 2, "result": checksum, **settings})
    for peer, least in targets.items():
        for name, target in zip(COMMANDS, least, strict=True):
            ratio(f"{name}: speed, to {peer}", times[peer] / times[name], at_least=target)
    if "polars" in times:
        ratio("arrow: time, to polars", times["arrow"] / times["polars"])
    return times


def streaming(path):
    def convtools(job, *more):
        return script("tables", f"{job}_with_convtools", path, "convtools", *more)

    def polars(job, *more):
        return script("polars_jobs", job, path, "polars", *more)

    query = f"select *, qty * price as total from '{path}' where qty > 0"
    contenders = ours(path, DERIVE) | {
        "convtools": convtools("derive"),
        "miller": miller(path, "filter", "$qty > 0", "then", "put", "$total = $qty * $price"),
        "duckdb": script("tables", "with_duckdb", query, "duckdb"),
        "polars": polars("derive"),
    }
    times = compare(
        f"{path}: convert | where | derive",
        contenders,
        {"miller": (2, None), "convtools": (3, 1.25)},
    )
    ratio("arrow: time, to duckdb", times["arrow"] / times["duckdb"], at_most=1.6)
    contenders = ours(path, 'where(city == "Oslo") | select("id", "day", "price")')
    compare(
        f"{path}: where | select",
        contenders | {"convtools": convtools("select"), "polars": polars("select")},
        {"convtools": (2.5, 0.75)},
    )
    for key, least in [("city", 2), ("customer", 1.5)]:
        contenders = ours(
            path, f'convert(price=float) | aggregate(by="{key}", n=count(), revenue=sum(price))'
        )
        compare(
            f"{path}: aggregate by {key}",
            contenders | {"convtools": convtools("totals", key), "polars": polars("totals", key)},
            {"convtools": (least, 0.55)},
        )
    contenders = ours(path, 'lookup(read_csv("products.csv"), on="product")')
    compare(
        f"{path}: lookup",
        contenders | {"convtools": convtools("lookup"), "polars": polars("lookup")},
        {"convtools": (3, 1.2)},
    )
    contenders = ours(path, "with_size", "--use", "benchmarks.peers.tables")
    contenders["script"] = script("tables", "function_with_dictreader", path, "script")
    compare(f"{path}: a user's function", contenders, {"script": (1.5, 1.5)})


def sorting(path):
    verbs = "sort", "-f", "city", "-nf", "price"
    for title, steps, more, count in [
        ("sort", "", [], None),
        ("sort | take(10)", " | take(10)", ["then", "head", "-n", "10"], 10),
    ]:
        contenders = ours(path, f'convert(price=float) | sort("city", "price"){steps}')
        contenders["miller"] = miller(path, *verbs, *more)
        contenders["polars"] = script("polars_jobs", "sort", path, "polars", count)
        used = {}
        timed = {name: partial(cpu_time, one, used, name) for name, one in contenders.items()}
        compare(f"{path}: {title}", timed, {"miller": (2, None)}, rounds=1)
        ratio("lists: CPU time, to miller", used["lists"] / used["miller"], at_most=1)


def into_sqlite(path):
    def remove(name):
        with suppress(FileNotFoundError):
            os.unlink(name)

    def loaded(name):
        with closing(sqlite3.connect(name)) as link:
            return link.execute("select count(*), sum(qty), max(note) from t").fetchall()

    contenders = ours(path, "", sink='write_sql("sqlite:///{}", "t")')
    contenders["script"] = script("tables", "sqlite_with_csv", path, "script")
    times = race(f"{path}: into SQLite", contenders, rounds=2, before=remove, result=loaded)
    for name in COMMANDS:
        ratio(f"{name}: time, to the script", times[name] / times["script"], at_most=1.3)
        remove(name)


def flawed(path):
    with (
        open(path) as clean,
        open("bad.csv", "w") as bad,
        open("ragged.csv", "w") as ragged,
        open("breaks.csv", "w") as breaks,
    ):
        qty = (header := next(clean)).split(",").index("qty")
        for file in (bad, ragged, breaks):
            file.write(header)
        for number, line in enumerate(clean, 1):
            cells, is_due = line.split(","), number % 10_000 == 0
            bad.write(",".join([*cells[:qty], "many", *cells[qty + 1 :]]) if is_due else line)
            ragged.write("1,2\n" if is_due else line)
            breaks.write(line if number % 100 else ",".join([cells[0], '"two\nlines"', *cells[2:]]))
    for name, command in COMMANDS.items():
        allow_rejects = "sh", "-c", '"$@" 2>/dev/null || [ $? = 3 ]', "-", *command
        jobs = {
            one: process(
                *allow_rejects, f'read_csv("{one}")', DERIVE, 'write_csv("out")', "--rejects", "bad"
            )
            for one in ("bad.csv", "ragged.csv", "breaks.csv")
        }
        times = race(f"{name}: flawed files", {"clean": ours(path, DERIVE)[name]} | jobs, rounds=2)
        for one in jobs:
            ratio(one, times[one] / times["clean"], at_most=1.5)


def european(path):
    with open(path, newline="") as clean, open("european.csv", "w", newline="") as file:
        rows, writer = csv.reader(clean), csv.writer(file, delimiter=";")
        writer.writerow(header := next(rows))
        price, day = header.index("price"), header.index("day")
        for row in rows:
            row[price] = f"{float(row[price]) * 10:,.2f}".translate(str.maketrans(",.", ".,"))
            row[day] = ".".join(row[day].split("-")[::-1])
            writer.writerow(row)
    steps = DERIVE + " | convert(day=date)"
    for name in COMMANDS:
        jobs = {one: ours(one, steps)[name] for one in (path, "european.csv")}
        times = race(f"{name}: decimal commas, and the day first", jobs, rounds=2)
        ratio("european.csv", times["european.csv"] / times[path], at_most=1.5)


def memory(path):
    with open("wide.csv", "w") as file:
        file.write(",".join(["qty", "price", *(f"c{n}" for n in range(1_998))]) + "\n")
        file.writelines(",".join(map(str, range(n, n + 2_000))) + "\n" for n in range(6_000))
    print("\nPeak memory, as a share of its limit")
    for name, most in [("arrow", 250), ("lists", 100)]:
        for source in (path, "wide.csv"):
            for steps, limit in [(DERIVE, most), (DERIVE + ' | sort("total")', most + 150)]:
                peak = peak_memory(
                    *COMMANDS[name], f'read_csv("{source}")', steps, 'write_csv("out")'
                )
                ratio(
                    f"{name}, {source[:5]}{', sort' * ('sort' in steps)}: {peak:.0f} MB",
                    peak / limit,
                    at_most=1,
                )


def write_products(path, times=1):
    with open(path, "w") as file:
        file.write("product,title,maker\n")
        file.writelines(
            f"SKU-{n % 5_000:05},product {n},maker {n % 40}\n" for n in range(5_000 * times)
        )


def main():
    write_products("products.csv")
    for shape in (sales, orders):
        path = csv_file(ROWS, shape)
        streaming(path)
        sorting(path)
        into_sqlite(path)
    flawed(csv_file(ROWS, sales))
    european(csv_file(ROWS, sales))
    memory(csv_file(ROWS, sales))
