"""The aggregates that hold values or depend on their order, and the standard deviation."""

import decimal
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, Self

from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.expression import Node
from pipekit.core.scalars import as_decimal
from pipekit.expressions.comparisons import compare
from pipekit.stages.groups.totals import EXACT, ROUNDER, Count, Extreme, Groups, Sum, Total
from pipekit.tables.columns import Column, Types
from pipekit.tables.keys import KeyTypes, identities, identity
from pipekit.values.fields import is_blank

_ROOMY = decimal.Context(prec=50)


class Collect(Total):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.values: defaultdict[int, list[Any]] = defaultdict(list)

    def add(self, group: int, value: Any) -> None:
        self.values[group].append(snapshot(value))

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        lists, copies = self.values, values if types <= IMMUTABLE else map(snapshot, values)
        for group, value in zip(groups, copies, strict=True):
            lists[group].append(value)

    def merge(self, other: Self, groups: Groups) -> None:
        for group, values in other.values.items():
            self.values[groups[group]] += values

    def result(self, group: int) -> Any:
        return self.values.pop(group, [])


class Quantile(Collect):
    """It interpolates between two neighbours, as spreadsheets and `percentile_cont` do."""

    def add(self, group: int, value: Any) -> None:
        self.values[group].append(self.number(value))

    def takes_all(self, values: Sequence[Any], types: Types) -> bool:
        return types <= {int, float, Decimal}

    def result(self, group: int) -> Any:
        if not (values := super().result(group)):
            return None
        types = set(map(type, values))
        if not types <= {int} and any(value != value for value in values):
            return math.nan
        values = sorted(map(as_decimal, values) if Decimal in types and len(types) > 1 else values)
        share = (
            as_decimal(self.node.operands[1].value) if self.node.operands[1:] else Decimal("0.5")
        )
        place, rest = divmod(share * (len(values) - 1), 1)
        low, high = values[int(place)], values[int(place) + bool(rest)]
        if low == high:
            return low if Decimal in types or types <= {int} else float(low)
        with decimal.localcontext(_ROOMY):
            between = as_decimal(low + 0) * (1 - rest) + as_decimal(high + 0) * rest
        return +between if Decimal in types else float(between)


class Distinct(Total):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.keys: defaultdict[int, set[Any]] = defaultdict(set)

    def add(self, group: int, value: Any) -> None:
        self.keys[group].add(identity(value))

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        sets = self.keys
        for group, key in zip(groups, identities(Column(values, types)), strict=True):
            sets[group].add(key)

    def merge(self, other: Self, groups: Groups) -> None:
        for group, keys in other.keys.items():
            self.keys[groups[group]] |= keys

    def result(self, group: int) -> Any:
        keys = self.keys.pop(group, set())
        if len(types := set(map(type, keys))) > 1 and str in types:
            check = KeyTypes(self.node.operands, keys)
            for key in keys:
                check.admit([key])
        return len(keys)


