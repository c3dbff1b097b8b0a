"""Asking a source for only what is new, by passing it the bookmark as `param`.

The field that grows is called the cursor here.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import MAXYEAR, date, datetime, timedelta
from functools import wraps
from typing import Any, NamedTuple

from pipekit import DataError, Part, PipelineError
from pipekit.io.bookmarks.query import Query, Statement
from pipekit.plugin import (
    Batch,
    Env,
    Environment,
    Role,
    Stage,
    Watermark,
    get_field,
    label,
    loose,
    meaning,
    resolved,
    show,
    spelled_like,
    year_last,
)
from pipekit.transport.databases.database import quoted
from pipekit.transport.databases.urls import dialect


class SqlSettings(NamedTuple):
    """The names of the settings of a source that runs a query."""

    url: str
    query: str
    params: str


def sql_settings(source: Stage, environment: Environment) -> SqlSettings | None:
    """Find the settings of a source that gives the tables of a query in SQLite or PostgreSQL."""
    if source.traits.gives != "tables":
        return None
    found: list[str] = []
    for role in (Role.URL, Role.SQL, Role.SQL_PARAMS):
        with_role = source.definition.names_with(role)
        if len(with_role) != 1:
            return None
        found += with_role
    names = SqlSettings(*found)
    given = source.named_settings()
    url = resolved(given.get(names.url), environment)
    is_known = isinstance(url, str) and url.startswith(("sqlite:", "postgresql:", "postgres:"))
    if is_known and names.query in given:
        return names
    return None


class Reading:
    """One run's reading of a source, from its bookmark on. `stage` is the source that does so.

    `source` is the reader with the stages that follow it within `incremental`.
    """

    def __init__(
        self,
        source: tuple[Stage, ...],
        param: str | None,
        watermark: Watermark,
        stored: Mapping[str, Any],
        environment: Environment,
    ) -> None:
        self.stage = source[0]
        self._has_stages = len(source) > 1
        self._watermark = watermark
        self._start = watermark.start

        # The bookmark of a query keeps these three too.
        self._column: str = stored.get("column", watermark.by)
        """The name of the cursor in the query's output."""
        self._type_name: str | None = stored.get("held")
        """The name of the Python type of that column's values."""
        self.read_to = stored.get("read_to")
        """The end of the last page, if the source's stages let none of it through."""

        self._newest_row: Any = None
        self._noted_value = watermark.newest
        self._full_page_end: Any = None
        """The cursor of this run's last row, if the rows have filled the LIMIT."""

        names = sql_settings(self.stage, environment)
        self._rewrites_query = bool(names and param)
        if names:
            given = self._query_settings(names, environment)
            self._url = given[names.url]
            params = given.get(names.params)
            self._query = Query(self._url, given[names.query], params, param, watermark.by)
            if param:
                self._start_query_at_bookmark(names)
        elif param:
            self.stage = _with_bookmark(self.stage, param, self._start)

    def note(self, batch: Batch) -> None:
        """Keep the query's row that the newest record was made from."""
        newest = self._watermark.newest
        if not self._rewrites_query or newest is self._noted_value or not batch.origin.records:
            return
        for record, index in zip(reversed(batch.items), reversed(batch.indices), strict=True):
            if get_field(record, self._watermark.by) is newest:
                self._noted_value = newest
                self._newest_row = batch.origin.records[index]
                return

    def stored(self) -> dict[str, Any]:
        """Return what the next run's query needs, if it can go on from the bookmark."""
        if self._newest_row is not None:
            self._column = _column_of(self._newest_row, self._watermark.by, self._watermark.newest)
            self._type_name = type(self._newest_row[self._column]).__name__
            self.read_to = None
        elif self._full_page_end is not None:
            self._pass_page()
        if not (self._type_name and self._rewrites_query):
            return {}
        return {"column": self._column, "held": self._type_name, "read_to": self.read_to}

    # Rewriting a query.

    def _query_settings(self, names: SqlSettings, environment: Environment) -> Any:
        """Return the settings of the source, with the values of their variables."""
        written = self.stage.named_settings()
        given = resolved(written, environment)
        if self._rewrites_query and isinstance(written[names.query], Env):
            raise PipelineError(
                "param= changes the query, so that cannot come from env\nwrite it out"
            )
        return given

    def _start_query_at_bookmark(self, names: SqlSettings) -> None:
        text, params = self._build_statement()
        written_params = self.stage.named_settings().get(names.params) or {}
        for name, written in written_params.items():
            if params[name] is self._query.params[name]:
                params[name] = written  # so that an `env` stays one
        self.stage = _with_settings(self.stage, **{names.query: text, names.params: params})
        if self._query.limit:
            self.stage = self._noting_page_end(self.stage, self._query.limit.rows)

    def _build_statement(self) -> Statement:
        limit = self._query.limit
        sample = self._watermark.newest
        if limit and self.read_to is not None:
            sample = self.read_to
            self._start = spelled_like(self._watermark.back_from(meaning(sample)), sample)
        elif not limit and year_last(sample):
            self._start = None  # a later date may be a smaller number, which must be seen
        if self._type_name is None and (limit or self._start is not None):
            first_value = self._learn_column()
            if sample is None:
                sample = first_value
            if self._start is not None and not self._can_compare_with_bookmark():
                self._start = None
                self._type_name = None
        end = self._day_past_page(sample)
        return self._query.build(self._start, self._column, self._type_name, sample, end)

    def _learn_column(self) -> Any:
        """Find the cursor's column and its type in one row, and return its value there."""
        row = self._first_row(None)
        self._column = self._cursor_in(row) or self._column
        if self._column not in row:
            return None
        value = row[self._column]
        self._type_name = type(value).__name__
        return value

    def _cursor_in(self, row: Mapping[str, Any]) -> str | None:
        """Return the column that is named like the cursor, or else the one that orders the rows."""
        for name in row:
            if loose(name) == loose(self._watermark.by):
                return name
        limit = self._query.limit
        if limit and limit.order:
            for name in row:
                if self._query.selects_as(name, limit.order):
                    return name
        return None

    def _can_compare_with_bookmark(self) -> bool:
        """Tell whether the bookmark is a value of the column, and not one that stages computed."""
        if not self._type_name:
            return False
        # The bookmark's own row comes again, unless the stages compute the cursor.
        return not self._has_stages or bool(self._first_row(self._start))

    def _first_row(self, start: Any, clauses: str = "limit 1") -> dict[str, Any]:
        """Return one row of the query. Errors are ignored, as the run itself will report them."""
        type_name = None if start is None else self._type_name  # without it, no row is sorted
        statement = self._query.build(start, self._column, type_name, start)
        text = f"select * from ({statement.text}) as one {clauses}"
        with suppress(Exception):
            results = dialect(self._url).query(self._url, text, statement.params)
            with closing(results):
                names = next(results)
                rows = next(results)
                return dict(zip(names, rows[0], strict=True))
        return {}

    # Loading in pages, with a LIMIT.

    def _day_past_page(self, sample: Any) -> date | None:
        """Return a day past the page's end, if the cursor is a time that SQLite holds as text.

        Times that are sorted as text are at most two days off, which the margins here allow for.
        """
        limit = self._query.limit
        is_text_time = self._type_name == "str" and isinstance(meaning(sample), datetime)
        if not (limit and self._query.is_sqlite and is_text_time):
            return None
        column = quoted(self._column)
        first_day = "''"
        if self._start:
            first_day = f"date('{meaning(self._start).date()}', '+3 days')"
        clauses = f"where {column} >= {first_day} order by {column} limit 1 offset {limit.rows}"
        last = meaning(self._first_row(None, clauses).get(self._column))
        if isinstance(last, datetime) and last.year < MAXYEAR:
            return last.date() + timedelta(days=5)
        return None

    def _noting_page_end(self, source: Stage, limit: int) -> Stage:
        """Return the source, wrapped to note the page's end before any stage can drop a row."""
        read = source.definition.func

        def noting(parts: Iterator[Part]) -> Iterator[Part]:
            count = 0
            last = None
            for part in parts:
                rows = list(part.items)
                count += len(rows)
                if rows:
                    last = rows[-1].get(self._column)
                yield part._replace(items=rows)
            if self._type_name and count == limit:
                self._full_page_end = last

        @wraps(read)
        def read_page(*args: Any, **kwargs: Any) -> Iterator[Part]:
            return noting(read(*args, **kwargs))

        return replace(source, definition=replace(source.definition, func=read_page))

    def _pass_page(self) -> None:
        """Go past a full page that had no newer record, unless the next would be the same."""
        assert self._query.limit
        next_start = self._watermark.back_from(meaning(self._full_page_end))
        with suppress(TypeError):
            if self._start is None or next_start > meaning(self._start):
                self.read_to = self._full_page_end
                return
        raise DataError(
            f"the query's LIMIT of {self._query.limit.rows} is filled by rows that are at the "
            "bookmark or within lookback= of it, so no newer row can come\n"
            "raise the LIMIT, or leave it out"
        )


