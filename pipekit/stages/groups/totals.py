"""Running totals for numbered groups. They do not depend on the order of values, so they merge."""

import decimal
import math
import operator
from array import array
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import compress
from types import NoneType
from typing import Any, Self

from pipekit.core.expression import Node
from pipekit.core.scalars import as_decimal
from pipekit.expressions.comparisons import extreme, order_error
from pipekit.expressions.operands import not_a_number, text_error
from pipekit.tables.columns import Column, Types
from pipekit.values.text_order import Suspects, Tally, has_a_numeral, reads_as
from pipekit.values.times import by_instant

EXACT = decimal.Context(prec=10_000, traps=[decimal.Inexact])
ROUNDER = 1.5 * 2**52  # a double of this size has no fraction
_TENTH = Decimal("0.0")

Groups = Sequence[int]
"""The number of each value's group."""


def without_blanks(column: Column) -> tuple[Sequence[Any] | None, Sequence[Any], Types]:
    """Return which cells are not blank, if any can be; those cells; and their types."""
    flags, values, types = None, column.values, column.types
    if NoneType in types or any(issubclass(kind, str) for kind in types):
        flags = [one.strip() if isinstance(one, str) else one is not None for one in values]
        values = list(compress(values, flags))
    return flags, values, types - {NoneType}


class Total:
    """One aggregate, such as `sum(price)`, for all groups. It is given no blank."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def number(self, value: Any) -> Any:
        """Return a value, which must be a number."""
        if isinstance(value, str):
            role = (
                "added up" if self.node.value in ("sum", "mean") else f"given to {self.node.value}"
            )
            raise text_error(self.node.operands[0], value, role)
        if not isinstance(value, int | float | Decimal):
            raise not_a_number(self.node.operands[0], value)
        return value

    def grow(self, size: int) -> None:
        """Get ready for so many groups."""

    def add(self, group: int, value: Any) -> None:
        raise NotImplementedError

    def takes_all(self, values: Sequence[Any], types: Types) -> bool:
        """Tell whether none of some values can fail, so that `add_all` may be given them."""
        return True

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        for group, value in zip(groups, values, strict=True):
            self.add(group, value)

    def merge(self, other: Self, groups: Groups) -> None:
        """Add another's totals. `groups` has our number for each of its groups."""
        raise NotImplementedError

    def result(self, group: int) -> Any:
        raise NotImplementedError


class Count(Total):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.counts: list[int] = []

    def grow(self, size: int) -> None:
        self.counts += [0] * (size - len(self.counts))

    def add(self, group: int, value: Any) -> None:
        self.counts[group] += 1

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        counts = self.counts
        for group in groups:
            counts[group] += 1

    def merge(self, other: Self, groups: Groups) -> None:
        for group, count in zip(groups, other.counts, strict=False):
            self.counts[group] += count

    def result(self, group: int) -> Any:
        return self.counts[group]


class Sum(Count):
    """An exact sum, or mean. A float counts as the number that it prints as.

    Most floats have few places, and are summed as whole `millionths`. A double holds those exactly
    while they are few enough, and is -0.0 for as long as nothing has been added to it.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.millionths = array("d")
        self.wholes: defaultdict[int, Any] = defaultdict(int)
        self.floats: defaultdict[int, Any] = defaultdict(int)
        self.decimals: defaultdict[int, Any] = defaultdict(int)

    def grow(self, size: int) -> None:
        super().grow(size)
        self.millionths.extend([-0.0] * (size - len(self.millionths)))

    def add(self, group: int, value: Any) -> None:
        if type(value) is float:
            self._add_floats((group,), (value,))
        elif isinstance(value, int):
            self.wholes[group] += value
        else:
            sums = self.floats if isinstance(value, float) else self.decimals
            sums[group] = EXACT.add(sums[group], as_decimal(self.number(value)))
        self.counts[group] += 1

    def _add_floats(self, groups: Groups, values: Sequence[float]) -> None:
        """Add floats. One that equals a numeral of 15 digits prints as that."""
        millionths, floats = self.millionths, self.floats
        for group, value in zip(groups, values, strict=False):
            scaled = value * 1e6 + ROUNDER - ROUNDER
            if scaled / 1e6 != value:
                floats[group] = EXACT.add(floats[group], Decimal(repr(value)))
            elif -5e14 < (total := millionths[group] + scaled) < 5e14:
                millionths[group] = total
            else:
                floats[group] = EXACT.add(self._floats_of(group) or 0, Decimal(repr(value)))
                millionths[group] = 0.0

    def _floats_of(self, group: int) -> Any:
        """Return the sum of a group's floats, or None if it has had none."""
        scaled = self.millionths[group]
        if not (scaled or math.copysign(1, scaled) > 0):
            return self.floats.get(group)
        return EXACT.add(Decimal(scaled).scaleb(-6, EXACT), self.floats.get(group, 0))

    def takes_all(self, values: Sequence[Any], types: Types) -> bool:
        if types == {Decimal}:  # far too many digits would make the sum fail
            return max(map(abs, map(Decimal.adjusted, values)), default=0) < 1_000
        return types <= {int, float, bool}

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        if types == {float}:
            self._add_floats(groups, values)
        elif types <= {int} or types <= {Decimal}:
            sums = self.wholes if types <= {int} else self.decimals
            with decimal.localcontext(EXACT):
                for group, value in zip(groups, values, strict=True):
                    sums[group] += value
        else:
            return Total.add_all(self, groups, values, types)
        if self.node.value == "mean":
            super().add_all(groups, values, types)

    def merge(self, other: Self, groups: Groups) -> None:
        super().merge(other, groups)
        for theirs, ours in enumerate(groups):
            parts = other.wholes.get(theirs), other._floats_of(theirs), other.decimals.get(theirs)
            for sums, part in zip((self.wholes, self.floats, self.decimals), parts, strict=True):
                if part is not None:
                    sums[ours] = (
                        sums[ours] + part if sums is self.wholes else EXACT.add(sums[ours], part)
                    )

    def result(self, group: int) -> Any:
        total, count, floats = self.wholes.get(group, 0), self.counts[group], self._floats_of(group)
        if floats is not None:
            total = EXACT.add(EXACT.add(floats.normalize(EXACT), _TENTH), total)
        if group in self.decimals:
            total = EXACT.add(total, self.decimals[group])
            return total if self.node.value == "sum" else total / count
        if self.node.value == "sum":
            return total if floats is None else float(total)
        return (
            float(Fraction(total) / count if Decimal(total).is_finite() else total)
            if count
            else None
        )


