"""What the stages of one run share, and what becomes of their failures."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from pipekit.engine.binding import Setup
from pipekit.engine.clock import Clock
from pipekit.engine.compiler import Watched
from pipekit.engine.options import Options
from pipekit.engine.outputs import Outputs
from pipekit.engine.rejects import RejectsFile, is_outage, too_many, what_is_held
from pipekit.engine.report import Report, StageReport
from pipekit.engine.state import State
from pipekit.engine.trace import Tracer, wants_colour
from pipekit.language.write import label
from pipekit.model.errors import (
    PipekitError,
    StageError,
    explain,
    shorten,
    to_stderr,
)
from pipekit.model.marks import Mark, place, position
from pipekit.model.parts import Checkpoint, Transaction, tell
from pipekit.model.stage import Stage

T = TypeVar("T")
Event = Callable[[], None]


class Step:
    """A stage in a run, with its counts. It is what a stage that `takes_run` is given.

    `intact` says that each item that reaches it is all that became of one source record.
    """

    __slots__ = ("__dict__", "dropped", "made", "taken")  # these are counted for each item

    def __init__(self, run: "Run", stage: Stage, *, intact: bool) -> None:
        self.run, self.stage, self.intact = run, stage, intact
        self.taken = self.made = self.dropped = self.rejected = 0
        self.seconds = 0.0
        self.commits_itself = False
        """A source sets it if a commit must come only at its own checkpoints."""
        self.gives_away = False
        """A source sets it if its records are dicts that it keeps no hold on."""

    @cached_property
    def label(self) -> str:
        return label(self.stage)

    @property
    def number(self) -> int:
        steps = self.run.steps
        return steps.index(self) + self.run.options.first_number if self in steps else 0

    @property
    def title(self) -> str:
        return f"stage {self.number}, {self.label}," if self.number else self.label

    def stand_aside(self) -> None:
        """Leave the numbering and the report to the stages within this one."""
        self.run.steps.remove(self)

    def report(self) -> StageReport:
        kind, taken, made = self.stage.kind, self.taken, self.made
        if kind in ("map", "filter", "sink"):
            made = taken - self.dropped - self.rejected
        elif kind == "source":
            taken, made = made, made - self.rejected
        return StageReport(self.label, kind, taken, made, self.dropped, self.rejected, self.seconds)


class Run(Setup):
    """A context that rolls back on the way out whatever was not committed."""

    def __init__(self, stages: tuple[Stage, ...], options: Options) -> None:
        super().__init__()
        self.stages, self.options = stages, options
        self.steps: list[Step] = []
        self.exits = ExitStack()
        self.transactions: list[tuple[Step | None, Transaction]] = []
        self.pending: dict[str | None, Checkpoint] = {}
        self.rejects: RejectsFile | None = None
        self.state: State | None = None
        self.single_commit: str | None = None
        """Why the run cannot commit before its end."""
        self.unsure: set[Step] = set()
        """Stages that may yet find all that has passed them wrong, so no commit can come yet."""
        self.outputs, self.clock = Outputs(), Clock(is_on=options.stats)
        self.share_read: Callable[[], float] = float
        """How much of its input the source has read, from 0 to 1, if it can tell."""
        self.items_given = self.rejected = self.guarded = 0
        self.one_by_one = False
        """Whether sources count each item, and look whether the run is cancelled, as they go."""
        self.stopped_early = self.cancelled = False
        self.tracer: Tracer | None = None
        if options.verbose or options.follow is not None:
            self.tracer = Tracer(self, self.say, options.follow, wants_colour())
        self._shared: dict[Hashable, Any] = {}
        self._local = threading.local()
        self._started = time.perf_counter()
        self._last_reject: StageError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.cancelled = True  # for the threads that still read ahead
        with ExitStack() as last:
            for _, transaction in self.transactions:
                last.callback(tell, transaction, "close")
                if error is not None:
                    last.callback(_undo, transaction)
            self.exits.close()
        self.scrub(error)

    def join(self, transaction: T, step: Step | None = None) -> T:
        """Have something committed or rolled back with the run."""
        self.transactions.append((step, transaction))  # type: ignore[arg-type]
        return transaction

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The one thing that all stages of this run know by `key`, such as a connection."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    def emit(self, event: Event) -> None:
        """Let something happen now or, within a stage that reads ahead, in its turn."""
        held = getattr(self._local, "held", None)
        if held is None:
            event()
        else:
            held(event)

    @contextmanager
    def holding(self, keep: Callable[[Event], None]) -> Iterator[None]:
        """Hand this thread's events to `keep`, to emit them later."""
        outer, self._local.held = getattr(self._local, "held", None), keep
        try:
            yield
        finally:
            self._local.held = outer

    def say(self, text: str) -> None:
        self.emit(partial(to_stderr, text))

    def notice(self, text: str) -> None:
        self.say(f"note: {shorten(self.hide(text), 500)}")

    def failure(
        self, step: Step | None, cause: Exception, mark: Mark | None = None, item: Any = None
    ) -> Exception:
        """The error to raise for a stage's exception. The run's own errors pass unchanged."""
        if getattr(cause, "run", None) == id(self):
            return cause
        self.scrub(cause)
        title = step.title if step else "the input"
        where = f" on {place(mark)}" if mark else ""
        lines = [*explain(cause).split("\n")[:20], *getattr(cause, "__notes__", ())]
        detail = "".join(f"\n  {shorten(self.hide(line), 1_000)}" for line in lines)
        error = StageError(shorten(self.hide(f"{title} failed{where}"), 1_000) + detail)
        error.stage, error.item = step.label if step else "input", item
        if mark:
            error.record, error.position = mark[0], self.hide(position(mark)) or None
        error.cause = error.__cause__ = cause
        return self.own(error)

    def own(self, error: Exception) -> Exception:
        """Mark an error as final, so that no stage that it passes through is blamed for it."""
        error.run = id(self)  # type: ignore[attr-defined]
        return error

    def fail(
        self, step: Step, cause: Exception, mark: Mark, item: Any, partly: bool = False
    ) -> None:
        """A stage could not handle an item: reject the item, or stop the run."""
        error = self.failure(step, cause, mark, item)
        if not isinstance(error, StageError) or not self.options.rejects or is_outage(cause):
            raise error
        step.rejected += 1
        if self.tracer and type(mark) is Watched:
            reason = shorten(self.hide(explain(cause)).partition("\n")[0], 200)
            self.tracer.say(step.stage, mark, f"rejected: {reason}")
        self.emit(partial(self._reject, step, error, mark, partly))

    def _reject(self, step: Step, error: StageError, mark: Mark, partly: bool) -> None:
        self.rejected, self._last_reject = self.rejected + 1, error
        if isinstance(self.options.max_rejects, int):
            self._check_rejects(self.options.max_rejects)
        if self.rejects is None:
            return
        holds = what_is_held(step.stage, intact=step.intact, partly=partly)
        item = mark[2] if holds == "record" else error.item
        try:
            self.rejects.add(
                item, holds, error, step.number, self.hide(explain(error.cause or error))
            )
        except OSError as cause:
            raise self.own(PipekitError(f"the rejects could not be written: {cause}")) from cause

    def _check_rejects(self, most: float) -> None:
        if self.rejected > most:
            raise self.own(too_many(self.rejected, self.read, self._last_reject))

    def check_reject_share(self) -> None:
        share = self.options.max_rejects
        if isinstance(share, float) and share < 1:
            # Where records are split, it is their pieces that are rejected.
            pieces = [step.made for step in self.steps if step.stage.kind == "expand"]
            self._check_rejects(share * max([self.read, *pieces]))

    @property
    def read(self) -> int:
        return self.items_given + sum(s.made for s in self.steps if s.stage.kind == "source")

    def reach(self, checkpoint: Checkpoint) -> None:
        self.emit(partial(self.pending.__setitem__, checkpoint.key, checkpoint))

    def check_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run is cancelled meanwhile."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check_cancelled()
            time.sleep(min(left, 0.1))

    def report(self, items: list[Any]) -> Report[Any]:
        stages = [step.report() for step in self.steps]
        written = len(items) + sum(stage.items_out for stage in stages if stage.kind == "sink")
        seconds = time.perf_counter() - self._started
        return Report(self.read, written, self.rejected, stages, items, self.guarded, seconds)


class Cancelled(BaseException):
    """Ends a run from outside. Like KeyboardInterrupt, no stage takes it for a failure."""


def _undo(transaction: Transaction) -> None:
    # The error that led here says more than a second one would, such as that of a dead connection.
    with suppress(Exception):
        tell(transaction, "rollback")
