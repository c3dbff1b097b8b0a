"""The cost of composition itself: calls, streams and start-up."""

import sys

import cytoolz
import fasttransform
import streamable
import toolz

from benchmarks.timing import PIPEKIT, process, race, ratio
from pipekit import Pipeline

STEPS = [eval(f"lambda number: number + {n}") for n in range(10)]  # ten separate functions


def with_total(record):
    return {**record, "total": record["qty"] * record["price"]}


def with_tax(record):
    return {**record, "tax": record["total"] * 0.2}


def with_due(record):
    return {**record, "due": record["total"] + record["tax"]}


def in_stock(record):
    return record["qty"] > 0


def calls():
    def repeated(function, times=100_000):
        def contender():
            for number in range(times):
                result = function(number)
            return result - number

        return contender

    times = race(
        "100,000 calls of 10 small stages",
        {
            "pipekit": repeated(Pipeline(STEPS)),
            "cytoolz": repeated(cytoolz.compose_left(*STEPS)),
            "toolz": repeated(toolz.compose_left(*STEPS)),
            "fasttransform (10,000 calls)": repeated(fasttransform.Pipeline(STEPS), 10_000),
        },
        rounds=15,
    )
    ratio("time, to cytoolz", times["pipekit"] / times["cytoolz"], at_most=1.0)
    ratio("time, to toolz", times["pipekit"] / times["toolz"])
    ratio("time, to fasttransform", times["pipekit"] / times["fasttransform (10,000 calls)"] / 10)


def building():
    five, names = STEPS[:5], ["strip", "lowercase", "remove_spaces"]
    built = Pipeline(five)
    cases = {
        "build five functions, and call": (lambda: Pipeline(five)(1), 25),
        "build three names, and call": (lambda: Pipeline.from_names(names)(" A b"), 40),
        "stream one item": (lambda: list(built.stream([1])), 10),
        "run one item": (lambda: built.run([1]), 60),
        "toolz: build five, and call": (lambda: toolz.compose_left(*five)(1), None),
    }

    def repeated(function):
        def contender():
            for _ in range(1_000):
                function()

        return contender

    contenders = {name: repeated(function) for name, (function, _) in cases.items()}
    times = race("1,000 small uses", contenders, rounds=30)
    *ours, theirs = cases
    for name in ours:
        ratio(name, times[name] / times[theirs], at_most=cases[name][1])


def total_due(records):
    total = 0
    for record in records:
        total += record["due"]
    return total


def streams():
    records = [{"id": n, "name": "x", "qty": n % 10, "price": n / 7} for n in range(200_000)]

    def loop():
        for record in records:
            yield with_due(with_tax(with_total(record)))

    def filtering_loop():
        for record in records:
            if in_stock(record):
                yield with_due(with_tax(with_total(record)))

    functions = Pipeline([with_total, with_tax, with_due])
    times = race(
        "200,000 dicts through three plain functions",
        {
            "pipekit": lambda: total_due(functions.stream(records)),
            "hand-written loop": lambda: total_due(loop()),
            "toolz": lambda: total_due(map(toolz.compose(with_due, with_tax, with_total), records)),
            "streamable": lambda: total_due(
                streamable.stream(records).map(with_total).map(with_tax).map(with_due)
            ),
        },
        rounds=15,
    )
    ratio("time, to the loop", times["pipekit"] / times["hand-written loop"], at_most=1.1)

    expressions = Pipeline.parse(
        "where(qty > 0) | derive(total=qty * price) | derive(tax=total * 0.2)"
        " | derive(due=total + tax)"
    )
    times = race(
        "200,000 dicts through one where and three derives",
        {
            "pipekit": lambda: total_due(expressions.stream(records)),
            "hand-written loop": lambda: total_due(filtering_loop()),
        },
        rounds=15,
    )
    ratio("time, to the loop", times["pipekit"] / times["hand-written loop"], at_most=0.7)


def start_up():
    times = race(
        "Start-up, whole process",
        {
            "import pipekit": process(sys.executable, "-c", "from pipekit import Pipeline"),
            "pipekit run": process(PIPEKIT, "run", "--value", "X", "lowercase"),
            "import streamable": process(sys.executable, "-c", "import streamable"),
        },
        rounds=20,
        agree=False,
    )
    ratio(
        "import, to streamable's", times["import pipekit"] / times["import streamable"], at_most=1.0
    )
    ratio("run, to that import", times["pipekit run"] / times["import streamable"], at_most=1.5)


def main():
    calls()
    building()
    streams()
    start_up()
