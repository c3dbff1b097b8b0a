"""The `by=` setting: the keys that it names, and the number of each item's group."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any

from pipekit.core.binder import as_nested
from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.errors import show
from pipekit.core.expression import Expression, Node, field_node, for_one_record
from pipekit.core.labels import name_of
from pipekit.core.traits import Role
from pipekit.expressions.formula import Formula
from pipekit.expressions.inliner import compile_expression
from pipekit.tables.kernels import Kernel
from pipekit.tables.keys import KeyChecker, Numbers, key_of
from pipekit.tables.schema import Field, Schema
from pipekit.tables.table import RowsFailed, Table


def _expression_of(setting: Any) -> Node | None:
    """Return the tree of a setting that is an expression in any form, or else None."""
    if isinstance(setting, Formula):
        setting = setting.expression
    if isinstance(setting, Expression):
        return setting.root
    if isinstance(setting, Node):
        return setting
    return None


def keys_named(by: Any) -> dict[str, Node]:
    """Return the name and the expression of each key that a `by=` setting names."""
    if by is None:
        return {}
    if isinstance(by, str):
        return {by: field_node(by)}
    if isinstance(by, list | tuple):
        keys: dict[str, Node] = {}
        for one in by:
            keys |= keys_named(one)
        return keys
    expression = _expression_of(by)
    if expression is not None:
        return _keys_of_expression(expression)
    if callable(by):
        return _key_of_function(by)
    raise ValueError(f"{show(by)} is not a field's name, a list of them or an expression")


def _keys_of_expression(root: Node) -> dict[str, Node]:
    """Return the keys of an expression. A dict names its keys, and a list has several."""
    if root.operation == "dict":
        names = root.operands[::2]
        values = root.operands[1::2]
        if all(name.operation == "constant" for name in names):
            return {name.value: value for name, value in zip(names, values, strict=True)}
    if root.operation in ("list", "tuple"):
        return keys_named(root.operands)
    if root.operation == "constant":
        return keys_named(root.value)
    return {root.source: root}


def _key_of_function(function: Any) -> dict[str, Node]:
    """Return the key that a function or a pipeline gives for an item. Its last stage names it."""
    nested = as_nested(function)
    bound = tuple(map(nested.binder.bind_for_items, nested.stages))
    name = name_of(nested.stages[-1].definition.func)
    return {name: Node("own stage", bound, (Node("row"),))}


def check_by(by: Any) -> Any:
    """Refuse a setting that names no keys, or that needs many records."""
    keys_named(by)
    return for_one_record(by)


def tuple_of(nodes: Iterable[Node]) -> Callable[[Any], Any]:
    """Make a function from an item to the values of some expressions."""
    return compile_expression(Node("tuple", None, tuple(nodes)))


class GroupKey:
    """A sort key that is the number of an item's group. Groups count from 0, as they appear."""

    def __init__(self, by: Any) -> None:
        self.nodes = list(keys_named(by).values())
        self.numbers = Numbers()
        self.keys: list[Sequence[Any]] = []
        """For each group, the values of the key as its first item has them."""
        self.types = KeyChecker(self.nodes, self.numbers)
        self.values = tuple_of(self.nodes)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return list(map(Kernel, self.nodes))

    def of_item(self, item: Any) -> int:
        """Return the number of an item's group."""
        values = self.values(item)
        key = key_of(values)
        if key not in self.numbers:
            self.types.admit(values)
            self.keys.append(snapshot(values))
        return self.numbers[key]

    def of_table(self, table: Table) -> Sequence[int]:
        """Return the number of each row's group."""
        columns = [kernel(table) for kernel in self.kernels]
        are_immutable = all(column.types <= IMMUTABLE for column in columns)
        if not (are_immutable and self.types.admits(columns)):
            raise RowsFailed(range(len(table)))
        numbers = self.numbers.of_columns(columns, len(table))
        self.keys += self.numbers.first_rows(columns, numbers, len(self.keys))
        return numbers


By = Annotated[Any, check_by, Role.FIELD, Role.FUNCTION]
"""A setting that names the keys of groups. The stage must list it among its `expressions`."""


def key_fields(schema: Schema, by: Any) -> dict[str, Field]:
    """Return the fields that the keys of groups become."""
    fields = {}
    for name, node in keys_named(by).items():
        fields[name] = Field().marked_like(schema.computed_by(node))
    return fields
