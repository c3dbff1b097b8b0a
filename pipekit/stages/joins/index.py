"""The source of a `lookup` or a `join`, by its keys."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from datetime import date
from functools import cached_property
from itertools import chain
from numbers import Number
from types import NoneType
from typing import Any

from pipekit.core.copies import IMMUTABLE
from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import Node, field_node
from pipekit.core.waiting import WAITER
from pipekit.expressions.comparisons import compare
from pipekit.runtime.execute import batches_of
from pipekit.tables.columns import Column
from pipekit.tables.keys import KeyTypes, key_of, loose_key, matches_nothing
from pipekit.tables.table import Table
from pipekit.values.fields import (
    FieldError,
    Record,
    find_key,
    keyword,
    need_record,
)


class _OnlyFields(dict[str, Any]):
    """Stands in for the records of a source that has none, to give the names of its fields."""


def _records_of(source: Any) -> Iterator[Mapping[str, Any]]:
    """Yield a source's records, or one of all None if it has fields but no records."""
    fields, is_empty = None, True
    for batch in batches_of(source.stages, source.binder):
        WAITER.get().sleep(0)  # so that cancelling ends it
        fields, is_empty = batch.layout.fields or fields, is_empty and not batch.items
        yield from map(need_record, batch.items)
    if fields and is_empty:
        yield _OnlyFields.fromkeys(fields)


