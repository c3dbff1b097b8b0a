"""SQLite's types: which one a new column gets, and what the name of a type implies."""

import re
from functools import lru_cache

from pipekit.transport.databases.database import Column
from pipekit.transport.databases.kinds import NUMBER_KINDS, ONLY_TEXT, Kinds

NO_TYPE = ""
"""A column with no type keeps each value as it is."""

# Every other kind is TEXT. An INTEGER key would be the row id, which cannot widen.
_TYPE_FOR_KIND = {
    "bool": "BOOLEAN",
    "int": "BIGINT",
    "decimal": "REAL",
    "float": "REAL",
    "bytes": "BLOB",
}
_KINDS_IN_TYPE = {
    "BOOLEAN": frozenset({"bool"}),
    "BIGINT": frozenset({"int"}),
    "REAL": frozenset({"float"}),
    "NUMERIC": frozenset({"int", "float"}),
    "BLOB": frozenset({"bytes"}),
    "TEXT": ONLY_TEXT,
}
_INFERRED_TYPES = {*_TYPE_FOR_KIND.values(), "NUMERIC"}
# A STRICT table has fewer types. Here too, INT is chosen because it is not INTEGER.
_STRICT_TYPES = {"BIGINT": "INT", "BOOLEAN": "INT", "NUMERIC": "ANY", NO_TYPE: "ANY"}

# In each of these two, the first pattern that is found in the name of a type decides.
_AFFINITY_BY_NAME = {
    "INT": "number",
    "CHAR|CLOB|TEXT": "text",
    "BLOB|^$": "any",
    "REAL|FLOA|DOUB": "float",
}
# An integer column keeps a fraction, and times are text, which keeps an offset.
_KIND_BY_NAME = {
    "CHAR|CLOB|TEXT|INTERVAL|POINT": "",
    "INT|REAL|FLOA|DOUB|^NUM|^DEC": "decimal",
    "^BOOL": "bool",
    "^DATETIME|^TIMESTAMP": "zoned datetime",
    "^DATE$": "date",
    "^TIME": "zoned time",
    "BLOB|^BYTEA|BINARY": "bytes",
}


def type_for(kinds: Kinds) -> str:
    """Return the narrowest type that holds all of these kinds exactly, which may be `NO_TYPE`."""
    if "long number" in kinds and "text" not in kinds:
        return NO_TYPE
    types = {_TYPE_FOR_KIND.get(kind, "TEXT") for kind in kinds}
    if len(types) == 1:
        return types.pop()
    if "text" in kinds and "bytes" not in kinds:
        return "TEXT"
    if kinds and kinds <= NUMBER_KINDS:
        return "NUMERIC"
    return NO_TYPE


def kinds_in(type_name: str) -> Kinds | None:
    """Return the kinds for which a Singer stream gets this type, or None if none does."""
    return _KINDS_IN_TYPE.get(type_name)


def strict_type(type_name: str) -> str:
    """Return what stands for a type in a STRICT table."""
    return _STRICT_TYPES.get(type_name, type_name)


def describe_column(type_name: str, *, has_default: bool, is_strict: bool) -> Column:
    """Describe a column. Its kind is what its type's name implies: SQLite would take anything."""
    if is_strict and type_name == "ANY":
        type_name = NO_TYPE
    return Column(
        type=type_name,
        has_default=has_default,
        kind=_first_match(_KIND_BY_NAME, type_name, otherwise=""),
        may_be_inferred=type_name in _INFERRED_TYPES or (is_strict and type_name == "INT"),
    )


@lru_cache(maxsize=64)
def affinity_of(type_name: str) -> str:
    """Return what SQLite turns a column's values into: "number", "float", "text" or "any"."""
    return _first_match(_AFFINITY_BY_NAME, type_name, otherwise="number")


def _first_match(rules: dict[str, str], type_name: str, otherwise: str) -> str:
    for pattern, result in rules.items():
        if re.search(pattern, type_name.upper()):
            return result
    return otherwise
