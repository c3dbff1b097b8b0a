"""File to file, as whole processes."""

import csv
import json
from functools import partial

from benchmarks.orders import ROWS, csv_file, jsonl_file, orders
from benchmarks.timing import PIPEKIT, peak_memory, process, race, ratio, script

run = partial(process, PIPEKIT, "run")
STEPS = "convert(qty=int, price=float) | where(qty > 0) | derive(total=qty * price)"


def job(path, steps=STEPS):
    return f'read_csv("{path}") | {steps} | write_csv("pipekit")'


def rows_in(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def values_in(path):
    with open(path) as file:
        return list(map(json.loads, file))


def csv_to_csv():
    peers = ["petl", "dictreader", "duckdb"]
    contenders = {name: script("files", f"with_{name}", csv_file(), name) for name in peers}
    contenders["polars"] = script("polars_jobs", "derive", csv_file(), "polars")
    times = race(
        f"CSV to CSV, {ROWS:,} rows",
        {"pipekit": run(job(csv_file())), **contenders},
        result=rows_in,
    )
    for name, target in zip(contenders, [2, 1.25, None, None], strict=True):
        ratio(f"speed, to {name}", times[name] / times["pipekit"], at_least=target)


def totals():
    def rounded(contender):
        rows = (line.replace('"', "").rpartition(",") for line in contender().decode().splitlines())
        return sorted(
            (start, round(float(last), 2)) for start, _, last in rows if last != "revenue"
        )

    steps = "convert(qty=int, price=float) | where(qty > 0) | "
    steps += 'aggregate(by="city", n=count(), revenue=sum(price))'
    contenders = {
        "pipekit": run(f'read_csv("{csv_file()}") | {steps} | write_csv'),
        "petl": script("files", "totals_with_petl", csv_file()),
        "duckdb": script("files", "totals_with_duckdb", csv_file()),
        "polars": script("polars_jobs", "printed_totals", csv_file()),
    }
    times = race(
        f"Totals by city, {ROWS:,} rows", {k: partial(rounded, c) for k, c in contenders.items()}
    )
    ratio("speed, to petl", times["petl"] / times["pipekit"], at_least=2.5)
    ratio("speed, to duckdb", times["duckdb"] / times["pipekit"])
    ratio("speed, to polars", times["polars"] / times["pipekit"])


def cliffs():
    with open(csv_file()) as clean, open("flawed.csv", "w") as flawed:
        flawed.writelines(
            line if n % 10_000 != 1 else "1,a,b,c,many,1,d,e\n" for n, line in enumerate(clean)
        )
    shapes = [{**o, "extra": 1} if o["id"] % 2 else dict(reversed(o.items())) for o in orders(ROWS)]
    from_json = 'read_jsonl("{}") | ' + STEPS + ' | write_csv("pipekit")'
    with_settings = STEPS.replace("float", 'to_float(thousands=",")').replace(
        "int", 'to_int(missing="NA")'
    )
    times = race(
        "Cliffs",
        {
            "plain": run(job(csv_file())),
            "another letter case": run(
                job(csv_file(), STEPS.replace("qty", "QTY").replace("price", "Price"))
            ),
            "stages with settings": run(job(csv_file(), with_settings)),
            "30 rejects": process(
                "sh",
                "-c",
                '"$@" 2>/dev/null; [ $? = 3 ]',
                "-",
                PIPEKIT,
                "run",
                job("flawed.csv"),
                "--rejects",
                "bad",
            ),
            "one shape": run(from_json.format(jsonl_file("same.jsonl", orders(ROWS)))),
            "alternating shapes": run(from_json.format(jsonl_file("shapes.jsonl", shapes))),
        },
        rounds=3,
        agree=False,
    )
    for name in ("another letter case", "stages with settings", "30 rejects"):
        ratio(name, times[name] / times["plain"], at_most=1.5)
    ratio("alternating shapes", times["alternating shapes"] / times["one shape"], at_most=1.5)


def growth():
    for name, steps, most in [
        ("CSV to CSV", STEPS, 11),
        ("With sort", STEPS + ' | sort("total")', 13),
    ]:
        jobs = {f"{rows:,} rows": job(csv_file(rows), steps) for rows in (ROWS, 10 * ROWS)}
        title = f"{name}, at ten times the input"
        small, large = race(
            title, {k: run(text) for k, text in jobs.items()}, rounds=1, agree=False
        ).values()
        ratio("time", large / small, at_most=most)
        small, large = (peak_memory(PIPEKIT, "run", text) for text in jobs.values())
        ratio(f"peak memory ({small:.0f} MB, {large:.0f} MB)", large / small, at_most=1.2)


def main():
    csv_to_csv()
    totals()
    cliffs()
    growth()
