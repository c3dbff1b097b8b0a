"""The one bounded window: chunks go out to any executor, and their results come back."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import chain
from typing import Any

from pipekit.core.errors import DataError, PipelineError, explain
from pipekit.core.failures import title
from pipekit.core.labels import label
from pipekit.core.stage import Stage, contents
from pipekit.runtime.messages import Batch, Emit, Failure, Message, Note
from pipekit.runtime.notes import is_repeat, note_spelling
from pipekit.runtime.run import Run
from pipekit.runtime.spellings import BySpelling
from pipekit.stages.workers.chunks import Chunk, chunks_of
from pipekit.stages.workers.pickles import dumps, loads, own_modules
from pipekit.stages.workers.pools import Pool
from pipekit.stages.workers.worker import Result, Task, run_remotely
from pipekit.tables.columns import as_column
from pipekit.tables.schema import Schema

ATTEMPTS = 4
MOST_ITEMS = 8_192
MOST_BYTES = 4 * 2**20
MOST_UNWEIGHED = 256
"""Threads are sent no bytes by which to tell how large the items are."""


def _check_can_be_remote(stages: list[Stage]) -> None:
    for found in chain.from_iterable(map(contents, stages)):
        why_not = isinstance(found, Stage) and found.traits.why_not_remote
        if why_not and (reason := found.ask(why_not)):
            raise PipelineError(f"{label(found)} cannot run on a remote cluster: {reason}")


class Window:
    """Keeps a few chunks with each worker. `results` sends them, and `messages` unpacks one."""

    def __init__(self, run: Run, task: Task, pool: Pool, emit: Emit, *, ordered: bool) -> None:
        self.run, self.task, self.pool, self.ordered = run, task, pool, ordered
        self.steps, self.size = task.steps, 1
        stages = [step.stage for step in self.steps if step.stage.kind != "source"]
        self.conversions = BySpelling(stages, run.binder, len)
        self.notice = partial(note_spelling, run, emit)
        run.exits.callback(setattr, task, "is_stopped", True)
        if pool.is_remote:
            _check_can_be_remote(stages)
        if not pool.shares_memory:
            self.modules = own_modules()
            self.sent = self._pickled_task()

    def _pickled_task(self) -> bytes:
        """By value, or if that fails and the workers are on this machine, by name."""
        try:
            return dumps(self.task, self.modules)
        except Exception as error:
            if self.modules and not self.pool.is_remote:
                self.modules = []
                return self._pickled_task()
            guilty = next((s for s in self.steps if not self._can_send(s.stage)), self.steps[0])
            name = title(guilty.stage, guilty.number)
            raise PipelineError(
                f"{name} cannot be sent to another process: {explain(error)}\n"
                'make that object within the function, or use executor="threads"'
            ) from None

    def _can_send(self, value: Any) -> bool:
        try:
            return bool(dumps(value, self.modules))
        except Exception:
            return False

    def chunks(self, messages: Iterator[Message]) -> Iterator[Chunk]:
        return chunks_of(messages, lambda: self.size, self.pool.chunk_seconds)

    def results(self, chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, Result]]:
        pending: list[Chunk] = []
        for chunk in chunks:
            if chunk.is_barrier:
                while pending:
                    yield self._next_result(pending)
            pending.append(self._submit(chunk))
            if chunk.was_slow:  # the next item may be long in coming, and results would wait for it
                wait([chunk.future], self.pool.chunk_seconds)
            while pending and (len(pending) > 2 * self.pool.workers or pending[0].future.done()):
                yield self._next_result(pending)
        while pending:
            yield self._next_result(pending)

    def choose_spellings(self, schema: Schema) -> None:
        """Choose here how the columns are spelled, so that all workers inherit that."""
        if schema.sample and self.conversions.converts:
            self.conversions.spellings(schema, self.notice)

    def _submit(self, chunk: Chunk) -> Chunk:
        chunk.assumes_point = (
            not self.conversions.converts or self.run.binder.unknown_spelling.assumes_point
        )
        for batch in chunk.batches:
            self.choose_spellings(batch.layout.schema)
        if not self.pool.shares_memory and not chunk.sent:
            chunk.sent = self._pickled(chunk)
        if not (chunk.count or chunk.source):
            return chunk
        if chunk.sent:
            call: tuple[Any, ...] = run_remotely, self.sent, chunk.sent, os.urandom(12)
        else:
            call = copy_context().run, self.task.run, chunk.work
        with self.blaming(chunk):
            chunk.executor = self.pool.executor
            chunk.future = self.pool.submit(*call)
        return chunk

    def _pickled(self, chunk: Chunk) -> bytes:
        try:
            return dumps(chunk.work, self.modules)
        except Exception as error:
            items = (item for batch in chunk.batches for item in batch.items)
            rest = Chunk(
                chunk.split(next(n for n, one in enumerate(items) if not self._can_send(one)))
            )
            problem = DataError(f'it cannot be sent: {explain(error)}\nuse executor="threads"')
            chunk.error = self._error(problem, rest)
            return dumps(chunk.work, self.modules)

    def _next_result(self, pending: list[Chunk]) -> tuple[Chunk, Result]:
        """Take the next chunk out of the window. What its worker left undone takes its place."""
        place = 0
        if not self.ordered:
            self._wait([chunk.future for chunk in pending])
            place = next(n for n, chunk in enumerate(pending) if chunk.future.done())
        elif len(pending) > 16 and not pending[0].future.done():
            # Waking up for each of many small results would keep their threads from running.
            wait([pending[len(pending) // 4].future], self.pool.chunk_seconds)
        chunk = pending.pop(place)
        if not (chunk.count or chunk.source):
            return chunk, Result([])
        result, weight = self._result(chunk)
        for ours, theirs in zip(self.run.missing_fields, result.missing_fields, strict=False):
            ours.merge(*theirs)
        if result.tallied:
            self.run.binder.tally.merge(result.tallied)
        if result.done is not None:
            size = -(-(chunk.count - result.done) // (2 * self.pool.workers))
            rest = list(chunks_of(chunk.split(result.done), lambda: size))
            rest[-1].error, chunk.error = chunk.error, None
            pending[place:place] = map(self._submit, rest)
            self.size = 1
        elif chunk.count:
            fits = min(
                self.pool.chunk_seconds / (result.seconds or 1e-9), MOST_BYTES / (weight or 1), 4
            )
            self.size = max(
                1, min(int(chunk.count * fits), MOST_ITEMS if weight else MOST_UNWEIGHED)
            )
        return chunk, result

    def _wait(self, futures: list[Future[Any]]) -> None:
        while (
            not any(one.done() for one in futures) and not wait(futures, 0.1, FIRST_COMPLETED).done
        ):
            self.run.check_cancelled()
            with self.blaming(Chunk()):
                self.pool.check_alive()

    def _result(self, chunk: Chunk) -> tuple[Result, int]:
        """The result, and the bytes that went there and back."""
        for attempt in range(1, ATTEMPTS + 1):
            self._wait([chunk.future])
            error = None if chunk.future.cancelled() else chunk.future.exception()
            has_died = isinstance(error, BrokenExecutor)
            if not has_died or attempt == ATTEMPTS or not self.pool.recover(chunk.executor):
                break
            self._submit(chunk)
        with self.blaming(chunk):
            result = chunk.future.result()
            return (loads(result), len(chunk.sent) + len(result)) if chunk.sent else (result, 0)

    @contextmanager
    def blaming(self, chunk: Chunk) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = error
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                work = f"the {chunk.count} items from this one on" if chunk.count else "a file"
                cause = DataError(
                    f"a worker died each time on {work}\nlook for a crash, or a lack of memory"
                )
            elif isinstance(error, CancelledError):
                cause = DataError("the executor dropped the work\nsee if its scheduler still runs")
            raise self._error(cause, chunk)

    def _error(self, cause: Exception, chunk: Chunk) -> Exception:
        """Blame the first step, at the chunk's first item."""
        for items, indices, origin, _ in chunk.batches:
            return self.run.error(Failure(self.steps[0].id, cause, items[0], origin, indices[0]))
        return self.run.error(Failure(self.steps[0].id, cause))

    def messages(self, chunk: Chunk, result: Result, first: int = 0) -> Iterator[Message]:
        """Yield a chunk's messages, with what came of each batch in its place.

        `first` is the number of records in the files before that of a source.
        """
        answers = deque(map(deque, result.answers))
        result.answers.clear()  # so that each batch is freed while it is in the processor's cache
        for given in [Batch([None])] if chunk.source else chunk.messages:
            if type(given) is not Batch or not given.items:
                yield given
                continue
            answer = answers.popleft() if answers else deque()
            while answer:
                message = answer.popleft()
                if not is_repeat(self.run, message):
                    yield _located(message, given, first if chunk.source else None)
            if result.fatal and not answers:
                fatal = _located(result.fatal, given, first if chunk.source else None)
                raise self.run.error(fatal._replace(step=max(fatal.step, self.steps[0].id)))
        if chunk.error:
            raise chunk.error


def _located(message: Any, given: Batch, first: int | None) -> Any:
    """Turn a worker's places into those of the run."""
    if type(message) is Batch and first is None:
        indices = list(map(as_column(given.indices).values.__getitem__, message.indices))
        return Batch(message.items, indices, given.origin, given.layout).pruned()
    if type(message) not in (Batch, Failure, Note) or message.origin is None:
        return message
    if first is None:
        return message._replace(origin=given.origin, index=given.indices[message.index])
    return message._replace(origin=message.origin._replace(first=message.origin.first + first))
