"""Stages that look at the items in their order.

The classes keep a count or a set from one part of a source to the next, so that a run can commit
between parts.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import toolz

from pipekit.core.annotations import Count
from pipekit.core.checks import FieldName, Size
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, show
from pipekit.core.expression import Node, field_node
from pipekit.core.traits import unchanged
from pipekit.tables.columns import Column, Span
from pipekit.tables.keys import KeyChecker, identities, identity, key_of, keys_of
from pipekit.tables.operations import Applied, masked
from pipekit.tables.stream_classes import Slicer, TableStep
from pipekit.tables.table import RowsFailed, Table
from pipekit.values.fields import get_field


@stage(
    kind="stream",
    stepwise=True,
    state="instance",
    splits=False,
    pure=True,
    keeps=lambda n: slice(n),
    schema=unchanged,
)
class take(Slicer):
    """Keep the first `n` items, and read no further.

    >>> list(take(2).stream(range(10**12)))
    [0, 1]
    """

    def __init__(self, n: Count) -> None:
        super().__init__(stop=n)


@stage(
    kind="stream",
    stepwise=True,
    state="instance",
    splits=False,
    pure=True,
    may_stop=False,
    keeps=lambda n: slice(n, None),
    schema=unchanged,
)
class skip(TableStep, Slicer):
    """Drop the first `n` items.

    >>> list(skip(2).stream([1, 2, 3]))
    [3]
    """

    def __init__(self, n: Count) -> None:
        super().__init__(start=n)

    def on_table(self, table: Table) -> Applied:
        kept = Span(self.kept_of(len(table)))
        self.advance(len(table))
        if kept.size == len(table):
            return table, None
        return table.take(kept), kept


@stage(
    kind="stream",
    stepwise=True,
    state="instance",
    splits=False,
    pure=True,
    may_stop=False,
    schema=unchanged,
)
class unique(TableStep):
    """Keep the first record with each value of the fields, or the first of equal items.

    If all those fields are blank, a record is dropped only when an equal record came before. The
    stage holds every distinct key in memory.

    >>> list(unique("id").stream([{"id": 1, "n": 1}, {"id": 1, "n": 2}]))
    [{'id': 1, 'n': 1}]
    """

    def __init__(self, *fields: FieldName) -> None:
        self.fields = fields
        self.seen: set[Hashable] = set()
        self.seen_without_key: set[Hashable] = set()
        """The whole records that have had a blank key."""
        self.blank_key = None
        nodes = [Node("row", source="row")]
        if fields:
            self.blank_key = key_of([None] * len(fields))
            nodes = list(map(field_node, fields))
        self.types = KeyChecker(nodes, self.seen)

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        seen = self.seen
        is_whole = not self.fields
        only_field = self.fields[0] if len(self.fields) == 1 else None
        quick_type: Any = None
        for item in items:
            key: Any = None
            if is_whole:
                key = item
            elif only_field and type(item) is dict:
                key = item.get(only_field)
            # An int, or a text that is ASCII and not blank, is its own key. That saves calls.
            if type(key) is quick_type:
                if key in seen:  # the blank key of a field is never among them
                    continue
                if quick_type is int or (key.isascii() and key.strip()):
                    seen.add(key)
                    yield item
                    continue
            is_new = self._is_new(item)
            quick_type = self._quick_type(key)
            if is_new:
                yield item

    def _quick_type(self, key: Any) -> type | None:
        """Return a key's type if it is int or str, and no key so far could be mistaken for one."""
        kind = type(key)
        if kind in (int, str) and (kind,) in self.types.plain:
            return kind
        return None

    def _is_new(self, item: Any) -> bool:
        values = [get_field(item, name) for name in self.fields] if self.fields else [item]
        key = key_of(values)
        if key == self.blank_key:
            return self._is_new_without_key(item)
        if key in self.seen:
            return False
        self.types.admit(values)
        self.seen.add(key)
        return True

    def _is_new_without_key(self, record: Any) -> bool:
        count = len(self.seen_without_key)
        self.seen_without_key.add(identity(record))
        return len(self.seen_without_key) > count

    def on_table(self, table: Table) -> Applied:
        keys = self._keys_of_rows(table)
        seen = self.seen
        add = seen.add
        # `add` gives None, so this marks a new key and remembers it, without a loop's statements.
        is_new = [key not in seen and not add(key) for key in keys]
        if self.blank_key in seen:
            seen.remove(self.blank_key)
            for row, key in enumerate(keys):
                if key == self.blank_key:
                    is_new[row] = self._is_new_without_key(table[row])
        return masked(table, is_new)

    def _keys_of_rows(self, table: Table) -> Sequence[Hashable]:
        """Return for each row the key that it would have as a record."""
        if not self.fields:
            by_name = {name: Column(identities(column)) for name, column in table.columns.items()}
            rows = Table(by_name, len(table)).rows()
            return [frozenset(zip(by_name, row, strict=True)) for row in rows]
        columns = [table.column(name) for name in self.fields]
        if not self.types.admits(columns):
            raise RowsFailed(range(len(table)))
        return keys_of(columns)


@stage(kind="stream", pure=True, remember=False, may_stop=False, restarts=True)
def batch(items: Iterator[Any], n: Size) -> Iterator[list[Any]]:
    """Gather the items in lists of `n`. The last may be shorter.

    With `commit_every`, the last list before each commit may be shorter too.

    >>> list(batch(2).stream([1, 2, 3]))
    [[1, 2], [3]]
    """
    return map(list, toolz.partition_all(n, items))


@stage(kind="expand", mutates=False)
def unbatch(items: Iterable[Any]) -> Iterable[Any]:
    """Give each member of a list as an item of its own.

    >>> list(Pipeline([unbatch]).stream([[1, 2], [3]]))
    [1, 2, 3]
    """
    if type(items) is list:  # the usual case skips the slower tests below
        return items
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise DataError(f"{show(items)} is not a list\nfor a list in a field, use explode")
    return items
