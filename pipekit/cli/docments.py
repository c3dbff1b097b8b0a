"""The descriptions of settings, from the comments and docstrings that fastcore's docments reads.

Importing docments adds methods to `pathlib.Path`, so it runs in a process of its own. That process
gets only the functions' code, which leads to their source, and runs none of it.
"""

import inspect
import json
import marshal
import subprocess
import sys
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType
from typing import Any

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import definition_of


def _code_of(value: Any) -> CodeType | None:
    definition = definition_of(value)
    func = definition.func.__init__ if isinstance(definition.func, type) else definition.func  # type: ignore[misc]
    code = getattr(inspect.unwrap(func), "__code__", None)
    has_settings = code and len(inspect.getargs(code).args) > (definition.kind != "source")
    return code if has_settings and not is_built_in(definition.func) else None


def descriptions(functions: Iterable[Any]) -> list[dict[str, str]]:
    """Return for each function the descriptions of its parameters, if it has any."""
    codes = list(map(_code_of, functions))
    if not any(codes):
        return [{} for _ in codes]
    command = [sys.executable, "-P", "-m", __name__]
    return json.loads(subprocess.check_output(command, input=marshal.dumps(codes)))  # type: ignore[no-any-return]


def _described(code: CodeType | None) -> dict[str, str]:
    from fastcore.docments import docments

    if code is None:
        return {}
    try:
        found = docments(
            FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))
        )
    except (OSError, SyntaxError):  # it has no source, as in a REPL
        return {}
    return {name: " ".join(text.split()) for name, text in found.items() if text}


if __name__ == "__main__":
    json.dump(list(map(_described, marshal.load(sys.stdin.buffer))), sys.stdout)
