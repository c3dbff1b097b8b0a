"""Writing records as Arrow: choosing the types that hold their values, and making the arrays.

Arrow needs one type for a column, and records declare none. So the type is found from the values,
and a `GrowingSchema` widens it as more records come. A value that no type holds is refused.
Here a `kind` is an Arrow type, and `types` are the classes of Python values.
"""

import array
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal
from functools import lru_cache, reduce
from itertools import chain
from types import NoneType
from typing import Any
from uuid import UUID

from pipekit.core.errors import DataError, Refused, show
from pipekit.core.stage import leaves
from pipekit.tables import arrow
from pipekit.tables.columns import Column, Taken
from pipekit.tables.table import Table
from pipekit.values.cells import has_nanoseconds, is_nat, is_quotient, need_records
from pipekit.values.fields import keyword
from pipekit.values.times import zone_named

_SIMPLE_TYPES: dict[type, str] = {
    NoneType: "null",
    bool: "bool_",
    int: "int64",
    float: "float64",
    str: "string",
    bytes: "binary",
    date: "date32",
    UUID: "uuid",
}
"""For each class, the name of the pyarrow function that makes its type."""
_TYPECODES = {"double": "d", "int64": "q"}
"""The codes of the `array` module for these Arrow types."""
_MOST_DIGITS = 76
"""Arrow's widest decimal has so many."""
_USUAL_WHOLE_DIGITS = 12
"""A decimal gets room for so many before the point, which saves widening it for each longer one."""
_INTEGER_DIGITS = 20
"""Any integer of 64 bits fits in so many."""
_PORTABLE_DIGITS = 38
"""polars refuses a decimal of more digits, and DuckDB reads it as a float."""
_QUOTIENT_DIGITS = 6
"""A quotient that is rounded to fit keeps at least so many significant digits."""
_ALL_DIGITS = Context(prec=_MOST_DIGITS)
_MOST_MEMBERS = 1_000
"""The most keys that the dicts of one column may have in all."""
_WIDER_FAMILIES = {("int", "float"), ("int", "decimal"), ("date", "timestamp")}
"""A value of the first family may be stored in a column of the second."""


class _NoType(Exception):
    """No one type holds all values. `convert_to` is the conversion that the error suggests."""

    def __init__(self, cause: str, convert_to: str = "str") -> None:
        self.cause = cause
        self.convert_to = convert_to


@dataclass(frozen=True)
class _Digits:
    """The digits that the numbers of a column need, before the point and after it."""

    whole: int = 1
    places: int = 0

    def widened(self, other: "_Digits") -> "_Digits":
        """Return the digits that are enough for both."""
        return _Digits(max(self.whole, other.whole), max(self.places, other.places))


def _refusals() -> tuple[type[Exception], ...]:
    """Return the exceptions which mean that some values do not fit a type."""
    return _NoType, arrow.library().ArrowException, OverflowError, UnicodeError


def _refused(name: Any, error: Exception) -> Refused:
    """Make the error for a field whose values have raised one of the `_refusals`."""
    if not isinstance(error, _NoType):
        error = _NoType(f"would lose a value: {error}")
    conversion = keyword(name, error.convert_to)
    return Refused(f"{name} {error.cause}\ngive it one type, as with convert({conversion})")


# The type of some values


def _decimal(whole: int, scale: int) -> Any:
    """Return the decimal type with so many digits before the point and after it."""
    digits = whole + scale
    if digits > _MOST_DIGITS:
        raise _NoType(f"needs more than {_MOST_DIGITS} digits")
    library = arrow.library()
    if digits <= _PORTABLE_DIGITS:
        return library.decimal128(digits, scale)
    return library.decimal256(digits, scale)


def _type_of_decimals(numbers: Sequence[Decimal]) -> Any:
    if not all(map(Decimal.is_finite, numbers)):
        raise _NoType("has a Decimal that is not finite")
    least_exponent = min(int(number.as_tuple().exponent) for number in numbers)
    scale = max(0, -least_exponent)
    whole = max(map(Decimal.adjusted, numbers)) + 1
    usual = min(_USUAL_WHOLE_DIGITS, _PORTABLE_DIGITS - scale)
    return _decimal(max(whole, usual, 1), scale)


def _check_member_count(members: Collection[str]) -> None:
    if len(members) > _MOST_MEMBERS:
        raise _NoType(f"has dicts with over {_MOST_MEMBERS:,} keys in all, each a column")


