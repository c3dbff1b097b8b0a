"""Testing the quicker forms of a stage, such as `on_table`, against its form for records.

Each form is wrapped as a function of items, which calls it as a run would.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, NamedTuple

from pipekit.runtime.tables import why_not_on_tables
from pipekit.tables.operations import Applied
from pipekit.tables.sorted_runs import Block, Order
from pipekit.tables.sorter import Key, Sorter, blocks_of
from pipekit.tables.stream_classes import Gatherer, Ranked, Reducer, TableStep
from pipekit.tables.table import Offer, Table
from pipekit.testing.comparing import shown
from pipekit.testing.trials import Function, Subject, Trial, copies_of


class Disagreement(NamedTuple):
    """A declaration that is false."""

    trait: str
    """The name of the trait or of the base class."""
    problem: str


class _Form(NamedTuple):
    """One way in which a run may call a stage."""

    trait: str
    """The name of the trait or of the base class that declares it."""
    description: str
    function: Function


def _table_of(records: Sequence[Any]) -> Table:
    return Table.of_rows(records[0], [tuple(record.values()) for record in records])


def halves(items: list[Any]) -> list[list[Any]]:
    middle = len(items) // 2
    return [half for half in (items[:middle], items[middle:]) if half]


def one_by_one(items: list[Any]) -> list[list[Any]]:
    return [[item] for item in items]


class Forms:
    """Compares each quicker form that a stage declares with its form for records."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.traits = subject.stage.traits

    def inherits(self, base: type) -> bool:
        """Tell whether a run uses a base class of the stage.

        If the stage is both a `TableStep` and a `Gatherer`, `stepwise` decides which is used.
        """
        is_subclass = self.subject.stage.definition.is_subclass
        unused = Gatherer if self.traits.stepwise else TableStep
        if base is unused and is_subclass(TableStep) and is_subclass(Gatherer):
            return False
        return is_subclass(base)

    def disagreements(self, items: list[Any], expected: Trial) -> Iterator[Disagreement]:
        """Try each form on the items, for which the form for records gave `expected`."""
        is_table = bool(items) and Table.view_of(items) is not None
        for form in self._forms(is_table=is_table):
            trial = self.subject.trial(items, form.function)
            if not trial.agrees_with(expected):
                problem = f"{form.description} it {trial}, and otherwise it {expected}"
                yield Disagreement(form.trait, problem)
        if expected.error:
            return
        if is_table and (self.traits.on_table or self.inherits(TableStep)):
            yield from self._wrong_selections(items, expected)
        if self.inherits(Ranked) and items:
            yield from self._by_rank(items, expected, is_table=is_table)
        if self.inherits(Gatherer):
            yield from self._when_few_are_wanted(items, expected)

    def _forms(self, *, is_table: bool) -> Iterator[_Form]:
        if self.traits.inline and self.subject.stage.is_fused:
            yield _Form("inline", "with its own code", self._inlined)
        if is_table:
            yield from self._table_forms()
        if self.inherits(Gatherer):
            yield _Form("Gatherer", "when it is offered lists", self._offered_lists)
            yield _Form("Gatherer", "by its sort_order", self._sorted)
        if self.inherits(Reducer) and self._may_be_shared:
            yield _Form("Reducer", "in two parts", partial(self._reduced, halves))
            yield _Form("Reducer", "in parts of one", partial(self._reduced, one_by_one))

    def _table_forms(self) -> Iterator[_Form]:
        if self.traits.on_table:
            yield _Form("on_table", "on a table", self._through_tables)
        if self.inherits(TableStep):
            yield _Form("TableStep", "on tables", self._through_tables)
        if self.traits.operations and self._takes_tables:
            yield _Form("operations", "on a table", self._through_tables)
        if self.inherits(Gatherer) and self._takes_tables:
            yield _Form("Gatherer", "when it is offered tables", self._offered_tables)

    @cached_property
    def _inlined(self) -> Function:
        return self.subject.loop_of(self.subject.stage)

    @cached_property
    def _takes_tables(self) -> bool:
        return not why_not_on_tables(self.subject.stage, self.subject.binder)

    @cached_property
    def _may_be_shared(self) -> bool:
        reducer: Any = self.subject.stage.definition.func
        return not self.subject.stage.ask(reducer.why_not_in_parts)

    @cached_property
    def _operations(self) -> Sequence[Any]:
        assert self.traits.operations
        operations: Sequence[Any] = self.subject.bound.ask(self.traits.operations)
        return operations

    def _applied(self, instance: Any, table: Table) -> Applied:
        """Call whichever form for tables the stage has."""
        applied: Applied = table, None
        if self.traits.operations:
            for operation in self._operations:
                applied = operation.apply(table)
                table, _ = applied
        elif self.traits.on_table:
            applied = self.subject.bound.ask(self.traits.on_table, table)
        else:
            applied = instance.on_table(table)
        return applied

    def _through_tables(self, items: Iterator[Any]) -> Iterator[Any]:
        instance = self.subject.new()
        for half in halves(list(items)):
            try:
                table, _ = self._applied(instance, _table_of(half))
            except Exception:  # a run then gives it the rows as records
                yield from instance(iter(half))
            else:
                yield from table

    def _wrong_selections(self, items: list[Any], expected: Trial) -> Iterator[Disagreement]:
        """Check which rows the results are said to come from, which errors and rejects rely on."""
        try:
            _, selection = self._applied(self.subject.new(), _table_of(copies_of(items)))
        except Exception:
            return
        places = list(selection.places if selection else range(len(items)))
        if places != expected.places:
            trait = "on_table" if self.traits.on_table else "TableStep"
            yield Disagreement(
                trait,
                f"its selection has the rows {places}, and its results are of {expected.places}",
            )

    def _offered_tables(self, items: Iterator[Any]) -> Any:
        """Offer the items as two tables. The rows of one that is not taken follow it."""
        parts = halves(list(items))

        def with_offers() -> Iterator[Any]:
            for part in parts:
                offer = Offer(_table_of(part))
                yield offer
                if not offer.is_taken:
                    yield from part

        return self.subject.new()(with_offers())

    def _offered_lists(self, items: Iterator[Any]) -> Any:
        """Give the items as two lists, each as an offer if the stage wants it so."""
        parts = halves(list(items))
        gatherer = self.subject.new()

        def with_offers() -> Iterator[Any]:
            for part in parts:
                if gatherer.takes_list and gatherer.takes_list(part):
                    yield Offer(part)
                else:
                    yield from part

        return gatherer(with_offers())

    def _sorted(self, items: Iterator[Any]) -> Iterator[Any]:
        gatherer = self.subject.new()
        if gatherer.sort_order is None:
            yield from gatherer(items)
            return
        keys = list(map(Key, gatherer.sort_order.keys))
        sorter = Sorter(keys, Order(gatherer.sort_order.descending), math.inf, None)
        with closing(sorter.spool):
            for block in blocks_of(keys, items, math.inf):
                sorter.add(block)
            for block in sorter.finish():
                yield from block.rows

    def _when_few_are_wanted(self, items: list[Any], expected: Trial) -> Iterator[Disagreement]:
        gatherer = self.subject.new()
        gatherer.wanted = 2
        trial = self.subject.trial(items, gatherer)
        trial.results = trial.results[:2]
        first = Trial([], results=expected.results[:2])
        if not trial.agrees_with(first):
            yield Disagreement("Gatherer", f"with wanted=2 it {trial}, and otherwise it {first}")

    def _by_rank(
        self, items: list[Any], expected: Trial, *, is_table: bool
    ) -> Iterator[Disagreement]:
        """Try the items as two groups in one block."""
        groups = [0] * len(items) + [1] * len(items)
        ranks = list(range(len(items))) * 2
        twice = Trial([], results=expected.results * 2)

        def ranked(container: Callable[[list[Any]], Any], given: Iterator[Any]) -> Iterable[Any]:
            block = Block([list(groups)], container(list(given)))
            rows: Iterable[Any] = self.subject.new().by_rank(block, list(ranks)).rows
            return rows

        containers: list[Callable[[list[Any]], Any]] = [list]
        if is_table:
            containers.append(_table_of)
        for container in containers:
            trial = Trial.of(partial(ranked, container), items * 2)
            if not trial.agrees_with(twice):
                problem = f"for two such groups by_rank {trial}, and calls give"
                yield Disagreement("Ranked", f"{problem} {shown(twice.results)}")

    def _reduced(self, cut: Callable[[list[Any]], list[list[Any]]], items: Iterator[Any]) -> Any:
        """Reduce each part with an instance of its own, as workers do, and combine the results."""
        parts = cut(list(items))
        reducer = self.subject.new()
        total = reducer.partial(())
        for part in parts:
            subtotal = self.subject.new().partial(iter(part))
            total = reducer.combine(total, subtotal)
        return reducer.finish(total)
