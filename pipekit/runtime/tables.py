"""Passing tables through the stages that can take them, and saying which those are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple, Protocol

from pipekit.core.binder import Binder
from pipekit.core.loops import Failed, Probes
from pipekit.core.stage import Stage
from pipekit.runtime.messages import Batch
from pipekit.runtime.stretches import Pace, can_be_a_stretch
from pipekit.runtime.table_stretches import OnFields, OnRecords, Stretch, uses_only_fields
from pipekit.tables.columns import Gather, as_column
from pipekit.tables.operations import Applied
from pipekit.tables.stream_classes import Gatherer, TableStep
from pipekit.tables.table import RowsFailed, Table

LEAST_ROWS = 8
"""A table of fewer rows is quicker as records.

One with Arrow columns still stays a table, as Python cannot hold all that those can, such as
nanoseconds.
"""
LEAST_RECORDS = 32
"""Fewer dicts are not worth making a table of."""
MOST_CUTS = 2
"""A table is cut around the rows that fail. Rows that were cut more often than this go as dicts."""
_MOST_FAILED_SHARE = 1 / 16
"""If more of a table's rows fail, all go on as records."""

TableFunction = Callable[[Table], Applied]


def why_not_on_tables(stage: Stage, binder: Binder) -> str | None:
    """Return why a stage needs each record as a dict, if it does."""
    definition = stage.definition
    traits = stage.traits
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
    if not traits.operations:
        gatherer: Gatherer = bound.ask(bound.func)
        return gatherer.why_not_on_tables or None
    for operation in bound.ask(traits.operations):
        reason: str | None = operation.why_not_on_tables
        if reason:
            return reason
    return None


def stretch_of(
    stages: Sequence[Stage], first: int, binder: Binder, probes: Probes
) -> Stretch | None:
    """Plan the user's code from the stage at `first` on, if that can hand on tables.

    All of that code is in the one loop, so that its functions see each row in turn.
    """
    own = [index for index in range(first, len(stages)) if not stages[index].is_pure]
    if not own or not can_be_a_stretch(stages[first : own[-1] + 1]):
        return None
    bound = [binder.bind(stage) for stage in stages[first : own[-1] + 1]]
    if all(map(uses_only_fields, bound)):
        return OnFields(bound, first, probes)
    if can_be_a_stretch(stages[first:]):
        return OnRecords([binder.bind(stage) for stage in stages[first:]], first, probes)
    return None


class Observer(Protocol):
    """What counts and times the stages that a table passes. Each is known by its index."""

    dropped: list[int]
    made: list[int]
    pace: Pace | None
    """It is None if each item must wait until it is asked for."""

    def clock(self, index: int | None) -> None:
        """Start charging the time to a stage, or to none."""


class Piece(NamedTuple):
    """Some neighbouring rows of a table, on their way through the stages."""

    batch: Batch
    done: int
    """The number of stages that they have passed."""
    upto: int
    """The number of rows of the whole table that come before their end."""
    failed: Failed | None = None
    """If set, it is one row, on which the user's code has failed."""


