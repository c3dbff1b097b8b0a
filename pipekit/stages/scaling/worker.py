"""What a worker does with a chunk: it runs the one engine, and notes all that happens."""

import decimal
import pickle
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from pipekit.engine.flow import add_steps, connect, instance
from pipekit.engine.options import Options
from pipekit.engine.run import Run, Step
from pipekit.engine.streams import Feed
from pipekit.model.errors import DataError, explain, show
from pipekit.model.marks import Pairs, Span
from pipekit.model.parts import Layout
from pipekit.model.stage import Stage
from pipekit.stages.scaling.sending import dumps, dumps_result, portable

Tally = tuple[int, int, int, float]


class Failure(NamedTuple):
    """A stage's error. Unless it `is_final`, it is that of one item, and may be a reject."""

    stage: int
    error: Any
    mark: Any
    item: Any
    partly: bool = False
    is_final: bool = False


class Line(NamedTuple):
    """A line of the trace, or a note, and the item that the worker was at."""

    text: str
    mark: Any


class Result(NamedTuple):
    """`entries` are, in order: pairs of mark and item, failures, lines, and lists of tallies."""

    entries: list[Any]
    seconds: float
    partial: Any = None
    done: int | None = None
    """How many items were handled, if the worker gave the rest back."""


@dataclass
class Task:
    """The stages for the workers. If it `reduces`, the last one gives a partial result."""

    stages: tuple[Stage, ...]
    options: Options
    variables: dict[str, str]
    secrets: dict[str, str]
    colour: bool
    reduces: bool
    counts_each: bool
    most_seconds: float
    wait: Callable[[Awaitable[Any]], Any] | None = None
    is_stopped: bool = False
    decimals: decimal.Context = field(default_factory=lambda: decimal.getcontext().copy())
    idle: list["_Worker"] = field(default_factory=list)

    def run(self, work: Any) -> Result:
        """Work is a list of pairs, or a source to read in place of the first stage."""
        decimal.setcontext(self.decimals.copy())
        if isinstance(work, Stage):
            with _Worker(replace(self, stages=(work, *self.stages[1:]))) as reader:
                return reader.take(())
        try:
            worker = self.idle.pop()
        except IndexError:
            worker = _Worker(self)
        result = worker.take(work)
        self.idle.append(worker)
        return result


class _EndedError(Exception):
    pass


class _Worker(Run):
    def __init__(self, task: Task) -> None:
        super().__init__(task.stages, task.options)
        self.task, self.variables, self.secrets = task, dict(task.variables), dict(task.secrets)
        self.tracer = self.tracer and replace(self.tracer, colour=task.colour)
        self.entries: list[Any] = []
        self.mark: Any = None
        self.done: int | None = None
        self.link = connect(self, task.stages[: len(task.stages) - task.reduces])
        if task.reduces:
            self.reducer: Any = instance(*add_steps(self, task.stages[-1:], intact=False))

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        return (self.task.wait or super().wait)(awaitable)

    def say(self, text: str) -> None:
        self.entries.append(Line(text, self.mark))

    def failure(
        self, step: Step | None, cause: Exception, mark: Any = None, item: Any = None
    ) -> Exception:
        if step and not isinstance(cause, _EndedError):
            self.entries.append(Failure(self.steps.index(step), cause, mark, item, is_final=True))
        return _EndedError()

    def fail(
        self, step: Step, cause: Exception, mark: Any, item: Any, partly: bool = False
    ) -> None:
        self.entries.append(Failure(self.steps.index(step), cause, mark, item, partly))
        if not self.options.rejects:
            raise _EndedError

    def _tallies(self) -> list[Tally]:
        """The counts since the last call."""
        tallies = [(step.taken, step.made, step.dropped, step.seconds) for step in self.steps]
        for step in self.steps:
            step.taken = step.made = step.dropped = step.seconds = 0
        return tallies

    def _in_time(self, given: Pairs) -> Pairs:
        """A chunk that was sized for quicker items is given back, to be shared out."""
        deadline, self.done = time.monotonic() + self.task.most_seconds, None
        for place, pair in enumerate(given):
            if self.task.is_stopped or (place and time.monotonic() > deadline):
                self.done = place
                return
            self.mark = pair[0]
            yield pair

    def take(self, given: Pairs) -> Result:
        given = self._in_time(given)
        start, partial = time.perf_counter(), None
        entries = self.entries = []
        pairs = chain.from_iterable(span.pairs for span in self.link(iter([Span(Layout(), given)])))
        try:
            if self.task.reduces:
                [partial] = Feed(self.steps[-1], pairs).through(
                    lambda items: [self.reducer.partial(items)]
                )
            elif self.task.counts_each:
                for pair in pairs:
                    entries += self._tallies(), pair
            else:
                entries.extend(pairs)
        except _EndedError:
            pass
        entries.append(self._tallies())
        return Result(entries, time.perf_counter() - start, partial, self.done)


_load = lru_cache(maxsize=2)(pickle.loads)


def run_remotely(task: bytes, work: bytes, ticket: bytes) -> bytes:
    """Bytes go both ways, since an executor may hang or break on what it cannot pickle.

    The ticket makes each call unlike all others, as Dask's executor runs equal calls only once.
    """
    try:
        loaded: Task = _load(task)
        result = loaded.run(pickle.loads(work))
    except Exception as error:
        problem = DataError(
            f"a worker could not load its work: {explain(error)}\ninstall that on the workers"
        )
        return dumps(Result([Failure(0, problem, None, None, is_final=True)], 0), [])
    entries = [
        e._replace(error=portable(e.error)) if type(e) is Failure else e for e in result.entries
    ]
    try:
        return dumps_result(result._replace(entries=entries))
    except Exception:
        return dumps_result(_sendable(result._replace(entries=entries), len(loaded.stages) - 1))


def _why_not(value: Any) -> DataError | None:
    try:
        dumps_result(value)
    except Exception as error:
        return DataError(
            f'its result cannot be sent back: {explain(error)}\nuse executor="threads"'
        )
    return None


def _sendable(result: Result, last_stage: int) -> Result:
    """A failure's item can go as a description. A result that cannot go is a failure."""
    entries: list[Any] = []
    for entry in result.entries:
        if type(entry) is Failure and _why_not(entry):
            entry = entry._replace(item=show(entry.item, 1_000))
        elif problem := _why_not(entry):
            return Result(
                [*entries, Failure(last_stage, problem, entry[0], None, is_final=True)], 0
            )
        entries.append(entry)
    if problem := _why_not(result.partial):
        return Result([*entries, Failure(last_stage, problem, None, None, is_final=True)], 0)
    return result._replace(entries=entries)
