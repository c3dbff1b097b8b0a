"""What the stages of one run share: its options, its transactions, and the wording of failures."""

import errno
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeVar

from pipekit.core.errors import Cause, PipekitError, PipelineError, StageError, explain
from pipekit.core.failures import stage_error, title
from pipekit.core.labels import label
from pipekit.core.stage import Stage
from pipekit.core.trace import watched
from pipekit.runtime.messages import Failure, Step
from pipekit.runtime.needs import Needs
from pipekit.runtime.options import Options
from pipekit.runtime.preparation import prepared
from pipekit.runtime.rejects import RejectsFile
from pipekit.runtime.report import Totals
from pipekit.runtime.spellings import RunBinder, needs_sample
from pipekit.runtime.state import State
from pipekit.tables.missing_fields import MissingFields, held_back
from pipekit.transport.transaction import Transaction, call_if_defined

T = TypeVar("T")
_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EIO


class Cancelled(BaseException):
    """Ends a run from outside. Like KeyboardInterrupt, no stage takes it for a failure."""


class Joined(NamedTuple):
    """A transaction of a run, with the step whose failure its errors are, if any."""

    step: Step | None
    transaction: Transaction


class Run:
    """All that belongs to one run of some stages.

    The planner fills in `steps`, `needs` and `transactions`, and only the loop adds to `totals`.
    Use it in a `with`, which rolls back on the way out whatever was not committed.
    """

    def __init__(
        self,
        stages: tuple[Stage, ...],
        options: Options,
        state: State | None = None,
        *,
        is_prepared: bool = False,
    ) -> None:
        self.missing_fields: list[MissingFields] = []
        self.is_reusable = True
        """A plan of its stages can serve the next run too."""
        if not is_prepared:
            given = stages
            stages, self.missing_fields = prepared(stages, options.params, options.now)
            self.is_reusable = stages is given
        self.stages = stages
        self.options = options
        self.state = state
        self.binder = RunBinder(stages, [options.state] if options.state else ())
        if options.traces:
            self.binder.watch = partial(watched, self.binder)
        self.rejects: RejectsFile | None = None
        self.steps: list[Step] = []
        self.totals = Totals(self.steps, self.binder.tally)
        self.needs: list[tuple[Step, Needs]] = []
        self.transactions: list[Joined] = []
        self.exits = ExitStack()
        self.cancelled = False
        self.has_small_batches = False
        """A sink wants small batches, so no item should wait for a source that blocks."""
        self.paths: list[str] = []
        """How the sources say that they read, for `stats=`."""
        self.share_read: Callable[[], float] | None = None
        """Tells the progress bar how much of the input is read, from 0 to 1."""
        self._shared: dict[Hashable, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.cancelled = True  # for the threads that still read ahead
        with ExitStack() as last:
            last.push(lambda kind, raised, traceback: self.binder.scrub(raised or error))
            last.callback(self.binder.end)
            for _, transaction in self.transactions:
                last.callback(call_if_defined, transaction, "close")
                if error is not None:
                    last.callback(_undo, transaction)
            self.exits.close()

    def join(self, transaction: T, step: Step | None = None) -> T:
        """Have something committed or rolled back with the run."""
        self.transactions.append(Joined(step, transaction))  # type: ignore[arg-type]
        return transaction

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Give the one thing that all stages know by `key`, such as a connection."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    @cached_property
    def converts(self) -> bool:
        """Whether some stage reads text as numbers or dates, and so needs a sample."""
        return needs_sample(self.stages)

    def declare(self, step: Step, needs: Needs) -> None:
        """Note what a step needs. All needs are checked together, before anything is read."""
        self.needs.append((step, needs))

    def needs_of(self, stage: Stage) -> list[Needs]:
        """Return what a stage has declared so far."""
        return [needs for step, needs in self.needs if step.stage is stage]

    def storing_sinks(self) -> list[Step]:
        """Return the sinks that do more than print, or than route items to other sinks."""
        return [step for step in self.steps if self._stores(step.stage)]

    def _stores(self, stage: Stage) -> bool:
        if stage.kind != "sink" or stage.chains:
            return False
        return not any(needs.only_shows for needs in self.needs_of(stage))

    def limit_to_one_commit(self, step: Step, reason: str) -> None:
        """Declare that a step allows no commit before the end. The reason follows its label."""
        self.declare(step, Needs(one_commit=f"{label(step.stage)} {reason}"))

    @property
    def commits_once(self) -> bool:
        """Whether some step allows no commit before the end."""
        return any(needs.one_commit for _, needs in self.needs)

    def check_rejects(self) -> None:
        """Fail if the run has rejected more records than `max_rejects` allows."""
        totals = self.totals
        if totals.rejected and self._has_too_many_rejects():
            raise PipekitError(
                f"{totals.rejected:,} of {totals.read:,} records were rejected, which is too many\n"
                f"the last one: {totals.last_reject}\n"
                "fix the cause, or allow more with max_rejects= (--max-rejects)"
            ) from totals.last_reject

    def _has_too_many_rejects(self) -> bool:
        most = self.options.max_rejects
        if isinstance(most, int):
            return self.totals.rejected > most
        return most < 1 and self.totals.rejected > most * self.totals.most_items

    def lacks_a_field(self) -> bool:
        """Tell whether a `drop` or a `require` names a field that no record has had so far."""
        return any(one.error for one in self.missing_fields)

    def check_missing_fields(self) -> None:
        """Fail if a `drop` or a `require` names a field that no record has had."""
        for missing_fields in self.missing_fields:
            cause = missing_fields.error
            if not cause:
                continue
            name = label(missing_fields.stage)
            for step in self.steps:
                if label(step.stage) == name:
                    raise self.error(Failure(step.id, cause))
            raise StageError(self.binder.hide(f"{name} failed\n  {cause}"))

    def once_sure(self, items: Iterable[T]) -> Iterable[T]:
        """Hold items back until each `drop` has found its fields, so that a typo leaks none."""
        if not self.missing_fields:
            return items
        from pipekit.tables.spool import Spool  # it is slow to import, and few runs need it

        return held_back(items, self.lacks_a_field, self.check_missing_fields, Spool())

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the run has been ended from outside."""
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run is cancelled meanwhile."""
        end = time.monotonic() + seconds
        while not self.cancelled and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))
        self.check_cancelled()

    def reject_or_raise(self, failure: Failure) -> Failure:
        """Give a failure back as a reject, or raise its error if it must stop the run."""
        cause = failure.error
        is_full = isinstance(cause, OSError) and cause.errno in _DISK_FAULTS
        is_outage = is_full or isinstance(cause, ConnectionError | MemoryError | PipelineError)
        if is_outage or not self.options.rejects:
            raise self.error(failure)
        return failure

    def _secrets_in(self, failure: Failure) -> Mapping[str, str]:
        if failure.secrets is not None:
            return failure.secrets
        return self.binder.clean(failure.error, [failure.item])

    def reason(self, failure: Failure) -> str:
        """Say what went wrong, with no secret of the settings or of the item."""
        secrets = self._secrets_in(failure)
        notes = getattr(failure.error, "__notes__", ())
        lines = [explain(failure.error), *(note for note in notes if isinstance(note, Cause))]
        return self.binder.hide_all("\n".join(lines), secrets)

    def error(self, failure: Failure) -> StageError:
        """Word a failure for the user, with its place and with no secret."""
        step = self.steps[failure.step]
        binder = self.binder
        origin = failure.origin if failure.index >= 0 else None
        heading = f"{title(step.stage, step.number)} failed"
        hints = []
        if origin:
            heading += f" on {origin.describe(failure.index)}"
            could_have_rejects = self.options.counts and not self.options.rejects
            if could_have_rejects and step.stage.kind == "source":
                hints.append("rejects= sets such records aside")
        binder.scrub(failure.error)
        secrets = self._secrets_in(failure)
        error = stage_error(
            binder, step.stage, heading, failure.error, failure.item, secrets, hints
        )
        if origin:
            error.record = origin.first + failure.index
            error.position = binder.hide(origin.position(failure.index)) or None
        own_origin = failure.origin and failure.origin.only([failure.index], records=False)
        error.failure = failure._replace(origin=own_origin)
        return error


def _undo(transaction: Transaction) -> None:
    # The error that led here says more than a second one would, such as that of a dead connection.
    with suppress(Exception):
        call_if_defined(transaction, "rollback")
