"""How a column spells its numbers or dates: `4,70` or `4.70`, and the day or the month first.

A `Reading` has what one cell means in each way of spelling. A `Spelling` starts with all ways, and
each cell of the column rules out those that it does not fit. `InColumn` wraps a conversion, and
hands it each text as a `Cell`, which carries the spelling of its column.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pipekit.values.conversion_errors import MISSING_MARKS, ConversionError, is_missing_mark
from pipekit.values.fields import Texts, listed

POINT = "."
"""The way to spell a numeral with a decimal point."""
COMMA = ","
"""The way to spell a numeral with a decimal comma."""
DAY_FIRST = "day first"
MONTH_FIRST = "month first"
WAYS = {"number": (POINT, COMMA), "date": (DAY_FIRST, MONTH_FIRST)}
"""The ways to spell each kind of value, "number" and "date"."""
MIXED = "several currency signs"
"""Stands for the currency of a column whose cells have more than one."""
_WAYS_IN_WORDS = {
    POINT: "a decimal point",
    COMMA: "a decimal comma",
    DAY_FIRST: "the day first",
    MONTH_FIRST: "the month first",
}
_MARKS_AS_NONE = f"None for {', '.join(MISSING_MARKS)}; missing=[] refuses those"


class Reading(NamedTuple):
    """What one cell may mean."""

    values: dict[str, Any]
    """Its value in each way of spelling that it fits."""
    currency: str = ""
    is_plain: bool = False
    """It can be read without knowing the spelling of its column."""
    needs_thousands: bool = False
    """It is of the wanted type only if its comma groups thousands, as `6,718` is an int."""


class Question(NamedTuple):
    """What a conversion needs to know of a column."""

    kind: str
    """The kind of value that it reads: "number" or "date"."""
    read: Callable[..., Reading]
    """Takes a cell and then the `settings`, and returns what the cell may mean."""
    settings: tuple[Any, ...] = ()


@dataclass(eq=False)
class Spelling:
    """How a column is spelled, as far as its cells have shown that."""

    ways: tuple[str, ...] = ()
    """The ways that no cell has ruled out. If none is left, only plain cells are read."""
    currency: str = ""
    assumes_point: bool = True
    """`1.299` is a fraction, unless a cell shows otherwise."""
    read_more: Callable[["Spelling"], None] | None = field(default=None, repr=False)
    """Reads further rows of the file until one way is left. It is None if there is no need."""
    is_ambiguous: bool = False
    """Some cell has a different value in each way."""
    is_plain: bool = True
    """No cell has needed the spelling."""
    needs_thousands: bool = False
    """A cell, such as `6,718` as an int, has made sense only with a comma for thousands."""

    def vote(self, reading: Reading, *, is_late: bool = False) -> None:
        """Rule out the ways that a cell does not fit.

        A cell `is_late` if the column is being converted already. If such a one has another
        currency it is ignored here, and fails when it is converted.
        """
        has_other_currency = bool(self.currency) and reading.currency not in ("", self.currency)
        if not reading.values or (has_other_currency and is_late):
            return
        if has_other_currency:
            self.currency = MIXED
        elif not self.currency:
            self.currency = reading.currency
        if len(set(reading.values.values())) > 1:
            self.is_ambiguous = True
        if not reading.is_plain:
            self.is_plain = False
        if reading.needs_thousands:
            self.needs_thousands = True
        self.ways = tuple(way for way in self.ways if way in reading.values)
        if not self.ways:
            self.assumes_point = True

    def take_likelier_way(self) -> None:
        """Take a comma for thousands, if a cell needs that and none has shown a decimal comma."""
        if self.needs_thousands and self.assumes_point and POINT in self.ways:
            self.ways = (POINT,)

    def choose(self, reading: Reading) -> Any:
        """Return a cell's value, if that is the same in all ways that are left, or else None."""
        has_other_currency = reading.currency not in ("", self.currency)
        read_more = self.read_more  # another thread may clear the attribute
        if read_more and (has_other_currency or len(self._meanings(reading)) > 1):
            read_more(self)
        meanings = self._meanings(reading)
        if len(meanings) == 1 and reading.currency in ("", self.currency):
            return meanings.pop()
        return None

    def _meanings(self, reading: Reading) -> set[Any]:
        """Return a cell's values in the ways that are left, with None for one it does not fit."""
        return set(map(reading.values.get, self.ways))

    @property
    def point(self) -> str:
        """The decimal mark of a simple numeral, or an empty text while that is in doubt."""
        ways = self.ways
        if len(ways) == 1:
            return ways[0]
        if not ways or (self.assumes_point and not self.read_more):
            return POINT
        return ""

    @property
    def key(self) -> Any:
        """A value that is equal for two spellings that read all cells alike."""
        if self.read_more:  # it may yet change
            return self
        return self.ways, self.currency, self.assumes_point

    def __str__(self) -> str:
        parts = []
        if self.needs_thousands and self.ways == (POINT,):
            parts.append("a comma for thousands")
        elif len(self.ways) == 1:
            parts.append(_WAYS_IN_WORDS[self.ways[0]])
        if self.currency == MIXED:
            parts.append(MIXED)
        elif self.currency:
            parts.append(f"the sign {self.currency}")
        return " and ".join(parts)

    def contradicted_by(self, text: str) -> ConversionError:
        """Make the error for a cell that does not fit this spelling."""
        described = str(self) or "no currency sign"
        problem = f"does not fit its column, which has {described}"
        return ConversionError(text, f"{problem}\ncorrect the cell, or add rejects=")