def _with_bookmark(source: Stage, param: str, value: Any) -> Stage:
    """Return the source with the bookmark among its `params`, or as its setting of that name."""
    setting = _params_setting(source)
    if setting:
        given = source.named_settings().get(setting) or {}
        if value is None:
            value = given.get(param)
        return _with_settings(source, **{setting: {**given, param: value}})
    if param not in source.definition.settings.parameters:
        raise PipelineError(
            f"{label(source)} has no params= and no setting {param}, to take the bookmark"
            "\nleave out param="
        )
    if value is None:
        return source
    return _with_settings(source, **{param: value})


def _params_setting(source: Stage) -> str | None:
    """Return the name of the setting that has the parameters of a source's query or request."""
    definition = source.definition
    for role in (Role.SQL_PARAMS, Role.URL_PARAMS):
        for name in definition.names_with(role):
            return name
    if "params" in definition.settings.parameters:  # without a role, it is known by its name
        return "params"
    return None


def _with_settings(source: Stage, **settings: Any) -> Stage:
    bound = source.definition.settings.bind(*source.args, **dict(source.kwargs))
    bound.arguments.update(settings)
    return Stage(source.definition, bound.args, tuple(bound.kwargs.items()), source.alias)


def _column_of(row: Mapping[str, Any], by: str, newest: Any) -> str:
    """Find the cursor in the row that it came from, since the query compares that."""
    candidates = [name for name in row if loose(name) == loose(by)]
    if not candidates:  # a stage has renamed it
        candidates = list(row)
    for name in candidates:
        if _is_same_rank(row[name], newest):
            return name
    raise DataError(
        f"{by} is {show(newest)} only after the source's stages, "
        "so the database cannot compare its rows with the bookmark\n"
        "compute it in the query, or leave out param= and the condition"
    )


def _is_same_rank(cell: Any, newest: Any) -> bool:
    """Tell whether a cell means the newest value, or is a time on that day."""
    rank = meaning(cell)
    if type(newest) is date and isinstance(rank, datetime) and rank.date() == newest:
        return True
    return bool(rank == meaning(newest))
