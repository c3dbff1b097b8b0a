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
KEPT = 1_000


def now() -> str:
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
        return replace(self, status="killed") if self.status == "running" else self


def to_json(attempt: Attempt) -> dict[str, Any]:
    return {"format": FORMAT, **asdict(attempt)}


def from_json(entry: dict[str, Any]) -> Attempt:
    if entry.get("format") != FORMAT:
        raise DataError(too_new("the job history", entry.get("format")))
    return Attempt(**{key: value for key, value in entry.items() if key != "format"})


class History:
    def __init__(self, folder: pathlib.Path) -> None:
        self.home = folder / ".pipekit"
        self.path = self.home / "history.db"

    def _execute(self, statement: str, *params: Any) -> list[Any]:
        self.home.mkdir(mode=0o700, exist_ok=True)  # errors quote data
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as link, link:
                link.execute(
                    "CREATE TABLE IF NOT EXISTS attempts "
                    "(id, job, started, entry, PRIMARY KEY (job, started, id))"
                )
                return link.execute(statement, params).fetchall()
        except sqlite3.DatabaseError as error:
            raise DataError(f"{self.path}: {error}\nif it is damaged, delete it") from None

    def lock(self, name: str) -> int | None:
        """Return a descriptor that keeps the lock until all its copies close, or None if taken."""
        self.home.mkdir(mode=0o700, exist_ok=True)
        return lock_beside(str(self.home / name))

    def save(self, attempt: Attempt) -> None:
        row = attempt.id, attempt.job, attempt.started, json.dumps(to_json(attempt))
        self._execute("REPLACE INTO attempts VALUES (?, ?, ?, ?)", *row)
        newest = f"SELECT started FROM attempts WHERE job = ?1 ORDER BY 1 DESC LIMIT {KEPT}, 1"
        self._execute(f"DELETE FROM attempts WHERE job = ?1 AND started <= ({newest})", attempt.job)

    def recent(self, name: str | None, limit: int) -> list[Attempt]:
        """Return the attempts of a job or an id, newest first."""
        if not self.path.exists():
            return []
        query = (
            "SELECT entry, started = (SELECT max(started) FROM attempts WHERE job = a.job) "
            "FROM attempts a WHERE ?1 IS NULL OR ?1 IN (job, id) ORDER BY started DESC LIMIT ?2"
        )
        return [self._load(*row) for row in self._execute(query, name, limit)]

    def _load(self, entry: str, is_latest: bool) -> Attempt:
        """Read an attempt. One that never ended was killed, unless it still has its job's lock."""
        attempt = from_json(json.loads(entry))
        if attempt.status == "running" and is_latest:
            if (lock := self.lock(attempt.job)) is None:
                return attempt
            os.close(lock)
            query = "SELECT entry FROM attempts WHERE job = ? AND started = ?"
            [(entry,)] = self._execute(query, attempt.job, attempt.started)
            attempt = from_json(json.loads(entry))  # it may have ended just now
        return attempt.abandoned()
