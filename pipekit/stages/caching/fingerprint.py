"""The fingerprint of some stages: their names, their settings and the user's code behind them."""

import dataclasses
import hashlib
import importlib.util
import inspect
import operator
import os
import re
import sys
import sysconfig
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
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
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, NamedTuple
from uuid import UUID

from pipekit.core.binder import Binder
from pipekit.core.catalogue import is_built_in
from pipekit.core.credentials import is_credential, is_secret_name, secrets_in
from pipekit.core.definition import Declaration, is_pipeline
from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression, Node
from pipekit.core.functions import composed_of, parts_of
from pipekit.core.references import Env, Unfilled
from pipekit.core.secrets import is_secret_setting, secrets_of, secrets_within
from pipekit.core.stage import Stage, rebuild
from pipekit.stages.caching.keys import NoKey, full_name, key_of
from pipekit.stages.caching.source import codes_within, globals_read_by, imports_of, source_of
from pipekit.stages.caching.state import State, attributes_of, state_of

_CONSTANTS = (
    NoneType, bytes, Number, date, time, timedelta, tzinfo, PurePath, UUID, Enum, range, slice,
    operator.itemgetter, operator.attrgetter, operator.methodcaller,
)  # fmt: skip
_MAPPINGS = dict, MappingProxyType, ChainMap, UserDict
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_SHORTEST_WITHIN_TEXT = 8
"""A shorter secret may stand in another setting by chance."""


class Fingerprint(NamedTuple):
    """`stages` is the hash of the names and the settings, and `code` that of the code or version.

    `classes` are the user's own that the code names. `bindings` has, for each variable that it
    names, a function that reads it and what that gave. `contents` has the same for
    the members of each container and object.
    """

    stages: bytes
    code: bytes
    classes: dict[str, type]
    bindings: list[tuple[Callable[[], Any], Any]]
    contents: list[tuple[Callable[[], list[Any]], list[Any]]]
    scripts: tuple[str, ...] = ()
    """Under a version, the scripts that define the functions, which count only by their names."""

    def is_current(self) -> bool:
        """Tell whether each name still stands for the same, as in a notebook it may not."""
        for read, value in self.bindings:  # noqa: SIM110 (a generator would slow each hit)
            if read() is not value:
                return False
        return True

    def has_same_contents(self) -> bool:
        """Tell whether nothing was changed in place. It takes as long as the constants are big."""
        for read, members in self.contents:
            now = read()
            if len(now) != len(members) or not all(map(_is_same, now, members)):
                return False
        return True


def _is_same(now: Any, before: Any) -> bool:
    return now is before or (type(now) is type(before) is bytes and now == before)


def fingerprint(stages: Sequence[Stage], binder: Binder, version: str | int | None) -> Fingerprint:
    """Take the fingerprint of stages. A version takes the place of their code and secrets."""
    has_version = version is not None
    state = _state_within(stages, binder)
    settings = _Settings(stages, binder, state, has_version=has_version)
    described = _hash(settings.describe(tuple(stages)))
    code = _Code(settings.named, binder, state, needs_source=not has_version)
    if has_version:
        scripts = _scripts_of(settings.named)
        return Fingerprint(
            described, _hash(version), code.classes, settings.bindings, settings.contents, scripts
        )
    bindings = settings.bindings + code.bindings
    contents = settings.contents + code.contents
    return Fingerprint(described, _hash(code.texts), code.classes, bindings, contents)


def _scripts_of(definitions: list[Any]) -> tuple[str, ...]:
    """Return the user's files, outside any package, that define some functions and classes."""
    paths = []
    for definition in definitions:
        members = vars(definition).values() if isinstance(definition, type) else [definition]
        for member in members:
            if isinstance(member, FunctionType) and not member.__globals__.get("__package__"):
                paths.append(member.__globals__.get("__file__") or "")
    return tuple(
        path for path in dict.fromkeys(paths) if os.path.isfile(path) and _is_own_file(path)
    )


