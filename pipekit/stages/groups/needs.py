"""What a stage that works on whole groups declares to the run."""

from typing import Any

from pipekit.core.expression import FIELDS, Node
from pipekit.runtime.needs import Grouping, Needs
from pipekit.tables.group_keys import keys_named


def needs_whole_groups(by: Any, *, keeps_latest_by: str | None = None) -> Needs:
    """Return the needs of a stage whose results are wrong if it sees only a part of a group."""
    keys = {name: field_of(node) for name, node in keys_named(by).items()}
    return Needs(grouping=Grouping(keys, keeps_latest_by))


def field_of(node: Node) -> str | None:
    """Return the field's name, if the expression is just a field."""
    if node.operation in FIELDS and isinstance(node.value, str):
        return node.value
    return None
