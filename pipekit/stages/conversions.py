"""The stages that convert values, such as `to_int`, and `convert` for the fields of a record.

The functions that read numbers and dates are in `values/`. This file makes stages of them, and
writes the shortcuts by which generated code reads the commonest texts without a call.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pipekit.core.binder import as_nested
from pipekit.core.checks import made_of, some
from pipekit.core.code import Code
from pipekit.core.decorator import stage
from pipekit.core.definition import definition_of
from pipekit.core.errors import DataError, show
from pipekit.core.expression import Node, field_node
from pipekit.core.labels import label
from pipekit.core.references import Env
from pipekit.core.scalars import read_fraction
from pipekit.core.settings import stages_of
from pipekit.core.stage import Bound, Chain, Stage
from pipekit.core.traits import Role
from pipekit.expressions.conversions import Ask, FieldConversion, in_column, keeps_spelling
from pipekit.expressions.inliner import Inliner
from pipekit.tables.columns import Column
from pipekit.tables.operations import ByHeader, Operation, Set
from pipekit.tables.record_stage import record_stage
from pipekit.values import dates, numbers
from pipekit.values.cells import as_text
from pipekit.values.conversion_errors import ConversionError
from pipekit.values.fields import is_blank, is_pattern, listed, matching, together
from pipekit.values.numbers import THOUSANDS, read_numeral, read_whole_numeral
from pipekit.values.spellings import (
    COMMA,
    MIXED,
    PLAIN,
    POINT,
    InColumn,
    Spelling,
    UnknownSpelling,
    of_field,
)

_TO_NUMBERS = (numbers.to_int, numbers.to_float, numbers.to_decimal)
_MOST_EXACT_DIGITS = 15
"""A float holds so many digits exactly, so a numeral that is no longer needs no check for loss."""


class _NumeralFormat(NamedTuple):
    """How the numerals that a conversion reads are written."""

    spelling: Spelling
    thousands: str
    """Each character that may group digits."""
    currency: str


def _function_of(conversion: Bound) -> Any:
    """Return a conversion's own function, without the wrapper that holds its column's spelling."""
    if isinstance(conversion.func, InColumn):
        return conversion.func.func
    return conversion.func


def _allows_shortcut(conversion: Bound) -> bool:
    """Tell whether a conversion reads a numeral such as `12.5` as just that number."""
    if _function_of(conversion) not in _TO_NUMBERS:
        return False
    settings = conversion.kwargs
    missing = settings.get("missing")
    if isinstance(missing, Env) or settings.get("percent"):
        return False
    # A setting with a digit, such as missing="-999", gives some numerals another meaning.
    texts = [*listed(missing), settings.get("thousands"), settings.get("currency")]
    return not any(re.search(r"\d", str(text)) for text in texts)


def _given_point(settings: Mapping[str, Any]) -> str | None:
    """Return the decimal mark that a conversion's settings name or imply, if they do."""
    decimal: str | None = settings.get("decimal")
    if decimal:
        return decimal
    thousands = settings.get("thousands")
    if not thousands:
        return None
    return COMMA if thousands == POINT else POINT


def _numeral_format(conversion: Bound) -> _NumeralFormat:
    """Return the format that a conversion's settings give, or else the one of its column."""
    settings = conversion.kwargs
    currency = settings.get("currency") or ""
    point = _given_point(settings)
    if point:
        return _NumeralFormat(Spelling((point,)), settings.get("thousands") or "", currency)

    spelling = PLAIN
    if isinstance(conversion.func, InColumn):
        spelling = conversion.func.spelling
    if len(spelling.ways) != 1:  # while the decimal mark is in doubt, no mark groups digits
        return _NumeralFormat(spelling, "", currency)
    if not currency and spelling.currency != MIXED:
        currency = spelling.currency
    return _NumeralFormat(spelling, THOUSANDS.replace(spelling.point, ""), currency)


def _is_short_text(value: str) -> str:
    """Write the test that a variable holds a short text, in which `isdigit` means 0 to 9."""
    is_short = f"len({value}) < {_MOST_EXACT_DIGITS + 1}"
    return f"type({value}) is str and {is_short} and {value}.isascii()"


def _int_shortcut(value: str) -> str:
    """Write the start of a conditional, up to its `else`, that reads a text such as `-12`."""
    is_simple = f"{_is_short_text(value)} and {value}.removeprefix('-').isdigit()"
    return f"int({value}) if type({value}) is int or {is_simple} else "


