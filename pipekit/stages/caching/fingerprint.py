"""The fingerprint of some stages: their names, their settings and the user's code behind them."""

import dataclasses
import hashlib
import inspect
import operator
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CellType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple
from uuid import UUID

from pipekit.core.binder import Binder
from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Declaration, is_pipeline
from pipekit.core.errors import PipelineError
from pipekit.core.expression import Expression, Node
from pipekit.core.functions import composed_of, parts_of
from pipekit.core.references import Env, Unfilled
from pipekit.core.secrets import secrets_within
from pipekit.core.stage import Stage
from pipekit.stages.caching.keys import NoKey, full_name, key_of
from pipekit.stages.caching.source import codes_within, globals_read_by, source_of

_CONSTANTS = (
    NoneType, bytes, Number, date, time, timedelta, tzinfo, PurePath, UUID, Enum, range, slice,
    operator.itemgetter, operator.attrgetter, operator.methodcaller,
)  # fmt: skip
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_SHORTEST_WITHIN_TEXT = 8
"""A shorter secret may stand in another setting by chance."""


class Fingerprint(NamedTuple):
    """`stages` is the hash of the names and the settings, and `code` that of the code or version.

    `classes` are the user's own that the code names. `bindings` has, for each variable that it
    names, a function that reads it and what that gave.
    """

    stages: bytes
    code: bytes
    classes: dict[str, type]
    bindings: list[tuple[Callable[[], Any], Any]]

    def is_current(self) -> bool:
        """Tell whether each name still stands for the same, as in a notebook it may not."""
        for read, value in self.bindings:  # noqa: SIM110 (a generator would slow each hit)
            if read() is not value:
                return False
        return True


def fingerprint(stages: Sequence[Stage], binder: Binder, version: str | int | None) -> Fingerprint:
    """Take the fingerprint of stages. A version takes the place of their code and secrets."""
    settings = _Settings(stages, binder, hides_secrets=version is not None)
    described = settings.describe(tuple(stages))
    code = _Code(settings.named, binder, needs_source=version is None)
    if version is not None:
        return Fingerprint(_hash(described), _hash(version), code.classes, [])
    return Fingerprint(_hash(described), _hash(code.described()), code.classes, code.bindings())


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
    return f"{file}:{function.__qualname__}"


class _Describer:
    """Turns values into plain data. It leaves the functions and classes in them to `named`."""

    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self.named: list[Any] = []
        self._entered: set[int] = set()

    def describe(self, value: Any) -> Any:
        if id(value) in self._entered:
            return "itself"
        self._entered.add(id(value))
        try:
            return self._described(value)
        finally:
            self._entered.remove(id(value))

    def text(self, text: str) -> Any:
        return text

    def variable(self, name: str) -> Any:
        return "env", name, self.binder.environment(name)

    def other(self, value: Any) -> Any:
        """Describe an object by its type, and by the function that it wraps, if any."""
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        return "object", self.describe(type(value)), self.describe(wrapped)

    def _described(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, _CONSTANTS):
            return value
        if isinstance(value, re.Pattern):
            return "pattern", value.pattern, value.flags
        if isinstance(value, list | tuple):
            return type(value).__name__, *map(self.describe, value)
        if isinstance(value, dict):
            return "dict", *map(self.describe, value.items())
        if isinstance(value, set | frozenset):
            return "set", *sorted(key_of(self.describe(member)) for member in value)
        return self._of_pipekit(value) or self._of_code(value) or self._of_object(value)

    def _of_pipekit(self, value: Any) -> Any:
        describe = self.describe
        if isinstance(value, Stage):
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
            self.named.append(value)
            return "function", _lasting_name(value)
        if isinstance(value, type):
            self.named.append(value)
            return "class", full_name(value)
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if isinstance(value, MethodType):
            return "method", self.describe(value.__func__), self.describe(value.__self__)
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if callable(value) and hasattr(value, "__name__"):  # a function in C, or a wrapper
            owner = getattr(value, "__self__", None)
            return full_name(value), self.describe(owner), self.other(value)
        return None

    def _of_object(self, value: Any) -> Any:
        if dataclasses.is_dataclass(value) and self.counts_fields(value):
            fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
            return self.describe(type(value)), self.describe(fields)
        if hasattr(type(value), "shape"):  # an array or a frame
            with suppress(NoKey):
                return "array", _hash(value)
        return self.other(value)

    def counts_fields(self, instance: Any) -> bool:
        """Tell a dataclass that is a constant."""
        return bool(instance.__dataclass_params__.frozen)


def _parameters_of(stage: Stage) -> Iterator[inspect.Parameter]:
    if stage.kwargs:
        yield from stage.definition.settings.parameters.values()


