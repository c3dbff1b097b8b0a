"""`of_fields`, which calls a function on some fields of a record."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter, signature
from typing import Annotated, Any

from pipekit.core.binder import Binder
from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import definition_of
from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression, Node, field_node
from pipekit.core.labels import name_of, qualified_name, quote
from pipekit.core.references import Operand
from pipekit.core.text.writer import name_to_save
from pipekit.core.traits import Role
from pipekit.expressions.calls import stage_with_operands
from pipekit.expressions.formula import Formula, node_of
from pipekit.expressions.grammar import is_listed
from pipekit.tables.operations import Become, Operation
from pipekit.tables.record_stage import record_stage
from pipekit.values.fields import is_bare_name

_Field = Annotated[str, Role.FIELD]


def _required_fields(func: Callable[..., Any]) -> tuple[list[str], dict[str, str]]:
    """Return the names of the parameters that have no default, by position and by keyword."""
    parameters: list[Parameter] = []
    with suppress(TypeError, ValueError):  # many functions in C have no signature
        parameters = [
            one for one in signature(func).parameters.values() if one.default is one.empty
        ]
    names = [one.name for one in parameters if one.kind < Parameter.VAR_POSITIONAL]
    keywords = {one.name: one.name for one in parameters if one.kind is Parameter.KEYWORD_ONLY}
    return names, keywords


def _arguments(
    function: Callable[..., Any], fields: tuple[str, ...], named: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return the field for each argument. The first always goes by position."""
    if fields:
        return list(fields), dict(named)
    names, keywords = _required_fields(definition_of(function).func)
    if not names:
        name = name_of(function)
        raise ValueError(f'{name} names no field\nlist them, as in of_fields({name}, "a", "b")')
    if not named:
        return names, keywords
    first, *others = names
    keywords = {name: name for name in others} | keywords | dict(named)
    return [keywords.pop(first, first)], keywords


def _field_text(name: str) -> str:
    return name if is_bare_name(name) and name != "row" else f"row[{quote(name)}]"


def _function_text(function: Callable[..., Any]) -> str:
    name = name_to_save(definition_of(function))
    return qualified_name(definition_of(function).func, name) if is_listed(name) else name


def _as_call(function: Callable[..., Any], /, *fields: str, **named: str) -> Expression:
    """Make the expression that calls the function."""
    names, keywords = _arguments(function, fields, named)
    definition = definition_of(function)
    args = [Operand(index) for index in range(1, len(names))]
    kwargs = {key: Operand(index) for index, key in enumerate(keywords, len(names))}
    called = stage_with_operands(definition, args, kwargs, None)
    if called.kind != "map":
        raise ValueError(f"{name_of(function)} is not a map stage, so it has no value")
    try:
        name, why_no_text = _function_text(function), None
    except PipelineError as error:
        name, why_no_text = name_of(function), str(error)
    texts = list(map(_field_text, names))
    texts += [f"{key}={_field_text(field)}" for key, field in keywords.items()]
    source = f"{name}({', '.join(texts)})"
    operation = "stage" if is_built_in(definition.func) else "own stage"
    operands = tuple(map(field_node, [*names, *keywords.values()]))
    return Expression(Node(operation, (called,), operands, source), source, True, why_no_text)


def _bind(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (Formula(_as_call(*args, **kwargs), binder, is_condition=False),), {}


@record_stage(as_expression=_as_call, check=_as_call, bind=_bind)
def of_fields(function: Callable[..., Any], /, *fields: _Field, **named: str) -> list[Operation]:
    """Call a function on some fields of a record, by position or by keyword.

    With no fields, it takes those that the function's parameters name, unless they have a default.
    Where an expression may stand, it is the same as the call `function(a, b)`, and is saved so.

    >>> def area(width, height):
    ...     return width * height
    >>> derive(size=of_fields(area))({"width": 2, "height": 3})
    {'width': 2, 'height': 3, 'size': 6}
    """
    return [Become(node_of(function))]
