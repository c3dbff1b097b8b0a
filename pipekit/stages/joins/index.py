"""The source of a `lookup` or a `join`, held in memory and indexed by its keys.

The index also explains a key that has no match, where the cause is its type or its spelling.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from datetime import date
from functools import cached_property
from itertools import chain
from numbers import Number
from types import NoneType
from typing import Any

from pipekit.core.binder import Nested
from pipekit.core.copies import IMMUTABLE
from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import Node, field_node
from pipekit.core.waiting import WAITER
from pipekit.expressions.comparisons import compare
from pipekit.runtime.execute import batches_of
from pipekit.tables.columns import Column
from pipekit.tables.keys import KeyChecker, key_of, loose_key, matches_nothing
from pipekit.tables.table import Table
from pipekit.values.fields import FieldError, Record, find_key, keyword, need_record

_MOST_CELLS_FOR_EACH_VALUE = 4
"""A source that is sparser than this would waste memory as a table."""


class _OnlyFields(dict[str, Any]):
    """Stands in for the records of a source that has none, to give the names of its fields."""


def _records_of(source: Nested) -> Iterator[Mapping[str, Any]]:
    """Yield a source's records, or one of all None if it has fields but no records."""
    fields = None
    is_empty = True
    for batch in batches_of(source.stages, source.binder):
        WAITER.get().sleep(0)  # so that cancelling ends it
        if batch.layout.fields:
            fields = batch.layout.fields
        if batch.items:
            is_empty = False
        yield from map(need_record, batch.items)
    if fields and is_empty:
        yield _OnlyFields.fromkeys(fields)


