"""Handing the items of batches to a group of stages, one at a time."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.copies import snapshot
from pipekit.core.errors import DataError, shorten
from pipekit.core.loops import Failed
from pipekit.core.stage import Stage
from pipekit.core.trace import WATCHER, Event
from pipekit.runtime.lists import ListPlan
from pipekit.runtime.messages import Batch, Failure, Message, Note, Pause, Step
from pipekit.runtime.outbox import Outbox
from pipekit.runtime.protocols import Layout
from pipekit.runtime.run import Cancelled, Run
from pipekit.runtime.spellings import BySpelling
from pipekit.runtime.tables import Passing, TablePlan
from pipekit.runtime.tracer import Tracer
from pipekit.tables.columns import Column
from pipekit.tables.schema import NO_SCHEMA, Schema
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

Link = Callable[[Iterable[Any], "Reader"], Iterator[Any]]
"""A generated loop, or a stream stage, as a function from items to items."""

LEAST_AT_ONCE = 16
"""Fewer items are not worth compiling for."""
_ON_STREAM = 'put it in on_stream("name", ...), or have the source read one stream, with stream='


class Ways(NamedTuple):
    """The ways through a group's stages."""

    links: Sequence[Link]
    lists: ListPlan | None
    """The quicker way for a whole list, if the stages are pure and so can be tried again."""
    tables: TablePlan | None
    """The way for a table, unless every count must be exact at each item."""


class Group(NamedTuple):
    """Stages that hand on each item before they take the next, so its place is always known.

    `head` is the source, or the stage such as `sort`, whose own batches the group reads and counts.
    """

    head: Step | None
    steps: Sequence[Step]
    ways: BySpelling[Ways]
    layout_after: Callable[[Layout], Layout]
    copies: bool
    """The user's code makes its items, and may change them again."""
    spans_batches: bool
    """A stage of the user's may keep state within a call, so that lasts until a checkpoint."""