def _state_within(stages: Sequence[Stage], binder: Binder) -> State:
    """Walk through all of the code, to learn what it reads and changes as it works.

    An attribute that is read may hold more code, so the walk is repeated until it finds no more.
    """
    read: frozenset[str] = frozenset()
    while True:
        settings = _Settings(stages, binder, State(read=read), has_version=False)
        settings.describe(tuple(stages))
        code = _Code(settings.named, binder, State(read=read), needs_source=False)
        state = state_of(code.functions, settings.methods + code.methods)
        if state.read <= read:
            return state
        read |= state.read


def _hash(described: Any) -> bytes:
    return hashlib.blake2b(key_of(described).encode(), digest_size=16).digest()


def _is_own_file(path: str) -> bool:
    return not (path.startswith((*_INSTALLED, "<frozen")) or "-packages" in path)


def _is_own_module(name: str) -> bool:
    if name.partition(".")[0] in {"pipekit", *sys.stdlib_module_names} - {"__main__"}:
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or _is_own_file(path or "")


def _lasting_name(function: FunctionType) -> str:
    """Name a function alike whether its file is run or imported."""
    if is_built_in(function):
        return function.__name__
    file = os.path.basename(function.__globals__.get("__file__") or "")
    package = function.__globals__.get("__package__") or ""
    return f"{package}/{file}:{function.__qualname__}"


