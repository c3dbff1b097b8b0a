"""Writing stages as text that reads back as equal stages."""

import inspect
import os
import pathlib
import shutil
import sys
import tempfile
from enum import Enum
from typing import Any

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import (
    Composable,
    Declaration,
    Definition,
    Path,
    definition_of,
    is_pipeline,
)
from pipekit.core.errors import PipelineError, show
from pipekit.core.expression import Expression
from pipekit.core.functions import is_curried, is_text_method, loaded_attribute, parts_of
from pipekit.core.labels import Writer, label, name_of, qualified_name, quote
from pipekit.core.locations import check_local
from pipekit.core.references import Env, Unfilled
from pipekit.core.secrets import secrets_within
from pipekit.core.settings import configure
from pipekit.core.stage import Stage, leaves, rebuild, walk
from pipekit.core.text.names import PYTHONS_OWN, VERSION, saved_name
from pipekit.core.text.reader import wraps_a_pipeline

HEADER = f"# pipekit {VERSION}"


def names_of(stages: tuple[Stage, ...]) -> list[str]:
    """Return the text of each stage, which reads back as an equal stage."""
    writer = _ExactWriter(stages)
    texts = []
    for number, stage in enumerate(stages, 1):
        try:
            texts.append(writer.stage(stage))
        except PipelineError as error:
            raise PipelineError(f"stage {number}, {label(stage)}, has no text: {error}") from None
    return texts


def save(stages: tuple[Stage, ...], path: Path) -> None:
    """Write stages to a file, one a line. A stage that holds a secret is refused."""
    check_local(path)
    for stage in stages:
        if any(secrets_within([stage], suspects=False)):
            raise PipelineError(
                f"{label(stage)} holds a login or a token, which would be saved as plain text\n"
                'put that setting in an environment variable, and write env("NAME") in its place'
            )
    data = "\n".join([HEADER, *names_of(stages), ""]).encode()
    target = pathlib.Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    is_device = os.fspath(path).startswith("/dev/")
    if not is_device and target.is_file() and os.access(path, os.W_OK):
        _replace(target, data)
    else:
        pathlib.Path(path).write_bytes(data)


