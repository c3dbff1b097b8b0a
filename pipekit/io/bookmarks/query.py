"""Passing a bookmark to an SQL query, so that the database leaves out no new row."""

import math
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from pipekit import PipelineError
from pipekit.plugin import TIMED_ID, loose, meaning
from pipekit.transport.databases.database import quoted

_TEXT_OR_COMMENT = r"""(?s)('[^']*'|"[^"]*"|(\$\w*\$).*?\2)|--[^\n]*|/\*.*?\*/"""
_COLUMN = r'(?:[\w.]|"[^"]*"|`[^`]*`|\[[^]]*])++'
_LIMIT = (
    r"(?i)\b(?:limit\s+(?=[\d:%(])|fetch\s+(?:first|next)\s+)(?:%\(|:)?(\w*)(?:\)s)?"
    r"(?:\s+rows?\s+only)?"
)
_ORDER = rf"(?i)\border\s+by\s+({_COLUMN})\s*(?:asc\b\s*)?(?:,|limit\b|fetch\b)"
_TERM = r"\b(?:where|and|or)[\s(]+"
_END = r"(?=\s*(?:$|\)|(?:and|or|order|group|having|limit|fetch|union|window)\b))"


def _name(column: str) -> str:
    return column.rpartition(".")[2].strip('"`[]')


def _blank_literals(query: str) -> str:
    """Replace the contents of the query's string literals with as many spaces."""
    return re.sub(r"'[^']*'", lambda text: "'" + " " * (len(text[0]) - 2) + "'", query)


class Limit(NamedTuple):
    rows: int
    order: str
    """The name of the column that the query is ordered by."""


