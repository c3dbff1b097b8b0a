"""Running stream stages, which are functions from bare items to bare items."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice, repeat
from typing import Any

from pipekit.core.binder import Nested
from pipekit.core.copies import Copier
from pipekit.core.errors import StageError
from pipekit.core.labels import label
from pipekit.core.loops import DROPPED
from pipekit.core.streaming import NOTHING, Feed
from pipekit.runtime.messages import Batch, Counts, Failure, Message, Operator, Pause, Step
from pipekit.runtime.protocols import NO_LAYOUT, Layout, Part
from pipekit.runtime.reader import Link, Reader, check_one_stream, note_once
from pipekit.runtime.run import Run
from pipekit.runtime.sources import numbered
from pipekit.runtime.spellings import BySpelling
from pipekit.runtime.tables import why_not_on_tables
from pipekit.tables.schema import NO_SCHEMA, Schema
from pipekit.tables.stream_classes import Gatherer
from pipekit.tables.table import Offer, Table
from pipekit.transport.transaction import Checkpoint

Function = Callable[[Iterator[Any]], Iterable[Any]]


def fed_by(step: Step, reader: Reader, items: Iterable[Any]) -> Feed:
    """Give a step's items, so that an error of its own is placed at the last that it has taken."""

    def blame(error: Exception, item: Any) -> Exception:
        if item is NOTHING or type(item) is Offer:
            return reader.run.error(Failure(step.id, error))
        return reader.run.error(reader.failure(step, error, item))

    return Feed(items, blame)


def stepwise(index: int, function: Function) -> Link:
    """Make a link of a stream stage that hands on each item before it takes the next."""

    def observed(items: Iterable[Any], reader: Reader) -> Iterator[Any]:
        step, dropped, made = reader.group.steps[index], reader.dropped, reader.made
        is_unused, before = False, NOTHING

        def inputs() -> Iterator[Any]:
            nonlocal is_unused, before
            for item in items:
                is_unused = True
                dropped[index] += 1  # until something comes of it
                if reader.tracer:
                    before = reader.mark(item) if reader.is_traced() else NOTHING
                yield item
                if before is not NOTHING and is_unused:
                    reader.watch(index, before, DROPPED)
            is_unused, before = False, NOTHING

        for item in fed_by(step, reader, inputs()).through(function):
            made[index] += 1
            dropped[index] -= is_unused
            is_unused = False
            if before is not NOTHING:
                reader.watch(index, before, item)
            yield item

    def link(items: Iterable[Any], reader: Reader) -> Iterator[Any]:
        step = reader.group.steps[index]
        check_one_stream(reader.run, step, reader.streams, reader.batch.layout)
        if reader.run.options.counts or reader.tracer:
            return reader.timed(index, observed(items, reader))
        return fed_by(step, reader, items).through(function)

    return link


class WholeStream:
    """What a stage that takes all items at once keeps back, until its output has gone on.

    Those are the checkpoints, and the layouts that stand for an event, such as a new version.
    """

    def __init__(self, run: Run, step: Step) -> None:
        self.run, self.step, self.layout = run, step, NO_LAYOUT
        self.streams: set[str] = set()
        self.schema: Schema | None = None
        """That of the latest items. Unlike `layout`, it may know nothing but their sample."""
        self.has_one_source = True
        self.events: list[Layout] = []
        self.checkpoints: dict[str | None, Checkpoint] = {}

    def keeps(self, message: Message) -> bool:
        """Take note of a message, and tell whether it ends here."""
        if type(message) is Batch:
            check_one_stream(self.run, self.step, self.streams, message.layout)
            if message.layout.replaces_older:
                self.events.append(message.layout)
            elif message.layout != NO_LAYOUT:
                self.layout = message.layout
            if message.items or self.schema is None:
                self._add_schema(message.layout.schema)
        elif isinstance(message, Checkpoint):
            self.checkpoints[message.key] = message
        return isinstance(message, Batch | Checkpoint | Pause)

    def _add_schema(self, schema: Schema) -> None:
        if self.schema is not None and schema is not self.schema:
            self.has_one_source &= schema.has_cells_of(self.schema)
            schema = schema.with_marks_of(self.schema)
        self.schema = schema

    @property
    def input_layout(self) -> Layout:
        """The layout of all items so far. Several files may have several spellings."""
        schema = self.schema or NO_SCHEMA
        if schema != self.layout.schema:
            schema = self.layout.schema.with_marks_of(schema).with_sample(None)
        elif not self.has_one_source:
            schema = schema.with_sample(None)
        return replace(self.layout, schema=schema)

    def release(self, layout_after: Callable[[Layout], Layout]) -> Iterator[Message]:
        yield from (Batch([], layout=layout_after(layout)) for layout in self.events)
        yield from self.checkpoints.values()


def feed_of(
    step: Step, function: Any, reader: Reader, messages: Iterator[Message], whole: WholeStream
) -> Feed:
    """Give all of a group's output as one stream. A `Gatherer` gets offers among the items."""
    keeps_tables, keeps_list = False, None
    if isinstance(function, Gatherer):
        keeps_tables = not why_not_on_tables(step.stage, reader.run.binder)
        if not (reader.group.copies or reader.tracer):
            keeps_list = function.takes_list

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
    return fed_by(step, reader, tracing(items) if is_traced else items)


def _parts(output: Iterator[Any], layout: Layout) -> Iterator[Part]:
    for is_table, items in groupby(output, lambda item: type(item) is Table):
        yield from map(Part, items if is_table else [items], repeat(layout))  # noqa: B031
    yield Part([], layout)


def through_whole_stream(
    step: Step,
    function: Function,
    pipelines: Sequence[Nested],
    layout_after: Callable[[Layout], Layout],
    reader: Reader,
    messages: Iterator[Message],
) -> Iterator[Message]:
    """Run a stream stage on all items at once. Its output is numbered afresh.

    `pipelines` are those among its settings that it gives the items to, once it has them all.
    """
    whole, traits = WholeStream(reader.run, step), step.stage.traits
    feed = feed_of(step, function, reader, messages, whole)
    rest = iter(feed.items)
    first = list(islice(rest, 1))  # it tells the layout
    reader.run.binder.secret_fields |= layout_after(whole.input_layout).schema.secrets
    feed.items = chain(first, rest, _respelling(pipelines, whole, reader))
    output = feed.through(function)
    if traits.gathers:  # only reading all shows how many files there are
        output = chain(list(islice(output, 1)), output)
    layout = layout_after(whole.input_layout)
    parts = _parts(output, layout) if traits.gives == "tables" else [Part(output, layout)]
    yield from numbered(reader.run, step, parts, maker=label(step.stage))
    if feed.is_exhausted:
        yield from whole.release(layout_after)


def _respelling(pipelines: Sequence[Nested], whole: WholeStream, reader: Reader) -> Iterator[Any]:
    """Yield nothing. When the input ends, give the pipelines the spellings of its columns."""
    notice = partial(note_once, reader.run, reader.outbox.post)
    for pipeline in pipelines:
        by_spelling = BySpelling(pipeline.stages, reader.run.binder, tuple)
        pipeline.respell(by_spelling(whole.input_layout.schema, notice))
    yield from ()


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
