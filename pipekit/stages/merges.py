"""`merge`, which reads several sources at once, each on a thread of its own."""

import threading
from collections.abc import Iterator
from itertools import chain

from pipekit.core.checks import SourcePipeline, some
from pipekit.core.decorator import stage
from pipekit.core.stage import Chain
from pipekit.runtime.background import Background
from pipekit.runtime.context import Context
from pipekit.runtime.messages import Batch, Message, Operator
from pipekit.runtime.needs import Needs
from pipekit.transport.transaction import Checkpoint

_AHEAD = 2_048
"""How many items each source may read before they are asked for."""
_POLL_SECONDS = 0.1


class _Source(Background):
    """One of the merged sources, on a thread of its own.

    Where the run commits as it goes, its messages go out only with their checkpoint. Another
    source's checkpoint could otherwise commit its records without its bookmark.
    """

    def __init__(self, context: Context, stages: Chain, ready: threading.Event) -> None:
        super().__init__(ready, _AHEAD)
        self.waits_for_checkpoints = bool(context.options.commit_every)
        self.group: list[Message] = []
        """The messages that it has not handed over yet."""
        self.count = 0
        """How many items they hold. A message that is no batch counts as one."""
        self.operator = context.plan(stages, emit=self.add, may_stop=False, flushes_each_item=True)

    def add(self, message: Message) -> None:
        self.group.append(message)
        self.count += len(message.items) if type(message) is Batch else 1
        if isinstance(message, Checkpoint) or not self.waits_for_checkpoints:
            self._hand_over()

    def _hand_over(self) -> None:
        group = self.group
        count = self.count
        self.group = []
        self.count = 0
        self.put(group, count)

    def read(self) -> None:
        for message in self.operator(iter(())):
            self.add(message)
        self._hand_over()


def _merged(
    context: Context, sources: list[_Source], ready: threading.Event, ordered: bool
) -> Iterator[Message]:
    """Start the sources, and yield their messages. A source sets `ready` when it has some."""
    for source in sources:
        source.start(source.read)
        context.on_exit(source.stop)
    while True:
        ready.clear()
        sources = [source for source in sources if source.error or not source.is_spent]
        for source in sources:
            if source.error:
                raise source.error
        if not sources:
            return
        context.check_cancelled()
        current = sources[:1] if ordered else sources
        groups = []
        for source in current:
            groups += source.take()
        yield from chain.from_iterable(groups)
        if not groups and not any(source.done for source in current):
            ready.wait(_POLL_SECONDS)


def _check_sources(*sources: Chain, **options: bool) -> None:
    some(*sources)


@stage(
    kind="source",
    takes_run=True,
    container=True,
    mutates=False,
    resumes=False,
    effects=False,
    pipelines=("sources",),
    check=_check_sources,
)
def merge(context: Context, *sources: SourcePipeline, ordered: bool = True) -> Operator:
    """Read several sources at the same time. Each may have stages of its own.

    The items come source by source, unless `ordered=False`. Each source reads 2,048 items ahead.

    >>> ones, tens = stage(lambda: [1, 2], kind="source"), stage(lambda: [10], kind="source")
    >>> list(merge(ones, tens | str).stream())
    [1, 2, '10']
    """
    if ordered or not context.options.commit_every:
        reason = "an ordered merge finishes one source before the next; add ordered=False"
        context.declare(Needs(one_commit=reason))
    ready = threading.Event()
    readers = [_Source(context, source, ready) for source in sources]
    return lambda no_input: _merged(context, readers, ready, ordered)
