"""Reading `param(...)`, and the f-strings of settings."""

import ast
from typing import Any

from pipekit.core.errors import PipelineError
from pipekit.core.params import Param, Template, param
from pipekit.core.references import ENV_STANDS_ALONE, Env


def read_param(node: ast.Call, literal: Any, source: Any) -> Param:
    given = [*node.args, *(word.value for word in node.keywords if word.arg == "default")]
    if not 0 < len(given) == len(node.args) + len(node.keywords) < 3:
        raise source.error(node, 'a parameter is written param("name") or param("name", default)')

    def value(node: ast.expr) -> Any:
        found = list(map(value, node.elts)) if isinstance(node, ast.List) else literal(node)
        if type(found) is object or isinstance(found, Env):
            raise source.error(node, "the name and the default of a parameter are literals")
        return found

    settings = list(map(value, given))
    try:
        return param(*settings)  # type: ignore[no-any-return]
    except PipelineError as error:
        raise source.error(node, str(error)) from None


def read_template(node: ast.JoinedStr, literal: Any, source: Any) -> Template | str:
    parts: list[Any] = []
    for part in node.values:
        match part:
            case ast.Constant(value=text):
                parts.append(text)
            case ast.FormattedValue(
                value=ast.Call(func=ast.Name(id="param")) as call, conversion=-1, format_spec=spec
            ) if all(isinstance(one, ast.Constant) for one in getattr(spec, "values", ())):
                form = "".join(one.value for one in getattr(spec, "values", ()))
                parts.append((read_param(call, literal, source), form))
            case ast.FormattedValue(value=ast.Call(func=ast.Name(id="env"))):
                raise source.error(node, f"env cannot be a part of a text\n{ENV_STANDS_ALONE}")
            case _:
                raise source.error(
                    node,
                    "the f-string of a setting can hold only parameters\n"
                    "write {param('name')}; for a {field} in a path, leave out the f",
                )
    return "".join(parts) if all(isinstance(one, str) for one in parts) else Template.of(parts)
