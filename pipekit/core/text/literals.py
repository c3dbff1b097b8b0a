"""Reading the literals of settings and expressions: constants, `env`, `param` and f-strings."""

import ast
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pipekit.core.errors import PipelineError, show
from pipekit.core.params import Param, Placeholder, Template, param
from pipekit.core.references import ENV_STANDS_ALONE, Env
from pipekit.core.scalars import float_holds
from pipekit.core.text.names import Names
from pipekit.core.text.source import Source

NOT_CONSTANT = object()
ReadLiteral = Callable[[ast.expr], Any]


def _path(text: str) -> object:
    from pathlib import Path  # it is slow to import, and few texts have a Path

    return Path(text)


_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "float": float,
    "env": Env,
    "Path": _path,
}


def dotted_name(node: ast.expr) -> str | None:
    """Return the text of `name` or `module.name`, and None for any other node."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return None
    return ".".join([node.id, *reversed(attributes)])


def constant(node: ast.expr, source: Source, names: Names) -> Any:
    """Read a number, a string, `None`, or a form such as `date("2024-01-31")`.

    Any other node gives `NOT_CONSTANT`.
    """
    match node:
        case ast.Constant(value=float(value)):
            return _with_all_digits(value, source.segment(node))
        case ast.Constant(value=value) if value is not ... and not isinstance(value, complex):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as operand):
            number = constant(operand, source, names)
            return number.copy_negate() if isinstance(number, Decimal) else -number
        case ast.Call(func=ast.Name(id="param")) if not names.is_own("param"):
            return _read_param(node, lambda inner: constant(inner, source, names), source)
        case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=str(text))], keywords=[]):
            if name in _FROM_TEXT:
                with source.placing(node):
                    return _from_text(name, text, names)
    return NOT_CONSTANT


def _with_all_digits(rounded: float, numeral: str) -> float | Decimal:
    """Return the float that Python's parser has made, or a decimal if that has lost digits."""
    numeral = numeral.replace("_", "")
    try:
        if float(numeral) == rounded and not float_holds(numeral):
            return Decimal(numeral)
    except (ValueError, ArithmeticError):
        pass
    return rounded


def _from_text(name: str, text: str, names: Names) -> object:
    if name == "env":
        names.need_trust("env")
    try:
        value = _FROM_TEXT[name](text)
        hash(value)  # a signalling NaN would fail wherever it is compared
    except (ValueError, TypeError, ArithmeticError):
        raise PipelineError(f"{show(text)} is not a valid {name}") from None
    return value


def _read_param(call: ast.Call, literal: ReadLiteral, source: Source) -> Param:
    """Read `param("name")` or `param("name", default)`."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    has_other_keywords = any(keyword.arg != "default" for keyword in call.keywords)
    if has_other_keywords or len(arguments) not in (1, 2):
        raise source.error(call, 'a parameter is written param("name") or param("name", default)')

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.List):
            return [read(member) for member in node.elts]
        value = literal(node)
        if type(value) is object or isinstance(value, Env):
            raise source.error(node, "the name and the default of a parameter are literals")
        return value

    settings = [read(argument) for argument in arguments]
    with source.placing(call):
        parameter: Param = param(*settings)
    return parameter


def read_template(node: ast.JoinedStr, literal: ReadLiteral, source: Source) -> Template | str:
    """Read the f-string of a setting. One with no parameter is plain text."""
    parts: list[str | Placeholder] = []
    for part in node.values:
        match part:
            case ast.Constant(value=str(text)):
                parts.append(text)
            case ast.FormattedValue(
                value=ast.Call(func=ast.Name(id="param")) as call, conversion=-1
            ) if (spec := _format_spec(part)) is not None:
                parts.append(Placeholder(_read_param(call, literal, source), spec))
            case ast.FormattedValue(value=ast.Call(func=ast.Name(id="env"))):
                raise source.error(node, f"env cannot be a part of a text\n{ENV_STANDS_ALONE}")
            case _:
                raise source.error(
                    node,
                    "the f-string of a setting can hold only parameters\n"
                    "write {param('name')}; for a {field} in a path, leave out the f",
                )
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "".join(texts)
    return Template.of(parts)


def _format_spec(value: ast.FormattedValue) -> str | None:
    """Return what follows the colon in `{value:spec}`, or None if that is not plain text."""
    spec = ""
    if isinstance(value.format_spec, ast.JoinedStr):
        for part in value.format_spec.values:
            if not isinstance(part, ast.Constant):
                return None
            spec += str(part.value)
    return spec
