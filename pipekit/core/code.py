"""Turning generated source into a function.

No setting and no field name is ever written into the source: each is passed in as a constant.
"""

import linecache
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from pipekit.core.definition import Bound


def call_text(bound: Bound, argument: str, constant: Callable[[Any, str], str]) -> str:
    """Write the call of a stage's function. `constant` gives a value a name, from a hint."""
    stage, func, args, kwargs = bound
    parts = [argument, *(constant(value, "constant") for value in args)]
    if all(key.isascii() and key in stage.definition.settings.parameters for key in kwargs):
        parts += [f"{key}={constant(value, 'constant')}" for key, value in kwargs.items()]
    else:
        parts.append(f"**{constant(kwargs, 'constant')}")
    name = getattr(stage.definition.func, "__name__", "")
    hint = name if name.isidentifier() and name.isascii() else "function"
    return f"{constant(func, hint)}({', '.join(parts)})"


def function_from(source: str, constants: dict[str, Any]) -> Callable[..., Any]:
    """Make the one function that the source defines, with the constants as its globals."""
    # Python tunes a code object to the functions that it calls, so each gets a copy of its own.
    return FunctionType(_compiled(source).replace(), constants)


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    filename = f"<pipekit {hash(source) & 0xFFFFFFFFFFFF:012x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    module = compile(source, filename, "exec")
    return next(value for value in module.co_consts if isinstance(value, CodeType))
