"""Cutting a source's parts short: to a sample for a dry run, or by the clock for `commit_every`."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from pipekit.core.copies import Copier
from pipekit.runtime.background import Background
from pipekit.runtime.options import Options
from pipekit.runtime.protocols import Layout, Part
from pipekit.transport.transaction import Checkpoint

SAMPLE = 100


def paced(parts: Iterator[Part], options: Options, *, has_own_checkpoints: bool) -> Iterator[Part]:
    if options.dry_run:
        return _sample(parts, max(SAMPLE, options.follow or 0))
    return parts if has_own_checkpoints else _by_the_clock(parts, options.commit_every or 0)


def _sample(parts: Iterator[Part], size: int) -> Iterator[Part]:
    for part in parts:
        items = list(map(Copier(), islice(part.items, size)))
        size -= len(items)
        yield part._replace(items=items, checkpoint=None)
        if size <= 0:
            return


def _by_the_clock(parts: Iterator[Part], seconds: float) -> Iterator[Part]:
    """Add a checkpoint whenever items have waited that long, even while the source is idle."""

    def read() -> None:
        copy, put = Copier(), reader.put
        for part in parts:
            if not isinstance(part.items, list):
                for item, line in part.placed():
                    lines: Any = [line]
                    put(Part([copy(item)], part.layout, part.origin, lines, None, part.error))
                part = part._replace(items=[])
            put(part._replace(items=list(map(copy, part.items))))

    with ExitStack() as exits:
        reader = Background(threading.Event(), ahead=32)
        reader.start(read)
        exits.callback(reader.stop)
        layout, due = Layout(), float("inf")
        while not reader.is_spent:
            reader.ready.wait(min(0.1, max(due - time.monotonic(), 0)))
            reader.ready.clear()
            # An empty part lets an idle run notice that it was cancelled.
            for part in reader.take() or [Part([], layout)]:
                layout = part.layout
                due = min(due, time.monotonic() + seconds) if part.items else due
                if time.monotonic() >= due and not part.checkpoint:
                    part = part._replace(checkpoint=Checkpoint())
                due = float("inf") if part.checkpoint else due
                yield part
        if reader.error:
            raise reader.error
