"""Stages that test records, and compute their fields.

Each has a plain function, which says what it means, and an `inline` twin that the compiler uses.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

from pipekit.engine.binding import Setup
from pipekit.engine.operations import truth
from pipekit.engine.translate import Inliner
from pipekit.language.expressions import for_one_record
from pipekit.language.parse import expr
from pipekit.language.settings import stages_of
from pipekit.model.errors import DataError, show
from pipekit.model.expression import Expression
from pipekit.model.fields import find_key, is_blank, key_for, need_record
from pipekit.model.parts import Fields
from pipekit.model.stage import Env, Stage
from pipekit.model.values import read_fraction, snapshot
from pipekit.pipeline import stage
from pipekit.stages.checks import made_of, some
from pipekit.stages.dates import to_date, to_datetime
from pipekit.stages.numbers import (
    ConversionError,
    shortcut_for,
    to_bool,
    to_decimal,
    to_float,
    to_int,
)

Record = dict[str, Any]
Named = Mapping[str, Any] | None


def together(fields: Named, named: Mapping[str, Any]) -> Record:
    """The fields of a stage that takes them as keywords, as one dict, or both."""
    return {**(fields or {}), **named}


def same_fields(fields: Fields | None, /, *args: Any, **kwargs: Any) -> Fields | None:
    return fields


def _with_fields(fields: Fields | None, more: Named = None, /, **named: Any) -> Fields | None:
    if fields is None:
        return None
    keys = [key_for(fields, name) for name in together(more, named)]
    return fields | {key: fields.get(key) for key in keys}


def _condition(condition: Any) -> Any:
    condition = expr(condition) if isinstance(condition, str) else condition
    if not (isinstance(condition, Expression) or callable(condition)):
        raise ValueError(f'{show(condition)} is no condition\nwrite one such as where("age >= 18")')
    nodes = list(condition.root.walk()) if isinstance(condition, Expression) else []
    if nodes and not any(
        node.operation in ("field", "row", "aggregate") or isinstance(node.value, Env)
        for node in nodes
    ):
        raise ValueError('it names no field\nfor a field such as 2020, write row["2020"]')
    return for_one_record(condition)


@stage(
    kind="filter",
    expressions=("condition",),
    inline=lambda code, condition: code.holds(condition),
    fields=same_fields,
)
def where(item: Any, condition: Annotated[Any, _condition]) -> bool:
    """Keep the items for which an expression, or a function, is true.

    >>> list(where("rating >= 95").stream([{"rating": 94}, {"rating": 96}]))
    [{'rating': 96}]
    """
    expression = getattr(condition, "expression", None)
    return truth(expression.root, condition(item)) if expression else bool(condition(item))


def _inline_derive(code: Inliner, fields: Named = None, /, **named: Any) -> None:
    formulas = together(fields, named)
    if len(formulas) > 1:
        code.keep_input()
    for name, formula in formulas.items():
        code.set(name, code.evaluate(formula))


@stage(expressions=("fields", "named"), inline=_inline_derive, fields=_with_fields, check=some)
def derive(
    record: Mapping[str, Any],
    fields: Annotated[Any, for_one_record] = None,
    /,
    **named: Annotated[Any, for_one_record],
) -> Record:
    """Add or replace fields, each from an expression, a function of the record or a constant.

    >>> derive(total=expr("qty * price"), kind="coffee")({"qty": 2, "price": 4})
    {'qty': 2, 'price': 4, 'total': 8, 'kind': 'coffee'}
    """
    result = dict(need_record(record))
    for name, formula in together(fields, named).items():
        value = formula(result) if callable(formula) else snapshot(formula)
        result = {**result, key_for(result, name): value}
    return result


def _to_text(value: Any) -> str | None:
    return None if is_blank(value) else value.isoformat() if isinstance(value, date) else str(value)


def _from_json(kind: type, value: Any) -> Any:
    """Python's own `list` would take text apart, letter by letter."""
    if is_blank(value):
        return None
    if not isinstance(value, str):
        return kind(value)
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value, parse_float=read_fraction), kind):
            return parsed
    raise DataError(f"{show(value)} is not a {kind.__name__} in JSON")


_CONVERSIONS: list[tuple[type, Any]] = [
    (int, to_int), (float, to_float), (Decimal, to_decimal), (bool, to_bool),
    (date, to_date), (datetime, to_datetime), (str, _to_text),
    (list, partial(_from_json, list)), (dict, partial(_from_json, dict)),
]  # fmt: skip


def _conversions(how: Any) -> list[Stage]:
    """The stages of one field's conversion, with each type's own in its place."""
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
                call = code.call(one, value)
                shortcut = shortcut_for(one).format(value)
                code.line(f"if {value} is not None: {value} = {shortcut}{call}")
        with code.block("except Exception as problem:"):
            blame = f"{code.constant(_in_field, 'in_field')}(problem, {code.constant(name)})"
            code.line(f"raise {blame} from problem.__cause__")
    for name, value in results.items():
        code.set(name, value)


def _not_empty(chain: Any) -> Any:
    if not chain:
        raise ValueError("give a type, such as int, or a stage")
    return chain


_How = Annotated[
    Any, _not_empty, made_of(("map",), "a field is converted by a type or by map stages")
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
                func, args, kwargs = Setup().bind(one)
                value = None if value is None else func(value, *args, **kwargs)
        except Exception as problem:
            raise _in_field(problem, name) from problem.__cause__
        result[key] = value
    return result


def _inline_fill(code: Inliner, fields: Named = None, /, **named: Any) -> None:
    defaults = together(fields, named)
    if len(defaults) > 1:
        code.keep_input()
    for name, default in defaults.items():
        value = code.assign(f"item.get({code.key(name, may_be_new=True)})")
        with code.block(f"if {code.constant(is_blank, 'is_blank')}({value}):"):
            code.line(f"{value} = {code.copy_of(default)}")
        code.set(name, value)


@stage(inline=_inline_fill, fields=_with_fields, check=some)
def fill(record: Mapping[str, Any], fields: Named = None, /, **named: Any) -> Record:
    """Give a default to fields that are absent, None or blank.

    >>> fill(roast="unknown", stock=0)({"roast": ""})
    {'roast': 'unknown', 'stock': 0}
    """
    result = dict(need_record(record))
    for name, default in together(fields, named).items():
        if is_blank(result.get(key := key_for(result, name))):
            result[key] = snapshot(default)
    return result


@stage(kind="filter", fields=same_fields, check=some)
def require(record: Mapping[str, Any], *fields: str) -> bool:
    """Drop the records in which one of the fields is absent, None or blank.

    >>> list(require("price").stream([{"price": 0}, {"price": " "}, {}]))
    [{'price': 0}]
    """
    if type(record) is not dict:
        need_record(record)
    return not any(is_blank(record.get(key_for(record, name))) for name in fields)
