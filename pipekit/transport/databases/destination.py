"""Fitting records to a table, and a table of our own making to the records."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from pipekit.core.errors import Refused, listing, show
from pipekit.tables.table import Table
from pipekit.transport.databases.column_text import check_one_reading
from pipekit.transport.databases.database import (
    NUMBER_KINDS,
    Column,
    Database,
    Kinds,
    Load,
    NoUniqueKeyError,
    kinds_of,
    kinds_of_type,
    quoted,
    quoted_list,
)
from pipekit.transport.databases.evolution import refused_texts
from pipekit.transport.databases.nesting import with_old_forms_cleared
from pipekit.transport.databases.replaced_keys import ReplacedKeys
from pipekit.transport.databases.trial import find_refusals
from pipekit.values.cells import need_records
from pipekit.values.digest import digest
from pipekit.values.fields import is_blank, key_for, keyword
from pipekit.values.numerals import NUMERAL
from pipekit.values.spellings import PLAIN, Spelling

_TEXT = frozenset({"text"})


class Destination:
    """A table being loaded. `kinds` has the kinds of value in each column that may widen.

    A table that `evolves` gets new columns and wider types. That is one made in this run, or
    one that follows a Singer stream.
    """

    def __init__(self, database: Database, name: str, *, evolves: bool) -> None:
        self.database, self.name = database, name
        self.columns = database.describe(name) or {}
        self.evolves = evolves or not self.columns
        self.savepoint: tuple[dict[str, Column], dict[str, Kinds]] | None = None
        self.refusals: dict[int, Refused] | None = None
        """While this is set, a write is a trial that fills it, and then raises `Refused`."""
        self.follows_stream = evolves
        self.types: Mapping[str, type] = {}
        """The types that the header gives, for a new column whose values are all None."""
        self.text_fields: Collection[str] = ()
        """The fields that are declared as text. `may_grow` makes text for no other."""
        self.separators: Collection[str] = ()
        """What the names of nested fields are joined with, if records have been flattened."""
        self.loaded_kinds: dict[str, Kinds] = {}
        """The kinds of value that this run has had for each field."""
        self.is_filled: dict[str, bool] = {}
        """For the columns that were looked at, whether they hold more than NULL."""
        self.respelled: set[str] = set()
        """The columns in which text such as 007 has become a number, and so cannot become text."""
        self.spelling_of: Callable[[str], Spelling] = lambda field: PLAIN
        self.may_grow = False
        """The user lets it get new columns, and wider types for values that would be refused."""
        self.is_new = self.expects_new_keys = not self.columns
        """A table made in this run gets rows as if their keys were new, until one is refused."""
        self.primary_key: tuple[str, ...] = ()
        self.by = database.replaced_by.get(name, ())
        """The fields for each of whose values the run's rows replace the old ones."""
        self.replaced_keys: ReplacedKeys | None = None
        """It is set if there are such fields, and old rows."""
        if self.by and database.has_rows(name):
            self.replaced_keys = ReplacedKeys(database, name)
        known = {name: database.kinds_in(column.type) for name, column in self.columns.items()}
        self.kinds = {name: kinds for name, kinds in known.items() if kinds and evolves}

    def write(
        self,
        records: list[Any],
        key: tuple[str, ...],
        declared: Mapping[str, Kinds],
        *,
        upserts: bool,
    ) -> None:
        """Load records, subject to `confirm`. `declared` has the kinds that a schema promises."""
        if self.savepoint is None:
            self.savepoint = self.columns, self.kinds
            self.database.set_savepoint()
        plan = partial(self._plan, key=key, declared=declared, upserts=upserts)
        try:
            with self._undoing():
                if self.refusals is not None:
                    find_refusals(self.database, records, plan, self._make_room, self.refusals)
                    raise Refused("a trial keeps nothing")
                if loads := plan(records):
                    self._make_room(loads)
                    self.database.load(loads)
        except NoUniqueKeyError:
            if not self.follows_stream:
                raise
            key = tuple(self._names(list(key)).values())
            self._fit({name: declared.get(name, frozenset()) for name in key}, key)
            index = quoted(f"pipekit_{digest(repr((self.name, key)))}")
            self.database.execute(
                f"CREATE UNIQUE INDEX {index} ON {self.name} ({quoted_list(key)})"
            )
            self.write(records, key, declared, upserts=upserts)

    def _make_room(self, loads: list[Load]) -> None:
        """Delete the old rows that some loads replace."""
        if self.replaced_keys is None:
            return
        names = [key_for(self.columns, field) for field in self.by]
        columns = {name: self.columns[name] for name in names}
        values: list[Sequence[Any]] = [_cells_of(name, loads) for name in columns]
        self.replaced_keys.delete_old_rows(columns, values)

    def _plan(
        self, records: Any, key: tuple[str, ...], declared: Mapping[str, Kinds], upserts: bool
    ) -> list[Load]:
        """Fit the table to the records, and encode them for it."""
        if upserts:
            for separator in self.separators:
                records = with_old_forms_cleared(records, separator, self.columns, self._has_values)
        is_table = isinstance(records, Table)
        even = (
            {name: one.values for name, one in records.columns.items()}
            if is_table
            else _even_columns(records)
        )
        values = even or _columns(records)
        if self.by and records:
            _check_has_fields([even] if even else records, self.by)
        for name, promised in declared.items():
            if "decimal" in promised and "text" not in promised and name in values:
                values[name] = _as_decimals(values[name])
        known = (
            {name: one.types for name, one in records.columns.items() if name not in declared}
            if is_table
            else {}
        )
        kinds = {name: kinds_of(column, known.get(name)) for name, column in values.items()}
        key = tuple(key_for(values, name) for name in key)
        names = self._names([*declared, *values, *key])
        key = tuple(names[name] for name in key)
        wanted = {names[f]: _joined(declared.get(f), kinds.get(f)) for f in [*declared, *values]}
        self._fit(wanted, key)
        if self.may_grow:
            self._grow(values, names)
        if not records:
            return []
        for field, cells in values.items():
            column = self.columns[names[field]]
            if column.type in ("json", "jsonb") and names[field] not in self.kinds:
                _refuse_json_text(field, cells)
            if "text" in kinds[field]:
                check_one_reading(field, column, cells, self.spelling_of)
            if upserts and names[field] in key and not self.follows_stream:
                _refuse_float_for_text(field, column, cells, kinds[field])
            values[field] = self.database.encode(field, column, cells, kinds[field])
            self.loaded_kinds[field] = kinds[field].union(self.loaded_kinds.get(field, ()))
        parts = [values.get(field, [None]) for field in names if names[field] in key]
        if any(None in one for one in parts) or (
            upserts and not self.follows_stream and _has_blank_key(parts)
        ):
            raise Refused(
                f"the record has no value for the key {listing(key)}"
                "\nput require or fill first, or give another key="
            )
        columns = {names[field]: self.columns[names[field]] for field in values}
        is_likely_new = self.expects_new_keys and key == self.primary_key
        load = Load(self.name, columns, [*values.values()], key if upserts else (), is_likely_new)
        return [load] if even else list(_split_by_absent(load, list(values), records, upserts))

    def _has_values(self, name: str) -> bool:
        """Tell whether a column holds more than NULL, or this run has loaded more into it."""
        if self.loaded_kinds.get(key_for(self.loaded_kinds, name)):
            return True
        if name not in self.is_filled:
            query = f"SELECT 1 FROM {self.name} WHERE {quoted(name)} IS NOT NULL LIMIT 1"
            self.is_filled[name] = bool(self.database.execute(query))
        return self.is_filled[name]

    def _needs_text(self, column: Column, cells: Sequence[Any]) -> bool:
        """Tell whether some text fits neither the column nor a wider type of its family."""
        texts = refused_texts(column, cells)
        return any(self.database.wider_type(column, [text]) is None for text in texts)

    def _grow(self, values: dict[str, Sequence[Any]], names: dict[str, str]) -> None:
        """Widen the columns that were there, where they would refuse a value."""
        database, wider = self.database, {}
        for field, cells in values.items():
            name = names[field]
            if name in self.kinds:
                continue
            column = self.columns[name]
            may_become_text = field in self.text_fields and name not in self.respelled
            if may_become_text and self._needs_text(column, cells):
                wider[name] = database.type_for(_TEXT)
            elif kind := database.wider_type(column, cells):
                wider[name] = kind
            if name not in wider and any(
                type(one) is str and re.match(r"[ +]|-?0\d", one) for one in cells
            ):
                self.respelled.add(name)
        if wider:
            database.widen(self.name, wider, set())
            before, self.columns = self.columns, database.describe(self.name) or {}
            for name in (name for name in wider if before[name] == self.columns[name]):
                raise Refused(
                    f"{name} needs the type {wider[name]}, and cannot be changed, as it is "
                    "a key or "
                    "other tables refer to this one\nchange it yourself, with before="
                )

    def confirm(self) -> None:
        if self.savepoint is not None:
            with self._undoing():
                self.database.execute("RELEASE pipekit")
            self.savepoint = None
            if self.replaced_keys:
                self.replaced_keys.confirm()

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        try:
            yield
        except (Refused, NoUniqueKeyError):
            assert self.savepoint
            (self.columns, self.kinds), self.savepoint = self.savepoint, None
            self.expects_new_keys = False
            if self.replaced_keys:
                self.replaced_keys.undo()
            self.database.undo()
            raise

    def _names(self, fields: list[str]) -> dict[str, str]:
        """Return the column of each field. In an existing table, letter case does not count."""
        names = {field: field if self.is_new else key_for(self.columns, field) for field in fields}
        if len(set(names.values())) < len(names):
            both = [field for field, name in names.items() if [*names.values()].count(name) > 1]
            raise Refused(f"the fields {listing(both)} would go in one column\nrename or drop one")
        return names

    def _fit(self, wanted: dict[str, Kinds], key: tuple[str, ...]) -> None:
        database = self.database
        new = [name for name in wanted if name not in self.columns]
        if new and not (self.evolves or self.may_grow):
            raise Refused(
                f"{self.name} has no column for the field {listing(new)}; "
                f"it has {listing(self.columns)}\n"
                f"add evolve=True to add the column, or put drop({show(new[0])}) first"
            )
        for place, name in enumerate(new):
            database.check_name(name, [*self.columns, *new[:place]])
        if missing := [name for name in key if name not in wanted]:
            raise Refused(
                f"the key {listing(missing)} is absent; the fields are {listing(wanted)}"
                "\ngive another key="
            )
        if not self.columns and not new:
            raise Refused("the record has no fields")
        kinds = self.kinds | {name: wanted[name] for name in new}
        added = {
            name: database.type_for(kinds[name] or kinds_of_type(self.types.get(name)))
            for name in new
        }
        wider = {}
        for name, old in self.kinds.items():
            kinds[name] = old.union(wanted.get(name, ()))
            if kinds[name] != old:
                type_name = database.type_for(kinds[name])
                current = self.columns[name].type
                if type_name != (database.type_for(old) if old else current) or not current:
                    wider[name] = type_name
        if not self.columns:
            database.create(self.name, added, key)
            self.primary_key = key
        else:
            for name, type_name in added.items():
                database.add_column(self.name, name, type_name)
        if wider:
            database.widen(self.name, wider, {name for name in wider if not self.kinds[name]})
        self.kinds = kinds
        if new or wider:
            self.columns = database.describe(self.name) or {}


