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
from pipekit.testing.comparing import kept, replayed, shown

NOW = datetime(2024, 3, 15, 12, 30, tzinfo=UTC)
"""The time that `now()` and `today()` give, so that a finding can be found again."""
MOST_LINES = 8
"""So many of the steps within a stage are shown."""


@dataclass
class Fault(Exception):
    """A broken law. `kind` distinguishes the faults of one stage. The search adds the rest.

    `subject` is what the problem is said of, where no one stage is at fault. `is_allowable` says
    whether `allow=` may excuse the exception that caused it. `trait` is the one that is false, and
    `own_items` are those that show it, if the law made them up itself.
    """

    problem: str
    stage: "Walker | None" = None
    kind: Any = None
    subject: str = "the pipeline"
    is_allowable: bool = True
    trait: str | None = None
    own_items: list[Any] | None = None
    items: list[Any] = field(init=False, repr=False)
    trace: list[str] = field(init=False, repr=False)

    @staticmethod
    def of(error: BaseException, stage: "Walker") -> "Fault":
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
    """One stage, as a function from a list of items to a list of items.

    `events` says what the stages within it did, on the last call.
    """

    def __init__(self, place: str, stage: Stage) -> None:
        self.place, self.stage, self.name = place, stage, label(stage)
        self.title, self.pipeline = f"{place} {self.name},", Pipeline([stage])
        self.events: list[Event] = []
        self.inner: dict[int, Walker] = {}

    def within(self, stage: Stage) -> "Walker":
        """Return the walker of a stage within this one."""
        return self.inner.setdefault(id(stage), Walker(f"{self.title} at", stage))

    def __call__(self, items: list[Any], trace: list[str], *, fresh: bool = False) -> list[Any]:
        """Run the stage, or with `fresh`, a copy without its state, as a new worker would get."""
        pipeline = Pipeline([loads(self.pickled)]) if fresh and self.pickled else self.pipeline
        self.events = []
        try:
            results = self._results(pipeline, list(map(replayed, items)))
        except Exception as error:
            cause = cause_of(error)
            failed = (one for one in self.events if getattr(one.after, "error", None) is cause)
            guilty = next((self.within(one.stage) for one in failed), self)
            raise Fault.of(cause, guilty) from cause
        finally:
            trace += [one._replace(depth=one.depth - 1).line() for one in self.events[-MOST_LINES:]]
        trace.append(f"{called(self.stage)} ==> {shown(results)}")
        return results

    def _results(self, pipeline: Pipeline[Any, Any], items: list[Any]) -> list[Any]:
        if self.stage.is_fused and pipelines_of(self.stage) and pipeline is self.pipeline:
            return kept(watching(self._note, 1, self._watched.stream, items))  # type: ignore[no-any-return]
        return list(
            map(kept, map(pipeline, items) if self.stage.kind == "map" else pipeline.stream(items))
        )

    def _note(self, event: Event) -> None:
        if event.depth > 1:
            self.events.append(event._replace(after=snapshot(event.after)))

    @cached_property
    def _watched(self) -> Nested:
        binder = Binder([self.stage])
        binder.remembers = False  # that would hide a function that is not as pure as it says
        binder.watch = partial(watched, binder)
        return Nested((self.stage,), binder)

    @cached_property
    def pickled(self) -> bytes | None:
        with suppress(Exception):
            return dumps(self.stage, own_modules())
        return None


def pipelines_of(stage: Stage) -> list[Chain]:
    return [value for value in stage.referenced() if isinstance(value, Chain)]


def _stream_of(stage: Stage) -> str | None:
    """Return the name of the stream, if the stage's pipeline is for just one."""
    return next(map(loose, stage.settings_with(Role.STREAM).values()), None)


def streams_in(*pipelines: Any) -> list[str | None]:
    """Return the streams that `on_stream` names, or else None for all records."""
    stages = (one for pipeline in pipelines for one in walk(Pipeline([pipeline]).stages))
    return [*dict.fromkeys(filter(None, map(_stream_of, stages)))] or [None]


def _only_hands_on(stage: Stage, stream: str | None) -> bool:
    """Tell a container that passes all records of a stream through its one pipeline."""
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
        if stage.kind in ("source", "sink") and (chains := stage.chains):
            for chain in chains:
                yield from paths((*stages[:place], *chain, *stages[place + 1 :]), stream)
            return
    yield stages


def _is_tested(stage: Stage) -> bool:
    """A container that is left, such as an `on_stream`, is for another stream."""
    return stage.kind not in ("source", "sink") and not stage.chains


class _Impatient(Waiter):
    """Lets no stage sleep, as `retry` and `throttle` would. That changes only their speed."""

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
    """The pure stages of a pipeline, which the records of one stream pass."""

    def __init__(self, pipeline: Any, stream: str | None = None) -> None:
        refuse_unrepeatable(Pipeline([pipeline]).stages, "the test kit")
        self.stream = stream
        self.samples: list[Any] | None = None
        """The first items of its source, once those have been read."""
        self.whole = Pipeline(with_clock(list(unwrapped(Pipeline([pipeline]).stages, stream)), NOW))
        numbered = enumerate(self.whole.stages, 1)
        self.walkers = [Walker(f"stage {n},", stage) for n, stage in numbered if _is_tested(stage)]
        self.pipeline = Pipeline([walker.stage for walker in self.walkers])
        self.needs_many = any(stage.kind == "stream" for stage in self.pipeline.stages)

    def walk(self, items: list[Any], trace: list[str]) -> list[list[Any]]:
        """Return the items before the first stage, and after each."""
        states = [snapshot(items)]
        for walker in self.walkers:
            states.append(walker(snapshot(states[-1]), trace))
        return states
