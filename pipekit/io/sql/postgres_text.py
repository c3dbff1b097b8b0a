"""Values in the text form that PostgreSQL reads, a column at a time."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pipekit.io.cells import cell_text, number_texts
from pipekit.io.json_text import encode
from pipekit.io.sql.database import Kinds, is_long_numeral
from pipekit.model.errors import Refused
from pipekit.model.stage import leaves
from pipekit.model.values import as_decimal, float_holds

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
        is_whole = abs(float(value)) < 2**63 and value % 1 == 0
        return str(int(as_decimal(value)) if is_whole else value)
    return cell_text(value)


def _is_cut(value: Any, column_type: str) -> bool:
    """Whether PostgreSQL would take the value, and silently keep only some of it."""
    if column_type == "double precision":
        is_exact = type(value) is int or (isinstance(value, Decimal) and value.is_finite())
        return (is_exact or is_long_numeral(value)) and not float_holds(str(value))
    if column_type == "real":
        return (
            type(value) in (int, Decimal) and len(Decimal(value).normalize().as_tuple().digits) > 7
        )
    if isinstance(value, str) and len(value) > 10:
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
            value = value if value.utcoffset() else value.replace(tzinfo=None)  # UTC loses nothing
    if column_type == "date":
        return isinstance(value, datetime) and value.time() != time()
    return isinstance(value, datetime | time) and value.utcoffset() is not None


def _may_cut(column_type: str, values: Sequence[Any], kinds: Kinds) -> bool:
    """A quick look at a whole column."""
    if (
        column_type not in ("double precision", "real", "date")
        and "without time" not in column_type
    ):
        return False
    if kinds == frozenset({"text"}) and column_type != "real":  # short text has nothing to lose
        longest = max(map(len, filter(None, values)), default=0)
        return longest > (15 if "double" in column_type else 10)
    return not kinds <= {"float", "date"}


def texts(name: str, column_type: str, values: Sequence[Any], kinds: Kinds) -> Sequence[str | None]:
    member_type = column_type.removesuffix("[]")
    members = values if member_type == column_type else list(leaves(list(values)))
    for value in members if _may_cut(member_type, members, kinds) else ():
        if _is_cut(value, member_type):
            cause = f"{name} is {value}, of which a column of type {column_type} would lose a part"
            raise Refused(f"{cause}\nwiden the column, or convert the value first")
    if kinds <= {"text"} and "json" not in column_type:
        return values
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
