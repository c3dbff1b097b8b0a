"""Refusing a filter on the clock in a run that keeps a bookmark."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipekit.core.definition import Stage, contents, walk
from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression
from pipekit.core.labels import label
from pipekit.core.nodes import FIELDS, Node
from pipekit.runtime.inspecting import built_in_name, settings_of
from pipekit.values.fields import loose

_MOVE_VALUES = ("melt", "pivot", "pluck", "flatten_fields", "aggregate")


def _nodes(*values: Any) -> list[Node]:
    return [node for one in values if isinstance(one, Expression) for node in one.root.walk()]


def check_no_filter_on_the_clock(stages: Sequence[Stage], source: Stage, by: str) -> None:
    """Follow the fields that depend on the clock, up to any stage that drops records by them.

    Within the source, a filter on `by` alone is safe: the bookmark stays behind what it holds back.
    """
    fields: set[Any] = set()
    has_moved, within = False, set(map(id, walk([source])))

    def depends(nodes: list[Node]) -> bool:
        named = {loose(node.value) for node in nodes if node.operation in FIELDS}
        return has_moved or bool(named & fields) or any(n.operation == "clock" for n in nodes)

    for stage in walk(stages):
        name, settings = built_in_name(stage), settings_of(stage)
        settings |= settings["fields"] if isinstance(settings.get("fields"), Mapping) else {}
        for field, value in settings.items():
            if name == "derive" and depends(_nodes(value)):
                fields.add(loose(field))
            elif name == "rename" and loose(field) in fields:
                fields.add(loose(value))
        has_moved |= bool(fields) and name in _MOVE_VALUES
        nodes = _nodes(*contents(stage))
        nodes += [Node("field", one) for one in stage.args if name == "require"]
        named = {loose(node.value) for node in nodes if node.operation in FIELDS}
        is_safe = id(stage) in within and named <= {loose(by)}
        drops = stage.kind == "filter" or (name == "when" and stage.kind != "map")
        if drops and depends(nodes) and not is_safe:
            raise PipelineError(
                f"{label(stage)} filters by the clock, so the bookmark would pass records that a "
                "later run should let through\nload all records, and filter where they are read"
                + f"; a filter on {by} alone may stand within the source of incremental"
                * bool(by)
            )
