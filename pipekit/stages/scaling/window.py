"""The one bounded window: chunks go out to any executor, and their results come back."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pipekit.engine.run import Step
from pipekit.model.errors import DataError, PipelineError, explain
from pipekit.model.marks import Mark, Pairs
from pipekit.stages.scaling.chunks import Chunk, Ledger, place_of
from pipekit.stages.scaling.pools import Pool
from pipekit.stages.scaling.sending import dumps, loads, own_modules
from pipekit.stages.scaling.worker import Result, Task, run_remotely

ATTEMPTS = 4
MOST_ITEMS = 8_192
MOST_BYTES = 4 * 2**20
MOST_UNWEIGHED = 256
"""Threads are sent no bytes by which to tell how large the items are."""


class Window:
    def __init__(self, steps: list[Step], task: Task, pool: Pool, *, ordered: bool) -> None:
        self.steps, self.task, self.pool, self.ordered = steps, task, pool, ordered
        self.run, self.ledger, self.size = steps[0].run, Ledger(steps), 1
        self.run.exits.callback(setattr, task, "is_stopped", True)
        if not pool.shares_memory:
            self.modules = own_modules()
            self.sent = self._pickled_task()

    def _pickled_task(self) -> bytes:
        """By value, or if that fails and the workers are on this machine, by name."""
        try:
            return dumps(replace(self.task, wait=None), self.modules)
        except Exception as error:
            if self.modules and not self.pool.is_remote:
                self.modules = []
                return self._pickled_task()
            guilty = next((s for s in self.steps if not self._can_send(s.stage)), self.steps[0])
            raise PipelineError(
                f"{guilty.title} cannot be sent to another process: {explain(error)}\n"
                'make that object within the function, or use executor="threads"'
            ) from None

    def _can_send(self, value: Any) -> bool:
        try:
            return bool(dumps(value, self.modules))
        except Exception:
            return False

    def chunks(self, pairs: Pairs) -> Iterator[Chunk]:
        pairs, has_more = iter(pairs), True
        while has_more:
            chunk, has_more = self.ledger.cut(pairs, self.size, self.pool.chunk_seconds)
            yield chunk

    def through(self, pairs: Pairs) -> Iterator[tuple[Mark, Any]]:
        for chunk, result in self._results(self.chunks(pairs)):
            yield from self.ledger.replay(chunk, result)
        self.ledger.reached = None

    def partials(self, chunks: Iterator[Chunk]) -> Iterator[Any]:
        with self._blaming(Chunk([])):
            for chunk, result in self._results(chunks):
                deque(self.ledger.replay(chunk, result), 0)
                yield result.partial

    def _results(self, chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, Result]]:
        flying: list[Chunk] = []
        for chunk in chunks:
            flying.append(self._submit(chunk))
            if chunk.was_slow:  # the next item may be long in coming, and results would wait for it
                wait([chunk.future], self.pool.chunk_seconds)
            while flying and (len(flying) > 2 * self.pool.workers or flying[0].future.done()):
                yield self._land(flying)
        while flying:
            yield self._land(flying)

    def _submit(self, chunk: Chunk) -> Chunk:
        if not self.pool.shares_memory and not chunk.sent:
            chunk.sent = self._pickled(chunk)
        if chunk.work:
            call: tuple[Any, ...] = self.task.run, chunk.work
            if chunk.sent:
                call = run_remotely, self.sent, chunk.sent, os.urandom(12)
            with self._blaming(chunk):
                chunk.executor = self.pool.executor
                chunk.future = self.pool.submit(*call)
        return chunk

    def _pickled(self, chunk: Chunk) -> bytes:
        try:
            return dumps(chunk.work, self.modules)
        except Exception as error:
            at = next(n for n, pair in enumerate(chunk.work) if not self._can_send(pair))
            (mark, item), chunk.work = chunk.work[at], chunk.work[:at]
            problem = DataError(f'it cannot be sent: {explain(error)}\nuse executor="threads"')
            chunk.error = self.run.failure(
                self.steps[0], problem, chunk.marks[place_of(mark)], item
            )
            return dumps(chunk.work, self.modules)

    def _land(self, flying: list[Chunk]) -> tuple[Chunk, Result]:
        """Take the next chunk out of the window. What its worker left undone takes its place."""
        place = 0
        if not self.ordered and (others := [c.future for c in flying if c.work and not c.error]):
            self._wait(others)
            place = next(n for n, c in enumerate(flying) if c.future.done() and not c.error)
        chunk = flying.pop(place)
        if not chunk.work:
            return chunk, Result([], 0)
        result, weight = self._result(chunk)
        if result.done is not None:
            rest = chunk.split_off(result.done, 2 * self.pool.workers)
            flying[place:place] = map(self._submit, rest)
            self.size = 1
        elif chunk.marks:
            fits = min(
                self.pool.chunk_seconds / (result.seconds or 1e-9), MOST_BYTES / (weight or 1), 4
            )
            self.size = max(
                1, min(int(len(chunk.work) * fits), MOST_ITEMS if weight else MOST_UNWEIGHED)
            )
        return chunk, result

    def _wait(self, futures: list[Future[Any]]) -> None:
        while not wait(futures, 0.1, FIRST_COMPLETED).done and not any(f.done() for f in futures):
            self.run.check_cancelled()
            with self._blaming(Chunk([])):
                self.pool.check_alive()

    def _result(self, chunk: Chunk) -> tuple[Result, int]:
        """The result, and the bytes that went there and back."""
        for attempt in range(1, ATTEMPTS + 1):
            self._wait([chunk.future])
            with self._blaming(chunk):
                has_died = isinstance(chunk.future.exception(), BrokenExecutor)
            if not has_died or attempt == ATTEMPTS or not self.pool.recover(chunk.executor):
                break
            self._submit(chunk)
        with self._blaming(chunk):
            result = chunk.future.result()
            return (loads(result), len(chunk.sent) + len(result)) if chunk.sent else (result, 0)

    @contextmanager
    def _blaming(self, chunk: Chunk) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = error
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                work = f"the {len(chunk.work)} items from this one on" if chunk.marks else "a file"
                cause = DataError(
                    f"a worker died each time on {work}\nlook for a crash, or a lack of memory"
                )
            elif isinstance(error, CancelledError):
                cause = DataError("the executor dropped the work\nsee if its scheduler still runs")
            first = [chunk.marks[place_of(chunk.work[0][0])]] if chunk.marks and chunk.work else []
            raise self.run.failure(self.steps[0], cause, *first)
