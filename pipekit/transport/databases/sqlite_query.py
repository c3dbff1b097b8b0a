"""Running a query on an SQLite file."""

import contextlib
import json
import os
import re
import sqlite3
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from pipekit.core.errors import DataError, show
from pipekit.core.locations import check_local
from pipekit.core.scalars import Untyped
from pipekit.transport.databases.database import Params
from pipekit.transport.databases.sqlite_values import storable
from pipekit.values.order import meaning

WAIT = 30

_PIECE = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?\*/"""
    r"|[{<]\d+[}>]|[:@$](?P<name>\w+)|\?(?P<number>\d*)",
    re.DOTALL,
)
# In these, `{n}` stands for a date parameter, and `<n>` for another piece.
_COMPARISON = re.compile(
    r"(?i)(\b(?:where|and|or|on)\b[\s(]*)(((?:[\w.]|<\d+>)++)\s*"
    r"(?:(==?|[<>]=?)\s*\{(\d+)}|between\s*\{(\d+)}\s*and\s*\{(\d+)}))"
    r"(?=\s*(?:$|[);]|(?:and|or|order|group|limit|union|where)\b))"
)
_AMONG = re.compile(r"(?i)(?=\s(?:not\s+)?in\s*\(\s*\{)(?<!\snot)(?<!\s)")
_COLLATE = " COLLATE pipekit"
_BOUND = r"/\*<\*/.*?/\*>\*/"
_meaning = lru_cache(maxsize=64)(meaning)


def path_of(url: str) -> str:
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:") or "?" in path:
        raise DataError("write an SQLite URL as sqlite:///file.db, or sqlite:////absolute/file.db")
    check_local(path)
    return os.path.realpath(os.path.expanduser(path))


def query(url: str, text: str, params: Params) -> Iterator[Any]:
    """Yield the names of the columns, and then lists of rows."""
    path = path_of(url)
    if not os.path.isfile(path):
        raise DataError(
            f"there is no database {path}"
            "\ncheck the path; a full one has four slashes, as in sqlite:////data/shop.db"
        )
    address = f"file:{quote(path)}?mode=rw"  # so that it can roll back what a killed run left
    with contextlib.closing(
        sqlite3.connect(address, timeout=WAIT, uri=True, check_same_thread=False)
    ) as link:
        link.execute("PRAGMA query_only = ON")
        link.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        errors = add_collation(link)
        values = bound_values(params)
        _check_names(link, text, values)
        cursor = link.execute(with_collations(text, params), values)
        yield [re.sub(f"{_COLLATE}|{_BOUND}", "", column[0]) for column in cursor.description or ()]
        while (rows := cursor.fetchmany(1_000)) and not errors:
            yield rows
        if errors:
            raise errors.pop()


def add_collation(link: sqlite3.Connection) -> deque[DataError]:
    """Add the collation that `with_collations` names, and return where it leaves its error."""
    errors: deque[DataError] = deque(maxlen=1)
    link.create_collation("pipekit", partial(_compare, errors))
    return errors


def bound_values(params: Params) -> Any:
    """Return the parameters as SQLite takes them."""
    _check_types(params)
    if isinstance(params, Mapping):
        return {name: storable(value) for name, value in params.items()}
    return list(map(storable, params or ()))


def _check_types(params: Params) -> None:
    """Refuse a parameter that may be text or not. SQLite compares the two differently."""
    for value in params.values() if isinstance(params, Mapping) else params or ():
        if type(value) is Untyped and not isinstance(meant := meaning(value), str):
            is_whole = value.lstrip("-").isdigit()
            model = 'date("2000-01-01")' if len(value) < 11 else 'datetime("2000-01-01")'
            model = model if isinstance(meant, datetime) else "0" if is_whole else "0.0"
            name = json.dumps(value.name)
            raise DataError(
                f"the parameter {value.name} is {show(str(value))}, and SQLite must know its type\n"
                f'write param({name}, {model}), or param({name}, "") for text'
            )


def _check_names(link: sqlite3.Connection, text: str, values: Any) -> None:
    """Refuse an unknown name. SQLite takes it for text in double quotes, but not in backticks."""

    def in_backticks(piece: re.Match[str]) -> str:
        name = piece[0][1:-1].replace('""', '"').replace("`", "``")
        return f"`{name}`" if piece[0][0] == '"' else piece[0]

    if (strict := re.sub(f'(?s)(?:"[^"]*")+|{_PIECE.pattern}', in_backticks, text)) == text:
        return
    try:
        link.execute(f"EXPLAIN {strict}", values).close()
    except sqlite3.Error as error:  # the query itself raises any other
        # The name of a subquery's column may be an expression, whose quotes have been changed.
        if re.fullmatch('no such column[^"]*', str(error)):
            raise DataError(
                f"{error}\ncorrect the name; or if it is text, put it in single quotes"
            ) from None


def with_collations(text: str, params: Params) -> str:
    """Rewrite a query so that its date and time parameters compare as times, not as text."""
    numbers = [0]
    pieces: list[tuple[str, Any]] = []

    def mask(piece: re.Match[str]) -> str:
        value = None
        if piece["name"] and isinstance(params, Mapping):
            value = params.get(piece["name"])
        elif piece["number"] is not None and isinstance(params, Sequence):
            numbers.append(int(piece["number"] or max(numbers) + 1))
            value = params[numbers[-1] - 1] if 0 < numbers[-1] <= len(params) else None
        is_date = isinstance(value, date)
        pieces.append((piece[0] + _COLLATE * is_date, value))
        return ("{%d}" if is_date else "<%d>") % (len(pieces) - 1)

    def bounded(match: re.Match[str]) -> str:
        before, comparison, column, sign, only, first, last = match.groups("")
        low = pieces[int(only or first)][1] if "<" not in sign else None
        high = pieces[int(only or last)][1] if ">" not in sign else None
        return f"{before}/*<*/({_near(column, low, high)} and /*>*/{comparison}/*<*/)/*>*/"

    outline = _AMONG.sub(_COLLATE, _COMPARISON.sub(bounded, _PIECE.sub(mask, text)))
    return re.sub(r"[{<](\d+)[}>]", lambda match: pieces[int(match[1])][0], outline)


def _near(column: str, low: date | None, high: date | None) -> str:
    """Return a condition that an index serves, and that holds for every offset and separator.

    It also lets through text that starts with no year, so that the collation can refuse it.
    """
    margin = timedelta(days=3)
    start = f"{low - margin:%Y-%m-%d}" if low and low.year > 1000 else ""
    ranges = [("", "1000-"), (":", "~")]
    if high and 1000 < high.year < 9998:
        end = high + margin
        ranges += [(start, f"{end:%Y-%m-%d}"), (f"{end.year}/", f"{end.year + 1}-")]  # 20240131T09
    else:
        ranges.append((start, ":"))
    terms = [f"{column} >= '{first}' and {column} < '{last}'" for first, last in ranges]
    return f"({' or '.join(terms)})"


def _compare(errors: deque[DataError], *texts: str) -> int:
    """Order two texts as times or numbers, however they are spelled.

    SQLite has no type for times. A collation cannot raise, so this adds to `errors` instead.
    """
    left, right = map(_meaning, texts)
    if isinstance(left, datetime) and isinstance(right, datetime):
        # A date is a day wherever it is, and SQLite takes a time with no offset for UTC.
        is_utc = not (left.utcoffset() or right.utcoffset())
        if is_utc or min(map(len, texts)) <= 10:
            left, right = left.replace(tzinfo=None), right.replace(tzinfo=None)
    try:
        return int((left > right) - (left < right))
    except TypeError:
        if all(map(str.strip, texts)):
            cause = f"the query cannot compare {show(texts[0])} with {show(texts[1])}"
            hint = "store times in ISO form, and give both an offset or neither"
            errors.append(DataError(f"{cause}\n{hint}"))
        return (texts[0] > texts[1]) - (texts[0] < texts[1])
