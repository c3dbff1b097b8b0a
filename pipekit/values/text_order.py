"""Noticing where the order of texts is not that of the numbers or dates that they spell.

As text, "10" comes before "9". `misordered` checks one pair of texts. For a whole column, `Tally`
tells whether it is mostly numerals, and `Suspects` whether any of them needs a closer look. In this
file, a numeral is any text that looks like a number, a date or a time of day.

Many texts are searched at once, joined by line breaks, as that is far quicker than one by one. So
the patterns here start with a line break.
"""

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
from pipekit.values.numbers import read_numeral
from pipekit.values.spellings import WAYS

NUMBER = "number"
CLOCK = "time of day"
"""With `NUMBER` and the ways to spell a date, these are the ways to read a text."""
_DATE_WAYS = frozenset(WAYS["date"])
_MOST_DISTINCT = 100
_LONGEST_DATE = 60
_TOO_LONG = 200
"""A text of this length is not read as a number."""

_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
_MAY_BE_MISORDERED = rf"""(?x:
    [$£¥\u20a0-\u20bf( \t]*+
    (?: (?: [-+.,] [-+., \xa0\u202f]*+ )? \d [-+.,'\deE \xa0\u202f]*+   # a number, to the end
        [$£¥\u20a0-\u20bf%) \t]*+ (?=[\n\r])
      | \d:\d\d                                                         # 9:30
      | \d\d:[\d:]++ [ ]? [AaPp][Mm]                                    # 09:30 pm
      | \d{{1,4}}+ (?:st|nd|rd|th)? [-/., ]++ (?: \d | {_NAME} )        # 31/1 or 31st Jan
      | {_NAME} [a-zA-Z]*+ [-/., ]++ \d                                 # January 31
    )
)"""
_SUSPECT = re.compile(rf"\n{_MAY_BE_MISORDERED}")
_MARK = "|".join(map(re.escape, MISSING_MARKS))
_MARK_OR_NUMERAL = re.compile(
    r"\n(?:\d{4}-\d"  # ISO dates are common, and this finds them soonest
    rf"| *+(?i:({_MARK})) *+(?=\n)|{_MAY_BE_MISORDERED}|\d\d:\d\d)"
)
"""Its one group holds the mark of a missing value, and is empty for a numeral."""
_ISO = re.compile(
    r"""
    \n
    (?P<local> \d{4}-\d\d (?: -\d\d (?: [T ] [\d:.]+ )? )? )
    (?P<offset> Z | (?<=:\d\d|\d{3}) [+-] [\d:]+ )?
    \n
    """,
    re.VERBOSE,
)
_ISO_DATE_LENGTH = 10
_starts_as_iso = re.compile(r"\d{4}-\d").match
_ZEROS = str.maketrans("123456789", "0" * 9)
_TIME_OF_DAY = re.compile(r"(\d\d?)(:[0-5]\d(?::[0-5]\d)?)(?: ?([AaPp])[Mm])?")
_SHORT_YEAR = r"""(?ix)
    ( \d\d?/\d\d?/ | \d\d?\.\d\d?\. | \d\d?[- ][a-z]{3}[- ] | [a-z]{3}- )    # all before the year
    (\d\d) (?![\d./])
"""
_MONTH_AND_YEAR = r"(\d\d?)[-/]((?:19|20)\d\d)$"
_YEAR_AND_MONTH = r"((?:19|20)\d\d)[-/](\d\d?)$"


# What one text means


@lru_cache(maxsize=8_192)
def reads_as(text: str) -> dict[str, Any]:
    """Return what a person would likely see in a text such as "$1,500" or "9:30", by way."""
    numerals = read_numeral(text, percent=True).values
    if numerals:
        first = next(iter(numerals.values()))
        return {NUMBER: Decimal(first)}
    if len(text) > _LONGEST_DATE or not re.search(r"\d", text):
        return {}
    if clock := _TIME_OF_DAY.fullmatch(text.strip()):
        return {CLOCK: _on_24_hours(*clock.groups())}
    dates = read_date(_in_full(text.strip())).values
    if "plain" in dates:
        dates = dict.fromkeys(_DATE_WAYS, dates["plain"])
    return {way: _instant(moment) for way, moment in dates.items()}


def _on_24_hours(hour_text: str, after_hour: str, a_or_p: str | None) -> str:
    """Return a time of day as a text that has the right order."""
    hour = int(hour_text)
    if a_or_p:
        hour %= 12
        if a_or_p in "Pp":
            hour += 12
    return f"{hour:02}{after_hour}"


def _in_full(text: str) -> str:
    """Add the century or the day that a date leaves out, which is sure enough for an order."""
    if found := re.match(_SHORT_YEAR, text):
        start, year = found.groups()
        century = "19" if year > "68" else "20"  # as `strptime` has it
        return f"{start}{century}{year}{text[found.end() :]}"
    if found := re.match(_MONTH_AND_YEAR, text):
        month, year = found.groups()
        return f"{year}-{month}-1"
    if re.match(_YEAR_AND_MONTH, text):
        return text.replace("/", "-") + "-1"
    return text


def _instant(moment: datetime) -> datetime:
    """Return a time with no zone, in UTC if it had one, so that any two can be compared."""
    if moment.tzinfo:
        with suppress(OverflowError):
            moment = moment.astimezone(UTC)
    return moment.replace(tzinfo=None)