class Index:
    """A source's records without their keys, and the places of each key among them.

    The last record is for no match. It has None in every field of the source.
    """

    def __init__(
        self, source: Any, on: dict[str, str], *, is_one_to_one: bool, keeps_keys: bool = False
    ) -> None:
        self.on, self.added = on, list[Record]()
        self.keys: list[list[Any]] = []
        """With `keeps_keys`, the values of each record's key."""
        self.first: dict[Hashable, int] = {}
        self.all: dict[int, list[int]] = {}
        """By its first place, all places of a key that repeats."""
        self.plain_types: set[tuple[type, ...]] = set()
        """The types of a key, if they are the only ones in the source, and so need no check."""
        self.types = KeyTypes(list(map(field_node, on.values())), self.first)
        for given in _records_of(source):
            record = dict(given)
            try:
                names = [find_key(record, name) for name in on.values()]
            except FieldError as error:
                cause = str(error).partition("\n")[0]
                hint = (
                    'on={"ours": "theirs"} has the source\'s name second; or fill it in the source'
                )
                raise FieldError(f"in the source, {cause}\n{hint}") from None
            values = [record[name] for name in names]
            for name in names:
                record.pop(name, None)
            self.added.append(record)
            if keeps_keys and type(given) is not _OnlyFields:
                self.keys.append(values)
            if not any(map(matches_nothing, values)):
                self._add(names, values, is_one_to_one)
        self.added.append(dict.fromkeys(chain.from_iterable(self.added)))
        self.samples = [dict(samples) for samples in self.types.samples]

    def _keyed(self, values: list[Any]) -> list[dict[str, Any]]:
        """Give a key under the names of both sides, as it is secret if either name says so."""
        sides = self.on.keys(), self.on.values()
        return [dict(zip(names, values, strict=True)) for names in sides]

    def _add(self, names: list[Any], values: list[Any], is_one_to_one: bool) -> None:
        try:
            self.types.admit(values)
        except DataError as error:
            in_source = DataError(f"the source's {error}, in the source")
            raise in_source.showing(*error.shown_records, *self._keyed(values)) from None
        place = len(self.added) - 1
        if (first := self.first.setdefault(key_of(values), place)) == place:
            return
        if not is_one_to_one:
            self.all.setdefault(first, [first]).append(place)
        elif self.added[first] != self.added[place]:
            raise DataError(
                f"the source has different records with the key {listing(values)}\n"
                f"to use the first, add unique({', '.join(map(show, names))}) to the source; "
                "for a record for each, use join"
            ).showing(*self._keyed(values))

    @cached_property
    def columns(self) -> Table | None:
        """The fields to add, unless they are mostly absent, or each record needs its own copy."""
        added = self.added
        if len(added) * len(added[-1]) > 4 * sum(map(len, added)):
            return None
        columns = {name: Column.shared([one.get(name) for one in added]) for name in added[-1]}
        is_flat = all(column.types <= IMMUTABLE for column in columns.values())
        return Table(columns, len(added)) if is_flat else None

    @cached_property
    def loose_keys(self) -> dict[Any, Any]:
        return dict(zip(map(loose_key, self.first), self.first, strict=True))

    def has_near_match(self, columns: list[Column], unmatched: Iterable[Hashable]) -> bool:
        has_text = any(str in column.types for column in columns)
        return has_text and not self.loose_keys.keys().isdisjoint(map(loose_key, set(unmatched)))

    def check_no_near_match(self, key: Any) -> None:
        """Fail if a key that has no match would have one, but for its spelling."""
        if (other := self.loose_keys.get(loose_key(key))) is None:
            return
        pairs = [(key, other)] if len(self.on) == 1 else list(zip(key, other, strict=True))
        place = next(place for place, (ours, theirs) in enumerate(pairs) if ours != theirs)
        name, (ours, theirs) = [*self.on][place], pairs[place]
        fix = "spell them alike first"
        if way := self._conversion(place, str(ours), str(theirs)):
            here, there = (f"convert({keyword(one, way)})" for one in (name, self.on[name]))
            fix = f"put {here} before this stage, and add {there} to the source"
        raise DataError(
            f"{name} is {show(ours)}, which matches nothing, but the source has {show(theirs)}\n"
            f"if they are the same, {fix}\nif they differ, add exact=True"
        ).showing(*self._keyed([one for one, _ in pairs]), *self._keyed([one for _, one in pairs]))

    def _conversion(self, place: int, ours: str, theirs: str) -> str | None:
        """Return what would make two texts equal, if it keeps the source's keys apart."""
        if len(self.loose_keys) < len(self.first):
            return None
        if ours.strip().lower() == theirs.strip().lower():
            if ours.strip() == theirs.strip():
                return "strip"
            return "lowercase" if ours.lower() == theirs.lower() else "strip | lowercase"
        keys = self.loose_keys if len(self.on) == 1 else (key[place] for key in self.loose_keys)
        return "int" if all(str(key).removeprefix("-").isdigit() for key in keys) else None

    def check_could_match(self, values: list[Any]) -> None:
        """Fail if a key that has no match could never have one, as with text against a number."""
        for ours, samples, value in zip(self.on, self.samples, values, strict=True):
            if type(value) in samples or matches_nothing(value):
                continue
            for other in samples.values():
                _check_comparable(ours, value, self.on[ours], other)
        is_mixed = any(len(samples) > 1 for samples in self.samples)
        if is_mixed and not any(map(matches_nothing, values)):
            self.types.admit(values)

    def note_if_plain(self, types: tuple[type, ...]) -> None:
        if all([kind] == [*samples] for kind, samples in zip(types, self.samples, strict=True)):
            self.plain_types.add(types)

    def needs_no_check(self, columns: list[Column]) -> bool:
        return not self.first or all(
            column.types - {NoneType} <= samples.keys()
            and (len(samples) == 1 or str not in samples)
            for column, samples in zip(columns, self.samples, strict=True)
        )


def _check_comparable(ours: str, value: Any, theirs: str, other: Any) -> None:
    text, typed = (value, other) if isinstance(value, str) else (other, value)
    if isinstance(text, str) and isinstance(typed, Number | date):
        kind = "float" if isinstance(typed, float) else type(typed).__name__
        hint = f"add convert({keyword(theirs, kind)}) to the source"
        if text is value:
            hint = f"put convert({keyword(ours, kind)}) before this stage"
        raise DataError(
            f"{ours} is {show(value)}, and the source's {theirs} is {show(other)}, "
            f"so they can never match\n{hint}"
        ).showing({ours: other}, {theirs: other}, {theirs: value})
    compare(
        "==", field_node(ours), Node("field", theirs, (), f"the source's {theirs}"), value, other
    )
