"""Packages whose names load only when used."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """Make a package's `__getattr__`, from the names that each of its modules holds."""
    modules = {name: module for module, names in homes.items() for name in names.split()}
    vars(sys.modules[package]).update(__all__=list(modules), __dir__=lambda: list(modules))

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return load
