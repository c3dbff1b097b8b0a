"""`write_sql`, the sink that loads records into a database."""

from collections.abc import Mapping
from typing import Annotated, Any

from pipekit import Sink, stage
from pipekit.io.sql.table_sink import Mode, SinkSettings, TableSink
from pipekit.plugin import Context, Keys, Method, Needs, Role, Texts, key_fields, listed
from pipekit.transport.databases.database import Script
from pipekit.transport.databases.urls import check_url


def _check_settings(
    url: Any, table: Any = None, mode: Any = "append", key: Any = None, **others: Any
) -> None:
    check_url(url)
    if table and isinstance(key, dict):
        raise ValueError("a key for each stream is for when no table is named")
    if mode == "upsert" and table and not key:
        raise ValueError(
            'mode="upsert" needs key=, the fields that identify a row\nsuch as key="id"'
        )
    has_script = others.get("before") or others.get("after")
    if others.get("params") and not has_script:
        raise ValueError(
            "params= gives values to the SQL of before= and after=\nadd one, or leave params= out"
        )
    if isinstance(table, list | tuple) and len(table) not in (1, 2):
        raise ValueError('a table is "name", "schema.name" or ["schema", "name"]')
    if others.get("by") is not None:
        _check_by(others["by"], table, mode)


def _check_by(by: Any, table: Any, mode: Any) -> None:
    if not by:
        raise ValueError("by= names no field\nto replace all rows, leave it out")
    if mode != "replace":
        raise ValueError('by= says which rows to replace\ngive mode="replace", or leave by= out')
    if not table:
        raise ValueError('by= is for one table\nname it: write_sql(url, "table", ...)')


def _upserts(
    url: Any, table: Any = None, mode: Any = "append", *settings: Any, **named: Any
) -> bool:
    return bool(mode == "upsert")


@stage(
    kind="sink",
    takes_run=True,
    mutates=False,
    check=_check_settings,
    upserts=_upserts,
    takes_tables=True,
    reads_numerals=True,
)
def write_sql(
    context: Context,
    url: Annotated[str, Role.URL],
    table: Annotated[Texts, Role.TABLE] = None,
    mode: Method[Mode] = "append",
    key: Method[Keys] = None,
    *,
    by: Method[Texts] = None,
    schema: Annotated[str | None, Role.TABLE_SCHEMA] = None,
    before: Annotated[Texts, Role.SQL, Role.METHOD] = None,
    after: Annotated[Texts, Role.SQL, Role.METHOD] = None,
    params: Annotated[Mapping[str, Any] | None, Role.SQL_PARAMS, Role.METHOD] = None,
    allow_empty: Method[bool] = False,
    evolve: Method[bool] = False,
) -> Sink:
    """Load records into a table, which is created from the values if it is missing.

    `mode` is "append", "replace" or "upsert". `key` is the primary key of a new table, and what
    an upsert matches on. With `by`, `mode="replace"` deletes only the rows whose values of those
    fields come in this run. A run with no records empties a table only if `allow_empty` is true.
    `evolve` adds columns and widens types in a table that exists.

    `before` and `after` are SQL to run within the transaction, and `params` has the value of each
    `:name` in them. With no `table`, each Singer stream gets its own, in `schema` if that is given.

    >>> load = write_sql("sqlite:///shop.db", "stock", mode="upsert", key="id")
    >>> _ = load.run([{"id": 1, "n": 5}, {"id": 1, "n": 7}])
    >>> list(read_sql("sqlite:///shop.db", "select * from stock").stream())
    [{'id': 1, 'n': 7}]
    """
    uses_stream_keys = table is None and key != []
    context.declare(Needs(upserts=mode == "upsert" or uses_stream_keys, key=key_fields(key)))
    settings = SinkSettings(
        url=url,
        mode=mode,
        key=key,
        by=tuple(listed(by)),
        before=[Script(text, params or {}) for text in listed(before)],
        after=[Script(text, params or {}) for text in listed(after)],
        runs_scripts=bool(before or after),
        allow_empty=allow_empty,
        evolve=evolve,
    )
    if table is None:
        from pipekit.io.sql.stream_sink import StreamSink  # the Singer modules load only if needed

        return StreamSink(context, settings, schema)

    sink = TableSink(context, settings)
    if schema:
        sink.set_table([schema, *listed(table)])
    elif isinstance(table, str):
        sink.set_table(table.split(".", 1))
    else:
        sink.set_table(table)
    return sink