class TablePlan:
    """The stages of a group, as far as tables can go. They are bound when the first comes.

    `instances` has the group's stream stages by their index. A reader calls `pieces` with each
    table, and passes whatever comes out early through the remaining stages as records.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        binder: Binder,
        instances: Mapping[int, TableStep],
        probes: Probes,
    ) -> None:
        self._stages = stages
        self._binder = binder
        self._instances = instances
        self._probes = probes

    @cached_property
    def _functions(self) -> dict[int, list[TableFunction]]:
        """The functions that each stage consists of, if it works on whole columns."""
        return {
            index: self._functions_of(index, stage)
            for index, stage in enumerate(self._stages)
            if not why_not_on_tables(stage, self._binder)
        }

    @cached_property
    def _on_columns(self) -> int:
        """The number of stages at the start that work on whole columns."""
        return next(index for index in count() if index not in self._functions)

    @cached_property
    def _stretch(self) -> Stretch | None:
        return stretch_of(self._stages, self._on_columns, self._binder, self._probes)

    def _functions_of(self, index: int, stage: Stage) -> list[TableFunction]:
        bound = self._binder.bind(stage)
        if stage.traits.operations:
            return [operation.apply for operation in bound.ask(stage.traits.operations)]
        if stage.traits.on_table:
            return [partial(bound.ask, stage.traits.on_table)]
        return [self._instances[index].on_table]

    def view_of(self, items: list[Any], *, is_wanted: bool) -> Table | None:
        """Return records as a table, if a stage gains by it, or it `is_wanted` after them.

        The operations of record stages are as quick on dicts.
        """
        if len(items) < LEAST_RECORDS:
            return None
        stages = self._stages[: self._on_columns]
        gains = not all(stage.traits.operations for stage in stages)
        reaches_the_end = len(stages) == len(self._stages)
        if gains or (is_wanted and reaches_the_end):
            return Table.view_of(items)
        return None

    def pieces(self, piece: Piece, observer: Observer, cuts: int = 0) -> Iterator[Piece]:
        """Take a table as far as it goes. A row that fails comes out alone, before that stage.

        As a record, it then fails with the usual message, in its place among the others.
        `cuts` says how often these rows have been cut out from between failures.
        """
        batch = piece.batch
        for index in range(piece.done, len(self._stages)):
            if _is_quicker_as_records(batch.items, cuts):
                yield _as_records(Piece(batch, index, piece.upto))
                return
            if index not in self._functions:
                yield from self._through_stretch(Piece(batch, index, piece.upto), observer)
                return
            observer.clock(index)
            try:
                applied = self._apply(index, batch.items)
            except RowsFailed as error:
                yield from self._around(
                    Piece(batch, index, piece.upto), error.places, observer, cuts
                )
                return
            except Exception:
                yield _as_records(Piece(batch, index, piece.upto))
                return
            batch = _counted(batch, applied, observer, index)
        yield Piece(batch, len(self._stages), piece.upto)

    def _through_stretch(self, piece: Piece, observer: Observer) -> Iterator[Piece]:
        """Pass a table through the user's code. Rows that it leaves come out as they are."""
        stretch = self._stretch
        if not (stretch and stretch.first == piece.done and observer.pace):
            yield piece
            return
        batch = piece.batch
        size = len(batch.items)
        taken = 0
        for passed, table in stretch.passes(batch.items, observer.pace, observer):
            taken = passed.next_row
            if passed.start < passed.end:
                indices = as_column(batch.indices[passed.start : passed.end])
                if passed.kept:
                    indices = indices.take(passed.kept)
                upto = piece.upto if passed.end == size else batch.indices[passed.end]
                results = batch._replace(items=table, indices=indices)
                yield from self.pieces(Piece(results, stretch.end, upto), observer)
            if passed.stop is not None:
                index = batch.indices[passed.end]
                alone = batch._replace(items=[passed.stop.item], indices=[index])
                failed = passed.stop if isinstance(passed.stop, Failed) else None
                yield Piece(alone, stretch.end, index + 1, failed)
        if taken < size:
            yield piece._replace(batch=batch.sliced(taken))

    def _apply(self, index: int, table: Table) -> Applied:
        selection = None
        for function in self._functions[index]:
            table, selection = function(table)
        return table, selection

    def _around(
        self, piece: Piece, failed: Sequence[int], observer: Observer, cuts: int
    ) -> Iterator[Piece]:
        """Yield each failed row alone, and take the rows between them on as tables."""
        batch = piece.batch
        size = len(batch.items)
        if len(failed) > 1 + size * _MOST_FAILED_SHARE or len(failed) == size:
            yield _as_records(piece)
            return
        start = 0
        for place in failed:
            index = batch.indices[place]
            if start < place:
                before = Piece(batch.sliced(start, place), piece.done, upto=index)
                yield from self.pieces(before, observer, cuts + 1)
            alone = batch._replace(items=[batch.items[place]], indices=[index])
            yield Piece(alone, piece.done, upto=index + 1)
            start = place + 1
        if start < size:
            rest = piece._replace(batch=batch.sliced(start, size))
            yield from self.pieces(rest, observer, cuts + 1)


def _is_quicker_as_records(table: Table, cuts: int) -> bool:
    if cuts > MOST_CUTS:
        return True
    return len(table) < LEAST_ROWS and (cuts > 0 or not table.has_arrow)


def _as_records(piece: Piece) -> Piece:
    batch = piece.batch._replace(items=list(piece.batch.items))
    return piece._replace(batch=batch)


def _counted(batch: Batch, applied: Applied, observer: Observer, index: int) -> Batch:
    """Count what the stage at `index` has made of a batch, and return that as a batch."""
    table, selection = applied
    used = len(table)
    if type(selection) is Gather:  # it may take a row several times
        used = len(set(selection.places))
    observer.made[index] += len(table)
    observer.dropped[index] += len(batch.items) - used
    indices = batch.indices
    if selection:
        indices = as_column(indices).take(selection)
    return batch._replace(items=table, indices=indices)
