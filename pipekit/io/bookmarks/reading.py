"""Asking a source for what is new."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import wraps
from typing import Any, NamedTuple

from pipekit import DataError, Part, PipelineError
from pipekit.io.bookmarks.query import Query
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
    roles = Role.URL, Role.SQL, Role.SQL_PARAMS
    found = [source.definition.names_with(role) for role in roles]
    if source.traits.gives != "tables" or any(len(names) != 1 for names in found):
        return None
    names = SqlSettings(*(name for [name] in found))
    given = source.named_settings()
    url = resolved(given.get(names.url), environment)
    is_known = isinstance(url, str) and url.startswith(("sqlite:", "postgresql:", "postgres:"))
    return names if is_known and names.query in given else None


def _params_setting(source: Stage) -> str | None:
    """Return the name of the setting that has the parameters of a source's query or request."""
    definition = source.definition
    for role in (Role.SQL_PARAMS, Role.URL_PARAMS):
        for name in definition.names_with(role):
            return name
    # Without a role, the name tells, as it does for a secret or a path.
    return "params" if "params" in definition.settings.parameters else None


def _with_settings(source: Stage, **settings: Any) -> Stage:
    bound = source.definition.settings.bind(*source.args, **dict(source.kwargs))
    bound.arguments.update(settings)
    return Stage(source.definition, bound.args, tuple(bound.kwargs.items()), source.alias)


def _with_bookmark(source: Stage, param: str, value: Any) -> Stage:
    """Return the source with the bookmark among its `params`, or as its setting of that name."""
    setting = _params_setting(source)
    if setting:
        given = source.named_settings().get(setting) or {}
        value = given.get(param) if value is None else value
        return _with_settings(source, **{setting: {**given, param: value}})
    if param not in source.definition.settings.parameters:
        raise PipelineError(
            f"{label(source)} has no params= and no setting {param}, to take the bookmark"
            "\nleave out param="
        )
    return source if value is None else _with_settings(source, **{param: value})


def _column_of(row: Mapping[str, Any], by: str, newest: Any) -> str:
    """Find the cursor in the row that it came from, since the query compares that."""

    def is_the_same(value: Any) -> bool:
        rank = meaning(value)
        is_its_day = type(newest) is date and isinstance(rank, datetime) and rank.date() == newest
        return bool(is_its_day or rank == meaning(newest))

    for name in [name for name in row if loose(name) == loose(by)] or row:
        if is_the_same(row[name]):
            return name
    raise DataError(
        f"{by} is {show(newest)} only after the source's stages, "
        "so the database cannot compare its rows with the bookmark\n"
        "compute it in the query, or leave out param= and the condition"
    )


