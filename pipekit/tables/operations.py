"""The few operations that every built-in record stage is made of.

Each can `write` itself into the code for one dict, `apply` itself to a table, and `follow` the
header: the `Fields`, if they are known, and the types of those that a conversion has fixed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from pipekit.core.definition import SECRET_NAME
from pipekit.core.errors import DataError, show
from pipekit.core.nodes import Node
from pipekit.expressions.conversions import UNKNOWN, Ask, Evidence, source_of, with_spellings
from pipekit.expressions.inliner import Inliner, function_of_record
from pipekit.expressions.record_code import reshaper
from pipekit.runtime.protocols import Fields
from pipekit.tables.columns import Mask, Selection
from pipekit.tables.kernels import Kernel, why_not_on_columns
from pipekit.tables.table import RowsFailed, Table
from pipekit.values.fields import key_for, loose, matching
from pipekit.values.spellings import Spelling

Header = tuple[Fields | None, Mapping[str, type]]
Applied = tuple[Table, Selection | None]
"""A table, and which rows of the one before it has, unless it has them all."""


def masked(table: Table, flags: Sequence[bool]) -> Applied:
    mask = Mask(flags)
    return (table, None) if mask.size == len(table) else (table.take(mask), mask)


class Operation:
    @property
    def why_not_on_tables(self) -> str | None:
        return None

    def write(self, code: Inliner) -> str | None:
        raise NotImplementedError

    def apply(self, table: Table) -> Applied:
        raise NotImplementedError

    def follow(self, fields: Fields | None, types: Mapping[str, type]) -> Header:
        return fields, types

    def carry(self, evidence: Evidence) -> Evidence | None:
        """Return which fields still have the cells of the source."""
        return evidence

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> "Operation":
        return self


@dataclass
class Set(Operation):
    """Sets fields, all at once. With `adds`, they may be new, and with `is_exact`, new despite
    a field that differs only in letter case. The fields in `keeps` stay spelled as they were.
    """

    values: dict[Any, Node]
    types: dict[Any, type] = field(default_factory=dict)
    adds: bool = True
    keeps: Collection[Any] = ()
    is_exact: bool = False

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns(self.values.values())

    def write(self, code: Inliner) -> None:
        results = [code.value(node) for node in self.values.values()]
        for name, result in zip(self.values, results, strict=True):
            code.set(name, result, is_exact=self.is_exact)

    @cached_property
    def kernels(self) -> dict[Any, Kernel]:
        return {name: Kernel(node) for name, node in self.values.items()}

    def apply(self, table: Table) -> Applied:
        columns = dict(table.columns)
        for name, kernel in self.kernels.items():
            columns[self._key(columns, name)] = kernel(table)
        return Table(columns, len(table)), None

    def follow(self, fields: Fields | None, types: Mapping[str, type]) -> Header:
        changed = set(map(loose, self.values))
        types = {name: kind for name, kind in types.items() if loose(name) not in changed}
        types |= {key_for(fields or (), name): kind for name, kind in self.types.items()}
        if fields is not None and self.adds:
            fields = fields | {
                (key := self._key(fields, one)): fields.get(key) for one in self.values
            }
        return fields, types

    def _key(self, fields: Collection[Any], name: Any) -> Any:
        return name if self.is_exact else key_for(fields, name)

    def carry(self, evidence: Evidence) -> Evidence:
        changed = {name: node for name, node in self.values.items() if name not in self.keeps}
        return evidence.after({name: source_of(node) for name, node in changed.items()})

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> Operation:
        values = {name: with_spellings(node, ask) for name, node in self.values.items()}
        return replace(self, values=values)


@dataclass
class Change(Operation):
    """Changes each field that `chosen` picks from the header, by a node of one field."""

    chosen: Callable[[Collection[Any]], Collection[Any]]
    node: Node
    kernels: dict[Any, Kernel] = field(default_factory=dict)

    def write(self, code: Inliner) -> None:
        keys = code.for_shape(lambda fields: [*self.chosen(fields)], "keys", "the fields to change")
        code.edit()
        with code.block(f"for {(key := code.variable('key'))} in {keys}:"):
            code.line(f"item[{key}] = {self.node.value(code, code.assign(f'item[{key}]'))}")
        code.forget_values()

    def apply(self, table: Table) -> Applied:
        columns = dict(table.columns)
        for name in self.chosen(table.columns):
            kernel = self.kernels.get(name) or self.kernels.setdefault(name, Kernel(self.node))
            columns[name] = kernel.of_columns([columns[name]])
        return Table(columns, len(table)), None


@dataclass
class Keep(Operation):
    condition: Node

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns([self.condition])

    def write(self, code: Inliner) -> str:
        return code.holds(self.condition)

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.condition, is_condition=True)

    def apply(self, table: Table) -> Applied:
        return masked(table, self.kernel(table).values)

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> Operation:
        return replace(self, condition=with_spellings(self.condition, ask))


@dataclass
class Expect(Keep):
    """Fails a record for which the condition is not true."""

    reason: str

    def write(self, code: Inliner) -> None:  # type: ignore[override]
        with code.block(f"if not {code.holds(self.condition)}:"):
            code.line(f"raise {code.constant(self._error, 'unexpected')}(item)")

    def _error(self, item: Any) -> DataError:
        error = DataError(self.reason)
        names = dict.fromkeys(
            one.value for one in self.condition.walk() if one.operation == "field"
        )
        for key in (key_for(item, name) for name in names if not SECRET_NAME.search(str(name))):
            if key in item:
                error.add_note(f"{key} is {show(item[key])}")
        return error

    def apply(self, table: Table) -> Applied:
        if not all(flags := self.kernel(table).values):
            raise RowsFailed([row for row, flag in enumerate(flags) if not flag])
        return table, None


@dataclass
class ByHeader(Operation):
    """An operation that depends on the fields. `make` takes what `choose` finds among them."""

    choose: Callable[[Collection[Any]], Any]
    make: Callable[[Any], Operation]
    ask: Ask | None = None

    def __post_init__(self) -> None:
        self._made = lru_cache(maxsize=64)(self._make)
        self._function = lru_cache(maxsize=64)(
            lambda chosen: function_of_record([self._made(chosen)])
        )

    def _make(self, chosen: Any) -> Operation:
        return self.make(chosen).with_spellings(self.ask, ()) if self.ask else self.make(chosen)

    def write(self, code: Inliner) -> None:
        def resolve(fields: Collection[Any]) -> Any:
            return self._function(self.choose(fields))

        code.replace(
            f"{code.for_shape(resolve, 'change', 'what changes its fields')}(item)", fresh=True
        )

    def apply(self, table: Table) -> Applied:
        return self._made(self.choose(table.columns)).apply(table)

    def follow(self, fields: Fields | None, types: Mapping[str, type]) -> Header:
        return self._made(self.choose(fields)).follow(fields, types) if fields else (fields, {})

    def carry(self, evidence: Evidence) -> Evidence | None:
        with suppress(DataError):
            return self.make(self.choose(evidence.fields)).carry(evidence)
        return None

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> Operation:
        """Ask now for the fields that are known. Any that comes later has no evidence."""
        known: dict[Any, Spelling] = {}
        with suppress(DataError):
            self.make(self.choose(fields)).with_spellings(
                lambda *one: known.setdefault(one, ask(*one)), ()
            )
        return replace(self, ask=lambda *one: known.get(one) or ask(UNKNOWN, one[1]))


@dataclass
class Reshape(Operation):
    """Picks, orders and names the fields. `choose` maps each new name to an old one.

    `names` are the new names, if they do not depend on the old. `find` gives the fields that a
    name stands for.
    """

    choose: Callable[[Collection[Any], Callable[..., list[Any]]], dict[Any, Any]]
    names: Collection[Any] | None = None
    find: Callable[..., list[Any]] = matching

    def sources(self, fields: Collection[Any]) -> dict[Any, Any]:
        return self.choose(fields, self.find)

    def carry(self, evidence: Evidence) -> Evidence | None:
        with suppress(DataError):
            sources = self.choose(evidence.fields, partial(matching, needs_one=False))
            return evidence.after(sources, has_others=False)
        return None

    def write(self, code: Inliner) -> None:
        in_place = code.is_private
        if self.find is not matching:
            code.replace(fresh=in_place)  # it must not hear of records that an earlier stage drops

        def resolve(fields: Collection[Any]) -> Any:
            return reshaper(fields, self.sources(fields), in_place=in_place)

        function = code.for_shape(resolve, "reshape", "what gives the record its new fields")
        code.replace(f"{function}(item)", fresh=True)

    def apply(self, table: Table) -> Applied:
        sources = self.sources(table.columns).items()
        return Table({new: table.columns[old] for new, old in sources}, len(table)), None

    def follow(self, fields: Fields | None, types: Mapping[str, type]) -> Header:
        if not fields:
            return fields if self.names is None else dict.fromkeys(self.names), {}
        sources = self.sources(fields).items()
        types = {new: types[old] for new, old in sources if old in types}
        return {new: fields[old] for new, old in sources}, types


@dataclass
class Become(Operation):
    """Puts a value in the place of the record."""

    value: Node

    @property
    def why_not_on_tables(self) -> str:
        return "it gives no record"

    def write(self, code: Inliner) -> None:
        code.replace(code.value(self.value))

    def carry(self, evidence: Evidence) -> Evidence:
        return evidence.after({None: source_of(self.value)}, has_others=False)

    def follow(self, fields: Fields | None, types: Mapping[str, type]) -> Header:
        return None, {}
