"""Saying what each of the user's functions is given, and how it could run faster."""

from collections.abc import Iterator, Sequence

from pipekit.core.definition import Definition, definition_of, is_pipeline
from pipekit.core.expression import Expression, Node
from pipekit.core.labels import name_of
from pipekit.core.stage import Stage
from pipekit.core.traits import Role

_DECLARE_PURE = "if it is pure, @pure has it called once for each distinct input"


def advice_on(stages: Sequence[Stage]) -> Iterator[str]:
    """Yield a line for each function of the user's that gets records, or their fields."""
    for stage in stages:
        if stage.is_fused and stage.kind != "expand" and _is_ordinary(stage.definition):
            yield _whole_item_advice(stage.definition, is_condition=stage.kind == "filter")
        for chain in stage.chains:
            yield from advice_on(chain)
        yield from _advice_on_settings(stage)


def _advice_on_settings(stage: Stage) -> Iterator[str]:
    for place, values in stage.references.items():
        is_condition = Role.CONDITION in stage.definition.roles_of(place)
        for value in values:
            if isinstance(value, Expression):
                yield from _advice_on_calls(value.root)
            elif stage.traits.expressions and callable(value) and not is_pipeline(value):
                definition = definition_of(value)
                if _is_ordinary(definition):
                    yield _whole_item_advice(definition, is_condition=is_condition)


def _is_ordinary(definition: Definition) -> bool:
    """Tell whether a function has no quicker form, and does not say that it is quick as it is."""
    traits = definition.traits
    if traits.operations or traits.on_table or traits.inline or traits.pipelines:
        return False
    return traits.remember


def _whole_item_advice(definition: Definition, *, is_condition: bool) -> str:
    name = name_of(definition.func)
    call = f"where({name}(a, b))" if is_condition else f"derive(c={name}(a, b))"
    return f"{name} is given each whole item; a function of some fields is faster, as in {call}"


def _advice_on_calls(root: Node) -> Iterator[str]:
    """Yield a line for each call of a user's function within an expression."""
    for node in root.walk():
        if node.operation != "own stage":
            continue
        name, _, _ = node.source.partition("(")
        if any(operand.operation == "row" for operand in node.operands):
            yield f"{name} is given each whole item; it is faster to give it only some fields"
            continue
        given = ", ".join(operand.source for operand in node.operands)
        if all(stage.is_remembered for stage in node.value):
            yield f"{name} is given {given}, once for each distinct input"
        elif all(stage.is_pure for stage in node.value):
            yield f"{name} is given {given}, for each record"
        else:
            yield f"{name} is given {given}, for each record; {_DECLARE_PURE}"
