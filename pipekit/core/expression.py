"""An expression over a record, as a setting, and the nodes of its tree."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pipekit.core.errors import PipelineError

AGGREGATES = (
    "count", "sum", "mean", "min", "max", "count_distinct", "median", "quantile", "stdev",
    "first", "last", "collect", "max_by", "min_by",
)  # fmt: skip
FIELDS = ("field", "optional field")
"""The operations that read a field."""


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
        """Whether its value depends on the time of the run."""
        return any(node.operation == "clock" or node.was_clock for node in self.walk())

    def walk(self) -> Iterator["Node"]:
        """Yield the node, and all nodes within it."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def holding(self, value: Any) -> dict[Any, Any]:
        """Make a record with one of the node's values in each field that it reads.

        That has a message hide the value, if one of those fields is secret.
        """
        return {node.value: value for node in self.walk() if node.operation in FIELDS}


@dataclass(frozen=True)
class Expression:
    """A checked expression. `bare` says that text can hold it without `expr("...")` around it."""

    root: Node
    source: str = field(compare=False)
    bare: bool = field(default=False, compare=False)
    why_no_text: str | None = field(default=None, compare=False)
    """If it calls a function that `source` cannot name, such as a lambda, the message for that."""

    def __repr__(self) -> str:
        return f"expr({self.source!r})"


def field_node(name: str) -> Node:
    """Make the node that reads a field."""
    return Node("field", name, (), name)


def for_one_record(setting: Any) -> Any:
    """Check that a setting holds no aggregate. `min` and `max` of one list are functions."""
    if isinstance(setting, Expression):
        for node in setting.root.walk():
            if node.operation == "aggregate" and node.value not in ("min", "max"):
                raise PipelineError(f"{node.source} needs many records\nuse it in aggregate(...)")
    return setting


def loose(name: Any) -> Any:
    """Fold the name of a field, so that letter case and outer spaces do not count."""
    if not isinstance(name, str):
        return name
    return unicodedata.normalize("NFKC", name).strip().casefold()