def _replace(target: pathlib.Path, data: bytes) -> None:
    """Replace a file through a copy, so that it stays whole if the writing fails."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = pathlib.Path(shutil.copy(target, folder))
        draft.write_bytes(data)
        with draft.open("rb+") as file:
            os.fsync(file)
        draft.replace(target)


class _ExactWriter(Writer):
    """Writes stages as text, and refuses whatever would not read back as the same."""

    def __init__(self, stages: tuple[Stage, ...]) -> None:
        self.by_name: dict[str, list[Definition]] = {}
        """The different functions that go by each name in the pipeline."""
        self.modules: set[str] = set()
        """The modules that its functions come from."""
        self.entered: list[Stage] = []
        """The stages that are being written, the innermost last."""
        for stage in walk(stages):
            func = stage.definition.func
            definitions = self.by_name.setdefault(stage.alias or name_of(func), [])
            if stage.definition not in definitions:
                definitions.append(stage.definition)
            self.modules.add("toolz.curried" if is_curried(func) else _module_of(func))

    def stage(self, stage: Stage) -> str:
        self.entered.append(stage)
        func = stage.definition.func
        if parts_of(func) and not stage.alias and stage == Stage(Definition(func)):
            text = self._partial(func, is_stage=True)
        else:
            text = super().stage(stage)
        self.entered.pop()
        return text

    def name(self, definition: Definition, alias: str | None) -> str:
        func = definition.func
        name = alias or _own_name(definition)
        saved = saved_name(definition, name)
        same_named = self.by_name.get(name, [])
        if "." not in saved and (len(same_named) > 1 or self._is_shadowed(name, definition)):
            if is_built_in(func) or PYTHONS_OWN.get(name) is func:
                saved = f"pipekit.{name}"
            else:
                saved = qualified_name(func, name)
        qualified_names = [qualified_name(other.func, name) for other in same_named]
        if qualified_names.count(saved) > 1:
            raise PipelineError(f"two different functions are named {saved}\nrename one")
        return saved

    def _is_shadowed(self, name: str, definition: Definition) -> bool:
        """Tell whether one of the pipeline's modules has another function of a built-in's name."""
        func = definition.func
        if not (is_built_in(func) or PYTHONS_OWN.get(name) is func):
            return False
        for module in self.modules - {"builtins"}:
            other = loaded_attribute(module, name)
            if callable(other) and not is_built_in(other) and other is not func:
                return True
        return False

    def value(self, value: Any) -> str:
        if type(value) is Expression and value.why_no_text:
            raise PipelineError(value.why_no_text)
        return super().value(value)

    def other(self, value: Any) -> str:
        if callable(value) and not is_pipeline(value):
            return self._function(value)
        may_be_expression = is_pipeline(value) and self.entered[-1].traits.expressions
        if may_be_expression and len(value.stages) == 1 and _wraps_fields(value.stages[0]):
            return self.stage(value.stages[0])
        if isinstance(value, Unfilled):
            return repr(value)
        if isinstance(value, pathlib.Path):
            return f"Path({quote(os.fspath(value))})"
        if type(value) is set:
            return "set()"
        if value is loaded_attribute("fastcore.basics", "arg0"):
            return "arg0"
        return self._through_annotation(value)

    def _through_annotation(self, value: Any) -> str:
        """Write an enum member or a frozen set as a literal that its annotation converts back.

        Any other value has no text, and is refused.
        """
        hint = "a saved setting is a literal, a path, a type such as int, or a named function"
        if isinstance(value, Enum | frozenset):
            stage = self.entered[-1]
            is_no_key = any(one is value for one in leaves([stage.args, stage.kwargs]))
            if is_no_key and _comes_back_from_literals(stage):
                return self.value(_as_literal(value))
            hint = (
                f"annotate the setting with {type(value).__name__}, so that it reads back as that"
            )
        raise PipelineError(f"the setting {show(value)} cannot be written\n{hint}")

    def _function(self, value: Any) -> str:
        """Write a function that is a setting."""
        if parts_of(value):
            return self._partial(value, is_stage=False)
        definition = definition_of(value)
        name = self.name(definition, None)
        if "." in name:
            return name
        # The bare name of a built-in or a class would be a field wherever an expression may stand.
        is_among_fields = bool(self.entered[-1].traits.expressions)
        is_ours = is_built_in(definition.func) and not isinstance(value, type)
        if is_ours or (is_among_fields and PYTHONS_OWN.get(name) is value):
            return f"pipekit.{name}"
        if is_among_fields and isinstance(value, type) and not is_built_in(value):
            return qualified_name(value, name)
        return name

    def _partial(self, func: Any, *, is_stage: bool) -> str:
        """Write a function with its fixed arguments. Only a stage can leave out `partial`."""
        parts = parts_of(func)
        assert parts
        inner, args, kwargs = parts
        has_env = any(isinstance(one, Env) for one in leaves([args, kwargs]))
        is_function = isinstance(inner, Declaration) and not inner.makes_pipelines
        if has_env or (isinstance(inner, Composable) and not is_function):
            raise PipelineError("a partial of a stage, or with env, cannot be written\nuse @stage")
        curried = _curried_by_name(inner)
        name = saved_name(curried, inner.__name__) if curried else self.other(inner)
        if is_curried(func) and curried and (is_stage or not (args or kwargs)):
            return self.call(name, args, kwargs.items())
        maker = "bind" if type(func).__name__ == "bind" else "partial"
        arguments = [name, *self.arguments(args, kwargs.items())]
        return f"{maker}({', '.join(arguments)})"


def _wraps_fields(stage: Stage) -> bool:
    """Tell whether a stage wraps one that acts as an expression: `cached(of_fields(f, "a"))`."""
    if not (wraps_a_pipeline(stage.definition) and stage.args and stage.args[0]):
        return False
    first: Stage = stage.args[0][0]
    return bool(first.traits.as_expression) or _wraps_fields(first)


def _as_literal(value: Any) -> Any:
    """Turn a member of an enum or a frozen set into the literal that stands for it."""
    if isinstance(value, Enum):
        return value.value
    if type(value) is frozenset:
        return rebuild(set(value), _as_literal)
    return value


def _comes_back_from_literals(stage: Stage) -> bool:
    """Tell whether the stage's annotations turn literals back into its members and frozen sets."""
    args, kwargs = rebuild((stage.args, dict(stage.kwargs)), _as_literal)
    try:
        again = configure(stage.definition, args, kwargs)
    except PipelineError:
        return False
    return again == stage and _types_in(again) == _types_in(stage)


