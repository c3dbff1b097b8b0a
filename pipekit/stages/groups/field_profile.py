"""What `describe` learns of one field, in flat memory: its type, its range and its values."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, time
from decimal import Decimal
from itertools import filterfalse
from types import NoneType
from typing import Any, NamedTuple
from zlib import crc32

from pipekit.core.errors import shorten
from pipekit.core.masking import with_secret_fields_starred
from pipekit.core.scalars import float_holds
from pipekit.stages.groups.convert_line import conversion_for
from pipekit.tables import bulk
from pipekit.tables.columns import TEXT, Column
from pipekit.values.cells import cell_text
from pipekit.values.conversion_errors import is_missing_mark
from pipekit.values.dates import read_date
from pipekit.values.numbers import read_numeral
from pipekit.values.spellings import POINT, WAYS, Reading, Spelling

_SAMPLE_SIZE = 512
"""The sample of a field's cells grows to twice this size, and is then halved."""
_MOST_EXAMPLES = 200

_MOST_HASHES = 2_048
_HASH_RANGE = 2**32
_HASH_MIXER = 2_654_435_761
"""Multiplying by it spreads the checksums of similar texts evenly over the range."""

_BARS = "▁▂▃▄▅▆▇█"
_BINS = 10
_FEW_VALUES = 8
"""A field with no more distinct values shows the commonest, and no histogram."""

_YES = {"true", "yes", "t", "y", "on"}
_NO = {"false", "no", "f", "n", "off"}
_MOST_SPELLINGS_OF_TRUTH = 30

_CODE = re.compile(
    r"""\s* (?: [-+]?0\d          # a leading zero, as in 007
              | \+\d{7,} \s*$     # a telephone number, such as +4722334455
            )""",
    re.VERBOSE,
)
_LINE_THAT_MAY_BE_A_CODE = re.compile(r"\n(?:-?0\d|\+)")
_FIGURES = re.compile(r"[-\d.,\s]+")
_DIGITS_AS_NINES = str.maketrans("012345678", "999999999")

_CASTS: dict[str, Callable[[Any], Any]] = {
    "Decimal": Decimal,
    "float": float,
    "int": int,
    "datetime": lambda moment: moment,
    "date": datetime.date,
}
"""For each type, what makes one of a Decimal or a datetime. Wider types come first."""


class Estimate(int):
    """A count that is not exact, and prints so."""

    def __str__(self) -> str:
        return f"~{int(self)}"


class Summary(NamedTuple):
    """What `describe` says of a field, after its name."""

    type: str | None
    blanks: int
    distinct: int
    min: Any
    max: Any
    values: str


class _Bounds(NamedTuple):
    low: Any
    high: Any


_NO_BOUNDS = _Bounds(None, None)


def _as_number(text: str) -> Reading:
    """Read a numeral as Decimals. A code is no numeral, as converting would change it."""
    if _CODE.match(text):
        return Reading({})
    reading = read_numeral(text)
    decimals = {way: Decimal(numeral) for way, numeral in reading.values.items()}
    return reading._replace(values=decimals)


def _as_date(text: str) -> Reading:
    """Read a date. One that needs no spelling fits every way, and bare digits fit none."""
    if text.strip().isdigit():
        return Reading({})
    reading = read_date(text)
    if reading.is_plain:
        return reading._replace(values=dict.fromkeys(WAYS["date"], reading.values["plain"]))
    return reading


def _narrowest_type(value: Any) -> str:
    """Name the narrowest type that holds a Decimal or a datetime."""
    if isinstance(value, datetime):
        has_time = value.time() != time() or value.tzinfo
        return "datetime" if has_time else "date"
    if value.as_tuple().exponent == 0:
        return "int"
    return "float" if float_holds(str(value)) else "Decimal"


