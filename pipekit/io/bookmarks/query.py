"""Passing a bookmark to an SQL query, so that the database leaves out no new row.

The query is not parsed. Patterns find its condition on the bookmark and its LIMIT. Where they
cannot vouch for a condition, the query becomes a subquery, and its output is compared instead.
"""

import math
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from pipekit import PipelineError
from pipekit.plugin import TIMED_ID, loose, meaning
from pipekit.transport.databases.database import quoted

_QUOTED_OR_COMMENT = r"""(?sx)
    ( '[^']*' | "[^"]*" | (\$\w*\$) .*? \2 )    # quoted text, which is kept
    | --[^\n]* | /\* .*? \*/
"""
_COLUMN = r'(?:[\w.]|"[^"]*"|`[^`]*`|\[[^]]*])++'
"""The name of a column, which may be quoted, and may follow that of its table."""
_LIMIT = r"""(?ix)
    \b (?: limit \s+ (?=[\d:%(]) | fetch \s+ (?:first|next) \s+ )
    (?: %\( | : )? (?P<count>\w*) (?: \)s )?    # a number, or the name of a parameter
    (?: \s+ rows? \s+ only )?
"""
_ASCENDING_ORDER = rf"(?i)\border\s+by\s+(?P<column>{_COLUMN})\s*(?:asc\b\s*)?(?:,|limit\b|fetch\b)"
_BEFORE_CONDITION = r"\b(?:where|and|or)[\s(]+"
_AFTER_CONDITION = r"(?=\s*(?:$|\)|(?:and|or|order|group|having|limit|fetch|union|window)\b))"
_OPENING_CALLS = r"(?:\w*+\s*+\(\s*+(?:'[^']*'\s*,\s*)?)*"
"""The starts of any calls around a value, such as `date(` or `strftime('%s', `."""
_NAME_QUOTE = r'["`\[\]]?'


class Limit(NamedTuple):
    """The LIMIT of a query that loads a table in pages."""

    rows: int
    order: str
    """The name of the column that the query is ordered by."""


class Statement(NamedTuple):
    """A query that is ready to run."""

    text: str
    params: dict[str, Any]


