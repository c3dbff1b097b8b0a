"""Upserting flattened records, in which `a` and `a.x` are two forms of one value.

An upsert leaves an absent field as it was. So a record whose `a` has become null must also name
`a.x`, or the row would keep the old object.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pipekit.core.expression import loose
from pipekit.tables.table import Table
from pipekit.values.cells import need_records
from pipekit.values.fields import key_for

_WITHIN_PLAIN_NAMES = ("_", "-", " ")
"""With these separators, `status_code` may have nothing to do with `status`."""


def with_old_forms_cleared(
    records: Any, separator: str, columns: Collection[str], has_values: Callable[[str], bool]
) -> Any:
    """Return the records, each with None for the fields of a form that its value no longer has.

    `columns` are those of the table, and `has_values` tells whether one holds more than NULL.
    An object that is only ever null or empty gets no column of its own.
    """
    fields = _fields_of(records)
    spellings = {loose(name): name for name in [*columns, *fields]}
    members = _members_by_parent(spellings, separator)
    if not members:
        return records

    originals = list(records)
    cleared = [dict(record) for record in originals]
    needless = []
    for parent, nested in members.items():
        column = key_for(columns, parent)
        has_column = column in columns
        holders = [record for record in originals if parent in record]
        is_filled = any(not _is_empty(record[parent]) for record in holders)
        if separator in _WITHIN_PLAIN_NAMES and (is_filled or (has_column and has_values(column))):
            continue
        for original, record in zip(originals, cleared, strict=True):
            if parent in original:
                for name in nested:
                    record.setdefault(name, None)
            elif _has_any(original, nested):
                record.setdefault(parent, None)
        # What stands beside it, as `user_id` does beside `user`, is no member of it.
        has_no_members = any(_has_all(record, nested) for record in holders)
        is_own_field = is_filled or has_no_members
        if not (has_column or is_own_field):
            needless.append(parent)

    for record in cleared:
        for parent in needless:
            record.pop(parent, None)
    return cleared


def _fields_of(records: Any) -> list[str]:
    if isinstance(records, Table):
        shapes: Iterable[Iterable[Any]] = [records.columns]
    else:
        need_records(records)
        shapes = dict.fromkeys(map(tuple, records))
    names = dict.fromkeys(name for shape in shapes for name in shape)
    return [name for name in names if isinstance(name, str)]


def _members_by_parent(spellings: Mapping[str, str], separator: str) -> dict[str, list[str]]:
    """Return the names that are nested under another name, however deep, by that name."""
    members = defaultdict(list)
    for name in spellings.values():
        parts = name.split(separator)
        for depth in range(1, len(parts)):
            parent = spellings.get(loose(separator.join(parts[:depth])))
            if parent is not None:
                members[parent].append(name)
    return members


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping) and not value)


def _has_all(record: Mapping[str, Any], names: list[str]) -> bool:
    return all(name in record for name in names)


def _has_any(record: Mapping[str, Any], names: list[str]) -> bool:
    return any(name in record for name in names)
