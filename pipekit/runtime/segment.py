"""The operator for a run of neighbouring map, filter, expand and stream stages."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pipekit.core.copies import Copier
from pipekit.runtime.messages import Batch, Counts, Emit, Message
from pipekit.runtime.outbox import MOST_ITEMS, Outbox, is_flat
from pipekit.runtime.reader import Group, Reader
from pipekit.runtime.run import Run
from pipekit.runtime.tracer import tracer_for
from pipekit.tables.table import Table

_MOST_ROWS = 1_024

Joint = Callable[[Reader, Iterator[Message]], Iterator[Message]]
"""A stage that needs the whole stream: it takes one group's output, and is the head of the next."""


class Segment(NamedTuple):
    """Groups of stages, with a joint between each two.

    Items are pulled through all of them, so each function is called just for the items that are
    needed. It holds nothing of one run, so it can serve many. `most` bounds its batches.
    """

    groups: Sequence[Group]
    joints: Sequence[Joint] = ()
    most: int = MOST_ITEMS
    flushes_each_item: bool = False
    """An item of a source that may block goes on at once."""
    least: int = 1
    """The size of the first batch."""

    def start(
        self, run: Run, emit: Emit, messages: Iterator[Message]
    ) -> tuple[Reader, Iterator[Message]]:
        """Give the reader of the last group, and the messages for it to read."""

        def counts() -> Counts | None:
            if not run.options.counts:
                return None
            changes: list[Any] = []
            for reader, following in zip(readers, [*readers[1:], None], strict=True):
                count = reader.take_counts(changes)
                if head := following and following.group.head:
                    changes.append((head.id, count, count * (head.stage.kind == "sink"), 0, 0.0))
            return Counts(changes) if changes else None

        outbox, tracer = Outbox(emit, counts, self.least, self.most), tracer_for(run)
        readers = [Reader(run, group, outbox, tracer) for group in self.groups]
        messages = readers[0].timed(-1, messages)
        for reader, joint, following in zip(readers, self.joints, readers[1:], strict=False):
            messages = following.timed(-1, joint(reader, messages))
        readers[-1].is_last = True
        return readers[-1], messages

    def operate(self, run: Run, emit: Emit, messages: Iterator[Message]) -> Iterator[Message]:
        """Yield the output in batches, with all other messages in their places."""
        reader, messages = self.start(run, emit, messages)
        outbox, copy = reader.outbox, Copier() if reader.group.copies else None
        keeps_list = None if copy or reader.tracer or self.most == 1 else lambda items: True
        try:
            for message in reader.read(messages, keeps_list=keeps_list, keeps_tables=True):
                run.check_cancelled()
                if type(message) is not Batch or type(message.items) in (list, Table):
                    outbox.messages.append(message)
                    outbox.has_output = True
                else:
                    yield from self._gather(message, reader, copy)
                yield from outbox.flush()
        except Exception:
            yield from outbox.flush()  # what came before may hold an earlier failure
            raise
        if reader.counted < reader.entered:  # a table is counted once all its pieces have gone on
            yield from outbox.flush()

    def _gather(self, batch: Batch, reader: Reader, copy: Copier | None) -> Iterator[Message]:
        outbox, item = reader.outbox, batch
        if self.flushes_each_item or reader.run.has_small_batches:
            may_block = not (reader.batch.origin.maker or hasattr(reader.batch.items, "__len__"))
            outbox.most = 1 if may_block else self.most
            outbox.limit = outbox.next_check = min(outbox.limit, outbox.most)
        if makes_rows := copy is not None and reader.upto is not None and self.most > 1:
            outbox.most = _MOST_ROWS
        for item in map(copy, batch.items) if copy and not makes_rows else batch.items:
            if not makes_rows:
                outbox.items.append(item)
            elif (
                type(item) is dict
                and [*item] == outbox.names
                and is_flat(map(type, row := (*item.values(),)))
            ):
                outbox.items.append(row)  # a row is a copy, and half the way back to columns
            else:
                outbox.add_other(item, copy)  # type: ignore[arg-type]
            outbox.positions.append(reader.position)
            if len(outbox.items) >= outbox.next_check and outbox.is_full():
                yield from outbox.flush()
        if item is batch:  # a sink learns the layout even where no item has it
            outbox.messages.append(Batch([], layout=batch.layout))

    def items(self, run: Run, emit: Emit, messages: Iterator[Message]) -> Iterator[Any]:
        """Yield the bare items, each as it is asked for."""
        reader, messages = self.start(run, emit, messages)
        for message in reader.read(messages):
            if type(message) is Batch:
                yield from message.items
            else:
                emit(message)
