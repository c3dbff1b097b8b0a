"""`on_stream`, which applies stages to one Singer stream among several."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Annotated, Any, TypeGuard

from pipekit import Checkpoint, DataError, stage
from pipekit.io.singer.streams import check_streams_seen, is_among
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
    """Passes one stream's batches through an operator, and all other messages around it.

    With `needs_all`, the operator has a stage such as `sort`, which yields nothing until the end.
    """

    def __init__(self, context: Context, name: str, operator: Operator, *, needs_all: bool) -> None:
        self.context = context
        self.name = name
        self.operator = operator
        self.needs_all = needs_all
        self.seen_streams: set[str] = set()
        self.waiting_checkpoints: dict[str | None, Checkpoint] = {}
        self.has_taken_all = False
        """The stages have read the stream to its end, and have not stopped as `take` does."""

    def __call__(self, messages: Iterator[Message]) -> Iterator[Message]:
        if self.needs_all:
            yield from self._route_at_the_end(messages)
        else:
            yield from self._route_as_they_come(messages)
        try:
            check_streams_seen([self.name], self.seen_streams)
        except DataError as error:
            raise self.context.error(error)
        if self.has_taken_all:
            yield from self.waiting_checkpoints.values()

    def _route_as_they_come(self, messages: Iterator[Message]) -> Iterator[Message]:
        # A marker goes through the operator in the place of each message that goes around it. It
        # comes out once all before it has, so the order is kept.
        marker = Pause()
        set_aside: list[Message] = []

        def for_the_operator() -> Iterator[Message]:
            for message in messages:
                if self._is_selected(message) or isinstance(message, Counts | Failure | Note):
                    yield message
                else:
                    set_aside.append(message)
                    yield marker
            self.has_taken_all = True

        for message in self.operator(for_the_operator()):
            if message is marker:
                message = set_aside.pop()
            yield from self._pass_on(message, is_caught_up=True)

        # If the stages have stopped early, the other streams go on.
        for message in chain(set_aside, messages):
            if not self._is_selected(message):
                yield from self._pass_on(message, is_caught_up=False)

    def _route_at_the_end(self, messages: Iterator[Message]) -> Iterator[Message]:
        with closing(BatchSpool()) as spool:
            for message in messages:
                if self._is_selected(message):
                    spool.add(message)
                else:
                    yield from self._pass_on(message, is_caught_up=False)
            checkpoints = self._take_checkpoints()
            if spool.batches:
                yield from self.operator(chain(spool.read(), checkpoints))
            else:
                yield from checkpoints
        self.has_taken_all = True

    def _is_selected(self, message: Message) -> TypeGuard[Batch]:
        """Tell whether a message is a batch of the stream, and note the stream of any batch."""
        if type(message) is not Batch:
            return False
        stream = message.layout.stream
        if stream is not None:
            self.seen_streams.add(stream)
        elif message.items:
            error = DataError("the records belong to no stream\nit needs a Singer source")
            raise self.context.error(error)
        return bool(loose(stream) == loose(self.name))

    def _pass_on(self, message: Message, *, is_caught_up: bool) -> Iterator[Message]:
        """Yield a message, unless it is a checkpoint that must wait.

        A checkpoint waits until the stages have caught up with it. It also waits until the stream
        has been seen, as its name may be misspelt.
        """
        if not isinstance(message, Checkpoint):
            yield message
            return
        self.waiting_checkpoints[message.key] = message
        if is_caught_up and self.seen_streams and is_among(self.seen_streams, self.name):
            yield from self._take_checkpoints()

    def _take_checkpoints(self) -> list[Checkpoint]:
        checkpoints = list(self.waiting_checkpoints.values())
        self.waiting_checkpoints.clear()
        return checkpoints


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