class _Describer:
    """Turns values into plain data. It leaves the functions and classes in them to `named`."""

    def __init__(self, binder: Binder, state: State) -> None:
        self.binder = binder
        self.state = state
        self.named: list[Any] = []
        self.methods: list[Any] = []
        self.bindings: list[tuple[Callable[[], Any], Any]] = []
        self.contents: list[tuple[Callable[[], list[Any]], list[Any]]] = []
        self._entered: dict[int, int] = {}
        self._is_within_object = False
        self._is_nested = False

    def describe(self, value: Any) -> Any:
        if id(value) in self._entered:
            return "itself", self._entered[id(value)]
        self._entered[id(value)] = len(self._entered)
        try:
            return self._described(value)
        finally:
            del self._entered[id(value)]

    def text(self, text: str) -> Any:
        return text

    def variable(self, name: str) -> Any:
        return "env", name, self.binder.environment(name)

    def function(self, function: FunctionType) -> Any:
        self.named.append(function)
        return "function", _lasting_name(function)

    def held(self, name: str, read: Callable[[], Any]) -> Any:
        """Describe a variable or an attribute, and watch it unless the code itself changes it."""
        value = read()
        if name in self.state.changed:
            return self._at_start(name, value)
        if name.startswith("."):
            self.watch(lambda: [read()])
        else:
            self.bindings.append((read, value))
        return self.describe(value)

    def _at_start(self, name: str, value: Any) -> Any:
        """Describe what the code changes as it works, if a result can depend on it."""
        is_plain = isinstance(value, (str, *_CONSTANTS, list, tuple, dict, set, deque))
        if is_plain and self.state.is_tally(name):
            return None
        may_be_client = not (is_plain or callable(value) or _has_cells(value))
        if may_be_client and name in self.state.assigned and _is_of_library(value):
            return None  # a client that is made at its first use counts as the None before it
        return self._unwatched(value)

    def _unwatched(self, value: Any) -> Any:
        bindings, contents = len(self.bindings), len(self.contents)
        described = self.describe(value)
        del self.bindings[bindings:], self.contents[contents:]
        return described

    def attributes(self, owner: Any, names: Sequence[str]) -> Any:
        """Describe some attributes of an object, a class, a function or a module."""
        described = {name: self.held(f".{name}", _reader(owner, name)) for name in sorted(names)}
        return {name: one for name, one in described.items() if one is not None}

    def watch(self, read: Callable[[], list[Any]]) -> list[Any]:
        """Return the members of something, and keep them to notice a change in place."""
        members = read()
        self.contents.append((read, members))
        return members

    def _described(self, value: Any) -> Any:
        if type(value) is str:
            return self.text(value)
        if isinstance(value, Enum):
            return value, self.describe(type(value))
        if isinstance(value, str):
            return self.text(value), self.describe(type(value))
        if isinstance(value, _CONSTANTS):
            return value
        if isinstance(value, re.Pattern):
            return "pattern", value.pattern, value.flags
        return (
            self._of_container(value)
            or self._of_pipekit(value)
            or self._of_code(value)
            or self._of_object(value)
        )

    def _of_container(self, value: Any) -> Any:
        members: list[Any]
        if isinstance(value, tuple):
            members = [*map(self.describe, value), getattr(value, "_fields", None)]
        elif isinstance(value, list | deque | bytearray | UserList):
            members = list(map(self.describe, self.watch(lambda: list(value))))
        elif isinstance(value, _MAPPINGS):
            members = list(map(self.describe, self.watch(partial(_entries, value))))
            members.append(self.describe(getattr(value, "default_factory", None)))
        elif isinstance(value, set | frozenset):
            members = sorted(key_of(self.describe(one)) for one in self.watch(lambda: list(value)))
        else:
            return None
        if _is_own_module(type(value).__module__):
            return self._with_attributes(value), members
        return type(value).__name__, members

    def enter_stage(self, stage: Stage) -> None:
        """Prepare to describe the settings of a stage."""

    def _of_pipekit(self, value: Any) -> Any:
        describe = self.describe
        if isinstance(value, Stage):
            self.enter_stage(value)
            settings = value.named_settings()
            if not any(one.kind is one.VAR_KEYWORD for one in _parameters_of(value)):
                settings = dict(sorted(settings.items()))
            operands = value.args if len(settings) < len(value.args) + len(value.kwargs) else ()
            return value.kind, *map(describe, (value.definition.func, settings, operands))
        if isinstance(value, Declaration):
            return describe(value.definition.func)
        if is_pipeline(value):
            return describe(value.stages)
        if isinstance(value, Expression):
            return describe(value.root)
        if isinstance(value, Node):
            return value.operation, describe(value.value), describe(value.operands)
        if isinstance(value, Env) and not isinstance(value, Unfilled):
            return self.variable(value.name)
        return None

    def _of_code(self, value: Any) -> Any:
        if parts := parts_of(value):
            return "partial", self.describe(parts)
        if functions := composed_of(value):
            return "composed", self.describe(functions)
        if isinstance(value, FunctionType):
            return self.function(value)
        if isinstance(value, type):
            self.named.append(value)
            return "class", full_name(value)
        if isinstance(value, ModuleType):
            self.named.append(value)
            return "module", value.__name__
        if isinstance(value, MethodType):
            self.methods.append(value.__func__)
            return "method", self.describe(value.__func__), self._owner(value.__self__)
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if callable(value) and hasattr(value, "__name__"):  # a function in C, or a wrapper
            owner = getattr(value, "__self__", None)
            wrapped = inspect.getattr_static(value, "__wrapped__", None)
            return (
                full_name(value),
                self._owner(owner),
                self.describe(wrapped),
                self._with_attributes(value),
            )
        return None

    def _owner(self, instance: Any) -> Any:
        """Describe the object of a bound method, whose attributes are that method's settings."""
        was_within, self._is_within_object = self._is_within_object, True
        described = self.describe(instance)
        self._is_within_object = was_within
        return described

    def _of_object(self, value: Any) -> Any:
        if _has_cells(value):
            return "array", self.watch(lambda: [_hash_of_cells(value)])
        if callable(value) or self._is_within_object or self.counts_attributes(value):
            wrapped = inspect.getattr_static(value, "__wrapped__", None)
            return self._with_attributes(value), self.describe(wrapped)
        return "object", self.describe(type(value)), self._attributes_read(value)

    def _attributes_read(self, instance: Any) -> dict[str, Any]:
        """Describe the attributes that the code reads of an object, which may be a client."""
        held = getattr(instance, "__dict__", {})
        is_read = partial(self._is_read, instance)
        candidates = {name[1:] for name in self.state.read if name.startswith(".")}
        self.watch(lambda: [name for name in list(held) if name in candidates])
        names = [
            name
            for name, value in attributes_of(instance).items()
            if is_read(name) and not _is_secret(name, value)
        ]
        if _is_of_library(instance):
            names = [name for name in names if self._is_option(getattr(instance, name, None))]
        return self.attributes(instance, names)

    def _is_read(self, instance: Any, name: str) -> bool:
        if isinstance(getattr(type(instance), name, None), cached_property):
            return False
        if name.startswith("_") and _is_of_library(instance):
            return False
        classes = type(instance).__mro__
        if any(f"{kind.__qualname__}.{name}" in self.state.internal for kind in classes):
            return False
        may_be_options = not _is_of_library(instance) or type(instance).__name__ == "Namespace"
        if may_be_options and self.state.read & {"getattr", "vars", ".__dict__"}:
            return True
        return f".{name}" in self.state.read

    def _is_option(self, value: Any) -> bool:
        """Tell what a library's object was set up with from the parts that it works with."""
        if not _is_of_library(value) or isinstance(value, FunctionType | type):
            return True
        if callable(value):
            return False
        is_plain = isinstance(value, (str, *_CONSTANTS, *_MAPPINGS, list, tuple, set, frozenset))
        if is_plain or isinstance(value, re.Pattern | Template) or _has_cells(value):
            return True
        return any(self._is_read(value, name) for name in attributes_of(value))

    def counts_attributes(self, instance: Any) -> bool:
        """Tell an object that is data or code, and no client."""
        is_descriptor = hasattr(type(instance), "__get__")
        return (
            is_descriptor
            or dataclasses.is_dataclass(instance)
            or isinstance(instance, SimpleNamespace | Template)
        )

    def _with_attributes(self, instance: Any) -> Any:
        """Describe an object by its type and what it holds.

        Of a library's object within another, only the public attributes count, as a client keeps
        its connections in the rest.
        """
        kind = type(instance)
        is_library = _is_of_library(instance)
        is_inner = is_library and self._is_nested and not callable(instance)
        names = [
            name
            for name in attributes_of(instance)
            if not isinstance(getattr(kind, name, None), cached_property)
        ]
        private = sorted(name for name in names if is_library and name.startswith("_"))
        names = [name for name in names if name not in private]
        if is_inner:
            private = []
        if is_library and not (names or private or callable(instance)):
            with suppress(NoKey):  # an object in C shows its content only to pickle
                return self.describe(kind), _hash(instance)
        before = self._is_within_object, self._is_nested
        self._is_within_object, self._is_nested = not is_inner, True
        hidden = self._unwatched([getattr(instance, name, None) for name in private])
        described = self.describe(kind), self.attributes(instance, names), hidden
        self._is_within_object, self._is_nested = before
        return described


