"""Values as SQLite stores them. It has few types, so times, JSON and long numbers are text."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pipekit.io.cells import cell_text
from pipekit.io.sql.database import Column, Kinds, as_64_bits, fits_64_bits, is_long_numeral
from pipekit.model.errors import Refused
from pipekit.model.values import float_holds


def storable(value: Any) -> Any:
    """A Decimal is a number wherever it can be, as SQL would compare its text letter by letter."""
    if isinstance(value, float):
        if value != value:
            raise Refused("SQLite would store NaN as NULL\nturn it into None or text first")
        return float(value)
    if isinstance(value, int) and fits_64_bits(value):
        return int(value)
    if isinstance(value, Decimal) and (number := as_64_bits(value)) is not None:
        return number
    return value if value is None or isinstance(value, bytes) else cell_text(value)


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
    are_plain_integers = kinds <= {"int"} and affinity != "float"
    if affinity in ("number", "float") and not are_plain_integers and kinds != {"float"}:
        for value in values:
            if _is_rounded(value, keeps_integers=affinity == "number"):
                cause = f"{name} is {value}, which a column of type {column.type} would round"
                raise Refused(f"{cause}\nmake the column TEXT, or round the value first")
    if kinds <= {"text"} or are_plain_integers:
        return values
    if affinity == "text":
        return [v if v is None or isinstance(v, bytes) else cell_text(v) for v in values]
    return list(map(storable, values))


def _is_rounded(value: Any, *, keeps_integers: bool) -> bool:
    if not (type(value) is int or isinstance(value, Decimal) or is_long_numeral(value)):
        return False
    number = Decimal(value)
    if not number.is_finite():
        return False
    if not (keeps_integers and isinstance(as_64_bits(number), int)):
        return not float_holds(str(number))
    # SQLite reads text with a point or an exponent as a float, and then makes an integer of that.
    return isinstance(value, str) and not value.strip(" +-").isdigit() and float(number) != number
