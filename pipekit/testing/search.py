"""Searching for the smallest input that breaks a law."""

import inspect
import typing
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from itertools import chain, cycle, islice
from random import Random
from typing import Any, NamedTuple, TypedDict

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky, HypothesisException, NoSuchExample

from pipekit.core.binder import Binder
from pipekit.core.copies import snapshot
from pipekit.core.errors import DataError, PipelineError
from pipekit.core.expression import loose
from pipekit.core.stage import Stage, leaves, variables_of, walk
from pipekit.core.traits import Role
from pipekit.runtime.cuts import SAMPLE
from pipekit.runtime.execute import batches_of, execute
from pipekit.runtime.options import Options
from pipekit.runtime.run import Run
from pipekit.stages import each
from pipekit.testing.comparing import replayable_copy, shown
from pipekit.testing.strategies import inputs_like, is_record, messy_text, records_like
from pipekit.testing.walking import Fault, Route, Walker, pipelines_of, without_sleep

Law = Callable[[list[Any], list[str]], object]
"""A function of some items and of a trace, to which it adds lines.

It raises a `Fault` if the law is broken, and returns False if the law does not apply to the items.
"""

MOST_FINDINGS = 4
MOST_LIST_ITEMS = 6
"""A list that is made up has at most this many items."""
LONG = 200
"""The length of the one long list that is tried, for what a stage does only after many items."""
_NO_USABLE_ANNOTATION = (
    TypeError,
    ValueError,
    NameError,
    StopIteration,
    IndexError,
    HypothesisException,
)


class Settings(TypedDict, total=False):
    """The keywords that every law takes."""

    allow: type[Exception] | tuple[type[Exception], ...] | list[type[Exception]]
    examples: int
    seed: int


class Finding(AssertionError):
    """A broken law. `input` is the smallest that breaks it, and `stage` names the one at fault.

    `trait` is the trait or the stream class that the stage falsely declares, if that is the fault.
    """

    __module__ = "pipekit.testing"  # a traceback shows where users import it from

    input: Any
    stage: str | None
    trait: str | None
    seed: int


def _given(route: Route, inputs: Any) -> list[Any] | None:
    """Return the inputs that the caller or the source gives, or None if all must be made up."""
    stages = route.whole.stages
    if inputs is None and stages and stages[0].kind == "source":
        if route.samples is None:  # a pipe can be read only once
            route.samples = _samples(stages[:1], route.stream)
        given = route.samples
    elif inputs is None or isinstance(inputs, st.SearchStrategy):
        return None
    elif isinstance(inputs, str | bytes) or is_record(inputs):
        given = [inputs]
    else:
        given = list(inputs)
    if not given:
        raise PipelineError("there is no example to learn from\ngive at least one")
    return given


def _strategy_for(route: Route, inputs: Any) -> st.SearchStrategy[Any]:
    if isinstance(inputs, st.SearchStrategy):
        return inputs
    given = _given(route, inputs)
    if given is None:
        return _from_annotation(route.pipeline.stages)
    if inputs is None and all(map(_is_row_of_text, given)):
        return records_like(given, gaps=False)  # a table has every cell
    return inputs_like(given)


def _is_row_of_text(item: Any) -> bool:
    return isinstance(item, dict) and set(map(type, item.values())) == {str}


def _samples(source: tuple[Stage, ...], stream: str | None) -> list[Any]:
    """Return the first items of a source, or those of one of its streams."""
    if stream is None:
        return execute(Run(source, Options(dry_run=True)), None).items
    with closing(batches_of(source, Binder())) as batches:
        wanted = (batch.items for batch in batches if loose(batch.layout.stream) == stream)
        return list(islice(chain.from_iterable(wanted), SAMPLE))


def _from_annotation(stages: tuple[Stage, ...]) -> st.SearchStrategy[Any]:
    """Return a strategy for what the first stage takes, or for text if that is not known."""
    try:
        return _input_of(stages[0])
    except _NO_USABLE_ANNOTATION:
        return messy_text()


