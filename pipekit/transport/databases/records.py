"""Turning a batch of records into columns, and the checks that need no database."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pipekit.core.errors import Refused, listing, show
from pipekit.tables.table import Table
from pipekit.transport.databases.database import Column, Load
from pipekit.transport.databases.kinds import ONLY_TEXT, Kinds, kinds_of
from pipekit.values.cells import need_records
from pipekit.values.fields import is_blank, key_for, keyword
from pipekit.values.numbers import NUMERAL


class FieldValues(NamedTuple):
    """A batch of records, field by field."""

    values: dict[str, Sequence[Any]]
    """The values of each field, with None where a record lacks it."""
    is_uniform: bool
    """Every record is known to have every field."""


def by_field(records: Sequence[Any]) -> FieldValues:
    """Return the values of each field of a `Table`, or of a list of records."""
    values: dict[str, Sequence[Any]]
    if isinstance(records, Table):
        values = {name: column.values for name, column in records.columns.items()}
    else:
        values = _uniform_values(records)
    if values:
        return FieldValues(values, is_uniform=True)

    for field in fields_of(records):
        values[field] = [record.get(field) for record in records]
    return FieldValues(values, is_uniform=False)


def _uniform_values(records: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """Return the values of each field if all records are dicts with the same fields, or else {}."""
    if set(map(type, records)) != {dict} or len(set(map(len, records))) != 1:
        return {}
    try:
        return {field: list(map(itemgetter(field), records)) for field in records[0]}
    except KeyError:
        return {}


def fields_of(records: Any) -> list[Any]:
    """Return the fields of all records, in the order in which they first come."""
    if isinstance(records, Table) and records.columns:
        return list(records.columns)
    need_records(records)
    fields: dict[Any, None] = {}
    for header in dict.fromkeys(map(tuple, records)):
        fields.update(dict.fromkeys(header))
    return list(fields)


def parse_declared_decimals(
    values: dict[str, Sequence[Any]], declared: Mapping[str, Kinds]
) -> None:
    """Parse the numerals of each field that is declared decimal, as JSON carries them as text."""
    for field, kinds in declared.items():
        if "decimal" in kinds and "text" not in kinds and field in values:
            values[field] = [
                _parse_decimal(value) if isinstance(value, str) else value
                for value in values[field]
            ]


def _parse_decimal(text: str) -> Decimal | str | None:
    if NUMERAL.fullmatch(text):
        return Decimal(text)
    if is_blank(text):
        return None
    return text


def kinds_by_field(
    records: Sequence[Any], values: Mapping[str, Sequence[Any]], declared: Mapping[str, Kinds]
) -> dict[str, Kinds]:
    """Return the kinds of value that each field has."""
    known_types = {}
    if isinstance(records, Table):
        for field, column in records.columns.items():
            if field not in declared:  # those may have been parsed since
                known_types[field] = column.types
    return {field: kinds_of(cells, known_types.get(field)) for field, cells in values.items()}


def split_by_absent_fields(
    load: Load, fields: list[str], records: Sequence[Any], *, upserts: bool
) -> Iterator[Load]:
    """Split a load into the fewest that have the effect of one statement for each record.

    An absent field is NULL, unless it must get its default, or an upsert must leave it alone.
    `fields` has the field of each of the load's columns.
    """
    column_of = dict(zip(fields, load.columns, strict=True))
    optional = [field for field in fields if upserts or load.columns[column_of[field]].has_default]
    if not optional:
        yield from _rows_between(load, 0, len(records), absent=[])
        return

    def absent_columns(record: Mapping[str, Any]) -> list[str]:
        return [column_of[field] for field in optional if field not in record]

    start = 0
    for absent, group in groupby(records, absent_columns):
        end = start + len(list(group))
        yield from _rows_between(load, start, end, absent)
        start = end


def _rows_between(load: Load, start: int, end: int, absent: list[str]) -> list[Load]:
    """Return loads for a range of rows, without the `absent` columns."""
    columns = {}
    values = []
    for name, cells in zip(load.columns, load.values, strict=True):
        if name not in absent:
            columns[name] = load.columns[name]
            values.append(cells[start:end])
    piece = load._replace(columns=columns, values=values)
    if columns:
        return [piece]
    return [piece] * (end - start)  # a load with no columns is just one row


def check_has_fields(records: Sequence[Mapping[str, Any]], by: tuple[str, ...]) -> None:
    """Refuse a record that lacks a field of `by`, as its row could get any default."""
    for record in records:
        for field in by:
            if key_for(record, field) not in record:
                raise Refused(
                    f"the record has no field {show(field)}; it has {listing(record)}\n"
                    "give another by=, or put fill first"
                )


def has_blank_key(key_values: list[Sequence[Any]]) -> bool:
    """Tell whether all of some record's key is blank, given the values of each of its fields."""
    for cells in key_values:  # it saves making a tuple for each row
        if not any(map(is_blank, cells)):
            return False
    return any(all(map(is_blank, key)) for key in zip(*key_values, strict=True))


def check_text_key(field: str, column: Column, cells: Sequence[Any], kinds: Kinds) -> None:
    """Refuse 1.0 for a key of text, as it would not update the row of 1."""
    is_text_column = re.search("(?i)char|text", column.type)
    if not is_text_column or kinds <= ONLY_TEXT:
        return
    for cell in cells:
        if isinstance(cell, float | Decimal) and re.fullmatch(r"-?\d+\.0+", str(cell)):
            raise Refused(
                f"the key {field} is {cell}, which as text differs from {int(cell)}\n"
                f"put convert({keyword(field, 'int')}) first, or str to keep its point"
            )


def check_no_json_text(field: str, cells: Sequence[Any]) -> None:
    """Refuse text that spells an object or a list: it could mean that, or a JSON string."""
    for cell in cells:
        if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
            try:
                type_name = type(json.loads(cell)).__name__
            except (ValueError, RecursionError):
                continue
            raise Refused(
                f"{field} is the text {show(cell)}, which would be stored as one JSON string\n"
                f"to store what it spells, write convert({keyword(field, type_name)})"
            )
