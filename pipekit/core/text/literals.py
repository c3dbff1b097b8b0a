"""Reading the constants that settings and expressions share."""

import ast
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from importlib import import_module
from typing import Any

from pipekit.core.errors import PipelineError, show
from pipekit.core.references import Env
from pipekit.core.text.names import Names
from pipekit.core.text.source import Source

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "float": float,
    "env": Env,
    "Path": lambda text: import_module("pathlib").Path(text),
}
NOT_CONSTANT = object()


def constant(node: ast.expr, source: Source, names: Names) -> Any:
    """The value of a number, a string, `None`, or a form such as `date("2024-01-31")`."""
    match node:
        case ast.Constant(value=float(value)):
            from pipekit.core.scalars import float_holds

            # Python's parser has rounded it already.
            text = source.segment(node).replace("_", "")
            try:
                return value if float(text) != value or float_holds(text) else Decimal(text)
            except (ValueError, ArithmeticError):
                return value
        case ast.Constant(value=value) if value is not ... and not isinstance(value, complex):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as number):
            value = constant(number, source, names)
            return value.copy_negate() if isinstance(value, Decimal) else -value
        case ast.Call(func=ast.Name(id="param")) if not names.is_own("param"):
            from pipekit.core.text.params import read_param

            return read_param(node, partial(constant, source=source, names=names), source)
        case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=str(text))], keywords=[]):
            if name in _FROM_TEXT:
                try:
                    if name == "env":
                        names.need_trust("env")
                    value = _FROM_TEXT[name](text)
                    hash(value)  # a signalling NaN would fail wherever it is compared
                    return value
                except PipelineError as error:
                    raise source.error(node, str(error)) from None
                except (ValueError, TypeError, ArithmeticError):
                    raise source.error(node, f"{show(text)} is not a valid {name}") from None
    return NOT_CONSTANT


def dotted_name(node: ast.expr) -> str | None:
    """The text of `name` or `module.name`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None
