"""`StreamSink`, which loads each Singer stream into a table of its own."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from pipekit import DataError, Layout
from pipekit.io.sql.declared_kinds import declared_kinds
from pipekit.io.sql.table_sink import SinkSettings, TableSink
from pipekit.plugin import Context, Written, as_decimal, key_for, key_of, read_decimal
from pipekit.transport.databases.database import quoted
from pipekit.transport.databases.kinds import ONLY_TEXT, Kinds

VERSION_COLUMN = "_sdc_table_version"
DELETED_COLUMN = "_sdc_deleted_at"


class StreamSink(TableSink):
    """Loads a table for each stream, which follows the stream's schema and is upserted by its key.

    `table` and `layout` are those of the stream whose records come next.
    """

    many_streams = True
    takes_tables = False

    def __init__(self, context: Context, settings: SinkSettings, schema: str | None) -> None:
        super().__init__(context, settings)
        self.schema = schema
        self.table_of_stream: dict[str, str] = {}
        self.unwritten: dict[str, Layout] = {}
        """The tables that have had no write since their SCHEMA, each with its layout."""
        self.active_version: dict[str, int] = {}
        """The version that was last activated for each table."""
        self.tables_with_records: set[str] = set()
        self.tables_with_unversioned_rows: set[str] = set()
        """The tables to which this run has written rows with no version."""

    def begin(self, layout: Layout) -> None:
        self.layout = layout
        if layout.stream is None:
            return
        if layout.stream not in self.table_of_stream:
            self._add_stream(layout.stream)
        self.table = self.table_of_stream[layout.stream]
        self.destination(follows_stream=True)
        if layout.json_schema is not None:
            key_of(layout, self.settings.key)  # it fails now if a stage has dropped the key
            self.unwritten[self.table] = layout

        active = self.active_version.get(self.table)
        if layout.replaces_older and layout.version is not None:
            self._delete_older_rows(layout.version)
        elif layout.announced is not None and layout.announced != active:
            self._mark_older_rows(layout.announced)

    def _add_stream(self, stream: str) -> None:
        self.set_table([self.schema, stream] if self.schema else [stream])
        if self.table in self.table_of_stream.values():
            raise DataError(
                f"two streams would share the table {self.table}\n"
                "load one of them by itself, with stream= and a table of its own"
            )
        self.table_of_stream[stream] = self.table

    def write(self, items: list[Any]) -> None:
        layout = self.layout
        if layout.stream is None:
            raise DataError(
                'the records belong to no Singer stream\nname a table: write_sql(url, "table")'
            )
        destination = self.destination()
        if not all(isinstance(item, Mapping) for item in items):
            destination.write(items, (), {}, upserts=False)  # it refuses them

        fields = layout.fields or dict.fromkeys(chain.from_iterable(items))
        kinds = declared_kinds(layout, fields)
        key = key_of(layout, self.settings.key)
        version = layout.version
        if version is None:
            version = self.active_version.get(self.table)
        if items:
            self._note_records(has_key=bool(key), has_version=version is not None)
        if kinds or items:
            records = self._as_rows(items, kinds, version)
            self._parse_decimals(records, kinds)
            destination.write(records, key, kinds, upserts=bool(key))
        self.unwritten.pop(self.table, None)

    def _note_records(self, *, has_key: bool, has_version: bool) -> None:
        """Note that the table gets records. With no key and no version, its old rows all stay."""
        if not has_version:
            self.tables_with_unversioned_rows.add(self.table)
        if self.table not in self.tables_with_records:
            self.tables_with_records.add(self.table)
            if not has_key and not has_version:
                self.declare_old_rows(self.table)

    def _as_rows(
        self, records: list[Any], declared: Mapping[str, Kinds], version: int | None
    ) -> list[dict[str, Any]]:
        """Return copies of the records, each with all declared fields and its version."""
        # In Singer, a field that is left out is null.
        nulls: dict[str, Any] = dict.fromkeys(declared)
        # A row that comes again loses its mark and its old version.
        for name in (DELETED_COLUMN, VERSION_COLUMN):
            if name in self.destination().columns:
                nulls[name] = None
        stamp = {} if version is None else {VERSION_COLUMN: version}
        return [{**nulls, **record, **stamp} for record in records]

    def _parse_decimals(self, records: list[dict[str, Any]], kinds: dict[str, Kinds]) -> None:
        """Parse the decimals, which Singer sends as text.

        A field whose column is text stays as it is, and its entry in `kinds` becomes text.
        """
        columns = self.destination().columns
        decimal_fields = [field for field in kinds if "decimal" in kinds[field]]
        for field in decimal_fields:
            column = columns.get(key_for(columns, field))
            has_text_column = column is not None and column.type.lower() == "text"
            if has_text_column or "text" in kinds[field]:
                kinds[field] = ONLY_TEXT
                continue
            for record in records:
                record[field] = _to_decimal(record[field])

    def finish(self) -> None:
        # A stream with no records gets its table too.
        for table, layout in list(self.unwritten.items()):
            self.table = table
            self.layout = layout
            self.write([])
            self.confirm()
        super().finish()

    # Versions

    def _delete_older_rows(self, version: int) -> None:
        self.active_version[self.table] = version
        if self.destination().columns:
            self._stamp_own_rows(version)
            self.database.execute(f"DELETE FROM {self.table} WHERE {_is_older_than(version)}")

    def _mark_older_rows(self, version: int) -> None:
        """Mark the rows that a version replaces. They stay, as it may never be completed."""
        self.active_version[self.table] = version
        if not self.destination().columns:
            return
        self._stamp_own_rows(version)
        database = self.database
        is_older = _is_older_than(version)
        if not database.execute(f"SELECT 1 FROM {self.table} WHERE {is_older} LIMIT 1"):
            return
        self._add_column(DELETED_COLUMN, "zoned datetime")
        deleted_at = quoted(DELETED_COLUMN)
        database.execute(
            f"UPDATE {self.table} SET {deleted_at} = {database.placeholder(1)} "
            f"WHERE {is_older} AND {deleted_at} IS NULL",
            [datetime.now(UTC).isoformat()],
        )
        self.context.notice(
            f"{self.table}: the rows of older versions are marked in {DELETED_COLUMN}, as the new "
            "version may be incomplete; to have them deleted, run the tap with singer_tap"
        )

    def _stamp_own_rows(self, version: int) -> None:
        """Make sure of the version's column, and give the version to this run's rows with none."""
        self._add_column(VERSION_COLUMN, "int")
        if self.table in self.tables_with_unversioned_rows:
            self.tables_with_unversioned_rows.remove(self.table)
            column = quoted(VERSION_COLUMN)
            self.database.execute(
                f"UPDATE {self.table} SET {column} = {version:d} WHERE {column} IS NULL"
            )

    def _add_column(self, name: str, kind: str) -> None:
        """Add a column if it is missing, by a write of no records that declares it."""
        destination = self.destination()
        if name not in destination.columns:
            destination.write([], (), {name: frozenset({kind})}, upserts=False)
            destination.confirm()


def _is_older_than(version: int) -> str:
    """Return SQL that holds for the rows that a version replaces."""
    column = quoted(VERSION_COLUMN)
    return f"({column} IS NULL OR {column} < {version:d})"


def _to_decimal(value: Any) -> Any:
    if isinstance(value, str):
        return read_decimal(value)
    if type(value) in (int, float, Written):
        return as_decimal(value)
    return value
