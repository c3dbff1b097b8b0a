"""Choosing the Arrow type that holds some values exactly, and making their array."""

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

_SIMPLE: dict[type, str] = {
    NoneType: "null", bool: "bool_", int: "int64", float: "float64", str: "string",
    bytes: "binary", date: "date32", UUID: "uuid",
}  # fmt: skip
_TYPECODES = {"double": "d", "int64": "q"}
_MOST_DIGITS = 76
_PORTABLE_DIGITS = 38
"""polars refuses a decimal of more digits, and DuckDB reads it as a float."""
_QUOTIENT_DIGITS = 6
"""A quotient that is rounded to fit keeps at least so many significant digits."""
_ALL_DIGITS = Context(prec=_MOST_DIGITS)
_MOST_MEMBERS = 1_000
_WIDER_FAMILIES = {("int", "float"), ("int", "decimal"), ("date", "timestamp")}


class _NoType(Exception):
    """No one type holds all values. It has the cause, and a type to convert them to."""


def _decimal(whole: int, scale: int) -> Any:
    digits = whole + scale
    if digits > _MOST_DIGITS:
        raise _NoType(f"needs more than {_MOST_DIGITS} digits", "str")
    library = arrow.library()
    if digits <= _PORTABLE_DIGITS:
        return library.decimal128(digits, scale)
    return library.decimal256(digits, scale)


def _of_numbers(numbers: Sequence[Decimal]) -> Any:
    if not all(map(Decimal.is_finite, numbers)):
        raise _NoType("has a Decimal that is not finite", "str")
    scale = max(0, -min(int(one.as_tuple().exponent) for one in numbers))
    whole = max(map(Decimal.adjusted, numbers)) + 1
    # Some room to spare saves widening the type for each longer number.
    roomy = min(12, _PORTABLE_DIGITS - scale)
    return _decimal(max(whole, roomy, 1), scale)


def _few(members: dict[str, Any]) -> dict[str, Any]:
    if len(members) > _MOST_MEMBERS:
        raise _NoType(f"has dicts with over {_MOST_MEMBERS:,} keys in all, each a column", "str")
    return members


@lru_cache(maxsize=256)
def _is_known(zone: str) -> bool:
    """A zone that was read from a file may have any name."""
    with suppress(DataError):
        return bool(zone_named(zone))
    return False


def _zone(moment: datetime) -> str | None:
    """Name the zone of a time for Arrow: by its name, by its offset, or else as UTC."""
    offset = moment.utcoffset()
    if offset is None:
        return None
    key: str | None = getattr(moment.tzinfo, "key", None)
    if key and _is_known(key):
        return key
    if offset and not offset % timedelta(minutes=1):
        return moment.isoformat()[-6:]
    return "UTC"


def _of_kind(kind: type, values: Sequence[Any]) -> Any:
    """Return the type of values that are all of one class."""
    library = arrow.library()
    if issubclass(kind, datetime):
        unit = "ns" if kind is not datetime and any(map(has_nanoseconds, values)) else "us"
        return reduce(common, (library.timestamp(unit, zone) for zone in set(map(_zone, values))))
    is_past_int64 = kind is int and not -(2**63) <= min(values) <= max(values) < 2**63
    if issubclass(kind, Decimal) or is_past_int64:
        return _of_numbers(list(map(Decimal, values)))
    if issubclass(kind, timedelta):
        return library.duration("ns" if any(map(has_nanoseconds, values)) else "us")
    if issubclass(kind, time) and not any(one.tzinfo for one in values):
        return library.time64("us")
    if issubclass(kind, list | tuple):
        return library.list_(type_of(list(chain.from_iterable(values))))
    if issubclass(kind, Mapping) and all(type(key) is str for one in values for key in one):
        members: dict[str, list[Any]] = {}
        for key, member in chain.from_iterable(one.items() for one in values):
            members.setdefault(key, []).append(member)
        return library.struct([(key, type_of(own)) for key, own in _few(members).items()])
    for base, name in _SIMPLE.items():
        if issubclass(kind, base):
            return getattr(library, name)()
    raise _NoType(f"has {show(values[0])}, which Arrow has no type for", "str")


def type_of(values: Sequence[Any], types: Collection[type] | None = None) -> Any:
    """Return the type that holds some values. `types` has their classes, if those are known."""
    if types is None or len(types) > 1:
        kinds = []
        for kind in dict.fromkeys(map(type, values)):
            own = [value for value in values if type(value) is kind]
            kinds.append(_of_kind(kind, own))
    else:
        kinds = [_of_kind(kind, values) for kind in types if values]
    return reduce(common, kinds, arrow.library().null())