class _Interpretation:
    """A field's texts, taken as numbers or as dates.

    Each kind has two ways to be spelled, such as with a decimal point or a decimal comma. It
    follows both, until a text rules one out. With no way left, the field is not of this kind.
    """

    def __init__(self, kind: str) -> None:
        self.is_number = kind == "number"
        self.read = _as_number if self.is_number else _as_date
        self.spelling = Spelling(WAYS[kind])
        self.bounds: dict[str, tuple[Any, Any]] = {}
        """For each way, the least and the greatest value."""
        self.types: dict[str, set[str]] = {way: set() for way in WAYS[kind]}
        """For each way, the names of the types that the values need."""
        self.examples: dict[str, str] = {}
        """A text of each shape, such as 9.999,99, to try a conversion on."""

    def add(self, texts: list[str]) -> None:
        """Learn from some texts, none of which is blank."""
        if not texts:
            return
        spelling = self.spelling
        if self.is_number and POINT in spelling.ways and self._add_plain_numerals(texts):
            return
        for text in texts:
            if not spelling.ways:
                return
            if len(self.examples) < _MOST_EXAMPLES:
                self.examples.setdefault(text.translate(_DIGITS_AS_NINES), text)
            reading = self.read(text)
            spelling.vote(reading)
            if not reading.values:
                spelling.ways = ()
            for way in spelling.ways:
                value = reading.values[way]
                self._widen(way, _narrowest_type(value), value)

    def _add_plain_numerals(self, texts: list[str]) -> bool:
        """Add short numerals at once, if they say nothing new of the spelling. Tell if so."""
        lines = "\n".join(["", *texts])
        kind = float if "." in lines else int
        may_show_spelling = kind is float and len(self.spelling.ways) > 1
        if may_show_spelling or _LINE_THAT_MAY_BE_A_CODE.search(lines):
            return False
        numbers = bulk.numbers(Column(texts, TEXT), kind, POINT, "", "")
        if not numbers:
            return False
        low = Decimal(repr(min(numbers)))
        high = Decimal(repr(max(numbers)))
        for way in self.spelling.ways:
            self._widen(way, kind.__name__, low, high)
        return True

    def _widen(self, way: str, type_name: str, *values: Any) -> None:
        """Make the types and the bounds of one way include some values."""
        self.types[way].add(type_name)
        candidates = [*self.bounds.get(way, ()), *values]
        try:
            self.bounds[way] = min(candidates), max(candidates)
        except TypeError:  # some times have an offset, and some have none
            self.spelling.ways = ()

    @property
    def is_ambiguous(self) -> bool:
        """Whether the texts fit both ways, and mean something else in each."""
        return len(self.spelling.ways) > 1 and self.spelling.is_ambiguous

    @property
    def way(self) -> str | None:
        """The way in which to read the texts, if they are of this kind and leave no doubt."""
        if not self.spelling.ways or not self.bounds:
            return None
        if self.is_ambiguous and not self.spelling.is_plain:
            return None
        return self.spelling.ways[0]

    def way_to_convert(self, *, assumes_point: bool) -> str | None:
        """Return the way that `convert` would take, or None if it would take none."""
        if not self.is_ambiguous:
            return self.way
        if not (self.is_number and assumes_point):
            return None
        has_commas = any("," in shape for shape in self.examples)
        return POINT if self.spelling.is_plain or has_commas else None

    def conversion(self, type_name: str, way: str) -> str:
        """Return the text of the conversion that reads these texts in one way."""
        examples = {text: self.read(text).values[way] for text in self.examples.values()}
        return str(conversion_for(type_name, way, self.spelling, examples))


