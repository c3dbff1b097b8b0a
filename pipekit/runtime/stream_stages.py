"""Running stream stages, which are functions from bare items to bare items."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from pipekit.core.binder import Nested
from pipekit.core.copies import Copier
from pipekit.core.errors import StageError
from pipekit.core.labels import label
from pipekit.core.loops import DROPPED
from pipekit.core.streaming import NOTHING, Feed
from pipekit.runtime.messages import (
    Batch,
    Counts,
    End,
    Failure,
    Message,
    Operator,
    Pause,
    Step,
    StepCounts,
)
from pipekit.runtime.notes import note_spelling
from pipekit.runtime.protocols import NO_LAYOUT, Layout, Part
from pipekit.runtime.reader import Link, Reader, check_one_stream
from pipekit.runtime.run import Run
from pipekit.runtime.sources import numbered
from pipekit.runtime.spellings import BySpelling
from pipekit.runtime.tables import why_not_on_tables
from pipekit.tables.schema import NO_SCHEMA, Schema
from pipekit.tables.stream_classes import Gatherer, keeps_all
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

    def link(items: Iterable[Any], reader: Reader) -> Iterator[Any]:
        step = reader.group.steps[index]
        check_one_stream(reader.run, step, reader.streams, reader.batch.layout)
        if reader.tracer or (reader.run.options.counts and not keeps_all(step.stage)):
            return reader.timed(index, _observed(index, function, items, reader))
        return reader.timed(index, fed_by(step, reader, items).through(function))

    return link


def _observed(
    index: int, function: Function, items: Iterable[Any], reader: Reader
) -> Iterator[Any]:
    """Pass items through the stream stage at an index, and count and trace what it makes."""
    dropped = reader.dropped
    made = reader.made
    is_unused = False  # nothing has come of the latest item yet
    before = NOTHING  # a copy of the latest item, if that is traced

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
        is_unused = False
        before = NOTHING

    for item in fed_by(reader.group.steps[index], reader, inputs()).through(function):
        made[index] += 1
        if is_unused:
            dropped[index] -= 1
            is_unused = False
        if before is not NOTHING:
            reader.watch(index, before, item)
        yield item


class WholeStream:
    """What a stage that takes all items at once keeps back, until its output has gone on.

    Those are the checkpoints, and the layouts that stand for an event, such as a new version.
    Show it each message of the input with `keeps`, and call `release` after the output.
    """

    def __init__(self, run: Run, step: Step) -> None:
        self.checkpoints: dict[str | None, Checkpoint] = {}
        """The latest checkpoint with each key."""
        self._run = run
        self._step = step
        self._streams: set[str] = set()
        self._events: list[Layout] = []
        self._layout = NO_LAYOUT
        self._schema: Schema | None = None
        """That of the latest items. Unlike `_layout`, it may know nothing but their sample."""
        self._has_one_source = True

    def keeps(self, message: Message) -> bool:
        """Take note of a message, and tell whether it ends here."""
        if type(message) is Batch:
            self._add_batch(message)
            return True
        if isinstance(message, Checkpoint):
            self.checkpoints[message.key] = message
            return True
        return isinstance(message, Pause)

    def _add_batch(self, batch: Batch) -> None:
        layout = batch.layout
        check_one_stream(self._run, self._step, self._streams, layout)
        if layout.replaces_older:
            self._events.append(layout)
        elif layout != NO_LAYOUT:
            self._layout = layout
        if batch.items or self._schema is None:
            self._add_schema(layout.schema)

    def _add_schema(self, schema: Schema) -> None:
        if self._schema is not None and schema is not self._schema:
            if not schema.has_cells_of(self._schema):
                self._has_one_source = False
            schema = schema.with_marks_of(self._schema)
        self._schema = schema

    @property
    def input_layout(self) -> Layout:
        """The layout of all items so far. Several files may have several spellings."""
        schema = self._schema or NO_SCHEMA
        if schema != self._layout.schema:
            schema = self._layout.schema.with_marks_of(schema).with_sample(None)
        elif not self._has_one_source:
            schema = schema.with_sample(None)
        return replace(self._layout, schema=schema)

    def release(self, layout_after: Callable[[Layout], Layout]) -> Iterator[Message]:
        """Yield all that was kept back."""
        for layout in self._events:
            yield Batch([], layout=layout_after(layout))
        yield from self.checkpoints.values()


def feed_of(
    step: Step, function: Function, reader: Reader, messages: Iterator[Message], whole: WholeStream
) -> Feed:
    """Give all of a group's output as one stream. A `Gatherer` gets offers among the items."""
    return _feed_from(step, reader, _output_for(step, function, reader, messages), whole)


def _feed_from(step: Step, reader: Reader, output: Iterator[Message], whole: WholeStream) -> Feed:
    items: Iterator[Any] = chain.from_iterable(_runs_of_items(step, reader, output, whole))
    if reader.group.copies:
        items = map(Copier(), items)
    if step.stage.kind == "sink":
        items = iter(reader.run.once_sure(items))
    elif reader.tracer and not reader.tracer.gives_steps:
        items = _traced(step, reader, items)
    return fed_by(step, reader, items)


def _output_for(
    step: Step, function: Function, reader: Reader, messages: Iterator[Message]
) -> Iterator[Message]:
    """Read a group's output, as whole tables and lists if the next step can take those."""
    if not isinstance(function, Gatherer):
        return reader.read(messages)
    takes_tables = not why_not_on_tables(step.stage, reader.run.binder)
    takes_list = None
    if not (reader.group.copies or reader.tracer):
        takes_list = function.takes_list
    return reader.read(
        messages, keeps_list=takes_list, keeps_tables=takes_tables, wants_tables=takes_tables
    )


