"""Fields whose names differ only in letter case, which are two where a pipeline spells both."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipekit.core.definition import Stage, is_built_in, leaves, walk
from pipekit.core.expression import Expression
from pipekit.core.nodes import FIELDS
from pipekit.values.fields import loose


class Apart(NamedTuple):
    """The setting for a field that must not be taken for its namesake."""

    setting: Any


def _names(stage: Stage) -> Iterator[Any]:
    """Yield the names of fields among a built-in stage's settings."""
    settings: Any = (*enumerate(stage.args), *stage.kwargs)
    for place, value in settings:
        parameter = stage.definition.parameter_for(place)
        setting = parameter.name if parameter else ""
        if setting == "named" or (setting == "fields" and isinstance(value, Mapping)):
            yield from [place] if setting == "named" else value
        elif setting in ("field", "fields", "by", "on", "keep"):
            yield from leaves(value)
    for value in stage.referenced():
        nodes = value.root.walk() if isinstance(value, Expression) else ()
        yield from (node.value for node in nodes if node.operation in FIELDS)


def namesakes_in(stages: Sequence[Stage]) -> set[str]:
    spellings: dict[str, set[str]] = {}
    for stage in walk(stages):
        for name in _names(stage) if is_built_in(stage.definition.func) else ():
            if isinstance(name, str):
                spellings.setdefault(loose(name), set()).add(name)
    return {name for names in spellings.values() if len(names) > 1 for name in names}


def _reads(setting: Any, name: str) -> bool:
    """Tell an update, such as `price=price * 2`."""
    nodes = setting.expression.root.walk() if hasattr(setting, "expression") else ()
    return any(node.operation in FIELDS and node.value == name for node in nodes)


def set_apart(binder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Mark the settings of `derive` for the fields that have a namesake in the pipeline."""
    if binder.namesakes is None:
        binder.namesakes = namesakes_in(binder.stages)

    def marked(fields: Mapping[str, Any] | None) -> Any:
        pairs = (fields or {}).items()
        return {
            name: Apart(one) if name in binder.namesakes and not _reads(one, name) else one
            for name, one in pairs
        }

    return tuple(map(marked, args)), marked(kwargs)
