"""Stages that test records."""

from pipekit.core.checks import Condition, FieldName, some
from pipekit.core.errors import PipelineError, listing, show
from pipekit.core.expression import Node
from pipekit.core.labels import name_of
from pipekit.expressions.formula import node_of
from pipekit.expressions.inliner import is_there, of_optional
from pipekit.tables.operations import Expect, Keep
from pipekit.tables.record_stage import record_stage
from pipekit.tables.schema import Schema
from pipekit.values.fields import key_for, keyword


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


def _required(schema: Schema, *fields: str) -> Schema:
    """Refuse a name that the header lacks, as it would drop every record."""
    known = schema.header
    for name in fields:
        if known and any(known.values()) and key_for(known, name) not in known:
            raise PipelineError(
                f"require names {show(name)}, but the fields are {listing(known)}\n"
                f"correct the name, or if it may be absent, put fill({keyword(name, 'None')}) first"
            )
    return schema


@record_stage(kind="filter", schema=_required, may_lack="all", check=some)
def require(*fields: FieldName) -> list[Keep]:
    """Drop the records in which one of the fields is absent, None or blank.

    A name that the source's header lacks is an error. In a run with a sink, so is one that no
    record has, if it is nearly the name of another field.

    >>> list(require("price").stream([{"price": 0}, {"price": " "}, {}]))
    [{'price': 0}]
    """
    return [Keep(Node("logic", "and", tuple(of_optional(is_there, name) for name in fields)))]