def _runs_of_items(
    step: Step, reader: Reader, output: Iterator[Message], whole: WholeStream
) -> Iterator[Iterable[Any]]:
    """Yield the items of each batch, and post the messages that need not wait for the step."""
    for message in output:
        if not whole.keeps(message):
            reader.outbox.post(message)
        elif type(message) is Batch:
            yield from _offered(message, reader)
            reader.outbox.post_counts()
    reader.outbox.post_counts()
    if step.stage.kind == "sink":  # it commits by returning, so it must hear of this now
        reader.run.check_rejects()


def _offered(batch: Batch, reader: Reader) -> Iterator[Iterable[Any]]:
    """Yield lazy items as they are, and a list or a table as an offer to take it whole."""
    if type(batch.items) is list:
        yield [Offer(batch.items)]
    elif type(batch.items) is not Table:
        yield batch.items
    elif batch.items:
        offer = Offer(batch.items)
        yield [offer]
        if not offer.is_taken:
            yield reader.one_by_one(batch)


def _traced(step: Step, reader: Reader, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if reader.is_traced():
            reader.say(step.stage, "taken in")
        yield item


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
    whole = WholeStream(reader.run, step)
    feed = feed_of(step, function, reader, messages, whole)
    parts = _parts_made_of(feed, step, function, pipelines, layout_after, reader, whole)
    yield from numbered(reader.run, step, parts, maker=label(step.stage))
    if feed.is_exhausted:
        yield from whole.release(layout_after)


def between_commits(
    step: Step,
    function: Function,
    layout_after: Callable[[Layout], Layout],
    reader: Reader,
    messages: Iterator[Message],
) -> Iterator[Message]:
    """Run a stream stage anew on the items up to each checkpoint, which follows its output."""
    output = _output_for(step, function, reader, messages)

    def parts() -> Iterator[Part]:
        while True:
            whole = WholeStream(reader.run, step)
            feed = _feed_from(step, reader, _up_to_commit(output), whole)
            yield from _parts_made_of(feed, step, function, (), layout_after, reader, whole)
            if not feed.is_exhausted:
                return
            layout = layout_after(whole.input_layout)
            for message in whole.release(layout_after):
                if isinstance(message, Checkpoint):
                    yield Part([], layout, checkpoint=message)
                elif type(message) is Batch:
                    yield Part([], message.layout)
            if not any(map(_commits, whole.checkpoints.values())):
                return

    yield from numbered(reader.run, step, parts(), maker=label(step.stage))


def _commits(message: Message) -> bool:
    return isinstance(message, Checkpoint) and type(message) is not End


def _up_to_commit(messages: Iterator[Message]) -> Iterator[Message]:
    """Yield the messages up to the next checkpoint that commits, and that one too."""
    for message in messages:
        yield message
        if _commits(message):
            return


def _parts_made_of(
    feed: Feed,
    step: Step,
    function: Function,
    pipelines: Sequence[Nested],
    layout_after: Callable[[Layout], Layout],
    reader: Reader,
    whole: WholeStream,
) -> Iterable[Part]:
    """Start a stream stage on its feed, and return its lazy output."""
    run = reader.run
    items = _started(iter(feed.items))  # the first item tells the layout
    run.binder.hide_fields(layout_after(whole.input_layout).schema.secrets)
    feed.items = chain(items, _respelling(pipelines, whole, reader))
    output = feed.through(function)
    if step.stage.traits.gathers:
        output = _started(output)  # only reading all shows how many files there are
    layout = layout_after(whole.input_layout)
    if step.stage.traits.gives == "tables":
        return _parts_of_tables_and_items(output, layout)
    return [Part(output, layout)]


def _started(items: Iterator[Any]) -> Iterator[Any]:
    """Take the first item now, and return all of them."""
    first = list(islice(items, 1))
    return chain(first, items)


def _respelling(pipelines: Sequence[Nested], whole: WholeStream, reader: Reader) -> Iterator[Any]:
    """Yield nothing. When the input ends, give the pipelines the spellings of its columns."""
    notice = partial(note_spelling, reader.run, reader.outbox.post)
    for pipeline in pipelines:
        by_spelling = BySpelling(pipeline.stages, reader.run.binder, tuple)
        pipeline.respell(by_spelling(whole.input_layout.schema, notice))
    yield from ()


def _parts_of_tables_and_items(output: Iterator[Any], layout: Layout) -> Iterator[Part]:
    """Yield a part for each table, one for each run of other items, and an empty one at the end."""
    for is_table, items in groupby(output, lambda item: type(item) is Table):
        if is_table:
            for table in items:
                yield Part(table, layout)
        else:
            yield Part(items, layout)
    yield Part([], layout)


def counted(run: Run, step: Step, operator: Operator) -> Operator:
    """Give a user's operator the counts and the wording of errors that other stages have."""

    def operate(messages: Iterator[Message]) -> Iterator[Message]:
        given = _counting(messages, lambda count: StepCounts(step.id, taken=count))
        try:
            yield from _counting(operator(given), lambda count: StepCounts(step.id, made=count))
        except StageError:
            raise
        except Exception as error:
            raise run.error(Failure(step.id, error))

    return operate


def _counting(
    messages: Iterator[Message], counts_of: Callable[[int], StepCounts]
) -> Iterator[Message]:
    """Yield the messages, with each batch as a list, and after the count of its items."""
    for message in messages:
        if type(message) is Batch:
            if type(message.items) is Table:
                message = message._replace(items=list(message.items), indices=list(message.indices))
            count = len(message.items)
            if count:
                yield Counts([counts_of(count)])
        yield message
