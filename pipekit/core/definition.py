"""A stage: what was declared about a function, and the settings that it was given."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from types import FunctionType
from typing import Any, Literal, NamedTuple

from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression

Kind = Literal["map", "filter", "expand", "stream", "source", "sink"]
Path = str | os.PathLike[str]
ITEM_KINDS: tuple[Kind, ...] = ("map", "filter", "expand")
SECRET_NAME = re.compile(
    r"(?i)(?:password|passwd|pwd|secret|token|(?:api|access|private|secret|auth)[-_]?key"
    r"|authorization|cookie|credentials?|\bauth|-key)$"
)
"""The name of a setting that holds a secret."""
ENV_STANDS_ALONE = "put all of the text in the variable; for a bearer token, use token=env(...)"


@dataclass(unsafe_hash=True)  # a frozen one takes several times as long to make
class Definition:
    """A function and what `@stage` was told about it. docs/extending.md has each option."""

    func: Callable[..., Any]
    kind: Kind | Callable[..., Kind] = "map"
    effects: bool | None = None
    expressions: tuple[str, ...] = ()
    pipelines: tuple[str, ...] = ()
    stepwise: bool = False
    takes_run: bool = False
    operations: Callable[..., Sequence[Any]] | None = None
    fields: Callable[..., Any] | None = None
    check: Callable[..., object] | None = None
    inverse: Callable[..., Any] | None = None
    split: Callable[..., Any] | None = None
    secrets: tuple[str, ...] | None = None

    @property
    def is_class(self) -> bool:
        """Whether each run makes an instance from the settings."""
        return isinstance(self.func, type) and self.kind in ("source", "stream", "sink")

    @cached_property
    def settings(self) -> inspect.Signature:
        """The parameters that follow the item."""
        try:
            parameters = list(_signature(self.func).parameters.values())
        except (TypeError, ValueError):
            is_method = getattr(self.func, "__objclass__", None) is str
            return inspect.signature(lambda *arguments: None) if is_method else inspect.Signature()
        takes_item = self.takes_run or not (self.is_class or self.kind == "source")
        if takes_item and (not parameters or parameters[0].kind is parameters[0].KEYWORD_ONLY):
            name = getattr(self.func, "__name__", "the function")
            raise PipelineError(
                f"{name} has no parameter for the item\n"
                'if it makes items, declare it with @stage(kind="source")'
            )
        if takes_item and parameters[0].kind is not parameters[0].VAR_POSITIONAL:
            return inspect.Signature(parameters[1:])
        return inspect.Signature([] if takes_item else parameters)

    def parameter_for(self, place: int | str) -> inspect.Parameter | None:
        """The parameter that takes the setting at a position, or under a keyword."""
        for index, parameter in enumerate(self.settings.parameters.values()):
            kind = parameter.kind
            if isinstance(place, int):
                if kind is parameter.VAR_POSITIONAL or (
                    index == place and kind < parameter.KEYWORD_ONLY
                ):
                    return parameter
            elif kind is parameter.VAR_KEYWORD or (
                parameter.name == place and kind in (kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
            ):
                return parameter
        return None

    def by_value(self) -> tuple[Any, ...]:
        """Pickle with the function itself."""
        return Definition, tuple(getattr(self, option.name) for option in fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # A decorated function's name belongs to its stage, so pickle cannot find the function.
        place = getattr(self.func, "__module__", ""), getattr(self.func, "__name__", "")
        owner = getattr(sys.modules.get(place[0]), place[1], None)
        if getattr(owner, "definition", None) is self:
            return _definition_at, place
        return self.by_value()


def _definition_at(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name).definition


def _signature(func: Callable[..., Any]) -> inspect.Signature:
    """Read a signature. A decorator's wrapper that names all its parameters has its own."""
    passes_on = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    follows = type(func) is not FunctionType or bool(func.__code__.co_flags & passes_on)
    try:
        return inspect.signature(func, follow_wrapped=follows, eval_str=True)
    except (NameError, AttributeError, SyntaxError):
        return inspect.signature(func, follow_wrapped=follows)


@dataclass(eq=False)
class Stage:
    """One step of a pipeline. `alias` is the name that text knew it by, if not its own."""

    definition: Definition
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()
    alias: str | None = None
    given: Any = field(default=None, repr=False)
    """Its `args` and a dict of its `kwargs`, before they were converted."""
    kind: Kind = field(init=False)
    references: dict[int | str, list[Any]] = field(init=False, repr=False)
    """By position or keyword, the variables, expressions, pipelines and functions in a setting."""
    label: str | None = field(default=None, init=False, repr=False)
    """What `labels.label` has made of it."""

    def __post_init__(self) -> None:
        kind = self.definition.kind
        self.kind = kind(*self.args, **dict(self.kwargs)) if callable(kind) else kind
        self.references = {}
        settings: Any = (self.args or self.kwargs) and (*enumerate(self.args), *self.kwargs)
        for place, value in settings:
            if found := [*filter(_is_reference, leaves(value))]:
                self.references[place] = found

    @property
    def is_fused(self) -> bool:
        """Whether a run handles it in generated code, an item at a time."""
        return self.kind in ITEM_KINDS and not self.definition.takes_run

    @property
    def whole(self) -> bool:
        """Whether it is handed all items of a run in one go."""
        definition = self.definition
        return self.kind == "stream" and not (definition.stepwise or definition.takes_run)

    def referenced(self) -> Iterator[Any]:
        """Yield what its settings refer to, however deep in lists and dicts."""
        return chain.from_iterable(self.references.values())

    @property
    def chains(self) -> list["Chain"]:
        """The pipelines that the run's items flow through within it."""
        held = self.referenced() if self.definition.takes_run else ()
        return [value for value in held if isinstance(value, Chain)]

    def _compared(self) -> Any:
        bare = replace(self.definition, func=id)
        return bare, rebuild((self.definition.func, self.args, self.kwargs), _comparable)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash((self.kind, len(self.args), len(self.kwargs)))


