"""`branch`, which gives the same items to several pipelines.

It works in rounds. The items of a round are collected in a temporary file, and each pipeline then
reads them in turn. A run that commits once has one round. In any other, a round ends at each
checkpoint or pause.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Annotated, Any

from pipekit.core.checks import some
from pipekit.core.decorator import stage
from pipekit.core.stage import Chain
from pipekit.runtime.batch_spool import BatchSpool
from pipekit.runtime.context import Context
from pipekit.runtime.messages import Batch, End, Message, Operator, Pause, Unreached
from pipekit.transport.transaction import Checkpoint


def _ends_in_a_sink(stages: Chain) -> Chain:
    if not stages or stages[0].kind == "source" or stages[-1].kind != "sink":
        raise ValueError(
            "each must end in a sink, and have no source\nsuch as where(...) | write_csv(...)"
        )
    return stages


class _Branch:
    """A pipeline that is given its messages in rounds."""

    def __init__(self, operator: Operator) -> None:
        self.waiting: list[Iterable[Message]] = []
        self.output = operator(self._input())
        self.has_ended = False

    def _input(self) -> Iterator[Message]:
        while self.waiting:
            yield from self.waiting.pop()

    def feed(self, messages: Iterable[Message], *, is_last: bool) -> Iterator[Message]:
        """Give the pipeline the messages of a round, and yield what comes of them."""
        end_of_round = Pause()  # it comes out once all before it has
        if not is_last:
            messages = chain(messages, [end_of_round])
        self.waiting[:] = [messages]
        for message in self.output:
            if message is end_of_round:
                return
            yield message
        self.has_ended = True


def _feed_round(
    branches: list[_Branch], spool: BatchSpool, checkpoints: list[Checkpoint], *, is_last: bool
) -> Iterator[Message]:
    """Feed the branches in order. A checkpoint goes on only if each of them has passed it."""
    passed: Counter[int] = Counter()
    for branch in branches:
        for message in branch.feed(chain(spool.read(), checkpoints), is_last=is_last):
            if isinstance(message, Checkpoint):
                passed[id(message)] += 1
            else:
                yield message
    for checkpoint in checkpoints:
        if passed[id(checkpoint)] == len(branches):
            yield checkpoint
        elif type(checkpoint) is not End:
            yield Unreached()


def _run_branches(
    context: Context, operators: list[Operator], messages: Iterator[Message]
) -> Iterator[Message]:
    """Collect and feed rounds, until the messages run out or no branch wants more."""
    branches = list(map(_Branch, operators))
    while not all(branch.has_ended for branch in branches):
        checkpoints: dict[str | None, Checkpoint] = {}
        end_of_round: Message | None = None
        with closing(BatchSpool()) as spool:
            for message in messages:
                if type(message) is Batch:
                    spool.add(message)
                elif isinstance(message, Checkpoint):
                    checkpoints[message.key] = message
                elif type(message) is not Pause:
                    yield message
                if isinstance(message, Checkpoint | Pause) and not context.commits_once:
                    end_of_round = message
                    break
            is_last = end_of_round is None
            yield from _feed_round(branches, spool, list(checkpoints.values()), is_last=is_last)
        if is_last:
            return
        if type(end_of_round) is Pause:
            yield end_of_round


@stage(
    kind="sink",
    takes_run=True,
    container=True,
    mutates=False,
    effects=False,
    pipelines=("pipelines",),
    check=some,
)
def branch(context: Context, *pipelines: Annotated[Any, _ends_in_a_sink]) -> Operator:
    """Give every item to each pipeline. They load in order, and commit together.

    The items wait in a temporary file, so each pipeline gets copies of its own.

    >>> _ = branch(where("row > 1") | write_lines, take(1) | write_lines).run([1, 2, 3])
    2
    3
    1
    """
    operators = [context.plan(stages, gets_whole_records=False) for stages in pipelines]
    return partial(_run_branches, context, operators)
