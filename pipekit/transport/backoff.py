"""How long to wait before another attempt."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """Return a wait that doubles from `first` to `longest`. Jitter spreads out the clients."""
    return float(min(first * 2 ** min(failures - 1, 20), longest) * random.uniform(1, 1.5))
