"""When two values count as the same key, in `unique`, `aggregate`, `lookup` and `sort`.

Python's `==` is not enough. It tells None from empty text and the two Unicode forms of `é` apart,
takes True for 1, and never finds NaN equal to itself. So a value is replaced by its `identity`
before it goes into a set or a dict of keys.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any
from unicodedata import is_normalized, normalize

from pipekit.core.errors import DataError, show
from pipekit.core.expression import Node
from pipekit.core.scalars import Written
from pipekit.tables import arrow
from pipekit.tables.columns import TEXT, Column
from pipekit.values.fields import is_blank, keyword
from pipekit.values.text_order import CLOCK, NUMBER, reads_as
from pipekit.values.times import by_instant, unit_started

BLANK = ""
"""The key of None, and of text with nothing but spaces."""
_NUMBERS_AND_DATES = frozenset({int, float, Written, Decimal, date, datetime})
"""The types whose values another record may hold as text."""
_LONGEST_NUMERAL = 100
_MOST_KEYS_PER_ROW = 4
"""Arrow hashes all known keys anew for each column, which pays only if they are not many more."""


# The key of a value


def comparable(value: Any) -> Any:
    """Return a value in the form in which it equals all others that mean the same.

    Text is composed (NFC), and a time with a zone compares by its instant. A Decimal with a
    fraction becomes the float that prints the same, so that Decimal("0.1") equals 0.1.
    """
    if isinstance(value, str):
        return value if value.isascii() else normalize("NFC", value)
    if isinstance(value, Decimal) and value.is_finite() and value != value.to_integral_value():
        nearest = float(value)
        return nearest if Decimal(repr(nearest)) == value else value
    if isinstance(value, datetime):
        return by_instant(value)
    return value


def identity(value: Any) -> Hashable:
    """Return what stands for a value in a set of keys."""
    # The commonest types come first. Text is composed here, which saves a call of `comparable`.
    if isinstance(value, str):
        if not value.strip():
            return BLANK
        return value if value.isascii() else normalize("NFC", value)
    if type(value) is int:
        return value
    if value is None:
        return BLANK
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    if isinstance(value, Mapping):
        return frozenset(zip(value, map(identity, value.values()), strict=True))
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, bool):
        return bool, value  # True would equal 1
    if isinstance(value, float | Decimal) and value != value:
        return float, "nan"  # NaN would not equal itself
    return comparable(value)  # type: ignore[no-any-return]


def key_of(values: Sequence[Any]) -> Hashable:
    """Return the key of an item, from the values of its key fields. One value makes no tuple."""
    if len(values) == 1:
        return identity(values[0])
    return tuple(map(identity, values))


def matches_nothing(value: Any) -> bool:
    """Tell whether a value is a blank or NaN, neither of which has a match in a join."""
    return is_blank(value) or (isinstance(value, float | Decimal) and value != value)


def loose_key(key: Any) -> Any:
    """Return a key without what exports change: letter case, spaces, leading zeros and a ".0"."""
    if type(key) is tuple:
        return tuple(map(loose_key, key))
    if type(key) is not str or not key:
        return key
    text = key.strip().lower()
    text = text.lstrip("0").removesuffix(".00").removesuffix(".0")
    return text or "0"


# The keys of columns


def are_composed(texts: Sequence[str]) -> bool:
    """Tell whether all texts are in Unicode's composed form, by one test of them all."""
    joined = "\n".join(texts)
    return joined.isascii() or is_normalized("NFC", joined)


def identities(column: Column) -> Sequence[Hashable]:
    """Return the identity of each cell."""
    # In most columns each cell is its own identity, which saves a call for each.
    values = column.values
    if column.types <= {int, date}:
        return values
    if column.types == TEXT and are_composed(values) and not any(map(str.isspace, values)):
        return values
    return list(map(identity, values))


def keys_of(columns: Sequence[Column]) -> Sequence[Hashable]:
    """Return the key of each row, as `key_of` would give it."""
    if len(columns) == 1:
        return identities(columns[0])
    return list(zip(*map(identities, columns), strict=True))


class Numbers(dict[Hashable, int]):
    """Gives each key a number, from 0 up in the order first seen. Looking a key up adds it."""

    _as_array: Any = ()
    """The keys as an Arrow array of text, as they were when it was last needed."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))

    def of_columns(self, columns: Sequence[Column], size: int) -> Sequence[int]:
        """Return the number of each row's key. With no columns, all `size` rows have one key."""
        if len(columns) == 1:
            numbers = self._look_up_with_arrow(columns[0])
            if numbers:
                return numbers
        keys = keys_of(columns) if columns else [()] * size
        return list(map(self.__getitem__, keys))

    def first_rows(
        self, columns: Sequence[Column], numbers: Sequence[int], known: int
    ) -> list[Any]:
        """Return the values of each new key, as the first row with that key has them.

        `numbers` is what `of_columns` has returned, and `known` is the count of keys before that.
        """
        keys = []
        row = 0
        for number in range(known, len(self)):
            row = numbers.index(number, row)
            keys.append(tuple(column.values[row] for column in columns))
        return keys

    def _look_up_with_arrow(self, column: Column) -> list[int] | None:
        """Return the numbers of an Arrow column of texts, if all of them are known already."""
        if not column.is_arrow or column.types != TEXT:
            return None
        if not 0 < len(self) < _MOST_KEYS_PER_ROW * len(column):
            return None
        if len(self._as_array) != len(self):
            if set(map(type, self)) != {str}:
                return None
            self._as_array = arrow.texts_of(list(self))  # type: ignore[arg-type]
        numbers = arrow.compute().index_in(column.data, value_set=self._as_array)
        return None if numbers.null_count else numbers.to_pylist()

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbers, (dict(self),)  # without the array, as another process may lack pyarrow


