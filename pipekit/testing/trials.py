"""Calling a stage's own function, and recording what it does.

The engine is left out, because its copies of items would hide a stage's faults.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pipekit.core.binder import Binder, as_records
from pipekit.core.loops import Raising, fuse
from pipekit.core.stage import Stage
from pipekit.testing.comparing import fresh_copy, replayable_copy, same, shown
from pipekit.testing.walking import raises

Function = Callable[[Iterator[Any]], Iterable[Any]]


def copies_of(items: list[Any]) -> list[Any]:
    return [fresh_copy(item) for item in items]


@dataclass
class Trial:
    """The record of one call of a function on some items."""

    given: list[Any]
    """The copies of the items that it got, as they are after the call."""
    handed_on: list[Any] = field(default_factory=list)
    """The objects that it gave, as they are after the call."""
    results: list[Any] = field(default_factory=list)
    """A copy of each of those, as it was when it came."""
    places: list[int] = field(default_factory=list)
    """The value that `place` had when each result came."""
    place: int = -1
    """The index of the last item that it has taken, or `len(given)` once it has seen the end."""
    error: Exception | None = None

    @staticmethod
    def of(function: Function, items: list[Any]) -> "Trial":
        """Call a function on copies of the items."""
        trial = Trial(copies_of(items))
        try:
            for result in function(trial._taken()):
                trial.handed_on.append(result)
                trial.results.append(replayable_copy(result))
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
    """The stage under test, in its form for records, which its other forms must agree with."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.binder = Binder([stage])
        self.binder.remembers = False
        self.bound = self.binder.bind(stage)
        self._loop: Function | None = None
        if stage.is_fused:
            self._loop = self.loop_of(stage.with_traits(inline=None))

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
        """Give items to `function`, or else to a new one. Tables come out as their rows."""

        def records(given: Iterator[Any]) -> Iterable[Any]:
            called = function or self.new()
            return as_records(self.stage, called(given))

        return Trial.of(records, items)
