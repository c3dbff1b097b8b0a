"""From the parts of a source to spans of marked items."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count, repeat
from operator import length_hint
from typing import Any

from pipekit.engine.pacing import SAMPLE, by_the_clock, sample
from pipekit.engine.run import Run, Step
from pipekit.model.copies import snapshot
from pipekit.model.marks import Flow, Origin, Pairs, Span
from pipekit.model.parts import Layout, Part


def spans(run: Run, step: Step | None, parts: Iterator[Part]) -> Flow:
    """Number a source's items, and join its parts for as long as nothing comes between them."""
    reader = _Reader(run, step, parts)
    while reader.advance():
        pairs = run.clock.timed(step, chain.from_iterable(reader.span()))
        stage = step.stage if step else None
        yield Span(reader.layout, run.tracer.pick(pairs, stage) if run.tracer else pairs)


def close_now(items: Iterator[Any]) -> None:
    """End a generator now. One that another thread is waiting in is left to that thread."""
    if isinstance(items, Generator):
        with suppress(ValueError):
            items.close()


class _Reader:
    def __init__(self, run: Run, step: Step | None, parts: Iterator[Part]) -> None:
        self.run, self.step = run, step
        self.parts = parts
        if run.options.dry_run:
            self.parts = sample(parts, max(SAMPLE, run.options.follow or 0))
        elif run.options.commit_every and not (step and step.commits_itself):
            self.parts = by_the_clock(parts, run.options.commit_every)
        self.part: Part | None = None
        self.layout = Layout()
        self.count = 0
        self.unread: Iterator[Any] = iter(())
        run.exits.callback(self.settle)
        run.exits.callback(close_now, parts)
        run.exits.callback(close_now, self.parts)

    def advance(self) -> bool:
        self.run.check_cancelled()
        try:
            self.part = self.part or next(self.parts, None)
        except Exception as error:
            raise self.run.failure(self.step, error)
        self.layout = self.part.layout if self.part else self.layout
        return self.part is not None

    def span(self) -> Iterator[Pairs]:
        """The marked items of each part, up to a checkpoint, a pause or another layout."""
        layout = self.layout
        while self.advance() and self.part and (self.layout is layout or self.layout == layout):
            part, self.part = self.part, None
            if type(part.items) is list and not (part.error or self.run.one_by_one):
                yield self._all_at_once(part, part.items)
            else:
                yield self._one_by_one(part)
            if part.checkpoint:
                self.run.reach(part.checkpoint)
            if part.checkpoint or part.pause:
                return

    def _count(self, more: int) -> None:
        self.count += more
        if self.step:
            self.step.made += more
        else:
            self.run.items_given += more

    def _all_at_once(self, part: Part, items: list[Any]) -> Pairs:
        """Mark a list with no Python code for each item."""
        originals = map(snapshot, items) if self.run.options.rejects else items
        lines: Iterable[int | str | None] = part.lines or repeat(None)
        marks = zip(count(self.count + 1), lines, originals, repeat(Origin(part.origin)))
        self.unread = iter(items)
        self._count(len(items))
        return zip(marks, self.unread, strict=False)

    def settle(self) -> None:
        """Take back the count of the items that no stage asked for."""
        self._count(-length_hint(self.unread))
        self.unread = iter(())

    def _one_by_one(self, part: Part) -> Pairs:
        run, step, origin = self.run, self.step, Origin(part.origin)
        try:
            for item, line in part.placed():
                self._count(1)
                run.check_cancelled()
                mark = self.count, line, snapshot(item) if run.options.rejects else item, origin
                if part.error is None or step is None:
                    yield mark, item
                else:
                    run.fail(step, part.error, mark, item)
        except Exception as error:
            raise run.failure(step, error)
