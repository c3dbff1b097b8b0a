"""SQLite, through Python's own module. `query` reads from it, and `SQLite` writes to it."""

from pipekit.transport.databases.sqlite.database import SQLite
from pipekit.transport.databases.sqlite.reading import query

__all__ = ["SQLite", "query"]
