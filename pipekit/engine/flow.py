"""Connecting stages, so that items flow from a source through all but the sink."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count, groupby, islice, repeat
from operator import length_hint
from typing import Any

from pipekit.engine.compiler import DROPPED, Hooks, Watched, fuse, segments
from pipekit.engine.pacing import SAMPLE, by_the_clock, sample
from pipekit.engine.run import Run, Step
from pipekit.model.errors import DataError, PipelineError
from pipekit.model.parts import Flow, Layout, Mark, Origin, Pairs, Part, Span
from pipekit.model.stage import Stage, walk
from pipekit.model.values import snapshot

Link = Callable[[Flow], Flow]


def splits(stages: Sequence[Stage]) -> bool:
    """Whether an item that comes out may be less or more than one that went in."""
    return any(stage.kind == "expand" or stage.whole for stage in walk(tuple(stages)))


def add_steps(run: Run, stages: Sequence[Stage], *, intact: bool) -> list[Step]:
    steps = []
    for stage in stages:
        steps.append(Step(run, stage, intact=intact))
        intact = intact and not splits([stage])
    run.steps += steps
    return steps


def connect(run: Run, stages: Sequence[Stage], *, intact: bool = True) -> Link:
    """Set up each stage now, so that all that can be refused is, before anything is read."""
    links: list[Link] = []
    owned = False
    for per_item, group in groupby(stages, lambda stage: stage.is_fused):
        row = list(group)
        for piece in [row[cut] for cut in segments(row)] if per_item else [[one] for one in row]:
            steps = add_steps(run, piece, intact=intact)
            links.append(fused(run, steps, owned=owned) if per_item else _open(steps[0]))
            owned = steps[0].gives_away
            intact = intact and not splits(piece)

    if len(links) > 50:  # each stream stage adds a few frames to the stack that pulls an item
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1_000 + 6 * len(links)))

    def link(flow: Flow) -> Flow:
        for each in links:
            flow = each(flow)
        return flow

    return link


def hooks_for(run: Run, steps: Sequence[Step]) -> Hooks:
    tracer = run.tracer
    return Hooks(
        lambda index, *facts: run.fail(steps[index], *facts),
        (lambda index, *facts: tracer.watch(steps[index].stage, *facts)) if tracer else None,
        steps if run.options.counts else None,
        (lambda index: run.clock(steps[index])) if run.options.stats else None,
    )


def fused(run: Run, steps: Sequence[Step], *, owned: bool = False) -> Link:
    stages = [step.stage for step in steps]
    function = fuse(stages, run, hooks_for(run, steps), owned=owned).build("flow")
    return lambda flow: (
        Span(layout_after(run, stages, span.layout), timed(run, None, function(span.pairs)))
        for span in flow
    )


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


def timed(run: Run, step: Step | None, pairs: Pairs) -> Pairs:
    """Charge the time that it takes to get each item to a step."""

    def measure(items: Iterator[Any]) -> Iterator[Any]:
        while True:
            before = run.clock(step)
            pair = next(items, None)
            run.clock(before)
            if pair is None:
                return
            yield pair

    return measure(iter(pairs)) if run.options.stats else pairs


@contextmanager
def opening(step: Step) -> Iterator[None]:
    """Blame a step for what goes wrong as it is set up."""
    try:
        yield
    except PipelineError:
        raise
    except Exception as error:
        raise step.run.failure(step, error)  # noqa: B904 - `failure` sets the cause


def instance(step: Step) -> Callable[..., Any]:
    """The stage's function with its settings in place, or what it makes for this run."""
    func, args, kwargs = step.run.bind(step.stage)
    with opening(step):
        if step.stage.definition.takes_run:
            return func(step, *args, **kwargs)  # type: ignore[no-any-return]
        if step.stage.definition.is_class:
            return func(*args, **kwargs)  # type: ignore[no-any-return]
    return lambda *items: func(*items, *args, **kwargs)