def declared(kind: type | None) -> Any:
    """Return the type of a column that a conversion has fixed, and whose values are all None."""
    library = arrow.library()
    if kind is Decimal:
        return _decimal(12, 0)
    if kind is datetime:
        return library.timestamp("us")
    name = _SIMPLE.get(kind or NoneType, "null")
    return getattr(library, name)()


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
    digits = _room_in(first) | _room_in(second)
    return _decimal(digits.whole, digits.places)


def _room_in(kind: Any) -> "_Digits":
    """Return the digits that a type of decimals has room for. Any integer fits in 20."""
    if arrow.library().types.is_decimal(kind):
        return _Digits(kind.precision - kind.scale, kind.scale)
    return _Digits(20, 0)


def _common_time(first: Any, second: Any) -> Any:
    """Return the type that holds the dates or times of two types, or None if there is none."""
    library = arrow.library()
    kinds = library.types
    both = (first, second)
    if not all(kinds.is_timestamp(kind) or kinds.is_date(kind) for kind in both):
        return None
    zones = {kind.tz if kinds.is_timestamp(kind) else None for kind in both}
    is_fine = any(kinds.is_timestamp(kind) and kind.unit == "ns" for kind in both)
    unit = "ns" if is_fine else "us"
    if len(zones) == 1:
        return library.timestamp(unit, zones.pop())
    if None in zones:  # a time with no zone is no instant
        return None
    return library.timestamp(unit, "UTC")


def common(first: Any, second: Any) -> Any:
    """Return the type that holds the values of two."""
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
        return library.list_(common(first.value_type, second.value_type))
    if all(map(kinds.is_struct, both)):
        members = {one.name: one.type for one in first}
        for one in second:
            members[one.name] = common(members.get(one.name, one.type), one.type)
        return library.struct(_few(members).items())
    for is_kind, widest in [
        (kinds.is_duration, library.duration("us")),
        (kinds.is_time, library.time64("us")),
        (_is_text, library.string()),
    ]:
        if all(map(is_kind, both)):
            return widest
    is_numeric = all(kinds.is_decimal(one) or kinds.is_floating(one) for one in both)
    raise _NoType(
        f"has values of the types {first} and {second}", "Decimal" if is_numeric else "str"
    )


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def _needs_fitting(kind: Any) -> bool:
    if kind.num_fields:
        return any(_needs_fitting(kind.field(n).type) for n in range(kind.num_fields))
    return str(kind) not in ("null", "bool", "int64", "double", "string")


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
        return Decimal(value).quantize(Decimal(1).scaleb(-kind.scale), context=_ALL_DIGITS)
    return value


def _made(values: Sequence[Any], kind: Any, types: Collection[type] = ()) -> Any:
    """Make an array of a type. The commonest are made from buffers, which imports no pandas."""
    library = arrow.library()
    if types == {str} and values:
        return arrow.texts_of(values)
    if types in ({float}, {int}) and str(kind) in _TYPECODES:
        return arrow.from_buffers(kind, len(values), array.array(_TYPECODES[str(kind)], values))
    if kind == library.float64() and types == {float, NoneType}:
        return _floats_with_nulls(values)
    has_one_type = len({*types} - {NoneType}) == 1
    is_simple = has_one_type and not (kind.num_fields or UUID in types or int in types)
    if is_simple or not _needs_fitting(kind):
        return library.array(values, kind)
    return library.array([_fitted(value, kind) for value in values], kind)


def _floats_with_nulls(values: Sequence[float | None]) -> Any:
    library = arrow.library()
    kind = library.float64()
    numbers = array.array("d", [0.0 if value is None else value for value in values])
    cells = arrow.from_buffers(kind, len(values), numbers)
    is_present = arrow.mask_of(bytes(value is not None for value in values))
    return arrow.compute().if_else(is_present, cells, library.nulls(1, kind)[0])


def _shared_array(shared: Column) -> Any:
    """Return the array of the cells that many rows pick from, made once, or else None."""
    if shared.cache is None:
        return None
    if "array" not in shared.cache:
        shared.cache["array"] = None
        with suppress(*_refusals()):  # a cell that no row has picked must not fail
            types = shared.types - {NoneType}
            if len(types) == 1 and types <= {str, int, float, date}:
                shared.cache["array"] = _array_of(shared)
    return shared.cache["array"]


def _array_of(column: Column) -> Any:
    if column.is_arrow:
        return column.data
    if column.is_dictionary_encoded and isinstance(column, Taken):
        shared = _shared_array(column.base)
        if shared is not None:
            return column.selection.of_array(shared)
    types = frozenset(map(type, column.values))
    if any(map(is_nat, types)):
        return _array_of(Column([None if is_nat(type(one)) else one for one in column.values]))
    return _made(column.values, type_of(column.values, types), types)


def _refusals() -> tuple[type[Exception], ...]:
    return _NoType, arrow.library().ArrowException, OverflowError, UnicodeError


