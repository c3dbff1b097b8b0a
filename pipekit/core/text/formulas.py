"""Reading a setting that takes an expression: it may also be a constant or a named function."""

import ast
from typing import Any

from pipekit.core.expression import Expression
from pipekit.core.text.literals import dotted_name
from pipekit.core.text.names import Names
from pipekit.core.text.source import Source, checked
from pipekit.expressions.grammar import ExpressionReader, one_line


def reader_of(text: str, names: Names, reader_class: Any) -> tuple[Any, ast.expr]:
    """Return a reader for a text that is one setting, and that setting's tree."""
    text = one_line(checked(text))
    source = Source(text, 0, len(text))
    return reader_class(source, names), source.tree()


def expression(reader: Any, node: ast.expr, *, bare: bool = False) -> Expression:
    return ExpressionReader(reader.source, reader.names, reader.stage).read(node, bare=bare)


def formula(reader: Any, node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="expr"), args=[ast.Constant(value=str(text))]):
            return reader.placed(
                node, lambda: expression(*reader_of(text, reader.names, type(reader)))
            )
    name, is_own = dotted_name(node) or "", reader.names.is_own
    is_named = is_own(name) or name.startswith(("pipekit.", "str."))
    called = dotted_name(node.func) if isinstance(node, ast.Call) else None
    is_partial = called in ("partial", "bind") and not is_own(called)
    if reader.is_constant(node) or is_named or is_partial:
        return reader.literal(node)
    return expression(reader, node, bare=True)
