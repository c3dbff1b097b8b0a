"""When two values count as the same key, in `unique`, `aggregate`, `lookup` and `sort`."""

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
_SPELLED_AS_TEXT = frozenset({int, float, Written, Decimal, date, datetime})


def comparable(value: Any) -> Any:
    """Compose text, fix the offset of a time, and turn a Decimal into a float that equals it."""
    if isinstance(value, str):
        return value if value.isascii() else normalize("NFC", value)
    if isinstance(value, Decimal) and value.is_finite() and value != value.to_integral_value():
        return float(value) if Decimal(repr(float(value))) == value else value
    return by_instant(value) if isinstance(value, datetime) else value


def identity(value: Any) -> Hashable:
    """Return what stands for a value in a set of keys. The commonest types are tested first."""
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


def matches_nothing(value: Any) -> bool:
    """Tell whether a value is a blank or NaN, neither of which has a match in a join."""
    return is_blank(value) or (isinstance(value, float | Decimal) and value != value)


def key_of(values: Sequence[Any]) -> Hashable:
    """Return the key of one field's value, or of several."""
    return identity(values[0]) if len(values) == 1 else tuple(map(identity, values))


def loose_key(key: Any) -> Any:
    """Return a key without what exports change: letter case, spaces, leading zeros and a ".0"."""
    if type(key) is tuple:
        return tuple(map(loose_key, key))
    if type(key) is not str or not key:
        return key
    return key.strip().lower().lstrip("0").removesuffix(".00").removesuffix(".0") or "0"


def are_composed(texts: Sequence[str]) -> bool:
    """Tell whether all texts are in Unicode's composed form, by one test of them all."""
    joined = "\n".join(texts)
    return joined.isascii() or is_normalized("NFC", joined)


def identities(column: Column) -> Sequence[Hashable]:
    """Return the identity of each cell. In most columns, the cells are their own."""
    values = column.values
    if column.types <= {int, date}:
        return values
    if column.types == TEXT and are_composed(values) and not any(map(str.isspace, values)):
        return values
    return list(map(identity, values))


def keys_of(columns: Sequence[Column]) -> Sequence[Hashable]:
    """Return the key of each row."""
    keys = list(map(identities, columns))
    return keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))


class KeyTypes:
    """Refuses keys that mean the same but would stay apart.

    Those are a number or a date beside text that spells one, and a `start_of` with two offsets.
    `known` has the keys so far. They are looked through only once text and such a type have met.
    """

    def __init__(self, nodes: Sequence[Node], known: Iterable[Any]) -> None:
        self.nodes = nodes
        self.known = known
        self.samples: list[dict[type, Any]] = [{} for _ in nodes]
        """For each part of the key, one value of each type that it has had."""
        self.plain: set[tuple[type, ...]] = set()
        """The types of keys that need no check."""
        self.days: dict[Hashable, Sequence[Any]] = {}
        """The keys that hold a result of `start_of`, by what they are without its offset."""

    def admit(self, values: Sequence[Any]) -> None:
        """Check the values of a new key against those so far, and learn their types."""
        types = tuple(map(type, values))
        if datetime in types:
            self._check_days(values)
        if types in self.plain:
            return
        for place, (samples, value) in enumerate(zip(self.samples, values, strict=True)):
            is_new = type(value) not in samples
            samples.setdefault(type(value), value)
            texts = [value]
            if is_new and type(value) in _SPELLED_AS_TEXT and str in samples:
                texts = [key[place] if len(values) > 1 else key for key in self.known]
            for kind in samples.keys() & _SPELLED_AS_TEXT:
                self._check_texts(self.nodes[place], texts, samples[kind])
        if any(_is_mixed(samples.keys()) for samples in self.samples):
            self.plain = set()
        else:
            self.plain = {*self.plain, types}

    def _check_days(self, values: Sequence[Any]) -> None:
        if not any(map(_is_a_start, values)):
            return
        local = [one.replace(tzinfo=None) if _is_a_start(one) else one for one in values]
        earlier = self.days.setdefault(key_of(local), values)
        for node, first, second in zip(self.nodes, earlier, values, strict=True):
            if identity(first) != identity(second):
                raise _split_day(node, first, second)

    def _check_texts(self, node: Node, values: list[Any], other: Any) -> None:
        for value in values:
            if type(value) is str and _spells_the_like(value, other):
                raise _text_beside_value(node, value, other)

    def admits(self, columns: Sequence[Column]) -> bool:
        """Learn the types of some columns, unless their keys must be checked one by one."""
        pairs = list(zip(self.samples, columns, strict=True))
        if any(_is_mixed(samples.keys() | column.types) for samples, column in pairs):
            return False
        if any(datetime in column.types for column in columns):
            try:
                for values in dict.fromkeys(zip(*columns, strict=True)):
                    self._check_days(values)
            except (DataError, TypeError):  # a list cannot be hashed
                return False
        for samples, column in pairs:
            for kind in column.types - samples.keys() - {NoneType}:
                for cell in column:
                    if type(cell) is kind:
                        samples[kind] = cell
                        break
        return True