def _is_secret(name: str, value: Any) -> bool:
    return isinstance(value, str) and is_secret_setting(name, value)


def _is_of_library(instance: Any) -> bool:
    """Tell an object that is neither the user's nor plain data."""
    is_data = dataclasses.is_dataclass(instance) or isinstance(instance, SimpleNamespace)
    return not (is_data or _is_own_module(type(instance).__module__))


def _reader(owner: Any, name: str) -> Callable[[], Any]:
    if name in getattr(owner, "__dict__", ()):
        return partial(vars(owner).get, name)
    return partial(getattr, owner, name, None)


def _entries(mapping: Mapping[Any, Any]) -> list[Any]:
    return [*mapping, *mapping.values()]


def _has_cells(value: Any) -> bool:
    """Tell an array or a frame."""
    return hasattr(type(value), "shape") and not _is_own_module(type(value).__module__)


def _hash_of_cells(array: Any) -> bytes:
    try:
        return _hash(array)
    except NoKey:
        raise PipelineError(
            f"cached cannot read a {type(array).__name__} that its stages use\n"
            "keep only plain data in it"
        ) from None


def _parameters_of(stage: Stage) -> Iterator[inspect.Parameter]:
    if stage.kwargs:
        yield from stage.definition.settings.parameters.values()


class _Settings(_Describer):
    """Describes stages with their settings."""

    def __init__(
        self, stages: Sequence[Stage], binder: Binder, state: State, *, has_version: bool
    ) -> None:
        super().__init__(binder, state)
        self.has_version = has_version
        self._is_within_object = True  # an object that is a setting counts by its attributes
        secrets = set(secrets_within(stages, suspects=False)) if has_version else set()
        self.secrets = sorted(secrets, key=lambda secret: (-len(secret), secret))

    def text(self, text: str) -> Any:
        for secret in self.secrets:
            if secret == text or len(secret) >= _SHORTEST_WITHIN_TEXT:
                text = text.replace(secret, "\0")
            else:
                text = text.replace(f":{secret}@", ":\0@")
        return text

    def variable(self, name: str) -> Any:
        if not self.has_version:
            return super().variable(name)
        if is_credential(name):
            return "env", name
        value = self.binder.environment(name)
        self._add_secrets(secrets_in(value))
        return "env", name, self.text(value)

    def enter_stage(self, stage: Stage) -> None:
        """Find the variables that are secret by the setting that they are given to."""
        if not self.has_version:
            return
        args, kwargs = rebuild((stage.args, dict(stage.kwargs)), self._resolved)
        self._add_secrets(secrets_of(Stage(stage.definition, args, tuple(kwargs.items()))))
        for name, value in stage.named_settings().items():
            if type(value) is Env and is_credential(name):
                self._add_secrets([self._resolved(value)])

    def _resolved(self, value: Any) -> Any:
        return self.binder.environment(value.name) if type(value) is Env else value

    def _add_secrets(self, secrets: Iterable[str]) -> None:
        known = {*self.secrets, *secrets} - {""}
        self.secrets = sorted(known, key=lambda secret: (-len(secret), secret))

    def held(self, name: str, read: Callable[[], Any]) -> Any:
        if self.has_version and is_secret_name(name) and isinstance(read(), str):
            return "secret"
        return super().held(name, read)

    def function(self, function: FunctionType) -> Any:
        """With a version, add what tells a function from others of its name."""
        described = super().function(function)
        if not self.has_version or _is_pipekit(function):
            return described
        code = function.__code__
        variables = _closed_over_by(function)
        if not _is_own_file(code.co_filename) and hasattr(function, "__wrapped__"):
            return described, self.describe(_made_from(function))
        values = [self.held(name, read) for name, read in variables.items()]
        if "<" in code.co_qualname:  # each one that is made may have other defaults
            values.append(self.describe((function.__defaults__, function.__kwdefaults__)))
        if code.co_name == "<lambda>":
            values.append(source_of(code, code.co_filename).text)
        return described, values


