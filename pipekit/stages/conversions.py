"""Converting values, and the fields of a record."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Self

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
from pipekit.core.stage import Bound, Stage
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
from pipekit.values.numerals import THOUSANDS, read_numeral, read_whole_numeral
from pipekit.values.spellings import (
    MIXED,
    PLAIN,
    InColumn,
    Spelling,
    UnknownSpelling,
    of_field,
)

_TO_NUMBERS = numbers.to_int, numbers.to_float, numbers.to_decimal


def _function_of(conversion: Bound) -> Any:
    func = conversion.func
    return func.func if isinstance(func, InColumn) else func


def _marks_of(conversion: Bound) -> tuple[Spelling, str, str] | None:
    """Return the spelling of a conversion's simple numerals, with the marks that it leaves out."""
    settings, func = conversion.kwargs, conversion.func
    missing, thousands = settings.get("missing"), settings.get("thousands")
    if (
        _function_of(conversion) not in _TO_NUMBERS
        or isinstance(missing, Env)
        or settings.get("percent")
    ):
        return None
    currency = settings.get("currency")
    if any(re.search(r"\d", str(text)) for text in [*listed(missing), thousands, currency]):
        return None
    if point := settings.get("decimal") or (thousands and ("," if thousands == "." else ".")):
        return Spelling((point,)), thousands or "", currency or ""
    spelling = func.spelling if isinstance(func, InColumn) else PLAIN
    if len(spelling.ways) != 1:
        return spelling, "", currency or ""
    return (
        spelling,
        THOUSANDS.replace(spelling.point, ""),
        currency or spelling.currency.replace(MIXED, ""),
    )


def _shortcut(code: Code, conversion: Bound) -> str:
    """Return the start of an expression that converts a simple numeral `{0}` without a call."""
    if not (marks := _marks_of(conversion)):
        return ""
    is_short, spelling = "type({0}) is str and len({0}) < 16 and {0}.isascii()", marks[0]
    if _function_of(conversion) is numbers.to_int:
        is_simple = f"{is_short} and {{0}}.removeprefix('-').isdigit()"
        return f"int({{0}}) if type({{0}}) is int or {is_simple} else "
    is_float = _function_of(conversion) is numbers.to_float
    make = "float" if is_float else code.constant(Decimal, "Decimal")
    name, point = code.constant(spelling, "spelling"), "'.'"
    if isinstance(spelling, UnknownSpelling):
        is_short += f" and ({{0}}[-4:-3] != '.' or {name}.assumes_point)"
    else:
        point = f"{name}.point" if spelling.read_more else repr(spelling.point)
    numeral = "{0}" if point == "'.'" else "{0}.replace(',', '.')"
    is_simple = f"{is_short} and {{0}}.removeprefix('-').replace({point}, '', 1).isdigit()"
    as_it_is = "{0} if type({0}) is float else " * (make == "float")
    return f"{make}({numeral}) if {is_simple} else {as_it_is}"


def _inline(code: Code, conversion: Bound, argument: str) -> str:
    """Write a conversion's call, which a simple numeral does not need."""
    shortcut = _shortcut(code, conversion).format(argument)
    return f"({shortcut}{code.plain_call(conversion, argument)})"


def _date_inline(code: Code, conversion: Bound, argument: str) -> str:
    """Write a conversion's call, which an ISO date does not need, whatever its column holds."""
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
    inline=_inline,
)
_fraction_stage = stage(
    pure=True,
    remember=False,
    check=numbers.check_separators,
    spelling=partial(numbers.number_question, read_numeral),
    inline=_inline,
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
    return value.isoformat() if isinstance(value, date) else as_text(value)


def _from_json(kind: type, value: Any) -> Any:
    """Read JSON text as a list or dict. Python's own `list` would split it into letters."""
    if is_blank(value):
        return None
    if not isinstance(value, str):
        return kind(value)
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value, parse_float=read_fraction), kind):
            return parsed
    raise DataError(
        f"{show(value)} is not a {kind.__name__} in JSON"
        '\nto split text, convert it with str.split(",")'
    )


_CONVERSIONS: list[tuple[type, Any]] = [
    (int, to_int), (float, to_float), (Decimal, to_decimal), (bool, to_bool),
    (date, to_date), (datetime, to_datetime), (str, _to_text),
    (list, stage(pure=True, remember=False)(partial(_from_json, list))),
    (dict, stage(pure=True, remember=False)(partial(_from_json, dict))),
]  # fmt: skip
_RESULTS = [(definition_of(how).func, kind) for kind, how in _CONVERSIONS]


