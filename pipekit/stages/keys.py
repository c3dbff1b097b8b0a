"""When two values count as the same, in `unique`, `aggregate` and `lookup`."""

from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from pipekit.records import arrow
from pipekit.records.columns import TEXT, Column

_AS_THEY_ARE = frozenset({str, int, type(None)})


def comparable(value: Any) -> Any:
    """Turn a Decimal into the float that prints the same number, if there is one."""
    if isinstance(value, Decimal) and value.is_finite() and value != value.to_integral_value():
        return float(value) if Decimal(repr(float(value))) == value else value
    return value


def identity(value: Any) -> Hashable:
    if type(value) in _AS_THEY_ARE:
        return value  # type: ignore[no-any-return]
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    if isinstance(value, Mapping):
        return frozenset(zip(value, map(identity, value.values()), strict=True))
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, bool):
        return bool, value
    if isinstance(value, float | Decimal) and value != value:
        return float, "nan"
    return comparable(value)  # type: ignore[no-any-return]


def key_of(values: Sequence[Any]) -> Hashable:
    """Return the key of one field's value, or of several."""
    return identity(values[0] if len(values) == 1 else values)


def keys_of(columns: Sequence[Column]) -> Sequence[Hashable]:
    """Return the key of each row."""
    keys = [
        one.values if one.types <= _AS_THEY_ARE else list(map(identity, one)) for one in columns
    ]
    return keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))


class Numbers(dict[Hashable, int]):
    """Numbers keys from 0 up, in the order first seen."""

    texts: Any = ()
    """The keys as an Arrow array, for as long as all are text."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))

    def of_columns(self, columns: Sequence[Column], size: int) -> Sequence[int]:
        if len(columns) == 1 and (numbers := self._by_arrow(columns[0])):
            return numbers
        return list(map(self.__getitem__, keys_of(columns) if columns else [()] * size))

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