# Keys that mean the same, but are not equal


class KeyChecker:
    """Refuses keys that mean the same but would stay apart. There are two such cases.

    - A key is a number or a date in one item, and text that spells one in another: 7 and "7".
    - `start_of` has given the same day with two offsets from UTC.

    `nodes` has the expression of each part of the key. `known` is the caller's own collection of
    the keys so far, which is searched only when text and a number or a date first meet.
    """

    def __init__(self, nodes: Sequence[Node], known: Iterable[Any]) -> None:
        self.nodes = nodes
        self.known = known
        self.samples: list[dict[type, Any]] = [{} for _ in nodes]
        """For each part of the key, one value of each type that it has had."""
        self.plain: set[tuple[type, ...]] = set()
        """The combinations of types that need no check for text."""
        self._period_starts: dict[Hashable, Sequence[Any]] = {}
        """The first values of each key with a result of `start_of`, by that key in local time."""

    def admit(self, values: Sequence[Any]) -> None:
        """Check the values of a new key against the keys so far, and remember their types."""
        types = tuple(map(type, values))
        if datetime in types:
            self._check_offsets(values)
        if types in self.plain:
            return
        for part, value in enumerate(values):
            samples = self.samples[part]
            to_check = [value]
            if type(value) not in samples:
                samples[type(value)] = value
                if type(value) in _NUMBERS_AND_DATES and str in samples:
                    to_check = self._known_values(part)
            for kind in samples.keys() & _NUMBERS_AND_DATES:
                _refuse_text_like(samples[kind], to_check, self.nodes[part])
        if any(_mixes_text_and_values(samples.keys()) for samples in self.samples):
            self.plain = set()
        else:
            self.plain = {*self.plain, types}

    def admits(self, columns: Sequence[Column]) -> bool:
        """Admit the keys of whole columns, or return False if each needs a call of `admit`."""
        parts = list(zip(self.samples, columns, strict=True))
        for samples, column in parts:
            if _mixes_text_and_values(samples.keys() | column.types):
                return False
        if any(datetime in column.types for column in columns):
            try:
                for values in dict.fromkeys(zip(*columns, strict=True)):
                    self._check_offsets(values)
            except (DataError, TypeError):  # a list cannot be hashed
                return False
        for samples, column in parts:
            _add_samples(samples, column)
        return True

    def _known_values(self, part: int) -> list[Any]:
        """Return one part of each key so far."""
        if len(self.nodes) == 1:
            return list(self.known)
        return [key[part] for key in self.known]

    def _check_offsets(self, values: Sequence[Any]) -> None:
        """Refuse a key that differs from an earlier one only in the offset of a `start_of`."""
        if not any(map(_starts_a_period, values)):
            return
        local = [one.replace(tzinfo=None) if _starts_a_period(one) else one for one in values]
        earlier = self._period_starts.setdefault(key_of(local), values)
        for node, first, second in zip(self.nodes, earlier, values, strict=True):
            if identity(first) != identity(second):
                raise _two_offsets_error(node, first, second)


def _add_samples(samples: dict[type, Any], column: Column) -> None:
    """Add the first cell of each type that has no sample yet."""
    for kind in column.types - samples.keys() - {NoneType}:
        for cell in column:
            if type(cell) is kind:
                samples[kind] = cell
                break


def _mixes_text_and_values(types: Collection[type]) -> bool:
    return str in types and not _NUMBERS_AND_DATES.isdisjoint(types)


def _refuse_text_like(sample: Any, values: list[Any], node: Node) -> None:
    """Refuse any text that spells a date if the sample is a date, or else a number."""
    for value in values:
        if type(value) is not str:
            continue
        readings = reads_as(value[:_LONGEST_NUMERAL])
        if not readings or CLOCK in readings:
            continue
        spells_a_date = NUMBER not in readings
        if spells_a_date == isinstance(sample, date):
            raise _text_beside_value_error(node, value, sample)


def _text_beside_value_error(node: Node, text: str, other: Any) -> DataError:
    """Make the error for a key that is text in one item, and a number or a date in another."""
    if node.operation not in ("field", "row"):
        hint = f"wrap {node.source} in str(...)"
    elif node.value:
        kind = "float" if type(other) is Written else type(other).__name__
        hint = f"put convert({keyword(node.value, kind)}) first"
    else:
        hint = "put str first"
    error = DataError(
        f"{node.source} is the text {show(text)} in one item and {show(other)} "
        f"in another, so equal keys would stay apart\n{hint}"
    )
    return error.showing(node.holding(text), node.holding(other))


def _starts_a_period(value: Any) -> bool:
    """Tell whether a value is a midnight that `start_of` has given."""
    return unit_started(value) is not None and value.time() == time.min


def _two_offsets_error(node: Node, first: datetime, second: datetime) -> DataError:
    """Make the error for a day, a week or a month that starts with two offsets."""
    fields = [inner.value for inner in node.walk() if inner.operation == "field"]
    conversion = 'to_datetime(zone="Europe/Oslo")'
    if len(fields) == 1 and node.operation != "field":
        hint = f"put convert({keyword(fields[0], conversion)}) first, with the zone of these times"
    else:
        hint = f"before start_of, convert the times with {conversion}, or with their own zone"
    return DataError(
        f"{node.source} is {first} in one item and {second} in another, "
        f"so one {unit_started(second)} would be two keys\n{hint}"
    )
