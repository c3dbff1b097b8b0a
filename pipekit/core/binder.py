"""Giving stages their settings, and composing map stages into one function."""

import dis
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from types import CoroutineType, MethodDescriptorType
from typing import Any, Literal

from pipekit.core.code import call_text, function_from
from pipekit.core.definition import (
    Bound,
    Definition,
    Stage,
    composed_of,
    is_built_in,
    is_plain_function,
)
from pipekit.core.errors import PipelineError, show
from pipekit.core.labels import label
from pipekit.core.secrets import secrets_within
from pipekit.core.waiting import blocking, refuse_coroutine

Verb = Literal["call", "call_async", "run"]

_CALL_OPCODES = frozenset(code for name, code in dis.opmap.items() if name.startswith("CALL"))


def is_async(func: Any) -> bool:
    if is_plain_function(func):
        return bool(func.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
    calls = (func,) if isinstance(func, type) else (func, type(func).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in calls)


def may_give_coroutine(func: Any) -> bool:
    """Tell whether a function's result must be looked at. It takes a call to make a coroutine."""
    if is_plain_function(func) and _CALL_OPCODES.isdisjoint(func.__code__.co_code[::2]):
        return False
    return not (is_built_in(func) or isinstance(func, type | MethodDescriptorType))


class Binder:
    """Resolves the settings of a pipeline's stages, and so knows the secrets among them."""

    watch: Callable[["Bound"], "Bound"] | None = None
    """For a trace, it makes each stage that is composed report its output."""
    namesakes: set[str] | None = None

    def __init__(
        self, stages: Sequence[Stage] = (), urls: Sequence[str] = (), verb: Verb = "run"
    ) -> None:
        self.stages, self.urls, self.verb = stages, urls, verb
        self.variables: dict[str, str] = {}
        self.others: Sequence[str] = ()

    def keep_secret(self, texts: Iterable[str]) -> None:
        """Hide texts that are in no setting, such as those of a config file."""
        self.others = [*self.others, *texts]
        vars(self).pop("secrets", None)

    def environment(self, name: str) -> str:
        if name not in self.variables:
            if name not in os.environ:
                raise PipelineError(f"the environment variable {name} is not set\nexport it first")
            self.variables[name] = os.environ[name]
            vars(self).pop("secrets", None)
        return self.variables[name]

    @cached_property
    def secrets(self) -> dict[str, str]:
        """Each secret, with what is shown in its place."""
        found = [*secrets_within(self.stages), *self.others]
        if not (found or self.variables or self.urls):
            return {}
        from pipekit.core.masking import placeholders

        return placeholders(found, self.variables, self.urls)

    def hide(self, text: str, *items: Any) -> str:
        """Take the secrets out of a message, with the secret fields of the items behind it."""
        if not self.secrets and all(type(item) is str for item in items):
            return text
        from pipekit.core.masking import masked, secrets_of_fields

        return masked(text, secrets_of_fields(items) | self.secrets)

    def scrub(self, error: BaseException | None) -> None:
        """Take the secrets out of an exception and its causes, which tracebacks show."""
        if error and self.secrets:
            from pipekit.core.masking import scrub

            scrub(error, self.secrets)

    def bind(self, stage: Stage) -> Bound:
        """Give a stage's function, with its settings in the form that the function takes."""
        definition, func = stage.definition, stage.definition.func
        parts = () if stage.args or stage.kwargs else composed_of(func)
        if parts and (self.watch or self.verb == "call_async" or any(map(is_async, parts))):
            return self._nested(stage, tuple(Stage(Definition(f)) for f in parts))
        func, args, kwargs = self.waiting_for(func), stage.args, dict(stage.kwargs)
        if stage.references:
            from pipekit.core.resolving import resolved

            args, kwargs = resolved(self, stage)
        if is_built_in(definition.func) and hasattr(definition.func, "in_pipeline"):
            args, kwargs = vars(definition.func)["in_pipeline"](self, args, kwargs)
        return Bound(stage, func, args, kwargs)

    def _nested(self, stage: Stage, stages: tuple[Stage, ...]) -> Bound:
        from pipekit.core.resolving import Nested

        return Bound(stage, Nested(stages, self), (), {})

    def compose(self, stages: Sequence[Stage]) -> Callable[[Any], Any]:
        return compose(stages, self)

    def waiting_for(self, func: Any) -> Any:
        """Make an async function a plain one. `call_async` awaits any coroutine that it gets."""
        if not (is_async(func) or (self.verb == "call_async" and may_give_coroutine(func))):
            return func
        return blocking(func, spares_loop=self.verb == "call")

    def bind_for_items(self, stage: Stage) -> Bound:
        """Bind a stage that is called on items. On one value, `parallel` is its inner stages."""
        _, func, args, kwargs = bound = self.bind(stage)
        if stage.definition.takes_run:
            return self._nested(stage, stage.chains[0])
        if stage.kind == "stream" and stage.definition.is_class:
            return Bound(stage, lambda items: func(*args, **kwargs)(items), (), {})
        return bound

    def bind_all(self, stages: Sequence[Stage]) -> list[Bound]:
        bound = map(self.bind_for_items, stages)
        return list(map(self.watch, bound) if self.watch else bound)

    def add_note(self, stages: Sequence[Stage], index: int, error: Exception, item: Any) -> None:
        """Say in an exception which stage raised it, and on what."""
        from pipekit.core.masking import without_secret_fields

        self.scrub(error)
        shown = without_secret_fields(show(item, 200), item, error)
        note = f"in stage {index + 1}, {label(stages[index])}, on {shown}"
        error.add_note(self.hide(note))


def check_callable(stages: Sequence[Stage]) -> None:
    for number, stage in enumerate(stages, 1):
        if stage.kind != "map":
            raise PipelineError(
                f"stage {number}, {label(stage)}, is a {stage.kind} stage, "
                "so a value has no single result\nuse .stream(items) or .run(items)"
            )


def compose(stages: Sequence[Stage], binder: Binder) -> Callable[[Any], Any]:
    """Generate the function that passes one value through map stages."""
    check_callable(stages)
    bound, add_note = binder.bind_all(stages), partial(binder.add_note, stages)
    if any(one.stage.definition.operations for one in bound):
        from pipekit.core.loops import compile_call

        return compile_call(bound, add_note)
    constants: dict[str, Any] = {
        "add_note": add_note,
        "CoroutineType": CoroutineType,
        "refuse_coroutine": refuse_coroutine,
    }

    def constant(value: Any, hint: str) -> str:
        constants[name := f"{hint}_{len(constants)}"] = value
        return name

    # The line on which an exception arises tells the stage, so a good call notes nothing.
    lines = ["def call(item):", "    try:"]
    for one in bound:
        result = call_text(one, "item", constant)
        if may_give_coroutine(one.func):
            is_coroutine = f"type(result := {result}) is CoroutineType"
            result = f"refuse_coroutine(result) if {is_coroutine} else result"
        lines.append(f"        item = {result}")
    lines += ["        return item", "    except Exception as error:"]
    lines += ["        add_note(error.__traceback__.tb_lineno - 3, error, item)", "        raise"]
    return function_from("\n".join(lines), constants)


def function_of(stages: Sequence[Stage], verb: Verb, watch: Any = None) -> Callable[[Any], Any]:
    """Compose a pipeline's stages, and again whenever a variable that they use has changed."""
    binder = Binder(stages, verb=verb)
    binder.watch = watch and partial(watch, binder)
    call = compose(stages, binder)

    def call_if_current(value: Any, /) -> Any:
        is_current = all(os.environ.get(k) == v for k, v in binder.variables.items())
        return (call if is_current else function_of(stages, verb, watch))(value)

    return call_if_current if binder.variables else call
