"""Following the columns of a sample through stages, to the conversions that need their spelling."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pipekit.definition import Bound, is_built_in
from pipekit.nodes import Node
from pipekit.records.fields import loose
from pipekit.records.spellings import QUESTIONS, InColumn, Question, Spelling

if TYPE_CHECKING:
    from pipekit.records.samples import Sample

UNKNOWN = False
"""Stands for the column of a field whose cells are no longer as the source gave them."""

Ask = Callable[[Any, Question], Spelling]
"""Takes a field and a question about it."""


class Evidence(NamedTuple):
    """Which column of a sample each field is. The item itself is the field None.

    A field that is not among the `changed` is the column of its name, if `has_others`.
    """

    sample: "Sample"
    changed: tuple[tuple[Any, Any], ...] = ()
    has_others: bool = True

    def column(self, name: Any) -> Any:
        changed = dict(self.changed)
        alike = [column for other, column in self.changed if loose(other) == loose(name)]
        if name in changed or self.has_others:
            return changed.get(name, UNKNOWN if alike else name)
        return alike[0] if len(alike) == 1 else UNKNOWN

    def after(self, sources: Mapping[Any, Any], *, has_others: bool = True) -> "Evidence":
        """Return it once some fields have got the cells of others, or else UNKNOWN ones."""
        new = {name: old if old is UNKNOWN else self.column(old) for name, old in sources.items()}
        names = set(map(loose, new))
        kept = [pair for pair in self.changed if has_others and loose(pair[0]) not in names]
        return Evidence(self.sample, (*kept, *new.items()), self.has_others and has_others)


def conversion_in(func: Any) -> Any:
    """Return the conversion that a function is, if any."""
    func = func.func if type(func) is InColumn else func
    return func if is_built_in(func) and func in QUESTIONS else None


def is_strip(func: Any) -> bool:
    return func is str.strip or (is_built_in(func) and getattr(func, "__name__", "") == "strip")


def in_column(stages: tuple[Bound, ...], name: Any, ask: Ask) -> tuple[Bound, ...]:
    """Give a field's spelling to the first of some stages that does more than strip it."""
    for place, bound in enumerate(stages):
        func = conversion_in(bound.func)
        if func and (question := QUESTIONS[func](**bound.kwargs)):
            knowing = bound._replace(func=InColumn(func, ask(name, question)))
            return *stages[:place], knowing, *stages[place + 1 :]
        if not is_strip(bound.func) or bound.args:
            break
    return stages


def with_spellings(node: Node, ask: Ask) -> Node:
    """Give each conversion of a field in an expression the spelling of that field."""
    value, operands = node.value, node.operands
    if operands and operands[0].operation in ("field", "optional field"):
        if node.operation == "stage":
            value = in_column(value, operands[0].value, ask)
        elif node.operation == "code" and hasattr(value, "with_spelling"):
            value = value.with_spelling(operands[0].value, ask)
    return replace(node, value=value, operands=tuple(with_spellings(one, ask) for one in operands))
