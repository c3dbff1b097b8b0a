"""Every name of the catalogue, through each interface, beside its plain script.

`EVERY="sort take"` times only those. `EVERY_ITEMS` is the large size, and `EVERY_ROUNDS` the number
of rounds at that size. On a busy machine, `EVERY_CLOCK=process_time` gives steadier figures, but
it counts neither waits nor other processes, and so is of no use for the interface `command`.
"""

import gc
import os
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks.peers import connectors, stages
from benchmarks.peers.connectors import SINKS, SOURCES, write_jsonl
from benchmarks.shapes import SHAPES, items
from benchmarks.timing import PIPEKIT, process, script
from pipekit import Pipeline
from pipekit.core.catalogue import BUILT_IN_NAMES
from pipekit.io import read_frame

SIZES = 10, int(os.environ.get("EVERY_ITEMS", 300_000))
INTERFACES = os.environ.get("EVERY_INTERFACES", "call stream run command").split()
ROUNDS = int(os.environ.get("EVERY_ROUNDS", 2))
CLOCK = getattr(time, os.environ.get("EVERY_CLOCK", "perf_counter"))
STAGES = stages.STAGES | {"fetch": ('fetch(env("SHOP"), into="shop")', "narrow", connectors.fetch)}
SHARES = {"fetch": 300, "write_excel": 5, "read_excel": 5, "parallel": 5, "timeout": 100}
"""These take that many times fewer items, as each is slow for the script too."""
UNTIMED = {"env"}
"""A reference, and no stage."""


AS_OUT = '"$@" > printed && for f in out.xlsx printed; do [ -e out -o ! -e $f ] || mv $f out; done'


def parse(text):
    return Pipeline.parse(text, trusted=True, use=[stages])


def seconds(contender):
    for name in ("out", "state"):
        Path(name).unlink(missing_ok=True)
    gc.collect()
    start = CLOCK()
    result = contender()
    return CLOCK() - start, result


def share(ours, theirs, rounds, outcome):
    """Return pipekit's best time as a share of the script's. Their outcomes must agree."""
    best, outcomes = [float("inf")] * 2, [None, None]
    for _ in range(rounds):
        for place, contender in enumerate((ours, theirs)):
            taken, result = seconds(contender)
            best[place] = min(best[place], taken)
            outcomes[place] = outcomes[place] or outcome(result)
    if outcomes[0] != outcomes[1]:
        raise SystemExit(f"the results differ: {outcomes}")
    return best[0] / best[1]


def commands(name, *texts):
    line = "sh", "-c", AS_OUT, "-", PIPEKIT, "run"
    options = ["--use", "benchmarks.peers.stages"] * (
        name in ("fold", "of_fields", "parallel", "timeout", "unpack")
    )
    options += ["--state", "state"] * (name == "incremental")
    return process(*line, *texts, *options), script("connectors", "command", name)


def counted(read):
    return lambda result: sum(1 for _ in read("out"))


def of_stage(name, given):
    text, _, plain = STAGES[name]
    pipeline, by_hand = parse(text), lambda: list(plain(given))
    outcome = len if name == "describe" else lambda result: hash(repr(result))
    if function := getattr(plain, "function", None):
        yield (
            "call",
            lambda: list(map(pipeline, given)),
            lambda: list(map(function, given)),
            outcome,
        )
    yield "stream", lambda: list(pipeline.stream(given)), by_hand, outcome
    yield "run", lambda: pipeline.run(given).items, by_hand, outcome
    if "command" in INTERFACES:
        write_jsonl("items", given)
        line = commands(name, 'read_jsonl("items")', text, 'write_jsonl("out")')
        yield "command", *line, counted(connectors.read_lines)


def of_source(name, given):
    text, _, write, read = SOURCES[name]
    Path("in").unlink(missing_ok=True)
    write("in", given)
    if name == "read_frame":
        frame = connectors.frame_in("in")
        pipeline, by_hand = read_frame(frame), frame.to_pylist
    else:
        pipeline, by_hand = parse(text), lambda: list(read("in"))
        line = commands(name, text, 'write_jsonl("out", mode="append")')
        yield "command", *line, counted(connectors.read_lines)
    options = {"state": "state"} if name == "incremental" else {}
    if not options:
        yield "stream", lambda: list(pipeline.stream()), by_hand, len
    yield "run", lambda: pipeline.run(**options).items, by_hand, len


def of_sink(name, given):
    text, _, write, read = SINKS[name]
    pipeline = parse(text)

    def run():
        with open("printed", "w") as file, redirect_stdout(file):
            pipeline.run(given)
        os.rename(next(filter(os.path.exists, ["out", "out.xlsx", "printed"])), "out")

    outcome = (lambda result: True) if name == "write_table" else counted(read)
    yield "run", run, partial(write, "out", given), outcome
    if "command" in INTERFACES:
        write_jsonl("items", given)
        yield "command", *commands(name, 'read_jsonl("items")', text), outcome


def cases_with(name):
    for cases, ways in [(STAGES, of_stage), (SOURCES, of_source), (SINKS, of_sink)]:
        if name in cases:
            return cases, ways
    raise SystemExit(f"{name} has no plain script\nadd one in benchmarks/peers")


def rows_of(name):
    cases, ways = cases_with(name)
    for kind in [cases[name][1]] if cases[name][1] else SHAPES:
        row = {}
        for size in SIZES:
            given = items(kind, max(size // SHARES.get(name, 1), 10))
            for interface, ours, theirs, outcome in ways(name, given):
                if interface in INTERFACES:
                    rounds = (1, 2) if interface == "command" else (ROUNDS, 10)
                    row[size, interface] = share(ours, theirs, rounds[size == 10], outcome)
        yield f"{name}, {kind}", row


@contextmanager
def server():
    """Serve the working folder on loopback."""
    Path("shop").write_text('{"id": 1, "floor": 2}')
    line = sys.executable, "-um", "http.server", "0", "-b", "127.0.0.1"
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as own:
        try:
            url = f"http://127.0.0.1:{int(own.stdout.readline().split()[5])}"
            Path("url").write_text(url)
            os.environ.update(URL=f"{url}/in", SHOP=f"{url}/shop?n={{id}}")
            yield
        finally:
            own.kill()


def line_of(title, row):
    cells = (row.get((size, interface)) for size in SIZES[::-1] for interface in INTERFACES)
    return f"  {title:28}" + "".join(f"{cell:9.2f}" if cell else " " * 9 for cell in cells)


def main():
    write_jsonl("shops.jsonl", stages.SHOPS)
    names = os.environ.get("EVERY", "").split() or sorted({*BUILT_IN_NAMES} - UNTIMED)
    print(f"\nTime, to the plain script: on {SIZES[1]:,} items, and then on {SIZES[0]}")
    print(" " * 30 + "".join(f"{interface:>9}" for interface in INTERFACES * 2))
    rows = {}
    with server():
        for name in names:
            for title, rows[title] in rows_of(name):
                print(line_of(title, rows[title]), flush=True)
    worst = {
        title: max((one for (size, _), one in row.items() if size > 10), default=0)
        for title, row in rows.items()
    }
    print("\nOver the target of 1.5 on large input, worst first")
    for title in sorted(worst, key=worst.get, reverse=True):
        if worst[title] > 1.5:
            print(line_of(title, rows[title]))
