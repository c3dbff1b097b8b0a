"""From the placeholders of a user's query to PostgreSQL's numbered ones."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pipekit.core.errors import DataError
from pipekit.transport.databases.database import Params, Script

_PIECE = re.compile(
    r"""\bE'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1|::|%%|;"""
    r"|(?P<param>:(?P<name>[^\W\d]\w*)|%\((?P<named>\w+)\)s|%s|\?)"
    r"(?P<test>\s+is\s+(?:not\s+)?null)?",
    re.DOTALL | re.IGNORECASE,
)


def numbered(text: str, params: Params) -> tuple[str, list[Any]]:
    """Take `:name` and `?` as SQLite does, and `%(name)s`, `%s` and `%%` as psycopg does."""
    if not params:
        return text, []
    has_percent = any((piece["param"] or "")[:1] == "%" for piece in _PIECE.finditer(text))
    marker, is_list = "%s" if has_percent else "?", not isinstance(params, Mapping)
    numbers: dict[Any, int] = {}
    values: list[Any] = []

    def number(piece: re.Match[str]) -> str:
        name = piece["name"] or piece["named"]
        if isinstance(params, Mapping) and name in params:
            place, value = (name, bool(piece["test"])), params[name]
        elif is_list and piece["param"] == marker and len(values) < len(params):
            place, value = (len(values), False), params[len(values)]  # type: ignore[index]
        else:
            return piece[0].replace("%%", "%") if has_percent else piece[0]
        if place not in numbers:
            values.append(value)
            numbers[place] = len(values)
        # The server cannot tell the type of a parameter that is only tested for NULL.
        cast = "::text" if piece["test"] and isinstance(value, str | None) else ""
        return f"${numbers[place]}{cast}{piece['test'] or ''}"

    text = _PIECE.sub(number, text)
    if is_list and len(values) < len(params):
        raise DataError(
            f"params= has {len(params)} values, and the query has {len(values)} places for them\n"
            "write a ? for each"
        )
    return text, values


def split_at_params(script: Script) -> Iterator[tuple[str, list[Any]]]:
    """Yield the SQL of a script in order, each piece with the values to bind to it.

    The server binds values only to a lone statement. The statements between those stay together.
    """
    plain = ""
    for statement in _statements(script.text):
        text, values = numbered(statement, script.params)
        if not values:
            plain += statement
            continue
        if plain.strip():
            yield plain, []
        plain = ""
        yield text, values
    if plain.strip():
        yield plain, []


def _statements(text: str) -> Iterator[str]:
    start = 0
    for piece in _PIECE.finditer(text):
        if piece[0] == ";":
            yield text[start : piece.end()]
            start = piece.end()
    yield text[start:]
