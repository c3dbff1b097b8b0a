"""Values in the text form that PostgreSQL reads, a column at a time."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pipekit.io.cells import cell_text, number_texts
from pipekit.io.json_text import encode
from pipekit.io.sql.database import Kinds
from pipekit.model.errors import Refused
from pipekit.model.values import float_holds

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def _array(values: Any, element_type: str) -> str:
    def member(value: Any) -> str:
        if isinstance(value, list | tuple) and "json" not in element_type:
            return _array(value, element_type)
        text = None if value is None else _text(value, element_type)
        return (
            "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        )

    return "{" + ",".join(map(member, values)) + "}"


def _text(value: Any, column_type: str) -> str:
    if column_type in ("json", "jsonb"):
        return encode(value)
    if isinstance(value, list | tuple) and column_type.endswith("[]"):
        return _array(value, column_type[:-2])
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    if isinstance(value, float | Decimal) and column_type in ("bigint", "integer", "smallint"):
        return (
            str(int(Decimal(str(value))))
            if abs(float(value)) < 2**63 and value % 1 == 0
            else str(value)
        )
    return cell_text(value)


def _is_cut(value: Any, column_type: str) -> bool:
    """Whether PostgreSQL would take the value, and silently keep only some of it."""
    if isinstance(value, datetime | time):
        has_time = isinstance(value, datetime) and value.time() != time()
        loses_offset = column_type.endswith("without time zone") and value.utcoffset() is not None
        return loses_offset or (column_type == "date" and has_time)
    is_exact = type(value) is int or (isinstance(value, Decimal) and value.is_finite())
    return column_type == "double precision" and is_exact and not float_holds(str(value))


def texts(name: str, column_type: str, values: Sequence[Any], kinds: Kinds) -> Sequence[str | None]:
    if kinds <= {"text"} and "json" not in column_type:
        return values
    if not kinds <= {"float", "text", "bool", "json"} and column_type not in (
        "bigint",
        "numeric",
        "text",
    ):
        for value in values:
            if _is_cut(value, column_type):
                cause = (
                    f"{name} is {value}, of which a column of type {column_type} would lose a part"
                )
                raise Refused(f"{cause}\nwiden the column, or convert the value first")
    is_plain = kinds == {"int"} or (
        kinds <= {"int", "float"} and column_type in ("double precision", "numeric")
    )
    if is_plain and set(map(type, values)) <= {int, float}:
        return number_texts(values)
    return [None if value is None else _text(value, column_type) for value in values]


def copy_cells(cells: Sequence[Any]) -> Sequence[str]:
    """Escape a column for COPY."""
    try:
        joined, has_null = "".join(cells), False
    except TypeError:
        joined, has_null = "".join(filter(None, cells)), True
    for letter, escape in _ESCAPES.items():
        if letter in joined:
            cells = [cell and cell.replace(letter, escape) for cell in cells]
    if "\0" in joined:
        raise Refused("PostgreSQL cannot store the NUL character in text\nremove it first")
    return ["\\N" if cell is None else cell for cell in cells] if has_null else cells
