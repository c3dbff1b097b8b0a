"""Values as SQLite stores them. It has few types, so times, JSON and long numbers are text."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pipekit.io.cells import cell_text
from pipekit.io.sql.database import Column, Kinds, is_long_numeral
from pipekit.model.errors import Refused
from pipekit.model.values import float_holds


def _storable(value: Any) -> Any:
    if isinstance(value, float):
        if value != value:
            raise Refused("SQLite would store NaN as NULL\nturn it into None or text first")
        return float(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    return value if value is None or isinstance(value, bytes) else cell_text(value)


def parameter(value: Any) -> Any:
    """As text, a Decimal would be greater than any number."""
    is_number = isinstance(value, Decimal) and value.is_finite() and float_holds(str(value))
    return float(value) if is_number else _storable(value)


def _affinity(type_name: str) -> str:
    rules = [
        ("INT", "number"),
        ("CHAR|CLOB|TEXT", "text"),
        ("BLOB|^$", "any"),
        ("REAL|FLOA|DOUB", "float"),
    ]
    return next((kind for words, kind in rules if re.search(words, type_name.upper())), "number")


def for_column(name: str, column: Column, values: Sequence[Any], kinds: Kinds) -> Sequence[Any]:
    """Values as SQLite takes them. It would silently round some to fit the column's type."""
    affinity = _affinity(column.type)
    if affinity in ("number", "float") and "text" in kinds:
        _check_exact(name, column, [Decimal(v) for v in values if is_long_numeral(v)])
    if kinds <= {"text"} or (kinds <= {"int"} and affinity != "float"):
        return values
    if affinity == "text":
        return [v if v is None or isinstance(v, bytes) else cell_text(v) for v in values]
    if affinity != "any" and kinds & {"int", "decimal"}:
        _check_exact(name, column, values)
    return list(map(_storable, values))


def _check_exact(name: str, column: Column, values: Sequence[Any]) -> None:
    keeps_integers = _affinity(column.type) == "number"
    for value in values:
        if type(value) is int or (isinstance(value, Decimal) and value.is_finite()):
            stays_whole = (
                keeps_integers and -(2**63) <= value < 2**63 and str(value).lstrip("-").isdigit()
            )
            if not stays_whole and not float_holds(str(value)):
                cause = f"{name} is {value}, which a column of type {column.type} would round"
                raise Refused(f"{cause}\nmake the column TEXT, or round the value first")
