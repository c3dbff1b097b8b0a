"""Writing the settings that are no literals, and finding the names of wrapped functions."""

import inspect
import os
import pathlib
import sys
from enum import Enum
from typing import Any

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Composable, Declaration, Definition, definition_of
from pipekit.core.errors import PipelineError, show
from pipekit.core.functions import parts_of
from pipekit.core.labels import Writer, name_of, quote
from pipekit.core.references import Unfilled
from pipekit.core.settings import configure
from pipekit.core.stage import Stage, leaves, rebuild
from pipekit.core.text.names import PYTHONS_OWN
from pipekit.core.text.partials import partial_text


def _literal(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    return rebuild(set(value), _literal) if type(value) is frozenset else value


def _comes_back(stage: Stage) -> bool:
    """Tell whether the stage's annotations turn literals back into its members and frozen sets."""
    settings = stage.args, dict(stage.kwargs)
    try:
        again = configure(stage.definition, *rebuild(settings, _literal))
    except PipelineError:
        return False
    types = [list(map(type, leaves(one))) for one in (settings, (again.args, dict(again.kwargs)))]
    return again == stage and types[0] == types[1]


def _function_text(value: Any, stage: Stage, writer: Writer) -> str:
    if parts_of(value):
        return partial_text(value, writer, is_stage=False)
    definition = definition_of(value)
    name = writer.name(definition, None)
    # A bare built-in's name would be a field wherever an expression may stand.
    is_among_fields = stage.traits.expressions and PYTHONS_OWN.get(name) is value
    is_ours = is_among_fields or (is_built_in(definition.func) and not isinstance(value, type))
    return f"pipekit.{name}" if is_ours and "." not in name else name


def object_text(value: Any, stage: Stage, writer: Writer) -> str:
    if isinstance(value, Declaration) or (callable(value) and not isinstance(value, Composable)):
        return _function_text(value, stage, writer)
    if isinstance(value, Unfilled):
        return repr(value)
    if isinstance(value, pathlib.Path):
        return f"Path({quote(os.fspath(value))})"
    if type(value) is set:
        return "set()"
    if value is getattr(sys.modules.get("fastcore.basics"), "arg0", ...):
        return "arg0"
    hint = "a saved setting is a literal, a path, a type such as int, or a named function"
    if isinstance(value, Enum | frozenset):
        is_no_key = any(one is value for one in leaves([stage.args, stage.kwargs]))
        if is_no_key and _comes_back(stage):
            return writer.value(_literal(value))
        hint = f"annotate the setting with {type(value).__name__}, so that it reads back as that"
    raise PipelineError(f"the setting {show(value)} cannot be written\n{hint}")


def _is_all_in_its_name(func: Any) -> bool:
    """A lambda, a closure, a wrapper or a bound method is more than its name says."""
    if not str(getattr(func, "__name__", "")).isidentifier() or hasattr(func, "__wrapped__"):
        return False
    if inspect.isfunction(func):
        return not ("<locals>" in func.__code__.co_qualname and func.__closure__)
    if inspect.isbuiltin(func):
        return func.__self__ is None or inspect.ismodule(func.__self__)
    return inspect.isclass(func) or (
        inspect.ismethoddescriptor(func) and hasattr(func, "__objclass__")
    )


def name_elsewhere(definition: Definition, namesake: Any) -> str:
    """Name a function whose module has nothing, or something else, under its `__name__`."""
    func = definition.func
    if namesake is None and _is_all_in_its_name(func):
        return str(func.__name__)
    if hasattr(func, "__wrapped__") or definition != definition_of(func):
        home = sys.modules.get(getattr(func, "__module__", None) or "")
        for module in [home, *sys.modules.values()]:
            for name, value in list(getattr(module, "__dict__", {}).items()):
                is_declared = issubclass(type(value), Declaration)
                given = value.definition if is_declared else value is func and definition_of(func)
                if given == definition and name.isidentifier() and name[0] != "_":
                    return str(name)
    cause = "is not a named function" if namesake is None else "is not what that name stands for"
    raise PipelineError(
        f"{name_of(func)} {cause}\n"
        "define it with def, or give it a name in your module; with @stage, it can take settings"
    )
