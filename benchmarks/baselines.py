"""Jobs beside the release 0.1.0, jq, polars, `Counter`, and pipekit's own plain run."""

import subprocess
import sys
from pathlib import Path

from benchmarks.files import STEPS, job, run, values_in
from benchmarks.orders import ROWS, csv_file, jsonl_file, orders, sales
from benchmarks.shapes import items
from benchmarks.timing import ROOT, process, race, ratio, script

RELEASE = "848535e"
LARGE = 10 * ROWS // 3


def written(name):
    return Path(name).read_bytes()


def beside_the_release():
    Path("release").mkdir(exist_ok=True)
    archive = process("git", "-C", ROOT, "archive", RELEASE, "pipekit")()
    subprocess.run(["tar", "-xC", "release"], input=archive, check=True)
    old = "env", "PYTHONPATH=release", sys.executable, "-Pm", "pipekit", "run"
    table, nested = csv_file(LARGE, sales), jsonl_file("nested.jsonl", items("nested", ROWS))
    for title, text in {
        "Decimal arithmetic": f'read_csv("{table}") | convert(qty=int, price=Decimal)'
        " | derive(total=qty * price, half=price / 2)",
        "Dates with format=": f'read_csv("{table}") | convert(day=to_date(format="%Y-%m-%d"))',
        "flatten_fields | explode": f'read_jsonl("{nested}") | flatten_fields | explode("tags")',
    }.items():
        contenders = {
            "pipekit": run(text, 'write_csv("pipekit")'),
            "0.1.0": process(*old, text, 'write_csv("0.1.0")'),
        }
        times = race(title, contenders, rounds=2, result=written)
        ratio("speed, to 0.1.0", times["0.1.0"] / times["pipekit"], at_least=2.5)


def json_lines():
    path = jsonl_file("orders.jsonl", orders(ROWS))
    steps = 'where(qty > 0) | derive(total=qty * price) | write_jsonl("pipekit")'
    program = "select(.qty > 0) | .total = .qty * .price"
    contenders = {
        "pipekit": run(f'read_jsonl("{path}") | {steps}'),
        "json": script("files", "with_json", path, "json"),
        "jq": process("sh", "-c", 'jq -c "$@" > jq', "-", program, path),
        "polars": script("polars_jobs", "json_lines", path, "polars"),
    }

    def totals(name):
        return [round(record["total"] * 100) for record in values_in(name)]

    times = race(f"JSON Lines in and out, {ROWS:,} rows", contenders, rounds=3, result=totals)
    ratio("speed, to json", times["json"] / times["pipekit"], at_least=3)
    ratio("speed, to jq", times["jq"] / times["pipekit"], at_least=2)
    ratio("speed, to polars", times["polars"] / times["pipekit"])


def word_counts():
    Path("prose.txt").write_text("\n".join(items("texts", LARGE)) + "\n")
    steps = 'read_lines("prose.txt") | words | aggregate(by={"word": row}, n=count())'
    contenders = {
        "pipekit": run(steps, 'write_csv("pipekit")'),
        "counter": script("files", "with_counter", "prose.txt", "counter"),
    }
    times = race(f"Word counts, {LARGE:,} lines", contenders, rounds=3, result=written)
    ratio("time, to Counter", times["pipekit"] / times["counter"], at_most=1.3)


def options():
    path = jsonl_file("orders.jsonl", orders(ROWS))
    for title, text in {
        "CSV": job(csv_file(LARGE)),
        "JSON Lines": f'read_jsonl("{path}") | {STEPS} | write_jsonl("pipekit")',
    }.items():
        more = {"plain": [], "--stats": ["--stats"], "--rejects": ["--rejects", "bad"]}
        contenders = {name: run(text, *own) for name, own in more.items()}
        times = race(f"Options, on {title}", contenders, rounds=3)
        for name in ("--stats", "--rejects"):
            ratio(name, times[name] / times["plain"], at_most=1.15)


def two_processes():
    use, path = ("--use", "benchmarks.peers.tables"), csv_file(LARGE, sales)
    for function in ("with_size", "with_likeness"):
        steps = f'read_csv("{path}") | {function}'
        jobs = {"one": steps, "two": f"parallel({steps}, workers=2)"}
        contenders = {name: run(text, f'write_csv("{name}")', *use) for name, text in jobs.items()}
        times = race(f"{function} over one large CSV", contenders, rounds=1, result=written)
        ratio("speed on two processes", times["one"] / times["two"], at_least=1.7)


def main():
    beside_the_release()
    json_lines()
    word_counts()
    options()
    two_processes()
