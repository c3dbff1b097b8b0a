"""The laws: properties that a pipeline should have for any input.

Each law takes `inputs`, which is a Hypothesis strategy, some examples to vary, or None. It also
takes these keywords:

- `allow`: the exceptions that are expected.
- `examples`: how many inputs to make up, or 0 to try only those that are given.
- `seed`: the seed of the search.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from inspect import Parameter, signature
from itertools import chain
from typing import Any, NamedTuple, Unpack

from pipekit.core.binder import Binder
from pipekit.core.copies import snapshot
from pipekit.core.definition import definition_of
from pipekit.core.errors import PipelineError, explain
from pipekit.core.expression import Expression
from pipekit.core.functions import is_async, parts_of
from pipekit.core.labels import name_of
from pipekit.core.pipeline import Declared, Pipeline
from pipekit.core.stage import Stage, leaves, walk
from pipekit.core.waiting import blocking
from pipekit.runtime.preparation import with_clock
from pipekit.stages import each, parallel, where
from pipekit.testing.comparing import (
    Replayable,
    check_rtol,
    divergence,
    fresh_copy,
    replayable_copy,
    same,
    shown,
)
from pipekit.testing.declarations import Declarations
from pipekit.testing.search import Settings, search
from pipekit.testing.walking import (
    DIRECTLY_WITHIN,
    NOW,
    Fault,
    Route,
    Walker,
    cause_of,
    paths,
    raises,
    streams_in,
)

__tracebackhide__ = True  # pytest shows the user's frames, and not the laws'


MOST_INNER_CALLS = 20
"""Of the calls that a stage makes to the stages within it, this many are checked."""
_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD

States = list[list[Any]]
"""The items before the first stage, and after each."""


def _for_each_stream(pipeline: Any, law: Any, inputs: Any, settings: Any) -> None:
    """Search for inputs that break a law, which takes a route, the items and a trace."""
    for stream in streams_in(pipeline):
        route = Route(pipeline, stream)
        search(route, partial(law, route), inputs, **settings)


def check(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """Check that no stage raises or changes its input, and that each does what it declares.

    Each must also give the same result a second time, after being written as text and parsed,
    and when it is streamed. A source supplies the examples. A sink is never opened.

    >>> check(strip | lowercase)
    """
    if isinstance(inputs, Iterator):  # each search reads them
        inputs = list(inputs)
    for stream in streams_in(pipeline):
        for path in paths(Pipeline([pipeline]).stages, stream):
            route = Route(path, stream)
            declarations = Declarations(route)
            if declarations.walkers:
                search(route, declarations, inputs, many=True, is_extra=True, **settings)
            search(route, partial(_check, route), inputs, **settings)


def _check(route: Route, start: list[Any], trace: list[str]) -> None:
    items = start
    for walker in route.walkers:
        items = _examined(walker, items, trace)
    if route.walkers:
        _read_lazy_results(items, route.walkers[-1])
    try:
        results = route.pipeline.stream(fresh_copy(start))
        streamed = [replayable_copy(result) for result in results]
    except Exception as error:
        streamed = [explain(error)]
    if not same(streamed, items):
        raise Fault(f"gives {shown(streamed)} when it is streamed")


def _read_lazy_results(results: list[Any], last: Walker) -> None:
    """Read the iterators among the results, and blame the last stage if one of them raises."""
    for leaf in leaves(results):
        if type(leaf) is Replayable:
            leaf.first()
            if leaf.error:
                raise Fault.of(leaf.error, last) from leaf.error


def _examined(walker: Walker, items: list[Any], trace: list[str]) -> list[Any]:
    """Return a stage's results, or raise a `Fault` if it is not pure."""
    given = snapshot(items)
    results = walker(given, trace)
    _examine_within(walker)
    if not same(given, items, strictly=True):
        raise Fault(f"changes its input, to {shown(given)}", walker, "mutates")
    if any(isinstance(leaf, Iterator) for leaf in leaves(items)):
        return results  # a file or the like cannot be read again
    twins = {"a second time": walker, "after a trip through text": _through_text(walker)}
    for when, twin in twins.items():
        if twin is None:
            continue
        again = twin(snapshot(items), [])
        if not same(again, results):
            raise Fault(f"gives {shown(again)} {when}", walker, when)
    return results


