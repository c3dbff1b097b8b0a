"""The kinds of setting that built-in stages share, and their checks."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.definition import Chain, Env, Kind, leaves
from pipekit.core.errors import show
from pipekit.core.expression import Expression
from pipekit.core.labels import label, name_of
from pipekit.core.nodes import FIELDS, Node
from pipekit.core.text.expr import expr
from pipekit.expressions.grammar import for_one_record


def made_of(kinds: tuple[Kind, ...], reason: str) -> Callable[[Chain], Chain]:
    def check(chain: Chain) -> Chain:
        for stage in chain:
            if stage.kind not in kinds:
                raise ValueError(f"{label(stage)} is a {stage.kind} stage\n{reason}")
        return chain

    return check


def _reads(chain: Chain) -> Chain:
    if not chain or chain[0].kind != "source" or chain[-1].kind == "sink":
        raise ValueError("it must start with a source, and have no sink\nsuch as read_csv(...)")
    return chain


def some(*fields: Any, **named: Any) -> None:
    if not (named or (fields and fields != ({},))):
        raise ValueError("name at least one field")


Size = Annotated[int, between(1, 10_000_000)]
SourcePipeline = Annotated[Any, _reads]


Record = dict[str, Any]

Named = Mapping[str, Any] | None


def together(fields: Named, named: Mapping[str, Any]) -> Record:
    """Merge the fields that a stage was given as a dict with those given as keywords."""
    return {**(fields or {}), **named}


def same_fields(fields: Any, /, *args: Any, **kwargs: Any) -> Any:
    return fields


def _condition(condition: Any) -> Any:
    condition = expr(condition) if isinstance(condition, str) else condition
    if not (isinstance(condition, Expression) or callable(condition)):
        raise ValueError(f'{show(condition)} is no condition\nwrite one such as where("age >= 18")')
    nodes = list(condition.root.walk()) if isinstance(condition, Expression) else []
    if nodes and not any(
        node.operation in (*FIELDS, "row", "aggregate") or isinstance(node.value, Env)
        for node in nodes
    ):
        raise ValueError('it names no field\nfor a field such as 2020, write row["2020"]')
    if nodes:
        _check_is_a_test(condition.root)
    return for_one_record(condition)


def _check_is_a_test(node: Node) -> None:
    """Refuse `x.find("a")` as a condition, as it gives -1, which is true, for no match."""
    for operand in node.operands if node.operation in ("logic", "not") else ():
        _check_is_a_test(operand)
    if (node.operation, node.value) == ("method", "find"):
        raise ValueError(
            f"{node.source} gives a position, which counts as true where the text is absent\n"
            f"write {node.source} >= 0 for anywhere in the text, or == 0 for its start"
        )


Condition = Annotated[Any, _condition]


def _not_a_function(value: Any) -> Any:
    if callable(value):
        raise ValueError(
            f"{name_of(value)} is a function, which would be given as it is, and never called\n"
            "give the value itself, such as 0 or []"
        )
    return value


Constant = Annotated[Any, _not_a_function]
"""A value that a stage hands on as it is."""


def exceptions(errors: Any) -> Any:
    kinds = list(leaves(errors))
    if not (kinds and all(isinstance(one, type) and issubclass(one, Exception) for one in kinds)):
        raise ValueError("give an exception type, such as ValueError, or a list of them")
    return errors


def kind_within(*settings: Any, **named: Any) -> Kind:
    """Return the kind of a stage that passes one item through the pipelines among its settings."""
    chains = [one for one in (*settings, *named.values()) if isinstance(one, Chain)]
    return "map" if all(one.kind == "map" for chain in chains for one in chain) else "expand"
