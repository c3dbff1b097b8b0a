"""Adding fields from a second source."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import chain, repeat
from numbers import Number
from types import NoneType
from typing import Any, Literal, NamedTuple

from pipekit.decorator import StageClass, stage
from pipekit.errors import DataError, listing, show
from pipekit.nodes import Node, field_node
from pipekit.records.columns import Column, Gather
from pipekit.records.copies import IMMUTABLE, snapshot
from pipekit.records.fields import find_key, get_field, is_blank, keyword, need_record
from pipekit.records.operations import compare
from pipekit.records.primitives import Applied, masked
from pipekit.records.table import RowsFailed, Table
from pipekit.runtime.execute import batches_of
from pipekit.stages.keys import KeyTypes, key_of, keys_of
from pipekit.stages.settings import Record, SourcePipeline
from pipekit.waiting import WAITER


class _Index(NamedTuple):
    """The source's records without their keys, and the place of each key among them.

    The last record is for no match. It has None in every field of the source.
    """

    places: dict[Hashable, int]
    added: list[Record]


def _check_can_match(ours: str, value: Any, theirs: str, others: list[Any]) -> None:
    for other in others:
        text, typed = (value, other) if isinstance(value, str) else (other, value)
        if isinstance(text, str) and isinstance(typed, Number | date):
            kind = "float" if isinstance(typed, float) else type(typed).__name__
            hint = f"add convert({keyword(theirs, kind)}) to the source"
            hint = (
                f"put convert({keyword(ours, kind)}) before this stage" if text is value else hint
            )
            raise DataError(
                f"{ours} is {show(value)}, and the source's {theirs} is {show(other)}, "
                f"so they can never match\n{hint}"
            )
        compare(
            "==",
            field_node(ours),
            Node("field", theirs, (), f"the source's {theirs}"),
            value,
            other,
        )


@stage(kind="stream", stepwise=True, pipelines=("source",))
class lookup(StageClass):
    """Add the fields of the one record of `source` that has the same key. A blank matches none.

    `on` is a field, a list of fields, or a dict from our fields to those of the source.
    A record with no match gets None in those fields; `unmatched` can "drop" it or "fail".
    All of the source is held in memory.

    >>> countries = stage(lambda: [{"code": "PE", "country": "Peru"}], kind="source")
    >>> list(lookup(countries, on="code").stream([{"code": "PE"}, {"code": "XX"}]))
    [{'code': 'PE', 'country': 'Peru'}, {'code': 'XX', 'country': None}]
    """

    def __init__(
        self,
        source: SourcePipeline,
        on: str | list[str] | dict[str, str],
        *,
        unmatched: Literal["keep", "drop", "fail"] = "keep",
    ) -> None:
        self.source, self.unmatched = source, unmatched
        names = [on] if isinstance(on, str) else on
        self.on = dict(names) if isinstance(names, dict) else {name: name for name in names}
        self.places: dict[Hashable, int] = {}
        self.types = KeyTypes(list(map(field_node, self.on.values())), self.places)
        self.samples: list[dict[type, Any]] = []

    def _records(self) -> Iterator[Mapping[str, Any]]:
        """Yield the source's records, or one of all None if it has fields but no records."""
        fields, is_empty = None, True
        for batch in batches_of(self.source.stages):
            WAITER.get().sleep(0)  # so that cancelling ends it
            fields, is_empty = batch.layout.fields or fields, is_empty and not batch.items
            yield from map(need_record, batch.items)
        if fields and is_empty:
            yield dict.fromkeys(fields)

    @cached_property
    def index(self) -> _Index:
        places = self.places
        added: list[Record] = []
        for record in map(dict, self._records()):
            names = [find_key(record, name) for name in self.on.values()]
            values = [record[name] for name in names]
            for name in names:
                record.pop(name, None)
            added.append(record)
            if any(map(is_blank, values)):
                continue
            try:
                self.types.admit(values)
            except DataError as error:
                raise DataError(f"in the source, {error}, within the source") from None
            if added[places.setdefault(key_of(values), len(added) - 1)] != record:
                raise DataError(
                    f"the source has different records with the key {listing(values)}\n"
                    f"to use the first, add unique({', '.join(map(show, names))}) to the source"
                )
        self.samples = [dict(samples) for samples in self.types.samples]
        return _Index(places, [*added, dict.fromkeys(chain.from_iterable(added))])

    @cached_property
    def columns(self) -> Table | None:
        """The fields to add, unless they are mostly absent, or each record needs its own copy."""
        added = self.index.added
        if len(added) * len(added[-1]) > 4 * sum(map(len, added)):
            return None
        columns = {name: Column.shared([one.get(name) for one in added]) for name in added[-1]}
        is_flat = all(column.types <= IMMUTABLE for column in columns.values())
        return Table(columns, len(added)) if is_flat else None

    def _missed(self, values: list[Any]) -> None:
        """Fail if asked to, or if a key can never match, as with text against a number."""
        for ours, samples, value in zip(self.on, self.samples, values, strict=True):
            if type(value) not in samples and not is_blank(value):
                _check_can_match(ours, value, self.on[ours], list(samples.values()))
        if any(len(samples) > 1 for samples in self.samples) and not any(map(is_blank, values)):
            self.types.admit(values)
        if self.unmatched == "fail":
            raise DataError(
                f"the source has no record with the key {listing(values)}"
                '\nunmatched="keep" or "drop" lets the run go on'
            )

    def _check_names(self, fields: Collection[Any]) -> None:
        if both := [name for name in self.index.added[-1] if name in fields]:
            raise DataError(
                f"both the record and the source have {listing(both)}\n"
                f"add drop({show(both[0])}) or a rename to one of them"
            )

    def __call__(self, records: Iterator[Mapping[str, Any]]) -> Iterator[Record]:
        places, added = self.index
        blanks = added[-1]
        for record in records:
            values = [get_field(record, name) for name in self.on]
            if (place := places.get(key_of(values), -1)) < 0:
                self._missed(values)
                if self.unmatched == "drop":
                    continue
            result = {**record, **blanks, **snapshot(added[place])}
            if len(result) < len(record) + len(blanks):
                self._check_names(record)
            yield result

    def on_table(self, table: Table) -> Applied:
        if "index" not in vars(self):  # a record reads the source, so that its errors are raised
            raise RowsFailed([0])
        if (added := self.columns) is None:
            raise RowsFailed(range(len(table)))
        index, columns = self.index.places, [table.column(name) for name in self.on]
        self._check_names(table.columns)
        nowhere, kept = len(added) - 1, None
        places: Sequence[int] = list(map(index.get, keys_of(columns), repeat(nowhere)))
        if nowhere in places:
            is_alike = all(
                column.types - {NoneType} <= samples.keys()
                and (len(samples) == 1 or str not in samples)
                for column, samples in zip(columns, self.samples, strict=True)
            )
            if (index and not is_alike) or self.unmatched == "fail":
                raise RowsFailed([row for row, place in enumerate(places) if place == nowhere])
            if self.unmatched == "drop":
                table, kept = masked(table, [place != nowhere for place in places])
                places = kept.of(places) if kept else places
        return Table(table.columns | added.take(Gather(places)).columns, len(table)), kept
