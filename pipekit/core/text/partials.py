"""The text form of a partial, a curried toolz function and a fastcore `bind`."""

import ast
import sys
from functools import partial
from typing import Any

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Composable, Declaration
from pipekit.core.errors import PipelineError
from pipekit.core.functions import parts_of
from pipekit.core.references import Env
from pipekit.core.stage import leaves
from pipekit.core.text.literals import dotted_name
from pipekit.core.text.names import saved_name


def read_partial(call: ast.Call, reader: Any) -> Any:
    """Read `partial(f, ...)`, `bind(f, ...)` or `curried(...)`. It never calls the function."""
    name = dotted_name(call.func) or ""
    is_curried = reader.names.is_own(name)
    is_bind = not is_curried and name.endswith("bind")

    def argument(node: ast.expr) -> Any:
        if is_bind and dotted_name(node) == "arg0":
            return _fastcore().arg0
        is_a_stage = isinstance(node, ast.BinOp | ast.Call) and not (
            reader.is_constant(node) or reader.is_partial(node)
        )
        value = None if is_a_stage else reader.literal(node)
        if is_a_stage or any(map(_takes_settings, leaves(value))):
            hint = "to apply stages to the members of a list, write each(...)"
            raise reader.source.error(node, f"{name} takes literals and plain functions\n{hint}")
        return value

    nodes, first = call.args, None
    if not is_curried and nodes and dotted_name(nodes[0]):
        first, nodes = reader.literal(nodes[0]), nodes[1:]
        first = (
            first.definition.func
            if isinstance(first, Declaration) and not is_built_in(first)
            else first
        )
    args = list(map(argument, nodes))
    pairs = [pair for word in call.keywords for pair in reader.keywords(word)]
    kwargs = {key: argument(node) for key, node in pairs}
    if len(kwargs) < len(pairs):
        raise reader.source.error(call, "a keyword is given twice")
    if any(isinstance(value, Env) for value in leaves([args, kwargs])):
        raise reader.source.error(call, f"{name} takes no env\ndeclare the function with @stage")
    if is_curried:
        return reader.names.find(name).bind(*args, **kwargs)
    if not callable(first) or isinstance(first, Composable):
        hint = "a stage takes its settings itself, as in truncate(3)"
        raise reader.source.error(call, f"{name} starts with a plain function\n{hint}")
    make: Any = _fastcore().bind if is_bind else partial
    return make(first, *args, **kwargs)


def _takes_settings(value: Any) -> bool:
    """Tell a stage that gives a pipeline when it is called."""
    return isinstance(value, Declaration) and bool(value.definition.settings.parameters)


def _fastcore() -> Any:
    from fastcore import basics

    return basics


def _curried_by_name(func: Any) -> Any:
    """Return the curried form of a function, if that is what its name stands for."""
    homes = [getattr(func, "__module__", ""), "toolz.curried", "cytoolz.curried"]
    named = (getattr(sys.modules.get(home), getattr(func, "__name__", ""), None) for home in homes)
    return next((one for one in named if parts_of(one) == (func, (), {})), None)


def partial_text(func: Any, writer: Any, *, is_stage: bool) -> str:
    """Write a function with its fixed arguments. Only a stage can leave out `partial`."""
    parts = parts_of(func)
    assert parts
    inner, args, kwargs = parts
    if isinstance(inner, Composable) or any(isinstance(one, Env) for one in leaves([args, kwargs])):
        raise PipelineError("a partial of a stage, or with env, cannot be written\nuse @stage")
    form, curried = type(func).__name__, _curried_by_name(inner)
    name = saved_name(curried, inner.__name__) if curried else writer.other(inner)
    if form == "curry" and curried and (is_stage or not (args or kwargs)):
        return str(writer.call(name, args, kwargs.items()))
    rest = writer.call("", args, kwargs.items())[1:-1]
    return f"{'bind' if form == 'bind' else 'partial'}({name}{', ' * bool(rest)}{rest})"
