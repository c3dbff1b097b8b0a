"""Adding fields from a second source."""

from collections.abc import Collection, Iterator, Mapping, Sequence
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
from pipekit.tables.columns import Gather
from pipekit.tables.keys import key_of, keys_of
from pipekit.tables.operations import Applied, masked
from pipekit.tables.schema import NO_SCHEMA, Schema, joined
from pipekit.tables.stream_classes import Gatherer, TableStep
from pipekit.tables.table import Offer, RowsFailed, Table, repeated
from pipekit.values.fields import Record, get_field, key_for, keyword, need_record

On = Annotated[str | list[str] | dict[str, str], Role.FIELD]
_UNMATCHED = {"inner": "drop", "left": "keep", "full": "keep", "semi": "drop", "anti": "only"}
"""For each kind of join, what becomes of a record with no match."""
MOST_REMEMBERED = 200_000
"""So many cells of the matches of keys are kept ready."""


class _Joining(TableStep):
    """What `lookup` and `join` share. `unmatched` is what becomes of a record with no match."""

    is_one_to_one = True
    only_filters = False
    """The records stay as they are: those with no match if `unmatched` is "only", else the rest."""
    matched: set[int] | None = None
    """In a full join, the places of the source's records that have had a match."""

    def start(self, source: Any, on: On, unmatched: str, prefix: str | None, exact: bool) -> None:
        self.source, self.unmatched, self.prefix, self.exact = source, unmatched, prefix, exact
        names = [on] if isinstance(on, str) else on
        self.on = dict(names) if isinstance(names, dict) else {name: name for name in names}
        self.only = next(iter(self.on)) if len(self.on) == 1 else None
        """The one field of the key. Its value is most often the key as it stands."""
        self.new_names: dict[Any, Any] | None = None
        """The name that each field of the source gets. The first record settles that."""
        self.known: dict[Any, list[Record]] = {}
        self.room = MOST_REMEMBERED

    @cached_property
    def index(self) -> Index:
        is_full = self.matched is not None
        return Index(self.source, self.on, is_one_to_one=self.is_one_to_one, keeps_keys=is_full)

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
        if not self.exact:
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
        places = self._places(record)
        if self.matched is not None:
            self.matched.update(places)
        if self.only_filters:
            places = places[:1]
        matches = [added[-1] | added[place] for place in places]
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
            if self.only_filters:
                if bool(matches) != (self.unmatched == "only"):
                    yield record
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
        unmatched = compress(keys, map(nowhere.__eq__, places))
        if (has_misses := nowhere in places) and (
            self.unmatched == "fail"
            or not index.needs_no_check(columns)
            or (not self.exact and index.has_near_match(columns, unmatched))
        ):
            raise RowsFailed([row for row, place in enumerate(places) if place == nowhere])
        if self.unmatched == "only":
            return masked(table, [place == nowhere for place in places])
        if self.only_filters:
            return masked(table, [place != nowhere for place in places])
        if index.columns is None:
            raise RowsFailed(range(len(table)))
        names, kept = self._names_beside(table.columns), None
        if index.all or (has_misses and self.unmatched == "drop"):
            kept, places = self._pairs(table, places)
            table = table.take(kept)
        if self.matched is not None:
            self.matched.update(places)
        added = index.columns.take(Gather(places)).columns
        return Table(table.columns | {names[name]: added[name] for name in added}, len(table)), kept

    def _pairs(self, table: Table, firsts: list[int]) -> tuple[Gather, list[int]]:
        """Return the row and the source's place of each match."""
        index = self.index
        several = index.all | {len(index.added) - 1: []} if self.unmatched == "drop" else index.all
        matches = list(map(several.get, firsts, zip(firsts)))
        rows = repeated(table.columns.values(), list(map(len, matches)))
        return rows, list(chain.from_iterable(matches))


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
    """Add the fields of the one record of `source` that has the same key. A blank matches none.

    `on` is a field, a list of fields, or a dict from our fields to those of the source.
    A record with no match gets None in those fields; `unmatched` can "drop" it or "fail".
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
        self.start(source, on, unmatched, prefix, exact)


def _join_schema(
    schema: Schema, source: Nested, on: On, how: str = "inner", **named: Any
) -> Schema:
    if how == "semi":
        return schema
    if how == "full":  # some keys are the source's, which may spell them in another way
        keys = [key_for(schema.fields, name) for name in ([on] if isinstance(on, str) else on)]
        schema = schema.with_fields({name: schema.made_from(name) for name in keys})
    return _schema(schema, source)


def _join_traits(source: Any, on: Any, how: Any = "inner", **named: Any) -> dict[str, Any]:
    """A full join gives its last records after the end of its input. A variable may ask for one."""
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

    `on` is as for `lookup`. With "left", a record with no match stays, with None in those fields.
    "full" also ends with the source's records that had no match. "anti" keeps only the records with
    no match, and "semi" only those with one, each once and as it is.

    `prefix` goes before each name of the source that the records have too. A key that would match
    but for letter case, outer spaces, leading zeros or a ".0" is an error, unless `exact` is set.
    All of the source is held in memory.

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
        self.start(source, on, _UNMATCHED[how], prefix, exact)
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
        seen: Record = {}
        added = self.index.added
        for kind, items in groupby(records, type):
            if issubclass(kind, Offer):
                yield from self._joined_tables(items, seen)
            else:
                yield from super().__call__(_noting_fields(items, seen))
        keys = [key_for(seen, name) for name in self.on]
        ours = dict.fromkeys([*seen, *keys])
        names = self._names_beside(ours).values()
        for place, values in enumerate(self.index.keys):
            if place not in matched:
                key = dict(zip(keys, values, strict=True))
                theirs = dict(zip(names, (added[-1] | added[place]).values(), strict=True))
                yield ours | key | theirs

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
    for record in records:
        seen.update(need_record(record))
        yield record
