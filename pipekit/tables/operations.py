"""The few operations that every built-in record stage is made of.

Each can `write` itself into the code for one dict, `apply` itself to a table, and give the
`schema_after` it.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from pipekit.core.credentials import is_secret_name
from pipekit.core.errors import DataError, show
from pipekit.core.expression import Node
from pipekit.expressions.conversions import UNKNOWN, Ask, with_spellings
from pipekit.expressions.inliner import Inliner, function_of_record
from pipekit.expressions.record_code import reshaper
from pipekit.tables.columns import Mask, Selection
from pipekit.tables.kernels import Kernel, why_not_on_columns
from pipekit.tables.schema import Schema
from pipekit.tables.table import RowsFailed, Table
from pipekit.values.fields import key_for, matching
from pipekit.values.spellings import Spelling

Find = Callable[[Collection[Any], Any], list[Any]]
"""Takes the names of a record's fields and one name, and gives the fields that it stands for."""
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

    def schema_after(self, schema: Schema) -> Schema:
        return schema

    def watched(self, find: Find) -> "Operation":
        """Return it for a run in which records may lack its fields. It must `find` them so."""
        return self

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

    def schema_after(self, schema: Schema) -> Schema:
        changed = {}
        for name, node in self.values.items():
            key, before = self._key(schema.fields, name), schema[name]
            if schema.is_complete and not self.adds and key not in schema.fields:
                continue  # the first record will fail
            made = schema.computed_by(node)
            changed[key] = made._replace(
                source=before.source if key in schema.fields else None,
                column=before.column if name in self.keeps else made.column,
                type=self.types.get(name),
            )
        return schema.with_fields(changed)

    def _key(self, fields: Collection[Any], name: Any) -> Any:
        return name if self.is_exact else key_for(fields, name)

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
        for key in (key_for(item, name) for name in names if not is_secret_name(name)):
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

    def schema_after(self, schema: Schema) -> Schema:
        if not schema.names:
            return schema
        return self._made(self.choose(schema.names)).schema_after(schema)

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

    It `reads` some fields that every record must have. `fixes_fields` says that the new names do
    not depend on the old. `find` gives the fields that a name stands for.
    """

    choose: Callable[[Collection[Any], Find], dict[Any, Any]]
    reads: Collection[Any] = ()
    fixes_fields: bool = False
    find: Find = matching

    def sources(self, fields: Collection[Any]) -> dict[Any, Any]:
        return self.choose(fields, self.find)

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

    def schema_after(self, schema: Schema) -> Schema:
        is_known = schema.is_complete and bool(schema.names)
        if is_known:
            sources = self.sources(schema.names)
        else:
            names = schema.opened().with_names(self.reads).names
            sources = self.choose(names, partial(matching, needs_one=False))
        fields = {new: schema[old] for new, old in sources.items()}
        return schema.with_only(fields, is_complete=is_known or self.fixes_fields)

    def watched(self, find: Find) -> Operation:
        return replace(self, find=find)


@dataclass
class Become(Operation):
    """Puts a value in the place of the record."""

    value: Node

    @property
    def why_not_on_tables(self) -> str:
        return "it gives no record"

    def write(self, code: Inliner) -> None:
        code.replace(code.value(self.value))

    def schema_after(self, schema: Schema) -> Schema:
        return schema.with_only({None: schema.computed_by(self.value)}, is_complete=False)