PLAIN = Spelling()
"""The spelling that reads only plain cells, such as `4.70` and `2024-01-31`."""


class UnknownSpelling(Spelling):
    """The spelling of those values of a run whose column is not known. It reads only plain ones.

    Once a file of the run may use the point for thousands, `1.299` is no longer plain.
    """

    def __init__(self) -> None:
        self.read_more = None
        self.is_doubtful = False
        """Some file of the run may have a decimal comma."""
        self.samples: list[Any] = []
        """The samples of the run's files that have not been looked at yet."""

    @property
    def assumes_point(self) -> bool:  # type: ignore[override]
        if self.samples:
            if any(sample.doubts_the_point() for sample in list(self.samples)):
                self.is_doubtful = True
            self.samples = []
        return not self.is_doubtful

    @property
    def point(self) -> str:
        return POINT if self.assumes_point else ""

    @property
    def key(self) -> Any:
        return self


class Cell(str):
    """A text that knows the spelling of its column."""

    spelling = PLAIN
    read_with = ""
    """What its conversion has assumed, for a note."""


def note_reading(text: str, read_with: str) -> None:
    """Have the run note what was assumed for a text, in the words "price is read with ..."."""
    if isinstance(text, Cell):
        text.read_with = read_with


def is_missing(value: Any, missing: Texts) -> bool:
    """Tell whether a value converts to None. Without `missing`, the usual marks do."""
    if not isinstance(value, str):
        return value is None
    text = value.strip()
    if not is_missing_mark(text):
        return not text or text in listed(missing)
    if missing is None:
        note_reading(value, _MARKS_AS_NONE)
        return True
    return text.lower() in map(str.lower, listed(missing))


def spelling_of(text: str, kind: str, reading: Reading) -> Spelling:
    """Return the spelling of a text's column. A text by itself is its own sample."""
    if isinstance(text, Cell):
        return text.spelling
    spelling = Spelling(WAYS[kind])
    spelling.vote(reading)
    spelling.take_likelier_way()
    return spelling


Notes = dict[tuple[Any, str], None]
"""The notes that a run has yet to give, as an ordered set: each field, and what was assumed."""


@dataclass(eq=False)
class InColumn:
    """A conversion of the cells of one column. It adds what it assumes to `notes`."""

    func: Any
    spelling: Spelling
    notes: Notes = field(default_factory=dict)
    name: Any = None

    def __call__(self, value: Any, /, *args: Any, **settings: Any) -> Any:
        if not isinstance(value, str):
            return self.func(value, *args, **settings)
        cell = Cell(value)
        cell.spelling = self.spelling
        result = self.func(cell, *args, **settings)
        if cell.read_with:
            self.notes[self.name, cell.read_with] = None
        return result


def of_field(func: Any, name: Any) -> Any:
    """Give a run's conversion the name of its field. Any other function stays as it is."""
    if type(func) is InColumn:
        return replace(func, name=name)
    return func


def with_spelling(func: Any, spelling: Spelling) -> InColumn:
    """Give a conversion the spelling of its column."""
    if type(func) is InColumn:
        return replace(func, spelling=spelling)
    return InColumn(func, spelling)
