"""Leaving out the fields that a catalog deselects, at any depth."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from pipekit import stage
from pipekit.io.singer.catalog import Entry, is_selected
from pipekit.plugin import JsonSchema, key_for, need_record, resolve_refs

Paths = list[list[str]]
"""Each path has the names that lead to a field. The lists on the way do not count."""


def deselected(entry: Entry, key: list[str]) -> Paths:
    """Return the fields that a stream's entry turns off. A key is always sent."""
    facts_by_path: dict[tuple[str, ...], dict[str, Any]] = {}
    # Old catalogs select in the schema, and newer ones in the metadata.
    for name, field_schema in entry.get("schema", {}).get("properties", {}).items():
        if isinstance(field_schema, dict):
            facts_by_path[(name,)] = field_schema
    for item in entry["metadata"]:
        path = tuple(_names_in(item["breadcrumb"]))
        facts_by_path[path] = facts_by_path.get(path, {}) | item["metadata"]

    paths = []
    for path, facts in facts_by_path.items():
        is_key = len(path) == 1 and path[0] in key
        if path and not is_key and not is_selected(facts, otherwise=True):
            paths.append(list(path))
    return paths


def _names_in(breadcrumb: Sequence[str]) -> Iterator[str]:
    """Yield the names of fields in a breadcrumb, without its "properties" and "items"."""
    words = iter(breadcrumb)
    for word in words:
        if word == "properties":
            yield next(words, word)
        elif word != "items":
            yield word


def _without(value: Any, path: list[str]) -> Any:
    """Return a value without the field at a path. What changes is copied."""
    if isinstance(value, list | tuple):
        return [_without(member, path) for member in value]
    if not isinstance(value, Mapping):
        return value
    name = key_for(value, path[0])
    if name not in value:
        return value
    result = dict(value)
    if len(path) > 1:
        result[name] = _without(value[name], path[1:])
    else:
        del result[name]
    return result


@stage(pure=True, remember=False, fields=lambda fields, paths: reduce(_without, paths, fields))
def deselect(record: Mapping[str, Any], paths: Paths) -> Any:
    """Remove the fields at these paths, where the record has them."""
    return reduce(_without, paths, need_record(record))


def schema_without(schema: Any, path: list[str], root: JsonSchema) -> JsonSchema:
    """Return a schema without a field. A definition is copied first, as others may refer to it."""
    result = dict(resolve_refs(schema, root))
    for keyword in result.keys() & {"anyOf", "oneOf", "allOf"}:
        result[keyword] = [schema_without(option, path, root) for option in result[keyword]]
    if "items" in result:
        result["items"] = schema_without(result["items"], path, root)

    properties = result.get("properties", {})
    name = key_for(properties, path[0])
    if name not in properties:
        return result
    if len(path) > 1:
        result["properties"] = properties | {name: schema_without(properties[name], path[1:], root)}
        return result
    result["properties"] = _without(properties, path)
    if isinstance(result.get("required"), list):
        result["required"] = [other for other in result["required"] if other != name]
    return result
