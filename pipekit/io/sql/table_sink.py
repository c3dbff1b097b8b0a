"""Loading one table, within the transaction of its database."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, groupby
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
    Texts,
    key_for,
    key_of,
    keyword,
    listed,
    loose,
    quote,
    walk,
)
from pipekit.transport.databases.database import NUMBER_KINDS, Database, Kinds, Script
from pipekit.transport.databases.destination import Destination
from pipekit.transport.databases.urls import database_for

BATCH = 1_024

Mode = Literal["append", "replace", "upsert"]


def open_databases(context: Context) -> dict[Any, Database]:
    return context.shared(Database, dict)


def _nesting_separators(stages: tuple[Stage, ...]) -> Iterator[str]:
    """Yield the texts with which the stages join the names of nested fields."""
    for stage in walk(stages):
        for name, parameter in stage.definition.settings.parameters.items():
            if Role.SEPARATOR in stage.definition.roles[name]:
                separator = stage.named_settings().get(name, parameter.default)
                if isinstance(separator, str) and separator:
                    yield separator


def _values_of(field: str, items: list[Any]) -> Iterable[Any]:
    """Return a field's values. An item that lacks it is refused later, as it is loaded."""
    if isinstance(items, Table):
        column = items.columns.get(key_for(items.columns, field))
        return () if column is None else column.values
    records = (item for item in items if isinstance(item, Mapping))
    return (record[name] for record in records if (name := key_for(record, field)) in record)


