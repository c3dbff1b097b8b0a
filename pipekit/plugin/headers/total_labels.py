"""The labels by which a row is known as a total."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from pipekit.plugin.headers.total_stems import places_with_stem
from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.values.fields import is_blank

LONGEST_LABEL = 60
TOTAL_WORD = (
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|totale|totalt|totaal)(?: (?:g[eé]n[eé]rale?|geral))?"
    r"|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt(?:ergebnis|betrag)?|eindtotaal|summa|i alt"
    r"|yhteensä|razem|celkem|összesen|(?:genel )?toplam|(?:общий )?итого?|всего|σύνολο"
    r"|[合総总小][計计]|[합소]계"
)
LAST_ROW_WORD = r"sum|(?-i:All|Overall)"
_PERIOD = r"\s*+(?:\(.*\)|(?:(?:for|in) )?(?:(?:q[1-4]|h[12]|fy) ?)?[\d/ -]*+)\s*+:?"
_GROUP_WORD = r"(?:sub-?)?totals?|ergebnis"

_TOTAL = re.compile(rf"(?i)(?:{TOTAL_WORD}){_PERIOD}")
_LAST_ROW = re.compile(rf"(?i)(?:{LAST_ROW_WORD}){_PERIOD}")
_AVERAGE = re.compile(r"(?i)(?:average|avg|mean|median|mittelwert|durchschnitt):?")
_GROUP = re.compile(rf"(?i)(.+) (?:{_GROUP_WORD}):?|(?:{_GROUP_WORD}) (.+?):?")


class Kind(Enum):
    """What a cell says about its row."""

    TOTAL = auto()
    """Such as "Subtotal" or "Total 2024"."""
    BARE = auto()
    """Just "Total", which is also a name."""
    GROUP = auto()
    """Such as "North Total", which counts only below "North"."""
    LAST_ROW = auto()
    """Such as "Sum" or "All", which count only in the last row."""
    AVERAGE = auto()
    """It counts only right below a total."""


def kind_of(cell: Any) -> Kind | None:
    """Return the kind of label that a cell is, if it is one."""
    if type(cell) is not str or len(text := cell.strip()) > LONGEST_LABEL:
        return None
    return _kind_of_text(text)


@lru_cache(maxsize=1_024)
def _kind_of_text(text: str) -> Kind | None:
    if text.lower() == "total":
        return Kind.BARE
    if _TOTAL.fullmatch(text):
        return Kind.TOTAL
    if _LAST_ROW.fullmatch(text):
        return Kind.LAST_ROW
    if _AVERAGE.fullmatch(text):
        return Kind.AVERAGE
    if _GROUP.fullmatch(text):
        return Kind.GROUP
    return None


def _last_filled(column: Column, start: int, stop: int) -> Any:
    """Return the last cell of some rows that is not blank, or None."""
    if start == stop:
        return None
    if (last := column.cell(stop - 1)) and not is_blank(last):
        return last
    cells: Iterable[Any]
    if column.is_arrow:
        compute = arrow.compute()
        texts = column[start:stop].data
        cells = reversed(Column(texts.take(compute.indices_nonzero(compute.binary_length(texts)))))
    else:
        cells = filter(None, reversed(column.values[start:stop]))
    return next((cell for cell in cells if not is_blank(cell)), None)


@dataclass(frozen=True)
class Label:
    """A cell that makes its row a total, if the rest of its column agrees."""

    column: Any
    text: str
    needs_another: bool
    """Alone between other records, it is a name."""


@dataclass
class LabelColumn:
    """What the cells of one column have shown so far."""

    name: Any
    height: int = 0
    above: Any = None
    """The latest cell that is neither blank nor the label of a total, or "" below a blank top."""
    label_count: int = 0
    votes: int = 0
    """The signs that a bare "Total" here is no name. It takes two, and is one itself."""
    has_bare_label: bool = False
    last_label_row: int = -2
    near_labels: Counter[str] = field(default_factory=Counter)
    """Cells such as "Total sales", which make no total."""

    def read(self, cells: Column, *, may_have_stem: bool) -> dict[int, Label]:
        """Take in the next cells, and return the labels among them by their place."""
        start = self.height
        self.height += len(cells)
        if not start and is_blank(cells.cell(0)):
            self.above = ""
        hits = places_with_stem(cells) if may_have_stem else []
        labels = {}
        place = 0
        for hit in [*hits, len(cells)]:
            while place < hit and (label := self._average(cells, place, start + place)):
                labels[place] = label
                place += 1
            self.above = _last_filled(cells, place, hit) or self.above
            place = hit
            if hit < len(cells) and (label := self._label(cells.cell(hit), start + hit)):
                labels[hit] = label
                place += 1
        return labels

    def _average(self, cells: Column, place: int, row: int) -> Label | None:
        if row == self.last_label_row + 1 and kind_of(cells.cell(place)) is Kind.AVERAGE:
            return self._label(cells.cell(place), row)
        return None

    def _label(self, cell: str, row: int) -> Label | None:
        text = cell.strip()
        kind = kind_of(text)
        follows_label = row == self.last_label_row + 1
        if kind in (None, Kind.LAST_ROW):
            return None
        if kind is Kind.GROUP and not self._names_group_above(text):
            if len(self.near_labels) < 100:
                self.near_labels[text] += 1
            return None
        if row == 0:
            self.votes += 1
        # A grand total further down closes a list of companies as well as one of subtotals.
        if follows_label or not text.lower().startswith("grand"):
            self.votes += 1
        self.label_count += 1
        self.last_label_row = row
        self.has_bare_label |= kind is not Kind.TOTAL
        return Label(self.name, text, needs_another=kind is not Kind.TOTAL)

    def _names_group_above(self, text: str) -> bool:
        found = _GROUP.fullmatch(text)
        assert found
        return str(self.above).strip() in found.groups()

    def confirms(self, label: Label) -> bool:
        """Tell whether one of its labels marks a total, going by the cells so far."""
        return self.above is not None and (self.votes > 1 or not label.needs_another)

    @property
    def is_open(self) -> bool:
        """Whether cells further down may yet confirm a label."""
        if not self.label_count:
            return False
        return self.above is None or (self.has_bare_label and self.votes < 2)

    @property
    def has_only_labels(self) -> bool:
        return self.above is None and self.label_count >= min(2, self.height)


def is_total_label(cell: Any) -> bool:
    """Tell whether a cell, by itself, is a label such as "Total" or "Sum"."""
    return kind_of(cell) in (Kind.TOTAL, Kind.BARE, Kind.LAST_ROW)


def has_total_label(text: str) -> bool:
    """Tell whether raw text has a word that may make a last row a total."""
    label = rf"(?i)(?<![a-z])(?:{TOTAL_WORD}|(?:{LAST_ROW_WORD})(?![a-z]{{3}}))"
    return bool(re.search(label, text))
