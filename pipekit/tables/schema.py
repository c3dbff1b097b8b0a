"""The schema: what is known of the fields of some records before any of them is read.

A source gives the first `Schema`, and `follow` takes it through the stages by what each declares.
Conversions learn from it how their column is spelled, sinks which fields and types to expect, and
errors which fields to hide. A field's marks are the two facts that pass on to all that is computed
from it: that it is secret, and that it depends on the time of the run.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pipekit.core.binder import Binder, Nested
from pipekit.core.credentials import is_secret_name
from pipekit.core.errors import DataError
from pipekit.core.expression import FIELDS, Node, loose
from pipekit.core.stage import Chain, Stage, rebuild
from pipekit.core.traits import Role
from pipekit.expressions.conversions import (
    RESPELLED,
    UNKNOWN,
    Ask,
    NoColumn,
    converts,
    in_column,
    source_of,
)
from pipekit.values.spellings import PLAIN, Question, Spelling

if TYPE_CHECKING:
    from pipekit.tables.samples import Sample

Header = dict[Any, str | None]
"""The names of all fields, in order. Each has the name of the source's field that it is, if any."""
AskOfColumn = Callable[[Any, Any, Question], Spelling]
"""Takes a field's name, its column in the sample, and a question about that."""


class Field(NamedTuple):
    """What is known of one field."""

    source: str | None = None
    """The source's field that it is, even if it has been renamed or converted."""
    column: Any = UNKNOWN
    """The source's column whose cells it still has, a tuple of several, or else a `NoColumn`."""
    type: "type | None" = None
    """The type of its values other than None, if a conversion has fixed that."""
    is_secret: bool = False
    """Its values are hidden in errors and traces."""
    reads_clock: bool = False
    """Its values depend on the time of the run."""

    def marked_like(self, *others: "Field") -> "Field":
        """Return a copy that is also secret, or also reads the clock, if one of the others does."""
        marked = self
        for other in others:
            if other.is_secret:
                marked = marked._replace(is_secret=True)
            if other.reads_clock:
                marked = marked._replace(reads_clock=True)
        return marked


_PLAIN_FIELD = Field()
_SECRET_FIELD = Field(is_secret=True)


