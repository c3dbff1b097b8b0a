"""Making a changed copy of stages, with all that is nested in them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pipekit.core.definition import Chain, Composable, Declaration, Stage, rebuild
from pipekit.core.expression import Expression
from pipekit.core.nodes import Node


def rewritten(
    stages: Sequence[Stage],
    change_stage: Callable[[Stage], Stage] = lambda stage: stage,
    change_expression: Callable[[Expression], Expression] = lambda expression: expression,
    change_node: Callable[[Node], Node] = lambda node: node,
) -> tuple[Stage, ...]:
    """Change each stage and each expression, from the inside out."""

    def in_stages(stages: Sequence[Stage]) -> tuple[Stage, ...]:
        return tuple(change_stage(in_settings(one) if one.references else one) for one in stages)

    def in_settings(stage: Stage) -> Stage:
        args, kwargs = rebuild((stage.args, stage.kwargs), in_setting)
        return replace(stage, args=args, kwargs=kwargs)

    def in_setting(value: Any) -> Any:
        if type(value) is Chain:
            return Chain(in_stages(value))
        if isinstance(value, Expression):
            return change_expression(replace(value, root=in_node(value.root)))
        if isinstance(value, Composable) and not isinstance(value, Declaration):
            pipeline: Any = value
            return type(pipeline)(in_stages(value.stages), verbose=pipeline.verbose)
        return value

    def in_node(node: Node) -> Node:
        value = in_stages(node.value) if node.operation in ("stage", "own stage") else node.value
        return change_node(replace(node, value=value, operands=tuple(map(in_node, node.operands))))

    return in_stages(stages)
