"""An expression as the setting that a stage's function is given."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.expression import Expression, Node
from pipekit.core.references import Env
from pipekit.expressions.calls import bound_stages
from pipekit.expressions.conversions import RESPELLED, source_of
from pipekit.expressions.inliner import compile_expression

_PURE = ("arithmetic", "function", "attribute", "time method")
_SPANS = ("span", "interval")


def _as_interval(node: Node) -> Node | None:
    """If a node is made of `timedelta(...)`, return one that keeps its days apart."""
    if node.operation == "span":
        return replace(node, operation="interval")
    if node.operation not in ("sign", "arithmetic", "choice"):
        return None
    intervals = [_as_interval(operand) for operand in node.operands]
    if node.operation == "choice":
        is_interval = all(intervals[1:])  # the first operand is the test
    elif node.value == "*":
        is_interval = any(intervals)
    else:
        is_interval = node.value in ("+", "-") and all(intervals)
    if not is_interval:
        return None
    pairs = zip(intervals, node.operands, strict=True)
    return replace(node, operands=tuple(interval or operand for interval, operand in pairs))


def _by_the_calendar(node: Node) -> Node:
    """Have a `timedelta(days=...)` that is added to something follow the calendar."""
    is_sum = node.operation == "arithmetic" and node.value in ("+", "-")
    if not is_sum or _as_interval(node):
        return node
    operands = tuple(_as_interval(operand) or operand for operand in node.operands)
    return replace(node, operands=operands)


def _is_fixed_time(node: Node) -> bool:
    """Tell whether a node works on times or spans, and gives the same for every record."""
    if any(operand.operation != "constant" for operand in node.operands):
        return False
    if node.operation == "clock":
        return bool(node.value.instant)
    if node.operation in _PURE:
        return any(isinstance(operand.value, date | timedelta) for operand in node.operands)
    return node.operation in _SPANS


def _folded(node: Node) -> Node:
    """Replace a time or a span that is the same for every record by its value."""
    if not _is_fixed_time(node):
        return node
    try:
        value = compile_expression(node)(None)
    except Exception:
        return node  # it fails again for the first record, where the error gets a position
    return Node("constant", value, (), node.source, was_clock=node.reads_clock)


class Formula:
    """A function of the record, with the variables and stages of its expression resolved.

    If it `is_condition`, it gives True or False, and fails where the expression gives text.
    """

    def __init__(self, expression: Expression, binder: Binder, *, is_condition: bool) -> None:
        self.binder = binder
        self.is_condition = is_condition
        self.expression = replace(expression, root=self._resolved(expression.root))

    def _resolved(self, node: Node) -> Node:
        """Return a node with its variables read, its stages bound and its fixed times folded."""
        node = _by_the_calendar(node)
        value = node.value
        operands = tuple(map(self._resolved, node.operands))
        if isinstance(value, Env):
            value = self.binder.environment(value.name)
        elif node.operation in ("stage", "own stage"):
            value = bound_stages(node, self.binder)
        elif node.operation == "function" and value == "float":
            spelling = self.binder.unknown_spelling
            if spelling and source_of(node.operands[0]) is not RESPELLED:
                operands = (*operands, Node("constant", spelling))
        return _folded(replace(node, value=value, operands=operands))

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        return compile_expression(self.expression.root, is_condition=self.is_condition)

    def __call__(self, item: Any) -> Any:
        return self.function(item)


def node_of(setting: Any) -> Node:
    """Return the node of an expression, of a function of the record, or of a constant."""
    if isinstance(setting, Formula):
        return setting.expression.root
    if callable(setting):
        return Node("call", setting, (Node("row"),))
    return Node("constant", setting)
