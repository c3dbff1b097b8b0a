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
    """One operation in the tree of an expression.

    `value` is its constant, field name, operator or function, and `source` is its text.
    """

    operation: str
    value: Any = None
    operands: tuple["Node", ...] = ()
    source: str = field(default="", compare=False)
    was_clock: bool = field(default=False, compare=False)
    """Whether it is a constant that was computed from the time of the run."""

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
        """Return a record that has `value` in each field that the node reads.

        Give it to `DataError.showing`, so that the value is hidden if one of those fields is
        secret.
        """
        return {node.value: value for node in self.walk() if node.operation in FIELDS}


@dataclass(frozen=True)
class Expression:
    """An expression that has been parsed and checked.

    If it is `bare`, the text form writes it without `expr("...")` around it.
    """

    root: Node
    source: str = field(compare=False)
    bare: bool = field(default=False, compare=False)
    why_no_text: str | None = field(default=None, compare=False)
    """The reason why it cannot be saved, if it calls a function with no name, such as a lambda."""

    def __repr__(self) -> str:
        return f"expr({self.source!r})"


def field_node(name: str) -> Node:
    """Return the node that reads a field."""
    return Node("field", name, (), name)


def for_one_record(setting: Any) -> Any:
    """Refuse an aggregate in a setting that is computed for each record.

    `min` and `max` pass, as they are also functions of one list.
    """
    if isinstance(setting, Expression):
        for node in setting.root.walk():
            if node.operation == "aggregate" and node.value not in ("min", "max"):
                raise PipelineError(f"{node.source} needs many records\nuse it in aggregate(...)")
    return setting


def loose(name: Any) -> Any:
    """Normalise the name of a field, so that letter case and outer spaces do not count."""
    if not isinstance(name, str):
        return name
    return unicodedata.normalize("NFKC", name).strip().casefold()
