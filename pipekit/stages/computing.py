"""Stages that test records, and compute their fields.

Each has a plain function, which says what it means, and an `inline` twin that the compiler uses.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pipekit.decorator import stage
from pipekit.errors import PipelineError, listing, show
from pipekit.protocols import Fields
from pipekit.records.copies import snapshot
from pipekit.records.fields import is_blank, key_for, keyword, need_record
from pipekit.records.inlining import Inliner
from pipekit.records.operations import holds
from pipekit.stages.settings import Condition, Named, Record, same_fields, some, together
from pipekit.text.expressions import for_one_record


def _with_fields(fields: Fields | None, more: Named = None, /, **named: Any) -> Fields | None:
    if fields is None:
        return None
    keys = [key_for(fields, name) for name in together(more, named)]
    return fields | {key: fields.get(key) for key in keys}


@stage(
    kind="filter",
    expressions=("condition",),
    inline=lambda code, condition: code.holds(condition),
    fields=same_fields,
)
def where(item: Any, condition: Condition) -> bool:
    """Keep the items for which an expression, or a function, is true.

    >>> list(where("rating >= 95").stream([{"rating": 94}, {"rating": 96}]))
    [{'rating': 96}]
    """
    return holds(condition, item)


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


def _required(known: Fields | None, *fields: str) -> Fields | None:
    """Refuse a name that the header lacks, as it would drop every record."""
    for name in fields:
        if known and any(known.values()) and key_for(known, name) not in known:
            raise PipelineError(
                f"require names {show(name)}, but the fields are {listing(known)}\n"
                f"correct the name, or if it may be absent, put fill({keyword(name, 'None')}) first"
            )
    return known


@stage(kind="filter", fields=_required, check=some)
def require(record: Mapping[str, Any], *fields: str) -> bool:
    """Drop the records in which one of the fields is absent, None or blank.

    A name that the source's header lacks is an error.

    >>> list(require("price").stream([{"price": 0}, {"price": " "}, {}]))
    [{'price': 0}]
    """
    if type(record) is not dict:
        need_record(record)
    return not any(is_blank(record.get(key_for(record, name))) for name in fields)
