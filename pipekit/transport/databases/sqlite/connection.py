"""An SQLite file: its path, and waiting for its locks."""

import os
import sqlite3
import time
from urllib.parse import quote

from pipekit.core.errors import DataError
from pipekit.core.locations import check_local

WAIT_SECONDS: float = 30
"""How long a connection waits for another's lock."""

_PAGES_TO_OVERFLOW_CACHE = 32


def path_of(url: str) -> str:
    """Return the real path of the file that a URL names."""
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:") or "?" in path:
        raise DataError("write an SQLite URL as sqlite:///file.db, or sqlite:////absolute/file.db")
    check_local(path)
    return os.path.realpath(os.path.expanduser(path))


def connect_to_write(path: str) -> sqlite3.Connection:
    """Open or create a file. The caller begins each transaction itself."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    connection = sqlite3.connect(
        path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def connect_to_read(path: str) -> sqlite3.Connection:
    """Open a file that exists, for statements that can neither change it nor attach another."""
    if not os.path.isfile(path):
        raise DataError(
            f"there is no database {path}\n"
            "check the path; a full one has four slashes, as in sqlite:////data/shop.db"
        )
    address = f"file:{quote(path)}?mode=rw"  # so that it can roll back what a killed run left
    connection = sqlite3.connect(address, timeout=WAIT_SECONDS, uri=True, check_same_thread=False)
    connection.execute("PRAGMA query_only = ON")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def shut_out_readers(connection: sqlite3.Connection) -> None:
    """Take the lock that a commit needs: wait until no one reads the file, and keep readers out.

    No statement raises the lock of an open transaction. SQLite does so when its cache overflows,
    so the cache is made to. It gives up on that silently, which only the time taken shows.
    """
    [(journal_mode, timeout_milliseconds, cache_size, page_size)] = connection.execute(
        "SELECT * FROM pragma_journal_mode, pragma_busy_timeout, "
        "pragma_cache_size, pragma_page_size"
    )
    if journal_mode == "wal":  # readers never block a commit
        return
    filler_bytes = _PAGES_TO_OVERFLOW_CACHE * page_size
    connection.execute("PRAGMA cache_size = 1")
    connection.execute("SAVEPOINT pipekit_lock")
    started = time.monotonic()
    connection.execute(f"CREATE TABLE pipekit_lock AS SELECT zeroblob({filler_bytes})")
    waited_milliseconds = (time.monotonic() - started) * 1_000
    connection.execute("ROLLBACK TO pipekit_lock")
    connection.execute("RELEASE pipekit_lock")
    connection.execute(f"PRAGMA cache_size = {cache_size}")
    if waited_milliseconds > 0.9 * timeout_milliseconds:
        raise DataError(
            "the database is locked, as another program keeps reading it\n"
            "end that read, or let both work at once with PRAGMA journal_mode = WAL"
        )
