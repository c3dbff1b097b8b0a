"""The kinds of value that a Singer schema promises for its fields."""

from collections.abc import Iterable
from typing import Any

from pipekit.core.errors import DataError
from pipekit.core.expression import loose
from pipekit.core.stage import Stage, walk
from pipekit.plugin.json_schema import DECIMAL_FORMATS, Schema, resolved, type_names
from pipekit.plugin.stream_keys import declared
from pipekit.runtime.protocols import Layout
from pipekit.stages.conversions import convert
from pipekit.transport.databases.database import Kinds
from pipekit.values.fields import together

_KINDS = {
    "boolean": {"bool"}, "integer": {"int"}, "number": {"int", "float"}, "string": {"text"},
    "object": {"json"}, "array": {"json"}, "null": set(),
    "date-time": {"zoned datetime"}, "date": {"date"}, "decimal": {"decimal"},
}  # fmt: skip


def _kinds(schema: Any, root: Schema, depth: int = 0) -> Kinds:
    schema = resolved(schema, root)
    try:
        names = type_names(schema)
    except DataError:  # the source did not validate, so the values decide
        return frozenset()
    if schema.get("format") in DECIMAL_FORMATS:
        names = ["decimal" if name in ("string", "number") else name for name in names]
    elif schema.get("format") in ("date", "date-time"):
        names = [schema["format"] if name == "string" else name for name in names]
    options = (schema.get("anyOf") or schema.get("oneOf") or ()) if depth < 10 else ()
    return frozenset().union(
        *(_KINDS[name] for name in names), *(_kinds(o, root, depth + 1) for o in options)
    )


def _made_text(stages: tuple[Stage, ...]) -> set[str]:
    """Return the fields that `convert` turns into `str`."""
    return {
        loose(name)
        for one in walk(stages)
        if one.definition is convert.definition
        for name, how in together(one.args[0] if one.args else None, dict(one.kwargs)).items()
        if any(last.definition.func is str for last in how[-1:])
    }


def promised_kinds(
    layout: Layout, fields: Iterable[str], stages: tuple[Stage, ...]
) -> dict[str, Kinds]:
    """Return each declared field's kinds. A decimal that `convert` made a `str` is text."""
    kinds = {
        name: _kinds(promise, layout.json_schema or {})
        for name in fields
        if (promise := declared(layout, name)) is not None
    }
    for name in [name for name in kinds if "decimal" in kinds[name]]:
        if {loose(name), loose((layout.fields or {}).get(name))} & _made_text(stages):
            kinds[name] = frozenset({"text"})
    return kinds