class Query:
    """A user's query, which takes the bookmark as the parameter `param`."""

    def __init__(self, url: str, text: str, params: Any, param: str | None, by: str) -> None:
        self.is_sqlite = url.startswith("sqlite:")
        self.params = dict(params) if isinstance(params, Mapping) else {}
        self._param = param or by

        name = re.escape(self._param)
        self._placeholder = rf"(?:(?<!:):{name}\b|%\({name}\)s)"
        value = rf"{self._placeholder}(?:::\w++)?+"  # it may have a cast
        self._null_test = rf"(?i){value}\s+is\s+null"
        self._condition = re.compile(
            rf"""(?ix)
            (?P<before>{_BEFORE_CONDITION}) (?P<column>{_COLUMN}) \s* >=? \s*
            (?: {value} | coalesce \s* \( \s* {value} \s* , \s* (?:'[^']*'|\d+) \s* \) )
            (?! \s* [-+*/|:] )      # nothing is computed from it
            """
        )

        self._text = self._with_column_first(_without_comments(text))
        if param and not re.search(self._placeholder, self._text):
            raise PipelineError(
                f"the query does not use :{param}\nadd a condition such as updated_at >= :{param}"
            )
        self.limit = self._take_out_limit(by, has_param=bool(param))

    def _with_column_first(self, text: str) -> str:
        """Turn a condition such as `:since < at` into `at > :since`."""
        mirrored = rf"""(?ix)
            (?P<before>{_BEFORE_CONDITION}) (?P<value>{self._placeholder})
            \s* < (?P<equals>=?) \s* (?P<column>{_COLUMN}) {_AFTER_CONDITION}
        """
        return re.sub(mirrored, r"\g<before>\g<column> >\g<equals> \g<value>", text)

    # The LIMIT.

    def _take_out_limit(self, by: str, *, has_param: bool) -> Limit | None:
        """Remove the query's LIMIT and return it. Refuse one that could leave older rows behind."""
        text = self._outer_query(by)
        limits = list(re.finditer(_LIMIT, text))
        if not limits:
            return None
        limit = limits[0]
        count = str(self.params.get(limit["count"], limit["count"]))
        skips_rows = re.search(r"(?i)^\s*,|\boffset\b", text[limit.end() :])
        if not has_param or len(limits) > 1 or not count.isdigit() or skips_rows:
            raise _unsafe_limit(by)
        order = re.search(_ASCENDING_ORDER, text)
        if not order:
            raise _unsafe_limit(by)
        ordered_by = _bare_name(order["column"])
        cursor_names = [by, *map(_bare_name, self._compared_columns())]
        if loose(ordered_by) not in map(loose, cursor_names):
            raise _unsafe_limit(by)
        self._text = self._text[: limit.start()] + self._text[limit.end() :]
        return Limit(int(count), ordered_by)

    def _outer_query(self, by: str) -> str:
        """Return the query with its literals and brackets blanked out, each at its own length.

        Brackets that hold the bookmark stay. A LIMIT in a subquery that gives rows is refused.
        """
        innermost_brackets = rf"(?<!%)\((?:(?!{self._placeholder})[^()])*\)"
        text = _blank_literals(self._text)
        while inner := re.search(innermost_brackets, text):
            before = text[: inner.start()]
            if _expects_table(before.lower()) and re.search(_LIMIT, inner[0]):
                raise _unsafe_limit(by)
            text = before + "?" * len(inner[0]) + text[inner.end() :]
        return text

    # The condition.

    def _compared_columns(self) -> list[str]:
        return [condition["column"] for condition in self._condition.finditer(self._text)]

    def _first_run_text(self) -> str:
        """Return the query of a first run, in which `> NULL` would hide all rows."""
        placeholder = self._placeholder
        if self.params.get(self._param) is not None:
            return self._including_ties()
        handles_null = re.search(rf"{self._null_test}|coalesce\s*\(\s*{placeholder}", self._text)
        if handles_null:
            return self._text
        text = self._condition.sub(r"\g<before>1 = 1", self._text)
        if re.search(placeholder, text):
            raise PipelineError(
                f"on the first run :{self._param} is NULL, so this query would find nothing\ngive "
                f'the source a value to start from, as in params={{"{self._param}": "2000-01-01"}}'
            )
        return text

    def _including_ties(self) -> str:
        """Return the query with `>=` and `<=` where it compares with the parameter."""
        placeholder = self._placeholder
        text = re.sub(rf"(?<![<>-])>(\s*{_OPENING_CALLS}{placeholder})", r">=\1", self._text)
        return re.sub(rf"({placeholder}(?:::\w+)?[\s)]*)<(?![=>])", r"\1<=", text)

    def selects_as(self, output: str, column: str) -> bool:
        """Tell whether an output is plainly that column, under its own name or another."""
        text = _blank_literals(self._text)
        name = rf"(?<!\w){_NAME_QUOTE}{re.escape(output)}{_NAME_QUOTE}"
        up_to_plain_item = (
            r"(?is).*(?:\bselect|\bdistinct|\bby|,)\s*"
            rf"(?:max\()?(?P<column>{_COLUMN})\)?(?:\s+(?:as\s+)?{name})?"
        )
        selected = []
        for mention in re.finditer(rf"(?i){name}(?=\s*(?:,|from\b))", text):
            item = re.fullmatch(up_to_plain_item, text[: mention.end()])
            selected.append(item["column"] if item else "")
        if not selected:  # it comes from a `*`
            selected = [output]
        return all(_is_same_column(one, column) for one in selected)

    def _compares_only(self, output: str) -> bool:
        """Tell whether the bookmark is compared with nothing but that output's own column."""
        columns = self._compared_columns()
        rest = self._condition.sub("", self._text)
        rest = re.sub(self._null_test, "", rest)
        if not columns or re.search(self._placeholder, rest):
            return False
        return all(self.selects_as(output, column) for column in columns)

    # Building the statement.

    def build(
        self, start: Any, output: str, type_name: str | None, sample: Any, end: date | None = None
    ) -> Statement:
        """Return the statement for the rows from `start` on, or for all rows if that is None.

        `output` is the cursor's column, `type_name` the name of its type, and `sample` one value.
        `end` is a day well past the end of the page, which spares SQLite sorting the rest.
        A condition on anything else stays as on the first run, and the output is compared instead.
        """
        column = quoted(output)
        ordering = self._ordering(sample, type_name)
        comparing = ordering
        if self.is_sqlite and isinstance(meaning(start), date):
            comparing = (
                ""  # SQLite's reader orders by a date itself, and adds a bound for the index
            )
        if re.search(r"(?i)\b(?:group\s+by|over)\b", self._text):
            end = None  # its values depend on the rows that its own condition lets in

        params: dict[str, Any] = {self._param: None, **self.params}
        outer_clauses = ""
        if start is not None and not end and self._compares_only(output):
            condition = rf"\g<before>\g<column>{comparing} >= {self._placeholder_for(self._param)}"
            text = self._condition.sub(condition, self._text)
            params[self._param] = self._value(start, type_name)
        else:
            text = self._first_run_text()
            if end:
                outer_clauses = f" where {column} between :pipekit_start and :pipekit_end"
                params["pipekit_start"] = self._value(start, type_name) if start else date.min
                params["pipekit_end"] = end
            elif start is not None:
                placeholder = self._placeholder_for("pipekit_start")
                outer_clauses = f" where {column}{comparing} >= {placeholder}"
                params["pipekit_start"] = self._value(start, type_name)

        if self.limit and type_name:
            outer_clauses += f" order by {column}{ordering} limit {self.limit.rows}"
        if outer_clauses:
            text = f"select * from ({text}) as pipekit{outer_clauses}"
        return Statement(text, params)

    def _placeholder_for(self, name: str) -> str:
        """Write a parameter in the style that the query uses."""
        if f"%({self._param})s" in self._text:
            return f"%({name})s"
        return f":{name}"

    def _ordering(self, sample: Any, type_name: str | None) -> str:
        """Return what must follow a column, for the database to order it as `incremental` does."""
        if type_name != "str":
            return ""
        rank = meaning(sample)
        if self.is_sqlite:
            return " COLLATE BINARY" if isinstance(rank, str) else " COLLATE pipekit"
        if isinstance(rank, str):
            return "" if TIMED_ID.search(rank) else '::text COLLATE "C"'
        if isinstance(rank, date):
            return "::timestamptz" if getattr(rank, "tzinfo", None) else "::timestamp"
        return "::numeric"

    def _value(self, start: Any, type_name: str | None) -> Any:
        """Return the bookmark as the value that the database compares rightly with its column."""
        value = meaning(start) if isinstance(start, str) else start
        if type_name == "str" and isinstance(value, int | float | Decimal):
            if not self.limit:
                value = math.floor(value)  # so that 1.10 is seen after 1.9
            return str(value) if self.is_sqlite else value
        if type_name == "float" and not self.is_sqlite:
            # The server reads text as the column's type, and the real 0.7 is less than the double.
            return str(value)
        return value


