"""`TableSink`, which loads one table within the transaction of its database."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal

from pipekit import DataError, Layout, PipelineError, Refused, Sink
from pipekit.plugin import (
    Context,
    Keys,
    Needs,
    Output,
    Role,
    Stage,
    Table,
    key_for,
    key_of,
    keyword,
    quote,
    walk,
)
from pipekit.transport.databases.database import Database, Script
from pipekit.transport.databases.destination import Destination
from pipekit.transport.databases.kinds import NUMBER_KINDS, Kinds
from pipekit.transport.databases.urls import database_for

BATCH = 1_024
"""The rows in a batch that is inserted."""

Mode = Literal["append", "replace", "upsert"]


@dataclass(frozen=True)
class SinkSettings:
    """The settings of `write_sql`, apart from the name of the table."""

    url: str
    mode: Mode
    key: Keys
    by: tuple[str, ...]
    before: list[Script]
    after: list[Script]
    runs_scripts: bool
    allow_empty: bool
    evolve: bool


def open_databases(context: Context) -> dict[Any, Database]:
    """Return the connections through which the run writes."""
    return context.shared(Database, dict)


class TableSink(Sink):
    """Loads one table, which `set_table` names."""

    batch_bytes = 16 * 2**20
    confirms_every = BATCH * 16
    takes_tables = True

    def __init__(self, context: Context, settings: SinkSettings) -> None:
        self.context = context
        self.settings = settings
        self.table = ""
        """The quoted name of the table."""
        self.layout = Layout()
        self.tables_to_replace: list[str] = []
        """The tables that have rows, and that this sink empties."""
        replaces = settings.mode == "replace"
        self.commits_often = not replaces and not settings.runs_scripts
        self.database = database_for(settings.url, open_databases(context), context.join)
        context.declare(Needs(replaces=replaces, replaces_by=settings.by))
        self.database.before_scripts += settings.before
        if settings.runs_scripts:
            self.database.runs_scripts = True

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        """Rows to add go out in small batches, so that the server loads while the run goes on."""
        may_upsert = self.settings.mode == "upsert" or self.many_streams
        destination = self.database.destinations.get(self.table)
        expects_new_keys = destination is not None and destination.expects_new_keys
        if may_upsert and not expects_new_keys:
            return BATCH * 4
        return BATCH

    # Before the first write

    def set_table(self, name_parts: list[str]) -> None:
        """Name the table to load, and leave with the database what must be done to it first."""
        database = self.database
        by = self.settings.by
        self.table = database.table_name(name_parts)
        exists = partial(self._exists, self.table)
        output = Output(f"the table {self.table}", exists(), exists)
        self.context.declare(Needs(output=output))
        database.before_emptying.append(partial(self._declare_what_is_left, self.table, output))
        if database.replaced_by.setdefault(self.table, by) != by:
            raise PipelineError(
                f"one sink's by= could delete the rows that another has written to {self.table}\n"
                'give both mode="replace" and the same by=, or load in two runs'
            )

        if self.settings.mode != "replace":
            return
        database.replaces_a_table = True
        if by:
            database.before_emptying.append(partial(database.lock_table, self.table))
            return
        if database.has_rows(self.table):
            self.tables_to_replace.append(self.table)
        database.tables_to_empty.append(self.table)

    def _exists(self, table: str) -> bool:
        return self.database.describe(table) is not None

    def _declare_what_is_left(self, table: str, output: Output) -> None:
        """Declare what the scripts of `before` have left of a table."""
        if output.existed and self.database.runs_scripts and not self._exists(table):
            dropped = output._replace(existed=False, dropped_by="before=")
            self.context.declare(Needs(output=dropped))
        elif self.settings.mode == "append" and not self.many_streams:
            self.declare_old_rows(table)

    def declare_old_rows(self, table: str) -> None:
        """Declare that a table has rows already, if a source is about to send its records again.

        Only such a run looks, so that other runs need no right to read the table.
        """
        reloads = any(needs.reloads for needs in self._needs_of_all_stages())
        if reloads and self.database.has_rows(table):
            output = Output(f"the table {table}", existed=True, held_records=True)
            self.context.declare(Needs(output=output))

    def _needs_of_all_stages(self) -> Iterator[Needs]:
        for stage in walk(self.context.stages):
            yield from self.context.plan.needs_of(stage)

    def _run_pending(self) -> None:
        """Before the first write, run every sink's `before`, and empty every table to replace."""
        database = self.database
        while database.before_scripts:
            database.run_script(database.before_scripts.pop(0))
        while database.before_emptying:
            callback = database.before_emptying.pop(0)
            callback()
        while database.tables_to_empty:  # last to first, as later tables refer to earlier ones
            self._empty(database.tables_to_empty.pop())

    def _empty(self, table: str) -> None:
        self.database.lock_table(table)
        if not self.database.has_rows(table):
            return
        for other in self.database.cascades_from(table):
            if other != table and self.database.execute(f"SELECT 1 FROM {other} LIMIT 1"):
                raise DataError(
                    f"emptying {table} would also delete or change rows of {other}\n"
                    f'use mode="upsert", or empty {other} first, with before='
                )
        self.database.execute(f"DELETE FROM {table}")

    def destination(self, *, follows_stream: bool = False) -> Destination:
        """Return the table, ready to be loaded. All sinks on one table get the same object."""
        self._run_pending()
        destinations = self.database.destinations
        if self.table not in destinations:
            destination = Destination(self.database, self.table, follows_stream=follows_stream)
            destination.separators = sorted(set(_nesting_separators(self.context.stages)))
            destinations[self.table] = destination
            if destination.replaced_keys:
                self._check_no_cascade()
        return destinations[self.table]

    def _check_no_cascade(self) -> None:
        """Refuse to replace some rows, if others would go with them, even in the same table."""
        for other in self.database.cascades_from(self.table):
            if self.database.execute(f"SELECT 1 FROM {other} LIMIT 1"):
                raise DataError(
                    f"replacing rows of {self.table} could also delete or change rows of {other}\n"
                    'use mode="upsert", or delete the rows yourself, with before='
                )

    # Writing

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: list[Any]) -> None:
        destination = self.destination()
        destination.header_types = self.layout.types or {}
        destination.may_evolve = self.settings.evolve
        destination.spelling_of = partial(self.context.spelling_of, schema=self.layout.schema)
        declared = self._declared_kinds(items)
        destination.text_fields = self._text_fields(declared)

        decimals = {}
        if destination.is_managed:
            # Singer sends decimals as text, and a new table stores them as numbers.
            decimals = {field: kinds for field, kinds in declared.items() if kinds == {"decimal"}}
        key = key_of(Layout(), self.settings.key)
        destination.write(items, key, decimals, upserts=self.settings.mode == "upsert")

    def _declared_kinds(self, items: list[Any]) -> dict[str, Kinds]:
        """Return the kinds that a Singer schema declares for the fields of these items."""
        if not self.layout.json_schema:
            return {}
        # The Singer modules load only if needed.
        from pipekit.io.sql.declared_kinds import declared_kinds

        if isinstance(items, Table):
            return declared_kinds(self.layout, items.columns)
        records = (item for item in items if isinstance(item, dict))
        fields = dict.fromkeys(chain.from_iterable(records))
        return declared_kinds(self.layout, fields)

    def _text_fields(self, declared: Mapping[str, Kinds]) -> set[str]:
        """Return the fields that the schema or a conversion declares as text."""
        types = self.layout.types or {}
        by_schema = {field for field, kinds in declared.items() if "text" in kinds}
        by_stages = {field for field, field_type in types.items() if field_type is str}
        return by_schema | by_stages

    def find_refused(self, items: list[Any]) -> dict[int, Refused]:
        """Find the bad rows of a short batch. A long one is bisected first, as COPY is faster."""
        if len(items) > BATCH:
            return {}
        refusals: dict[int, Refused] = {}
        destination = self.destination()
        destination.refusals = refusals
        with suppress(Refused):
            self.write(items)
        destination.refusals = None
        return refusals

    def confirm(self) -> None:
        self.destination().confirm()

    # After the last write

    def remove_keys(self, values: list[Any]) -> None:
        self.destination().delete_old_rows_of(values)

    def finish(self) -> None:
        self._run_pending()
        if self.tables_to_replace and not self.settings.allow_empty:
            self._check_not_emptied_by_mistake()
        if self.settings.mode == "replace" and not self.settings.by:
            self._check_numbers_stay_numbers()
        self.database.advance_sequences()
        while self.database.notes:
            self.context.notice(self.database.notes.pop(0))
        for script in self.settings.after:
            self.database.run_script(script)

    def _check_not_emptied_by_mistake(self) -> None:
        cause = self._why_empty()
        if cause:
            raise DataError(
                f"{cause}, so {', '.join(self.tables_to_replace)} is left as it was\n"
                "if it should be emptied, add allow_empty=True"
            )

    def _why_empty(self) -> str | None:
        """Return why no record came, if that may be a mistake, such as a misspelt field."""
        report = self.context.report()
        if not report.read:
            return "no record was read"
        if self.database.has_rows(self.table):
            return None
        for counts in report.stages:
            has_dropped_all = counts.items_in > 0 and counts.dropped == counts.items_in
            if has_dropped_all and counts.name.startswith("require("):
                return f"no record passed {counts.name}"
        return None

    def _check_numbers_stay_numbers(self) -> None:
        """Refuse a field of numbers for a text column, as is left by a load with no `convert`.

        It waits for the last record, as a field of both numbers and words belongs in text.
        """
        destination = self.database.destinations.get(self.table)
        if destination is None or destination.is_managed:
            return
        for field, kinds in destination.loaded_kinds.items():
            column = destination.columns.get(key_for(destination.columns, field))
            holds_numbers = bool(kinds) and kinds <= NUMBER_KINDS
            if holds_numbers and column and column.type.lower() == "text":
                drop = quote(f"drop table if exists {self.table}")
                raise DataError(
                    f"{field} holds numbers, but its column in {self.table} is {column.type}, "
                    "which SQL compares as text\n"
                    f"to make the table anew, add before={drop}; "
                    f"to store text, put convert({keyword(field, 'str')}) last"
                )


def _nesting_separators(stages: tuple[Stage, ...]) -> Iterator[str]:
    """Yield the texts with which the stages join the names of nested fields."""
    for stage in walk(stages):
        for name, parameter in stage.definition.settings.parameters.items():
            if Role.SEPARATOR in stage.definition.roles[name]:
                separator = stage.named_settings().get(name, parameter.default)
                if isinstance(separator, str) and separator:
                    yield separator
