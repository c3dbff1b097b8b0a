"""Stages that look at the items in their order.

The classes keep a count or a set from one part of a source to the next, so that a run can commit
between parts.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain, compress, islice, repeat
from typing import Any

import toolz

from pipekit.annotations import Count
from pipekit.decorator import StageClass, stage
from pipekit.errors import DataError, show
from pipekit.records.columns import Column
from pipekit.records.fields import get_field
from pipekit.records.primitives import Applied, masked
from pipekit.records.table import Table
from pipekit.stages.keys import key_of, keys_of
from pipekit.stages.settings import Size, same_fields


@stage(kind="stream", stepwise=True, fields=same_fields)
class take(StageClass):
    """Keep the first `n` items, and read no further.

    >>> list(take(2).stream(range(10**12)))
    [0, 1]
    """

    def __init__(self, n: Count) -> None:
        self.left = n

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in toolz.take(self.left, items):
            self.left -= 1
            yield item


@stage(kind="stream", stepwise=True, fields=same_fields)
class skip(StageClass):
    """Drop the first `n` items.

    >>> list(skip(2).stream([1, 2, 3]))
    [3]
    """

    def __init__(self, n: Count) -> None:
        self.keep = chain(repeat(False, n), repeat(True))

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        return compress(items, self.keep)

    def on_table(self, table: Table) -> Applied:
        return masked(table, list(islice(self.keep, len(table))))


@stage(kind="stream", stepwise=True, fields=same_fields)
class unique(StageClass):
    """Keep the first record with each value of the fields, or the first of equal items.

    It holds every distinct value in memory.

    >>> list(unique("id").stream([{"id": 1, "n": 1}, {"id": 1, "n": 2}]))
    [{'id': 1, 'n': 1}]
    """

    def __init__(self, *fields: str) -> None:
        self.fields = fields
        self.seen: set[Hashable] = set()

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            key = key_of([get_field(item, name) for name in self.fields] or [item])
            if key not in self.seen:
                self.seen.add(key)
                yield item

    def on_table(self, table: Table) -> Applied:
        if self.fields:
            keys = keys_of([table.column(name) for name in self.fields])
        else:
            columns = [Column(keys_of([column])) for column in table.columns.values()]
            rows = Table(dict(enumerate(columns)), len(table)).rows()
            keys = [frozenset(zip(table.columns, row, strict=True)) for row in rows]
        seen, add = self.seen, self.seen.add
        return masked(table, [key not in seen and not add(key) for key in keys])


@stage(kind="stream")
def batch(items: Iterator[Any], n: Size) -> Iterator[list[Any]]:
    """Gather the items in lists of `n`. The last may be shorter.

    >>> list(batch(2).stream([1, 2, 3]))
    [[1, 2], [3]]
    """
    return map(list, toolz.partition_all(n, items))


@stage(kind="expand")
def unbatch(items: Iterable[Any]) -> Iterable[Any]:
    """Give each member of a list as an item of its own.

    >>> list(Pipeline([unbatch]).stream([[1, 2], [3]]))
    [1, 2, 3]
    """
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise DataError(f"{show(items)} is not a list\nfor a list in a field, use explode")
    return items
