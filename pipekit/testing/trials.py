"""Calling a stage's own function, with none of the copies by which the engine would shield it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pipekit.core.binder import Binder, as_records
from pipekit.core.copies import snapshot
from pipekit.core.loops import Raising, fuse
from pipekit.core.stage import Stage
from pipekit.testing.comparing import kept, replayed, same, shown
from pipekit.testing.walking import raises

Function = Callable[[Iterator[Any]], Iterable[Any]]


def copies_of(items: list[Any]) -> list[Any]:
    return [replayed(snapshot(item)) for item in items]


@dataclass
class Trial:
    """What a function of items did with some."""

    given: list[Any]
    """The copies that it got, as they are afterwards."""
    handed_on: list[Any] = field(default_factory=list)
    """The objects that it gave, as they are afterwards."""
    results: list[Any] = field(default_factory=list)
    """A copy of each, as it was when it came."""
    places: list[int] = field(default_factory=list)
    """For each, the place of the last item taken before it. The end of the input is a place too."""
    place: int = -1
    error: Exception | None = None

    @staticmethod
    def of(function: Function, items: list[Any]) -> "Trial":
        trial = Trial(copies_of(items))
        try:
            for result in function(trial._taken()):
                trial.handed_on.append(result)
                trial.results.append(kept(result))
                trial.places.append(trial.place)
        except Exception as error:
            trial.error = error
        return trial

    def _taken(self) -> Iterator[Any]:
        for item in self.given:
            self.place += 1
            yield item
        self.place += 1

    @property
    def saw_the_end(self) -> bool:
        return self.place == len(self.given)

    def agrees_with(self, other: "Trial") -> bool:
        """Tell whether both failed, or both gave the same, with fields in the same order."""
        if self.error or other.error:
            return bool(self.error and other.error)
        if not same(self.results, other.results, strictly=True):
            return False
        pairs = zip(self.results, other.results, strict=True)
        return all(list(ours) == list(theirs) for ours, theirs in pairs if type(ours) is dict)

    def __str__(self) -> str:
        return raises(self.error) if self.error else f"gives {shown(self.results)}"


class Subject:
    """A stage in its form for records, which its other forms must agree with."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.binder = Binder([stage])
        self.binder.remembers = False
        self.bound = self.binder.bind(stage)
        self._loop = self.loop_of(stage.with_traits(inline=None)) if stage.is_fused else None

    def loop_of(self, stage: Stage) -> Function:
        """Generate the loop of a map, filter or expand stage that has these settings."""
        loop = fuse([self.bound._replace(stage=stage)]).build()
        return partial(loop, observer=Raising(lambda failed: None))

    def new(self) -> Any:
        """Make the function of items that a run would call. For a class, that is an instance."""
        if self._loop:
            return self._loop
        if self.stage.definition.is_class:
            return self.bound.ask(self.bound.func)
        return partial(self.bound.ask, self.bound.func)

    def trial(self, items: list[Any], function: Function | None = None) -> Trial:
        """Give items to a new function, or else to this one. Tables come out as their rows."""

        def records(given: Iterator[Any]) -> Iterable[Any]:
            return as_records(self.stage, (function or self.new())(given))

        return Trial.of(records, items)