class _Settings(_Describer):
    """Describes stages with their settings."""

    def __init__(self, stages: Sequence[Stage], binder: Binder, *, hides_secrets: bool) -> None:
        super().__init__(binder)
        self.hides_secrets = hides_secrets
        secrets = set(secrets_within(stages, suspects=False)) if hides_secrets else set()
        self.secrets = sorted(secrets, key=lambda secret: (-len(secret), secret))

    def text(self, text: str) -> Any:
        for secret in self.secrets:
            if secret == text or len(secret) >= _SHORTEST_WITHIN_TEXT:
                text = text.replace(secret, "\0")
            else:
                text = text.replace(f":{secret}@", ":\0@")
        return text

    def variable(self, name: str) -> Any:
        return ("env", name) if self.hides_secrets else super().variable(name)

    def counts_fields(self, instance: Any) -> bool:
        return not callable(instance) or super().counts_fields(instance)


class _Variable(NamedTuple):
    """A global or a closed-over variable that some function names."""

    place: tuple[int, str]
    """It is the same for all functions that share the variable."""
    read: Callable[[], Any]


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has not been assigned yet
        return None


class _Code(_Describer):
    """Follows functions and classes to all of the user's code that they name."""

    def __init__(self, roots: list[Any], binder: Binder, *, needs_source: bool) -> None:
        super().__init__(binder)
        self.needs_source = needs_source
        self.classes: dict[str, type] = {}
        self._texts: list[Any] = []
        self._variables: dict[tuple[int, str], tuple[_Variable, Any]] = {}
        self._changed: set[tuple[int, str]] = set()
        self._root_files = {one.__code__.co_filename for one in roots if _is_third_party(one)}
        self.named += roots
        seen = set()
        for one in self.named:  # it grows as they are read
            if id(one) not in seen:
                seen.add(id(one))
                self._texts.append(self._class(one) if isinstance(one, type) else self._body(one))

    def described(self) -> Any:
        """Return the code and its constants. What the code itself changes is no constant."""
        variables = self._variables.items()
        constants = [(place[1], one) for place, (_, one) in variables if place not in self._changed]
        return self._texts, constants

    def bindings(self) -> list[tuple[Callable[[], Any], Any]]:
        variables = (one for one, _ in self._variables.values() if one.place not in self._changed)
        return [(one.read, one.read()) for one in variables]

    def _class(self, kind: type) -> Any:
        if not _is_own_module(kind.__module__):
            return None
        self.classes[full_name(kind)] = kind
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if isinstance(member, FunctionType) or not (name[0] == name[-1] == "_")
        }
        return self.describe((kind.__bases__, members))

    def _body(self, function: FunctionType) -> Any:
        code = function.__code__
        if function.__globals__.get("__name__", "").startswith("pipekit."):
            return None
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        variables = [_Variable((id(cell), name), partial(_content, cell)) for name, cell in cells]
        if not (_is_own_file(code.co_filename) or code.co_filename in self._root_files):
            return self._wrapped_by(function, variables)
        source = source_of(code, code.co_filename)
        is_special = function.__name__.startswith("__") and function.__name__ != "__call__"
        if is_special and not source.is_found:  # a dataclass generates such methods
            return source.text, self.describe(function.__defaults__)
        if self.needs_source and not source.is_found:
            raise PipelineError(
                f"cached cannot read the source of {function.__name__}, so it would miss an edit\n"
                'give it version="1", and change that whenever the function changes'
            )
        variables += _members(function.__globals__, globals_read_by(code))
        attributes = sorted({name for inner in codes_within(code) for name in inner.co_names})
        self._changed.update(one.place for one in variables if one.place[1] in source.changed_names)
        self._follow(variables, attributes)
        return source.text, self.describe((function.__defaults__, function.__kwdefaults__))

    def _wrapped_by(self, function: FunctionType, variables: list[_Variable]) -> Any:
        """Describe what a library's function was made from, but not the state that it keeps."""
        values = [vars(function).get("__wrapped__"), *(one.read() for one in variables)]
        return self.describe([one for one in values if not isinstance(one, list | dict | set)])

    def _follow(self, variables: list[_Variable], attributes: list[str]) -> None:
        """Describe variables, and those attributes of any of the user's modules among them."""
        modules = set()
        for variable in variables:  # it grows by the attributes
            value = variable.read()
            if variable.place not in self._variables:
                is_state = variable.place in self._changed
                self._variables[variable.place] = variable, is_state or self.describe(value)
            if isinstance(value, ModuleType) and value not in modules:
                modules.add(value)
                if _is_own_module(value.__name__):
                    variables += _members(vars(value), attributes)


def _is_third_party(named: Any) -> bool:
    """Tell an installed function. As a stage it may well be the user's, so its file is read."""
    if not isinstance(named, FunctionType):
        return False
    return "-packages" in named.__code__.co_filename and not hasattr(named, "__wrapped__")


def _members(namespace: dict[str, Any], names: list[str]) -> list[_Variable]:
    present = (name for name in names if name in namespace and not name.startswith("__"))
    return [_Variable((id(namespace), name), partial(namespace.get, name)) for name in present]
