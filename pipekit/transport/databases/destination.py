"""`Destination`, a table that is being loaded.

Each write has three steps: fit the table to the records, encode the records for the table, and
load them. It stands under a savepoint, so that a refusal undoes all since the last `confirm`.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.errors import Refused, listing, show
from pipekit.transport.databases.column_text import check_thousands_mark, refused_texts
from pipekit.transport.databases.database import (
    Column,
    Database,
    Load,
    NoUniqueKeyError,
    quoted,
    quoted_list,
)
from pipekit.transport.databases.kinds import (
    NO_KINDS,
    NUMBER_KINDS,
    ONLY_TEXT,
    Kinds,
    kinds_of,
    kinds_of_type,
)
from pipekit.transport.databases.nesting import with_old_forms_cleared
from pipekit.transport.databases.records import (
    by_field,
    check_has_fields,
    check_no_json_text,
    check_text_key,
    has_blank_key,
    kinds_by_field,
    parse_declared_decimals,
    split_by_absent_fields,
)
from pipekit.transport.databases.replaced_keys import ReplacedKeys
from pipekit.values.digest import digest
from pipekit.values.fields import key_for
from pipekit.values.spellings import PLAIN, Spelling

Prepare = Callable[[list[Any]], list[Load]]
"""A function that fits the table to some records, and encodes them for it."""

_SEARCH_PIECES = 8
"""A batch with a bad record is cut into this many. Halves waste more when many rows are bad."""
_LOST_AS_A_NUMBER = re.compile(r"[ +]|-?0\d")
"""The start of a numeral that a column of numbers does not keep: a space, a plus or a zero."""


class _Savepoint(NamedTuple):
    """What was known of the table when the savepoint was set."""

    columns: dict[str, Column]
    kinds: dict[str, Kinds]


class Destination:
    """A table that is being loaded.

    A table that was made in this run, or that follows a Singer stream, is managed: pipekit adds
    columns and chooses wider types as the records need them. Any other table changes only if the
    user has given `evolve=True`.
    """

    def __init__(self, database: Database, name: str, *, follows_stream: bool) -> None:
        self.database = database
        self.name = name
        self.follows_stream = follows_stream
        self.columns = database.describe(name) or {}
        self.is_new = not self.columns
        self.is_managed = follows_stream or self.is_new
        self.expects_new_keys = self.is_new
        """A table made in this run gets rows as if their keys were new, until one is refused."""
        self.loaded_kinds: dict[str, Kinds] = {}
        """The kinds of value that this run has had for each field."""

        # The sink sets these before it writes.
        self.may_evolve = False
        """The user allows new columns, and wider types for values that would be refused."""
        self.header_types: Mapping[str, type] = {}
        """The types that the header gives, for a new column whose values are all None."""
        self.text_fields: Collection[str] = ()
        """The fields that are declared as text. `may_evolve` changes no other column to text."""
        self.separators: Collection[str] = ()
        """What the names of nested fields are joined with, if records have been flattened."""
        self.spelling_of: Callable[[str], Spelling] = lambda field: PLAIN
        self.refusals: dict[int, Refused] | None = None
        """While this is set, a write is a trial that fills it, and then raises `Refused`."""

        self.by = database.replaced_by.get(name, ())
        """The fields for each of whose values the run's rows replace the old ones."""
        self.replaced_keys: ReplacedKeys | None = None
        """It is set if there are such fields, and old rows."""
        if self.by and database.has_rows(name):
            self.replaced_keys = ReplacedKeys(database, name)

        self._kinds: dict[str, Kinds] = {}
        """The kinds of value in each column whose type pipekit chooses."""
        if follows_stream:
            for column_name, column in self.columns.items():
                if kinds := database.kinds_in(column.type):
                    self._kinds[column_name] = kinds
        self._savepoint: _Savepoint | None = None
        self._primary_key: tuple[str, ...] = ()
        self._is_filled: dict[str, bool] = {}
        """For the columns that were looked at, whether they hold more than NULL."""
        self._respelled: set[str] = set()
        """The columns in which text such as 007 has become a number, and so cannot become text."""

    # Writing

    def write(
        self,
        records: list[Any],
        key: tuple[str, ...],
        declared: Mapping[str, Kinds],
        *,
        upserts: bool,
    ) -> None:
        """Load records, subject to `confirm`. `declared` has the kinds that a schema promises."""
        if self._savepoint is None:
            self._savepoint = _Savepoint(self.columns, self._kinds)
            self.database.set_savepoint()
        prepare = partial(self._prepare, key=key, declared=declared, upserts=upserts)
        try:
            with self._undo_if_refused():
                if self.refusals is not None:
                    self._find_refusals(records, prepare, self.refusals)
                    raise Refused("a trial keeps nothing")
                loads = prepare(records)
                if loads:
                    self._delete_replaced_rows(loads)
                    self.database.load(loads)
        except NoUniqueKeyError:
            if not self.follows_stream:
                raise
            key = self._add_unique_index(key, declared)
            self.write(records, key, declared, upserts=upserts)

    def confirm(self) -> None:
        """Keep all that was written since the last call, or undo it and raise `Refused`."""
        if self._savepoint is None:
            return
        with self._undo_if_refused():
            self.database.release_savepoint()
        self._savepoint = None
        if self.replaced_keys:
            self.replaced_keys.confirm()

    @contextmanager
    def _undo_if_refused(self) -> Iterator[None]:
        try:
            yield
        except (Refused, NoUniqueKeyError):
            assert self._savepoint
            self.columns = self._savepoint.columns
            self._kinds = self._savepoint.kinds
            self._savepoint = None
            self.expects_new_keys = False
            if self.replaced_keys:
                self.replaced_keys.undo()
            self.database.undo()
            raise

    def _add_unique_index(
        self, fields: tuple[str, ...], declared: Mapping[str, Kinds]
    ) -> tuple[str, ...]:
        """Add a unique index for a stream's new key, and return the key's columns."""
        key = tuple(self._column_names(fields).values())
        self._fit_table({name: declared.get(name, NO_KINDS) for name in key}, key)
        index = quoted(f"pipekit_{digest(repr((self.name, key)))}")
        self.database.execute(f"CREATE UNIQUE INDEX {index} ON {self.name} ({quoted_list(key)})")
        return key

    def delete_old_rows_of(self, values: list[Any]) -> None:
        """Delete the rows of earlier runs that have these values in the one field of `by`."""
        [field] = self.by
        name = key_for(self.columns, field)
        if self.replaced_keys is None or name not in self.columns:
            return
        column = self.columns[name]
        cells = self.database.encode(field, column, values, kinds_of(values))
        self.replaced_keys.delete_old_rows({name: column}, [cells])
        self.replaced_keys.confirm()

    def _delete_replaced_rows(self, loads: list[Load]) -> None:
        """Delete the old rows that have the same values of `by` as these loads."""
        if self.replaced_keys is None:
            return
        names = [key_for(self.columns, field) for field in self.by]
        columns = {name: self.columns[name] for name in names}
        values: list[Sequence[Any]] = [_cells_of(name, loads) for name in columns]
        self.replaced_keys.delete_old_rows(columns, values)

    def _find_refusals(
        self, records: list[Any], prepare: Prepare, refusals: dict[int, Refused]
    ) -> None:
        """Add each refusal to `refusals`, by its record's index, in time linear in the batch.

        The caller undoes what this loads.
        """
        _find_unencodable(records, 0, prepare, refusals)
        remaining = [index for index in range(len(records)) if index not in refusals]
        if not remaining:
            return
        loads = prepare([records[index] for index in remaining])
        self._delete_replaced_rows(loads)  # or else they would count as duplicates
        start = 0
        for load in loads:
            for row, refusal in self.database.try_rows(load):
                refusals[remaining[start + row]] = refusal
            start += load.row_count

    # From records to loads

    def _prepare(
        self, records: Any, key: tuple[str, ...], declared: Mapping[str, Kinds], upserts: bool
    ) -> list[Load]:
        """Fit the table to the records, and encode them for it."""
        if upserts:
            for separator in self.separators:
                records = with_old_forms_cleared(records, separator, self.columns, self._has_values)
        values, is_uniform = by_field(records)
        if self.by and records:
            check_has_fields([values] if is_uniform else records, self.by)
        parse_declared_decimals(values, declared)
        kinds = kinds_by_field(records, values, declared)

        key_fields = [key_for(values, field) for field in key]
        column_of = self._column_names([*declared, *values, *key_fields])
        key = tuple(column_of[field] for field in key_fields)
        wanted = {}
        for field in [*declared, *values]:
            promised = declared.get(field, NO_KINDS)
            wanted[column_of[field]] = _kinds_to_hold(promised, kinds.get(field, NO_KINDS))
        self._fit_table(wanted, key)
        if self.may_evolve:
            self._widen_for_values(values, column_of)
        if not records:
            return []

        # A stream's key has been checked against its schema, and is taken as it comes.
        is_users_key = upserts and not self.follows_stream
        for field, cells in values.items():
            name = column_of[field]
            is_matched_on = is_users_key and name in key
            values[field] = self._encode(field, name, cells, kinds[field], is_matched_on)
        key_values = [values.get(field, [None]) for field in key_fields]
        _check_key_values(key, key_values, refuses_blank=is_users_key)

        load = Load(
            table=self.name,
            columns={column_of[field]: self.columns[column_of[field]] for field in values},
            values=list(values.values()),
            key=key if upserts else (),
            is_likely_new=self.expects_new_keys and key == self._primary_key,
        )
        if is_uniform:
            return [load]
        return list(split_by_absent_fields(load, list(values), records, upserts=upserts))

    def _column_names(self, fields: Sequence[str]) -> dict[str, str]:
        """Return the column of each field. In an existing table, letter case does not count."""
        if self.is_new:
            return {field: field for field in fields}
        column_of = {field: key_for(self.columns, field) for field in fields}
        uses = Counter(column_of.values())
        clashing = [field for field, name in column_of.items() if uses[name] > 1]
        if clashing:
            raise Refused(
                f"the fields {listing(clashing)} would go in one column\nrename or drop one"
            )
        return column_of

    def _encode(
        self, field: str, name: str, cells: Sequence[Any], kinds: Kinds, is_matched_on: bool
    ) -> Sequence[Any]:
        """Check a field's values for the column `name`, and return them as it takes them."""
        column = self.columns[name]
        if column.type in ("json", "jsonb") and name not in self._kinds:
            check_no_json_text(field, cells)
        if "text" in kinds:
            check_thousands_mark(field, column, cells, self.spelling_of)
        if is_matched_on:
            check_text_key(field, column, cells, kinds)
        encoded = self.database.encode(field, column, cells, kinds)
        self.loaded_kinds[field] = kinds | self.loaded_kinds.get(field, NO_KINDS)
        return encoded

    def _has_values(self, name: str) -> bool:
        """Tell whether a column holds more than NULL, or this run has loaded more into it."""
        if self.loaded_kinds.get(key_for(self.loaded_kinds, name)):
            return True
        if name not in self._is_filled:
            query = f"SELECT 1 FROM {self.name} WHERE {quoted(name)} IS NOT NULL LIMIT 1"
            self._is_filled[name] = bool(self.database.execute(query))
        return self._is_filled[name]

    # Changing the table

    def _fit_table(self, wanted: dict[str, Kinds], key: tuple[str, ...]) -> None:
        """Create the table, or add and widen columns, so that each holds its `wanted` kinds."""
        new = [name for name in wanted if name not in self.columns]
        self._check_columns(new, wanted, key)

        kinds = {name: old | wanted.get(name, NO_KINDS) for name, old in self._kinds.items()}
        added = {}
        for name in new:
            kinds[name] = wanted[name]
            expected = wanted[name] or kinds_of_type(self.header_types.get(name))
            added[name] = self.database.type_for(expected)
        wider = self._types_for_more_kinds(kinds)

        if self.columns:
            for name, type_name in added.items():
                self.database.add_column(self.name, name, type_name)
        else:
            self.database.create(self.name, added, key)
            self._primary_key = key
        if wider:
            empty = {name for name in wider if not self._kinds[name]}
            self.database.widen(self.name, wider, empty)
        self._kinds = kinds
        if new or wider:
            self.columns = self.database.describe(self.name) or {}

    def _check_columns(self, new: list[str], wanted: Collection[str], key: tuple[str, ...]) -> None:
        """Refuse `new` columns that cannot be added, and a key that is not among the `wanted`."""
        if new and not (self.is_managed or self.may_evolve):
            raise Refused(
                f"{self.name} has no column for the field {listing(new)}; "
                f"it has {listing(self.columns)}\n"
                f"add evolve=True to add the column, or put drop({show(new[0])}) first"
            )
        for index, name in enumerate(new):
            self.database.check_name(name, others=[*self.columns, *new[:index]])
        missing = [name for name in key if name not in wanted]
        if missing:
            raise Refused(
                f"the key {listing(missing)} is absent; the fields are {listing(wanted)}\n"
                "give another key="
            )
        if not self.columns and not new:
            raise Refused("the record has no fields")

    def _types_for_more_kinds(self, kinds: Mapping[str, Kinds]) -> dict[str, str]:
        """Return the new type of each column that needs one in order to hold these kinds."""
        wider = {}
        for name, old_kinds in self._kinds.items():
            if kinds[name] == old_kinds:
                continue
            current_type = self.columns[name].type
            old_type = self.database.type_for(old_kinds) if old_kinds else current_type
            new_type = self.database.type_for(kinds[name])
            if new_type != old_type or not current_type:
                wider[name] = new_type
        return wider

    def _widen_for_values(
        self, values: Mapping[str, Sequence[Any]], column_of: Mapping[str, str]
    ) -> None:
        """Widen the columns whose type the user chose, where they would refuse a value."""
        wider = {}
        for field, cells in values.items():
            name = column_of[field]
            if name in self._kinds:
                continue
            type_name = self._wider_type(field, name, cells)
            if type_name:
                wider[name] = type_name
            elif any(type(cell) is str and _LOST_AS_A_NUMBER.match(cell) for cell in cells):
                self._respelled.add(name)
        if not wider:
            return

        before = self.columns
        self.database.widen(self.name, wider, empty=set())
        self.columns = self.database.describe(self.name) or {}
        for name, type_name in wider.items():
            if self.columns[name] == before[name]:
                raise Refused(
                    f"{name} needs the type {type_name}, and cannot be changed, as it is a key or "
                    "other tables refer to this one\nchange it yourself, with before="
                )

    def _wider_type(self, field: str, name: str, cells: Sequence[Any]) -> str | None:
        """Return the type that the column `name` needs for a field's values, if it needs one."""
        column = self.columns[name]
        if field in self.text_fields and name not in self._respelled:
            for text in refused_texts(column, cells):
                if self.database.wider_type(column, [text]) is None:
                    return self.database.type_for(ONLY_TEXT)
        return self.database.wider_type(column, cells)


