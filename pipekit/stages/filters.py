"""Stages that test records, and compute their fields."""

from functools import partial
from typing import Annotated, Any

from pipekit.core.errors import PipelineError, listing, show
from pipekit.core.labels import name_of
from pipekit.core.nodes import Node
from pipekit.expressions.grammar import for_one_record
from pipekit.expressions.inliner import Inliner, node_of
from pipekit.runtime.protocols import Fields
from pipekit.stages.namesakes import Apart, set_apart
from pipekit.stages.settings import Condition, Constant, some, together
from pipekit.tables.operations import Expect, Keep, Set
from pipekit.tables.record_stage import record_stage
from pipekit.values.fields import is_blank, key_for, keyword


@record_stage(kind="filter", expressions=("condition",))
def where(condition: Condition) -> list[Keep]:
    """Keep the items for which an expression, or a function, is true.

    >>> list(where("rating >= 95").stream([{"rating": 94}, {"rating": 96}]))
    [{'rating': 96}]
    """
    return [Keep(node_of(condition))]


@record_stage(expressions=("condition",))
def expect(condition: Condition, reason: str | None = None) -> list[Expect]:
    """Fail each item for which an expression, or a function, is not true. `rejects=` sets it aside.

    >>> expect("qty > 0", "qty must be positive").run([{"qty": 2}, {"qty": 0}], rejects="bad").items
    [{'qty': 2}]
    """
    node = node_of(condition)
    return [Expect(node, reason or f"{node.source or name_of(condition)} is not true")]


@record_stage(expressions=("fields", "named"), check=some)
def derive(
    fields: Annotated[Any, for_one_record] = None, /, **named: Annotated[Any, for_one_record]
) -> list[Set]:
    """Add or replace fields, each from an expression, a function of the record or a constant.

    >>> derive(total=expr("qty * price"), kind="coffee")({"qty": 2, "price": 4})
    {'qty': 2, 'price': 4, 'total': 8, 'kind': 'coffee'}
    """
    return [
        Set({name: node_of(value.setting)}, is_exact=True)
        if type(value) is Apart
        else Set({name: node_of(value)})
        for name, value in together(fields, named).items()
    ]


vars(derive.definition.func)["in_pipeline"] = set_apart


def _is_there(code: Inliner, value: str) -> str:
    blank = code.constant(is_blank, "is_blank")
    return f"({value}.strip() if type({value}) is str else not {blank}({value}))"


def _or_default(default: Any, code: Inliner, given: str) -> str:
    value = code.assign(given)
    with code.block(f"if not {_is_there(code, value)}:"):
        code.line(f"{value} = {code.copy_of(default)}")
    return value


def _of_optional(write: Any, name: str) -> Node:
    return Node("code", write, (Node("optional field", name),))


@record_stage(check=some)
def fill(fields: Constant = None, /, **named: Constant) -> list[Set]:
    """Give a default to fields that are absent, None or blank.

    >>> fill(roast="unknown", stock=0)({"roast": ""})
    {'roast': 'unknown', 'stock': 0}
    """
    defaults = together(fields, named).items()
    return [
        Set({name: _of_optional(partial(_or_default, one), name)}, keeps=[name])
        for name, one in defaults
    ]


def _required(known: Fields | None, *fields: str) -> Fields | None:
    """Refuse a name that the header lacks, as it would drop every record."""
    for name in fields:
        if known and any(known.values()) and key_for(known, name) not in known:
            raise PipelineError(
                f"require names {show(name)}, but the fields are {listing(known)}\n"
                f"correct the name, or if it may be absent, put fill({keyword(name, 'None')}) first"
            )
    return known


@record_stage(kind="filter", fields=_required, check=some)
def require(*fields: str) -> list[Keep]:
    """Drop the records in which one of the fields is absent, None or blank.

    A name that the source's header lacks is an error. In a run with a sink, so is one that no
    record has, if it is nearly the name of another field.

    >>> list(require("price").stream([{"price": 0}, {"price": " "}, {}]))
    [{'price': 0}]
    """
    return [Keep(Node("logic", "and", tuple(_of_optional(_is_there, name) for name in fields)))]
