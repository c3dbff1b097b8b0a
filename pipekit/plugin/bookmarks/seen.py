"""Remembering the records at the bookmark, which the next run reads again."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from pipekit.core.errors import DataError, listing
from pipekit.core.expression import loose
from pipekit.runtime.stored import pack
from pipekit.values.digest import digest
from pipekit.values.fields import get_field


def _hash(value: Any) -> str:
    return digest(repr(pack(dict(sorted(value.items())) if isinstance(value, dict) else value)[0]))


def _in_utc(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _in_utc(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_in_utc, value))
    is_moved = isinstance(value, datetime) and value.utcoffset() and 1 < value.year < 9999
    return value.astimezone(UTC) if is_moved else value


def _identity(record: Any, key: list[str]) -> str:
    return _hash([get_field(record, name) for name in key] or record)


def _names(record: Any) -> frozenset[str]:
    return frozenset(map(str, record) if isinstance(record, dict) else ())


def _cannot_tell(what: str) -> DataError:
    return DataError(
        f"the {what} within the source have changed, so the records at the bookmark "
        "cannot be told from new ones\n"
        f"put the old {what} back for one run with key=, and then change them"
    )


class Seen:
    """Short hashes of records, by their rank.

    A hash is of the record's key, and after a colon of all its fields, which shows a change.
    `stages` names the stages that the records came through: others make other fields.
    `is_table` says that all records of a run have the same fields.
    """

    def __init__(
        self, by: str, key: list[str], stages: str, stored: Any, *, upserts: bool, is_table: bool
    ) -> None:
        self.by, self.key, self.stages, self.upserts = by, key, stages, upserts
        self.shows_changes = bool(key) and loose(by) not in map(loose, key)
        self.old_key = stored.get("key", key)
        self.has_same_stages = stored.get("stages", stages) == stages
        self.hashes: dict[Any, Counter[str]] = {}
        self.records: dict[Any, list[Any]] = {}
        """Records that are not hashed yet, as the bookmark will pass most of them."""
        self.expected: dict[Any, dict[str, Counter[str]]] = {}
        """The hashes that earlier runs stored, and that this one has not matched yet."""
        for rank, hashes in stored.get("seen", ()):
            for identity, _, fields in (one.partition(":") for one in hashes):
                self.expected.setdefault(rank, {}).setdefault(identity, Counter())[fields] += 1
        self.changed: list[Counter[str]] = []
        self.limit, self.is_table = 64, is_table
        self.old_shapes = set(map(frozenset, stored.get("fields", ())))
        self.shapes: set[frozenset[str]] = set()
        self.reshaped: set[Any] = set()
        """The ranks at which a record lacks fields that the old ones had."""

    def _forms(self, record: Any) -> list[Any]:
        """Return each form that may have been hashed: 0.1.0 kept offsets, and fields get added."""
        forms = [_in_utc(record), record]
        names = _names(record)
        if names not in self.old_shapes and not (self.upserts and self.old_key):
            shapes = (shape for shape in self.old_shapes if shape < names)
            forms += [{k: v for k, v in forms[0].items() if str(k) in shape} for shape in shapes]
        return forms

    def _still_expected(self, rank: Any) -> Counter[str] | None:
        return next(filter(Counter.total, self.expected[rank].values()), None)

    def claim(self, rank: Any, record: Any) -> bool:
        """Return whether an earlier run has passed this record on, as it is now."""
        forms, expected = self._forms(record), self.expected[rank]
        identities = (
            _identity(form, self.old_key) for form in forms[: 2 if self.old_key else None]
        )
        versions = next((one for one in map(expected.get, identities) if one and one.total()), None)
        names, shapes = _names(record), self.old_shapes
        has_lost_fields = bool(shapes) and not any(shape <= names for shape in shapes)
        if versions is None and not (self.old_key or self.upserts):
            if not self.has_same_stages:
                raise _cannot_tell("stages")
            if has_lost_fields and not self.is_table:
                self.reshaped.add(rank)
            elif has_lost_fields and not (versions := self._still_expected(rank)):
                raise _cannot_tell("fields")  # only their number could tell that all are old
        if versions is None:
            return False
        is_comparable = self.has_same_stages and (self.upserts or not has_lost_fields)
        may_match = (
            [*map(_hash, forms), ""] if self.shows_changes and is_comparable else [*versions]
        )
        version = next((fields for fields in may_match if versions[fields]), None)
        if version is not None:
            versions[version] -= 1
        elif self.upserts:
            self.changed.append(versions)
        else:
            raise DataError(
                f"the record with this {listing(self.key)} has changed, but its {self.by} has not\n"
                'to take the change, write with mode="upsert"; '
                f"to pass over such changes, write key={[*self.key, self.by]}"
            )
        return version is not None

    def add(self, rank: Any, record: Any, edge: Any) -> None:
        """Remember a record, and now and then forget those that rank below the edge."""
        ties = self.records.setdefault(rank, [])
        ties.append(record)
        if len(ties) > 100:  # hashing is slow, but takes less room
            self._hash_all(rank)
        if len(self.records) + len(self.hashes) > self.limit:
            self._forget_before(edge)
            self.limit = 64 + 2 * (len(self.records) + len(self.hashes))

    def _hash_all(self, rank: Any) -> None:
        records = list(map(_in_utc, self.records.pop(rank)))
        if len(self.shapes) < 20:
            self.shapes.update(map(_names, records))
        self.hashes.setdefault(rank, Counter()).update(
            _identity(record, self.key) + (f":{_hash(record)}" if self.shows_changes else "")
            for record in records
        )

    def _forget_before(self, edge: Any) -> None:
        self.hashes = {rank: hashes for rank, hashes in self.hashes.items() if rank >= edge}
        self.records = {rank: records for rank, records in self.records.items() if rank >= edge}

    def stored(self, edge: Any) -> dict[str, Any]:
        if any(map(self._still_expected, self.reshaped)):
            raise _cannot_tell("fields")
        self._forget_before(edge)
        for rank in list(self.records):
            self._hash_all(rank)
        while self.changed:  # a record may change back to an old version
            self.changed.pop().clear()
        seen = {rank: list(hashes.elements()) for rank, hashes in self.hashes.items()}
        for rank in (rank for rank in self.expected if rank >= edge):
            seen.setdefault(rank, []).extend(
                f"{identity}:{fields}" if fields and self.has_same_stages else identity
                for identity, versions in self.expected[rank].items()
                for fields in versions.elements()
            )
        expects_more = any(self._still_expected(rank) for rank in self.expected if rank >= edge)
        shapes = self.shapes | self.old_shapes if expects_more else self.shapes
        return {
            "key": self.key,
            "stages": self.stages,
            "fields": sorted(map(sorted, shapes)),
            "seen": list(map(list, seen.items())),
        }
