"""Cutting a stream of messages into chunks, which are the units of work for the workers."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipekit.core.stage import Stage
from pipekit.runtime.messages import Batch, Message, Origin, Pause
from pipekit.runtime.protocols import Layout
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

Renderer = Callable[[Table], Any]
"""Turns a table into what a sink would write for it."""

_NO_WORK: Future[Any] = Future()
_NO_WORK.set_result(None)


class Work(NamedTuple):
    """What a worker gets of a chunk: its batches, or else a source to read."""

    batches: list[Batch]
    source: Stage | None
    assumes_point: bool
    secret_fields: frozenset[str | None]
    renderer: Renderer | None


@dataclass
class Chunk:
    """Some messages in a row, or else a piece of a source for a worker to read.

    Only the batches travel. The other messages stay here, and keep their places among the results.
    """

    messages: list[Message] = field(default_factory=list)
    count: int = 0
    """The number of items in its batches."""
    source: Stage | None = None
    renderer: Renderer | None = None
    """That of the sink which gets the results, if the worker may render them."""
    is_barrier: bool = False
    """All earlier chunks must have come back before this one goes out."""
    was_slow: bool = False
    """It took longer to fill than a chunk should take to run."""
    error: Exception | None = None
    """It is raised after the chunk's results have been handed on."""

    # These are set when it is submitted.
    assumes_point: bool = True
    """In a value whose column is not known, `1.299` is a fraction."""
    secret_fields: frozenset[str | None] = frozenset()
    """The fields that the run hides by now. The schema does not list those that `pivot` makes."""
    pickled: bytes = b""
    """Its work, if the workers do not share our memory."""
    future: Future[Any] = _NO_WORK
    executor: Executor | None = None

    @property
    def has_work(self) -> bool:
        """Whether a worker has anything to do for it."""
        return bool(self.count or self.source)

    @property
    def batches(self) -> list[Batch]:
        """Its batches that have items."""
        return [message for message in self.messages if type(message) is Batch and message.items]

    @property
    def work(self) -> Work:
        batches = list(map(_for_a_worker, self.batches))
        return Work(batches, self.source, self.assumes_point, self.secret_fields, self.renderer)

    def cut_after(self, count: int) -> list[Message]:
        """Keep only the first `count` items, and return the messages from the next item on."""
        messages = self.messages
        self.count = count
        left_to_keep = count
        for place, message in enumerate(messages):
            if type(message) is not Batch:
                continue
            if len(message.items) > left_to_keep:
                self.messages = [*messages[:place], message.sliced(0, left_to_keep)]
                return [message.sliced(left_to_keep), *messages[place + 1 :]]
            left_to_keep -= len(message.items)
        return []


def _for_a_worker(batch: Batch) -> Batch:
    """Return a batch with its items numbered from 0. Its origin says only which are traced."""
    items = batch.items
    if type(items) is Table:
        items = items.packed()
    traced = batch.origin.traced
    if traced:
        places = enumerate(batch.indices)
        traced = {place: traced[index] for place, index in places if index in traced}
    layout = Layout(schema=batch.layout.schema)
    return Batch(items, range(len(batch.items)), Origin(traced=traced), layout)


def chunks_of(
    messages: Iterable[Message], size: Callable[[], int], seconds: float = math.inf
) -> Iterator[Chunk]:
    """Cut messages into chunks.

    A chunk ends when it has `size()` items, or has taken `seconds` to fill. It also ends at a
    checkpoint, a pause or a change of layout, and then a barrier follows it. An error from upstream
    becomes a barrier too, so that the results of all earlier items come first.
    """
    cutter = _Cutter(size, seconds)
    try:
        for message in messages:
            yield from cutter.add(message)
    except Exception as error:
        yield cutter.chunk
        yield Chunk(is_barrier=True, error=error)
    else:
        yield cutter.chunk


class _Cutter:
    """Fills one chunk after another. Its methods yield the chunks that they complete."""

    def __init__(self, size: Callable[[], int], seconds: float) -> None:
        self.size = size
        self.seconds = seconds
        self.layout: Layout | None = None
        """That of the latest batch."""
        self.chunk = Chunk()
        self.deadline = time.monotonic() + seconds

    def add(self, message: Message) -> Iterator[Chunk]:
        if type(message) is Batch:
            if self.layout is not None and message.layout != self.layout:
                yield from self._end_chunk(Chunk(is_barrier=True))
            self.layout = message.layout
            yield from self._add_batch(message)
        elif isinstance(message, Checkpoint | Pause):
            yield from self._end_chunk(Chunk([message], is_barrier=True))
        else:
            self.chunk.messages.append(message)
        if self.chunk.messages and time.monotonic() > self.deadline:
            self.chunk.was_slow = True
            yield from self._end_chunk()

    def _add_batch(self, batch: Batch) -> Iterator[Chunk]:
        """Spread a batch over as many chunks as it fills. An empty one is kept, for its layout."""
        start = 0
        while start < max(len(batch.items), 1):
            room = max(self.size() - self.chunk.count, 1)
            piece = batch.sliced(start, start + room)
            start += room
            self.chunk.messages.append(piece)
            self.chunk.count += len(piece.items)
            if len(piece.items) == room:
                self.chunk.was_slow = time.monotonic() > self.deadline
                yield from self._end_chunk()

    def _end_chunk(self, barrier: Chunk | None = None) -> Iterator[Chunk]:
        yield self.chunk
        if barrier:
            yield barrier
        self.chunk = Chunk()
        self.deadline = time.monotonic() + self.seconds  # the time at the yields does not count
