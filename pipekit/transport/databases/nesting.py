"""Upserting flattened records, in which `a` and `a.x` are two forms of one value.

An upsert leaves an absent field as it was. So a record whose `a` has become null must also name
`a.x`, or the row would keep the old object.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pipekit.core.expression import loose
from pipekit.transport.databases.records import fields_of
from pipekit.values.fields import key_for

_AMBIGUOUS_SEPARATORS = ("_", "-", " ")
"""With these separators, `status_code` may have nothing to do with `status`."""


def with_old_forms_cleared(
    records: Any, separator: str, columns: Collection[str], has_values: Callable[[str], bool]
) -> Any:
    """Return the records, each with None for the fields of a form that its value no longer has.

    `columns` are those of the table, and `has_values` tells whether one holds more than NULL.
    An object that is only ever null or empty gets no column of its own.
    """
    fields = [field for field in fields_of(records) if isinstance(field, str)]
    members_by_parent = _members_by_parent([*columns, *fields], separator)
    if not members_by_parent:
        return records

    originals = list(records)
    cleared = [dict(record) for record in originals]
    parents_to_drop = []
    for parent, members in members_by_parent.items():
        column = key_for(columns, parent)
        has_column = column in columns
        with_parent = [record for record in originals if parent in record]
        is_filled = any(not _is_empty(record[parent]) for record in with_parent)
        # With a value of its own, `status` is taken to be no parent of `status_code`.
        if separator in _AMBIGUOUS_SEPARATORS:
            if is_filled:
                continue
            if has_column and has_values(column):
                continue

        for original, record in zip(originals, cleared, strict=True):
            if parent in original:
                for member in members:
                    record.setdefault(member, None)
            elif _has_any(original, members):
                record.setdefault(parent, None)

        # What stands beside it, as `user_id` does beside `user`, is no member of it.
        stands_beside_members = any(_has_all(record, members) for record in with_parent)
        if not (has_column or is_filled or stands_beside_members):
            parents_to_drop.append(parent)

    for record in cleared:
        for parent in parents_to_drop:
            record.pop(parent, None)
    return cleared


def _members_by_parent(names: Iterable[str], separator: str) -> dict[str, list[str]]:
    """Return the names that are nested under another name, however deep, by that name."""
    spellings = {loose(name): name for name in names}
    members = defaultdict(list)
    for name in spellings.values():
        parts = name.split(separator)
        for depth in range(1, len(parts)):
            prefix = separator.join(parts[:depth])
            parent = spellings.get(loose(prefix))
            if parent is not None:
                members[parent].append(name)
    return members


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping) and not value)


def _has_all(record: Mapping[str, Any], names: list[str]) -> bool:
    return all(name in record for name in names)


def _has_any(record: Mapping[str, Any], names: list[str]) -> bool:
    return any(name in record for name in names)
