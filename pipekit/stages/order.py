"""The stage `sort`. The sorting itself is done in `tables/sorter.py`."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.checks import FieldName
from pipekit.core.decorator import stage
from pipekit.core.expression import Node, field_node
from pipekit.core.traits import unchanged
from pipekit.tables.kernels import why_not_on_columns
from pipekit.tables.sorted_runs import Order
from pipekit.tables.sorter import Key, Sorter, blocks_of
from pipekit.tables.stream_classes import Gatherer, SortOrder
from pipekit.tables.table import Table


def _check_directions(*fields: Any, descending: Any = False, **others: Any) -> None:
    key_count = max(len(fields), 1)  # with no field, the item is the key
    if isinstance(descending, list | tuple) and len(descending) != key_count:
        raise ValueError("descending is True or False, or a list with one of those for each field")


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="tables",
    schema=unchanged,
    check=_check_directions,
)
class sort(Gatherer):
    """Sort by the fields, or by the items themselves. Blanks come last, and ties keep their order.

    `descending` may be a list, with a flag for each field. Beyond about 40 MB, or beyond
    `in_memory` items, it uses a temporary file. If `take` comes next, it holds only the items that
    will be taken.

    >>> list(sort("n", descending=True).stream([{"n": 1}, {"n": None}, {"n": 2}]))
    [{'n': 2}, {'n': 1}, {'n': None}]
    """

    def __init__(
        self,
        *fields: FieldName,
        descending: bool | list[bool] = False,
        in_memory: Annotated[int | None, between(1, 10_000_000)] = None,
    ) -> None:
        self.fields = fields
        self.most_rows = in_memory or math.inf
        self.nodes = list(map(field_node, fields))
        if not fields:
            self.nodes = [Node("row", source="row")]
        if isinstance(descending, bool):
            descending = [descending] * len(self.nodes)
        self.order = Order(descending)

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns(self.nodes)

    @property
    def sort_order(self) -> SortOrder | None:
        if self.most_rows < math.inf:
            return None
        return SortOrder(self.nodes, self.order.descending)

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        keys = list(map(Key, self.nodes))
        sorter = Sorter(keys, self.order, self.most_rows, self.wanted)
        with closing(sorter.spool):
            for block in blocks_of(keys, items, self.most_rows):
                sorter.add(block)
            for block in sorter.finish():
                if isinstance(block.rows, Table):
                    yield block.rows
                else:
                    yield from block.rows
