"""The labels by which a row is known as a total."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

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

_STEMS = (
    *("tota", "sum", "gesamt", "ergebnis", "i alt", "yhteens", "razem", "celkem", "összesen"),
    *("toplam", "итог", "всего", "σύνολο", "計", "计", "계", "all"),
    *("average", "avg", "mean", "median", "mittelwert", "durchschnitt"),
)
"""Each label holds one of these, which are far quicker to search for than a pattern."""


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


def _labels_among(cells: Sequence[Any]) -> dict[str, Kind]:
    """Return the distinct cells that are labels."""
    try:
        text = "\0".join(cells).lower()
    except TypeError:
        cells = [cell for cell in cells if type(cell) is str]
        text = "\0".join(cells).lower()
    # One letter is found several times as fast, and rules out a column of figures.
    stems = [stem for stem in _STEMS if stem[0] in text and stem in text]
    distinct = set(cells) if stems else ()
    near = {cell for stem in stems for cell in distinct if stem in cell.lower()}
    return {cell: kind for cell in near if (kind := kind_of(cell))}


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
    last_row_words: int = 0
    """How many cells are "Sum" or "All"."""
    near_labels: Counter[str] = field(default_factory=Counter)
    """Cells such as "Total sales", which make no total."""

    def read(self, cells: Sequence[Any]) -> dict[int, Label]:
        """Take in the next cells, and return the labels among them by their place."""
        start = self.height
        self.height += len(cells)
        if not start and cells and is_blank(cells[0]):
            self.above = ""
        kinds = _labels_among(cells)
        if not kinds:
            filled = (cell for cell in filter(None, reversed(cells)) if not is_blank(cell))
            self.above = next(filled, self.above)
            return {}
        labels = {}
        for place, cell in enumerate(cells):
            if cell in kinds and (label := self._label(cell, kinds[cell], start + place)):
                labels[place] = label
            elif cell and not is_blank(cell):
                self.above = cell
        return labels

    def _label(self, cell: str, kind: Kind, row: int) -> Label | None:
        text = cell.strip()
        follows_label = row == self.last_label_row + 1
        if kind is Kind.LAST_ROW:
            self.last_row_words += 1
            return None
        if kind is Kind.AVERAGE and not follows_label:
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
    def has_totals(self) -> bool:
        return bool(self.label_count) and not self.is_open

    @property
    def is_open(self) -> bool:
        """Whether cells further down may yet confirm a label."""
        if not self.label_count:
            return False
        return self.above is None or (self.has_bare_label and self.votes < 2)

    def is_usual(self, kind: Kind) -> bool:
        """Tell whether its records have labels of a kind, which then mark no last row."""
        if kind is Kind.LAST_ROW:
            return self.last_row_words >= min(2, self.height)
        return self.above is None and self.label_count >= min(2, self.height)


LabelColumns = dict[Any, LabelColumn]