@lru_cache(maxsize=256)
def _is_known_zone(zone: str) -> bool:
    """Tell whether the tz database has a zone. One that was read from a file may have any name."""
    with suppress(DataError):
        return bool(zone_named(zone))
    return False


def _zone(moment: datetime) -> str | None:
    """Name the zone of a time for Arrow: by its name, by its offset, or else as UTC."""
    offset = moment.utcoffset()
    if offset is None:
        return None
    key: str | None = getattr(moment.tzinfo, "key", None)
    if key and _is_known_zone(key):
        return key
    if offset and not offset % timedelta(minutes=1):
        return moment.isoformat()[-len("+01:00") :]
    return "UTC"


def _type_of_class(cls: type, values: Sequence[Any]) -> Any:
    """Return the type of values that are all of one class."""
    library = arrow.library()
    if issubclass(cls, datetime):
        return _type_of_datetimes(cls, values)
    if issubclass(cls, Decimal) or (cls is int and not _fit_int64(values)):
        return _type_of_decimals(list(map(Decimal, values)))
    if issubclass(cls, timedelta):
        return library.duration(_unit_of(values))
    if issubclass(cls, time) and not any(value.tzinfo for value in values):
        return library.time64("us")
    if issubclass(cls, list | tuple):
        elements = list(chain.from_iterable(values))
        return library.list_(_type_of(elements))
    if issubclass(cls, Mapping) and all(type(key) is str for key in chain.from_iterable(values)):
        return _type_of_mappings(values)
    for base, name in _SIMPLE_TYPES.items():
        if issubclass(cls, base):
            return getattr(library, name)()
    raise _NoType(f"has {show(values[0])}, which Arrow has no type for")


def _fit_int64(numbers: Sequence[int]) -> bool:
    return min(numbers) >= -(2**63) and max(numbers) < 2**63


def _unit_of(times: Sequence[Any]) -> str:
    return "ns" if any(map(has_nanoseconds, times)) else "us"


def _type_of_datetimes(cls: type, moments: Sequence[datetime]) -> Any:
    # Only a subclass, such as that of pandas, can have nanoseconds.
    unit = "us" if cls is datetime else _unit_of(moments)
    zones = set(map(_zone, moments))
    return reduce(_common, [arrow.library().timestamp(unit, zone) for zone in zones])


def _type_of_mappings(mappings: Sequence[Mapping[str, Any]]) -> Any:
    """Return the struct that has a member for each key of any mapping."""
    values_by_key: dict[str, list[Any]] = {}
    for mapping in mappings:
        for key, value in mapping.items():
            values_by_key.setdefault(key, []).append(value)
    _check_member_count(values_by_key)
    members = [(key, _type_of(values)) for key, values in values_by_key.items()]
    return arrow.library().struct(members)


def _type_of(values: Sequence[Any], types: Collection[type] | None = None) -> Any:
    """Return the type that holds some values. `types` has their classes, if those are known."""
    kind = arrow.library().null()
    if not values:
        return kind
    if types is not None and len(types) == 1:
        [cls] = types
        return _type_of_class(cls, values)
    kinds = []
    for cls in dict.fromkeys(map(type, values)):
        of_class = [value for value in values if type(value) is cls]
        kinds.append(_type_of_class(cls, of_class))
    return reduce(_common, kinds, kind)


def arrow_type_for(kind: type | None) -> Any:
    """Return the Arrow type for a column of only None, given the class that a conversion fixed."""
    library = arrow.library()
    if kind is Decimal:
        return _decimal(_USUAL_WHOLE_DIGITS, 0)
    if kind is datetime:
        return library.timestamp("us")
    name = _SIMPLE_TYPES.get(kind or NoneType, "null")
    return getattr(library, name)()


# The type that holds two others


def _common_number(first: Any, second: Any) -> Any:
    """Return the type that holds the numbers of two types, or None if there is none."""
    library = arrow.library()
    kinds = library.types
    both = (first, second)
    others = [kind for kind in both if not kinds.is_integer(kind)]
    if not others and library.uint64() not in both:
        return library.int64()
    if others and all(map(kinds.is_floating, others)):
        return library.float64()
    if not all(map(kinds.is_decimal, others)):
        return None
    digits = _room_in(first).widened(_room_in(second))
    return _decimal(digits.whole, digits.places)


