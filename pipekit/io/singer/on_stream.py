"""Stages for one stream among several."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Annotated, Any

from pipekit import Checkpoint, DataError, stage
from pipekit.io.singer.reader import check_streams_seen, is_among
from pipekit.plugin import (
    ITEM_KINDS,
    Batch,
    BatchSpool,
    Context,
    Counts,
    Failure,
    Message,
    Note,
    Operator,
    Pause,
    Role,
    loose,
    made_of,
    walk,
)

_Stages = Annotated[
    Any, made_of((*ITEM_KINDS, "stream"), "sources and sinks stand outside on_stream")
]


class _Routing:
    """Passes one stream's batches through an operator, and all other messages around it."""

    def __init__(self, context: Context, name: str, operator: Operator, *, needs_all: bool) -> None:
        self.context, self.name, self.operator, self.needs_all = context, name, operator, needs_all
        self.streams: set[str] = set()
        self.checkpoints: dict[str | None, Checkpoint] = {}

    def _is_selected(self, message: Message) -> bool:
        if type(message) is not Batch:
            return False
        if message.layout.stream is not None:
            self.streams.add(message.layout.stream)
        elif message.items:
            error = DataError("the records belong to no stream\nit needs a Singer source")
            raise self.context.error(error)
        return bool(loose(message.layout.stream) == loose(self.name))

    def _bypass(self, message: Message, *, is_covered: bool) -> Iterator[Message]:
        """Pass a message on. Checkpoints wait until the stream is seen, as it may be misspelt."""
        if not isinstance(message, Checkpoint):
            yield message
            return
        self.checkpoints[message.key] = message
        if is_covered and self.streams and is_among(self.streams, self.name):
            yield from self.checkpoints.values()
            self.checkpoints = {}

    def _as_they_come(self, messages: Iterator[Message]) -> Generator[Message, None, bool]:
        """Return whether the stages have taken all of the stream."""
        others: list[Message] = []
        marker, is_exhausted = Pause(), False

        def selected() -> Iterator[Message]:
            nonlocal is_exhausted
            for message in messages:
                if self._is_selected(message) or isinstance(message, Counts | Failure | Note):
                    yield message
                else:
                    others.append(message)
                    yield marker  # it comes out once all before it has
            is_exhausted = True

        for message in self.operator(selected()):
            yield from self._bypass(others.pop() if message is marker else message, is_covered=True)
        for message in chain(others, messages):
            if not self._is_selected(message):
                yield from self._bypass(message, is_covered=False)
        return is_exhausted

    def _all_at_the_end(self, messages: Iterator[Message]) -> Generator[Message, None, bool]:
        with closing(BatchSpool()) as spool:
            for message in messages:
                if self._is_selected(message):
                    spool.add(message)  # type: ignore[arg-type]
                else:
                    yield from self._bypass(message, is_covered=False)
            delayed, self.checkpoints = self.checkpoints.values(), {}
            yield from self.operator(chain(spool.read(), delayed)) if spool.batches else delayed
        return True

    def __call__(self, messages: Iterator[Message]) -> Iterator[Message]:
        route = self._all_at_the_end if self.needs_all else self._as_they_come
        is_exhausted = yield from route(messages)
        try:
            check_streams_seen([self.name], self.streams)
        except DataError as error:
            raise self.context.error(error)
        yield from self.checkpoints.values() if is_exhausted else ()


@stage(
    kind="stream",
    takes_run=True,
    pipelines=("pipeline",),
    container=True,
    mutates=False,
    may_stop=False,
    splits=False,
)
def on_stream(context: Context, name: Annotated[str, Role.STREAM], pipeline: _Stages) -> Operator:
    """Apply stages to the records of one Singer stream, and pass the other streams on.

    >>> (read_singer() | on_stream("users", drop("email")) | write_singer()).names
    ['read_singer', 'on_stream("users", drop("email"))', 'write_singer']
    """
    operator = context.plan(pipeline, gets_whole_records=False)
    needs_all = any(one.whole for one in walk(pipeline, of_the_run=True))
    return _Routing(context, name, operator, needs_all=needs_all)
