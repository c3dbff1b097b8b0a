"""Running a pipeline without its sinks, and noting what each stage makes of each item."""

import os
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.copies import snapshot
from pipekit.core.definition import Definition
from pipekit.core.errors import PipelineError
from pipekit.core.labels import label
from pipekit.core.stage import Stage, walk
from pipekit.core.traits import Role, Traits, unchanged
from pipekit.runtime.messages import INPUT, Failure, emit_nothing
from pipekit.runtime.options import Options
from pipekit.runtime.plan import Place, Planner
from pipekit.runtime.run import Run
from pipekit.runtime.state import MemoryState
from pipekit.testing.comparing import kept, replayed

_PROBE = Traits(mutates=False, schema=unchanged)


@dataclass(frozen=True, repr=False)
class Failed:
    """Stands for the result of a stage that raised. It compares by the exception's type."""

    kind: type[Exception]
    reason: str = field(compare=False)

    def __repr__(self) -> str:
        return f"<failed: {self.reason}>"


class Outcome(NamedTuple):
    """What became of one item. `states` has its items before the first stage, and after each."""

    states: list[list[Any]]


def paths_to_sinks(stages: tuple[Stage, ...]) -> Iterator[tuple[Stage, ...]]:
    """Yield the stages that lead to each sink, or all if there is none."""
    last = stages[-1] if stages else None
    if last and last.kind == "sink" and not last.settings_with(Role.STREAM):
        for chain in last.chains:
            yield from paths_to_sinks((*stages[:-1], *chain))
        if last.chains:
            return
        stages = stages[:-1]
    for stage in walk(stages):
        if stage.kind == "sink":
            raise PipelineError(
                f"{label(stage)} cannot be left out, and compare opens no sink\n"
                "compare the stages before it"
            )
    yield stages


class ProbedRun(Run):
    """A run with a probe around each stage, in which a failure is an item's result.

    It is the real engine, so a column's spelling and its secrets are known as in any run. Its
    messages reach no loop, so nothing is committed.
    """

    def __init__(self, stages: tuple[Stage, ...], options: Options) -> None:
        self.given = stages
        self.source = stages[:1] if stages and stages[0].kind == "source" else ()
        self.probed = stages[len(self.source) :]
        self._outcomes: deque[Outcome] = deque()
        self._places: dict[int, int] = {}
        """For the id of each step, the place of the first state that it bears on."""
        probed = [*self.source, self._probe(0)]
        for place, stage in enumerate(self.probed, 1):
            probed += [stage, self._probe(place)]
        no_bookmarks = MemoryState({}, "the state")
        super().__init__(tuple(probed), replace(options, rejects=os.devnull), no_bookmarks)

    @property
    def keeps_items_apart(self) -> bool:
        """Whether each result belongs to one input."""
        return not any(stage.whole or stage.chains for stage in self.probed)

    def _probe(self, place: int) -> Stage:
        return Stage(Definition(partial(self._note, place), traits=_PROBE))

    def _note(self, place: int, item: Any) -> Any:
        if place == 0 or not self._outcomes:
            self._begin()
        copy = kept(item)
        self._outcomes[-1].states[place].append(copy)
        return replayed(snapshot(copy))

    def _begin(self) -> None:
        self._outcomes.append(Outcome([[] for _ in range(len(self.probed) + 1)]))

    def reject_or_raise(self, failure: Failure) -> Failure:
        super().reject_or_raise(failure)
        place = self._places[failure.step]
        if place == 0 or not self._outcomes:
            self._begin()
        failed = Failed(type(failure.error), self.reason(failure).partition("\n")[0])
        for state in self._outcomes[-1].states[place:]:
            state.append(failed)
        return failure

    def outcomes(self, items: Any) -> Generator[Outcome, None, None]:
        """Run, and yield each item's outcome once the next item has begun."""
        with self:
            stages = self.stages if items is None else (INPUT, *self.stages)
            operator = Planner(self, items).plan(stages, Place(emit_nothing))
            self._number_steps()
            for _ in operator(iter(())):
                while len(self._outcomes) > 1:
                    yield self._outcomes.popleft()
            self.check_missing_fields()
        yield from self._outcomes

    def _number_steps(self) -> None:
        """Find the place of each step, and give it the number that it has without the probes."""
        place = 0
        for index, step in enumerate(self.steps):
            self._places[step.id] = place
            if step.stage.traits is _PROBE:
                place += 1
            elif step.number:
                self.steps[index] = step._replace(number=place + len(self.source))
