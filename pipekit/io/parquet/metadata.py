"""The metadata of a Parquet file: the index of pandas, and the keys that only folders name."""

import json
from base64 import b64decode, b64encode
from typing import Any

from pipekit.plugin import arrow, arrow_columns

UNNAMED_INDEX = "__index_level_0__"
_KEYS = b"pipekit.keys"
_RESTATING = b"ARROW:", b"_PL", b"pandas", b"org.apache.spark.", b"parquet.avro.", b"avro.", _KEYS


def _range_name(index: dict[str, Any]) -> str:
    return UNNAMED_INDEX if index["name"] is None else str(index["name"])


def index_ranges(schema: Any, rows: int) -> dict[str, range]:
    """Return an index of evenly spaced ints, which pandas stores only as metadata.

    One with no name that only counts the rows is left out.
    """
    ranges = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if not isinstance(index, dict):
            continue
        name = _range_name(index)
        numbers = range(index["start"], index["stop"], index["step"])
        is_stale = len(numbers) != rows  # it is left from another table, and pandas ignores it too
        only_counts = name == UNNAMED_INDEX and numbers == range(rows)
        if not (is_stale or only_counts or name in arrow_columns(schema)):
            ranges[name] = numbers
    return ranges


def _pandas_metadata(schema: Any, old: Any) -> bytes:
    """Restate the metadata of pandas: its index, and the dtypes of unchanged columns."""
    metadata = old.pandas_metadata
    fields = {one.name: name for name, one in arrow_columns(old).items()}
    types = dict(zip(schema.names, schema.types, strict=True))
    entries = {one.get("field_name", one["name"]): one for one in metadata["columns"]}
    columns = {}
    for one in old:
        name = fields.get(one.name, one.name)
        if one.name in entries and types.get(name) == arrow.without_views(one.type):
            columns[name] = entries[one.name] | {"field_name": name}
    levels = []
    for index in metadata["index_columns"]:
        if isinstance(index, dict):
            name = _range_name(index)
            label = index["name"]
        else:
            name = fields.get(index, index)
            label = entries[index]["name"]
        is_column = isinstance(index, dict) and name in old.names
        if name in types and not is_column:
            levels.append(name)
            untyped = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
            columns.setdefault(name, {"name": label, "field_name": name, **untyped})
    restated = metadata | {"index_columns": levels, "columns": list(columns.values())}
    if not set(types) <= {*old.names, *levels}:  # a new name may not be of the old names' type
        restated["column_indexes"] = []
    return json.dumps(restated).encode()


def _kept(metadata: dict[bytes, bytes] | None) -> dict[bytes, bytes]:
    pairs = (metadata or {}).items()
    return {key: value for key, value in pairs if not key.startswith(_RESTATING)}


def with_old_metadata(schema: Any, old: Any) -> Any:
    """Give a schema the metadata of an old one, but for what restates its columns and types."""
    own = {one.name: _kept(one.metadata) for one in old}
    fields = (one.with_metadata(own[one.name]) if own.get(one.name) else one for one in schema)
    metadata = _kept(old.metadata)
    if old.pandas_metadata:
        metadata[b"pandas"] = _pandas_metadata(schema, old)
    return arrow.library().schema(fields, metadata or None)


def keys_metadata(
    keys: Any, order: list[str], folders: dict[str, str | None]
) -> dict[bytes, bytes]:
    """Store a table of one row, with the keys that are left out of a file's columns.

    Each has its place in the `order` of all fields, and the text that its folder spells.
    """
    library = arrow.library()
    about = {name: [order.index(name), folders[name]] for name in keys.schema.names}
    keys = keys.replace_schema_metadata({"keys": json.dumps(about)})
    buffer = library.BufferOutputStream()
    with library.ipc.new_stream(buffer, keys.schema) as writer:
        writer.write_table(keys)
    return {_KEYS: b64encode(buffer.getvalue())}


def stored_keys(schema: Any, folders: dict[str, str | None]) -> dict[str, tuple[int, Any]]:
    """Return the place and the one cell of each stored key, if the file is still in its folder."""
    stored = (schema.metadata or {}).get(_KEYS)
    if not stored:
        return {}
    table = arrow.library().ipc.open_stream(b64decode(stored)).read_all()
    table.validate(full=True)
    keys = {}
    for name, (place, text) in json.loads(table.schema.metadata[b"keys"]).items():
        if name not in schema.names and (name, text) in folders.items():
            keys[name] = place, table[name].combine_chunks()
    return keys