def _room_in(kind: Any) -> _Digits:
    """Return the digits that a type of decimals or of integers has room for."""
    if arrow.library().types.is_decimal(kind):
        return _Digits(kind.precision - kind.scale, kind.scale)
    return _Digits(_INTEGER_DIGITS, 0)


def _common_time(first: Any, second: Any) -> Any:
    """Return the type that holds the dates or times of two types, or None if there is none."""
    library = arrow.library()
    kinds = library.types
    both = (first, second)
    if not all(kinds.is_timestamp(kind) or kinds.is_date(kind) for kind in both):
        return None
    zones = {kind.tz if kinds.is_timestamp(kind) else None for kind in both}
    needs_nanoseconds = any(kinds.is_timestamp(kind) and kind.unit == "ns" for kind in both)
    unit = "ns" if needs_nanoseconds else "us"
    if len(zones) == 1:
        return library.timestamp(unit, zones.pop())
    if None in zones:  # a time with no zone is no instant
        return None
    return library.timestamp(unit, "UTC")


def _common_struct(first: Any, second: Any) -> Any:
    members = {member.name: member.type for member in first}
    for member in second:
        so_far = members.get(member.name, member.type)
        members[member.name] = _common(so_far, member.type)
    _check_member_count(members)
    return arrow.library().struct(members.items())


def _common(first: Any, second: Any) -> Any:
    """Return the type that holds the values of two, or raise `_NoType`."""
    library = arrow.library()
    kinds = library.types
    if kinds.is_null(first):
        return second
    if first == second or kinds.is_null(second):
        return first
    for find in (_common_number, _common_time):
        found = find(first, second)
        if found is not None:
            return found
    both = (first, second)
    if all(map(arrow.is_list, both)):
        return library.list_(_common(first.value_type, second.value_type))
    if all(map(kinds.is_struct, both)):
        return _common_struct(first, second)
    if all(map(kinds.is_duration, both)):
        return library.duration("us")
    if all(map(kinds.is_time, both)):
        return library.time64("us")
    if all(map(_is_text, both)):
        return library.string()
    cause = f"has values of the types {first} and {second}"
    if all(kinds.is_decimal(kind) or kinds.is_floating(kind) for kind in both):
        raise _NoType(cause, convert_to="Decimal")
    raise _NoType(cause)


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


# Making arrays


def _needs_fitting(kind: Any) -> bool:
    """Tell whether pyarrow may need the values of a type to be `_fitted` first."""
    taken_as_they_are = ("null", "bool", "int64", "double", "string")
    return any(str(leaf) not in taken_as_they_are for leaf in arrow.leaf_types(kind))


def _fitted(value: Any, kind: Any) -> Any:
    """Return a value as pyarrow takes it for a type."""
    kinds = arrow.library().types
    if value is None:
        return None
    if kinds.is_struct(kind):
        return {one.name: _fitted(value.get(one.name), one.type) for one in kind}
    if kinds.is_map(kind):
        return [(key, _fitted(one, kind.item_type)) for key, one in value.items()]
    if isinstance(value, list | tuple):
        return [_fitted(one, kind.value_type) for one in value]
    if kinds.is_timestamp(kind) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    if isinstance(value, UUID):
        return value.bytes
    if kinds.is_decimal(kind):
        last_place = Decimal(1).scaleb(-kind.scale)
        return Decimal(value).quantize(last_place, context=_ALL_DIGITS)
    return value


def _make_array(values: Sequence[Any], kind: Any, types: Collection[type] = ()) -> Any:
    """Make an array of a type. The commonest are made from buffers, which imports no pandas."""
    library = arrow.library()
    if types == {str} and values:
        return arrow.texts_of(values)
    if types in ({float}, {int}) and str(kind) in _TYPECODES:
        numbers = array.array(_TYPECODES[str(kind)], values)
        return arrow.from_buffers(kind, len(values), numbers)
    if kind == library.float64() and types == {float, NoneType}:
        return _floats_with_nulls(values)
    # Plain values of one class need no fitting, but for UUIDs and for ints that become decimals.
    classes = set(types) - {NoneType}
    are_ready = len(classes) == 1 and not kind.num_fields and classes.isdisjoint({UUID, int})
    if are_ready or not _needs_fitting(kind):
        return library.array(values, kind)
    return library.array([_fitted(value, kind) for value in values], kind)


