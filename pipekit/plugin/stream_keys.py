"""What a sink can learn from a layout: the key of a stream, and what its schema says of a field."""

from typing import Any

from pipekit.core.errors import DataError, listing
from pipekit.runtime.protocols import Layout
from pipekit.values.fields import listed

Keys = str | list[str] | dict[str, Any] | None
"""A sink's `key=`: one field, a list of fields, or a dict of those by stream."""


def current_name(layout: Layout, name: str) -> str | None:
    """Return the name that a source's field has after the stages, or None if it was dropped."""
    if layout.fields is None or name not in (layout.json_schema or {}).get("properties", {}):
        return name
    renamed = (field for field, was in layout.fields.items() if was == name)
    return next(renamed, name if name in layout.fields else None)


def key_fields(given: Keys) -> list[str]:
    """Return the fields that a sink's `key=` names, for any stream."""
    keys = given.values() if isinstance(given, dict) else [given]
    return [name for key in keys for name in listed(key)]


def key_of(layout: Layout, given: Keys) -> tuple[str, ...]:
    """Return the sink's own key, for all streams or for this one, or else the source's."""
    given = given.get(layout.stream or "") if isinstance(given, dict) else given
    if given is not None:
        return tuple(listed(given))
    lost = [name for name in layout.key if current_name(layout, name) is None]
    if lost or (layout.key and layout.is_split):
        fate = "was dropped" if lost else "no longer tells the records apart, as they were split"
        raise DataError(
            f"the key {listing(lost or layout.key)} of the stream {layout.stream!r} {fate}\n"
            f"give the sink another, or an empty list, with key={{{layout.stream!r}: [...]}}"
        )
    return tuple(current_name(layout, name) or name for name in layout.key)


def declared_schema(layout: Layout, field: str) -> Any:
    """Return what the source's schema says of a field, if anything."""
    was = field if layout.fields is None else layout.fields.get(field, field)
    return (layout.json_schema or {}).get("properties", {}).get(was)
