"""Making fields of text, by a regular expression."""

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


def _check_names(fields: Collection[Any], key: Any, names: Collection[str]) -> None:
    if both := [name for name in names if name in fields and name != key]:
        raise DataError(
            f"the record has a field {show(both[0])} already\ngive the group another name"
        )


def _extract_columns(table: Table, pattern: str, field: str | None = None) -> Applied:
    compiled, key = compiled_pattern(pattern), find_key(table.columns, field)
    _check_names(table.columns, key, compiled.groupindex)
    texts = table.columns[key].values
    found = [compiled.search(text) if text else None for text in texts]
    if None in found and (
        failed := [row for row, one in enumerate(found) if not (one or is_blank(texts[row]))]
    ):
        raise RowsFailed(failed)
    columns = {name: Column([one and one[name] for one in found]) for name in compiled.groupindex}
    if not table.columns[key].types <= {str, NoneType}:
        raise RowsFailed(range(len(table)))
    return Table(table.columns | columns, len(table)), None


def _extracted_schema(schema: Schema, pattern: str, field: str | None = None) -> Schema:
    groups = dict.fromkeys(compiled_pattern(pattern).groupindex, schema.made_from(field))
    return schema.with_only(groups) if field is None else schema.with_fields(groups)


@stage(pure=True, remember=False, schema=_extracted_schema, on_table=_extract_columns)
def extract(
    item: Any,
    pattern: Annotated[Pattern, _has_names],
    field: Annotated[str | None, Role.FIELD] = None,
) -> Record:
    """Make a record of a line, with a field for each named group of a regular expression.

    With `field`, it searches that field, and adds to the record. No match is a failure, but a
    blank field gives None.

    >>> extract(r"(?P<method>[A-Z]+) (?P<path>\\S+)")("GET /home")
    {'method': 'GET', 'path': '/home'}
    """
    compiled = compiled_pattern(pattern)
    if field is None:
        if isinstance(item, Mapping):
            raise DataError("the item is a record\nname the field to search, with field=")
        if found := compiled.search(item if isinstance(item, str) else not_text(item)):
            return found.groupdict()
        raise _no_match(show(item, 200))
    text = item[key := find_key(need_record(item), field)]
    _check_names(item, key, compiled.groupindex)
    if not (text is None or isinstance(text, str)):
        raise DataError(
            f"{field} is {show(text)}, not text\nput convert({keyword(field, 'str')}) first"
        )
    if not (found := compiled.search(text) if text else None) and not is_blank(text):
        raise _no_match(f"{field} is {show(text, 200)}, which")
    return {**item, **(found.groupdict() if found else dict.fromkeys(compiled.groupindex))}
