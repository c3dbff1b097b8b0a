"""What a worker does with a chunk: it runs the stages, and sends back the messages."""

import decimal
import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, StageError, explain, show
from pipekit.core.stage import Stage
from pipekit.core.tally import Tallied
from pipekit.runtime.messages import (
    Batch,
    Counts,
    End,
    Failure,
    Message,
    Note,
    Rendered,
    Step,
    StepCounts,
    emit_nothing,
)
from pipekit.runtime.options import Options
from pipekit.runtime.plan import Planner, Surroundings
from pipekit.runtime.run import Run
from pipekit.runtime.segment import Segment
from pipekit.runtime.stream_stages import WholeStream, feed_of
from pipekit.stages.workers.chunks import Renderer, Work
from pipekit.stages.workers.pickles import dumps, dumps_result, portable
from pipekit.tables.missing_fields import MissingFields
from pipekit.tables.stream_classes import Reducer
from pipekit.tables.table import Table


class FieldsSeen(NamedTuple):
    """What a worker's `MissingFields` has noted."""

    found: set[Any]
    lacked: dict[Any, list[Any]]


class Result(NamedTuple):
    """What a worker sends back for a chunk."""

    answers: list[list[Message]]
    """For each batch, or for the piece of a source, the messages that came of it."""
    seconds: float = 0
    fatal: Failure | None = None
    """The failure that stopped the worker, after the last answer."""
    partial: Any = None
    """The partial result, if the last step reduces."""
    stopped_after: int | None = None
    """If the worker gives some items back, the number of those that it has handled."""
    records_read: int = 0
    """The number of records in the piece of a source."""
    missing_fields: Sequence[FieldsSeen] = ()
    tallied: Tallied | None = None
    secret_fields: frozenset[str | None] = frozenset()
    """The fields that it hides, as a function may have moved a secret to one."""


class _Plan(NamedTuple):
    """A task's steps, as a worker has planned them for all its chunks."""

    run: Run
    segment: Segment
    reducer: Reducer | None


@dataclass(kw_only=True)
class Task:
    """The steps for the workers, with what they must know of the run. `run` does one chunk.

    If the last step needs the whole stream, it gives a partial result.
    """

    steps: list[Step]
    options: Options
    variables: dict[str, str]
    secrets: dict[str, str]
    field_names: set[str]
    converts: bool
    missing_fields: list[MissingFields]
    may_stop: bool
    most_seconds: float
    """A worker gives back what it has not begun of a chunk after this time."""
    is_stopped: bool = False
    decimals: decimal.Context = field(default_factory=lambda: decimal.getcontext().copy())

    def stop(self) -> None:
        """Make the threads that share this task stop before their next item."""
        self.is_stopped = True

    def _planner(self) -> Planner:
        """Make a planner for a run of the worker's own, which has only these steps."""
        run = Run(tuple(step.stage for step in self.steps), self.options, is_prepared=True)
        fillers = [self.steps[0]] * self.steps[0].id  # a step's id is its index in the run
        run.steps += fillers + self.steps
        run.binder.variables = self.variables
        run.binder.secrets = self.secrets
        run.binder.field_names = self.field_names
        run.binder.tally.prints_notes = False
        run.converts = self.converts
        return Planner(run)

    @cached_property
    def _plan(self) -> _Plan:
        planner = self._planner()
        steps = list(self.steps)
        reducing = None
        if steps[-1].stage.whole:
            reducing = steps.pop()
        source = None
        if steps and steps[0].stage.kind == "source":
            source = steps.pop(0)
        segment = planner.segment(source, steps, Surroundings(emit_nothing, may_stop=self.may_stop))
        segment = segment._replace(least=segment.most)  # all results go back together
        reducer = planner.instance(reducing) if reducing else None
        return _Plan(planner.run, segment, reducer)

    def run(self, work: Work) -> Result:
        """Pass batches through the steps, or else read a source in place of the first."""
        decimal.setcontext(self.decimals.copy())
        progress = _Progress(self, work.renderer)
        start = time.perf_counter()
        try:
            binder = self._plan.run.binder
            binder.unknown_spelling.is_doubtful |= not work.assumes_point
            binder.hide_fields(work.secret_fields)
            if work.source:
                partial = self._from_source(work.source, progress)
            else:
                partial = self._through_steps(progress.in_time(work.batches), progress)
        except StageError as error:
            return Result(progress.answers or [[]], fatal=error.failure)
        seen = [FieldsSeen(set(one.found), dict(one.lacked)) for one in self.missing_fields]
        return Result(
            progress.answers,
            seconds=time.perf_counter() - start,
            partial=partial,
            stopped_after=progress.stopped_after,
            records_read=progress.records_read,
            missing_fields=seen,
            tallied=binder.tally.take(),
            secret_fields=binder.secret_fields,
        )

    def _from_source(self, source: Stage, progress: "_Progress") -> Any:
        """Read a piece of the source through the other steps, and return any partial result."""
        planner = self._planner()
        planner.run.binder.unknown_spelling = self._plan.run.binder.unknown_spelling
        progress.answers.append([])
        with planner.run:
            opened = planner.open(self.steps[0]._replace(stage=source), Surroundings(progress.add))
            return self._through_steps(opened.operator(iter(())), progress)

    def _through_steps(self, messages: Iterator[Message], progress: "_Progress") -> Any:
        """Pass messages through the steps into `progress`, and return any partial result."""
        run, segment, reducer = self._plan
        if reducer is None:
            for message in segment.operate(run, progress.add, messages):
                progress.add(message)
            return None
        reader, messages = segment.start(run, progress.add, messages)
        whole = WholeStream(run, self.steps[-1])
        feed = feed_of(self.steps[-1], reducer, reader, messages, whole)
        [partial] = feed.through(lambda items: [reducer.partial(items)])
        ends = [one for one in whole.checkpoints.values() if type(one) is End]
        progress.records_read = sum(end.count for end in ends)
        progress.add(Counts([StepCounts(self.steps[-1].id, taken=reader.passed)]))
        return partial


