"""Stages that set, pick, rename and spread the fields of a record."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import chain, count, islice, repeat
from types import NoneType
from typing import Annotated, Any, NamedTuple

from toolz import groupby

from pipekit.core.binder import Binder
from pipekit.core.checks import FieldName, not_a_function, some
from pipekit.core.copies import IMMUTABLE
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import FIELDS, Node, field_node, for_one_record, loose
from pipekit.core.inverse import FromSettings
from pipekit.core.labels import quote
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import Chain
from pipekit.core.traits import Role
from pipekit.expressions.formula import node_of
from pipekit.expressions.inliner import Inliner, is_there, of_optional
from pipekit.runtime.needs import Needs
from pipekit.tables.columns import Column
from pipekit.tables.operations import Applied, Become, Change, Find, Reshape, Set
from pipekit.tables.record_stage import record_stage
from pipekit.tables.schema import Field, Schema
from pipekit.tables.sorted_runs import Block
from pipekit.tables.stream_classes import Ranked, TableStep
from pipekit.tables.table import RowsFailed, Table, repeated
from pipekit.values.fields import (
    FieldError,
    Record,
    find_key,
    is_pattern,
    key_for,
    keyword,
    need_record,
    together,
)

_Computed = Annotated[Any, for_one_record, Role.FIELD, Role.FUNCTION]
_Default = Annotated[Any, not_a_function, Role.FIELD]


# Setting fields


class _ExactName(NamedTuple):
    """A setting of `derive` whose field must not be taken for one in another letter case."""

    setting: Any


def _case_variants(names: Collection[str]) -> set[str]:
    """Return the names that differ from another only in letter case or outer spaces."""
    variants: set[str] = set()
    for group in groupby(loose, names).values():
        if len(group) > 1:
            variants.update(group)
    return variants


def _reads_field(setting: Any, name: str) -> bool:
    """Tell whether a setting reads a field, as the update `price=price * 2` does."""
    nodes = node_of(setting).walk()
    return any(node.operation in FIELDS and node.value == name for node in nodes)


def _mark_exact_names(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Mark the settings of `derive` whose fields the pipeline spells in two ways.

    Letter case normally does not count. But whoever writes both `N` and `n` means two fields.
    """
    variants = binder.shared(_case_variants, lambda: _case_variants(binder.field_names))

    def marked(fields: Mapping[str, Any] | None) -> dict[str, Any]:
        settings = dict(fields or {})
        for name, setting in settings.items():
            if name in variants and not _reads_field(setting, name):
                settings[name] = _ExactName(setting)
        return settings

    return tuple(map(marked, args)), marked(kwargs)


@record_stage(expressions=("fields", "named"), check=some, bind=_mark_exact_names)
def derive(fields: _Computed = None, /, **named: _Computed) -> list[Set]:
    """Add or replace fields, each from an expression, a function of the record or a constant.

    >>> derive(total=expr("qty * price"), kind="coffee")({"qty": 2, "price": 4})
    {'qty': 2, 'price': 4, 'total': 8, 'kind': 'coffee'}
    """
    operations = []
    for name, value in together(fields, named).items():
        if type(value) is _ExactName:
            operations.append(Set({name: node_of(value.setting)}, is_exact=True))
        else:
            operations.append(Set({name: node_of(value)}))
    return operations


def _or_default(default: Any, code: Inliner, given: str) -> str:
    """Write the code that replaces an absent or blank value with a copy of the default."""
    value = code.assign(given)
    with code.block(f"if not {is_there(code, value)}:"):
        code.line(f"{value} = {code.copy_of(default)}")
    return value


@record_stage(check=some)
def fill(fields: _Default = None, /, **named: _Default) -> list[Set]:
    """Give a default to fields that are absent, None or blank.

    >>> fill(roast="unknown", stock=0)({"roast": ""})
    {'roast': 'unknown', 'stock': 0}
    """
    operations = []
    for name, default in together(fields, named).items():
        filled = of_optional(partial(_or_default, default), name)
        operations.append(Set({name: filled}, keeps=[name]))
    return operations


