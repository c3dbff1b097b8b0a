"""The cost of a hit from a cache's file."""

import diskcache
import joblib

from benchmarks.timing import race, ratio
from pipekit.stages import cached

TEXTS = [f"Review number {n}: the kettle is quick, but rather loud." for n in range(500)]


def classify(text):
    return {"label": "positive", "score": len(text) / 100}


def hits():
    def contender(function):
        for text in TEXTS:
            function(text)
        return lambda: [function(text) for text in TEXTS]

    with diskcache.Cache("diskcache") as peer:
        times = race(
            "500 hits from a file",
            {
                "pipekit": contender(cached(classify, "calls.db")),
                "diskcache": contender(peer.memoize()(classify)),
                "joblib": contender(joblib.Memory("joblib", verbose=0).cache(classify)),
                "pipekit, in memory": contender(cached(classify)),
            },
            rounds=15,
        )
    ratio("speed, to diskcache", times["diskcache"] / times["pipekit"], at_least=2)
    ratio("speed, to joblib", times["joblib"] / times["pipekit"], at_least=10)


def main():
    hits()
