"""What a sink can learn from a layout: the key of a stream, and what its schema says of a field."""

from collections.abc import Sequence
from typing import Any, cast

from pipekit.core.errors import DataError, listing
from pipekit.runtime.protocols import Layout
from pipekit.values.fields import listed

Keys = str | list[str] | dict[str, Any] | None
"""A sink's `key=`: one field, a list of fields, or a dict of those by stream."""


def current_name(layout: Layout, name: str) -> str | None:
    """Return the name that a source's field has after the stages, or None if it was dropped."""
    if layout.fields is None or name not in _declared_fields(layout):
        return name
    for field, source_name in layout.fields.items():
        if source_name == name:
            return cast(str, field)
    return name if name in layout.fields else None


def key_fields(given: Keys) -> list[str]:
    """Return the fields that a sink's `key=` names, for any stream."""
    if not isinstance(given, dict):
        return list(listed(given))
    return [name for key in given.values() for name in listed(key)]


def key_of(layout: Layout, given: Keys) -> tuple[str, ...]:
    """Return the key of a stream: what the sink's `key=` gives for it, or else the source's key."""
    if isinstance(given, dict):
        given = given.get(layout.stream or "")
    if given is not None:
        return tuple(listed(given))
    dropped = [name for name in layout.key if current_name(layout, name) is None]
    if dropped:
        raise _key_error(layout, dropped, "was dropped")
    if layout.key and layout.is_split:
        problem = "no longer tells the records apart, as they were split"
        raise _key_error(layout, layout.key, problem)
    return tuple(current_name(layout, name) or name for name in layout.key)


def _key_error(layout: Layout, fields: Sequence[str], problem: str) -> DataError:
    return DataError(
        f"the key {listing(fields)} of the stream {layout.stream!r} {problem}\n"
        f"give the sink another, or an empty list, with key={{{layout.stream!r}: [...]}}"
    )


def declared_schema(layout: Layout, field: str) -> Any:
    """Return what the source's JSON Schema says of a field, or None."""
    source_name: str | None = field
    if layout.fields is not None:
        source_name = layout.fields.get(field, field)
    return _declared_fields(layout).get(source_name)


def _declared_fields(layout: Layout) -> Any:
    """Return the `properties` of the source's JSON Schema."""
    if not layout.json_schema:
        return {}
    return layout.json_schema.get("properties", {})
