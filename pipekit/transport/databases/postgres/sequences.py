"""Keeping the sequence of a serial or identity column ahead of the ids that a run loads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pipekit.transport.databases.database import Load, quoted

# The fields of `_Facts` for the sequence $1, which numbers the column $3 of the table $2.
_FACTS = """
SELECT seqincrement, seqmin, seqmax,
    has_sequence_privilege(seqrelid, 'SELECT'),
    has_sequence_privilege(seqrelid, 'USAGE'),
    has_sequence_privilege(seqrelid, 'UPDATE'),
    has_column_privilege($2::text, $3::text, 'SELECT')
FROM pg_sequence WHERE seqrelid = $1::regclass
"""


class _Serial(NamedTuple):
    """A column that takes its default from a sequence."""

    table: str
    column: str
    sequence: str


class _Facts(NamedTuple):
    """The settings of a sequence, and what the role may do."""

    step: int
    lowest: int
    highest: int
    may_select: bool
    may_use: bool
    may_update: bool
    may_read_column: bool


class Sequences:
    """The sequences of one connection. `notes` gets a line for each that cannot be moved."""

    def __init__(self, execute: Callable[..., list[Any]], notes: list[str]) -> None:
        self.execute = execute
        self.notes = notes
        self.bypassed: set[_Serial] = set()
        """The columns that have been given ids since their sequence was last moved."""
        self.noted: set[_Serial] = set()

    def before_load(self, load: Load) -> None:
        """Move the sequences that these rows will draw on, and remember those that they bypass."""
        for serial in list(self.bypassed):
            if serial.table != load.table or serial.column not in load.columns:
                self._advance(serial)
        for name, column in load.columns.items():
            if column.sequence:
                self.bypassed.add(_Serial(load.table, name, column.sequence))

    def advance_all(self) -> None:
        """Move every sequence that has been bypassed."""
        for serial in sorted(self.bypassed):
            self._advance(serial)

    def _advance(self, serial: _Serial) -> None:
        """Move a sequence past the last id in its column, unless it is past it already."""
        [row] = self.execute(_FACTS, [serial.sequence, serial.table, serial.column])
        facts = _Facts(*row)
        self.bypassed.remove(serial)

        column = quoted(serial.column)
        farthest = "max" if facts.step > 0 else "min"
        last_id_query = (
            f"SELECT {farthest}({column})::bigint FROM {serial.table} "
            f"WHERE {column} BETWEEN {facts.lowest} AND {facts.highest}"
        )
        if not facts.may_read_column:
            self._note(serial, last_id_query)
            return

        [(last_id,)] = self.execute(last_id_query)
        if last_id is None:
            return
        next_id = self._next_id(serial.sequence, facts)
        if next_id is not None and (next_id - last_id) * facts.step > 0:
            return
        if facts.may_update:
            self.execute("SELECT setval($1::regclass, $2)", [serial.sequence, last_id])
        else:
            self._note(serial, last_id_query)

    def _next_id(self, sequence: str, facts: _Facts) -> int | None:
        """Return what the sequence would give next, or None if the role cannot tell."""
        if facts.may_select:
            [(last, is_called)] = self.execute(f"SELECT last_value, is_called FROM {sequence}")
            return int(last + facts.step if is_called else last)
        if facts.may_use:
            [(last,)] = self.execute("SELECT pg_sequence_last_value($1::regclass)", [sequence])
            if last is not None:
                return int(last + facts.step)
        if facts.may_update:
            [(drawn,)] = self.execute("SELECT nextval($1::regclass)", [sequence])
            return int(drawn + facts.step)
        return None

    def _note(self, serial: _Serial, last_id_query: str) -> None:
        """Tell the user, once, how to move a sequence that this role may not move."""
        if serial in self.noted:
            return
        self.noted.add(serial)
        name = serial.sequence.replace("'", "''")
        self.notes.append(
            f"the sequence of {serial.column} in {serial.table} may be behind the loaded ids, and "
            f"this role may not move it; if so, have its owner run: "
            f"SELECT setval('{name}', ({last_id_query}))"
        )
