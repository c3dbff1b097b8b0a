"""A schema of the records that come out of the stages."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import toolz

from pipekit import DataError, Layout
from pipekit.plugin import JsonChecker, JsonSchema, declared_schema, type_names

_TYPES: dict[Any, tuple[str, str | None]] = {
    type(None): ("null", None), bool: ("boolean", None), int: ("integer", None),
    float: ("number", None), Decimal: ("number", None), datetime: ("string", "date-time"),
    date: ("string", "date"), Mapping: ("object", None), list: ("array", None),
    tuple: ("array", None), set: ("array", None), frozenset: ("array", None),
    object: ("string", None),
}  # fmt: skip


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
                for name, column in toolz.merge_with(list, alike).items():
                    self.properties.setdefault(str(name), Shape()).add(column)

    def schema(self, *, nullable: bool = True) -> dict[str, Any]:
        names = {name for name, _ in self.types} - {"null"}
        names -= {"integer"} if "number" in names else set()
        null = ["null"] if nullable else []
        schema: dict[str, Any] = {"type": null + sorted(names or ["string"])}
        formats = {form for name, form in self.types if name == "string"}
        if len(formats) == 1 and None not in formats:
            schema["format"] = formats.pop()
        if "object" in names:
            schema["properties"] = {name: shape.schema() for name, shape in self.properties.items()}
        if self.items:
            schema["items"] = self.items.schema()
        return schema


def _or_null(schema: JsonSchema) -> JsonSchema:
    if schema.keys() & {"$ref", "enum", "anyOf", "oneOf", "allOf"}:
        return {"anyOf": [schema, {"type": "null"}]}
    return {**schema, "type": ["null", *type_names(schema)]}


class Description:
    """A field keeps the schema that its source gave it, for as long as its values fit that."""

    def __init__(self, layout: Layout, key: tuple[str, ...]) -> None:
        self.layout, self.key = layout, key
        self.checker = JsonChecker(layout.json_schema or {}, closed=True)
        self.shapes: dict[str, Shape] = {}
        self.changed: set[str] = set()
        self.nullable: set[str] = set()
        self.sent_types: dict[str, Any] = {}
        self.expect(layout)

    def expect(self, layout: Layout) -> None:
        for name in [*(layout.fields or ()), *self.key]:
            self.shapes.setdefault(name, Shape())

    def add(self, records: Sequence[Mapping[str, Any]]) -> None:
        for name, values in toolz.merge_with(list, records).items():
            self.shapes.setdefault(name, Shape()).add(values)
            if field_schema := self._declared(name):
                self._compare(name, field_schema, values)

    def _compare(self, name: str, field_schema: JsonSchema, values: list[Any]) -> None:
        try:
            misfits = list(filter(self.checker.check_for(field_schema), values))
        except DataError:  # the source did not validate, and its schema is not valid
            self.changed.add(name)
            return
        if any(value is not None for value in misfits):
            self.changed.add(name)
        elif misfits:
            self.nullable.add(name)

    def _declared(self, name: str) -> Any:
        """Return the source's schema of a field, unless a value has broken it."""
        return None if name in self.changed else declared_schema(self.layout, name)

    def has_only_nulls(self) -> bool:
        """Return whether the type of some field is still a guess."""
        inferred = (shape for name, shape in self.shapes.items() if not self._declared(name))
        return any(shape.types == {("null", None)} for shape in inferred)

    def schema(self) -> JsonSchema:
        source, properties, inferred = self.layout.json_schema or {}, {}, []
        for name, shape in self.shapes.items():
            if field_schema := self._declared(name):
                properties[name] = _or_null(field_schema) if name in self.nullable else field_schema
            elif shape.types or name in self.key or not source:
                properties[name] = shape.schema(nullable=name not in self.key)
                inferred += [name] if shape.types else []
        for name in self.sent_types.keys() & properties.keys():
            if self.sent_types[name] != properties[name].get("type"):
                raise DataError(
                    f"{name} was sent as {self.sent_types[name]}, "
                    f"and is now {properties[name]['type']}; "
                    "targets fail on that, or round\ngive it one type, with convert"
                )
        self.sent_types = {name: properties[name]["type"] for name in inferred}
        shared = {word: source[word] for word in ("definitions", "$defs") if word in source}
        return {"type": "object", "properties": properties, **shared}
