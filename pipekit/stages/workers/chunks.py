"""Cutting a stream of messages into chunks, which are the units of work for the workers."""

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

_NO_WORK: Future[Any] = Future()
_NO_WORK.set_result(None)


class Work(NamedTuple):
    """What a worker gets of a chunk: its batches, or else a source to read."""

    batches: list[Batch]
    source: Stage | None
    assumes_point: bool
    renderer: Callable[[Table], Any] | None = None
    """That of the sink which gets the results."""


@dataclass
class Chunk:
    """Some messages in a row, with `count` items in their batches, or else a `source` to read.

    A barrier lets nothing pass it. `error` is raised when the chunk's turn is over.
    """

    messages: list[Message] = field(default_factory=list)
    count: int = 0
    source: Stage | None = None
    renderer: Callable[[Table], Any] | None = None
    is_barrier: bool = False
    was_slow: bool = False
    error: Exception | None = None
    assumes_point: bool = True
    sent: bytes = b""
    future: Future[Any] = _NO_WORK
    executor: Executor | None = None

    @property
    def batches(self) -> list[Batch]:
        return [one for one in self.messages if type(one) is Batch and one.items]

    @property
    def work(self) -> Work:
        batches = list(map(_sendable, self.batches))
        return Work(batches, self.source, self.assumes_point, self.renderer)

    def split(self, count: int) -> list[Message]:
        """Keep so many items, and return the messages from the next item on."""
        messages, self.messages, self.count = self.messages, [], count
        for place, message in enumerate(messages):
            if type(message) is Batch and (count := count - len(message.items)) < 0:
                self.messages.append(message.sliced(0, count))
                return [message.sliced(count), *messages[place + 1 :]]
            self.messages.append(message)
        return []


def _sendable(batch: Batch) -> Batch:
    """Return a batch for a worker, which must know of an item's origin only if that is traced."""
    items = batch.items
    if type(items) is Table:
        items = items.packed()
    traced = batch.origin.traced and _by_place(batch.indices, batch.origin.traced)
    layout = Layout(schema=batch.layout.schema)
    return Batch(items, range(len(batch.items)), Origin(traced=traced), layout)


def _by_place(indices: Iterable[int], traced: dict[int, bool]) -> dict[int, bool]:
    return {place: traced[index] for place, index in enumerate(indices) if index in traced}


def chunks_of(
    messages: Iterable[Message], size: Callable[[], int], seconds: float = float("inf")
) -> Iterator[Chunk]:
    """End a chunk when it is full or has waited, and at a checkpoint, a pause or a new layout."""
    chunk, deadline, layout = Chunk(), time.monotonic() + seconds, None
    try:
        for message in messages:
            is_new_layout = type(message) is Batch and message.layout != (layout or message.layout)
            if is_new_layout or isinstance(message, Checkpoint | Pause):
                yield from (chunk, Chunk([] if is_new_layout else [message], is_barrier=True))
                chunk, deadline = Chunk(), time.monotonic() + seconds
            elif type(message) is not Batch:
                chunk.messages.append(message)
            if type(message) is Batch:
                start, layout = 0, message.layout
                while start < max(len(message.items), 1):
                    room = max(size() - chunk.count, 1)
                    chunk.messages.append(piece := message.sliced(start, start := start + room))
                    chunk.count += len(piece.items)
                    if len(piece.items) == room:
                        chunk.was_slow = time.monotonic() > deadline
                        yield chunk
                        chunk, deadline = Chunk(), time.monotonic() + seconds
            if chunk.messages and time.monotonic() > deadline:
                chunk.was_slow = True
                yield chunk
                chunk, deadline = Chunk(), time.monotonic() + seconds
    except Exception as error:
        yield from (chunk, Chunk(is_barrier=True, error=error))
    else:
        yield chunk
