"""Singer streams: choosing them by name, and what the messages so far have said of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product, repeat
from typing import Any

from pipekit import DataError, Layout
from pipekit.plugin import Header, JsonCheck, JsonChecker, listing, loose


def is_among(wanted: Collection[str], stream: str) -> bool:
    """Tell whether a stream is wanted. If none is named, all are."""
    return not wanted or loose(stream) in map(loose, wanted)


def check_streams_seen(wanted: list[str], seen: Collection[str]) -> None:
    """Fail if some streams have come, but not all that are wanted."""
    if not seen:
        return
    missing = [name for name in wanted if not is_among(seen, name)]
    if missing:
        raise DataError(
            f"there was no stream {listing(missing)}; the streams are {listing(sorted(seen))}"
        )


class Stream:
    """The schema and the version of one stream, as its messages have set them.

    An activation completes a version only if it follows records of that version. Otherwise it
    merely announces the version, and the tap may yet fail before it has sent them all.
    """

    def __init__(self, name: str, *, validate: bool, named_fields: Collection[str]) -> None:
        self.name = name
        self.validate = validate
        self.named_fields = named_fields
        """The names that the pipeline's stages mention, in their `loose` form."""
        self.layout = Layout(stream=name)
        """The layout of the next record, unless that brings another version."""
        self.check: JsonCheck | None = None
        self.fields_to_fill: list[str] = []
        """The fields that stages name. A tap may leave a null field out, so these are put back."""
        self.last_record_version: int | None = None
        self.last_activated: int | None = None
        self.is_incomplete = False
        """A version has been announced, and not yet completed."""
        self.has_unversioned_records = False
        """Records with no version have come since the last activation."""

    def declare(
        self, schema: Mapping[str, Any], key: tuple[str, ...], bookmarks: tuple[str, ...]
    ) -> bool:
        """Apply a SCHEMA, and tell whether it differs from the last."""
        if self.is_incomplete:
            # A child stream of Meltano's SDK repeats SCHEMA and activation for each parent record.
            self.last_record_version = None
        old = self.layout
        extras = {"bookmark_properties": bookmarks}
        if old.json_schema == schema and old.key == key and old.extras == extras:
            return False
        fields: Header = {field: field for field in schema["properties"]}
        self.layout = replace(old.with_header(fields), json_schema=schema, key=key, extras=extras)
        if self.validate:
            self.check = JsonChecker(schema).check_for(schema)
        self.fields_to_fill = [field for field in fields if loose(field) in self.named_fields]
        return True

    def admit(self, record: dict[str, Any], version: int | None) -> DataError | None:
        """Validate a record and fill in its nulls. Return the error, if there is one."""
        if self.layout.json_schema is None:
            raise DataError(
                f"a record of the stream {self.name!r} comes before its SCHEMA\n"
                "the tap must send that first"
            )
        if version is None:
            self.has_unversioned_records = True
            version = self.layout.announced
        self.last_record_version = version
        if version != self.layout.version:
            self.layout = replace(self.layout, version=version)

        if None in map(record.get, self.layout.key):
            return DataError(
                f"a record of {self.name!r} breaks its schema: "
                f"record has no value for its key {listing(self.layout.key)}"
            )
        try:
            fault = self.check(record) if self.check else None
        except RecursionError:
            raise DataError(
                f"the schema of the stream {self.name!r} refers to itself without end"
            ) from None
        if fault:
            return DataError(
                f"a record of {self.name!r} breaks its schema: record{fault}\n"
                "to load it as it is, add validate=False to the source, "
                'or "validate": false to the config of target-pipekit'
            )
        for field in self.fields_to_fill:
            record.setdefault(field, None)
        return None

    def admit_all(self, records: Sequence[dict[str, Any]]) -> bool:
        """Admit more records of the last one's version if all are valid, and tell whether so."""
        for field in self.layout.key:
            if None in map(dict.get, records, repeat(field)):
                return False
        try:
            if self.check and any(map(self.check, records)):
                return False
        except RecursionError:
            return False
        for field, record in product(self.fields_to_fill, records):
            record.setdefault(field, None)
        return True

    def activate(self, version: int) -> Layout:
        """Apply an ACTIVATE_VERSION, and return the layout that passes it to the sink."""
        if self.has_unversioned_records and self.last_activated not in (None, version):
            raise DataError(
                f"records of {self.name!r} with no version stand between the activations of "
                f"{self.last_activated} and {version}, so they may belong to either\n"
                'the tap must give each record its "version"'
            )
        self.last_activated = version
        self.has_unversioned_records = False
        if version == self.last_record_version:
            return self.complete(version)
        self.is_incomplete = True
        self.layout = replace(self.layout, announced=version)
        return self.layout

    def complete(self, version: int | None) -> Layout:
        """Return the layout that tells the sink that a version replaces all older rows."""
        self.is_incomplete = False
        self.layout = replace(self.layout, announced=None)
        return replace(self.layout, version=version, replaces_older=True)
