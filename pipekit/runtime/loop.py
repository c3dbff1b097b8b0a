"""The loop at the end of a run. It writes the rejects, prints the notes, and commits."""

from collections.abc import Iterable
from typing import Any

from pipekit.core.errors import DataError, PipekitError, explain, shorten, to_stderr
from pipekit.core.trace import Raised
from pipekit.runtime.messages import Batch, Counts, End, Failure, Message, Note, Unreached
from pipekit.runtime.run import Run
from pipekit.runtime.signals import signals_after_commit
from pipekit.runtime.tracer import tracer_for
from pipekit.transport.transaction import Checkpoint, Transaction, call_if_defined


class Loop:
    """Carries out each message of a run. `results` has the items of a run with no sink."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.results: list[Any] = []
        self.pending: dict[str | None, Checkpoint] = {}
        self.ended: set[int] = set()
        self.commits_often = False

    def consume(self, messages: Iterable[Message]) -> None:
        """Run to the end, with a commit at each checkpoint if all stages allow that."""
        run, self.commits_often = self.run, not self.run.commits_once
        if run.rejects and run.rejects.is_replayed and not self._stores_records():
            run.rejects.leave_unchanged()
        for message in messages:
            self.handle(message)
        run.check_rejects()
        self._check_finished()
        self._commit()
        for text in run.rejects.notices() if run.rejects else ():
            to_stderr(f"note: {shorten(run.binder.hide(text), 500)}")
        for _, transaction in run.transactions if run.options.dry_run else ():
            call_if_defined(transaction, "rollback")

    def handle(self, message: Message) -> None:
        if type(message) is Batch:
            self.results += message.items
        elif type(message) is Counts:
            self.run.totals.add(message.changes)
        elif type(message) is Note:
            self._show(message)
        elif type(message) is Failure:
            self._reject(message)
        elif type(message) is End:
            self.ended.add(message.step)
        elif isinstance(message, Checkpoint):
            if type(message) is Unreached:
                self._check_finished()
            self.pending[message.key] = message
            if self.commits_often:
                if self.run.totals.read >= 100:  # a share says little about the first few records
                    self.run.check_rejects()
                self._commit()

    def _stores_records(self) -> bool:
        """Tell whether some sink stores the records in a form that can be read back."""
        for sink in self.run.storing_sinks():
            if not any(needs.is_for_people for needs in self.run.needs_of(sink.stage)):
                return True
        return False

    def _show(self, note: Note) -> None:
        text, step, origin, index, _ = note
        if not (step and origin and self.run.options.listener):
            return to_stderr(text)
        step.record = origin.first + index
        step.line = f"{self.run.binder.hide(origin.describe(index))}: {text}"
        self.run.options.listener(step)

    def _check_finished(self) -> None:
        for step, needs in () if self.run.options.dry_run else self.run.needs:
            if needs.must_finish and step.id not in self.ended:
                raise self.run.error(Failure(step.id, DataError(needs.must_finish)))

    def _reject(self, failure: Failure) -> None:
        run, step, origin = self.run, self.run.steps[failure.step], failure.origin
        error = run.error(failure)
        reason = run.reason(failure)
        assert origin
        if (tracer := tracer_for(run)) and origin.traced and failure.index in origin.traced:
            result = f"rejected: {shorten(reason.partition(chr(10))[0], 200)}"
            self.handle(
                tracer.note(step.stage, origin, failure.index, result, Raised(failure.error))
            )
        run.totals.add_reject(step, error)
        if isinstance(run.options.max_rejects, int):
            run.check_rejects()
        if run.rejects:
            try:
                run.rejects.add(
                    step,
                    failure,
                    error,
                    reason,
                    assumes_point=run.binder.unknown_spelling.assumes_point,
                )
            except OSError as cause:
                raise PipekitError(f"the rejects could not be written: {cause}") from cause

    def _commit(self) -> None:
        """Commit the data, and with or after it the state."""
        run = self.run
        run.check_absences()
        if run.options.dry_run:
            return
        reached, self.pending = self.pending, {}
        self._call_all("confirm_checkpoints", reached)
        for key, checkpoint in reached.items():
            if run.state and key is not None:
                run.state.put(key, checkpoint.value)
        self._call_all("prepare")
        if not (run.transactions or reached):
            return  # setting the signals' handlers would be a large part of a short run
        with signals_after_commit():
            self._call_all("commit")
            for checkpoint in reached.values():
                if checkpoint.committed:
                    checkpoint.committed()

    def _call_all(self, method: str, *arguments: Any) -> None:
        run = self.run
        run.check_cancelled()
        for step, transaction in sorted(
            run.transactions, key=lambda entry: self._commit_order(entry[1])
        ):
            try:
                call_if_defined(transaction, method, *arguments)
            except Exception as error:
                if step is None:
                    raise PipekitError(run.binder.hide(explain(error))) from error
                raise run.error(Failure(step.id, error))

    def _commit_order(self, transaction: Transaction) -> int:
        """Order the commits: rejects that are an only copy, data, other rejects, and the state."""
        if self.run.rejects and transaction is self.run.rejects:
            return 0 if self.run.rejects.keeps_all else 3
        if getattr(transaction, "holds_state", False):
            return 4
        return 1 if getattr(transaction, "may_fail_to_commit", False) else 2
