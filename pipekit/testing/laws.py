"""What should hold for a pipeline, on any input.

Each law takes `inputs`: a strategy, some examples to vary, or None. It also takes `allow`, the
exceptions that are expected; `examples`, how many inputs to make up, or 0 to try only those
given; and `seed`.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial, reduce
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
from pipekit.testing.comparing import Lazy, check_rtol, kept, parting, replayed, same, shown
from pipekit.testing.declarations import Declarations
from pipekit.testing.search import Settings, search
from pipekit.testing.walking import NOW, Fault, Route, Walker, cause_of, paths, raises, streams_in

__tracebackhide__ = True  # pytest shows the user's frames, and not the laws'


def _own_names(stages: tuple[Stage, ...]) -> Iterator[dict[str, Any]]:
    """Yield the `use=` entries that are needed to parse the text of these stages."""
    for stage in walk(stages):
        func = stage.definition.func
        module = str(getattr(func, "__module__", ""))
        if parts_of(func) or (stage.alias or "").startswith("str."):
            continue
        if stage.alias or not module.startswith(("pipekit.", "builtins")):
            yield {(stage.alias or name_of(func)).rpartition(".")[2]: Declared(stage.definition)}
        for value in stage.referenced():
            if callable(value):
                yield {name_of(definition_of(value).func): value}
            for node in value.root.walk() if isinstance(value, Expression) else ():
                yield from _own_names(node.value) if node.operation == "own stage" else ()


@lru_cache(maxsize=64)
def _through_text(walker: Walker) -> Walker | None:
    try:
        use = [*_own_names((walker.stage,))]
        [stage] = Pipeline.from_names(walker.pipeline.names, use=use, trusted=True).stages
    except PipelineError:
        return None  # it has no text form, so there is nothing to compare
    return Walker(walker.place, with_clock([stage], NOW)[0])


def _for_each_stream(pipeline: Any, law: Any, inputs: Any, settings: Any) -> None:
    for stream in streams_in(pipeline):
        search(route := Route(pipeline, stream), partial(law, route), inputs, **settings)


def check(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """No stage raises, changes its input, or answers differently a second time or through text.

    Each does what it declares, and streaming gives what calling gives. A source supplies the
    examples; a sink is never opened.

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
    for lazy in (one for one in leaves(items) if type(one) is Lazy and route.walkers):
        lazy.first()
        if lazy.error:
            raise Fault.of(lazy.error, route.walkers[-1]) from lazy.error
    try:
        streamed: Any = list(map(kept, route.pipeline.stream(replayed(snapshot(start)))))
    except Exception as error:
        streamed = [explain(error)]
    if not same(streamed, items):
        raise Fault(f"gives {shown(streamed)} when it is streamed")


def _examined(walker: Walker, items: list[Any], trace: list[str]) -> list[Any]:
    """Return a stage's results, if it is pure. The stages within it are examined first."""
    given = snapshot(items)
    results = walker(given, trace)
    for event in [one for one in walker.events if one.depth == 2][:20]:
        inputs = event.before if event.stage.kind == "stream" else [event.before]
        try:
            _examined(walker.within(event.stage), inputs, [])
        except Fault as fault:
            if fault.__cause__ is None:  # what it raises, the stage around it has handled
                raise
    if not same(given, items, strictly=True):
        raise Fault(f"changes its input, to {shown(given)}", walker, "mutates")
    if any(isinstance(one, Iterator) for one in leaves(items)):
        return results  # a file or the like cannot be read again
    twins = {"a second time": walker, "after a trip through text": _through_text(walker)}
    for when, other in twins.items():
        if other and not same(again := other(snapshot(items), []), results):
            raise Fault(f"gives {shown(again)} {when}", walker, when)
    return results


