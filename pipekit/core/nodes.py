"""The tree of an expression over a record."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

AGGREGATES = (
    "count", "sum", "mean", "min", "max", "count_distinct", "median", "quantile", "stdev",
    "first", "last", "collect",
)  # fmt: skip
FIELDS = ("field", "optional field")


@dataclass(frozen=True)
class Node:
    """One operation. `value` is its constant, field name, operator or function."""

    operation: str
    value: Any = None
    operands: tuple["Node", ...] = ()
    source: str = field(default="", compare=False)

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


def field_node(name: str) -> Node:
    return Node("field", name, (), name)
