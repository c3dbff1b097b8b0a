"""`of_fields`, which calls a function on some fields of a record."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Annotated, Any, NamedTuple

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


class _Arguments(NamedTuple):
    """The field for each argument of a call."""

    by_position: list[str]
    by_keyword: dict[str, str]

    def text(self) -> str:
        """Return the arguments as an expression writes them."""
        texts = list(map(_field_text, self.by_position))
        texts += [f"{key}={_field_text(field)}" for key, field in self.by_keyword.items()]
        return ", ".join(texts)


def _required_arguments(function: Callable[..., Any]) -> _Arguments:
    """Return a field of the same name for each parameter that has no default."""
    required = _Arguments([], {})
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):  # many functions in C have no signature
        return required
    for parameter in parameters:
        if parameter.default is not Parameter.empty:
            continue
        if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            required.by_position.append(parameter.name)
        elif parameter.kind is Parameter.KEYWORD_ONLY:
            required.by_keyword[parameter.name] = parameter.name
    return required


def _arguments(
    function: Callable[..., Any], fields: tuple[str, ...], named: Mapping[str, str]
) -> _Arguments:
    """Return the field for each argument. The first always goes by position."""
    if fields:
        return _Arguments(list(fields), dict(named))
    required = _required_arguments(definition_of(function).func)
    if not required.by_position:
        name = name_of(function)
        raise ValueError(f'{name} names no field\nlist them, as in of_fields({name}, "a", "b")')
    if not named:
        return required
    first, *others = required.by_position
    keywords = {name: name for name in others} | required.by_keyword | dict(named)
    first_field = keywords.pop(first, first)
    return _Arguments([first_field], keywords)


def _field_text(name: str) -> str:
    if is_bare_name(name) and name != "row":
        return name
    return f"row[{quote(name)}]"


def _function_text(function: Callable[..., Any]) -> str:
    """Return the name under which a function is saved. One of the language's own is avoided."""
    definition = definition_of(function)
    name = name_to_save(definition)
    if is_listed(name):
        return qualified_name(definition.func, name)
    return name


def _call_node(function: Callable[..., Any], arguments: _Arguments) -> Node:
    """Make the node that calls a function. The first operand is its item, and the rest settings."""
    definition = definition_of(function)
    count = len(arguments.by_position)
    args = [Operand(index) for index in range(1, count)]
    kwargs = {key: Operand(index) for index, key in enumerate(arguments.by_keyword, count)}
    called = stage_with_operands(definition, args, kwargs, None)
    if called.kind != "map":
        raise ValueError(f"{name_of(function)} is not a map stage, so it has no value")
    operation = "stage" if is_built_in(definition.func) else "own stage"
    fields = [*arguments.by_position, *arguments.by_keyword.values()]
    return Node(operation, (called,), tuple(map(field_node, fields)))


def _as_call(function: Callable[..., Any], /, *fields: str, **named: str) -> Expression:
    """Make the expression that calls the function."""
    arguments = _arguments(function, fields, named)
    call = _call_node(function, arguments)
    why_no_text = None
    try:
        name = _function_text(function)
    except PipelineError as error:
        name = name_of(function)
        why_no_text = str(error)
    source = f"{name}({arguments.text()})"
    root = Node(call.operation, call.value, call.operands, source)
    return Expression(root, source, True, why_no_text)


def _bind(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Put the compiled call in the place of the function and its fields."""
    formula = Formula(_as_call(*args, **kwargs), binder, is_condition=False)
    return (formula,), {}


@record_stage(as_expression=_as_call, check=_as_call, bind=_bind)
def of_fields(function: Callable[..., Any], /, *fields: _Field, **named: str) -> list[Operation]:
    """Call a function on some fields of a record, by position or by keyword.

    If you list no fields, each parameter that has no default gets the field of its name. In the
    place of an expression, it means the same as `function(a, b)`, and is saved that way.

    >>> def area(width, height):
    ...     return width * height
    >>> derive(size=of_fields(area))({"width": 2, "height": 3})
    {'width': 2, 'height': 3, 'size': 6}
    """
    return [Become(node_of(function))]
