"""Taking items through a pipeline one stage at a time, to find the stage at fault."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from pipekit.core.binder import Binder, Nested
from pipekit.core.copies import snapshot
from pipekit.core.errors import StageError
from pipekit.core.expression import loose
from pipekit.core.labels import label
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import Chain, Stage, walk
from pipekit.core.trace import Event, Raised, called, watched, watching
from pipekit.core.traits import Role
from pipekit.core.waiting import WAITER, Waiter
from pipekit.runtime.preparation import with_clock
from pipekit.runtime.unrepeatable import refuse_unrepeatable
from pipekit.stages.workers.pickles import dumps, loads, own_modules
from pipekit.testing.comparing import replayable_copy, replayed, shown

NOW = datetime(2024, 3, 15, 12, 30, tzinfo=UTC)
"""The time that `now()` and `today()` give, so that a finding can be found again."""
MOST_LINES = 8
"""A trace shows at most this many of the steps within a stage."""
DIRECTLY_WITHIN = 2
"""The depth of the events of a stage that is a setting of the walker's own stage."""


@dataclass
class Fault(Exception):
    """A broken law."""

    problem: str
    """What went wrong, as the rest of a sentence that starts with the stage or the `subject`."""
    stage: "Walker | None" = None
    kind: Any = None
    """It tells the faults of one stage apart. For an exception, it is the type."""
    subject: str = "the pipeline"
    """What the problem is said of, if no one stage is at fault."""
    is_allowable: bool = True
    """`allow=` may excuse the exception that caused it."""
    trait: str | None = None
    """The declaration that is false, if that is the fault."""
    own_items: list[Any] | None = None
    """The items that show the fault, if the law made them up itself."""
    items: list[Any] = field(init=False, repr=False)
    """The input, which the search fills in together with the `trace`."""
    trace: list[str] = field(init=False, repr=False)

    @staticmethod
    def of(error: BaseException, stage: "Walker") -> "Fault":
        """Return the fault of a stage that has raised."""
        return Fault(raises(error), stage, type(error))


def raises(error: BaseException) -> str:
    """Word an exception as a finding does: "raises KeyError: 'a'"."""
    return repr(Raised(error)).replace("raised", "raises", 1)


def cause_of(error: Exception) -> BaseException:
    """Return what the user's code raised, without the engine's wrapping."""
    if isinstance(error, StageError) and error.cause:
        return error.cause
    return error


class Walker:
    """Calls one stage on a list of items, and raises a `Fault` if the stage fails."""

    def __init__(self, place: str, stage: Stage) -> None:
        self.place = place
        """The words before the stage's name in a finding, such as "stage 2,"."""
        self.stage = stage
        self.name = label(stage)
        self.title = f"{place} {self.name},"
        self.pipeline = Pipeline([stage])
        self.events: list[Event] = []
        """What the stages within it did in the last call."""
        self._inner: dict[int, Walker] = {}

    def within(self, stage: Stage) -> "Walker":
        """Return the walker of a stage within this one."""
        if id(stage) not in self._inner:
            self._inner[id(stage)] = Walker(f"{self.title} at", stage)
        return self._inner[id(stage)]

    def __call__(self, items: list[Any], trace: list[str], *, fresh: bool = False) -> list[Any]:
        """Run the stage, or with `fresh`, a copy without its state, as a new worker would get."""
        pipeline = self.pipeline
        if fresh and self.pickled:
            pipeline = Pipeline([loads(self.pickled)])
        self.events = []
        try:
            results = self._results(pipeline, list(map(replayed, items)))
        except Exception as error:
            cause = cause_of(error)
            raise Fault.of(cause, self._raiser_of(cause)) from cause
        finally:
            for event in self.events[-MOST_LINES:]:
                trace.append(event._replace(depth=event.depth - 1).line())
        trace.append(f"{called(self.stage)} ==> {shown(results)}")
        return results

    def _raiser_of(self, error: BaseException) -> "Walker":
        """Return the walker of the innermost stage that raised an error."""
        for event in self.events:
            if getattr(event.after, "error", None) is error:
                return self.within(event.stage)
        return self

    def _results(self, pipeline: Pipeline[Any, Any], items: list[Any]) -> list[Any]:
        has_inner_stages = self.stage.is_fused and pipelines_of(self.stage)
        if has_inner_stages and pipeline is self.pipeline:
            results = watching(self._note, 1, self._watched.stream, items)
            copies: list[Any] = replayable_copy(results)
            return copies
        if self.stage.kind == "map":
            return [replayable_copy(pipeline(item)) for item in items]
        return [replayable_copy(result) for result in pipeline.stream(items)]

    def _note(self, event: Event) -> None:
        if event.depth >= DIRECTLY_WITHIN:
            self.events.append(event._replace(after=snapshot(event.after)))

    @cached_property
    def _watched(self) -> Nested:
        binder = Binder([self.stage])
        binder.remembers = False  # that would hide a function that is not as pure as it says
        binder.watch = partial(watched, binder)
        return Nested((self.stage,), binder)

    @cached_property
    def pickled(self) -> bytes | None:
        """The stage as a worker would get it, or None if it cannot be pickled."""
        with suppress(Exception):
            return dumps(self.stage, own_modules())
        return None


