"""Working out the JSON Schema of the records that come out of the stages."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

import toolz

from pipekit import DataError, Layout
from pipekit.plugin import JsonChecker, JsonSchema, current_name, declared_schema, type_names


class _JsonType(NamedTuple):
    name: str
    format: str | None = None


_NULL = _JsonType("null")
# A subclass comes before its base. Any other value is written as a string.
_JSON_TYPES: dict[type, _JsonType] = {
    NoneType: _NULL,
    bool: _JsonType("boolean"),
    int: _JsonType("integer"),
    float: _JsonType("number"),
    Decimal: _JsonType("number"),
    datetime: _JsonType("string", "date-time"),
    date: _JsonType("string", "date"),
    Mapping: _JsonType("object"),
    list: _JsonType("array"),
    tuple: _JsonType("array"),
    set: _JsonType("array"),
    frozenset: _JsonType("array"),
}


def _json_type_of(python_type: type) -> _JsonType:
    for base, json_type in _JSON_TYPES.items():
        if issubclass(python_type, base):
            return json_type
    return _JsonType("string")


def _values_by_field(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    values: dict[Any, list[Any]] = toolz.merge_with(list, records)
    return values


class Shape:
    """The narrowest schema of all values added so far."""

    def __init__(self) -> None:
        self.types: set[_JsonType] = set()
        self.properties: dict[str, Shape] = {}
        """The shape of each member of the values that are objects."""
        self.items: Shape | None = None
        """The shape of the members of the values that are arrays."""

    def add(self, values: Sequence[Any]) -> None:
        """Widen the shape so that it covers these values too."""
        for python_type in set(map(type, values)):
            json_type = _json_type_of(python_type)
            self.types.add(json_type)
            if json_type.name not in ("array", "object"):
                continue
            containers: list[Any] = [value for value in values if type(value) is python_type]
            if json_type.name == "array":
                if self.items is None:
                    self.items = Shape()
                self.items.add(list(chain.from_iterable(containers)))
            else:
                for name, members in _values_by_field(containers).items():
                    self.properties.setdefault(str(name), Shape()).add(members)

    def schema(self, *, nullable: bool = True) -> dict[str, Any]:
        """Return the JSON Schema. With no value to go by, the type is a string."""
        names = {json_type.name for json_type in self.types} - {"null"}
        if "number" in names:
            names.discard("integer")
        allowed = sorted(names or ["string"])
        if nullable:
            allowed.insert(0, "null")
        schema: dict[str, Any] = {"type": allowed}

        formats = {json_type.format for json_type in self.types if json_type.name == "string"}
        if len(formats) == 1 and None not in formats:
            schema["format"] = formats.pop()
        if "object" in names:
            schema["properties"] = {name: shape.schema() for name, shape in self.properties.items()}
        if self.items:
            schema["items"] = self.items.schema()
        return schema


def _or_null(schema: JsonSchema) -> JsonSchema:
    """Return a schema that also allows null."""
    if schema.keys() & {"$ref", "enum", "anyOf", "oneOf", "allOf"}:
        return {"anyOf": [schema, {"type": "null"}]}
    return {**schema, "type": ["null", *type_names(schema)]}


class Description:
    """The schema of one stream's records so far.

    A field keeps the schema that its source declared, for as long as its values fit that. Any
    other field's schema is inferred from its values.
    """

    def __init__(self, layout: Layout, key: tuple[str, ...]) -> None:
        self.layout = layout
        self.key = key
        self.checker = JsonChecker(layout.json_schema or {}, closed=True)
        self.shapes: dict[str, Shape] = {}
        self.changed: set[str] = set()
        """The fields with a value, other than None, that breaks their declared schema."""
        self.nullable: set[str] = set()
        """The fields whose declared schema does not allow the None that they have had."""
        self.sent_types: dict[str, Any] = {}
        """The types that the last `schema()` inferred from values."""
        self.expect(layout)

    def expect(self, layout: Layout) -> None:
        """Add the fields of a layout and of the key, though no record may have them."""
        for name in [*(layout.fields or ()), *self.key]:
            self.shapes.setdefault(name, Shape())

    def add(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Widen the schema so that it covers these records too."""
        for name, values in _values_by_field(records).items():
            self.shapes.setdefault(name, Shape()).add(values)
            if declared := self._declared(name):
                self._compare(name, declared, values)

    def _compare(self, name: str, declared: JsonSchema, values: list[Any]) -> None:
        """Note whether some values break a field's declared schema."""
        try:
            fault_of = self.checker.check_for(declared)
            misfits = list(filter(fault_of, values))
        except DataError:  # the source did not validate, and its schema is not valid
            self.changed.add(name)
            return
        if any(value is not None for value in misfits):
            self.changed.add(name)
        elif misfits:
            self.nullable.add(name)

    def _declared(self, name: str) -> Any:
        """Return the source's schema of a field, unless a value has broken it."""
        if name in self.changed:
            return None
        return declared_schema(self.layout, name)

    def has_field_of_only_nulls(self) -> bool:
        """Tell whether the type of some field is still a guess."""
        for name, shape in self.shapes.items():
            if shape.types == {_NULL} and not self._declared(name):
                return True
        return False

    def bookmark_fields(self) -> list[str]:
        """Return the source's `bookmark_properties` that are still there, by their names now."""
        extras = self.layout.extras or {}
        names = [current_name(self.layout, name) for name in extras.get("bookmark_properties", ())]
        return [name for name in names if name in self.shapes]

    def schema(self) -> JsonSchema:
        """Return the schema to send. Fail if an inferred type has changed since the last call."""
        source_schema = self.layout.json_schema or {}
        properties = {}
        inferred_types = {}
        for name, shape in self.shapes.items():
            if declared := self._declared(name):
                properties[name] = _or_null(declared) if name in self.nullable else declared
            elif shape.types or name in self.key or not source_schema:
                properties[name] = shape.schema(nullable=name not in self.key)
                if shape.types:
                    inferred_types[name] = properties[name]["type"]
        self._check_types_stay(properties)
        self.sent_types = inferred_types

        schema = {"type": "object", "properties": properties}
        for keyword in ("definitions", "$defs"):
            if keyword in source_schema:
                schema[keyword] = source_schema[keyword]
        return schema

    def _check_types_stay(self, properties: Mapping[str, JsonSchema]) -> None:
        for name in self.sent_types.keys() & properties.keys():
            if self.sent_types[name] != properties[name].get("type"):
                raise DataError(
                    f"{name} was sent as {self.sent_types[name]}, "
                    f"and is now {properties[name]['type']}; "
                    "targets fail on that, or round\ngive it one type, with convert"
                )
