"""Validating values against the part of JSON Schema that Singer taps use."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, listing, show
from pipekit.core.scalars import Written, as_decimal
from pipekit.values.numbers import NUMERAL

JsonSchema = Mapping[str, Any]
"""A JSON Schema, as decoded."""
JsonCheck = Callable[[Any], str | None]
"""A function that returns what is wrong with a value, or None.

Its text is the end of a sentence that starts with the value's path.
"""

DECIMAL_FORMATS = ("singer.decimal", "x-singer.decimal")
"""The formats by which a Singer schema marks a decimal."""
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength")

_TYPES: dict[str, set[type]] = {
    "null": {type(None)},
    "boolean": {bool},
    "integer": {int},
    "string": {str},
    "number": {int, float, Written, Decimal},
    "object": {dict},
    "array": {list, tuple},
}
_ANY_TYPE: set[type] = set()
_MOST_REFERENCES = 50
"""A longer chain of `$ref` is taken for a cycle."""
_LARGEST_WHOLE = 1e18
"""A smaller number with no fraction, such as 2.0, counts as an integer."""


class _Rule(NamedTuple):
    """A check, and the types of the values that it applies to."""

    types: set[type]
    check: JsonCheck


def resolve_refs(schema: Any, root: JsonSchema) -> JsonSchema:
    """Follow any `$ref` that points within `root`. Return an empty schema if it leads nowhere."""
    for _ in range(_MOST_REFERENCES):
        if not isinstance(schema, Mapping):
            return {}
        if not str(schema.get("$ref", "")).startswith("#"):
            return schema
        path = schema["$ref"].split("/")[1:]
        schema = root
        for name in path:
            schema = schema.get(name) if isinstance(schema, Mapping) else None
    return {}


def type_names(schema: JsonSchema) -> list[str]:
    """Return the names of the types that a JSON Schema allows."""
    names = schema.get("type", [])
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list) or not all(str(name) in _TYPES for name in names):
        raise DataError(f"the schema has the type {show(names)}, which JSON Schema does not know")
    return names


def _is_time(text: str) -> bool:
    try:
        return bool(datetime.fromisoformat(text.upper()))
    except ValueError:
        return False


def read_decimal(text: str) -> Decimal | str | None:
    """Read the text of a decimal field. A blank is None, and what is no number stays text."""
    if NUMERAL.fullmatch(text) or text in ("NaN", "Infinity", "-Infinity"):
        return Decimal(text)
    return text if text.strip() else None


def _is_decimal(text: str) -> bool:
    return not isinstance(read_decimal(text), str)


class JsonChecker:
    """Compiles the schemas within `root` to checks.

    If it is `closed`, a field that is not declared fails, and so does an invalid date or time.
    """

    def __init__(self, root: JsonSchema, *, closed: bool = False) -> None:
        self.root = root
        self.closed = closed
        self._checks: dict[int, JsonCheck] = {}
        """The check of each schema, by the schema's `id`."""
        self._passing_types: dict[JsonCheck, set[type]] = {}
        """The types whose values always pass a check. They save a call for most fields."""

    def check_for(self, schema: Any) -> JsonCheck:
        """Return the function that checks a value against a schema."""
        schema = resolve_refs(schema, self.root)
        if not schema:
            return lambda value: None
        key = id(schema)
        if key not in self._checks:
            # A schema that refers to itself gets this stand-in while it is compiled.
            self._checks[key] = lambda value: self._checks[key](value)
            try:
                self._checks[key] = self._compile(schema)
            except (TypeError, AttributeError, ArithmeticError, RecursionError):
                raise DataError(f"this is not a valid JSON Schema: {show(schema, 200)}") from None
        return self._checks[key]

    def _compile(self, schema: JsonSchema) -> JsonCheck:
        names = type_names(schema)
        types: set[type] = set()
        for name in names:
            types |= _TYPES[name]
        rules = self._keyword_rules(schema) + self._subschema_rules(schema)
        pairs = [(rule.types, rule.check) for rule in rules]  # plain tuples unpack faster

        def check(value: Any) -> str | None:
            if types and type(value) not in types:
                is_number = type(value) in _TYPES["number"]
                is_whole = is_number and abs(value) < _LARGEST_WHOLE and value % 1 == 0
                if not (is_whole and int in types):
                    return f" is {show(value)}, not of the type {' or '.join(names)}"
            for rule_types, check_rule in pairs:
                if not rule_types or type(value) in rule_types:
                    problem = check_rule(value)
                    if problem:
                        return problem
            return None

        passing = set(types)
        for rule in rules:
            passing -= rule.types or types
        self._passing_types[check] = passing
        return check

    def _keyword_rules(self, schema: JsonSchema) -> list[_Rule]:
        """Return the rules of the keywords that limit a value, such as `enum` and `minimum`."""
        rules: list[_Rule] = []

        def add(keyword: str, types: set[type], passes: Callable[[Any], object]) -> None:
            def check(value: Any) -> str | None:
                if passes(value):
                    return None
                return f" is {show(value)}, against {keyword} {show(schema[keyword])}"

            if keyword in schema:
                rules.append(_Rule(types, check))

        bound = {keyword: as_decimal(schema[keyword]) for keyword in _BOUNDS if keyword in schema}
        list(schema.get("enum", ()))  # fails now if it is malformed
        add("enum", _ANY_TYPE, lambda value: value in schema["enum"])
        add("minimum", _TYPES["number"], lambda value: as_decimal(value) >= bound["minimum"])
        add("maximum", _TYPES["number"], lambda value: as_decimal(value) <= bound["maximum"])
        add("minLength", _TYPES["string"], lambda value: len(value) >= bound["minLength"])
        add("maxLength", _TYPES["string"], lambda value: len(value) <= bound["maxLength"])
        if self.closed and schema.get("format") in ("date", "date-time"):
            add("format", _TYPES["string"], _is_time)
        elif schema.get("format") in DECIMAL_FORMATS:
            add("format", _TYPES["string"], _is_decimal)
        return rules

    def _subschema_rules(self, schema: JsonSchema) -> list[_Rule]:
        """Return the rules of the keywords that hold schemas, such as `anyOf` and `items`."""
        rules: list[_Rule] = []
        alternatives = schema.get("anyOf") or schema.get("oneOf")
        if alternatives:
            checks = [self.check_for(alternative) for alternative in alternatives]
            rules.append(_Rule(_ANY_TYPE, partial(_check_any_of, checks)))
        for part in schema.get("allOf", ()):
            rules.append(_Rule(_ANY_TYPE, self.check_for(part)))
        if isinstance(schema.get("items"), Mapping):
            check_item = self.check_for(schema["items"])
            rules.append(_Rule(_TYPES["array"], partial(_check_each, check_item)))
        if "properties" in schema or "required" in schema:
            rules.append(_Rule(_TYPES["object"], self._object_check(schema)))
        return rules

    def _object_check(self, schema: JsonSchema) -> JsonCheck:
        properties = schema.get("properties", {})
        checks = {name: self.check_for(inner) for name, inner in properties.items()}
        passing = {name: self._passing_types.get(check, ()) for name, check in checks.items()}
        required: set[str] = set()
        if isinstance(schema.get("required"), list):
            required = set(schema["required"])
        allows_others_by_default = not (self.closed and checks)
        allows_others = schema.get("additionalProperties", allows_others_by_default)
        is_closed = allows_others is False and "patternProperties" not in schema

        def check(record: dict[str, Any]) -> str | None:
            if not required <= record.keys():
                return f" lacks {listing(sorted(required - record.keys()))}, which is required"
            for name, value in record.items():
                if name in checks:
                    if type(value) not in passing[name]:
                        problem = checks[name](value)
                        if problem:
                            return f".{name}{problem}"
                elif is_closed:
                    return f" has the field {show(name)}, which the schema does not declare"
            return None

        return check


def _check_any_of(alternatives: list[JsonCheck], value: Any) -> str | None:
    problems = [check(value) for check in alternatives]
    return problems[0] if all(problems) else None


def _check_each(check: JsonCheck, values: Any) -> str | None:
    for problem in map(check, values):
        if problem:
            return f"[]{problem}"
    return None
