"""A quick search of raw text for the stems of the words for total.

A cell with no stem is no label, so the cells of a text with none need no look.
"""

import re
from collections.abc import Iterator, Sequence

from pipekit.tables import arrow
from pipekit.tables.columns import Column

_BY_ANCHOR = {
    "al": ("total", "totaal", "i alt"),
    "m": ("summ", "gesamt", "gesamtbetrag", "razem", "celkem", "toplam"),
    "bnis": ("ergebnis",),
}
"""To scan for each anchor and look around it takes a third of the time of a scan for each stem."""
_NOT_ASCII = ("yhteensä", "összesen", "итог", "всего", "σύνολο", "計", "计", "계")
_SPELLINGS = tuple({form for stem in _NOT_ASCII for form in (stem, stem.title(), stem.upper())})

TOTAL_STEM_END = "[a-zA-Z]?(?:[^a-zA-Z]|$)"
"""At most one letter follows a stem, which rules out "totally" and "summer"."""


def _in_either_case(stem: str) -> str:
    return re.sub("[a-zA-Z]", lambda letter: f"[{letter[0]}{letter[0].swapcase()}]", stem)


TOTAL_STEM = f"(?:{'|'.join(map(_in_either_case, sum(_BY_ANCHOR.values(), _SPELLINGS)))})"
"""For Arrow, whose regular expressions look for all of them at once."""


def _around(anchor: str, stems: Sequence[str]) -> bytes:
    halves = [stem.partition(anchor) for stem in stems]
    before = "".join({head[-1] for head, _, _ in halves})
    choices = "|".join(f"(?<={head}{anchor}){tail}" for head, _, tail in halves)
    return f"{anchor}(?<=[{before}]{anchor})(?:{choices})".encode()


_ASCII_PATTERNS = [_around(anchor, stems) for anchor, stems in _BY_ANCHOR.items()]


def _stems_in(text: str) -> Iterator[re.Match[bytes]]:
    """Find the stems in a text's UTF-8, in no order."""
    patterns = list(_ASCII_PATTERNS)
    data = text.encode(errors="replace").lower()
    if not text.isascii():
        # One letter is found many times as fast, and rules out most stems.
        forms = (form for form in _SPELLINGS if max(form) in text)
        patterns += {form.encode().lower() for form in forms if form in text}
    for pattern in patterns:
        yield from re.finditer(pattern + f"(?={TOTAL_STEM_END})".encode(), data)


def has_total_stem(text: str) -> bool:
    """Tell quickly whether raw text has the stem of a word for total."""
    return any(_stems_in(text))


def places_with_stem(column: Column) -> list[int]:
    """Return the places of the cells that have a stem, in order."""
    if column.is_arrow:
        return arrow.places_of(arrow.matches(column.data, TOTAL_STEM + TOTAL_STEM_END))
    cells = column.values
    try:
        text = "\0".join(cells)
    except TypeError:
        text = ""
    if not text or text.count("\0") >= len(cells):  # some cell is no text, or holds a NUL
        text = "\0".join(cell.replace("\0", " ") if type(cell) is str else "" for cell in cells)
    places = []
    place = start = 0
    for found in sorted(_stems_in(text), key=re.Match.start):
        place += found.string.count(0, start, found.start())
        start = found.start()
        places.append(place)
    return list(dict.fromkeys(places))