def _input_of(stage: Stage) -> st.SearchStrategy[Any]:
    if stage.definition == each.definition:
        members = _from_annotation(pipelines_of(stage)[0])
        return st.lists(members, max_size=MOST_LIST_ITEMS)
    if stage.is_fused and stage.settings_with(Role.SAME_ITEMS):
        return _from_annotation(pipelines_of(stage)[0])

    parameters = inspect.signature(stage.definition.func, eval_str=True).parameters
    annotation = next(iter(parameters.values())).annotation
    if stage.kind == "stream":
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) in (dict, Mapping) and Any in typing.get_args(annotation):
        return st.dictionaries(messy_text(), st.none() | st.integers() | messy_text())
    if annotation in (str, Any, inspect.Parameter.empty):
        return messy_text()
    strategy = st.from_type(annotation)
    strategy.validate()
    return strategy


class _FaultKey(NamedTuple):
    """What two faults share if they are the same fault on different inputs."""

    stage: Walker | None
    kind: Any


class _Search:
    """Tries a law on inputs, and keeps the smallest input of each distinct fault."""

    def __init__(self, law: Law, allowed: tuple[type[Exception], ...]) -> None:
        self.law = law
        self.allowed = allowed
        self.smallest: dict[_FaultKey, Fault] = {}
        self.shrunk: set[_FaultKey] = set()
        """The faults that are as small as they get, which the search now passes over."""
        self.shrinking: _FaultKey | None = None
        """The fault for which Hypothesis is seeking a smaller input."""
        self.passed = 0
        """The number of inputs to which the law applied, and for which it held."""
        self.longest_passed: list[Any] = []

    def fault_of(self, items: list[Any]) -> _FaultKey | None:
        """Try the law on some items, and return the key of any fault that is still sought."""
        trace: list[str] = []
        items = replayable_copy(items)
        try:
            applies = self.law(snapshot(items), trace) is not False
        except Fault as fault:
            return self._record(fault, items, trace)
        if applies:
            self.passed += 1
            if len(items) > len(self.longest_passed):
                self.longest_passed = items
        return None

    def _record(self, fault: Fault, items: list[Any], trace: list[str]) -> _FaultKey | None:
        key = _FaultKey(fault.stage, fault.kind)
        is_allowed = fault.is_allowable and isinstance(fault.__cause__, self.allowed)
        if is_allowed or key in self.shrunk:
            return None
        if fault.own_items:
            fault.items = fault.own_items
            fault.trace = []
        else:
            fault.items = items
            fault.trace = trace
        so_far = self.smallest.get(key, fault)
        if len(shown(fault.items)) <= len(shown(so_far.items)):
            self.smallest[key] = fault
        return key

    def _has_the_fault(self, items: list[Any]) -> bool:
        """Tell whether items show the fault that is being shrunk, which is the first one found."""
        key = self.fault_of(items)
        if self.shrinking is None:
            self.shrinking = key
        return key is not None and key == self.shrinking

    def try_given(self, given: list[Any], *, many: bool) -> None:
        """Try each input alone and, for a law that takes many, all of them together."""
        for item in given:
            self.fault_of([item])
        if many:
            self.fault_of(given)

    def try_long(self) -> None:
        """Repeat the longest list that has passed. If that fails, find how long it must be."""
        items = list(islice(cycle(self.longest_passed), LONG))

        def fails_with(size: int) -> bool:
            return self.fault_of(items[:size]) is not None

        if fails_with(LONG):
            bisect_left(range(LONG), True, key=fails_with)  # `fault_of` keeps the shortest

    def explore(
        self, inputs: st.SearchStrategy[Any], examples: int, seed: int, *, many: bool
    ) -> None:
        """Try a strategy's edge cases, and then what it draws."""
        for edge in getattr(inputs, "edges", []):
            key = self.fault_of([edge])
            if key and isinstance(edge, dict):
                self.shrunk.add(key)  # one changed field is as small as a record's fault gets
        if many:
            lists = st.lists(inputs, max_size=MOST_LIST_ITEMS)
        else:
            lists = inputs.map(lambda item: [item])
        settings = hypothesis.settings(
            max_examples=examples,
            database=None,
            deadline=None,
            verbosity=hypothesis.Verbosity.quiet,
        )
        with suppress(NoSuchExample):
            for _ in range(MOST_FINDINGS):
                self._find_and_shrink(lists, settings, seed)

    def _find_and_shrink(
        self, lists: st.SearchStrategy[Any], settings: hypothesis.settings, seed: int
    ) -> None:
        """Find one more fault at its smallest, or raise `NoSuchExample`."""
        self.shrinking = None
        with suppress(Flaky):  # a stage with hidden state need not fail twice
            hypothesis.find(lists, self._has_the_fault, settings=settings, random=Random(seed))
        if self.shrinking is not None:
            self.shrunk.add(self.shrinking)


