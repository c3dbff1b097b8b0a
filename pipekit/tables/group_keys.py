"""The keys that `by=` names, and numbering the groups that they make."""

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
from pipekit.tables.keys import KeyTypes, Numbers, key_of
from pipekit.tables.schema import Field, Schema
from pipekit.tables.table import RowsFailed, Table


def _root_of(setting: Any) -> Node | None:
    if isinstance(setting, Formula):
        setting = setting.expression
    if isinstance(setting, Expression):
        return setting.root
    return setting if isinstance(setting, Node) else None


def keys_named(by: Any) -> dict[str, Node]:
    """Return the name and the expression of each key."""
    if by is None:
        return {}
    if isinstance(by, str):
        return {by: field_node(by)}
    if isinstance(by, list | tuple):
        return {name: node for one in by for name, node in keys_named(one).items()}
    root = _root_of(by)
    if root is None and callable(by):
        nested = as_nested(by)
        bound = tuple(map(nested.binder.bind_for_items, nested.stages))
        name = name_of(nested.stages[-1].definition.func)
        return {name: Node("own stage", bound, (Node("row"),))}
    if root is None:
        raise ValueError(f"{show(by)} is not a field's name, a list of them or an expression")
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


def check_by(by: Any) -> Any:
    """Refuse a setting that names no keys, or that needs many records."""
    keys_named(by)
    return for_one_record(by)


def tuple_of(nodes: Iterable[Node]) -> Callable[[Any], Any]:
    """Make a function from an item to the values of some expressions."""
    return compile_expression(Node("tuple", None, tuple(nodes)))


class GroupKey:
    """A sort key that is the number of an item's group. `keys` has the values of each group."""

    def __init__(self, by: Any) -> None:
        self.nodes = list(keys_named(by).values())
        self.numbers = Numbers()
        self.keys: list[Sequence[Any]] = []
        self.types = KeyTypes(self.nodes, self.numbers)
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
    return {
        name: Field().marked_like(schema.computed_by(one)) for name, one in keys_named(by).items()
    }
