"""Loading each Singer stream into a table of its own."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pipekit import DataError, Layout
from pipekit.io.sql.promises import promised_kinds
from pipekit.io.sql.table_sink import TableSink
from pipekit.plugin import Written, as_decimal, key_for, key_of, read_decimal
from pipekit.transport.databases.database import Kinds, quoted

VERSION = "_sdc_table_version"
DELETED = "_sdc_deleted_at"


def _decimal(value: Any) -> Any:
    if isinstance(value, str):
        return read_decimal(value)
    return as_decimal(value) if type(value) in (int, float, Written) else value


class StreamSink(TableSink):
    """A table follows its stream's schema. It is upserted if the stream has a key."""

    many_streams = True
    takes_tables = False

    def __init__(self, *settings: Any, schema: str | None) -> None:
        super().__init__(*settings)
        self.prefix = [schema] if schema else []
        self.streams: dict[str, str] = {}
        self.unwritten: dict[str, Layout] = {}
        self.active: dict[str, int] = {}
        self.unversioned: set[str] = set()
        """The tables to which this run has written rows with no version."""
        self.written: set[str] = set()

    def begin(self, layout: Layout) -> None:
        self.layout = layout
        if layout.stream is None:
            return
        if layout.stream not in self.streams:
            self.set_table([*self.prefix, layout.stream])
            if self.name in self.streams.values():
                raise DataError(
                    f"two streams would share the table {self.name}"
                    "\nload one of them by itself, with stream= and a table of its own"
                )
            self.streams[layout.stream] = self.name
        self.name = self.streams[layout.stream]
        self.table(evolves=True)
        if layout.json_schema is not None:
            key_of(layout, self.key)  # fails now if it was lost
            self.unwritten[self.name] = layout
        if layout.replaces_older and layout.version is not None:
            self._delete_older(layout.version)
        elif layout.announced is not None and layout.announced != self.active.get(self.name):
            self._mark_older(layout.announced)

    def write(self, items: list[Any]) -> None:
        layout = self.layout
        if layout.stream is None:
            raise DataError(
                'the records belong to no Singer stream\nname a table: write_sql(url, "table")'
            )
        if not all(isinstance(item, Mapping) for item in items):
            self.table().write(items, (), {}, upserts=False)  # it refuses them
        fields = layout.fields or dict.fromkeys(name for item in items for name in item)
        kinds = promised_kinds(layout, fields)
        # In Singer, a field that is left out is null.
        blank: dict[str, Any] = dict.fromkeys(kinds)
        # A row that comes again loses its mark and its old version.
        blank |= {name: None for name in (DELETED, VERSION) if name in self.table().columns}
        version = self.active.get(self.name) if layout.version is None else layout.version
        stamp = {} if version is None else {VERSION: version}
        if items and version is None:
            self.unversioned.add(self.name)
        key = key_of(layout, self.key)
        if items and self.name not in self.written:
            self.written.add(self.name)
            if not key and version is None:
                self.declare_old_rows(self.name)
        if kinds or items:
            records = [{**blank, **item, **stamp} for item in items]
            self._read_decimals(records, kinds)
            self.table().write(records, key, kinds, upserts=bool(key))
        self.unwritten.pop(self.name, None)

    def _read_decimals(self, records: list[dict[str, Any]], kinds: dict[str, Kinds]) -> None:
        """Parse the decimals, which Singer sends as text, unless their column is of text."""
        columns = self.table().columns
        for name in [name for name in kinds if "decimal" in kinds[name]]:
            column = columns.get(key_for(columns, name))
            if "text" in kinds[name] or (column and column.type.lower() == "text"):
                kinds[name] = frozenset({"text"})
                continue
            for record in records:
                record[name] = _decimal(record[name])

    def _add_column(self, name: str, kind: str) -> None:
        table = self.table()
        if name not in table.columns:
            table.write([], (), {name: frozenset({kind})}, upserts=False)
            table.confirm()

    def _older_than(self, version: int) -> str:
        """Give this run's rows the version if they have none, and return a test for older rows."""
        self._add_column(VERSION, "int")
        column = quoted(VERSION)
        if self.name in self.unversioned:
            self.unversioned.remove(self.name)
            self.database.execute(
                f"UPDATE {self.name} SET {column} = {version:d} WHERE {column} IS NULL"
            )
        return f"({column} IS NULL OR {column} < {version:d})"

    def _delete_older(self, version: int) -> None:
        self.active[self.name] = version
        if self.table().columns:
            self.database.execute(f"DELETE FROM {self.name} WHERE {self._older_than(version)}")

    def _mark_older(self, version: int) -> None:
        """Mark the rows that a version replaces. They stay, as it may never be completed."""
        self.active[self.name], database = version, self.database
        if not self.table().columns:
            return
        older = self._older_than(version)
        if database.execute(f"SELECT 1 FROM {self.name} WHERE {older} LIMIT 1"):
            self._add_column(DELETED, "zoned datetime")
            database.execute(
                f"UPDATE {self.name} SET {quoted(DELETED)} = {database.placeholder(1)} "
                f"WHERE {older} AND {quoted(DELETED)} IS NULL",
                [datetime.now(UTC).isoformat()],
            )
            self.context.notice(
                f"{self.name}: the rows of older versions are marked in {DELETED}, as the new "
                "version may be incomplete; to have them deleted, run the tap with singer_tap"
            )

    def finish(self) -> None:
        for self.name, self.layout in list(self.unwritten.items()):  # noqa: B020 - `self` stays
            self.write([])  # a stream with no records gets its table too
            self.confirm()
        super().finish()
