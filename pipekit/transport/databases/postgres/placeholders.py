"""Rewriting the placeholders of a user's SQL as PostgreSQL's numbered ones."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipekit.core.errors import DataError
from pipekit.transport.databases.database import Params, Script

# It also matches what may look like a placeholder or a semicolon within, so that that is skipped.
_TOKEN = re.compile(
    r"""
      \bE' (?: [^'\\] | \\. )* '        # text with backslash escapes
    | '[^']*'                           # text
    | "[^"]*"                           # a name
    | --[^\n]*                          # a comment
    | /\* .*? \*/
    | (?P<tag> \$\w*\$ ) .*? (?P=tag)   # text in dollar quotes
    | ::                                # a cast
    | %%
    | ;
    | (?P<placeholder>
          : (?P<colon_name> [^\W\d]\w* )
        | %\( (?P<percent_name> \w+ ) \)s
        | %s
        | \?
      )
      (?P<null_test> \s+ is \s+ (?: not \s+ )? null )?
    """,
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


class Statement(NamedTuple):
    """SQL with numbered placeholders, and the value of each."""

    text: str
    values: list[Any]


def numbered(text: str, params: Params) -> Statement:
    """Number `:name` and `?`, as in SQLite, and `%(name)s` and `%s`, as in psycopg."""
    if not params:
        return Statement(text, [])
    numbering = _Numbering(params, _uses_percent_style(text))
    text = _TOKEN.sub(numbering.rewrite, text)
    values = numbering.values
    if not isinstance(params, Mapping) and len(values) < len(params):
        raise DataError(
            f"params= has {len(params)} values, and the query has {len(values)} places for them\n"
            "write a ? for each"
        )
    return Statement(text, values)


def _uses_percent_style(text: str) -> bool:
    placeholders = (token["placeholder"] or "" for token in _TOKEN.finditer(text))
    return any(placeholder.startswith("%") for placeholder in placeholders)


class _Numbering:
    """Numbers the placeholders of one statement, and collects their values."""

    def __init__(self, params: Mapping[str, Any] | Sequence[Any], uses_percent: bool) -> None:
        self.params = params
        self.uses_percent = uses_percent
        self.positional = "%s" if uses_percent else "?"
        self.values: list[Any] = []
        self.numbers: dict[Hashable, int] = {}

    def rewrite(self, token: re.Match[str]) -> str:
        """Return what a token becomes. A placeholder that has no value stays as it is."""
        null_test = token["null_test"] or ""
        if isinstance(self.params, Mapping):
            name = token["colon_name"] or token["percent_name"]
            if name in self.params:
                # Where it is tested for NULL, a name has a second number, which may be cast.
                return self._bind((name, bool(null_test)), self.params[name], null_test)
        elif token["placeholder"] == self.positional:
            position = len(self.values)
            if position < len(self.params):
                return self._bind(position, self.params[position], null_test)
        if self.uses_percent:
            return token[0].replace("%%", "%")
        return token[0]

    def _bind(self, key: Hashable, value: Any, null_test: str) -> str:
        """Return the placeholder for a value. Those with the same `key` share a number."""
        if key not in self.numbers:
            self.values.append(value)
            self.numbers[key] = len(self.values)
        placeholder = f"${self.numbers[key]}"
        if null_test and isinstance(value, str | None):
            # The server cannot tell the type of a parameter that is only tested for NULL.
            placeholder += "::text"
        return placeholder + null_test


def split_at_params(script: Script) -> Iterator[Statement]:
    """Yield the SQL of a script in order, each piece with the values to bind to it.

    The server binds values only to a lone statement. The statements between those stay together.
    """
    unbound = ""
    for text in _statements(script.text):
        statement = numbered(text, script.params)
        if not statement.values:
            unbound += text
            continue
        if unbound.strip():
            yield Statement(unbound, [])
        unbound = ""
        yield statement
    if unbound.strip():
        yield Statement(unbound, [])


def _statements(text: str) -> Iterator[str]:
    start = 0
    for token in _TOKEN.finditer(text):
        if token[0] == ";":
            yield text[start : token.end()]
            start = token.end()
    yield text[start:]
