"""`compare`: running two pipelines on real inputs, to see where their results differ."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from itertools import zip_longest
from typing import Any, NamedTuple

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
from pipekit.testing.comparing import check_rtol, divergence, replayable_copy, same
from pipekit.testing.outcomes import Failed, Outcome, ProbedRun, paths_to_sinks
from pipekit.testing.walking import unwrapped
from pipekit.values.fields import Record

_FIRST = 0
_SECOND = 1
_SIDE_NAMES = "first", "second"
_MOST_RESULTS_SHOWN = 10
_WIDTH = 400
"""A result is shown up to this many characters."""
_CLOSE_UP_WIDTH = 100
_CLOSE_UP_LEAD = 40
"""A close-up starts this many characters before the first that differs."""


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
    """Run two pipelines on the same items, or on their sources, and report where they differ.

    No sink is opened, and no state is saved. The first `shown` differences are kept in full.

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
    now = now or datetime.now().astimezone()  # both must see the same time
    options = Options.checked({"params": params, "now": now}, verbose=False)
    first_stages, second_stages = _with_params(
        Pipeline([first]).stages, Pipeline([second]).stages, params or {}
    )
    if items is None and (_reads_stdin(first_stages) or _reads_stdin(second_stages)):
        items = _read_once(first_stages, second_stages)
    if items is not None:
        items = _readable_twice(items)
    ours = _paths(first_stages, items)
    theirs = _paths(second_stages, items)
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


def _readable_twice(items: Any) -> Any:
    """Return the input in a form that each pipeline can read from its start."""
    check_input((), items)
    if is_frame(items):
        return items
    return [replayable_copy(item) for item in iterate(items)]


def _with_params(
    ours: tuple[Stage, ...], theirs: tuple[Stage, ...], params: Mapping[str, Any]
) -> tuple[tuple[Stage, ...], tuple[Stage, ...]]:
    """Fill in the parameters of both. A parameter need only be used by one of them."""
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
    """Return the items of the source that both pipelines start with."""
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


@dataclass
class _Case:
    """Two lists of results that should be the same, with their input if they have one."""

    inputs: list[Any]
    first: list[Any]
    second: list[Any]
    outcomes: tuple[Outcome, Outcome]


class _Blame(NamedTuple):
    """The stage at which two pipelines begin to differ."""

    side: int
    """`_FIRST` or `_SECOND`."""
    place: int
    """The index among that pipeline's stages."""


