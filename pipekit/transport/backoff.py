"""How long to wait before another attempt."""

import random

_MOST_DOUBLINGS = 20


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the seconds to wait, which double with each failure from `first` up to `longest`.

    Up to half as much again is added at random, so that clients do not all return at once.
    """
    doublings = min(failures - 1, _MOST_DOUBLINGS)
    seconds = min(first * 2.0**doublings, longest)
    return seconds * random.uniform(1, 1.5)
