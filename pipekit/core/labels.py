"""Writing stages as text, and as the labels that traces and errors show."""

import keyword
import math
import os
import sys
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from pipekit.core.definition import Composable, Declaration, Definition, definition_of
from pipekit.core.errors import shorten, show
from pipekit.core.expression import Expression
from pipekit.core.functions import composed_of
from pipekit.core.masking import masked, starred
from pipekit.core.references import Env
from pipekit.core.secrets import as_settings, secrets_of
from pipekit.core.stage import Chain, Stage

WIDEST = 1_000


def label(stage: Stage, width: int = 120) -> str:
    """A stage as traces and errors show it: by its bare name, with secrets hidden."""
    if stage.label is None:
        short = Stage(stage.definition, _abridged(stage.args), _abridged(stage.kwargs), stage.alias)
        stage.label = Label().stage(short)
    return shorten(stage.label, width)


def _abridged(value: Any) -> Any:
    """Keep no more of a large setting than the widest label has room for."""
    if type(value) is dict:
        return {key: _abridged(inner) for key, inner in islice(value.items(), WIDEST // 2)}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_abridged, islice(value, WIDEST // 2)))
    return value


def name_of(func: Any) -> str:
    """A readable name for any callable."""
    inner = getattr(func, "func", None)
    if callable(inner) and not isinstance(func, Composable):  # partial, curry or bind
        args = getattr(func, "args", None) or getattr(func, "pargs", ())
        kwargs = getattr(func, "keywords", None) or getattr(func, "pkwargs", {})
        return Label().stage(as_settings(inner, args, kwargs))
    if parts := composed_of(func):
        is_right_to_left = hasattr(func, "funcs")
        return f"compose({', '.join(map(name_of, parts[::-1] if is_right_to_left else parts))})"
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


class Writer:
    """Spells literals. A subclass says how to spell functions, and whatever else is a setting."""

    def name(self, definition: Definition, alias: str | None) -> str:
        raise NotImplementedError

    def other(self, value: Any) -> str:
        raise NotImplementedError

    def stage(self, stage: Stage) -> str:
        return self.call(self.name(stage.definition, stage.alias), stage.args, stage.kwargs)

    def call(self, name: str, args: Iterable[Any], kwargs: Iterable[tuple[str, Any]]) -> str:
        settings = [self.value(value) for value in args]
        for key, value in kwargs:
            text = self.value(value)
            settings.append(f"{key}={text}" if _is_word(key) else f"**{{{quote(key)}: {text}}}")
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


class Label(Writer):
    def name(self, definition: Definition, alias: str | None) -> str:
        return alias.rpartition(".")[2] if alias else name_of(definition.func)

    def other(self, value: Any) -> str:
        if isinstance(value, Composable) and not isinstance(value, Declaration):
            return self.value(Chain(value.stages))
        return name_of(definition_of(value).func) if callable(value) else show(value)

    def stage(self, stage: Stage) -> str:
        name, bracket, settings = super().stage(stage).partition("(")
        if hidden := [quote(secret)[1:-1] for secret in secrets_of(stage, suspects=True)]:
            settings = masked(settings, starred(hidden))
        return name + bracket + settings


def module_name(name: str | None) -> str:
    """A script goes by its file's name, which is what `--use` calls it."""
    path = getattr(sys.modules["__main__"], "__file__", None) if name == "__main__" else None
    return os.path.splitext(os.path.basename(path))[0] if path else name or "builtins"


def qualified_name(func: Any, name: str) -> str:
    return f"{module_name(getattr(func, '__module__', None))}.{name}"
