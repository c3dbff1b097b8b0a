"""Stages that send one value several ways, and join the results: fork, fallback and unpack.

Each of the pipelines that `fork` or `fallback` is given is called an arm.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from types import CoroutineType
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.binder import Binder, Nested
from pipekit.core.checks import exceptions, made_of
from pipekit.core.code import Code
from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.decorator import stage
from pipekit.core.definition import definition_of
from pipekit.core.errors import Cause, DataError, PipelineError, explain, show
from pipekit.core.failures import MOST_LINES
from pipekit.core.functions import is_async, may_give_coroutine
from pipekit.core.labels import label, name_of
from pipekit.core.stage import Bound, Chain, leaves
from pipekit.core.traits import Role
from pipekit.core.typed import typed_as
from pipekit.core.waiting import blocking, has_async, refuse_coroutine

if TYPE_CHECKING:
    from pipekit.stages import signatures  # noqa: F401

_NEVER_ITERATORS = IMMUTABLE | {dict, list, tuple, set, frozenset}
_CAUSE_LINE = re.compile(r" *arm \d+ of \d+, ")

_Arm = Annotated[
    Any,
    made_of(("map",), "an arm gives one result for a value; for a list, put its stages in each"),
    Role.SAME_ITEMS,
]


class _BoundArm(Nested):
    """An arm, with the facts about it that each call needs."""

    def __init__(self, arm: Nested) -> None:
        super().__init__(arm.stages, arm.binder)
        self.is_pure = all(inner.is_pure for inner in arm.stages)
        self.is_async = has_async(arm.stages)

    def input_for(self, item: Any) -> Any:
        """Return the item, or a copy if the arm could change it."""
        return item if self.is_pure else snapshot(item)


def _bind_arms(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def bound(setting: Any) -> Any:
        return _BoundArm(setting) if isinstance(setting, Nested) else setting

    return tuple(map(bound, args)), {name: bound(setting) for name, setting in kwargs.items()}


def _refuse_iterator(item: Any) -> None:
    if type(item) in _NEVER_ITERATORS:
        return  # the test below takes as long as a light arm
    if isinstance(item, Iterator | AsyncIterator):
        raise DataError(
            f"{show(item)} is an iterator, which the first arm would use up\n"
            "put list before this stage"
        )


# fork


def _check_fork(*arms: Any, **named: Any) -> None:
    if bool(arms) == bool(named):
        raise ValueError(
            "it takes arms that all have names, or that all have none\n"
            "write fork(a=p, b=q) for a dict, or fork(p, q) for a tuple"
        )


def _fork_inline(code: Code, bound: Bound, item: str) -> str:
    """Write the arms in a row, for a value that needs no copy. Any other value goes to `fork`."""
    arms = [*bound.args, *bound.kwargs.values()]
    if not all(code.can_nest(arm, item) for arm in arms) or _has_several_async(arms):
        return code.plain_call(bound, item)
    given = code.keep_input()
    with code.block(f"if {_test_for_sharing(code, arms, given)}:"):
        results: list[str] = []
        for arm in arms:
            if results:  # the arm before has replaced the item
                code.replace(given)
            code.nest(arm)
            results.append(code.assign("item", "result"))
        code.replace(_joined_results(code, list(bound.kwargs), results))
    with code.block("else:"):
        code.replace(code.plain_call(bound, given))
    return "item"


def _test_for_sharing(code: Code, arms: Sequence[_BoundArm], given: str) -> str:
    """Return the code that tests whether all arms can be given the same object."""
    if all(arm.is_pure for arm in arms):
        return f"type({given}) in {code.constant(_NEVER_ITERATORS, 'kinds')}"
    is_flat_tuple = f"type({given}) is tuple and is_flat(map(type, {given}))"
    return f"type({given}) in IMMUTABLE or {is_flat_tuple}"


def _joined_results(code: Code, names: list[str], results: list[str]) -> str:
    """Return the code for the dict of some results, or for their tuple if they have no names."""
    if not names:
        return f"({', '.join(results)},)"
    entries = [
        f"{code.constant(name)}: {result}" for name, result in zip(names, results, strict=True)
    ]
    return "{" + ", ".join(entries) + "}"


def _after_fork(schema: Any, /, *arms: Nested, **named: Nested) -> Any:
    """Return the schema of the arms' results. A tuple is secret if one of its members is."""
    outputs = [schema.through(arm) for arm in (*arms, *named.values())]
    results = [output[None] for output in outputs]  # the field None is the item as a whole
    for output in outputs:
        schema = schema.with_marks_of(output)
    if named:
        return schema.with_only(dict(zip(named, results, strict=True)))
    whole_tuple = schema.made_from().marked_like(*results)
    return schema.cleared().with_fields({None: whole_tuple})


