"""The labels by which a row is known as a total, and what their column says about them.

"Subtotal" always marks a total. A bare "Total" may be the name of a company, so it counts only if
its column gives a second sign, such as another label.
"""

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

_LONGEST_LABEL = 60
_MOST_NEAR_LABELS = 100

# A word that is added here needs a stem in `total_stems`, or it is found only in the last row.
_TOTAL_WORD = r"""(?x:
      (?: (?:grand|sub) [ -]? )? (?: totals? | totale | totalt | totaal )
        (?: [ ] (?: g[eé]n[eé]rale? | geral ) )?
    | (?: gesamt | zwischen | end )? summe | (?:ins)? gesamt (?: ergebnis | betrag )?   # German
    | eindtotaal | summa | i[ ]alt | yhteensä       # Dutch, Swedish, Danish, Finnish
    | razem | celkem | összesen                     # Polish, Czech, Hungarian
    | (?:genel[ ])? toplam                          # Turkish
    | (?:общий[ ])? итого? | всего | σύνολο         # Russian, Greek
    | [合総总小][計计] | [합소]계                   # Chinese, Japanese, Korean
)"""
_LAST_ROW_WORD = r"sum|(?-i:All|Overall)"
_GROUP_WORD = r"(?:sub-?)?totals?|ergebnis"
_PERIOD = r"""(?x:
    \s*+
    (?: \( .* \)                                    # any remark in brackets,
      | (?: (?:for|in) [ ] )? (?: (?: q[1-4] | h[12] | fy ) [ ]? )? [\d/ -]*+   # or "for Q1 2024"
    )
    \s*+ :?
)"""
"""What may follow a word for total. It may be nothing."""

_TOTAL = re.compile(rf"(?i){_TOTAL_WORD}{_PERIOD}")
_LAST_ROW = re.compile(rf"(?i)(?:{_LAST_ROW_WORD}){_PERIOD}")
_AVERAGE = re.compile(r"(?i)(?:average|avg|mean|median|mittelwert|durchschnitt):?")
_GROUP = re.compile(rf"(?i)(.+) (?:{_GROUP_WORD}):?|(?:{_GROUP_WORD}) (.+?):?")
"""The name of a group, before or after a word for total."""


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
    """Such as "Average", which counts only right below a total."""


def kind_of(cell: Any) -> Kind | None:
    """Return the kind of label that a cell is, if it is one."""
    if type(cell) is not str:
        return None
    text = cell.strip()
    if len(text) > _LONGEST_LABEL:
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
    last = column.cell(stop - 1)  # one cell can be had without parsing its whole column
    if last and not is_blank(last):
        return last
    # Empty cells are passed over in bulk, as a column may have nothing else.
    cells: Iterable[Any]
    if column.is_arrow:
        compute = arrow.compute()
        texts = column[start:stop].data
        filled = compute.indices_nonzero(compute.binary_length(texts))
        cells = reversed(Column(texts.take(filled)))
    else:
        cells = filter(None, reversed(column.values[start:stop]))
    return next((cell for cell in cells if not is_blank(cell)), None)


@dataclass(frozen=True)
class Label:
    """A cell that makes its row a total, if the rest of its column agrees."""

    column: Any
    text: str
    needs_another: bool
    """It needs a second sign in its column. Alone between other records, it is a name."""


@dataclass
class LabelColumn:
    """What the cells of one column have shown so far."""

    name: Any
    height: int = 0
    """How many cells have been read."""
    above: Any = None
    """The latest cell that is neither blank nor a label. It starts as "" if the top is blank."""
    label_count: int = 0
    signs: int = 0
    """The signs that a bare "Total" here is no name. It takes two, and is one itself."""
    has_bare_label: bool = False
    last_label_row: int | None = None
    near_labels: Counter[str] = field(default_factory=Counter)
    """Cells such as "Total sales", which make no total."""

    def read(self, cells: Column, *, may_have_stem: bool) -> dict[int, Label]:
        """Take in the next cells, and return the labels among them by their place."""
        top = self.height
        self.height += len(cells)
        if top == 0 and is_blank(cells.cell(0)):
            self.above = ""
        candidates = places_with_stem(cells) if may_have_stem else []
        labels: dict[int, Label] = {}
        start = 0
        for place in candidates:
            if start < place:
                labels |= self._read_between(cells, start, place, top)
            start = place
            if label := self._label(cells.cell(place), top + place):
                labels[place] = label
                start += 1
        labels |= self._read_between(cells, start, len(cells), top)
        return labels

    def _read_between(self, cells: Column, start: int, stop: int, top: int) -> dict[int, Label]:
        """Take in some cells with no stem. The only labels there are averages below a total."""
        labels = {}
        while start < stop and self.last_label_row == top + start - 1:
            cell = cells.cell(start)
            if kind_of(cell) is not Kind.AVERAGE:
                break
            labels[start] = self._count_label(cell.strip(), Kind.AVERAGE, top + start)
            start += 1
        self.above = _last_filled(cells, start, stop) or self.above
        return labels

    def _label(self, cell: str, row: int) -> Label | None:
        """Take in a cell that has a stem, and return it as a label if it is one."""
        text = cell.strip()
        kind = kind_of(text)
        if kind is None or kind is Kind.LAST_ROW:
            return None
        if kind is Kind.GROUP and not self._names_group_above(text):
            if len(self.near_labels) < _MOST_NEAR_LABELS:
                self.near_labels[text] += 1
            return None
        return self._count_label(text, kind, row)

    def _count_label(self, text: str, kind: Kind, row: int) -> Label:
        if row == 0:
            self.signs += 1
        # A grand total further down closes a list of companies as well as one of subtotals.
        follows_label = self.last_label_row == row - 1
        if follows_label or not text.lower().startswith("grand"):
            self.signs += 1
        self.label_count += 1
        self.last_label_row = row
        needs_another = kind is not Kind.TOTAL
        if needs_another:
            self.has_bare_label = True
        return Label(self.name, text, needs_another)

    def _names_group_above(self, text: str) -> bool:
        found = _GROUP.fullmatch(text)
        assert found
        return str(self.above).strip() in found.groups()

    def confirms(self, label: Label) -> bool:
        """Tell whether one of its labels marks a total, going by the cells so far."""
        return self.above is not None and (self.signs > 1 or not label.needs_another)

    @property
    def is_undecided(self) -> bool:
        """Whether cells further down may yet confirm a label."""
        if not self.label_count:
            return False
        return self.above is None or (self.has_bare_label and self.signs < 2)

    @property
    def has_only_labels(self) -> bool:
        """Whether all its cells are labels, which makes them plain values."""
        return self.above is None and self.label_count >= min(2, self.height)


def is_total_label(cell: Any) -> bool:
    """Tell whether a cell, by itself, is a label such as "Total" or "Sum"."""
    return kind_of(cell) in (Kind.TOTAL, Kind.BARE, Kind.LAST_ROW)


def has_total_label(text: str) -> bool:
    """Tell whether raw text has a word that may make a last row a total."""
    label = rf"(?i)(?<![a-z])(?:{_TOTAL_WORD}|(?:{_LAST_ROW_WORD})(?![a-z]{{3}}))"
    return bool(re.search(label, text))