class FirstOrLast(Total):
    """The first or the last value."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.values: dict[int, Any] = {}

    def add(self, group: int, value: Any) -> None:
        if self.node.value == "last" or group not in self.values:
            self.values[group] = snapshot(value)

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        step = 1 if self.node.value == "last" else -1
        for group, value in dict(zip(groups[::step], values[::step], strict=True)).items():
            self.add(group, value)

    def merge(self, other: Self, groups: Groups) -> None:
        for group, value in other.values.items():
            self.add(groups[group], value)

    def result(self, group: int) -> Any:
        return self.values.get(group)


def _wins_in_turn(
    symbol: str, parts: Sequence[Node], key: Sequence[Any], best: Sequence[Any]
) -> bool:
    """Compare keys by the first of their parts that differs. A blank part loses to any value."""
    for part, own, other in zip(parts, key, best, strict=True):
        if is_blank(own) != is_blank(other):
            return is_blank(other)
        if not is_blank(own) and own != other:
            return bool(compare(symbol, part, part, own, other))
    return False


class ExtremeBy(Extreme):
    """The value that came with the least or the greatest key. Of equal keys, the first counts."""

    def __init__(self, node: Node) -> None:
        _, key = node.operands
        super().__init__(Node("aggregate", node.value.removesuffix("_by"), (key,), node.source))
        self.values: dict[int, Any] = {}
        if key.operation in ("tuple", "list"):
            symbol = "<" if node.value == "min_by" else ">"
            self.is_better = partial(_wins_in_turn, symbol, key.operands)
            self.compared_with_care = ()

    def add_with(self, group: int, key: Any, value: Any) -> None:
        """Add a key, with the value to keep if it is the best so far."""
        before = self.best.get(group)
        self.add(group, key)
        if self.best.get(group) is not before:
            self.values[group] = snapshot(value)

    def add_all_with(
        self, groups: Groups, keys: Sequence[Any], types: Types, values: Iterable[Any]
    ) -> None:
        """Add keys that `takes_all` has passed, each with its value."""
        if str in types:
            return self._add_texts_with(groups, keys, types, values)
        self.note_type(keys)
        best = self.best
        is_better = self.is_better
        improved = {}
        for group, key, value in zip(groups, keys, values, strict=True):
            known = best.get(group)
            if key == key and (known is None or is_better(key, known)):
                best[group] = key
                improved[group] = value
        if not IMMUTABLE.issuperset(map(type, improved.values())):
            improved = snapshot(improved)
        self.values.update(improved)

    def _add_texts_with(
        self, groups: Groups, keys: Sequence[Any], types: Types, values: Iterable[Any]
    ) -> None:
        """Let `add_all` check the order of the texts, and then find the values of the new best."""
        best = self.best
        before = {group: best.get(group) for group in set(groups)}
        self.add_all(groups, keys, types)
        improved = {group for group, key in before.items() if best.get(group) is not key}
        for group, key, value in zip(groups, keys, values, strict=True):
            if not improved:
                return
            if group in improved and key == best[group]:
                self.values[group] = snapshot(value)
                improved.remove(group)

    def merge(self, other: Self, groups: Groups) -> None:
        before = {group: self.best.get(groups[group]) for group in other.values}
        super().merge(other, groups)
        for group, key in before.items():
            if self.best.get(groups[group]) is not key:
                self.values[groups[group]] = other.values[group]

    def result(self, group: int) -> Any:
        super().result(group)  # it refuses keys that are in the wrong order as text
        return self.values.get(group)


class Deviation(Count):
    """The standard deviation of a sample, from exact sums of the values in millionths."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.sums: defaultdict[int, Any] = defaultdict(int)
        self.squares: defaultdict[int, Any] = defaultdict(int)
        self.decimals: set[int] = set()

    def add(self, group: int, value: Any) -> None:
        self.add_all([group], [self.number(value)], frozenset({type(value)}))

    def takes_all(self, values: Sequence[Any], types: Types) -> bool:
        return Sum.takes_all(self, values, types)  # type: ignore[arg-type]

    def add_all(self, groups: Groups, values: Sequence[Any], types: Types) -> None:
        sums, squares = self.sums, self.squares
        with decimal.localcontext(EXACT):
            for group, value in zip(groups, values, strict=True):
                if (
                    type(value) is float
                    and -1e9 < value < 1e9
                    and (near := value * 1e6 + ROUNDER - ROUNDER) / 1e6 == value
                ):
                    scaled = int(near)
                else:
                    scaled = (value if isinstance(value, int) else as_decimal(value)) * 1_000_000
                sums[group] += scaled
                squares[group] += scaled * scaled
        if Decimal in types:
            self.decimals.update(
                g for g, one in zip(groups, values, strict=True) if type(one) is Decimal
            )
        super().add_all(groups, values, types)

    def merge(self, other: Self, groups: Groups) -> None:
        super().merge(other, groups)
        self.decimals.update(groups[group] for group in other.decimals)
        for group, total in other.sums.items():
            self.sums[groups[group]] = EXACT.add(self.sums[groups[group]], total)
            self.squares[groups[group]] = EXACT.add(
                self.squares[groups[group]], other.squares[group]
            )

    def result(self, group: int) -> Any:
        if (count := self.counts[group]) < 2:
            return None
        with decimal.localcontext(EXACT):
            spread = Decimal(count * self.squares[group] - self.sums[group] * self.sums[group])
        root = _ROOMY.sqrt(_ROOMY.divide(spread, count * (count - 1) * 10**12))
        return +root if group in self.decimals else float(root)


TOTALS: dict[str, type[Total]] = {
    "count": Count, "sum": Sum, "mean": Sum, "min": Extreme, "max": Extreme,
    "count_distinct": Distinct, "median": Quantile, "quantile": Quantile, "stdev": Deviation,
    "first": FirstOrLast, "last": FirstOrLast, "collect": Collect,
    "max_by": ExtremeBy, "min_by": ExtremeBy,
}  # fmt: skip
