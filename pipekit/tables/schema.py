"""The schema: all that is known of the fields of some records, and its way through stages."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pipekit.core.binder import Binder, Nested
from pipekit.core.credentials import is_secret_name
from pipekit.core.errors import DataError
from pipekit.core.expression import FIELDS, Node, loose
from pipekit.core.stage import Bound, Chain, Stage, rebuild
from pipekit.core.traits import Role
from pipekit.expressions.conversions import RESPELLED, UNKNOWN, converts, in_column, source_of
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
    """The source's column whose cells it has, as they were spelled, or a tuple of several."""
    type: "type | None" = None
    """The type of its values but for None, if a conversion has fixed that."""
    is_secret: bool = False
    reads_clock: bool = False
    """Its values depend on the time of the run."""

    def marked_like(self, *others: "Field") -> "Field":
        """Return it as secret, or as reading the clock, if one of some others is."""
        if not any(one.is_secret or one.reads_clock for one in others):
            return self
        every = self, *others
        return self._replace(
            is_secret=any(one.is_secret for one in every),
            reads_clock=any(one.reads_clock for one in every),
        )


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
    """By its folded name, each field that has been secret or has read the clock. It stays so."""
    unlisted: Field = _PLAIN_FIELD
    """The marks of the fields that are not listed."""

    def __getitem__(self, name: Any) -> Field:
        """Return what is known of a field, despite letter case, even if it is not listed."""
        known = self.fields.get(name) or self._by_loose_name(name)
        if is_secret_name(name):
            known = known.marked_like(_SECRET_FIELD)
        if self.marks:
            known = known.marked_like(self.marks.get(loose(name), _PLAIN_FIELD))
        return known

    def _by_loose_name(self, name: Any) -> Field:
        alike = self._alike.get(loose(name), []) if self.fields else []
        if len(alike) == 1:
            return alike[0]
        if self.keeps_columns and not alike:
            return self.unlisted._replace(column=name)
        return self.unlisted

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The folded names of the fields that are secret, or were."""
        return frozenset(name for name, known in self.marks.items() if known.is_secret)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle it without what it has worked out."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _alike(self) -> dict[Any, list[Field]]:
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
        return {name: known.type for name, known in self.fields.items() if known.type}

    @cached_property
    def columns(self) -> tuple[Any, ...]:
        """A value that is equal for two schemas whose fields have the same columns."""
        return self.keeps_columns, *((name, known.column) for name, known in self.fields.items())

    def has_cells_of(self, other: "Schema") -> bool:
        """Tell whether two schemas have the same sample, and the same columns of it."""
        return self.sample is other.sample and (not self.sample or self.columns == other.columns)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema):
            return NotImplemented
        return self.header == other.header and self.types == other.types

    def __hash__(self) -> int:
        return hash(self.is_complete)

    def made_from(self, *names: Any) -> Field:
        """Return a field whose values are computed from others. It is secret if one of those is."""
        return Field().marked_like(*(self[name] for name in names))

    def computed_by(self, node: Node) -> Field:
        """Return the field that an expression gives."""
        nodes = list(node.walk())
        made = self.made_from(*(one.value for one in nodes if one.operation in FIELDS))
        if any(one.operation == "row" for one in nodes):
            made = made.marked_like(self[None])
        if node.reads_clock:
            made = made._replace(reads_clock=True)
        source = source_of(node)
        if source is UNKNOWN or source is RESPELLED:
            return made._replace(column=source)
        return made._replace(column=self[source].column)

    def cells_of(self, *names: Any) -> Field:
        """Return a field that has the cells of several others, one after another."""
        columns = tuple(self[name].column for name in names)
        is_known = all(type(column) is str for column in columns)
        return self.made_from(*names)._replace(column=columns if is_known else UNKNOWN)

    def _listing(self, fields: Mapping[Any, Field], **changes: Any) -> "Schema":
        marks = dict(self.marks)
        for name, known in fields.items():
            if known.is_secret or known.reads_clock:
                marks[loose(name)] = Field().marked_like(known, marks.get(loose(name), known))
        return replace(self, fields=dict(fields), marks=marks, **changes)

    def with_fields(self, fields: Mapping[Any, Field], *, first: bool = False) -> "Schema":
        """Return it with some fields set. New ones come last, unless these all come `first`."""
        return self._listing(
            {**fields, **self.fields, **fields} if first else {**self.fields, **fields}
        )

    def with_only(self, fields: Mapping[Any, Field], *, is_complete: bool = True) -> "Schema":
        """Return it with just these fields. Unless it `is_complete`, unknown ones may join them."""
        return self._listing(fields, is_complete=is_complete, keeps_columns=False)

    def with_names(self, names: Iterable[Any]) -> "Schema":
        """Return it with some fields listed that the records are seen to have."""
        if self.is_complete:
            return self
        new = [name for name in names if loose(name) not in self._alike]
        return self.with_fields({name: self[name] for name in new})

    def with_types(self, types: Mapping[Any, type]) -> "Schema":
        return self.with_fields(
            {name: self[name]._replace(type=one) for name, one in types.items()}
        )

    def without_types(self) -> "Schema":
        return self.with_fields({name: self[name]._replace(type=None) for name in self.types})

    def with_sample(self, sample: "Sample | None") -> "Schema":
        return replace(self, sample=sample)

    def with_marks_of(self, other: "Schema") -> "Schema":
        """Return it for records that have gained fields from records of another schema."""
        if not other.marks:
            return self
        marks = {name: one.marked_like(self[name]) for name, one in other.marks.items()}
        return replace(self, marks={**self.marks, **marks})

    def with_header(self, header: Mapping[Any, str | None] | None) -> "Schema":
        """Return it with these names and their sources. The other facts of each stay."""
        if header is None:
            return self.opened()
        fields = {name: self[name]._replace(source=source) for name, source in header.items()}
        return replace(self, fields=fields, is_complete=True)

    def opened(self, like: Field = _PLAIN_FIELD) -> "Schema":
        """Return it for records that may have gained fields of unknown names, marked `like` one."""
        return replace(self, is_complete=False, unlisted=self.unlisted.marked_like(like))

    def cleared(self) -> "Schema":
        """Return it after a function that may do anything. A name that was secret stays so."""
        return Schema(keeps_columns=False, marks=self.marks, unlisted=self.unlisted)

    def through(self, pipeline: Nested) -> "Schema":
        """Return it after a pipeline that is a stage's setting."""
        return follow(pipeline.stages, pipeline.binder, self).schema

    def either(self, other: "Schema") -> "Schema":
        """Return what holds for records that have this schema or the other."""
        names = dict.fromkeys([*self.fields, *other.fields])
        kind = type(other) if type(self) is Schema else type(self)
        return kind(
            {name: _common(self[name], other[name]) for name in names},
            self.is_complete and other.is_complete and self.names == other.names,
            self.keeps_columns and other.keeps_columns,
            self.sample if self.sample is other.sample else None,
            self.with_marks_of(other).marks,
            self.unlisted.marked_like(other.unlisted),
        )


