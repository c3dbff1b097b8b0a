"""`read_sql`, the source that runs a query."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from types import ModuleType
from typing import Annotated

from pipekit import DataError, Layout, Part, stage
from pipekit.io.sql.table_sink import open_databases
from pipekit.plugin import Context, Role, Spool, Table, listing
from pipekit.transport.databases.database import Params
from pipekit.transport.databases.urls import check_url, dialect


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    check=check_url,
    resumes=False,
    gives="tables",
    one_header=True,
)
def read_sql(
    context: Context,
    url: Annotated[str, Role.URL],
    query: Annotated[str, Role.SQL],
    params: Annotated[Params, Role.SQL_PARAMS] = None,
) -> Iterator[Part]:
    """Stream the rows of a query, on a read-only connection of its own.

    `params` is a dict for `:name`, or a list for `?`.

    >>> _ = write_sql("sqlite:///shop.db", "stock").run([{"n": 5}, {"n": 0}])
    >>> list(read_sql("sqlite:///shop.db", "select n from stock where n > :n", {"n": 1}).stream())
    [{'n': 5}]
    """
    return _parts(context, dialect(url), url, query, params)


def _parts(
    context: Context, driver: ModuleType, url: str, query: str, params: Params
) -> Iterator[Part]:
    written_to = open_databases(context).values()
    if context.rejects and any(one.replaces_a_table and one.is_at(url) for one in written_to):
        context.rejects.outlast_source()  # the query may read that table, if only through a view

    with closing(driver.query(url, query, params)) as batches, closing(Spool()) as spool:
        names = next(batches)
        _check_distinct(names)
        # A query that is still open would block the run's own writes, or its user's SQL.
        if any(database.is_blocked_by_reading(url) for database in written_to):
            places = [spool.extend(rows) for rows in batches]
            batches = map(spool.read, places)
        layout = Layout(names)
        yield Part([], layout)
        for rows in batches:
            yield Part(Table.of_rows(names, list(rows)), layout)


def _check_distinct(names: list[str]) -> None:
    repeated = [name for name, times in Counter(names).items() if times > 1]
    if repeated:
        raise DataError(f"the query has two columns named {listing(repeated)}\nrename one with AS")
