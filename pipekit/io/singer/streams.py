"""What the messages so far have said of one Singer stream."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product, repeat
from typing import Any

from pipekit import DataError, Layout
from pipekit.plugin import Header, JsonCheck, JsonChecker, listing, loose


class Stream:
    """`layout` is that of the next record, unless that brings another version.

    An activation completes a version only if it follows records of that version. Otherwise it
    merely announces the version, and the tap may yet fail before it has sent them all.
    """

    def __init__(self, name: str, *, validate: bool, named: Collection[str]) -> None:
        self.name, self.validate, self.named = name, validate, named
        self.layout = Layout(stream=name)
        self.check: JsonCheck | None = None
        self.nulls: list[str] = []
        """The fields that stages name. A tap may leave a null field out, so these are put back."""
        self.sent_version: int | None = None
        self.is_incomplete = False
        self.activated: int | None = None
        self.has_unversioned_records = False
        """Records with no version have come since the last activation."""

    def declare(
        self, schema: Mapping[str, Any], key: tuple[str, ...], bookmarks: tuple[str, ...]
    ) -> bool:
        """Apply a SCHEMA, and return whether it is a new one."""
        if self.is_incomplete:
            # A child stream of Meltano's SDK repeats SCHEMA and activation for each parent record.
            self.sent_version = None
        old = self.layout
        fields: Header = {field: field for field in schema["properties"]}
        extras = {"bookmark_properties": bookmarks}
        if (old.json_schema, old.key, old.extras) == (schema, key, extras):
            return False
        self.layout = replace(old.with_header(fields), json_schema=schema, key=key, extras=extras)
        self.check = JsonChecker(schema).check_for(schema) if self.validate else None
        self.nulls = [field for field in fields if loose(field) in self.named]
        return True

    def admit(self, record: dict[str, Any], version: int | None) -> DataError | None:
        """Validate a record and fill in its nulls. Return the error, if there is one."""
        if self.layout.json_schema is None:
            raise DataError(
                f"a record of the stream {self.name!r} comes before its SCHEMA"
                "\nthe tap must send that first"
            )
        self.has_unversioned_records |= version is None
        self.sent_version = version = self.layout.announced if version is None else version
        if version != self.layout.version:
            self.layout = replace(self.layout, version=version)
        if None in map(record.get, self.layout.key):
            problem = f" has no value for its key {listing(self.layout.key)}"
            return DataError(f"a record of {self.name!r} breaks its schema: record{problem}")
        try:
            fault = self.check and self.check(record)
        except RecursionError:
            raise DataError(
                f"the schema of the stream {self.name!r} refers to itself without end"
            ) from None
        if fault:
            return DataError(
                f"a record of {self.name!r} breaks its schema: record{fault}\n"
                "to load it as it is, add validate=False to the source"
                ', or "validate": false to the config of target-pipekit'
            )
        for field in self.nulls:
            record.setdefault(field, None)
        return None

    def admits_all(self, records: Sequence[dict[str, Any]]) -> bool:
        """Admit more records of the last one's version, unless any of them is not valid."""
        if any(None in map(dict.get, records, repeat(name)) for name in self.layout.key):
            return False
        try:
            if self.check and any(map(self.check, records)):
                return False
        except RecursionError:
            return False
        for field, record in product(self.nulls, records):
            record.setdefault(field, None)
        return True

    def activate(self, version: int) -> Layout:
        """Apply an ACTIVATE_VERSION, and return the layout that passes it to the sink."""
        if self.has_unversioned_records and self.activated not in (None, version):
            raise DataError(
                f"records of {self.name!r} with no version stand between the activations of "
                f"{self.activated} and {version}, so they may belong to either\n"
                'the tap must give each record its "version"'
            )
        self.activated, self.has_unversioned_records = version, False
        if version == self.sent_version:
            return self.complete(version)
        self.layout, self.is_incomplete = replace(self.layout, announced=version), True
        return self.layout

    def complete(self, version: int | None) -> Layout:
        self.layout, self.is_incomplete = replace(self.layout, announced=None), False
        return replace(self.layout, version=version, replaces_older=True)