def _refused(name: Any, error: Exception) -> Refused:
    if isinstance(error, _NoType):
        cause, kind = error.args
    else:
        cause = f"would lose a value: {error}"
        kind = "str"
    return Refused(f"{name} {cause}\ngive it one type, as with convert({keyword(name, kind)})")


def _columns_of(items: Sequence[Any]) -> dict[Any, Column]:
    """Return a column for each field that any record has."""
    if type(items) is Table:
        columns = items.columns
    else:
        records = list(items)
        need_records(records)
        names = dict.fromkeys(chain.from_iterable(records))
        columns = {name: Column([record.get(name) for record in records]) for name in names}
    if (items and not columns) or len(set(map(str, columns))) < len(columns):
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


def exact_table(items: Sequence[Any]) -> Any:
    """Make an Arrow table of records, in types that hold just their values."""
    return arrow.library().Table.from_pydict(_arrays_of(_columns_of(items)))


def arrow_table(items: Sequence[Any]) -> Any:
    """Make an Arrow table of records, in types that DuckDB, polars and pandas all read."""
    schema = GrowingSchema()
    table = schema.add(items)
    return in_schema(table, schema.final())


def _cast(cells: Any, kind: Any) -> Any:
    """Cast a plain array, or raise if a value is out of the type's range or is too fine for it."""
    library = arrow.library()
    if library.types.is_integer(cells.type) and library.types.is_decimal(kind):
        cells = cells.cast(library.decimal128(20, 0))  # or Arrow would judge by the type alone
    return arrow.as_printed(cells).cast(kind)


def _in_type(cells: Any, kind: Any) -> Any:
    library = arrow.library()
    if cells.type == kind:
        return cells
    if cells.null_count == len(cells):
        return library.nulls(len(cells), kind)
    cells = cells.combine_chunks()
    is_nested = cells.type.num_fields or library.types.is_struct(cells.type)
    has_fewer_places = getattr(cells.type, "scale", 0) > getattr(kind, "scale", _MOST_DIGITS)
    if is_nested or has_fewer_places:
        return _made(arrow.to_python(cells), kind)
    return _cast(cells, kind)


def in_schema(table: Any, schema: Any) -> Any:
    """Return a table in the columns and types of a `GrowingSchema` that has had its values."""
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
    """Tell whether a type is an old one, but for the parts of that which held only nulls."""
    kinds = arrow.library().types
    if kind == old or kinds.is_null(old):
        return True
    if arrow.is_list(kind) and arrow.is_list(old):
        return agrees_with(kind.value_type, old.value_type)
    if not (kinds.is_struct(kind) and kinds.is_struct(old) and kind.num_fields == old.num_fields):
        return False
    pairs = zip(kind, old, strict=True)
    return all(new.name == one.name and agrees_with(new.type, one.type) for new, one in pairs)


def _kept_type(cells: Any, old: Any) -> Any:
    """Return an array's type, with each part of an old type in which its values fit."""
    library = arrow.library()
    kind = cells.type
    if kind == old or library.types.is_null(kind):
        return old
    if library.types.is_struct(kind) and library.types.is_struct(old):
        members = {one.name: one.type for one in old}
        for one, member in zip(kind, cells.flatten(), strict=True):
            members[one.name] = _kept_type(member, members.get(one.name, one.type))
        return library.struct(members.items())
    if arrow.is_list(kind) and arrow.is_list(old):
        size = getattr(old, "list_size", -1)
        if set(cells.value_lengths().to_pylist()) - {size, None}:
            size = -1
        return library.list_(_kept_type(cells.flatten(), old.value_type), size)
    return old if not kind.num_fields and _fits(cells, old) else kind


@dataclass(frozen=True)
class _Digits:
    """The digits that the numbers of a column need, before the point and after it."""

    whole: int = 1
    places: int = 0

    def __or__(self, other: "_Digits") -> "_Digits":
        return _Digits(max(self.whole, other.whole), max(self.places, other.places))


def _needed_places(number: Decimal, *, is_exact: bool) -> int:
    """Count the places that a number must keep."""
    exponent = number.normalize(_ALL_DIGITS).as_tuple().exponent
    if is_quotient(number) and not is_exact:
        return min(-int(exponent), _QUOTIENT_DIGITS - 1 - number.adjusted())
    return -int(exponent)


