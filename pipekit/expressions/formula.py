"""An expression as the setting that a stage's function is given."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.expression import Expression, Node
from pipekit.core.references import Env
from pipekit.expressions.conversions import RESPELLED, source_of
from pipekit.expressions.inliner import compile_expression
from pipekit.values.spellings import of_field

_PURE = ("arithmetic", "function", "attribute", "time method")
_SPANS = ("span", "interval")


def _as_interval(node: Node) -> Node | None:
    """If a node is made of `timedelta(...)`, return one that keeps its days apart."""
    if node.operation == "span":
        return replace(node, operation="interval")
    if node.operation not in ("sign", "arithmetic", "choice"):
        return None
    parts = list(map(_as_interval, node.operands))
    if node.operation == "choice":
        is_interval = all(parts[1:])
    elif node.value == "*":
        is_interval = any(parts)
    else:
        is_interval = node.value in ("+", "-") and all(parts)
    if not is_interval:
        return None
    operands = (part or one for part, one in zip(parts, node.operands, strict=True))
    return replace(node, operands=tuple(operands))


def _by_the_calendar(node: Node) -> Node:
    """Have a `timedelta(days=...)` that is added to something follow the calendar."""
    if node.operation == "arithmetic" and node.value in ("+", "-") and not _as_interval(node):
        return replace(node, operands=tuple(_as_interval(one) or one for one in node.operands))
    return node


def _folded(node: Node) -> Node:
    """Work out once a time or a span that is the same for every record."""
    values = [one.value for one in node.operands if one.operation == "constant"]
    is_time = node.operation in _SPANS or (node.operation == "clock" and node.value.instant)
    is_time = is_time or (
        node.operation in _PURE and any(isinstance(one, date | timedelta) for one in values)
    )
    if is_time and len(values) == len(node.operands):
        with suppress(Exception):  # it fails again, for the first record
            value = compile_expression(node)(None)
            return Node("constant", value, (), node.source, was_clock=node.reads_clock)
    return node


class Formula:
    """A function of the record, with the variables and stages of its expression resolved.

    If it `is_condition`, it gives True or False, and fails where the expression gives text.
    """

    def __init__(self, expression: Expression, binder: Binder, *, is_condition: bool) -> None:
        self.binder, self.is_condition = binder, is_condition
        self.expression = replace(expression, root=self._resolved(expression.root))

    def _resolved(self, node: Node) -> Node:
        node = _by_the_calendar(node)
        value, operands = node.value, tuple(map(self._resolved, node.operands))
        if isinstance(value, Env):
            value = self.binder.environment(value.name)
        elif node.operation in ("stage", "own stage"):
            name = node.operands[0].source
            stages = map(self.binder.bind_for_items, value)
            value = tuple(bound._replace(func=of_field(bound.func, name)) for bound in stages)
        elif (node.operation, value) == ("function", "float"):
            spelling = self.binder.unknown_spelling
            if spelling and source_of(node.operands[0]) is not RESPELLED:
                operands = *operands, Node("constant", spelling)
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
