"""The stages that add fields from a second source: `lookup` and `join`.

Both read that source into an `Index`, and then match records one by one, or a table at a time.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress, groupby, repeat
from typing import Annotated, Any, Literal

from toolz import identity

from pipekit.core.binder import Nested
from pipekit.core.checks import SourcePipeline
from pipekit.core.copies import snapshot
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import loose
from pipekit.core.references import Env
from pipekit.core.traits import Role
from pipekit.stages.groups.needs import needs_whole_groups
from pipekit.stages.joins.index import Index
from pipekit.tables.columns import Column, Gather
from pipekit.tables.keys import key_of, keys_of
from pipekit.tables.operations import Applied, masked
from pipekit.tables.schema import NO_SCHEMA, Schema, joined
from pipekit.tables.stream_classes import Gatherer, TableStep
from pipekit.tables.table import Offer, RowsFailed, Table, repeated
from pipekit.values.fields import Record, get_field, key_for, keyword, need_record

On = Annotated[str | list[str] | dict[str, str], Role.FIELD]
_Unmatched = Literal["keep", "drop", "fail", "only"]
"""What becomes of a record with no match. With "only", those with a match are dropped instead."""
_UNMATCHED_BY_KIND: dict[str, _Unmatched] = {
    "inner": "drop",
    "left": "keep",
    "full": "keep",
    "semi": "drop",
    "anti": "only",
}

_OWN_KEYS = str, int
"""Values of these types are most often their own keys, and can be looked up as they are."""
_MOST_CACHED_CELLS = 200_000
_CELLS_FOR_AN_ENTRY = 8
"""An entry of the cache takes about as much memory as so many cells, before it has any."""
_TOO_MANY_TO_CACHE = 8
"""A key with so many matches is not cached."""


def _key_names(on: On) -> dict[str, str]:
    """Map our name for each part of the key to the source's name for it."""
    if isinstance(on, str):
        return {on: on}
    if isinstance(on, dict):
        return dict(on)
    return {name: name for name in on}


