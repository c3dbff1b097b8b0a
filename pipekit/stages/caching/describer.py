"""Turning any value that stages use into plain data, which can be hashed.

A description is made of tuples, lists, dicts and constants. A function, a class or a module stands
in it only by its name, and is collected so that its code can be read afterwards.
"""

import dataclasses
import inspect
import operator
import os
import re
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from string import Template
from types import (
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any
from uuid import UUID

from pipekit.core.binder import Binder
from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Declaration, is_pipeline
from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression, Node
from pipekit.core.functions import composed_of, parts_of
from pipekit.core.references import Env, Unfilled
from pipekit.core.secrets import is_secret_setting
from pipekit.core.stage import Stage
from pipekit.stages.caching.keys import NoKey, full_name, hash_of, key_of
from pipekit.stages.caching.origins import is_library_object, is_own_class
from pipekit.stages.caching.usage import Usage
from pipekit.stages.caching.watchlist import Reader, Watchlist

_CONSTANTS = (
    NoneType, bytes, Number, date, time, timedelta, tzinfo, PurePath, UUID, Enum, range, slice,
    operator.itemgetter, operator.attrgetter, operator.methodcaller,
)  # fmt: skip
"""The types whose values are their own descriptions."""
_MAPPINGS = dict, MappingProxyType, ChainMap, UserDict
_PLAIN_STATE = str, *_CONSTANTS, list, tuple, dict, set, deque
_PLAIN_OPTIONS = str, *_CONSTANTS, *_MAPPINGS, list, tuple, set, frozenset, re.Pattern, Template


class Describer:
    """Describes values, and watches them for later changes."""

    def __init__(self, binder: Binder, usage: Usage) -> None:
        self.binder = binder
        self.usage = usage
        self.watchlist = Watchlist()
        self.definitions: list[Any] = []
        """The functions, classes and modules that it has met, in order and with repeats."""
        self.bound_methods: list[Any] = []
        """The function of each bound method that it has met."""
        self._attributes_read = {name[1:] for name in usage.read if name.startswith(".")}
        self._depths: dict[int, int] = {}
        """By its id, how deep each value lies that is being described. It shows a cycle."""
        self._takes_objects_whole = False
        """An object counts by all its attributes, and not just by those that the code reads."""
        self._is_in_attribute = False
        """The value at hand is held by an object that counts whole."""

    def describe(self, value: Any) -> Any:
        """Return the description of any value."""
        if id(value) in self._depths:
            return "itself", self._depths[id(value)]
        self._depths[id(value)] = len(self._depths)
        try:
            return self._describe_by_type(value)
        finally:
            del self._depths[id(value)]

    def _describe_by_type(self, value: Any) -> Any:
        if type(value) is str:
            return self.describe_text(value)
        if isinstance(value, Enum):
            return value, self.describe(type(value))
        if isinstance(value, str):
            return self.describe_text(value), self.describe(type(value))
        if isinstance(value, _CONSTANTS):
            return value
        if isinstance(value, re.Pattern):
            return "pattern", value.pattern, value.flags
        for attempt in (self._describe_container, self._describe_pipekit, self._describe_code):
            description = attempt(value)
            if description is not None:
                return description
        return self._describe_object(value)

    def _describe_unwatched(self, value: Any) -> Any:
        with self.watchlist.paused():
            return self.describe(value)

    def describe_text(self, text: str) -> Any:
        return text

    # Variables and attributes

    def describe_variable(self, name: str, read: Reader) -> Any:
        """Describe a variable, or an attribute as `.name`. None means that it does not count."""
        value = read()
        if name in self.usage.changed:
            return self._describe_state(name, value)
        if name.startswith("."):
            self.watchlist.add_members(lambda: [read()])
        else:
            self.watchlist.add_variable(read, value)
        return self.describe(value)

    def _describe_state(self, name: str, value: Any) -> Any:
        """Describe the present value of what the code itself changes, if a result depends on it."""
        if isinstance(value, _PLAIN_STATE):
            if self.usage.is_write_only(name):
                return None
        elif name in self.usage.assigned and _may_be_a_client(value):
            return None  # a client that is made at its first use counts as the None before it
        return self._describe_unwatched(value)

    def describe_attributes(self, owner: Any, names: Iterable[str]) -> dict[str, Any]:
        """Describe some attributes of an object, a class or a function."""
        descriptions = {}
        for name in sorted(names):
            description = self.describe_variable(f".{name}", _attribute_reader(owner, name))
            if description is not None:
                descriptions[name] = description
        return descriptions

    # Containers

    def _describe_container(self, value: Any) -> Any:
        members = self._describe_members(value)
        if members is None:
            return None
        if is_own_class(type(value)):
            return self._describe_whole(value), members
        return type(value).__name__, members

    def _describe_members(self, value: Any) -> list[Any] | None:
        if isinstance(value, tuple):
            return [*map(self.describe, value), getattr(value, "_fields", None)]
        if isinstance(value, list | deque | bytearray | UserList):
            members = self.watchlist.add_members(lambda: list(value))
            return list(map(self.describe, members))
        if isinstance(value, _MAPPINGS):
            members = self.watchlist.add_members(lambda: [*value, *value.values()])
            default_factory = getattr(value, "default_factory", None)
            return list(map(self.describe, [*members, default_factory]))
        if isinstance(value, set | frozenset):
            members = self.watchlist.add_members(lambda: list(value))
            return sorted(key_of(self.describe(member)) for member in members)
        return None

    # Stages and their parts

    def _describe_pipekit(self, value: Any) -> Any:
        if isinstance(value, Stage):
            return self.describe_stage(value)
        if isinstance(value, Declaration):
            return self.describe(value.definition.func)
        if is_pipeline(value):
            return self.describe(value.stages)
        if isinstance(value, Expression):
            return self.describe(value.root)
        if isinstance(value, Node):
            return value.operation, self.describe(value.value), self.describe(value.operands)
        if isinstance(value, Env) and not isinstance(value, Unfilled):
            return self.describe_env(value.name)
        return None

    def describe_stage(self, stage: Stage) -> Any:
        """Describe a stage alike whether its settings were given by position or by keyword."""
        settings = stage.named_settings()
        if not _order_of_keywords_counts(stage):
            settings = dict(sorted(settings.items()))
        has_unnamed = len(settings) < len(stage.args) + len(stage.kwargs)
        operands = stage.args if has_unnamed else ()
        function = self.describe(stage.definition.func)
        return stage.kind, function, self.describe(settings), self.describe(operands)

    def describe_env(self, name: str) -> Any:
        return "env", name, self.binder.environment(name)

    # Functions, classes and modules

    def _describe_code(self, value: Any) -> Any:
        if parts := parts_of(value):
            return "partial", self.describe(parts)
        if functions := composed_of(value):
            return "composed", self.describe(functions)
        if isinstance(value, FunctionType):
            return self.describe_function(value)
        if isinstance(value, type):
            self.definitions.append(value)
            return "class", full_name(value)
        if isinstance(value, ModuleType):
            self.definitions.append(value)
            return "module", value.__name__
        if isinstance(value, MethodType):
            self.bound_methods.append(value.__func__)
            return "method", self.describe(value.__func__), self._describe_self(value.__self__)
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if callable(value) and hasattr(value, "__name__"):  # a function in C, or a wrapper
            owner = self._describe_self(getattr(value, "__self__", None))
            wrapped = self._describe_wrapped(value)
            return full_name(value), owner, wrapped, self._describe_whole(value)
        return None

    def describe_function(self, function: FunctionType) -> Any:
        self.definitions.append(function)
        return "function", _stable_name(function)

    def _describe_self(self, instance: Any) -> Any:
        """Describe the object of a bound method, whose attributes are that method's settings."""
        with self._mode(takes_objects_whole=True, is_in_attribute=self._is_in_attribute):
            return self.describe(instance)

    def _describe_wrapped(self, wrapper: Any) -> Any:
        return self.describe(inspect.getattr_static(wrapper, "__wrapped__", None))

    # Other objects

    def _describe_object(self, value: Any) -> Any:
        if _is_array(value):
            return "array", self.watchlist.add_members(lambda: [_hash_of_array(value)])
        if callable(value) or self._takes_objects_whole or _is_data_or_descriptor(value):
            return self._describe_whole(value), self._describe_wrapped(value)
        return "object", self.describe(type(value)), self._describe_what_is_read(value)

    def _describe_whole(self, instance: Any) -> Any:
        """Describe an object by its class and all that it holds.

        Of a library's object within another, only the public attributes count, as a client keeps
        its connections in the rest.
        """
        kind = type(instance)
        is_library = is_library_object(instance)
        is_inner_client = is_library and self._is_in_attribute and not callable(instance)
        public = []
        private = []
        for name in sorted(_attributes_to_describe(instance)):
            if not (is_library and name.startswith("_")):
                public.append(name)
            elif not is_inner_client:
                private.append(name)

        if is_library and not (public or private or callable(instance)):
            with suppress(NoKey):  # an object in C shows its content only to pickle
                return self.describe(kind), hash_of(instance)
        with self._mode(takes_objects_whole=not is_inner_client, is_in_attribute=True):
            hidden = self._describe_unwatched([getattr(instance, name, None) for name in private])
            return self.describe(kind), self.describe_attributes(instance, public), hidden

    @contextmanager
    def _mode(self, *, takes_objects_whole: bool, is_in_attribute: bool) -> Iterator[None]:
        before = self._takes_objects_whole, self._is_in_attribute
        self._takes_objects_whole = takes_objects_whole
        self._is_in_attribute = is_in_attribute
        try:
            yield
        finally:
            self._takes_objects_whole, self._is_in_attribute = before

    def _describe_what_is_read(self, instance: Any) -> dict[str, Any]:
        """Describe the attributes that the code reads of an object, which may be a client.

        A token is left out, as a client may get a new one in each run.
        """
        own = getattr(instance, "__dict__", {})
        wanted = self._attributes_read
        # An attribute that is added later would hide one of the class.
        self.watchlist.add_members(lambda: [name for name in list(own) if name in wanted])

        is_library = is_library_object(instance)
        names = []
        for name, value in _attributes_to_describe(instance).items():
            if not self._is_read(instance, name):
                continue
            if isinstance(value, str) and is_secret_setting(name, value):
                continue
            if not is_library or self._is_option(value):
                names.append(name)
        return self.describe_attributes(instance, names)

    def _is_read(self, instance: Any, name: str) -> bool:
        """Tell whether the code reads an attribute that is not the object's own business."""
        is_library = is_library_object(instance)
        if is_library and name.startswith("_"):
            return False
        if self.usage.is_internal(type(instance), name):
            return False
        if name in self._attributes_read:
            return True
        may_be_config = not is_library or type(instance).__name__ == "Namespace"  # of argparse
        return may_be_config and self.usage.may_read_any_attribute

    def _is_option(self, value: Any) -> bool:
        """Tell what a library's object was set up with from a part, such as a socket."""
        if not is_library_object(value) or isinstance(value, FunctionType | type):
            return True
        if callable(value):
            return False
        if isinstance(value, _PLAIN_OPTIONS) or _is_array(value):
            return True
        return any(self._is_read(value, name) for name in _attributes_to_describe(value))


def attributes_of(instance: Any) -> dict[str, Any]:
    """Return what an object holds, in its dict and in its slots."""
    attributes = dict(getattr(instance, "__dict__", {}))
    for kind in type(instance).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                attributes[name] = getattr(instance, name, None)
    return {name: value for name, value in attributes.items() if not name.startswith("__")}


def _attributes_to_describe(instance: Any) -> dict[str, Any]:
    """Return what an object holds, without the results of cached properties, which come and go."""
    kind = type(instance)
    return {
        name: value
        for name, value in attributes_of(instance).items()
        if not isinstance(getattr(kind, name, None), cached_property)
    }


def _attribute_reader(owner: Any, name: str) -> Reader:
    if name in getattr(owner, "__dict__", ()):
        return partial(vars(owner).get, name)
    return partial(getattr, owner, name, None)


def closure_of(function: FunctionType) -> dict[str, Reader]:
    """Return a reader for each variable that a function closes over."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: partial(_content_of, cell) for name, cell in cells}


def _content_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has not been assigned yet
        return None


def made_from(function: FunctionType) -> list[Any]:
    """Return what a library's function was made from, but not the state that a wrapper keeps."""
    values = [read() for read in closure_of(function).values()]
    if not hasattr(function, "__wrapped__"):
        return values
    values += [function.__wrapped__, vars(function).get("registry")]  # as `singledispatch` has
    return [value for value in values if not isinstance(value, list | dict | set)]


def _stable_name(function: FunctionType) -> str:
    """Name a function alike whether its file is run or imported."""
    if is_built_in(function):
        return function.__name__
    file = os.path.basename(function.__globals__.get("__file__") or "")
    package = function.__globals__.get("__package__") or ""
    return f"{package}/{file}:{function.__qualname__}"


def _order_of_keywords_counts(stage: Stage) -> bool:
    """Tell whether a stage takes `**keywords`, as `derive` does, and so sees their order."""
    if not stage.kwargs:
        return False
    parameters = stage.definition.settings.parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _is_data_or_descriptor(instance: Any) -> bool:
    if hasattr(type(instance), "__get__") or dataclasses.is_dataclass(instance):
        return True
    return isinstance(instance, SimpleNamespace | Template)


def _may_be_a_client(value: Any) -> bool:
    return not (callable(value) or _is_array(value)) and is_library_object(value)


def _is_array(value: Any) -> bool:
    """Tell whether a value is an array or a frame of some library."""
    return hasattr(type(value), "shape") and not is_own_class(type(value))


def _hash_of_array(array: Any) -> bytes:
    try:
        return hash_of(array)
    except NoKey:
        raise PipelineError(
            f"cached cannot read a {type(array).__name__} that its stages use\n"
            "keep only plain data in it"
        ) from None
