"""Leaving out the fields that a catalog deselects, at any depth."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from pipekit import stage
from pipekit.io.singer.catalog import Entry, is_selected
from pipekit.plugin import JsonSchema, key_for, need_record, resolve_refs

Paths = list[list[str]]
"""Each path has the names that lead to a field. The lists on the way do not count."""


def _path(breadcrumb: Sequence[str]) -> Iterator[str]:
    words = iter(breadcrumb)
    for word in words:
        if word == "properties":
            yield next(words, word)
        elif word != "items":
            yield word


def deselected(entry: Entry, key: list[str]) -> Paths:
    """Return the fields that a stream's entry turns off. A key is always sent."""
    in_schema = entry.get("schema", {}).get("properties", {})  # where old catalogs have it
    facts: dict[tuple[str, ...], dict[str, Any]] = {
        (name,): field for name, field in in_schema.items() if isinstance(field, dict)
    }
    for one in entry["metadata"]:
        path = tuple(_path(one["breadcrumb"]))
        facts[path] = facts.get(path, {}) | one["metadata"]
    kept = {(), *((name,) for name in key)}
    return [
        list(path)
        for path, own in facts.items()
        if path not in kept and not is_selected(own, otherwise=True)
    ]


def _without(value: Any, path: list[str]) -> Any:
    if isinstance(value, list | tuple):
        return [_without(inner, path) for inner in value]
    if not isinstance(value, Mapping) or (key := key_for(value, path[0])) not in value:
        return value
    rest = dict(value)
    if path[1:]:
        rest[key] = _without(value[key], path[1:])
    else:
        del rest[key]
    return rest


@stage(pure=True, remember=False, fields=lambda fields, paths: reduce(_without, paths, fields))
def deselect(record: Mapping[str, Any], paths: Paths) -> Any:
    """Remove the fields at these paths, where the record has them."""
    return reduce(_without, paths, need_record(record))


def schema_without(schema: Any, path: list[str], root: JsonSchema) -> JsonSchema:
    """Remove a field from a schema. A definition is copied first, as others may refer to it."""
    rest = dict(resolve_refs(schema, root))
    for word in rest.keys() & {"anyOf", "oneOf", "allOf"}:
        rest[word] = [schema_without(option, path, root) for option in rest[word]]
    if "items" in rest:
        rest["items"] = schema_without(rest["items"], path, root)
    properties = rest.get("properties", {})
    if (name := key_for(properties, path[0])) in properties and path[1:]:
        rest["properties"] = properties | {name: schema_without(properties[name], path[1:], root)}
    elif name in properties:
        rest["properties"] = _without(properties, path)
        if isinstance(rest.get("required"), list):
            rest["required"] = [other for other in rest["required"] if other != name]
    return rest
