"""The errors of conversions, and the test for a missing value."""

import json
import re
from functools import partial
from typing import Any

from pipekit.errors import DataError, show
from pipekit.records.fields import Texts, keyword, listed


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


def is_missing(value: Any, missing: Texts) -> bool:
    if not isinstance(value, str):
        return value is None
    return not value.strip() or value.strip() in listed(missing)


def unreadable(value: Any, wanted: str, name: str, missing: Texts, **settings: Any) -> DataError:
    is_word = isinstance(value, str) and len(value) < 16 and not re.search(r"\d", value)
    how = spelled(name, **settings, missing=[*listed(missing), value.strip()]) if is_word else ""
    return ConversionError(value, f"is not {wanted}", ("if that marks a blank", how))
