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

_OWN_KEYS = frozenset({str, int, bool})
"""Settings of these types that are equal cannot be told apart."""


def check_arguments(func: Any, name: str, count: int, keywords: Mapping[str, Any]) -> None:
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
    check_arguments(definition.func, alias or name_of(definition.func), 1 + len(args), kwargs)
    return configure(definition, args, kwargs, alias)


def bound_stages(node: Node, binder: Binder) -> tuple[Bound, ...]:
    """Bind the stages that a node calls."""
    stages: tuple[Stage, ...] = node.value
    is_own = node.operation == "own stage"
    if len(node.operands) > 1 and (not is_own or _has_own_checks(stages[0])):
        return (_ConfiguredPerRecord(stages[0], binder).bound(len(node.operands)),)
    bound = map(binder.bind_for_items, stages)
    field = node.operands[0].source
    return tuple(one._replace(func=of_field(one.func, field)) for one in bound)


def _has_own_checks(stage: Stage) -> bool:
    return bool(stage.traits.check or stage.traits.bind or stage.traits.operations)


class _ConfiguredPerRecord:
    """Calls a stage whose settings come from the record, and checks those as it does any others."""

    def __init__(self, stage: Stage, binder: Binder) -> None:
        self.stage = stage
        self.binder = binder
        self._remembered = lru_cache(maxsize=256, typed=True)(self._bind)

    def bound(self, count: int) -> Bound:
        """Return it as a plain function of so many operands."""
        plain = self.stage.with_traits(inline=None, operations=None, spelling=None)
        return Bound(plain, self, tuple(map(Operand, range(1, count))), {})

    def __call__(self, item: Any, *operands: Any) -> Any:
        bind = self._remembered if _OWN_KEYS.issuperset(map(type, operands)) else self._bind
        bound = bind(*operands)
        return bound.ask(bound.func, item)

    def _bind(self, *operands: Any) -> Bound:
        def filled(setting: Any) -> Any:
            return operands[setting.index - 1] if type(setting) is Operand else setting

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
    """Say in an error which call has failed, and what it was given."""
    if len(node.value) == 1:  # of several stages, only the first is given this value
        for note in type_notes(node.value[0].stage, values[0], error):
            error.add_note(note)
    if node.operands[0].operation == "row" and len(values) == 1:
        return  # the error shows the record already
    described = [
        f"{operand.source} is {'***' if _reads_a_secret(operand) else show(value)}"
        for operand, value in zip(node.operands, values, strict=True)
        if operand.operation not in ("constant", "row")
    ]
    where = f", where {' and '.join(described)}" if described else ""
    error.add_note(f"in {node.source}{where}")


def _reads_a_secret(node: Node) -> bool:
    return any(one.operation in FIELDS and is_secret_name(one.value) for one in node.walk())
