"""The one way in which a column spells its numbers or dates, as its cells show it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pipekit.values.conversion_errors import MISSING_MARKS, ConversionError, is_missing_mark
from pipekit.values.fields import Texts, listed

POINT, COMMA, DAY_FIRST, MONTH_FIRST = ".", ",", "day first", "month first"
"""The ways to spell: `POINT` and `COMMA` for a numeral, and the other two for a date."""
MIXED = "several currency signs"
WAYS = {"number": (POINT, COMMA), "date": (DAY_FIRST, MONTH_FIRST)}
"""The ways to spell each kind of value, "number" and "date"."""
_NAMES = {
    POINT: "a decimal point", COMMA: "a decimal comma",
    DAY_FIRST: "the day first", MONTH_FIRST: "the month first",
}  # fmt: skip
_MARKS_AS_NONE = f"None for {', '.join(MISSING_MARKS)}; missing=[] refuses those"


class Reading(NamedTuple):
    """What a cell means in each way that it fits. `is_plain` says that it needs no spelling.

    `needs_thousands` says that it is of the wanted type only if its comma groups thousands.
    """

    values: dict[str, Any]
    currency: str = ""
    is_plain: bool = False
    needs_thousands: bool = False


class Question(NamedTuple):
    """What a conversion wants to know of a column. `read` takes a cell, and then the `settings`."""

    kind: str
    read: Callable[..., Reading]
    settings: tuple[Any, ...] = ()


@dataclass(eq=False)
class Spelling:
    """The `ways` that no cell has ruled out. With none left, only plain cells are read.

    `assumes_point` says that `1.299` is a fraction unless a cell shows otherwise. `read_more` reads
    further cells, until one way is left.
    """

    ways: tuple[str, ...] = ()
    currency: str = ""
    assumes_point: bool = True
    read_more: Callable[["Spelling"], None] | None = field(default=None, repr=False)
    is_ambiguous: bool = False
    """A cell has meant two things."""
    is_plain: bool = True
    """No cell has needed the spelling."""
    needs_thousands: bool = False
    """A cell, such as `6,718` as an int, has made sense only with a comma for thousands."""

    def vote(self, reading: Reading, *, is_late: bool = False) -> None:
        """Learn from a cell. One that comes late and has another currency just fails later."""
        is_foreign = bool(self.currency) and reading.currency not in ("", self.currency)
        if not reading.values or (is_foreign and is_late):
            return
        self.currency = MIXED if is_foreign else self.currency or reading.currency
        self.is_ambiguous |= len(set(reading.values.values())) > 1
        self.is_plain &= reading.is_plain
        self.needs_thousands |= reading.needs_thousands
        self.ways = tuple(way for way in self.ways if way in reading.values)
        self.assumes_point |= not self.ways

    def take_likelier_way(self) -> None:
        """Take a comma for thousands, if a cell needs that and none has shown a decimal comma."""
        if self.needs_thousands and self.assumes_point and POINT in self.ways:
            self.ways = (POINT,)

    def choose(self, reading: Reading) -> Any:
        """Return what a cell means in all ways that are left, or else None."""
        is_foreign = reading.currency not in ("", self.currency)
        if (read_more := self.read_more) and (is_foreign or len(self._meanings(reading)) > 1):
            read_more(self)
        meanings = self._meanings(reading)
        fits = len(meanings) == 1 and reading.currency in ("", self.currency)
        return meanings.pop() if fits else None

    def _meanings(self, reading: Reading) -> set[Any]:
        return set(map(reading.values.get, self.ways))

    @property
    def point(self) -> str:
        """The decimal mark of a simple numeral, if that is known."""
        if len(self.ways) < 2:
            return self.ways[0] if self.ways else POINT
        return POINT if self.assumes_point and not self.read_more else ""

    @property
    def key(self) -> Any:
        """What is equal for two spellings that read all cells alike."""
        return self if self.read_more else (self.ways, self.currency, self.assumes_point)

    def __str__(self) -> str:
        parts = []
        if self.needs_thousands and self.ways == (POINT,):
            parts.append("a comma for thousands")
        elif len(self.ways) == 1:
            parts.append(_NAMES[self.ways[0]])
        if self.currency:
            parts.append(MIXED if self.currency == MIXED else f"the sign {self.currency}")
        return " and ".join(parts)

    def contradicted_by(self, text: str) -> ConversionError:
        problem = f"does not fit its column, which has {str(self) or 'no currency sign'}"
        return ConversionError(text, f"{problem}\ncorrect the cell, or add rejects=")


PLAIN = Spelling()


class UnknownSpelling(Spelling):
    """The spelling of the values of a run whose column is not known. Only plain ones are read.

    Once a file of the run may use the point for thousands, `1.299` is no longer plain.
    """

    def __init__(self) -> None:
        self.read_more, self.is_doubtful = None, False
        self.samples: list[Any] = []
        """The files that have not been asked yet."""

    @property
    def assumes_point(self) -> bool:  # type: ignore[override]
        if self.samples:
            self.is_doubtful |= any(one.doubts_the_point() for one in list(self.samples))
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
    """Have the run say that a text's column "is read with" something."""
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
"""Each field that a run has yet to note, with what it is read with."""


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
