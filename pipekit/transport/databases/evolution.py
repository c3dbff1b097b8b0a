"""Choosing a wider type for a column that is there, when values do not fit it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from pipekit.core.errors import Refused
from pipekit.core.scalars import as_decimal, float_holds
from pipekit.transport.databases.column_text import read_text
from pipekit.transport.databases.database import Column
from pipekit.values.cells import cell_text
from pipekit.values.numerals import NUMERAL

_WHOLLY = Context(prec=MAX_PREC)
_BITS = {"smallint": 15, "integer": 31, "bigint": 63}


def refused_texts(column: Column, values: Sequence[Any]) -> Iterator[str]:
    """Yield the texts that cannot be read as what the column holds."""
    if column.kind in ("", "bytes", "other") or column.type.endswith(("[]", "range")):
        return
    for text in {value for value in values if isinstance(value, str)}:
        try:
            read_text("", column, text)
        except Refused:
            yield text


def _numbers(values: Sequence[Any]) -> list[Decimal]:
    numerals = (
        one
        for one in values
        if type(one) is not bool and isinstance(one, int | float | Decimal | str)
    )
    numbers = (
        as_decimal(one) for one in numerals if not isinstance(one, str) or NUMERAL.fullmatch(one)
    )
    return [number for number in numbers if number.is_finite()]


def wider_in_postgres(column: Column, values: Sequence[Any]) -> str | None:
    """Return a wider type of the same family, if the values need one."""
    if size := re.fullmatch(r"character(?: varying)?\((\d+)\)", column.type):
        return "text" if any(len(cell_text(value)) > int(size[1]) for value in values) else None
    if column.type == "date":
        times = [one for one in values if isinstance(one, datetime) and one.time() != time()]
        return "timestamp without time zone" if times and not times[0].tzinfo else None
    if column.type in _BITS:
        numbers = _numbers(values)
        largest = max((max(one, -1 - one) for one in numbers), default=0)
        if largest >= 2**63 or any(one != one.to_integral_value() for one in numbers):
            return "numeric"
        return "bigint" if largest >= 2 ** _BITS[column.type] else None
    if size := re.fullmatch(r"numeric\((\d+),(\d+)\)", column.type):
        places, whole = int(size[2]), int(size[1]) - int(size[2])
        fits = all(
            (not one or one.adjusted() < whole)
            and one.scaleb(places, _WHOLLY) == one.scaleb(places, _WHOLLY).to_integral_value()
            for one in _numbers(values)
        )
        return None if fits else "numeric"
    if column.type in ("real", "double precision"):
        numbers = _numbers(values)
        if not all(float_holds(str(one)) for one in numbers):
            return "numeric"
        is_long = any(len(one.normalize().as_tuple().digits) > 6 for one in numbers)
        return "double precision" if is_long and column.type == "real" else None
    return None