def _cells_of(name: str, loads: list[Load]) -> list[Any]:
    cells: list[Any] = []
    for load in loads:
        cells += load.values[list(load.columns).index(name)]
    return cells


def _check_has_fields(records: Sequence[Mapping[str, Any]], by: tuple[str, ...]) -> None:
    """Refuse a record that lacks a field of `by`, as its row could get any default."""
    for record in records:
        for field in by:
            if key_for(record, field) not in record:
                raise Refused(
                    f"the record has no field {show(field)}; it has {listing(record)}\n"
                    "give another by=, or put fill first"
                )


def _has_blank_key(parts: list[Sequence[Any]]) -> bool:
    """Tell whether all of some record's key is blank. An upsert would merge such records."""
    if not all(any(map(is_blank, one)) for one in parts):
        return False
    return any(all(map(is_blank, key)) for key in zip(*parts, strict=True))


def _refuse_float_for_text(field: str, column: Column, cells: Sequence[Any], kinds: Kinds) -> None:
    """Refuse 1.0 for a key of text, as it would not update the row of 1."""
    is_text = re.search("(?i)char|text", column.type)
    for cell in cells if is_text and not kinds <= {"text"} else ():
        if isinstance(cell, float | Decimal) and re.fullmatch(r"-?\d+\.0+", str(cell)):
            raise Refused(
                f"the key {field} is {cell}, which as text differs from {int(cell)}\n"
                f"put convert({keyword(field, 'int')}) first, or str to keep its point"
            )


