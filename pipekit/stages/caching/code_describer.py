"""Describing the user's code behind some stages, which is the other half of their fingerprint."""

import importlib.util
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.errors import PipelineError
from pipekit.stages.caching.describer import Describer, attributes_of, closure_of, made_from
from pipekit.stages.caching.keys import full_name
from pipekit.stages.caching.origins import (
    is_installed_function,
    is_own_class,
    is_own_file,
    is_own_module,
    is_pipekit_function,
)
from pipekit.stages.caching.source import globals_read_by, imports_of, names_in, source_of
from pipekit.stages.caching.usage import Usage
from pipekit.stages.caching.watchlist import Reader


class CodeDescriber(Describer):
    """Follows functions and classes to all of the user's code and constants that they name."""

    def __init__(self, binder: Binder, usage: Usage, *, needs_source: bool) -> None:
        super().__init__(binder, usage)
        self.needs_source = needs_source
        self.classes: dict[str, type] = {}
        """The user's classes that it has read, by their full names."""
        self.functions: list[FunctionType] = []
        """The functions whose code it has read."""
        self._installed_files: set[str] = set()
        """The files of installed packages that are read as if they were the user's."""

    def follow(self, roots: Sequence[Any]) -> list[Any]:
        """Describe some functions, classes and modules, and all that they lead to."""
        for root in roots:
            if is_installed_function(root):  # as it is a stage, it may well be the user's
                self._installed_files.add(root.__code__.co_filename)
        self.definitions += roots
        descriptions = []
        places: dict[int, int] = {}
        for definition in self.definitions:  # the list grows as they are read
            if id(definition) not in places:
                places[id(definition)] = len(places)
                descriptions.append(self._describe_definition(definition))
        # Two definitions may have one name, so this says which one was meant at each mention.
        mentions = [places[id(definition)] for definition in self.definitions]
        return [*descriptions, mentions]

    def _describe_definition(self, definition: Any) -> Any:
        if isinstance(definition, type):
            return self._describe_class(definition)
        if isinstance(definition, ModuleType):
            return self._describe_module(definition, set(vars(definition)))
        return self._describe_body(definition)

    def _describe_class(self, kind: type) -> Any:
        if not is_own_class(kind):
            return None
        self.classes[full_name(kind)] = kind
        names = []
        for name, member in vars(kind).items():
            if name == "__annotate_func__":  # Python 3.14 adds it, and a worker's copy lacks it
                continue
            is_method = isinstance(member, FunctionType | staticmethod | classmethod)
            is_reserved = name.startswith("_") and name.endswith("_")  # such as `__doc__`
            if is_method or not is_reserved:
                names.append(name)
        return self.describe(kind.__bases__), self.describe_attributes(kind, names)

    def _describe_body(self, function: FunctionType) -> Any:
        code = function.__code__
        if is_pipekit_function(function):
            return None
        if not (is_own_file(code.co_filename) or code.co_filename in self._installed_files):
            return self.describe(made_from(function))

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
        attributes = self.describe_attributes(function, attributes_of(function))
        return source.text, defaults, attributes, self._describe_names(function)

    def _describe_names(self, function: FunctionType) -> Any:
        """Describe the modules that a function imports, and the variables that it names."""
        namespace = function.__globals__
        readers = closure_of(function)
        for name in globals_read_by(function.__code__):
            if name in namespace and not name.startswith("__"):
                readers[name] = partial(namespace.get, name)

        used = names_in(function.__code__)
        imported = [self._describe_module(module, used) for module in _own_imports(function)]
        variables = [self._describe_name(name, read, used) for name, read in readers.items()]
        return imported, variables

    def _describe_name(
        self, name: str, read: Reader, used: set[str], parents: tuple[ModuleType, ...] = ()
    ) -> Any:
        """Describe a variable. If it holds a module, only the `used` members of that count."""
        value = read()
        if isinstance(value, ModuleType):
            self.watchlist.add_variable(read, value)
            return name, self._describe_module(value, used, parents)
        return name, self.describe_variable(name, read)

    def _describe_module(
        self, module: ModuleType, used: set[str], parents: tuple[ModuleType, ...] = ()
    ) -> Any:
        """Describe the `used` members of a user's module, which was reached through `parents`."""
        members = vars(module)
        if module in parents or not is_own_module(module.__name__, members.get("__file__")):
            return module.__name__
        wanted = set(members)
        if "getattr" not in used:
            wanted &= used
        return [
            self._describe_name(f".{name}", partial(members.get, name), used, (*parents, module))
            for name in sorted(wanted)
            if not name.startswith("__")
        ]


def _own_imports(function: FunctionType) -> list[ModuleType]:
    """Import those of the user's modules that a function imports when it is called."""
    modules = []
    for name in imports_of(function.__code__):
        with suppress(Exception):  # it is no module, or the call will fail as well
            absolute = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            package = absolute.partition(".")[0]
            spec = importlib.util.find_spec(package)
            if spec and is_own_module(package, spec.origin):
                modules.append(importlib.import_module(absolute))
    return modules
