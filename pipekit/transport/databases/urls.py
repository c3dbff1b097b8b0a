"""Checking a database URL, and opening the database that it names."""

import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from pipekit.core.errors import PipelineError
from pipekit.core.extras import optional
from pipekit.transport.databases.database import Database

_HOST = r"""
    (?: \[ [^]@/]* ] | [^:@/?,]*+ )     # an IPv6 address in brackets, or a name
    (?: : \d*+ )?+                      # the port
"""
_POSTGRES_URL = rf"""(?sx)
    \w+ ://
    (?: [^@/]*+ @ )?+                   # the login
    {_HOST} (?: , {_HOST} )*+
    (?: / [^@?]*+ )?+                   # the database
    (?: \? .* )?                        # the options
"""


def check_url(url: Any, *args: Any, **kwargs: Any) -> None:
    """Refuse a URL that names no database. As a stage's check, it ignores the other settings."""
    if not isinstance(url, str):
        return
    if not url.startswith(("sqlite://", "postgresql://", "postgres://")):
        raise PipelineError(
            "a database URL starts with sqlite:/// or postgresql://\nsuch as sqlite:///shop.db"
        )
    # The driver's own message would quote a part of the URL, which may be the password.
    if url.startswith("postgres") and not re.fullmatch(_POSTGRES_URL, url):
        raise PipelineError(
            "the PostgreSQL URL is not valid\n"
            "in a password, write @ as %40, / as %2F and % as %25; a port is a number"
        )


def dialect(url: str) -> ModuleType:
    """Import and return the package for a URL's database, which is `sqlite` or `postgres`."""
    check_url(url)
    if url.startswith("sqlite:"):
        return import_module("pipekit.transport.databases.sqlite")
    optional("psycopg", "postgres")
    return import_module("pipekit.transport.databases.postgres")


def database_for(url: str, opened: dict[Any, Database], join: Callable[[Any], object]) -> Database:
    """Return a run's one connection to a database, however its URL is spelled.

    A new connection is added to those `opened`, and `join` makes it part of the run.
    """
    database = _open(url)
    if database.identity in opened:
        database.close()
        return opened[database.identity]

    peers = list(opened.values())
    opened[database.identity] = database
    join(database)
    for peer in peers:
        peer.add_peer(database)
        database.add_peer(peer)
    return database


def _open(url: str) -> Database:
    package = dialect(url)
    database_class = package.SQLite if url.startswith("sqlite:") else package.Postgres
    database: Database = database_class(url)
    return database
