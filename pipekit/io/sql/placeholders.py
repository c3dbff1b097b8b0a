"""From the placeholders of a user's query to PostgreSQL's numbered ones."""

import re
from collections.abc import Mapping
from typing import Any

from pipekit.io.sql.database import Params

_SQL_PIECE = re.compile(
    r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1|::"""
    r"|(?P<param>:(?P<name>[^\W\d]\w*)|%\((?P<named>\w+)\)s|%s|\?)(?P<test>\s+is\s+(?:not\s+)?null)?"
    r"|(?P<percent>%%)",
    re.DOTALL | re.IGNORECASE,
)


def numbered(text: str, params: Params) -> tuple[str, list[Any]]:
    """Take `:name` and `?` as SQLite does, and psycopg's own `%(name)s` and `%s`."""
    values: list[Any] = []
    marker = "%s" if "%s" in re.sub(r"'[^']*'|--.*", "", text) else "?"

    def number(piece: re.Match[str]) -> str:
        name = piece["name"] or piece["named"]
        if isinstance(params, Mapping) and name in params:
            values.append(params[name])
        elif (
            isinstance(params, list | tuple)
            and piece["param"] == marker
            and len(values) < len(params)
        ):
            values.append(params[len(values)])
        else:
            return "%" if piece["percent"] else piece[0]
        # The server cannot tell the type of a parameter that is only tested for NULL.
        cast = "::text" if piece["test"] and isinstance(values[-1], str | None) else ""
        return f"${len(values)}{cast}{piece['test'] or ''}"

    return _SQL_PIECE.sub(number, text) if params else text, values
