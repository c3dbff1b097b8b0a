"""Pickling results for the store.

The user's classes are stored by name, and found again among those that the cached code names.
Pickle alone would look in their modules, but a worker has only copies of the classes.
"""

import io
import pickle
from collections.abc import Mapping
from typing import Any

from pipekit.core.errors import PipelineError, explain
from pipekit.stages.caching.keys import full_name

_PROTOCOL = 5


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, classes: Mapping[str, type]) -> None:
        super().__init__(file, _PROTOCOL)
        self.classes = classes

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type) and self.classes.get(full_name(value)) is value:
            return full_name(value)
        return None


class _Unpickler(pickle.Unpickler):
    classes: Mapping[str, type]
    """The caller sets it, as an `__init__` in Python would slow each hit."""

    def persistent_load(self, name: str) -> type:
        return self.classes[name]


def pickled(result: Any, classes: Mapping[str, type]) -> bytes:
    """Turn a result into bytes. `classes` are those that the cached code names."""
    file = io.BytesIO()
    # The plain pickler saves a call for each object within the result.
    pickler = _Pickler(file, classes) if classes else pickle.Pickler(file, _PROTOCOL)
    try:
        pickler.dump(result)
    except Exception as error:
        # Each item would be paid for and then set aside, so this is no failure of one item.
        raise PipelineError(
            f"the result cannot be pickled, so it cannot be cached: {explain(error)}\n"
            "return plain data, such as a list in place of a generator"
        ) from None
    return file.getvalue()


def unpickled(data: bytes, classes: Mapping[str, type]) -> Any:
    """Make a result anew from its bytes."""
    if not classes:
        return pickle.loads(data)
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.classes = classes
    return unpickler.load()
