"""The names that modules, mappings and plug-ins offer as stages."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from pipekit.definition import Composable, definition_of
from pipekit.errors import PipelineError, explain, show, to_stderr
from pipekit.labels import module_name, qualified_name


def offered_by(provider: Any) -> Iterator[tuple[str, Any]]:
    """The names of a mapping, or those that a module lists or defines."""
    if isinstance(provider, Mapping):
        yield from provider.items()
    elif not isinstance(provider, ModuleType):
        raise PipelineError(f"use= takes modules or mappings of names, not {show(provider)}")
    elif hasattr(provider, "__all__"):
        yield from ((name, getattr(provider, name)) for name in provider.__all__)
    else:
        public = ((name, value) for name, value in vars(provider).items() if name[0] != "_")
        yield from ((name, value) for name, value in public if _is_defined_in(provider, value))


def _is_defined_in(module: ModuleType, value: Any) -> bool:
    """Tell a module's own functions, and a package's, from those that it imports for its use."""
    if isinstance(value, Composable):
        home = value.home
    elif callable(value) and inspect.isroutine(inspect.unwrap(value)):
        home, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
        namesake = getattr(sys.modules.get(home or ""), name, None)
        if module.__name__.endswith("toolz.curried") or (
            namesake is not value and namesake is getattr(value, "__wrapped__", value)
        ):
            return name != "partial"  # the text form has its own
    else:
        return False
    return f"{home}.".startswith(f"{module.__name__}.")


def names_of_providers(use: Any) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Return the functions that have each bare name, and the one that has each longer name."""
    own: dict[str, list[Any]] = {}
    qualified: dict[str, Any] = {}
    for provider in use if isinstance(use, list | tuple) else [use]:
        for name, value in offered_by(provider):
            if not callable(value):
                continue
            if not any(value is other for other in own.setdefault(name, [])):
                own[name].append(value)
            func = definition_of(value).func
            qualified[qualified_name(func, name)] = value
            if isinstance(provider, ModuleType):
                qualified[f"{module_name(provider.__name__)}.{name}"] = value
            if hasattr(func, "__name__"):
                qualified.setdefault(qualified_name(func, func.__name__), value)
                qualified.setdefault(func.__name__, value)
    return own, qualified


def load_plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points  # it is slow to import

    found: dict[str, Any] = {}
    for entry in entry_points(group="pipekit.stages"):
        try:
            value = entry.load()
        except Exception as error:
            to_stderr(f"note: plug-in {entry.name} is broken: {explain(error)}")
        else:
            found |= offered_by(value) if isinstance(value, ModuleType) else {entry.name: value}
    return found