def _types_in(stage: Stage) -> list[type]:
    return [type(leaf) for leaf in leaves((stage.args, dict(stage.kwargs)))]


# Finding the name under which a function can be had again


def _module_of(func: object) -> str:
    return getattr(func, "__module__", None) or ""


def name_to_save(definition: Definition) -> str:
    """Return the name under which text calls a function, or raise if it has none."""
    return saved_name(definition, _own_name(definition))


def _own_name(definition: Definition) -> str:
    """Return a name under which this very function can be found again, or raise if it has none."""
    func = definition.func
    name = str(getattr(func, "__name__", ""))
    if is_text_method(func) and f"str.{name}" in PYTHONS_OWN:
        return f"str.{name}"
    in_its_module = loaded_attribute(_module_of(func), name)
    if in_its_module is not None and definition_of(in_its_module) == definition:
        return name
    if in_its_module is None and _has_no_hidden_state(func):
        return name
    is_wrapped = hasattr(func, "__wrapped__") or definition != definition_of(func)
    if is_wrapped:
        variable = _variable_holding(definition)
        if variable:
            return variable
    cause = (
        "is not a named function" if in_its_module is None else "is not what that name stands for"
    )
    raise PipelineError(
        f"{name_of(func)} {cause}\n"
        "define it with def, or give it a name in your module; with @stage, it can take settings"
    )


def _has_no_hidden_state(func: Any) -> bool:
    """Tell whether its name says all about a function.

    It does not for a lambda, a closure, a wrapper or a bound method.
    """
    if not str(getattr(func, "__name__", "")).isidentifier() or hasattr(func, "__wrapped__"):
        return False
    if inspect.isfunction(func):
        return not ("<locals>" in func.__code__.co_qualname and func.__closure__)
    if inspect.isbuiltin(func):
        return func.__self__ is None or inspect.ismodule(func.__self__)
    if inspect.ismethoddescriptor(func):
        return hasattr(func, "__objclass__")
    return inspect.isclass(func)


def _variable_holding(definition: Definition) -> str | None:
    """Find the public variable of a module that holds a function, as in `fast = cache(slow)`."""
    loaded = sys.modules.copy()  # the variable may be in any module; try the function's own first
    home = loaded.get(_module_of(definition.func))
    for module in [home, *loaded.values()]:
        for name, value in list(getattr(module, "__dict__", {}).items()):
            # `isinstance` would ask a lazy proxy for its class, and so wake it.
            is_candidate = value is definition.func or issubclass(type(value), Declaration)
            if not is_candidate or definition_of(value) != definition:
                continue
            if name.isidentifier() and not name.startswith("_"):
                return str(name)
    return None


def _curried_by_name(func: Any) -> Any:
    """Return the curried form of a function, if that is what its name stands for."""
    for module in (_module_of(func), "toolz.curried", "cytoolz.curried"):
        named = loaded_attribute(module, getattr(func, "__name__", ""))
        if parts_of(named) == (func, (), {}):
            return named
    return None
