"""From wide records to long ones, and back."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any

from pipekit.core.checks import FieldName
from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.credentials import is_secret_name
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, listing, show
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

MOST_CELLS = 2**15


@lru_cache(maxsize=256)
def _split(
    fields: tuple[Any, ...], keep: tuple[str, ...], *new: str
) -> tuple[list[Any], list[Any]]:
    """Return the fields to keep, and those to melt."""
    kept = dict.fromkeys(key for name in keep for key in matching(fields, name))
    if both := [name for name in new if name in kept]:
        raise DataError(f"two fields would be named {show(both[0])}\ngive another name= or value=")
    return list(kept), [name for name in fields if name not in kept]


def _check_names(*keep: Any, name: Any = "name", value: Any = "value") -> None:
    if name == value:
        raise ValueError("name= and value= must differ")


def _melt_table(table: Table, *keep: str, name: str = "name", value: str = "value") -> Applied:
    kept, melted = _split(tuple(table.columns), keep, name, value)
    size, width = len(table), len(melted)
    rows = repeated(map(table.column, kept), [width] * size)
    by_field = joined_columns([table.columns[key] for key in melted])
    starts = range(0, size * width, size)
    columns = {key: table.columns[key].take(rows) for key in kept} | {
        name: Column.shared(melted).take(Gather(list(range(width)) * size)),
        value: by_field.take(Gather([start + row for row in range(size) for start in starts])),
    }
    return Table(columns, size * width), rows


def _melted_schema(schema: Schema, *keep: str, name: str = "name", value: str = "value") -> Schema:
    known = schema.with_names(one for one in keep if not is_pattern(one))
    kept, melted = _split(known.names, keep, name, value)
    fields = {key: schema[key] for key in kept} | {name: Field(), value: schema.cells_of(*melted)}
    return schema.with_only(fields, is_complete=schema.is_complete)


@stage(
    kind="expand",
    pure=True,
    remember=False,
    schema=_melted_schema,
    on_table=_melt_table,
    check=_check_names,
)
def melt(
    record: Mapping[str, Any], *keep: FieldName, name: str = "name", value: str = "value"
) -> list[Record]:
    """Give a record for each field but those to `keep`, with that field's name and its value.

    A name to keep may be a pattern, such as "id_*".

    >>> list(melt("city", name="year").stream([{"city": "Oslo", "2023": 5, "2024": 7}]))
    [{'city': 'Oslo', 'year': '2023', 'value': 5}, {'city': 'Oslo', 'year': '2024', 'value': 7}]
    """
    kept, melted = _split(tuple(need_record(record)), keep, name, value)
    start = {key: record[key] for key in kept}
    return [{**start, name: key, value: record[key]} for key in melted]


def _check_pivot(by: Any, name: Any = "name", value: Any = "value") -> None:
    if name == value or (isinstance(by, str | list) and {name, value} & set(listed(by))):
        raise ValueError("by, name= and value= must name different fields")


def _pivoted_schema(schema: Schema, by: Any, name: str = "name", value: str = "value") -> Schema:
    # `melt` marks its one field for all that it holds, so only a secret name marks every new field.
    like = Field(is_secret=is_secret_name(value), reads_clock=schema[value].reads_clock)
    return schema.with_only(key_fields(schema, by), is_complete=False).opened(like)


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="tables",
    schema=_pivoted_schema,
    check=_check_pivot,
)
class pivot(Gatherer):
    """Give a record for each value of `by`, with a field for each `name` that holds its `value`.

    `by` is a field or a list of them, and all other fields go. A cell with no value is None, and
    two values for one cell are an error. All cells are held in memory.

    >>> long = [{"id": 1, "name": "a", "value": 5}, {"id": 1, "name": "b", "value": 7}]
    >>> list(pivot("id").stream(long))
    [{'id': 1, 'a': 5, 'b': 7}]
    """

    def __init__(
        self, by: Annotated[str | list[str], Role.FIELD], name: str = "name", value: str = "value"
    ) -> None:
        self.by, self.name, self.value = [*dict.fromkeys(listed(by))], name, value
        self.group = GroupKey(self.by)
        self.needs = needs_whole_groups(self.by)
        self.cells: dict[str, dict[int, Any]] = {}

    def _field(self, name: Any) -> str:
        if is_blank(name):
            raise DataError(
                f"{self.name} is blank, and so names no field\nput fill or require first"
            )
        if (field := comparable(cell_text(name))) in self.by:
            raise DataError(f"two fields would be named {show(field)}\nrename that field first")
        return field  # type: ignore[no-any-return]

    def _add(self, record: Any) -> None:
        field, value = self._field(get_field(record, self.name)), get_field(record, self.value)
        number = self.group.of_item(record)
        if number in (cells := self.cells.setdefault(field, {})):
            names, key = ", ".join(map(show, [*self.by, self.name])), self.group.keys[number]
            raise DataError(
                f"{show(field)} of {listing(key)} is both {show(cells[number])} and {show(value)}\n"
                f"put an aggregate by [{names}] first, such as {keyword(self.value, 'sum(...)')}"
            ).showing({self.value: cells[number]})
        cells[number] = snapshot(value)

    def _add_table(self, table: Table) -> bool:
        """Add all of a table's rows, or none if one might fail."""
        try:
            names, values = table.column(self.name), table.column(self.value)
            fields = (
                {name: self._field(name) for name in dict.fromkeys(names.values)}
                if len(names.types) == 1
                else {}
            )
            if not (fields and values.types <= IMMUTABLE and names.types <= {str, int}):
                return False
            numbers = self.group.of_table(table)
        except (DataError, TypeError, RowsFailed):
            return False
        new: dict[str, dict[int, Any]] = {field: {} for field in fields.values()}
        by_name = {name: new[field] for name, field in fields.items()}
        for number, name, value in zip(numbers, names.values, values.values, strict=True):
            by_name[name][number] = value
        repeats = any(
            not self.cells.get(field, {}).keys().isdisjoint(cells) for field, cells in new.items()
        )
        if repeats or sum(map(len, new.values())) < len(table):
            return False
        for field, cells in new.items():
            self.cells.setdefault(field, {}).update(cells)
        return True

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            if type(item) is Offer:
                item.is_taken = self._add_table(item.table)
            else:
                self._add(item)
        size = 1 + MOST_CELLS // (1 + len(self.cells))
        for start in range(0, len(self.group.keys), size):
            keys = self.group.keys[start : start + size]
            numbers = range(start, start + len(keys))
            columns = {
                name: Column(list(map(cells.get, numbers))) for name, cells in self.cells.items()
            }
            yield Table(Table.of_rows(self.by, keys).columns | columns, len(keys))
