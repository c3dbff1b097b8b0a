"""Handing the items of batches to a group of stages: one at a time, as lists, or as tables."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pipekit.core.copies import snapshot
from pipekit.core.errors import DataError, shorten
from pipekit.core.loops import Failed
from pipekit.core.stage import Stage
from pipekit.core.trace import WATCHER, Event, Raised
from pipekit.runtime.lists import ListPlan, Results
from pipekit.runtime.messages import (
    NO_BATCH,
    Batch,
    Failure,
    Message,
    Note,
    Pause,
    Step,
    StepCounts,
)
from pipekit.runtime.notes import is_repeat, note_of, note_spelling
from pipekit.runtime.outbox import Outbox
from pipekit.runtime.protocols import Layout
from pipekit.runtime.run import Cancelled, Run
from pipekit.runtime.spellings import BySpelling
from pipekit.runtime.stopwatch import Account, Stopwatch
from pipekit.runtime.stretches import Loop, Pace, Rows
from pipekit.runtime.tables import Piece, TablePlan
from pipekit.runtime.tracer import Tracer
from pipekit.tables.columns import Column, as_column
from pipekit.tables.schema import NO_SCHEMA, Schema
from pipekit.tables.stream_classes import keeps_all
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

T = TypeVar("T")

Link = Callable[[Iterable[Any], "Reader"], Iterator[Any]]
"""A generated loop, or a stream stage, as a function from items to items."""

HEAD = -1
"""The index of a group's head in a reader's counts, where each step has its own index."""
LEAST_AT_ONCE = 16
"""Fewer items are not worth compiling for."""
_ON_STREAM = 'put it in on_stream("name", ...), or have the source read one stream, with stream='


class Ways(NamedTuple):
    """The ways through a group's stages."""

    links: Sequence[Link]
    """The way for items one by one, which is always open."""
    links_from: Callable[[int], Sequence[Link]]
    """Gives that way from the stage at an index on, for rows that have left a table there."""
    lists: ListPlan | None
    """The quicker way for a whole list, if the stages are pure and so can be tried again."""
    own_lists: Callable[[], Loop] | None
    """Gives the quicker way for a list through the user's code."""
    tables: TablePlan | None
    """The way for a table, unless every count must be exact at each item."""


class Group(NamedTuple):
    """Stages that hand on each item before they take the next, so its place is always known."""

    head: Step | None
    """The source, or the stage such as `sort`, whose own batches the group reads and counts."""
    steps: Sequence[Step]
    ways: BySpelling[Ways]
    layout_after: Callable[[Layout], Layout]
    copies: bool
    """The user's code makes its items, and may change them again."""
    spans_batches: bool
    """A stage of the user's may keep state within a call, so that lasts until a checkpoint."""


