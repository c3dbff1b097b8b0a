"""Refusing a filter on the clock in a run that keeps a bookmark.

A record that `where(due <= today())` drops tonight should pass on a later night. By then the
bookmark has moved past it.
"""

from collections.abc import Iterator

from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression, loose
from pipekit.core.labels import label
from pipekit.core.stage import Chain, Stage, contents, fields_named_by, walk
from pipekit.core.traits import Role
from pipekit.runtime.context import Context
from pipekit.runtime.protocols import NO_LAYOUT
from pipekit.tables.schema import Schema


def check_no_filter_on_the_clock(context: Context, by: str) -> None:
    """Refuse a stage that drops records by the clock, or by a field that depends on it.

    Within the source, a filter on `by` alone is safe: the bookmark stays behind what it holds back.
    """
    within_source = set(map(id, walk([context.stage])))
    for stage, schema in _stages_with_schemas(context):
        if not (_may_drop(stage) and _reads_clock(stage, schema)):
            continue
        if id(stage) in within_source and _fields_used_by(stage) <= {loose(by)}:
            continue
        hint = "load all records, and filter where they are read"
        if by:
            hint += f"; a filter on {by} alone may stand within the source of incremental"
        raise PipelineError(
            f"{label(stage)} filters by the clock, so the bookmark would pass records that a "
            f"later run should let through\n{hint}"
        )


def _stages_with_schemas(context: Context) -> Iterator[tuple[Stage, Schema]]:
    """Yield every stage of the run, nested ones too, with the schema that all before it leave."""
    layout = NO_LAYOUT
    for stage in walk(context.stages):
        yield stage, layout.schema
        holds_stages = any(isinstance(setting, Chain) for setting in stage.referenced())
        if stage.traits.operations or not holds_stages:
            layout = context.plan.layout_after([stage], layout)


def _may_drop(stage: Stage) -> bool:
    """Tell whether a stage is a filter, or has a condition that chooses among such stages."""
    if stage.kind == "filter":
        return True
    return stage.kind == "expand" and bool(stage.settings_with(Role.CONDITION))


def _reads_clock(stage: Stage, schema: Schema) -> bool:
    expressions = [setting for setting in contents(stage) if isinstance(setting, Expression)]
    if any(schema.computed_by(expression.root).reads_clock for expression in expressions):
        return True
    return schema.made_from(*_fields_used_by(stage)).reads_clock


def _fields_used_by(stage: Stage) -> set[str]:
    return {loose(name) for inner in walk([stage]) for name in fields_named_by(inner)}
