"""Making SQLite compare date and time parameters as times, although it stores times as text.

Each such parameter gets a collation that parses both sides. No index serves a comparison with that
collation, so a coarse range of plain text is put before it. `where day >= :start` becomes:

    where ((day >= '2024-01-28' and day < ':' or ...) and day >= :start COLLATE pipekit)
"""

import re
import sqlite3
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, show
from pipekit.transport.databases.database import Params
from pipekit.values.bookmark_order import meaning

SQL_TOKEN = re.compile(
    r"""
      '[^']*'                           # text
    | "[^"]*" | `[^`]*` | \[[^]]*]      # a name
    | --[^\n]* | /\* .*? \*/            # a comment
    | [{<] \d+ [}>]                     # what could be taken for a mark of `_Outline`
    | [:@$] (?P<name> \w+ )             # a parameter
    | \? (?P<number> \d* )
    """,
    re.DOTALL | re.VERBOSE,
)

# These three match an outline, in which `{n}` stands for a date parameter, and `<n>` for any other
# token.
_MARK = re.compile(r"[{<](\d+)[}>]")
_COMPARISON = re.compile(
    r"""
    (?P<before> \b (?: where | and | or | on ) \b [\s(]* )
    (?P<comparison>
        (?P<column> (?: [\w.] | <\d+> )++ ) \s*
        (?: (?P<operator> ==? | [<>]=? ) \s* \{ (?P<only> \d+ ) }
          | between \s* \{ (?P<first> \d+ ) } \s* and \s* \{ (?P<last> \d+ ) }
        )
    )
    # The comparison must end here, and not be a part of a longer expression.
    (?= \s* (?: $ | [);] | (?: and | or | order | group | limit | union | where ) \b ) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# IN takes the collation of its left side, so this finds where that side ends.
_BEFORE_IN = re.compile(
    r"""
    (?= \s (?: not \s+ )? in \s* \( \s* \{ )
    (?<! \s not )
    (?<! \s )
    """,
    re.IGNORECASE | re.VERBOSE,
)

_COLLATE = " COLLATE pipekit"
_ADDITIONS = re.compile(rf"{_COLLATE}|/\*<\*/.*?/\*>\*/")
"""What `with_collations` adds. The text of a range stands between two comments."""

_MARGIN = timedelta(days=3)
"""A range is this much wider than its dates, so that it holds whatever the offsets are."""
_AFTER_DIGITS = ":"
"""It sorts after every text that starts with a digit."""
_DATE_LENGTH = len("2024-01-31")

# One side of each comparison is the same parameter, which this saves parsing for each row.
_cached_meaning = lru_cache(maxsize=64)(meaning)


def add_collation(connection: sqlite3.Connection) -> deque[DataError]:
    """Add the collation that `with_collations` names, and return where it leaves its error."""
    errors: deque[DataError] = deque(maxlen=1)
    connection.create_collation("pipekit", partial(_compare, errors))
    return errors


def with_collations(text: str, params: Params) -> str:
    """Rewrite a query so that its date and time parameters compare as times, not as text."""
    outline = _Outline(params)
    text = SQL_TOKEN.sub(outline.mark, text)
    text = _COMPARISON.sub(outline.add_range, text)
    text = _BEFORE_IN.sub(_COLLATE, text)
    return _MARK.sub(outline.restore, text)


def without_collations(column_name: str) -> str:
    """Take what `with_collations` added out of a column's name, which may be an expression."""
    return _ADDITIONS.sub("", column_name)


class _Token(NamedTuple):
    text: str
    value: Any
    """The value, if the token is a parameter."""


class _Outline:
    """Puts a mark in the place of each token of a query, so that no pattern matches within one."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.tokens: list[_Token] = []
        self.highest_number = 0
        """SQLite gives a bare `?` the number after the highest so far."""

    def mark(self, token: re.Match[str]) -> str:
        """Keep a token, and return its mark."""
        index = len(self.tokens)
        value = self._value_of(token)
        if isinstance(value, date):
            self.tokens.append(_Token(token[0] + _COLLATE, value))
            return f"{{{index}}}"
        self.tokens.append(_Token(token[0], value))
        return f"<{index}>"

    def _value_of(self, token: re.Match[str]) -> Any:
        if token["name"] and isinstance(self.params, Mapping):
            return self.params.get(token["name"])
        if token["number"] is not None and isinstance(self.params, Sequence):
            number = int(token["number"] or self.highest_number + 1)
            self.highest_number = max(self.highest_number, number)
            if 0 < number <= len(self.params):
                return self.params[number - 1]
        return None

    def add_range(self, found: re.Match[str]) -> str:
        """Return a comparison with a date, joined to a range that an index can serve."""
        operator = found["operator"] or "between"
        low = self.tokens[int(found["only"] or found["first"])].value
        high = self.tokens[int(found["only"] or found["last"])].value
        if "<" in operator:
            low = None
        if ">" in operator:
            high = None
        coarse = _coarse_range(found["column"], low, high)
        return f"{found['before']}/*<*/({coarse} and /*>*/{found['comparison']}/*<*/)/*>*/"

    def restore(self, mark: re.Match[str]) -> str:
        """Return the token that a mark stands for."""
        return self.tokens[int(mark[1])].text


def _coarse_range(column: str, low: date | None, high: date | None) -> str:
    """Return a condition that an index serves, and that holds for every offset and separator.

    It also lets through text that starts with no year, so that the collation can refuse it.
    """
    ranges = [("", "1000-"), (_AFTER_DIGITS, "~")]
    start = ""
    if low and low.year > 1000:
        start = f"{low - _MARGIN:%Y-%m-%d}"
    if high and 1000 < high.year < 9998:
        end = high + _MARGIN
        ranges.append((start, f"{end:%Y-%m-%d}"))
        # A time with no dashes, such as 20240131T09, sorts after the rest of its year.
        ranges.append((f"{end.year}/", f"{end.year + 1}-"))
    else:
        ranges.append((start, _AFTER_DIGITS))
    terms = [f"{column} >= '{first}' and {column} < '{last}'" for first, last in ranges]
    return f"({' or '.join(terms)})"


def _compare(errors: deque[DataError], left_text: str, right_text: str) -> int:
    """Order two texts as times or numbers, however they are spelled, and return -1, 0 or 1.

    A collation cannot raise, so this adds to `errors` instead.
    """
    left = _cached_meaning(left_text)
    right = _cached_meaning(right_text)
    if isinstance(left, datetime) and isinstance(right, datetime):
        # SQLite takes a time with no offset for UTC, and a date is a day wherever it is.
        is_utc = not left.utcoffset() and not right.utcoffset()
        if is_utc or len(left_text) <= _DATE_LENGTH or len(right_text) <= _DATE_LENGTH:
            left = left.replace(tzinfo=None)
            right = right.replace(tzinfo=None)
    try:
        return int((left > right) - (left < right))
    except TypeError:
        if left_text.strip() and right_text.strip():
            cause = f"the query cannot compare {show(left_text)} with {show(right_text)}"
            hint = "store times in ISO form, and give both an offset or neither"
            errors.append(DataError(f"{cause}\n{hint}"))
        return (left_text > right_text) - (left_text < right_text)