def _kinds_to_hold(declared: Kinds, found: Kinds) -> Kinds:
    """Return the kinds that a column must hold, from those declared and those of its values."""
    is_declared_time = bool(declared) and declared <= {"date", "zoned datetime"}
    if is_declared_time and found <= ONLY_TEXT:
        return declared  # JSON has its times as text
    if "decimal" in declared and found <= NUMBER_KINDS:
        return declared | found
    if found and declared.isdisjoint(found):
        return found  # a stage has changed the field
    return declared | found


def _check_key_values(
    key: tuple[str, ...], key_values: list[Sequence[Any]], *, refuses_blank: bool
) -> None:
    """Refuse a key with a None in it, and perhaps one that is all blank, which would merge rows."""
    has_none = any(None in cells for cells in key_values)
    if has_none or (refuses_blank and has_blank_key(key_values)):
        raise Refused(
            f"the record has no value for the key {listing(key)}\n"
            "put require or fill first, or give another key="
        )


def _cells_of(name: str, loads: list[Load]) -> list[Any]:
    """Return the values of one column in all loads."""
    cells: list[Any] = []
    for load in loads:
        cells += load.values[list(load.columns).index(name)]
    return cells


def _find_unencodable(
    records: list[Any], first_index: int, prepare: Prepare, refusals: dict[int, Refused]
) -> None:
    """Add the records that `prepare` refuses to `refusals`. No row goes to the database."""
    try:
        prepare(records)
        return
    except Refused as refusal:
        if len(records) == 1:
            refusals[first_index] = refusal
            return
    size = max(1, len(records) // _SEARCH_PIECES)
    for start in range(0, len(records), size):
        _find_unencodable(records[start : start + size], first_index + start, prepare, refusals)