def _fraction_shortcut(code: Code, conversion: Bound, value: str) -> str:
    """Write the start of a conditional, up to its `else`, that reads a text such as `-12.5`."""
    is_float = _function_of(conversion) is numbers.to_float
    number_type = "float" if is_float else code.constant(Decimal, "Decimal")
    spelling = _numeral_format(conversion).spelling
    spelling_variable = code.constant(spelling, "spelling")

    tests = [_is_short_text(value)]
    if isinstance(spelling, UnknownSpelling):
        # `1.299` may mean 1299, if another column of the run has a decimal comma.
        tests.append(f"({value}[-4:-3] != '.' or {spelling_variable}.assumes_point)")
        point = repr(POINT)
    elif spelling.read_more:  # later rows may yet decide the mark
        point = f"{spelling_variable}.point"
    else:
        point = repr(spelling.point)
    tests.append(f"{value}.removeprefix('-').replace({point}, '', 1).isdigit()")

    numeral = value
    if point != repr(POINT):
        numeral = f"{value}.replace(',', '.')"
    shortcut = f"{number_type}({numeral}) if {' and '.join(tests)} else "
    if is_float:
        shortcut += f"{value} if type({value}) is float else "
    return shortcut


def _number_inline(code: Code, conversion: Bound, argument: str) -> str:
    """Write a conversion to a number, which calls its function only if the numeral needs that."""
    if not _allows_shortcut(conversion):
        shortcut = ""
    elif _function_of(conversion) is numbers.to_int:
        shortcut = _int_shortcut(argument)
    else:
        shortcut = _fraction_shortcut(code, conversion, argument)
    return f"({shortcut}{code.plain_call(conversion, argument)})"


def _date_inline(code: Code, conversion: Bound, argument: str) -> str:
    """Write a conversion to a date. An ISO date needs no call, whatever its column holds."""
    call = code.plain_call(conversion, argument)
    function = _function_of(conversion)
    if conversion.kwargs or function not in (dates.to_date, dates.to_datetime):
        return call
    moment = code.variable("moment")
    read = f"{code.constant(dates.simple_moment, 'simple_moment')}({argument})"
    result = f"{moment}.date()" if function is dates.to_date else moment
    return f"({result} if ({moment} := {read}) else {call})"


_int_stage = stage(
    pure=True,
    remember=False,
    check=numbers.check_separators,
    spelling=partial(numbers.number_question, read_whole_numeral),
    inline=_number_inline,
)
_fraction_stage = stage(
    pure=True,
    remember=False,
    check=numbers.check_separators,
    spelling=partial(numbers.number_question, read_numeral),
    inline=_number_inline,
)
_date_stage = stage(
    pure=True,
    remember=False,
    check=dates.check_format,
    spelling=dates.date_question,
    inline=_date_inline,
)

to_int = _int_stage(numbers.to_int)
to_float = _fraction_stage(numbers.to_float)
to_decimal = _fraction_stage(numbers.to_decimal)
to_bool = stage(pure=True, remember=False)(numbers.to_bool)
to_date = _date_stage(dates.to_date)
to_datetime = _date_stage(dates.to_datetime)


@stage(pure=True, remember=False)
def _to_text(value: Any) -> str | None:
    if is_blank(value):
        return None
    if isinstance(value, date):
        return value.isoformat()
    return as_text(value)


def _from_json(kind: type, value: Any) -> Any:
    """Read JSON text as a list or dict. Python's own `list` would split it into letters."""
    if is_blank(value):
        return None
    if not isinstance(value, str):
        return kind(value)
    with suppress(ValueError, RecursionError):
        parsed = json.loads(value, parse_float=read_fraction)
        if isinstance(parsed, kind):
            return parsed
    raise DataError(
        f"{show(value)} is not a {kind.__name__} in JSON"
        '\nto split text, convert it with str.split(",")'
    )


_STAGE_FOR_TYPE: dict[type, Any] = {
    int: to_int,
    float: to_float,
    Decimal: to_decimal,
    bool: to_bool,
    date: to_date,
    datetime: to_datetime,
    str: _to_text,
    list: stage(pure=True, remember=False)(partial(_from_json, list)),
    dict: stage(pure=True, remember=False)(partial(_from_json, dict)),
}
"""The stage that each type stands for in `convert`."""
_FUNCTION_FOR_TYPE = {kind: definition_of(how).func for kind, how in _STAGE_FOR_TYPE.items()}


def _stage_for(given: Stage) -> Stage:
    """Return the built-in stage that a type stands for. Any other stage stays as it is."""
    for kind, conversion in _STAGE_FOR_TYPE.items():  # a user's function may have no hash
        if given.definition.func is kind:
            return stages_of(conversion)[0]
    return given


