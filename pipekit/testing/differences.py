"""`compare`: running two pipelines on real inputs, to see where their results differ."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from itertools import zip_longest
from typing import Any

from pipekit.core.errors import PipelineError, shorten, show
from pipekit.core.labels import label
from pipekit.core.params import defaults_of, with_params
from pipekit.core.pipeline import Pipeline
from pipekit.core.previews import preview
from pipekit.core.stage import Stage
from pipekit.core.streaming import check_input, is_frame
from pipekit.core.traits import Role
from pipekit.core.waiting import iterate
from pipekit.runtime.options import Options
from pipekit.runtime.unrepeatable import refuse_unrepeatable
from pipekit.testing.comparing import check_rtol, kept, parting, same
from pipekit.testing.outcomes import Failed, Outcome, ProbedRun, paths_to_sinks
from pipekit.testing.walking import unwrapped

_SIDES = "first", "second"
_MOST_RESULTS_SHOWN = 10
_WIDTH = 400


@dataclass(frozen=True, repr=False)
class Difference:
    """An item on which two pipelines differ. Its text shows no secret.

    `first` and `second` list each pipeline's results for it, and `step` names the stage at which
    they part. After a stage such as `sort`, `number` counts the results, and `input` is None.
    """

    number: int
    input: Any
    first: list[Any]
    second: list[Any]
    step: str
    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(repr=False)
class Comparison:
    """How many items were compared, how many of them differ, and the first few of those."""

    compared: int = 0
    differing: int = 0
    differences: list[Difference] = field(default_factory=list)

    def __bool__(self) -> bool:
        raise PipelineError("a comparison is neither true nor false\ntest its .differing")

    def __repr__(self) -> str:
        summary = f"{self.differing:,} of {self.compared:,} items differ"
        return "\n".join([summary, *map(str, self.differences)])


def compare(
    first: Any,
    second: Any,
    items: Any = None,
    *,
    rtol: float = 0,
    shown: int = 5,
    params: Mapping[str, Any] | None = None,
    now: datetime | date | str | None = None,
) -> Comparison:
    """Run two pipelines on the same items, or on their sources, and say where they differ.

    No sink is opened, and no state is saved. `shown` differences are kept in full.

    >>> compare(str.lower, str.casefold, ["Weg", "Straße"])
    1 of 2 items differ
    item 2: 'Straße'
      first:  'straße'
      second: 'strasse'
      they part at stage 1 of the second, casefold
    """
    check_rtol(rtol)
    if type(shown) is not int or shown < 0:
        raise PipelineError(f"shown is {show(shown)}\ngive 0 or more")
    options = Options.checked(
        {"params": params, "now": now or datetime.now().astimezone()}, verbose=False
    )
    both = _with_params(Pipeline([first]).stages, Pipeline([second]).stages, params or {})
    if items is None and any(map(_reads_stdin, both)):
        items = _read_once(*both)
    if items is not None:
        check_input((), items)
        items = items if is_frame(items) else list(map(kept, iterate(items)))
    ours, theirs = (_paths(stages, items) for stages in both)
    if len(ours) != len(theirs):
        raise PipelineError(
            f"the first pipeline has {len(ours)} outputs, and the second has {len(theirs)}\n"
            "compare one branch at a time"
        )
    comparison = Comparison()
    options = replace(options, params=None)
    for our_path, their_path in zip(ours, theirs, strict=True):
        pair = _Pair(ProbedRun(our_path, options), ProbedRun(their_path, options), rtol)
        pair.add_to(comparison, items, shown)
    return comparison


def _with_params(
    ours: tuple[Stage, ...], theirs: tuple[Stage, ...], params: Mapping[str, Any]
) -> tuple[tuple[Stage, ...], tuple[Stage, ...]]:
    """Fill in the parameters of both. It is enough that one of them has a name."""
    if not (params or defaults_of(ours + theirs)):
        return ours, theirs
    filled = with_params(ours + theirs, params)
    return filled[: len(ours)], filled[len(ours) :]


def _reads_stdin(stages: tuple[Stage, ...]) -> bool:
    if not stages or stages[0].kind != "source":
        return False
    definition = stages[0].definition
    settings = stages[0].named_settings()
    for name in definition.names_with(Role.PATH) + definition.names_with(Role.GLOB):
        path = settings.get(name, definition.settings.parameters[name].default)
        if path in ("-", "/dev/stdin"):
            return True
    return False


def _read_once(ours: tuple[Stage, ...], theirs: tuple[Stage, ...]) -> Iterator[Any]:
    """Give the items of the source that both pipelines have."""
    if ours[:1] != theirs[:1]:
        raise PipelineError(
            "stdin can be read only once, and the two pipelines start differently\n"
            "put the input in a file"
        )
    return Pipeline(ours[:1]).stream()


def _paths(stages: tuple[Stage, ...], items: Any) -> list[tuple[Stage, ...]]:
    """Return the stages that lead to each output. Items take the place of a source."""
    if items is not None and stages and stages[0].kind == "source":
        stages = stages[1:]
    check_input(stages, items)
    paths = [tuple(unwrapped(path, None)) for path in paths_to_sinks(stages)]
    for path in paths:
        refuse_unrepeatable(path, "compare")
    return paths


class _Pair:
    """Two runs, side by side."""

    def __init__(self, first: ProbedRun, second: ProbedRun, rtol: float) -> None:
        self.runs = first, second
        self.rtol = rtol
        self.is_by_input = first.keeps_items_apart and second.keeps_items_apart

    def add_to(self, comparison: Comparison, items: Any, shown: int) -> None:
        """Run both, and count their items and their differences."""
        first, second = self.runs
        with closing(first.outcomes(items)) as ours, closing(second.outcomes(items)) as theirs:
            if self.is_by_input:
                found = self._by_input(ours, theirs)
            else:
                found = self._by_place(ours, theirs)
            for number, one in enumerate(found, 1):
                comparison.compared += 1
                if same(one.first, one.second, rtol=self.rtol):
                    continue
                comparison.differing += 1
                if len(comparison.differences) < shown:
                    comparison.differences.append(self._difference(number, one))

    def _by_input(self, ours: Iterable[Outcome], theirs: Iterable[Outcome]) -> Iterator["_Item"]:
        for our, their in zip_longest(ours, theirs):
            our = our or _joined(self.runs[0], [])
            their = their or _joined(self.runs[1], [])
            inputs = our.states[0] or their.states[0]
            yield _Item(inputs, our.states[-1], their.states[-1], (our, their))

    def _by_place(self, ours: Iterable[Outcome], theirs: Iterable[Outcome]) -> Iterator["_Item"]:
        outcomes = _joined(self.runs[0], ours), _joined(self.runs[1], theirs)
        first, second = (_failures_last(outcome.states[-1]) for outcome in outcomes)
        for place in range(max(len(first), len(second))):
            yield _Item([], first[place : place + 1], second[place : place + 1], outcomes)

    def _difference(self, number: int, item: "_Item") -> Difference:
        side, index = self._step(*item.outcomes)
        step = label(self.runs[side].given[index])
        heading = f"result {number:,}"
        if item.inputs:
            heading = f"item {number:,}: {self._text(item.inputs)}"
        lines = [
            heading,
            f"  first:  {self._text(item.first)}",
            f"  second: {self._text(item.second)}",
            *self._close_up(item),
            f"  they part at stage {index + 1} of the {_SIDES[side]}, {step}",
        ]
        text = "\n".join(lines)
        for run in self.runs:
            text = run.binder.hide(text, *item.inputs, *item.first, *item.second)
        given = item.inputs[0] if item.inputs else None
        return Difference(number, given, item.first, item.second, step, text)

    def _step(self, ours: Outcome, theirs: Outcome) -> tuple[int, int]:
        """Return the side and the index of the stage at which two outcomes part."""
        first, second = self.runs
        if not same(ours.states[0], theirs.states[0], rtol=self.rtol):
            side = int(len(theirs.states[0]) <= len(ours.states[0]))
            stages = self.runs[side].given
            return side, next((index for index, one in enumerate(stages) if one.may_stop), 0)
        start = 0
        if not self.is_by_input:  # a later stage may have taken only some of their results
            start = _common_length(first.probed, second.probed)
        ours_does_more, place = parting(theirs.states[start:], ours.states[start:], self.rtol)
        side = 0 if ours_does_more or len(second.probed) == start else 1
        if len(self.runs[side].probed) == start:
            side = 1 - side
        return side, len(self.runs[side].source) + start + place

    def _close_up(self, item: "_Item") -> list[str]:
        """Show where two results differ, if they are too long to be shown whole."""
        if len(item.first) != 1 or len(item.second) != 1:
            return []
        results = [*item.first, *item.second]
        if {type(one) for one in results} not in ({dict}, {str}, {list}, {tuple}):
            return []
        if all(len(self._whole_text(one, item)) <= _WIDTH for one in results):
            return []
        if type(results[0]) is dict:
            ours, theirs = results
            shared = ours.keys() & theirs.keys()
            equal = {key for key in shared if same(ours[key], theirs[key], rtol=self.rtol)}
            results = [{key: one[key] for key in one if key not in equal} for one in results]
        texts = [self._whole_text(one, item) for one in results]
        if texts[0] == texts[1]:  # they differ in a secret, or in the order of their fields
            return []
        letters = enumerate(zip_longest(*texts))
        place = next(place for place, (our, their) in letters if our != their)
        start = place - _WIDTH // 10
        if start > 0:
            texts = [f"…{text[start:]}" for text in texts]
        return [
            f"  where they differ, the {side} has: {shorten(text, _WIDTH // 4)}"
            for side, text in zip(_SIDES, texts, strict=True)
        ]

    def _whole_text(self, value: Any, item: "_Item") -> str:
        """Hide the secrets before anything is cut, as a part of one would not be found."""
        text = show(self._with_stars(value), sys.maxsize)
        for run in self.runs:
            text = run.binder.hide(text, *item.inputs, *item.first, *item.second)
        return text

    def _with_stars(self, value: Any) -> Any:
        for run in self.runs:
            value = run.binder.with_stars(value)
        return value

    def _text(self, values: list[Any]) -> str:
        texts = [preview(self._with_stars(one), _WIDTH) for one in values[:_MOST_RESULTS_SHOWN]]
        if len(values) > _MOST_RESULTS_SHOWN:
            texts.append("…")
        return ", ".join(texts) or "nothing"


@dataclass
class _Item:
    """Two lists of results that should be the same, with their input if they have one."""

    inputs: list[Any]
    first: list[Any]
    second: list[Any]
    outcomes: tuple[Outcome, Outcome]


def _common_length(ours: tuple[Stage, ...], theirs: tuple[Stage, ...]) -> int:
    """Count the equal stages with which two pipelines start, unless they have no others."""
    if ours == theirs:
        return 0
    length = 0
    while ours[length : length + 1] == theirs[length : length + 1]:
        length += 1
    return length


def _failures_last(results: list[Any]) -> list[Any]:
    """Move the failures to the end, so that one does not shift all results after it."""
    return sorted(results, key=lambda result: type(result) is Failed)


def _joined(run: ProbedRun, outcomes: Iterable[Outcome]) -> Outcome:
    """Make one outcome of those of all items."""
    whole = Outcome([[] for _ in range(len(run.probed) + 1)])
    for outcome in outcomes:
        for all_items, items in zip(whole.states, outcome.states, strict=True):
            all_items.extend(items)
    return whole
