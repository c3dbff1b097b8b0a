"""Noticing where the order of texts is not that of the numbers or dates that they spell."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from pipekit.values.conversion_errors import MISSING_MARKS
from pipekit.values.dates import read_date
from pipekit.values.numerals import read_numeral
from pipekit.values.spellings import WAYS

NUMBER, CLOCK = "number", "time of day"
_DATE_WAYS = frozenset(WAYS["date"])
_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
_MAY_BE_EITHER = (
    r"[$£¥\u20a0-\u20bf( \t]*+"
    r"(?:(?:[-+.,][-+., \xa0\u202f]*+)?\d[-+.,'\deE \xa0\u202f]*+"
    r"[$£¥\u20a0-\u20bf%) \t]*+(?=[\n\r])"
    r"|\d:\d\d|\d\d:[\d:]++ ?[AaPp][Mm]"
    rf"|\d{{1,4}}+(?:st|nd|rd|th)?[-/., ]++(?:\d|{_NAME})|{_NAME}[a-zA-Z]*+[-/., ]++\d)"
)
_SUSPECT = re.compile(rf"\n{_MAY_BE_EITHER}")
_MARK = "|".join(map(re.escape, MISSING_MARKS))
_MOST_DISTINCT = 100
_ZEROS = str.maketrans("123456789", "0" * 9)
_STARTS_AS_ISO = re.compile(r"\d{4}-\d").match
_MARK_OR_NUMERAL = re.compile(
    r"\n(?:\d{4}-\d"  # ISO dates are common, and this finds them soonest
    rf"| *+(?i:({_MARK})) *+(?=\n)|{_MAY_BE_EITHER}|\d\d:\d\d)"
)
_ISO = re.compile(r"\n(\d{4}-\d\d(?:-\d\d(?:[T ][\d:.]+)?)?)(Z|(?<=:\d\d|\d{3})[+-][\d:]+)?\n")
_CLOCK = re.compile(r"(\d\d?)(:[0-5]\d(?::[0-5]\d)?)(?: ?([AaPp])[Mm])?").fullmatch
_SHORT_FORMS = [
    (r"(\d\d?/\d\d?/|\d\d?\.\d\d?\.|\d\d?[- ][a-z]{3}[- ]|[a-z]{3}-)(\d\d)(?![\d./])", None),
    (r"(\d\d?)[-/]((?:19|20)\d\d)$", r"\2-\1-1"),
    (r"((?:19|20)\d\d)[-/](\d\d?)$", r"\1-\2-1"),
]


def _number(text: str) -> Decimal | None:
    numerals = read_numeral(text, None, True).values
    return Decimal(next(iter(numerals.values()))) if numerals else None


def _in_full(text: str) -> str:
    """Add the century or the day that a date leaves out, which is sure enough for an order."""
    for pattern, template in _SHORT_FORMS:
        if found := re.match(pattern, text, re.IGNORECASE):
            century = "19" if found[2] > "68" else "20"
            return found.expand(template or rf"\g<1>{century}\2") + text[found.end() :]
    return text


def _instant(moment: datetime) -> datetime:
    with suppress(OverflowError):
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None)


@lru_cache(maxsize=8_192)
def reads_as(text: str) -> dict[str, Any]:
    """Return what a person would likely see in a text such as "$1,500" or "9:30", by way."""
    if (number := _number(text)) is not None:
        return {NUMBER: number}
    if len(text) > 60 or not re.search(r"\d", text):
        return {}
    if clock := _CLOCK(text.strip()):
        hour = int(clock[1]) % 12 + 12 * (clock[3] in "Pp") if clock[3] else int(clock[1])
        return {CLOCK: f"{hour:02}{clock[2]}"}
    dates = read_date(_in_full(text.strip())).values
    dates = dict.fromkeys(_DATE_WAYS, dates["plain"]) if "plain" in dates else dates
    return {way: _instant(moment) for way, moment in dates.items()}


def misordered(left: str, right: str) -> list[str]:
    """Return the ways in which two texts would be in the other order."""
    low, high = (left, right) if left < right else (right, left)
    if low[4:5] == high[4:5] == low[7:8] == high[7:8] == "-":
        with suppress(ValueError, TypeError):
            if 10 in (len(low), len(high)) or datetime.fromisoformat(low) <= datetime.fromisoformat(
                high
            ):
                return []
    if not (_SUSPECT.match(f"\n{low}\n") or high[1:2] == ":"):
        return []
    if not (first := reads_as(low) if len(low) < 200 and len(high) < 200 else {}):
        return []
    return [way for way, value in reads_as(high).items() if first.get(way, value) > value]


def _differ_only_in_digits(texts: Sequence[str]) -> bool:
    """Tell texts of one form, such as ISO dates. Looking at just one saves a search of them all."""
    if len(texts) < 2 or not texts[0][:1].isdigit() or len(texts[0]) != len(texts[-1]):
        return False
    form = texts[0].translate(_ZEROS) + "\n"
    return "\n".join(texts).translate(_ZEROS) + "\n" == form * len(texts)


@dataclass
class Tally:
    """Counts the texts of a column, and those that look like numerals, dates or times of day."""

    numerals: int = 0
    words: int = 0
    marks: frozenset[str] = frozenset()
    """The marks of a missing value that it has met. They count as neither."""
    example: str = ""
    """The first of the numerals."""
    distinct_numerals: frozenset[str] = frozenset()
    distinct_words: frozenset[str] = frozenset()
    """Each of these two stops growing at `_MOST_DISTINCT`."""

    def add(self, texts: Sequence[str]) -> None:
        if len(texts) == 1:
            are_numerals = bool(_STARTS_AS_ISO(texts[0]))
        else:
            are_numerals = _differ_only_in_digits(texts) and has_a_numeral(texts[0])
        if are_numerals:
            self.numerals += len(texts)
            if len(self.distinct_numerals) < _MOST_DISTINCT:
                self._add_distinct_numerals(texts)
            return
        joined = "\n".join(["", *texts, ""])
        found = _MARK_OR_NUMERAL.findall(joined)
        numerals = found.count("")
        self.numerals += numerals
        self.words += len(texts) - len(found)
        if numerals < len(found):
            self.marks = self.marks.union(filter(None, found))
        if numerals and len(self.distinct_numerals) < _MOST_DISTINCT:
            self._add_distinct_numerals(texts)
        if len(found) < len(texts) and len(self.distinct_words) < _MOST_DISTINCT:
            self.distinct_words = _with_new(self.distinct_words, texts, _is_a_word)

    def _add_distinct_numerals(self, texts: Sequence[str]) -> None:
        self.example = self.example or next(filter(has_a_numeral, texts), "")
        if len(self.distinct_words) < _MOST_DISTINCT:
            self.distinct_numerals = _with_new(self.distinct_numerals, texts, has_a_numeral)

    def merge(self, later: "Tally") -> None:
        self.numerals += later.numerals
        self.words += later.words
        self.marks |= later.marks
        self.example = self.example or later.example
        self.distinct_numerals |= later.distinct_numerals
        self.distinct_words |= later.distinct_words

    @property
    def is_mostly_numerals(self) -> bool:
        """Count distinct texts too, or one repeated placeholder would outvote the numerals."""
        if self.numerals > self.words:
            return True
        return len(self.distinct_words) < min(len(self.distinct_numerals), _MOST_DISTINCT)

    @property
    def way(self) -> str | None:
        """A way to read the column, if it is mostly numerals, dates or times of day."""
        if not self.is_mostly_numerals:
            return None
        return next(iter(reads_as(self.example[:200])), None)


def has_a_numeral(text: str) -> bool:
    return "" in _MARK_OR_NUMERAL.findall(f"\n{text}\n")


def _is_a_word(text: str) -> bool:
    return not _MARK_OR_NUMERAL.search(f"\n{text}\n")


def _with_new(
    known: frozenset[str], texts: Sequence[str], belongs: Callable[[str], bool]
) -> frozenset[str]:
    """Return a set with more of the texts that belong in it, up to `_MOST_DISTINCT`."""
    if known.issuperset(texts):
        return known
    new = filter(belongs, set(texts) - known)
    return known.union(islice(new, _MOST_DISTINCT - len(known)))


class Suspects:
    """Watches texts for any that may be in the wrong order. ISO dates of one form never are."""

    def __init__(self) -> None:
        self.found = self.has_form = False
        self.pattern = _SUSPECT
        self.shown: set[str] = set()
        """The ways that some date fits alone."""

    def watch(self, texts: Sequence[str]) -> bool:
        if self.found:
            return True
        if len(texts) == 1 or _differ_only_in_digits(texts):
            joined = f"\n{texts[0]}\n"
        else:
            joined = "\n".join(["", *texts, ""])
        if self.pattern.search(joined):
            if not self.has_form and (iso := _ISO.search(joined)):
                form = re.sub(r"\d", r"\\d", re.escape(iso[1]))
                if iso[2] != "Z" and len(iso[1]) > 10:  # "Z" would come after a fraction
                    form = rf"\d{{4}}-\d\d-\d\d{iso[1][10]}\d\d:[\d:.]+"
                form += re.escape(iso[2] or "")
                self.has_form, self.pattern = True, re.compile(rf"\n(?!{form}\n){_MAY_BE_EITHER}")
            self.found = bool(self.pattern.search(joined))
        return self.found

    def read(self, text: str) -> dict[str, Any]:
        meanings = reads_as(text) if len(text) < 200 else {}
        if len(meanings) == 1:
            self.shown.update(meanings.keys() & _DATE_WAYS)
        return meanings

    def counts(self, way: str) -> bool:
        """Tell whether the texts may be meant in a way."""
        return way in (NUMBER, CLOCK) or way in self.shown or not self.shown
