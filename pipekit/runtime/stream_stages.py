"""Running stream stages, which are functions from bare items to bare items."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice, repeat
from typing import Any

from pipekit.core.copier import Copier
from pipekit.core.errors import StageError
from pipekit.core.labels import label
from pipekit.core.loops import DROPPED
from pipekit.runtime.messages import Batch, Counts, Failure, Message, Operator, Pause, Step
from pipekit.runtime.protocols import Checkpoint, Layout, Part
from pipekit.runtime.reader import Link, Reader, check_one_stream
from pipekit.runtime.run import Run
from pipekit.runtime.sources import numbered
from pipekit.runtime.tables import why_not_on_tables
from pipekit.tables.table import Offer, Table

Function = Callable[[Iterator[Any]], Iterable[Any]]
_NOTHING = object()


class Feed:
    """The items that a stream stage or a sink function takes. `item` is the last so far."""

    def __init__(self, step: Step, reader: Reader, items: Iterable[Any]) -> None:
        self.step, self.reader, self.items = step, reader, items
        self.item: Any = _NOTHING
        self.is_exhausted = False
        self.error: BaseException | None = None

    def __iter__(self) -> Iterator[Any]:
        try:
            for self.item in self.items:  # noqa: B020
                yield self.item
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
            raise
        self.item, self.is_exhausted = _NOTHING, True

    def through(self, function: Function) -> Iterator[Any]:
        """Yield the function's output. An error from upstream stands, even if it is caught."""
        try:
            yield from function(iter(self))
        except Exception as error:
            failure = Failure(self.step.id, error)
            if self.item is not _NOTHING and type(self.item) is not Offer:
                failure = self.reader.failure(self.step, error, self.item)
            raise self.error or self.reader.run.error(failure)
        if self.error:
            raise self.error


def stepwise(index: int, function: Function) -> Link:
    """Make a link of a stream stage that hands on each item before it takes the next."""

    def observed(items: Iterable[Any], reader: Reader) -> Iterator[Any]:
        step, dropped, made = reader.group.steps[index], reader.dropped, reader.made
        is_unused, before = False, _NOTHING

        def inputs() -> Iterator[Any]:
            nonlocal is_unused, before
            for item in items:
                is_unused = True
                dropped[index] += 1  # until something comes of it
                if reader.tracer:
                    before = reader.mark(item) if reader.is_traced() else _NOTHING
                yield item
                if before is not _NOTHING and is_unused:
                    reader.watch(index, before, DROPPED)
            is_unused, before = False, _NOTHING

        for item in Feed(step, reader, inputs()).through(function):
            made[index] += 1
            dropped[index] -= is_unused
            is_unused = False
            if before is not _NOTHING:
                reader.watch(index, before, item)
            yield item

    def link(items: Iterable[Any], reader: Reader) -> Iterator[Any]:
        step = reader.group.steps[index]
        check_one_stream(reader.run, step, reader.streams, reader.batch.layout)
        if reader.run.options.counts or reader.tracer:
            return reader.timed(index, observed(items, reader))
        return Feed(step, reader, items).through(function)

    return link


class WholeStream:
    """What a stage that takes all items at once keeps back, until its output has gone on.

    Those are the checkpoints, and the layouts that stand for an event, such as a new version.
    """

    def __init__(self, run: Run, step: Step) -> None:
        self.run, self.step, self.layout = run, step, Layout()
        self.streams: set[str] = set()
        self.evidence: Any = _NOTHING
        self.has_one_source = True
        self.events: list[Layout] = []
        self.checkpoints: dict[str | None, Checkpoint] = {}

    def keeps(self, message: Message) -> bool:
        """Take note of a message, and tell whether it ends here."""
        if type(message) is Batch:
            check_one_stream(self.run, self.step, self.streams, message.layout)
            if message.layout.replaces_older:
                self.events.append(message.layout)
            elif message.layout != Layout():
                self.layout = message.layout
            if message.items or self.evidence is _NOTHING:
                self.has_one_source &= self.evidence in (_NOTHING, message.layout.evidence)
                self.evidence = message.layout.evidence
        elif isinstance(message, Checkpoint):
            self.checkpoints[message.key] = message
        return isinstance(message, Batch | Checkpoint | Pause)

    def layout_after(self, follow: Callable[[Layout], Layout]) -> Layout:
        """Return the layout of the output. Several files may have several spellings."""
        is_known = self.has_one_source and self.evidence is not _NOTHING
        return follow(replace(self.layout, evidence=self.evidence if is_known else None))

    def release(self, layout_after: Callable[[Layout], Layout]) -> Iterator[Message]:
        yield from (Batch([], layout=layout_after(layout)) for layout in self.events)
        yield from self.checkpoints.values()