def _floats_with_nulls(values: Sequence[float | None]) -> Any:
    library = arrow.library()
    kind = library.float64()
    numbers = array.array("d", [0.0 if value is None else value for value in values])
    cells = arrow.from_buffers(kind, len(values), numbers)
    is_present = arrow.mask_of(bytes(value is not None for value in values))
    null = library.nulls(1, kind)[0]
    return arrow.compute().if_else(is_present, cells, null)


def _dictionary_array(dictionary: Column) -> Any:
    """Return the array of a dictionary's cells, which is made once, or None if it has none."""
    cache = dictionary.cache
    if cache is None:
        return None
    if "array" not in cache:
        cache["array"] = None
        with suppress(*_refusals()):  # a cell that no row has picked must not fail
            types = dictionary.types - {NoneType}
            if len(types) == 1 and types <= {str, int, float, date}:
                cache["array"] = _array_of(dictionary)
    return cache["array"]


def _array_of(column: Column) -> Any:
    """Return a column as an Arrow array, in the type that holds just its values."""
    if column.is_arrow:
        return column.data
    if column.is_dictionary_encoded and isinstance(column, Taken):
        dictionary = _dictionary_array(column.base)
        if dictionary is not None:
            return column.selection.of_array(dictionary)
    values = column.values
    types = frozenset(map(type, values))
    if any(map(is_nat, types)):
        without_nat = [None if is_nat(type(value)) else value for value in values]
        return _array_of(Column(without_nat))
    return _make_array(values, _type_of(values, types), types)


def _columns_of(items: Sequence[Any]) -> dict[Any, Column]:
    """Return a column for each field that any record has."""
    if type(items) is Table:
        columns = items.columns
    else:
        records = list(items)
        need_records(records)
        columns = {}
        for name in dict.fromkeys(chain.from_iterable(records)):
            columns[name] = Column([record.get(name) for record in records])
    has_no_fields = bool(items) and not columns
    names_collide = len(set(map(str, columns))) < len(columns)
    if has_no_fields or names_collide:
        raise Refused("the record has no fields, or two whose names are the same as text")
    return columns


def _arrays_of(columns: dict[Any, Column]) -> dict[str, Any]:
    arrays = {}
    for name, column in columns.items():
        try:
            arrays[str(name)] = _array_of(column)
        except _refusals() as error:
            raise _refused(name, error) from None
    return arrays


def to_exact_arrow(items: Sequence[Any]) -> Any:
    """Make an Arrow table of records, in types that hold just their values."""
    return arrow.library().Table.from_pydict(_arrays_of(_columns_of(items)))


def arrow_table(items: Sequence[Any]) -> Any:
    """Make an Arrow table of records, in types that DuckDB, polars and pandas all read."""
    schema = GrowingSchema()
    table = schema.add(items)
    return in_schema(table, schema.final())


# Casting arrays to a wider type, or to the type that a file has


def _cast(cells: Any, kind: Any) -> Any:
    """Cast a plain array, or raise if a value is out of the type's range or is too fine for it."""
    library = arrow.library()
    if library.types.is_integer(cells.type) and library.types.is_decimal(kind):
        # From a decimal, Arrow checks the values. From an integer, it goes by the type alone.
        cells = cells.cast(library.decimal128(_INTEGER_DIGITS, 0))
    return arrow.as_printed(cells).cast(kind)


def _in_type(cells: Any, kind: Any) -> Any:
    """Return a table's column in a type. What Arrow cannot cast is made anew from its values."""
    library = arrow.library()
    if cells.type == kind:
        return cells
    if cells.null_count == len(cells):
        return library.nulls(len(cells), kind)
    cells = cells.combine_chunks()
    is_nested = cells.type.num_fields or library.types.is_struct(cells.type)
    has_fewer_places = getattr(cells.type, "scale", 0) > getattr(kind, "scale", _MOST_DIGITS)
    if is_nested or has_fewer_places:
        return _make_array(arrow.to_python(cells), kind)
    return _cast(cells, kind)


def in_schema(table: Any, schema: Any) -> Any:
    """Return an Arrow table with the columns and types of a schema. Missing columns are null.

    The schema must come from a `GrowingSchema` to which the table's records were added.
    """
    if table.schema.equals(schema):
        return table
    library = arrow.library()
    present = set(table.schema.names)
    columns = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        if name not in present:
            columns.append(library.nulls(len(table), kind))
            continue
        try:
            columns.append(_in_type(table[name], kind))
        except _refusals() as error:
            raise _refused(name, error) from None
    return library.Table.from_arrays(columns, schema=schema)


