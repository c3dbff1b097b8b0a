"""Stages that change which fields a record has."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count, islice
from typing import Any

from pipekit.decorator import StageClass, stage
from pipekit.errors import DataError, show
from pipekit.inverse import FromSettings
from pipekit.nodes import Node, field_node
from pipekit.records.columns import Column
from pipekit.records.evidence import UNKNOWN
from pipekit.records.fields import find_key, key_for, keyword, need_record
from pipekit.records.inlining import Inliner
from pipekit.records.primitives import Applied, Become, Change, Reshape
from pipekit.records.table import Table
from pipekit.stages.declaring import record_stage
from pipekit.stages.settings import Named, Record, same_fields, some, together


@record_stage(check=some)
def select(*fields: str) -> list[Reshape]:
    """Keep these fields, in this order and with this spelling.

    >>> select("name", "id")({"ID": 1, "name": "Ann", "age": 30})
    {'name': 'Ann', 'id': 1}
    """
    return [Reshape(lambda header: {name: find_key(header, name) for name in fields}, fields)]


@record_stage(check=some)
def drop(*fields: str) -> list[Reshape]:
    """Remove these fields.

    >>> drop("email")({"name": "Ann", "email": "ann@example.com"})
    {'name': 'Ann'}
    """

    def sources(header: Collection[Any]) -> dict[Any, Any]:
        dropped = {find_key(header, name) for name in fields}
        return {name: name for name in header if name not in dropped}

    return [Reshape(sources, moves=dict.fromkeys(fields, UNKNOWN))]


def _check_renames(fields: Named = None, /, **named: Any) -> None:
    names = list(together(fields, named).values())
    some(*names)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError('give each field a new name of its own, as in rename(old="new")')


@FromSettings
def _rename_back(fields: Named = None, /, **named: str) -> Any:
    return rename({new: old for old, new in together(fields, named).items()})


@record_stage(check=_check_renames, inverse=_rename_back)
def rename(fields: Named = None, /, **named: str) -> list[Reshape]:
    """Give fields new names, in their old places.

    >>> rename(loc="country")({"loc": "Peru", "n": 1})
    {'country': 'Peru', 'n': 1}
    """

    def sources(header: Collection[Any]) -> dict[Any, Any]:
        renamed = {find_key(header, old): new for old, new in together(fields, named).items()}
        names = [renamed.get(name, name) for name in header]
        for name in renamed.values():
            if names.count(name) > 1:
                hint = "drop or rename the other one"
                raise DataError(f"two fields would be named {show(name)}\n{hint}")
        return dict(zip(names, header, strict=True))

    renames = together(fields, named)
    moves = dict.fromkeys(renames, UNKNOWN) | {new: old for old, new in renames.items()}
    return [Reshape(sources, moves=moves)]


def _stripped(code: Inliner, value: str) -> str:
    return code.assign(f"{value}.strip() if isinstance({value}, str) else {value}")


@record_stage()
def strip_fields() -> list[Change]:
    """Remove the white space around the text of every field.

    >>> strip_fields({"name": " Ann ", "age": 30})
    {'name': 'Ann', 'age': 30}
    """
    return [Change(list, Node("code", _stripped, (field_node("field"),)))]


@record_stage(fields=None)
def pluck(field: str) -> list[Become]:
    """Give one field's value in place of the record.

    >>> pluck("name")({"name": "Ann"})
    'Ann'
    """
    return [Become(field_node(field))]


def _how_to_split(field: str, text: str) -> str:
    if text.lstrip().startswith("["):
        return f"\nput convert({keyword(field, 'list')}) first"
    value = field if field.isidentifier() else f"row[{show(field)}]"
    split = keyword(field, f'{value}.split(",")')
    return f"\nput derive({split}) first"


@stage(kind="expand", fields=same_fields)
def explode(record: Mapping[str, Any], field: str, *, keep_empty: bool = False) -> list[Record]:
    """Give a record for each value of a list field.

    A record whose list is empty or None is dropped, or with `keep_empty` stays, with None.

    >>> list(explode("tags").stream([{"id": 1, "tags": ["a", "b"]}]))
    [{'id': 1, 'tags': 'a'}, {'id': 1, 'tags': 'b'}]
    """
    key = find_key(need_record(record), field)
    values = [] if record[key] is None else record[key]
    if not isinstance(values, list | tuple):
        hint = _how_to_split(field, values) if isinstance(values, str) else ""
        raise DataError(f"{field} is {show(values)}, not a list{hint}")
    return [{**record, key: value} for value in values or [None] * keep_empty]


def _flat(record: Mapping[str, Any], prefix: str, separator: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{name}{separator}", separator)
        else:
            yield f"{prefix}{name}", value


@stage
def flatten_fields(record: Mapping[str, Any], *, separator: str = ".") -> Record:
    """Turn nested records into fields with joined names. Lists stay as they are.

    >>> flatten_fields()({"id": 1, "size": {"width": 2, "height": 3}})
    {'id': 1, 'size.width': 2, 'size.height': 3}
    """
    flat: Record = {}
    for name, value in _flat(need_record(record), "", separator):
        if name in flat:
            raise DataError(f"two fields would be named {show(name)}\nchoose another separator=")
        flat[name] = value
    return flat


def _numbered(record: Mapping[str, Any], field: str, number: Any) -> Record:
    key = key_for(need_record(record), field)
    return {**record, key: number} if key in record else {key: number, **record}


@stage(
    kind="stream",
    stepwise=True,
    fields=lambda fields, field, start=1: fields and _numbered(fields, field, None),
)
class number_rows(StageClass):
    """Number the records, in a new first field or in one that they have.

    >>> list(number_rows("id").stream([{"name": "Ann"}, {"name": "Bo"}]))
    [{'id': 1, 'name': 'Ann'}, {'id': 2, 'name': 'Bo'}]
    """

    def __init__(self, field: str, start: int = 1) -> None:
        self.field, self.numbers = field, count(start)

    def __call__(self, records: Iterator[Record]) -> Iterator[Record]:
        return (_numbered(record, self.field, next(self.numbers)) for record in records)

    def on_table(self, table: Table) -> Applied:
        key_for(table.columns, self.field)  # fails before any number is used up
        numbers = Column(list(islice(self.numbers, len(table))), frozenset({int}))
        return Table(_numbered(table.columns, self.field, numbers), len(table)), None
