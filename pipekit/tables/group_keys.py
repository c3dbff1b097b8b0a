"""The keys that `by=` names, and numbering the groups that they make."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.errors import show
from pipekit.core.labels import name_of
from pipekit.core.loops import compile_expression
from pipekit.core.nodes import FIELDS, Node, field_node
from pipekit.core.settings import stages_of
from pipekit.expressions.grammar import for_one_record
from pipekit.runtime.needs import Grouping, Needs
from pipekit.tables.kernels import Kernel
from pipekit.tables.keys import KeyTypes, Numbers, key_of
from pipekit.tables.table import RowsFailed, Table


def keys_named(by: Any) -> dict[str, Node]:
    """Return the name and the expression of each key."""
    if by is None:
        return {}
    if isinstance(by, str):
        return {by: field_node(by)}
    if isinstance(by, list | tuple):
        return {name: node for one in by for name, node in keys_named(one).items()}
    root = by if isinstance(by, Node) else getattr(getattr(by, "expression", by), "root", None)
    if root is None and callable(by):
        stages = getattr(by, "stages", None) or stages_of(by)
        bound = tuple(map(getattr(by, "binder", Binder()).bind_for_items, stages))
        return {name_of(stages[-1].definition.func): Node("own stage", bound, (Node("row"),))}
    if root is None:
        raise ValueError(f"{show(by)} is not a field's name, a list of them or an expression")
    names, values = root.operands[::2], root.operands[1::2]
    if root.operation == "dict" and all(name.operation == "constant" for name in names):
        return {name.value: value for name, value in zip(names, values, strict=True)}
    if root.operation in ("list", "tuple"):
        return keys_named(root.operands)
    return keys_named(root.value) if root.operation == "constant" else {root.source: root}


def needs_whole_groups(by: Any, *, keeps_latest_by: str | None = None) -> Needs:
    """Return the needs of a stage whose results are wrong for only a part of a group."""
    keys = {name: field_of(node) for name, node in keys_named(by).items()}
    return Needs(grouping=Grouping(keys, keeps_latest_by))


def field_of(node: Node) -> str | None:
    """Return the field's name, if the expression is just a field."""
    if node.operation in FIELDS and isinstance(node.value, str):
        return node.value
    return None


def check_by(by: Any) -> Any:
    keys_named(by)
    return for_one_record(by)


def tuple_of(nodes: Iterable[Node]) -> Callable[[Any], Any]:
    return compile_expression(Node("tuple", None, tuple(nodes)))


class GroupKey:
    """A sort key that is the number of an item's group. `keys` has the values of each group."""

    suspects = None

    def __init__(self, by: Any) -> None:
        self.nodes = list(keys_named(by).values())
        self.numbers, self.keys = Numbers(), list[Sequence[Any]]()
        self.types, self.values = KeyTypes(self.nodes, self.numbers), tuple_of(self.nodes)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return list(map(Kernel, self.nodes))

    def of_item(self, item: Any) -> int:
        values = self.values(item)
        if (key := key_of(values)) not in self.numbers:
            self.types.admit(values)
            self.keys.append(snapshot(values))
        return self.numbers[key]

    def of_table(self, table: Table) -> Sequence[int]:
        columns = [kernel(table) for kernel in self.kernels]
        if not (all(one.types <= IMMUTABLE for one in columns) and self.types.admits(columns)):
            raise RowsFailed(range(len(table)))
        numbers = self.numbers.of_columns(columns, len(table))
        self.keys += self.numbers.first_rows(columns, numbers, len(self.keys))
        return numbers