def _digits_of(column: Column, cells: Any, *, is_exact: bool) -> _Digits:
    kinds = arrow.library().types
    digits = _Digits()
    for leaf in arrow.leaves_of(cells):
        if kinds.is_integer(leaf.type) or kinds.is_decimal(leaf.type):
            bounds = arrow.compute().min_max(leaf).as_py().values()
            whole = max(Decimal(bound or 1).adjusted() + 1 for bound in bounds)
            digits |= _Digits(whole, getattr(leaf.type, "scale", 0))
    if digits.places <= 18:  # that leaves room for any int64, so the values need no look
        return digits
    numbers = (one for one in leaves(list(column.values)) if isinstance(one, Decimal))
    places = (_needed_places(one, is_exact=is_exact) for one in numbers)
    return _Digits(digits.whole, max(places, default=0))


@lru_cache(maxsize=256)
def _in_known_zones(kind: Any) -> Any:
    """Put UTC for each fixed offset that has no zone in the tz database, as polars needs one."""

    def change(leaf: Any) -> Any:
        offset = re.fullmatch(r"([-+]\d\d):?(\d\d)", getattr(leaf, "tz", None) or "")
        if offset and not (offset[2] == "00" and -12 <= int(offset[1]) <= 14):
            return arrow.library().timestamp(leaf.unit, "UTC")
        return leaf

    return arrow.with_leaf_types(kind, change)


def _in_38_digits(kind: Any, digits: _Digits) -> Any:
    """Narrow each decimal256 within a type, which leaves fewer places to its quotients."""
    library = arrow.library()

    def change(leaf: Any) -> Any:
        if not library.types.is_decimal256(leaf):
            return leaf
        if digits.whole + digits.places > _PORTABLE_DIGITS:
            cause = f"needs more than {_PORTABLE_DIGITS} digits, which other programs cannot read"
            raise _NoType(cause, "str")
        scale = min(leaf.scale, _PORTABLE_DIGITS - digits.whole)
        return library.decimal128(_PORTABLE_DIGITS, scale)

    return arrow.with_leaf_types(kind, change)


class GrowingSchema:
    """The schema that holds all records so far.

    `current` holds each value exactly, so a quotient is rounded only once, by `final`.
    A field has its type in `wanted`, if any, for as long as its values fit.
    """

    def __init__(self, wanted: dict[str, Any] | None = None) -> None:
        self.wanted = wanted or {}
        self.current = arrow.library().schema([])
        self.old_types: dict[str, Any] = {}
        self.digits: dict[str, _Digits] = {}
        self.exact: set[str] = set()
        """The fields whose new Decimals were stored or converted, so that none is a quotient."""

    def declare(self, types: Mapping[str, type] | None) -> None:
        """Learn of the types that a source or a conversion has fixed."""
        self.exact.update(name for name, kind in (types or {}).items() if kind is Decimal)

    def add(self, items: Sequence[Any], *, are_old: bool = False) -> Any:
        """Return records as a table in the `current` schema, or raise `Refused` and stay as it is.

        Records that `are_old` are those of a file, whose types stay where later values fit.
        """
        library = arrow.library()
        columns = _columns_of(items)
        arrays = _arrays_of(columns)
        types = dict(zip(self.current.names, self.current.types, strict=True))
        digits = dict(self.digits)
        if not are_old:  # the rows of a table that is refused come again, as records
            self.exact.update(str(name) for name, one in columns.items() if one.is_arrow)
        for column, (name, cells) in zip(columns.values(), arrays.items(), strict=True):
            kind = cells.type
            if name in self.wanted:
                kind = _kept_type(cells, self.wanted[name])
            elif name in self.old_types and not are_old:
                kind = _kept_type(cells, self.old_types[name])
            kind = _in_known_zones(kind)
            needed = _digits_of(column, cells, is_exact=are_old or name in self.exact)
            digits[name] = digits.get(name, _Digits()) | needed
            try:
                types[name] = common(types.get(name, kind), kind)
                _in_38_digits(types[name], digits[name])
            except _NoType as error:
                refusal = _refused(name, error)
                if name in self.old_types and not are_old:
                    refusal = Refused(
                        f"{refusal}, and if the file's type differs, write to a new path"
                    )
                raise refusal from None
        schema = library.schema(types.items())
        table = in_schema(library.Table.from_pydict(arrays), schema)
        self.current = schema
        self.digits = digits
        if are_old:
            self.old_types = types
        return table

    def final_type(self, name: str) -> Any:
        """Return a field's `wanted` type if it fits, or else one that all other programs read."""
        kind = self.current.field(name).type
        wanted = self.wanted.get(name, arrow.library().null())
        digits = self.digits[name]
        kinds = arrow.library().types
        if kinds.is_decimal(kind) and kinds.is_decimal(wanted):
            room = _room_in(wanted)
            if digits | room == room:  # a quotient may be rounded to fit
                return wanted
        return _in_38_digits(kind, digits)

    def final(self) -> Any:
        """Return the schema in types that DuckDB, polars and pandas all read."""
        return arrow.library().schema((name, self.final_type(name)) for name in self.current.names)