def _examine_within(walker: Walker) -> None:
    """Examine the stages within a stage, on what they were given in its last call."""
    events = [event for event in walker.events if event.depth == DIRECTLY_WITHIN]
    for event in events[:MOST_INNER_CALLS]:
        inputs = event.before if event.stage.kind == "stream" else [event.before]
        try:
            _examined(walker.within(event.stage), inputs, [])
        except Fault as fault:
            if fault.__cause__ is None:  # what it raises, the stage around it has handled
                raise


@lru_cache(maxsize=64)
def _through_text(walker: Walker) -> Walker | None:
    """Write a stage as text and parse that. Return None if the stage has no text form."""
    try:
        use = list(_own_names((walker.stage,)))
        [stage] = Pipeline.from_names(walker.pipeline.names, use=use, trusted=True).stages
    except PipelineError:
        return None
    [stage] = with_clock([stage], NOW)
    return Walker(walker.place, stage)


def _own_names(stages: tuple[Stage, ...]) -> Iterator[dict[str, Any]]:
    """Yield the `use=` entries that are needed to parse the text of these stages."""
    for stage in walk(stages):
        func = stage.definition.func
        alias = stage.alias or ""
        if parts_of(func) or alias.startswith("str."):
            continue
        module = str(getattr(func, "__module__", ""))
        if alias or not module.startswith(("pipekit.", "builtins")):
            dotted_name = alias or name_of(func)
            yield {dotted_name.rpartition(".")[2]: Declared(stage.definition)}
        for value in stage.referenced():
            if callable(value):
                yield {name_of(definition_of(value).func): value}
            if isinstance(value, Expression):
                yield from _own_names_in(value)


def _own_names_in(expression: Expression) -> Iterator[dict[str, Any]]:
    for node in expression.root.walk():
        if node.operation == "own stage":
            yield from _own_names(node.value)


