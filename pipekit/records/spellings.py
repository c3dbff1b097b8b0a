"""The one way in which a column spells its numbers or dates, as its cells show it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

POINT, COMMA, DAY_FIRST, MONTH_FIRST = ".", ",", "day first", "month first"
WAYS = {"number": (POINT, COMMA), "date": (DAY_FIRST, MONTH_FIRST)}
_NAMES = {
    POINT: "a decimal point", COMMA: "a decimal comma",
    DAY_FIRST: "the day first", MONTH_FIRST: "the month first",
}  # fmt: skip


class Reading(NamedTuple):
    """What a cell means in each way that it fits. `is_plain` says that it needs no spelling."""

    values: dict[str, Any]
    currency: str = ""
    is_plain: bool = False


class Question(NamedTuple):
    """What a conversion wants to know of a column. `read` takes a cell, and then the `settings`."""

    kind: str
    read: Callable[..., Reading]
    settings: tuple[Any, ...] = ()


@dataclass(eq=False)
class Spelling:
    """The `ways` that no cell has ruled out. With none left, only plain cells are read.

    `assumes_point` says that `1.299` is a fraction unless a cell shows otherwise. `settle` reads
    further cells, until one way is left.
    """

    ways: tuple[str, ...] = ()
    currency: str = ""
    assumes_point: bool = True
    settle: Callable[["Spelling"], None] | None = field(default=None, repr=False)
    is_torn: bool = False
    """A cell has meant two things."""
    is_plain: bool = True
    """No cell has needed the spelling."""

    def vote(self, reading: Reading, *, is_late: bool = False) -> None:
        """Learn from a cell. One that comes late and has another currency just fails later."""
        is_foreign = len({"", self.currency, reading.currency}) > 2
        if not reading.values or (is_foreign and is_late):
            return
        self.currency = self.currency or reading.currency
        self.is_torn |= len(set(reading.values.values())) > 1
        self.is_plain &= reading.is_plain
        self.ways = () if is_foreign else tuple(way for way in self.ways if way in reading.values)

    def choose(self, reading: Reading) -> Any:
        """Return what a cell means in all ways that are left, or else None."""
        is_foreign = reading.currency not in ("", self.currency)
        if (settle := self.settle) and (is_foreign or len(self._meanings(reading)) > 1):
            settle(self)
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
        return POINT if self.assumes_point and not self.settle else ""

    @property
    def key(self) -> Any:
        """What is equal for two spellings that read all cells alike."""
        return self if self.settle else (self.ways, self.currency, self.assumes_point)

    def __str__(self) -> str:
        parts = [_NAMES[self.ways[0]]] if len(self.ways) == 1 else []
        return " and ".join(parts + [f"the sign {self.currency}"] * bool(self.currency))


PLAIN = Spelling()


class Cell(str):
    """A text that knows the spelling of its column."""

    spelling = PLAIN


def spelling_of(text: str, kind: str, reading: Reading) -> Spelling:
    """Return the spelling of a text's column. A text by itself is its own evidence."""
    if isinstance(text, Cell):
        return text.spelling
    spelling = Spelling(WAYS[kind])
    spelling.vote(reading)
    return spelling


class InColumn:
    """A conversion of the cells of one column."""

    def __init__(self, func: Any, spelling: Spelling) -> None:
        self.func, self.spelling = getattr(func, "func", func), spelling

    def __call__(self, value: Any, **settings: Any) -> Any:
        if isinstance(value, str):
            value = Cell(value)
            value.spelling = self.spelling
        return self.func(value, **settings)


QUESTIONS: dict[Any, Callable[..., Question | None]] = {}
"""For each conversion, what makes its question from its settings, unless those answer it."""
