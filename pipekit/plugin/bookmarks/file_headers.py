"""Telling a corrected file from junk under its name, by the fields that it had before."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, listing
from pipekit.core.expression import loose
from pipekit.runtime.protocols import Part
from pipekit.tables.table import Table

Fields = dict[str, list[str]]
"""The fields of some files or members of archives, by the names that `file_field` gives them."""


class Contents:
    """What one reading of a file shows of its fields, or of those of its members.

    `field` is the reader's `file_field`. `has_header` says that the fields of a part's layout are
    in the file, and do not come from the reader's settings.
    """

    def __init__(self, path: str, field: str | None, *, has_header: bool) -> None:
        self._path = path
        self._field = field
        self._has_header = has_header
        self.names: set[Any] = set()
        """The names that the records go by."""
        self.of_records: Fields = {}
        """The fields of the first record under each name."""
        self._headers: Fields = {}
        self._unreadable: set[str] = set()

    def noting_parts(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Yield the parts of a reader that `takes_run`."""
        for part in parts:
            name = part.origin or self._path
            self.names.add(name)
            if part.error:
                self._unreadable.add(name)
            elif name not in self.of_records:
                part = self._noting_fields(name, part)
            yield part

    def _noting_fields(self, name: str, part: Part) -> Part:
        if self._has_header and part.layout.fields:
            self._headers[name] = self._own(part.layout.fields)
        items = part.items
        if not isinstance(items, Table | Sequence):
            return part._replace(items=self.noting_items(items))
        if len(items) == 0:
            return part
        first = items.columns if isinstance(items, Table) else items[0]
        if isinstance(first, Mapping):
            self.of_records[name] = self._own(first)
        return part

    def noting_items(self, items: Iterable[Any]) -> Iterator[Any]:
        """Yield items that come one by one."""
        field = self._field
        for item in items:
            if isinstance(item, dict) and isinstance(item.get(field), str):
                name = item[field]
                if name not in self.of_records:
                    self.names.add(name)
                    self.of_records[name] = self._own(item)
            yield item

    def _own(self, fields: Iterable[Any]) -> list[str]:
        return [str(field) for field in fields if field != self._field]

    def fields_of(self, name: str) -> list[str]:
        """Return the fields under a name. A header above only unreadable rows shows nothing."""
        if name in self.of_records:
            return self.of_records[name]
        if name in self._unreadable:
            return []
        return self._headers.get(name, [])


class Renewal(NamedTuple):
    """A name that had records in an earlier run, and what its file holds now."""

    name: str
    path: str
    contents: Contents


class Corrections:
    """The check that a changed file is the same table. `earlier` is what the state holds."""

    def __init__(self, earlier: Fields) -> None:
        self._earlier = earlier
        self._known = {loose(field) for fields in earlier.values() for field in fields}

    def check_has_old_fields(self, renewal: Renewal) -> None:
        """Refuse to remove old rows and add none, unless the file has all of its old fields."""
        name, _, contents = renewal
        if name in contents.names:
            is_same = self._has_all(name, contents.fields_of(name))
        else:
            is_same = any(self._stands_for(name, other, contents) for other in contents.names)
        if not is_same:
            raise self._error(renewal, "if it is meant to be empty, delete those rows yourself")

    def check_has_known_field(self, renewal: Renewal, reload: int) -> None:
        """Refuse to replace old rows by records that have no field of any earlier file."""
        fields = renewal.contents.fields_of(renewal.name)
        if self._known.isdisjoint(map(loose, fields)):
            raise self._error(renewal, f"if it is right, give the source reload={reload}")

    def _stands_for(self, lacking: str, member: str, contents: Contents) -> bool:
        """Tell whether a member shows that an archive which lacks another is no junk."""
        if member in self._earlier:  # it has a check of its own
            return True
        return self._has_all(lacking, contents.fields_of(member))

    def _has_all(self, name: str, fields: list[str]) -> bool:
        return set(map(loose, fields)).issuperset(map(loose, self._earlier[name]))

    def _error(self, renewal: Renewal, otherwise: str) -> DataError:
        fields = renewal.contents.fields_of(renewal.name)
        return DataError(
            f"{renewal.name} had the fields {listing(self._earlier[renewal.name])}, "
            f"and now has {listing(fields)}, so it may not replace its old rows\n"
            f"put the right file in its place, or take {renewal.path} out of the inbox; {otherwise}"
        )
