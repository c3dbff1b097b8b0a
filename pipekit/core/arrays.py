"""Showing an array or a DataFrame on one line, by its shape and its first rows."""

import math
from contextlib import suppress
from typing import Any

from pipekit.core.errors import show

ROWS = 3


def _first_rows(array: Any) -> Any:
    head = array.head(ROWS) if hasattr(array, "head") else array[:ROWS]
    if math.prod(array.shape[1:]) < 10_000:
        for method in ("to_dicts", "to_pylist", "tolist", "to_list"):  # polars, Arrow, numpy
            if hasattr(type(head), method):
                return getattr(head, method)()
        return head.to_dict("records")
    return head


def array_text(array: Any) -> str:
    with suppress(Exception):  # it has no rows, as a scalar has not, or they are not at hand
        shape, rows = (
            tuple(map(int, array.shape)),
            " ".join(show(_first_rows(array), 2_000).split()),
        )
        more = " …" * (shape[0] > ROWS)
        return f"{type(array).__name__} of shape {shape}: {rows}{more}"
    return show(array, 2_000)
