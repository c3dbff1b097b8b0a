"""The totals that rest on exact sums: `sum`, `mean` and `stdev`.

A float counts as the number that it prints as, so no result depends on the order of the values, or
on how workers shared them. Decimal arithmetic would give that, but slowly. Most floats have at most
six decimal places, and those are added as whole millionths.
"""

import decimal
import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, Self

from pipekit.core.expression import Node
from pipekit.core.scalars import as_decimal
from pipekit.stages.groups.totals import PRECISE, Count, GroupNumbers, Total
from pipekit.tables.columns import Types

_EXACT = decimal.Context(prec=10_000, traps=[decimal.Inexact])
_ROUNDER = 1.5 * 2**52
"""A float of this size has no fraction. Adding and subtracting it rounds, faster than `round`."""
_LARGEST_EXPONENT = 1_000
"""A Decimal beyond this may need more digits than `_EXACT` has."""
_ZERO_WITH_A_PLACE = Decimal("0.0")
_UNUSED = -0.0
"""The millionths of a group that has had none. Adding anything, even 0.0, changes it."""


def _can_be_summed(values: Sequence[Any], types: Types) -> bool:
    """Tell whether an exact sum of some values is sure to succeed."""
    if types == {Decimal}:
        exponents = map(Decimal.adjusted, values)
        return max(map(abs, exponents), default=0) < _LARGEST_EXPONENT
    return types <= {int, float, bool}


class Sum(Count):
    """An exact sum or mean: `sum` and `mean`.

    Each type has a subtotal of its own, because the types decide that of the result.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.integers: defaultdict[int, Any] = defaultdict(int)
        self.decimals: defaultdict[int, Any] = defaultdict(int)
        self.millionths = array("d")
        """The sum of the floats that are whole millionths."""
        self.other_floats: defaultdict[int, Any] = defaultdict(int)
        """The sum of all other floats, as a Decimal."""

    def grow(self, size: int) -> None:
        super().grow(size)
        self.millionths.extend([_UNUSED] * (size - len(self.millionths)))

    def add(self, group: int, value: Any) -> None:
        if type(value) is float:
            self._add_floats((group,), (value,))
        elif isinstance(value, int):
            self.integers[group] += value
        else:
            sums = self.other_floats if isinstance(value, float) else self.decimals
            sums[group] = _EXACT.add(sums[group], as_decimal(self.need_number(value)))
        self.counts[group] += 1

    def _add_floats(self, groups: GroupNumbers, values: Sequence[float]) -> None:
        """Add each float to its group.

        A float that equals a numeral of up to 15 digits prints as that numeral. So the millionths
        of a group are kept within 5e14. That limit is a literal, to save a look-up for each value.
        """
        millionths = self.millionths
        other_floats = self.other_floats
        for group, value in zip(groups, values, strict=False):
            scaled = value * 1e6 + _ROUNDER - _ROUNDER
            if scaled / 1e6 != value:
                other_floats[group] = _EXACT.add(other_floats[group], Decimal(repr(value)))
                continue
            total = millionths[group] + scaled
            if -5e14 < total < 5e14:
                millionths[group] = total
            else:
                so_far = self._sum_of_floats(group) or 0
                other_floats[group] = _EXACT.add(so_far, Decimal(repr(value)))
                millionths[group] = 0.0

    def _sum_of_floats(self, group: int) -> Any:
        """Return the sum of a group's floats as a Decimal, or None if it has had none."""
        millionths = self.millionths[group]
        is_unused = millionths == 0 and math.copysign(1, millionths) < 0
        if is_unused:
            return self.other_floats.get(group)
        return _EXACT.add(Decimal(millionths).scaleb(-6, _EXACT), self.other_floats.get(group, 0))

    def can_add_all(self, values: Sequence[Any], types: Types) -> bool:
        return _can_be_summed(values, types)

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        if types == {float}:
            self._add_floats(groups, values)
        elif types <= {int}:
            _add_exactly(self.integers, groups, values)
        elif types == {Decimal}:
            _add_exactly(self.decimals, groups, values)
        else:
            Total.add_all(self, groups, values, types)  # one by one, which also counts them
            return
        if self.node.value == "mean":  # a sum needs no counts
            super().add_all(groups, values, types)

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        super().merge(other, groups)
        for theirs, ours in enumerate(groups):
            if theirs in other.integers:
                self.integers[ours] += other.integers[theirs]
            floats = other._sum_of_floats(theirs)
            if floats is not None:
                self.other_floats[ours] = _EXACT.add(self.other_floats[ours], floats)
            if theirs in other.decimals:
                self.decimals[ours] = _EXACT.add(self.decimals[ours], other.decimals[theirs])

    def result(self, group: int) -> Any:
        total = self.integers.get(group, 0)
        floats = self._sum_of_floats(group)
        if floats is not None:
            # A float prints with one decimal place at least, and with no other trailing zero.
            as_printed = _EXACT.add(floats.normalize(_EXACT), _ZERO_WITH_A_PLACE)
            total = _EXACT.add(as_printed, total)
        has_decimals = group in self.decimals
        if has_decimals:
            total = _EXACT.add(total, self.decimals[group])

        if self.node.value == "sum":
            return total if has_decimals or floats is None else float(total)
        count = self.counts[group]
        if has_decimals:
            return total / count
        if not count:
            return None
        if not Decimal(total).is_finite():
            return float(total)
        return float(Fraction(total) / count)


