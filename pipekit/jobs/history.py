"""The record of what ran, in `.pipekit/` beside the job file."""

import json
import os
import pathlib
import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pipekit.core.errors import DataError, too_new
from pipekit.transport.atomic import lock_beside

FORMAT = 1
_KEPT_FOR_EACH_JOB = 1_000

_CREATE = """
    CREATE TABLE IF NOT EXISTS attempts (id, job, started, entry, PRIMARY KEY (job, started, id))
"""
_DELETE_OLD = f"""
    DELETE FROM attempts WHERE job = ?1 AND started <= (
        SELECT started FROM attempts WHERE job = ?1
        ORDER BY started DESC LIMIT 1 OFFSET {_KEPT_FOR_EACH_JOB}
    )
"""
_SELECT_RECENT = """
    SELECT entry, started = (SELECT max(started) FROM attempts WHERE job = this.job) AS is_latest
    FROM attempts AS this
    WHERE ?1 IS NULL OR ?1 IN (job, id)
    ORDER BY started DESC LIMIT ?2
"""


def now() -> str:
    """Return the time, as the history stores it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Attempt:
    """One try at a job. The attempts that one command or one queue entry led to share an `id`.

    `status` is queued, running, done, failed, killed or cancelled.
    """

    id: str
    job: str
    attempt: int = 1
    status: str = "running"
    started: str | None = None
    seconds: float | None = None
    read: int | None = None
    written: int | None = None
    rejected: int | None = None
    error: str | None = None

    def abandoned(self) -> "Attempt":
        """Return the attempt as it stands once its process is known to be gone."""
        if self.status == "running":
            return replace(self, status="killed")
        return self


def to_json(attempt: Attempt) -> dict[str, Any]:
    """Return an attempt as the history and the queue store it."""
    return {"format": FORMAT, **asdict(attempt)}


def from_json(entry: dict[str, Any]) -> Attempt:
    """Read a stored attempt."""
    if entry.get("format") != FORMAT:
        raise DataError(too_new("the job history", entry.get("format")))
    return Attempt(**{key: value for key, value in entry.items() if key != "format"})


class History:
    """The attempts at a project's jobs on this machine, and the lock of each job."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.home = folder / ".pipekit"
        self.path = self.home / "history.db"

    def _make_home(self) -> None:
        self.home.mkdir(mode=0o700, exist_ok=True)  # it is private, as errors quote data

    def _execute(self, statement: str, *params: Any) -> list[Any]:
        self._make_home()
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
                connection.execute(_CREATE)
                return connection.execute(statement, params).fetchall()
        except sqlite3.DatabaseError as error:
            raise DataError(f"{self.path}: {error}\nif it is damaged, delete it") from None

    def lock(self, name: str) -> int | None:
        """Take a lock and return its descriptor, or return None if another has the lock.

        The lock is held until all copies of the descriptor are closed.
        """
        self._make_home()
        return lock_beside(str(self.home / name))

    def save(self, attempt: Attempt) -> None:
        """Add or update an attempt, and forget its job's oldest ones."""
        entry = json.dumps(to_json(attempt))
        statement = "REPLACE INTO attempts VALUES (?, ?, ?, ?)"
        self._execute(statement, attempt.id, attempt.job, attempt.started, entry)
        self._execute(_DELETE_OLD, attempt.job)

    def recent(self, name: str | None, limit: int) -> list[Attempt]:
        """Return the attempts of a job or an id, newest first."""
        if not self.path.exists():
            return []
        rows = self._execute(_SELECT_RECENT, name, limit)
        return [self._load(entry, is_latest) for entry, is_latest in rows]

    def _load(self, entry: str, is_latest: bool) -> Attempt:
        """Read an attempt. One that never ended was killed, unless it still has its job's lock."""
        attempt = from_json(json.loads(entry))
        if attempt.status == "running" and is_latest:
            if self._is_locked(attempt.job):
                return attempt
            attempt = self._read_again(attempt)  # it may have ended just now
        return attempt.abandoned()

    def _is_locked(self, name: str) -> bool:
        lock = self.lock(name)
        if lock is None:
            return True
        os.close(lock)
        return False

    def _read_again(self, attempt: Attempt) -> Attempt:
        query = "SELECT entry FROM attempts WHERE job = ? AND started = ?"
        [(entry,)] = self._execute(query, attempt.job, attempt.started)
        return from_json(json.loads(entry))
