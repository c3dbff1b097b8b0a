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
from pipekit.values.spellings import Question, Spelling

Find = Callable[[Collection[Any], Any], list[Any]]
"""Takes the names of a record's fields and one name, and gives the fields that it stands for."""
Applied = tuple[Table, Selection | None]
"""The table that a step gives, and which rows of its input it has kept, or None for all."""


def masked(table: Table, flags: Sequence[bool]) -> Applied:
    """Keep the rows of a table whose flag is true."""
    mask = Mask(flags)
    if mask.size == len(table):
        return table, None
    return table.take(mask), mask


class Operation:
    """One step of a record stage, which means the same for a dict and for a table."""

    @property
    def why_not_on_tables(self) -> str | None:
        """The reason why it needs each record as a dict, if it does."""
        return None

    def write(self, code: Inliner) -> str | None:
        """Write the code for the record in `item`. A filter returns its test for keeping that."""
        raise NotImplementedError

    def apply(self, table: Table) -> Applied:
        """Apply it to all rows of a table. Raise `RowsFailed` to have some go on as records."""
        raise NotImplementedError

    def schema_after(self, schema: Schema) -> Schema:
        """Return what is known of the fields after it."""
        return schema

    def watched(self, find: Find) -> "Operation":
        """Return a copy that looks up its fields with `find`, which notes those that are absent."""
        return self

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> "Operation":
        """Return a copy in which each conversion knows how its column spells numbers or dates."""
        return self


@dataclass
class Set(Operation):
    """Sets fields, all at once: each value is computed from the record as it was before."""

    values: dict[Any, Node]
    types: dict[Any, type] = field(default_factory=dict)
    """The type that a field is known to get."""
    adds: bool = True
    """The fields may be new."""
    keeps: Collection[Any] = ()
    """The fields whose cells stay spelled as they were."""
    is_exact: bool = False
    """A field is new even if another differs from it only in letter case."""

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns(self.values.values())

    def write(self, code: Inliner) -> None:
        results = [code.value(node) for node in self.values.values()]
        for name, result in zip(self.values, results, strict=True):
            code.set(name, result, is_exact=self.is_exact)

    @cached_property
    def kernels(self) -> dict[Any, Kernel]:
        """For each field, what computes its column from a table."""
        return {name: Kernel(node) for name, node in self.values.items()}

    def apply(self, table: Table) -> Applied:
        columns = dict(table.columns)
        for name, kernel in self.kernels.items():
            columns[self._key(columns, name)] = kernel(table)
        return Table(columns, len(table)), None

    def schema_after(self, schema: Schema) -> Schema:
        changed = {}
        for name, node in self.values.items():
            key = self._key(schema.fields, name)
            is_listed = key in schema.fields
            if schema.is_complete and not self.adds and not is_listed:
                continue  # the first record will fail
            before = schema[name]
            after = schema.computed_by(node)._replace(type=self.types.get(name))
            if is_listed:
                after = after._replace(source=before.source)
            if name in self.keeps:
                after = after._replace(column=before.column)
            changed[key] = after
        return schema.with_fields(changed)

    def _key(self, fields: Collection[Any], name: Any) -> Any:
        """Return the key under which a field is set, among some that exist."""
        if self.is_exact:
            return name
        return key_for(fields, name)

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> Operation:
        values = {name: with_spellings(node, ask) for name, node in self.values.items()}
        return replace(self, values=values)


@dataclass
class Change(Operation):
    """Makes the same change to each of some fields."""

    chosen: Callable[[Collection[Any]], Collection[Any]]
    """Takes the names of a record's fields, and returns those to change."""
    node: Node
    """A "code" node of one field, which gives the new value."""
    kernels: dict[Any, Kernel] = field(default_factory=dict)

    def write(self, code: Inliner) -> None:
        keys = code.for_shape(lambda fields: [*self.chosen(fields)], "keys", "the fields to change")
        code.edit()
        key = code.variable("key")
        with code.block(f"for {key} in {keys}:"):
            write_change = self.node.value
            value = code.assign(f"item[{key}]")
            code.line(f"item[{key}] = {write_change(code, value)}")
        code.forget_values()

    def apply(self, table: Table) -> Applied:
        columns = dict(table.columns)
        for name in self.chosen(table.columns):
            if name not in self.kernels:  # each field has its own, which remembers its values
                self.kernels[name] = Kernel(self.node)
            columns[name] = self.kernels[name].of_columns([columns[name]])
        return Table(columns, len(table)), None


