"""Writing stages as text: exactly, to be read back, or as labels for people."""

import inspect
import keyword
import math
import sys
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pipekit.language.names import TYPES, definition_of, qualified_name, saved_name
from pipekit.language.secrets import masked, secrets_of
from pipekit.model.errors import PipelineError, shorten, show
from pipekit.model.expression import Expression
from pipekit.model.stage import Chain, Composable, Definition, Env, Stage, walk

HEADER = "# pipekit 1"


def names_of(stages: tuple[Stage, ...]) -> list[str]:
    """The text of each stage, which reads back as an equal stage."""
    writer = _Exact(stages)
    texts = []
    for number, stage in enumerate(stages, 1):
        try:
            texts.append(writer.stage(stage))
        except PipelineError as error:
            raise PipelineError(f"stage {number}, {label(stage)}, has no text: {error}") from None
    return texts


def file_text(stages: tuple[Stage, ...]) -> str:
    for stage in walk(stages):
        if any(secrets_of(stage)):
            raise PipelineError(
                f"{label(stage)} holds a password or a token, which would be saved as plain text\n"
                'put that setting in an environment variable, and write env("NAME") in its place'
            )
    return "\n".join([HEADER, *names_of(stages), ""])


def label(stage: Stage, width: int = 120) -> str:
    """A stage as traces and errors show it: by its bare name, with secrets hidden."""
    return shorten(_Label().stage(stage), width)


def name_of(func: Any) -> str:
    """A readable name for any callable."""
    inner = getattr(func, "func", None)
    if callable(inner) and not isinstance(func, Composable):  # partial, curry or bind
        args = getattr(func, "args", None) or getattr(func, "pargs", ())
        kwargs = getattr(func, "keywords", None) or getattr(func, "pkwargs", {})
        return _Label().stage(Stage(Definition(inner), tuple(args), tuple(kwargs.items())))
    if hasattr(func, "first") and hasattr(func, "funcs"):  # toolz.compose
        return f"compose({', '.join(map(name_of, (*reversed(func.funcs), func.first)))})"
    if getattr(func, "__qualname__", "") == "compose.<locals>._inner":  # fastcore's
        funcs = inspect.getclosurevars(func).nonlocals.get("funcs", ())
        return f"compose({', '.join(map(name_of, funcs))})"
    if type(func).__module__ == "operator":
        return show(func).removeprefix("operator.")
    return str(getattr(func, "__name__", type(func).__name__)).strip("<>")


def quote(text: str) -> str:
    letters = (repr(letter)[1:-1] if letter != '"' else '\\"' for letter in text)
    return f'"{"".join(letters)}"'


def _is_word(key: Any) -> bool:
    return (
        isinstance(key, str)
        and key.isidentifier()
        and not keyword.iskeyword(key)
        and key != "__debug__"
        and unicodedata.is_normalized("NFKC", key)
    )


class _Writer:
    def name(self, definition: Definition, alias: str | None) -> str:
        raise NotImplementedError

    def other(self, value: Any) -> str:
        raise NotImplementedError

    def stage(self, stage: Stage) -> str:
        settings = [self.value(value) for value in stage.args]
        for key, value in stage.kwargs:
            text = self.value(value)
            settings.append(f"{key}={text}" if _is_word(key) else f"**{{{quote(key)}: {text}}}")
        name = self.name(stage.definition, stage.alias)
        return f"{name}({', '.join(settings)})" if settings else name

    def values(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self.value, values))

    def value(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            return quote(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if kind in (int, float, bool, bytes, type(None)):
            return show(value, 5_000) if kind is int else repr(value)
        if kind is Decimal:
            return f'Decimal("{value}")'
        if kind in (date, datetime):
            return f'{kind.__name__}("{value.isoformat()}")'
        if kind is list:
            return f"[{self.values(value)}]"
        if kind is tuple:
            return f"({self.values(value)}{',' * (len(value) == 1)})"
        if kind is set and value:
            return f"{{{', '.join(sorted(map(self.value, value)))}}}"
        if kind is dict:
            return f"{{{', '.join(f'{self.value(k)}: {self.value(v)}' for k, v in value.items())}}}"
        if kind is Env:
            return f"env({quote(value.name)})"
        if kind is Expression:
            return str(value.source) if value.bare else f"expr({quote(value.source)})"
        if kind is Chain:
            texts = [self.stage(stage) for stage in value]
            return " | ".join(texts) if 0 < len(texts) < 50 else f"[{', '.join(texts)}]"
        return self.other(value)


class _Label(_Writer):
    def name(self, definition: Definition, alias: str | None) -> str:
        return alias.rpartition(".")[2] if alias else name_of(definition.func)

    def other(self, value: Any) -> str:
        if isinstance(value, Composable) and not hasattr(value, "definition"):
            return self.value(Chain(value.stages))
        return name_of(definition_of(value).func) if callable(value) else show(value)

    def stage(self, stage: Stage) -> str:
        hidden = {quote(secret)[1:-1]: "***" for secret in secrets_of(stage)}
        name, bracket, settings = super().stage(stage).partition("(")
        return name + bracket + masked(settings, hidden)


class _Exact(_Writer):
    def __init__(self, stages: tuple[Stage, ...]) -> None:
        self.namesakes: dict[str, list[Definition]] = {}
        for stage in walk(stages):
            others = self.namesakes.setdefault(stage.alias or name_of(stage.definition.func), [])
            if stage.definition not in others:
                others.append(stage.definition)

    def name(self, definition: Definition, alias: str | None) -> str:
        func = definition.func
        if alias is None and not _has_name(func):
            raise PipelineError(
                f"{name_of(func)} is not a named function\n"
                "define it with def; with @stage, it can take settings"
            )
        name = alias or func.__name__
        saved = saved_name(definition, name)
        others = self.namesakes.get(name, [])
        if len(others) > 1 and "." not in saved:
            saved = f"pipekit.{name}" if _is_built_in(func) else qualified_name(func, name)
        if sum(qualified_name(other.func, name) == saved for other in others) > 1:
            raise PipelineError(f"two different functions are named {saved}\nrename one")
        return saved

    def other(self, value: Any) -> str:
        if not callable(value) or (isinstance(value, Composable) and not hasattr(value, "func")):
            raise PipelineError(
                f"the setting {show(value)} cannot be written\n"
                "a saved setting is a literal, a type such as int, or a named function"
            )
        definition = definition_of(value)
        name = self.name(definition, None)
        # A bare built-in's name would be a field wherever an expression may stand.
        return f"pipekit.{name}" if _is_built_in(definition.func) and "." not in name else name


def _is_built_in(func: Any) -> bool:
    return (getattr(func, "__module__", None) or "").startswith("pipekit.")


def _has_name(func: Any) -> bool:
    """A lambda, a closure or a bound method is more than its name says."""
    if not str(getattr(func, "__name__", "")).isidentifier():
        return False
    if inspect.isfunction(func):
        return not ("<locals>" in func.__qualname__ and func.__closure__)
    if inspect.isbuiltin(func):
        return func.__self__ is None or inspect.ismodule(func.__self__)
    home = sys.modules.get(getattr(func, "__module__", None) or "")
    is_wrapped = getattr(home, func.__name__, None) is func
    return (
        func in TYPES.values()
        or inspect.isclass(func)
        or is_wrapped
        or (inspect.ismethoddescriptor(func) and hasattr(func, "__objclass__"))
    )
