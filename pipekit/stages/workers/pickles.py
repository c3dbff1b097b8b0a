"""Turning stages, items and errors into bytes that another process can load."""

import io
import marshal
import os
import pickle
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Definition

_INSTALLED_FOLDERS = tuple(
    os.path.realpath(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")
)
_REGISTRY_LOCK = threading.Lock()
_SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()
"""The classes that this process has pickled, by their ids."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that sends the user's stages by value, and keeps the file names of their code."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Definition) and not is_built_in(value.func):
            return value.by_value()
        if isinstance(value, type):
            _SENT_CLASSES[id(value)] = value
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    """An unpickler that leaves a class as it is, when that comes back from a worker.

    cloudpickle would give the class copies of its methods, with frozen globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return partial(_set_state_unless_ours, found)
        return found


def _set_state_unless_ours(set_state: Callable[[type, Any], Any], kind: type, state: Any) -> Any:
    if id(kind) in _SENT_CLASSES:
        return kind
    return set_state(kind, state)


def loads(data: bytes) -> Any:
    """Load what a worker has sent back."""
    return _Unpickler(io.BytesIO(data)).load()


def own_modules() -> list[ModuleType]:
    """Return the user's modules, which a worker may lack, or may have in another state."""
    imported = sys.modules.copy()  # another thread may import meanwhile
    return [module for name, module in imported.items() if _is_users_own(name, module)]


def _is_users_own(name: str, module: Any) -> bool:
    if type(module) is not ModuleType or name.partition(".")[0] == "pipekit":
        return False
    path = vars(module).get("__file__")
    if not isinstance(path, str) or not path.endswith(".py"):
        return False
    if module.__name__ != name:  # it is an alias
        return False
    return not _is_installed(path)


@cache  # each run asks about every module, and following the links of a path is slow
def _is_installed(path: str) -> bool:
    path = os.path.realpath(path)
    return path.startswith(_INSTALLED_FOLDERS) or "-packages" in path


def dumps(value: Any, by_value: list[ModuleType]) -> bytes:
    """Pickle a value. What it uses of the modules `by_value` is sent whole, and not by name.

    cloudpickle keeps its list of such modules for the whole process, so it is restored afterwards.
    """
    file = io.BytesIO()
    with _REGISTRY_LOCK:
        known = cloudpickle.list_registry_pickle_by_value()
        # cloudpickle refuses to register a module that is no longer imported.
        imported = [module for module in by_value if module.__name__ in sys.modules]
        added = [module for module in imported if module.__name__ not in known]
        try:
            for module in added:
                cloudpickle.register_pickle_by_value(module)
            _Pickler(file).dump(value)
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def dumps_result(value: Any) -> bytes:
    """Pickle what a worker sends back.

    Plain pickle is tried first. It is faster, and what a worker can import, the parent can too.
    """
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return dumps(value, [])


class WorkerTraceback(Exception):
    """Where in a worker an error came from."""


def _rebuild_error(kind: Any, args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    """Make an exception without calling its `__init__`."""
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(state)
    return error


def _with_frames(error: Exception, frames: traceback.StackSummary) -> Exception:
    """Give an error the traceback that it had in the worker."""
    error.__cause__ = WorkerTraceback("\n" + "".join(frames.format()))
    error.remote_frames = frames  # type: ignore[attr-defined]
    return error


class _LoadsAsCall:
    """An object whose pickle loads as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function = function
        self.args = args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.args


def portable(error: Exception) -> Any:
    """Return what loads as an error, with its traceback, even if pickle cannot copy that error."""
    frames = traceback.extract_tb(error.__traceback__)
    return _LoadsAsCall(_with_frames, _best_form_of(error), frames)


def _best_form_of(error: Exception) -> Any:
    """Return the fullest form of an error that loads with the same type and message.

    If there is none, return an exception of a new class, which has the same name.
    """
    kind = type(error)
    notes = {"__notes__": getattr(error, "__notes__", [])}
    without_its_constructor = _LoadsAsCall(_rebuild_error, kind, error.args, vars(error))
    with_only_its_message = _LoadsAsCall(_rebuild_error, kind, (str(error),), notes)
    for form in (error, without_its_constructor, with_only_its_message):
        with suppress(Exception):
            copy = pickle.loads(dumps(form, []))
            if type(copy) is kind and str(copy) == str(error):
                return form
    stand_in = type(kind.__name__, (Exception,), {})
    return stand_in(str(error))
