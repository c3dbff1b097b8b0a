"""Writing the `convert(...)` that would type some columns, as text to paste."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import Any, NamedTuple

from pipekit.core.errors import DataError
from pipekit.core.labels import quote
from pipekit.values import dates, numbers
from pipekit.values.fields import is_bare_name
from pipekit.values.numbers import THOUSANDS
from pipekit.values.spellings import DAY_FIRST, Spelling

_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "int": numbers.to_int,
    "float": numbers.to_float,
    "Decimal": numbers.to_decimal,
    "date": dates.to_date,
    "datetime": dates.to_datetime,
}
_WIDER = {"float": "Decimal", "date": "datetime"}
"""The type to try next, where a type would lose a part of some cell."""
_TIMES_OF_DAY = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"

_Settings = dict[str, str]
Examples = Mapping[str, Decimal | datetime]
"""Some cells of a column, each with what it means."""


class Conversion(NamedTuple):
    """A type, with the settings that say how a column spells it."""

    kind: str
    settings: Mapping[str, str]

    def reads(self, examples: Examples) -> bool:
        """Tell whether it gives each cell its meaning."""
        convert = _CONVERSIONS[self.kind]
        try:
            results = [convert(text, **self.settings) for text in examples]
        except DataError:
            return False
        return all(map(_has_meaning, results, examples.values()))

    def __str__(self) -> str:
        if not self.settings:
            return self.kind
        settings = ", ".join(f"{name}={_quoted(text)}" for name, text in self.settings.items())
        return f"to_{self.kind.lower()}({settings})"


def _has_meaning(result: Any, meaning: Decimal | datetime) -> bool:
    if isinstance(meaning, Decimal):
        return result is not None and Decimal(str(result)) == meaning
    return result in (meaning, meaning.date())


def conversion_for(kind: str, way: str, spelling: Spelling, examples: Examples) -> Conversion:
    """Return the conversion of a column, with its spelling written out unless that is plain.

    Where no one setting fits all cells, the bare type leaves the spelling to the column.
    """
    choices: list[_Settings]
    if spelling.is_plain:
        choices = [{}]
    elif kind in ("date", "datetime"):
        choices = list(_date_settings(way, examples))
    else:
        choices = list(_number_settings(way, spelling, examples))
    for candidate in (kind, _WIDER.get(kind, kind)):
        for settings in choices:
            conversion = Conversion(candidate, settings)
            if conversion.reads(examples):
                return conversion
    return Conversion(kind, {})


def _number_settings(point: str, spelling: Spelling, examples: Examples) -> Iterator[_Settings]:
    """Yield the settings that a column of numerals may need, the fewest first."""
    settings = {"decimal": point}
    if spelling.currency:
        settings["currency"] = spelling.currency
    yield settings
    for mark in THOUSANDS:
        if mark != point and any(mark in text for text in examples):
            yield settings | {"thousands": mark}


def _date_settings(order: str, examples: Examples) -> Iterator[_Settings]:
    """Yield the formats that a column of dates may have."""
    parts = ["%d", "%m", "%Y"] if order == DAY_FIRST else ["%m", "%d", "%Y"]
    for separator, time_of_day in product("./-", _TIMES_OF_DAY):
        if all(separator in text for text in examples):
            yield {"format": separator.join(parts) + time_of_day}


def _quoted(text: str) -> str:
    """Write a literal with no apostrophe, so that it can stand in a shell's single quotes."""
    return quote(text).replace("'", r"\x27")


def convert_line(conversions: Mapping[str, str]) -> str:
    """Write the stage that converts each field as given."""
    if all(name.isascii() and is_bare_name(name) for name in conversions):
        settings = ", ".join(f"{name}={how}" for name, how in conversions.items())
        return f"convert({settings})"
    pairs = ", ".join(f"{_quoted(name)}: {how}" for name, how in conversions.items())
    return f"convert({{{pairs}}})"
