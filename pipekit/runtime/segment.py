"""The operator for a run of neighbouring map, filter, expand and stream stages."""

from collections.abc import Callable, Generator, Iterator, Sequence, Sized
from itertools import pairwise
from typing import Any, NamedTuple

from pipekit.core.copies import Copier
from pipekit.runtime.messages import Batch, Counts, Emit, Message, StepCounts
from pipekit.runtime.outbox import MOST_ITEMS, Outbox, is_flat
from pipekit.runtime.reader import HEAD, Group, Reader
from pipekit.runtime.run import Run
from pipekit.runtime.stopwatch import Stopwatch
from pipekit.runtime.tracer import tracer_for
from pipekit.tables.table import Table

_MOST_ROWS = 1_024

Joint = Callable[[Reader, Iterator[Message]], Iterator[Message]]
"""A stage that needs the whole stream: it takes one group's output, and is the head of the next."""


class Segment(NamedTuple):
    """Groups of stages, with a joint between each two.

    Items are pulled through all of them, so each function is called just for the items that are
    needed. It holds nothing of one run, so it can serve many: `operate` gives a run's output as
    messages, and `items` as bare items.
    """

    groups: Sequence[Group]
    joints: Sequence[Joint] = ()
    most: int = MOST_ITEMS
    """The size of the largest batch."""
    flushes_each_item: bool = False
    """An item of a source that may block goes on at once."""
    least: int = 1
    """The size of the first batch."""

    def start(
        self, run: Run, emit: Emit, messages: Iterator[Message]
    ) -> tuple[Reader, Iterator[Message]]:
        """Give the reader of the last group, and the messages for it to read."""

        def take_counts() -> Counts | None:
            if run.options.counts:
                return _take_counts(readers)
            return None

        outbox = Outbox(emit, take_counts, limit=self.least, most=self.most)
        tracer = tracer_for(run)
        stopwatch = Stopwatch() if run.options.stats else None
        readers = [Reader(run, group, outbox, tracer, stopwatch) for group in self.groups]
        readers[-1].is_last = True
        messages = readers[0].timed(HEAD, messages)
        for joint, (before, after) in zip(self.joints, pairwise(readers), strict=True):
            messages = after.timed(HEAD, joint(before, messages))
        return readers[-1], messages

    def items(self, run: Run, emit: Emit, messages: Iterator[Message]) -> Iterator[Any]:
        """Yield the bare items, each as it is asked for."""
        reader, messages = self.start(run, emit, messages)
        for message in reader.read(messages):
            if type(message) is Batch:
                yield from message.items
            else:
                emit(message)

    def operate(self, run: Run, emit: Emit, messages: Iterator[Message]) -> Iterator[Message]:
        """Yield the output in batches, with all other messages in their places."""
        reader, messages = self.start(run, emit, messages)
        outbox = reader.outbox
        copy = Copier() if reader.group.copies else None
        keeps_list = None
        if not (copy or reader.tracer or self.most == 1):
            keeps_list = _any_list
        try:
            for message in reader.read(messages, keeps_list=keeps_list, keeps_tables=True):
                run.check_cancelled()
                if type(message) is Batch and type(message.items) not in (list, Table):
                    yield from self._gather(message, reader, copy)
                else:
                    outbox.add_message(message)
                yield from outbox.flush()
        except Exception:
            yield from outbox.flush()  # what came before may hold an earlier failure
            raise
        if reader.counted < reader.entered:  # a table is counted once all its pieces have gone on
            yield from outbox.flush()

    def _gather(self, batch: Batch, reader: Reader, copy: Copier | None) -> Iterator[Message]:
        """Pull a batch's lazy items into the outbox, and yield its messages whenever it is full."""
        outbox = reader.outbox
        if self.flushes_each_item or reader.run.has_small_batches:
            outbox.limit_to(1 if _may_block(reader.batch) else self.most)
        if copy is None:
            is_empty = yield from _gather_items(batch.items, reader)
        elif reader.is_in_table and self.most > 1:
            outbox.most = _MOST_ROWS
            is_empty = yield from _gather_rows(batch.items, reader, copy)
        else:
            is_empty = yield from _gather_items(map(copy, batch.items), reader)
        if is_empty:  # a sink learns the layout even where no item has it
            outbox.messages.append(Batch([], layout=batch.layout))


def _gather_items(items: Iterator[Any], reader: Reader) -> Generator[Message, None, bool]:
    """Add items to the outbox, and return whether there were none."""
    outbox = reader.outbox
    is_empty = True
    for item in items:
        is_empty = False
        outbox.items.append(item)
        outbox.positions.append(reader.position)
        if len(outbox.items) >= outbox.next_check and outbox.is_full():
            yield from outbox.flush()
    return is_empty


def _gather_rows(
    items: Iterator[Any], reader: Reader, copy: Copier
) -> Generator[Message, None, bool]:
    """Add copies of items to the outbox, as rows where possible. Return whether there were none.

    A row is a copy, and half the way back to columns. The test for one is written out here, which
    saves a call for each record.
    """
    outbox = reader.outbox
    is_empty = True
    for item in items:
        is_empty = False
        if type(item) is dict and [*item] == outbox.names:
            row = (*item.values(),)
            if is_flat(map(type, row)):
                outbox.items.append(row)
            else:
                outbox.add_other(item, copy)
        else:
            outbox.add_other(item, copy)
        outbox.positions.append(reader.position)
        if len(outbox.items) >= outbox.next_check and outbox.is_full():
            yield from outbox.flush()
    return is_empty


def _any_list(items: list[Any]) -> bool:
    return True


def _may_block(batch: Batch) -> bool:
    """Tell whether the next item of a batch may be long in coming, as from a user's generator."""
    return not (batch.origin.maker or isinstance(batch.items, Sized))


def _take_counts(readers: Sequence[Reader]) -> Counts | None:
    """Return what the steps of a segment have done since the last call, if anything."""
    changes: list[StepCounts] = []
    passed = readers[0].take_counts(changes)
    for reader in readers[1:]:
        joint = reader.group.head
        assert joint
        written = passed if joint.stage.kind == "sink" else 0
        changes.append(StepCounts(joint.id, taken=passed, made=written))
        passed = reader.take_counts(changes)
    if not changes:
        return None
    return Counts(changes)
