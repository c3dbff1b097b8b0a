"""The operator that hands batches to a sink."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from pipekit.core.errors import PipelineError, Refused
from pipekit.runtime.messages import Batch, Counts, End, Failure, Message, Pause, Step, StepCounts
from pipekit.runtime.protocols import Layout, Sink
from pipekit.runtime.reader import check_one_stream
from pipekit.runtime.run import Run
from pipekit.tables.columns import size_of
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

_MOST_BEHIND = 1_000
_ONE_STREAM = (
    "have the source read one stream, with stream=, or write to a sink that keeps them apart"
)


class Discard(Sink):
    """The sink of a dry run."""

    many_streams = commits_often = True

    def write(self, items: list[Any]) -> None:
        pass


class SinkWriter:
    """Regroups items in batches of the sink's size. A checkpoint passes once they are written.

    A user's sink need not inherit from `Sink`, which has the default of each member.
    """

    def __init__(self, run: Run, step: Step, sink: Any) -> None:
        self.run, self.step, self.sink = run, step, sink
        self.layout: Layout | None = None
        self.streams: set[str] = set()
        self.waiting: list[Batch] = []
        self.unconfirmed: list[Batch] = []
        self.count = self.bytes = self.unconfirmed_bytes = 0
        self.seconds = 0.0
        self.taken = self.settled = 0
        self.behind: deque[tuple[int, Message]] = deque()
        """A reject, and what follows it, waits until so many items are written or refused."""
        self.records: Table | None = None

    def setting(self, name: str) -> Any:
        return getattr(self.sink, name, getattr(Sink, name))

    def _once_sure(self, messages: Iterator[Message]) -> Iterator[Message]:
        """Hold batches back for as long as a `drop` has not found its field."""
        from pipekit.tables.spool import Spool  # it is slow to import, and few runs need it

        with closing(Spool()) as spool:
            for message in messages:
                if (
                    isinstance(message, Checkpoint)
                    and type(message) is not End
                    and not self.run.commits_once
                ):
                    self.run.check_absences()
                if type(message) is Batch and self.run.lacks_a_field():
                    spool.extend([message])
                    continue
                if spool.blocks and not self.run.lacks_a_field():
                    yield from spool.read()
                    spool.close()
                yield message
            self.run.check_absences()
            yield from spool.read()

    def __call__(self, messages: Iterator[Message]) -> Iterator[Message]:
        messages = self._once_sure(messages) if self.run.absences else messages
        while True:
            try:
                message = next(messages, None)
            except Exception:
                # What came before the failure may hold an earlier one, and stdout should show it.
                yield from self._flush()
                raise
            if type(message) is Batch:
                yield from self._add(message)
                continue
            if message is None or isinstance(message, Checkpoint | Pause):
                yield from self._flush()
            if message is None:
                break
            if self.behind or (type(message) is Failure and (self.waiting or self.unconfirmed)):
                self.behind.append((self.taken, message))
                yield from self._flush() if len(self.behind) > _MOST_BEHIND else ()
            else:
                yield message
        self._call("finish")
        yield self._counts(0, 0)

    def _is_new(self, layout: Layout) -> bool:
        """Tell another layout. For a sink that reads numerals, each file has its own."""
        if self.layout is None or layout != self.layout:
            return True
        is_spelled_alike = layout.schema.has_cells_of(self.layout.schema)
        return self.step.stage.traits.reads_numerals and not is_spelled_alike

    def _add(self, batch: Batch) -> Iterator[Message]:
        if batch.layout is not self.layout and self._is_new(batch.layout):
            yield from self._flush()
            if not self.setting("many_streams"):
                check_one_stream(self.run, self.step, self.streams, batch.layout, _ONE_STREAM)
            self._call("begin", batch.layout)
        self.layout, start = batch.layout, 0
        self.taken += len(batch.items)
        if type(batch.items) is Table and not self.setting("takes_tables"):
            batch = batch._replace(items=list(batch.items))
        is_table, most_bytes, each = type(batch.items) is Table, self.setting("batch_bytes"), 0
        if most_bytes and batch.items:
            each = (batch.items.nbytes if is_table else size_of(batch.items)) // len(batch.items)
            if type(records := batch.origin.records) is Table and records is not self.records:
                self.records = records  # all of it is kept until this batch is confirmed
                self.unconfirmed_bytes += each * max(len(records) - len(batch.items), 0)
        if is_table and batch.items:
            yield from self._add_table(batch, each)
            return
        while start < len(batch.items):
            room = self.setting("batch_size") - self.count
            room = max(1, min(room, (most_bytes - self.bytes) // each) if each else room)
            self.waiting.append(piece := batch.sliced(start, start := start + room))
            self.count += len(piece.items)
            self.bytes += each * len(piece.items)
            if len(piece.items) == room or self.setting("is_live"):
                yield from self._write(confirms=False)

    def _add_table(self, batch: Batch, each: int) -> Iterator[Message]:
        """Write a table by itself, as joining it to others would make records of it."""
        if self.waiting:
            yield from self._write(confirms=False)
        size = len(batch.items)
        most = (
            max(1, min(self.setting("batch_bytes") // each, self.setting("confirms_every")))
            if each
            else size
        )
        for start in range(0, size, most):
            self.waiting = [batch.sliced(start, start + most)]
            self.count = len(self.waiting[0].items)
            self.bytes = each * self.count
            yield from self._write(confirms=False)

    def _flush(self) -> Iterator[Message]:
        self.layout = None
        if self.waiting or self.unconfirmed:
            yield from self._write(confirms=True)

    def _write(self, *, confirms: bool) -> Iterator[Message]:
        """Write what waits. If the sink refuses an item, bisect the batch to find it."""
        todo, count = [self.waiting], self.count
        self.unconfirmed_bytes += self.bytes
        self.waiting, self.count, self.bytes = [], 0, 0
        confirms |= self.unconfirmed_bytes > self.setting("batch_bytes")
        due = self.setting("confirms_every") - self.setting("batch_size")
        confirms |= count + sum(len(batch.items) for batch in self.unconfirmed) >= due
        yield self._counts(count, count)
        while todo:
            try:
                self._offer(todo.pop(), confirms=confirms)
            except Refused as error:
                refusal = error
            else:
                yield from self._release(self.settled)
                continue
            batches, self.unconfirmed, confirms = self.unconfirmed, [], True
            batches = [Batch(list(one.items), list(one.indices), *one[2:]) for one in batches]
            singles = [one.sliced(n, n + 1) for one in batches for n in range(len(one.items))]
            found = {0: refusal} if len(singles) == 1 else self._find_refused(singles)
            for place in sorted(found):
                [item], [index], origin, _ = singles[place]
                yield from self._release(self.settled + place)
                yield self.run.reject_or_raise(
                    Failure(self.step.id, found[place], item, origin, index)
                )
                yield self._counts(0, -1)
            self.settled += len(found)
            rest = [one for place, one in enumerate(singles) if place not in found]
            todo += [rest] if found else reversed(_around(singles, refusal.index))

    def _release(self, settled: int) -> Iterator[Message]:
        while self.behind and self.behind[0][0] <= settled:
            yield self.behind.popleft()[1]

    def _find_refused(self, singles: list[Batch]) -> Any:
        return self._call("find_refused", [one.items[0] for one in singles]) or {}

    def _offer(self, batches: list[Batch], *, confirms: bool) -> None:
        self.unconfirmed += batches
        if batches and self.setting("wants_lines"):
            self.sink.locate([one.origin.line(index) for one in batches for index in one.indices])
        if len(batches) == 1 and type(batches[0].items) is Table:
            self._call("write", batches[0].items)
        elif batches:
            self._call("write", list(chain.from_iterable(batch.items for batch in batches)))
        if confirms:
            if self.unconfirmed and self.setting("confirms_every"):
                self._call("confirm")
            self.settled += sum(len(batch.items) for batch in self.unconfirmed)
            self.unconfirmed, self.unconfirmed_bytes = [], 0

    def _call(self, name: str, *arguments: Any) -> Any:
        start = time.perf_counter()
        try:
            return getattr(self.sink, name)(*arguments) if hasattr(self.sink, name) else None
        except Exception as error:
            if isinstance(error, Refused if name in ("write", "confirm") else PipelineError):
                raise
            raise self.run.error(Failure(self.step.id, error))
        finally:
            self.seconds += (time.perf_counter() - start) * self.run.options.stats

    def _counts(self, taken: int, written: int) -> Counts:
        seconds, self.seconds = self.seconds, 0.0
        return Counts([StepCounts(self.step.id, taken, written, seconds=seconds)])


def _around(singles: list[Batch], suspect: int | None) -> list[list[Batch]]:
    """Cut a refused batch in pieces, of which one is the suspect alone."""
    at = len(singles) // 2 if suspect is None else min(suspect, len(singles) - 1)
    middle = (at + 1 + len(singles)) // 2
    pieces = singles[:at], singles[at : at + 1], singles[at + 1 : middle], singles[middle:]
    return [piece for piece in pieces if piece]