class _Progress:
    """A worker's progress through one chunk."""

    def __init__(self, task: Task, renderer: Renderer | None) -> None:
        self.task = task
        self.renderer = renderer
        self.deadline = time.monotonic() + task.most_seconds
        self.answers: list[list[Message]] = []
        self.items_in_earlier_batches = 0
        self.records_read = 0
        self.stopped_after: int | None = None

    def add(self, message: Message) -> None:
        """Add a message to the answer for the current batch."""
        if type(message) is End:
            self.records_read = message.count
        elif type(message) is Batch and type(message.items) is Table:
            self.answers[-1].append(self._compact(message))
        else:
            self.answers[-1].append(message)

    def _compact(self, batch: Batch) -> Batch:
        """Render or pack a table now, while its cells are in the processor's cache."""
        content = None
        if self.renderer and batch.items:
            with suppress(Exception):  # the sink meets it again, and can say which item it was
                content = self.renderer(batch.items)
        if content is None:
            return batch._replace(items=batch.items.packed())
        return Batch(Rendered(len(batch.items), content), layout=batch.layout)

    def in_time(self, batches: list[Batch]) -> Iterator[Batch]:
        """Yield the batches with lazy items, which end at the deadline.

        The chunk was then sized for quicker items, and the rest is better shared among all workers.
        """
        for batch in batches:
            if self.stopped_after is None:
                self.answers.append([])
                yield Batch(self._items(batch.items), batch.indices, batch.origin, batch.layout)

    def _items(self, items: list[Any]) -> Iterator[Any]:
        task = self.task
        deadline = self.deadline
        for count, item in enumerate(items, self.items_in_earlier_batches):
            if task.is_stopped or (count and time.monotonic() > deadline):
                self.stopped_after = count
                return
            yield item
        self.items_in_earlier_batches += len(items)


_load_task = lru_cache(maxsize=2)(pickle.loads)
"""The same task comes with each chunk. Keeping it keeps its plan."""


def run_remotely(task: bytes, work: bytes, ticket: bytes) -> bytes:
    """Run a task on some work. An executor may hang on what it cannot pickle, so both are bytes.

    The ticket makes each call unlike all others, as Dask's executor runs equal calls only once.
    """
    try:
        loaded: Task = _load_task(task)
        loaded_work: Work = pickle.loads(work)
    except Exception as error:
        cause = f"a worker could not load its work: {explain(error)}\ninstall that on the workers"
        return dumps(Result([[]], fatal=Failure(-1, DataError(cause))), [])
    result = loaded.run(loaded_work)
    answers = [list(map(_portable, answer)) for answer in result.answers]
    result = result._replace(answers=answers, fatal=_portable(result.fatal))
    try:
        return dumps_result(result)
    except Exception:
        return dumps_result(_up_to_the_unsendable(result, loaded.steps[-1].id))


def _portable(message: Any) -> Any:
    """Return a message in a form that can be sent. An item that cannot goes as a description."""
    if type(message) is Note and message.step and _why_not_sendable(message.step):
        step = message.step._replace(output=show(message.step.output, 1_000))
        step.depth = message.step.depth
        return message._replace(step=step)
    if type(message) is not Failure:
        return message
    item = show(message.item, 1_000) if _why_not_sendable(message.item) else message.item
    return message._replace(error=portable(message.error), item=item)


def _why_not_sendable(value: Any) -> DataError | None:
    """Return the error for a value that cannot be sent back, or None if it can be."""
    try:
        dumps_result(value)
    except Exception as error:
        return DataError(
            f'its result cannot be sent back: {explain(error)}\nuse executor="threads"'
        )
    return None


def _up_to_the_unsendable(result: Result, step: int) -> Result:
    """Cut a result at the first value that cannot be sent, and blame `step` for that value."""
    answers: list[list[Message]] = []
    for answer in result.answers:
        answers.append([])
        for message in answer:
            if type(message) is Batch and type(message.items) is not Rendered:
                for place, item in enumerate(message.items):
                    problem = _why_not_sendable(item)
                    if problem:
                        answers[-1].append(message.sliced(0, place))
                        fatal = Failure(step, problem, None, message.origin, message.indices[place])
                        return Result(answers, fatal=fatal)
            answers[-1].append(message)
    problem = _why_not_sendable(result.partial) or DataError("it failed")
    return Result(answers, fatal=Failure(step, problem))
