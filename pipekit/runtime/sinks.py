"""The operator that hands batches to a sink."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, PipelineError, Refused, show
from pipekit.runtime.messages import (
    Batch,
    Counts,
    End,
    Failure,
    Message,
    Pause,
    Rendered,
    Step,
    StepCounts,
)
from pipekit.runtime.protocols import Layout, Sink
from pipekit.runtime.reader import check_one_stream
from pipekit.runtime.replaced_keys import KeyWatch
from pipekit.runtime.run import Run
from pipekit.tables.columns import size_of
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

_MOST_WAITING = 1_000
_ONE_STREAM = (
    "have the source read one stream, with stream=, or write to a sink that keeps them apart"
)


class Discard(Sink):
    """The sink of a dry run."""

    many_streams = True
    commits_often = True

    def write(self, items: list[Any]) -> None:
        pass


class _Waiting(NamedTuple):
    """A message that must not overtake the items before it, as the sink may yet refuse one."""

    items_before: int
    message: Message


class SinkWriter:
    """The operator of a sink. It regroups items in batches of the sink's size, and writes them.

    An item first waits for its batch to fill. Once written, it is unconfirmed for as long as the
    sink may still refuse it. A checkpoint passes when all items before it are confirmed.
    """

    def __init__(self, run: Run, step: Step, sink: Any) -> None:
        self._run = run
        self._step = step
        self._sink = sink
        self._layout: Layout | None = None
        self._streams: set[str] = set()
        self._seconds = 0.0

        self._unwritten: list[Batch] = []
        self._unwritten_count = 0
        self._unwritten_bytes = 0
        self._unconfirmed: list[Batch] = []
        self._unconfirmed_bytes = 0
        self._latest_records: Table | None = None
        """The source's table whose size was last added to the unconfirmed bytes."""

        self._taken = 0
        self._decided = 0
        """The number of items that the sink has confirmed or refused."""
        self._waiting: deque[_Waiting] = deque()
        """A reject of an earlier stage, and the messages that follow it."""

    def setting(self, name: str) -> Any:
        """Return an attribute of the sink, which need not inherit from `Sink`, or its default."""
        return getattr(self._sink, name, getattr(Sink, name))

    def renderer(self) -> Any:
        """Return the function with which workers can render tables for the sink, if it has one."""
        if self._keys:  # rendered items would hide their keys
            return None
        return self._call("renderer")

    @cached_property
    def _keys(self) -> KeyWatch | None:
        """The watch over the keys by which the sink replaces, if a source has asked for one."""
        watch = KeyWatch(self._run, self._step)
        return watch if watch.is_needed else None

    def __call__(self, messages: Iterator[Message]) -> Iterator[Message]:
        if self._run.missing_fields:
            messages = _once_fields_are_found(self._run, messages)
        while True:
            try:
                message = next(messages, None)
            except Exception:
                # What came before the failure may hold an earlier one, and stdout should show it.
                yield from self._flush()
                raise
            if message is None:
                break
            if type(message) is Batch:
                yield from self._add(message)
            else:
                yield from self._pass_on(message)
        yield from self._flush()
        if self._keys:
            self._remove_keys(self._keys.emptied())
        self._call("finish")
        yield self._counts()

    def _remove_keys(self, values: list[Any]) -> None:
        """Have the sink remove the old records of some keys, or fail if it has no way to."""
        if not values:
            return
        if getattr(type(self._sink), "remove_keys", Sink.remove_keys) is Sink.remove_keys:
            cause = DataError(
                f"{show(values[0])} has no records now, and this sink cannot remove its old ones\n"
                "give the sink a method remove_keys"
            )
            raise self._run.error(Failure(self._step.id, cause))
        self._call("remove_keys", values)

    def _pass_on(self, message: Message) -> Iterator[Message]:
        """Yield a message that is not a batch, or keep it until its turn has come."""
        if isinstance(message, Checkpoint | Pause):
            yield from self._flush()
        has_undecided = bool(self._unwritten or self._unconfirmed)
        if self._waiting or (type(message) is Failure and has_undecided):
            self._waiting.append(_Waiting(self._taken, message))
            if len(self._waiting) > _MOST_WAITING:
                yield from self._flush()
        else:
            yield message

    def _release(self, decided: int) -> Iterator[Message]:
        """Yield the messages that waited for no more than so many items."""
        while self._waiting and self._waiting[0].items_before <= decided:
            yield self._waiting.popleft().message

    # Filling batches.

    def _add(self, batch: Batch) -> Iterator[Message]:
        if batch.layout is not self._layout and self._is_new(batch.layout):
            yield from self._flush()
            if not self.setting("many_streams"):
                check_one_stream(self._run, self._step, self._streams, batch.layout, _ONE_STREAM)
            self._call("begin", batch.layout)
        self._layout = batch.layout
        self._taken += len(batch.items)
        if not batch.items:
            return
        if type(batch.items) is Rendered:
            yield from self._write_rendered(batch.items)
            return
        if self._keys:
            self._watch_keys(self._keys, batch)
        if type(batch.items) is Table and not self.setting("takes_tables"):
            batch = batch._replace(items=list(batch.items))
        item_bytes = self._weigh(batch)
        if type(batch.items) is Table:
            yield from self._add_table(batch, item_bytes)
        else:
            yield from self._add_list(batch, item_bytes)

    def _watch_keys(self, keys: KeyWatch, batch: Batch) -> None:
        try:
            keys.take(batch)
        except Exception as error:
            raise self._run.error(Failure(self._step.id, error))

    def _is_new(self, layout: Layout) -> bool:
        """Tell another layout. For a sink that reads numerals, each file has its own."""
        if self._layout is None or layout != self._layout:
            return True
        is_spelled_alike = layout.schema.has_cells_of(self._layout.schema)
        return self._step.stage.traits.reads_numerals and not is_spelled_alike

    def _weigh(self, batch: Batch) -> int:
        """Return the bytes of each item of a batch, or 0 if the sink sets no limit on them."""
        if not self.setting("batch_bytes"):
            return 0
        count = len(batch.items)
        nbytes: int = batch.items.nbytes if type(batch.items) is Table else size_of(batch.items)
        item_bytes = nbytes // count
        records = batch.origin.records
        if type(records) is Table and records is not self._latest_records:
            # All of the source's table is kept until this batch is confirmed.
            self._latest_records = records
            self._unconfirmed_bytes += item_bytes * max(len(records) - count, 0)
        return item_bytes

    def _add_list(self, batch: Batch, item_bytes: int) -> Iterator[Message]:
        start = 0
        while start < len(batch.items):
            room = self._room(item_bytes)
            piece = batch.sliced(start, start + room)
            start += room
            self._add_unwritten(piece, item_bytes)
            if len(piece.items) == room or self.setting("is_live"):
                yield from self._write(confirms=False)

    def _room(self, item_bytes: int) -> int:
        """Return how many more items of a size fit in the batch that is being filled."""
        room: int = self.setting("batch_size") - self._unwritten_count
        if item_bytes:
            room = min(room, (self.setting("batch_bytes") - self._unwritten_bytes) // item_bytes)
        return max(1, room)

    def _add_table(self, batch: Batch, item_bytes: int) -> Iterator[Message]:
        """Write a table by itself, as joining it to others would make records of it."""
        if self._unwritten:
            yield from self._write(confirms=False)
        most = len(batch.items)
        if item_bytes:
            fitting = self.setting("batch_bytes") // item_bytes
            most = max(1, min(fitting, self.setting("confirms_every")))
        for start in range(0, len(batch.items), most):
            self._add_unwritten(batch.sliced(start, start + most), item_bytes)
            yield from self._write(confirms=False)

    def _add_unwritten(self, piece: Batch, item_bytes: int) -> None:
        self._unwritten.append(piece)
        self._unwritten_count += len(piece.items)
        self._unwritten_bytes += item_bytes * len(piece.items)

    # Writing them.

    def _flush(self) -> Iterator[Message]:
        """Write and confirm all items so far."""
        self._layout = None
        if self._unwritten or self._unconfirmed:
            yield from self._write(confirms=True)

    def _write_rendered(self, rendered: Rendered) -> Iterator[Message]:
        if self._unwritten or self._unconfirmed:
            yield from self._write(confirms=True)
        yield self._counts(taken=rendered.size, written=rendered.size)
        self._call("write_rendered", rendered.content)
        self._decided += rendered.size
        yield from self._release(self._decided)

    def _write(self, *, confirms: bool) -> Iterator[Message]:
        """Write the unwritten items. If the sink refuses them, write all but those at fault."""
        count = self._unwritten_count
        attempts = [self._unwritten]
        self._unconfirmed_bytes += self._unwritten_bytes
        self._unwritten = []
        self._unwritten_count = 0
        self._unwritten_bytes = 0
        confirms = confirms or self._is_time_to_confirm(count)
        yield self._counts(taken=count, written=count)
        while attempts:
            refusal = self._attempt(attempts.pop(), confirms=confirms)
            if refusal is None:
                yield from self._release(self._decided)
            else:
                confirms = True
                retries = yield from self._after_refusal(refusal)
                attempts += reversed(retries)

    def _is_time_to_confirm(self, count: int) -> bool:
        """Tell whether one more batch, after `count` more items, would be too much unconfirmed."""
        if self._unconfirmed_bytes > self.setting("batch_bytes"):
            return True
        most: int = self.setting("confirms_every") - self.setting("batch_size")
        return count + _count_of(self._unconfirmed) >= most

    def _attempt(self, batches: list[Batch], *, confirms: bool) -> Refused | None:
        """Write some batches as one, and return the sink's refusal, if any."""
        self._unconfirmed += batches
        try:
            if batches:
                self._hand_over(batches)
            if confirms:
                self._confirm()
        except Refused as refusal:
            return refusal
        return None

    def _hand_over(self, batches: list[Batch]) -> None:
        if self.setting("wants_lines"):
            self._sink.locate([one.origin.line(index) for one in batches for index in one.indices])
        if len(batches) == 1 and type(batches[0].items) is Table:
            self._call("write", batches[0].items)
        else:
            self._call("write", list(chain.from_iterable(batch.items for batch in batches)))

    def _confirm(self) -> None:
        if self._unconfirmed and self.setting("confirms_every"):
            self._call("confirm")
        self._decided += _count_of(self._unconfirmed)
        self._unconfirmed = []
        self._unconfirmed_bytes = 0

    def _after_refusal(self, refusal: Refused) -> Generator[Message, None, list[list[Batch]]]:
        """Reject the items that are known to be at fault, and return what to write again.

        A refusal undoes all that was unconfirmed. If no item is known to be at fault, they are
        written again in smaller pieces, until one is alone.
        """
        singles = _one_by_one(self._unconfirmed)
        self._unconfirmed = []
        errors = self._find_refused(singles, refusal)
        if not errors:
            return _around(singles, refusal.index)
        for place in sorted(errors):
            [item], [index], origin, _ = singles[place]
            yield from self._release(self._decided + place)
            failure = Failure(self._step.id, errors[place], item, origin, index)
            yield self._run.reject_or_raise(failure)
            yield self._counts(written=-1)
            if self._keys:
                self._keys.take_back(item)
        self._decided += len(errors)
        others = [single for place, single in enumerate(singles) if place not in errors]
        return [others]

    def _find_refused(self, singles: list[Batch], refusal: Refused) -> Mapping[int, Exception]:
        if len(singles) == 1:
            return {0: refusal}
        return self._call("find_refused", [single.items[0] for single in singles]) or {}

    def _call(self, name: str, *arguments: Any) -> Any:
        """Call a method of the sink, if it has it. An unexpected error is the step's failure."""
        expected = Refused if name in ("write", "confirm") else PipelineError
        start = time.perf_counter()
        try:
            method = getattr(self._sink, name, None)
            if method is None:
                return None
            return method(*arguments)
        except expected:
            raise
        except Exception as error:
            raise self._run.error(Failure(self._step.id, error))
        finally:
            if self._run.options.stats:
                self._seconds += time.perf_counter() - start

    def _counts(self, taken: int = 0, written: int = 0) -> Counts:
        """Return some counts of the step, with the time that it has taken since the last."""
        counts = StepCounts(self._step.id, taken, written, seconds=self._seconds)
        self._seconds = 0.0
        return Counts([counts])


def _once_fields_are_found(run: Run, messages: Iterator[Message]) -> Iterator[Message]:
    """Hold batches back for as long as a `drop` has not found its field."""
    from pipekit.tables.spool import Spool  # it is slow to import, and few runs need it

    with closing(Spool()) as spool:
        for message in messages:
            is_checkpoint = isinstance(message, Checkpoint) and type(message) is not End
            if is_checkpoint and not run.commits_once:
                run.check_missing_fields()
            if type(message) is Batch and run.lacks_a_field():
                spool.extend([message])
                continue
            if spool.blocks and not run.lacks_a_field():
                yield from spool.read()
                spool.close()
            yield message
        run.check_missing_fields()
        yield from spool.read()


def _count_of(batches: list[Batch]) -> int:
    return sum(len(batch.items) for batch in batches)


def _one_by_one(batches: list[Batch]) -> list[Batch]:
    """Return a batch for each item."""
    singles = []
    for batch in batches:
        listed = batch._replace(items=list(batch.items), indices=list(batch.indices))
        for place in range(len(listed.items)):
            singles.append(listed.sliced(place, place + 1))
    return singles


def _around(singles: list[Batch], suspect: int | None) -> list[list[Batch]]:
    """Cut a refused batch in pieces, of which one is the suspect alone."""
    if suspect is None:
        suspect = len(singles) // 2
    suspect = min(suspect, len(singles) - 1)
    after = suspect + 1
    middle = (after + len(singles)) // 2
    pieces = singles[:suspect], singles[suspect:after], singles[after:middle], singles[middle:]
    return [piece for piece in pieces if piece]
