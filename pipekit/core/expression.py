"""An expression over a record, as a setting, and the nodes of its tree."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pipekit.core.errors import PipelineError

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
    was_clock: bool = field(default=False, compare=False)
    """It is a constant that was worked out from the time of the run."""

    @property
    def reads_clock(self) -> bool:
        return any(node.operation == "clock" or node.was_clock for node in self.walk())

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def holding(self, value: Any) -> dict[Any, Any]:
        """Make a record with one of the node's values in each field that it reads.

        That has a message hide the value, if one of those fields is secret.
        """
        return {node.value: value for node in self.walk() if node.operation in FIELDS}


def field_node(name: str) -> Node:
    return Node("field", name, (), name)


@dataclass(frozen=True)
class Expression:
    """A checked expression. `bare` says that text can hold it without `expr("...")` around it."""

    root: Node
    source: str = field(compare=False)
    bare: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        return f"expr({self.source!r})"


def for_one_record(setting: Any) -> Any:
    """Check that a setting holds no aggregate. `min` and `max` of one list are functions."""
    for node in setting.root.walk() if isinstance(setting, Expression) else ():
        if node.operation == "aggregate" and node.value not in ("min", "max"):
            raise PipelineError(f"{node.source} needs many records\nuse it in aggregate(...)")
    return setting


def loose(name: Any) -> Any:
    """Fold the name of a field, so that letter case and outer spaces do not count."""
    return unicodedata.normalize("NFKC", name).strip().casefold() if isinstance(name, str) else name