def idempotent(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """Check that running the pipeline on its own output changes nothing.

    >>> idempotent(collapse_spaces)
    """

    def law(route: Route, items: list[Any], trace: list[str]) -> None:
        first = route.walk(items, trace)
        trace.append("and again:")
        second = route.walk(first[-1], trace)
        if not same(second[-1], first[-1]):
            raise _not_idempotent(route, first, second)

    _for_each_stream(pipeline, law, inputs, settings)


def _not_idempotent(route: Route, first: States, second: States) -> Fault:
    """Blame a stage that changes its own output in one of two passes, or else all the stages.

    The search starts where the second pass last held the output of the first, as the stages before
    that undo each other.
    """
    once = first[-1]
    twice = second[-1]
    start = _last_true([same(state, once) for state in second])
    for place in [*range(start, len(route.walkers)), *range(start)]:
        walker = route.walkers[place]
        for output in (first[place + 1], second[place + 1]):
            try:
                again = walker(snapshot(output), [])
            except Fault:
                continue  # it gives another type than it takes, as `str.split` does
            if not same(again, output):
                change = f"it changes its own output, {shown(output)}, to {shown(again)}"
                return Fault(f"is not idempotent: {change}", walker)
    change = f"together they change {shown(once)} to {shown(twice)}"
    return Fault(f"clash: none changes its own output here, but {change}", subject="the stages")


def _last_true(flags: list[bool]) -> int:
    """Return the place of the last true flag. The stage with that place follows that state."""
    return max(place for place, flag in enumerate(flags) if flag)


def equivalent(
    first: Any, second: Any, inputs: Any = None, *, rtol: float = 0, **settings: Unpack[Settings]
) -> None:
    """Check that two pipelines give the same results, or fail on the same inputs in the same way.

    Two numbers may differ by `rtol` times the larger.

    >>> equivalent(strip | remove_spaces, remove_spaces)
    """
    check_rtol(rtol)
    for stream in streams_in(first, second):
        ours = Route(first, stream)
        theirs = Route(second, stream)
        law = partial(_agree, ours, theirs, rtol)
        search(ours, law, inputs, many=theirs.needs_many, **settings)


def _agree(first: Route, second: Route, rtol: float, items: list[Any], trace: list[str]) -> bool:
    """Raise a `Fault` if two routes differ on some items. Return False if both fail alike."""
    trace.append("the first:")
    ours = _states_or_fault(first, items, trace)
    trace.append("the second:")
    theirs = _states_or_fault(second, items, trace)
    if isinstance(ours, Fault):
        if isinstance(theirs, Fault) and ours.kind is theirs.kind:
            return False
        raise _only_one_fails(ours)
    if isinstance(theirs, Fault):
        raise _only_one_fails(theirs)
    if not same(ours[-1], theirs[-1], rtol=rtol):
        found = divergence(ours, theirs, rtol)
        route = second if found.is_in_other else first
        problem = f"is where the two part: {shown(ours[-1])} is not {shown(theirs[-1])}"
        raise Fault(problem, route.walkers[found.place])
    return True


def _states_or_fault(route: Route, items: list[Any], trace: list[str]) -> States | Fault:
    try:
        return route.walk(items, trace)
    except Fault as fault:
        assert fault.stage
        trace.append(f"{fault.stage.title} {fault.problem}")
        return fault


def _only_one_fails(fault: Fault) -> Fault:
    return Fault(f"{fault.problem}, and the other does not", fault.stage, fault.kind)


class _Verdict(NamedTuple):
    """Whether a predicate is true of all items, and what it raised if it could not tell."""

    holds: bool
    error: BaseException | None = None


_Test = Callable[[list[Any]], _Verdict]


def _test_of(predicate: Any) -> _Test:
    """Make the test of all items, from a function or an expression as `where` takes it."""
    keep = each(where(predicate))

    def test(items: list[Any]) -> _Verdict:
        try:
            passing = keep(fresh_copy(items))
        except PipelineError:
            raise
        except Exception as error:
            return _Verdict(False, cause_of(error))
        return _Verdict(len(passing) == len(items))

    return test


def _name_of_predicate(predicate: Any) -> Any:
    if callable(predicate):
        return name_of(predicate)
    return getattr(predicate, "source", predicate)


class _Judgement(NamedTuple):
    """What a predicate says of a route's results."""

    results: list[Any]
    holds: bool
    blamed: Walker | None
    """If it does not hold, the stage after which it never holds again, or else the last stage."""


def _judged(route: Route, states: States, test: _Test, name: str) -> _Judgement:
    """Test each state of a route. Raise a `Fault` if the predicate raises on the results."""
    verdicts = [test(state) for state in states]
    results = states[-1]
    holds, error = verdicts[-1]
    if holds:
        return _Judgement(results, holds=True, blamed=None)
    blamed = _blamed(route, [verdict.holds for verdict in verdicts])
    if error is not None:
        problem = f"leads to {shown(results)}, for which {name} {raises(error)}"
        kind = "predicate", type(error)
        # `allow=` must not excuse this, as it would hide a wrong result.
        raise Fault(problem, blamed, kind, is_allowable=False) from error
    return _Judgement(results, holds=False, blamed=blamed)


def _blamed(route: Route, held: list[bool]) -> Walker | None:
    if any(held):
        return route.walkers[_last_true(held)]
    return route.walkers[-1] if route.walkers else None


def _takes_input_too(predicate: Any) -> bool:
    """Tell whether a predicate needs two arguments."""
    try:
        parameters = signature(predicate).parameters.values()
    except (TypeError, ValueError):  # an expression, or a function in C
        return False
    required = [
        parameter
        for parameter in parameters
        if parameter.kind in _POSITIONAL and parameter.default is Parameter.empty
    ]
    return len(required) == 2


def _with_input(predicate: Any, items: list[Any]) -> _Test:
    """Make the test of the results of one input, from a predicate of the input and a result."""
    ask = blocking(predicate) if is_async(predicate) else predicate
    return _test_of(lambda result: ask(fresh_copy(items[0]), result))


def ensures(
    pipeline: Any,
    predicate: Callable[[Any], object] | Callable[[Any, Any], object] | Expression | str,
    inputs: Any = None,
    **settings: Unpack[Settings],
) -> None:
    """Check that a predicate is true of every result. One of two arguments gets the input first.

    >>> ensures(strip | truncate(5), lambda text: len(text) <= 5)
    >>> ensures(strip, lambda text, result: result in text)
    """
    test_of_results = None if _takes_input_too(predicate) else _test_of(predicate)
    name = _name_of_predicate(predicate)

    def law(route: Route, items: list[Any], trace: list[str]) -> bool:
        if route.needs_many and not test_of_results:
            raise PipelineError(
                "the pipeline has a stream stage, so a result has no single input\n"
                "give ensures a predicate of the result alone, or test the other stages"
            )
        test = test_of_results or _with_input(predicate, items)
        results, holds, blamed = _judged(route, route.walk(items, trace), test, name)
        if not holds:
            raise Fault(f"leads to {shown(results)}, for which {name} is not true", blamed)
        return bool(results)

    _for_each_stream(pipeline, law, inputs, settings)


def preserves(
    pipeline: Any,
    predicate: Callable[[Any], object] | Expression | str,
    inputs: Any = None,
    **settings: Unpack[Settings],
) -> None:
    """Check that a predicate which is true of an input is true of its results too.

    >>> preserves(strip | uppercase, str.isascii)
    """
    test = _test_of(predicate)
    name = _name_of_predicate(predicate)

    def applies_to(items: list[Any]) -> bool:
        holds, error = test(items)
        if error is not None:
            hint = f"to skip such inputs, pass allow={type(error).__name__}"
            subject = f"the predicate, {name},"
            raise Fault(f"{raises(error)}\n  {hint}", None, type(error), subject) from error
        return holds

    def law(route: Route, items: list[Any], trace: list[str]) -> bool:
        if not items or not applies_to(items):
            return False
        judgement = _judged(route, route.walk(items, trace), test, name)
        if not judgement.holds:
            raise Fault(f"does not preserve {name}", judgement.blamed)
        return True

    _for_each_stream(pipeline, law, inputs, settings)


def round_trips(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """Check that the pipeline's inverse gives back the input.

    >>> round_trips(rename(a="b"), [{"a": 1}], allow=DataError)
    """
    for stream in streams_in(pipeline):
        Route(pipeline, stream).pipeline.inverse()  # fails now, and names each stage that has none

    @cache
    def inverse_of(walker: Walker) -> Route:
        return Route(walker.pipeline.inverse())

    def law(route: Route, items: list[Any], trace: list[str]) -> None:
        states = route.walk(items, trace)
        back = states.pop()
        for walker in reversed(route.walkers):
            try:
                back = inverse_of(walker).walk(back, trace)[-1]
            except Fault as fault:
                fault.problem = f"has an inverse that {fault.problem}"
                fault.stage = walker
                raise
            before = states.pop()
            if not same(back, before):
                raise Fault(f"is not undone: {shown(before)} comes back as {shown(back)}", walker)

    _for_each_stream(pipeline, law, inputs, settings)


def parallel_safe(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """Check that no result depends on which items the same worker saw before.

    >>> parallel_safe(lowercase | words)
    """
    routes = [Route(pipeline, stream) for stream in streams_in(pipeline)]
    try:
        for route in routes:
            parallel(route.pipeline)  # it refuses a stage that workers cannot share
    except PipelineError as error:
        raise AssertionError(str(error)) from None

    def law(route: Route, items: list[Any], trace: list[str]) -> None:
        for walker in route.walkers:
            line: list[str] = []  # left out of the trace if `_apart` raises
            results = walker(snapshot(items), line, fresh=True)
            apart = _apart(walker, snapshot(items))
            trace += line
            if apart is not None and not same(apart, results):
                problem = "keeps something between items: shared among workers, it gives"
                raise Fault(f"{problem} {shown(apart)}", walker)
            items = results

    _for_each_stream(pipeline, law, inputs, {**settings, "many": True})


def _apart(walker: Walker, items: list[Any]) -> list[Any] | None:
    """Return a stage's results when each item is handled alone, or None if no worker runs it."""
    if walker.stage.whole:
        return _reduced_apart(walker, items)
    if not walker.stage.is_fused:
        return None
    last_to_first = [walker([item], [], fresh=True) for item in reversed(items)]
    return list(chain.from_iterable(reversed(last_to_first)))


def _reduced_apart(walker: Walker, items: list[Any]) -> list[Any]:
    """Reduce each item alone, and combine the partial results."""
    bound = Binder().bind(walker.stage)
    reducer = bound.func(*bound.args, **bound.kwargs)
    try:
        total = reducer.partial(())
        for item in items:
            total = reducer.combine(total, reducer.partial([item]))
        return list(reducer.finish(total))
    except Exception as error:
        raise Fault(f"cannot combine: {explain(error)}", walker) from error