class TableSink(Sink):
    """Loads one table."""

    batch_bytes = 16 * 2**20
    confirms_every = BATCH * 16
    takes_tables = True
    evolve = False

    def __init__(
        self,
        context: Context,
        url: str,
        mode: Mode,
        key: Keys,
        before: Texts,
        after: Texts,
        allow_empty: bool,
        params: Mapping[str, Any] | None = None,
        by: Texts = None,
    ) -> None:
        self.by = tuple(listed(by))
        self.context, self.mode = context, mode
        self.after = [Script(text, params or {}) for text in listed(after)]
        self.key, self.allow_empty = key, allow_empty
        self.commits_often = mode != "replace" and not after and not before
        self.database = database_for(url, open_databases(context), context.join)
        context.declare(Needs(replaces=mode == "replace", replaces_by=self.by))
        self.database.first += [Script(text, params or {}) for text in listed(before)]
        self.database.runs_scripts |= bool(before or after)
        self.to_replace: list[str] = []
        self.name, self.layout = "", Layout()

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        """Rows to add go out in small batches, so that the server loads while the run goes on."""
        table = self.database.tables.get(self.name)
        upserts = self.mode == "upsert" or self.many_streams
        return BATCH * 4 if upserts and not (table and table.expects_new_keys) else BATCH

    def set_table(self, name: list[str]) -> None:
        self.name = self.database.table_name(name)
        exists = partial(self._exists, self.name)
        output = Output(f"the table {self.name}", exists(), exists)
        self.context.declare(Needs(output=output))
        self.database.after_first.append(partial(self._look_again, self.name, output))
        if self.database.replaced_by.setdefault(self.name, self.by) != self.by:
            raise PipelineError(
                f"one sink's by= could delete the rows that another has written to {self.name}\n"
                'give both mode="replace" and the same by=, or load in two runs'
            )
        self.database.replaces_a_table |= self.mode == "replace"
        if self.by:
            self.database.after_first.append(partial(self.database.lock_table, self.name))
        elif self.mode == "replace":
            self.to_replace += [self.name] if self.database.has_rows(self.name) else []
            self.database.to_empty.append(self.name)

    def _exists(self, table: str) -> bool:
        return self.database.describe(table) is not None

    def _look_again(self, table: str, output: Output) -> None:
        """Declare what the scripts of `before` have left of a table."""
        if output.existed and self.database.runs_scripts and not self._exists(table):
            self.context.declare(Needs(output=output._replace(existed=False, dropped_by="before=")))
        elif self.mode == "append" and not self.many_streams:
            self.declare_old_rows(table)

    def declare_old_rows(self, table: str) -> None:
        """Tell a source that reloads of rows that stay. Other runs need no right to read them."""
        stages = walk(self.context.stages)
        reloads = any(needs.reloads for one in stages for needs in self.context.plan.needs_of(one))
        if reloads and self.database.has_rows(table):
            output = Output(f"the table {table}", existed=True, held_records=True)
            self.context.declare(Needs(output=output))

    def _run_pending(self) -> None:
        """Before the first write, run every sink's `before`, and empty every table to replace."""
        database = self.database
        while database.first:
            database.run_script(database.first.pop(0))
        while database.after_first:
            database.after_first.pop(0)()
        while database.to_empty:  # last to first, as later tables refer to earlier ones
            self._empty(database.to_empty.pop())

    def table(self, *, evolves: bool = False) -> Destination:
        self._run_pending()
        database = self.database
        if self.name not in database.tables:
            table = Destination(database, self.name, evolves=evolves)
            table.separators = sorted(set(_nesting_separators(self.context.stages)))
            database.tables[self.name] = table
            if table.replaced_keys:
                self._check_no_cascade()
        return database.tables[self.name]  # type: ignore[no-any-return]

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

    def _check_no_cascade(self) -> None:
        """Refuse to replace some rows, if others would go with them, even in the same table."""
        for other in self.database.cascades_from(self.name):
            if self.database.execute(f"SELECT 1 FROM {other} LIMIT 1"):
                raise DataError(
                    f"replacing rows of {self.name} could also delete or change rows of {other}\n"
                    'use mode="upsert", or delete the rows yourself, with before='
                )

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: list[Any]) -> None:
        if self.by:
            self._check_keys(items)
        table = self.table()
        table.types, table.may_grow = self.layout.types or {}, self.evolve
        table.spelling_of = partial(self.context.spelling_of, schema=self.layout.schema)
        promised = self._promised(items) if self.layout.json_schema else {}
        table.text_fields = self._text_fields(promised)
        # Singer sends decimals as text, and a new table stores them as numbers.
        decimals = {name: kinds for name, kinds in promised.items() if kinds == {"decimal"}}
        declared = decimals if table.evolves else {}
        table.write(items, key_of(Layout(), self.key), declared, upserts=self.mode == "upsert")

    @cached_property
    def _key_checks(self) -> list[tuple[str, Callable[[Any], None]]]:
        """The fields of `by` whose values a source vouches for, each with its check."""
        context = self.context
        declared = [needs for one in walk(context.stages) for needs in context.plan.needs_of(one)]
        found = [needs.key_checks(context.stage) for needs in declared if needs.key_checks]
        return [
            (field, checks[loose(field)])
            for checks in found
            for field in self.by
            if loose(field) in checks
        ]

    def _check_keys(self, items: list[Any]) -> None:
        for field, check in self._key_checks:
            for value, _ in groupby(_values_of(field, items)):
                check(value)

    def _promised(self, items: list[Any]) -> dict[str, Kinds]:
        """Return the kinds that a Singer schema promises for the fields of these items."""
        from pipekit.io.sql.promises import promised_kinds  # Singer's modules load only if needed

        if isinstance(items, Table):
            fields = dict.fromkeys(items.columns)
        else:
            records = (item for item in items if isinstance(item, dict))
            fields = dict.fromkeys(chain.from_iterable(records))
        return promised_kinds(self.layout, fields)

    def _text_fields(self, promised: Mapping[str, Kinds]) -> set[str]:
        """Return the fields that the schema or a conversion declares as text."""
        by_schema = {name for name, kinds in promised.items() if "text" in kinds}
        by_stages = {name for name, kind in (self.layout.types or {}).items() if kind is str}
        return by_schema | by_stages

    def _check_numbers_stay_numbers(self) -> None:
        """Refuse a field of numbers for a text column, as is left by a load with no `convert`.

        It waits for the last record, as a field of both numbers and words belongs in text.
        """
        table = self.database.tables.get(self.name)
        if table is None or table.evolves:
            return
        for name, kinds in table.loaded_kinds.items():
            column = table.columns.get(key_for(table.columns, name))
            if kinds and kinds <= NUMBER_KINDS and column and column.type.lower() == "text":
                drop = quote(f"drop table if exists {self.name}")
                raise DataError(
                    f"{name} holds numbers, but its column in {self.name} is {column.type}, which "
                    "SQL compares as text\n"
                    f"to make the table anew, add before={drop}; "
                    f"to store text, put convert({keyword(name, 'str')}) last"
                )

    def find_refused(self, items: list[Any]) -> dict[int, Refused]:
        """Find the bad rows of a short batch. A long one is bisected first, as COPY is faster."""
        found: dict[int, Refused] = {}
        if len(items) <= BATCH:
            table = self.table()
            table.refusals = found
            with suppress(Refused):
                self.write(items)
            table.refusals = None
        return found

    def confirm(self) -> None:
        self.table().confirm()

    def _why_empty(self) -> str | None:
        """Return why no record came, if that may be a mistake, such as a misspelt field."""
        report = self.context.report()
        if not report.read:
            return "no record was read"
        for counts in () if self.database.has_rows(self.name) else report.stages:
            if counts.name.startswith("require(") and counts.dropped == counts.items_in > 0:
                return f"no record passed {counts.name}"
        return None

    def finish(self) -> None:
        self._run_pending()
        if self.to_replace and not self.allow_empty and (cause := self._why_empty()):
            raise DataError(
                f"{cause}, so {', '.join(self.to_replace)} is left as it was\n"
                "if it should be emptied, add allow_empty=True"
            )
        if self.mode == "replace" and not self.by:
            self._check_numbers_stay_numbers()
        self.database.advance_sequences()
        while self.database.notes:
            self.context.notice(self.database.notes.pop(0))
        for script in self.after:
            self.database.run_script(script)