def _conversions(how: Any) -> list[Stage]:
    """Return the stages that convert one field. A type is replaced by its built-in stage."""
    return [
        next((stages_of(to)[0] for kind, to in _CONVERSIONS if one.definition.func is kind), one)
        for one in as_nested(how).stages
    ]


def _in_field(error: Exception, name: str) -> Exception:
    if isinstance(error, ConversionError):
        return ConversionError(*error.facts, field=name)
    error.add_note(f"in the field {show(name)}")
    return error


class _Conversion(FieldConversion):
    """Writes the conversion of one field's value."""

    def __init__(self, name: str, how: Any) -> None:
        self.name = name
        stages = map(as_nested(how).binder.bind, _conversions(how))
        self.stages = tuple(bound._replace(func=of_field(bound.func, name)) for bound in stages)
        last = self.stages[-1].stage.definition.func
        self.type = next((kind for func, kind in _RESULTS if func is last), None)
        self.reads_empty_as_none = len(self.stages) == 1 and self.type is not None
        """It gives None for None and for an empty text alike."""

    def __call__(self, code: Inliner, given: str) -> str:
        value = code.assign(given)
        with code.block("try:"):
            for bound in self.stages:
                function = bound.stage.definition.func
                with code.block(f"if {value} is not None:"), code.noting_type(function, value):
                    code.line(f"{value} = {code.result(bound, value)}")
        with code.block("except Exception as problem:"):
            error = f"{code.constant(_in_field, 'in_field')}(problem, {code.constant(self.name)})"
            code.line(f"raise {error} from problem.__cause__")
        return value

    def in_bulk(self, column: Column) -> Column | None:
        if len(self.stages) > 1 or not (marks := _marks_of(self.stages[0])):
            return None

        from pipekit.tables import bulk  # it loads msgspec

        assert self.type
        spelling, thousands, currency = marks
        return bulk.numbers(column, self.type, spelling.point, thousands, currency)

    def with_spelling(self, name: str, ask: Ask) -> Self:
        knowing = copy(self)
        knowing.stages = in_column(self.stages, name, ask)
        return knowing


def _of_values(chain: Any) -> Any:
    if not chain:
        raise ValueError("give a type, such as int, or a stage")
    for one in chain:
        if one.traits.takes_run:
            raise ValueError(f"{label(one)} cannot convert a value\nput it around convert(...)")
    return chain


_How = Annotated[
    Any,
    _of_values,
    made_of(("map",), "a field is converted by a type or by map stages"),
    Role.FIELD,
]


@record_stage(pipelines=("fields", "named"), check=some, reads_numerals=True)
def convert(fields: _How = None, /, **named: _How) -> list[Operation]:
    """Convert fields, each by a type or by map stages. A name may be a pattern, as "19*".

    The types are int, float, Decimal, bool, date, datetime, str, and list and dict for JSON text.
    None stays None, and they turn a blank into it. Numbers, bools and dates also read NA as None.
    A file's column is read in the one spelling that its cells allow.

    >>> convert(qty=int, name=[strip, lowercase])({"qty": "3", "name": " Ann "})
    {'qty': 3, 'name': 'ann'}
    """
    hows = together(fields, named)
    if not any(map(is_pattern, hows)):
        return [_set(hows)]

    def choose(header: Collection[Any]) -> tuple[tuple[Any, Any], ...]:
        """Pair each field with its setting. A name counts before a pattern, and else the first."""
        pairs = [
            (key, name) for name in sorted(hows, key=is_pattern) for key in matching(header, name)
        ]
        return tuple(dict(reversed(pairs)).items())[::-1]

    return [ByHeader(choose, lambda pairs: _set({key: hows[name] for key, name in pairs}))]


def _set(hows: Mapping[Any, Any]) -> Set:
    conversions = [_Conversion(*field) for field in hows.items()]
    nodes = {one.name: Node("code", one, (field_node(one.name),)) for one in conversions}
    types = {one.name: one.type for one in conversions if one.type}
    stripped = [one.name for one in conversions if all(map(keeps_spelling, one.stages))]
    return Set(nodes, types, adds=False, keeps=stripped)
