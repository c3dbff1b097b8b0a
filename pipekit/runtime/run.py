"""What the stages of one run share: its options, its transactions, and the wording of failures."""

import errno
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from pipekit.core.errors import PipekitError, PipelineError, StageError, explain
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
from pipekit.tables.absences import Absences, held_back
from pipekit.transport.transaction import Transaction, call_if_defined

T = TypeVar("T")
_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EIO


class Cancelled(BaseException):
    """Ends a run from outside. Like KeyboardInterrupt, no stage takes it for a failure."""


class Run:
    """A context that rolls back on the way out whatever was not committed.

    The planner fills in `steps`, `needs` and `transactions`, and only the loop adds to `totals`.
    """

    def __init__(
        self,
        stages: tuple[Stage, ...],
        options: Options,
        state: State | None = None,
        *,
        is_prepared: bool = False,
    ) -> None:
        self.absences: list[Absences] = []
        self.is_reusable = True
        """A plan of its stages can serve the next run too."""
        if not is_prepared:
            given = stages
            stages, self.absences = prepared(stages, options.params, options.now)
            self.is_reusable = stages is given
        self.stages, self.options, self.state = stages, options, state
        self.binder = RunBinder(stages, [options.state] if options.state else ())
        self.binder.watch = partial(watched, self.binder) if options.traces else None
        self.rejects: RejectsFile | None = None
        self.steps: list[Step] = []
        self.totals = Totals(self.steps)
        self.needs: list[tuple[Step, Needs]] = []
        self.transactions: list[tuple[Step | None, Transaction]] = []
        self.paths: list[str] = []
        self._shared: dict[Hashable, Any] = {}
        self.exits = ExitStack()
        self.cancelled = self.has_small_batches = False
        self.share_read: Callable[[], float] = float

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.cancelled = True  # for the threads that still read ahead
        with ExitStack() as last:
            last.push(lambda kind, raised, traceback: self.binder.scrub(raised or error))
            for _, transaction in self.transactions:
                last.callback(call_if_defined, transaction, "close")
                if error is not None:
                    last.callback(_undo, transaction)
            self.exits.close()

    def join(self, transaction: T, step: Step | None = None) -> T:
        """Have something committed or rolled back with the run."""
        self.transactions.append((step, transaction))  # type: ignore[arg-type]
        return transaction

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Give the one thing that all stages know by `key`, such as a connection."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    @cached_property
    def converts(self) -> bool:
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
        return any(needs.one_commit for _, needs in self.needs)

    def check_rejects(self) -> None:
        """Fail if the run has rejected more records than `max_rejects` allows."""
        most, totals = self.options.max_rejects, self.totals
        if not totals.rejected or (isinstance(most, float) and most >= 1):
            return
        if totals.rejected > (most if isinstance(most, int) else most * totals.most_items):
            raise PipekitError(
                f"{totals.rejected:,} of {totals.read:,} records were rejected, which is too many\n"
                f"the last one: {totals.last_reject}\n"
                "fix the cause, or allow more with max_rejects= (--max-rejects)"
            ) from totals.last_reject

    def lacks_a_field(self) -> bool:
        return any(one.error for one in self.absences)

    def check_absences(self) -> None:
        """Fail if a `drop` or a `require` names a field that no record has had."""
        for one in self.absences:
            if cause := one.error:
                steps = (step for step in self.steps if label(step.stage) == label(one.stage))
                if step := next(steps, None):
                    raise self.error(Failure(step.id, cause))
                raise StageError(self.binder.hide(f"{label(one.stage)} failed\n  {cause}"))

    def once_sure(self, items: Iterable[T]) -> Iterable[T]:
        """Hold items back until each `drop` has found its fields, so that a typo leaks none."""
        if not self.absences:
            return items
        from pipekit.tables.spool import Spool  # it is slow to import, and few runs need it

        return held_back(items, self.lacks_a_field, self.check_absences, Spool())

    def check_cancelled(self) -> None:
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
        return self.binder.hide_all(explain(failure.error), secrets)

    def error(self, failure: Failure) -> StageError:
        """Word a failure for the user, with its place and with no secret."""
        step, binder = self.steps[failure.step], self.binder
        origin = failure.origin if failure.index >= 0 else None
        heading, hints = f"{title(step.stage, step.number)} failed", []
        if origin:
            heading += f" on {origin.describe(failure.index)}"
        if (
            origin
            and step.stage.kind == "source"
            and self.options.counts
            and not self.options.rejects
        ):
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