class _DistinctSketch:
    """Estimates how many distinct texts there are, from the smallest of their hashes.

    Hashes are spread evenly. So the more texts there are, the closer the smallest ones lie to 0.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.smallest: list[int] = []

    def add(self, texts: list[str]) -> None:
        limit = self.smallest[-1] if self.smallest else _HASH_RANGE
        hashes = (
            crc32(text.encode(errors="replace")) * _HASH_MIXER % _HASH_RANGE for text in texts
        )
        small = {one for one in hashes if one < limit}
        self.smallest = heapq.nsmallest(self.size, small.union(self.smallest))
        self.size = len(self.smallest)  # larger hashes are not known, so it can never grow

    def estimate(self) -> int:
        """Return the number of distinct texts, to three significant digits."""
        count = len(self.smallest) * _HASH_RANGE / self.smallest[-1]
        return int(float(f"{count:.3g}"))


class FieldProfile:
    """All that is known of one field. Its cells are taken as text, whatever their type."""

    def __init__(self) -> None:
        self.present = 0
        """How many records have the field, if only as a blank."""
        self.filled = 0
        """How many of its cells are not blank."""
        self.types: set[type] = set()
        """The types of the cells as they came, but for None."""
        self.counts: Counter[str] = Counter()
        """How often each text has come. Once there is a `sketch`, it has only common ones."""
        self.sketch: _DistinctSketch | None = None
        self.sample: list[str] = []
        self.sample_step = 1
        """The sample has one of so many cells, evenly spaced."""
        self.text_bounds: list[str] = []
        """The least and the greatest text, once there is any."""
        self.interpretations = [_Interpretation("number"), _Interpretation("date")]

    def add(self, column: Column, most_counted: int) -> None:
        """Learn from some cells. At most `most_counted` distinct texts are counted exactly."""
        cells = column.values if column.types == TEXT else list(map(cell_text, column))
        self.present += len(cells)
        self.types |= column.types - {NoneType}
        if not all(map(str.strip, cells)):
            cells = list(filter(str.strip, cells))
        self._add_to_sample(cells)
        self.filled += len(cells)

        new = list(filterfalse(self.counts.__contains__, dict.fromkeys(cells)))
        self.counts.update(cells)
        if new:
            self._add_new_texts(new)
        if self.sketch:
            self.sketch.add(new)
        if len(self.counts) > most_counted:
            self._forget_rare_texts(most_counted)

    def _add_to_sample(self, cells: Sequence[str]) -> None:
        first = -self.filled % self.sample_step
        self.sample += cells[first :: self.sample_step]
        while len(self.sample) > 2 * _SAMPLE_SIZE:
            self.sample = self.sample[::2]
            self.sample_step *= 2

    def _add_new_texts(self, texts: list[str]) -> None:
        candidates = texts + self.text_bounds
        self.text_bounds = [min(candidates), max(candidates)]
        values = list(filterfalse(is_missing_mark, texts))
        for interpretation in self.interpretations:
            interpretation.add(values)

    def _forget_rare_texts(self, most_counted: int) -> None:
        """Free memory. From now on, the number of distinct texts is an estimate."""
        if self.sketch is None:
            self.sketch = _DistinctSketch(min(most_counted, _MOST_HASHES))
            self.sketch.add(list(self.counts))
        self.counts = Counter(dict(self.counts.most_common(most_counted // 8)))

    def summary(self, records: int) -> Summary:
        """Sum up the field, given the number of all records."""
        blanks = records - self.filled
        distinct = self._distinct()
        type_name = self._type_as_it_stands()
        bounds = self._bounds_as_text(type_name)
        values = self._commonest()
        for interpretation in self.interpretations:
            way = interpretation.way
            if type_name == "str" and way:
                type_name = self._widest_type(interpretation.types[way])
                bounds = _Bounds(*map(_CASTS[type_name], interpretation.bounds[way]))
                if distinct > _FEW_VALUES:
                    values = self._histogram(interpretation, way)
        return Summary(type_name, blanks, distinct, bounds.low, bounds.high, values)

    def _distinct(self) -> int:
        if self.sketch is None:
            return len(self.counts)
        return Estimate(min(self.filled, self.sketch.estimate()))

    def _type_as_it_stands(self) -> str | None:
        """Name the type, before any text is read as a number or a date."""
        if len(self.types) == 1 and self.types <= {bool, list, dict}:
            [only] = self.types
            return only.__name__
        if not self.filled:
            return None
        if len(self.counts) < _MOST_SPELLINGS_OF_TRUTH and self._words() <= _YES | _NO:
            return "bool"
        return "str"

    def _words(self) -> set[str]:
        return {text.strip().lower() for text in self.counts}

    def _widest_type(self, needed: set[str]) -> str:
        """Name the widest of the types that the texts need and those that the cells came with."""
        names = needed | {kind.__name__ for kind in self.types}
        return next(name for name in _CASTS if name in names)

    def _bounds_as_text(self, type_name: str | None) -> _Bounds:
        """Return the least and the greatest text, unless their order means nothing."""
        if type_name != "str":
            return _NO_BOUNDS
        has_figures = any(map(_FIGURES.fullmatch, self.text_bounds))
        if has_figures and len(set(map(len, self.counts))) > 1:  # as text, "979" > "1,491"
            return _NO_BOUNDS
        return _Bounds(*map(_without_secrets, self.text_bounds))

    def _commonest(self) -> str:
        """List the three commonest texts, each with its count if that is exact."""
        counts = Counter(self.sample) if self.sketch else self.counts
        shown = []
        for text, count in counts.most_common(3):
            short = shorten(_without_secrets(text), 20)
            shown.append(short if self.sketch else f"{short} ({count:,})")
        return ", ".join(shown)

    def _histogram(self, interpretation: _Interpretation, way: str) -> str:
        """Draw how the sample is spread between the bounds."""
        low, high = interpretation.bounds[way]
        counts = [0] * _BINS
        for text in filterfalse(is_missing_mark, self.sample):
            value = interpretation.read(text).values[way]
            share = (value - low) / (high - low) if high > low else 0
            counts[min(int(share * _BINS), _BINS - 1)] += 1
        return "".join(_bar(count, max(counts)) for count in counts)

    def conversion(self, *, assumes_point: bool) -> str | None:
        """Return the text of the conversion that would type the field, if there is one."""
        if self._type_as_it_stands() == "bool":
            # A column of just F, N or NO is likelier to hold a code.
            words = self._words()
            has_both = words & _YES and words & _NO
            return "bool" if has_both or words <= {"true", "false"} else None
        for interpretation in self.interpretations:
            way = interpretation.way_to_convert(assumes_point=assumes_point)
            if way:
                type_name = self._widest_type(interpretation.types[way])
                return interpretation.conversion(type_name, way)
        return None

    @property
    def is_ambiguous(self) -> bool:
        """Whether its cells fit two spellings, and mean something else in each."""
        return any(interpretation.is_ambiguous for interpretation in self.interpretations)


def _bar(count: int, highest: int) -> str:
    if not count:
        return " "
    return _BARS[(len(_BARS) * count - 1) // highest]


def _without_secrets(text: str) -> str:
    """Return a cell's text without the secret fields that are nested in it."""
    if text.startswith(("{", "[")):
        return with_secret_fields_starred(text)
    return text
