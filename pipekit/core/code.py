"""A builder for the source of one generated function.

No setting and no field name is ever written into the source: each is passed in as a constant.
"""

import itertools
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from types import CodeType, CoroutineType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from pipekit.core.catalogue import is_built_in
from pipekit.core.copies import IMMUTABLE, Copier
from pipekit.core.definition import definition_of
from pipekit.core.errors import show
from pipekit.core.failures import add_type_notes
from pipekit.core.functions import may_give_coroutine
from pipekit.core.memo import Memo
from pipekit.core.references import Operand
from pipekit.core.stage import Bound, Stage
from pipekit.core.waiting import refuse_coroutine

if TYPE_CHECKING:
    from pipekit.core.binder import Nested


class Owner(NamedTuple):
    """The stage that a line belongs to, and the variable that holds that stage's input."""

    stage: int
    variable: str
    scope: "Scope | None" = None


class Scope(NamedTuple):
    """A pipeline that is written within a stage. `add_note` says in an error where that arose."""

    around: Owner
    add_note: Callable[[Any], None]


MOST_DEPTH = 12
"""Python nests at most 20 loops and `try` blocks, so a pipeline past this depth is called."""


Line = tuple[int, str | Callable[[], str], Owner | None]
"""Its depth, its text and its owner. The text may be chosen once all stages are written."""


