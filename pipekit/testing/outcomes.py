"""Running a pipeline without its sinks, and noting what each stage makes of each item."""

import os
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.definition import Definition
from pipekit.core.errors import PipelineError
from pipekit.core.labels import label
from pipekit.core.stage import Stage, walk
from pipekit.core.traits import Role, Traits, unchanged
from pipekit.runtime.messages import INPUT, Failure, emit_nothing
from pipekit.runtime.options import Options
from pipekit.runtime.plan import Planner, Surroundings
from pipekit.runtime.run import Run
from pipekit.runtime.state import MemoryState
from pipekit.testing.comparing import fresh_copy, replayable_copy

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

    @property
    def inputs(self) -> list[Any]:
        return self.states[0]

    @property
    def results(self) -> list[Any]:
        return self.states[-1]


def paths_to_sinks(stages: tuple[Stage, ...]) -> Iterator[tuple[Stage, ...]]:
    """Yield the stages that lead to each sink, or all if there is none."""
    if stages and stages[-1].kind == "sink" and not stages[-1].settings_with(Role.STREAM):
        branches = stages[-1].chains
        stages = stages[:-1]
        if branches:
            for branch in branches:
                yield from paths_to_sinks((*stages, *branch))
            return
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
        has_source = bool(stages) and stages[0].kind == "source"
        self.source = stages[:1] if has_source else ()
        self.probed = stages[len(self.source) :]
        """The stages after the source."""
        self._outcomes: deque[Outcome] = deque()
        self._places: dict[int, int] = {}
        """For the id of each step, the place of the first state that it bears on."""
        with_probes = [*self.source, self._probe(0)]
        for place, stage in enumerate(self.probed, 1):
            with_probes += [stage, self._probe(place)]
        no_bookmarks = MemoryState({}, "the state")
        super().__init__(tuple(with_probes), replace(options, rejects=os.devnull), no_bookmarks)

    @property
    def keeps_items_apart(self) -> bool:
        """Whether each result belongs to one input."""
        return not any(stage.whole or stage.chains for stage in self.probed)

    def empty_outcome(self) -> Outcome:
        return Outcome([[] for _ in range(len(self.probed) + 1)])

    def _probe(self, place: int) -> Stage:
        """Make the stage that notes each item in the state with this place."""
        return Stage(Definition(partial(self._note, place), traits=_PROBE))

    def _note(self, place: int, item: Any) -> Any:
        outcome = self._outcome_at(place)
        copy = replayable_copy(item)
        outcome.states[place].append(copy)
        return fresh_copy(copy)

    def _outcome_at(self, place: int) -> Outcome:
        """Return the outcome of the current item. At the first place, a new item begins."""
        if place == 0 or not self._outcomes:
            self._outcomes.append(self.empty_outcome())
        return self._outcomes[-1]

    def reject_or_raise(self, failure: Failure) -> Failure:
        super().reject_or_raise(failure)
        place = self._places[failure.step]
        first_line = self.reason(failure).partition("\n")[0]
        failed = Failed(type(failure.error), first_line)
        for state in self._outcome_at(place).states[place:]:
            state.append(failed)
        return failure

    def outcomes(self, items: Any) -> Generator[Outcome, None, None]:
        """Run, and yield each item's outcome once the next item has begun."""
        with self:
            stages = self.stages if items is None else (INPUT, *self.stages)
            operator = Planner(self, items).plan(stages, Surroundings(emit_nothing))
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
