"""Running a query on an SQLite file."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pipekit.core.errors import DataError
from pipekit.transport.databases.database import ROWS_PER_FETCH, Params
from pipekit.transport.databases.sqlite.collation import (
    SQL_TOKEN,
    add_collation,
    with_collations,
    without_collations,
)
from pipekit.transport.databases.sqlite.connection import connect_to_read, path_of
from pipekit.transport.databases.sqlite.values import bound_values

# A name in double quotes is matched whole, even if it holds a doubled quote.
_NAME_OR_OTHER_TOKEN = re.compile(f'(?:"[^"]*")+ | {SQL_TOKEN.pattern}', SQL_TOKEN.flags)


def query(url: str, text: str, params: Params) -> Iterator[Any]:
    """Run a query read-only. Yield the names of the columns, and then lists of rows."""
    with closing(connect_to_read(path_of(url))) as connection:
        comparison_errors = add_collation(connection)
        values = bound_values(params)
        _check_quoted_names(connection, text, values)
        cursor = connection.execute(with_collations(text, params), values)
        yield [without_collations(name) for name, *_ in cursor.description or ()]
        while True:
            rows = cursor.fetchmany(ROWS_PER_FETCH)
            if comparison_errors:
                raise comparison_errors.pop()
            if not rows:
                return
            yield rows


def _check_quoted_names(connection: sqlite3.Connection, text: str, values: Any) -> None:
    """Refuse an unknown name. SQLite takes it for text in double quotes, but not in backticks."""
    strict_text = _NAME_OR_OTHER_TOKEN.sub(_in_backticks, text)
    if strict_text == text:
        return
    try:
        connection.execute(f"EXPLAIN {strict_text}", values).close()
    except sqlite3.Error as error:  # the query itself raises any other
        # The name of a subquery's column may be an expression, whose quotes have been changed.
        if re.fullmatch('no such column[^"]*', str(error)):
            raise DataError(
                f"{error}\ncorrect the name; or if it is text, put it in single quotes"
            ) from None


def _in_backticks(token: re.Match[str]) -> str:
    """Put a name that is in double quotes in backticks, and leave any other token as it is."""
    text = token[0]
    if not text.startswith('"'):
        return text
    name = text[1:-1].replace('""', '"')
    return "`" + name.replace("`", "``") + "`"
