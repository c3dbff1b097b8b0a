"""From a URL to its database."""

import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from pipekit.core.errors import PipelineError
from pipekit.core.extras import optional
from pipekit.transport.databases.database import Database

_HOST = r"(?:\[[^]@/]*]|[^:@/?,]*+)(?::\d*+)?+"
_POSTGRES_URL = rf"(?s)\w+://(?:[^@/]*+@)?+{_HOST}(?:,{_HOST})*+(?:/[^@?]*+)?+(?:\?.*)?"


def check_url(url: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(url, str) and not url.startswith(("sqlite://", "postgresql://", "postgres://")):
        raise PipelineError(
            "a database URL starts with sqlite:/// or postgresql://\nsuch as sqlite:///shop.db"
        )
    is_postgres = isinstance(url, str) and url.startswith("postgres")
    if is_postgres and not re.fullmatch(_POSTGRES_URL, url):  # the driver would quote a part of it
        raise PipelineError(
            "the PostgreSQL URL is not valid\n"
            "in a password, write @ as %40, / as %2F and % as %25; a port is a number"
        )


def dialect(url: str) -> ModuleType:
    check_url(url)
    if url.startswith("sqlite:"):
        return import_module("pipekit.transport.databases.sqlite")
    optional("psycopg", "postgres")
    return import_module("pipekit.transport.databases.postgres")


def database_for(url: str, opened: dict[Any, Database], join: Callable[[Any], object]) -> Database:
    """Return a run's one connection to a database, however its URL is spelled.

    A new one is added to those `opened`, and joined to the run.
    """
    module = dialect(url)
    fresh: Database = module.SQLite(url) if url.startswith("sqlite:") else module.Postgres(url)
    database = opened.setdefault(fresh.identity, fresh)
    if database is not fresh:
        fresh.close()
        return database
    join(database)
    for other in opened.values():
        if other is not database:
            other.add_peer(database)
            database.add_peer(other)
    return database
