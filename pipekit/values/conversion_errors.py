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
_LONGEST_MARK = 15
"""A longer text is not suggested as a mark of a missing value."""


class ConversionError(DataError):
    """A value does not convert.

    Each hint is a pair: a case such as "for a decimal comma", and the conversion to write in that
    case. A hint with no conversion is left out.
    """

    def __init__(
        self, value: Any, problem: str, *hints: tuple[str, str], field: Any = None
    ) -> None:
        if isinstance(value, str):
            value = str(value)  # a cell would keep its whole column's spelling
        self.facts: tuple[Any, ...] = value, problem, *hints
        """Its arguments, from which it is made again once the field is known."""
        self.field = field
        subject = show(value) if field is None else f"{field} is {show(value)}, which"
        lines = [f"{subject} {problem}"]
        for case, conversion in hints:
            if not conversion:
                continue
            if field is None:
                lines.append(f"{case}, write {conversion}")
            else:
                lines.append(f"{case}, write convert({keyword(field, conversion)})")
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ConversionError, field=self.field), self.facts, vars(self)


def conversion_text(name: str, **settings: Any) -> str:
    """Return a conversion as the user would write it, with those settings that have a value."""
    given = []
    for key, value in settings.items():
        if value is True:
            given.append(f"{key}=True")
        elif value:
            given.append(f"{key}={json.dumps(value, ensure_ascii=False)}")
    if not given:
        return name
    return f"{name}({', '.join(given)})"


def is_missing_mark(text: str) -> bool:
    """Tell whether a text is one of the usual marks of a missing value, such as NA."""
    return text.strip().lower() in _LOWER_MARKS


def unreadable(value: Any, wanted: str, name: str, missing: Texts, **settings: Any) -> DataError:
    """Make the error for a value that the conversion `name` cannot read as what is `wanted`.

    If the value is a short word, the hint adds it to `missing`.
    """
    is_short = isinstance(value, str) and len(value) <= _LONGEST_MARK
    if not is_short or re.search(r"\d", value):
        return ConversionError(value, f"is not {wanted}")
    if missing is None:
        missing = list(MISSING_MARKS)  # a list takes the place of the usual marks
    how = conversion_text(name, **settings, missing=[*listed(missing), value.strip()])
    return ConversionError(value, f"is not {wanted}", ("if that marks a blank", how))
