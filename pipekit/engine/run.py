"""One run of a pipeline: its steps, its failures and its commits."""

import errno
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from pipekit.engine.atomic import is_device
from pipekit.engine.binding import Setup
from pipekit.engine.compiler import Watched
from pipekit.engine.options import Options
from pipekit.engine.rejects import RejectsFile
from pipekit.engine.report import Report, StageReport
from pipekit.engine.state import State, open_state
from pipekit.engine.trace import Tracer, place, position, to_stderr, wants_colour
from pipekit.language.secrets import secrets_in
from pipekit.language.write import label
from pipekit.model.errors import (
    PipekitError,
    PipelineError,
    StageError,
    explain,
    shorten,
)
from pipekit.model.parts import Checkpoint, Mark, Pairs, Transaction
from pipekit.model.stage import Stage

T = TypeVar("T")
Event = Callable[[], None]

DEFAULT_MAX_REJECTS = 0.5


class Step:
    """A stage in a run, with its counts. It is what a stage that `takes_run` is given.

    `intact` says that each item that reaches it is all that became of one source record.
    """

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
        self.adds_only: str | None = None
        """Why no sink may be one that replaces what it holds."""
        self.keeps_outputs: str | None = None
        """Why no sink may replace an output that exists."""
        self.writers: dict[str, str] = {}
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
                last.callback(getattr(transaction, "close", _nothing))
                if error is not None:
                    last.callback(_undo, transaction)
            self.exits.close()
        self.scrub(error)

    def open_stores(self) -> None:
        options = self.options
        if options.state:
            self.secrets |= dict.fromkeys(secrets_in(options.state), "***")
            if "://" not in options.state:
                self.claim(options.state, "state=")
            self.state = self.join(open_state(options.state, self))
        if options.rejects and not options.dry_run:
            self.claim(options.rejects, "rejects=")
            self.rejects = self.join(RejectsFile(options.rejects, append=bool(options.state)))

    def join(self, transaction: T, step: Step | None = None) -> T:
        """Have something committed or rolled back with the run."""
        self.transactions.append((step, transaction))  # type: ignore[arg-type]
        return transaction

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The one thing that all stages of this run know by `key`, such as a connection."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    def claim(self, path: str, user: str) -> None:
        """Refuse a second writer to a file, which would wipe out what the first one wrote."""
        real = os.path.realpath(path)
        if real in self.writers and not is_device(path):
            both = f"{self.writers[real]} and {user} both write to {path}"
            raise PipelineError(self.hide(f"{both}\ngive each its own file"))
        self.writers[real] = user

    def check_replacing(self, step: Step, *, exists: bool) -> None:
        """A sink calls this before it replaces what it holds."""
        if reason := self.adds_only or (exists and self.keeps_outputs):
            raise PipelineError(f"{step.label} would replace what it holds, but {reason}")

    def emit(self, event: Event) -> None:
        """Let something happen now or, within a stage that reads ahead, in its turn."""
        held = getattr(self._local, "held", None)
        event() if held is None else held(event)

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
            error.record, error.position = (
                mark[0],
                position(mark) and self.hide(position(mark) or ""),
            )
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
        if not isinstance(error, StageError) or not self.options.rejects or _is_outage(cause):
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
        holds = "record" if step.intact else "stage input"
        holds = "unread text" if step.stage.kind == "source" else "partly used" if partly else holds
        if self.rejects is None:
            return
        try:
            self.rejects.add(
                mark[2] if holds == "record" else error.item,
                stage=error.stage,
                stage_number=step.number,
                record=error.record,
                position=error.position,
                error=self.hide(explain(error.cause or error)),
                holds=holds,
            )
        except OSError as cause:
            raise self.own(PipekitError(f"the rejects could not be written: {cause}")) from cause

    def _check_rejects(self, most: float) -> None:
        if self.rejected > most:
            error = PipekitError(
                f"{self.rejected:,} of {self.read:,} records were rejected, which is too many\n"
                f"the last one: {self._last_reject}\n"
                "mend the cause, or allow more with max_rejects= (--max-rejects)"
            )
            raise self.own(error) from self._last_reject

    def check_reject_share(self) -> None:
        share = (
            DEFAULT_MAX_REJECTS if self.options.max_rejects is None else self.options.max_rejects
        )
        if isinstance(share, float) and share < 1:
            # Where records are split, it is their pieces that are rejected.
            pieces = [step.made for step in self.steps if step.stage.kind == "expand"]
            self._check_rejects(share * max([self.read, *pieces]))

    @property
    def read(self) -> int:
        return self.items_given + sum(s.made for s in self.steps if s.stage.kind == "source")

    def reach(self, checkpoint: Checkpoint) -> None:
        self.emit(partial(self.pending.__setitem__, checkpoint.key, checkpoint))

    def commit(self, *, is_last: bool) -> None:
        """Commit the data, and with or after it the state."""
        if is_last or self.read >= 100:  # a share says little about the first few records
            self.check_reject_share()
        if self.options.dry_run:
            return
        if self.stopped_early:
            self.pending.clear()
        for key, checkpoint in self.pending.items():
            if self.state and key is not None:
                self.state.put(key, checkpoint.value)
        for action in ("prepare", "commit"):
            self.check_cancelled()
            for step, transaction in sorted(self.transactions, key=self._turn):
                try:
                    getattr(transaction, action, _nothing)()
                except Exception as error:
                    if step is None:
                        raise self.own(PipekitError(self.hide(explain(error)))) from error
                    raise self.failure(step, error)  # noqa: B904 - `failure` sets the cause
        reached, self.pending = self.pending, {}
        for checkpoint in reached.values():
            (checkpoint.committed or _nothing)()

    def _turn(self, entry: tuple[Step | None, Transaction]) -> int:
        """State must not pass rejects or data. A replay's old rejects must outlast its data."""
        if entry[1] is self.rejects:
            return 0 if self.state else 3
        if getattr(entry[1], "holds_state", False):
            return 4
        return 1 if getattr(entry[1], "may_fail_to_commit", False) else 2

    def check_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run is cancelled meanwhile."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check_cancelled()
            time.sleep(min(left, 0.1))

    def clock(self, step: Step | None) -> Step | None:
        """Charge the time since the last call to the step then named, and name the next."""
        now = time.perf_counter()
        before, since = getattr(self._local, "timing", (None, now))
        if before:
            before.seconds += now - since
        self._local.timing = step, now
        return before

    def timed(self, step: Step | None, pairs: Pairs) -> Pairs:
        """Charge the time that it takes to get each item to a step."""

        def measure(items: Iterator[Any]) -> Iterator[Any]:
            while True:
                before = self.clock(step)
                pair = next(items, None)
                self.clock(before)
                if pair is None:
                    return
                yield pair

        return measure(iter(pairs)) if self.options.stats else pairs

    def report(self, items: list[Any]) -> Report[Any]:
        stages = [step.report() for step in self.steps]
        written = len(items) + sum(stage.items_out for stage in stages if stage.kind == "sink")
        seconds = time.perf_counter() - self._started
        return Report(self.read, written, self.rejected, stages, items, self.guarded, seconds)


class Cancelled(BaseException):
    """Ends a run from outside. Like KeyboardInterrupt, no stage takes it for a failure."""


def _nothing() -> None:
    pass


def _undo(transaction: Transaction) -> None:
    # The error that led here says more than a second one would, such as that of a dead connection.
    with suppress(Exception):
        getattr(transaction, "rollback", _nothing)()


def _is_outage(error: Exception) -> bool:
    """Whether a connection, a disk or the pipeline itself is at fault, and not the record."""
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO)
    return full or isinstance(error, ConnectionError | MemoryError | PipelineError)
