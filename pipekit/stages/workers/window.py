"""The window of chunks that are with the workers.

A chunk is submitted, waits in the window, and leaves it with its result. The window is bounded, so
an endless source runs in flat memory. The same code serves every executor.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import chain
from types import ModuleType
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

_CHUNKS_FOR_EACH_WORKER = 2
_RETRIES = 3
"""A chunk whose worker has died runs again so many times."""
_POLL_SECONDS = 0.1
_WIDE_WINDOW = 16
"""With more chunks under way than this, it waits for several at a time."""

_MOST_GROWTH = 4
"""A chunk may have so many times the items of the last one that came back."""
_MOST_BYTES = 4 * 2**20
_MOST_ITEMS = 8_192
_MOST_ITEMS_FOR_THREADS = 256
"""Threads are sent no bytes by which to tell how large the items are."""


class Window:
    """Keeps a few chunks with each worker.

    `chunks` cuts messages into chunks, `results` has the workers run those, and `messages` turns
    one result back into messages.
    """

    def __init__(self, run: Run, task: Task, pool: Pool, emit: Emit, *, ordered: bool) -> None:
        self.run = run
        self.task = task
        self.steps = task.steps
        self.pool = pool
        self.ordered = ordered
        self.chunk_size = 1
        """The number of items for the next chunk. It adapts to each result."""
        run.exits.callback(task.stop)

        stages = [step.stage for step in self.steps if step.stage.kind != "source"]
        self.conversions = BySpelling(stages, run.binder, make=len)  # only the workers compile them
        self.notice = partial(note_spelling, run, emit)
        if pool.is_remote:
            _check_can_be_remote(stages)
        self.modules: list[ModuleType] = []
        """The user's modules, whose functions and classes are pickled by value."""
        self.pickled_task = b""
        if not pool.shares_memory:
            self.modules = own_modules()
            self.pickled_task = self._pickle_task()

    def chunks(self, messages: Iterator[Message]) -> Iterator[Chunk]:
        """Cut messages into chunks, each of the size that suits at the time."""
        return chunks_of(messages, lambda: self.chunk_size, self.pool.chunk_seconds)

    def results(self, chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, Result]]:
        """Have the workers run some chunks, and yield each with its result."""
        pending: list[Chunk] = []
        for chunk in chunks:
            if chunk.is_barrier:
                while pending:
                    yield self._take_result(pending)
            self._submit(chunk)
            pending.append(chunk)
            if chunk.was_slow:  # the next item may be long in coming, and results would wait for it
                wait([chunk.future], self.pool.chunk_seconds)
            while pending and (len(pending) > self._capacity or pending[0].future.done()):
                yield self._take_result(pending)
        while pending:
            yield self._take_result(pending)

    @property
    def _capacity(self) -> int:
        return _CHUNKS_FOR_EACH_WORKER * self.pool.workers

    # Sending

    def choose_spellings(self, schema: Schema) -> None:
        """Choose here how the columns are spelled, so that all workers inherit that."""
        if schema.sample and self.conversions.converts:
            self.conversions.spellings(schema, self.notice)

    def _submit(self, chunk: Chunk) -> None:
        """Give a chunk to the executor, for the first time or again."""
        if self.conversions.converts:
            chunk.assumes_point = self.run.binder.unknown_spelling.assumes_point
        chunk.secret_fields = self.run.binder.secret_fields
        for batch in chunk.batches:
            self.choose_spellings(batch.layout.schema)
        if not self.pool.shares_memory and not chunk.pickled:
            self._pickle_work(chunk)
        if not chunk.has_work:
            return
        call: tuple[Any, ...]
        if self.pool.shares_memory:
            call = copy_context().run, self.task.run, chunk.work
        else:
            ticket = os.urandom(12)
            call = run_remotely, self.pickled_task, chunk.pickled, ticket
        with self.blaming(chunk):
            chunk.executor = self.pool.executor
            chunk.future = self.pool.submit(*call)

    def _pickle_task(self) -> bytes:
        """Pickle the task, with the user's modules by value.

        If that fails and the workers are on this machine, they import those modules instead.
        """
        try:
            return dumps(self.task, self.modules)
        except Exception as error:
            if self.modules and not self.pool.is_remote:
                self.modules = []
                return self._pickle_task()
            unsendable = (step for step in self.steps if not self._can_send(step.stage))
            step = next(unsendable, self.steps[0])
            name = title(step.stage, step.number)
            raise PipelineError(
                f"{name} cannot be sent to another process: {explain(error)}\n"
                'make that object within the function, or use executor="threads"'
            ) from None

    def _pickle_work(self, chunk: Chunk) -> None:
        """Pickle a chunk's work. If an item cannot be sent, the chunk ends there, with an error."""
        try:
            chunk.pickled = dumps(chunk.work, self.modules)
        except Exception as error:
            items = chain.from_iterable(batch.items for batch in chunk.batches)
            place = next(place for place, item in enumerate(items) if not self._can_send(item))
            rest = Chunk(chunk.cut_after(place))
            problem = DataError(f'it cannot be sent: {explain(error)}\nuse executor="threads"')
            chunk.error = self._error(problem, rest)
            chunk.pickled = dumps(chunk.work, self.modules)

    def _can_send(self, value: Any) -> bool:
        try:
            dumps(value, self.modules)
        except Exception:
            return False
        return True

    # Receiving

    def _take_result(self, pending: list[Chunk]) -> tuple[Chunk, Result]:
        """Take the next chunk out of the window, and wait for its result."""
        place = self._next_place(pending)
        chunk = pending.pop(place)
        if not chunk.has_work:
            return chunk, Result([])
        self._wait_with_retries(chunk)
        bytes_moved = 0
        with self.blaming(chunk):
            result = chunk.future.result()
            if not self.pool.shares_memory:
                bytes_moved = len(chunk.pickled) + len(result)
                result = loads(result)
        self._merge_into_run(result)

        if result.stopped_after is not None:
            pending[place:place] = self._resubmit_the_rest(chunk, result.stopped_after)
            self.chunk_size = 1
        elif chunk.count:
            self.chunk_size = self._size_after(chunk.count, result.seconds, bytes_moved)
        return chunk, result

    def _next_place(self, pending: list[Chunk]) -> int:
        """Choose the chunk to take: the oldest, or where order does not count, any that is done."""
        if not self.ordered:
            self._wait_for_any([chunk.future for chunk in pending])
            return next(place for place, chunk in enumerate(pending) if chunk.future.done())
        if len(pending) > _WIDE_WINDOW and not pending[0].future.done():
            # Waking up for each of many small results would keep their threads from running.
            later = pending[len(pending) // 4]
            wait([later.future], self.pool.chunk_seconds)
        return 0

    def _wait_for_any(self, futures: list[Future[Any]]) -> None:
        """Wait until one of some futures is done, unless the run is cancelled or the pool dies."""
        while not any(future.done() for future in futures):
            if wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done:
                return
            self.run.check_cancelled()
            with self.blaming():
                self.pool.check_alive()

    def _wait_with_retries(self, chunk: Chunk) -> None:
        """Wait until a chunk is done. If its worker dies, submit it again."""
        self._wait_for_any([chunk.future])
        for _ in range(_RETRIES):
            if not _has_died(chunk.future) or not self.pool.recover(chunk.executor):
                return
            self._submit(chunk)
            self._wait_for_any([chunk.future])

    def _merge_into_run(self, result: Result) -> None:
        """Add what a worker has noted beside its messages: missing fields, secrets and counters."""
        for ours, theirs in zip(self.run.missing_fields, result.missing_fields, strict=False):
            ours.merge(theirs.found, theirs.lacked)
        self.run.binder.hide_fields(result.secret_fields)
        if result.tallied:
            self.run.binder.tally.merge(result.tallied)

    def _resubmit_the_rest(self, chunk: Chunk, handled: int) -> list[Chunk]:
        """Cut off the items that a worker has given back, and share them among all workers."""
        size = math.ceil((chunk.count - handled) / self._capacity)
        rest = list(chunks_of(chunk.cut_after(handled), lambda: size))
        rest[-1].error = chunk.error
        chunk.error = None
        for smaller in rest:
            self._submit(smaller)
        return rest

    def _size_after(self, count: int, seconds: float, bytes_moved: int) -> int:
        """Return the size for the next chunk, given what one of `count` items has cost."""
        growth: float = _MOST_GROWTH
        if seconds:
            growth = min(growth, self.pool.chunk_seconds / seconds)
        if bytes_moved:
            growth = min(growth, _MOST_BYTES / bytes_moved)
        most = _MOST_ITEMS_FOR_THREADS if self.pool.shares_memory else _MOST_ITEMS
        return max(1, min(int(count * growth), most))

    # Unpacking

    def messages(self, chunk: Chunk, result: Result, records_before: int = 0) -> Iterator[Message]:
        """Yield a chunk's messages, with what came of each batch in the place of that batch.

        For a piece of a source, `records_before` is the number of records in the earlier pieces.
        """
        # Each message is let go as it is yielded, and so is freed while in the processor's cache.
        answers = deque(map(deque, result.answers))
        result.answers.clear()
        if chunk.source:
            locate = partial(_counted_from, records_before)
            yield from self._next_answer(answers, result.fatal, locate)
        for message in chunk.messages:
            if type(message) is Batch and message.items:
                yield from self._next_answer(answers, result.fatal, partial(_placed_in, message))
            else:
                yield message
        if chunk.error:
            raise chunk.error

    def _next_answer(
        self, answers: deque[deque[Message]], fatal: Failure | None, locate: Callable[[Any], Any]
    ) -> Iterator[Message]:
        """Yield what came of one batch. After the last answer, raise what stopped the worker."""
        answer = answers.popleft() if answers else deque()
        while answer:
            message = answer.popleft()
            if not is_repeat(self.run, message):
                yield locate(message)
        if fatal and not answers:
            failure = locate(fatal)
            step = max(failure.step, self.steps[0].id)  # work that did not load has no step
            raise self.run.error(failure._replace(step=step))

    # Errors

    @contextmanager
    def blaming(self, chunk: Chunk | None = None) -> Iterator[None]:
        """Turn any error into one of the run, which names the first step and the chunk."""
        try:
            yield
        except Exception as error:
            chunk = chunk or Chunk()
            raise self._error(_reworded(error, chunk), chunk)

    def _error(self, cause: Exception, chunk: Chunk) -> Exception:
        """Make the error that blames the first step, at the chunk's first item if it has any."""
        step = self.steps[0].id
        if not chunk.batches:
            return self.run.error(Failure(step, cause))
        batch = chunk.batches[0]
        return self.run.error(Failure(step, cause, batch.items[0], batch.origin, batch.indices[0]))


def _check_can_be_remote(stages: list[Stage]) -> None:
    for found in chain.from_iterable(map(contents, stages)):
        if isinstance(found, Stage) and found.traits.why_not_remote:
            reason = found.ask(found.traits.why_not_remote)
            if reason:
                raise PipelineError(f"{label(found)} cannot run on a remote cluster: {reason}")


def _has_died(future: Future[Any]) -> bool:
    """Tell whether a future is done because its worker has died."""
    return not future.cancelled() and isinstance(future.exception(), BrokenExecutor)


def _reworded(error: Exception, chunk: Chunk) -> Exception:
    """Put an executor's own error in the user's terms. Any other stays as it is."""
    is_from_dask = type(error).__name__ == "KilledWorker"  # by name, as Dask may not be installed
    if isinstance(error, BrokenExecutor) or is_from_dask:
        work = f"the {chunk.count} items from this one on" if chunk.count else "a file"
        return DataError(
            f"a worker died each time on {work}\nlook for a crash, or a lack of memory"
        )
    if isinstance(error, CancelledError):
        return DataError("the executor dropped the work\nsee if its scheduler still runs")
    return error


def _placed_in(given: Batch, message: Any) -> Any:
    """Give a worker's message the origin of the batch that it came of, and the indices in that."""
    if type(message) is Batch:
        index_at = as_column(given.indices).values.__getitem__
        indices = list(map(index_at, message.indices))
        return Batch(message.items, indices, given.origin, given.layout).pruned()
    if type(message) in (Failure, Note) and message.origin is not None:
        return message._replace(origin=given.origin, index=given.indices[message.index])
    return message


def _counted_from(records_before: int, message: Any) -> Any:
    """Number the records of a worker's message from the start of the source, not of the piece."""
    if type(message) not in (Batch, Failure, Note) or message.origin is None:
        return message
    origin = message.origin._replace(first=message.origin.first + records_before)
    return message._replace(origin=origin)
