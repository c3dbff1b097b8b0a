"""Giving the same items to several pipelines."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from pipekit.decorator import stage
from pipekit.engine.compiler import Watched
from pipekit.engine.delivery import Drain, open_sink
from pipekit.engine.flow import connect
from pipekit.engine.run import Run, Step
from pipekit.model.marks import Flow, Span
from pipekit.model.stage import Chain
from pipekit.stages.inbox import Inbox
from pipekit.stages.settings import some
from pipekit.stages.spool import Shelf


def _ends_in_a_sink(chain: Chain) -> Chain:
    if not chain or chain[0].kind == "source" or chain[-1].kind != "sink":
        raise ValueError(
            "each must end in a sink, and have no source\nsuch as where(...) | write_csv(...)"
        )
    return chain


def _open(run: Run, chain: Chain) -> Drain:
    link = connect(run, chain[:-1], intact=False)
    drain = open_sink(run, chain[-1], intact=False)
    return lambda flow: drain(link(flow))


def _light(span: Span) -> Span:
    """No reject in a branch holds the source's record, so the marks can do without it."""
    pairs = (
        (m if type(m) is Watched else (m[0], m[1], None, m[3]), item) for m, item in span.pairs
    )
    return Span(span.layout, pairs)


def _all_at_once(drains: list[Drain], flow: Flow) -> Iterator[None]:
    with closing(Shelf()) as shelf:
        for span in flow:
            shelf.add(_light(span))
            yield
        for drain in drains:
            deque(drain(shelf.flow()), 0)


def _span_by_span(drains: list[Drain], flow: Flow) -> Iterator[None]:
    inboxes = list(map(Inbox, drains))
    for span in flow:
        with closing(Shelf()) as shelf:
            shelf.add(_light(span))
            for inbox in inboxes:
                deque(inbox.answer(next(shelf.flow())), 0)
        if all(inbox.has_ended for inbox in inboxes):
            return
        yield
    for inbox in inboxes:
        deque(inbox.answers, 0)


@stage(kind="sink", takes_run=True, effects=False, pipelines=("pipelines",), check=some)
def branch(step: Step, *pipelines: Annotated[Any, _ends_in_a_sink]) -> Drain:
    """Give every item to each pipeline. They load in order, and commit together.

    The items wait in a temporary file, so each pipeline gets copies of its own.

    >>> _ = branch(where("row > 1") | write_lines, take(1) | write_lines).run([1, 2, 3])
    2
    3
    1
    """
    run = step.run
    step.stand_aside()
    drains = [_open(run, chain) for chain in pipelines]
    return lambda flow: (_all_at_once if run.single_commit else _span_by_span)(drains, flow)
