"""Turning stages, items and errors into bytes that another process can load."""

import io
import marshal
import os
import pickle
import sys
import sysconfig
import threading
import traceback
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Definition

_INSTALLED = tuple(
    os.path.realpath(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")
)
_REGISTRY = threading.Lock()
_SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Definition) and not is_built_in(value.func):
            return value.by_value()
        if isinstance(value, type):
            _SENT_CLASSES[id(value)] = value
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    """cloudpickle would give a class that comes home copies of its methods, with frozen globals."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not (module.startswith("cloudpickle") and name == "_class_setstate"):
            return found
        return lambda kind, state: kind if id(kind) in _SENT_CLASSES else found(kind, state)


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def own_modules() -> list[ModuleType]:
    """The user's modules, which a worker may lack, or may have in another state."""
    found = []
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if (
            isinstance(path, str)
            and path.endswith(".py")
            and module.__name__ == name
            and name.partition(".")[0] != "pipekit"
        ):
            path = os.path.realpath(path)
            if not path.startswith(_INSTALLED) and "-packages" not in path:
                found.append(module)
    return found


def dumps(value: Any, by_value: list[ModuleType]) -> bytes:
    """cloudpickle keeps its list of modules for the whole process, so it is put back afterwards."""
    file = io.BytesIO()
    with _REGISTRY:
        known = cloudpickle.list_registry_pickle_by_value()
        added = [m for m in by_value if m.__name__ not in known and m.__name__ in sys.modules]
        try:
            for module in added:
                cloudpickle.register_pickle_by_value(module)
            _Pickler(file).dump(value)
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def dumps_result(value: Any) -> bytes:
    """Plain pickle is faster, and what a worker can import, the parent can too."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return dumps(value, [])


class WorkerTraceback(Exception):
    """Where in a worker an error came from."""


def _revive(kind: Any, args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(state)
    return error


def _with_frames(error: Exception, frames: traceback.StackSummary) -> Exception:
    error.__cause__ = WorkerTraceback("\n" + "".join(frames.format()))
    error.remote_frames = frames  # type: ignore[attr-defined]
    return error


class _As:
    """Pickles as a call."""

    def __init__(self, *call: Any) -> None:
        self.call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call[0], self.call[1:]


def portable(error: Exception) -> Any:
    """What loads as this error, even if its constructor is not one that pickle can call."""
    frames = traceback.extract_tb(error.__traceback__)
    notes = {"__notes__": getattr(error, "__notes__", [])}
    forms = [
        error,
        _As(_revive, type(error), error.args, vars(error)),
        _As(_revive, type(error), (str(error),), notes),
    ]
    for form in forms:
        with suppress(Exception):
            copy = pickle.loads(dumps(form, []))
            if type(copy) is type(error) and str(copy) == str(error):
                return _As(_with_frames, form, frames)
    return _As(_with_frames, type(type(error).__name__, (Exception,), {})(str(error)), frames)