@dataclass
class Keep(Operation):
    """Drops a record for which the condition is not true."""

    condition: Node

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns([self.condition])

    def write(self, code: Inliner) -> str:
        return code.holds(self.condition)

    @cached_property
    def kernel(self) -> Kernel:
        """What tests the condition for all rows of a table."""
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
            make_error = code.constant(self._error, "unexpected")
            code.line(f"raise {make_error}(item)")

    def _error(self, item: Any) -> DataError:
        """Make the error, with a note for each field of the condition that is no secret."""
        error = DataError(self.reason)
        names = [node.value for node in self.condition.walk() if node.operation == "field"]
        for name in dict.fromkeys(names):
            if is_secret_name(name):
                continue
            key = key_for(item, name)
            if key in item:
                error.add_note(f"{key} is {show(item[key])}")
        return error

    def apply(self, table: Table) -> Applied:
        flags = self.kernel(table).values
        if not all(flags):
            raise RowsFailed([row for row, flag in enumerate(flags) if not flag])
        return table, None


@dataclass
class ByHeader(Operation):
    """An operation that can be made only once the names of a record's fields are known."""

    choose: Callable[[Collection[Any]], Any]
    """Takes the names, and returns a hashable value with all that the operation depends on."""
    make: Callable[[Any], Operation]
    """Takes what `choose` has returned, and makes the operation."""
    ask: Ask | None = None
    """Gives the conversions of each operation their spellings."""

    def __post_init__(self) -> None:
        self._made = lru_cache(maxsize=64)(self._make)
        self._function = lru_cache(maxsize=64)(self._make_function)

    def _make(self, chosen: Any) -> Operation:
        operation = self.make(chosen)
        if self.ask is None:
            return operation
        return operation.with_spellings(self.ask, ())

    def _make_function(self, chosen: Any) -> Callable[[Any], Any]:
        return function_of_record([self._made(chosen)])

    def write(self, code: Inliner) -> None:
        def resolve(fields: Collection[Any]) -> Any:
            return self._function(self.choose(fields))

        function = code.for_shape(resolve, "change", "what changes its fields")
        code.replace(f"{function}(item)", fresh=True)

    def apply(self, table: Table) -> Applied:
        return self._made(self.choose(table.columns)).apply(table)

    def schema_after(self, schema: Schema) -> Schema:
        if not schema.names:
            return schema
        return self._made(self.choose(schema.names)).schema_after(schema)

    def with_spellings(self, ask: Ask, fields: Collection[Any]) -> Operation:
        """Ask now about the fields that are known. Any that comes later has no sample."""
        answers: dict[tuple[Any, Question], Spelling] = {}

        def ask_now(name: Any, question: Question) -> Spelling:
            return answers.setdefault((name, question), ask(name, question))

        def ask_later(name: Any, question: Question) -> Spelling:
            return answers.get((name, question)) or ask(UNKNOWN, question)

        with suppress(DataError):  # a field that is missing is reported for the first record
            self.make(self.choose(fields)).with_spellings(ask_now, ())
        return replace(self, ask=ask_later)


@dataclass
class Reshape(Operation):
    """Picks, orders and names the fields."""

    choose: Callable[[Collection[Any], Find], dict[Any, Any]]
    """Takes the old names, and maps each new name to one of them."""
    reads: Collection[Any] = ()
    """The fields that every record must have."""
    fixes_fields: bool = False
    """The new names do not depend on the old."""
    find: Find = matching

    def sources(self, fields: Collection[Any]) -> dict[Any, Any]:
        """Return the old field for each new one."""
        return self.choose(fields, self.find)

    def write(self, code: Inliner) -> None:
        in_place = code.is_private
        if self.find is not matching:
            # This `find` notes absent fields, so it must not see the records that an earlier stage
            # drops. Ending the shared look-up gives it one of its own.
            code.replace(fresh=in_place)

        def resolve(fields: Collection[Any]) -> Any:
            return reshaper(fields, self.sources(fields), in_place=in_place)

        function = code.for_shape(resolve, "reshape", "what gives the record its new fields")
        code.replace(f"{function}(item)", fresh=True)

    def apply(self, table: Table) -> Applied:
        sources = self.sources(table.columns)
        columns = {new: table.columns[old] for new, old in sources.items()}
        return Table(columns, len(table)), None

    def schema_after(self, schema: Schema) -> Schema:
        is_known = schema.is_complete and bool(schema.names)
        if is_known:
            sources = self.sources(schema.names)
        else:
            # Follow the fields that are known or needed. A pattern may match none of those.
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
