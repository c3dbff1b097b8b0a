"""The metadata of a Parquet file: the index of pandas, and the keys that only folders name."""

import json
from base64 import b64decode, b64encode
from typing import Any, NamedTuple

from pipekit.plugin import arrow, arrow_columns

UNNAMED_INDEX = "__index_level_0__"
_KEYS = b"pipekit.keys"
_SCHEMA_COPIES = (
    b"ARROW:",
    b"_PL",
    b"pandas",
    b"org.apache.spark.",
    b"parquet.avro.",
    b"avro.",
    _KEYS,
)
"""Metadata whose key starts so describes the columns, and is stale once a file is written again."""


class StoredKey(NamedTuple):
    """A field that is no column of a file, as the name of the file's folder holds it."""

    place: int
    """Where the field stood among all fields."""
    cell: Any
    """Its value, as an Arrow array of one cell."""


def index_levels(schema: Any) -> list[Any]:
    """Return the levels of a pandas index. Each is a column's name, or a dict for a range."""
    return list((schema.pandas_metadata or {}).get("index_columns", ()))


def _range_name(index: dict[str, Any]) -> str:
    return UNNAMED_INDEX if index["name"] is None else str(index["name"])


def index_ranges(schema: Any, rows: int) -> dict[str, range]:
    """Return by name each index of evenly spaced ints, which pandas stores only as metadata.

    An unnamed one that only counts the rows is left out.
    """
    ranges = {}
    for index in index_levels(schema):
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
    """Return the metadata of pandas for a new schema: the old index, and the unchanged dtypes."""
    metadata = old.pandas_metadata
    new_names = {field.name: name for name, field in arrow_columns(old).items()}
    new_types = dict(zip(schema.names, schema.types, strict=True))
    old_entries = {entry.get("field_name", entry["name"]): entry for entry in metadata["columns"]}

    entries = {}
    for field in old:
        name = new_names.get(field.name, field.name)
        is_unchanged = new_types.get(name) == arrow.without_views(field.type)
        if is_unchanged and field.name in old_entries:
            entries[name] = old_entries[field.name] | {"field_name": name}

    levels = []
    for index in metadata["index_columns"]:
        if isinstance(index, dict):
            name = _range_name(index)
            label = index["name"]
            if name in old.names:  # an ordinary column has the range's name
                continue
        else:
            name = new_names.get(index, index)
            label = old_entries[index]["name"]
        if name in new_types:
            levels.append(name)
            entries.setdefault(name, _untyped_entry(name, label))

    updated = metadata | {"index_columns": levels, "columns": list(entries.values())}
    if not set(new_types) <= {*old.names, *levels}:  # a new name may not be of the old names' type
        updated["column_indexes"] = []
    return json.dumps(updated).encode()


def _untyped_entry(name: str, label: Any) -> dict[str, Any]:
    """Describe a column to pandas, and leave its dtype to the column's own type."""
    return {
        "name": label,
        "field_name": name,
        "pandas_type": "object",
        "numpy_type": "object",
        "metadata": None,
    }


def _without_schema_copies(metadata: dict[bytes, bytes] | None) -> dict[bytes, bytes]:
    pairs = (metadata or {}).items()
    return {key: value for key, value in pairs if not key.startswith(_SCHEMA_COPIES)}


def with_old_metadata(schema: Any, old: Any) -> Any:
    """Give a schema the metadata of an old one, except what describes the old columns and types."""
    field_metadata = {field.name: _without_schema_copies(field.metadata) for field in old}
    fields = []
    for field in schema:
        if field_metadata.get(field.name):
            field = field.with_metadata(field_metadata[field.name])
        fields.append(field)
    metadata = _without_schema_copies(old.metadata)
    if old.pandas_metadata:
        metadata[b"pandas"] = _pandas_metadata(schema, old)
    return arrow.library().schema(fields, metadata or None)


def keys_metadata(
    keys: Any, order: list[str], folders: dict[str, str | None]
) -> dict[bytes, bytes]:
    """Return the metadata that keeps the keys which are left out of a file's columns.

    `keys` is an Arrow table of one row. With each key go its place in the `order` of all fields,
    and the text that its folder has for it.
    """
    library = arrow.library()
    about = {name: [order.index(name), folders[name]] for name in keys.schema.names}
    keys = keys.replace_schema_metadata({"keys": json.dumps(about)})
    buffer = library.BufferOutputStream()
    with library.ipc.new_stream(buffer, keys.schema) as writer:
        writer.write_table(keys)
    return {_KEYS: b64encode(buffer.getvalue())}


def stored_keys(schema: Any, folders: dict[str, str | None]) -> dict[str, StoredKey]:
    """Return the keys that `keys_metadata` has stored, unless their folders have been renamed."""
    stored = (schema.metadata or {}).get(_KEYS)
    if not stored:
        return {}
    table = arrow.library().ipc.open_stream(b64decode(stored)).read_all()
    table.validate(full=True)
    keys = {}
    for name, (place, text) in json.loads(table.schema.metadata[b"keys"]).items():
        if name not in schema.names and (name, text) in folders.items():
            keys[name] = StoredKey(place, table[name].combine_chunks())
    return keys
