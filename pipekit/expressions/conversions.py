"""Finding the conversions within stages and expressions, and giving each its column's spelling.

A conversion such as `to_float` must know whether its column writes `4,70` or `4.70`. That can be
looked up only while a field still has the cells of one of the source's columns.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any, Final, Self

from pipekit.core.expression import FIELDS, Node
from pipekit.core.stage import Bound, Stage, contents, traits_within
from pipekit.values.spellings import Question, Spelling, with_spelling


class NoColumn(Enum):
    """The reason why a field does not have the cells of a column. It stands in that one's place.

    A member is still the same object after it has been pickled for a worker.
    """

    UNKNOWN = auto()
    """The cells are no longer as the source gave them."""
    RESPELLED = auto()
    """The pipeline itself has replaced the commas, so the cells are plain."""


UNKNOWN: Final = NoColumn.UNKNOWN
RESPELLED: Final = NoColumn.RESPELLED

Ask = Callable[[Any, Question], Spelling]
"""Takes the name of a field, or a `NoColumn`, and a question about its spelling."""


class FieldConversion:
    """The value of a "code" node that converts its operand, and so needs its spelling."""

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
    for part in contents(stage):
        if isinstance(part, Stage) and part.traits.reads_numerals and part.kind != "sink":
            return True
        if type(part) is str and part == "float":  # an expression's `float(...)`
            return True
    return False


def keeps_spelling(bound: Bound) -> bool:
    """Tell whether a stage only strips white space. With a setting, it may strip anything."""
    return bound.stage.traits.keeps_spelling and not bound.args


def _mentions_comma(settings: Iterable[Any]) -> bool:
    """Tell whether some settings hold a comma, as those of `replace(",", ".")` do."""
    return any(isinstance(setting, str) and "," in setting for setting in settings)


def _question_of(bound: Bound) -> Question | None:
    """Return what a stage needs to know of its column, if it is a conversion that needs that."""
    make_question = bound.stage.traits.spelling
    if not make_question:
        return None
    question: Question | None = bound.ask(make_question)
    return question


def in_column(stages: tuple[Bound, ...], name: Any, ask: Ask) -> tuple[Bound, ...]:
    """Give a field's spelling to the first of some stages that does more than strip it."""
    for place, bound in enumerate(stages):
        question = _question_of(bound)
        if question:
            func = with_spelling(bound.func, ask(name, question))
            return *stages[:place], bound._replace(func=func), *stages[place + 1 :]
        if _mentions_comma([*bound.args, *bound.kwargs.values()]):
            name = RESPELLED
        elif not keeps_spelling(bound):
            break
    return stages


def source_of(node: Node) -> Any:
    """Return the name of the field whose cells a node gives as they are spelled, or a NoColumn."""
    if node.operation in FIELDS:
        return node.value
    if _is_method(node, "strip") and len(node.operands) == 1:
        return source_of(node.operands[0])
    if any(map(_replaces_comma, node.walk())):
        return RESPELLED
    return UNKNOWN


def _is_method(node: Node, name: str) -> bool:
    return node.operation == "method" and node.value == name


def _replaces_comma(node: Node) -> bool:
    """Tell whether a node is a call such as `price.replace(",", ".")`."""
    if not _is_method(node, "replace") or len(node.operands) < 2:
        return False
    old_text = node.operands[1].value
    return _mentions_comma([old_text])


def with_spellings(node: Node, ask: Ask) -> Node:
    """Give each conversion of a field in an expression the spelling of that field."""
    if not node.operands:
        return node
    value = node.value
    source = source_of(node.operands[0])
    if source is not UNKNOWN:
        if node.operation in ("stage", "own stage"):
            value = in_column(value, source, ask)
        elif isinstance(value, FieldConversion):
            value = value.with_spelling(source, ask)
    operands = tuple(with_spellings(operand, ask) for operand in node.operands)
    return replace(node, value=value, operands=operands)