class Code:
    """The body of one generated function, in which the variable `item` is the current item."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.constants: dict[str, Any] = {
            "CoroutineType": CoroutineType,
            "refuse_coroutine": refuse_coroutine,
            "IMMUTABLE": IMMUTABLE,
            "is_flat": IMMUTABLE.issuperset,
            "Copier": Copier,
            "own_copy": _own_copy,
        }
        self.depth = 0
        self.owner: Owner | None = None
        self.scope: Scope | None = None
        self.tells_failures = False
        """A failure is traced to its line's owner, so stages may be written within others."""
        self._numbers = itertools.count(1)

    def line(self, text: str) -> None:
        self.lines.append((self.depth, text, self.owner))

    def late_line(self, text: Callable[[], str]) -> None:
        """Write a line whose text is known only once all others are written."""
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
        self.owner = Owner(index, "item", self.scope)

    def keep_input(self) -> str:
        """Keep the stage's input for its errors, as it may fail after it has changed `item`."""
        given = self.assign("item", "given")
        if self.owner:
            self.owner = self.owner._replace(variable=given)
        return given

    def replace(self, expression: str | None = None) -> None:
        """Note that `item` is another item now, or may have changed."""
        if expression and expression != "item":
            self.line(f"item = {expression}")

    def plain_call(self, bound: Bound, *operands: str) -> str:
        """Return the call of a stage's function. The first of the variables holds its item."""

        def argument(setting: Any) -> str:
            return operands[setting.index] if type(setting) is Operand else self.constant(setting)

        arguments = [operands[0], *map(argument, bound.args)]
        for key, setting in bound.kwargs.items():
            # No text of the user's is spelled out, but for the names of the function's parameters.
            if key.isascii() and key in bound.stage.definition.settings.parameters:
                arguments.append(f"{key}={argument(setting)}")
            else:
                arguments.append(f"**{{{self.constant(key)}: {argument(setting)}}}")
        return f"{self._callee(bound)}({', '.join(arguments)})"

    def _callee(self, bound: Bound) -> str:
        name = getattr(bound.stage.definition.func, "__name__", "")
        if not (name.isidentifier() and name.isascii()):
            name = "function"
        constant = self.constant(bound.func, name)
        return f"{constant}.function" if type(bound.func) is Memo else constant

    def call(self, bound: Bound, argument: str) -> str:
        """Return an expression for a stage's result on a variable."""
        if inline := bound.stage.traits.inline:
            return inline(self, bound, argument)
        return self.plain_call(bound, argument)

    def result(self, bound: Bound, argument: str) -> str:
        """Return an expression for a stage's result, which is no coroutine."""
        return self.checked(bound, self.call(bound, argument))

    def checked(self, bound: Bound, call: str) -> str:
        """Refuse a coroutine from a call. Copy a pure function's result, as it may hold that."""
        if type(bound.func) is Memo:
            return self.copied(self.assign(call))
        if bound.stage.definition.may_give_coroutine:
            return self.not_a_coroutine(self.assign(call))
        return call

    def not_a_coroutine(self, variable: str) -> str:
        self.line(f"if type({variable}) is CoroutineType: refuse_coroutine({variable})")
        return variable

    def copied(self, variable: str, copier: str = "None") -> str:
        """Put a copy in a variable that holds a mutable value, and refuse a coroutine there.

        `copier` is a variable that starts as None, if the copies are to share large members.
        """
        with self.block(f"if type({variable}) not in IMMUTABLE:"):
            # Copying a flat dict here saves two calls, which take as long as a light function.
            is_flat = f"type({variable}) is dict and is_flat(map(type, {variable}.values()))"
            self.line(f"if {is_flat}: {variable} = {variable}.copy()")
            if copier != "None":
                copier = f"{copier} or ({copier} := Copier())"
            self.line(f"else: {variable} = own_copy({variable}, {copier})")
        return variable

    @contextmanager
    def noting_type(self, function: Any, argument: str) -> Iterator[None]:
        """Have a failure within say so, if a variable is not of the class that a function takes."""
        stage = _annotated_stage(function)
        if stage is None:
            yield
            return
        with self.block("try:"):
            yield
        with self.block("except Exception as mistyped:"):
            add_notes = self.constant(partial(add_type_notes, stage), "add_type_notes")
            self.line(f"{add_notes}(mistyped, {argument})")
            self.line("raise")

    def on_item(self, function: Any, hint: str = "function") -> str:
        """Call a function that is a setting on `item`, and return the variable with its result."""
        with self.noting_type(function, "item"):
            result = self.assign(f"{self.constant(function, hint)}(item)")
        return self.not_a_coroutine(result) if may_give_coroutine(function) else result

    def test(self, condition: Any) -> str:
        """Return a variable that says whether `item` meets a condition, as a bound setting."""
        return self.on_item(condition, "condition")

    def apply(self, bound: Bound, copier: str | None = None) -> str | None:
        """Write a map or filter stage on `item`. For a filter, return whether to keep the item.

        With a `copier`, a map stage gives a copy of a mutable result.
        """
        if bound.stage.kind == "filter":
            keeps = self.result(bound, "item")
            if not keeps.isidentifier():
                keeps = self.assign(keeps)
            self.replace()
            return keeps
        if copier:  # one test of the type serves for both the copy and a coroutine
            self.replace(self.copied(self.assign(self.call(bound, "item")), copier))
        else:
            self.replace(self.result(bound, "item"))
        return None

    def can_nest(self, pipeline: "Nested", argument: str) -> bool:
        """Tell whether `nest` can write a pipeline for a stage that is called on this variable."""
        if not (self.tells_failures and argument == "item" and self.depth < MOST_DEPTH):
            return False
        return all(stage.is_fused and stage.kind != "expand" for stage in pipeline.stages)

    def nest(self, pipeline: "Nested", copier: str | None = None) -> None:
        """Write a pipeline's stages on `item`, within the current stage. Call `keep_input` first.

        A filter goes on with the next turn of the loop around it. With a `copier`, `item` ends as
        a copy if it is mutable.
        """
        around, scope = self.owner, self.scope
        assert around
        self.scope = Scope(around, pipeline.binder.noting(pipeline.stages).add_note)
        self.replace()
        stages = pipeline.binder.bind_all(pipeline.stages)
        for index, bound in enumerate(stages):
            self.start_stage(index)
            is_last = index == len(stages) - 1
            if keeps := self.apply(bound, copier if is_last else None):
                self.line(f"if not {keeps}: continue")
        self.owner, self.scope = around, scope
        if copier and (not stages or stages[-1].stage.kind == "filter"):
            self.copied("item", copier)
        self.replace()

    def add_notes(self, error: str) -> None:
        """Have a caught error say where in a nested pipeline it arose, as if that were called."""
        self.line(f"failure_in({self.constant(self.scope, 'scope')}, {error}, locals())")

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


def _annotated_stage(function: Any) -> Stage | None:
    """Return a user's function as a stage, if it is annotated to take a plain class."""
    if type(function) is not FunctionType or not function.__annotations__:
        return None  # reading a signature is slow
    if is_built_in(function):
        return None
    definition = definition_of(function)
    return Stage(definition) if definition.item_class else None


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    filename = f"<pipekit {hash(source) & 0xFFFFFFFFFFFF:012x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    module = compile(source, filename, "exec")
    return next(value for value in module.co_consts if isinstance(value, CodeType))


def _own_copy(value: Any, copier: Copier | None) -> Any:
    if type(value) is CoroutineType:
        refuse_coroutine(value)
    return (copier or Copier())(value)
