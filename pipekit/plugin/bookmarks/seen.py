"""Remembering the records at the bookmark, which the next run reads again.

A record is stored as `identity:version`, under its rank (the sort key of its `by` field). The
identity is a hash of its key, or of all its fields if there is no key. The version is a hash of
all its fields, and is left out where it could show no change.
"""

from collections import Counter
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import Any

from pipekit.core.errors import DataError, listing
from pipekit.core.expression import loose
from pipekit.runtime.stored import pack
from pipekit.values.digest import digest
from pipekit.values.fields import get_field

Shape = frozenset[str]
"""The names of a record's fields."""
Versions = Counter[str]
"""How many records of one identity have each version. "" stands for any version."""

_MOST_UNHASHED_TIES = 100
_MOST_SHAPES = 20
_SPARE_RANKS = 64
"""At least so many ranks are added before old ones are looked for again."""


class Seen:
    """The records that earlier runs and this one have passed on, near the bookmark.

    `stages` is a hash of the stages that the records came through, as other stages would make
    other fields. `is_table` says that all records of a run have the same fields.
    """

    def __init__(
        self, by: str, key: list[str], stages: str, stored: Any, *, upserts: bool, is_table: bool
    ) -> None:
        self.by = by
        self.key = key
        self._stages = stages
        self._upserts = upserts
        self._is_table = is_table
        self._has_versions = bool(key) and loose(by) not in map(loose, key)

        self._old_key = stored.get("key", key)
        self._has_same_stages = stored.get("stages", stages) == stages
        self._old_shapes: set[Shape] = set(map(frozenset, stored.get("fields", ())))
        self.expected = _read_hashes(stored.get("seen", ()))
        """What earlier runs stored and this one has not matched yet, by rank and by identity."""
        self._changed: list[Versions] = []
        """The old versions of the records that have changed since."""
        self._ranks_with_lost_fields: set[Any] = set()

        self._unhashed: dict[Any, list[Any]] = {}
        """This run's records by rank. Hashing waits, as the bookmark will pass most of them."""
        self._hashes: dict[Any, Counter[str]] = {}
        self._shapes: set[Shape] = set()
        self._most_ranks = _SPARE_RANKS

    # Matching the records of earlier runs.

    def claim(self, rank: Any, record: Any) -> bool:
        """Tell whether an earlier run has passed this record on as it is now, and tick it off."""
        shape = _shape_of(record)
        forms = self._forms(record, shape)
        has_lost_fields = self._has_lost_fields(shape)
        versions = self._versions_of(rank, forms)
        if versions is None and not (self._old_key or self._upserts):
            versions = self._match_without_key(rank, has_lost_fields)
        if versions is None:
            return False
        is_comparable = self._has_same_stages and (self._upserts or not has_lost_fields)
        if self._has_versions and is_comparable:
            acceptable = [*map(_hash, forms), ""]
        else:
            acceptable = list(versions)
        for version in acceptable:
            if versions[version]:
                versions[version] -= 1
                return True
        if not self._upserts:
            raise DataError(
                f"the record with this {listing(self.key)} has changed, but its {self.by} has not\n"
                'to take the change, write with mode="upsert"; '
                f"to pass over such changes, write key={[*self.key, self.by]}"
            )
        self._changed.append(versions)
        return False

    def _forms(self, record: Any, shape: Shape) -> list[Any]:
        """Return each form in which the record may have been hashed.

        The first has its times in UTC. The second keeps their offsets, as 0.1.0 did. Any others
        leave out the fields that have been added since.
        """
        in_utc = _in_utc(record)
        forms = [in_utc, record]
        if shape in self._old_shapes or (self._upserts and self._old_key):
            return forms
        for old_shape in self._old_shapes:
            if old_shape < shape:
                forms.append({name: in_utc[name] for name in in_utc if str(name) in old_shape})
        return forms

    def _has_lost_fields(self, shape: Shape) -> bool:
        """Tell whether a record lacks some field of each old shape."""
        return bool(self._old_shapes) and not any(old <= shape for old in self._old_shapes)

    def _versions_of(self, rank: Any, forms: list[Any]) -> Versions | None:
        """Return the unmatched versions that were stored for some form of a record."""
        if self._old_key:
            forms = forms[:2]  # added fields do not change a key
        expected = self.expected[rank]
        for form in forms:
            versions = expected.get(_identity(form, self._old_key))
            if versions and versions.total():
                return versions
        return None

    def _match_without_key(self, rank: Any, has_lost_fields: bool) -> Versions | None:
        """Match a record that has no key and an unknown hash, or return None if it is new."""
        if not self._has_same_stages:
            raise _cannot_tell("stages")
        if not has_lost_fields:
            return None
        if not self._is_table:
            self._ranks_with_lost_fields.add(rank)
            return None
        # All rows of a table have lost the field, so only their number can tell that all are old.
        versions = self._any_unmatched(rank)
        if not versions:
            raise _cannot_tell("fields")
        return versions

    def _any_unmatched(self, rank: Any) -> Versions | None:
        for versions in self.expected[rank].values():
            if versions.total():
                return versions
        return None

    # Remembering those of this run.

    def add(self, rank: Any, record: Any, edge: Any) -> None:
        """Remember a record, and now and then forget those that rank below the edge."""
        ties = self._unhashed.setdefault(rank, [])
        ties.append(record)
        if len(ties) > _MOST_UNHASHED_TIES:  # hashing is slow, but takes less room
            self._hash_all(rank)
        if len(self._unhashed) + len(self._hashes) > self._most_ranks:
            self._forget_before(edge)
            self._most_ranks = _SPARE_RANKS + 2 * (len(self._unhashed) + len(self._hashes))

    def _hash_all(self, rank: Any) -> None:
        records = list(map(_in_utc, self._unhashed.pop(rank)))
        if len(self._shapes) < _MOST_SHAPES:
            self._shapes.update(map(_shape_of, records))
        if self._has_versions:
            hashes = [f"{_identity(record, self.key)}:{_hash(record)}" for record in records]
        else:
            hashes = [_identity(record, self.key) for record in records]
        self._hashes.setdefault(rank, Counter()).update(hashes)

    def _forget_before(self, edge: Any) -> None:
        self._hashes = {rank: hashes for rank, hashes in self._hashes.items() if rank >= edge}
        self._unhashed = {rank: ties for rank, ties in self._unhashed.items() if rank >= edge}

    def stored(self, edge: Any) -> dict[str, Any]:
        """Return what the next run needs to know of the records from the edge on."""
        if any(map(self._any_unmatched, self._ranks_with_lost_fields)):
            raise _cannot_tell("fields")
        self._forget_before(edge)
        for rank in list(self._unhashed):
            self._hash_all(rank)
        while self._changed:  # a record may change back to an old version
            self._changed.pop().clear()

        seen = {rank: list(hashes.elements()) for rank, hashes in self._hashes.items()}
        shapes = self._shapes
        for rank in self.expected:
            if rank >= edge:
                unmatched = self._unmatched_hashes(rank)
                seen.setdefault(rank, []).extend(unmatched)
                if unmatched:
                    shapes = self._shapes | self._old_shapes
        return {
            "key": self.key,
            "stages": self._stages,
            "fields": sorted(map(sorted, shapes)),
            "seen": [[rank, hashes] for rank, hashes in seen.items()],
        }

    def _unmatched_hashes(self, rank: Any) -> list[str]:
        """Return the stored hashes of the old records that have not come again."""
        hashes = []
        for identity, versions in self.expected[rank].items():
            for version in versions.elements():
                if version and self._has_same_stages:
                    hashes.append(f"{identity}:{version}")
                else:
                    hashes.append(identity)
        return hashes


