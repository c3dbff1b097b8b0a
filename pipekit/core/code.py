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
    """The stage that a generated line belongs to, and the variable that holds its input."""

    stage: int
    variable: str
    scope: "InlinedPipeline | None" = None


class InlinedPipeline(NamedTuple):
    """An inner pipeline whose stages are written inline, within the stage `around`.

    `add_note` notes on an error which of the inner stages raised it.
    """

    around: Owner
    add_note: Callable[[Any], None]


MOST_DEPTH = 12
"""Past this depth an inner pipeline is called and not inlined, as Python nests only 20 blocks."""


Line = tuple[int, str | Callable[[], str], Owner | None]
"""A line's depth, text and owner. This is a plain tuple, which is quicker to make."""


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
        self.scope: InlinedPipeline | None = None
        self.tells_failures = False
        """Whether a failure is traced to its line's owner. Only then can stages be inlined."""
        self._numbers = itertools.count(1)

    def line(self, text: str) -> None:
        """Write one line at the current depth."""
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
        """Make a stage the owner of the lines that follow."""
        self.owner = Owner(index, "item", self.scope)

    def keep_input(self) -> str:
        """Save the stage's input in a variable, for an error after it has changed `item`."""
        given = self.assign("item", "given")
        if self.owner:
            self.owner = self.owner._replace(variable=given)
        return given

    def replace(self, expression: str | None = None) -> None:
        """Assign an expression to `item`. With no expression, only note that it may have changed.

        A subclass that keeps facts about the item drops them here.
        """
        if expression and expression != "item":
            self.line(f"item = {expression}")

    def plain_call(self, bound: Bound, *operands: str) -> str:
        """Return the source of a call of a stage's function.

        The operands are names of variables. The first holds the item, and the others hold the
        settings that are computed for each record.
        """

        def argument(setting: Any) -> str:
            if type(setting) is Operand:
                return operands[setting.index]
            return self.constant(setting)

        arguments = [operands[0], *map(argument, bound.args)]
        for key, setting in bound.kwargs.items():
            # A keyword goes into the source only if it names a parameter. Others are constants.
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
        if type(bound.func) is Memo:
            return f"{constant}.function"
        return constant

    def call(self, bound: Bound, argument: str) -> str:
        """Return the source of a stage's call on a variable, inlined if the stage can do that."""
        if inline := bound.stage.traits.inline:
            return inline(self, bound, argument)
        return self.plain_call(bound, argument)

    def result(self, bound: Bound, argument: str) -> str:
        """Write a stage's call with the checks of its result, and return that result's source."""
        return self.checked(bound, self.call(bound, argument))

    def checked(self, bound: Bound, call: str) -> str:
        """Write the check that a call's result needs, if any, and return the result's source.

        A remembered function's result is copied, as the function may still hold it. Any other
        result is refused if it is a coroutine.
        """
        if type(bound.func) is Memo:
            return self.copied(self.assign(call))
        if bound.stage.definition.may_give_coroutine:
            return self.not_a_coroutine(self.assign(call))
        return call

    def not_a_coroutine(self, variable: str) -> str:
        """Write the line that refuses a coroutine in a variable, and return the variable."""
        self.line(f"if type({variable}) is CoroutineType: refuse_coroutine({variable})")
        return variable

    def copied(self, variable: str, copier: str = "None") -> str:
        """Write lines that replace a variable's mutable value by a copy, and refuse a coroutine.

        To let the copies share large members, give as `copier` a variable that starts as None.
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
        """Wrap the lines within, so that an error notes if the argument has the wrong class."""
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
        """Write the call of a setting's function on `item`, and return the result's variable."""
        with self.noting_type(function, "item"):
            result = self.assign(f"{self.constant(function, hint)}(item)")
        if may_give_coroutine(function):
            return self.not_a_coroutine(result)
        return result

    def test(self, condition: Any) -> str:
        """Write the test of a bound condition on `item`, and return the result's variable."""
        return self.on_item(condition, "condition")

    def apply(self, bound: Bound, copier: str | None = None) -> str | None:
        """Write a map or filter stage on `item`. For a filter, return its verdict's variable.

        With a `copier`, a mutable result of a map stage is copied.
        """
        if bound.stage.kind == "filter":
            keeps = self.result(bound, "item")
            if not keeps.isidentifier():
                keeps = self.assign(keeps)
            self.replace()
            return keeps
        if copier:  # one test of the type serves for both the copy and a coroutine
            result = self.assign(self.call(bound, "item"))
            self.replace(self.copied(result, copier))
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
        outer_owner = self.owner
        outer_scope = self.scope
        assert outer_owner
        observer = pipeline.binder.noting(pipeline.stages)
        self.scope = InlinedPipeline(outer_owner, observer.add_note)
        self.replace()
        stages = pipeline.binder.bind_all(pipeline.stages)
        for index, bound in enumerate(stages):
            self.start_stage(index)
            is_last = index == len(stages) - 1
            keeps = self.apply(bound, copier if is_last else None)
            if keeps:
                self.line(f"if not {keeps}: continue")
        self.owner = outer_owner
        self.scope = outer_scope
        if copier and (not stages or stages[-1].stage.kind == "filter"):
            self.copied("item", copier)
        self.replace()

    def add_notes(self, error: str) -> None:
        """Write a line that gives a caught error the notes of the inlined pipelines it left."""
        self.line(f"failure_in({self.constant(self.scope, 'scope')}, {error}, locals())")

    def source(self) -> str:
        """Return the source of the function."""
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
        own_code = _compiled(self.source()).replace()
        return FunctionType(own_code, dict(self.constants))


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
    """Compile the source of one function, and register it so that tracebacks show its lines."""
    filename = f"<pipekit {hash(source) & 0xFFFFFFFFFFFF:012x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    module = compile(source, filename, "exec")
    return next(value for value in module.co_consts if isinstance(value, CodeType))


def _own_copy(value: Any, copier: Copier | None) -> Any:
    if type(value) is CoroutineType:
        refuse_coroutine(value)
    if copier is None:
        copier = Copier()
    return copier(value)
