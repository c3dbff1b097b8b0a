"""Finding the variables in which a function can keep state, to see whether a call changes any."""

import inspect
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from random import Random
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from pipekit.core.copies import IMMUTABLE
from pipekit.core.definition import Composable, Declaration
from pipekit.core.functions import composed_of, parts_of
from pipekit.core.labels import name_of
from pipekit.core.stage import Stage, contents

MOST_MEMBERS = 200
"""Only this many members of a collection are watched, and its length."""
MOST_DEPTH = 5
"""Collections within collections are watched down to this depth."""


class Variable(NamedTuple):
    """A place whose value outlasts a call. `name` is how a finding describes it."""

    name: str
    read: Callable[[], Any]


def _package_of(value: Any) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module).partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and the attributes that some code names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _content_of(cell: CellType) -> Any:
    with suppress(ValueError):  # nothing has been assigned yet
        return cell.cell_contents
    return None


def _attributes_of(owner: Any) -> dict[str, Any]:
    attributes = dict(getattr(owner, "__dict__", {}))
    for name in getattr(type(owner), "__slots__", ()):
        attributes[name] = getattr(owner, name, None)
    return {name: value for name, value in attributes.items() if not name.startswith("__")}


class Memory:
    """The closures, globals, defaults, attributes and settings that a stage's functions can reach.

    It follows calls only within the packages of those functions: a library's caches are its own.
    """

    def __init__(self, stage: Stage) -> None:
        self.variables: list[Variable] = []
        self.packages: set[str] = set()
        self._visited: dict[int, Any] = {}
        """Each value by its `id`. Holding the value keeps the `id` from being used again."""
        self._globals: set[tuple[int, str]] = set()
        """The `id` of the namespace and the name of each global that is watched."""
        for found in contents(stage):
            if isinstance(found, Stage):
                self._add_settings(found)
            elif callable(found):
                self._enter(found)

    def _add_settings(self, stage: Stage) -> None:
        for place, value in stage.placed_settings():
            if place not in stage.references:
                parameter = stage.definition.parameter_for(place)
                name = parameter.name if parameter else place
                self._add(f"the setting {name}", partial(lambda setting: setting, value))

    def _enter(self, func: Any) -> None:
        """Follow a function that the stage is given, whatever its package."""
        parts = parts_of(func)
        if parts:
            self._add(f"an argument of {name_of(parts.func)}", lambda: parts[1:])
            self._enter(parts.func)
        elif composed_of(func):
            for part in composed_of(func):
                self._enter(part)
        else:
            self.packages.add(_package_of(func))
            self._follow(func)

    def _add(self, name: str, read: Callable[[], Any]) -> None:
        """Watch a variable unless it holds code, and follow its value."""
        value = read()
        if not (inspect.isroutine(value) or isinstance(value, type | ModuleType | Composable)):
            self.variables.append(Variable(name, read))
        self._follow(value)

    def _follow(self, value: Any) -> None:
        """Watch the variables that a value leads to."""
        if id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, Declaration):
            self._add_attributes(value.definition.func, value)
            self._follow(value.definition.func)
        elif isinstance(value, MethodType):
            self._follow(value.__self__)
            self._follow(value.__func__)
        elif isinstance(value, staticmethod | classmethod):
            self._follow(value.__func__)
        elif _package_of(value) not in self.packages:
            return
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif not isinstance(value, ModuleType | Composable):
            self._add_attributes(type(value), value)
            self._follow(type(value))

    def _add_attributes(self, named: Any, owner: Any) -> None:
        name = f"an attribute of {name_of(named)}"
        self.variables.append(Variable(name, partial(_attributes_of, owner)))

    def _add_class(self, kind: type) -> None:
        description = f"an attribute of {name_of(kind)}"
        for name, member in list(vars(kind).items()):
            if name.startswith("__") or inspect.isdatadescriptor(member):
                self._follow(member)
            else:
                self._add(description, partial(vars(kind).get, name))
        known = set(vars(kind))

        def new_attributes() -> dict[str, Any]:
            return {name: value for name, value in vars(kind).items() if name not in known}

        self._add(description, new_attributes)
        for base in kind.__bases__:
            self._follow(base)

    def _add_function(self, func: FunctionType) -> None:
        code = func.__code__
        names = list(dict.fromkeys(_names_in(code)))
        names_itself = func.__name__ in names or func.__name__ in code.co_freevars
        if vars(func) or names_itself:
            self._add_attributes(func, func)

        defaults = list(func.__defaults__ or ())
        if func.__kwdefaults__:
            defaults += func.__kwdefaults__.values()
        if not IMMUTABLE.issuperset(map(type, defaults)):
            self._add(f"a default of {name_of(func)}", lambda: defaults)

        cells = func.__closure__ or ()
        for name, cell in zip(code.co_freevars, cells, strict=True):
            self._add(f"the variable {name}", partial(_content_of, cell))
        self._add_globals(func.__globals__, names)

    def _add_globals(self, own_globals: dict[str, Any], names: list[str]) -> None:
        """Watch the globals that a function names, in its own module and in those it names."""
        namespaces = [own_globals]
        for value in map(own_globals.get, names):
            if isinstance(value, ModuleType) and _package_of(value) in self.packages:
                namespaces.append(vars(value))
        for namespace, name in itertools.product(namespaces, names):
            key = id(namespace), name
            if name in namespace and key not in self._globals:
                self._globals.add(key)
                self._add(f"the global {name}", partial(namespace.get, name))

    def state(self) -> list[Any]:
        """Return the fingerprint of each variable."""
        return [self._fingerprint(variable.read(), MOST_DEPTH) for variable in self.variables]

    def changed_since(self, state: list[Any]) -> str | None:
        """Return the name of a variable that has changed."""
        for variable, before, now in zip(self.variables, state, self.state(), strict=True):
            if before != now:
                return variable.name
        return None

    def _fingerprint(self, value: Any, depth: int) -> Any:
        """Return what will equal a later fingerprint of the value, unless that has changed."""
        if value is None or type(value) in (str, bytes, int):
            return value
        if type(value) in IMMUTABLE or isinstance(value, itertools.count | bytearray):
            return repr(value)
        if isinstance(value, Random):
            return value.getstate()
        if not depth or inspect.isroutine(value) or isinstance(value, type | Composable):
            return None
        if isinstance(value, Mapping):
            return len(value), self._members(value.items(), depth + 1)  # a pair is no level
        if isinstance(value, list | tuple | set | frozenset | deque):
            return len(value), self._members(value, depth)
        if isinstance(value, SimpleNamespace) or _package_of(type(value)) in self.packages:
            return self._members(_attributes_of(value).values(), depth)
        return type(value)

    def _members(self, members: Iterable[Any], depth: int) -> list[Any]:
        return [self._fingerprint(member, depth - 1) for member in islice(members, MOST_MEMBERS)]
