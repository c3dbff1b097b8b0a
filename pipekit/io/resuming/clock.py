"""Refusing a filter on the clock after a source that keeps a bookmark."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipekit.definition import Stage, contents, is_built_in, walk
from pipekit.errors import PipelineError
from pipekit.expression import Expression
from pipekit.labels import label
from pipekit.records.fields import loose
from pipekit.runtime.repeats import settings_of


def _uses(value: Any, fields: set[Any]) -> bool:
    nodes = value.root.walk() if isinstance(value, Expression) else ()
    return any(
        node.operation == "clock"
        or (node.operation.endswith("field") and loose(node.value) in fields)
        for node in nodes
    )


def check_no_filter_on_the_clock(stages: Sequence[Stage], source: Stage) -> None:
    """Follow the fields that depend on the clock, up to any stage that drops records by them."""
    fields: set[Any] = set()
    within = set(map(id, walk([source])))
    for stage in (one for one in walk(stages) if id(one) not in within):
        name = stage.definition.func.__name__ if is_built_in(stage.definition.func) else ""
        settings = settings_of(stage)
        settings |= settings["fields"] if isinstance(settings.get("fields"), Mapping) else {}
        for field, value in settings.items():
            if name == "derive" and _uses(value, fields):
                fields.add(loose(field))
            elif name == "rename" and loose(field) in fields:
                fields.add(loose(value))
        is_named = name == "require" and not fields.isdisjoint(map(loose, stage.args))
        drops = stage.kind == "filter" or (name == "when" and stage.kind != "map")
        if is_named or (drops and any(_uses(one, fields) for one in contents(stage))):
            raise PipelineError(
                f"{label(stage)} filters by the clock after {label(source, 40)}, so the bookmark "
                "would pass records that a later run should let through\n"
                "move it into the source of incremental, or compare with a param"
            )
