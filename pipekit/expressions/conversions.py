"""The conversions within stages and expressions, and giving each the spelling of its column."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from pipekit.core.expression import FIELDS, Node
from pipekit.core.stage import Bound, Stage, contents, traits_within
from pipekit.values.spellings import Question, Spelling, with_spelling

UNKNOWN = False
"""Stands for the column of a field whose cells are no longer as the source gave them."""

RESPELLED = True
"""Stands for it where the pipeline itself has replaced commas, so that the cells are plain."""

Ask = Callable[[Any, Question], Spelling]
"""Takes a field and a question about it."""


class FieldConversion:
    """The value of a "code" node that converts its operand, and so wants to know its spelling."""

    reads_empty_as_none = False
    """It gives None for None and for an empty text alike."""

    def with_spelling(self, name: Any, ask: Ask) -> Self:
        """Return a copy that knows how the column of a field is spelled."""
        raise NotImplementedError

    def in_bulk(self, column: Any) -> Any:
        """Convert a whole column at once, or return None if that cannot be done."""
        return None


def converts(stages: Sequence[Stage]) -> bool:
    """Tell whether some stages read numbers or dates from text, other than to store them."""
    return any(_converts(stage) for stage in stages)


def _converts(stage: Stage) -> bool:
    if any(traits.spelling for traits in traits_within(stage)):
        return True
    for found in contents(stage):
        if isinstance(found, Stage) and found.traits.reads_numerals and found.kind != "sink":
            return True
        if type(found) is str and found == "float":  # the function of an expression
            return True
    return False


def keeps_spelling(bound: Bound) -> bool:
    """Tell a stage that only strips white space. With a setting, it may strip anything."""
    return bound.stage.traits.keeps_spelling and not bound.args


def respells(values: Iterable[Any]) -> bool:
    """Tell whether some settings name a comma, as those of a replacement that respells numerals."""
    return any(isinstance(value, str) and "," in value for value in values)


def in_column(stages: tuple[Bound, ...], name: Any, ask: Ask) -> tuple[Bound, ...]:
    """Give a field's spelling to the first of some stages that does more than strip it."""
    for place, bound in enumerate(stages):
        make_question = bound.stage.traits.spelling
        question = bound.ask(make_question) if make_question else None
        if question:
            knowing = bound._replace(func=with_spelling(bound.func, ask(name, question)))
            return *stages[:place], knowing, *stages[place + 1 :]
        if respells([*bound.args, *bound.kwargs.values()]):
            name = RESPELLED
        elif not keeps_spelling(bound):
            break
    return stages


def source_of(node: Node) -> Any:
    """Return the field whose cells a node gives as they are spelled, or UNKNOWN or RESPELLED."""
    if node.operation in FIELDS:
        return node.value
    if node.operation == "method" and node.value == "strip" and len(node.operands) == 1:
        return source_of(node.operands[0])
    for inner in node.walk():
        is_replacement = inner.operation == "method" and inner.value == "replace"
        if is_replacement and respells(old.value for old in inner.operands[1:2]):
            return RESPELLED
    return UNKNOWN


def with_spellings(node: Node, ask: Ask) -> Node:
    """Give each conversion of a field in an expression the spelling of that field."""
    value = node.value
    source = source_of(node.operands[0]) if node.operands else UNKNOWN
    if source is not UNKNOWN:
        if node.operation in ("stage", "own stage"):
            value = in_column(value, source, ask)
        elif isinstance(value, FieldConversion):
            value = value.with_spelling(source, ask)
    operands = tuple(with_spellings(operand, ask) for operand in node.operands)
    return replace(node, value=value, operands=operands)