class Extreme(Total):
    """A minimum or maximum. It refuses numerals or dates whose extreme is another as text."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.pick = min if node.value == "min" else max
        self.is_better = operator.lt if node.value == "min" else operator.gt
        self.compared_with_care: tuple[type, ...] = datetime, tuple, list
        """The types for which `is_better` could be silently wrong."""
        self.best: dict[int, Any] = {}
        self.suspects = Suspects()
        self.tally = Tally()
        self.rivals: dict[int, dict[str, tuple[Any, Any]]] = {}
        """For each way to read a group's texts, the best by meaning and the best as text."""
        self.numerals: dict[int, str] = {}
        """A numeral of each group that has one. It is looked for once the column has words too."""
        self.samples: dict[Any, Any] = {}
        """A value of each type that has come. Times with an offset count as a type apart."""

    def add(self, group: int, value: Any) -> None:
        if type(value) is str:
            self.tally.add([value])
        self._keep_better(group, value)

    def _keep_better(self, group: int, value: Any) -> None:
        if value != value:
            return
        best: Any = self.best.get(group)
        if type(value) is str and self.tally.numerals:
            if self.tally.words or self.tally.marks:
                self._find_numeral(group, value)
            if self.suspects.watch([value]):
                is_first = group not in self.rivals and type(best) is str
                self._add_rivals(group, [best, value] if is_first else [value])
        if type(value) is not type(best) or type(value) in self.compared_with_care:
            self.samples[_kind(value)] = value
            self.best[group] = extreme(self.node, [best, value])
        elif self.is_better(value, best):
            self.best[group] = value

    def _find_numeral(self, group: int, value: str) -> None:
        if group in self.numerals:
            return
        for text in (self.best.get(group), value):
            if type(text) is str and has_a_numeral(text):
                self.numerals[group] = text
                return

    def _add_rivals(self, group: int, texts: list[str]) -> None:
        rivals = self.rivals.setdefault(group, {})
        for text in texts:
            for way, meaning in self.suspects.read(text).items():
                by_meaning, by_text = rivals.get(way, ((meaning, text), (text, meaning)))
                rivals[way] = (
                    self.pick(by_meaning, (meaning, text)),
                    self.pick(by_text, (text, meaning)),
                )

    def takes_all(self, values: Sequence[Any], types: Types) -> bool:
        kinds = set(map(_kind, values)) if datetime in types else types
        is_ordered = types <= {int, float, Decimal, str, date, datetime}
        is_ordered &= datetime not in types or all(
            by_instant(one) is one for one in values if type(one) is datetime
        )
        return is_ordered and len(self.samples.keys() | kinds) <= 1

    def note_type(self, values: Sequence[Any]) -> None:
        """Keep a sample of some values, which all have one type."""
        self.samples.update((_kind(value), value) for value in values[:1])

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        pairs, best = zip(groups, values, strict=True), self.best
        self.note_type(values)
        was_found = self.suspects.found
        if str in types:
            self.tally.add(values)
        if str in types and self.tally.numerals and self.suspects.watch(values):
            self.suspects.found = was_found  # it is found again in its turn, as among records
            for group, value in dict.fromkeys(pairs):
                self._keep_better(group, value)
            return
        if str in types and self.tally.numerals and (self.tally.words or self.tally.marks):
            for group, value in dict.fromkeys(zip(groups, values, strict=True)):
                self._find_numeral(group, value)
        is_better = self.is_better
        for group, value in pairs:
            if value == value and (group not in best or is_better(value, best[group])):
                best[group] = value

    def merge(self, other: Self, groups: Groups) -> None:
        self.tally.merge(other.tally)
        for group, numeral in other.numerals.items():
            self.numerals.setdefault(groups[group], numeral)
        for group, best in other.best.items():
            rivals = other.rivals.get(group, {}).values()
            for value in (best, *(text for (_, one), (two, _) in rivals for text in (one, two))):
                self._keep_better(groups[group], value)
        self.suspects.shown |= other.suspects.shown

    def result(self, group: int) -> Any:
        best: Any = self.best.get(group)
        if type(best) is not str or not self.tally.is_mostly_numerals:
            return best
        numeral = self.numerals.get(group)
        if numeral and not any(map(str.isdigit, best)) and (ways := reads_as(numeral[:200])):
            raise order_error(self.node.operands[0], next(iter(ways)), numeral, best)
        for way, ((meaning, text), (other, first)) in self.rivals.get(group, {}).items():
            if meaning != first and self.suspects.counts(way):
                raise order_error(self.node.operands[0], way, *sorted((text, other)))
        return best


def _kind(value: Any) -> Any:
    return "with an offset" if type(value) is datetime and value.tzinfo else type(value)