class Reader:
    """One pass of a group over some messages. It is the observer of the group's links.

    `position` is the place, in `batch`, of the item that the stages are working on.
    """

    def __init__(self, run: Run, group: Group, outbox: Outbox, tracer: Tracer | None) -> None:
        self.run, self.group, self.outbox, self.tracer = run, group, outbox, tracer
        self.batch, self.position = Batch([]), -1
        self.is_last = self.is_drained = self.has_failed = False
        self.waiting: Message | None = None
        self.streams: set[str] = set()
        self.entered = self.counted = self.passed = 0
        self.upto: int | None = None
        """While a table is passing in pieces, how many of its rows are known to have entered."""
        size = len(group.steps) + 1  # the last entries are the head's
        self.dropped, self.made, self.failed = [0] * size, [0] * size, [0] * size
        self.seconds = [0.0] * size
        self.marked = 0.0
        self.ways = group.ways.plain
        self.schema = NO_SCHEMA
        """The schema that `ways` is for."""

    def _ways_for(self, schema: Schema) -> Ways:
        return self.group.ways(schema, partial(note_once, self.run, self.outbox.post))

    def _enter(self, given: Layout) -> Layout:
        """Get ready for items of another layout, and return that of the group's output."""
        after = self.group.layout_after(given)
        self.run.binder.secret_fields |= after.schema.secrets
        if given.schema is not self.schema:
            self.schema, self.ways = given.schema, self._ways_for(given.schema)
        return after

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
        given, layout = None, self.batch.layout
        while (message := self.waiting or next(messages, None)) is not None:
            self.waiting = None
            if type(message) is not Batch:
                yield message
                continue
            if message.layout is not given:
                given, layout = message.layout, self._enter(message.layout)
            goes_on = True
            if (table := self._table_of(message.items, keeps_tables, wants_tables)) is not None:
                whole = message._replace(items=table, layout=layout)
                yield from self._in_pieces(whole, keeps_tables, keeps_views=wants_tables)
            elif keeps_list and (done := self._at_once(message, layout, keeps_list)):
                yield done
            else:
                goes_on = yield from self._by_item(message, layout, self.ways.links, messages)
            yield from self._notes()
            if not goes_on:
                return

    def _notes(self) -> Iterator[Note]:
        """Yield what the conversions have assumed, unless the run has said it before."""
        for text in self.group.ways.take_notes():
            note = Note(f"note: {shorten(self.run.binder.hide(text), 500)}")
            if not is_repeat(self.run, note):
                yield note

    def _table_of(self, items: Any, is_kept: bool, is_wanted: bool) -> Table | None:
        """A view reads ahead, so no code of the user's may get at the dicts in the meantime."""
        if self.ways.tables and type(items) is list and is_kept and not self.group.copies:
            return self.ways.tables.view_of(items, is_wanted=is_wanted)
        return items if self.ways.tables and type(items) is Table else None

    def _by_item(
        self, batch: Batch, layout: Layout, links: Sequence[Link], messages: Iterator[Message]
    ) -> Generator[Message, None, bool]:
        """Yield a batch's lazy output, and return whether the stages have taken all its items."""
        self._start(batch, layout)
        self.has_failed = True
        while self.has_failed:  # a failure cuts the batch, so that the loop hears of it now
            self.is_drained = self.has_failed = False
            items = self.timed(-1, self._items(messages, layout))
            for link in links:
                items = link(items, self)
            yield Batch(items, (), batch.origin, layout)
            if not self.is_drained:
                return False
        return True

    def _in_pieces(
        self, whole: Batch, keeps_tables: bool, *, keeps_views: bool
    ) -> Iterator[Message]:
        plan, size = self.ways.tables, len(whole.items)
        assert plan
        self.entered, self.position, self.upto = self.entered + self.position + 1, -1, 0
        for batch, done, upto in self.timed(None, plan.pieces(Passing(whole, 0, size), self)):
            self.run.check_cancelled()
            if keeps_tables and done == len(self.group.steps) and type(batch.items) is Table:
                self.upto, records = upto, None if keeps_views else batch.items.records
                yield (
                    batch._replace(items=list(records), indices=list(batch.indices))
                    if records
                    else batch
                )
            else:
                yield from self._by_item(batch, whole.layout, plan.links_from(done), iter(()))
            self.position = -1
        self.entered, self.upto = self.entered + size, None

    def one_by_one(self, batch: Batch) -> Iterator[Any]:
        """Yield the rows of a table that came as it is, so that each one's place is known."""
        self._start(batch, batch.layout)
        self.has_failed = False
        return self._items(iter(()), batch.layout)

    def _at_once(self, batch: Batch, layout: Layout, is_kept: Any) -> Batch | None:
        """Return a whole batch's results. If any item fails, the links must say which and why."""
        items, indices, plan = batch.items, batch.indices, self.ways.lists
        if not plan or type(items) is not list:
            return None
        if self.group.steps and len(items) < LEAST_AT_ONCE:
            return None
        dropped, made, account = self.dropped.copy(), self.made.copy(), self.outbox.charge(None)
        try:
            if self.group.steps:
                is_timed = self.run.options.stats
                function = partial(plan.timed, self.seconds) if is_timed else plan.together
                items, indices = function(items, indices, dropped, made)
        except Exception:
            return None
        finally:
            self.outbox.charge(account)
        if not is_kept(items):
            return None
        self.dropped[:], self.made[:] = dropped, made
        self.entered += len(batch.items)
        return Batch(items, indices, batch.origin, layout).pruned()

    def _start(self, batch: Batch, layout: Layout) -> None:
        self.entered += self.position + 1 if self.upto is None else 0
        if isinstance(batch.indices, Column):
            batch = batch._replace(indices=batch.indices.values)
        self.batch, self.position, items = batch, -1, batch.items
        if self.tracer and self.group.head:
            items = self.tracer.pick(batch, self.group.head, self.outbox.post)
        self.rest = enumerate(items)
        if self.is_last:
            self.outbox.cut()
            self.outbox.source = Batch((), batch.indices, batch.origin, layout)

    def _items(self, messages: Iterator[Message], layout: Layout) -> Iterator[Any]:
        run = self.run
        while True:
            for self.position, item in self.rest:  # noqa: B020
                if run.cancelled:
                    raise Cancelled
                yield item
                if self.has_failed:
                    break
            if not (self.group.spans_batches and self._continues(messages, layout)):
                break
        self.is_drained = True

    def _is_alike(self, layout: Layout) -> bool:
        """Tell a layout whose items can follow the current ones through the same links."""
        if layout != self.batch.layout:
            return False
        self.run.binder.secret_fields |= layout.schema.secrets
        return layout.schema is self.schema or self._ways_for(layout.schema) is self.ways

    def _continues(self, messages: Iterator[Message], layout: Layout) -> bool:
        """Move on to the next batch, unless a checkpoint, a pause or another layout comes first."""
        for message in messages:
            if type(message) is Batch and self._is_alike(message.layout):
                self._start(message, layout)
                return True
            if isinstance(message, Batch | Checkpoint | Pause):
                self.waiting = message
                break
            self.outbox.post(message)
        return False

    @property
    def index(self) -> int:
        """The current item's index in its origin."""
        return self.position if self.position < 0 else self.batch.indices[self.position]

    def failure(self, step: Step, error: Exception, item: Any, entered: Any = None) -> Failure:
        """Place an error at the current item. `entered` is that item before earlier stages."""
        secrets = self.run.binder.clean(error, [item] if entered is item else [item, entered])
        return Failure(step.id, error, item, self.batch.origin, self.index, secrets=secrets)

    def fail(self, failed: Failed) -> None:
        if self.tracer:
            WATCHER.set(None)
        step = self.group.steps[failed.stage]
        failure = self.failure(step, failed.error, failed.item, failed.entered)
        failure = self.run.reject_or_raise(failure._replace(partly=failed.partly))
        self.failed[failed.stage] += 1
        self.has_failed = not self.group.spans_batches
        self.outbox.post(failure._replace(item=snapshot(failed.item)))  # a stage may fill it again

    def is_traced(self) -> bool:
        return self.index in (self.batch.origin.traced or ())

    def mark(self, item: Any) -> Any:
        """Get ready to trace a stage and those within it. Return a copy of its input."""
        WATCHER.set((self._report, 1))
        before, self.marked = snapshot(item), time.perf_counter()
        return before

    def watch(self, index: int, before: Any, after: Any) -> None:
        WATCHER.set(None)
        stage, seconds = self.group.steps[index].stage, time.perf_counter() - self.marked
        self._report(Event(stage, self.run.binder, 0, before, after, seconds))
        self.marked = time.perf_counter()

    def _report(self, event: Event) -> None:
        assert self.tracer
        stage, _, depth, before, after, seconds = event
        result = self.run.binder.hide(self.tracer.result(stage, before, after), before)
        self.say(stage, result, after, seconds, depth)

    def say(self, stage: Stage, result: str, *facts: Any) -> None:
        assert self.tracer
        self.outbox.post(self.tracer.note(stage, self.batch.origin, self.index, result, *facts))

    def clock(self, index: int | None) -> None:
        """Start charging the time to a step, or to none."""
        if self.run.options.stats:
            self.outbox.charge(None if index is None else (self.seconds, index))

    def timed(self, index: int | None, items: Iterator[Any]) -> Iterator[Any]:
        """Charge a step with the time that it takes to get each item."""
        return self._measure(index, items) if self.run.options.stats else items

    def _measure(self, index: int | None, items: Iterator[Any]) -> Iterator[Any]:
        end, account = object(), None if index is None else (self.seconds, index)
        while True:
            before = self.outbox.charge(account)
            item = next(items, end)
            self.outbox.charge(before)
            if item is end:
                return
            yield item

    def take_counts(self, changes: list[tuple[int, int, int, int, float]]) -> int:
        """Add the counts since the last call to a list, and return how many items came out."""
        entered = self.entered + self.position + 1
        if self.upto is not None:  # only a source's count must be right before the table's end
            entered = self.entered + (max(self.upto, self.index + 1) if self.group.head else 0)
        count, self.counted = entered - self.counted, entered
        dropped, made, failed, seconds = self.dropped, self.made, self.failed, self.seconds
        if not (count or any(dropped + made + failed) or any(seconds)):
            return 0
        if head := self.group.head:
            changes.append((head.id, count * (head.stage.kind == "source"), count, 0, seconds[-1]))
        for index, step in enumerate(self.group.steps):
            taken = count
            is_one_to_one = step.stage.kind in ("map", "filter")
            count = taken - dropped[index] - failed[index] if is_one_to_one else made[index]
            changes.append((step.id, taken, count, dropped[index], seconds[index]))
        dropped[:] = made[:] = failed[:] = [0] * len(failed)
        seconds[:] = failed
        self.passed += count
        return count


def check_one_stream(
    run: Run, step: Step, seen: set[str], layout: Layout, hint: str = _ON_STREAM
) -> None:
    """Refuse to mix the records of two streams."""
    if layout.stream is not None:
        if others := seen - {layout.stream}:
            cause = f"it would mix the streams {others.pop()!r} and {layout.stream!r}"
            raise run.error(Failure(step.id, DataError(f"{cause}\n{hint}")))
        seen.add(layout.stream)


def is_repeat(run: Run, message: Message) -> bool:
    """Tell whether a message is a note that the run has had. Each worker may make the same one."""
    if type(message) is not Note or not message.text.startswith("note: "):
        return False
    said: set[str] = run.shared("notes", set)
    was_said = message.text in said
    said.add(message.text)
    return was_said


def note_once(run: Run, emit: Callable[[Note], None], text: str) -> None:
    """Say how a column is read, unless an earlier file's has been read in the same way."""
    said: set[str] = run.shared("spellings", set)
    if (choice := text.rpartition(": ")[2]) not in said:
        said.add(choice)
        emit(Note(f"note: {shorten(run.binder.hide(text), 500)}"))
