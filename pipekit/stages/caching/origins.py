"""Telling the user's own code, whose edits the cache must notice, from installed libraries."""

import dataclasses
import inspect
import os
import sys
import sysconfig
from types import FunctionType, SimpleNamespace
from typing import Any

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def is_own_file(path: str) -> bool:
    """Tell whether a source file is the user's."""
    is_installed = path.startswith((*_INSTALLED, "<frozen")) or "-packages" in path
    return not is_installed


def is_own_module(name: str, path: str | None) -> bool:
    """Tell whether a module is the user's, by its name and its file."""
    if name == "__main__":
        return True
    package = name.partition(".")[0]
    if package == "pipekit" or package in sys.stdlib_module_names:
        return False
    return is_own_file(path or "")


def is_own_class(kind: type) -> bool:
    """Tell whether a class is the user's."""
    path = getattr(inspect.getmodule(kind), "__file__", None)
    return is_own_module(kind.__module__, path)


def is_library_object(instance: Any) -> bool:
    """Tell whether an object is of a library's class, and is more than a bundle of data."""
    if dataclasses.is_dataclass(instance) or isinstance(instance, SimpleNamespace):
        return False
    return not is_own_class(type(instance))


def is_pipekit_function(function: FunctionType) -> bool:
    """Tell whether a function is one of pipekit's."""
    module: str = function.__globals__.get("__name__", "")
    return module.startswith("pipekit.")


def is_installed_function(value: Any) -> bool:
    """Tell whether a value is a function of an installed package, and no decorator's wrapper."""
    if not isinstance(value, FunctionType):
        return False
    return "-packages" in value.__code__.co_filename and not hasattr(value, "__wrapped__")


def script_of(function: FunctionType) -> str | None:
    """Return the file that defines a function, if that is the user's and is in no package."""
    if function.__globals__.get("__package__"):
        return None
    path: str = function.__globals__.get("__file__") or ""
    if os.path.isfile(path) and is_own_file(path):
        return path
    return None
