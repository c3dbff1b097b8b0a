"""Passing tables through the stages that can take them, and saying which those are."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

from pipekit.core.binder import Binder
from pipekit.core.stage import Stage
from pipekit.runtime.messages import Batch
from pipekit.tables.columns import Gather, as_column
from pipekit.tables.operations import Applied
from pipekit.tables.stream_classes import Gatherer, TableStep
from pipekit.tables.table import RowsFailed, Table

LEAST_ROWS = 8
"""Fewer rows are quicker as records, but Python cannot hold every cell that Arrow does."""
LEAST_RECORDS = 32
"""Fewer dicts are not worth making a table of."""
MOST_CUTS = 2
"""Rows that had to be cut out from between failures more often go on as records."""


def why_not_on_tables(stage: Stage, binder: Binder) -> str | None:
    """Return why a stage needs each record as a dict, if it does."""
    definition, traits = stage.definition, stage.traits
    if definition.is_subclass(TableStep):
        return None
    has_form = traits.operations or traits.on_table or definition.is_subclass(Gatherer)
    if stage.mutates or (has_form and not stage.is_pure):
        return "it runs your code"
    if not has_form:
        return "it has no form for columns"
    if traits.on_table:
        return None
    bound = binder.bind(stage)
    parts = bound.ask(traits.operations) if traits.operations else [bound.ask(bound.func)]
    return next(filter(None, (part.why_not_on_tables for part in parts)), None)


class Passing(NamedTuple):
    """Rows of a batch that have passed `done` stages. `upto` rows of the batch come no later."""

    batch: Batch
    done: int
    upto: int


class TablePlan:
    """The stages at the start of a group that work on tables. It is made when the first comes.

    `instances` has the stream stages by their place, and `links_from` makes the way for records.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        binder: Binder,
        instances: dict[int, Any],
        links_from: Callable[[int], Any],
    ) -> None:
        self.stages, self.binder, self.instances = stages, binder, instances
        self.links_from = links_from

    @cached_property
    def steps(self) -> list[list[Callable[[Table], Applied]]]:
        steps = []
        for place, stage in enumerate(self.stages):
            if why_not_on_tables(stage, self.binder):
                break
            bound = self.binder.bind(stage)
            if stage.traits.operations:
                steps.append([one.apply for one in bound.ask(stage.traits.operations)])
            elif stage.traits.on_table:
                steps.append([partial(bound.ask, stage.traits.on_table)])
            else:
                steps.append([self.instances[place].on_table])
        return steps

    def view_of(self, items: list[Any], *, is_wanted: bool) -> Table | None:
        """Return records as a table, if a stage gains by it, or it `is_wanted` after them.

        The operations of record stages are as quick on dicts.
        """
        if len(items) < LEAST_RECORDS:
            return None
        stages = self.stages[: len(self.steps)]
        gains = not all(stage.traits.operations for stage in stages)
        is_due = gains or (is_wanted and len(stages) == len(self.stages))
        return Table.view_of(items) if is_due else None

    def pieces(self, piece: Passing, observer: Any, cuts: int = 0) -> Iterator[Passing]:
        """Take a table as far as it goes. A row that fails comes out alone, before that stage.

        As a record, it then fails with the usual message, in its place among the others.
        """
        batch, start, upto = piece
        for done in range(start, len(self.steps)):
            table, selection = batch.items, None
            try:
                is_short = len(table) < LEAST_ROWS and (cuts or not table.has_arrow)
                if is_short or cuts > MOST_CUTS:
                    raise RowsFailed(range(len(table)))
                observer.clock(done)
                for apply in self.steps[done]:
                    table, selection = apply(table)
            except Exception as error:
                places = error.places if isinstance(error, RowsFailed) else range(len(batch.items))
                yield from self._around(Passing(batch, done, upto), places, observer, cuts)
                return
            used = len(set(selection.places)) if type(selection) is Gather else len(table)
            observer.made[done] += len(table)
            observer.dropped[done] += len(batch.items) - used
            indices = as_column(batch.indices).take(selection) if selection else batch.indices
            batch = batch._replace(items=table, indices=indices)
        yield Passing(batch, len(self.steps), upto)

    def _around(
        self, piece: Passing, places: Sequence[int], observer: Any, cuts: int
    ) -> Iterator[Passing]:
        batch, done, upto = piece
        size = len(batch.items)
        if len(places) > 1 + size / 16 or len(places) == size:
            yield piece._replace(batch=batch._replace(items=list(batch.items)))
            return
        for before, place in pairwise([-1, *places, size]):
            end = batch.indices[place] if place < size else upto
            if before + 1 < place:
                between = Passing(batch.sliced(before + 1, place), done, end)
                yield from self.pieces(between, observer, cuts + 1)
            if place < size:
                alone = batch._replace(items=[batch.items[place]], indices=[end])
                yield Passing(alone, done, end + 1)
