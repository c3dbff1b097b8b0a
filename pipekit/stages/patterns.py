"""The stage for regular expressions, and the checks of its settings."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from pipekit.core.decorator import stage
from pipekit.core.traits import Role
from pipekit.stages.text import not_text

compiled_pattern: Callable[[str], re.Pattern[str]] = lru_cache(maxsize=256)(re.compile)
"""The cache of `re` itself is slower to reach."""


def _raw(text: str) -> str:
    if re.search("[\x01-\x08]", text):
        raise ValueError(r"\b or \1 has become a control character" + '\nwrite it as r"..."')
    return text


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, _raw, _pattern, Role.PATTERN]


def _check_replacement(pattern: str, replacement: str) -> None:
    if isinstance(pattern, str) and isinstance(replacement, str):
        try:
            re.sub(pattern, replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"the replacement does not fit the pattern: {error}") from None


@stage(pure=True, remember=False, check=_check_replacement)
def sub(text: str, pattern: Pattern, replacement: Annotated[str, _raw, Role.REPLACEMENT]) -> str:
    """Replace each match of a regular expression.

    >>> sub("[0-9]+", "#")("room 101")
    'room #'
    """
    return (
        compiled_pattern(pattern).sub(replacement, text)
        if isinstance(text, str)
        else not_text(text)
    )