class Reading:
    """One run's reading of a source, from its bookmark on. `stage` is the source that does so.

    Of a query, the bookmark also keeps the cursor's `column`, the name of its type, and
    `read_to`: the end of the last page, if the source's stages let none of it through.
    """

    def __init__(
        self,
        source: tuple[Stage, ...],
        param: str | None,
        watermark: Watermark,
        stored: Mapping[str, Any],
        environment: Environment,
    ) -> None:
        self.watermark, self.stage = watermark, source[0]
        self.column: str = stored.get("column", watermark.by)
        self.type_name, self.read_to = stored.get("held"), stored.get("read_to")
        self.start = watermark.start
        self.newest_row: Any = None
        self.noted = watermark.newest
        self.full_page_end: Any = None
        names = sql_settings(self.stage, environment)
        self.notes_rows = bool(names and param)
        if names:
            self._prepare_query(names, param, environment, has_stages=len(source) > 1)
        elif param:
            self.stage = _with_bookmark(self.stage, param, self.start)

    def _prepare_query(
        self, names: SqlSettings, param: str | None, environment: Environment, *, has_stages: bool
    ) -> None:
        """Check the source's query. With a `param`, make it start at the bookmark."""
        written = self.stage.named_settings()
        given = resolved(written, environment)
        if param and isinstance(written[names.query], Env):
            raise PipelineError(
                "param= changes the query, so that cannot come from env\nwrite it out"
            )
        self.url = given[names.url]
        self.query = Query(
            self.url, given[names.query], given.get(names.params), param, self.watermark.by
        )
        if not param:
            return
        query, params = self._build_query(has_stages=has_stages)
        unchanged = {
            name: value
            for name, value in (written.get(names.params) or {}).items()
            if params[name] is self.query.params[name]
        }
        settings = {names.query: query, names.params: params | unchanged}
        self.stage = _with_settings(self.stage, **settings)
        if self.query.limit:
            self.stage = self._noting_page_end(self.stage, self.query.limit.rows)

    def _build_query(self, *, has_stages: bool) -> tuple[str, Any]:
        query, sample = self.query, self.watermark.newest
        if query.limit and self.read_to is not None:
            sample = self.read_to
            self.start = spelled_like(self.watermark.back_from(meaning(sample)), sample)
        elif not query.limit and year_last(sample):
            self.start = None  # a later date may be a smaller number, which must be seen
        if self.type_name is None and (query.limit or self.start is not None):
            row = self._first_row(None)
            self.column = self._cursor_in(row) or self.column
            if self.column in row:
                self.type_name = type(row[self.column]).__name__
                sample = row[self.column] if sample is None else sample
            # The bookmark's own row comes again, unless the stages compute the cursor.
            if self.start is not None and not (
                self.type_name and (not has_stages or self._first_row(self.start))
            ):
                self.start = self.type_name = None
        end = self._day_past_page(sample)
        return query.build(self.start, self.column, self.type_name, sample, end)

    def _day_past_page(self, sample: Any) -> date | None:
        """Return a day past the page's end. Times sorted as text are at most two days off."""
        limit, column = self.query.limit, quoted(self.column)
        is_text_time = self.type_name == "str" and isinstance(meaning(sample), datetime)
        if not (limit and self.query.is_sqlite and is_text_time):
            return None
        day = f"date('{meaning(self.start).date()}', '+3 days')" if self.start else "''"
        rest = f"where {column} >= {day} order by {column} limit 1 offset {limit.rows}"
        last = meaning(self._first_row(None, rest).get(self.column))
        is_near = isinstance(last, datetime) and last.year < 9999
        return last.date() + timedelta(days=5) if is_near else None

    def _cursor_in(self, row: Mapping[str, Any]) -> str | None:
        order = self.query.limit and self.query.limit.order
        names = [name for name in row if loose(name) == loose(self.watermark.by)]
        names += [name for name in row if order and self.query.selects_as(name, order)]
        return names[0] if names else None

    def _first_row(self, start: Any, rest: str = "limit 1") -> dict[str, Any]:
        """Return one row of the query. Errors are ignored, as the run itself will report them."""
        type_name = None if start is None else self.type_name  # without it, the rows are not sorted
        text, params = self.query.build(start, self.column, type_name, start)
        text = f"select * from ({text}) as one {rest}"
        with suppress(Exception), closing(dialect(self.url).query(self.url, text, params)) as found:
            return dict(zip(next(found), next(found)[0], strict=True))
        return {}

    def _noting_page_end(self, source: Stage, limit: int) -> Stage:
        """Return the source, wrapped to set `full_page_end` before any stage can drop a row."""
        read = source.definition.func

        def noting(parts: Iterator[Part]) -> Iterator[Part]:
            count, last = 0, None
            for part in parts:
                rows = list(part.items)
                count += len(rows)
                last = rows[-1].get(self.column) if rows else last
                yield part._replace(items=rows)
            self.full_page_end = last if self.type_name and count == limit else None

        func = wraps(read)(lambda *args, **kwargs: noting(read(*args, **kwargs)))
        return replace(source, definition=replace(source.definition, func=func))

    def _pass_page(self) -> None:
        """Go past a full page that had no newer record, unless the next would be the same."""
        assert self.query.limit
        edge = self.watermark.back_from(meaning(self.full_page_end))
        with suppress(TypeError):
            if self.start is None or edge > meaning(self.start):
                self.read_to = self.full_page_end
                return
        raise DataError(
            f"the query's LIMIT of {self.query.limit.rows} is filled by rows that are at the "
            "bookmark or within lookback= of it, so no newer row can come\n"
            "raise the LIMIT, or leave it out"
        )

    def note(self, batch: Batch) -> None:
        """Keep the row that the newest record was made from."""
        newest = self.watermark.newest
        if self.notes_rows and newest is not self.noted and batch.origin.records:
            for record, index in zip(reversed(batch.items), reversed(batch.indices), strict=True):
                if get_field(record, self.watermark.by) is newest:
                    self.noted, self.newest_row = newest, batch.origin.records[index]
                    return

    def stored(self) -> dict[str, Any]:
        """Return what the next run's query needs, if it can go on from the bookmark."""
        if self.newest_row is not None:
            self.column = _column_of(self.newest_row, self.watermark.by, self.watermark.newest)
            self.type_name, self.read_to = type(self.newest_row[self.column]).__name__, None
        elif self.full_page_end is not None:
            self._pass_page()
        known = {"column": self.column, "held": self.type_name, "read_to": self.read_to}
        return known if self.type_name and self.notes_rows else {}
