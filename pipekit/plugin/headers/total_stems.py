"""A quick search of raw text for the stems of the words for total.

Every label in `total_labels` that counts before the last row has one of these stems. So most blocks
of a file need no look at their cells, which would cost more than parsing them.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from pipekit.tables import arrow
from pipekit.tables.columns import Column

_STEMS_BY_ANCHOR = {
    "al": ("total", "totaal", "i alt"),
    "m": ("summ", "gesamt", "gesamtbetrag", "razem", "celkem", "toplam"),
    "bnis": ("ergebnis",),
}
"""The ASCII stems, by some letters that they share.

To scan for each anchor and look around it takes a third of the time of a scan for each stem.
"""
_OTHER_STEMS = ("yhteensä", "összesen", "итог", "всего", "σύνολο", "計", "计", "계")
_OTHER_FORMS = {*_OTHER_STEMS, *map(str.title, _OTHER_STEMS), *map(str.upper, _OTHER_STEMS)}
"""The stems that are not ASCII, in each case, as `bytes.lower` leaves them alone."""


def _in_either_case(stem: str) -> str:
    """Return a pattern that matches the ASCII letters of a stem in upper or lower case."""
    return re.sub("[a-zA-Z]", lambda letter: f"[{letter[0]}{letter[0].swapcase()}]", stem)


_ALL_STEMS = [*_OTHER_FORMS, *chain.from_iterable(_STEMS_BY_ANCHOR.values())]
TOTAL_STEM = f"(?:{'|'.join(map(_in_either_case, _ALL_STEMS))})"
"""A pattern for the stem of any word for total. It suits Arrow, which seeks them all at once."""
TOTAL_STEM_END = "[a-zA-Z]?(?:[^a-zA-Z]|$)"
"""A pattern for what follows a stem: at most one letter, which rules out "totally" and "summer"."""


def _anchored_pattern(anchor: str, stems: Sequence[str]) -> bytes:
    """Return a pattern that finds an anchor first, and then looks around it for a stem."""
    letters_before = set()
    choices = []
    for stem in stems:
        head, _, tail = stem.partition(anchor)
        letters_before.add(head[-1])
        choices.append(f"(?<={head}{anchor}){tail}")
    quick_test = f"(?<=[{''.join(letters_before)}]{anchor})"
    return f"{anchor}{quick_test}(?:{'|'.join(choices)})".encode()


_ASCII_PATTERNS = [_anchored_pattern(anchor, stems) for anchor, stems in _STEMS_BY_ANCHOR.items()]


def _stems_in(text: str) -> Iterator[re.Match[bytes]]:
    """Yield the stems in a text's UTF-8, in no order."""
    patterns = list(_ASCII_PATTERNS)
    data = text.encode(errors="replace").lower()
    if not text.isascii():
        # One letter is found many times as fast as a word, and rules out most stems.
        forms = [form for form in _OTHER_FORMS if max(form) in text and form in text]
        patterns += {form.encode().lower() for form in forms}
    for pattern in patterns:
        yield from re.finditer(pattern + f"(?={TOTAL_STEM_END})".encode(), data)


def has_total_stem(text: str) -> bool:
    """Tell quickly whether raw text has the stem of a word for total."""
    return any(_stems_in(text))


def _joined_by_nul(cells: Sequence[object]) -> str:
    """Join some cells so that the NULs before any character tell which cell it is in."""
    try:
        text = "\0".join(cells)  # type: ignore[arg-type]
    except TypeError:
        text = ""
    if text and text.count("\0") < len(cells):
        return text
    # Some cell is no text, or holds a NUL itself.
    return "\0".join(cell.replace("\0", " ") if type(cell) is str else "" for cell in cells)


def places_with_stem(column: Column) -> list[int]:
    """Return the places of the cells that have a stem, in order."""
    if column.is_arrow:
        return arrow.places_of(arrow.matches(column.data, TOTAL_STEM + TOTAL_STEM_END))
    stems = _stems_in(_joined_by_nul(column.values))
    places = []
    place = 0
    start = 0
    for found in sorted(stems, key=re.Match.start):
        place += found.string.count(0, start, found.start())
        start = found.start()
        places.append(place)
    return list(dict.fromkeys(places))
