"""A builder for the source of one generated function.

No setting and no field name is ever written into the source: each is passed in as a constant.
"""

import itertools
import linecache
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, CoroutineType, FunctionType
from typing import Any, NamedTuple

from pipekit.core.errors import show
from pipekit.core.stage import Bound
from pipekit.core.waiting import refuse_coroutine


class Owner(NamedTuple):
    """The stage that a line belongs to, and the variable that holds that stage's input."""

    stage: int
    variable: str


Line = tuple[int, str | Callable[[], str], Owner | None]
"""Its depth, its text and its owner. The text may be chosen once all stages are written."""


class Code:
    """The body of one generated function, in which the variable `item` is the current item."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.constants: dict[str, Any] = {
            "CoroutineType": CoroutineType,
            "refuse_coroutine": refuse_coroutine,
        }
        self.depth = 0
        self.owner: Owner | None = None
        self._numbers = itertools.count(1)

    def line(self, text: str) -> None:
        self.lines.append((self.depth, text, self.owner))

    def block(self, header: str) -> "Code":
        """Write a line such as `if x:`. Within `with`, the lines that follow are indented."""
        self.line(header)
        return self

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *failure: object) -> None:
        self.depth -= 1

    def variable(self, hint: str = "value") -> str:
        """Return a name that is not in use yet."""
        return f"{hint}_{next(self._numbers)}"

    def assign(self, expression: str, hint: str = "value") -> str:
        """Put a value in a new variable, and return its name."""
        name = self.variable(hint)
        self.line(f"{name} = {expression}")
        return name

    def constant(self, value: Any, hint: str = "constant") -> str:
        """Return the name under which the code can use a value."""
        name = self.variable(hint)
        self.constants[name] = value
        return name

    def start_stage(self, index: int) -> None:
        """Say that the lines from here on belong to a stage."""
        self.owner = Owner(index, "item")

    def replace(self, expression: str | None = None) -> None:
        """Note that `item` is another item now, or may have changed."""
        if expression:
            self.line(f"item = {expression}")

    def plain_call(self, bound: Bound, argument: str) -> str:
        """Return the call of a stage's function on a variable."""
        stage, func, args, kwargs = bound
        arguments = [argument, *map(self.constant, args)]
        if kwargs:
            arguments += self._keywords(bound)
        name = getattr(stage.definition.func, "__name__", "")
        if not (name.isidentifier() and name.isascii()):
            name = "function"
        return f"{self.constant(func, name)}({', '.join(arguments)})"

    def _keywords(self, bound: Bound) -> list[str]:
        """Spell out keywords only if they are the function's own parameters, and no user's text."""
        parameters = bound.stage.definition.settings.parameters
        if all(key.isascii() and key in parameters for key in bound.kwargs):
            return [f"{key}={self.constant(value)}" for key, value in bound.kwargs.items()]
        return [f"**{self.constant(bound.kwargs)}"]

    def call(self, bound: Bound, argument: str) -> str:
        """Return an expression for a stage's result on a variable."""
        if inline := bound.stage.traits.inline:
            return inline(self, bound, argument)
        return self.plain_call(bound, argument)

    def result(self, bound: Bound, argument: str) -> str:
        """Return an expression for a stage's result, which is no coroutine."""
        call = self.call(bound, argument)
        if bound.stage.definition.may_give_coroutine:
            return self.not_a_coroutine(self.assign(call))
        return call

    def not_a_coroutine(self, variable: str) -> str:
        self.line(f"if type({variable}) is CoroutineType: refuse_coroutine({variable})")
        return variable

    def apply(self, bound: Bound) -> str | None:
        """Write a map or filter stage on `item`. For a filter, return whether to keep the item."""
        result = self.result(bound, "item")
        if bound.stage.kind != "filter":
            self.replace(result)
            return None
        keeps = self.assign(result)
        self.replace()
        return keeps

    def source(self) -> str:
        lines = []
        for depth, text, _ in self.lines:
            if not isinstance(text, str):
                text = text()
            lines.append(f"{'    ' * depth}{text}\n")
        return "".join(lines)

    def legend(self) -> list[str]:
        """Return comments that say what the constants are."""
        return [
            f"# {name} = {show(value, 80)}\n"
            for name, value in self.constants.items()
            if name.startswith(("constant", "name"))
        ]

    def listing(self) -> str:
        """Return the source for a person to read."""
        lines = self.source().splitlines(keepends=True)
        return "".join([*self.legend(), *filter(str.strip, lines)])

    def build(self) -> Callable[..., Any]:
        """Make the one function that the source defines, with the constants as its globals."""
        # Python tunes a code object to the functions that it calls, so each gets a copy of its own.
        return FunctionType(_compiled(self.source()).replace(), dict(self.constants))


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    filename = f"<pipekit {hash(source) & 0xFFFFFFFFFFFF:012x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    module = compile(source, filename, "exec")
    return next(value for value in module.co_consts if isinstance(value, CodeType))
