"""`extract`, which makes fields of the named groups of a regular expression."""

import re
from collections.abc import Collection, Mapping
from types import NoneType
from typing import Annotated, Any

from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, show
from pipekit.core.traits import Role
from pipekit.stages.patterns import Pattern
from pipekit.stages.text import not_text
from pipekit.tables.columns import Column
from pipekit.tables.operations import Applied
from pipekit.tables.schema import Schema
from pipekit.tables.table import RowsFailed, Table
from pipekit.values.fields import Record, find_key, is_blank, keyword, need_record
from pipekit.values.patterns import compiled_pattern


def _has_names(pattern: str) -> str:
    if not re.compile(pattern).groupindex:
        raise ValueError("it has no named group\nwrite one such as (?P<status>[0-9]+)")
    return pattern


def _no_match(subject: str) -> DataError:
    return DataError(f"{subject} does not match the pattern\nchange the pattern, or add rejects=")


def _check_names(fields: Collection[Any], key: Any, groups: Collection[str]) -> None:
    """Refuse a group that would replace a field other than the one that is searched."""
    for name in groups:
        if name in fields and name != key:
            raise DataError(
                f"the record has a field {show(name)} already\ngive the group another name"
            )


def _extract_columns(table: Table, pattern: str, field: str | None = None) -> Applied:
    compiled = compiled_pattern(pattern)
    key = find_key(table.columns, field)
    _check_names(table.columns, key, compiled.groupindex)
    texts = table.columns[key].values
    matches = [compiled.search(text) if text else None for text in texts]
    if None in matches:
        failed = [row for row, match in enumerate(matches) if not (match or is_blank(texts[row]))]
        if failed:
            raise RowsFailed(failed)
    if not table.columns[key].types <= {str, NoneType}:
        raise RowsFailed(range(len(table)))
    columns = dict(table.columns)
    for name in compiled.groupindex:
        columns[name] = Column([match[name] if match else None for match in matches])
    return Table(columns, len(table)), None


def _extracted_schema(schema: Schema, pattern: str, field: str | None = None) -> Schema:
    groups = dict.fromkeys(compiled_pattern(pattern).groupindex, schema.made_from(field))
    if field is None:
        return schema.with_only(groups)
    return schema.with_fields(groups)


@stage(pure=True, remember=False, schema=_extracted_schema, on_table=_extract_columns)
def extract(
    item: Any,
    pattern: Annotated[Pattern, _has_names],
    field: Annotated[str | None, Role.FIELD] = None,
) -> Record:
    """Make a record of a line, with a field for each named group of a regular expression.

    With `field`, it searches that field, and adds the groups to the record. Text that does not
    match is a failure. A blank field gives None for each group.

    >>> extract(r"(?P<method>[A-Z]+) (?P<path>\\S+)")("GET /home")
    {'method': 'GET', 'path': '/home'}
    """
    compiled = compiled_pattern(pattern)
    if field is None:
        if isinstance(item, Mapping):
            raise DataError("the item is a record\nname the field to search, with field=")
        if not isinstance(item, str):
            not_text(item)
        match = compiled.search(item)
        if match:
            return match.groupdict()
        raise _no_match(show(item, 200))

    key = find_key(need_record(item), field)
    text = item[key]
    _check_names(item, key, compiled.groupindex)
    if not (text is None or isinstance(text, str)):
        raise DataError(
            f"{field} is {show(text)}, not text\nput convert({keyword(field, 'str')}) first"
        )
    match = compiled.search(text) if text else None
    if match:
        return {**item, **match.groupdict()}
    if not is_blank(text):
        raise _no_match(f"{field} is {show(text, 200)}, which")
    return {**item, **dict.fromkeys(compiled.groupindex)}
