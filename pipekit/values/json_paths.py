"""Finding values and lists of records in a JSON document, by dotted paths."""

import re
from typing import Any

from pipekit.core.errors import DataError, listing, show
from pipekit.values.fields import key_for

_INDEX = re.compile(r"-?[0-9]{1,18}")


def items_at(document: Any, root: str | None) -> list[Any]:
    """Return the list under a dotted path. Anything else there is one item."""
    value = value_at(document, root) if root else document
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def value_at(document: Any, path: str) -> Any:
    """Return the value at a dotted path. A number is an index in a list; -1 is the last."""
    names = path.split(".")
    while names:
        if isinstance(document, dict):
            rest = ".".join(names)
            if rest in document:  # a key may itself have dots
                return document[rest]
        document = _member(document, names.pop(0))
    return document


def _member(value: Any, name: str) -> Any:
    """Return what one step of a path picks from a list or an object."""
    if isinstance(value, dict):
        key = key_for(value, name)
        if key not in value:
            raise DataError(f"there is no key {show(name)}; the keys are {listing(value)}")
        return value[key]
    if isinstance(value, list) and _INDEX.fullmatch(name):
        if not -len(value) <= int(name) < len(value):
            raise DataError(f"there is no member {name} in a list of {len(value)}")
        return value[int(name)]
    kind = "a list" if isinstance(value, list) else "a single value"
    raise DataError(f"there is no key {show(name)} in {kind}, which is no object")


def record_lists(document: Any) -> list[str]:
    """Return the keys under which an object holds a list of records."""
    if not isinstance(document, dict):
        return []
    return [key for key, value in document.items() if _is_list_of_records(value)]


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
