"""Stages that are made of pipelines, and work on one value: each, when, recover and do."""

from collections.abc import Iterable, Mapping, Sequence
from types import CoroutineType
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.binder import Nested
from pipekit.core.checks import Condition, exceptions, kind_within, made_of, not_a_function
from pipekit.core.code import Code
from pipekit.core.copies import snapshot
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, PipelineError, show
from pipekit.core.inverse import FromSettings
from pipekit.core.labels import label
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import Bound, Chain, leaves
from pipekit.core.streaming import is_frame
from pipekit.core.traits import ITEM_KINDS, Role, unchanged
from pipekit.core.typed import typed_as
from pipekit.core.waiting import iterate, refuse_coroutine

if TYPE_CHECKING:
    from pipekit.stages import signatures  # noqa: F401

_ForOneItem = Annotated[
    Any,
    made_of(ITEM_KINDS, "it takes stages that handle one item; for a list, put them in each"),
    Role.SAME_ITEMS,
]


def _needs_no_run(chain: Chain) -> Chain:
    for one in chain:
        if one.kind != "map" and one.traits.takes_run:
            raise ValueError(
                f"{label(one)} works only on the items of a run\nput it around this stage"
            )
    return chain


ForItems = Annotated[
    Any,
    made_of((*ITEM_KINDS, "stream"), "sources and sinks stand outside this stage"),
    _needs_no_run,
]


def _settings(bound: Bound) -> dict[str, Any]:
    """Return a stage's bound settings by name, with their defaults."""
    settings = bound.stage.definition.settings.bind(*bound.args, **bound.kwargs)
    settings.apply_defaults()
    return settings.arguments


@FromSettings
def _each_back(pipeline: Chain) -> Any:
    return each(Pipeline(pipeline).inverse())


def _each_inline(code: Code, bound: Bound, items: str) -> str:
    """Write the loop over a list. The function takes any other iterable."""
    pipeline = _settings(bound)["pipeline"]
    if not code.can_nest(pipeline, items):
        return code.plain_call(bound, items)
    given = code.keep_input()
    with code.block(f"if type({given}) is list:"):
        results = code.assign("[]", "results")
        copier = code.assign("None", "copier") if bound.stage.mutates else None
        with code.block(f"for item in {given}:"):
            code.nest(pipeline, copier)
            code.line(f"{results}.append(item)")
    with code.block("else:"):
        code.line(f"{results} = {code.plain_call(bound, given)}")
    return results


@typed_as["signatures.Each"]()
@stage(pure=True, pipelines=("pipeline",), inverse=_each_back, inline=_each_inline)
def each(items: Iterable[Any], pipeline: ForItems) -> list[Any]:
    """Pass the members of a list, or of another iterable, through stages. It gives a list.

    The stages may drop, split or sort the members. Text and a dict each count as one value.
    As in a run, a dict or the like that your function returns is copied before it is kept.

    >>> each(lowercase | where("len(row) > 2") | sort())(["To", "Sort", "All"])
    ['all', 'sort']
    """
    if type(items) is not list:
        if is_frame(items):
            raise DataError(
                "a frame would give its columns, and not its rows\npass it to run or stream"
            )
        if isinstance(items, str | bytes | Mapping) or not isinstance(iterate(items), Iterable):
            raise DataError(f"{show(items)} is one value, not a list\n{_to_split(items)}")
        items = iterate(items)
    return pipeline.stream(items)  # type: ignore[no-any-return]


def _to_split(value: Any) -> str:
    if isinstance(value, Mapping):
        return "for a list in a field, write convert(field=each(...)); for the keys, put list first"
    if isinstance(value, str | bytes):
        return "for its words, put str.split first; for its letters, put list first"
    return "to leave None alone, write when(row is not None, each(...))"


