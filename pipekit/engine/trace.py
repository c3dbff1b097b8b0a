"""Verbose mode: what each stage made of an item."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pipekit.engine.binding import Setup
from pipekit.engine.compiler import DROPPED, Watched, compile_call
from pipekit.engine.pictures import table
from pipekit.language.write import label
from pipekit.model.copies import snapshot
from pipekit.model.errors import shorten, show, to_stderr
from pipekit.model.marks import Mark, Pairs, place
from pipekit.model.stage import Stage, rebuild

RECORDS_TRACED = 5


def wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and sys.stderr is not None and sys.stderr.isatty()


def called(stage: Stage) -> str:
    name = label(stage)
    return name if "(" in name else f"{name}()"


@dataclass(frozen=True)
class Tracer:
    """Picks the items to trace, and words what happened to them."""

    setup: Setup
    write: Callable[[str], None] = to_stderr
    follow: int | None = None
    colour: bool = False

    def pick(self, pairs: Pairs, stage: Stage | None) -> Iterator[tuple[Mark, Any]]:
        """Mark the items to trace, as `stage` brings them into the pipeline."""
        for mark, item in pairs:
            is_record = isinstance(item, Mapping) or mark[3].maker is not None
            if self.follow is not None:
                wanted = mark[0] == self.follow and mark[3].maker is None
            else:
                wanted = mark[0] <= RECORDS_TRACED or not is_record
            yield self.introduce(mark, item, stage) if wanted else mark, item

    def introduce(self, mark: Mark, item: Any, stage: Stage | None) -> Any:
        if isinstance(item, Mapping) or mark[3].maker:
            self.write(self._paint(shorten(self.setup.hide(place(mark)), 300), "1"))
            self.line(called(stage) if stage else "input", self.describe(item), indent=True)
        return Watched(mark)

    def watch(self, stage: Stage, mark: Mark | None, before: Any, after: Any) -> None:
        if after is DROPPED:
            result = self._paint("dropped", "33")
        elif mark and isinstance(before, Mapping) and isinstance(after, Mapping):
            untouched = "no change" if stage.kind == "map" else "kept"
            result = self._changes(before, after) or untouched
        else:
            result = self.describe(after)
        self.say(stage, mark, result)

    def say(self, stage: Stage, mark: Mark | None, result: str) -> None:
        indent = mark is not None and (isinstance(mark[2], Mapping) or mark[3].maker is not None)
        self.line(called(stage), result, indent=indent)

    def line(self, name: str, result: str, *, indent: bool) -> None:
        self.write(f"{'  ' * indent}{self._paint(name, '36')} ==> {result}")

    def describe(self, item: Any) -> str:
        if isinstance(item, str):
            return shorten(self.setup.hide(item), 2_000)
        if isinstance(item, Mapping):
            return "{" + ", ".join(self._field(*field) for field in item.items()) + "}"
        return self._value(item, 500)

    def _value(self, value: Any, width: int) -> str:
        if self.setup.secrets:  # before shortening, which could leave half of one
            value = rebuild(value, lambda v: self.setup.hide(v) if isinstance(v, str) else v)
        return show(value, width)

    def _field(self, name: Any, value: Any) -> str:
        return f"{shorten(str(name), 40)}: {self._value(value, 40)}"

    def _changes(self, before: Mapping[Any, Any], after: Mapping[Any, Any]) -> str:
        changed = [
            self._field(name, value)
            for name, value in after.items()
            if name not in before or _differs(before[name], value)
        ]
        removed = ", ".join(shorten(str(name), 40) for name in before if name not in after)
        return "; ".join(filter(None, [", ".join(changed), removed and f"removed {removed}"]))

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour else text


def _differs(before: Any, after: Any) -> bool:
    try:
        return before is not after and repr(before) != repr(after)
    except Exception:
        return True


def compile_verbose(stages: tuple[Stage, ...], setup: Setup) -> Callable[[Any], Any]:
    def watch(index: int, mark: None, before: Any, after: Any) -> None:
        Tracer(setup, colour=wants_colour()).watch(stages[index], None, before, after)

    return compile_call(stages, setup, watch)


@dataclass(frozen=True)
class TraceStep:
    """What one stage returned, as it was at that moment, and how long the stage took."""

    name: str
    output: Any
    seconds: float


class Trace(list[TraceStep]):
    """The steps of one value through a pipeline."""

    def _repr_html_(self) -> str:
        rows = [[step.name, show(step.output, 300), f"{step.seconds * 1000:.3f}"] for step in self]
        return table([["stage", "output", "ms"], *rows], range(2, 3))


def trace(stages: tuple[Stage, ...], value: Any) -> Trace:
    steps, ticks = Trace(), [0.0]

    def watch(index: int, mark: None, before: Any, after: Any) -> None:
        seconds = time.perf_counter() - ticks[-1]
        steps.append(TraceStep(label(stages[index]), snapshot(after), seconds))

    compile_call(stages, Setup(), watch, lambda index: ticks.append(time.perf_counter()))(value)
    return steps