class _Joining(TableStep):
    """What `lookup` and `join` share. A place is an index into the `records` of the `Index`."""

    is_one_to_one = True

    def __init__(
        self, source: Any, on: On, unmatched: _Unmatched, prefix: str | None, exact: bool
    ) -> None:
        self.source = source
        self.on = _key_names(on)
        self.unmatched = unmatched
        self.prefix = prefix
        self.exact = exact
        self.only_filters = False
        """The records that it keeps stay as they are, as in a semi or an anti join."""
        self.matched: set[int] | None = None
        """In a full join, the places of the source's records that have had a match."""

        self.key_field = next(iter(self.on)) if len(self.on) == 1 else None
        """The field of the key, if it has just one."""
        self.new_names: dict[Any, Any] | None = None
        """The name that each field of the source gets. The first record decides that."""
        self.cache: dict[Any, list[Record]] = {}
        """For some values of `key_field`, the fields that each match adds."""
        self.room_in_cache = _MOST_CACHED_CELLS

    @cached_property
    def index(self) -> Index:
        """The source, which is read when it is first needed."""
        is_full = self.matched is not None
        return Index(self.source, self.on, is_one_to_one=self.is_one_to_one, keeps_keys=is_full)

    def _names_beside(self, our_fields: Collection[Any]) -> dict[Any, Any]:
        """Return the name that each field of the source gets, and fail if one of ours has it."""
        their_fields = self.index.blank
        fold = loose if self.prefix else identity  # with a prefix, `Name` also clashes with `name`
        taken = set(map(fold, our_fields))
        names = self.new_names
        if not names:
            prefix = self.prefix or ""
            names = {}
            for name in their_fields:
                names[name] = f"{prefix}{name}" if fold(name) in taken else name
        for old, new in names.items():
            if fold(new) in taken or (new != old and new in their_fields):
                raise self._clash(old, new)
        self.new_names = names
        return names

    def _clash(self, old: Any, new: Any) -> DataError:
        """Make the error for a field of the source whose new name is taken."""
        if not self.prefix:
            hint = f'add drop({show(old)}) to one of them, or give prefix="other_"'
        elif new == old:
            hint = f"only some records have it, so put fill({keyword(old, 'None')}) first"
        else:
            hint = "give another prefix="
        return DataError(f"both the record and the source have {show(new)}\n{hint}")

    # Records. Each call saved here is saved for every record, so these methods are long.

    def __call__(self, records: Iterator[Mapping[str, Any]]) -> Iterator[Any]:
        needs_copies = self.index.table is None
        cache = self.cache
        key_field = self.key_field
        keeps_matched = self.unmatched != "only"
        for record in records:
            key = record.get(key_field) if key_field and type(record) is dict else None
            matches = cache.get(key) if type(key) in _OWN_KEYS else None
            if matches is None:
                matches = self._matches(record, key)
            if self.only_filters:
                if bool(matches) == keeps_matched:
                    yield record
                continue
            for fields in matches:
                if needs_copies:
                    fields = snapshot(fields)
                if self.prefix:
                    names = self._names_beside(record).values()
                    fields = dict(zip(names, fields.values(), strict=True))
                result = {**record, **fields}
                if len(result) < len(record) + len(fields):
                    self._names_beside(record)  # it raises the error for the name that clashes
                yield result

    def _matches(self, record: Mapping[str, Any], key: Any) -> list[Record]:
        """Return the fields that each match adds. `key` is the value of `key_field`, or None."""
        index = self.index
        places = self._places(record, key)
        if self.matched is not None:
            self.matched.update(places)
        if self.only_filters:
            places = places[:1]
        blank = index.blank
        records = index.records
        matches = [blank | records[place] for place in places]
        if type(key) in _OWN_KEYS and len(matches) < _TOO_MANY_TO_CACHE and self.room_in_cache > 0:
            self.cache[key] = matches
            self.room_in_cache -= _CELLS_FOR_AN_ENTRY + len(matches) * len(blank)
        return matches

    def _places(self, record: Mapping[str, Any], key: Any) -> Sequence[int]:
        """Return the places of a record's matches, or those that it gets for having none."""
        index = self.index
        place = index.first_place.get(key) if type(key) in _OWN_KEYS else None
        if place is None:
            values = [get_field(record, name) for name in self.on]
            key = key_of(values)
            place = index.first_place.get(key)
        if place is not None:
            return index.all_places.get(place) or (place,)

        if not self.exact:
            index.check_no_near_match(key)
        types = (*map(type, values),)
        if types not in index.safe_types:
            index.check_could_match(values)
            index.note_if_safe(types)
        if self.unmatched == "fail":
            raise DataError(
                f"the source has no record with the key {listing(values)}"
                '\nunmatched="keep" or "drop" lets the run go on'
            )
        return (index.no_match,) if self.unmatched == "keep" else ()

    # Tables

    def on_table(self, table: Table) -> Applied:
        if "index" not in vars(self):  # a record reads the source, so that its errors are raised
            raise RowsFailed([0])
        index = self.index
        no_match = index.no_match
        columns = [table.column(name) for name in self.on]
        keys = keys_of(columns)
        places = list(map(index.first_place.get, keys, repeat(no_match)))
        has_misses = no_match in places
        if has_misses and self._misses_may_fail(columns, keys, places):
            raise RowsFailed([row for row, place in enumerate(places) if place == no_match])

        if self.unmatched == "only":
            return masked(table, [place == no_match for place in places])
        if self.only_filters:
            return masked(table, [place != no_match for place in places])
        if index.table is None:
            raise RowsFailed(range(len(table)))

        names = self._names_beside(table.columns)
        rows = None
        if index.all_places or (has_misses and self.unmatched == "drop"):
            rows, places = self._pairs(table, places)
            table = table.take(rows)
        if self.matched is not None:
            self.matched.update(places)
        theirs = index.table.take(Gather(places))
        added = {names[name]: column for name, column in theirs.columns.items()}
        return Table(table.columns | added, len(table)), rows

    def _misses_may_fail(
        self, columns: list[Column], keys: Sequence[Hashable], places: list[int]
    ) -> bool:
        """Tell whether the rows with no match must come as records, because one may be an error."""
        index = self.index
        if self.unmatched == "fail" or not index.has_safe_types(columns):
            return True
        if self.exact:
            return False
        unmatched_keys = compress(keys, map(index.no_match.__eq__, places))
        return index.has_near_match(columns, unmatched_keys)

    def _pairs(self, table: Table, first_places: list[int]) -> tuple[Gather, list[int]]:
        """Return the table's row and the source's place for each row of the output."""
        exceptions = self.index.all_places
        if self.unmatched == "drop":
            exceptions = exceptions | {self.index.no_match: []}
        alone = zip(first_places)  # the default for each row is a tuple of its one place
        places_by_row = list(map(exceptions.get, first_places, alone))
        rows = repeated(table.columns.values(), list(map(len, places_by_row)))
        return rows, list(chain.from_iterable(places_by_row))


def _schema(schema: Schema, source: Nested, *settings: Any, **named: Any) -> Schema:
    return joined(schema, NO_SCHEMA.through(source))


