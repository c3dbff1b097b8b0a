"""Validating values against the part of JSON Schema that taps use."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

from pipekit.core.errors import DataError, listing, show
from pipekit.core.scalars import Written, as_decimal
from pipekit.values.numerals import NUMERAL

JsonSchema = Mapping[str, Any]
"""A JSON Schema, as decoded."""
JsonCheck = Callable[[Any], str | None]
"""Says what is wrong with a value, as the end of a sentence that starts with its path."""

DECIMAL_FORMATS = ("singer.decimal", "x-singer.decimal")
"""The formats by which a Singer schema marks a decimal."""
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength")

_TYPES: dict[str, set[type]] = {
    "null": {type(None)}, "boolean": {bool}, "integer": {int}, "string": {str},
    "number": {int, float, Written, Decimal}, "object": {dict}, "array": {list, tuple},
}  # fmt: skip


def resolve_refs(schema: Any, root: JsonSchema) -> JsonSchema:
    """Follow references within the same schema."""
    for _ in range(50):
        if not isinstance(schema, Mapping):
            return {}
        if not str(schema.get("$ref", "")).startswith("#"):
            return schema
        path, schema = schema["$ref"].split("/")[1:], root
        for name in path:
            schema = schema.get(name) if isinstance(schema, Mapping) else None
    return {}


def type_names(schema: JsonSchema) -> list[str]:
    """Return the names of the types that a JSON Schema allows."""
    names = schema.get("type", [])
    names = [names] if isinstance(names, str) else names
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


class JsonChecker:
    """Compiles schemas to checks. If `closed`, undeclared fields and invalid times fail too."""

    def __init__(self, root: JsonSchema, *, closed: bool = False) -> None:
        self.root, self.closed = root, closed
        self.checks: dict[int, JsonCheck] = {}
        self.sure: dict[JsonCheck, set[type]] = {}
        """For a check, the types of which every value passes."""

    def check_for(self, schema: Any) -> JsonCheck:
        schema = resolve_refs(schema, self.root)
        if not schema:
            return lambda value: None
        if id(schema) not in self.checks:
            self.checks[id(schema)] = lambda value: self.checks[id(schema)](value)  # for cycles
            try:
                self.checks[id(schema)] = self._compile(schema)
            except (TypeError, AttributeError, ArithmeticError, RecursionError):
                raise DataError(f"this is not a valid JSON Schema: {show(schema, 200)}") from None
        return self.checks[id(schema)]

    def _compile(self, schema: JsonSchema) -> JsonCheck:
        names = type_names(schema)
        types = {kind for name in names for kind in _TYPES[name]}
        rules = [*self._limits(schema), *self._members(schema)]

        def check(value: Any) -> str | None:
            if types and type(value) not in types:
                is_whole = type(value) in _TYPES["number"] and abs(value) < 1e18 and value % 1 == 0
                if not (is_whole and int in types):
                    return f" is {show(value)}, not of the type {' or '.join(names)}"
            for kinds, rule in rules:
                if (not kinds or type(value) in kinds) and (problem := rule(value)):
                    return problem
            return None

        self.sure[check] = types.difference(*(kinds or types for kinds, _ in rules))
        return check

    def _limits(self, schema: JsonSchema) -> list[tuple[set[type], JsonCheck]]:
        def rule(word: str, test: Callable[[Any], object], value: Any) -> str | None:
            if test(value):
                return None
            return f" is {show(value)}, against {word} {show(schema[word])}"

        bound = {word: as_decimal(schema[word]) for word in _BOUNDS if word in schema}
        list(schema.get("enum", ()))  # fails now if it is malformed
        tests: dict[str, tuple[str, Callable[[Any], object]]] = {
            "enum": ("any", lambda value: value in schema["enum"]),
            "minimum": ("number", lambda value: as_decimal(value) >= bound["minimum"]),
            "maximum": ("number", lambda value: as_decimal(value) <= bound["maximum"]),
            "minLength": ("string", lambda value: len(value) >= bound["minLength"]),
            "maxLength": ("string", lambda value: len(value) <= bound["maxLength"]),
        }
        if self.closed and schema.get("format") in ("date", "date-time"):
            tests["format"] = "string", _is_time
        elif schema.get("format") in DECIMAL_FORMATS:
            tests["format"] = "string", lambda text: not isinstance(read_decimal(text), str)
        return [
            (_TYPES.get(kind, set()), partial(rule, word, test))
            for word, (kind, test) in tests.items()
            if word in schema
        ]

    def _members(self, schema: JsonSchema) -> list[tuple[set[type], JsonCheck]]:
        rules: list[tuple[set[type], JsonCheck]] = []
        if options := [*map(self.check_for, schema.get("anyOf") or schema.get("oneOf") or ())]:
            rules.append((set(), partial(_check_any_of, options)))
        rules += [(set(), self.check_for(part)) for part in schema.get("allOf", ())]
        if isinstance(schema.get("items"), Mapping):
            rules.append((_TYPES["array"], partial(_check_each, self.check_for(schema["items"]))))
        if "properties" in schema or "required" in schema:
            rules.append(({dict}, self._object(schema)))
        return rules

    def _object(self, schema: JsonSchema) -> JsonCheck:
        properties = schema.get("properties", {})
        checks = {name: self.check_for(inner) for name, inner in properties.items()}
        required = set(schema["required"]) if isinstance(schema.get("required"), list) else set()
        others = schema.get("additionalProperties", not (self.closed and checks))
        is_closed = others is False and "patternProperties" not in schema
        sure = {name: self.sure.get(one, ()) for name, one in checks.items()}

        def check(record: dict[str, Any]) -> str | None:
            if not required <= record.keys():
                return f" lacks {listing(sorted(required - record.keys()))}, which is required"
            for name, value in record.items():
                if name in checks:
                    if type(value) not in sure[name] and (problem := checks[name](value)):
                        return f".{name}{problem}"
                elif is_closed:
                    return f" has the field {show(name)}, which the schema does not declare"
            return None

        return check


def _check_any_of(options: list[JsonCheck], value: Any) -> str | None:
    problems = [check(value) for check in options]
    return problems[0] if all(problems) else None


def _check_each(check: JsonCheck, values: Any) -> str | None:
    return next((f"[]{problem}" for problem in map(check, values) if problem), None)
