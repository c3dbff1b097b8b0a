"""The errors of conversions, and the marks of a missing value."""

import json
import re
from functools import partial
from typing import Any

from pipekit.core.errors import DataError, show
from pipekit.values.fields import Texts, keyword, listed

MISSING_MARKS = ("NA", "N/A", "NaN", "null", "#N/A")
"""What other programs write for a missing value. Letter case does not count."""
_LOWER_MARKS = frozenset(mark.lower() for mark in MISSING_MARKS)


class ConversionError(DataError):
    """A value does not convert. Each hint is a case, and the conversion to write in that case."""

    def __init__(
        self, value: Any, problem: str, *hints: tuple[str, str], field: Any = None
    ) -> None:
        value = str(value) if isinstance(value, str) else value
        self.facts: tuple[Any, ...] = value, problem, *hints
        self.field = field
        subject = show(value) if field is None else f"{field} is {show(value)}, which"
        lines = (
            f"\n{case}, write {how if field is None else f'convert({keyword(field, how)})'}"
            for case, how in hints
            if how
        )
        super().__init__(f"{subject} {problem}{''.join(lines)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ConversionError, field=self.field), self.facts, vars(self)


def spelled(name: str, **settings: Any) -> str:
    """Return the text of a conversion with some settings."""
    given = [
        f"{key}={value if value is True else json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
        if value
    ]
    return f"{name}({', '.join(given)})" if given else name


def is_missing_mark(text: str) -> bool:
    """Tell whether a text is one of the usual marks of a missing value, such as NA."""
    return text.strip().lower() in _LOWER_MARKS


def unreadable(value: Any, wanted: str, name: str, missing: Texts, **settings: Any) -> DataError:
    """Make the error for a value. If it is a short word, the hint adds it to `missing`."""
    is_word = isinstance(value, str) and len(value) < 16 and not re.search(r"\d", value)
    if not is_word:
        return ConversionError(value, f"is not {wanted}")
    if missing is None:
        missing = list(MISSING_MARKS)  # a list takes the place of the usual marks
    how = spelled(name, **settings, missing=[*listed(missing), value.strip()])
    return ConversionError(value, f"is not {wanted}", ("if that marks a blank", how))
