"""How long to wait before another attempt."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """From `first` on, it doubles up to `longest`. Jitter keeps clients from retrying in step."""
    return float(min(first * 2 ** min(failures - 1, 20), longest) * random.uniform(1, 1.5))
