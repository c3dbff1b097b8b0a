"""Taking the lock that an SQLite commit needs, ahead of that commit."""

import sqlite3
import time

from pipekit.core.errors import DataError


def shut_out_readers(link: sqlite3.Connection) -> None:
    """Wait until no one reads the file, and keep readers out until the transaction ends.

    No statement raises the lock of an open transaction. SQLite does so when its cache overflows,
    so the cache is made to. It gives up on that silently, which only the time taken shows.
    """
    [(mode, wait, cache_size, page_size)] = link.execute(
        "SELECT * FROM pragma_journal_mode, pragma_busy_timeout, "
        "pragma_cache_size, pragma_page_size"
    )
    if mode == "wal":  # readers never block a commit
        return
    link.execute("PRAGMA cache_size = 1")
    link.execute("SAVEPOINT pipekit_lock")
    started = time.monotonic()
    link.execute(f"CREATE TABLE pipekit_lock AS SELECT zeroblob({32 * page_size})")
    waited = time.monotonic() - started
    link.execute("ROLLBACK TO pipekit_lock")
    link.execute("RELEASE pipekit_lock")
    link.execute(f"PRAGMA cache_size = {cache_size}")
    if waited * 1_000 > 0.9 * wait:
        raise DataError(
            "the database is locked, as another program keeps reading it\n"
            "end that read, or let both work at once with PRAGMA journal_mode = WAL"
        )