def _add_exactly(sums: defaultdict[int, Any], groups: GroupNumbers, values: Sequence[Any]) -> None:
    with decimal.localcontext(_EXACT):
        for group, value in zip(groups, values, strict=True):
            sums[group] += value


class Deviation(Count):
    """The standard deviation of a sample: `stdev`. Its sums are of the values in millionths."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.sums: defaultdict[int, Any] = defaultdict(int)
        self.squares: defaultdict[int, Any] = defaultdict(int)
        self.groups_with_decimals: set[int] = set()

    def add(self, group: int, value: Any) -> None:
        self.add_all([group], [self.need_number(value)], frozenset({type(value)}))

    def can_add_all(self, values: Sequence[Any], types: Types) -> bool:
        return _can_be_summed(values, types)

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        sums = self.sums
        squares = self.squares
        scaled: int | Decimal
        with decimal.localcontext(_EXACT):
            for group, value in zip(groups, values, strict=True):
                if type(value) is float and -1e9 < value < 1e9:  # its millionths have 15 digits
                    rounded = value * 1e6 + _ROUNDER - _ROUNDER
                    if rounded / 1e6 == value:
                        scaled = int(rounded)
                    else:
                        scaled = as_decimal(value) * 1_000_000
                elif isinstance(value, int):
                    scaled = value * 1_000_000
                else:
                    scaled = as_decimal(value) * 1_000_000
                sums[group] += scaled
                squares[group] += scaled * scaled
        if Decimal in types:
            for group, value in zip(groups, values, strict=True):
                if type(value) is Decimal:
                    self.groups_with_decimals.add(group)
        super().add_all(groups, values, types)

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        super().merge(other, groups)
        self.groups_with_decimals.update(groups[group] for group in other.groups_with_decimals)
        for theirs in other.sums:
            ours = groups[theirs]
            self.sums[ours] = _EXACT.add(self.sums[ours], other.sums[theirs])
            self.squares[ours] = _EXACT.add(self.squares[ours], other.squares[theirs])

    def result(self, group: int) -> Any:
        count = self.counts[group]
        if count < 2:
            return None
        total = self.sums[group]
        with decimal.localcontext(_EXACT):
            spread = Decimal(count * self.squares[group] - total * total)
        variance = PRECISE.divide(spread, count * (count - 1) * 1_000_000**2)
        deviation = PRECISE.sqrt(variance)
        if group in self.groups_with_decimals:
            return +deviation  # the sign rounds it to the user's precision
        return float(deviation)
