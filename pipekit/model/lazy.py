"""Loading things only when they are used."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from pipekit.model.errors import PipelineError


def lazy_names(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """Make a package's `__getattr__`, from the names that each of its modules holds."""
    modules = {name: module for module, names in homes.items() for name in names.split()}
    vars(sys.modules[package]).update(__all__=list(modules), __dir__=lambda: list(modules))

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return load


def optional(module: str, package: str | None = None) -> Any:
    """Import what only some users need."""
    try:
        return import_module(module)
    except ImportError as error:
        package = package or module
        raise PipelineError(
            f"this needs the package {package} ({error})\npip install '{package}'"
        ) from None
