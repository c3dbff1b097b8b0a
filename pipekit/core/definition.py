"""A function together with what was declared about it."""

import inspect
import os
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from inspect import Parameter, Signature
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.errors import PipelineError
from pipekit.core.functions import (
    is_pythons_own,
    is_text_method,
    loaded_attribute,
    may_give_coroutine,
    signature_of,
)
from pipekit.core.traits import QUICK, UNDECLARED, Kind, Role, Traits

if TYPE_CHECKING:
    from pipekit.core.stage import Stage

Path = str | os.PathLike[str]
SettingKey = int | str
"""The key of a setting in a call: its position, or its keyword."""

_ANY_ARGUMENTS = Signature([Parameter("arguments", Parameter.VAR_POSITIONAL)])
_KEY_AND_DEFAULT = Signature(
    [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in ("key", "default")]
)
"""The settings of `min` and `max`, which have no signature."""
_STRIP = Traits(pure=True, remember=False, keeps_spelling=True)


@dataclass(unsafe_hash=True)  # a frozen one takes several times as long to make
class Definition:
    """A function, its kind and its traits. `kind` may be a function of the settings."""

    func: Callable[..., Any]
    kind: Kind | Callable[..., Kind] = "map"
    traits: Traits = UNDECLARED

    @property
    def is_class(self) -> bool:
        """Whether it is a class of which each run makes an instance from the settings."""
        return isinstance(self.func, type) and self.kind in ("source", "stream", "sink")

    def is_subclass(self, base: type) -> bool:
        """Tell whether it is a class that inherits from another."""
        return isinstance(self.func, type) and issubclass(self.func, base)

    @property
    def may_give_coroutine(self) -> bool:
        """Whether its result may be a coroutine, as when a decorator hides an async function."""
        if self.traits.operations:
            return False
        if self.traits.pure and not hasattr(self.func, "__wrapped__"):
            return False
        return not self.is_class and may_give_coroutine(self.func)

    @cached_property
    def _signature(self) -> Signature | None:
        try:
            return signature_of(self.func)
        except (TypeError, ValueError):  # many functions in C have no signature
            return None

    @cached_property
    def item_class(self) -> type | None:
        """The class in the annotation of the item's parameter, if that is a plain class."""
        if self.traits.takes_run or self.traits.operations or self._signature is None:
            return None
        first = next(iter(self._signature.parameters.values()), None)
        return _plain_class(first.annotation) if first else None

    @cached_property
    def result_class(self) -> type | None:
        """The class that the function is annotated to return, if it is a plain one."""
        if self._signature is None:
            return None
        return _plain_class(self._signature.return_annotation)

    @cached_property
    def settings(self) -> Signature:
        """The parameters that follow the item."""
        if self.func is min or self.func is max:
            return _KEY_AND_DEFAULT
        if self._signature is None:
            return _ANY_ARGUMENTS if is_text_method(self.func) else Signature()
        parameters = list(self._signature.parameters.values())
        has_only_settings = self.is_class or self.kind == "source"
        if has_only_settings and not self.traits.takes_run:
            return Signature(parameters)
        if not parameters or parameters[0].kind is Parameter.KEYWORD_ONLY:
            name = getattr(self.func, "__name__", "the function")
            raise PipelineError(
                f"{name} has no parameter for the item\n"
                'if it makes items, declare it with @stage(kind="source")'
            )
        if parameters[0].kind is Parameter.VAR_POSITIONAL:
            return Signature()
        return Signature(parameters[1:])

    def parameter_for(self, place: SettingKey) -> Parameter | None:
        """Return the parameter that takes the setting at a position, or under a keyword."""
        parameters = self.settings.parameters.values()
        if isinstance(place, int):
            for index, parameter in enumerate(parameters):
                if parameter.kind is Parameter.VAR_POSITIONAL:
                    return parameter
                if index == place and parameter.kind < Parameter.KEYWORD_ONLY:
                    return parameter
            return None
        for parameter in parameters:
            if parameter.kind is Parameter.VAR_KEYWORD:
                return parameter
            takes_keyword = parameter.kind not in (
                Parameter.POSITIONAL_ONLY,
                Parameter.VAR_POSITIONAL,
            )
            if parameter.name == place and takes_keyword:
                return parameter
        return None

    @cached_property
    def roles(self) -> dict[str, frozenset[Role]]:
        """The roles that the annotation of each parameter declares."""
        return {name: _roles_in(one.annotation) for name, one in self.settings.parameters.items()}

    def roles_of(self, place: SettingKey) -> frozenset[Role]:
        """Return the roles of the setting at a position, or under a keyword."""
        parameter = self.parameter_for(place)
        return self.roles[parameter.name] if parameter else frozenset()

    def names_with(self, role: Role) -> list[str]:
        """Return the names of the parameters that have a role."""
        return [name for name, roles in self.roles.items() if role in roles]

    def by_value(self) -> tuple[Any, ...]:
        """Return a result for `__reduce__` that pickles the function itself."""
        return Definition, (self.func, self.kind, self.traits)

    def __reduce__(self) -> tuple[Any, ...]:
        # A decorated function's name belongs to its stage, so pickle cannot find the function.
        module = getattr(self.func, "__module__", "")
        name = getattr(self.func, "__name__", "")
        owner = loaded_attribute(module, name)
        if isinstance(owner, Declaration) and owner.definition is self:
            return _definition_at, (module, name)
        return self.by_value()


def _definition_at(module: str, name: str) -> Definition:
    return definition_of(getattr(import_module(module), name))


def _plain_class(annotation: Any) -> type | None:
    """Return the class of `str` or `list[str]`. A union, a protocol and `Any` have none."""
    if typing.get_origin(annotation) is Annotated:
        annotation = typing.get_args(annotation)[0]
    kind = typing.get_origin(annotation) or annotation
    if typing.is_typeddict(kind):
        return dict
    if not isinstance(kind, type) or kind in (Any, Parameter.empty, UnionType, typing.Union):
        return None
    if typing.Protocol in kind.__bases__:
        return None
    return kind


def _roles_in(annotation: Any) -> frozenset[Role]:
    if typing.get_origin(annotation) is not Annotated:
        return frozenset()
    return frozenset(one for one in annotation.__metadata__ if isinstance(one, Role))


def is_field_dict(parameter: inspect.Parameter) -> bool:
    """Tell whether a parameter takes a dict of fields, as in `convert({"a b": int})`."""
    return parameter.kind is Parameter.POSITIONAL_ONLY and parameter.default is None


class Composable:
    """The base of `Pipeline` and of a declared stage, for modules that cannot import those.

    `home` is the name of the module that made it. That tells a module's own pipelines from those
    that it imports.
    """

    __slots__ = ()
    stages: tuple["Stage", ...]
    home: str | None


class Declaration(Composable):
    """The base of a function that `@stage` or `@pure` has declared."""

    definition: Definition
    makes_pipelines = True
    """Whether a call with settings gives a pipeline, and not the function's result."""


def is_pipeline(value: Any) -> bool:
    """Tell whether a value is a pipeline. A declared stage that was not called is none."""
    return isinstance(value, Composable) and not isinstance(value, Declaration)


def definition_of(value: Any) -> Definition:
    """Return what was declared about a function. An undeclared one is a map stage."""
    if isinstance(value, Declaration):
        return value.definition
    if value is str.strip:
        return Definition(value, traits=_STRIP)
    if is_pythons_own(value):
        return Definition(value, traits=QUICK)
    return Definition(value)
