"""Reading several sources at once."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from pipekit.engine.background import Background
from pipekit.engine.flow import Link, connect
from pipekit.engine.run import Run, Step
from pipekit.model.parts import Flow, Layout, Span
from pipekit.pipeline import stage
from pipekit.stages.checks import SourcePipeline, some


def _read(run: Run, link: Link, put: Callable[[Any], None]) -> None:
    """Put out each layout, pair and event, in the order in which they come."""
    with run.holding(put):
        for span in link(iter(())):
            put(span.layout)
            for pair in span.pairs:
                put(pair)


def _spans(
    run: Run, entries: list[Any], layouts: dict[Background, Layout], reader: Background
) -> Flow:
    for kind, group in groupby(entries, type):
        if kind is tuple:
            yield Span(layouts[reader], list(group))
            continue
        for entry in group:
            if isinstance(entry, Layout):
                layouts[reader] = entry
            else:
                run.emit(entry)
            if reader in layouts:  # an empty span tells the layout, and lets a checkpoint commit
                yield Span(layouts[reader], ())


def _merged(run: Run, links: list[Link], ordered: bool) -> Iterator[Span]:
    ready = threading.Event()
    readers = [Background(partial(_read, run, link), ready) for link in links]
    layouts: dict[Background, Layout] = {}
    for reader in readers:
        run.exits.callback(reader.stop)
    while True:
        ready.clear()
        readers = [reader for reader in readers if reader.error or not reader.is_spent]
        for reader in readers:
            if reader.error:
                raise reader.error
        if not readers:
            return
        run.check_cancelled()
        taken = [(reader, reader.take()) for reader in (readers[:1] if ordered else readers)]
        for reader, entries in taken:
            yield from _spans(run, entries, layouts, reader)
        if not any(entries or reader.done for reader, entries in taken):
            ready.wait(0.1)


@stage(
    kind="source",
    takes_run=True,
    effects=False,
    pipelines=("sources",),
    check=lambda *s, **_: some(*s),
)
def merge(step: Step, *sources: SourcePipeline, ordered: bool = True) -> Link:
    """Read several sources at the same time. Each may have stages of its own.

    All items of the first come first, unless `ordered=False`. Each reads 2,048 items ahead.

    >>> ones, tens = stage(lambda: [1, 2], kind="source"), stage(lambda: [10], kind="source")
    >>> list(merge(ones, tens | str).stream())
    [1, 2, '10']
    """
    run = step.run
    step.stand_aside()
    if ordered or not run.options.commit_every:
        run.single_commit = (
            "an ordered merge finishes one source before the next; add ordered=False"
        )
    links = [connect(run, source) for source in sources]
    return lambda nothing: _merged(run, links, ordered)