# Picking and renaming fields


@record_stage(check=some)
def select(*fields: FieldName) -> list[Reshape]:
    """Keep these fields, in this order and with this spelling. A name may be a pattern, as "19*".

    >>> select("name", "id")({"ID": 1, "name": "Ann", "age": 30})
    {'name': 'Ann', 'id': 1}
    """

    def sources(header: Collection[Any], find: Find) -> dict[Any, Any]:
        chosen = {}
        for name in fields:
            for key in find(header, name):
                is_named = loose(key) == loose(name)  # or else it matches a pattern
                chosen[name if is_named else key] = key
        return chosen

    names = [name for name in fields if not is_pattern(name)]
    return [Reshape(sources, names, fixes_fields=len(names) == len(fields))]


@record_stage(check=some, may_lack="some")
def drop(*fields: FieldName) -> list[Reshape]:
    """Remove these fields. A name may be a pattern, as "tmp_*".

    Some records may lack a field. If all do, the run fails, and no sink gets any of them.

    >>> drop("email")({"name": "Ann", "email": "ann@example.com"})
    {'name': 'Ann'}
    """

    def sources(header: Collection[Any], find: Find) -> dict[Any, Any]:
        dropped = set()
        for name in fields:
            dropped.update(find(header, name))
        return {name: name for name in header if name not in dropped}

    return [Reshape(sources)]


def _check_renames(fields: Any = (), /, **named: Any) -> None:
    if isinstance(fields, Chain):
        are_maps = all(inner.kind == "map" and not inner.traits.takes_run for inner in fields)
        if named or not fields or not are_maps:
            raise ValueError(
                "give map stages for all names, as in rename(snake_case), or new names"
            )
        return
    names = list(together(fields, named).values())
    some(*names)
    are_texts = all(isinstance(name, str) for name in names)
    if not are_texts or len(set(names)) < len(names):
        raise ValueError('give each field a new name of its own, as in rename(old="new")')


def _old_name(header: Collection[Any], old: Any, new: Any) -> Any:
    """Return the record's spelling of a field to rename. Notice two names in the wrong order."""
    if key_for(header, old) not in header and new in header:
        raise FieldError(
            f"there is no field {show(old)}, and {show(new)} is one already\n"
            f"the old name comes first, so write rename({keyword(new, quote(str(old)))}); "
            "if only some records lack it, use coalesce in derive"
        )
    return find_key(header, old)


@FromSettings
def _rename_back(fields: Any = (), /, **named: str) -> Any:
    if isinstance(fields, Chain):
        return rename(Pipeline(fields).inverse())
    return rename({new: old for old, new in together(fields, named).items()})


@record_stage(check=_check_renames, inverse=_rename_back, pipelines=("fields",))
def rename(fields: Annotated[Any, Role.FIELD] = (), /, **named: FieldName) -> list[Reshape]:
    """Give fields new names, in their old places. Given stages, it applies them to every name.

    >>> rename(loc="country")({"loc": "Peru", "n": 1}), rename(snake_case)({"Unit Price": 2})
    ({'country': 'Peru', 'n': 1}, {'unit_price': 2})
    """
    if callable(fields):
        return [Reshape(lambda header, find: _renamed_by_function(header, fields))]
    new_names = together(fields, named)
    return [Reshape(lambda header, find: _renamed_by_name(header, new_names), new_names)]


def _renamed_by_function(header: Collection[Any], function: Callable[[Any], Any]) -> dict[Any, Any]:
    """Return the old name for each new one, which a function makes of it."""
    new_names = {old: function(old) for old in header}
    sources: dict[Any, Any] = {}
    for old, new in new_names.items():
        if not (isinstance(new, str) and new):
            raise DataError(f"{show(old)} would be named {show(new)}\nrename or drop it first")
        _add_source(sources, new, old)
    return sources


def _renamed_by_name(header: Collection[Any], new_names: Mapping[str, str]) -> dict[Any, Any]:
    """Return the old name for each new one. A field that is not mentioned keeps its own."""
    renamed = {_old_name(header, old, new): new for old, new in new_names.items()}
    sources: dict[Any, Any] = {}
    for old in header:
        _add_source(sources, renamed.get(old, old), old)
    return sources


def _add_source(sources: dict[Any, Any], new: Any, old: Any) -> None:
    if sources.setdefault(new, old) != old:
        both = listing([sources[new], old])
        raise DataError(f"two fields would be named {show(new)}: {both}\ndrop or rename one first")


# Working on the values


def _stripped(code: Inliner, value: str) -> str:
    return code.assign(f"{value}.strip() if isinstance({value}, str) else {value}")


@record_stage()
def strip_fields() -> list[Change]:
    """Remove the white space around the text of every field.

    >>> strip_fields({"name": " Ann ", "age": 30})
    {'name': 'Ann', 'age': 30}
    """
    return [Change(list, Node("code", _stripped, (field_node("field"),)))]


@record_stage()
def pluck(field: FieldName) -> list[Become]:
    """Give one field's value in place of the record.

    >>> pluck("name")({"name": "Ann"})
    'Ann'
    """
    return [Become(field_node(field))]


# Spreading lists and nested records


def _how_to_split(field: str, text: str) -> str:
    """Return the hint for a text where a list is needed."""
    if text.lstrip().startswith("["):
        return f"\nput convert({keyword(field, 'list')}) first"
    value = field if field.isidentifier() else f"row[{show(field)}]"
    split = keyword(field, f'{value}.split(",")')
    return f"\nput derive({split}) first"


def _explode_table(table: Table, field: str, *, keep_empty: bool = False) -> Applied:
    key = find_key(table.columns, field)
    column = table.columns[key]
    if not column.types <= {list, tuple, NoneType}:
        raise RowsFailed(range(len(table)))
    if_empty = [None] if keep_empty else []
    lists = [values or if_empty for values in column]
    others = (other for other in table.columns.values() if other is not column)
    rows = repeated(others, list(map(len, lists)))
    members = Column(list(chain.from_iterable(lists)))
    return Table(table.take(rows).columns | {key: members}, rows.size), rows


def _exploded_schema(schema: Schema, field: str, *, keep_empty: bool = False) -> Schema:
    key = key_for(schema.fields, field)
    if key not in schema.fields:
        return schema
    return schema.with_fields({key: schema[key]._replace(type=None)})


@stage(kind="expand", pure=True, remember=False, schema=_exploded_schema, on_table=_explode_table)
def explode(
    record: Mapping[str, Any], field: FieldName, *, keep_empty: bool = False
) -> list[Record]:
    """Give a record for each value of a list field.

    A record whose list is empty or None is dropped. With `keep_empty`, it stays, and holds None.

    >>> list(explode("tags").stream([{"id": 1, "tags": ["a", "b"]}]))
    [{'id': 1, 'tags': 'a'}, {'id': 1, 'tags': 'b'}]
    """
    key = field
    if type(record) is not dict or field not in record:
        key = find_key(need_record(record), field)
    values = record[key]
    if values is None:
        values = []
    if not isinstance(values, (list, tuple)):
        hint = _how_to_split(field, values) if isinstance(values, str) else ""
        raise DataError(f"{field} is {show(values)}, not a list{hint}")
    if keep_empty and not values:
        values = [None]
    return [{**record, key: value} for value in values]


_LEAVES = IMMUTABLE | {list}
"""Types that are no records. A look here saves the slow test for a `Mapping`."""


def _flatten(record: Mapping[str, Any], prefix: str, separator: str, flat: Record) -> Record:
    """Add the fields of a record to `flat`, and return that. An empty record is a value."""
    for name, value in record.items():
        path = f"{prefix}{name}"
        kind = type(value)
        is_record = kind is dict or (kind not in _LEAVES and isinstance(value, Mapping))
        if is_record and value:
            _flatten(value, path + separator, separator, flat)
        elif path in flat:
            raise DataError(f"two fields would be named {show(path)}\nchoose another separator=")
        else:
            flat[path] = value
    return flat


def _flat_columns(table: Table, prefix: str, separator: str) -> Iterator[tuple[str, Column]]:
    for name, column in table.columns.items():
        if column.types <= _LEAVES:
            yield f"{prefix}{name}", column
        elif inner := Table.view_of(column.values):
            yield from _flat_columns(inner, f"{prefix}{name}{separator}", separator)
        else:
            raise RowsFailed(range(len(table)))


def _flatten_table(table: Table, *, separator: str = ".") -> Applied:
    pairs = list(_flat_columns(table, "", separator))
    columns = dict(pairs)
    if len(columns) < len(pairs):  # two fields would have one name
        raise RowsFailed(range(len(table)))
    return Table(columns, len(table)), None


def _flat_schema(schema: Schema, *, separator: str = ".") -> Schema:
    """Return a schema that allows any new field.

    A nested field keeps the end of its name, so a secret is still known by that. Whether it depends
    on the clock cannot be seen from a name, and is handed on.
    """
    like = Field(reads_clock=schema.made_from(*schema.names).reads_clock)
    return schema.opened(like)


@stage(pure=True, remember=False, schema=_flat_schema, on_table=_flatten_table)
def flatten_fields(
    record: Mapping[str, Any], *, separator: Annotated[str, Role.SEPARATOR] = "."
) -> Record:
    """Turn nested records into fields with joined names. Lists stay as they are.

    >>> flatten_fields()({"id": 1, "size": {"width": 2, "height": 3}})
    {'id': 1, 'size.width': 2, 'size.height': 3}
    """
    return _flatten(need_record(record), "", separator, {})


# Numbering


def _numbered(record: Mapping[str, Any], field: str, number: Any) -> Record:
    """Put a number in a record. It also serves for the columns of a table, and for a schema."""
    key = key_for(need_record(record), field)
    if key in record:
        return {**record, key: number}
    return {key: number, **record}


def _numbered_schema(schema: Schema, field: str, start: int = 1) -> Schema:
    return schema.with_fields(_numbered(schema.fields, field, Field()), first=True)


@stage(
    kind="stream",
    stepwise=True,
    state="instance",
    splits=False,
    pure=True,
    may_stop=False,
    schema=_numbered_schema,
)
class number_rows(TableStep, Ranked):
    """Number the records, in a new first field or in one that they have.

    >>> list(number_rows("id").stream([{"name": "Ann"}, {"name": "Bo"}]))
    [{'id': 1, 'name': 'Ann'}, {'id': 2, 'name': 'Bo'}]
    """

    def __init__(self, field: FieldName, start: int = 1) -> None:
        self.field = field
        self.start = start
        self.numbers = count(start)
        self.needs = Needs(numbers=field)

    def __call__(self, records: Iterator[Record]) -> Iterator[Record]:
        return map(_numbered, records, repeat(self.field), self.numbers)

    def on_table(self, table: Table) -> Applied:
        key_for(table.columns, self.field)  # fails before any number is used up
        numbers = Column(list(islice(self.numbers, len(table))), frozenset({int}))
        return Table(_numbered(table.columns, self.field, numbers), len(table)), None

    def by_rank(self, block: Block, ranks: list[int]) -> Block:
        numbers = [rank + self.start for rank in ranks]
        rows = block.rows
        if not isinstance(rows, Table):
            return block._replace(rows=list(map(_numbered, rows, repeat(self.field), numbers)))
        columns = _numbered(rows.columns, self.field, Column(numbers, frozenset({int})))
        return block._replace(rows=Table(columns, len(rows)))
