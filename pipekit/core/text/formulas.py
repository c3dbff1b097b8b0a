"""Reading a setting that takes an expression: it may also be a constant or a named function."""

import ast
from typing import Any

from pipekit.core import bridges
from pipekit.core.expression import Expression
from pipekit.core.text.literals import dotted_name
from pipekit.core.text.names import Names, Use
from pipekit.core.text.source import Source, checked, one_line


def reader_of(text: str, names: Names, reader_class: Any) -> tuple[Any, ast.expr]:
    """Return a reader for a text that is one setting, and that setting's tree."""
    text = one_line(checked(text))
    source = Source(text, 0, len(text))
    return reader_class(source, names), source.tree()


def expression(reader: Any, node: ast.expr, *, bare: bool = False) -> Expression:
    return bridges.read_expression(reader, node, bare=bare)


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


def expr(text: str, *, use: Use = None, trusted: bool = False) -> Expression:
    """Make an expression over a record's fields, for `where`, `derive` or `aggregate`.

    >>> from pipekit.stages import derive
    >>> derive(total=expr("qty * price"))({"qty": 2, "price": 4})
    {'qty': 2, 'price': 4, 'total': 8}
    """
    from pipekit.core.text.parser import Reader  # which reads settings with this module

    return expression(*reader_of(text, Names(use, trusted=trusted), Reader))
