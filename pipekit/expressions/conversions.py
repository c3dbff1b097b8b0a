"""Following the columns of a sample through stages, to the conversions that need their spelling."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pipekit.core.definition import Bound, is_built_in
from pipekit.core.nodes import FIELDS, Node
from pipekit.values.fields import loose
from pipekit.values.spellings import QUESTIONS, InColumn, Question, Spelling, with_spelling

if TYPE_CHECKING:
    from pipekit.tables.samples import Sample

UNKNOWN = False
"""Stands for the column of a field whose cells are no longer as the source gave them."""

RESPELLED = True
"""Stands for it where the pipeline itself has replaced commas, so that the cells are plain."""

Ask = Callable[[Any, Question], Spelling]
"""Takes a field and a question about it."""


class Evidence(NamedTuple):
    """Which column of a sample each field is. The item itself is the field None.

    A field that is not among the `changed` is the column of its name, if `has_others`.
    """

    sample: "Sample"
    changed: tuple[tuple[Any, Any], ...] = ()
    has_others: bool = True
    fields: tuple[Any, ...] = ()
    """The names of the fields, as far as the first records show them."""

    def column(self, name: Any) -> Any:
        if name is RESPELLED:
            return name
        changed = dict(self.changed)
        alike = [column for other, column in self.changed if loose(other) == loose(name)]
        if name in changed or self.has_others:
            return changed.get(name, UNKNOWN if alike else name)
        return alike[0] if len(alike) == 1 else UNKNOWN

    def _columns(self, source: Any) -> Any:
        if type(source) is not tuple:
            return source if source is UNKNOWN else self.column(source)
        columns = tuple(map(self.column, source))
        return columns if all(type(one) is str for one in columns) else UNKNOWN

    def after(self, sources: Mapping[Any, Any], *, has_others: bool = True) -> "Evidence":
        """Return it once some fields have got the cells of others, or else UNKNOWN ones.

        A tuple of fields gives the cells of them all.
        """
        new = {name: self._columns(old) for name, old in sources.items()}
        fields = dict.fromkeys([*(self.fields if has_others else ()), *new])
        names = set(map(loose, new))
        kept = [pair for pair in self.changed if has_others and loose(pair[0]) not in names]
        return Evidence(
            self.sample, (*kept, *new.items()), self.has_others and has_others, tuple(fields)
        )


def conversion_in(func: Any) -> Any:
    """Return the conversion that a function is, if any."""
    func = func.func if type(func) is InColumn else func
    return func if is_built_in(func) and func in QUESTIONS else None


def is_strip(func: Any) -> bool:
    return func is str.strip or (is_built_in(func) and getattr(func, "__name__", "") == "strip")


def respells(values: Any) -> bool:
    """Tell whether some settings name a comma, as those of a replacement that respells numerals."""
    return any(isinstance(one, str) and "," in one for one in values)


def in_column(stages: tuple[Bound, ...], name: Any, ask: Ask) -> tuple[Bound, ...]:
    """Give a field's spelling to the first of some stages that does more than strip it."""
    for place, bound in enumerate(stages):
        func = conversion_in(bound.func)
        if func and (question := QUESTIONS[func](**bound.kwargs)):
            knowing = bound._replace(func=with_spelling(bound.func, ask(name, question)))
            return *stages[:place], knowing, *stages[place + 1 :]
        if respells([*bound.args, *bound.kwargs.values()]):
            name = RESPELLED
        elif not is_strip(bound.func) or bound.args:
            break
    return stages


def source_of(node: Node) -> Any:
    """Return the field whose cells a node gives, spelled as they are."""
    if node.operation in FIELDS:
        return node.value
    if node.operation == "method" and node.value == "strip" and len(node.operands) == 1:
        return source_of(node.operands[0])
    replacements = (
        one for one in node.walk() if (one.operation, one.value) == ("method", "replace")
    )
    return (
        RESPELLED
        if any(respells(n.value for n in one.operands[1:2]) for one in replacements)
        else UNKNOWN
    )


def with_spellings(node: Node, ask: Ask) -> Node:
    """Give each conversion of a field in an expression the spelling of that field."""
    value, operands = node.value, node.operands
    if operands and (source := source_of(operands[0])) is not UNKNOWN:
        if node.operation == "stage":
            value = in_column(value, source, ask)
        elif node.operation == "code" and hasattr(value, "with_spelling"):
            value = value.with_spelling(source, ask)
    return replace(node, value=value, operands=tuple(with_spellings(one, ask) for one in operands))