def idempotent(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """Running the pipeline on its own output changes nothing.

    >>> idempotent(collapse_spaces)
    """

    def law(route: Route, items: list[Any], trace: list[str]) -> None:
        first = route.walk(items, trace)
        trace.append("and again:")
        second = route.walk(first[-1], trace)
        if not same(second[-1], first[-1]):
            raise _not_idempotent(route, first, second)

    _for_each_stream(pipeline, law, inputs, settings)


def _not_idempotent(route: Route, first: list[list[Any]], second: list[list[Any]]) -> Fault:
    """Blame a stage that changes its own output, given the states of two passes, or else all.

    The search starts where the second pass last held the output of the first, as the stages before
    that undo each other.
    """
    once, twice = first[-1], second[-1]
    start = route.walkers.index(_stage_at_fault(route, [same(state, once) for state in second]))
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


def _stage_at_fault(route: Route, is_good: list[bool]) -> Walker:
    """Return the stage that follows the last good state."""
    return route.walkers[max(place for place, good in enumerate(is_good) if good)]


def equivalent(
    first: Any, second: Any, inputs: Any = None, *, rtol: float = 0, **settings: Unpack[Settings]
) -> None:
    """Two pipelines give the same results, or fail on the same inputs in the same way.

    Two numbers may differ by `rtol` times the larger.

    >>> equivalent(strip | remove_spaces, remove_spaces)
    """
    check_rtol(rtol)

    def outcome(route: Route, items: list[Any], trace: list[str]) -> Any:
        try:
            return route.walk(items, trace)
        except Fault as fault:
            trace.append(f"{fault.stage and fault.stage.title} {fault.problem}")
            return fault

    def law(routes: list[Route], items: list[Any], trace: list[str]) -> bool:
        trace.append("the first:")
        ours = outcome(routes[0], items, trace)
        trace.append("the second:")
        theirs = outcome(routes[1], items, trace)
        failures = [side for side in (ours, theirs) if isinstance(side, Fault)]
        if len(failures) == 2 and ours.kind is theirs.kind:
            return False
        if failures:
            fault = failures[0]
            raise Fault(f"{fault.problem}, and the other does not", fault.stage, fault.kind)
        if not same(ours[-1], theirs[-1], rtol=rtol):
            side, place = parting(ours, theirs, rtol)
            problem = f"is where the two part: {shown(ours[-1])} is not {shown(theirs[-1])}"
            raise Fault(problem, routes[side].walkers[place])
        return True

    for stream in streams_in(first, second):
        routes = [Route(first, stream), Route(second, stream)]
        search(routes[0], partial(law, routes), inputs, many=routes[1].needs_many, **settings)


class _Verdict(NamedTuple):
    """Whether a predicate is true of all items, and what it raised if it could not tell."""

    holds: bool
    error: BaseException | None = None


def _test_of(predicate: Any) -> Callable[[list[Any]], _Verdict]:
    """Make the test of all items, from a function or an expression as `where` takes it."""
    keep = each(where(predicate))

    def test(items: list[Any]) -> _Verdict:
        try:
            return _Verdict(len(keep(replayed(snapshot(items)))) == len(items))
        except PipelineError:
            raise
        except Exception as error:
            return _Verdict(False, cause_of(error))

    return test


def _called(predicate: Any) -> str:
    return name_of(predicate) if callable(predicate) else getattr(predicate, "source", predicate)


def _blamed(route: Route, verdicts: list[_Verdict]) -> Walker | None:
    """Return the stage after which a predicate never holds again, or else the last stage."""
    is_good = [verdict.holds for verdict in verdicts]
    if any(is_good):
        return _stage_at_fault(route, is_good)
    return route.walkers[-1] if route.walkers else None


def _raised_on_result(
    predicate: Any, results: list[Any], error: BaseException, stage: Walker | None
) -> Fault:
    """Make the fault of a result that cannot be judged. `allow=` would hide a wrong result."""
    problem = f"leads to {shown(results)}, for which {_called(predicate)} {raises(error)}"
    return Fault(problem, stage, ("predicate", type(error)), is_allowable=False)


def _takes_input_too(predicate: Any) -> bool:
    """Tell a predicate that needs two arguments."""
    try:
        parameters = inspect.signature(predicate).parameters.values()
    except (TypeError, ValueError):  # an expression, or a function in C
        return False
    positional = [one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return sum(one.default is one.empty for one in positional) == 2


def _with_input(predicate: Any, items: list[Any]) -> Callable[[list[Any]], _Verdict]:
    """Make the test of the results of one input, from a predicate of the input and a result."""
    ask = blocking(predicate) if is_async(predicate) else predicate
    return _test_of(lambda result: ask(replayed(snapshot(items[0])), result))


def ensures(
    pipeline: Any,
    predicate: Callable[[Any], object] | Callable[[Any, Any], object] | Expression | str,
    inputs: Any = None,
    **settings: Unpack[Settings],
) -> None:
    """Something is true of every result. A predicate of two arguments gets the input first.

    >>> ensures(strip | truncate(5), lambda text: len(text) <= 5)
    >>> ensures(strip, lambda text, result: result in text)
    """
    test_of_results = None if _takes_input_too(predicate) else _test_of(predicate)

    def law(route: Route, items: list[Any], trace: list[str]) -> bool:
        if route.needs_many and not test_of_results:
            raise PipelineError(
                "the pipeline has a stream stage, so a result has no single input\n"
                "give ensures a predicate of the result alone, or test the other stages"
            )
        test = test_of_results or _with_input(predicate, items)
        states = route.walk(items, trace)
        verdicts = [test(state) for state in states]
        holds, error = verdicts[-1]
        if error is not None:
            stage = _blamed(route, verdicts)
            raise _raised_on_result(predicate, states[-1], error, stage) from error
        if not holds:
            problem = f"leads to {shown(states[-1])}, for which {_called(predicate)} is not true"
            raise Fault(problem, _blamed(route, verdicts))
        return bool(states[-1])

    _for_each_stream(pipeline, law, inputs, settings)


def preserves(
    pipeline: Any,
    predicate: Callable[[Any], object] | Expression | str,
    inputs: Any = None,
    **settings: Unpack[Settings],
) -> None:
    """What is true of an input is true of its results.

    >>> preserves(strip | uppercase, str.isascii)
    """
    test = _test_of(predicate)

    def applies_to(items: list[Any]) -> bool:
        holds, error = test(items)
        if error is not None:
            hint = f"to skip such inputs, pass allow={type(error).__name__}"
            subject = f"the predicate, {_called(predicate)},"
            raise Fault(f"{raises(error)}\n  {hint}", None, type(error), subject) from error
        return holds

    def law(route: Route, items: list[Any], trace: list[str]) -> bool:
        if not items or not applies_to(items):
            return False
        states = route.walk(items, trace)
        verdicts = [test(state) for state in states]
        holds, error = verdicts[-1]
        if error is not None:
            stage = _blamed(route, verdicts)
            raise _raised_on_result(predicate, states[-1], error, stage) from error
        if not holds:
            raise Fault(f"does not preserve {_called(predicate)}", _blamed(route, verdicts))
        return True

    _for_each_stream(pipeline, law, inputs, settings)


def round_trips(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """The pipeline's inverse gives back the input.

    >>> round_trips(rename(a="b"), [{"a": 1}], allow=DataError)
    """
    for stream in streams_in(pipeline):
        Route(pipeline, stream).pipeline.inverse()  # fails now, and names each stage that has none
    inverse_of = cache(lambda walker: Route(walker.pipeline.inverse()))

    def law(route: Route, items: list[Any], trace: list[str]) -> None:
        states = route.walk(items, trace)
        back = states.pop()
        for walker in reversed(route.walkers):
            try:
                back = inverse_of(walker).walk(back, trace)[-1]
            except Fault as fault:
                fault.problem, fault.stage = f"has an inverse that {fault.problem}", walker
                raise
            before = states.pop()
            if not same(back, before):
                raise Fault(f"is not undone: {shown(before)} comes back as {shown(back)}", walker)

    _for_each_stream(pipeline, law, inputs, settings)


def parallel_safe(pipeline: Any, inputs: Any = None, **settings: Unpack[Settings]) -> None:
    """No result depends on which items the same worker saw before.

    >>> parallel_safe(lowercase | words)
    """
    routes = [Route(pipeline, stream) for stream in streams_in(pipeline)]
    try:
        for one in routes:
            parallel(one.pipeline)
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
    """Return a stage's results when each item is handled alone, last to first."""
    if walker.stage.whole:
        _, make, args, kwargs = Binder().bind(walker.stage)
        reducer = make(*args, **kwargs)
        partials = (reducer.partial([item]) for item in items)
        try:
            return list(reducer.finish(reduce(reducer.combine, partials, reducer.partial(()))))
        except Exception as error:
            raise Fault(f"cannot combine: {explain(error)}", walker) from error
    if not walker.stage.is_fused:
        return None  # it runs once, outside the workers
    results = [walker([item], [], fresh=True) for item in reversed(items)]
    return [result for own in reversed(results) for result in own]
