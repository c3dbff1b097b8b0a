"""Refusing a filter on the clock in a run that keeps a bookmark."""

from collections.abc import Iterator, Sequence

from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression, loose
from pipekit.core.labels import label
from pipekit.core.stage import Chain, Stage, contents, fields_named_by, walk
from pipekit.core.traits import Role
from pipekit.runtime.context import Context
from pipekit.runtime.protocols import NO_LAYOUT
from pipekit.tables.schema import Schema


def _may_drop(stage: Stage) -> bool:
    """Tell a filter, or a stage whose condition chooses among stages that are not all maps."""
    has_condition = bool(stage.settings_with(Role.CONDITION))
    return stage.kind == "filter" or (has_condition and stage.kind == "expand")


def _names_in(stage: Stage) -> set[str]:
    return {loose(name) for one in walk([stage]) for name in fields_named_by(one)}


def _reads_clock(stage: Stage, schema: Schema) -> bool:
    expressions = [one for one in contents(stage) if isinstance(one, Expression)]
    if any(schema.computed_by(one.root).reads_clock for one in expressions):
        return True
    return schema.made_from(*_names_in(stage)).reads_clock


def _with_schemas(context: Context, stages: Sequence[Stage]) -> Iterator[tuple[Stage, Schema]]:
    """Yield every stage, nested ones too, with the marks that all before it have left on fields."""
    layout = NO_LAYOUT
    for stage in walk(stages):
        yield stage, layout.schema
        holds_stages = any(isinstance(one, Chain) for one in stage.referenced())
        if stage.traits.operations or not holds_stages:
            layout = context.plan.layout_after([stage], layout)


def check_no_filter_on_the_clock(context: Context, by: str) -> None:
    """Refuse a stage that drops records by the clock, or by a field that depends on it.

    Within the source, a filter on `by` alone is safe: the bookmark stays behind what it holds back.
    """
    within = set(map(id, walk([context.stage])))
    for stage, schema in _with_schemas(context, context.stages):
        if not (_may_drop(stage) and _reads_clock(stage, schema)):
            continue
        if id(stage) in within and _names_in(stage) <= {loose(by)}:
            continue
        hint = "load all records, and filter where they are read"
        if by:
            hint += f"; a filter on {by} alone may stand within the source of incremental"
        raise PipelineError(
            f"{label(stage)} filters by the clock, so the bookmark would pass records that a "
            f"later run should let through\n{hint}"
        )
