"""Finding values and lists of records in a JSON document, by dotted paths."""

import re
from typing import Any

from pipekit.core.errors import DataError, listing, show
from pipekit.values.fields import key_for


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
        if isinstance(document, dict) and (rest := ".".join(names)) in document:
            return document[rest]
        name = names.pop(0)
        if isinstance(document, list) and re.fullmatch("-?[0-9]{1,18}", name):
            if not -len(document) <= int(name) < len(document):
                raise DataError(f"there is no member {name} in a list of {len(document)}")
            document = document[int(name)]
        elif not isinstance(document, dict):
            kind = "a list" if isinstance(document, list) else "a single value"
            raise DataError(f"there is no key {show(name)} in {kind}, which is no object")
        elif (key := key_for(document, name)) in document:
            document = document[key]
        else:
            raise DataError(f"there is no key {show(name)}; the keys are {listing(document)}")
    return document


def record_lists(document: Any) -> list[str]:
    """Return the keys under which an object holds a list of records."""
    pairs = document.items() if isinstance(document, dict) else ()
    return [
        key
        for key, value in pairs
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
