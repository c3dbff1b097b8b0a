"""The kinds of value that a Singer schema promises for its fields."""

from collections.abc import Iterable
from typing import Any

from pipekit import DataError, Layout
from pipekit.plugin import DECIMAL_FORMATS, JsonSchema, declared_schema, resolve_refs, type_names
from pipekit.transport.databases.database import Kinds

_KINDS = {
    "boolean": {"bool"}, "integer": {"int"}, "number": {"int", "float"}, "string": {"text"},
    "object": {"json"}, "array": {"json"}, "null": set(),
    "date-time": {"zoned datetime"}, "date": {"date"}, "decimal": {"decimal"},
}  # fmt: skip


def _kinds(schema: Any, root: JsonSchema, depth: int = 0) -> Kinds:
    schema = resolve_refs(schema, root)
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


def promised_kinds(layout: Layout, fields: Iterable[str]) -> dict[str, Kinds]:
    """Return each declared field's kinds. A decimal that `convert` made a `str` is text."""
    kinds = {
        name: _kinds(promise, layout.json_schema or {})
        for name in fields
        if (promise := declared_schema(layout, name)) is not None
    }
    for name in kinds:
        if "decimal" in kinds[name] and layout.schema[name].type is str:
            kinds[name] = frozenset({"text"})
    return kinds
