"""Writing stages as text, and as the labels that traces and errors show."""

import keyword
import math
import os
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from pipekit.core.definition import Composable, Definition, definition_of, is_pipeline
from pipekit.core.errors import shorten, show
from pipekit.core.expression import Expression
from pipekit.core.functions import composed_of, loaded_attribute
from pipekit.core.masking import masked, starred
from pipekit.core.references import Env
from pipekit.core.secrets import as_settings, secrets_of
from pipekit.core.stage import Chain, Stage

WIDEST = 1_000
"""The width of the widest label, which is that in the `repr` of a pipeline."""
_MOST_JOINED_BY_BARS = 49
"""A longer pipeline is written as a list, because each `|` nests the syntax tree once more."""


def label(stage: Stage, width: int = 120) -> str:
    """Return a stage as traces and errors show it: by its bare name, with secrets hidden."""
    if stage.label is None:
        short = Stage(stage.definition, _abridged(stage.args), _abridged(stage.kwargs), stage.alias)
        stage.label = Label().stage(short)
    return shorten(stage.label, width)


def _abridged(value: Any) -> Any:
    """Cut a large setting down to as many members as the widest label has room for."""
    if type(value) is dict:
        return {key: _abridged(inner) for key, inner in islice(value.items(), WIDEST // 2)}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_abridged, islice(value, WIDEST // 2)))
    return value


def name_of(func: Any) -> str:
    """Return a readable name for any callable."""
    inner = getattr(func, "func", None)
    if callable(inner) and not isinstance(func, Composable):  # partial, curry or bind
        args = getattr(func, "args", None) or getattr(func, "pargs", ())
        kwargs = getattr(func, "keywords", None) or getattr(func, "pkwargs", {})
        if isinstance(args, tuple) and isinstance(kwargs, dict):  # a mock has every attribute
            return Label().stage(as_settings(inner, args, kwargs))
    if parts := composed_of(func):
        if hasattr(func, "funcs"):  # toolz writes them from right to left
            parts = parts[::-1]
        return f"compose({', '.join(map(name_of, parts))})"
    if type(func).__module__ == "operator":
        return show(func).removeprefix("operator.")
    return str(getattr(func, "__name__", type(func).__name__)).strip("<>")


def qualified_name(func: Any, name: str) -> str:
    """Put the module of a function before its name."""
    return f"{module_name(getattr(func, '__module__', None))}.{name}"


def module_name(name: str | None) -> str:
    """Return the name by which `--use` knows a module. For a script, that is its file's name."""
    if name == "__main__":
        path: str | None = loaded_attribute("__main__", "__file__")
        if path:
            return os.path.splitext(os.path.basename(path))[0]
    return name or "builtins"


def quote(text: str) -> str:
    """Write text as a string literal in double quotes."""
    escaped = "".join(repr(letter)[1:-1] for letter in text)
    return '"' + escaped.replace('"', '\\"') + '"'


class Writer:
    """Writes stages and literals as text. A subclass writes functions and all other settings."""

    def name(self, definition: Definition, alias: str | None) -> str:
        """Write the name of a stage's function."""
        raise NotImplementedError

    def other(self, value: Any) -> str:
        """Write a setting that is no literal."""
        raise NotImplementedError

    def stage(self, stage: Stage) -> str:
        """Write a stage with its settings."""
        return self.call(self.name(stage.definition, stage.alias), stage.args, stage.kwargs)

    def call(self, name: str, args: Iterable[Any], kwargs: Iterable[tuple[str, Any]]) -> str:
        """Write `name(settings)`, or the bare name if there are none."""
        settings = self.arguments(args, kwargs)
        return f"{name}({', '.join(settings)})" if settings else name

    def arguments(self, args: Iterable[Any], kwargs: Iterable[tuple[str, Any]]) -> list[str]:
        """Write each argument of a call."""
        texts = [self.value(value) for value in args]
        for key, value in kwargs:
            if _can_be_keyword(key):
                texts.append(f"{key}={self.value(value)}")
            else:
                texts.append("**{" + f"{quote(key)}: {self.value(value)}" + "}")
        return texts

    def value(self, value: Any) -> str:
        """Write one setting."""
        kind = type(value)
        if kind is str:
            return quote(value)
        if kind is int:
            return show(value, 5_000)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if kind in (float, bool, bytes, type(None)):
            return repr(value)
        if kind is Decimal:
            return f'Decimal("{value}")'
        if kind in (date, datetime):
            return f'{kind.__name__}("{value.isoformat()}")'
        if kind in (list, tuple, dict) or (kind is set and value):
            return self._container(value)
        if kind is Env:
            return f"env({quote(value.name)})"
        if kind is Expression:
            return str(value.source) if value.bare else f"expr({quote(value.source)})"
        if kind is Chain:
            return self._chain(value)
        return self.other(value)

    def _container(self, container: Iterable[Any]) -> str:
        if isinstance(container, dict):
            pairs = (f"{self.value(key)}: {self.value(value)}" for key, value in container.items())
            return "{" + ", ".join(pairs) + "}"
        members = [self.value(member) for member in container]
        if isinstance(container, set):
            return "{" + ", ".join(sorted(members)) + "}"
        if isinstance(container, list):
            return "[" + ", ".join(members) + "]"
        if len(members) == 1:
            return f"({members[0]},)"
        return "(" + ", ".join(members) + ")"

    def _chain(self, chain: Chain) -> str:
        texts = [self.stage(stage) for stage in chain]
        if 0 < len(texts) <= _MOST_JOINED_BY_BARS:
            return " | ".join(texts)
        return "[" + ", ".join(texts) + "]"


class Label(Writer):
    """Writes any stage for people to read, with its secrets hidden."""

    def name(self, definition: Definition, alias: str | None) -> str:
        return alias.rpartition(".")[2] if alias else name_of(definition.func)

    def other(self, value: Any) -> str:
        if is_pipeline(value):
            return self.value(Chain(value.stages))
        if callable(value):
            return name_of(definition_of(value).func)
        return show(value)

    def stage(self, stage: Stage) -> str:
        name, bracket, settings = super().stage(stage).partition("(")
        hidden = [quote(secret)[1:-1] for secret in secrets_of(stage, suspects=True)]
        if hidden:
            settings = masked(settings, starred(hidden))
        return name + bracket + settings


def _can_be_keyword(key: Any) -> bool:
    """Tell whether Python would read `key=...` back as this very key."""
    return (
        isinstance(key, str)
        and key.isidentifier()
        and not keyword.iskeyword(key)
        and key != "__debug__"
        and unicodedata.is_normalized("NFKC", key)
    )
