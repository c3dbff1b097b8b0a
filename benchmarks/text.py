"""The text stages, as calls and over a file of lines."""

import random
from functools import partial
from pathlib import Path

from benchmarks.orders import ROWS
from benchmarks.peers.text import BY_HAND, CLEAN
from benchmarks.timing import PIPEKIT, process, race, ratio, script
from pipekit import Pipeline

WORDS = "the Order was shipped, on time! unitPrice (USD) 42 e-mail: café Müller 3.50 it's OK"


def lines(count):
    pick, words = random.Random(1), WORDS.split()
    return [" ".join(pick.choices(words, k=pick.randint(2, 14))) for _ in range(count)]


def main():
    texts = lines(ROWS)
    Path("lines.txt").write_text("\n".join(texts) + "\n")
    for stages, by_hand in BY_HAND.items():
        most = 1.2 if stages == CLEAN else 2
        functions = {"pipekit": Pipeline.parse(stages), "by hand": by_hand}
        calls = {
            name: partial(lambda f: list(map(f, texts[:50_000])), f)
            for name, f in functions.items()
        }
        times = race(f"{stages}, 50,000 calls", calls)
        ratio("time, to the function", times["pipekit"] / times["by hand"], at_most=most)
        job = f'read_lines("lines.txt") | {stages} | write_lines("pipekit")'
        runs = {
            "pipekit": process(PIPEKIT, "run", job),
            "script": script("text", "over_lines", stages, "lines.txt", "script"),
        }
        times = race(
            f"{stages}, {ROWS:,} lines", runs, rounds=3, result=lambda name: Path(name).read_text()
        )
        ratio("time, to the script", times["pipekit"] / times["script"], at_most=most)
