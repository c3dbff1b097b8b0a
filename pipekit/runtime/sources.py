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
    run: Run, step: Step, parts: Iterable[Part], *, copies: bool = False, maker: str | None = None
) -> Generator[Message, None, int]:
    """Yield the parts as batches, and return the number of their items.

    With `copies`, a reject gets a record as it was read, whatever the user's code does to it.
    """
    count, traces = 0, run.options.traces
    for part in chain.from_iterable(map(_in_slices, parts)):
        sample = part.layout.schema.sample if run.options.rejects else None
        if part.error:
            for item, line in part.placed():
                origin, count = Origin(part.origin, count + 1, [line], sample=sample), count + 1
                yield run.reject_or_raise(Failure(step.id, part.error, item, origin))
        elif _is_at_hand(part.items, copies):
            items: Any = part.items
            lines = part.lines or ()
            lines = lines if isinstance(lines, range | Column) else list(islice(lines, len(items)))
            records = items if run.options.rejects or run.state or traces else ()
            origin = Origin(
                part.origin, count + 1, lines, records, maker, {} if traces else None, sample
            )
            yield Batch(items, range(len(items)), origin, part.layout)
            count += len(items)
        else:
            placed, size = chain(part.placed()), 1  # once spent, `chain` asks no more
            keep = bool(run.options.rejects or traces) and not maker
            while size:
                origin = Origin(
                    part.origin, count + 1, [], [], maker, {} if traces else None, sample
                )
                items = _recording(islice(placed, _LAZY_BATCH), origin, keep)
                yield Batch(items, range(_LAZY_BATCH), origin, part.layout)
                count += (size := len(origin.lines))
        if part.checkpoint:
            yield part.checkpoint
        elif part.pause:
            yield Pause()
    return count


def _in_slices(part: Part) -> Iterable[Part]:
    """Cut a long list, so that each slice stays in the processor's cache through all stages."""
    items: Any = part.items
    if type(items) not in (list, tuple) or len(items) <= MOST_LISTED or part.error:
        return [part]
    size = min(MOST_LISTED, 1 + MOST_BYTES * len(items) // size_of(items))
    lines = part.lines or ()
    lines = lines if isinstance(lines, Sequence) else list(islice(lines, len(items)))
    spans = (slice(start, start + size) for start in range(0, len(items), size))
    slices = (Part(list(items[span]), part.layout, part.origin, lines[span]) for span in spans)
    return chain(slices, [part._replace(items=[], lines=None)])


def _is_at_hand(items: Any, copies: bool) -> bool:
    """Tell whether items can go on together, and still be as they were read if one is rejected."""
    if type(items) is Table:
        return not copies or all(one.types <= IMMUTABLE for one in items.columns.values())
    return type(items) in (list, tuple) and not copies


def _recording(placed: Iterable[Any], origin: Origin, keeps_records: bool) -> Iterator[Any]:
    """Yield items, and note them in their origin until that is large."""
    lines, records = origin.lines, origin.records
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
        from pipekit.runtime.pace import paced

        has_own = any(needs.own_checkpoints for one, needs in run.needs if one is step)
        parts = paced(parts, options, has_own_checkpoints=has_own)
        run.exits.callback(close_now, parts)
    if options.counts or step.stage is not INPUT:  # `stream` passes its input's errors as they are
        parts = (
            part
            if type(part.items) in (list, tuple, range, Table)
            else part._replace(items=blaming(run, step, part.items))
            for part in blaming(run, step, parts)
        )
    count = yield from numbered(run, step, map(_SecretNames(run), parts), copies=copies)
    yield end_of(step, count)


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
        self.named = NO_LAYOUT

    def __call__(self, part: Part) -> Part:
        if part.layout is not self.given:
            if part.error or part.layout.schema.fields:
                return part
            part, first = self._first_items(part)
            if not first:
                return part
            self.given, self.named = part.layout, with_secret_names(part.layout, first)
        return part if self.named is part.layout else part._replace(layout=self.named)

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
    return (
        layout.sampled(layout.schema.sample, names) if any(map(is_secret_name, names)) else layout
    )


def part_of(items: Any, *, converts: bool) -> Part:
    """Make a part of the caller's items. A list of them shows their spelling, as a file does."""
    if converts and type(items) in (list, tuple):
        return Part(items, NO_LAYOUT.sampled(Sample(first=[items]), fields_of(items)))
    return Part(iterate(items))
