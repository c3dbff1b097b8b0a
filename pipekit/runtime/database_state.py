"""Bookmarks in a table. In a sink's own database they are part of its transaction."""

import json
from typing import Any

from pipekit.core.errors import PipekitError, explain
from pipekit.runtime.run import Run
from pipekit.runtime.state import State, damaged, from_entry, in_use, to_entry
from pipekit.runtime.stored import json_line
from pipekit.transport.databases.database import Database
from pipekit.transport.databases.urls import database_for

TABLE = '"_pipekit_state"'
_PLACE = "the state in the table _pipekit_state"


class DatabaseState(State):
    """The state of a run whose `state=` is a URL. Each key is a row, and is locked by itself."""

    def __init__(self, run: Run, url: str) -> None:
        try:
            self.database = database_for(url, run.shared(Database, dict), run.join)
        except PipekitError:
            raise
        except Exception as error:
            raise PipekitError(f"the state cannot be opened: {explain(error)}") from error
        self.only_reads = run.options.dry_run
        self.database.holds_state = True
        self.seen: dict[str, list[Any]] = {}
        """The stored row of each key, as this run last read or wrote it."""

    def _read(self, key: str) -> list[Any]:
        """Return a key's row in a list, and fail if another run has got in during a commit."""
        database = self.database
        rows = []
        if not self.only_reads and not database.lock(key):
            raise in_use(_PLACE)
        if database.describe(TABLE) is not None:
            rows = database.execute(
                f"SELECT bookmark FROM {TABLE} WHERE name = {database.placeholder(1)}", [key]
            )
        if self.seen.setdefault(key, rows) != rows and not self.only_reads:
            raise in_use(_PLACE)
        return rows

    def get(self, key: str) -> Any:
        rows = self._read(key)
        if not rows:
            return None
        try:
            entry = json.loads(rows[0][0])
        except (ValueError, TypeError):
            raise damaged(_PLACE) from None
        return from_entry(entry, _PLACE)

    def put(self, key: str, value: Any) -> None:
        database = self.database
        text = json_line(to_entry(value)).decode().strip()
        if not self._read(key) and database.describe(TABLE) is None:
            database.lock_table(TABLE)  # a run with other keys may be making it too
            if database.describe(TABLE) is None:
                database.create(TABLE, {"name": "TEXT", "bookmark": "TEXT"}, ("name",))
        database.execute(
            f"INSERT INTO {TABLE} VALUES ({database.placeholder(1)}, {database.placeholder(2)}) "
            "ON CONFLICT (name) DO UPDATE SET bookmark = excluded.bookmark",
            [key, text],
        )
        self.seen[key] = [(text,)]

    def prepare(self) -> None:
        if not all(map(self.database.lock, self.seen)):
            raise in_use(_PLACE)
