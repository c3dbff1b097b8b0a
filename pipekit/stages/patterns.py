"""`sub`, which replaces by a regular expression, and the type of a setting that is one."""

import re
from typing import Annotated

from pipekit.core.decorator import stage
from pipekit.core.traits import Role
from pipekit.stages.text import not_text
from pipekit.values.patterns import check_pattern, check_raw, compiled_pattern

Pattern = Annotated[str, check_raw, check_pattern, Role.PATTERN]


def _check_replacement(pattern: str, replacement: str) -> None:
    if isinstance(pattern, str) and isinstance(replacement, str):
        try:
            re.sub(pattern, replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"the replacement does not fit the pattern: {error}") from None


@stage(pure=True, remember=False, check=_check_replacement)
def sub(
    text: str, pattern: Pattern, replacement: Annotated[str, check_raw, Role.REPLACEMENT]
) -> str:
    """Replace each match of a regular expression.

    >>> sub("[0-9]+", "#")("room 101")
    'room #'
    """
    if not isinstance(text, str):
        not_text(text)
    return compiled_pattern(pattern).sub(replacement, text)
