"""A first look at the fields of some records, in flat memory."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from inspect import Signature
from itertools import filterfalse
from typing import Any
from zlib import crc32

from pipekit.core.binder import Binder
from pipekit.core.decorator import stage
from pipekit.core.errors import shorten, show
from pipekit.core.masking import with_secret_fields_starred
from pipekit.core.scalars import float_holds
from pipekit.stages.groups.convert_line import conversion_for, convert_line
from pipekit.stages.groups.needs import needs_whole_groups
from pipekit.tables import bulk
from pipekit.tables.columns import TEXT, Column, size_of
from pipekit.tables.stream_classes import Gatherer
from pipekit.tables.table import Offer
from pipekit.values.cells import cell_text
from pipekit.values.conversion_errors import is_missing_mark
from pipekit.values.dates import read_date
from pipekit.values.fields import Record
from pipekit.values.numerals import read_numeral
from pipekit.values.spellings import PLAIN, POINT, WAYS, Reading, Spelling

MOST_COUNTED = 200_000
"""So many distinct values are counted exactly, in all fields together."""
SKETCH = 2_048
SAMPLE = 512
_BARS = "▁▂▃▄▅▆▇█"
_MOST_EXAMPLES = 200
_YES = {"true", "yes", "t", "y", "on"}
_NO = {"false", "no", "f", "n", "off"}
_TRUTHS = _YES | _NO
_CODE = re.compile(r"\s*(?:[-+]?0\d|\+\d{7,}\s*$)")
_DIGITS_ALIKE = str.maketrans("012345678", "999999999")
_STARS = "***"
_FIELDS = "field", "type", "blanks", "distinct", "min", "max", "values"


class Estimate(int):
    def __str__(self) -> str:
        return f"~{int(self)}"


def _number(text: str) -> Reading:
    """Read a numeral. A code such as 007 or +4722334455 is none, as converting would change it."""
    reading = Reading({}) if _CODE.match(text) else read_numeral(text)
    return reading._replace(values={way: Decimal(one) for way, one in reading.values.items()})


def _date(text: str) -> Reading:
    reading = Reading({}) if text.strip().isdigit() else read_date(text)
    values = (
        dict.fromkeys(WAYS["date"], reading.values["plain"]) if reading.is_plain else reading.values
    )
    return reading._replace(values=values)


class _Range:
    """The least and greatest of texts as numbers or as dates, in each way that all of them fit."""

    def __init__(self, kind: str) -> None:
        self.read = _number if kind == "number" else _date
        self.spelling, self.bounds = Spelling(WAYS[kind]), dict[str, list[Any]]()
        self.types: dict[str, set[str]] = {way: set() for way in WAYS[kind]}
        self.examples: dict[str, str] = {}
        """A text of each shape, such as 9.999,99, to try a conversion on."""

    def add(self, texts: list[str]) -> None:
        if not texts:
            return
        if self.read is _number and POINT in self.spelling.ways and self._add_plain(texts):
            return
        for text in texts:
            if not self.spelling.ways:
                return
            if len(self.examples) < _MOST_EXAMPLES:
                self.examples.setdefault(text.translate(_DIGITS_ALIKE), text)
            self.spelling.vote(reading := self.read(text))
            self.spelling.ways = self.spelling.ways if reading.values else ()
            for way in self.spelling.ways:
                self._widen(way, _type_of(reading.values[way]), reading.values[way])

    def _add_plain(self, texts: list[str]) -> bool:
        """Add short numerals at once, if they say nothing new of the spelling."""
        joined = "\n".join(["", *texts])
        kind = float if "." in joined else int
        if (kind is float and len(self.spelling.ways) > 1) or re.search(r"\n(?:-?0\d|\+)", joined):
            return False
        if numbers := bulk.numbers(Column(texts, TEXT), kind, POINT, "", ""):
            for way in self.spelling.ways:
                self._widen(
                    way, kind.__name__, *(Decimal(repr(one(numbers))) for one in (min, max))
                )
        return bool(numbers)

    def _widen(self, way: str, kind: str, *values: Any) -> None:
        self.types[way].add(kind)
        try:
            both = [*self.bounds.get(way, ()), *values]
            self.bounds[way] = [min(both), max(both)]
        except TypeError:  # some times have an offset, and some have none
            self.spelling.ways = ()

    @property
    def way(self) -> str | None:
        ways = self.spelling.ways
        is_sure = len(ways) == 1 or not self.spelling.is_ambiguous or self.spelling.is_plain
        return ways[0] if ways and is_sure and self.bounds else None

    def way_to_convert(self, *, assumes_point: bool) -> str | None:
        """Return the way that `convert` would take, or None if the cells have two readings."""
        if len(self.spelling.ways) < 2 or not self.spelling.is_ambiguous:
            return self.way
        has_commas = any("," in text for text in self.examples)
        is_likelier = self.read is _number and (self.spelling.is_plain or has_commas)
        return POINT if is_likelier and assumes_point else None

    def conversion(self, kind: str, way: str) -> str:
        """Return the text of the conversion that reads these texts in one way."""
        examples = {text: self.read(text).values[way] for text in self.examples.values()}
        return str(conversion_for(kind, way, self.spelling, examples))


def _type_of(value: Any) -> str:
    if isinstance(value, datetime):
        return "datetime" if value.time() != time() or value.tzinfo else "date"
    return (
        "int"
        if value.as_tuple().exponent == 0
        else "float"
        if float_holds(str(value))
        else "Decimal"
    )


_AS_TYPE: dict[str, Any] = {
    "Decimal": Decimal, "float": float, "int": int,
    "datetime": lambda one: one, "date": datetime.date,
}  # fmt: skip
"""Each type, before those that it can hold."""


class _Field:
    def __init__(self) -> None:
        self.count, self.step = 0, 1
        self.present = 0
        """How many records have the field, if only as a blank."""
        self.counts: Counter[str] = Counter()
        self.hashes: list[int] | None = None
        """Once the values are too many to count, the least of their hashes."""
        self.sample: list[str] = []
        self.types: set[type] = set()
        self.texts: list[str] = []
        self.ranges = [_Range("number"), _Range("date")]

    def add(self, column: Column, room: int) -> None:
        cells = column.values if column.types == TEXT else list(map(cell_text, column))
        self.present += len(cells)
        self.types |= column.types - {type(None)}
        cells = cells if all(map(str.strip, cells)) else list(filter(str.strip, cells))
        new = list(filterfalse(self.counts.__contains__, dict.fromkeys(cells)))
        self.sample += cells[-self.count % self.step :: self.step]
        while len(self.sample) > 2 * SAMPLE:
            self.sample, self.step = self.sample[::2], self.step * 2
        self.count += len(cells)
        self.counts.update(cells)
        if new:
            self.texts = [min(new + self.texts), max(new + self.texts)]
            present = list(filterfalse(is_missing_mark, new))
            for one in self.ranges:
                one.add(present)
        if self.hashes is not None or len(self.counts) > room:
            self._sketch(new if self.hashes else list(self.counts), min(room, SKETCH))
        if len(self.counts) > room:
            self.counts = Counter(dict(self.counts.most_common(room // 8)))

    def _sketch(self, texts: list[str], size: int) -> None:
        limit = self.hashes[-1] if self.hashes else 2**32
        mixed = (crc32(text.encode(errors="replace")) * 2_654_435_761 % 2**32 for text in texts)
        hashes = {one for one in mixed if one < limit}.union(self.hashes or ())
        self.hashes = heapq.nsmallest(len(self.hashes or range(size)), hashes)

    def summary(self, name: Any, total: int, *, is_secret: bool) -> Record:
        distinct = len(self.counts)
        if self.hashes:
            distinct = min(
                self.count, int(float(f"{len(self.hashes) * 2**32 / self.hashes[-1]:.3g}"))
            )
            distinct = Estimate(distinct)
        bounds: list[Any] = [*self.texts] or [None, None]
        kind, values = self._type(), self._commonest()
        for one in self.ranges:
            if kind == "str" and (way := one.way):
                kind = self._widest_type(one.types[way])
                bounds = list(map(_AS_TYPE[kind], one.bounds[way]))
                present = filterfalse(is_missing_mark, self.sample)
                numbers = [one.read(text).values[way] for text in present]
                values = _histogram(numbers, *one.bounds[way]) if distinct > 8 else values
        has_figures = kind == "str" and any(re.fullmatch(r"[-\d.,\s]+", one) for one in self.texts)
        is_misleading = has_figures and len(set(map(len, self.counts))) > 1  # "979" > "1,491"
        bounds = [None, None] if kind in ("bool", "list", "dict") or is_misleading else bounds
        bounds = [self._shown(one) if isinstance(one, str) else one for one in bounds]
        if is_secret and self.count:
            bounds, values = [_STARS, _STARS], _STARS
        found = name, kind, total - self.count, distinct, *bounds, values
        return dict(zip(_FIELDS, found, strict=True))

    def _widest_type(self, found: set[str]) -> str:
        own = {kind.__name__ for kind in self.types}
        return next(name for name in _AS_TYPE if name in found | own)

    def conversion(self, *, assumes_point: bool) -> str | None:
        """Return the text of the conversion that would type it, if there is one."""
        if self._type() == "bool":
            # A column of just F, N or NO is likelier to hold a code.
            words = {text.strip().lower() for text in self.counts}
            is_clear = words <= {"true", "false"} or (words & _YES and words & _NO)
            return "bool" if is_clear else None
        for one in self.ranges:
            if way := one.way_to_convert(assumes_point=assumes_point):
                return one.conversion(self._widest_type(one.types[way]), way)
        return None

    @property
    def is_ambiguous(self) -> bool:
        """Whether its cells fit two spellings, and mean something else in each."""
        return any(len(one.spelling.ways) > 1 and one.spelling.is_ambiguous for one in self.ranges)

    def _shown(self, text: str) -> str:
        """Return a cell's text without the secret fields that are nested in it."""
        return with_secret_fields_starred(text) if text.startswith(("{", "[")) else text

    def _type(self) -> str | None:
        if len(self.types) == 1 and self.types <= {bool, list, dict}:
            return next(iter(self.types)).__name__
        is_truth = (
            len(self.counts) < 30 and {text.strip().lower() for text in self.counts} <= _TRUTHS
        )
        return None if not self.count else "bool" if is_truth else "str"

    def _commonest(self) -> str:
        counts = Counter(self.sample) if self.hashes else self.counts
        return ", ".join(
            shorten(self._shown(text), 20) + ("" if self.hashes else f" ({times:,})")
            for text, times in counts.most_common(3)
        )


