"""Stages that are made of pipelines, and work on one value: each, when, recover and do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pipekit.core.copies import snapshot
from pipekit.core.decorator import stage
from pipekit.core.definition import ITEM_KINDS, Chain, leaves
from pipekit.core.errors import DataError, PipelineError, show
from pipekit.core.inverse import FromSettings
from pipekit.core.labels import label
from pipekit.core.pipeline import Pipeline
from pipekit.core.waiting import iterate
from pipekit.expressions.meaning import holds
from pipekit.stages.settings import (
    Condition,
    Constant,
    exceptions,
    kind_within,
    made_of,
    same_fields,
)
from pipekit.tables.arrow import is_frame

_ForOneItem = Annotated[
    Any, made_of(ITEM_KINDS, "it takes stages that handle one item; for a list, put them in each")
]


def _needs_no_run(chain: Chain) -> Chain:
    for one in chain:
        if one.kind != "map" and one.definition.takes_run:
            raise ValueError(
                f"{label(one)} works only on the items of a run\nput it around this stage"
            )
    return chain


ForItems = Annotated[
    Any,
    made_of((*ITEM_KINDS, "stream"), "sources and sinks stand outside this stage"),
    _needs_no_run,
]


@FromSettings
def _each_back(pipeline: Chain) -> Any:
    return each(Pipeline(pipeline).inverse())


@stage(pipelines=("pipeline",), inverse=_each_back)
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


@stage(
    kind=kind_within,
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
    chosen = pipeline if holds(condition, item) else otherwise
    if pipeline.is_map and (otherwise is None or otherwise.is_map):
        return item if chosen is None else chosen.function(item)
    return [item] if chosen is None else chosen.stream([item])


@stage(kind=kind_within, pipelines=("pipeline",))
def recover(
    item: Any,
    pipeline: _ForOneItem,
    errors: Annotated[type[Exception] | Sequence[type[Exception]], exceptions],
    default: Constant = None,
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


@stage(pipelines=("function",), fields=same_fields)
def do(item: Any, function: Annotated[Any, made_of(("map",), "it calls a function")]) -> Any:
    """Call a function on the item for its effect, and hand on the item.

    >>> (strip | do(print) | len)(" abc ")
    abc
    3
    """
    function.function(item)
    return item