class Query:
    """A query that takes the bookmark as `param`."""

    def __init__(self, url: str, text: str, params: Any, param: str | None, by: str) -> None:
        self.is_sqlite, self.param = url.startswith("sqlite:"), param or by
        self.params = dict(params) if isinstance(params, Mapping) else {}
        name = re.escape(self.param)
        self.place = place = rf"(?:(?<!:):{name}\b|%\({name}\)s)"
        text = re.sub(_TEXT_OR_COMMENT, lambda match: match[1] or " ", text).rstrip("; \t\r\n")
        self.text = re.sub(
            rf"(?i)({_TERM})({place})\s*<(=?)\s*({_COLUMN}){_END}", r"\1\4 >\3 \2", text
        )
        value = rf"{place}(?:::\w++)?+"
        self.condition = re.compile(
            rf"(?i)({_TERM})({_COLUMN})\s*>=?\s*"
            rf"(?:{value}|coalesce\s*\(\s*{value}\s*,\s*(?:'[^']*'|\d+)\s*\))(?!\s*[-+*/|:])"
        )
        self.null_test = rf"(?i){value}\s+is\s+null"
        if param and not re.search(place, text):
            raise PipelineError(
                f"the query does not use :{param}\nadd a condition such as updated_at >= :{param}"
            )
        self.limit = self._limit(by, has_param=bool(param))

    def _limit(self, by: str, *, has_param: bool) -> Limit | None:
        """Return the query's LIMIT, and refuse one that could leave older rows behind."""
        refusal = PipelineError(
            "the query's LIMIT could leave out rows that the bookmark then passes\n"
            f"leave it out, or give param= and end the query with: order by {by} limit 1000"
        )
        text = _blank_literals(self.text)
        while inner := re.search(rf"(?<!%)\((?:(?!{self.place})[^()])*\)", text):
            before = text[: inner.start()].lower()
            is_in_from = before.rfind("from") > before.rfind("select")
            is_listed = is_in_from and before.rstrip().endswith(",")
            is_table = re.search(r"(^|\b(from|join|as|materialized|union|all))[\s(]*$", before)
            if (is_table or is_listed) and re.search(_LIMIT, inner[0]):
                raise refusal
            text = text[: inner.start()] + "?" * len(inner[0]) + text[inner.end() :]
        if not (limits := list(re.finditer(_LIMIT, text))):
            return None
        limit, order = limits[0], re.search(_ORDER, text)
        columns = [by, *(_name(match[2]) for match in self.condition.finditer(self.text))]
        count = str(self.params.get(limit[1], limit[1]))
        is_paged = has_param and len(limits) == 1 and count.isdigit()
        skips = re.search(r"(?i)^\s*,|\boffset\b", text[limit.end() :])
        if not (is_paged and order and loose(_name(order[1])) in map(loose, columns)) or skips:
            raise refusal
        self.text = self.text[: limit.start()] + self.text[limit.end() :]
        return Limit(int(count), _name(order[1]))

    def _from_the_start(self) -> str:
        """Return the query of a first run, in which `> NULL` would hide all rows."""
        place, text = self.place, self.text
        if self.params.get(self.param) is not None:
            calls = r"(?:\w*+\s*+\(\s*+(?:'[^']*'\s*,\s*)?)*"
            text = re.sub(rf"(?<![<>-])>(\s*{calls}{place})", r">=\1", text)
            return re.sub(rf"({place}(?:::\w+)?[\s)]*)<(?![=>])", r"\1<=", text)
        if re.search(rf"{self.null_test}|coalesce\s*\(\s*{place}", text):
            return text
        text = self.condition.sub(r"\g<1>1 = 1", text)
        if re.search(place, text):
            raise PipelineError(
                f"on the first run :{self.param} is NULL, so this query would find nothing\ngive "
                f'the source a value to start from, as in params={{"{self.param}": "2000-01-01"}}'
            )
        return text

    def selects_as(self, output: str, column: str) -> bool:
        """Return whether an output is plainly that column, under its own name or another."""
        text, quote = _blank_literals(self.text), r'["`\[\]]?'
        name = rf"(?<!\w){quote}{re.escape(output)}{quote}"
        item = rf"(?is).*(?:\bselect|\bdistinct|\bby|,)\s*(?:max\()?({_COLUMN})\)?"
        item += rf"(?:\s+(?:as\s+)?{name})?"
        ends = [use.end() for use in re.finditer(rf"(?i){name}(?=\s*(?:,|from\b))", text)]
        items = [re.fullmatch(item, text[:end]) for end in ends]
        found = [match[1] if match else "" for match in items] or [output]

        def is_column(one: str) -> bool:
            tables = {each.rpartition(".")[0].lower() for each in (one, column)} - {""}
            return _name(one).lower() == _name(column).lower() and len(tables) < 2

        return all(map(is_column, found))

    def _compares(self, output: str) -> bool:
        """Return whether the bookmark is compared with nothing but that output's own column."""
        columns = [match[2] for match in self.condition.finditer(self.text)]
        rest = re.sub(self.null_test, "", self.condition.sub("", self.text))
        is_all = bool(columns) and not re.search(self.place, rest)
        return is_all and all(self.selects_as(output, column) for column in columns)

    def _ordering(self, sample: Any, type_name: str | None) -> str:
        """Return what must follow a column, for the database to order it as `incremental` does."""
        rank = meaning(sample)
        if type_name != "str":
            return ""
        if self.is_sqlite:
            return " COLLATE BINARY" if isinstance(rank, str) else " COLLATE pipekit"
        if isinstance(rank, str):
            return "" if TIMED_ID.search(rank) else '::text COLLATE "C"'
        if isinstance(rank, date):
            return "::timestamptz" if getattr(rank, "tzinfo", None) else "::timestamp"
        return "::numeric"

    def _value(self, start: Any, type_name: str | None) -> Any:
        value = meaning(start) if isinstance(start, str) else start
        if type_name == "str" and isinstance(value, int | float | Decimal):
            value = value if self.limit else math.floor(value)  # so that 1.10 is seen after 1.9
            return str(value) if self.is_sqlite else value
        # The server reads text as the column's type, and the real 0.7 is less than the double.
        return str(value) if type_name == "float" and not self.is_sqlite else value

    def build(
        self, start: Any, output: str, type_name: str | None, sample: Any, end: date | None = None
    ) -> tuple[str, Any]:
        """Return the query and its params, for the rows from `start` on, or for all if it is None.

        `output` is the cursor's column, `type_name` the name of its type, and `sample` one value.
        `end` is a day well past the end of the page, which spares SQLite sorting the rest.
        A condition on anything else stays as on the first run, and the output is compared instead.
        """
        params, rest = {self.param: None} | self.params, ""
        ordering, column = self._ordering(sample, type_name), quoted(output)
        # SQLite's reader orders by a date parameter itself, and adds a bound for the index.
        compared = "" if self.is_sqlite and isinstance(meaning(start), date) else ordering
        spelled = "%({})s" if f"%({self.param})s" in self.text else ":{}"
        if re.search(r"(?i)\b(?:group\s+by|over)\b", self.text):
            end = None  # its values depend on the rows that its own condition lets in
        if start is not None and not end and self._compares(output):
            place = spelled.format(self.param)
            text = self.condition.sub(rf"\1\2{compared} >= {place}", self.text)
            params[self.param] = self._value(start, type_name)
        else:
            text = self._from_the_start()
            if start is not None:
                rest = f" where {column}{compared} >= {spelled.format('pipekit_start')}"
                params["pipekit_start"] = self._value(start, type_name)
        if end:
            low = self._value(start, type_name) if start else date.min
            rest = f" where {column} between :pipekit_start and :pipekit_end"
            params |= {"pipekit_start": low, "pipekit_end": end}
        if self.limit and type_name:
            rest += f" order by {column}{ordering} limit {self.limit.rows}"
        return f"select * from ({text}) as pipekit{rest}" if rest else text, params
