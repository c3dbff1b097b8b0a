"""The stages that apply a pipeline to one value: `each`, `when`, `recover` and `do`.

Each has an `inline` function, which writes its inner stages into the generated loop around it.
Where they cannot be nested so, that writes a plain call of the stage's function.
"""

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
    from pipekit.tables.schema import Schema

_ForOneItem = Annotated[
    Any,
    made_of(ITEM_KINDS, "it takes stages that handle one item; for a list, put them in each"),
    Role.SAME_ITEMS,
]
"""The annotation of a pipeline that is given the item of the stage itself."""
_Function = Annotated[Any, made_of(("map",), "it calls a function"), Role.SAME_ITEMS]


def _needs_no_run(chain: Chain) -> Chain:
    """Refuse a stage that cannot work on the members of a list, as it needs the run itself."""
    for member in chain:
        if member.kind != "map" and member.traits.takes_run:
            raise ValueError(
                f"{label(member)} works only on the items of a run\nput it around this stage"
            )
    return chain


ForItems = Annotated[
    Any,
    made_of((*ITEM_KINDS, "stream"), "sources and sinks stand outside this stage"),
    _needs_no_run,
]
"""The annotation of a pipeline that is given the members of a list, or of a group."""


def _settings(bound: Bound) -> dict[str, Any]:
    """Return a stage's bound settings by name, with their defaults."""
    settings = bound.stage.definition.settings.bind(*bound.args, **bound.kwargs)
    settings.apply_defaults()
    return settings.arguments


@FromSettings
def _inverse_of_each(pipeline: Chain) -> Any:
    return each(Pipeline(pipeline).inverse())


def _each_inline(code: Code, bound: Bound, items: str) -> str:
    """Write the loop over a list. Any other iterable goes to the stage's function."""
    pipeline = _settings(bound)["pipeline"]
    if not code.can_nest(pipeline, items):
        return code.plain_call(bound, items)
    given = code.keep_input()
    with code.block(f"if type({given}) is list:"):
        results = code.assign("[]", "results")
        copier = None
        if bound.stage.mutates:
            copier = code.assign("None", "copier")
        with code.block(f"for item in {given}:"):
            code.nest(pipeline, copier)
            code.line(f"{results}.append(item)")
    with code.block("else:"):
        code.line(f"{results} = {code.plain_call(bound, given)}")
    return results


@typed_as["signatures.Each"]()
@stage(pure=True, pipelines=("pipeline",), inverse=_inverse_of_each, inline=_each_inline)
def each(items: Iterable[Any], pipeline: ForItems) -> list[Any]:
    """Pass the members of a list, or of another iterable, through stages, and give a list.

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
            hint = _hint_for_one_value(items)
            raise DataError(f"{show(items)} is one value, not a list\n{hint}")
        items = iterate(items)
    return pipeline.stream(items)  # type: ignore[no-any-return]


def _hint_for_one_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "for a list in a field, write convert(field=each(...)); for the keys, put list first"
    if isinstance(value, str | bytes):
        return "for its words, put str.split first; for its letters, put list first"
    return "to leave None alone, write when(row is not None, each(...))"


def _when_inline(code: Code, bound: Bound, item: str) -> str:
    """Write `when` as an `if`, with the stages of each side within it."""
    condition, pipeline, otherwise = _settings(bound).values()
    sides = [side for side in (pipeline, otherwise) if side]
    can_nest = all(code.can_nest(side, item) for side in sides)
    if bound.stage.kind != "map" or not can_nest:
        return code.plain_call(bound, item)
    code.keep_input()
    with code.block(f"if {code.test(condition)}:"):
        code.nest(pipeline)
        code.line("pass")  # the pipeline may be empty
    if otherwise and otherwise.stages:
        with code.block("else:"):
            code.nest(otherwise)
    return "item"


def _after_when(
    schema: "Schema", condition: Any, pipeline: Nested, otherwise: Nested | None = None
) -> "Schema":
    """Return what holds for the records of both sides."""
    if otherwise is None:
        return schema.through(pipeline).either(schema)
    return schema.through(pipeline).either(schema.through(otherwise))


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
        if chosen is None:
            return item
        return chosen.function(item)
    # A side may drop or split an item, so this is an expand stage, which gives a list.
    if chosen is None:
        return [item]
    return chosen.stream([item])


def _recover_inline(code: Code, bound: Bound, item: str) -> str:
    """Write `recover` as a `try`, with its stages within it."""
    pipeline, errors, default = _settings(bound).values()
    if not (pipeline.stages and pipeline.is_map and code.can_nest(pipeline, item)):
        return code.plain_call(bound, item)
    code.keep_input()
    with code.block("try:"):
        code.nest(pipeline)
    code.line(f"except {code.constant(PipelineError, 'PipelineError')}: raise")
    caught = code.constant(tuple(leaves(errors)), "errors")
    with code.block(f"except {caught}:"):
        copy = code.constant(snapshot, "copy")
        code.replace(f"{copy}({code.constant(default)})")
    return "item"


def _after_recover(
    schema: "Schema", pipeline: Nested, errors: Any, default: Any = None
) -> "Schema":
    """Return the schema after the stages, widened for the default.

    The default may have other fields and types, but it has no cell whose spelling counts.
    """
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
        if pipeline.is_map:
            return pipeline.function(item)
        return pipeline.stream([item])
    except PipelineError:  # no item is at fault
        raise
    except Exception as error:
        if not isinstance(error, tuple(leaves(errors))):
            raise
        if pipeline.is_map:
            return snapshot(default)
        return [snapshot(default)]


def _do_inline(code: Code, bound: Bound, item: str) -> str:
    """Write the function's call, and return the variable that still holds the item."""
    function = _settings(bound)["function"]
    if not code.can_nest(function, item):
        return code.plain_call(bound, item)
    given = code.keep_input()
    code.nest(function)
    return given


@stage(pure=True, pipelines=("function",), schema=unchanged, inline=_do_inline)
def do(item: Any, function: _Function) -> Any:
    """Call a function on the item for its effect, and hand on the item.

    >>> (strip | do(print) | len)(" abc ")
    abc
    3
    """
    function.function(item)
    return item