def _family(kind: Any) -> str:
    """Name a plain type without its width or unit. Times with a zone are a family of their own."""
    if getattr(kind, "tz", None):
        return "instant"
    if arrow.library().types.is_floating(kind):
        return "float"
    return re.sub(r"^u(?=int)|^fixed_size_|[\d(\[].*", "", str(kind))


def _fits(cells: Any, kind: Any) -> bool:
    """Tell whether each value of a plain array would be read back from a column of this type."""
    given = _family(cells.type)
    wanted = _family(kind)
    if given != wanted and (given, wanted) not in _WIDER_FAMILIES:
        return False
    try:
        stored = _cast(cells, kind)
    except arrow.library().ArrowException:
        return False
    if given != "float":
        return True
    compute = arrow.compute()
    is_same = compute.equal(arrow.as_printed(stored), arrow.as_printed(cells))
    return not compute.or_(is_same, compute.is_nan(cells)).false_count


def agrees_with(kind: Any, old: Any) -> bool:
    """Tell whether a type equals an old one. A part of the old type that is null matches any."""
    kinds = arrow.library().types
    if kind == old or kinds.is_null(old):
        return True
    if arrow.is_list(kind) and arrow.is_list(old):
        return agrees_with(kind.value_type, old.value_type)
    if not (kinds.is_struct(kind) and kinds.is_struct(old)):
        return False
    if [member.name for member in kind] != [member.name for member in old]:
        return False
    pairs = zip(kind, old, strict=True)
    return all(agrees_with(member.type, old_member.type) for member, old_member in pairs)


def _kept_type(cells: Any, old: Any) -> Any:
    """Return an old type if an array's values fit it, or else the array's own type.

    A nested type is decided leaf by leaf.
    """
    library = arrow.library()
    kind = cells.type
    if kind == old or library.types.is_null(kind):
        return old
    if library.types.is_struct(kind) and library.types.is_struct(old):
        members = {member.name: member.type for member in old}
        for member, member_cells in zip(kind, cells.flatten(), strict=True):
            old_member = members.get(member.name, member.type)
            members[member.name] = _kept_type(member_cells, old_member)
        return library.struct(members.items())
    if arrow.is_list(kind) and arrow.is_list(old):
        size = arrow.list_size(old)
        lengths = set(cells.value_lengths().to_pylist())
        if not lengths <= {size, None}:
            size = -1  # any size
        return library.list_(_kept_type(cells.flatten(), old.value_type), size)
    if not kind.num_fields and _fits(cells, old):
        return old
    return kind


# Types that DuckDB, polars and pandas all read


def _needed_places(number: Decimal, *, is_exact: bool) -> int:
    """Count the places that a number must keep. A quotient, being rounded, may lose some."""
    exponent = number.normalize(_ALL_DIGITS).as_tuple().exponent
    if is_quotient(number) and not is_exact:
        return min(-int(exponent), _QUOTIENT_DIGITS - 1 - number.adjusted())
    return -int(exponent)


def _digits_of(column: Column, cells: Any, *, is_exact: bool) -> _Digits:
    """Return the digits that the integers and decimals of a column need. `cells` is its array."""
    kinds = arrow.library().types
    digits = _Digits()
    for leaf in arrow.leaves_of(cells):
        if kinds.is_integer(leaf.type) or kinds.is_decimal(leaf.type):
            bounds = arrow.compute().min_max(leaf).as_py().values()
            whole = max(Decimal(bound or 1).adjusted() + 1 for bound in bounds)
            digits = digits.widened(_Digits(whole, getattr(leaf.type, "scale", 0)))
    if digits.places + _INTEGER_DIGITS <= _PORTABLE_DIGITS:  # no place need go, so skip the look
        return digits
    numbers = (one for one in leaves(list(column.values)) if isinstance(one, Decimal))
    places = (_needed_places(one, is_exact=is_exact) for one in numbers)
    return _Digits(digits.whole, max(places, default=0))


@lru_cache(maxsize=256)
def _in_known_zones(kind: Any) -> Any:
    """Put UTC for each fixed offset that has no zone in the tz database, as polars needs one."""

    def change(leaf: Any) -> Any:
        offset = re.fullmatch(r"([-+]\d\d):?(\d\d)", getattr(leaf, "tz", None) or "")
        if not offset:
            return leaf
        hours, minutes = offset.groups()
        if minutes == "00" and -12 <= int(hours) <= 14:  # Etc/GMT+12 to Etc/GMT-14
            return leaf
        return arrow.library().timestamp(leaf.unit, "UTC")

    return arrow.with_leaf_types(kind, change)


