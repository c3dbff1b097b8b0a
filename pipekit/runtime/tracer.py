"""Tracing a run: which items are traced, and the lines that say what became of them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pipekit.core.binder import Binder
from pipekit.core.copies import snapshot
from pipekit.core.errors import shorten
from pipekit.core.labels import label
from pipekit.core.loops import DROPPED
from pipekit.core.stage import Stage
from pipekit.core.trace import TraceStep, called, describe, describe_field, painted, wants_colour
from pipekit.runtime.messages import INPUT, Batch, Emit, Note, Origin, Step
from pipekit.runtime.run import Run

RECORDS_TRACED = 5


class Tracer(NamedTuple):
    """Picks the items to trace, and words their notes. A reader posts those among its output."""

    binder: Binder
    follow: int | None
    """The number of the one record to trace."""
    colour: bool
    gives_steps: bool
    """It traces every item, and its notes are for a listener."""

    def pick(self, batch: Batch, step: Step, post: Emit) -> Iterator[Any]:
        """Yield the items that a step brings into the pipeline, and note those to trace."""
        origin = batch.origin
        assert origin.traced is not None
        for index, item in enumerate(batch.items):
            is_record = isinstance(item, Mapping) or bool(origin.maker)
            if self._wants(origin, index, is_record=is_record):
                origin.traced[index] = is_record
                if self.gives_steps:
                    shows_item = step.stage is not INPUT
                else:
                    shows_item = is_record
                    if is_record:
                        post(Note(painted(self._place(origin, index), "1", self.colour)))
                if shows_item:
                    post(self.note(step.stage, origin, index, describe(item, self.binder), item))
            yield item

    def _wants(self, origin: Origin, index: int, *, is_record: bool) -> bool:
        number = origin.first + index
        if self.follow is not None:
            return number == self.follow and not origin.maker
        return number <= RECORDS_TRACED or not is_record or self.gives_steps

    def _place(self, origin: Origin, index: int) -> str:
        return shorten(self.binder.hide(origin.describe(index)), 300)

    def note(
        self,
        stage: Stage,
        origin: Origin,
        index: int,
        result: str,
        output: Any = None,
        seconds: float = 0,
        depth: int = 0,
    ) -> Note:
        """Make the line, or the step, that says what a stage made of an item."""
        name = "input" if stage is INPUT else called(stage)
        result = self.binder.hide(result, origin.record(index))
        line = f"{'  ' * depth}{painted(name, '36', self.colour)} ==> {result}"
        if not self.gives_steps:
            if origin.traced and origin.traced[index]:  # it stands under its record's heading
                return Note(f"  {line}")
            return Note(line)
        step = TraceStep(label(stage), snapshot(output), seconds)
        step.depth = depth
        return Note(line, step, origin._replace(records=()), index)

    def result(self, stage: Stage, before: Any, after: Any) -> str:
        """Say what a stage made of an item. Of a record, only the changes are shown."""
        if after is DROPPED:
            return painted("dropped", "33", self.colour)
        if not (isinstance(before, Mapping) and isinstance(after, Mapping)):
            return describe(after, self.binder)
        changed = ", ".join(
            describe_field(name, value, self.binder)
            for name, value in after.items()
            if name not in before or _differs(before[name], value)
        )
        removed = ", ".join(shorten(str(name), 40) for name in before if name not in after)
        changes = "; ".join(filter(None, [changed, removed and f"removed {removed}"]))
        return changes or ("no change" if stage.kind == "map" else "kept")


def _differs(before: Any, after: Any) -> bool:
    try:
        return before is not after and repr(before) != repr(after)
    except Exception:
        return True


def tracer_for(run: Run) -> Tracer | None:
    """Return the tracer that a run's options ask for, if any."""
    options = run.options
    if not options.traces:
        return None
    colour = wants_colour() if options.colour is None else options.colour
    gives_steps = options.listener is not None
    return Tracer(run.binder, options.follow, colour and not gives_steps, gives_steps)
