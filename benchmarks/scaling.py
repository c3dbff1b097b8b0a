"""`parallel`, with the start of its workers included."""

import asyncio
import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import streamable

from benchmarks.timing import PIPEKIT, process, race, ratio, script
from pipekit import Pipeline
from pipekit.stages import parallel


def spin(turns, number):
    for _ in range(turns):
        number = (number * 31 + 7) % 1_000_003
    return number


def stage_of(seconds):
    """A function that keeps a core busy for about that long."""
    start = time.perf_counter()
    spin(2_000_000, 1)
    return partial(spin, max(round(seconds / (time.perf_counter() - start) * 2_000_000), 1))


def totals(work, count, **others):
    return {
        "serial": lambda: sum(Pipeline([work]).stream(range(count))),
        "two processes": lambda: sum(parallel(work, 2).stream(range(count))),
        **others,
    }


def busy():
    times = race("10,000 items of 1 ms", totals(stage_of(1e-3), 10_000), rounds=2)
    ratio("speed, to serial", times["serial"] / times["two processes"], at_least=1.7)

    work = stage_of(20e-6)

    def with_streamable():
        with ProcessPoolExecutor(2) as pool:
            return sum(streamable.stream(range(50_000)).map(work, concurrency=pool))

    times = race(
        "50,000 items of 20 µs", totals(work, 50_000, streamable=with_streamable), rounds=2
    )
    ratio("speed, to streamable", times["streamable"] / times["two processes"], at_least=3)


def break_even():
    for micros, count in [
        (1, 2_000_000),
        (2, 1_000_000),
        (5, 400_000),
        (10, 200_000),
        (1_000, 250),
        (1_000, 500),
    ]:
        times = race(
            f"{count:,} items of {micros} µs", totals(stage_of(micros / 1e6), count), rounds=2
        )
        ratio("speed, to serial", times["serial"] / times["two processes"])


def waits():
    def blocking(item):
        time.sleep(0.01)
        return item

    async def awaiting(item):
        return await asyncio.sleep(0.01, item)

    contenders = {"threads": parallel(blocking, 100, "threads"), "async": parallel(awaiting, 100)}
    times = race(
        "1,000 waits of 10 ms on 100 workers",
        {name: lambda p=p: p.run(range(1_000)).items for name, p in contenders.items()},
    )
    for name, seconds in times.items():
        ratio(f"{name}, to the ideal time", seconds / 0.1, at_most=2)


def word_count():
    pick = random.Random(1)
    vocabulary = [f"Word{n}" for n in range(20_000)]
    weights = [1 / rank for rank in range(1, 20_001)]
    for number in range(16):
        text = pick.choices(vocabulary, weights, k=500_000)
        with open(f"text-{number}.txt", "w") as file:
            file.writelines(" ".join(text[n : n + 10]) + "\n" for n in range(0, len(text), 10))
    counts = 'read_lines("text-*.txt") | lowercase | words | aggregate(by={"word": row}, n=count())'
    printed = 'sort("word") | derive(line=f"{word},{n}") | pluck("line")'
    contenders = {
        "serial": process(PIPEKIT, "run", counts, printed),
        "two processes": process(PIPEKIT, "run", f"parallel({counts}, 2)", printed),
        "two processes, with fold": script("scaling", "with_fold", "text-*.txt"),
        "dask.bag": script("scaling", "with_bag", "text-*.txt"),
    }
    times = race("8,000,000 words in 16 files, whole process", contenders, rounds=3)
    ratio("aggregate, to dask.bag", times["two processes"] / times["dask.bag"])
    ratio("fold, to dask.bag", times["two processes, with fold"] / times["dask.bag"], at_most=1)


def main():
    busy()
    break_even()
    waits()
    word_count()