@typed_as["signatures.Fork"]()
@stage(
    pure=True,
    pipelines=("arms", "named"),
    check=_check_fork,
    bind=_bind_arms,
    schema=_after_fork,
    inline=_fork_inline,
)
def fork(item: Any, /, *arms: _Arm, **named: Annotated[_Arm, Role.FIELD]) -> Any:
    """Pass one value through several pipelines. Named arms give a dict, and others a tuple.

    Async arms run at the same time, and the first failure cancels the rest. An arm that is not
    pure gets its own copy of a mutable value.

    >>> fork(n=len, slug=lowercase | replace(" ", "-"))("Big News")
    {'n': 8, 'slug': 'big-news'}
    >>> fork(min, max)([3, 1, 2])
    (1, 3)
    """
    _refuse_iterator(item)
    if named:
        arms = tuple(named.values())
    if _has_several_async(arms):
        results = _run_concurrently(arms, item)
    else:
        results = [arm.function(arm.input_for(item)) for arm in arms]
    if named:
        return dict(zip(named, results, strict=True))
    return tuple(results)


def _has_several_async(arms: Sequence[_BoundArm]) -> bool:
    """Tell whether at least two arms are async. Only then does running them as tasks save time."""
    return sum([arm.is_async for arm in arms]) > 1


def _run_concurrently(arms: Sequence[_BoundArm], item: Any) -> list[Any]:
    """Run arms as tasks, and return their results.

    A trace gets their steps afterwards, arm by arm. It would nest interleaved steps wrongly.
    """
    from pipekit.core.tasks import run_tasks  # asyncio is slow to import
    from pipekit.core.trace import WATCHER, Event, watching

    calls = [partial(arm.function, arm.input_for(item)) for arm in arms]
    watcher = WATCHER.get()
    if watcher is None:
        return run_tasks(calls)
    report, depth = watcher
    held: list[list[Event]] = [[] for _ in arms]

    def hold(events: list[Event], event: Event) -> None:
        events.append(event._replace(after=snapshot(event.after)))

    watched_calls = [
        partial(watching, partial(hold, events), depth, call)
        for events, call in zip(held, calls, strict=True)
    ]
    try:
        return run_tasks(watched_calls)
    finally:
        for events in held:
            for event in events:
                report(event)


# fallback


def _check_fallback(*arms: Any, errors: Any = Exception) -> None:
    if len(arms) < 2:
        raise ValueError(
            "it needs at least two arms\nfor a fixed value after a failure, use recover"
        )


def _not_an_exception(arm: Chain) -> Chain:
    for inner in arm:
        if inner.definition.is_subclass(BaseException):
            name = label(inner)
            raise ValueError(f"{name} would be called as an arm\nwrite errors={name}")
    return arm


def _after_fallback(schema: Any, /, *arms: Nested, errors: Any = Exception) -> Any:
    return reduce(lambda ours, theirs: ours.either(theirs), map(schema.through, arms))


@typed_as["signatures.Fallback"]()
@stage(
    pure=True, pipelines=("arms",), check=_check_fallback, bind=_bind_arms, schema=_after_fallback
)
def fallback(
    item: Any,
    *arms: Annotated[_Arm, _not_an_exception],
    errors: Annotated[type[Exception] | Sequence[type[Exception]], exceptions] = Exception,
) -> Any:
    """Try pipelines in turn on one value, and give the result of the first that does not fail.

    It goes on to the next only after one of `errors`. If all fail, it raises the last error, which
    shows each cause. An arm that is not pure gets its own copy of a mutable value.

    >>> list(fallback(int, float, errors=ValueError).stream(["2", "2.5"]))
    [2, 2.5]
    """
    _refuse_iterator(item)
    causes: list[Exception] = []
    for arm in arms:
        try:
            return arm.function(arm.input_for(item))
        except PipelineError:  # no item is at fault
            raise
        except Exception as error:
            causes.append(error)
            if len(causes) == len(arms) or not isinstance(error, tuple(leaves(errors))):
                _show_causes(error, arms, causes)
                raise


