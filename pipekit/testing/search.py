"""Searching for the smallest input that breaks a law."""

import inspect
import typing
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from itertools import chain, cycle, islice
from random import Random
from typing import Any, TypedDict

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky, HypothesisException, NoSuchExample

from pipekit.core.binder import Binder
from pipekit.core.copies import snapshot
from pipekit.core.errors import DataError, PipelineError
from pipekit.core.expression import loose
from pipekit.core.stage import Stage, leaves, variables_of, walk
from pipekit.core.traits import Role
from pipekit.runtime.execute import batches_of, execute
from pipekit.runtime.options import Options
from pipekit.runtime.pace import SAMPLE
from pipekit.runtime.run import Run
from pipekit.stages import each
from pipekit.testing.comparing import kept, shown
from pipekit.testing.strategies import inputs_like, is_record, messy_text, records_like
from pipekit.testing.walking import Fault, Route, pipelines_of, without_sleep

Law = Callable[[list[Any], list[str]], object]
"""Takes items, and a trace to add to. Raises a `Fault`, or returns False if it does not apply."""

MOST_FINDINGS = 4
LONG = 200
"""The length of the one long list that is tried, for what a stage does only after many items."""


class Settings(TypedDict, total=False):
    allow: type[Exception] | tuple[type[Exception], ...] | list[type[Exception]]
    examples: int
    seed: int


class Finding(AssertionError):
    """A broken law. `input` is the smallest that breaks it, and `stage` names the one at fault.

    `trait` is the trait or the stream class that the stage falsely declares, if that is the fault.
    """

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
    if stream is None:
        return execute(Run(source, Options(dry_run=True)), None).items
    with closing(batches_of(source, Binder())) as batches:
        wanted = (batch.items for batch in batches if loose(batch.layout.stream) == stream)
        return list(islice(chain.from_iterable(wanted), SAMPLE))


def _from_annotation(stages: tuple[Stage, ...]) -> st.SearchStrategy[Any]:
    with suppress(TypeError, ValueError, NameError, StopIteration, IndexError, HypothesisException):
        first = stages[0]
        hands_on = first.is_fused and first.settings_with(Role.SAME_ITEMS)
        if hands_on or first.definition == each.definition:
            inner = _from_annotation(pipelines_of(first)[0])
            return st.lists(inner, max_size=6) if first.definition == each.definition else inner
        parameters = inspect.signature(first.definition.func, eval_str=True).parameters
        kind = next(iter(parameters.values())).annotation
        kind = typing.get_args(kind)[0] if first.kind == "stream" else kind
        if typing.get_origin(kind) in (dict, Mapping) and Any in typing.get_args(kind):
            return st.dictionaries(messy_text(), st.none() | st.integers() | messy_text())
        if kind not in (str, Any, inspect.Parameter.empty):
            strategy = st.from_type(kind)
            strategy.validate()
            return strategy
    return messy_text()


class _Search:
    """Keeps the smallest input of each distinct fault."""

    def __init__(self, law: Law, allowed: tuple[type[Exception], ...]) -> None:
        self.law, self.allowed = law, allowed
        self.smallest: dict[Any, Fault] = {}
        self.shrunk: set[Any] = set()
        self.shrinking: Any = None
        self.passed = 0
        self.longest_passed: list[Any] = []

    def fault_of(self, items: list[Any]) -> Any:
        trace: list[str] = []
        items = kept(items)
        try:
            applies = self.law(snapshot(items), trace) is not False
        except Fault as fault:
            key = fault.stage, fault.kind
            is_allowed = fault.is_allowable and isinstance(fault.__cause__, self.allowed)
            if is_allowed or key in self.shrunk:
                return None
            fault.items = fault.own_items or items
            fault.trace = [] if fault.own_items else trace
            if len(shown(fault.items)) <= len(shown(self.smallest.get(key, fault).items)):
                self.smallest[key] = fault
            return key
        self.passed += applies
        if applies and len(items) > len(self.longest_passed):
            self.longest_passed = items
        return None

    def _has_the_fault(self, items: list[Any]) -> bool:
        key = self.fault_of(items)
        self.shrinking = self.shrinking or key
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
        if self.fault_of(items):
            bisect_left(range(LONG), True, key=lambda size: bool(self.fault_of(items[:size])))

    def explore(self, one: st.SearchStrategy[Any], examples: int, seed: int, *, many: bool) -> None:
        """Try a strategy's edge cases, and then what it draws."""
        for edge in getattr(one, "edges", []):
            if (key := self.fault_of([edge])) and isinstance(edge, dict):
                self.shrunk.add(key)  # one changed field is as small as a record's fault gets
        strategy = st.lists(one, max_size=6) if many else one.map(lambda item: [item])
        quiet = hypothesis.Verbosity.quiet
        settings = hypothesis.settings(
            max_examples=examples, database=None, deadline=None, verbosity=quiet
        )
        with suppress(NoSuchExample):
            for _ in range(MOST_FINDINGS):
                self.shrinking = None
                with suppress(Flaky):  # a stage with hidden state need not fail twice
                    hypothesis.find(
                        strategy, self._has_the_fault, settings=settings, random=Random(seed)
                    )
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

    A law that `is_extra` need not apply to any input. It gets a quarter as many, and a long one.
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
    """Put a clear refusal of bad data last, as it is less of a surprise than any other fault."""
    cause = fault.__cause__
    return isinstance(cause, DataError), cause is not None, fault.kind in (KeyError, TypeError)


def _finding(route: Route, faults: list[Fault], many: bool, seed: int) -> Finding:
    lines = []
    for fault in faults[:MOST_FINDINGS]:
        lines.append(f"{fault.stage.title if fault.stage else fault.subject} {fault.problem}")
        lines += [f"  {line}" for line in (f"input: {shown(fault.items)}", *fault.trace)]
    secrets = Binder()
    for name in (name for stage in walk(route.pipeline.stages) for name in variables_of(stage)):
        with suppress(PipelineError):
            secrets.environment(name)
    finding = Finding(secrets.hide("\n".join([*lines, f"to find this again, pass seed={seed}"])))
    fault = faults[0]
    finding.input, finding.seed = fault.items if many else fault.items[0], seed
    finding.stage = fault.stage.name if fault.stage else None
    finding.trait = fault.trait
    finding.__cause__ = fault.__cause__
    return finding
