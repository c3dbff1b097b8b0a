"""The kinds of value that a Singer schema declares for its fields."""

from collections.abc import Iterable
from typing import Any

from pipekit import DataError, Layout
from pipekit.plugin import DECIMAL_FORMATS, JsonSchema, declared_schema, resolve_refs, type_names
from pipekit.transport.databases.kinds import NO_KINDS, ONLY_TEXT, Kinds

_KINDS_OF_JSON_TYPE = {
    "null": set(),
    "boolean": {"bool"},
    "integer": {"int"},
    "number": {"int", "float"},
    "string": {"text"},
    "object": {"json"},
    "array": {"json"},
}
_MOST_NESTED_OPTIONS = 10
"""It ends the search of a schema whose `anyOf` refers to the schema itself."""


def declared_kinds(layout: Layout, fields: Iterable[str]) -> dict[str, Kinds]:
    """Return the kinds of those fields that the layout's JSON Schema declares."""
    declared = {}
    for field in fields:
        schema = declared_schema(layout, field)
        if schema is None:
            continue
        kinds = _kinds_of_schema(schema, layout.json_schema or {})
        if "decimal" in kinds and layout.schema[field].type is str:
            kinds = ONLY_TEXT  # `convert` has made it text
        declared[field] = kinds
    return declared


def _kinds_of_schema(schema: Any, root: JsonSchema, depth: int = 0) -> Kinds:
    schema = resolve_refs(schema, root)
    try:
        json_types = type_names(schema)
    except DataError:  # the source did not validate, so the values decide
        return NO_KINDS
    kinds = NO_KINDS
    for json_type in json_types:
        kinds |= _kinds_of_json_type(json_type, schema.get("format"))
    if depth < _MOST_NESTED_OPTIONS:
        options = schema.get("anyOf") or schema.get("oneOf") or ()
        for option in options:
            kinds |= _kinds_of_schema(option, root, depth + 1)
    return kinds


def _kinds_of_json_type(json_type: str, json_format: Any) -> set[str]:
    if json_type in ("string", "number") and json_format in DECIMAL_FORMATS:
        return {"decimal"}
    if json_type == "string" and json_format == "date":
        return {"date"}
    if json_type == "string" and json_format == "date-time":
        return {"zoned datetime"}
    return _KINDS_OF_JSON_TYPE[json_type]