@dataclass(frozen=True, eq=False)
class Schema:
    """The known fields of some records, by name. An item that is no record is the field None.

    Two are equal if a sink cannot tell them apart: they have the same header and types.
    """

    fields: Mapping[Any, Field] = field(default_factory=dict)
    is_complete: bool = False
    """Each record has just these fields, in this order."""
    keeps_columns: bool = True
    """A field that is not listed is the source's column of its name."""
    sample: "Sample | None" = None
    """The rows that show how the source's columns are spelled."""
    marks: Mapping[Any, Field] = field(default_factory=dict)
    """Each field that has ever been secret or read the clock, by its name in lower case."""
    unlisted: Field = _PLAIN_FIELD
    """Says whether the fields that are not listed are secret, or read the clock."""

    def __getitem__(self, name: Any) -> Field:
        """Return what is known of a field, even if it is not listed. Letter case is ignored."""
        known = self.fields.get(name) or self._by_loose_name(name)
        if is_secret_name(name):
            known = known.marked_like(_SECRET_FIELD)
        if self.marks:
            known = known.marked_like(self.marks.get(loose(name), _PLAIN_FIELD))
        return known

    def _by_loose_name(self, name: Any) -> Field:
        """Return the one field with this name in another letter case, or else an unlisted one."""
        alike: list[Field] = []
        if self.fields:  # this saves folding the name
            alike = self._alike.get(loose(name), [])
        if len(alike) == 1:
            return alike[0]
        if self.keeps_columns and not alike:
            return self.unlisted._replace(column=name)
        return self.unlisted

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The names of the fields that are or were secret, in lower case."""
        return frozenset(name for name, known in self.marks.items() if known.is_secret)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _alike(self) -> dict[Any, list[Field]]:
        """The listed fields, by their names in lower case."""
        alike: dict[Any, list[Field]] = {}
        for name, known in self.fields.items():
            alike.setdefault(loose(name), []).append(known)
        return alike

    @cached_property
    def names(self) -> tuple[Any, ...]:
        """The names of the fields that are known."""
        return tuple(name for name in self.fields if name is not None)

    @cached_property
    def header(self) -> Header | None:
        """The name and the source of every field, if all are known."""
        if not self.is_complete:
            return None
        return {name: known.source for name, known in self.fields.items()}

    @cached_property
    def types(self) -> dict[Any, type]:
        """The type of each field for which that is known."""
        return {name: known.type for name, known in self.fields.items() if known.type}

    @cached_property
    def columns(self) -> tuple[Any, ...]:
        """A value that is equal for two schemas whose fields have the same columns."""
        pairs = [(name, known.column) for name, known in self.fields.items()]
        return self.keeps_columns, *pairs

    def has_cells_of(self, other: "Schema") -> bool:
        """Tell whether two schemas have the same sample, and the same columns of it."""
        if self.sample is not other.sample:
            return False
        return not self.sample or self.columns == other.columns

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema):
            return NotImplemented
        return self.header == other.header and self.types == other.types

    def __hash__(self) -> int:
        return hash(self.is_complete)

    def made_from(self, *names: Any) -> Field:
        """Return a field whose values are computed from others. It is secret if one of those is."""
        inputs = [self[name] for name in names]
        return Field().marked_like(*inputs)

    def computed_by(self, node: Node) -> Field:
        """Return the field that an expression gives."""
        names = [part.value for part in node.walk() if part.operation in FIELDS]
        if any(part.operation == "row" for part in node.walk()):
            names.append(None)  # the item as a whole
        made = self.made_from(*names)
        if node.reads_clock:
            made = made._replace(reads_clock=True)
        return made._replace(column=_column_of(self, source_of(node)))

    def cells_of(self, *names: Any) -> Field:
        """Return a field that has the cells of several others, one after another."""
        made = self.made_from(*names)
        columns = tuple(self[name].column for name in names)
        if all(type(column) is str for column in columns):
            return made._replace(column=columns)
        return made

    def _listing(self, fields: Mapping[Any, Field], **changes: Any) -> "Schema":
        """Return a copy that lists these fields, and remembers their marks."""
        marks = dict(self.marks)
        for name, known in fields.items():
            if known.is_secret or known.reads_clock:
                earlier = marks.get(loose(name), _PLAIN_FIELD)
                marks[loose(name)] = Field().marked_like(known, earlier)
        return replace(self, fields=dict(fields), marks=marks, **changes)

    def with_fields(self, fields: Mapping[Any, Field], *, first: bool = False) -> "Schema":
        """Return a copy with some fields set. New ones come last, unless all these come `first`."""
        merged = dict(fields) if first else {}
        merged.update(self.fields)
        merged.update(fields)
        return self._listing(merged)

    def with_only(self, fields: Mapping[Any, Field], *, is_complete: bool = True) -> "Schema":
        """Return a copy with just these fields. Unless it `is_complete`, records may have more."""
        return self._listing(fields, is_complete=is_complete, keeps_columns=False)

    def with_names(self, names: Iterable[Any]) -> "Schema":
        """Return a copy that also lists some fields which the records are seen to have."""
        if self.is_complete:
            return self
        new = [name for name in names if loose(name) not in self._alike]
        return self.with_fields({name: self[name] for name in new})

    def with_types(self, types: Mapping[Any, type]) -> "Schema":
        """Return a copy in which some fields have these types."""
        typed = {name: self[name]._replace(type=kind) for name, kind in types.items()}
        return self.with_fields(typed)

    def without_types(self) -> "Schema":
        """Return a copy in which no field has a known type."""
        untyped = {name: self[name]._replace(type=None) for name in self.types}
        return self.with_fields(untyped)

    def with_sample(self, sample: "Sample | None") -> "Schema":
        """Return a copy whose columns are those of another sample."""
        return replace(self, sample=sample)

    def with_marks_of(self, other: "Schema") -> "Schema":
        """Return a copy in which each name is also secret, or reads the clock, as in the other."""
        if not other.marks:
            return self
        marks = dict(self.marks)
        for name, theirs in other.marks.items():
            marks[name] = theirs.marked_like(self[name])
        return replace(self, marks=marks)

    def with_header(self, header: Mapping[Any, str | None] | None) -> "Schema":
        """Return a copy with just these names and their sources. The other facts of each stay."""
        if header is None:
            return self.opened()
        fields = {name: self[name]._replace(source=source) for name, source in header.items()}
        return replace(self, fields=fields, is_complete=True)

    def opened(self, like: Field = _PLAIN_FIELD) -> "Schema":
        """Return a copy for records that may have gained fields whose names are not known.

        Those are secret, or read the clock, if the field `like` does.
        """
        return replace(self, is_complete=False, unlisted=self.unlisted.marked_like(like))

    def cleared(self) -> "Schema":
        """Return the schema after a function that may do anything. A secret name stays secret."""
        return Schema(keeps_columns=False, marks=self.marks, unlisted=self.unlisted)

    def through(self, pipeline: Nested) -> "Schema":
        """Return the schema after a pipeline that is a stage's setting."""
        return follow(pipeline.stages, pipeline.binder, self).schema

    def either(self, other: "Schema") -> "Schema":
        """Return the schema of records that may have this schema or the other."""
        names = dict.fromkeys([*self.fields, *other.fields])
        # If either is the schema after a join, so is the result.
        schema_class = type(other) if type(self) is Schema else type(self)
        return schema_class(
            fields={name: _common(self[name], other[name]) for name in names},
            is_complete=self.is_complete and other.is_complete and self.names == other.names,
            keeps_columns=self.keeps_columns and other.keeps_columns,
            sample=self.sample if self.sample is other.sample else None,
            marks=self.with_marks_of(other).marks,
            unlisted=self.unlisted.marked_like(other.unlisted),
        )


