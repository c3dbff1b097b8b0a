"""`Stage`, which is a function with its settings, and ways to walk through those settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import Parameter
from itertools import chain
from typing import Any, NamedTuple

from pipekit.core.definition import Declaration, Definition, SettingKey, definition_of, is_pipeline
from pipekit.core.expression import FIELDS, Expression, Node
from pipekit.core.functions import parts_of
from pipekit.core.references import Env, Unfilled
from pipekit.core.traits import ITEM_KINDS, Kind, Role, Traits


@dataclass(eq=False)
class Stage:
    """One step of a pipeline. `alias` is its name in the text form, if not its function's."""

    definition: Definition
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()
    alias: str | None = None
    given: Any = field(default=None, repr=False)
    """Its `args` and a dict of its `kwargs`, before they were converted."""
    memory: Any = field(default=None, repr=False)
    """The object that its trait `memory` has made. Copies in the same process share it."""
    kind: Kind = field(init=False)
    traits: Traits = field(init=False, repr=False)
    references: dict[SettingKey, list[Any]] = field(init=False, repr=False)
    """For each setting that has any, its variables, expressions, pipelines and functions."""
    label: str | None = field(default=None, init=False, repr=False)
    """The cached result of `labels.label`."""

    def __post_init__(self) -> None:
        kind = self.definition.kind
        self.kind = self.ask(kind) if callable(kind) else kind
        self.traits = self.definition.traits
        if self.traits.varies:
            self.traits = replace(self.traits, **self.ask(self.traits.varies))
        if self.traits.memory and self.memory is None:
            self.memory = self.traits.memory()
        self.references = {}
        if self.args or self.kwargs:
            for place, value in self.placed_settings():
                found = list(filter(_is_reference, leaves(value)))
                if found:
                    self.references[place] = found

    def ask(self, trait: Callable[..., Any]) -> Any:
        """Call a trait that is a function of the settings."""
        return trait(*self.args, **dict(self.kwargs))

    def with_traits(self, **changes: Any) -> "Stage":
        """Return a copy with some traits changed."""
        traits = replace(self.traits, **changes)
        return replace(self, definition=replace(self.definition, traits=traits))

    def placed_settings(self) -> Iterator[tuple[SettingKey, Any]]:
        """Yield each setting with its position or its keyword."""
        yield from enumerate(self.args)
        yield from self.kwargs

    def named_settings(self) -> dict[str, Any]:
        """Return the settings by name, however they were passed."""
        settings = dict(self.kwargs)
        for place, value in enumerate(self.args):
            parameter = self.definition.parameter_for(place)
            if parameter is None:  # an operand of a function that takes any number
                continue
            if parameter.kind is Parameter.VAR_POSITIONAL:
                settings[f"{parameter.name} {place}"] = value
            else:
                settings[parameter.name] = value
        return settings

    def settings_with(self, role: Role) -> dict[SettingKey, Any]:
        """Return the settings that have a role."""
        roles_of = self.definition.roles_of
        return {place: one for place, one in self.placed_settings() if role in roles_of(place)}

    def referenced(self) -> Iterator[Any]:
        """Yield what its settings refer to, however deep in lists and dicts."""
        return chain.from_iterable(self.references.values())

    @property
    def chains(self) -> list["Chain"]:
        """The inner pipelines that the run's own items flow through, as in `branch`."""
        if not self.traits.takes_run:
            return []
        return [value for value in self.referenced() if isinstance(value, Chain)]

    @property
    def is_fused(self) -> bool:
        """Whether a run handles it in generated code, an item at a time."""
        return self.kind in ITEM_KINDS and not self.traits.takes_run

    @property
    def whole(self) -> bool:
        """Whether it is a stream stage that may take many items before it hands on one."""
        return self.kind == "stream" and not (self.traits.stepwise or self.traits.takes_run)

    @property
    def may_stop(self) -> bool:
        """Whether it may end before its input does."""
        return self.kind == "stream" and self.traits.may_stop and not self.traits.gathers

    @cached_property
    def is_pure(self) -> bool:
        """Whether it is pure, and so is each function and pipeline among its settings."""
        return all(traits.pure for traits in traits_within(self))

    @cached_property
    def mutates(self) -> bool:
        """Whether it, or something among its settings, may change an item that others hold."""
        return any(traits.may_mutate for traits in traits_within(self))

    @property
    def is_remembered(self) -> bool:
        """Whether a run reuses its results."""
        return self.traits.reuses_results and self.kind in ("map", "filter") and self.is_pure

    @cached_property
    def is_open(self) -> bool:
        """Whether each run must complete it, with parameters, the time, or a check of fields."""
        return any(map(_is_open, contents(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stage, (self.definition, self.args, self.kwargs, self.alias, self.given)

    def _compared(self) -> Any:
        call = self.definition.func, self.args, self.kwargs
        return self.definition.kind, self.traits, rebuild(call, _comparable)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash((self.kind, len(self.args), len(self.kwargs)))


class Chain(tuple[Stage, ...]):
    """The stages of a pipeline that is another stage's setting."""


class Bound(NamedTuple):
    """A stage's function, with its settings in the form that the function takes."""

    stage: Stage
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def ask(self, trait: Callable[..., Any], /, *first: Any) -> Any:
        """Call a function with the given arguments, followed by the settings."""
        return trait(*first, *self.args, **self.kwargs)


def _is_reference(value: Any) -> bool:
    return callable(value) or isinstance(value, (Env, Expression, Chain))


def _is_open(found: Any) -> bool:
    if isinstance(found, Stage):
        return found.traits.may_lack == "some"
    if isinstance(found, Expression):
        return found.root.reads_clock
    return isinstance(found, Unfilled)


def _comparable(value: Any) -> Any:
    """Return a setting in a form whose `==` says whether it is the same as another."""
    if callable(value):
        parts = parts_of(value)
        if parts:  # Python compares partials by their identity
            return rebuild(tuple(parts), _comparable)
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
        ours = self.array
        theirs = other.array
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


def leaves(value: Any) -> Iterator[Any]:
    """Yield the values within nested lists, tuples and dicts. Any other value yields itself."""
    if type(value) is dict:
        value = list(value.values())
    if type(value) in (list, tuple):
        for inner in value:
            yield from leaves(inner)
    else:
        yield value


def rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy nested lists, tuples, sets and dicts, with `change` applied to each value in them."""
    if type(value) is dict:
        return {key: rebuild(inner, change) for key, inner in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(rebuild(inner, change) for inner in value)
    return change(value)


def walk(stages: Sequence[Stage], *, of_the_run: bool = False) -> Iterator[Stage]:
    """Yield every stage, with those of its inner pipelines.

    With `of_the_run`, it enters only the pipelines that the run's own items flow through.
    """
    for stage in stages:
        yield stage
        values = stage.chains if of_the_run else stage.referenced()
        for value in values:
            if isinstance(value, Chain):
                yield from walk(value, of_the_run=of_the_run)


def _held_by(stage: Stage, *, in_functions: bool = True) -> Iterator[Any]:
    """Yield a stage's references and the values in its expressions. A pipeline gives its stages."""
    for reference in stage.referenced():
        values = [reference]
        if isinstance(reference, Expression):
            values += [node.value for node in reference.root.walk()]
        for value in values:
            if in_functions and is_pipeline(value):
                yield from value.stages
            elif isinstance(value, tuple):
                yield from value
            else:
                yield value


def contents(stage: Stage, *, in_functions: bool = True) -> Iterator[Any]:
    """Yield a stage, its function and its references, and the same for each stage within it.

    With `in_functions`, it also enters a pipeline that is given where a plain function would do.
    """
    yield stage
    yield stage.definition.func
    for value in _held_by(stage, in_functions=in_functions):
        if isinstance(value, Stage):
            yield from contents(value, in_functions=in_functions)
        elif in_functions and isinstance(value, Declaration):
            yield value.definition.func
        else:
            yield value


def traits_within(stage: Stage) -> Iterator[Traits]:
    """Yield the traits of a stage, and of each stage and function among its settings."""
    yield stage.traits
    for value in _held_by(stage):
        if isinstance(value, Stage):
            yield from traits_within(value)
        elif callable(value):
            yield definition_of(value).traits


def variables_of(stage: Stage, *, in_functions: bool = True) -> Iterator[str]:
    """Yield the environment variables that a stage refers to, however deep."""
    for value in contents(stage, in_functions=in_functions):
        if type(value) is Env:
            yield value.name


def fields_named_by(stage: Stage) -> Iterator[Any]:
    """Yield the names of fields in a stage's settings and expressions."""
    for place, value in stage.settings_with(Role.FIELD).items():
        parameter = stage.definition.parameter_for(place)
        if parameter and parameter.kind is Parameter.VAR_KEYWORD:
            yield place
        elif isinstance(value, Mapping):
            yield from value
        else:
            yield from (name for name in leaves(value) if isinstance(name, str))
    for value in stage.referenced():
        if isinstance(value, Expression):
            yield from (node.value for node in value.root.walk() if node.operation in FIELDS)


def rewritten(
    stages: Sequence[Stage],
    change_stage: Callable[[Stage], Stage] = lambda stage: stage,
    change_expression: Callable[[Expression], Expression] = lambda expression: expression,
    change_node: Callable[[Node], Node] = lambda node: node,
) -> tuple[Stage, ...]:
    """Return the stages with each stage, expression and node changed, from the inside out."""

    def in_stages(stages: Sequence[Stage]) -> tuple[Stage, ...]:
        return tuple(change_stage(in_settings(stage)) for stage in stages)

    def in_settings(stage: Stage) -> Stage:
        if not stage.references:
            return stage
        args, kwargs = rebuild((stage.args, stage.kwargs), in_setting)
        return replace(stage, args=args, kwargs=kwargs)

    def in_setting(value: Any) -> Any:
        if type(value) is Chain:
            return Chain(in_stages(value))
        if isinstance(value, Expression):
            return change_expression(replace(value, root=in_node(value.root)))
        if is_pipeline(value):
            return type(value)(in_stages(value.stages), verbose=value.verbose)
        return value

    def in_node(node: Node) -> Node:
        operands = tuple(map(in_node, node.operands))
        if node.operation in ("stage", "own stage"):
            return change_node(replace(node, value=in_stages(node.value), operands=operands))
        return change_node(replace(node, operands=operands))

    return in_stages(stages)
