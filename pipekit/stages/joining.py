"""Adding fields from a second source."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import chain, compress, repeat
from numbers import Number
from types import NoneType
from typing import Any, Literal

from toolz import identity

from pipekit.decorator import StageClass, stage
from pipekit.errors import DataError, listing, show
from pipekit.nodes import Node, field_node
from pipekit.records.columns import Column, Gather
from pipekit.records.comparisons import compare
from pipekit.records.copies import IMMUTABLE, snapshot
from pipekit.records.fields import (
    FieldError,
    find_key,
    get_field,
    is_blank,
    keyword,
    loose,
    need_record,
)
from pipekit.records.operands import as_code
from pipekit.records.primitives import Applied, masked
from pipekit.records.table import RowsFailed, Table, repeated
from pipekit.runtime.execute import batches_of
from pipekit.stages.keys import KeyTypes, key_of, keys_of, unpadded
from pipekit.stages.settings import Record, SourcePipeline
from pipekit.waiting import WAITER

On = str | list[str] | dict[str, str]
MOST_REMEMBERED = 200_000
"""So many cells of the matches of keys are kept ready."""


def _records_of(source: Any) -> Iterator[Mapping[str, Any]]:
    """Yield a source's records, or one of all None if it has fields but no records."""
    fields, is_empty = None, True
    for batch in batches_of(source.stages, source.binder):
        WAITER.get().sleep(0)  # so that cancelling ends it
        fields, is_empty = batch.layout.fields or fields, is_empty and not batch.items
        yield from map(need_record, batch.items)
    if fields and is_empty:
        yield dict.fromkeys(fields)


class _Index:
    """A source's records without their keys, and the places of each key among them.

    The last record is for no match. It has None in every field of the source.
    """

    def __init__(self, source: Any, on: dict[str, str], *, is_one_to_one: bool) -> None:
        self.on, self.added = on, list[Record]()
        self.first: dict[Hashable, int] = {}
        self.all: dict[int, list[int]] = {}
        """By its first place, all places of a key that repeats."""
        self.plain_types: set[tuple[type, ...]] = set()
        """The types of a key, if they are the only ones in the source, and so need no check."""
        self.types = KeyTypes(list(map(field_node, on.values())), self.first)
        for record in map(dict, _records_of(source)):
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
            if not any(map(is_blank, values)):
                self._add(names, values, is_one_to_one)
        self.added.append(dict.fromkeys(chain.from_iterable(self.added)))
        self.samples = [dict(samples) for samples in self.types.samples]

    def _add(self, names: list[Any], values: list[Any], is_one_to_one: bool) -> None:
        try:
            self.types.admit(values)
        except DataError as error:
            raise DataError(f"the source's {error}, in the source") from None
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
            )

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
    def padded(self) -> dict[Hashable, Hashable]:
        """The keys that have outer spaces or zeros, by their bare form."""
        return {bare: key for key in self.first if (bare := unpadded(key)) != key}

    def near_match(self, key: Hashable) -> Any:
        """Return the source's key that differs from an unmatched one only in its padding."""
        return bare if (bare := unpadded(key)) in self.first else self.padded.get(bare)

    def has_near_match(self, columns: list[Column], unmatched: Iterable[Hashable]) -> bool:
        has_text = any(str in column.types for column in columns)
        return has_text and any(map(self.near_match, set(unmatched)))

    def check_no_near_match(self, key: Hashable) -> None:
        if (other := self.near_match(key)) is None:
            return
        pairs = [(key, other)] if len(self.on) == 1 else zip(key, other, strict=True)  # type: ignore[call-overload]
        name, (ours, theirs) = next(
            (name, pair) for name, pair in zip(self.on, pairs, strict=True) if pair[0] != pair[1]
        )
        way = "strip" if str(ours).strip() == str(theirs).strip() else "int"
        here, there = (f"convert({keyword(one, way)})" for one in (name, self.on[name]))
        marked = f'f"<{{{as_code(field_node(name))}}}>"'
        raise DataError(
            f"{name} is {show(ours)}, which matches nothing, but the source has {show(theirs)}\n"
            f"if they are the same, put {here} before this stage, and add {there} to the source\n"
            f"if they differ, mark the key in both, as in derive({keyword(name, marked)})"
        )

    def check_could_match(self, values: list[Any]) -> None:
        """Fail if a key that has no match could never have one, as with text against a number."""
        for ours, samples, value in zip(self.on, self.samples, values, strict=True):
            for other in (
                samples.values() if type(value) not in samples and not is_blank(value) else ()
            ):
                _check_comparable(ours, value, self.on[ours], other)
        if any(len(samples) > 1 for samples in self.samples) and not any(map(is_blank, values)):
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
        )
    compare(
        "==", field_node(ours), Node("field", theirs, (), f"the source's {theirs}"), value, other
    )


