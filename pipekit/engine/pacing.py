"""Cutting a source's parts short: to a sample for a dry run, or by the clock for `commit_every`."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

from pipekit.model.parts import Checkpoint, Layout, Part

T = TypeVar("T")
SAMPLE = 100


def sample(parts: Iterator[Part], size: int) -> Iterator[Part]:
    for part in parts:
        items = list(islice(part.items, size))
        size -= len(items)
        yield part._replace(items=items, checkpoint=None)
        if size <= 0:
            return


class Background(Generic[T]):
    """Goes through an iterable on a thread of its own, at most one queue ahead of its reader.

    Several can share a queue, whose entries are `(reader, value)`. After the last value comes
    `None`, or the exception that ended it.
    """

    def __init__(self, make: Callable[[], Iterable[T]], entries: "queue.Queue[Any]") -> None:
        self.entries, self.stopped = entries, False
        self.thread = threading.Thread(target=self._read, args=[make], daemon=True)
        self.thread.start()

    def _read(self, make: Callable[[], Iterable[T]]) -> None:
        try:
            values = iter(make())
            try:
                for value in values:
                    if not self._put(value):
                        return
            finally:
                if isinstance(values, Generator):
                    values.close()
            self._put(None)
        except BaseException as error:
            self._put(error)

    def _put(self, value: Any) -> bool:
        while not self.stopped:
            try:
                self.entries.put((self, value), timeout=0.05)
            except queue.Full:
                continue
            return not self.stopped
        return False

    def stop(self) -> None:
        """A source that is waiting for its next item ends when that comes."""
        self.stopped = True
        self.thread.join(0.2)


def by_the_clock(parts: Iterator[Part], seconds: float) -> Iterator[Part]:
    """Add a checkpoint whenever items have waited that long, even while the source is idle."""

    def pieces() -> Iterator[Part]:
        for part in parts:
            if isinstance(part.items, list):
                yield part
                continue
            for item, line in part.placed():
                yield Part([item], part.layout, part.origin, [line], None, part.error)  # type: ignore[list-item]
            yield part._replace(items=[])

    entries: queue.Queue[Any] = queue.Queue(16)
    reader = Background(pieces, entries)
    layout, due = Layout(), None
    try:
        while True:
            if due is not None and time.monotonic() >= due:
                yield Part([], layout, checkpoint=Checkpoint())
                due = None
            try:
                _, part = entries.get(
                    timeout=0.1 if due is None else max(due - time.monotonic(), 0)
                )
            except queue.Empty:
                if due is None:
                    yield Part([], layout)  # lets the run notice that it was cancelled
                continue
            if isinstance(part, BaseException):
                raise part
            if part is None:
                return
            layout = part.layout
            if part.items and due is None:
                due = time.monotonic() + seconds
            yield part
            due = None if part.checkpoint else due
    finally:
        reader.stop()
