"""PostgreSQL, through psycopg. `query` reads from it, and `Postgres` writes to it."""

from pipekit.transport.databases.postgres.database import Postgres
from pipekit.transport.databases.postgres.reading import query

__all__ = ["Postgres", "query"]
