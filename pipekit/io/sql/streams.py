"""Loading each Singer stream into a table of its own."""

from collections.abc import Mapping
from typing import Any

from pipekit.io.layouts import declared, key_of
from pipekit.io.singer.checking import Schema, resolved, type_names
from pipekit.io.sql.database import Kinds, quoted
from pipekit.io.sql.loading import TableSink
from pipekit.model.errors import DataError
from pipekit.model.parts import Layout

VERSION = "_sdc_table_version"
_KINDS = {
    "boolean": {"bool"}, "integer": {"int"}, "number": {"int", "float"}, "string": {"text"},
    "object": {"json"}, "array": {"json"}, "null": set(),
    "date-time": {"zoned datetime"}, "date": {"date"},
}  # fmt: skip


def _kinds(schema: Any, root: Schema, depth: int = 0) -> Kinds:
    schema = resolved(schema, root)
    text = schema["format"] if schema.get("format") in ("date", "date-time") else "string"
    names = [text if name == "string" else name for name in type_names(schema)]
    options = (schema.get("anyOf") or schema.get("oneOf") or ()) if depth < 10 else ()
    return frozenset().union(
        *(_KINDS[name] for name in names), *(_kinds(o, root, depth + 1) for o in options)
    )


class StreamSink(TableSink):
    """A table follows its stream's schema. It is upserted if the stream has a key."""

    many_streams = True

    def __init__(self, *settings: Any, schema: str | None) -> None:
        super().__init__(*settings)
        self.prefix = [schema] if schema else []
        self.layout = Layout()
        self.streams: dict[str, str] = {}
        self.unmade: dict[str, Layout] = {}
        self.active: dict[str, int] = {}
        if self.mode == "replace":
            self.run.outputs.check_replacing(self.step.label, exists=True)

    def begin(self, layout: Layout) -> None:
        self.layout = layout
        if layout.stream is None:
            return
        if layout.stream not in self.streams:
            self.aim_at([*self.prefix, layout.stream])
            if self.name in self.streams.values():
                raise DataError(
                    f"two streams would share the table {self.name}"
                    "\nload one of them by itself, with stream= and a table of its own"
                )
            self.streams[layout.stream] = self.name
        self.name = self.streams[layout.stream]
        self.table(evolves=True)
        if layout.schema is not None:
            key_of(layout, self.key)  # fails now if it was lost
            self.unmade[self.name] = layout
        if layout.replaces_older and layout.version is not None:
            self._activate(layout.version)

    def write(self, items: list[Any]) -> None:
        layout = self.layout
        if layout.stream is None:
            raise DataError(
                'the records belong to no Singer stream\nname a table: write_sql(url, "table")'
            )
        if not all(isinstance(item, Mapping) for item in items):
            self.table().write(items, (), {}, upserts=False)  # it refuses them
        fields = layout.fields or dict.fromkeys(name for item in items for name in item)
        promises = {name: declared(layout, name) for name in fields}
        kinds = {
            name: _kinds(promise, layout.schema or {})
            for name, promise in promises.items()
            if promise is not None
        }
        # In Singer, a field that is left out is null.
        blank: dict[str, Any] = dict.fromkeys(kinds)
        version = self.active.get(self.name) if layout.version is None else layout.version
        stamp = {} if version is None else {VERSION: version}
        key = key_of(layout, self.key)
        if kinds or items:
            records = [{**blank, **item, **stamp} for item in items]
            self.table().write(records, key, kinds, upserts=bool(key))
        self.unmade.pop(self.name, None)

    def _activate(self, version: int) -> None:
        table, self.active[self.name] = self.table(), version
        if table.columns:
            table.write([], (), {VERSION: frozenset({"int"})}, upserts=False)
            table.confirm()
            older = (
                f"{quoted(VERSION)} IS NULL OR {quoted(VERSION)} < {self.database.placeholder(1)}"
            )
            self.database.execute(f"DELETE FROM {self.name} WHERE {older}", [version])

    def finish(self) -> None:
        for self.name, self.layout in list(self.unmade.items()):  # noqa: B020 - `self` stays
            self.write([])  # a stream with no records gets its table too
            self.confirm()
        super().finish()
