"""Adding fields from a second source."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from types import NoneType
from typing import Any, Literal, NamedTuple

from pipekit.decorator import StageClass, stage
from pipekit.errors import DataError, listing, show
from pipekit.nodes import Node, field_node
from pipekit.records.columns import Column, Gather
from pipekit.records.copies import IMMUTABLE, snapshot
from pipekit.records.fields import find_key, get_field, is_blank
from pipekit.records.operations import compare
from pipekit.records.primitives import Applied, masked
from pipekit.records.table import RowsFailed, Table, joined_tables, tables_of
from pipekit.runtime.execute import batches_of
from pipekit.stages.keys import key_of, keys_of
from pipekit.stages.settings import Record, SourcePipeline
from pipekit.waiting import WAITER


class _Index(NamedTuple):
    """The row of each key, and the fields to add. Their last row, of all None, is for no match."""

    places: dict[Hashable, int]
    added: Table


@stage(kind="stream", stepwise=True, pipelines=("source",))
class lookup(StageClass):
    """Add the fields of the one record of `source` that has the same key.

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
        self.samples: list[dict[type, Any]] = [{} for _ in self.on]

    def _tables(self) -> Iterator[Table]:
        """Yield the source's records, or one of all None if it has fields but no records."""
        fields, is_empty = None, True
        for batch in batches_of(self.source.stages):
            WAITER.get().sleep(0)  # so that cancelling ends it
            fields, is_empty = batch.layout.fields or fields, is_empty and not batch.items
            yield from tables_of(batch.items) if batch.items else ()
        if fields and is_empty:
            yield from tables_of([dict.fromkeys(fields)])

    @cached_property
    def index(self) -> _Index:
        keys: list[list[Any]] = [[] for _ in self.on]
        names, tables = list(self.on.values()), []
        for table in self._tables():
            names = [find_key(table.columns, name) for name in self.on.values()]
            for values, name in zip(keys, names, strict=True):
                values += table.columns[name].values
            others = {name: one for name, one in table.columns.items() if name not in names}
            tables.append(Table(others, len(table)).in_python())
        added = joined_tables([*tables, Table({}, 1)])
        places: dict[Hashable, int] = {}
        columns = list(map(Column, keys))
        for place, key in enumerate(keys_of(columns)):
            values = [column[place] for column in keys]
            if any(map(is_blank, values)):
                continue
            for samples, value in zip(self.samples, values, strict=True):
                samples[type(value)] = value
            if (first := places.setdefault(key, place)) != place and added[first] != added[place]:
                raise DataError(
                    f"the source has different records with the key {listing(values)}\n"
                    f"to use the first, add unique({listing(names)}) to the source"
                )
        shared = {name: Column.shared(column.values) for name, column in added.columns.items()}
        return _Index(places, Table(shared, len(added)))

    def _missed(self, values: list[Any]) -> None:
        """Fail if asked to, or if a key can never match, as with text against a number."""
        for ours, samples, value in zip(self.on, self.samples, values, strict=True):
            if type(value) not in samples and not is_blank(value):
                source = Node("field", self.on[ours], (), f"the source's {self.on[ours]}")
                for other in samples.values():
                    compare("==", field_node(ours), source, value, other)
        if self.unmatched == "fail":
            raise DataError(
                f"the source has no record with the key {listing(values)}"
                '\nunmatched="keep" or "drop" lets the run go on'
            )

    def _check_names(self, fields: Collection[Any]) -> None:
        if both := [name for name in self.index.added.columns if name in fields]:
            raise DataError(
                f"both the record and the source have {listing(both)}\n"
                f"add drop({show(both[0])}) or a rename to one of them"
            )

    def __call__(self, records: Iterator[Mapping[str, Any]]) -> Iterator[Record]:
        places, added = self.index
        columns = [(name, column.values) for name, column in added.columns.items()]
        for record in records:
            values = [get_field(record, name) for name in self.on]
            if (place := places.get(key_of(values), -1)) < 0:
                self._missed(values)
                if self.unmatched == "drop":
                    continue
            result = {**record, **snapshot({name: cells[place] for name, cells in columns})}
            if len(result) < len(record) + len(columns):
                self._check_names(record)
            yield result

    def on_table(self, table: Table) -> Applied:
        (index, added), columns = self.index, [table.column(name) for name in self.on]
        if not all(column.types <= IMMUTABLE for column in added.columns.values()):
            raise TypeError("each record needs a copy of its own")
        self._check_names(table.columns)
        nowhere, kept = len(added) - 1, None
        places: Sequence[int] = list(map(index.get, keys_of(columns), repeat(nowhere)))
        if nowhere in places:
            is_alike = all(
                column.types - {NoneType} <= samples.keys()
                for column, samples in zip(columns, self.samples, strict=True)
            )
            if (index and not is_alike) or self.unmatched == "fail":
                raise RowsFailed([row for row, place in enumerate(places) if place == nowhere])
            if self.unmatched == "drop":
                table, kept = masked(table, [place != nowhere for place in places])
                places = kept.of(places) if kept else places
        return Table(table.columns | added.take(Gather(places)).columns, len(table)), kept
