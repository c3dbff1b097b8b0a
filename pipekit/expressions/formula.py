"""`Formula`, which is what a stage's function is given for a setting that is an expression.

Making one reads the expression's variables, binds the stages that it calls, and computes the times
that are the same for every record.
"""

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

_PURE_OPERATIONS = ("arithmetic", "function", "attribute", "time method")
"""The operations on a time whose result depends only on their operands."""


def _is_span(node: Node) -> bool:
    """Tell whether a node is `timedelta(...)`, or a sum, multiple or choice of those."""
    match node.operation, node.value:
        case "span", _:
            return True
        case "choice", _:
            return all(map(_is_span, node.operands[1:]))  # the first operand is the test
        case "arithmetic", "*":
            return any(map(_is_span, node.operands))
        case (("arithmetic" | "sign"), ("+" | "-")):
            return all(map(_is_span, node.operands))
    return False


def _as_interval(node: Node) -> Node:
    """Make a span an interval, which keeps its days apart from its hours. Other nodes stay."""
    if not _is_span(node):
        return node
    if node.operation == "span":
        return replace(node, operation="interval")
    return replace(node, operands=tuple(map(_as_interval, node.operands)))


def _by_the_calendar(node: Node) -> Node:
    """Make a `timedelta(days=...)` follow the calendar, if it is added to what is no span."""
    is_sum = node.operation == "arithmetic" and node.value in ("+", "-")
    if not is_sum or _is_span(node):
        return node
    return replace(node, operands=tuple(map(_as_interval, node.operands)))


def _is_fixed_time(node: Node) -> bool:
    """Tell whether a node works on times or spans, and gives the same for every record."""
    if any(operand.operation != "constant" for operand in node.operands):
        return False
    if node.operation == "clock":
        return bool(node.value.instant)  # only a run fixes the time
    if node.operation in _PURE_OPERATIONS:
        return any(isinstance(operand.value, date | timedelta) for operand in node.operands)
    return node.operation in ("span", "interval")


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
            # In a run, `float` refuses `1.299` if a file may use the point for thousands.
            spelling = self.binder.unknown_spelling
            if spelling and source_of(node.operands[0]) is not RESPELLED:
                operands = (*operands, Node("constant", spelling))
        return _folded(replace(node, value=value, operands=operands))

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        """The generated function that evaluates the expression for one record."""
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
