"""Taking items through a pipeline one stage at a time, so that a fault has a culprit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pipekit.engine.trace import called
from pipekit.language.write import label
from pipekit.model.errors import StageError, explain, show
from pipekit.model.stage import Chain, Stage
from pipekit.model.values import snapshot
from pipekit.pipeline import Pipeline
from pipekit.stages import parallel, throttle


@dataclass
class Fault(Exception):
    """`kind` tells one fault of a stage from another."""

    problem: str
    stage: "Walker | None" = None
    trace: tuple[str, ...] = ()
    kind: Any = None


def same(first: Any, second: Any) -> bool:
    """Equality, under which NaN is NaN, and objects without `==` are what they hold."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and type(first) is type(second):
        return len(first) == len(second) and all(map(same, first, second))
    if type(first) is type(second) and not any(
        "__eq__" in vars(kind) for kind in type(first).__mro__[:-1]
    ):
        return same(getattr(first, "__dict__", {}), getattr(second, "__dict__", {}))
    try:
        return bool(first == second) or (first != first and second != second)
    except (ValueError, ArithmeticError):  # an array, or a signalling NaN
        return repr(first) == repr(second)


def shown(items: list[Any]) -> str:
    return ", ".join(show(item, 400) for item in items) or "nothing"


class Walker:
    """One stage, as a function from a list of items to a list of items."""

    def __init__(self, number: int, stage: Stage) -> None:
        self.number, self.stage, self.name = number, stage, label(stage)
        self.title, self.pipeline = f"stage {number}, {self.name},", Pipeline([stage])

    def __call__(self, items: list[Any], trace: list[str]) -> list[Any]:
        try:
            results = self._results(items)
        except Exception as error:
            cause = error.cause if isinstance(error, StageError) and error.cause else error
            fault = Fault(f"raises {_named(cause)}", self, tuple(trace), type(cause))
            raise fault from cause
        trace.append(f"{called(self.stage)} ==> {shown(results)}")
        return results

    def _results(self, items: list[Any]) -> list[Any]:
        return (
            [self.pipeline(item) for item in items]
            if self.stage.kind == "map"
            else list(self.pipeline.stream(items))
        )


def _named(error: BaseException) -> str:
    name, text = type(error).__name__, explain(error).partition("\n")[0]
    return text if text.startswith(name) else f"{name}: {text}"


def unwrapped(stages: tuple[Stage, ...]) -> Iterator[Stage]:
    """Without what changes only the speed."""
    for stage in stages:
        if stage.definition == parallel.definition:
            yield from unwrapped(
                next(value for value in stage.settings() if isinstance(value, Chain))
            )
        elif stage.definition != throttle.definition:  # type: ignore[attr-defined]
            yield stage


class Route:
    """The pure stages of a pipeline."""

    def __init__(self, pipeline: Any) -> None:
        self.whole = Pipeline([pipeline])
        self.pipeline = Pipeline(
            [s for s in unwrapped(self.whole.stages) if s.kind not in ("source", "sink")]
        )
        first = 1 + any(stage.kind == "source" for stage in self.whole.stages)
        self.walkers = [
            Walker(number, stage) for number, stage in enumerate(self.pipeline.stages, first)
        ]
        self.needs_many = any(stage.kind == "stream" for stage in self.pipeline.stages)

    def walk(self, items: list[Any], trace: list[str]) -> list[list[Any]]:
        """The items before the first stage, and after each."""
        states = [snapshot(items)]
        for walker in self.walkers:
            states.append(walker(snapshot(states[-1]), trace))
        return states
