"""Turning the parts of a source into messages."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.credentials import is_secret_name
from pipekit.core.stage import Stage, walk
from pipekit.core.streaming import close_now
from pipekit.core.waiting import iterate
from pipekit.runtime.messages import INPUT, Batch, Failure, Message, Origin, Pause, Step, end_of
from pipekit.runtime.outbox import MOST_BYTES
from pipekit.runtime.protocols import NO_LAYOUT, Layout, Part
from pipekit.runtime.run import Run
from pipekit.tables.columns import Column, size_of
from pipekit.tables.samples import Sample, fields_of
from pipekit.tables.table import Table

_LAZY_BATCH = 1_024
MOST_LISTED = 2_048


def numbered(
    run: Run,
    step: Step,
    parts: Iterable[Part],
    *,
    copies: bool = False,
    maker: str | None = None,
    first: int = 1,
) -> Generator[Message, None, int]:
    """Yield the parts as batches, and return the number of their items.

    With `copies`, a reject gets a record as it was read, whatever the user's code does to it.
    """
    count = 0
    for whole in parts:
        for part in _in_slices(whole):
            origin = _origin_of(run, part, first=first + count, maker=maker)
            if part.error:
                count += yield from _failures(run, step, part, origin)
            elif _is_at_hand(part.items, copies):
                batch = _whole_batch(run, part, origin)
                yield batch
                count += len(batch.items)
            else:
                count += yield from _lazy_batches(run, part, origin)
            if part.checkpoint:
                yield part.checkpoint
            elif part.pause:
                yield Pause()
    return count


def _origin_of(run: Run, part: Part, *, first: int, maker: str | None) -> Origin:
    """Return the origin of a part's items, as yet without their lines and records."""
    sample = part.layout.schema.sample if run.options.rejects else None
    return Origin(part.origin, first, maker=maker, sample=sample)


def _failures(run: Run, step: Step, part: Part, origin: Origin) -> Generator[Message, None, int]:
    """Yield a reject for each item that could not be read, and return their number."""
    assert part.error
    count = 0
    for item, line in part.placed():
        own_origin = origin._replace(first=origin.first + count, lines=[line])
        yield run.reject_or_raise(Failure(step.id, part.error, item, own_origin))
        count += 1
    return count


def _whole_batch(run: Run, part: Part, origin: Origin) -> Batch:
    """Return a part whose items are at hand as one batch."""
    items: Any = part.items
    if part.lines:
        lines = part.lines
        if not isinstance(lines, range | Column):
            lines = list(islice(lines, len(items)))
        origin = origin._replace(lines=lines)
    if run.options.traces:
        origin = origin._replace(records=items, traced={})
    elif run.options.rejects or run.state:
        origin = origin._replace(records=items)
    return Batch(items, range(len(items)), origin, part.layout)


def _lazy_batches(run: Run, part: Part, origin: Origin) -> Generator[Message, None, int]:
    """Yield batches that read a part only as far as they are used. Return the number of items."""
    traces = run.options.traces
    keeps_records = bool(run.options.rejects or traces) and not origin.maker
    placed = chain(part.placed())  # once spent, `chain` asks no more
    count = 0
    while True:
        own_origin = origin._replace(
            first=origin.first + count, lines=[], records=[], traced={} if traces else None
        )
        items = _recording(islice(placed, _LAZY_BATCH), own_origin, keeps_records)
        yield Batch(items, range(_LAZY_BATCH), own_origin, part.layout)
        if not own_origin.lines:
            return count
        count += len(own_origin.lines)