def _split_by_absent(
    load: Load, fields: list[str], records: list[Any], upserts: bool
) -> Iterator[Load]:
    """Split a load into the fewest that have the effect of one statement for each record.

    An absent field is NULL, unless it must get its default, or an upsert must leave it alone.
    """
    names = dict(zip(fields, load.columns, strict=True))
    optional = [field for field in fields if upserts or load.columns[names[field]].has_default]
    start = 0
    groups = groupby(records, lambda record: [names[f] for f in optional if f not in record])
    for absent, group in groups if optional else [([], records)]:
        end = start + len(list(group))
        columns = {name: column for name, column in load.columns.items() if name not in absent}
        cells = zip(load.columns, load.values, strict=True)
        values = [column[start:end] for name, column in cells if name in columns]
        piece = load._replace(columns=columns, values=values)
        yield from [piece] if columns else [piece] * (end - start)  # with no column, it is one row
        start = end


def _even_columns(records: list[Any]) -> dict[str, Sequence[Any]]:
    """Return the values of each field, if all records are dicts with the same fields."""
    if set(map(type, records)) == {dict} and len(set(map(len, records))) == 1:
        with suppress(KeyError):
            return {name: list(map(itemgetter(name), records)) for name in records[0]}
    return {}


def _columns(records: list[Any]) -> dict[str, Sequence[Any]]:
    need_records(records)
    shapes = dict.fromkeys(map(tuple, records))
    fields = dict.fromkeys(name for shape in shapes for name in shape)
    return {name: [record.get(name) for record in records] for name in fields}