class Reader:
    """One pass of a group over some messages. `read` yields them with the group's output.

    It is also the observer of the group's links. They add to `dropped` and `made`, and call `fail`,
    `clock` and the methods for traces. They see only bare items, so it is the reader that knows
    which item they are working on.
    """

    def __init__(
        self,
        run: Run,
        group: Group,
        outbox: Outbox,
        tracer: Tracer | None,
        stopwatch: Stopwatch | None,
    ) -> None:
        self.run = run
        self.group = group
        self.outbox = outbox
        self.tracer = tracer
        self.is_last = False
        """Its output goes to the outbox, and not to a joint."""
        self.streams: set[str] = set()
        """The names of the streams that its stream stages have seen."""
        self.pace: Pace | None = None
        """It is set if the output is taken in batches, so that the user's code may run ahead."""

        self.batch = NO_BATCH
        self.position = -1
        """The place, in `batch`, of the item that the stages are working on."""
        self._rest: Iterable[tuple[int, Any]] = ()
        self._is_drained = False
        self._has_failed = False
        self._next_message: Message | None = None
        """A message that was taken in looking for more items, and is still to be handled."""
        self._ways = group.ways.plain
        self._schema = NO_SCHEMA
        """The schema that `_ways` is for."""

        self.entered = 0
        """The number of items before `batch`, or before the table that is passing."""
        self.counted = 0
        """The number of items that `take_counts` has reported as taken in."""
        self.passed = 0
        """The number of items that `take_counts` has reported as handed on."""
        self._rows_entered: int | None = None
        """While a table is passing in pieces, how many of its rows are known to have entered."""
        size = len(group.steps) + 1  # one more for `HEAD`
        self.dropped = [0] * size
        self.made = [0] * size
        self._failed = [0] * size
        self._seconds = [0.0] * size

        self._stopwatch = stopwatch
        self._accounts: dict[int | None, Account] = {}
        if stopwatch:
            for index in range(HEAD, len(group.steps)):
                self._accounts[index] = Account(self._seconds, index)
        self._traced_since = 0.0

    def read(
        self,
        messages: Iterator[Message],
        *,
        keeps_list: Callable[[list[Any]], bool] | None = None,
        keeps_tables: bool = False,
        wants_tables: bool = False,
    ) -> Iterator[Message]:
        """Yield the messages, with the group's lazy output as the items of each batch.

        That must be used up before the next message is asked for. It ends when a stage has stopped.
        With `keeps_tables`, or if it passes `keeps_list`, output that is at hand comes as it is.
        With `wants_tables`, even records come as a table that is a view of them.
        """
        if keeps_tables:
            self.pace = Pace()
        layout_before = None
        layout = self.batch.layout
        while (message := self._take_message(messages)) is not None:
            if type(message) is not Batch:
                yield message
                continue
            if message.layout is not layout_before:
                layout_before = message.layout
                layout = self._enter(layout_before)

            goes_on = True
            table = self._table_of(message.items, may_view=keeps_tables, is_wanted=wants_tables)
            if table is not None:
                whole = message._replace(items=table, layout=layout)
                yield from self._as_table(whole, keeps_tables, keeps_views=wants_tables)
            elif self._is_own_list(message.items):
                yield from self._as_own_list(message._replace(layout=layout))
            elif keeps_list and (results := self._as_list(message, layout, keeps_list)):
                yield results
            else:
                goes_on = yield from self._by_item(message, layout, self._ways.links, messages)
            yield from self._notes()
            if not goes_on:
                return

    def _take_message(self, messages: Iterator[Message]) -> Message | None:
        message = self._next_message
        if message is None:
            return next(messages, None)
        self._next_message = None
        return message

    def _enter(self, layout: Layout) -> Layout:
        """Get ready for items of another layout, and return that of the group's output."""
        after = self.group.layout_after(layout)
        self.run.binder.hide_fields(after.schema.secrets)
        if layout.schema is not self._schema:
            self._ways = self._ways_for(layout.schema)
            self._schema = layout.schema
        return after

    def _ways_for(self, schema: Schema) -> Ways:
        return self.group.ways(schema, partial(note_spelling, self.run, self.outbox.post))

    def _notes(self) -> Iterator[Note]:
        """Yield what the conversions have assumed, unless the run has said it before."""
        for text in self.group.ways.take_notes():
            note = note_of(self.run, text)
            if not is_repeat(self.run, note):
                yield note

    # Tables.

    @property
    def is_in_table(self) -> bool:
        """Whether the current items are rows of a table that could not go on as one."""
        return self._rows_entered is not None

    def _table_of(self, items: Any, *, may_view: bool, is_wanted: bool) -> Table | None:
        """Return a batch's items as a table, if they should pass the stages as one."""
        plan = self._ways.tables
        if plan is None:
            return None
        if type(items) is Table:
            return items
        if self._ways.lists and self._ways.lists.beats_a_table and not is_wanted:
            return None
        # A view reads ahead, so no code of the user's may get at the dicts in the meantime.
        if type(items) is list and may_view and not self.group.copies:
            return plan.view_of(items, is_wanted=is_wanted)
        return None

    def _as_table(
        self, whole: Batch, keeps_tables: bool, *, keeps_views: bool
    ) -> Iterator[Message]:
        """Yield a table's output. Rows that cannot pass a stage as a table go on one by one."""
        ways = self._ways
        assert ways.tables
        size = len(whole.items)
        self.entered += self.position + 1
        self.position = -1
        self._rows_entered = 0
        pieces = ways.tables.pieces(Piece(whole, done=0, upto=size), self)
        for batch, done, upto, failed in self.timed(None, pieces):
            self.run.check_cancelled()
            if failed:
                yield from self._reported(batch, failed)
            elif keeps_tables and done == len(self.group.steps) and type(batch.items) is Table:
                self._rows_entered = upto
                if not keeps_views and batch.items.records:
                    batch = batch._replace(
                        items=list(batch.items.records), indices=list(batch.indices)
                    )
                yield batch
            else:
                yield from self._by_item(batch, whole.layout, ways.links_from(done), iter(()))
            self.position = -1
        self.entered += size
        self._rows_entered = None

    def one_by_one(self, batch: Batch) -> Iterator[Any]:
        """Yield the rows of a table that came as it is, so that each one's place is known."""
        self._start(batch, batch.layout)
        self._has_failed = False
        return self._items(iter(()), batch.layout)

    def _reported(self, batch: Batch, failed: Failed) -> Iterator[Message]:
        """Report a failure that a stretch has met on the one item of a batch."""

        def link(items: Iterable[Any], reader: Reader) -> Iterator[Any]:
            for _ in items:
                reader.fail(failed)
            yield from ()

        yield from self._by_item(batch, batch.layout, [link], iter(()))

    # Lists.

    def _is_own_list(self, items: Any) -> bool:
        """Tell a list that should pass the user's code in a loop of its own."""
        has_loop = self.is_last and self.pace and self._ways.own_lists
        return bool(has_loop) and type(items) is list and len(items) >= LEAST_AT_ONCE

    def _as_own_list(self, whole: Batch) -> Iterator[Message]:
        """Yield the results of a list, a few at a time."""
        assert self.pace and self._ways.own_lists
        loop = self._ways.own_lists()
        rows = Rows([whole.items])
        self.entered += self.position + 1
        self.position = -1
        while rows.left():
            passed = self.pace.advance(loop, rows, self)
            self.clock(None)
            self.entered += passed.end - passed.start
            indices = whole.indices[passed.start : passed.end]
            if passed.kept:
                indices = as_column(indices).take(passed.kept)
            yield whole._replace(items=passed.outputs[0], indices=indices).pruned()
            if isinstance(passed.stop, Failed):
                yield from self._reported(whole.sliced(passed.end, passed.next_row), passed.stop)
                self.entered += 1
                self.position = -1

    def _as_list(
        self, batch: Batch, layout: Layout, is_kept: Callable[[list[Any]], bool]
    ) -> Batch | None:
        """Return a whole batch's results. If any item fails, the links must say which and why."""
        plan = self._ways.lists
        if plan is None or type(batch.items) is not list:
            return None
        if self.group.steps and len(batch.items) < LEAST_AT_ONCE:
            return None
        if not plan.accepts(batch.items):
            return None
        for step in self.group.steps:
            if step.stage.kind == "stream":
                check_one_stream(self.run, step, self.streams, batch.layout)
        dropped = self.dropped.copy()
        made = self.made.copy()
        try:
            items, indices = self._through_list_plan(plan, batch, dropped, made)
        except Exception:
            return None
        if not is_kept(items):
            return None
        plan.commit()
        self.dropped[:] = dropped
        self.made[:] = made
        self.entered += len(batch.items)
        return Batch(items, indices, batch.origin, layout).pruned()

    def _through_list_plan(
        self, plan: ListPlan, batch: Batch, dropped: list[int], made: list[int]
    ) -> Results:
        if not self.group.steps:
            return batch.items, batch.indices
        if self._stopwatch is None:
            return plan.together(batch.items, batch.indices, dropped, made)
        account = self._stopwatch.charge(None)  # the plan times its stages itself
        try:
            return plan.timed(self._seconds, batch.items, batch.indices, dropped, made)
        finally:
            self._stopwatch.charge(account)

    # Items, one by one.

    def _by_item(
        self, batch: Batch, layout: Layout, links: Sequence[Link], messages: Iterator[Message]
    ) -> Generator[Message, None, bool]:
        """Yield a batch's lazy output, and return whether the stages have taken all its items.

        A failure cuts the output, so that the run's loop hears of it before the next item.
        """
        self._start(batch, layout)
        while True:
            self._is_drained = False
            self._has_failed = False
            items = self.timed(HEAD, self._items(messages, layout))
            for link in links:
                items = link(items, self)
            yield Batch(items, (), batch.origin, layout)
            if not self._is_drained:
                return False
            if not self._has_failed:
                return True

    def _start(self, batch: Batch, layout: Layout) -> None:
        """Make a batch the current one. `layout` is that of its output."""
        if self._rows_entered is None:
            self.entered += self.position + 1
        if isinstance(batch.indices, Column):
            batch = batch._replace(indices=batch.indices.values)
        self.batch = batch
        self.position = -1
        items = batch.items
        if self.tracer and self.group.head:
            items = self.tracer.pick(batch, self.group.head, self.outbox.post)
        self._rest = enumerate(items)
        if self.is_last:
            self.outbox.cut()
            self.outbox.source = Batch((), batch.indices, batch.origin, layout)

    def _items(self, messages: Iterator[Message], layout: Layout) -> Iterator[Any]:
        """Yield the rest of the current batch, and further batches if the group spans them."""
        run = self.run
        while True:
            # The loop sets `position` and tests `cancelled` itself, to save work for each item.
            for self.position, item in self._rest:  # noqa: B020
                if run.cancelled:
                    raise Cancelled
                yield item
                if self._has_failed:
                    break
            if not (self.group.spans_batches and self._start_next_batch(messages, layout)):
                break
        self._is_drained = True

    def _start_next_batch(self, messages: Iterator[Message], layout: Layout) -> bool:
        """Move on to the next batch, unless a checkpoint, a pause or another layout comes first."""
        for message in messages:
            if type(message) is Batch and self._can_follow(message.layout):
                self._start(message, layout)
                return True
            if isinstance(message, Batch | Checkpoint | Pause):
                self._next_message = message
                return False
            self.outbox.post(message)
        return False

    def _can_follow(self, layout: Layout) -> bool:
        """Tell whether items of a layout can follow the current ones through the same links."""
        if layout != self.batch.layout:
            return False
        self.run.binder.hide_fields(layout.schema.secrets)
        return layout.schema is self._schema or self._ways_for(layout.schema) is self._ways

    # Failures.

    @property
    def index(self) -> int:
        """The current item's index in its origin, or -1 if none has been taken."""
        if self.position < 0:
            return self.position
        return self.batch.indices[self.position]

    def failure(self, step: Step, error: Exception, item: Any, entered: Any = None) -> Failure:
        """Place an error at the current item. `entered` is that item before earlier stages."""
        items = [item]
        if entered is not item:
            items.append(entered)
        secrets = self.run.binder.clean(error, items)
        return Failure(step.id, error, item, self.batch.origin, self.index, secrets=secrets)

    def fail(self, failed: Failed) -> None:
        """Set the current item aside as a reject, or raise the error that ends the run."""
        if self.tracer:
            WATCHER.set(None)
        step = self.group.steps[failed.stage]
        failure = self.failure(step, failed.error, failed.item, failed.entered)
        try:
            reject = self.run.reject_or_raise(failure._replace(partly=failed.partly))
        except Exception:
            if self.tracer and self.is_traced():
                raised = Raised(failed.error)
                result = self.run.binder.hide_all(repr(raised), failure.secrets or {})
                seconds = time.perf_counter() - self._traced_since
                self.say(step.stage, shorten(result, 500), raised, seconds)
            raise
        self._failed[failed.stage] += 1
        self._has_failed = not self.group.spans_batches
        self.outbox.post(reject._replace(item=snapshot(failed.item)))  # a stage may fill it again

    # Traces.

    def is_traced(self) -> bool:
        """Tell whether the current item is traced."""
        return self.index in (self.batch.origin.traced or ())

    def mark(self, item: Any) -> Any:
        """Get ready to trace a stage and those within it. Return a copy of its input."""
        WATCHER.set((self._report, 1))
        before = snapshot(item)
        self._traced_since = time.perf_counter()
        return before

    def watch(self, index: int, before: Any, after: Any) -> None:
        """Trace what the step at an index has made of the current item."""
        WATCHER.set(None)
        seconds = time.perf_counter() - self._traced_since
        stage = self.group.steps[index].stage
        self._report(Event(stage, self.run.binder, 0, before, after, seconds))
        self._traced_since = time.perf_counter()

    def _report(self, event: Event) -> None:
        assert self.tracer
        stage, _, depth, before, after, seconds = event
        result = self.run.binder.hide(self.tracer.result(stage, before, after), before)
        self.say(stage, result, after, seconds, depth)

    def say(
        self, stage: Stage, result: str, output: Any = None, seconds: float = 0, depth: int = 0
    ) -> None:
        """Add a line to the trace of the current item."""
        assert self.tracer
        origin = self.batch.origin
        note = self.tracer.note(stage, origin, self.index, result, output, seconds, depth)
        self.outbox.post(note)

    # Times and counts.

    def clock(self, index: int | None) -> None:
        """Start charging the time to a step, or to none."""
        if self._stopwatch:
            self._stopwatch.charge(self._accounts.get(index))

    def timed(self, index: int | None, items: Iterator[T]) -> Iterator[T]:
        """Charge a step, or none, with the time that it takes to get each item."""
        if self._stopwatch:
            return self._stopwatch.timed(self._accounts.get(index), items)
        return items

    def take_counts(self, changes: list[StepCounts]) -> int:
        """Add the counts since the last call to a list, and return how many items came out."""
        entered = self._entered_so_far()
        count = entered - self.counted
        self.counted = entered
        dropped = self.dropped
        made = self.made
        failed = self._failed
        seconds = self._seconds
        if not (count or any(dropped) or any(made) or any(failed) or any(seconds)):
            return 0

        head = self.group.head
        if head:
            read = count if head.stage.kind == "source" else 0
            changes.append(StepCounts(head.id, read, count, 0, seconds[HEAD]))
        for index, step in enumerate(self.group.steps):
            taken = count
            if step.stage.kind in ("map", "filter") or keeps_all(step.stage):
                count = taken - dropped[index] - failed[index]
            else:
                count = made[index]
            changes.append(StepCounts(step.id, taken, count, dropped[index], seconds[index]))
        self.passed += count

        # The links hold these very lists.
        dropped[:] = made[:] = failed[:] = [0] * len(failed)
        seconds[:] = [0.0] * len(seconds)
        return count

    def _entered_so_far(self) -> int:
        if self._rows_entered is None:
            return self.entered + self.position + 1
        if self.group.head:  # only a source's count must be right before the table's end
            return self.entered + max(self._rows_entered, self.index + 1)
        return self.entered


def check_one_stream(
    run: Run, step: Step, seen: set[str], layout: Layout, hint: str = _ON_STREAM
) -> None:
    """Refuse to mix the records of two streams. `seen` has the streams so far, and is added to."""
    if layout.stream is None:
        return
    others = seen - {layout.stream}
    if others:
        cause = f"it would mix the streams {others.pop()!r} and {layout.stream!r}"
        raise run.error(Failure(step.id, DataError(f"{cause}\n{hint}")))
    seen.add(layout.stream)
