"""Reading several sources at once."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from pipekit.decorator import stage
from pipekit.engine.background import AHEAD, Background
from pipekit.engine.flow import Link, connect
from pipekit.engine.run import Run, Step
from pipekit.model.marks import Flow, Pairs, Span
from pipekit.model.parts import Layout
from pipekit.stages.settings import SourcePipeline, some


def _read(run: Run, link: Link, put: Callable[[Any], None]) -> None:
    """Put out each layout, pair and event, in the order in which they come.

    Where the run commits as it goes, a span goes out whole, so that no commit can come between
    one source's records and its bookmark.
    """
    whole: list[Any] = []
    add = whole.append if run.options.commit_every else put
    with run.holding(add):
        for span in link(iter(())):
            add(span.layout)
            for pair in span.pairs:
                add(pair)
            put(whole.copy())
            whole.clear()
    put(whole)


def _pairs(run: Run, entries: list[Any]) -> Pairs:
    for entry in entries:
        if type(entry) is tuple:
            yield entry
        else:
            run.emit(entry)


def _spans(
    run: Run, taken: list[Any], layouts: dict[Background, Layout], reader: Background
) -> Flow:
    piece: list[Any] = []
    for entry in chain.from_iterable(one if type(one) is list else [one] for one in taken):
        if isinstance(entry, Layout):
            if piece:
                yield Span(layouts.get(reader, entry), _pairs(run, piece))
            layouts[reader], piece = entry, []
        else:
            piece.append(entry)
    if taken:
        yield Span(layouts.get(reader, Layout()), _pairs(run, piece))


def _merged(run: Run, links: list[Link], ordered: bool) -> Iterator[Span]:
    ready = threading.Event()
    readers = [
        Background(partial(_read, run, link), ready, 2 if run.options.commit_every else AHEAD)
        for link in links
    ]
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
