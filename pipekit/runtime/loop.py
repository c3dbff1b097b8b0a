"""The loop at the end of a run. It writes the rejects, prints the notes, and commits."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from pipekit.core.errors import DataError, PipekitError, explain, shorten, to_stderr
from pipekit.core.trace import Raised
from pipekit.runtime.messages import Batch, Counts, End, Failure, Message, Note, Unreached
from pipekit.runtime.notes import note_of
from pipekit.runtime.run import Joined, Run
from pipekit.runtime.signals import signals_after_commit
from pipekit.runtime.tracer import tracer_for
from pipekit.transport.transaction import Checkpoint, call_if_defined

_LEAST_FOR_A_SHARE = 100
"""The share of rejects says little about fewer records."""


class _CommitOrder(IntEnum):
    """When a transaction commits. If a run dies between two, no record is lost."""

    ONLY_COPY_OF_REJECTS = 0
    DATA_THAT_MAY_FAIL = 1
    DATA = 2
    REJECTS = 3
    STATE = 4


class Loop:
    """The end of a run's messages. It alone writes the rejects, prints the notes, and commits.

    `consume` takes the output of the last operator. `handle` is also the `Emit` by which a message
    comes here straight.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.results: list[Any] = []
        """The items of a run with no sink."""
        self._reached: dict[str | None, Checkpoint] = {}
        """The latest checkpoint with each key, since the last commit."""
        self._ended_sources: set[int] = set()
        self._commits_often = False

    def consume(self, messages: Iterable[Message]) -> None:
        """Run to the end, with a commit at each checkpoint if all stages allow that."""
        run = self.run
        self._commits_often = not run.commits_once
        if run.rejects and run.rejects.is_replayed and not self._stores_records():
            run.rejects.leave_unchanged()
        for message in messages:
            self.handle(message)
        run.check_rejects()
        self._check_finished()
        self._commit()
        if run.rejects:
            for text in run.rejects.notices():
                self._show(note_of(run, text))
        for _, needs in run.needs:
            if needs.closing_lines:
                for line in needs.closing_lines():
                    to_stderr(line)
        if run.options.dry_run:
            for _, transaction in run.transactions:
                call_if_defined(transaction, "rollback")

    def handle(self, message: Message) -> None:
        """Carry out one message."""
        if type(message) is Batch:
            self.results += message.items
        elif type(message) is Counts:
            self.run.totals.add(message.changes)
        elif type(message) is Note:
            self._show(message)
        elif type(message) is Failure:
            self._reject(message)
        elif type(message) is End:
            self._ended_sources.add(message.step)
        elif isinstance(message, Checkpoint):
            self._reach(message)

    def _reach(self, checkpoint: Checkpoint) -> None:
        if type(checkpoint) is Unreached:
            self._check_finished()
        self._reached[checkpoint.key] = checkpoint
        if self._commits_often:
            if self.run.totals.read >= _LEAST_FOR_A_SHARE:
                self.run.check_rejects()
            self._commit()

    def _stores_records(self) -> bool:
        """Tell whether some sink stores the records in a form that can be read back."""
        for sink in self.run.storing_sinks():
            if not any(needs.is_for_people for needs in self.run.needs_of(sink.stage)):
                return True
        return False

    def _show(self, note: Note) -> None:
        listener = self.run.options.listener
        if not (listener and note.step and note.origin):
            to_stderr(note.text)
            return
        record = self.run.binder.hide(note.origin.describe(note.index))
        note.step.record = note.origin.first + note.index
        note.step.line = f"{record}: {note.text}"
        listener(note.step)

    def _check_finished(self) -> None:
        """Fail if a source that had to be read to its end was not."""
        if self.run.options.dry_run:
            return
        for step, needs in self.run.needs:
            if needs.must_finish and step.id not in self._ended_sources:
                raise self.run.error(Failure(step.id, DataError(needs.must_finish)))

    def _reject(self, failure: Failure) -> None:
        run = self.run
        step = run.steps[failure.step]
        error = run.error(failure)
        reason = run.reason(failure)
        self._trace_reject(failure, reason)
        run.totals.add_reject(step, error)
        if isinstance(run.options.max_rejects, int):
            run.check_rejects()
        if run.rejects:
            assumes_point = run.binder.unknown_spelling.assumes_point
            try:
                run.rejects.add(step, failure, error, reason, assumes_point=assumes_point)
            except OSError as cause:
                raise PipekitError(f"the rejects could not be written: {cause}") from cause

    def _trace_reject(self, failure: Failure, reason: str) -> None:
        origin = failure.origin
        assert origin
        tracer = tracer_for(self.run)
        if tracer and origin.traced and failure.index in origin.traced:
            first_line = reason.partition("\n")[0]
            result = f"rejected: {shorten(first_line, 200)}"
            stage = self.run.steps[failure.step].stage
            self._show(tracer.note(stage, origin, failure.index, result, Raised(failure.error)))

    def _commit(self) -> None:
        """Commit the data, and with or after it the state."""
        run = self.run
        run.check_missing_fields()
        if run.options.dry_run:
            return
        run.check_cancelled()
        if not (run.transactions or self._reached):
            return  # setting the signals' handlers would be a large part of a short run
        reached = self._reached
        self._reached = {}
        self._call_all("confirm_checkpoints", reached)
        for key, checkpoint in reached.items():
            if run.state and key is not None:
                run.state.put(key, checkpoint.value)
        self._call_all("prepare")
        with signals_after_commit():
            self._call_all("commit")
            run.totals.note_commit()
            for checkpoint in reached.values():
                if checkpoint.committed:
                    checkpoint.committed()

    def _call_all(self, method: str, *arguments: Any) -> None:
        """Call a method of each transaction that has it, in the order of their commits."""
        run = self.run
        run.check_cancelled()
        for step, transaction in sorted(run.transactions, key=self._commit_order):
            try:
                call_if_defined(transaction, method, *arguments)
            except Exception as error:
                if step is None:
                    raise PipekitError(run.binder.hide(explain(error))) from error
                raise run.error(Failure(step.id, error))

    def _commit_order(self, joined: Joined) -> _CommitOrder:
        rejects = self.run.rejects
        if rejects and joined.transaction is rejects:
            if rejects.is_only_copy:
                return _CommitOrder.ONLY_COPY_OF_REJECTS
            return _CommitOrder.REJECTS
        # A user's sink need not inherit from `Transaction`.
        if getattr(joined.transaction, "holds_state", False):
            return _CommitOrder.STATE
        if getattr(joined.transaction, "may_fail_to_commit", False):
            return _CommitOrder.DATA_THAT_MAY_FAIL
        return _CommitOrder.DATA