def feed_of(
    step: Step, function: Any, reader: Reader, messages: Iterator[Message], whole: WholeStream
) -> Feed:
    """Give all of a group's output as one stream, with offers if the function `takes_tables`.

    A list that passes its `takes_list` is an offer too, which it must take.
    """
    keeps_tables = hasattr(function, "takes_tables") and not why_not_on_tables(
        step.stage, reader.run.binder
    )

    keeps_list = (
        None if reader.group.copies or reader.tracer else getattr(function, "takes_list", None)
    )

    def batches() -> Iterator[Iterable[Any]]:
        for message in reader.read(
            messages, keeps_list=keeps_list, keeps_tables=keeps_tables, wants_tables=keeps_tables
        ):
            if not whole.keeps(message):
                reader.outbox.post(message)
            elif type(message) is Batch and type(message.items) is list:
                yield [Offer(message.items)]
            elif type(message) is Batch and type(message.items) is not Table:
                yield message.items
            elif type(message) is Batch and message.items:
                yield [offer := Offer(message.items)]
                yield () if offer.is_taken else reader.one_by_one(message)
            if type(message) is Batch and (counts := reader.outbox.counts()):
                reader.outbox.post(counts)
        if counts := reader.outbox.counts():
            reader.outbox.post(counts)
        if step.stage.kind == "sink":  # it commits by returning, so it must hear of this now
            reader.run.check_rejects()

    def tracing(items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if reader.is_traced():
                reader.say(step.stage, "taken in")
            yield item

    items: Iterator[Any] = chain.from_iterable(batches())
    items = map(Copier(), items) if reader.group.copies else items
    items = iter(reader.run.once_sure(items)) if step.stage.kind == "sink" else items
    is_traced = reader.tracer and not reader.tracer.gives_steps and step.stage.kind == "stream"
    return Feed(step, reader, tracing(items) if is_traced else items)


def _parts(output: Iterator[Any], layout: Layout) -> Iterator[Part]:
    for is_table, items in groupby(output, lambda item: type(item) is Table):
        yield from map(Part, items if is_table else [items], repeat(layout))  # noqa: B031
    yield Part([], layout)


def through_whole_stream(
    step: Step,
    function: Function,
    layout_after: Callable[[Layout], Layout],
    reader: Reader,
    messages: Iterator[Message],
) -> Iterator[Message]:
    """Run a stream stage on all items at once. Its output is numbered afresh."""
    whole = WholeStream(reader.run, step)
    feed = feed_of(step, function, reader, messages, whole)
    rest = iter(feed.items)
    feed.items = chain(list(islice(rest, 1)), rest)  # the first item tells the layout
    output, takes_tables = feed.through(function), hasattr(function, "takes_tables")
    if takes_tables:  # it reads all before it yields, and only that shows how many files there are
        output = chain(list(islice(output, 1)), output)
    layout = whole.layout_after(layout_after)
    parts = _parts(output, layout) if takes_tables else [Part(output, layout)]
    yield from numbered(reader.run, step, parts, maker=label(step.stage))
    if feed.is_exhausted:
        yield from whole.release(layout_after)


def counted(run: Run, step: Step, operator: Operator) -> Operator:
    """Give a user's operator the counts and the wording of errors that other stages have."""

    def counting(messages: Iterator[Message], *, is_input: bool) -> Iterator[Message]:
        for message in messages:
            if type(message) is Batch and type(message.items) is Table:
                message = message._replace(items=list(message.items), indices=list(message.indices))
            if count := len(message.items) if type(message) is Batch else 0:
                yield Counts([(step.id, count * is_input, count * (not is_input), 0, 0.0)])
            yield message

    def operate(messages: Iterator[Message]) -> Iterator[Message]:
        try:
            yield from counting(operator(counting(messages, is_input=True)), is_input=False)
        except Exception as error:
            raise error if isinstance(error, StageError) else run.error(Failure(step.id, error))

    return operate
