"""Records and their fields: finding one by name, and naming one in a stage's settings.

A name finds a field despite letter case and outer spaces, unless the record has that very name.
"""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from keyword import iskeyword
from typing import Any

from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import loose

Record = dict[str, Any]
"""An item with named fields."""
Named = Mapping[str, Any] | None
"""A setting that gives something for each of some fields, or None."""
Texts = str | list[str] | None
"""One text, a list of texts, or None. `listed` makes it a list."""

MISSING = re.compile(r"(?i)#?n/?a|n\.a\.|nan|null|none|nil|\\N|[-–.?*]{1,3}")
"""What people and programs write for a missing value."""


class FieldError(DataError):
    """A record lacks a field, or has two that fit its name."""


def need_record(item: Any) -> Mapping[Any, Any]:
    """Return an item if it is a record, and else raise `DataError`."""
    if type(item) is not dict and not isinstance(item, Mapping):
        raise DataError(
            f"the item is {show(item)}, not a record with fields\n"
            "records come from read_csv, read_json or read_jsonl, or are dicts"
        )
    return item


@lru_cache(maxsize=256)
def _spellings(fields: tuple[Any, ...]) -> dict[Any, list[Any]]:
    """Group the fields by their names without letter case and outer spaces."""
    spellings: dict[Any, list[Any]] = {}
    for field in fields:
        spellings.setdefault(loose(field), []).append(field)
    return spellings


def key_for(fields: Collection[Any], name: Any) -> Any:
    """Return the record's own spelling of a field, or `name` if it has no such field."""
    if name in fields:
        return name
    matches = _spellings(tuple(fields)).get(loose(name), [name])
    if len(matches) > 1:
        raise FieldError(
            f"{show(name)} could be any of {listing(matches)}\nspell it as one of them"
        )
    return matches[0]


def find_key(fields: Collection[Any], name: Any) -> Any:
    """Return the record's own spelling of a field that it must have."""
    key = key_for(fields, name)
    if key not in fields:
        usual = f"if only some records lack it, put fill({keyword(name, 'None')}) first"
        hint = hint_for_absent(fields, name) or usual
        raise FieldError(
            f"there is no field {show(name)}; the fields are {listing(fields)}\n{hint}"
        )
    return key


def hint_for_absent(fields: Collection[Any], name: Any) -> str | None:
    """Return the hint for a type's name or the path of a nested field, where `fill` is no fix."""
    if name in ("int", "float", "bool", "str"):
        return f"a bare name is a field here; for the type, write builtins.{name}"
    outer, dot, _ = str(name).partition(".")
    if dot and outer in fields:
        return "for a nested field, put flatten_fields first"
    return None


def is_pattern(name: Any) -> bool:
    """Tell whether a name is a pattern, such as "tmp_*"."""
    return isinstance(name, str) and "*" in name


def matching(fields: Collection[Any], name: Any, *, needs_one: bool = True) -> list[Any]:
    """Return the field of a name, or if there is none, those that it matches as a pattern."""
    key = key_for(fields, name)
    if key in fields:
        return [key]
    if not is_pattern(name):
        return [find_key(fields, name)] if needs_one else []
    pattern = re.sub(r"[?[]", r"[\g<0>]", loose(name))  # only * is special
    keys = [key for key in fields if fnmatchcase(loose(str(key)), pattern)]
    if needs_one and not keys:
        raise FieldError(
            f"no field matches {show(name)}; the fields are {listing(fields)}"
            "\nonly * is special; if only some records lack such a field, put fill first"
        )
    return keys


def get_field(record: Any, name: Any) -> Any:
    """Return a field's value, despite letter case. Raise `DataError` if there is no such field."""
    if type(record) is dict and name in record:
        return record[name]
    return record[find_key(need_record(record), name)]


def is_bare_name(name: Any) -> bool:
    """Tell whether a field's name can be written with no quotes, as `class` cannot."""
    return isinstance(name, str) and name.isidentifier() and not iskeyword(name)


def keyword(name: Any, value: str) -> str:
    """Spell a field and its value as a stage's setting, for a message."""
    if is_bare_name(name):
        return f"{name}={value}"
    return f"{{{show(name)}: {value}}}"


def is_blank(value: Any) -> bool:
    """Tell whether a value is None, or text with only white space."""
    return value is None or (isinstance(value, str) and not value.strip())


def listed(value: Texts) -> list[str]:
    """Turn a setting that takes one text, several or none into a list."""
    if isinstance(value, str):
        return [value]
    return list(value or ())


def together(fields: Named, named: Mapping[str, Any]) -> Record:
    """Merge the fields that a stage was given as a dict with those given as keywords."""
    return {**(fields or {}), **named}