class _Joining(StageClass):
    """What `lookup` and `join` share. `unmatched` is what becomes of a record with no match."""

    is_stateless = True
    splits = False

    def start(self, source: Any, on: On, unmatched: str, prefix: str | None) -> None:
        self.source, self.unmatched, self.prefix = source, unmatched, prefix
        names = [on] if isinstance(on, str) else on
        self.on = dict(names) if isinstance(names, dict) else {name: name for name in names}
        self.only = next(iter(self.on)) if len(self.on) == 1 else None
        """The one field of the key. Its value is most often the key as it stands."""
        self.new_names: dict[Any, Any] | None = None
        """The name that each field of the source gets. The first record settles that."""
        self.known: dict[Any, list[Record]] = {}
        self.room = MOST_REMEMBERED

    @cached_property
    def index(self) -> _Index:
        return _Index(self.source, self.on, is_one_to_one=not self.splits)

    def _names_beside(self, fields: Collection[Any]) -> dict[Any, Any]:
        added, spell = self.index.added[-1], loose if self.prefix else identity
        ours = set(map(spell, fields))
        names = self.new_names or {
            name: f"{self.prefix or ''}{name}" if spell(name) in ours else name for name in added
        }
        for old, new in names.items():
            if spell(new) in ours or (new != old and new in added):
                hint = f'add drop({show(old)}) to one of them, or give prefix="other_"'
                if self.prefix:
                    late = f"only some records have it, so put fill({keyword(old, 'None')}) first"
                    hint = late if new == old else "give another prefix="
                raise DataError(f"both the record and the source have {show(new)}\n{hint}")
        self.new_names = names
        return names

    def _places(self, record: Mapping[str, Any]) -> Sequence[int]:
        index, key = self.index, record.get(self.only) if type(record) is dict else None
        if self.only and type(key) in (str, int) and (place := index.first.get(key)) is not None:
            return index.all.get(place) or (place,)
        values = [get_field(record, name) for name in self.on]
        if (place := index.first.get(key := key_of(values))) is not None:
            return index.all.get(place) or (place,)
        index.check_no_near_match(key)
        if (types := (*map(type, values),)) not in index.plain_types:
            index.check_could_match(values)
            index.note_if_plain(types)
        if self.unmatched == "fail":
            raise DataError(
                f"the source has no record with the key {listing(values)}"
                '\nunmatched="keep" or "drop" lets the run go on'
            )
        return (-1,) * (self.unmatched == "keep")

    def _matches(self, record: Mapping[str, Any], key: Any) -> list[Record]:
        """Return the fields of each match, and remember them if the key is plain."""
        added = self.index.added
        matches = [added[-1] | added[place] for place in self._places(record)]
        if type(key) in (str, int) and len(matches) < 8 and self.room > 0:
            self.known[key] = matches
            self.room -= 8 + len(matches) * len(added[-1])
        return matches

    def __call__(self, records: Iterator[Mapping[str, Any]]) -> Iterator[Any]:
        is_flat, known, only = self.index.columns is not None, self.known, self.only
        for record in records:
            key = record.get(only) if only and type(record) is dict else None
            if type(key) not in (str, int) or (matches := known.get(key)) is None:
                matches = self._matches(record, key)
            if self.unmatched == "only":
                yield from () if matches else [record]
                continue
            for fields in matches if is_flat else map(snapshot, matches):
                if self.prefix:
                    names = self._names_beside(record).values()
                    fields = dict(zip(names, fields.values(), strict=True))
                if len(result := {**record, **fields}) < len(record) + len(fields):
                    self._names_beside(record)
                yield result

    def on_table(self, table: Table) -> Applied:
        if "index" not in vars(self):  # a record reads the source, so that its errors are raised
            raise RowsFailed([0])
        index, columns = self.index, [table.column(name) for name in self.on]
        nowhere = len(index.added) - 1
        places = list(map(index.first.get, keys := keys_of(columns), repeat(nowhere)))
        if (has_misses := nowhere in places) and (
            self.unmatched == "fail"
            or not index.needs_no_check(columns)
            or index.has_near_match(columns, compress(keys, map(nowhere.__eq__, places)))
        ):
            raise RowsFailed([row for row, place in enumerate(places) if place == nowhere])
        if self.unmatched == "only":
            return masked(table, [place == nowhere for place in places])
        if index.columns is None:
            raise RowsFailed(range(len(table)))
        names, kept = self._names_beside(table.columns), None
        if index.all or (has_misses and self.unmatched == "drop"):
            kept, places = self._pairs(table, places)
            table = table.take(kept)
        added = index.columns.take(Gather(places)).columns
        return Table(table.columns | {names[name]: added[name] for name in added}, len(table)), kept

    def _pairs(self, table: Table, firsts: list[int]) -> tuple[Gather, list[int]]:
        """Return the row and the source's place of each match."""
        index = self.index
        several = index.all | {len(index.added) - 1: []} if self.unmatched == "drop" else index.all
        matches = list(map(several.get, firsts, zip(firsts)))
        rows = repeated(table.columns.values(), list(map(len, matches)))
        return rows, list(chain.from_iterable(matches))


