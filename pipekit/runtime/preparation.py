"""Preparing stages for one run: their parameters, the clock, and fields that records may lack."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.expression import Node
from pipekit.core.params import with_params
from pipekit.core.references import Unfilled
from pipekit.core.stage import Stage, contents, fields_named_by, rewritten, walk
from pipekit.core.traits import unchanged
from pipekit.tables.missing_fields import MissingFields, Watch
from pipekit.tables.operations import Operation
from pipekit.values.times import Clock


class Prepared(NamedTuple):
    """The stages as one run has them, and what they find of the fields that records may lack."""

    stages: tuple[Stage, ...]
    missing_fields: list[MissingFields]


def prepared(
    stages: tuple[Stage, ...], params: Mapping[str, Any] | None, now: datetime | None
) -> Prepared:
    """Fix what the stages leave open. If they leave nothing, the same tuple comes back."""
    missing_fields: list[MissingFields] = []
    watches_filters = _may_write_nothing(stages)
    if not (params or watches_filters or any(stage.is_open for stage in stages)):
        return Prepared(stages, missing_fields)
    found = [one for stage in stages for one in contents(stage)]
    if params or any(isinstance(one, Unfilled) for one in found):
        stages = with_params(stages, params or {})
    if any(type(one) is Clock for one in found):
        stages = with_clock(stages, now or datetime.now().astimezone())
    if watches_filters:
        stages = rewritten(stages, partial(_watched_for_slips, missing_fields))
    return Prepared(tuple(_each_watched(stages, missing_fields)), missing_fields)


def with_clock(stages: Sequence[Stage], instant: datetime) -> tuple[Stage, ...]:
    """Make `now()` and `today()` give one time."""

    def pinned(node: Node) -> Node:
        if node.operation == "clock" and node.value.instant is None:
            return replace(node, value=replace(node.value, instant=instant))
        return node

    return rewritten(stages, change_node=pinned)


def _has_one_header(source: Stage) -> bool:
    one_header = source.traits.one_header
    return bool(source.ask(one_header) if callable(one_header) else one_header)


def _keeps_one_header(stage: Stage) -> bool:
    """Tell whether records that all have the same fields still do after a stage."""
    traits = stage.traits
    if stage.kind == "filter" or traits.operations:
        return True
    return not traits.pipelines and bool(traits.fields or traits.schema is unchanged)


def _each_watched(stages: Sequence[Stage], missing_fields: list[MissingFields]) -> Iterator[Stage]:
    has_one_header = False
    for stage in stages:
        if stage.kind == "source":
            has_one_header = _has_one_header(stage)
        elif not _keeps_one_header(stage):
            has_one_header = False
        yield from rewritten([stage], partial(_watched, missing_fields, is_strict=has_one_header))


def _watched(missing_fields: list[MissingFields], stage: Stage, *, is_strict: bool) -> Stage:
    """Have a stage note which of its names the records have, if only some may lack them."""
    operations = stage.traits.operations
    if stage.traits.may_lack != "some" or not operations:
        return stage
    own = MissingFields(stage, is_strict=is_strict)
    missing_fields.append(own)

    def watched(*args: Any, **kwargs: Any) -> list[Operation]:
        return [operation.watched(own.matching) for operation in operations(*args, **kwargs)]

    return stage.with_traits(operations=watched, may_lack=None)


def _may_write_nothing(stages: Sequence[Stage]) -> bool:
    """Tell whether a filter's misspelt name would leave a sink empty, as no header refuses it."""
    if not stages or stages[-1].kind != "sink":
        return False
    has_lenient_stage = any(stage.traits.may_lack == "all" for stage in walk(stages))
    return has_lenient_stage and not _has_one_header(stages[0])


def _watched_for_slips(missing_fields: list[MissingFields], stage: Stage) -> Stage:
    """Have a stage note the names that no record has, and that look like slips for others."""
    operations = stage.traits.operations
    if stage.traits.may_lack != "all" or not operations:
        return stage
    own = MissingFields(stage, is_optional=True)
    missing_fields.append(own)
    watch = Watch(list(fields_named_by(stage)), own.matching)
    return stage.with_traits(
        operations=lambda *args, **kwargs: [watch, *operations(*args, **kwargs)], may_lack=None
    )
