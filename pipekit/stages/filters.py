"""The stages that test records: `where`, `expect` and `require`."""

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
    """Fail each item for which an expression, or a function, is not true.

    A run with `rejects=` sets such an item aside, and goes on.

    >>> expect("qty > 0", "qty must be positive").run([{"qty": 2}, {"qty": 0}], rejects="bad").items
    [{'qty': 2}]
    """
    node = node_of(condition)
    if not reason:
        shown = node.source or name_of(condition)
        reason = f"{shown} is not true"
    return [Expect(node, reason)]


def _check_header(schema: Schema, *fields: str) -> Schema:
    """Refuse a name that the header lacks, as it would drop every record."""
    header = schema.header
    if not header or not any(header.values()):  # no field is known to be the source's
        return schema
    for name in fields:
        if key_for(header, name) not in header:
            raise PipelineError(
                f"require names {show(name)}, but the fields are {listing(header)}\n"
                f"correct the name, or if it may be absent, put fill({keyword(name, 'None')}) first"
            )
    return schema


@record_stage(kind="filter", schema=_check_header, may_lack="all", check=some)
def require(*fields: FieldName) -> list[Keep]:
    """Drop the records in which one of the fields is absent, None or blank.

    A name that the source's header lacks is an error. In a run with a sink, so is a name that no
    record has, if it looks like a misspelling of another field.

    >>> list(require("price").stream([{"price": 0}, {"price": " "}, {}]))
    [{'price': 0}]
    """
    tests = tuple(of_optional(is_there, name) for name in fields)
    return [Keep(Node("logic", "and", tests))]