@stage(kind="stream", stepwise=True, pipelines=("source",))
class lookup(_Joining):
    """Add the fields of the one record of `source` that has the same key. A blank matches none.

    `on` is a field, a list of fields, or a dict from our fields to those of the source.
    A record with no match gets None in those fields; `unmatched` can "drop" it or "fail".
    `prefix` is as for `join`. All of the source is held in memory.

    >>> countries = stage(lambda: [{"code": "PE", "country": "Peru"}], kind="source")
    >>> list(lookup(countries, on="code").stream([{"code": "PE"}, {"code": "XX"}]))
    [{'code': 'PE', 'country': 'Peru'}, {'code': 'XX', 'country': None}]
    """

    def __init__(
        self,
        source: SourcePipeline,
        on: On,
        *,
        unmatched: Literal["keep", "drop", "fail"] = "keep",
        prefix: str | None = None,
    ) -> None:
        self.start(source, on, unmatched, prefix)


@stage(kind="stream", stepwise=True, pipelines=("source",))
class join(_Joining):
    """Give a record for each record of `source` that has the same key, with its fields added.

    `on` is as for `lookup`. With "left", a record with no match stays, with None in those fields.
    "anti" keeps only such records, as they are. `prefix` goes before each name of the source that
    the records have too. All of the source is held in memory.

    >>> orders = stage(lambda: [{"id": 1, "n": 5}, {"id": 1, "n": 7}], kind="source")
    >>> list(join(orders, on="id").stream([{"id": 1}, {"id": 2}]))
    [{'id': 1, 'n': 5}, {'id': 1, 'n': 7}]
    """

    splits = True

    def __init__(
        self,
        source: SourcePipeline,
        on: On,
        how: Literal["inner", "left", "anti"] = "inner",
        *,
        prefix: str | None = None,
    ) -> None:
        self.start(source, on, {"inner": "drop", "left": "keep", "anti": "only"}[how], prefix)
