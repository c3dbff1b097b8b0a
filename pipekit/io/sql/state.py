"""Bookmarks in a table. In a sink's own database they are part of its transaction."""

import json
from typing import Any

from pipekit.engine.run import Run
from pipekit.engine.state import State, damaged, from_entry, in_use, to_entry
from pipekit.engine.stored import json_line
from pipekit.io.sql.connecting import database_for

TABLE = '"_pipekit_state"'
_PLACE = "the state in the table _pipekit_state"


class DatabaseState(State):
    def __init__(self, run: Run, url: str) -> None:
        self.database, self.only_reads = database_for(run, url), run.options.dry_run
        self.database.holds_state = True

    def get(self, key: str) -> Any:
        database = self.database
        if not self.only_reads and not database.lock(key):
            raise in_use(_PLACE)
        if database.describe(TABLE) is None:
            return None
        rows = database.execute(
            f"SELECT bookmark FROM {TABLE} WHERE name = {database.placeholder(1)}", [key]
        )
        try:
            entry = json.loads(rows[0][0]) if rows else None
        except (ValueError, TypeError):
            raise damaged(_PLACE) from None
        return from_entry(entry, _PLACE) if rows else None

    def put(self, key: str, value: Any) -> None:
        database = self.database
        if database.describe(TABLE) is None:
            database.create(TABLE, {"name": "TEXT", "bookmark": "TEXT"}, ("name",))
        database.execute(
            f"INSERT INTO {TABLE} VALUES ({database.placeholder(1)}, {database.placeholder(2)}) "
            "ON CONFLICT (name) DO UPDATE SET bookmark = excluded.bookmark",
            [key, json_line(to_entry(value)).decode().strip()],
        )
