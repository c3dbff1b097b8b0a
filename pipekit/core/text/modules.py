"""Loading the modules that a user names on the command line or in a job file."""

import importlib.util
import os
import sys
from types import ModuleType

from pipekit.core.errors import PipelineError, explain


def load_module(name: str, folder: str = ".") -> ModuleType:
    """Import a .py file, or a module that is in `folder` or installed."""
    is_file = name.endswith(".py") or os.sep in name
    path = os.path.abspath(os.path.join(folder, name if is_file else f"{name}.py"))
    if is_file and not os.path.isfile(path):
        raise PipelineError(f"there is no file {name}")
    home = os.path.dirname(path)
    if home not in sys.path:
        sys.path.append(home)  # last, so that a user's csv.py cannot take the place of Python's
    try:
        if os.path.isfile(path):
            return _run_file(path)
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise PipelineError(f"there is no module {name}, here or installed") from None
        raise PipelineError(f"{name} failed as it was loaded: {explain(error)}") from error


def _run_file(path: str) -> ModuleType:
    """Import a file, unless it is imported already. It never replaces one of Python's modules."""
    name = os.path.splitext(os.path.basename(path))[0]
    loaded = sys.modules.get(name)
    if loaded is not None and getattr(loaded, "__file__", None) == path:
        return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = importlib.util.module_from_spec(spec)
    if name not in sys.stdlib_module_names:
        sys.modules.setdefault(name, module)  # pickle finds its functions through this
    spec.loader.exec_module(module)
    return module