@without_sleep()
def search(
    route: Route,
    law: Law,
    inputs: Any,
    *,
    many: bool = False,
    is_extra: bool = False,
    allow: Any = (),
    examples: int = 200,
    seed: int = 0,
) -> None:
    """Raise a `Finding` with each distinct fault, at its smallest input.

    With `many`, the law gets lists of several items. A law that `is_extra` may apply to no input
    at all. It gets a quarter as many inputs, and one long list.
    """
    __tracebackhide__ = True
    if examples < 0:
        raise PipelineError(f"examples is {examples}\ngive 0 or more")
    many = many or route.needs_many
    state = _Search(law, tuple(leaves(allow)))
    if examples and is_extra:
        state.explore(_strategy_for(route, inputs), max(examples // 4, 1), seed, many=many)
        if not state.smallest:
            state.try_long()
    elif examples:
        state.explore(_strategy_for(route, inputs), examples, seed, many=many)
    elif given := _given(route, inputs):
        state.try_given(given, many=many)
    else:
        raise PipelineError(
            "with 0 examples only the given inputs are tried, and there are none\n"
            "give a list of inputs, or ask for 1 example or more"
        )
    if state.smallest:
        raise _finding(route, sorted(state.smallest.values(), key=_rank), many, seed)
    if not (state.passed or is_extra):
        raise AssertionError("nothing was tested: each input was allowed to fail, or did not apply")


def _rank(fault: Fault) -> tuple[bool, ...]:
    """Sort the most surprising faults first: wrong results, and last a refusal of bad data."""
    is_refusal = isinstance(fault.__cause__, DataError)
    is_exception = fault.__cause__ is not None
    is_about_shape = fault.kind in (KeyError, TypeError)
    return is_refusal, is_exception, is_about_shape


def _finding(route: Route, faults: list[Fault], many: bool, seed: int) -> Finding:
    """Return the error that describes the faults. Its attributes are those of the first."""
    lines = []
    for fault in faults[:MOST_FINDINGS]:
        subject = fault.stage.title if fault.stage else fault.subject
        lines.append(f"{subject} {fault.problem}")
        lines.append(f"  input: {shown(fault.items)}")
        lines += [f"  {line}" for line in fault.trace]
    lines.append(f"to find this again, pass seed={seed}")

    first = faults[0]
    finding = Finding(_without_variables("\n".join(lines), route))
    finding.input = first.items if many else first.items[0]
    finding.stage = first.stage.name if first.stage else None
    finding.trait = first.trait
    finding.seed = seed
    finding.__cause__ = first.__cause__
    return finding


def _without_variables(text: str, route: Route) -> str:
    """Hide the values of the environment variables that a route's stages use."""
    binder = Binder()
    for stage in walk(route.pipeline.stages):
        for name in variables_of(stage):
            with suppress(PipelineError):  # it is not set
                binder.environment(name)
    return binder.hide(text)
