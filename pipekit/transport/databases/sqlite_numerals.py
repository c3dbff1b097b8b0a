"""Keeping an untyped SQLite column from mixing numbers with numerals stored as text.

SQLite takes any text for greater than any number, so SQL would compare such a column wrongly.
"""

import sqlite3
from typing import Any

from pipekit.core.errors import Refused
from pipekit.transport.databases.database import Load, quoted
from pipekit.values.fields import keyword
from pipekit.values.numerals import NUMERAL


def _form(value: Any) -> str | None:
    if isinstance(value, str):
        return "numeral" if NUMERAL.fullmatch(value) else None
    return "number" if isinstance(value, int | float) else None


class MixGuard:
    def __init__(self, link: sqlite3.Connection) -> None:
        self.link = link
        self.absent: set[tuple[str, str, str]] = set()
        """Each table, column and form of which the column is known to hold no value."""

    def check(self, load: Load) -> None:
        for (name, column), values in zip(load.columns.items(), load.values, strict=True):
            if column.type:
                continue
            forms = set(filter(None, map(_form, values)))
            if forms and self._would_mix(load, name, forms):
                raise Refused(
                    f"{name} would have both numbers and numerals held as text, which SQLite "
                    "compares wrongly; a number past 64 bits can only be text\n"
                    f"give all records one type, as with convert({keyword(name, 'str')}) "
                    f"or convert({keyword(name, 'Decimal')}), that the column's rows have too"
                )
            self.absent -= {(load.table, name, form) for form in forms}

    def _would_mix(self, load: Load, name: str, forms: set[str]) -> bool:
        """Check whether these forms would mix the column. One that is mixed already passes."""
        if not all(self._contains(load, name, form) for form in {"number", "numeral"} - forms):
            return False
        return not all(self._contains(load, name, form) for form in forms)

    def _contains(self, load: Load, name: str, form: str) -> bool:
        if (load.table, name, form) in self.absent:
            return False
        cell = quoted(name)
        is_number = f"typeof({cell}) IN ('integer', 'real')"
        # A comparison with a number reads the text as one only if all of it is a numeral.
        is_numeral = f"typeof({cell}) = 'text' AND {cell} = CAST({cell} AS NUMERIC)"
        condition = is_number if form == "number" else is_numeral
        if self.link.execute(f"SELECT 1 FROM {load.table} WHERE {condition} LIMIT 1").fetchall():
            return True
        self.absent.add((load.table, name, form))
        return False