def pipelines_of(stage: Stage) -> list[Chain]:
    """Return the pipelines among a stage's settings."""
    return [value for value in stage.referenced() if isinstance(value, Chain)]


def _stream_of(stage: Stage) -> str | None:
    """Return the name of the stream, if the stage's pipeline is for just one."""
    return next(map(loose, stage.settings_with(Role.STREAM).values()), None)


def streams_in(*pipelines: Any) -> list[str | None]:
    """Return the streams that `on_stream` names, or else None for all records."""
    streams: list[str | None] = []
    for pipeline in pipelines:
        for stage in walk(Pipeline([pipeline]).stages):
            stream = _stream_of(stage)
            if stream and stream not in streams:
                streams.append(stream)
    return streams or [None]


def _only_hands_on(stage: Stage, stream: str | None) -> bool:
    """Tell whether a stage only passes all records of a stream through its one pipeline."""
    if not stage.traits.container or len(stage.chains) != 1:
        return False
    return stage.traits.reads_ahead or (stream is not None and _stream_of(stage) == stream)


def unwrapped(stages: tuple[Stage, ...], stream: str | None) -> Iterator[Stage]:
    """Yield the stages that the records of a stream pass, without `parallel` and `on_stream`."""
    for stage in stages:
        if _only_hands_on(stage, stream):
            yield from unwrapped(stage.chains[0], stream)
        else:
            yield stage


def paths(stages: tuple[Stage, ...], stream: str | None) -> Iterator[tuple[Stage, ...]]:
    """Yield each path that an item can take, from one of the merged sources to one branch."""
    stages = tuple(unwrapped(stages, stream))
    for place, stage in enumerate(stages):
        if stage.kind in ("source", "sink") and stage.chains:
            for chain in stage.chains:
                yield from paths((*stages[:place], *chain, *stages[place + 1 :]), stream)
            return
    yield stages


def _is_tested(stage: Stage) -> bool:
    """Tell whether the laws call a stage. A container that is still there is for another stream."""
    return stage.kind not in ("source", "sink") and not stage.chains


class _Impatient(Waiter):
    """A waiter that skips the sleeps of `retry` and `throttle`, which changes only their speed."""

    def sleep(self, seconds: float) -> None:
        pass


@contextmanager
def without_sleep() -> Iterator[None]:
    token = WAITER.set(_Impatient())
    try:
        yield
    finally:
        WAITER.reset(token)


class Route:
    """The stages between a pipeline's source and sink that the records of one stream pass."""

    def __init__(self, pipeline: Any, stream: str | None = None) -> None:
        stages = Pipeline([pipeline]).stages
        refuse_unrepeatable(stages, "the test kit")
        self.stream = stream
        self.samples: list[Any] | None = None
        """The first items of its source, once those have been read."""
        self.whole = Pipeline(with_clock(list(unwrapped(stages, stream)), NOW))
        """All its stages, with any source and sink."""
        self.walkers = [
            Walker(f"stage {number},", stage)
            for number, stage in enumerate(self.whole.stages, 1)
            if _is_tested(stage)
        ]
        self.pipeline = Pipeline([walker.stage for walker in self.walkers])
        """Only the stages that are tested."""
        self.needs_many = any(stage.kind == "stream" for stage in self.pipeline.stages)
        """It has a stream stage, so it is tried on lists of several items."""

    def walk(self, items: list[Any], trace: list[str]) -> list[list[Any]]:
        """Return the items before the first stage, and after each."""
        states = [snapshot(items)]
        for walker in self.walkers:
            states.append(walker(snapshot(states[-1]), trace))
        return states
