"""Keeping an untyped SQLite column from mixing numbers with numerals stored as text.

SQLite takes any text for greater than any number, so SQL would compare such a column wrongly.
"""

import sqlite3
from typing import Any, Literal, NamedTuple

from pipekit.core.errors import Refused
from pipekit.transport.databases.database import Load, quoted
from pipekit.values.fields import keyword
from pipekit.values.numbers import NUMERAL

Form = Literal["number", "numeral"]

_BOTH_FORMS: frozenset[Form] = frozenset({"number", "numeral"})
_SQL_TEST: dict[Form, str] = {
    "number": "typeof({cell}) IN ('integer', 'real')",
    # A comparison with a number reads the text as one only if all of it is a numeral.
    "numeral": "typeof({cell}) = 'text' AND {cell} = CAST({cell} AS NUMERIC)",
}


class _FormInColumn(NamedTuple):
    table: str
    column: str
    form: Form


def _form_of(value: Any) -> Form | None:
    if isinstance(value, str):
        return "numeral" if NUMERAL.fullmatch(value) else None
    return "number" if isinstance(value, int | float) else None


class MixGuard:
    """Checks the loads of one connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.absent: set[_FormInColumn] = set()
        """The forms that a column is known not to hold, which saves searching it again."""

    def check(self, load: Load) -> None:
        """Refuse a load that would mix a column."""
        for (name, column), values in zip(load.columns.items(), load.values, strict=True):
            if column.type:
                continue
            forms = set(filter(None, map(_form_of, values)))
            if forms and self._would_mix(load.table, name, forms):
                raise Refused(
                    f"{name} would have both numbers and numerals held as text, which SQLite "
                    "compares wrongly; a number past 64 bits can only be text\n"
                    f"give all records one type, as with convert({keyword(name, 'str')}) "
                    f"or convert({keyword(name, 'Decimal')}), that the column's rows have too"
                )
            for form in forms:
                self.absent.discard(_FormInColumn(load.table, name, form))

    def forget(self) -> None:
        """Forget what the columns hold, as other SQL may change them."""
        self.absent.clear()

    def _would_mix(self, table: str, column: str, new_forms: set[Form]) -> bool:
        """Tell whether these forms would mix a column that is not mixed already."""
        for form in _BOTH_FORMS - new_forms:
            if not self._holds(table, column, form):
                return False
        return not all(self._holds(table, column, form) for form in new_forms)

    def _holds(self, table: str, column: str, form: Form) -> bool:
        sought = _FormInColumn(table, column, form)
        if sought in self.absent:
            return False
        test = _SQL_TEST[form].format(cell=quoted(column))
        if self.connection.execute(f"SELECT 1 FROM {table} WHERE {test} LIMIT 1").fetchall():
            return True
        self.absent.add(sought)
        return False
