"""Cutting the input into chunks, and playing back what happened to each."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from pipekit.engine.compiler import Watched
from pipekit.engine.run import Event, Step
from pipekit.model.marks import Mark
from pipekit.stages.scaling.worker import Failure, Result


@dataclass
class Chunk:
    """Its `work` is pairs, each marked by its place in `marks`, or else a source to read.

    `events` are what happened upstream before each place, and `error` ended the input. The pieces
    of a chunk share all but the work, and the last of them answers for what is left over.
    """

    work: Any
    marks: list[Mark] = field(default_factory=list)
    events: deque[tuple[int, Event]] = field(default_factory=deque)
    counts: list[list[int]] = field(default_factory=list)
    error: Exception | None = None
    is_last: bool = True
    was_slow: bool = False
    sent: bytes = b""
    future: Future[Any] = field(default_factory=Future)
    executor: Any = None

    def hold(self, event: Event) -> None:
        self.events.append((len(self.marks), event))

    def split_off(self, done: int, pieces: int) -> list["Chunk"]:
        """Keep the first `done` items, and return the rest in pieces."""
        rest, self.work = self.work[done:], self.work[:done]
        size = -(-len(rest) // pieces)
        parts = [
            replace(self, work=rest[n : n + size], sent=b"", is_last=False)
            for n in range(0, len(rest), size)
        ]
        parts[-1].is_last, self.is_last = self.is_last, False
        return parts


def place_of(mark: Any) -> int:
    return mark if type(mark) is int else mark[0]


class Ledger:
    """Keeps the run's side of things as it would be with no workers."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps, self.run = steps, steps[0].run
        self.upstream: list[Step] | None = None
        self.reached: list[int] | None = None

    def count_only_what_is_used(self, upstream: list[Step]) -> None:
        """If a later stage stops the run early, take back the counts of what was read ahead."""
        self.upstream, self.run.one_by_one = upstream, True
        self.run.exits.callback(self._take_back)

    def _counts(self) -> list[int]:
        own = (n for s in self.upstream or () for n in (s.taken, s.made, s.dropped, s.rejected))
        return [self.run.items_given, *own]

    def _take_back(self) -> None:
        if self.reached:
            counts = map(min, self.reached, self._counts())
            self.run.items_given = next(counts)
            for step in self.upstream or ():
                step.taken, step.made, step.dropped, step.rejected = islice(counts, 4)

    def cut(
        self, pairs: Iterator[tuple[Mark, Any]], size: int, seconds: float
    ) -> tuple[Chunk, bool]:
        """A chunk, which ends when it is full or has waited, and whether more may follow."""
        chunk, deadline = Chunk([]), time.monotonic() + seconds
        marks, work = chunk.marks, chunk.work
        with self.run.holding(chunk.hold):
            try:
                for place, (mark, item) in enumerate(pairs):
                    work.append(
                        (Watched((place, *mark[1:])) if type(mark) is Watched else place, item)
                    )
                    marks.append(mark)
                    if self.upstream is not None:
                        chunk.counts.append(self._counts())
                    chunk.was_slow = time.monotonic() > deadline
                    if chunk.was_slow or place + 1 >= size:
                        return chunk, True
            except Exception as error:
                chunk.error = error
        return chunk, False

    def replay(self, chunk: Chunk, result: Result) -> Iterator[tuple[Mark, Any]]:
        """Let all happen that would have in one process, in the same order."""
        run, events, read_before = self.run, chunk.events, self.steps[0].made

        def own_mark(theirs: Any) -> Any:
            if theirs is None:
                return None
            if not chunk.marks:  # the worker read a file
                return theirs[0] + read_before, *theirs[1:]
            place = place_of(theirs)
            while events and events[0][0] <= place:
                run.emit(events.popleft()[1])
            self.reached = chunk.counts[place] if chunk.counts else None
            return chunk.marks[place]

        for entry in result.entries:
            if type(entry) is tuple:
                yield own_mark(entry[0]), entry[1]
            elif type(entry) is list:
                for step, (taken, made, dropped, seconds) in zip(self.steps, entry, strict=True):
                    step.taken, step.made = step.taken + taken, step.made + made
                    step.dropped, step.seconds = step.dropped + dropped, step.seconds + seconds
            elif type(entry) is Failure:
                step, mark = self.steps[entry.stage], own_mark(entry.mark)
                if entry.is_final:
                    raise run.failure(step, entry.error, mark, entry.item)
                run.fail(step, entry.error, mark, entry.item, entry.partly)
            else:
                own_mark(entry.mark)
                run.say(entry.text)
        if chunk.is_last:
            while events:
                run.emit(events.popleft()[1])
            if chunk.error:
                raise chunk.error