def _joined(declared: Kinds | None, found: Kinds | None) -> Kinds:
    """Combine declared and found kinds. If they share none, a stage has changed the field."""
    declared, found = declared or frozenset(), found or frozenset()
    if declared and declared <= {"date", "zoned datetime"} and found <= {"text"}:
        return declared  # JSON has its times as text
    if "decimal" in declared and found <= NUMBER_KINDS:
        return declared | found
    return declared | found if declared & found or not found else found


def _as_decimals(values: Sequence[Any]) -> list[Any]:
    """Parse the numerals in a decimal column, since JSON carries exact numbers as text."""

    def read(text: str) -> Any:
        return Decimal(text) if NUMERAL.fullmatch(text) else None if is_blank(text) else text

    return [read(value) if isinstance(value, str) else value for value in values]


def _refuse_json_text(field: str, values: Sequence[Any]) -> None:
    """Refuse text that spells an object or a list: it could mean that, or a JSON string."""
    for text in values:
        if isinstance(text, str) and text.lstrip().startswith(("{", "[")):
            try:
                kind = type(json.loads(text)).__name__
            except (ValueError, RecursionError):
                continue
            raise Refused(
                f"{field} is the text {show(text)}, which would be stored as one JSON string\n"
                f"to store what it spells, write convert({keyword(field, kind)})"
            )
