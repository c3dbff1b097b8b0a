"""The running totals behind `aggregate`: what each one must do, and the simple ones.

One `Total` serves all groups, which are numbered from 0 up. Sums are in `sums.py`, and minimums and
maximums in `extremes.py`.
"""

import decimal
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, Self

from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.expression import Node
from pipekit.core.scalars import as_decimal
from pipekit.expressions.operands import not_a_number, text_error
from pipekit.tables.columns import Column, Types
from pipekit.tables.keys import KeyChecker, identities, identity

PRECISE = decimal.Context(prec=50)
"""The context for a result that cannot be exact, until its final rounding."""

GroupNumbers = Sequence[int]
"""The number of each value's group."""


class Total:
    """One aggregate, such as `sum(price)`, for all groups. It is never given a blank.

    Records come through `add`, and columns through `add_all`. Each worker has totals of its own,
    which are merged in the order of the input.
    """

    def __init__(self, node: Node) -> None:
        self.node = node

    def need_number(self, value: Any) -> Any:
        """Return a value if it is a number, and raise an error if it is not."""
        if isinstance(value, str):
            is_added = self.node.value in ("sum", "mean")
            use = "added up" if is_added else f"given to {self.node.value}"
            raise text_error(self.node.operands[0], value, use)
        if not isinstance(value, int | float | Decimal):
            raise not_a_number(self.node.operands[0], value)
        return value

    def grow(self, size: int) -> None:
        """Make room for `size` groups in all."""

    def add(self, group: int, value: Any) -> None:
        """Add one value to a group."""
        raise NotImplementedError

    def can_add_all(self, values: Sequence[Any], types: Types) -> bool:
        """Tell whether `add_all` is sure to succeed on some values."""
        return True

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        """Add each value to its group."""
        for group, value in zip(groups, values, strict=True):
            self.add(group, value)

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        """Add the totals of later items. `groups` has our number for each of their groups."""
        raise NotImplementedError

    def result(self, group: int) -> Any:
        """Return a group's result. It is asked for only once, so it may free the group's values."""
        raise NotImplementedError


class Count(Total):
    """The number of values: `count`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.counts: list[int] = []

    def grow(self, size: int) -> None:
        self.counts += [0] * (size - len(self.counts))

    def add(self, group: int, value: Any) -> None:
        self.counts[group] += 1

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        counts = self.counts
        for group in groups:
            counts[group] += 1

    def add_counts(self, groups: GroupNumbers, counts: Iterable[int]) -> None:
        """Add each count to its group."""
        for group, count in zip(groups, counts, strict=False):
            self.counts[group] += count

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        self.add_counts(groups, other.counts)

    def result(self, group: int) -> Any:
        return self.counts[group]


class Collect(Total):
    """A list of the values: `collect`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.values: defaultdict[int, list[Any]] = defaultdict(list)

    def add(self, group: int, value: Any) -> None:
        self.values[group].append(snapshot(value))

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        lists = self.values
        copies = values if types <= IMMUTABLE else map(snapshot, values)
        for group, value in zip(groups, copies, strict=True):
            lists[group].append(value)

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        for group, values in other.values.items():
            self.values[groups[group]] += values

    def result(self, group: int) -> Any:
        return self.values.pop(group, [])


class Quantile(Collect):
    """The value that a share of the others lie below: `quantile` and `median`.

    It interpolates between two neighbours, as spreadsheets and `percentile_cont` do.
    """

    def add(self, group: int, value: Any) -> None:
        self.values[group].append(self.need_number(value))

    def can_add_all(self, values: Sequence[Any], types: Types) -> bool:
        return types <= {int, float, Decimal}

    def _share(self) -> Any:
        if self.node.value == "median":
            return Decimal("0.5")
        return as_decimal(self.node.operands[1].value)

    def result(self, group: int) -> Any:
        values = super().result(group)
        if not values:
            return None
        types = set(map(type, values))
        are_whole = types <= {int}
        has_decimals = Decimal in types
        if not are_whole and any(value != value for value in values):
            return math.nan
        if has_decimals and len(types) > 1:
            values = map(as_decimal, values)
        values = sorted(values)

        place, fraction = divmod(self._share() * (len(values) - 1), 1)
        low = values[int(place)]
        high = values[int(place) + 1] if fraction else low
        if low == high:
            return low if has_decimals or are_whole else float(low)
        with decimal.localcontext(PRECISE):
            # Adding 0 turns True and False into numbers.
            between = as_decimal(low + 0) * (1 - fraction) + as_decimal(high + 0) * fraction
        if has_decimals:
            return +between  # the sign rounds it to the user's precision
        return float(between)


class Distinct(Total):
    """The number of different values: `count_distinct`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.keys: defaultdict[int, set[Any]] = defaultdict(set)

    def add(self, group: int, value: Any) -> None:
        self.keys[group].add(identity(value))

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        sets = self.keys
        for group, key in zip(groups, identities(Column(values, types)), strict=True):
            sets[group].add(key)

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        for group, keys in other.keys.items():
            self.keys[groups[group]] |= keys

    def result(self, group: int) -> Any:
        keys = self.keys.pop(group, set())
        types = set(map(type, keys))
        if str in types and len(types) > 1:  # "7" and 7 must not count as two
            key_types = KeyChecker(self.node.operands, keys)
            for key in keys:
                key_types.admit([key])
        return len(keys)


class FirstOrLast(Total):
    """The first or the last value: `first` and `last`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.keeps_last = node.value == "last"
        self.values: dict[int, Any] = {}

    def add(self, group: int, value: Any) -> None:
        if self.keeps_last or group not in self.values:
            self.values[group] = snapshot(value)

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        if not self.keeps_last:
            groups = groups[::-1]
            values = values[::-1]
        last_of_each_group = dict(zip(groups, values, strict=True))
        for group, value in last_of_each_group.items():
            self.add(group, value)

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        for group, value in other.values.items():
            self.add(groups[group], value)

    def result(self, group: int) -> Any:
        return self.values.get(group)
