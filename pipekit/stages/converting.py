"""Converting values, and the fields of a record."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

from pipekit.compose import Binder
from pipekit.decorator import stage
from pipekit.definition import Env, Stage
from pipekit.errors import DataError, show
from pipekit.labels import label
from pipekit.records import dates, numbers
from pipekit.records.conversion_errors import ConversionError
from pipekit.records.fields import find_key, is_blank, listed, need_record
from pipekit.records.inlining import Inliner
from pipekit.records.operations import NUMERAL
from pipekit.settings import stages_of
from pipekit.stages.settings import Named, Record, made_of, same_fields, some, together
from pipekit.values import read_fraction

to_int = stage(check=numbers.check_separators)(numbers.to_int)
to_float = stage(check=numbers.check_separators)(numbers.to_float)
to_decimal = stage(check=numbers.check_separators)(numbers.to_decimal)
to_bool = stage(numbers.to_bool)
to_date = stage(dates.to_date)
to_datetime = stage(dates.to_datetime)


def _to_text(value: Any) -> str | None:
    if is_blank(value):
        return None
    return value.isoformat() if isinstance(value, date) else str(value)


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
        '\nto split text, write derive(tags=tags.split(","))'
    )


_CONVERSIONS: list[tuple[type, Any]] = [
    (int, to_int), (float, to_float), (Decimal, to_decimal), (bool, to_bool),
    (date, to_date), (datetime, to_datetime), (str, _to_text),
    (list, partial(_from_json, list)), (dict, partial(_from_json, dict)),
]  # fmt: skip


def _conversions(how: Any) -> list[Stage]:
    """Return the stages that convert one field. A type is replaced by its built-in stage."""
    return [
        next((stages_of(to)[0] for kind, to in _CONVERSIONS if one.definition.func is kind), one)
        for one in getattr(how, "stages", None) or stages_of(how)
    ]


def _in_field(error: Exception, name: str) -> Exception:
    if isinstance(error, ConversionError):
        return ConversionError(*error.facts, name)
    error.add_note(f"in the field {show(name)}")
    return error


def _inline_convert(code: Inliner, fields: Named = None, /, **named: Any) -> None:
    results = {}
    for name, how in together(fields, named).items():
        results[name] = value = code.assign(code.get(name))
        with code.block("try:"):
            for one in _conversions(how):
                bound, shortcut = how.binder.bind(one), _shortcut(one).format(value)
                with code.block(f"if {value} is not None:"):
                    call = (code.call if shortcut else code.result)(bound, value)
                    code.line(f"{value} = {shortcut}{call}")
        with code.block("except Exception as problem:"):
            error = f"{code.constant(_in_field, 'in_field')}(problem, {code.constant(name)})"
            code.line(f"raise {error} from problem.__cause__")
    for name, value in results.items():
        code.set(name, value)


def _of_values(chain: Any) -> Any:
    if not chain:
        raise ValueError("give a type, such as int, or a stage")
    for one in chain:
        if one.definition.takes_run:
            raise ValueError(f"{label(one)} cannot convert a value\nput it around convert(...)")
    return chain


_How = Annotated[
    Any, _of_values, made_of(("map",), "a field is converted by a type or by map stages")
]


@stage(pipelines=("fields", "named"), inline=_inline_convert, fields=same_fields, check=some)
def convert(record: Mapping[str, Any], fields: _How = None, /, **named: _How) -> Record:
    """Convert fields, each by a type or by map stages. None stays None.

    The types are int, float, Decimal, bool, date, datetime, str, and list and dict for JSON text.
    They turn a blank into None.

    >>> convert(qty=int, name=[strip, lowercase])({"qty": "3", "name": " Ann "})
    {'qty': 3, 'name': 'ann'}
    """
    result = dict(need_record(record))
    for name, how in together(fields, named).items():
        key = find_key(record, name)
        value = record[key]
        try:
            for one in _conversions(how):
                _, func, args, kwargs = getattr(how, "binder", Binder()).bind(one)
                value = None if value is None else func(value, *args, **kwargs)
        except Exception as problem:
            raise _in_field(problem, name) from problem.__cause__
        result[key] = value
    return result


def _shortcut(conversion: Stage) -> str:
    """Return the start of an expression that converts a simple numeral `{0}` without a call."""
    settings = dict(conversion.kwargs)
    missing = settings.get("missing")
    if isinstance(missing, Env) or any(NUMERAL.fullmatch(str(text)) for text in listed(missing)):
        return ""
    is_short = "type({0}) is str and len({0}) < 16 and {0}.isascii()"
    if conversion.definition == to_int.definition:
        return f"int({{0}}) if {is_short} and {{0}}.isdigit() else "
    if conversion.definition != to_float.definition:
        return ""
    point, thousands = settings.get("decimal"), settings.get("thousands")
    if point == ",":
        digits = "{0}.replace(',', '', 1).isdigit()"
        return f"float({{0}}.replace(',', '.')) if {is_short} and {digits} else "
    if point in (None, ".") and thousands in (None, ",", " ", "'"):
        return f"float({{0}}) if {is_short} and {{0}}.replace('.', '', 1).isdigit() else "
    return ""
