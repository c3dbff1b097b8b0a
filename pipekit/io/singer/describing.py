"""What a stream is like after the stages: its key, and a schema of what comes out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pipekit.io.singer.checking import Checker, Schema
from pipekit.model.errors import DataError, listing
from pipekit.model.parts import Layout

_TYPES: dict[Any, tuple[str, str | None]] = {
    type(None): ("null", None), bool: ("boolean", None), int: ("integer", None),
    float: ("number", None), Decimal: ("number", None), datetime: ("string", "date-time"),
    date: ("string", "date"), Mapping: ("object", None), list: ("array", None),
    tuple: ("array", None), set: ("array", None), frozenset: ("array", None),
    object: ("string", None),
}  # fmt: skip


def now_named(layout: Layout, name: str) -> str | None:
    """What a field of the source is called by now. None if it is known to be gone."""
    if layout.fields is None or name not in (layout.schema or {}).get("properties", {}):
        return name
    renamed = (field for field, was in layout.fields.items() if was == name)
    return next(renamed, name if name in layout.fields else None)


def key_of(layout: Layout) -> tuple[str, ...]:
    if lost := [name for name in layout.key if now_named(layout, name) is None]:
        raise DataError(
            f"the key {listing(lost)} of the stream {layout.stream!r} was dropped\n"
            "keep it, or give the sink another key="
        )
    return tuple(now_named(layout, name) or name for name in layout.key)


def declared(layout: Layout, field: str) -> Any:
    """What the source's schema says of a field, if anything."""
    was = field if layout.fields is None else layout.fields.get(field, field)
    return (layout.schema or {}).get("properties", {}).get(was)


class Shape:
    """The narrowest schema of all values added so far."""

    def __init__(self) -> None:
        self.types: set[tuple[str, str | None]] = set()
        self.properties: dict[str, Shape] = {}
        self.items: Shape | None = None

    def add(self, values: Sequence[Any]) -> None:
        for kind in set(map(type, values)):
            found = next(found for base, found in _TYPES.items() if issubclass(kind, base))
            self.types.add(found)
            alike: list[Any] = [value for value in values if type(value) is kind]
            if found[0] == "array":
                self.items = self.items or Shape()
                self.items.add([inner for value in alike for inner in value])
            elif found[0] == "object":
                for name, column in columns(alike).items():
                    self.properties.setdefault(str(name), Shape()).add(column)

    def schema(
        self, *, nullable: bool = True, if_unknown: Sequence[str] = ("string",)
    ) -> dict[str, Any]:
        names = {name for name, _ in self.types} - {"null"}
        names -= {"integer"} if "number" in names else set()
        schema: dict[str, Any] = {
            "type": [*(["null"] if nullable else []), *sorted(names or if_unknown)]
        }
        formats = {form for name, form in self.types if name == "string"}
        if len(formats) == 1 and None not in formats:
            schema["format"] = formats.pop()
        if "object" in names:
            schema["properties"] = {
                name: shape.schema(if_unknown=if_unknown) for name, shape in self.properties.items()
            }
        if self.items:
            schema["items"] = self.items.schema(if_unknown=if_unknown)
        return schema


def columns(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    found: dict[Any, list[Any]] = defaultdict(list)
    for record in records:
        for name, value in record.items():
            found[name].append(value)
    return found


class Description:
    """A field keeps the schema that its source gave it, for as long as its values fit that."""

    def __init__(self, layout: Layout, key: tuple[str, ...]) -> None:
        self.layout, self.key = layout, key
        self.checker = Checker(layout.schema or {}, closed=True)
        self.shapes: dict[str, Shape] = {}
        self.changed: set[str] = set()
        self.expect(layout)

    def expect(self, layout: Layout) -> None:
        for name in [*(layout.fields or ()), *self.key]:
            self.shapes.setdefault(name, Shape())

    def add(self, records: Sequence[Mapping[str, Any]]) -> None:
        for name, values in columns(records).items():
            self.shapes.setdefault(name, Shape()).add(values)
            promise = declared(self.layout, name)
            if (
                promise
                and name not in self.changed
                and any(map(self.checker.check_for(promise), values))
            ):
                self.changed.add(name)

    def schema(self) -> Schema:
        source = self.layout.schema
        # More parts follow in a Singer stream, and a guessed type could not be taken back.
        unknown = () if source is not None else ("string",)
        properties = {
            name: (name not in self.changed and declared(self.layout, name))
            or shape.schema(
                nullable=name not in self.key,
                if_unknown=unknown or ("string",) * (name in self.key),
            )
            for name, shape in self.shapes.items()
        }
        shared = {
            word: (source or {})[word]
            for word in ("definitions", "$defs")
            if word in (source or {})
        }
        return {"type": "object", "properties": properties, **shared}