def _is_reference(value: Any) -> bool:
    return callable(value) or isinstance(value, (Env, Expression, Chain))


def _comparable(value: Any) -> Any:
    """Give a setting in a form whose `==` says whether it is the same as another."""
    if callable(value) and (parts := parts_of(value)):  # Python knows a partial by its identity
        return rebuild(parts, _comparable)
    if hasattr(type(value), "shape"):
        return _WholeArray(value)
    return value


@dataclass(eq=False)
class _WholeArray:
    """An array or a frame, whose own `==` would compare it cell by cell."""

    array: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _WholeArray):
            return False
        ours, theirs = self.array, other.array
        if ours is theirs:
            return True
        if type(ours) is not type(theirs) or ours.shape != theirs.shape:
            return False
        if hasattr(ours, "equals"):  # pandas, polars and Arrow
            return bool(ours.equals(theirs))
        both_nan = (ours != ours) & (theirs != theirs)
        return bool(((ours == theirs) | both_nan).all())

    def __hash__(self) -> int:
        return hash(self.array)


def composed_of(func: Any) -> tuple[Any, ...]:
    """Return the functions that toolz's or fastcore's `compose` calls, in their order."""
    if type(func).__name__ == "Compose" and hasattr(func, "first"):
        return func.first, *func.funcs
    if getattr(func, "__qualname__", "") == "compose.<locals>._inner":
        return tuple(inspect.getclosurevars(func).nonlocals.get("funcs", ()))
    return ()


def is_curried(func: Any) -> bool:
    return type(func).__name__ == "curry"


def parts_of(func: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """Return the function and the arguments of a partial, a curried function or a `bind`."""
    kind = f"{type(func).__module__}.{type(func).__name__}".removeprefix("cy")
    if kind == "fastcore.basics.bind":
        return func.func, func.pargs, func.pkwargs
    if kind not in ("functools.partial", "toolz.functoolz.curry"):
        return None
    inner, args, kwargs = (is_curried(func.func) and parts_of(func.func)) or (func.func, (), {})
    return inner, (*args, *func.args), kwargs | (func.keywords or {})


class Chain(tuple[Stage, ...]):
    """The stages of a pipeline that is another stage's setting."""


class Composable:
    """What `Pipeline` and a declared stage look like to the layers below them.

    `home` is the module that made it, which tells a module's own names from its imports.
    """

    __slots__ = ()
    stages: tuple[Stage, ...]
    home: str | None


class Declaration(Composable):
    """A function that `@stage` has declared, as the layers below see it."""

    definition: Definition


class Bound(NamedTuple):
    """A stage's function, with its settings as the function takes them."""

    stage: Stage
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Env:
    """A reference to an environment variable, which is read when a run starts."""

    name: str

    def __repr__(self) -> str:
        return f'env("{self.name}")'

    def __format__(self, spec: str) -> str:
        raise PipelineError(f"{self!r} cannot be a part of a text\n{ENV_STANDS_ALONE}")


def env(name: str) -> Any:
    """Stand for an environment variable, which is read when a run starts and is never shown.

    >>> from pipekit.stages import replace
    >>> replace("@", env("HOME")).names
    ['replace("@", env("HOME"))']
    """
    return Env(name)


def definition_of(value: Any) -> Definition:
    """Give what was declared about a function. A plain one is a map stage."""
    return value.definition if isinstance(value, Declaration) else Definition(value)


def is_built_in(func: Any) -> bool:
    return (getattr(func, "__module__", None) or "").startswith("pipekit.")


def is_plain_function(func: Any) -> bool:
    """Tell whether a function's code is all there is to know, as no decorator has marked it."""
    return type(func) is FunctionType and not func.__dict__


def leaves(value: Any) -> Iterator[Any]:
    """Walk through plain containers, and yield all that is not one."""
    if type(value) in (dict, list, tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(inner)
    else:
        yield value


def rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy plain containers, with `change` applied to all that is not one."""
    if type(value) is dict:
        return {key: rebuild(inner, change) for key, inner in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(rebuild(inner, change) for inner in value)
    return change(value)


def walk(stages: Sequence[Stage], *, of_the_run: bool = False) -> Iterator[Stage]:
    """Yield every stage, nested ones too. With `of_the_run`, only those that its items pass."""
    for stage in stages:
        yield stage
        for value in stage.chains if of_the_run else stage.referenced():
            if isinstance(value, Chain):
                yield from walk(value, of_the_run=of_the_run)


def contents(stage: Stage, *, in_functions: bool = True) -> Iterator[Any]:
    """Yield a stage with its function and references, and likewise all stages within those.

    `in_functions` includes the pipelines that are given as plain functions.
    """
    yield from (stage, stage.definition.func)
    for value in stage.referenced():
        nodes = value.root.walk() if isinstance(value, Expression) else ()
        for inner in [value, *(node.value for node in nodes)]:
            if in_functions and isinstance(inner, Composable):
                inner = inner.definition.func if isinstance(inner, Declaration) else inner.stages
            for one in inner if isinstance(inner, tuple) else [inner]:
                is_stage = isinstance(one, Stage)
                yield from contents(one, in_functions=in_functions) if is_stage else [one]
