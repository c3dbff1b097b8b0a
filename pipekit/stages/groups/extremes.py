"""The totals that keep the least or the greatest value: `min`, `max`, `min_by` and `max_by`.

Most of this file is about text. As text, "979" is greater than "1,491", and "N/A" is greater than
both. Where the order of the texts gives another result than their meaning would, the total fails
and asks for a conversion.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Self

from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.expression import Node
from pipekit.expressions.comparisons import compare, extreme, order_error
from pipekit.stages.groups.totals import GroupNumbers, Total
from pipekit.tables.columns import Types
from pipekit.values.fields import is_blank
from pipekit.values.text_order import Suspects, Tally, has_a_numeral, reads_as
from pipekit.values.times import by_instant

_ORDERED_TYPES = frozenset({int, float, Decimal, str, date, datetime})
_LONGEST_NUMERAL = 200

_Winners = tuple[tuple[Any, str], tuple[str, Any]]
"""The best `(meaning, text)`, and the best `(text, meaning)`.

They are plain tuples, because a pair is made for each text.
"""


def _kind_of(value: Any) -> type | str:
    """Return a value's type. Times with an offset are a kind apart: they compare with no others."""
    if type(value) is datetime and value.tzinfo:
        return "with an offset"
    return type(value)


class Extreme(Total):
    """The least or the greatest value: `min` and `max`. It skips NaN."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        is_minimum = node.value == "min"
        self.pick = min if is_minimum else max
        self.is_better: Callable[[Any, Any], bool] = operator.lt if is_minimum else operator.gt
        self.compared_with_care: tuple[type, ...] = datetime, tuple, list
        """The types for which `is_better` could be silently wrong."""
        self.best: dict[int, Any] = {}
        self.kinds: set[type | str] = set()
        """The kinds of all values so far."""

        self.tally = Tally()
        """It counts the numerals and the words among the texts."""
        self.suspects = Suspects()
        """It notices a text whose order may not be that of its meaning."""
        self.winners: dict[int, dict[str, _Winners]] = {}
        """Once there is such a text: by group, the winners in each way to read the texts."""
        self.numerals: dict[int, str] = {}
        """A numeral of each group that has one. It is looked for once the column has words too."""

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
                if group not in self.winners and type(best) is str:
                    self._update_winners(group, [best, value])
                else:
                    self._update_winners(group, [value])
        if type(value) is not type(best) or type(value) in self.compared_with_care:
            self.kinds.add(_kind_of(value))
            self.best[group] = extreme(self.node, [best, value])
        elif self.is_better(value, best):
            self.best[group] = value

    def _find_numeral(self, group: int, value: str) -> None:
        """Keep the group's best text or this one, if it is the group's first numeral."""
        if group in self.numerals:
            return
        for text in (self.best.get(group), value):
            if type(text) is str and has_a_numeral(text):
                self.numerals[group] = text
                return

    def _update_winners(self, group: int, texts: list[str]) -> None:
        winners = self.winners.setdefault(group, {})
        for text in texts:
            for way, meaning in self.suspects.read(text).items():
                by_meaning = meaning, text
                by_text = text, meaning
                if way in winners:
                    best_by_meaning, best_by_text = winners[way]
                    by_meaning = self.pick(best_by_meaning, by_meaning)
                    by_text = self.pick(best_by_text, by_text)
                winners[way] = by_meaning, by_text

    def can_add_all(self, values: Sequence[Any], types: Types) -> bool:
        if not types <= _ORDERED_TYPES:
            return False
        if datetime not in types:
            return len(self.kinds | types) <= 1
        if not all(by_instant(value) is value for value in values if type(value) is datetime):
            return False
        return len(self.kinds.union(map(_kind_of, values))) <= 1

    def _note_kind(self, values: Sequence[Any]) -> None:
        """Note the kind of some values, which all have the same."""
        if values:
            self.kinds.add(_kind_of(values[0]))

    def add_all(self, groups: GroupNumbers, values: Sequence[Any], types: Types) -> None:
        self._note_kind(values)
        if str in types:
            self.tally.add(values)
        pairs = zip(groups, values, strict=True)
        if str in types and self.tally.numerals:
            if self._has_suspect(values):
                for group, value in dict.fromkeys(pairs):
                    self._keep_better(group, value)
                return
            if self.tally.words or self.tally.marks:
                for group, value in dict.fromkeys(zip(groups, values, strict=True)):
                    self._find_numeral(group, value)
        best = self.best
        is_better = self.is_better
        for group, value in pairs:
            if value == value and (group not in best or is_better(value, best[group])):
                best[group] = value

    def _has_suspect(self, texts: Sequence[str]) -> bool:
        """Tell whether some texts, or any before them, may be in the wrong order."""
        was_found = self.suspects.found
        has_suspect = self.suspects.watch(texts)
        self.suspects.found = was_found  # it is found again in its turn, as among records
        return has_suspect

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        self.tally.merge(other.tally)
        for theirs, numeral in other.numerals.items():
            self.numerals.setdefault(groups[theirs], numeral)
        for theirs, best in other.best.items():
            ours = groups[theirs]
            self._keep_better(ours, best)
            for (_, best_by_meaning), (best_by_text, _) in other.winners.get(theirs, {}).values():
                self._keep_better(ours, best_by_meaning)
                self._keep_better(ours, best_by_text)
        self.suspects.shown |= other.suspects.shown

    def result(self, group: int) -> Any:
        best = self.best.get(group)
        if type(best) is str and self.tally.is_mostly_numerals:
            self._check_no_word_wins(group, best)
            self._check_winners_agree(group)
        return best

    def _check_no_word_wins(self, group: int, best: str) -> None:
        """Fail if a text with no digit has won against a numeral."""
        numeral = self.numerals.get(group)
        if not numeral or any(map(str.isdigit, best)):
            return
        ways = reads_as(numeral[:_LONGEST_NUMERAL])
        if ways:
            raise order_error(self.node.operands[0], next(iter(ways)), numeral, best)

    def _check_winners_agree(self, group: int) -> None:
        """Fail if the best text is not the one with the best meaning."""
        for way, (by_meaning, by_text) in self.winners.get(group, {}).items():
            best_meaning, its_text = by_meaning
            best_text, its_meaning = by_text
            if best_meaning != its_meaning and self.suspects.counts(way):
                raise order_error(self.node.operands[0], way, *sorted((its_text, best_text)))


def _is_better_by_parts(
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
    """The value that came with the least or the greatest key: `min_by` and `max_by`.

    It is an `Extreme` of the keys, which keeps a value beside each. Of equal keys, the first wins.
    """

    def __init__(self, node: Node) -> None:
        _, key = node.operands
        super().__init__(Node("aggregate", node.value.removesuffix("_by"), (key,), node.source))
        self.values: dict[int, Any] = {}
        if key.operation in ("tuple", "list"):
            symbol = "<" if node.value == "min_by" else ">"
            self.is_better = partial(_is_better_by_parts, symbol, key.operands)
            self.compared_with_care = ()

    def add_with(self, group: int, key: Any, value: Any) -> None:
        """Add a key, with the value to keep if it is the best so far."""
        before = self.best.get(group)
        self.add(group, key)
        if self.best.get(group) is not before:
            self.values[group] = snapshot(value)

    def add_all_with(
        self, groups: GroupNumbers, keys: Sequence[Any], types: Types, values: Iterable[Any]
    ) -> None:
        """Add keys that `can_add_all` has passed, each with its value."""
        if str in types:
            self._add_texts_with(groups, keys, types, values)
            return
        self._note_kind(keys)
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
        self, groups: GroupNumbers, keys: Sequence[Any], types: Types, values: Iterable[Any]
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

    def merge(self, other: Self, groups: GroupNumbers) -> None:
        before = {theirs: self.best.get(groups[theirs]) for theirs in other.values}
        super().merge(other, groups)
        for theirs, key in before.items():
            ours = groups[theirs]
            if self.best.get(ours) is not key:
                self.values[ours] = other.values[theirs]

    def result(self, group: int) -> Any:
        super().result(group)  # it refuses keys that are in the wrong order as text
        return self.values.get(group)
