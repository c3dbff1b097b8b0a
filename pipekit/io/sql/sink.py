"""The sink that loads tables."""

from collections.abc import Mapping
from typing import Any, Literal

from pipekit.engine.run import Step
from pipekit.io.cells import need_records
from pipekit.io.sql.connecting import check_url, database_for
from pipekit.io.sql.database import Kinds
from pipekit.io.sql.table import Table
from pipekit.model.errors import DataError, PipelineError
from pipekit.model.parts import Layout, Sink
from pipekit.pipeline import stage

Mode = Literal["append", "replace", "upsert"]
Names = str | list[str] | None


def listed(value: Names) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


class TableSink(Sink):
    """Loads one table."""

    batch_size = 4_096

    def __init__(
        self,
        step: Step,
        url: str,
        mode: Mode,
        key: Names,
        before: Names,
        after: Names,
        allow_empty: bool,
    ) -> None:
        self.step, self.run, self.mode, self.after = step, step.run, mode, listed(after)
        self.key, self.allow_empty = tuple(listed(key)), allow_empty
        self.commits_often = mode != "replace" and not after and not before
        self.database = database_for(self.run, url, step)
        self.database.first += listed(before)
        self.declared: Mapping[str, Kinds] = {}
        self.name = ""

    def aim_at(self, name: list[str]) -> None:
        self.name = self.database.table_name(name)
        if self.mode == "replace":
            self.had_rows = self.database.has_rows(self.name)
            self.run.check_replacing(self.step, exists=self.had_rows)
            self.database.to_empty.append(self.name)

    def table(self, *, evolves: bool = False) -> Table:
        """Before the first write, run every sink's `before`, and empty every table to replace."""
        database = self.database
        while database.first:
            database.run_script(database.first.pop(0))
        while database.to_empty:  # last to first, as later tables refer to earlier ones
            self._empty(database.to_empty.pop())
        if self.name not in database.tables:
            database.tables[self.name] = Table(database, self.name, evolves=evolves)
        return database.tables[self.name]  # type: ignore[no-any-return]

    def _empty(self, table: str) -> None:
        if not self.database.has_rows(table):
            return
        for other in self.database.cascades_from(table):
            if other != table and self.database.execute(f"SELECT 1 FROM {other} LIMIT 1"):
                raise DataError(
                    f"emptying {table} would also delete or change rows of {other}\n"
                    f'use mode="upsert", or empty {other} first, with before='
                )
        self.database.execute(f"DELETE FROM {table}")

    def begin(self, layout: Layout) -> None:
        if self.mode == "upsert" and not self.key:
            raise PipelineError('mode="upsert" needs key=, the fields that identify a row')

    def write(self, items: list[Any]) -> None:
        need_records(items)
        self.table().write(items, self.key, self.declared, upserts=self.mode == "upsert")

    def check_not_empty(self, had_rows: bool) -> None:
        if had_rows and not self.run.read and not self.allow_empty:
            raise DataError(
                f"no record was read, so {self.name} is left as it was\n"
                "if it should be emptied, add allow_empty=True"
            )

    def finish(self) -> None:
        self.check_not_empty(self.mode == "replace" and self.had_rows)
        self.table()
        for script in self.after:
            self.database.run_script(script)


def _check(
    url: Any, table: Any = None, mode: Any = "append", key: Any = None, **others: Any
) -> None:
    check_url(url)
    if mode == "upsert" and table and not key:
        raise ValueError(
            'mode="upsert" needs key=, the fields that identify a row\nsuch as key="id"'
        )
    if isinstance(table, list | tuple) and not 0 < len(table) < 3:
        raise ValueError('a table is "name", "schema.name" or ["schema", "name"]')


@stage(kind="sink", takes_run=True, check=_check)
def write_sql(
    step: Step,
    url: str,
    table: Names = None,
    mode: Mode = "append",
    key: Names = None,
    *,
    before: Names = None,
    after: Names = None,
    allow_empty: bool = False,
) -> Sink:
    """Load records into a table, which is created from the values if it is missing.

    `key` is the primary key of a new table, and what an upsert matches on. `before` and `after`
    are SQL to run within the transaction. With no `table`, each Singer stream gets its own.

    >>> load = write_sql("sqlite:///shop.db", "stock", mode="upsert", key="id")
    >>> _ = load.run([{"id": 1, "n": 5}, {"id": 1, "n": 7}])
    >>> list(read_sql("sqlite:///shop.db", "select * from stock").stream())
    [{'id': 1, 'n': 7}]
    """
    sink = TableSink(step, url, mode, key, before, after, allow_empty)
    sink.aim_at(table.split(".", 1) if isinstance(table, str) else listed(table))
    return sink
