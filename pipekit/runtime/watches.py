"""Watching a user's function for what its stage's schema cannot tell.

A filter and `do` keep the spelling of each column, but their function could rewrite a cell in
place. A function that declares nothing could move a secret to a plain name. Each is watched only
where the records have such columns or such secrets, so other runs pay nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.binder import Binder
from pipekit.core.definition import Definition
from pipekit.core.errors import DataError, show
from pipekit.core.expression import loose
from pipekit.core.masking import SHORTEST_SECRET
from pipekit.core.stage import Stage
from pipekit.core.traits import Traits
from pipekit.expressions.conversions import converts
from pipekit.expressions.inliner import function_of_record
from pipekit.tables.schema import Schema, follow, within_pipelines
from pipekit.values.dates import read_date
from pipekit.values.numbers import read_numeral

Function = Callable[[Any], Any]


class Watchlist(NamedTuple):
    """What there is to watch in the records of some schema."""

    columns: frozenset[Any] = frozenset()
    """The source's columns that have cells which are read by the column's spelling."""
    secrets: tuple[Any, ...] = ()
    """The names of the secret fields."""


NOTHING_TO_WATCH = Watchlist()


def may_need_watch(stage: Stage) -> bool:
    """Tell whether a stage could rewrite a cell or move a secret, with no word in its schema."""
    return stage.is_fused and (stage.mutates or _declares_no_schema(stage))


def watchlist_of(schema: Schema, stages: Sequence[Stage], binder: Binder) -> Watchlist:
    """Return what there is to watch in the records of a schema, as they pass some stages."""
    secrets = _secret_names(schema)
    # Finding the columns may read the file again, so it is done only where they can matter.
    if schema.sample and any(_may_hand_on_rewritten_cells(one, binder) for one in stages):
        return Watchlist(schema.sample.spelled_columns, secrets)
    return Watchlist(secrets=secrets)


def with_watches(
    stages: Sequence[Stage], binder: Binder, schema: Schema, watchlist: Watchlist
) -> list[Stage]:
    """Return some stages, with a watch around each that needs one."""
    watched = []
    for stage in stages:
        after = follow([stage], binder, schema).schema
        if may_need_watch(stage):
            watched.append(_with_watch(stage, binder, schema, after, watchlist))
        else:
            watched.append(stage)
        schema = after
    return watched


def _with_watch(
    stage: Stage, binder: Binder, before: Schema, after: Schema, watchlist: Watchlist
) -> Stage:
    if converts([stage]):
        watch_inner = partial(with_watches, binder=binder, schema=before, watchlist=watchlist)
        stage = within_pipelines(stage, watch_inner)

    secrets = _secret_names(before)
    if secrets and _declares_no_schema(stage) and not stage.traits.on_table:
        function = _function_of(stage, binder)
        noting = _noting_in_each if stage.kind == "expand" else _noting_in_result
        return _with_function(stage, partial(noting, function, secrets, binder))

    spelled = [name for name in before.names if after[name].column in watchlist.columns]
    if spelled and stage.kind != "expand" and _may_rewrite_cells(stage, binder):
        function = _function_of(stage, binder)
        return _with_function(stage, partial(_checking_cells, function, spelled))
    return stage


def _declares_no_schema(stage: Stage) -> bool:
    traits = stage.traits
    return stage.kind != "filter" and not (traits.schema or traits.operations)


def _secret_names(schema: Schema) -> tuple[Any, ...]:
    return tuple(name for name in schema.names if schema[name].is_secret)


def _may_hand_on_rewritten_cells(stage: Stage, binder: Binder) -> bool:
    """Tell whether a cell that a stage rewrites could still be read in its column's spelling."""
    traits = stage.traits
    ends_spelling = _declares_no_schema(stage) and not (traits.keeps_spelling or traits.pipelines)
    return stage.is_fused and not ends_spelling and _may_rewrite_cells(stage, binder)


def _may_rewrite_cells(stage: Stage, binder: Binder) -> bool:
    """Tell whether a stage hands whole records to a function that may change them."""
    if not stage.mutates:
        return False
    if not stage.traits.operations:
        return True
    operations = binder.bind(stage).ask(stage.traits.operations)
    return any(operation.why_not_on_tables for operation in operations)


def _function_of(stage: Stage, binder: Binder) -> Function:
    """Return a stage as a function of one item."""
    bound = binder.bind(stage)
    if stage.traits.operations:
        return function_of_record(bound.ask(stage.traits.operations))
    return partial(bound.ask, bound.func)


def _with_function(stage: Stage, function: Function) -> Stage:
    """Return a stage of the same kind that calls another function."""
    traits = Traits(pure=stage.is_pure, remember=False, mutates=stage.mutates)
    return Stage(Definition(function, stage.kind, traits))


# Cells that are rewritten in place.


def _checking_cells(function: Function, names: Sequence[Any], item: Any) -> Any:
    """Call a function on a record, and check each of some cells that it has replaced."""
    if type(item) is not dict:
        return function(item)
    before = item.copy()
    result = function(item)
    for name in names:
        if item.get(name) is not before.get(name):
            _check_rewritten(name, before.get(name), item.get(name))
    return result


def _check_rewritten(name: Any, old: Any, new: Any) -> None:
    """Refuse a new text with two readings, as its column's spelling says nothing of it."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return
    for read in (read_numeral, read_date):
        readings = read(new).values
        is_ambiguous = len(set(readings.values())) > 1
        if is_ambiguous and readings != read(old).values:
            raise DataError(
                f"the function changed {name} from {show(old)} to {show(new)}, "
                "which has two readings\n"
                "return the changed record from a stage of its own, or set the converted value"
            )


# Secrets that are moved to other fields.


def _noting_in_result(function: Function, names: Sequence[Any], binder: Binder, item: Any) -> Any:
    """Call a function on a record, and note the fields of its result that hold a secret."""
    secrets = _secrets_in(item, names)
    result = function(item)
    _note_holders(result, secrets, binder)
    return result


def _noting_in_each(
    function: Function, names: Sequence[Any], binder: Binder, item: Any
) -> Iterator[Any]:
    """Do likewise for a function that gives several results."""
    secrets = _secrets_in(item, names)
    for result in function(item):
        _note_holders(result, secrets, binder)
        yield result


def _secrets_in(item: Any, names: Sequence[Any]) -> list[str]:
    if type(item) is not dict:
        return []
    values = map(item.get, names)
    return [one for one in values if type(one) is str and len(one) >= SHORTEST_SECRET]


def _note_holders(result: Any, secrets: Sequence[str], binder: Binder) -> None:
    """Have the run hide each field that holds one of some secrets, from now on."""
    fields: Iterable[tuple[Any, Any]] = [(None, result)]
    if isinstance(result, Mapping):
        fields = result.items()
    for secret in secrets:
        for name, value in fields:
            if type(value) is str and secret in value and not binder.is_secret_field(name):
                binder.hide_fields([loose(name)])