def _is_pipekit(function: FunctionType) -> bool:
    return bool(function.__globals__.get("__name__", "").startswith("pipekit."))


def _closed_over_by(function: FunctionType) -> dict[str, Callable[[], Any]]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: partial(_content, cell) for name, cell in cells}


def _made_from(function: FunctionType) -> list[Any]:
    """Return what a library's function was made from, but not the state that a wrapper keeps."""
    values = [read() for read in _closed_over_by(function).values()]
    if not hasattr(function, "__wrapped__"):
        return values
    values += [function.__wrapped__, vars(function).get("registry")]  # as `singledispatch` has
    return [one for one in values if not isinstance(one, list | dict | set)]


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has not been assigned yet
        return None


class _Code(_Describer):
    """Follows functions and classes to all of the user's code that they name."""

    def __init__(
        self, roots: list[Any], binder: Binder, state: State, *, needs_source: bool
    ) -> None:
        super().__init__(binder, state)
        self.needs_source = needs_source
        self.classes: dict[str, type] = {}
        self.functions: list[FunctionType] = []
        self.texts: list[Any] = []
        self._root_files = {one.__code__.co_filename for one in roots if _is_third_party(one)}
        self.named += roots
        places: dict[int, int] = {}
        for one in self.named:  # it grows as they are read
            if id(one) not in places:
                places[id(one)] = len(places)
                self.texts.append(self._text_of(one))
        self.texts.append([places[id(one)] for one in self.named])  # two may have one name

    def _text_of(self, named: Any) -> Any:
        if isinstance(named, type):
            return self._class(named)
        if isinstance(named, ModuleType):
            return self._module(named, list(vars(named)), ())
        return self._body(named)

    def _class(self, kind: type) -> Any:
        if not _is_own_module(kind.__module__):
            return None
        self.classes[full_name(kind)] = kind
        names = [
            name
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType | staticmethod | classmethod)
            or not (name[0] == name[-1] == "_")
        ]
        return self.describe(kind.__bases__), self.attributes(kind, names)

    def _body(self, function: FunctionType) -> Any:
        code = function.__code__
        if _is_pipekit(function):
            return None
        if not (_is_own_file(code.co_filename) or code.co_filename in self._root_files):
            return self.describe(_made_from(function))
        source = source_of(code, code.co_filename)
        is_special = function.__name__.startswith("__") and function.__name__ != "__call__"
        if is_special and not source.is_found:  # a dataclass generates such methods
            return source.text, self.describe(function.__defaults__)
        if self.needs_source and not source.is_found:
            raise PipelineError(
                f"cached cannot read the source of {function.__name__}, so it would miss an edit\n"
                'give it version="1", and change that whenever the function changes'
            )
        self.functions.append(function)
        defaults = self.describe((function.__defaults__, function.__kwdefaults__))
        attributes = self.attributes(function, list(attributes_of(function)))
        return source.text, defaults, attributes, self._named_by(function)

    def _named_by(self, function: FunctionType) -> Any:
        """Describe the variables that a function names, and the modules that it imports."""
        code, namespace = function.__code__, function.__globals__
        variables = _closed_over_by(function)
        for name in globals_read_by(code):
            if name in namespace and not name.startswith("__"):
                variables[name] = partial(namespace.get, name)
        names = sorted({name for inner in codes_within(code) for name in inner.co_names})
        imported = [self._module(one, names, ()) for one in _own_imports(function)]
        return imported, [self._variable(name, read, names, ()) for name, read in variables.items()]

    def _variable(
        self, name: str, read: Callable[[], Any], names: list[str], around: tuple[ModuleType, ...]
    ) -> Any:
        value = read()
        if isinstance(value, ModuleType):
            self.bindings.append((read, value))
            return name, self._module(value, names, around)
        return name, self.held(name, read)

    def _module(self, module: ModuleType, names: list[str], around: tuple[ModuleType, ...]) -> Any:
        """Describe those members of a user's module that have one of some names."""
        if module in around or not _is_own_module(module.__name__):
            return module.__name__
        members = vars(module)
        wanted = members if "getattr" in names else members.keys() & names
        return [
            self._variable(f".{name}", partial(members.get, name), names, (*around, module))
            for name in sorted(wanted)
            if not name.startswith("__")
        ]


def _own_imports(function: FunctionType) -> list[ModuleType]:
    """Import those of the user's modules that a function imports when it is called."""
    modules = []
    for name in imports_of(function.__code__):
        with suppress(Exception):  # it is no module, or the call will fail as well
            absolute = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            top = absolute.partition(".")[0]
            spec = importlib.util.find_spec(top)
            if spec and _is_own_module(top) and _is_own_file(spec.origin or ""):
                modules.append(importlib.import_module(absolute))
    return modules


def _is_third_party(named: Any) -> bool:
    """Tell an installed function. As a stage it may well be the user's, so its file is read."""
    if not isinstance(named, FunctionType):
        return False
    return "-packages" in named.__code__.co_filename and not hasattr(named, "__wrapped__")
