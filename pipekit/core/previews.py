"""Short texts for values, in which an array or a frame shows its shape and its first rows."""

import math
from typing import Any

from pipekit.core.errors import shorten, show

_ROWS = 3
_MOST_CELLS_IN_A_ROW = 10_000
_TO_LIST = "to_dicts", "to_pylist", "tolist", "to_list"
"""The methods with which polars, Arrow, numpy and a series give their rows as plain values."""


def preview(value: object, width: int) -> str:
    """Show a value in at most `width` characters."""
    if not hasattr(type(value), "shape"):
        return show(value, width)
    try:
        text = _array_text(value)
    except Exception:  # it has no rows, as a scalar has not, or they are not at hand
        text = show(value, 2_000)
    return shorten(text, width)


def _array_text(array: Any) -> str:
    shape = tuple(map(int, array.shape))
    rows = " ".join(show(_first_rows(array), 2_000).split())
    more = " …" if shape[0] > _ROWS else ""
    return f"{type(array).__name__} of shape {shape}: {rows}{more}"


def _first_rows(array: Any) -> object:
    head = array.head(_ROWS) if hasattr(array, "head") else array[:_ROWS]
    if math.prod(array.shape[1:]) >= _MOST_CELLS_IN_A_ROW:
        return head
    for method in _TO_LIST:
        if hasattr(type(head), method):
            return getattr(head, method)()
    return head.to_dict("records")
