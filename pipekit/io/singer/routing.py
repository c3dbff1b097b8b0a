"""Stages for one stream among several."""

from collections import deque
from contextlib import closing
from typing import Annotated, Any

from pipekit.decorator import stage
from pipekit.engine.flow import Link, connect
from pipekit.engine.run import Step
from pipekit.io.singer.reading import check_streams_seen
from pipekit.model.errors import DataError
from pipekit.model.fields import loose
from pipekit.model.marks import Flow
from pipekit.model.parts import Layout
from pipekit.model.stage import ITEM_KINDS, walk
from pipekit.stages.inbox import Inbox
from pipekit.stages.settings import made_of
from pipekit.stages.spool import Shelf

_Stages = Annotated[
    Any, made_of((*ITEM_KINDS, "stream"), "sources and sinks stand outside on_stream")
]


@stage(kind="stream", takes_run=True, pipelines=("pipeline",))
def on_stream(step: Step, name: str, pipeline: _Stages) -> Link:
    """Apply stages to the records of one Singer stream, and pass the other streams on.

    >>> (read_singer() | on_stream("users", drop("email")) | write_singer()).names
    ['read_singer', 'on_stream("users", drop("email"))', 'write_singer']
    """
    step.stand_aside()
    link = connect(step.run, pipeline, intact=False)
    step.run.unsure.add(step)  # a misspelt name would let through what was meant to be dropped
    needs_all = any(one.whole for one in walk(pipeline))

    def flow(spans: Flow) -> Flow:
        inbox, seen = Inbox(link), set()
        with closing(Shelf()) as shelf:
            for span in spans:
                stream = span.layout.stream
                if stream is not None:
                    seen.add(stream)
                elif next(iter(span.pairs), None):
                    raise step.run.failure(
                        step, DataError("the records belong to no stream\nit needs a Singer source")
                    )
                if loose(stream) != loose(name):
                    yield span
                    continue
                step.run.unsure.discard(step)
                if needs_all:
                    shelf.add(span)
                    yield span._replace(layout=Layout(), pairs=())
                else:
                    yield from inbox.answer(span)
                    deque(span.pairs, 0)  # what a `take` has left
            yield from link(shelf.flow()) if shelf.spans else inbox.answers
        try:
            check_streams_seen([name], seen)
        except DataError as error:
            raise step.run.failure(step, error) from error

    return flow
