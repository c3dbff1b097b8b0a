"""Keeping a value as text where it goes into a path, a URL, a command or a pattern."""

import glob
import re
from typing import Any
from urllib.parse import quote

from pipekit.core.definition import Stage, is_built_in
from pipekit.core.errors import PipelineError
from pipekit.core.labels import label

_BIND = 'write :n there, and give params={"n": param("n", 0)}, with a default of the right type'
_REFUSED = {
    **dict.fromkeys(("query", "before", "after"), f"a parameter cannot stand within SQL\n{_BIND}"),
    "condition": "a parameter is a value, and no condition\nwrite one such as x == param(...)",
}
_HOST = re.compile(r"[\w+]+://[^/?#]*")


def check_place(stage: Stage, place: Any) -> None:
    parameter = stage.definition.parameter_for(place)
    if parameter and is_built_in(stage.definition.func) and parameter.name in _REFUSED:
        raise PipelineError(f"{label(stage)}: {_REFUSED[parameter.name]}")


def in_url(before: str, text: str) -> str:
    """Escape a value, so that it changes neither the host's domain nor the path's structure."""
    if not before or _HOST.fullmatch(before):
        is_label = re.fullmatch(r"[A-Za-z0-9_-]+", text) and re.search(r"[/.:@-]$", before)
        if not is_label:
            raise ValueError("within a host, it is letters, digits and hyphens after a dot or //")
    elif not re.search("[?#]", before) and not text.strip("."):
        raise ValueError("within the path of a URL, it must be more than dots")
    return quote(text, safe="")


def _in_path(stage: Stage, before: str, text: str) -> str:
    if (
        re.search(r"[/\\{}\r\n]", text)
        or not text.strip(".")
        or (not before and text[0] == "~")
        or text[1:2] == ":"
    ):
        raise ValueError("within a path it must be a plain name, which cannot leave the folder")
    is_glob = stage.kind == "source" and is_built_in(stage.definition.func) and "://" not in before
    return glob.escape(text) if is_glob else text


def quoted_for(stage: Stage, place: Any, before: str, text: str) -> str:
    """Return a value as it follows `before` in a setting. Raise ValueError if it cannot."""
    parameter = stage.definition.parameter_for(place)
    if parameter is None or (
        is_built_in(stage.definition.func) and parameter.name in ("fields", "named")
    ):
        return text  # it is the value of a field
    name = place if isinstance(place, str) else parameter.name
    is_path = re.search(
        "(?:^|_)(?:path|file|filename|folder|dir|directory|config|catalog)s?$", name
    )
    if before.startswith("sqlite:"):
        return _in_path(stage, before, text)
    if _HOST.match(before) or name.endswith("url"):
        return in_url(before, text)
    if is_path or "Path" in str(parameter.annotation):
        return _in_path(stage, before, text)
    if name == "command" and not re.fullmatch(r"\w[\w.,:@+=-]*", text):
        raise ValueError("within a command it must be one plain word")
    if name == "json" and "{" in before:
        raise ValueError(
            "within a query it could change what is asked; give it among the variables"
        )
    if name == "table" and "." in text:
        raise ValueError("within a table's name it can have no dot")
    if name in ("pattern", "replacement") and is_built_in(stage.definition.func):
        return re.escape(text) if name == "pattern" else text.replace("\\", "\\\\")
    return text
