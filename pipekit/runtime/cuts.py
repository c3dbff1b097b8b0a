"""Cutting a source's parts short: to a sample for a dry run, or by the clock for `commit_every`."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sized
from functools import partial
from itertools import islice
from typing import Any

from pipekit.core.copies import Copier
from pipekit.core.errors import to_stderr
from pipekit.runtime.background import Background
from pipekit.runtime.options import Options
from pipekit.runtime.protocols import Layout, Part
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

SAMPLE = 100
_MOST_ROWS = 1_024


def paced(parts: Iterator[Part], options: Options, *, has_own_checkpoints: bool) -> Iterator[Part]:
    """Return a source's parts as a dry run, or else as `commit_every`, needs them."""
    if options.dry_run and options.follow:
        return _only_record(parts, options.follow)
    if options.dry_run:
        return _sample(parts, options.sample or SAMPLE)
    if has_own_checkpoints:
        return parts
    return _by_the_clock(parts, options.commit_every or 0)


def _only_record(parts: Iterator[Part], number: int) -> Iterator[Part]:
    """Yield a part of just one record, with its place in the source."""
    count = 0
    for part in parts:
        if isinstance(part.items, Sized) and count + len(part.items) < number:
            count += len(part.items)
            continue
        for item, line in part.placed():
            count += 1
            if count == number:
                lines: Any = [line]
                yield part._replace(items=[Copier()(item)], lines=lines, checkpoint=None)
                return
    to_stderr(f"note: a source has {count:,} records, so it has no record {number:,} to follow")


def _sample(parts: Iterator[Part], size: int) -> Iterator[Part]:
    for part in parts:
        items = list(map(Copier(), islice(part.items, size)))
        size -= len(items)
        yield part._replace(items=items, checkpoint=None)
        if size <= 0:
            return


def _by_the_clock(parts: Iterator[Part], seconds: float) -> Iterator[Part]:
    """Add a checkpoint whenever items have waited that long, even while the source is idle."""

    reader = Background(threading.Event(), ahead=32)
    reader.start(partial(_read_ahead, parts, reader.put))
    layout = Layout()
    due = math.inf
    try:
        while not reader.is_spent:
            reader.ready.wait(min(0.1, max(due - time.monotonic(), 0)))
            reader.ready.clear()
            # An empty part lets an idle run notice that it was cancelled.
            for part in reader.take() or [Part([], layout)]:
                layout = part.layout
                if part.items:
                    due = min(due, time.monotonic() + seconds)
                if time.monotonic() >= due and not part.checkpoint:
                    part = part._replace(checkpoint=Checkpoint())
                if part.checkpoint:
                    due = math.inf
                yield part
        if reader.error:
            raise reader.error
    finally:
        reader.stop()


def _read_ahead(parts: Iterator[Part], put: Callable[[Part], None]) -> None:
    """Hand on copies of the parts. Each lazy item is a part, as the next may be long in coming."""
    copy = Copier()
    for part in parts:
        if isinstance(part.items, list):
            put(part._replace(items=list(map(copy, part.items))))
            continue
        if type(part.items) is Table:
            for piece in _as_lists(part):
                put(piece)
            continue
        for item, line in part.placed():
            lines: Any = [line]
            put(Part([copy(item)], part.layout, part.origin, lines, error=part.error))
        put(part._replace(items=[]))


def _as_lists(part: Part) -> Iterator[Part]:
    """Yield a table's rows in short lists, so that its lazy columns stay on the reader's thread."""
    rows = map(Copier(), part.items)
    lines = iter(part.lines or ())
    while items := list(islice(rows, _MOST_ROWS)):
        places = list(islice(lines, len(items)))
        yield Part(items, part.layout, part.origin, places or None, error=part.error)
    yield part._replace(items=[], lines=None)