def _in_slices(part: Part) -> Iterator[Part]:
    """Cut a long list, so that each slice stays in the processor's cache through all stages."""
    items: Any = part.items
    if type(items) not in (list, tuple) or len(items) <= MOST_LISTED or part.error:
        yield part
        return
    size = min(MOST_LISTED, 1 + MOST_BYTES * len(items) // size_of(items))
    lines = part.lines or ()
    if not isinstance(lines, Sequence):
        lines = list(islice(lines, len(items)))
    for start in range(0, len(items), size):
        span = slice(start, start + size)
        yield Part(list(items[span]), part.layout, part.origin, lines[span])
    yield part._replace(items=[], lines=None)  # it has any checkpoint or pause


def _is_at_hand(items: Any, copies: bool) -> bool:
    """Tell whether items can go on together, and still be as they were read if one is rejected."""
    if type(items) is Table:
        return not copies or all(one.types <= IMMUTABLE for one in items.columns.values())
    return type(items) in (list, tuple) and not copies


def _recording(placed: Iterable[Any], origin: Origin, keeps_records: bool) -> Iterator[Any]:
    """Yield items, and note them in their origin until that is large."""
    lines = origin.lines
    records = origin.records
    for item, line in placed:
        lines.append(line)
        if keeps_records:
            records.append(snapshot(item))
        yield item
        if keeps_records and len(lines) % 8 == 1 and size_of([item]) * len(lines) > MOST_BYTES:
            return


def read_source(run: Run, step: Step, parts: Iterator[Part], *, copies: bool) -> Iterator[Message]:
    """Yield all of a source's messages. Whatever it raises is that step's failure."""
    options = run.options
    run.exits.callback(close_now, parts)
    if options.dry_run or options.commit_every:
        from pipekit.runtime.cuts import paced

        has_own = any(needs.own_checkpoints for one, needs in run.needs if one is step)
        parts = paced(parts, options, has_own_checkpoints=has_own)
        run.exits.callback(close_now, parts)
    if options.dry_run:
        from pipekit.runtime.unrepeatable import announced

        parts = announced(parts, run.stages)
    if options.counts or step.stage is not INPUT:  # `stream` passes its input's errors as they are
        parts = _blaming_parts(run, step, parts)
    named = map(_SecretNames(run), parts)
    count = yield from numbered(run, step, named, copies=copies, first=options.first_record)
    yield end_of(step, count)


def _blaming_parts(run: Run, step: Step, parts: Iterator[Part]) -> Iterator[Part]:
    """Yield the parts, and raise any error in getting them, or their items, as the step's."""
    for part in blaming(run, step, parts):
        if type(part.items) in (list, tuple, range, Table):
            yield part
        else:
            yield part._replace(items=blaming(run, step, part.items))


def blaming(run: Run, step: Step, values: Iterable[Any]) -> Iterator[Any]:
    """Yield the values, and raise any error as the step's."""
    try:
        for value in values:  # noqa: UP028 - `yield from` would close the caller's generator
            yield value
    except Exception as error:
        raise run.error(Failure(step.id, error))


class _SecretNames:
    """Lists in a part's schema the fields of its first records, if one of them is secret.

    That lets the schema follow a secret through a stage such as `melt`, where there is no header.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.given: Layout | None = None
        """The latest layout whose first records were looked at."""
        self.named = NO_LAYOUT
        """What became of that layout."""

    def __call__(self, part: Part) -> Part:
        if part.layout is not self.given:
            if part.error or part.layout.schema.fields:
                return part
            part, first = self._first_items(part)
            if not first:
                return part
            self.given = part.layout
            self.named = with_secret_names(part.layout, first)
        if self.named is part.layout:
            return part
        return part._replace(layout=self.named)

    def _first_items(self, part: Part) -> tuple[Part, Sequence[Any]]:
        """Look ahead in lazy items only where a stage would read them all in any case."""
        if isinstance(part.items, list | tuple | range | Table):
            return part, part.items
        if not _reads_ahead(self.run.stages):
            return part, ()
        rest = iter(part.items)
        first = list(islice(rest, 1))
        return part._replace(items=chain(first, rest)), first


def _reads_ahead(stages: Sequence[Stage]) -> bool:
    """Tell whether some stage takes many items, before any stage that may stop."""
    for stage in walk(stages, of_the_run=True):
        if stage.traits.gathers or stage.traits.reads_ahead:
            return True
        if stage.may_stop:
            return False
    return False


def with_secret_names(layout: Layout, first: Sequence[Any]) -> Layout:
    """Return a layout that lists the fields of some records, if one of them is secret."""
    if not first or type(first[0]) is not dict:
        return layout
    names = fields_of(first)
    if any(map(is_secret_name, names)):
        return layout.sampled(layout.schema.sample, names)
    return layout


def part_of(items: Any, *, converts: bool) -> Part:
    """Make a part of the caller's items. A list of them shows their spelling, as a file does."""
    if converts and type(items) in (list, tuple):
        return Part(items, NO_LAYOUT.sampled(Sample(first=[items]), fields_of(items)))
    return Part(iterate(items))