def _in_portable_digits(kind: Any, digits: _Digits) -> Any:
    """Narrow each decimal256 within a type, which leaves fewer places to its quotients."""
    library = arrow.library()

    def change(leaf: Any) -> Any:
        if not library.types.is_decimal256(leaf):
            return leaf
        if digits.whole + digits.places > _PORTABLE_DIGITS:
            cause = f"needs more than {_PORTABLE_DIGITS} digits, which other programs cannot read"
            raise _NoType(cause)
        scale = min(leaf.scale, _PORTABLE_DIGITS - digits.whole)
        return library.decimal128(_PORTABLE_DIGITS, scale)

    return arrow.with_leaf_types(kind, change)


class GrowingSchema:
    """An Arrow schema that widens to hold all records that are added.

    `current` holds each value exactly. `final` gives the schema to write, and only that rounds a
    quotient. A field that has a type in `wanted` keeps it for as long as its values fit.
    """

    def __init__(self, wanted: dict[str, Any] | None = None) -> None:
        self.wanted = wanted or {}
        self.current = arrow.library().schema([])
        self._old_types: dict[str, Any] = {}
        self._digits: dict[str, _Digits] = {}
        self.exact: set[str] = set()
        """The fields whose new Decimals were stored or converted, so that none is a quotient."""

    def declare(self, types: Mapping[str, type] | None) -> None:
        """Note the types that a source or a conversion has fixed. Such Decimals are not rounded."""
        if types:
            self.exact.update(name for name, cls in types.items() if cls is Decimal)

    def add(self, items: Sequence[Any], *, are_old: bool = False) -> Any:
        """Widen the schema for some records, and return them as an Arrow table in that schema.

        If no type holds them, it raises `Refused` and the schema stays as it was. Say `are_old` of
        the records that a file holds already. Their types stay for as long as later values fit.
        """
        library = arrow.library()
        columns = _columns_of(items)
        arrays = _arrays_of(columns)
        if not are_old:  # this outlasts a refusal, as the table's rows then come again as records
            self.exact.update(str(name) for name, column in columns.items() if column.is_arrow)
        old_types = {} if are_old else self._old_types
        types = dict(zip(self.current.names, self.current.types, strict=True))
        digits = dict(self._digits)
        for column, (name, cells) in zip(columns.values(), arrays.items(), strict=True):
            kind = self._preferred_type(name, cells, old_types)
            needed = _digits_of(column, cells, is_exact=are_old or name in self.exact)
            digits[name] = digits.get(name, _Digits()).widened(needed)
            try:
                types[name] = _common(types.get(name, kind), kind)
                _in_portable_digits(types[name], digits[name])  # refuse now what `final` would
            except _NoType as error:
                refusal = _refused(name, error)
                if name in old_types:
                    hint = "and if the file's type differs, write to a new path"
                    refusal = Refused(f"{refusal}, {hint}")
                raise refusal from None
        schema = library.schema(types.items())
        table = in_schema(library.Table.from_pydict(arrays), schema)
        self.current = schema
        self._digits = digits
        if are_old:
            self._old_types = types
        return table

    def _preferred_type(self, name: str, cells: Any, old_types: dict[str, Any]) -> Any:
        """Return the type for an array: the wanted or the old one if it fits, or else its own."""
        kind = cells.type
        if name in self.wanted:
            kind = _kept_type(cells, self.wanted[name])
        elif name in old_types:
            kind = _kept_type(cells, old_types[name])
        return _in_known_zones(kind)

    def final_type(self, name: str) -> Any:
        """Return a field's `wanted` type if it fits, or else one that all other programs read."""
        kind = self.current.field(name).type
        wanted = self.wanted.get(name, arrow.library().null())
        digits = self._digits[name]
        kinds = arrow.library().types
        if kinds.is_decimal(kind) and kinds.is_decimal(wanted):
            room = _room_in(wanted)
            if room.widened(digits) == room:  # a quotient may be rounded to fit
                return wanted
        return _in_portable_digits(kind, digits)

    def final(self) -> Any:
        """Return the schema in types that DuckDB, polars and pandas all read."""
        fields = [(name, self.final_type(name)) for name in self.current.names]
        return arrow.library().schema(fields)