def _result_type(conversion: Bound) -> type | None:
    """Return the type that a stage gives, if it is a built-in conversion."""
    for kind, function in _FUNCTION_FOR_TYPE.items():
        if conversion.stage.definition.func is function:
            return kind
    return None


def _in_field(error: Exception, name: str) -> Exception:
    """Return an error that names the field whose conversion has failed."""
    if isinstance(error, ConversionError):
        return ConversionError(*error.facts, field=name)
    error.add_note(f"in the field {show(name)}")
    return error


class _Conversion(FieldConversion):
    """The stages that convert one field. Calling it writes them into generated code."""

    def __init__(self, name: str, how: Any) -> None:
        pipeline = as_nested(how)
        stages = []
        for given in pipeline.stages:
            bound = pipeline.binder.bind(_stage_for(given))
            stages.append(bound._replace(func=of_field(bound.func, name)))
        self.name = name
        self.stages = tuple(stages)
        self.type = _result_type(stages[-1])
        self.reads_empty_as_none = len(stages) == 1 and self.type is not None

    def __call__(self, code: Inliner, given: str) -> str:
        value = code.assign(given)
        with code.block("try:"):
            for bound in self.stages:
                function = bound.stage.definition.func
                with code.block(f"if {value} is not None:"), code.noting_type(function, value):
                    code.line(f"{value} = {code.result(bound, value)}")
        with code.block("except Exception as problem:"):
            in_field = code.constant(_in_field, "in_field")
            name = code.constant(self.name)
            code.line(f"raise {in_field}(problem, {name}) from problem.__cause__")
        return value

    def in_bulk(self, column: Column) -> Column | None:
        if len(self.stages) > 1 or not _allows_shortcut(self.stages[0]):
            return None

        from pipekit.tables import bulk  # it loads msgspec

        assert self.type
        spelling, thousands, currency = _numeral_format(self.stages[0])
        return bulk.numbers(column, self.type, spelling.point, thousands, currency)

    def with_spelling(self, name: Any, ask: Ask) -> Self:
        conversion = copy(self)
        conversion.stages = in_column(self.stages, name, ask)
        return conversion


def _converts_a_value(chain: Chain) -> Chain:
    """Refuse a field's setting if it has no stage, or one that works only in a run."""
    if not chain:
        raise ValueError("give a type, such as int, or a stage")
    for member in chain:
        if member.traits.takes_run:
            raise ValueError(f"{label(member)} cannot convert a value\nput it around convert(...)")
    return chain


_How = Annotated[
    Any,
    _converts_a_value,
    made_of(("map",), "a field is converted by a type or by map stages"),
    Role.FIELD,
]


@record_stage(pipelines=("fields", "named"), check=some, reads_numerals=True)
def convert(fields: _How = None, /, **named: _How) -> list[Operation]:
    """Convert fields, each by a type or by map stages. A name may be a pattern, such as "19*".

    The types are int, float, Decimal, bool, date, datetime and str, and list and dict for JSON
    text. None stays None, and each type turns a blank into None. Numbers, bools and dates also
    read NA as None. A file's column is read in the one spelling that its cells allow.

    >>> convert(qty=int, name=[strip, lowercase])({"qty": "3", "name": " Ann "})
    {'qty': 3, 'name': 'ann'}
    """
    settings = together(fields, named)
    if not any(map(is_pattern, settings)):
        return [_converting(settings)]

    def operation_for(matches: _Matches) -> Set:
        return _converting({field: settings[name] for field, name in matches})

    return [ByHeader(partial(_matches_in, settings), operation_for)]


_Matches = tuple[tuple[Any, Any], ...]
"""Pairs of a field, and the name or pattern whose setting converts it."""


def _matches_in(names: Collection[Any], header: Collection[Any]) -> _Matches:
    """Match fields to names. A plain name wins over a pattern, and otherwise the first one wins."""
    name_for: dict[Any, Any] = {}
    for name in sorted(names, key=is_pattern):
        for field in matching(header, name):
            # A field that matches again keeps its first name, and moves to the end.
            name_for[field] = name_for.pop(field, name)
    return tuple(name_for.items())


def _converting(settings: Mapping[Any, Any]) -> Set:
    """Make the operation that converts some fields, each by its setting."""
    nodes = {}
    types = {}
    only_stripped = []
    for name, how in settings.items():
        conversion = _Conversion(name, how)
        nodes[name] = Node("code", conversion, (field_node(name),))
        if conversion.type:
            types[name] = conversion.type
        if all(map(keeps_spelling, conversion.stages)):
            only_stripped.append(name)
    return Set(nodes, types, adds=False, keeps=only_stripped)
