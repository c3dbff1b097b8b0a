"""Reading and changing the cells of numpy arrays, and of pandas and polars series and frames."""

import warnings
from itertools import product
from typing import Any


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_array(value: Any) -> bool:
    """Tell whether a value is an array, a series, a frame, or a numpy scalar.

    A numpy scalar that is also a Python float or text does not count.
    """
    kind = type(value)
    if _library(value) == "numpy":
        return hasattr(kind, "flat") and not isinstance(value, float | str | bytes)
    return _library(value) in ("pandas", "polars") and kind.__name__ in ("Series", "DataFrame")


def first_cells(array: Any, most: int) -> dict[Any, Any]:
    """Map the place of each of the first cells to its value. A frame gives its first rows."""
    if _library(array) == "numpy":
        return {place: array.item(place) for place in range(min(array.size, most))}
    rows = range(min(len(array), most))
    places: list[Any] = list(rows)
    if len(array.shape) == 2:
        places = list(product(rows, range(array.shape[1])))
    if _library(array) == "polars":
        return {place: array[place] for place in places}
    return {place: _as_python(array.iat[place]) for place in places}


def _as_python(cell: Any) -> Any:
    if hasattr(cell, "to_pydatetime"):
        return cell.to_pydatetime(warn=False)
    if _library(cell) == "numpy" and cell.ndim == 0:
        return cell.item()
    return cell


def with_cell(array: Any, place: Any, value: Any) -> Any:
    """Return a copy with one cell changed. It raises if the array's type cannot hold the value."""
    with warnings.catch_warnings(action="error"):  # some only warn as they overflow or change type
        if _library(array) == "polars":
            copy = array.clone()
            copy[place] = value
        elif _library(array) == "pandas":
            copy = array.copy()
            copy.iat[place] = value
        elif hasattr(array, "__len__"):
            copy = array.copy()
            copy.flat[place] = value
        else:
            copy = array.dtype.type(value)
    return copy


def shorter(array: Any) -> list[Any]:
    """Return the array with no rows, and with one."""
    if not array.shape:
        return []
    if _library(array) == "numpy":
        return [array[:0], array[:1]]
    return [array.head(0), array.head(1)]


def contents(array: Any) -> list[Any]:
    """Return an array's shape, labels and cells as plain values, which can be compared."""
    library = _library(array)
    is_frame = len(array.shape) == 2
    if library == "numpy":
        return [array.shape, array.tolist()]
    if library == "polars" and is_frame:
        return [array.columns, array.rows()]
    if library == "polars":
        return [array.to_list()]
    if is_frame:
        return [array.to_dict("split")]
    return [array.index.tolist(), array.tolist()]
