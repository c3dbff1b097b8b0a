"""Connecting to PostgreSQL, and the settings that make every server read and print alike."""

from typing import Any

import psycopg

from pipekit.core.errors import DataError

Connection = psycopg.Connection[Any]

# These are set for each transaction, as behind a pooler the session is not ours.
EXACT_OUTPUT = (
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex"
)
"""A server can be set to print times in a way that psycopg cannot read, and floats rounded."""
PORTABLE_INTERVALS = "SET LOCAL IntervalStyle = postgres"
"""Every server reads an interval that is printed in this style as the same interval."""
NULL_IN_ARRAYS = "SET LOCAL array_nulls = on"
"""Without it, NULL in an array is read as a word."""

_DEFAULT_OPTIONS: dict[str, Any] = {
    "connect_timeout": 20,
    "application_name": "pipekit",
    "client_encoding": "utf8",
}


def connect(url: str) -> Connection:
    """Open a connection whose statements take the server's own placeholders, such as `$1`."""
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # its message would repeat the password
        raise DataError(
            "the PostgreSQL URL is not valid\nin a password, write % as %25 and @ as %40"
        ) from None
    options: dict[str, Any] = _DEFAULT_OPTIONS | given
    return psycopg.connect(**options, cursor_factory=psycopg.RawCursor)
