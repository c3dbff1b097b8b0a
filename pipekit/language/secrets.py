"""Telling which settings are secret."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

from pipekit.model.stage import Stage

_WORD = r"(?:password|passwd|pwd|secret|token|(?:api|access|private|secret|auth)[-_]?key)"
_NAME = re.compile(rf"(?:{_WORD}|authorization|cookie|credentials?|\bauth|-key)$", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"://[^/:\s]*+:([^\s]+)@"
    rf"|(?:[?&]|--)(?:[\w-]{{0,40}}{_WORD}|key|appid|sig|signature)[= ]([^&#\s]+)",
    re.IGNORECASE,
)


def secrets_of(stage: Stage) -> Iterator[str]:
    """The passwords and tokens that are written out in a stage's own settings."""
    # The keywords of a record stage are the names of fields, so they say nothing of secrecy.
    by_name = stage.definition.fields is None
    names = [*stage.definition.settings.parameters][: len(stage.args)] if stage.args else []
    for place, value in enumerate(stage.args):
        yield from _search(value, names[place] if place < len(names) else "", by_name)
    yield from _search(dict(stage.kwargs), "", by_name)


def _search(value: Any, name: Any, by_name: bool) -> Iterator[str]:
    if isinstance(value, str):
        if by_name and value and isinstance(name, str) and _NAME.search(name):
            yield value
            yield value.split(" ")[-1] or value  # the token of "Bearer token"
        yield from secrets_in(value)
    elif type(value) is dict:
        for key, inner in value.items():
            yield from _search(inner, key, by_name)
    elif type(value) in (list, tuple):
        for before, inner in zip([None, *value], value, strict=False):
            is_flag = isinstance(before, str) and before.startswith("--")
            yield from _search(inner, before if is_flag else name, by_name)


def secrets_in(text: str) -> Iterator[str]:
    """The passwords and tokens in a URL or a command line."""
    for match in _IN_TEXT.finditer(text[:10_000]):
        yield from {match[1] or match[2], unquote(match[1] or match[2])}


def blanked(text: str) -> str:
    """Text that may not parse, with stars in the place of what looks secret."""
    named = (
        m[2]
        for m in re.finditer(r"""([\w-]{1,40})["']?\s*[=:]\s*["']([^"'\n]+)""", text)
        if _NAME.search(m[1])
    )
    for secret in {*secrets_in(text), *named}:
        text = text.replace(secret, "*" * len(secret))
    return text


def masked(text: str, secrets: dict[str, str]) -> str:
    """Put each secret's stand-in in its place, also where `repr` or shortening has changed it.

    A short secret counts only as a whole word.
    """
    for secret, stand_in in sorted(secrets.items(), key=lambda pair: -len(pair[0])):
        for form in filter(None, {secret, repr(secret)[1:-1], repr(f'{secret}"')[1:-2]}):
            if len(form) > 7:
                text = text.replace(form, stand_in)
                text = re.sub(
                    rf"{re.escape(form[:8])}[^…]*(?=…)", partial(_if_cut, form, stand_in), text
                )
            elif form in text:
                text = re.sub(
                    rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", stand_in.replace("\\", ""), text
                )
    return text


def _if_cut(secret: str, stand_in: str, match: re.Match[str]) -> str:
    return stand_in if secret.startswith(match[0]) else match[0]
