"""Where results are kept, as bytes under a key: in memory, or in a SQLite file."""

import os
import sqlite3
import threading
import time
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from pipekit.core.errors import PipelineError, too_new

MOST_ENTRIES = 100_000
MOST_BYTES = 64 * 2**20
FORMAT = 1
APPLICATION_ID = int.from_bytes(b"pkch")
"""SQLite keeps it in the file's header, where it tells a cache from any other database."""
BUSY_SECONDS = 60
_OWNER_ONLY = 0o600

_TABLES = (
    "create table results (key blob primary key, stored_at real not null, result blob not null)",
    "create table codes (stages blob, code blob, primary key (stages, code)) without rowid",
    "create table scripts (name text, number integer, path text, primary key (name, number))",
)
_CREATING = threading.Lock()
"""Closing a file drops all locks that the process has on it, so no thread may connect meanwhile."""

Entry = tuple[float, bytes]
"""When a result was stored, and its pickle."""


class MemoryStore:
    """Keeps the results that were used last."""

    def __init__(self) -> None:
        self.place = id(self)
        """What tells it from the other stores of the process."""
        self._entries: OrderedDict[bytes, Entry] = OrderedDict()
        self._bytes = 0
        self._codes: dict[bytes, set[bytes]] = {}
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Entry | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry:
                self._entries.move_to_end(key)
        return entry

    def put(self, key: bytes, result: bytes) -> None:
        with self._lock:
            if key in self._entries:
                _, replaced = self._entries.pop(key)
                self._bytes -= len(replaced)
            self._entries[key] = time.time(), result
            self._bytes += len(result)
            while len(self._entries) > 1 and self._is_full():
                _, (_, oldest) = self._entries.popitem(last=False)
                self._bytes -= len(oldest)

    def _is_full(self) -> bool:
        return len(self._entries) > MOST_ENTRIES or self._bytes > MOST_BYTES

    def is_edit(self, stages: bytes, code: bytes) -> bool:
        """Record the code hash of some stages, and tell whether it is a new one after others."""
        with self._lock:
            codes = self._codes.setdefault(stages, set())
            is_new = code not in codes
            codes.add(code)
            return is_new and len(codes) > 1


class FileStore:
    """Keeps results in a SQLite file, which it opens when first asked. Each write is a commit."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.place = os.path.realpath(path)
        """What tells it from the other stores of the process."""
        self._connections: dict[int, sqlite3.Connection] = {}
        """One for each process id, as a connection must not be used after a fork."""
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Entry | None:
        rows = self._execute("select stored_at, result from results where key = ?", key)
        return rows[0] if rows else None

    def put(self, key: bytes, result: bytes) -> None:
        self._execute("replace into results values (?, ?, ?)", key, time.time(), result)

    def is_edit(self, stages: bytes, code: bytes) -> bool:
        """Record the code hash of some stages, and tell whether it is a new one after others."""
        known = self._execute("select code from codes where stages = ?", stages)
        if (code,) in known:
            return False
        added = self._execute("insert or ignore into codes values (?, ?) returning 1", stages, code)
        return bool(known and added)

    def number_of_script(self, script: str) -> int:
        """Return the number that tells a script from others with its file name, from 0 up.

        A script at a new path takes over the number of one that is gone, as it has been moved.
        Paths are relative to the store, so a project can also be copied together with it.
        """
        folder = os.path.dirname(self.place)
        name = os.path.basename(script)
        path = _relative_path(os.path.realpath(script), folder)
        while True:  # a write does nothing if another process has come first
            known = dict(self._execute("select path, number from scripts where name = ?", name))
            if path in known:
                number: int = known[path]
                return number
            gone = [old for old in known if not os.path.exists(os.path.join(folder, old))]
            old_path = _most_alike(path, gone)
            if old_path is None:
                statement = "insert or ignore into scripts values (?, ?, ?)"
                self._execute(statement, name, len(known), path)
            else:
                statement = "update scripts set path = ? where name = ? and path = ?"
                self._execute(statement, path, name, old_path)

    def close(self) -> None:
        """Close the file, which moves the log into it. It opens again if it is asked."""
        with self._lock:
            connection = self._connections.pop(os.getpid(), None)
            if connection:
                connection.close()

    def _execute(self, query: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                connection = self._connections.get(os.getpid())
                if connection is None:
                    connection = self._open()
                return connection.execute(query, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> PipelineError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            return PipelineError(
                f"the cache {self.path} is damaged, or is no cache: {error}\n"
                "delete it to start afresh, or give store= another path"
            )
        return PipelineError(
            f"the cache {self.path} cannot be used: {error}\n"
            "store= needs a file that you can write, on a local disk with free space"
        )

    def _open(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.place), exist_ok=True)
        with _CREATING, suppress(FileExistsError):
            os.close(os.open(self.place, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY))
        connection = sqlite3.connect(
            self.place, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        weakref.finalize(self, _close, connection, os.getpid())
        self._connections[os.getpid()] = connection
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """Set up a connection, and create the tables if the file is new."""
        is_empty = self._is_empty(connection)
        if is_empty:
            os.chmod(self.place, _OWNER_ONLY)
        _use_write_ahead_log(connection)
        connection.execute("pragma synchronous = normal")  # a commit outlasts a kill, with no fsync
        if not is_empty:
            return
        connection.execute("begin immediate")
        if self._is_empty(connection):  # another process may have come first
            for statement in _TABLES:
                connection.execute(statement)
            connection.execute(f"pragma application_id = {APPLICATION_ID}")
            connection.execute(f"pragma user_version = {FORMAT}")
        connection.execute("commit")

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        """Tell whether the file is new. Refuse one that is neither new nor a cache."""
        [(application, version, tables)] = connection.execute(
            "select application_id, user_version, (select count(*) from sqlite_master) "
            "from pragma_application_id, pragma_user_version"
        )
        if not (application or tables):
            return True
        if application != APPLICATION_ID:
            raise PipelineError(
                f"{self.path} is a database, and no cache\ngive store= a file of its own"
            )
        if version > FORMAT:
            raise PipelineError(too_new(f"the cache {self.path}", version))
        return False


def _relative_path(path: str, folder: str) -> str:
    try:
        return os.path.relpath(path, folder)
    except ValueError:  # they are on two drives
        return path


def _most_alike(path: str, others: list[str]) -> str | None:
    """Return the one path that ends in most of the same folders, or None if there is a tie."""
    lengths = {other: _shared_ending(path, other) for other in others}
    longest = max(lengths.values(), default=0)
    best = [other for other in others if lengths[other] == longest]
    return best[0] if len(best) == 1 else None


def _shared_ending(first: str, second: str) -> int:
    """Count the names that two paths have in common at their ends."""
    count = 0
    for ours, theirs in zip(first.split(os.sep)[::-1], second.split(os.sep)[::-1], strict=False):
        if ours != theirs:
            break
        count += 1
    return count


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Let readers go on beside a writer. SQLite does not wait for the lock that this takes."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("pragma journal_mode = wal")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _close(connection: sqlite3.Connection, process: int) -> None:
    if os.getpid() == process:
        connection.close()