class Index:
    """A source's records without their keys, and the places of each key among them.

    `on` maps our name for each part of the key to the source's name for it.
    """

    def __init__(
        self, source: Nested, on: dict[str, str], *, is_one_to_one: bool, keeps_keys: bool = False
    ) -> None:
        self.on = on
        self.is_one_to_one = is_one_to_one
        self.records: list[Record] = []
        """The fields that each record of the source adds. The last is `blank`."""
        self.keys: list[list[Any]] = []
        """With `keeps_keys`, the values of each record's key."""
        self.first_place: dict[Hashable, int] = {}
        """For each key, the place of its first record."""
        self.all_places: dict[int, list[int]] = {}
        """For each key that repeats, all its places, by the first of them."""
        self.types = KeyChecker(list(map(field_node, on.values())), self.first_place)
        self._read(source, keeps_keys=keeps_keys)

        self.blank: Record = dict.fromkeys(chain.from_iterable(self.records))
        """What a record with no match gets: None in every field that the source adds."""
        self.no_match = len(self.records)
        """The place of `blank`."""
        self.records.append(self.blank)
        self.samples = [dict(samples) for samples in self.types.samples]
        """For each part of the key, one value of each type that the source has there."""
        self.safe_types: set[tuple[type, ...]] = set()
        """The types of a key, if they are the only ones in the source, and so need no check."""

    def _read(self, source: Nested, *, keeps_keys: bool) -> None:
        for given in _records_of(source):
            record = dict(given)
            try:
                names = [find_key(record, name) for name in self.on.values()]
            except FieldError as error:
                raise _lacking_in_source(error) from None
            values = [record[name] for name in names]
            for name in names:
                record.pop(name, None)
            self.records.append(record)
            if keeps_keys and type(given) is not _OnlyFields:
                self.keys.append(values)
            if not any(map(matches_nothing, values)):
                self._add_key(names, values)

    def _add_key(self, names: list[Any], values: list[Any]) -> None:
        """Index the latest record, whose key has these values in the fields of these names."""
        try:
            self.types.admit(values)
        except DataError as error:
            in_source = DataError(f"the source's {error}, in the source")
            raise in_source.showing(*error.shown_records, *self._as_records(values)) from None
        place = len(self.records) - 1
        first = self.first_place.setdefault(key_of(values), place)
        if first == place:
            return
        if not self.is_one_to_one:
            self.all_places.setdefault(first, [first]).append(place)
        elif self.records[first] != self.records[place]:
            raise DataError(
                f"the source has different records with the key {listing(values)}\n"
                f"to use the first, add unique({', '.join(map(show, names))}) to the source; "
                "for a record for each, use join"
            ).showing(*self._as_records(values))

    def _as_records(self, values: list[Any]) -> list[Record]:
        """Give a key under the names of both sides, as it is secret if either name says so."""
        ours = dict(zip(self.on.keys(), values, strict=True))
        theirs = dict(zip(self.on.values(), values, strict=True))
        return [ours, theirs]

    @cached_property
    def table(self) -> Table | None:
        """The `records` as a table, unless they are sparse or have values that must be copied."""
        cells = len(self.records) * len(self.blank)
        values = sum(map(len, self.records))
        if cells > _MOST_CELLS_FOR_EACH_VALUE * values:
            return None
        columns = {}
        for name in self.blank:
            columns[name] = Column.shared([record.get(name) for record in self.records])
        if all(column.types <= IMMUTABLE for column in columns.values()):
            return Table(columns, len(self.records))
        return None

    # Keys that miss only by their spelling

    @cached_property
    def _by_loose_key(self) -> dict[Any, Any]:
        return dict(zip(map(loose_key, self.first_place), self.first_place, strict=True))

    def has_near_match(self, columns: list[Column], unmatched: Iterable[Hashable]) -> bool:
        """Tell whether `check_no_near_match` would fail for an unmatched key of some columns."""
        if not any(str in column.types for column in columns):
            return False
        return not self._by_loose_key.keys().isdisjoint(map(loose_key, set(unmatched)))

    def check_no_near_match(self, key: Any) -> None:
        """Fail if a key that has no match would have one, but for its spelling."""
        near = self._by_loose_key.get(loose_key(key))
        if near is None:
            return
        if len(self.on) == 1:
            raise self._near_match_error([key], [near])
        raise self._near_match_error(list(key), list(near))

    def _near_match_error(self, ours: list[Any], theirs: list[Any]) -> DataError:
        """Make the error about the first part in which two keys differ."""
        part = next(part for part in range(len(ours)) if ours[part] != theirs[part])
        our_name, their_name = list(self.on.items())[part]
        fix = "spell them alike first"
        conversion = self._conversion(part, str(ours[part]), str(theirs[part]))
        if conversion:
            fix = (
                f"put convert({keyword(our_name, conversion)}) before this stage, "
                f"and add convert({keyword(their_name, conversion)}) to the source"
            )
        return DataError(
            f"{our_name} is {show(ours[part])}, which matches nothing, "
            f"but the source has {show(theirs[part])}\n"
            f"if they are the same, {fix}\nif they differ, add exact=True"
        ).showing(*self._as_records(ours), *self._as_records(theirs))

    def _conversion(self, part: int, ours: str, theirs: str) -> str | None:
        """Return what would make two texts equal, if it keeps the source's keys apart."""
        if len(self._by_loose_key) < len(self.first_place):
            return None
        if ours.strip() == theirs.strip():
            return "strip"
        if ours.lower() == theirs.lower():
            return "lowercase"
        if ours.strip().lower() == theirs.strip().lower():
            return "strip | lowercase"
        values: Iterable[Any] = self._by_loose_key
        if len(self.on) > 1:
            values = (key[part] for key in self._by_loose_key)
        if all(str(value).removeprefix("-").isdigit() for value in values):
            return "int"
        return None

    # Keys that miss by their type

    def check_could_match(self, values: list[Any]) -> None:
        """Fail if a key that has no match could never have one, as with text against a number."""
        for our_name, samples, value in zip(self.on, self.samples, values, strict=True):
            if type(value) in samples or matches_nothing(value):
                continue
            for sample in samples.values():
                _check_comparable(our_name, value, self.on[our_name], sample)
        is_mixed = any(len(samples) > 1 for samples in self.samples)
        if is_mixed and not any(map(matches_nothing, values)):
            self.types.admit(values)

    def note_if_safe(self, types: tuple[type, ...]) -> None:
        """Add the types of a key to `safe_types`, if the source has no others."""
        if all(list(samples) == [kind] for kind, samples in zip(types, self.samples, strict=True)):
            self.safe_types.add(types)

    def has_safe_types(self, columns: list[Column]) -> bool:
        """Tell whether `check_could_match` is sure to pass every key in some columns."""
        if not self.first_place:
            return True
        for column, samples in zip(columns, self.samples, strict=True):
            has_other_types = not column.types - {NoneType} <= samples.keys()
            is_text_among_others = str in samples and len(samples) > 1
            if has_other_types or is_text_among_others:
                return False
        return True


def _lacking_in_source(error: FieldError) -> FieldError:
    """Reword the error for a field of the key that a record of the source lacks."""
    cause = str(error).partition("\n")[0]
    hint = 'on={"ours": "theirs"} has the source\'s name second; or fill it in the source'
    return FieldError(f"in the source, {cause}\n{hint}")


def _check_comparable(our_name: str, ours: Any, their_name: str, theirs: Any) -> None:
    """Fail if a value of ours could never equal any value of the type that the source has."""
    if isinstance(ours, str) and isinstance(theirs, Number | date):
        hint = f"put convert({keyword(our_name, _type_name(theirs))}) before this stage"
    elif isinstance(theirs, str) and isinstance(ours, Number | date):
        hint = f"add convert({keyword(their_name, _type_name(ours))}) to the source"
    else:
        their_node = Node("field", their_name, (), f"the source's {their_name}")
        compare("==", field_node(our_name), their_node, ours, theirs)
        return
    raise DataError(
        f"{our_name} is {show(ours)}, and the source's {their_name} is {show(theirs)}, "
        f"so they can never match\n{hint}"
    ).showing({our_name: theirs}, {their_name: theirs}, {their_name: ours})


def _type_name(value: Any) -> str:
    return "float" if isinstance(value, float) else type(value).__name__