def _without_comments(query: str) -> str:
    """Return a query without its comments, and without a final semicolon."""
    text = re.sub(_QUOTED_OR_COMMENT, lambda match: match[1] or " ", query)
    return text.rstrip("; \t\r\n")


def _blank_literals(query: str) -> str:
    """Replace the contents of the query's string literals with as many spaces."""

    def blank(literal: re.Match[str]) -> str:
        spaces = " " * (len(literal[0]) - 2)
        return f"'{spaces}'"

    return re.sub(r"'[^']*'", blank, query)


def _expects_table(before: str) -> bool:
    """Tell whether a subquery after this lower-case text gives rows, and not a value."""
    if re.search(r"(^|\b(from|join|as|materialized|union|all))[\s(]*$", before):
        return True
    is_in_from = before.rfind("from") > before.rfind("select")
    return is_in_from and before.rstrip().endswith(",")


def _bare_name(column: str) -> str:
    """Return a column's name without its table and its quotes."""
    _, _, name = column.rpartition(".")
    return name.strip('"`[]')


def _is_same_column(first: str, second: str) -> bool:
    """Tell whether two columns have one name, and are not said to be of different tables."""
    tables = {column.rpartition(".")[0].lower() for column in (first, second)}
    tables.discard("")
    return _bare_name(first).lower() == _bare_name(second).lower() and len(tables) < 2


def _unsafe_limit(by: str) -> PipelineError:
    return PipelineError(
        "the query's LIMIT could leave out rows that the bookmark then passes\n"
        f"leave it out, or give param= and end the query with: order by {by} limit 1000"
    )
