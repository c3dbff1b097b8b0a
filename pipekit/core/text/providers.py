"""The names that modules, mappings and plug-ins offer as stages."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from pipekit.core.definition import Composable, definition_of
from pipekit.core.errors import PipelineError, explain, show, to_stderr
from pipekit.core.functions import loaded_attribute
from pipekit.core.labels import module_name, qualified_name


class Offer(NamedTuple):
    """A function under a name. `module` is the module that offers it, if one does."""

    name: str
    value: Any
    module: str | None = None


class Namespace:
    """The names that some modules, mappings or plug-ins offer together.

    - `bare` maps each plain name to all functions that have it.
    - `qualified` maps each `module.name` to its one function.
    - `defined_as` maps the name in each function's `def` to that function.
    """

    def __init__(self, offers: Iterable[Offer] = ()) -> None:
        self.bare: dict[str, list[Any]] = {}
        self.qualified: dict[str, Any] = {}
        self.defined_as: dict[str, Any] = {}
        functions = [offer for offer in offers if callable(offer.value)]
        for name, value, module in functions:
            same_named = self.bare.setdefault(name, [])
            if not any(value is other for other in same_named):
                same_named.append(value)
            if module:
                self.qualified[f"{module_name(module)}.{name}"] = value
        # A saved pipeline names the module that defines a function, which may be another one.
        for name, value, _ in functions:
            self.qualified.setdefault(qualified_name(definition_of(value).func, name), value)
        for _, value, _ in functions:
            func = definition_of(value).func
            if hasattr(func, "__name__"):
                self.qualified.setdefault(qualified_name(func, func.__name__), value)
                self.defined_as.setdefault(func.__name__, value)

    def __contains__(self, name: str) -> bool:
        return name in self.bare or name in self.qualified

    def get(self, name: str) -> Any:
        """Return the function of that name, or None. A name that several have is an error."""
        if name not in self.bare:
            return self.qualified.get(name)
        if len(self.bare[name]) > 1:
            choices = " or ".join(self._qualified_names(name))
            raise PipelineError(f"{name} is defined twice\nwrite {choices}")
        return self.bare[name][0]

    def listed(self, taken: Iterable[str] = ()) -> dict[str, Any]:
        """Return each function under a name that finds it.

        A function whose bare name is ambiguous, or among `taken`, is listed as `module.name`.
        """
        taken = set(taken)
        found: dict[str, Any] = {}
        for name, values in self.bare.items():
            if len(values) == 1 and name not in taken:
                found[name] = values[0]
            else:
                found |= self._qualified_names(name)
        return found

    def _qualified_names(self, name: str) -> dict[str, Any]:
        """Return the functions that share a bare name, each under its first qualified name."""
        found = {}
        for value in self.bare[name]:
            names = [full for full, other in self.qualified.items() if other is value]
            names.sort(key=lambda full: not full.endswith(f".{name}"))
            if names:
                found[names[0]] = value
        return found


def offers_of(use: object) -> Iterator[Offer]:
    """Yield what the modules and mappings of `use=` offer."""
    providers = use if isinstance(use, list | tuple) else [use]
    for provider in providers:
        module = provider.__name__ if isinstance(provider, ModuleType) else None
        for name, value in _offered_by(provider):
            yield Offer(name, value, module)


def classes_of(use: object) -> Iterator[Offer]:
    """Yield the public classes that the modules of `use=` define, if they have no `__all__`."""
    providers = use if isinstance(use, list | tuple) else [use]
    for module in providers:
        if not isinstance(module, ModuleType) or hasattr(module, "__all__"):
            continue
        for name, value in vars(module).items():
            is_public_class = issubclass(type(value), type) and not name.startswith("_")
            if is_public_class and _is_within(value.__module__, module):
                yield Offer(name, value, module.__name__)


def plugin_offers() -> list[Offer]:
    """Load the installed plug-ins. One that is broken is left out, with a note."""
    from importlib.metadata import entry_points  # it is slow to import

    offers: list[Offer] = []
    for entry in entry_points(group="pipekit.stages"):
        try:
            value = entry.load()
            if isinstance(value, ModuleType):
                offers += list(offers_of(value))
            else:
                offers.append(Offer(entry.name, value, entry.module))
        except Exception as error:
            to_stderr(f"note: plug-in {entry.name} is broken: {explain(error)}")
    return offers


def _offered_by(provider: object) -> Iterator[tuple[str, Any]]:
    """Yield the entries of a mapping, or what a module lists or defines."""
    if isinstance(provider, Mapping):
        yield from provider.items()
    elif not isinstance(provider, ModuleType):
        raise PipelineError(f"use= takes modules or mappings of names, not {show(provider)}")
    elif hasattr(provider, "__all__"):
        for name in provider.__all__:
            yield name, getattr(provider, name)
    else:
        for name, value in vars(provider).items():
            if not name.startswith("_") and _is_defined_in(provider, value):
                yield name, value


def _is_defined_in(module: ModuleType, value: Any) -> bool:
    """Tell whether a module or its package defines a function, and does not just import it."""
    if isinstance(value, Composable):
        return _is_within(value.home, module)
    if not (callable(value) and inspect.isroutine(inspect.unwrap(value))):
        return False
    if module.__name__.endswith("toolz.curried") or _wraps_a_named_function(value):
        return getattr(value, "__name__", "") != "partial"  # the text form has its own
    return _is_within(getattr(value, "__module__", None), module)


def _is_within(home: str | None, package: ModuleType) -> bool:
    """Tell whether the module named `home` is this package, or one of its modules."""
    return f"{home}.".startswith(f"{package.__name__}.")


def _wraps_a_named_function(value: Any) -> bool:
    """Tell whether this is a wrapper such as `cache(f)`, with the module and the name of `f`."""
    module = getattr(value, "__module__", None) or ""
    original = loaded_attribute(module, getattr(value, "__name__", ""))
    return original is not value and original is getattr(value, "__wrapped__", value)
