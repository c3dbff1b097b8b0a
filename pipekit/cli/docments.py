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


def setting_descriptions(functions: Iterable[Any]) -> list[dict[str, str]]:
    """Return, for each function, the descriptions of its parameters by their names."""
    codes = [_code_to_describe(function) for function in functions]
    if not any(codes):
        return [{} for _ in codes]
    command = [sys.executable, "-P", "-m", __name__]
    output = subprocess.check_output(command, input=marshal.dumps(codes))
    descriptions: list[dict[str, str]] = json.loads(output)
    return descriptions


def _code_to_describe(value: Any) -> CodeType | None:
    """Return the code of a user's function, if the function has settings."""
    definition = definition_of(value)
    function: Any = definition.func
    if inspect.isclass(function):
        function = function.__init__
    code: CodeType | None = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or is_built_in(definition.func):
        return None
    parameters = inspect.getargs(code).args
    # A source is given no item. In any other stage, that is the first parameter.
    settings = parameters if definition.kind == "source" else parameters[1:]
    return code if settings else None


def _describe(code: CodeType | None) -> dict[str, str]:
    from fastcore.docments import docments

    if code is None:
        return {}
    empty_closure = tuple(CellType() for _ in code.co_freevars)
    try:
        found = docments(FunctionType(code, {}, closure=empty_closure))
    except (OSError, SyntaxError):  # it has no source, as in a REPL
        return {}
    return {name: " ".join(text.split()) for name, text in found.items() if text}


def _main() -> None:
    """Describe the codes on stdin, as the child process."""
    codes = marshal.load(sys.stdin.buffer)
    json.dump([_describe(code) for code in codes], sys.stdout)


if __name__ == "__main__":
    _main()