class _Pair:
    """Two runs, side by side."""

    def __init__(self, first: ProbedRun, second: ProbedRun, rtol: float) -> None:
        self.runs = first, second
        self.rtol = rtol
        self.is_by_input = first.keeps_items_apart and second.keeps_items_apart
        """The results are compared for each input, and not by their place in the output."""

    def add_to(self, comparison: Comparison, items: Any, shown: int) -> None:
        """Run both, and count their items and their differences."""
        first, second = self.runs
        with closing(first.outcomes(items)) as ours, closing(second.outcomes(items)) as theirs:
            if self.is_by_input:
                cases = self._by_input(ours, theirs)
            else:
                cases = self._by_place(ours, theirs)
            for number, case in enumerate(cases, 1):
                comparison.compared += 1
                if same(case.first, case.second, rtol=self.rtol):
                    continue
                comparison.differing += 1
                if len(comparison.differences) < shown:
                    comparison.differences.append(self._difference(number, case))

    def _by_input(self, ours: Iterable[Outcome], theirs: Iterable[Outcome]) -> Iterator[_Case]:
        first, second = self.runs
        for our, their in zip_longest(ours, theirs):
            if our is None:
                our = first.empty_outcome()
            if their is None:
                their = second.empty_outcome()
            inputs = our.inputs or their.inputs
            yield _Case(inputs, our.results, their.results, (our, their))

    def _by_place(self, ours: Iterable[Outcome], theirs: Iterable[Outcome]) -> Iterator[_Case]:
        our = _joined(self.runs[_FIRST], ours)
        their = _joined(self.runs[_SECOND], theirs)
        first = _failures_last(our.results)
        second = _failures_last(their.results)
        for place in range(max(len(first), len(second))):
            here = slice(place, place + 1)  # it is empty in the list that has ended
            yield _Case([], first[here], second[here], (our, their))

    # Finding the stage.

    def _blame(self, ours: Outcome, theirs: Outcome) -> _Blame:
        """Return the stage at which two outcomes begin to differ."""
        if same(ours.inputs, theirs.inputs, rtol=self.rtol):
            return self._blame_for_results(ours, theirs)
        return self._blame_for_inputs(ours, theirs)

    def _blame_for_inputs(self, ours: Outcome, theirs: Outcome) -> _Blame:
        """Blame the pipeline that read less: a stage such as `take`, or else its source."""
        side = _FIRST if len(ours.inputs) < len(theirs.inputs) else _SECOND
        for place, stage in enumerate(self.runs[side].given):
            if stage.may_stop:
                return _Blame(side, place)
        return _Blame(side, 0)

    def _blame_for_results(self, ours: Outcome, theirs: Outcome) -> _Blame:
        """Blame the stage after the last state that both share, in the second if possible."""
        first, second = self.runs
        skipped = 0
        if not self.is_by_input and first.probed != second.probed:
            # Equal stages can seem to differ, if a later stage took only some of their results.
            skipped = _shared_prefix_length(first.probed, second.probed)
        found = divergence(theirs.states[skipped:], ours.states[skipped:], self.rtol)
        if len(second.probed) == skipped:  # it has no stage left to blame
            side = _FIRST
        elif len(first.probed) == skipped:
            side = _SECOND
        else:
            side = _FIRST if found.is_in_other else _SECOND
        return _Blame(side, len(self.runs[side].source) + skipped + found.place)

    # Wording a difference.

    def _difference(self, number: int, case: _Case) -> Difference:
        side, place = self._blame(*case.outcomes)
        step = label(self.runs[side].given[place])
        if case.inputs:
            heading = f"item {number:,}: {self._text(case.inputs)}"
        else:
            heading = f"result {number:,}"
        lines = [
            heading,
            f"  first:  {self._text(case.first)}",
            f"  second: {self._text(case.second)}",
            *self._close_up(case),
            f"  they part at stage {place + 1} of the {_SIDE_NAMES[side]}, {step}",
        ]
        text = self._without_secrets("\n".join(lines), case)
        given = case.inputs[0] if case.inputs else None
        return Difference(number, given, case.first, case.second, step, text)

    def _close_up(self, case: _Case) -> list[str]:
        """Return lines that show where two results differ, if they are too long to show whole."""
        if len(case.first) != 1 or len(case.second) != 1:
            return []
        [ours] = case.first
        [theirs] = case.second
        if type(ours) is not type(theirs) or type(ours) not in (dict, str, list, tuple):
            return []
        if all(len(self._whole_text(result, case)) <= _WIDTH for result in (ours, theirs)):
            return []
        if type(ours) is dict:
            ours, theirs = self._without_equal_fields(ours, theirs)
        texts = [self._whole_text(ours, case), self._whole_text(theirs, case)]
        if texts[0] == texts[1]:  # they differ in a secret, or in the order of their fields
            return []
        start = _shared_prefix_length(*texts) - _CLOSE_UP_LEAD
        if start > 0:
            texts = [f"…{text[start:]}" for text in texts]
        return [
            f"  where they differ, the {side} has: {shorten(text, _CLOSE_UP_WIDTH)}"
            for side, text in zip(_SIDE_NAMES, texts, strict=True)
        ]

    def _without_equal_fields(self, ours: Record, theirs: Record) -> tuple[Record, Record]:
        shared = ours.keys() & theirs.keys()
        equal = {name for name in shared if same(ours[name], theirs[name], rtol=self.rtol)}
        our_rest = {name: value for name, value in ours.items() if name not in equal}
        their_rest = {name: value for name, value in theirs.items() if name not in equal}
        return our_rest, their_rest

    def _whole_text(self, value: Any, case: _Case) -> str:
        """Return a value's text uncut, because a secret that is cut could not be hidden."""
        text = show(self._with_stars(value), sys.maxsize)
        return self._without_secrets(text, case)

    def _without_secrets(self, text: str, case: _Case) -> str:
        for run in self.runs:
            text = run.binder.hide(text, *case.inputs, *case.first, *case.second)
        return text

    def _with_stars(self, value: Any) -> Any:
        for run in self.runs:
            value = run.binder.with_stars(value)
        return value

    def _text(self, values: list[Any]) -> str:
        texts = [preview(self._with_stars(value), _WIDTH) for value in values[:_MOST_RESULTS_SHOWN]]
        if len(values) > _MOST_RESULTS_SHOWN:
            texts.append("…")
        return ", ".join(texts) or "nothing"


def _shared_prefix_length(ours: Sequence[Any], theirs: Sequence[Any]) -> int:
    length = 0
    for our, their in zip(ours, theirs, strict=False):
        if our != their:
            break
        length += 1
    return length


def _failures_last(results: list[Any]) -> list[Any]:
    """Move the failures to the end, so that one does not shift all results after it."""
    return sorted(results, key=lambda result: type(result) is Failed)


def _joined(run: ProbedRun, outcomes: Iterable[Outcome]) -> Outcome:
    """Join the outcomes of all items into one."""
    whole = run.empty_outcome()
    for outcome in outcomes:
        for all_items, items in zip(whole.states, outcome.states, strict=True):
            all_items.extend(items)
    return whole