def _spells_the_like(text: str, other: Any) -> bool:
    """Tell whether a text spells a date where the other value is one, or else a number."""
    ways = reads_as(text[:100])
    if not ways or CLOCK in ways:
        return False
    return (NUMBER in ways) != isinstance(other, date)


def _text_beside_value(node: Node, text: str, other: Any) -> DataError:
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


def _is_a_start(value: Any) -> bool:
    return unit_started(value) is not None and value.time() == time.min


def _split_day(node: Node, first: datetime, second: datetime) -> DataError:
    """Make the error for a day, a week or a month that starts with two offsets."""
    fields = [one.value for one in node.walk() if one.operation == "field"]
    how = 'to_datetime(zone="Europe/Oslo")'
    if len(fields) == 1 and node.operation != "field":
        hint = f"put convert({keyword(fields[0], how)}) first, with the zone of these times"
    else:
        hint = f"before start_of, convert the times with {how}, or with their own zone"
    return DataError(
        f"{node.source} is {first} in one item and {second} in another, "
        f"so one {unit_started(second)} would be two keys\n{hint}"
    )


def _is_mixed(types: Collection[type]) -> bool:
    return str in types and not _SPELLED_AS_TEXT.isdisjoint(types)


class Numbers(dict[Hashable, int]):
    """Numbers keys from 0 up, in the order first seen."""

    texts: Any = ()
    """The keys as an Arrow array, for as long as all are text."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))

    def of_columns(self, columns: Sequence[Column], size: int) -> Sequence[int]:
        """Return the number of each row's key."""
        if len(columns) == 1:
            numbers = self._by_arrow(columns[0])
            if numbers:
                return numbers
        keys = keys_of(columns) if columns else [()] * size
        return list(map(self.__getitem__, keys))

    def first_rows(
        self, columns: Sequence[Column], numbers: Sequence[int], known: int
    ) -> list[Any]:
        """Return the values of each key past those `known`, as its first row has them."""
        keys = []
        row = 0
        for number in range(known, len(self)):
            row = numbers.index(number, row)
            keys.append(tuple(column.values[row] for column in columns))
        return keys

    def _by_arrow(self, column: Column) -> list[int] | None:
        """Find texts that are all known. Arrow hashes the known ones anew for each column."""
        if not (column.is_arrow and column.types == TEXT and 0 < len(self) < 4 * len(column)):
            return None
        if len(self.texts) != len(self):
            if set(map(type, self)) != {str}:
                return None
            self.texts = arrow.texts_of(list(self))  # type: ignore[arg-type]
        found = arrow.compute().index_in(column.data, value_set=self.texts)
        return None if found.null_count else found.to_pylist()

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbers, (dict(self),)