def _when_inline(code: Code, bound: Bound, item: str) -> str:
    condition, pipeline, otherwise = _settings(bound).values()
    pipelines = filter(None, (pipeline, otherwise))
    if bound.stage.kind != "map" or not all(code.can_nest(one, item) for one in pipelines):
        return code.plain_call(bound, item)
    code.keep_input()
    with code.block(f"if {code.test(condition)}:"):
        code.nest(pipeline)
        code.line("pass")
    if otherwise and otherwise.stages:
        with code.block("else:"):
            code.nest(otherwise)
    return "item"


def _after_when(schema: Any, condition: Any, pipeline: Nested, otherwise: Any = None) -> Any:
    others = schema if otherwise is None else schema.through(otherwise)
    return schema.through(pipeline).either(others)


@typed_as["signatures.When"]()
@stage(
    kind=kind_within,
    pure=True,
    schema=_after_when,
    inline=_when_inline,
    expressions=("condition",),
    pipelines=("pipeline", "otherwise"),
)
def when(
    item: Any, condition: Condition, pipeline: _ForOneItem, otherwise: _ForOneItem = None
) -> Any:
    """Apply stages to the items for which an expression, or a function, is true.

    The other items pass through `otherwise`, or else stay as they are.

    >>> list(when(str.isdigit, int).stream(["12", "a"]))
    [12, 'a']
    """
    holds = condition(item)
    if type(holds) is CoroutineType:
        refuse_coroutine(holds)
    chosen = pipeline if holds else otherwise
    if pipeline.is_map and (otherwise is None or otherwise.is_map):
        return item if chosen is None else chosen.function(item)
    return [item] if chosen is None else chosen.stream([item])


def _recover_inline(code: Code, bound: Bound, item: str) -> str:
    pipeline, errors, default = _settings(bound).values()
    if not (pipeline.stages and pipeline.is_map and code.can_nest(pipeline, item)):
        return code.plain_call(bound, item)
    code.keep_input()
    with code.block("try:"):
        code.nest(pipeline)
    code.line(f"except {code.constant(PipelineError, 'PipelineError')}: raise")
    with code.block(f"except {code.constant(tuple(leaves(errors)), 'errors')}:"):
        code.replace(f"{code.constant(snapshot, 'copy')}({code.constant(default)})")
    return "item"


def _after_recover(schema: Any, pipeline: Nested, errors: Any, default: Any = None) -> Any:
    """The default may have other fields and types, but has no cell whose spelling counts."""
    return schema.through(pipeline).without_types().opened()


@typed_as["signatures.Recover"]()
@stage(
    kind=kind_within,
    pure=True,
    pipelines=("pipeline",),
    schema=_after_recover,
    inline=_recover_inline,
)
def recover(
    item: Any,
    pipeline: _ForOneItem,
    errors: Annotated[type[Exception] | Sequence[type[Exception]], exceptions],
    default: Annotated[Any, not_a_function] = None,
) -> Any:
    """Give `default` for an item on which the stages raise one of `errors`.

    >>> list(recover(int, ValueError, 0).stream(["12", "a"]))
    [12, 0]
    """
    try:
        return pipeline.function(item) if pipeline.is_map else pipeline.stream([item])
    except PipelineError:  # no item is at fault
        raise
    except Exception as error:
        if not isinstance(error, tuple(leaves(errors))):
            raise
        return snapshot(default) if pipeline.is_map else [snapshot(default)]


def _do_inline(code: Code, bound: Bound, item: str) -> str:
    function = _settings(bound)["function"]
    if not code.can_nest(function, item):
        return code.plain_call(bound, item)
    given = code.keep_input()
    code.nest(function)
    return given


@stage(pure=True, pipelines=("function",), schema=unchanged, inline=_do_inline)
def do(
    item: Any, function: Annotated[Any, made_of(("map",), "it calls a function"), Role.SAME_ITEMS]
) -> Any:
    """Call a function on the item for its effect, and hand on the item.

    >>> (strip | do(print) | len)(" abc ")
    abc
    3
    """
    function.function(item)
    return item