def _open(step: Step) -> Link:
    stage, run, made = step.stage, step.run, instance(step)
    definition = stage.definition
    if stage.kind != "source":
        if stage.whole:
            run.single_commit = f"{step.label} needs the whole stream"
        adapt = partial(whole if stage.whole else stepwise, step, made)
        return made if definition.takes_run else adapt
    if definition.takes_run and callable(made):
        return made  # a source made of other sources, whose items are marked already

    def plain_parts() -> Iterator[Part]:
        items = iter(run.iterate(made if definition.is_class else made()))
        run.exits.callback(_close, items)
        yield Part(items)

    return lambda nothing: spans(run, step, iter(made) if definition.takes_run else plain_parts())  # type: ignore[call-overload]


def spans(run: Run, step: Step | None, parts: Iterator[Part]) -> Flow:
    """Number a source's items, and join its parts for as long as nothing comes between them."""
    reader = _Reader(run, step, parts)
    while reader.advance():
        pairs = timed(run, step, chain.from_iterable(reader.span()))
        stage = step.stage if step else None
        yield Span(reader.layout, run.tracer.pick(pairs, stage) if run.tracer else pairs)


def _close(items: Iterator[Any]) -> None:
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
        run.exits.callback(_close, parts)
        run.exits.callback(_close, self.parts)

    def advance(self) -> bool:
        self.run.check_cancelled()
        try:
            self.part = self.part or next(self.parts, None)
        except Exception as error:
            raise self.run.failure(self.step, error)  # noqa: B904 - `failure` sets the cause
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
            raise run.failure(step, error)  # noqa: B904 - `failure` sets the cause


class Feed:
    """The bare items that a stream stage or a sink function takes. It remembers the last mark."""

    def __init__(self, step: Step, pairs: Pairs) -> None:
        self.step, self.pairs = step, pairs
        self.mark: Mark | None = None
        self.item: Any = None
        self.exhausted = False
        self.error: BaseException | None = None
        self.watched: list[tuple[Mark, Any]] = []

    def __iter__(self) -> Iterator[Any]:
        step = self.step
        try:
            for self.mark, self.item in self.pairs:  # noqa: B020 - `self` is not rebound
                step.taken += 1
                if type(self.mark) is Watched:
                    self._note(self.mark)
                yield self.item
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
            raise
        self.mark, self.item, self.exhausted = None, None, True

    def _note(self, mark: Mark) -> None:
        tracer, stage = self.step.run.tracer, self.step.stage
        if stage.definition.stepwise:
            self.watched.append((mark, snapshot(self.item)))
        elif tracer and stage.kind == "stream":
            tracer.say(stage, mark, "taken in")

    def through(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> Iterator[Any]:
        """The function's output. An error from upstream stands, even if the function hides it."""
        try:
            yield from function(iter(self))
        except Exception as error:
            raise self.error or self.step.run.failure(self.step, error, self.mark, self.item)  # noqa: B904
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
            yield feed.mark, item  # type: ignore[misc]
        step.dropped = step.taken - step.made
        run.stopped_early |= not feed.exhausted

    def noting_drops(feed: Feed, given: Pairs) -> Iterator[tuple[Mark, Any]]:
        for pair in given:
            yield pair
            if tracer and feed.watched:
                tracer.watch(step.stage, *feed.watched.pop(), DROPPED)

    for span in one_stream(step, flow, _ON_STREAM):
        feed = Feed(step, span.pairs)
        if tracer:
            feed.pairs = noting_drops(feed, span.pairs)
        yield Span(layout_after(run, [step.stage], span.layout), timed(run, step, pairs(feed)))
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

    output = timed(run, step, pairs())
    output = run.tracer.pick(output, step.stage) if run.tracer else output
    yield Span(layout_after(run, [step.stage], layout), output)
    for activation in activations if feed.exhausted else ():
        yield Span(layout_after(run, [step.stage], activation), ())