@stage(
    kind="stream",
    stepwise=True,
    state="none",
    splits=False,
    pure=True,
    may_stop=False,
    pipelines=("source",),
    schema=_schema,
)
class lookup(_Joining):
    """Add the fields of the one record of `source` that has the same key.

    `on` is a field, a list of fields, or a dict from our fields to those of the source. A blank key
    matches nothing. A record with no match gets None in the added fields, unless `unmatched` is
    "drop" or "fail".

    `prefix` and `exact` are as for `join`. All of the source is held in memory.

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
        exact: bool = False,
    ) -> None:
        super().__init__(source, on, unmatched, prefix, exact)


def _join_schema(
    schema: Schema, source: Nested, on: On, how: str = "inner", **named: Any
) -> Schema:
    if how == "semi":
        return schema
    if how == "full":  # some keys are the source's, which may spell them in another way
        keys = [key_for(schema.fields, name) for name in _key_names(on)]
        schema = schema.with_fields({name: schema.made_from(name) for name in keys})
    return _schema(schema, source)


def _join_traits(source: Any, on: Any, how: Any = "inner", **named: Any) -> dict[str, Any]:
    """Return the traits of a full join, which gives its last records after the end of its input.

    A variable may ask for one, so it gets those traits too.
    """
    if how == "full" or isinstance(how, Env):
        return {"stepwise": False, "state": "call", "gives": "tables"}
    return {}


@stage(
    kind="stream",
    stepwise=True,
    state="none",
    splits=True,
    pure=True,
    may_stop=False,
    pipelines=("source",),
    schema=_join_schema,
    varies=_join_traits,
)
class join(_Joining, Gatherer):
    """Give a record for each record of `source` that has the same key, with its fields added.

    `on` is as for `lookup`. `how` says what becomes of a record with no match. "inner" drops it.
    "left" keeps it, with None in the added fields. "full" does so too, and ends with the source's
    records that had no match. Two more kinds add no fields: "anti" keeps the records that have no
    match, and "semi" keeps those that have any.

    Where both sides have a field, `prefix` goes before the name of the source's. A key that would
    match but for letter case, outer spaces, leading zeros or a ".0" is an error, unless `exact` is
    set. All of the source is held in memory.

    >>> orders = stage(lambda: [{"id": 1, "n": 5}, {"id": 1, "n": 7}], kind="source")
    >>> list(join(orders, on="id").stream([{"id": 1}, {"id": 2}]))
    [{'id': 1, 'n': 5}, {'id': 1, 'n': 7}]
    """

    is_one_to_one = False

    def __init__(
        self,
        source: SourcePipeline,
        on: On,
        how: Literal["inner", "left", "full", "semi", "anti"] = "inner",
        *,
        prefix: str | None = None,
        exact: bool = False,
    ) -> None:
        super().__init__(source, on, _UNMATCHED_BY_KIND[how], prefix, exact)
        self.only_filters = how in ("semi", "anti")
        if how == "full":
            self.matched = set()
            self.needs = needs_whole_groups(by=None)

    def __call__(self, records: Iterator[Mapping[str, Any]]) -> Iterator[Any]:
        if self.matched is None:
            return super().__call__(records)
        return self._full(records, self.matched)

    def _full(self, records: Iterator[Mapping[str, Any]], matched: set[int]) -> Iterator[Any]:
        """Yield a left join, and then each record of the source that has had no match."""
        index = self.index
        seen: Record = {}  # its keys are all our fields, in the order first seen
        for kind, items in groupby(records, type):
            if issubclass(kind, Offer):
                yield from self._joined_tables(items, seen)
            else:
                yield from super().__call__(_noting_fields(items, seen))

        key_names = [key_for(seen, name) for name in self.on]
        our_blank = dict.fromkeys([*seen, *key_names])
        their_names = self._names_beside(our_blank).values()
        for place, values in enumerate(index.keys):
            if place not in matched:
                key = dict(zip(key_names, values, strict=True))
                fields = index.blank | index.records[place]
                theirs = dict(zip(their_names, fields.values(), strict=True))
                yield our_blank | key | theirs

    def _joined_tables(self, offers: Iterator[Any], seen: Record) -> Iterator[Table]:
        """Take each table that can be joined whole. The rows of any other come one by one."""
        for offer in offers:
            try:
                table, _ = self.on_table(offer.table)
            except (RowsFailed, DataError):
                continue
            offer.is_taken = True
            seen.update(dict.fromkeys(offer.table.columns))
            yield table


def _noting_fields(
    records: Iterator[Mapping[str, Any]], seen: Record
) -> Iterator[Mapping[str, Any]]:
    """Yield the records, and add their fields to `seen`."""
    for record in records:
        seen.update(need_record(record))
        yield record