class _Joined(Schema):
    """Fields that are not listed may come from another source, which the sample does not show."""

    def cells_of(self, *names: Any) -> Field:
        if self.is_complete:
            return super().cells_of(*names)
        return self.made_from(*names)  # the caller could not name them all

    def _by_loose_name(self, name: Any) -> Field:
        """The other source may have this very name, beside ours in another letter case."""
        known = super()._by_loose_name(name)
        if self.is_complete or loose(name) not in self._alike:
            return known
        return known._replace(column=UNKNOWN, type=None)


def joined(ours: Schema, theirs: Schema) -> Schema:
    """Return the schema of records that have gained the fields of another source's records."""
    return _Joined(**ours.opened().with_marks_of(theirs).__getstate__())


def _common(ours: Field, theirs: Field) -> Field:
    return Field(
        ours.source if ours.source == theirs.source else None,
        ours.column if ours.column == theirs.column else UNKNOWN,
        ours.type if ours.type is theirs.type else None,
    ).marked_like(ours, theirs)


NO_SCHEMA = Schema()


class Followed(NamedTuple):
    """Some stages, and the schema after them."""

    stages: list[Stage]
    schema: Schema


def follow(
    stages: Sequence[Stage], binder: Binder, schema: Schema, ask: AskOfColumn | None = None
) -> Followed:
    """Take a schema through stages. With `ask`, each conversion learns its column's spelling."""
    knowing = []
    for stage in stages:
        if ask and schema.sample and converts([stage]):
            knowing.append(_with_spellings(stage, binder, schema, ask))
        else:
            knowing.append(stage)
        try:
            schema = _after(stage, binder, schema)
        except DataError:  # the first record, if there is one, will fail and say why
            schema = schema.cleared()
    return Followed(knowing, schema)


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
    keeps_cells = stage.kind == "filter" or (traits.keeps_spelling and not stage.args)
    unknown = schema if keeps_cells else schema.cleared()
    if traits.fields:
        return unknown.with_header(_as_header(binder.bind(stage).ask(traits.fields, schema.header)))
    return unknown


def _as_header(names: Mapping[Any, str | None] | Collection[Any] | None) -> Header | None:
    if names is None or isinstance(names, Mapping):
        return None if names is None else dict(names)
    return dict.fromkeys(names)


def _with_spellings(stage: Stage, binder: Binder, schema: Schema, ask: AskOfColumn) -> Stage:
    """Return a stage whose conversions know the spelling of their columns."""
    bound = binder.bind(stage)
    if stage.traits.operations:
        operations = []
        for operation in bound.ask(stage.traits.operations):
            operations.append(operation.with_spellings(_asking(binder, schema, ask), schema.names))
            try:
                schema = operation.schema_after(schema)
            except DataError:
                schema = schema.cleared()
        return stage.with_traits(operations=lambda *args, **kwargs: operations)
    if stage.traits.spelling:
        knowing: Bound = in_column((bound,), None, _asking(binder, schema, ask))[0]
        return replace(stage, definition=replace(stage.definition, func=knowing.func))
    return within_pipelines(stage, lambda chain: follow(chain, binder, schema, ask).stages)


def _asking(
    binder: Binder, schema: Schema, ask: AskOfColumn
) -> Callable[[Any, Question], Spelling]:
    """Make the function that answers a question about a field, by the column that it has."""

    def of_field(name: Any, question: Question) -> Spelling:
        column = name if name is RESPELLED or name is UNKNOWN else schema[name].column
        if column is RESPELLED:
            return PLAIN
        if column is UNKNOWN:
            return binder.unknown_spelling or PLAIN
        return ask(name, column, question)

    return of_field


def within_pipelines(stage: Stage, change: Callable[[Chain], Sequence[Stage]]) -> Stage:
    """Change the pipelines that are given the stage's own items."""

    def in_setting(value: Any) -> Any:
        return Chain(change(value)) if type(value) is Chain else value

    settings = dict(stage.placed_settings())
    for place, value in stage.settings_with(Role.SAME_ITEMS).items():
        settings[place] = rebuild(value, in_setting)
    args = tuple(settings[place] for place in range(len(stage.args)))
    kwargs = tuple((name, settings[name]) for name, _ in stage.kwargs)
    return replace(stage, args=args, kwargs=kwargs)