class _Joined(Schema):
    """The schema after a join. An unlisted field may be the other source's, which has no sample."""

    def cells_of(self, *names: Any) -> Field:
        if self.is_complete:
            return super().cells_of(*names)
        return self.made_from(*names)  # the caller could not name them all

    def _by_loose_name(self, name: Any) -> Field:
        """Trust no match in another letter case, as the other source may have this very name."""
        known = super()._by_loose_name(name)
        if self.is_complete or loose(name) not in self._alike:
            return known
        return known._replace(column=UNKNOWN, type=None)


def joined(ours: Schema, theirs: Schema) -> Schema:
    """Return the schema of records that have gained the fields of another source's records."""
    schema = ours.opened().with_marks_of(theirs)
    return _Joined(**schema.__getstate__())


def _common(ours: Field, theirs: Field) -> Field:
    """Return the facts on which two fields agree, with the marks of both."""
    common = Field(
        source=ours.source if ours.source == theirs.source else None,
        column=ours.column if ours.column == theirs.column else UNKNOWN,
        type=ours.type if ours.type is theirs.type else None,
    )
    return common.marked_like(ours, theirs)


def _column_of(schema: Schema, name: Any) -> Any:
    """Return the column of a field. A `NoColumn` in the place of its name stays as it is."""
    if isinstance(name, NoColumn):
        return name
    return schema[name].column


NO_SCHEMA = Schema()
"""The schema of a source that says nothing of its fields."""


class Followed(NamedTuple):
    """Some stages, and the schema after them."""

    stages: list[Stage]
    schema: Schema


def follow(
    stages: Sequence[Stage], binder: Binder, schema: Schema, ask: AskOfColumn | None = None
) -> Followed:
    """Take a schema through stages. With `ask`, each conversion learns its column's spelling."""
    followed = []
    for stage in stages:
        if ask and schema.sample and converts([stage]):
            followed.append(_with_spellings(stage, binder, schema, ask))
        else:
            followed.append(stage)
        try:
            schema = _after(stage, binder, schema)
        except DataError:  # the first record, if there is one, will fail and say why
            schema = schema.cleared()
    return Followed(followed, schema)


def _after(stage: Stage, binder: Binder, schema: Schema) -> Schema:
    """Return the schema after one stage, by what that declares."""
    traits = stage.traits
    if traits.schema:
        after: Schema = binder.bind(stage).ask(traits.schema, schema)
        return after
    if traits.operations:
        for operation in binder.bind(stage).ask(traits.operations):
            schema = operation.schema_after(schema)
        return schema
    only_strips = traits.keeps_spelling and not stage.args
    keeps_cells = stage.kind == "filter" or only_strips
    after = schema if keeps_cells else schema.cleared()
    if not traits.fields:
        return after
    names = binder.bind(stage).ask(traits.fields, schema.header)
    return after.with_header(_as_header(names))


def _as_header(names: Mapping[Any, str | None] | Collection[Any] | None) -> Header | None:
    """Return what a stage's `fields` trait has given, as a header."""
    if names is None:
        return None
    if isinstance(names, Mapping):
        return dict(names)
    return dict.fromkeys(names)


def _with_spellings(stage: Stage, binder: Binder, schema: Schema, ask: AskOfColumn) -> Stage:
    """Return a stage whose conversions know the spelling of their columns."""
    bound = binder.bind(stage)
    if stage.traits.operations:
        operations = []
        for operation in bound.ask(stage.traits.operations):
            ask_of_field = _by_field(ask, binder, schema)
            operations.append(operation.with_spellings(ask_of_field, schema.names))
            try:
                schema = operation.schema_after(schema)
            except DataError:  # the first record will fail, and say why
                schema = schema.cleared()
        return stage.with_traits(operations=lambda *args, **kwargs: operations)
    if stage.traits.spelling:  # it converts the item itself, which is the field None
        [conversion] = in_column((bound,), None, _by_field(ask, binder, schema))
        return replace(stage, definition=replace(stage.definition, func=conversion.func))
    return within_pipelines(stage, lambda chain: follow(chain, binder, schema, ask).stages)


def _by_field(ask: AskOfColumn, binder: Binder, schema: Schema) -> Ask:
    """Make the function that answers a question about a field, by the column that it has."""

    def ask_of_field(name: Any, question: Question) -> Spelling:
        column = _column_of(schema, name)
        if column is RESPELLED:
            return PLAIN
        if column is UNKNOWN:
            return binder.unknown_spelling or PLAIN
        return ask(name, column, question)

    return ask_of_field


def within_pipelines(stage: Stage, change: Callable[[Chain], Sequence[Stage]]) -> Stage:
    """Return a stage with `change` made to each inner pipeline that is given its own items."""

    def in_setting(value: Any) -> Any:
        if type(value) is Chain:
            return Chain(change(value))
        return value

    settings = dict(stage.placed_settings())
    for place, value in stage.settings_with(Role.SAME_ITEMS).items():
        settings[place] = rebuild(value, in_setting)
    args = tuple(settings[place] for place in range(len(stage.args)))
    kwargs = tuple((name, settings[name]) for name, _ in stage.kwargs)
    return replace(stage, args=args, kwargs=kwargs)
