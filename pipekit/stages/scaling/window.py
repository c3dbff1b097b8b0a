"""The one bounded window: chunks go out, and what happened to them is played back in order."""

import pickle
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from pipekit.engine.compiler import Watched
from pipekit.engine.run import Event, Step
from pipekit.model.errors import DataError, PipelineError, explain
from pipekit.model.parts import Mark, Pairs
from pipekit.stages.scaling.pools import Pool
from pipekit.stages.scaling.sending import dumps, own_modules
from pipekit.stages.scaling.worker import Failure, Result, Task, run_remotely

ATTEMPTS = 4
MOST_ITEMS = 8_192
MOST_BYTES = 4 * 2**20


@dataclass
class Chunk:
    """`events` are what happened upstream before each item. `error` ended the input."""

    work: Any
    marks: list[Mark] = field(default_factory=list)
    events: deque[tuple[int, Event]] = field(default_factory=deque)
    counts: list[list[int]] = field(default_factory=list)
    error: Exception | None = None
    future: Future[Any] = field(default_factory=Future)
    executor: Any = None

    def hold(self, event: Event) -> None:
        self.events.append((len(self.marks), event))


class Window:
    def __init__(self, steps: list[Step], task: Task, pool: Pool, *, ordered: bool) -> None:
        self.steps, self.run, self.task, self.pool, self.ordered = (
            steps,
            steps[0].run,
            task,
            pool,
            ordered,
        )
        self.size = 1
        self.upstream: list[Step] | None = None
        self.reached: list[int] | None = None
        if not pool.shares_memory:
            self.modules = own_modules()
            self.sent = self._pickled_task()

    def _pickled_task(self) -> bytes:
        """By value, or if that fails and the workers are on this machine, by name."""
        problem = None
        for self.modules in [self.modules] if self.pool.is_remote else [self.modules, []]:  # noqa: B020
            try:
                return dumps(replace(self.task, wait=None), self.modules)
            except Exception as error:
                problem = error
        guilty = next(
            (step for step in self.steps if not self._can_send(step.stage)), self.steps[0]
        )
        raise PipelineError(
            f"{guilty.title} cannot be sent to another process: {explain(problem or Exception())}\n"
            'make that object within the function, or use executor="threads"'
        )

    def _can_send(self, value: Any) -> bool:
        try:
            return bool(dumps(value, self.modules))
        except Exception:
            return False

    def through(self, pairs: Pairs) -> Iterator[tuple[Mark, Any]]:
        for chunk, result in self.results(self.chunks(iter(pairs))):
            yield from self.replay(chunk, result)
        self.reached = None

    def partials(self, chunks: Iterator[Chunk]) -> Iterator[Any]:
        for chunk, result in self.results(chunks):
            deque(self.replay(chunk, result), 0)
            yield result.partial

    def chunks(self, pairs: Iterator[tuple[Mark, Any]]) -> Iterator[Chunk]:
        """A chunk ends when it is full, or when a slow input has kept it waiting."""
        has_more = True
        while has_more:
            chunk, has_more = Chunk([]), False
            marks, work = chunk.marks, chunk.work
            deadline = time.monotonic() + self.pool.chunk_seconds
            with self.run.holding(chunk.hold):
                try:
                    for mark, item in pairs:
                        place = len(marks)
                        work.append(
                            (Watched((place, *mark[1:])) if type(mark) is Watched else place, item)
                        )
                        marks.append(mark)
                        if self.upstream is not None:
                            chunk.counts.append(self._counts())
                        if place + 1 >= self.size or time.monotonic() > deadline:
                            has_more = True
                            break
                except Exception as error:
                    chunk.error = error
            yield chunk

    def count_only_what_is_used(self, upstream: list[Step]) -> None:
        """If a later stage stops the run early, take back the counts of what was read ahead."""
        self.upstream, self.run.one_by_one = upstream, True
        self.run.exits.callback(self._take_back)

    def _counts(self) -> list[int]:
        steps = self.upstream or ()
        return [
            self.run.items_given,
            *(n for s in steps for n in (s.taken, s.made, s.dropped, s.rejected)),
        ]

    def _take_back(self) -> None:
        if self.reached:
            counts = map(min, self.reached, self._counts())
            self.run.items_given = next(counts)
            for step in self.upstream or ():
                step.taken, step.made, step.dropped, step.rejected = islice(counts, 4)

    def _submit(self, chunk: Chunk) -> None:
        if self.pool.shares_memory:
            chunk.future = self.pool.submit(self.task.run, chunk.work)
        else:
            chunk.work = chunk.work if isinstance(chunk.work, bytes) else self._pickled(chunk)
            chunk.future = self.pool.submit(run_remotely, self.sent, chunk.work)
        chunk.executor = self.pool.executor

    def _pickled(self, chunk: Chunk) -> bytes:
        try:
            return dumps(chunk.work, self.modules)
        except Exception as error:
            place = next(n for n, pair in enumerate(chunk.work) if not self._can_send(pair))
            problem = DataError(
                f'it cannot be sent to a process: {explain(error)}\nuse executor="threads"'
            )
            chunk.error = self.run.failure(
                self.steps[0], problem, chunk.marks[place], chunk.work[place][1]
            )
            return dumps(chunk.work[:place], self.modules)

    def results(self, chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, Result]]:
        flying: list[Chunk] = []
        try:
            for chunk in chunks:
                if chunk.work:
                    self._submit(chunk)
                flying.append(chunk)
                while flying and (len(flying) > 2 * self.pool.workers or flying[0].future.done()):
                    yield self._land(flying)
            while flying:
                yield self._land(flying)
        finally:
            for chunk in flying:
                if self.pool.shares_memory:
                    chunk.future.cancel()

    def _land(self, flying: list[Chunk]) -> tuple[Chunk, Result]:
        """Take the next chunk out of the window, with its result."""
        awaited = (
            []
            if self.ordered
            else [chunk.future for chunk in flying if chunk.work and not chunk.error]
        )
        if awaited:
            self._wait(awaited)
        chunk = flying.pop(
            next((n for n, c in enumerate(flying) if c.future in awaited and c.future.done()), 0)
            if awaited
            else 0
        )
        if not chunk.work:
            return chunk, Result([], 0)
        result = self._result(chunk)
        sent = len(chunk.work) + len(result) if isinstance(result, bytes) else 0
        result = self._blaming(chunk, pickle.loads, result) if sent else result
        if count := len(chunk.marks):
            fits = min(self.pool.chunk_seconds / (result.seconds or 1e-9), MOST_BYTES / (sent or 1))
            self.size = max(1, min(int(count * min(fits, 4)), MOST_ITEMS))
        return chunk, result

    def _wait(self, futures: list[Future[Any]]) -> None:
        while not wait(futures, 0.1, FIRST_COMPLETED).done and not any(
            f.cancelled() for f in futures
        ):
            self.run.check_cancelled()
            self._blaming(Chunk([]), self.pool.check_alive)

    def _result(self, chunk: Chunk) -> Any:
        for _ in range(ATTEMPTS - 1):
            self._wait([chunk.future])
            died = not chunk.future.cancelled() and isinstance(
                chunk.future.exception(), BrokenExecutor
            )
            if not died or not self.pool.recover(chunk.executor):
                break
            self._submit(chunk)
        self._wait([chunk.future])
        return self._blaming(chunk, chunk.future.result)

    def _blaming(self, chunk: Chunk, action: Any, *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Exception as error:
            cause: Exception = error
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                size = f"the {len(chunk.marks)} items from this one on" if chunk.marks else "a file"
                cause = DataError(
                    f"a worker died each time on {size}\nlook for a crash, or a lack of memory"
                )
            raise self.run.failure(self.steps[0], cause, *chunk.marks[:1]) from error

    def replay(self, chunk: Chunk, result: Result) -> Iterator[tuple[Mark, Any]]:
        """Let all happen that would have in one process, in the same order."""
        run, events, read_before = self.run, chunk.events, self.steps[0].made

        def own_mark(theirs: Any) -> Any:
            if not chunk.marks:  # the worker read a file
                return theirs and (theirs[0] + read_before, *theirs[1:])
            place = theirs if type(theirs) is int else theirs[0]
            while events and events[0][0] <= place:
                run.emit(events.popleft()[1])
            self.reached = chunk.counts[place] if chunk.counts else None
            return chunk.marks[place]

        for entry in result.entries:
            if type(entry) is tuple:
                yield own_mark(entry[0]), entry[1]
            elif type(entry) is list:
                for step, (taken, made, dropped, seconds) in zip(self.steps, entry, strict=True):
                    step.taken, step.made = step.taken + taken, step.made + made
                    step.dropped, step.seconds = step.dropped + dropped, step.seconds + seconds
            elif type(entry) is Failure:
                step, mark = (
                    self.steps[entry.stage],
                    None if entry.mark is None else own_mark(entry.mark),
                )
                if entry.is_final:
                    raise run.failure(step, entry.error, mark, entry.item)
                assert mark is not None
                run.fail(step, entry.error, mark, entry.item, entry.partly)
            else:
                if entry.mark is not None:
                    own_mark(entry.mark)
                run.say(entry.text)
        for _, event in events:
            run.emit(event)
        if chunk.error:
            raise chunk.error
