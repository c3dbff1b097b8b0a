"""Running stream stages, which take bare items, within a flow of marked ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from pipekit.engine.compiler import DROPPED, Watched
from pipekit.engine.run import Run, Step
from pipekit.model.copies import snapshot
from pipekit.model.errors import DataError
from pipekit.model.marks import Flow, Mark, Origin, Pairs, Span
from pipekit.model.parts import Layout
from pipekit.model.stage import Stage


def layout_after(run: Run, stages: Sequence[Stage], layout: Layout) -> Layout:
    """Follow the names of the fields through some stages, as far as those tell."""
    fields = layout.fields
    for stage in stages:
        if stage.definition.fields:
            _, args, kwargs = run.bind(stage)
            try:
                fields = stage.definition.fields(fields, *args, **kwargs)
            except DataError:
                fields = None  # the first record, if there is one, will fail and say why
        elif stage.kind != "filter":
            fields = None
    is_split = layout.is_split or any(stage.kind == "expand" for stage in stages)
    return replace(layout, fields=fields, is_split=is_split)


class Feed:
    """The bare items that a stream stage or a sink function takes. It remembers the last pair."""

    __slots__ = ("error", "exhausted", "pair", "pairs", "step", "watched")

    def __init__(self, step: Step, pairs: Pairs) -> None:
        self.step, self.pairs = step, pairs
        self.pair: tuple[Any, Any] = None, None
        self.exhausted = False
        self.error: BaseException | None = None
        self.watched: list[tuple[Mark, Any]] = []

    def __iter__(self) -> Iterator[Any]:
        step = self.step
        try:
            for self.pair in self._noting() if step.run.tracer else self.pairs:  # noqa: B020
                step.taken += 1
                yield self.pair[1]
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
            raise
        self.pair, self.exhausted = (None, None), True

    def _noting(self) -> Pairs:
        """Trace what the stage takes in, and what a stepwise one does not hand on."""
        tracer, stage = self.step.run.tracer, self.step.stage
        assert tracer
        for mark, item in self.pairs:
            if type(mark) is Watched and stage.definition.stepwise:
                self.watched.append((mark, snapshot(item)))
            elif type(mark) is Watched and stage.kind == "stream":
                tracer.say(stage, mark, "taken in")
            yield mark, item
            if self.watched:
                tracer.watch(stage, *self.watched.pop(), DROPPED)

    def through(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> Iterator[Any]:
        """The function's output. An error from upstream stands, even if the function hides it."""
        try:
            yield from function(iter(self))
        except Exception as error:
            raise self.error or self.step.run.failure(self.step, error, *self.pair)
        if self.error:
            raise self.error


def one_stream(step: Step, flow: Flow, mend: str) -> Flow:
    """Refuse to mix the records of two streams."""
    first = None
    for span in flow:
        first = first or span.layout.stream
        check_stream(step, first, span.layout.stream, mend)
        yield span


def check_stream(step: Step, first: str | None, stream: str | None, mend: str) -> None:
    if stream not in (first, None):
        error = DataError(f"it would mix the streams {first!r} and {stream!r}\n{mend}")
        raise step.run.failure(step, error)


_ON_STREAM = 'put it in on_stream("name", ...), or have the source read one stream, with stream='


def stepwise(step: Step, function: Callable[..., Any], flow: Flow) -> Flow:
    """Run a stream stage that hands on each item before it takes the next, so marks hold."""
    run, tracer = step.run, step.run.tracer

    def pairs(feed: Feed) -> Iterator[tuple[Mark, Any]]:
        for item in feed.through(function):
            step.made += 1
            if tracer and feed.watched:
                mark, before = feed.watched.pop()
                tracer.watch(step.stage, mark, before, item)
            yield feed.pair[0], item
        step.dropped = step.taken - step.made
        run.stopped_early |= not feed.exhausted

    for span in one_stream(step, flow, _ON_STREAM):
        feed = Feed(step, span.pairs)
        yield Span(layout_after(run, [step.stage], span.layout), run.clock.timed(step, pairs(feed)))
        step.dropped = step.taken - step.made
        if not feed.exhausted:
            return


def joined(step: Step, flow: Flow, activations: list[Layout]) -> tuple[Layout, Pairs]:
    """All of a flow as one stream, with the layout of its first item. Activations are set aside."""

    def pairs_of(spans: Flow) -> Iterator[Pairs]:
        for span in spans:
            if span.layout.replaces_older:
                activations.append(span.layout)
            elif span.layout != Layout():
                layouts[:] = [span.layout]
            yield span.pairs

    layouts = [Layout()]
    pairs = chain.from_iterable(pairs_of(one_stream(step, flow, _ON_STREAM)))
    first = list(islice(pairs, 1))
    return layouts[0], chain(first, pairs)


def whole(step: Step, function: Callable[..., Any], flow: Flow) -> Flow:
    """Run a stream stage on all items at once. Its output is numbered afresh."""
    run, origin = step.run, Origin(maker=step.label)
    activations: list[Layout] = []
    layout, given = joined(step, flow, activations)
    feed = Feed(step, given)

    def pairs() -> Iterator[tuple[Mark, Any]]:
        for item in feed.through(function):
            step.made += 1
            yield (step.made, None, item, origin), item
        run.stopped_early |= not feed.exhausted

    output = run.clock.timed(step, pairs())
    output = run.tracer.pick(output, step.stage) if run.tracer else output
    yield Span(layout_after(run, [step.stage], layout), output)
    for activation in activations if feed.exhausted else ():
        yield Span(layout_after(run, [step.stage], activation), ())