def _read_hashes(seen: Any) -> dict[Any, dict[str, Versions]]:
    """Return the versions of the stored records, by rank and then by identity."""
    by_rank: dict[Any, dict[str, Versions]] = {}
    for rank, hashes in seen:
        for text in hashes:
            identity, _, version = text.partition(":")
            by_identity = by_rank.setdefault(rank, {})
            by_identity.setdefault(identity, Counter())[version] += 1
    return by_rank


def _hash(value: Any) -> str:
    if isinstance(value, dict):
        value = dict(sorted(value.items()))
    plain, _ = pack(value)
    return digest(repr(plain))


def _identity(record: Any, key: list[str]) -> str:
    if key:
        return _hash([get_field(record, name) for name in key])
    return _hash(record)


def _in_utc(value: Any) -> Any:
    """Return a value with its times in UTC, except those that could leave the calendar."""
    if isinstance(value, dict):
        return {name: _in_utc(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_in_utc, value))
    if isinstance(value, datetime) and value.utcoffset() and MINYEAR < value.year < MAXYEAR:
        return value.astimezone(UTC)
    return value


def _shape_of(record: Any) -> Shape:
    if isinstance(record, dict):
        return frozenset(map(str, record))
    return frozenset()


def _cannot_tell(what: str) -> DataError:
    return DataError(
        f"the {what} within the source have changed, so the records at the bookmark "
        "cannot be told from new ones\n"
        f"put the old {what} back for one run with key=, and then change them"
    )