def _show_causes(error: Exception, arms: Sequence[Nested], causes: list[Exception]) -> None:
    """Put the cause of each arm in the last one's message, or else in its notes."""
    lines: list[str] = []
    for number, (arm, cause) in enumerate(zip(arms, causes, strict=False), 1):
        name = " | ".join(map(label, arm.stages))
        reason, *details = explain(cause).split("\n")
        arm_lines = [f"arm {number} of {len(arms)}, {name}, failed: {reason}"]
        if cause is not error:  # the last error shows the causes of a fallback within it already
            details += getattr(cause, "__notes__", ())
            inner_causes = list(filter(_CAUSE_LINE.match, details))
            arm_lines += [f"  {line}" for line in inner_causes[:MOST_LINES]]
        lines += map(arm.binder.hide, arm_lines)
    if len(causes) > 1 and _add_to_message(error, "\n".join(lines)):
        return
    for line in lines:
        error.add_note(Cause(line))


def _add_to_message(error: Exception, text: str) -> bool:
    """Add lines to what `str` gives, and tell whether that could be done.

    An exception that words its own message, as `KeyError` does, holds data and is left alone.
    """
    if str(error).endswith(text):  # one exception may be raised for many items
        return True
    wording: object = type(error).__str__
    if isinstance(error, OSError) and error.strerror:
        if wording is not OSError.__str__ or error.filename is not None:
            return False
        error.strerror = f"{error.strerror}\n{text}"
        return True
    is_one_text = len(error.args) == 1 and isinstance(error.args[0], str)
    if not is_one_text or wording not in (Exception.__str__, OSError.__str__):
        return False
    error.args = (f"{error.args[0]}\n{text}",)
    return True


# unpack


def _gives_a_value(function: Any) -> Any:
    if not callable(function):
        raise ValueError(f"{show(function)} is not a function")
    kind = definition_of(function).kind
    if isinstance(kind, str) and kind != "map":
        raise ValueError(f"{name_of(function)} is a {kind} stage\ngive a function or a map stage")
    return function


def _bind_function(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Give the plain function, as calling a declared stage would only set its settings."""
    [given] = [*args, *kwargs.values()]
    function = definition_of(given).func
    if is_async(function) or binder.verb == "call_async":
        function = blocking(function, spares_loop=binder.verb == "call")
    return (function,), {}


def _unpack_inline(code: Code, bound: Bound, item: str) -> str:
    """Write the call for a tuple and for a dict. Any other value goes to `unpack`."""
    [function] = bound.args
    if item != "item":
        return code.plain_call(bound, item)
    name = code.constant(function, "function")
    result = code.variable("result")
    code.line(f"if type(item) is tuple: {result} = {name}(*item)")
    code.line(f"elif type(item) is dict: {result} = {name}(**item)")
    code.line(f"else: {result} = {code.plain_call(bound, item)}")
    if may_give_coroutine(function):
        return code.not_a_coroutine(result)
    return result


@typed_as["signatures.Unpack"]()
@stage(pure=True, remember=False, bind=_bind_function, inline=_unpack_inline)
def unpack(item: Any, function: Annotated[Callable[..., Any], _gives_a_value]) -> Any:
    """Call a function with the members of a tuple or a list, or with a dict as its keywords.

    >>> (fork(sum, len) | unpack(divmod))([3, 4, 7])
    (4, 2)
    """
    if isinstance(item, tuple | list):
        result = function(*item)
    elif isinstance(item, Mapping):
        result = function(**item)
    else:
        raise DataError(
            f"{show(item)} is not a tuple or a dict\n"
            "put fork before this stage, or use the function without unpack"
        )
    if type(result) is CoroutineType:
        refuse_coroutine(result)
    return result