def _histogram(values: Sequence[Any], low: Any, high: Any) -> str:
    bins = Counter(
        min(int((value - low) / (high - low) * 10), 9) if high > low else 0 for value in values
    )
    most = max(bins.values(), default=1)
    return "".join(_BARS[(len(_BARS) * bins[n] - 1) // most] if bins[n] else " " for n in range(10))


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="records",
    reads_numerals=True,
    fields=lambda fields, *binder: _FIELDS,
    bind=lambda binder, args, kwargs: ((binder,), {}),
)
class describe(Gatherer):
    """Give a record for each field: what it would convert to, its blanks, and its values.

    `values` is a histogram of a sample, or the commonest values. Where a field has too many
    distinct values to hold, their number is an estimate, which prints as ~12000. The values of a
    secret field are hidden. A run ends by printing the `convert(...)` that would type the fields.

    >>> [one] = describe().stream([{"n": "2"}, {"n": "10"}, {"n": ""}])
    >>> one["type"], one["blanks"], one["distinct"], one["min"], one["max"], one["values"]
    ('int', 1, 2, 2, 10, '2 (1), 10 (1)')
    """

    __signature__ = Signature()  # the binder is no setting

    def __init__(self, binder: Binder | None = None) -> None:
        self.binder = binder or Binder()
        self.needs = needs_whole_groups(by=None)._replace(closing_lines=self._advice)
        self.fields: dict[Any, _Field] = {}
        self.total = 0
        self.has_bare_items = False
        """Some items are no records, and count as a field `row`."""

    def _add(self, columns: Mapping[Any, Column], size: int) -> None:
        self.total += size
        self.fields |= {name: _Field() for name in columns if name not in self.fields}
        for name, column in columns.items():
            self.fields[name].add(column, max(MOST_COUNTED // len(self.fields), 64))

    def _add_records(self, records: list[Any]) -> None:
        cells: dict[Any, list[Any]] = {}
        for record in records:
            is_record = type(record) is dict or isinstance(record, Mapping)
            if not is_record:
                self.has_bare_items = True
            for name, value in record.items() if is_record else [("row", record)]:
                cells.setdefault(name, []).append(value)
        self._add({name: Column(values) for name, values in cells.items()}, len(records))
        records.clear()

    def __call__(self, items: Iterator[Any]) -> Iterator[Record]:
        records: list[Any] = []
        most = 256
        for item in items:
            if type(item) is not Offer:
                records.append(item)
            if type(item) is Offer or len(records) >= most:
                most = max(16, min(4_096, 2**22 * len(records) // (size_of(records) + 1)))
                self._add_records(records)
            if type(item) is Offer:
                item.is_taken = True
                self._add(item.table.columns, len(item.table))
        self._add_records(records)
        return (
            one.summary(name, self.total, is_secret=self._is_secret(name))
            for name, one in self.fields.items()
        )

    def _is_secret(self, name: Any) -> bool:
        is_whole_item = self.has_bare_items and name == "row"
        return self.binder.is_secret_field(name) or (
            is_whole_item and None in self.binder.secret_fields
        )

    def _advice(self) -> Iterator[str]:
        """Yield a note for each field that cannot be typed safely, and then the `convert`."""
        spelling = self.binder.unknown_spelling or PLAIN
        conversions = {}
        for name, field in self.fields.items():
            has_text = isinstance(name, str) and str in field.types
            if not has_text or self.has_bare_items or self._is_secret(name):
                continue
            conversion = field.conversion(assumes_point=spelling.assumes_point)
            if conversion and field.present == self.total:
                conversions[name] = conversion
            elif conversion:
                yield f"note: some records lack {show(name)}, so fill it before you convert it"
            elif field.is_ambiguous:
                yield f"note: {show(name)} has two readings, so convert it with decimal= or format="
        if conversions:
            yield convert_line(conversions)
