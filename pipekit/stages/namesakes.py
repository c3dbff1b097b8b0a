"""Fields whose names differ only in letter case, which are two where a pipeline spells both."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from toolz import groupby

from pipekit.core.binder import Binder
from pipekit.core.expression import FIELDS, loose
from pipekit.expressions.formula import node_of


class Apart(NamedTuple):
    """The setting for a field that must not be taken for its namesake."""

    setting: Any


def namesakes_among(names: Iterable[str]) -> set[str]:
    """Return the names that differ from another only in letter case or outer spaces."""
    groups = groupby(loose, names).values()
    return {name for group in groups if len(group) > 1 for name in group}


def _reads(setting: Any, name: str) -> bool:
    """Tell an update, such as `price=price * 2`."""
    nodes = node_of(setting).walk()
    return any(node.operation in FIELDS and node.value == name for node in nodes)


def set_apart(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Mark the settings of `derive` for the fields that have a namesake in the pipeline."""
    namesakes = binder.shared(set_apart, lambda: namesakes_among(binder.field_names))

    def marked(fields: Mapping[str, Any] | None) -> Any:
        pairs = (fields or {}).items()
        return {
            name: Apart(one) if name in namesakes and not _reads(one, name) else one
            for name, one in pairs
        }

    return tuple(map(marked, args)), marked(kwargs)
