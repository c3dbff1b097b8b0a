"""Regular expressions, and the checks of one that a user has written."""

import re
from collections.abc import Callable
from functools import lru_cache

compiled_pattern: Callable[[str], re.Pattern[str]] = lru_cache(maxsize=256)(re.compile)
"""Compile a pattern once. The cache of `re` itself is slower to reach."""


def check_raw(text: str) -> str:
    """Return a pattern or a replacement. Raise ValueError if its backslashes have been lost."""
    if re.search("[\x01-\x08]", text):
        raise ValueError(r"\b or \1 has become a control character" + '\nwrite it as r"..."')
    return text


def check_pattern(pattern: str) -> str:
    """Return a pattern. Raise ValueError if it is no regular expression."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern
