"""The stages that reshape records: `melt` from wide to long, and `pivot` from long to wide."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pipekit.core.binder import Binder
from pipekit.core.checks import FieldName
from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, listing, show
from pipekit.core.expression import loose
from pipekit.core.traits import Role
from pipekit.stages.groups.needs import needs_whole_groups
from pipekit.tables.columns import Column, Gather
from pipekit.tables.group_keys import GroupKey, key_fields
from pipekit.tables.keys import comparable
from pipekit.tables.operations import Applied
from pipekit.tables.schema import Field, Schema
from pipekit.tables.stream_classes import Gatherer
from pipekit.tables.table import Offer, RowsFailed, Table, joined_columns, repeated
from pipekit.values.cells import cell_text
from pipekit.values.fields import (
    Record,
    get_field,
    is_blank,
    is_pattern,
    keyword,
    listed,
    matching,
    need_record,
)

_CELLS_IN_A_TABLE = 2**15
"""`pivot` gives its output as tables of about this size."""


class _Split(NamedTuple):
    """The fields that `melt` keeps, and those that it turns into records."""

    kept: list[Any]
    melted: list[Any]


@lru_cache(maxsize=256)
def _split(fields: tuple[Any, ...], keep: tuple[str, ...], name: str, value: str) -> _Split:
    """Split the fields of a record by the names and patterns to keep."""
    kept: dict[Any, None] = {}
    for pattern in keep:
        kept.update(dict.fromkeys(matching(fields, pattern)))
    for new in (name, value):
        if new in kept:
            raise DataError(f"two fields would be named {show(new)}\ngive another name= or value=")
    melted = [field for field in fields if field not in kept]
    return _Split(list(kept), melted)


def _check_melt(*keep: Any, name: Any = "name", value: Any = "value") -> None:
    if name == value:
        raise ValueError("name= and value= must differ")


def _melt_table(table: Table, *keep: str, name: str = "name", value: str = "value") -> Applied:
    """Melt a table. Each of its rows becomes `width` rows, one for each melted field."""
    kept, melted = _split(tuple(table.columns), keep, name, value)
    size = len(table)
    width = len(melted)
    rows = repeated(map(table.column, kept), [width] * size)
    columns = {key: table.columns[key].take(rows) for key in kept}
    columns[name] = Column.shared(melted).take(Gather(list(range(width)) * size))

    end_to_end = joined_columns([table.columns[key] for key in melted])
    column_starts = range(0, size * width, size)
    row_by_row = [start + row for row in range(size) for start in column_starts]
    columns[value] = end_to_end.take(Gather(row_by_row))
    return Table(columns, size * width), rows


def _melted_schema(schema: Schema, *keep: str, name: str = "name", value: str = "value") -> Schema:
    known = schema.with_names(one for one in keep if not is_pattern(one))
    kept, melted = _split(known.names, keep, name, value)
    fields = {key: schema[key] for key in kept}
    fields[name] = Field()
    fields[value] = schema.cells_of(*melted)
    return schema.with_only(fields, is_complete=schema.is_complete)


@stage(
    kind="expand",
    pure=True,
    remember=False,
    schema=_melted_schema,
    on_table=_melt_table,
    check=_check_melt,
)
def melt(
    record: Mapping[str, Any], *keep: FieldName, name: str = "name", value: str = "value"
) -> list[Record]:
    """Turn each field into a record of its own, with the field's name and its value.

    The fields to `keep` are not turned, but copied into each of those records.
    A name to keep may be a pattern, such as "id_*".

    >>> list(melt("city", name="year").stream([{"city": "Oslo", "2023": 5, "2024": 7}]))
    [{'city': 'Oslo', 'year': '2023', 'value': 5}, {'city': 'Oslo', 'year': '2024', 'value': 7}]
    """
    kept, melted = _split(tuple(need_record(record)), keep, name, value)
    common = {key: record[key] for key in kept}
    return [{**common, name: key, value: record[key]} for key in melted]


def _check_pivot(by: Any, name: Any = "name", value: Any = "value") -> None:
    keys = set(listed(by)) if isinstance(by, str | list) else set()
    if name == value or name in keys or value in keys:
        raise ValueError("by, name= and value= must name different fields")


@dataclass(frozen=True)
class _ValueField:
    """The `value` setting of a `pivot`, with the binder that knows which fields are secret."""

    name: str
    binder: Binder

    def pass_secrecy_to(self, new_fields: Iterable[str]) -> None:
        """Have some fields hidden if this one is. A schema cannot list them, as data names them."""
        if self.binder.is_secret_field(self.name):
            self.binder.hide_fields(map(loose, new_fields))


def _bind_pivot(
    binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    settings = dict(zip(("by", "name", "value"), args, strict=False)) | kwargs
    settings["value"] = _ValueField(settings.get("value", "value"), binder)
    return (), settings


def _as_value_field(setting: str | _ValueField) -> _ValueField:
    """Return the setting with a binder, even if no pipeline has bound it."""
    if isinstance(setting, _ValueField):
        return setting
    return _ValueField(setting, Binder())


def _pivoted_schema(
    schema: Schema, by: Any, name: str = "name", value: str | _ValueField = "value"
) -> Schema:
    """Return the schema after `pivot`. If `value` may hold a secret, so may every new field."""
    new_field = schema.made_from(_as_value_field(value).name)
    return schema.with_only(key_fields(schema, by), is_complete=False).opened(new_field)


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="tables",
    schema=_pivoted_schema,
    check=_check_pivot,
    bind=_bind_pivot,
)
class pivot(Gatherer):
    """Give a record for each value of `by`, with a field for each `name` that holds its `value`.

    `by` is a field or a list of fields. All other fields are dropped. A cell with no value is None,
    and two values for one cell are an error. All cells are held in memory.

    If the `value` field is secret, traces and errors hide all the new fields.

    >>> long = [{"id": 1, "name": "a", "value": 5}, {"id": 1, "name": "b", "value": 7}]
    >>> list(pivot("id").stream(long))
    [{'id': 1, 'a': 5, 'b': 7}]
    """

    def __init__(
        self, by: Annotated[str | list[str], Role.FIELD], name: str = "name", value: str = "value"
    ) -> None:
        self.by = list(dict.fromkeys(listed(by)))
        self.name = name
        self.value_field = _as_value_field(value)
        self.value = self.value_field.name
        self.group = GroupKey(self.by)
        self.needs = needs_whole_groups(self.by)
        self.cells: dict[str, dict[int, Any]] = {}
        """For each new field, its value in each group, by the group's number."""

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            if type(item) is Offer:
                item.is_taken = self._add_table(item.table)
            else:
                self._add_record(item)
        self.value_field.pass_secrecy_to(self.cells)
        yield from self._tables()

    def _field_for(self, name: Any) -> str:
        """Return the name of the new field for a value of the `name` field."""
        if is_blank(name):
            raise DataError(
                f"{self.name} is blank, and so names no field\nput fill or require first"
            )
        field: str = comparable(cell_text(name))
        if field in self.by:
            raise DataError(f"two fields would be named {show(field)}\nrename that field first")
        return field

    def _add_record(self, record: Any) -> None:
        field = self._field_for(get_field(record, self.name))
        value = get_field(record, self.value)
        group = self.group.of_item(record)
        cells = self.cells.setdefault(field, {})
        if group in cells:
            raise self._two_values(field, group, value)
        cells[group] = snapshot(value)

    def _two_values(self, field: str, group: int, second: Any) -> DataError:
        """Make the error for a cell that is given a second value."""
        first = self.cells[field][group]
        key = self.group.keys[group]
        names = ", ".join(map(show, [*self.by, self.name]))
        return DataError(
            f"{show(field)} of {listing(key)} is both {show(first)} and {show(second)}\n"
            f"put an aggregate by [{names}] first, such as {keyword(self.value, 'sum(...)')}"
        ).showing({self.value: first})

    def _add_table(self, table: Table) -> bool:
        """Add all of a table's rows, or none if one might fail. Tell whether they were added."""
        try:
            new_cells = self._cells_of(table)
        except (DataError, TypeError, RowsFailed):
            return False
        if not new_cells:
            return False
        has_two_for_a_cell = sum(map(len, new_cells.values())) < len(table)
        if has_two_for_a_cell:
            return False
        for field, cells in new_cells.items():
            if field in self.cells and not self.cells[field].keys().isdisjoint(cells):
                return False
        for field, cells in new_cells.items():
            self.cells.setdefault(field, {}).update(cells)
        return True

    def _cells_of(self, table: Table) -> dict[str, dict[int, Any]] | None:
        """Arrange a table's values as in `self.cells`, unless their types need a look at each."""
        names = table.column(self.name)
        values = table.column(self.value)
        are_plain_names = names.types == {str} or names.types == {int}
        if not are_plain_names or not values.types <= IMMUTABLE:
            return None
        by_field: dict[str, dict[int, Any]] = {}
        by_name = {}  # two spellings of a name may be one field, and then share its cells
        for name in dict.fromkeys(names.values):
            by_name[name] = by_field.setdefault(self._field_for(name), {})
        groups = self.group.of_table(table)
        for group, name, value in zip(groups, names.values, values.values, strict=True):
            by_name[name][group] = value
        return by_field

    def _tables(self) -> Iterator[Table]:
        """Yield the output, which has a row for each group."""
        most_rows = 1 + _CELLS_IN_A_TABLE // (1 + len(self.cells))
        for start in range(0, len(self.group.keys), most_rows):
            keys = self.group.keys[start : start + most_rows]
            groups = range(start, start + len(keys))
            columns = dict(Table.of_rows(self.by, keys).columns)
            for field, cells in self.cells.items():
                columns[field] = Column(list(map(cells.get, groups)))
            yield Table(columns, len(keys))
