"""Calling a function or a stage from an expression, on values of the record."""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.credentials import is_secret_name
from pipekit.core.definition import Definition
from pipekit.core.errors import DataError, PipelineError, show
from pipekit.core.expression import FIELDS, Node
from pipekit.core.failures import type_notes
from pipekit.core.labels import name_of
from pipekit.core.references import Operand
from pipekit.core.settings import configure
from pipekit.core.stage import Bound, Stage
from pipekit.values.spellings import of_field

_CACHEABLE_TYPES = frozenset({str, int, bool})
"""The types whose equal values are the same setting, which 1.0 and 1.00 as Decimals are not."""


def _check_arguments(func: Any, name: str, count: int, keywords: Mapping[str, Any]) -> None:
    """Refuse a call with so many arguments and these keywords, if the function cannot take it."""
    try:
        signature = inspect.signature(func)
    except (TypeError, ValueError):  # many functions in C have no signature
        return
    is_decorated = hasattr(func, "__wrapped__")  # the wrapper may supply some arguments itself
    bind = signature.bind_partial if is_decorated else signature.bind
    try:
        bind(*range(count), **keywords)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise PipelineError(f"{name}: {error}\nit is written {name}({names})") from None


def stage_with_operands(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any], alias: str | None
) -> Stage:
    """Make the stage of a call in which some settings are operands."""
    name = alias or name_of(definition.func)
    _check_arguments(definition.func, name, 1 + len(args), kwargs)  # the item comes first
    return configure(definition, args, kwargs, alias)


def bound_stages(node: Node, binder: Binder) -> tuple[Bound, ...]:
    """Bind the stages that a node calls."""
    if _needs_checks_per_record(node):
        per_record = _ConfiguredPerRecord(node.value[0], binder)
        return (per_record.bound(len(node.operands)),)
    field = node.operands[0].source
    stages = []
    for stage in node.value:
        bound = binder.bind_for_items(stage)
        stages.append(bound._replace(func=of_field(bound.func, field)))
    return tuple(stages)


def _needs_checks_per_record(node: Node) -> bool:
    """Tell whether a call takes settings from the record, which must be checked or prepared."""
    if len(node.operands) == 1:
        return False
    if node.operation != "own stage":
        return True
    traits = node.value[0].traits
    return bool(traits.check or traits.bind or traits.operations)


class _ConfiguredPerRecord:
    """Calls a stage whose settings come from the record, and checks them as any other settings."""

    def __init__(self, stage: Stage, binder: Binder) -> None:
        self.stage = stage
        self.binder = binder
        self._bind_cached = lru_cache(maxsize=256, typed=True)(self._bind)

    def bound(self, count: int) -> Bound:
        """Return the stage as a plain function of `count` operands, of which the item is one."""
        plain = self.stage.with_traits(inline=None, operations=None, spelling=None)
        settings = tuple(Operand(index) for index in range(1, count))
        return Bound(plain, self, settings, {})

    def __call__(self, item: Any, *operands: Any) -> Any:
        if _CACHEABLE_TYPES.issuperset(map(type, operands)):
            bound = self._bind_cached(*operands)
        else:
            bound = self._bind(*operands)
        return bound.ask(bound.func, item)

    def _bind(self, *operands: Any) -> Bound:
        """Bind the stage with the values that one record gives for its settings."""

        def filled(setting: Any) -> Any:
            if type(setting) is Operand:
                return operands[setting.index - 1]  # the item is operand 0, and is not among these
            return setting

        args, kwargs = self.stage.given
        kwargs = {key: filled(setting) for key, setting in kwargs.items()}
        try:
            stage = configure(self.stage.definition, map(filled, args), kwargs, self.stage.alias)
        except PipelineError as error:
            cause = str(error).partition("\n")[0]
            hint = "convert the field first, or leave out its record"
            raise DataError(f"{cause}\n{hint}") from None
        return self.binder.bind_for_items(stage)


def note_arguments(node: Node, error: Exception, *values: Any) -> None:
    """Add a note to an error that says which call has failed, and what it was given."""
    stages: tuple[Bound, ...] = node.value
    if len(stages) == 1:  # of several stages, only the first is given this value
        for note in type_notes(stages[0].stage, values[0], error):
            error.add_note(note)
    if node.operands[0].operation == "row" and len(values) == 1:
        return  # the error shows the record already

    described = []
    for operand, value in zip(node.operands, values, strict=True):
        if operand.operation not in ("constant", "row"):
            shown = "***" if _reads_a_secret(operand) else show(value)
            described.append(f"{operand.source} is {shown}")
    note = f"in {node.source}"
    if described:
        note += f", where {' and '.join(described)}"
    error.add_note(note)


def _reads_a_secret(node: Node) -> bool:
    names = [part.value for part in node.walk() if part.operation in FIELDS]
    return any(map(is_secret_name, names))