def misordered(left: str, right: str) -> list[str]:
    """Return the ways of reading two texts in which they would be in the other order."""
    low, high = (left, right) if left < right else (right, left)
    if low[4:5] == high[4:5] == low[7:8] == high[7:8] == "-":  # ISO dates get a quick answer
        if _ISO_DATE_LENGTH in (len(low), len(high)):
            return []
        with suppress(ValueError, TypeError):
            if datetime.fromisoformat(low) <= datetime.fromisoformat(high):
                return []
    if not (_SUSPECT.match(f"\n{low}\n") or high[1:2] == ":"):
        return []
    if len(low) >= _TOO_LONG or len(high) >= _TOO_LONG:
        return []
    low_meanings = reads_as(low)
    if not low_meanings:
        return []
    return [way for way, value in reads_as(high).items() if low_meanings.get(way, value) > value]


# What a column holds


def _differ_only_in_digits(texts: Sequence[str]) -> bool:
    """Tell whether texts have one form, as ISO dates do. Then only one needs to be searched."""
    if len(texts) < 2 or not texts[0][:1].isdigit() or len(texts[0]) != len(texts[-1]):
        return False
    form = texts[0].translate(_ZEROS) + "\n"
    return "\n".join(texts).translate(_ZEROS) + "\n" == form * len(texts)


@dataclass
class Tally:
    """Counts the texts of a column, and those that look like numerals, dates or times of day."""

    numerals: int = 0
    words: int = 0
    """How many texts are neither numerals nor marks."""
    marks: frozenset[str] = frozenset()
    """The marks of a missing value that it has met, such as NA."""
    example: str = ""
    """The first of the numerals."""
    distinct_numerals: frozenset[str] = frozenset()
    distinct_words: frozenset[str] = frozenset()
    """Each of these two stops growing at `_MOST_DISTINCT`."""

    def add(self, texts: Sequence[str]) -> None:
        """Count some more texts."""
        if self.distinct_words.issuperset(texts):  # it saves searching a column of a few words
            self.words += len(texts)
            return
        if len(texts) == 1:
            are_numerals = bool(_starts_as_iso(texts[0]))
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
        if not self.example:
            self.example = next(filter(has_a_numeral, texts), "")
        if len(self.distinct_words) < _MOST_DISTINCT:
            self.distinct_numerals = _with_new(self.distinct_numerals, texts, has_a_numeral)

    def merge(self, later: "Tally") -> None:
        """Add the counts of a later part of the column."""
        self.numerals += later.numerals
        self.words += later.words
        self.marks |= later.marks
        if not self.example:
            self.example = later.example
        self.distinct_numerals |= later.distinct_numerals
        self.distinct_words |= later.distinct_words

    @property
    def is_mostly_numerals(self) -> bool:
        """Whether numerals are the majority, of all texts or of the distinct ones.

        By all texts alone, one repeated placeholder could outnumber them.
        """
        if self.numerals > self.words:
            return True
        return len(self.distinct_words) < min(len(self.distinct_numerals), _MOST_DISTINCT)

    @property
    def way(self) -> str | None:
        """A way to read the column, if it is mostly numerals, dates or times of day."""
        if not self.is_mostly_numerals:
            return None
        return next(iter(reads_as(self.example[:_TOO_LONG])), None)


def has_a_numeral(text: str) -> bool:
    """Tell whether a text looks like a number, a date or a time of day."""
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
        self.found = False
        """Some text may be in the wrong order."""
        self.shown: set[str] = set()
        """The ways to spell a date that the texts have shown, as some date fits no other."""
        self._pattern = _SUSPECT
        self._has_iso_form = False

    def watch(self, texts: Sequence[str]) -> bool:
        """Look at some more texts, and tell whether any so far may be in the wrong order."""
        if self.found:
            return True
        if len(texts) == 1 or _differ_only_in_digits(texts):
            joined = f"\n{texts[0]}\n"
        else:
            joined = "\n".join(["", *texts, ""])
        if self._pattern.search(joined):
            if not self._has_iso_form:
                self._allow_first_iso_form(joined)
            self.found = bool(self._pattern.search(joined))
        return self.found

    def _allow_first_iso_form(self, joined: str) -> None:
        """From now on, pass over the ISO dates that have the form of the first one."""
        iso = _ISO.search(joined)
        if not iso:
            return
        local = iso["local"]
        offset = iso["offset"] or ""
        # Times may differ in their precision, unless a "Z" would come after a fraction.
        if len(local) > _ISO_DATE_LENGTH and offset != "Z":
            form = rf"\d{{4}}-\d\d-\d\d{local[_ISO_DATE_LENGTH]}\d\d:[\d:.]+"
        else:
            form = re.sub(r"\d", r"\\d", re.escape(local))
        self._pattern = re.compile(rf"\n(?!{form}{re.escape(offset)}\n){_MAY_BE_MISORDERED}")
        self._has_iso_form = True

    def read(self, text: str) -> dict[str, Any]:
        """Return what a text means in each way, and note a way that it alone fits."""
        if len(text) >= _TOO_LONG:
            return {}
        meanings = reads_as(text)
        if len(meanings) == 1:
            self.shown.update(meanings.keys() & _DATE_WAYS)
        return meanings

    def counts(self, way: str) -> bool:
        """Tell whether the texts may be meant in a way."""
        return way in (NUMBER, CLOCK) or way in self.shown or not self.shown
